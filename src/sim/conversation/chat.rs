//! Reads the conversation of `/v1/chat/completions`.

use serde_json::Value;

use super::{Conversation, JsonFormat, OutputRules, Tool, ToolChoice, Turn, invalid, required_text, text_of};
use crate::sim::api_error::ApiError;
use crate::sim::json::JsonFields;

impl<'a> Conversation<'a> {
    pub(in crate::sim) fn of_chat(fields: &'a JsonFields) -> Result<Self, ApiError> {
        let mut turns = Vec::new();
        for message in fields.require_list("messages")? {
            add_turns(&mut turns, message)?;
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
        Ok(Self { turns, rules })
    }
}

fn add_turns<'a>(turns: &mut Vec<Turn<'a>>, message: &'a Value) -> Result<(), ApiError> {
    let role = required_text(message, "role")?;
    if role == "tool" {
        turns.push(Turn::Result {
            id: required_text(message, "tool_call_id")?,
            text: text_of(&message["content"]),
        });
        return Ok(());
    }
    let reasoning = message["reasoning"].as_str().or(message["reasoning_content"].as_str());
    turns.extend(reasoning.filter(|text| !text.is_empty()).map(|text| Turn::Reasoning(text.into())));
    turns.push(Turn::text(role, &message["content"]));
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
