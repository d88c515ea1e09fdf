//! OpenAI's chat completions.

use serde_json::{Value, json};

use super::{Capabilities, Content, Message, MessagePart, PromptField, ProtocolDefinition, ToolCall, openai};

pub(super) const DEFINITION: ProtocolDefinition = ProtocolDefinition {
    capabilities: Capabilities {
        name: "chat",
        title: "Chat",
        path: "chat/completions",
        vllm_backend: "openai-chat",
        takes_messages: true,
        takes_token_ids: false,
        parses_replies: true,
        limit_field: None,
        reasoning_effort_field: Some("reasoning_effort"),
        reserved_fields: openai::RESERVED_FIELDS,
        transport_fields: openai::TRANSPORT_FIELDS,
    },
    authorization: openai::authorization,
    common_fields: openai::common_fields,
    prompt_field,
    prompts_in,
    decode: openai::decode,
    read_usage: openai::read_usage,
};

fn prompt_field(content: &Content) -> PromptField<'_> {
    let messages = match content {
        Content::Messages(messages) => messages.iter().map(to_json).collect(),
        Content::Text(_) | Content::Ids(_) => json!([{"role": "user", "content": content.text()}]),
    };
    PromptField::Json("messages", messages)
}

fn to_json(message: &Message) -> Value {
    let mut json = json!({"role": message.role.name(), "content": message.text()});
    let mut calls = Vec::new();
    for part in &message.parts {
        match part {
            MessagePart::Text(_) => {}
            MessagePart::ToolCall(ToolCall { id, name, arguments }) => {
                calls.push(
                    json!({"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}),
                );
            }
            MessagePart::ToolResult { call_id, .. } => json["tool_call_id"] = json!(call_id),
        }
    }
    if !calls.is_empty() {
        json["tool_calls"] = calls.into();
    }
    json
}

fn prompts_in(body: &mut Value) -> Vec<&mut Value> {
    let messages = body.get_mut("messages").and_then(Value::as_array_mut);
    messages.into_iter().flatten().filter_map(|message| message.get_mut("content")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::Role;

    #[test]
    fn a_tool_call_and_its_result_are_written_in_chats_form() {
        let call = ToolCall { id: "c1".into(), name: "look".into(), arguments: "{}".into() };
        let calling = Message { role: Role::Assistant, parts: vec![MessagePart::ToolCall(call)] };
        let function = json!({"name": "look", "arguments": "{}"});
        assert_eq!(
            to_json(&calling),
            json!({"role": "assistant", "content": "", "tool_calls": [{"id": "c1", "type": "function", "function": function}]})
        );
        let result = MessagePart::ToolResult { call_id: "c1".into(), text: "Rain".into() };
        assert_eq!(
            to_json(&Message { role: Role::Tool, parts: vec![result] }),
            json!({"role": "tool", "content": "Rain", "tool_call_id": "c1"})
        );
    }
}
