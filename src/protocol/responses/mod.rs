//! OpenAI's Responses API. Every request carries its whole history, since few engines store one.

mod stream;

use serde_json::{Map, Value, json};

use super::{
    Capabilities, Content, Image, Message, OwnField, PromptField, ProtocolDefinition, Task, ToolChoice,
    openai, request, usage,
};

pub(super) const DEFINITION: ProtocolDefinition = ProtocolDefinition {
    capabilities: Capabilities {
        name: "responses",
        title: "Responses",
        path: "responses",
        vllm_backend: "openai-responses",
        task: Task::Generate,
        takes_messages: true,
        takes_token_ids: false,
        parses_replies: true,
        limit_field: Some("max_output_tokens"),
        reasoning_effort_path: &["reasoning", "effort"],
        carries_engine_reports: false,
        hides_limits: true,
        fixed_headers: &[],
        reserved_fields: &[
            ("model", "use --model"),
            ("input", "use --dataset"),
            ("max_output_tokens", "use --max-tokens"),
            ("max_tokens", "use --max-tokens"),
            ("response_format", "Responses has no such field, so use --json-schema"),
            ("stream", "replies must be streamed to be timed"),
        ],
        transport_fields: &["stream", "store"],
    },
    authorization: openai::authorization,
    common_fields,
    prompt_field,
    own_field,
    prompts_in: |body| request::texts_under(body, &["input"]),
    decode: Some(stream::decode),
    read_usage: usage::read_input_and_output,
};

fn common_fields(model: &str, temperature: f64) -> Map<String, Value> {
    request::fields(json!({"model": model, "stream": true, "store": false, "temperature": temperature}))
}

fn prompt_field(content: &Content) -> PromptField<'_> {
    let mut items = Vec::new();
    for message in content.messages().iter() {
        add_items(message, &mut items);
    }
    PromptField::Json("input", items.into())
}

fn add_items(message: &Message, items: &mut Vec<Value>) {
    let text = message.text();
    if let Some(call_id) = message.answered_call() {
        items.push(json!({"type": "function_call_output", "call_id": call_id, "output": text}));
        return;
    }
    for reasoning in message.reasoning() {
        let content = json!([{"type": "reasoning_text", "text": reasoning}]);
        let id = format!("rs_{}", items.len());
        items.push(json!({"type": "reasoning", "id": id, "summary": [], "content": content}));
    }
    if !text.is_empty() || !message.uses_tools() {
        // llama-server refuses an assistant's message without the type.
        let content = message.content("input_text", image_part);
        items.push(json!({"type": "message", "role": message.role.name(), "content": content}));
    }
    for call in message.tool_calls() {
        items.push(
            json!({"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments}),
        );
    }
}

fn image_part(image: &Image) -> Value {
    json!({"type": "input_image", "image_url": image.data_url(), "detail": "auto"})
}

fn own_field(field: OwnField, value: Value) -> (&'static str, Value) {
    match field {
        OwnField::Tools => {
            let tools = value.as_array().into_iter().flatten();
            ("tools", tools.map(|tool| flattened(tool, "function")).collect())
        }
        OwnField::ToolChoice => match ToolChoice::of(&value) {
            ToolChoice::Named(name) => ("tool_choice", json!({"type": "function", "name": name})),
            ToolChoice::Auto | ToolChoice::None | ToolChoice::Required => ("tool_choice", value),
        },
        OwnField::ResponseFormat => ("text", json!({"format": flattened(&value, "json_schema")})),
    }
}

/// With the fields of the object under `key` beside its type.
fn flattened(value: &Value, key: &str) -> Value {
    let mut fields = value.as_object().cloned().unwrap_or_default();
    if let Some(Value::Object(inner)) = fields.shift_remove(key) {
        fields.extend(inner);
    }
    fields.into()
}
