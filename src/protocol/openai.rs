//! What OpenAI's chat and completions share: the key, the common fields, the stream and the usage.

use std::borrow::Cow;

use http::HeaderName;
use http::header::AUTHORIZATION;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::lazy_json::{BoundedVec, JsonBytes};
use super::{DecodeError, Delta, EventType, Usage, usage};

pub(super) const RESERVED_FIELDS: &[(&str, &str)] = &[
    ("model", "use --model"),
    ("messages", "use --dataset"),
    ("prompt", "use --dataset"),
    ("max_tokens", "use --max-tokens"),
    ("max_completion_tokens", "use --max-tokens"),
    ("stream", "replies must be streamed to be timed"),
];
pub(super) const TRANSPORT_FIELDS: &[&str] = &["stream", "stream_options"];
const MAX_TOOL_CALLS_PER_EVENT: usize = 1024;

pub(super) fn authorization(api_key: &str) -> (HeaderName, String) {
    (AUTHORIZATION, format!("Bearer {api_key}"))
}

pub(super) fn common_fields(model: &str, temperature: f64) -> Map<String, Value> {
    let fields = [
        ("model", json!(model)),
        ("stream", json!(true)),
        ("stream_options", json!({"include_usage": true})),
        ("temperature", json!(temperature)),
    ];
    fields.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}

pub(super) fn read_usage(usage: &Value) -> Usage {
    let reasoning_tokens = usage::count(&usage["completion_tokens_details"]["reasoning_tokens"]);
    Usage {
        input_tokens: usage::count(&usage["prompt_tokens"]),
        output_tokens: usage::count(&usage["completion_tokens"]),
        reasoning_tokens: reasoning_tokens.or(usage::count(&usage["reasoning_tokens"])),
        cached_tokens: usage::count(&usage["prompt_tokens_details"]["cached_tokens"]),
    }
}

#[derive(Deserialize)]
struct Chunk<'a> {
    #[serde(borrow)]
    choices: Option<BoundedVec<Choice<'a>, 1>>,
    usage: Option<&'a RawValue>,
    error: Option<&'a RawValue>,
    /// `error` on the engines whose error object is flat.
    object: Option<JsonBytes<'a>>,
    /// llama-server's statistics.
    timings: Option<&'a RawValue>,
    /// vLLM's statistics.
    metrics: Option<&'a RawValue>,
    /// SGLang's statistics.
    sglext: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
struct Choice<'a> {
    #[serde(borrow)]
    delta: Option<ChoiceDelta<'a>>,
    /// The whole reply, from a server that ignored `stream`.
    message: Option<ChoiceDelta<'a>>,
    text: Option<JsonBytes<'a>>,
    finish_reason: Option<JsonBytes<'a>>,
    /// TensorRT-LLM's statistics.
    speculative_decoding: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
struct ChoiceDelta<'a> {
    #[serde(borrow)]
    content: Option<JsonBytes<'a>>,
    refusal: Option<JsonBytes<'a>>,
    reasoning: Option<JsonBytes<'a>>,
    reasoning_content: Option<JsonBytes<'a>>,
    tool_calls: Option<BoundedVec<ToolCallDelta<'a>, MAX_TOOL_CALLS_PER_EVENT>>,
    function_call: Option<FunctionDelta<'a>>,
}

#[derive(Deserialize)]
struct ToolCallDelta<'a> {
    #[serde(borrow)]
    function: Option<FunctionDelta<'a>>,
}

#[derive(Deserialize)]
struct FunctionDelta<'a> {
    #[serde(borrow)]
    name: Option<JsonBytes<'a>>,
    arguments: Option<JsonBytes<'a>>,
}

