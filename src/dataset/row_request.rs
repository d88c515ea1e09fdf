//! What a row gives its request besides the prompt: a system prompt, tools, a schema and a token limit.
//!
//! A field that is not in a known form is left alone, so that it is reported as unused.

use serde_json::{Map, Value, json};

use super::fields::RowFields;
use super::json;
use super::layout::content_parts;
use super::number::{self, DecimalSeparator};
use super::{DELAY_FIELD, Prompt};
use crate::model::record::ROW_LIMIT_FIELD;
use crate::protocol::{Message, OwnField, Role};

/// Those of the APIs, and then those of other load tools.
pub(super) const LIMIT_NAMES: &[&str] = &[
    "max_completion_tokens",
    "max_tokens",
    "max_output_tokens",
    "max_new_tokens",
    "output_tokens",
    "output_length",
    "output_len",
    "output_tokens_count",
];
const MAX_DELAY_S: f64 = 86_400.0;
const SYSTEM_NAMES: &[&str] = &["system", "system_prompt", "system_message"];
/// `function` is BFCL's.
const TOOL_NAMES: &[&str] = &["tools", "functions", "function"];
/// BFCL writes its schemas with Python's types.
const PYTHON_TYPES: [(&str, &str); 3] = [("dict", "object"), ("float", "number"), ("tuple", "array")];

/// Call it once the prompt has its messages, since a field that they have used is not sent twice.
pub(super) fn add_to(prompt: &mut Prompt, row: &RowFields<'_>) {
    add_system_prompt(&mut prompt.messages, row);
    let has_tools = add_own_field(prompt, row, OwnField::Tools, TOOL_NAMES, tools);
    // Servers refuse a choice among no tools.
    if has_tools {
        add_own_field(prompt, row, OwnField::ToolChoice, &["tool_choice", "function_call"], tool_choice);
    }
    add_own_field(prompt, row, OwnField::ResponseFormat, &["response_format"], response_format);
    if let Some(limit) = token_limit(row) {
        prompt.reply_tokens.get_or_insert(limit);
        for turn in &mut prompt.later_turns {
            turn.reply_tokens.get_or_insert(limit);
        }
        row.note_sent(ROW_LIMIT_FIELD);
    }
}

/// Of a row, or of one turn.
pub(super) fn token_limit(fields: &RowFields<'_>) -> Option<u32> {
    let field = fields.first(LIMIT_NAMES)?;
    let text = field.text()?;
    // In a limit, `1.000` and `1,000` are both a thousand.
    let meanings =
        [DecimalSeparator::Point, DecimalSeparator::Comma].map(|decimal| number::token_count(&text, decimal));
    let limit = meanings.into_iter().flatten().max()?;
    if limit == 0 {
        return None;
    }
    // Any others say the same, or how long the recorded reply was.
    for name in LIMIT_NAMES {
        fields.take(&[name]);
    }
    Some(limit)
}

/// The pause between a reply and the next turn. aiperf's `delay` is in milliseconds.
pub(super) fn delay_s(turn: &RowFields<'_>) -> Option<f64> {
    let field = turn.first(&[DELAY_FIELD])?;
    let seconds = field.text()?.parse::<f64>().ok()? / 1e3;
    if !(0.0..=MAX_DELAY_S).contains(&seconds) {
        return None;
    }
    field.mark_used();
    Some(seconds)
}

fn add_system_prompt(messages: &mut Vec<Message>, row: &RowFields<'_>) {
    let Some(field) = row.first(SYSTEM_NAMES) else { return };
    if field.is_used() || messages[0].role == Role::System {
        return;
    }
    let text = match field.json() {
        Some(parts) if json::is_array(parts) => content_parts::text(parts),
        Some(_) | None => field.string(),
    };
    if let Ok(text) = text
        && !text.trim().is_empty()
    {
        messages.insert(0, Message::new(Role::System, text));
        field.mark_used();
        row.note_sent("system");
    }
}

/// Whether the row has the field, in a form that `in_chats_form` knows.
fn add_own_field(
    prompt: &mut Prompt,
    row: &RowFields<'_>,
    own: OwnField,
    names: &[&str],
    in_chats_form: fn(Value) -> Option<Value>,
) -> bool {
    let Some(field) = row.first(names) else { return false };
    if field.is_used() {
        return false;
    }
    let Some(value) = field.parsed_structure().or_else(|| field.value()).and_then(in_chats_form) else {
        return false;
    };
    prompt.own_fields.add(own, &value);
    field.mark_used();
    row.note_sent(own.name());
    true
}

fn tools(value: Value) -> Option<Value> {
    let listed = match value {
        Value::Array(items) if !items.is_empty() => items,
        Value::Object(_) => vec![value],
        _ => return None,
    };
    listed.into_iter().map(tool).collect()
}

/// From chat's own form, or from a bare function as BFCL and the Responses and Messages APIs have it.
fn tool(value: Value) -> Option<Value> {
    if value["function"]["name"].is_string() {
        return Some(json!({"type": "function", "function": value["function"]}));
    }
    let mut function = Map::new();
    function.insert("name".to_owned(), value["name"].as_str()?.into());
    for key in ["description", "strict"] {
        if !value[key].is_null() {
            function.insert(key.to_owned(), value[key].clone());
        }
    }
    if let Some(schema) = value.get("parameters").or(value.get("input_schema")) {
        let mut schema = Value::Object(schema.as_object()?.clone());
        use_json_types(&mut schema);
        function.insert("parameters".to_owned(), schema);
    }
    Some(json!({"type": "function", "function": function}))
}

fn use_json_types(schema: &mut Value) {
    let Some(schema) = schema.as_object_mut() else { return };
    let written = schema.get("type").and_then(Value::as_str).unwrap_or_default();
    if written == "any" {
        schema.shift_remove("type");
    } else if let Some((_, json_type)) = PYTHON_TYPES.iter().find(|(python_type, _)| *python_type == written)
    {
        schema.insert("type".to_owned(), json!(json_type));
    }
    if let Some(items) = schema.get_mut("items") {
        use_json_types(items);
    }
    if let Some(Value::Object(properties)) = schema.get_mut("properties") {
        properties.values_mut().for_each(use_json_types);
    }
}

fn tool_choice(value: Value) -> Option<Value> {
    if let Some(name) = value["function"]["name"].as_str().or(value["name"].as_str()) {
        return Some(json!({"type": "function", "function": {"name": name}}));
    }
    match value.as_str().or(value["type"].as_str())? {
        mode @ ("auto" | "none" | "required") => Some(json!(mode)),
        // The word of the Messages API.
        "any" => Some(json!("required")),
        _ => None,
    }
}

fn response_format(value: Value) -> Option<Value> {
    match value["type"].as_str()? {
        "text" | "json_object" | "json_schema" | "structural_tag" => Some(value),
        _ => None,
    }
}
