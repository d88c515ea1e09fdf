//! A message's content: a string, or a list of parts as the chat, Responses and Messages APIs write them.

use serde_json::value::RawValue;

use crate::dataset::fields::{RowFields, unquoted};
use crate::dataset::skipped::SkipReason;
use crate::dataset::{images, json};
use crate::protocol::{MessagePart, ToolCall};

const NO_NAME: SkipReason = "a tool call without a name";
pub const NOT_TEXT: SkipReason = "an image or another part that is not text";
const UNKNOWN_PART: SkipReason = "audio, video or another part that is neither text nor an image";

pub(super) fn parts(content: &RawValue) -> Result<Vec<MessagePart>, SkipReason> {
    match json::items(content) {
        Some(items) => items.filter(|item| !is_providers_own(item)).map(part).collect(),
        None => Ok(vec![MessagePart::Text(json::text(content)?)]),
    }
}

/// A part or an item that only its provider can read: encrypted reasoning, or the work of a tool that the provider runs.
pub(super) fn is_providers_own(item: &RawValue) -> bool {
    const TYPES: [&str; 8] = [
        "redacted_thinking",
        "server_tool_use",
        "mcp_tool_use",
        "web_search_call",
        "file_search_call",
        "code_interpreter_call",
        "mcp_call",
        "mcp_list_tools",
    ];
    let kind = RowFields::of_object(item).and_then(|fields| fields.text(&["type"]));
    kind.is_some_and(|kind| TYPES.contains(&kind.as_str()) || kind.ends_with("_tool_result"))
}

/// Text parts are joined by line breaks, as vLLM joins them.
pub fn text(content: &RawValue) -> Result<String, SkipReason> {
    let Some(items) = json::items(content) else { return json::text(content) };
    let text_of = |item| match RowFields::of_object(item) {
        Some(part) => part.named("text").ok_or(NOT_TEXT)?.string(),
        None => json::text(item),
    };
    Ok(items.map(text_of).collect::<Result<Vec<_>, _>>()?.join("\n"))
}

fn part(item: &RawValue) -> Result<MessagePart, SkipReason> {
    let Some(fields) = RowFields::of_object(item) else {
        return Ok(MessagePart::Text(json::text(item)?));
    };
    match fields.text(&["type"]).as_deref() {
        Some("tool_use") => Ok(MessagePart::ToolCall(tool_call(item)?)),
        Some("tool_result") => {
            let content = fields.first(&["content"]).and_then(|field| field.json());
            Ok(MessagePart::ToolResult {
                call_id: fields.text(&["tool_use_id"]).unwrap_or_default(),
                text: content.map_or(Ok(String::new()), result_text)?,
            })
        }
        Some("thinking") => Ok(MessagePart::Reasoning(fields.text(&["thinking"]).unwrap_or_default())),
        Some("image" | "image_url" | "input_image") => Ok(images::slot_of(item)),
        // Qwen's parts have no type.
        None if fields.first(&["image", "image_url"]).is_some() => Ok(images::slot_of(item)),
        Some(_) | None => Ok(MessagePart::Text(fields.named("text").ok_or(UNKNOWN_PART)?.string()?)),
    }
}

pub(super) fn tool_call(value: &RawValue) -> Result<ToolCall, SkipReason> {
    call_in(&RowFields::of_object(value).ok_or(NO_NAME)?)
}

/// The id is empty if the call has none.
pub(super) fn call_in(call: &RowFields<'_>) -> Result<ToolCall, SkipReason> {
    let nested = call.first(&["function"]).and_then(|field| RowFields::of_object(field.json()?));
    let function = nested.as_ref().unwrap_or(call);
    // The API has the JSON in a string, and some datasets have the object itself.
    let arguments =
        function.take(&["arguments", "input", "args", "parameters"]).and_then(|field| field.value());
    let mut arguments = arguments.map_or_else(|| "{}".to_owned(), unquoted);
    // Its input is free text, and the other APIs take only an object.
    if call.text(&["type"]).as_deref() == Some("custom_tool_call") {
        arguments = serde_json::json!({"input": arguments}).to_string();
    }
    Ok(ToolCall {
        id: call.text(&["call_id", "id"]).unwrap_or_default(),
        name: function.take_text(&["name"]).ok_or(NO_NAME)?,
        arguments,
    })
}

/// A tool may return any JSON, which is then sent as it is written.
pub(super) fn result_text(content: &RawValue) -> Result<String, SkipReason> {
    let is_part = |item| {
        let kind = RowFields::of_object(item).and_then(|part| part.text(&["type"]));
        kind.is_some_and(|kind| kind.contains("text") || kind.contains("image"))
    };
    let lists_parts = json::items(content).is_some_and(|mut items| items.any(is_part));
    if lists_parts || content.get().starts_with('"') { text(content) } else { Ok(content.get().to_owned()) }
}