pub(super) fn decode<'a>(event: EventType<'_>, data: &'a str) -> Result<Vec<Delta<'a>>, DecodeError> {
    if data == "[DONE]" {
        return Ok(vec![Delta::Done]);
    }
    if event == EventType::Named("error") {
        return Err(DecodeError::Reported);
    }
    let chunk: Chunk<'_> = match serde_json::from_str(data) {
        Ok(chunk) => chunk,
        // The standard for server-sent events has a client ignore unknown fields.
        Err(_) if event == EventType::StrayLines => return Ok(Vec::new()),
        Err(error) => {
            let why = format!("not an OpenAI stream event ({error})");
            return Err(DecodeError::Malformed { why, is_cut_short: error.is_eof() });
        }
    };
    let is_flat_error = non_empty(chunk.object).is_some_and(|object| *object == *b"error");
    let is_no_completion = event == EventType::WholeBody && chunk.choices.is_none();
    if chunk.error.is_some() || is_flat_error || is_no_completion {
        return Err(DecodeError::Reported);
    }

    let choice = chunk.choices.and_then(|choices| choices.0.into_iter().next()).unwrap_or_default();
    let mut deltas = Vec::new();
    deltas.extend(chunk.usage.map(Delta::Usage));
    for (key, stats) in [
        ("timings", chunk.timings),
        ("metrics", chunk.metrics),
        ("sglext", chunk.sglext),
        ("speculative_decoding", choice.speculative_decoding),
    ] {
        deltas.extend(stats.map(|stats| Delta::Stats(key, stats)));
    }
    decode_choice(choice, &mut deltas);
    Ok(deltas)
}

fn decode_choice<'a>(choice: Choice<'a>, deltas: &mut Vec<Delta<'a>>) {
    let delta = choice.delta.or(choice.message).unwrap_or_default();
    // Some engines send the same reasoning under both keys.
    let reasoning = non_empty(delta.reasoning).or(non_empty(delta.reasoning_content));
    deltas.extend(reasoning.map(Delta::Reasoning));
    for text in [choice.text, delta.content, delta.refusal] {
        deltas.extend(non_empty(text).map(Delta::Text));
    }
    let calls = delta.tool_calls.into_iter().flat_map(|calls| calls.0).filter_map(|call| call.function);
    for function in calls.chain(delta.function_call) {
        deltas.push(Delta::ToolCall {
            name: non_empty(function.name).unwrap_or_default(),
            arguments: non_empty(function.arguments).unwrap_or_default(),
        });
    }
    deltas.extend(non_empty(choice.finish_reason).map(Delta::Finish));
}

fn non_empty(text: Option<JsonBytes<'_>>) -> Option<Cow<'_, [u8]>> {
    text.map(|text| text.0).filter(|text| !text.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decoded(event: EventType<'_>, data: &str) -> Vec<String> {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let describe = |delta: Delta<'_>| match delta {
            Delta::Text(bytes) => format!("text {}", text(&bytes)),
            Delta::Reasoning(bytes) => format!("reasoning {}", text(&bytes)),
            Delta::ToolCall { name, arguments } => format!("call {} {}", text(&name), text(&arguments)),
            Delta::Usage(usage) => format!("usage {usage}"),
            Delta::Stats(key, stats) => format!("{key} {stats}"),
            Delta::Finish(reason) => format!("finish {}", text(&reason)),
            Delta::Done => "done".to_owned(),
        };
        decode(event, data).unwrap().into_iter().map(describe).collect()
    }

    #[test]
    fn an_event_yields_all_that_it_says() {
        let delta = json!({"reasoning": "a", "reasoning_content": "a", "content": "b", "refusal": "",
            "tool_calls": [{"function": {"name": "f", "arguments": "{"}}]});
        let event =
            json!({"choices": [{"delta": delta, "finish_reason": "stop"}], "usage": {}, "timings": 1});
        assert_eq!(
            decoded(EventType::Named("message"), &event.to_string()),
            ["usage {}", "timings 1", "reasoning a", "text b", "call f {", "finish stop"]
        );
    }

    #[test]
    fn other_text_is_ignored_only_among_events() {
        assert_eq!(decoded(EventType::StrayLines, "x-note: hello"), [""; 0]);
        assert!(matches!(decode(EventType::WholeBody, "x-note: hello"), Err(DecodeError::Malformed { .. })));
        assert!(matches!(decode(EventType::WholeBody, r#"{"detail":"no"}"#), Err(DecodeError::Reported)));
    }
}
