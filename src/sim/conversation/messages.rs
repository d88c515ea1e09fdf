//! Reads the conversation of `/v1/messages`.

use serde_json::Value;

use super::{
    Conversation, JsonFormat, OutputRules, PromptImages, Tool, ToolChoice, Turn, invalid, required_text,
    text_of,
};
use crate::sim::Dialect;
use crate::sim::api_error::{ApiError, ApiErrorKind};
use crate::sim::json::JsonFields;

impl<'a> Conversation<'a> {
    pub(in crate::sim) fn of_messages(engine: Dialect, fields: &'a JsonFields) -> Result<Self, ApiError> {
        if engine == Dialect::LlamaServer && fields.value("messages").is_null() {
            return Err(ApiErrorKind::Internal.with_message("'messages' is required"));
        }
        let messages = fields.require_list("messages")?;
        if messages.is_empty() {
            return Err(invalid("'messages' cannot be empty."));
        }
        let mut turns = Vec::from_iter(Turn::instructions(fields.value("system")));
        let mut images = PromptImages::default();
        for message in messages {
            add_turns(engine, &mut turns, &mut images, message)?;
        }
        let tools = fields.list("tools")?.iter().map(|tool| Tool::parse(tool, "input_schema"));
        let choice = fields.value("tool_choice");
        let format = &fields.value("output_config")["format"];
        let rules = OutputRules {
            tools: tools.collect::<Result<_, _>>()?,
            tool_choice: tool_choice(choice)?,
            allows_parallel_calls: choice["disable_parallel_tool_use"] != true,
            json_format: JsonFormat::parse(format, &format["schema"])?,
        };
        Ok(Self { turns, images, rules })
    }
}

fn tool_choice(choice: &Value) -> Result<ToolChoice, ApiError> {
    if choice.is_null() {
        return Ok(ToolChoice::Auto);
    }
    match required_text(choice, "type")? {
        "auto" => Ok(ToolChoice::Auto),
        "none" => Ok(ToolChoice::None),
        "any" => Ok(ToolChoice::Required),
        "tool" => Ok(ToolChoice::Named(required_text(choice, "name")?.to_owned())),
        other => Err(invalid(format!("Invalid type of `tool_choice`: {other}"))),
    }
}

/// In the order in which chat has them, which joins all the text of a message.
fn add_turns<'a>(
    engine: Dialect,
    turns: &mut Vec<Turn<'a>>,
    images: &mut PromptImages,
    message: &'a Value,
) -> Result<(), ApiError> {
    let role = required_text(message, "role")?;
    if !["user", "assistant", "system"].contains(&role) {
        return Err(ApiErrorKind::Schema.with_message(format!("Unexpected role '{role}'")));
    }
    let mut has_results = false;
    let mut calls = Vec::new();
    for block in message["content"].as_array().into_iter().flatten() {
        match required_text(block, "type")? {
            "thinking" => turns.push(Turn::Reasoning(text_of(&block["thinking"]))),
            "tool_use" if !block["input"].is_object() => {
                return Err(ApiErrorKind::Schema.with_message("tool_use.input: Input should be an object"));
            }
            "tool_use" => {
                calls.push(Turn::call(
                    required_text(block, "id")?,
                    required_text(block, "name")?,
                    &block["input"],
                ));
            }
            "tool_result" => {
                has_results = true;
                turns.push(Turn::Result {
                    id: required_text(block, "tool_use_id")?,
                    text: images.read(engine, &block["content"])?,
                });
            }
            _ => {}
        }
    }
    let text = images.read(engine, &message["content"])?;
    if !has_results || !text.is_empty() {
        turns.push(Turn::Text { role, text });
    }
    turns.extend(calls);
    Ok(())
}
