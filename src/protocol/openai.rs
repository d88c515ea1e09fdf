//! What OpenAI's chat and completions share: the key, the common fields, the stream and the usage.

use std::borrow::Cow;

use http::HeaderName;
use http::header::AUTHORIZATION;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::content_parts::DeltaContent;
use super::lazy_json::{BoundedVec, JsonBytes, non_empty};
use super::{CallKey, DecodeError, Delta, EventType, Usage, token_ids, usage};

pub(super) const RESERVED_FIELDS: &[(&str, &str)] = &[
    ("model", "use --model"),
    ("messages", "use --dataset"),
    ("prompt", "use --dataset"),
    ("max_tokens", "use --max-tokens"),
    ("max_completion_tokens", "use --max-tokens"),
    ("stream", "replies must be streamed to be timed"),
];
pub(super) const TRANSPORT_FIELDS: &[&str] = &["stream", "stream_options"];
pub(super) const MAX_TOOL_CALLS_PER_EVENT: usize = 1024;

pub(super) fn authorization(api_key: &str) -> Vec<(HeaderName, String)> {
    vec![(AUTHORIZATION, format!("Bearer {api_key}"))]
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
        total_tokens: usage::count(&usage["total_tokens"]),
        image_tokens: usage::count(&usage["prompt_tokens_details"]["multimodal_tokens"]["image"]),
        reasoning_includes_calls: false,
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
    prompt_token_ids: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Choice<'a> {
    #[serde(borrow)]
    delta: Option<ChoiceDelta<'a>>,
    /// The whole reply, from a server that ignored `stream`.
    message: Option<ChoiceDelta<'a>>,
    index: Option<&'a RawValue>,
    text: Option<JsonBytes<'a>>,
    token_ids: Option<&'a RawValue>,
    finish_reason: Option<JsonBytes<'a>>,
    /// TensorRT-LLM's statistics.
    speculative_decoding: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
struct ChoiceDelta<'a> {
    #[serde(borrow)]
    content: Option<DeltaContent<'a>>,
    role: Option<IgnoredAny>,
    refusal: Option<JsonBytes<'a>>,
    reasoning: Option<JsonBytes<'a>>,
    reasoning_content: Option<JsonBytes<'a>>,
    reasoning_text: Option<&'a RawValue>,
    reasoning_details: Option<&'a RawValue>,
    tool_calls: Option<BoundedVec<ToolCallDelta<'a>, MAX_TOOL_CALLS_PER_EVENT>>,
    function_call: Option<FunctionDelta<'a>>,
}

#[derive(Deserialize)]
struct ToolCallDelta<'a> {
    #[serde(borrow)]
    function: Option<FunctionDelta<'a>>,
    index: Option<&'a RawValue>,
    id: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct FunctionDelta<'a> {
    #[serde(borrow)]
    name: Option<JsonBytes<'a>>,
    arguments: Option<JsonBytes<'a>>,
}

pub(super) fn decode<'a>(event: EventType<'_>, data: &'a str) -> Result<Vec<Delta<'a>>, DecodeError> {
    if event == EventType::Named("error") {
        return Err(DecodeError::Reported);
    }
    if data == "[DONE]" {
        return Ok(vec![Delta::Done]);
    }
    let Some(chunk) = event.parse::<Chunk<'_>>(data, "an OpenAI stream event")? else {
        return Ok(Vec::new());
    };
    let is_flat_error = non_empty(chunk.object).is_some_and(|object| *object == *b"error");
    let is_no_completion = event == EventType::WholeBody && chunk.choices.is_none();
    if chunk.error.is_some() || is_flat_error || is_no_completion {
        return Err(DecodeError::Reported);
    }

    let choice = chunk.choices.and_then(|choices| choices.0.into_iter().next());
    let mut deltas = Vec::new();
    deltas.extend(chunk.usage.map(Delta::Usage));
    for (key, stats) in [
        ("timings", chunk.timings),
        ("metrics", chunk.metrics),
        ("sglext", chunk.sglext),
        ("speculative_decoding", choice.as_ref().and_then(|choice| choice.speculative_decoding)),
    ] {
        deltas.extend(stats.map(|stats| Delta::Stats(key, stats)));
    }
    deltas.extend(chunk.prompt_token_ids.and_then(token_ids::last_two).map(Delta::PromptEnd));
    deltas.extend(chunk.sglext.and_then(token_ids::in_sglext).map(Delta::AllTokenIds));
    if let Some(choice) = choice {
        decode_choice(choice, &mut deltas);
    }
    Ok(deltas)
}

