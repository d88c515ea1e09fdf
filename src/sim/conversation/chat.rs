//! Reads the conversation of `/v1/chat/completions`.

use serde_json::Value;

use super::{
    Conversation, JsonFormat, OutputRules, PromptImages, Tool, ToolChoice, Turn, invalid, required_text,
};
use crate::sim::Dialect;
use crate::sim::api_error::ApiError;
use crate::sim::json::JsonFields;

impl<'a> Conversation<'a> {
    pub(in crate::sim) fn of_chat(engine: Dialect, fields: &'a JsonFields) -> Result<Self, ApiError> {
        let mut turns = Vec::new();
        let mut images = PromptImages::default();
        for message in fields.require_list("messages")? {
            add_turns(engine, &mut turns, &mut images, message)?;
        }
        if turns.is_empty() {
            return Err(invalid("'messages' cannot be empty."));
        }
        let tools = fields.list("tools")?.iter().map(|tool| Tool::parse(&tool["function"], "parameters"));
        let choice = fields.value("tool_choice");
        let format = fields.value("response_format");
        let rules = OutputRules {
            tools: tools.collect::<Result<_, _>>()?,
            tool_choice: ToolChoice::parse(choice, &choice["function"])?,
            allows_parallel_calls: fields.get("parallel_tool_calls")?.unwrap_or(true),
            json_format: JsonFormat::parse(format, &format["json_schema"]["schema"])?,
        };
        Ok(Self { turns, images, rules })
    }
}

fn add_turns<'a>(
    engine: Dialect,
    turns: &mut Vec<Turn<'a>>,
    images: &mut PromptImages,
    message: &'a Value,
) -> Result<(), ApiError> {
    let role = required_text(message, "role")?;
    let text = images.read(engine, &message["content"])?;
    if role == "tool" {
        turns.push(Turn::Result { id: required_text(message, "tool_call_id")?, text });
        return Ok(());
    }
    let reasoning = message["reasoning"].as_str().or(message["reasoning_content"].as_str());
    turns.extend(reasoning.filter(|text| !text.is_empty()).map(|text| Turn::Reasoning(text.into())));
    turns.push(Turn::Text { role, text });
    for call in message["tool_calls"].as_array().into_iter().flatten() {
        let function = &call["function"];
        turns.push(Turn::call(
            required_text(call, "id")?,
            required_text(function, "name")?,
            &function["arguments"],
        ));
    }
    Ok(())
}
