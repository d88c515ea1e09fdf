//! What a row gives its request besides the prompt: a system prompt, tools, a schema and a token limit.
//!
//! A field that is not in a known form is left alone, so that it is reported as unused.

use serde_json::Value;

use super::fields::RowFields;
use super::json;
use super::layout::content_parts;
use super::number::{self, DecimalSeparator};
use super::tools::{is_providers_tool, response_format, tool_choice, tools};
use super::{DELAY_FIELD, Prompt};
use crate::model::record::{ROW_LIMIT_FIELD, UnusedKind};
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
/// Those of them that are limits, and never the length of a recorded reply.
pub(super) const MAX_NAMES: &[&str] = LIMIT_NAMES.split_at(4).0;
const MAX_DELAY_S: f64 = 86_400.0;
const SYSTEM_NAMES: &[&str] = &["system", "system_prompt", "system_message"];
/// `function` is BFCL's.
const TOOL_NAMES: &[&str] = &["tools", "functions", "function"];

/// Call it once the prompt has its messages, since a field that they have used is not sent twice.
pub(super) fn add_to(prompt: &mut Prompt, row: &RowFields<'_>, limit_names: &[&str]) {
    if row.prompt_alone {
        return;
    }
    add_system_prompt(&mut prompt.messages, row);
    let has_tools =
        add_own_field(prompt, row, OwnField::Tools, TOOL_NAMES, |value| defined_tools(value, row));
    // Servers refuse a choice among no tools.
    if has_tools {
        add_own_field(prompt, row, OwnField::ToolChoice, &["tool_choice", "function_call"], |value| {
            choice(value, row)
        });
    }
    add_own_field(prompt, row, OwnField::ResponseFormat, &["response_format"], response_format);
    if let Some(limit) = token_limit(row, limit_names) {
        prompt.reply_tokens.get_or_insert(limit);
        for turn in &mut prompt.later_turns {
            turn.reply_tokens.get_or_insert(limit);
        }
        row.note_sent(ROW_LIMIT_FIELD);
    }
}

fn defined_tools(mut value: Value, row: &RowFields<'_>) -> Option<Value> {
    if let Value::Array(listed) = &mut value
        && !listed.iter().all(is_providers_tool)
        && listed.extract_if(.., |tool| is_providers_tool(tool)).count() > 0
    {
        row.note_unused("tools: a provider's own".to_owned(), UnusedKind::Provider);
    }
    tools(value)
}

fn choice(value: Value, row: &RowFields<'_>) -> Option<Value> {
    if value["disable_parallel_tool_use"] == true {
        row.note_unused("tool_choice.disable_parallel_tool_use".to_owned(), UnusedKind::Setting);
    }
    tool_choice(value)
}

/// Of a row, or of one turn.
pub(super) fn token_limit(fields: &RowFields<'_>, names: &[&str]) -> Option<u32> {
    let field = fields.first(names)?;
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
    // The Responses API has `instructions` beside `input`.
    let of_responses = || row.named("input").and(row.first(&["instructions"]));
    let Some(field) = row.first(SYSTEM_NAMES).or_else(of_responses) else { return };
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
    in_chats_form: impl FnOnce(Value) -> Option<Value>,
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
