//! Anthropic's Messages API.

mod stream;

use http::HeaderName;
use serde_json::{Map, Value, json};

use super::{
    Capabilities, Content, Image, JsonFormat, Message, OwnField, PromptField, ProtocolDefinition, Role, Task,
    ToolChoice, openai, request, usage,
};

pub(super) const DEFINITION: ProtocolDefinition = ProtocolDefinition {
    capabilities: Capabilities {
        name: "messages",
        title: "Messages",
        path: "messages",
        vllm_backend: "anthropic-messages",
        task: Task::Generate,
        takes_messages: true,
        takes_token_ids: false,
        parses_replies: true,
        limit_field: Some("max_tokens"),
        reasoning_effort_path: &["output_config", "effort"],
        carries_engine_reports: false,
        hides_limits: false,
        fixed_headers: &[("anthropic-version", "2023-06-01")],
        reserved_fields: &[
            ("model", "use --model"),
            ("messages", "use --dataset"),
            ("max_tokens", "use --max-tokens"),
            ("response_format", "Messages has no such field, so use --json-schema"),
            (
                "parallel_tool_calls",
                "Messages has no such field, so put disable_parallel_tool_use in tool_choice",
            ),
            ("stream", "replies must be streamed to be timed"),
        ],
        transport_fields: &["stream"],
    },
    authorization,
    common_fields,
    prompt_field,
    own_field,
    prompts_in: |body| request::texts_under(body, &["system", "messages"]),
    decode: Some(stream::decode),
    read_usage: usage::read_input_and_output,
};

/// The API's own header, and the bearer token, which is all that vLLM looks for.
fn authorization(api_key: &str) -> Vec<(HeaderName, String)> {
    let mut headers = openai::authorization(api_key);
    headers.push((HeaderName::from_static("x-api-key"), api_key.to_owned()));
    headers
}

fn common_fields(model: &str, temperature: f64) -> Map<String, Value> {
    request::fields(json!({"model": model, "stream": true, "temperature": temperature}))
}

fn prompt_field(content: &Content) -> PromptField<'_> {
    let all = content.messages();
    let instructions =
        all.iter().take_while(|message| matches!(message.role, Role::System | Role::Developer));
    let system: Vec<_> = instructions.map(Message::text).collect();
    let mut messages = Vec::new();
    // The results of parallel calls belong in one message.
    for group in all[system.len()..].chunk_by(|a, b| a.role == Role::Tool && b.role == Role::Tool) {
        let content = match group {
            [message] if message.role != Role::Tool => content_of(message),
            results => results.iter().map(result_block).collect(),
        };
        let role = if group[0].role == Role::Assistant { "assistant" } else { "user" };
        // The API refuses an empty message.
        if content != "" || role == "user" {
            messages.push(json!({"role": role, "content": content}));
        }
    }
    let mut fields = Map::new();
    if !system.is_empty() {
        fields.insert("system".to_owned(), system.join("\n\n").into());
    }
    fields.insert("messages".to_owned(), messages.into());
    PromptField::Several(fields)
}

fn content_of(message: &Message) -> Value {
    let text = message.text();
    if message.other_texts().next().is_none() {
        return message.content("text", image_block);
    }
    let thinking = |text| json!({"type": "thinking", "thinking": text, "signature": ""});
    let mut blocks: Vec<Value> = message.reasoning().map(thinking).collect();
    if !text.is_empty() {
        blocks.push(json!({"type": "text", "text": text}));
    }
    for call in message.tool_calls() {
        let input = call.parsed_arguments().unwrap_or_default();
        blocks.push(json!({"type": "tool_use", "id": call.id, "name": call.name, "input": input}));
    }
    blocks.into()
}

fn image_block(image: &Image) -> Value {
    json!({"type": "image", "source": {"type": "base64", "media_type": image.media_type, "data": image.base64()}})
}

fn result_block(result: &Message) -> Value {
    json!({"type": "tool_result", "tool_use_id": result.answered_call(), "content": result.text()})
}

fn own_field(field: OwnField, value: Value) -> (&'static str, Value) {
    match field {
        OwnField::Tools => ("tools", value.as_array().into_iter().flatten().map(tool).collect()),
        OwnField::ToolChoice => ("tool_choice", tool_choice(&value)),
        OwnField::ResponseFormat => ("output_config", output_config(&value)),
    }
}

fn tool(in_chats_form: &Value) -> Value {
    let mut fields = in_chats_form["function"].as_object().cloned().unwrap_or_default();
    let schema = fields.shift_remove("parameters").unwrap_or_else(|| json!({"type": "object"}));
    fields.insert("input_schema".to_owned(), schema);
    fields.into()
}

fn tool_choice(in_chats_form: &Value) -> Value {
    match ToolChoice::of(in_chats_form) {
        ToolChoice::Auto => json!({"type": "auto"}),
        ToolChoice::None => json!({"type": "none"}),
        ToolChoice::Required => json!({"type": "any"}),
        ToolChoice::Named(name) => json!({"type": "tool", "name": name}),
    }
}

fn output_config(response_format: &Value) -> Value {
    let schema = match JsonFormat::of_format(response_format) {
        Some(JsonFormat::Schema(schema)) => schema,
        Some(JsonFormat::AnyObject) => json!({"type": "object"}),
        None => return json!({}),
    };
    json!({"format": {"type": "json_schema", "schema": schema}})
}
