//! Reads the conversation of `/v1/responses`.

use serde_json::Value;

use super::{
    Conversation, JsonFormat, OutputRules, PromptImages, Tool, ToolChoice, Turn, invalid, required_text,
    text_of,
};
use crate::sim::Dialect::{self, LlamaServer};
use crate::sim::api_error::{ApiError, ApiErrorKind};
use crate::sim::json::JsonFields;

impl<'a> Conversation<'a> {
    pub(in crate::sim) fn of_responses(engine: Dialect, fields: &'a JsonFields) -> Result<Self, ApiError> {
        if let Some(id) = fields.get::<&str>("previous_response_id")? {
            // No engine stores responses unless it is told to.
            return Err(match engine {
                LlamaServer => invalid("llama.cpp does not support 'previous_response_id'."),
                _ => {
                    ApiErrorKind::UnknownResponse.with_message(format!("Response with id '{id}' not found."))
                }
            });
        }
        let mut turns = Vec::from_iter(Turn::instructions(fields.value("instructions")));
        let mut images = PromptImages::default();
        match fields.value("input") {
            Value::Null if engine == LlamaServer => return Err(invalid("'input' is required")),
            text @ Value::String(_) => turns.push(Turn::text("user", text)),
            _ => {
                for item in fields.require_list("input")? {
                    turns.push(turn(engine, &mut images, item)?);
                }
            }
        }
        if turns.is_empty() {
            return Err(invalid("'input' cannot be empty."));
        }
        let tools = fields.list("tools")?.iter().map(|tool| Tool::parse(tool, "parameters"));
        let choice = fields.value("tool_choice");
        let format = &fields.value("text")["format"];
        let rules = OutputRules {
            tools: tools.collect::<Result<_, _>>()?,
            tool_choice: ToolChoice::parse(choice, choice)?,
            allows_parallel_calls: fields.get("parallel_tool_calls")?.unwrap_or(true),
            json_format: JsonFormat::parse(format, &format["schema"])?,
        };
        Ok(Self { turns, images, rules })
    }
}

fn turn<'a>(engine: Dialect, images: &mut PromptImages, item: &'a Value) -> Result<Turn<'a>, ApiError> {
    Ok(match item["type"].as_str() {
        None if engine == LlamaServer && item["role"] == "assistant" => {
            return Err(invalid("Cannot determine type of 'item'"));
        }
        None | Some("message") => {
            Turn::Text { role: required_text(item, "role")?, text: images.read(engine, &item["content"])? }
        }
        Some("reasoning") => {
            let text = text_of(&item["content"]);
            Turn::Reasoning(if text.is_empty() { text_of(&item["summary"]) } else { text })
        }
        Some("function_call") => {
            required_text(item, "arguments")?;
            Turn::call(required_text(item, "call_id")?, required_text(item, "name")?, &item["arguments"])
        }
        Some("function_call_output") => {
            Turn::Result { id: required_text(item, "call_id")?, text: images.read(engine, &item["output"])? }
        }
        Some(other) => return Err(invalid(format!("Unknown type of input item: {other}"))),
    })
}