fn decode_choice<'a>(choice: Choice<'a>, deltas: &mut Vec<Delta<'a>>) {
    if choice.index.and_then(index_of).is_some_and(|index| index > 0) {
        deltas.push(Delta::OtherChoice);
    }
    let delta = choice.delta.or(choice.message).unwrap_or_default();
    let announces_role = delta.role.is_some();
    let before_output = deltas.len();
    decode_output(choice.text, delta, deltas);
    let finish_reason = non_empty(choice.finish_reason);
    if deltas.len() == before_output && !announces_role && finish_reason.is_none() {
        deltas.push(Delta::NoText);
    }
    deltas.extend(choice.token_ids.map(Delta::TokenIds));
    deltas.extend(finish_reason.map(Delta::Finish));
}

fn decode_output<'a>(text: Option<JsonBytes<'a>>, delta: ChoiceDelta<'a>, deltas: &mut Vec<Delta<'a>>) {
    let content = delta.content.unwrap_or_default();
    // Some engines send the same reasoning under two keys.
    let reasonings = [delta.reasoning, delta.reasoning_content, Some(JsonBytes(content.reasoning))];
    let reasoning =
        reasonings.into_iter().find_map(non_empty).or_else(|| reasoning_in(delta.reasoning_text?));
    let details = || reasoning_in(delta.reasoning_details?).map(Delta::ReasoningDetails);
    deltas.extend(reasoning.map(Delta::Reasoning).or_else(details));
    for text in [text, Some(JsonBytes(content.text)), delta.refusal] {
        deltas.extend(non_empty(text).map(Delta::Text));
    }
    let older_call = ToolCallDelta { function: delta.function_call, index: None, id: None };
    for call in delta.tool_calls.into_iter().flat_map(|calls| calls.0).chain([older_call]) {
        let Some(function) = call.function else { continue };
        // An id that is a number tells calls apart as well as a string does.
        let id = call.id.map(|id| id.get().trim_matches('"')).filter(|id| !id.is_empty());
        deltas.push(Delta::ToolCall {
            key: CallKey { index: call.index.and_then(index_of), id: id.map(Vec::from) },
            name: non_empty(function.name).unwrap_or_default(),
            arguments: non_empty(function.arguments).unwrap_or_default(),
        });
    }
}

/// Of a string or a list of parts. Another shape is no reason to fail a reply.
fn reasoning_in(json: &RawValue) -> Option<Cow<'_, [u8]>> {
    let content: DeltaContent<'_> = serde_json::from_str(json.get()).ok()?;
    [content.reasoning, content.text].into_iter().find(|text| !text.is_empty())
}

/// An index of another type is no reason to fail a reply.
fn index_of(index: &RawValue) -> Option<u64> {
    index.get().parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decoded(event: EventType<'_>, data: &str) -> Vec<String> {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let describe = |delta: Delta<'_>| match delta {
            Delta::Text(bytes) => format!("text {}", text(&bytes)),
            Delta::Reasoning(bytes) => format!("reasoning {}", text(&bytes)),
            Delta::ToolCall { name, arguments, .. } => format!("call {} {}", text(&name), text(&arguments)),
            Delta::Usage(usage) => format!("usage {usage}"),
            Delta::Stats(key, stats) => format!("{key} {stats}"),
            Delta::Finish(reason) => format!("finish {}", text(&reason)),
            other => format!("{other:?}"),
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
