//! OpenAI's chat completions.

use serde_json::{Value, json};

use super::{
    Capabilities, Content, Message, MessagePart, PromptField, ProtocolDefinition, Task, ToolCall, openai,
    request,
};

pub(super) const DEFINITION: ProtocolDefinition = ProtocolDefinition {
    capabilities: Capabilities {
        name: "chat",
        title: "Chat",
        path: "chat/completions",
        vllm_backend: "openai-chat",
        task: Task::Generate,
        takes_messages: true,
        takes_token_ids: false,
        parses_replies: true,
        limit_field: None,
        reasoning_effort_path: &["reasoning_effort"],
        carries_engine_reports: true,
        hides_limits: false,
        fixed_headers: &[],
        reserved_fields: openai::RESERVED_FIELDS,
        transport_fields: openai::TRANSPORT_FIELDS,
    },
    authorization: openai::authorization,
    common_fields: openai::common_fields,
    prompt_field,
    own_field: |field, value| (field.name(), value),
    prompts_in,
    decode: Some(openai::decode),
    read_usage: openai::read_usage,
};

fn prompt_field(content: &Content) -> PromptField<'_> {
    PromptField::Json("messages", content.messages().iter().map(to_json).collect())
}

fn to_json(message: &Message) -> Value {
    let mut json = json!({"role": message.role.name()});
    json["content"] =
        message.content("text", |image| json!({"type": "image_url", "image_url": {"url": image.data_url()}}));
    let mut calls = Vec::new();
    for part in &message.parts {
        match part {
            MessagePart::Text(_) | MessagePart::Image(_) => {}
            // vLLM and llama-server both take this name.
            MessagePart::Reasoning(text) => json["reasoning_content"] = json!(text),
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
    if let Some(name) = &message.name {
        json["name"] = json!(name);
    }
    json
}

fn prompts_in(body: &mut Value) -> Vec<&mut Value> {
    let messages = body.get_mut("messages").and_then(Value::as_array_mut);
    let fields = messages.into_iter().flatten().filter_map(Value::as_object_mut).flatten();
    let mut texts = Vec::new();
    for (name, value) in fields {
        match name.as_str() {
            "content" if value.is_array() => request::add_texts(value, &mut texts),
            "content" | "reasoning_content" | "name" | "tool_call_id" => texts.push(value),
            "tool_calls" => {
                let calls = value.as_array_mut().into_iter().flatten();
                for (key, field) in calls.filter_map(Value::as_object_mut).flatten() {
                    match field {
                        Value::Object(function) => texts.extend(function.values_mut()),
                        id if key == "id" => texts.push(id),
                        _ => {}
                    }
                }
            }
            _ => {}
        }
    }
    texts
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::Role;

    #[test]
    fn a_tool_call_and_its_result_are_written_in_chats_form() {
        let call = ToolCall { id: "c1".into(), name: "look".into(), arguments: "{}".into() };
        let calling = Message { role: Role::Assistant, parts: vec![MessagePart::ToolCall(call)], name: None };
        let function = json!({"name": "look", "arguments": "{}"});
        assert_eq!(
            to_json(&calling),
            json!({"role": "assistant", "content": "", "tool_calls": [{"id": "c1", "type": "function", "function": function}]})
        );
        let result = MessagePart::ToolResult { call_id: "c1".into(), text: "Rain".into() };
        assert_eq!(
            to_json(&Message { role: Role::Tool, parts: vec![result], name: None }),
            json!({"role": "tool", "content": "Rain", "tool_call_id": "c1"})
        );
    }
}
