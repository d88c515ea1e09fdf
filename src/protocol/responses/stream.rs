//! The events of a Responses stream. Only deltas are output: the others announce it, or repeat it.

use std::borrow::Cow;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use crate::protocol::content_parts::DeltaContent;
use crate::protocol::lazy_json::{BoundedVec, JsonBytes, non_empty};
use crate::protocol::openai::MAX_TOOL_CALLS_PER_EVENT;
use crate::protocol::{CallKey, DecodeError, Delta, EventType};

const EXPECTED: &str = "an event of the Responses API";

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(borrow, rename = "type")]
    kind: Option<Cow<'a, str>>,
    /// A string in the events that are read. Others may have any shape.
    delta: Option<&'a RawValue>,
    item_id: Option<JsonBytes<'a>>,
    output_index: Option<u64>,
    item: Option<&'a RawValue>,
    response: Option<&'a RawValue>,
    error: Option<IgnoredAny>,
    /// A chat chunk has these, and would otherwise pass for an event of an unknown type.
    choices: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Item<'a> {
    #[serde(borrow, rename = "type")]
    kind: Option<Cow<'a, str>>,
    call_id: Option<JsonBytes<'a>>,
    name: Option<JsonBytes<'a>>,
    /// A string in a function's call.
    arguments: Option<&'a RawValue>,
    content: Option<DeltaContent<'a>>,
}

#[derive(Deserialize)]
struct Response<'a> {
    #[serde(borrow)]
    status: Option<Cow<'a, str>>,
    incomplete_details: Option<IncompleteDetails<'a>>,
    output: Option<BoundedVec<Item<'a>, MAX_TOOL_CALLS_PER_EVENT>>,
    usage: Option<&'a RawValue>,
    error: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct IncompleteDetails<'a> {
    #[serde(borrow)]
    reason: Option<Cow<'a, str>>,
}

pub(super) fn decode<'a>(event: EventType<'_>, data: &'a str) -> Result<Vec<Delta<'a>>, DecodeError> {
    if event == EventType::Named("error") {
        return Err(DecodeError::Reported);
    }
    if data == "[DONE]" {
        return Ok(vec![Delta::Done]);
    }
    if event == EventType::WholeBody {
        return match event.parse::<Response<'_>>(data, EXPECTED)? {
            Some(response) if response.output.is_some() => ending(response, event),
            Some(_) | None => Err(DecodeError::Reported),
        };
    }
    let Some(parsed) = event.parse::<Event<'_>>(data, EXPECTED)? else { return Ok(Vec::new()) };
    if parsed.choices.is_some() {
        let why = format!("not {EXPECTED}, but a chunk of chat");
        return Err(DecodeError::Malformed { why, is_cut_short: false });
    }
    let kind = match (&parsed.kind, event) {
        (Some(kind), _) => kind.as_ref(),
        (None, EventType::Named(name)) => name,
        (None, EventType::WholeBody | EventType::StrayLines) => "",
    };
    if parsed.error.is_some() || matches!(kind, "error" | "response.error" | "response.failed") {
        return Err(DecodeError::Reported);
    }
    let text = |output: &dyn Fn(Cow<'a, [u8]>) -> Delta<'a>| {
        let delta = inner(parsed.delta, event)?;
        Ok(vec![non_empty(delta).map_or(Delta::NoText, output)])
    };
    match kind.trim_start_matches("response.") {
        "output_text.delta" | "refusal.delta" => text(&Delta::Text),
        "reasoning_text.delta" | "reasoning.delta" => text(&Delta::Reasoning),
        "reasoning_summary_text.delta" => text(&Delta::ReasoningDetails),
        "function_call_arguments.delta" | "custom_tool_call_input.delta" => {
            let key =
                CallKey { index: parsed.output_index, id: non_empty(parsed.item_id).map(Cow::into_owned) };
            text(&|arguments| Delta::ToolCall { key: key.clone(), name: Cow::default(), arguments })
        }
        "output_item.added" => {
            let call = inner::<Item<'_>>(parsed.item, event)?.and_then(|item| item.call(parsed.output_index));
            Ok(call
                .map(|(key, name, arguments)| Delta::ToolCall { key, name, arguments })
                .into_iter()
                .collect())
        }
        "output_item.done" => {
            let item = inner::<Item<'_>>(parsed.item, event)?;
            Ok(item.and_then(|item| item.whole(parsed.output_index)).into_iter().collect())
        }
        "completed" | "incomplete" | "cancelled" => {
            let Some(mut response) = inner::<Response<'_>>(parsed.response, event)? else {
                let why = format!("not {EXPECTED} (it ends the reply, and has no `response`)");
                return Err(DecodeError::Malformed { why, is_cut_short: false });
            };
            response.status.get_or_insert_with(|| kind.trim_start_matches("response.").to_owned().into());
            ending(response, event)
        }
        _ => Ok(Vec::new()),
    }
}

fn inner<'a, T: Deserialize<'a>>(
    json: Option<&'a RawValue>,
    event: EventType<'_>,
) -> Result<Option<T>, DecodeError> {
    json.map_or(Ok(None), |json| event.parse(json.get(), EXPECTED))
}

fn ending<'a>(response: Response<'a>, event: EventType<'_>) -> Result<Vec<Delta<'a>>, DecodeError> {
    let status = response.status.as_deref().unwrap_or("completed");
    if response.error.is_some() || status == "failed" {
        return Err(DecodeError::Reported);
    }
    let items = response.output.map(|items| items.0).unwrap_or_default();
    let reason = match (status, response.incomplete_details.and_then(|details| details.reason)) {
        (_, Some(reason)) if reason != "max_output_tokens" => reason.into_owned(),
        ("incomplete", _) | (_, Some(_)) => "length".to_owned(),
        ("completed", None) if items.iter().any(Item::is_call) => "tool_calls".to_owned(),
        ("completed", None) => "stop".to_owned(),
        (other, None) => other.to_owned(),
    };
    let mut deltas = vec![Delta::Summary];
    for (item, index) in items.into_iter().zip(0..) {
        if item.kind.as_deref() == Some("reasoning") && event == EventType::WholeBody {
            let reasoning = item.content.map(|content| content.reasoning).filter(|text| !text.is_empty());
            deltas.extend(reasoning.map(Delta::Reasoning));
        } else {
            deltas.extend(item.whole(Some(index)));
        }
    }
    deltas.extend(response.usage.map(Delta::Usage));
    deltas.extend([Delta::Finish(reason.into_bytes().into()), Delta::Done]);
    Ok(deltas)
}

/// Its key, its name and its arguments.
type CallParts<'a> = (CallKey, Cow<'a, [u8]>, Cow<'a, [u8]>);

impl<'a> Item<'a> {
    fn is_call(&self) -> bool {
        matches!(self.kind.as_deref(), Some("function_call" | "custom_tool_call"))
    }

    fn call(self, index: Option<u64>) -> Option<CallParts<'a>> {
        if !self.is_call() {
            return None;
        }
        let key = CallKey { index, id: non_empty(self.call_id).map(Cow::into_owned) };
        let arguments = self.arguments.and_then(|json| serde_json::from_str(json.get()).ok());
        Some((key, non_empty(self.name).unwrap_or_default(), non_empty(arguments).unwrap_or_default()))
    }

    fn whole(self, index: Option<u64>) -> Option<Delta<'a>> {
        if self.kind.as_deref() == Some("message") {
            return Some(self.content?.text).filter(|text| !text.is_empty()).map(Delta::WholeText);
        }
        let (key, name, arguments) = self.call(index)?;
        Some(Delta::WholeToolCall { key, name, arguments })
    }
}
