//! The well-known layouts that keep a prompt in two fields.

use crate::dataset::fields::{RowFields, same_letters};

/// The columns that hold only a part of a prompt. Those such as `prompt` and `text` are meant to be sent as they are.
const PARTIAL_COLUMNS: [&str; 5] = ["question", "instruction", "input", "problem", "query"];
/// Dolly, LongBench and SQuAD; BoolQ; SVAMP; RACE.
const PASSAGE_NAMES: [&str; 4] = ["context", "passage", "body", "article"];
/// What Alpaca's `instruction` is applied to.
const ALPACA_INPUT: &str = "input";

pub fn is_partial(column: &str) -> bool {
    PARTIAL_COLUMNS.iter().any(|name| same_letters(name, column))
}

/// Whether the field `other` goes into a prompt that is under `column`.
pub(super) fn is_joined(column: &str, other: &str) -> bool {
    same_letters(column, "instruction") && other == ALPACA_INPUT
}

/// The text of `column` behind the passage that it asks about, and before the input that it is applied to.
pub fn joined(column: &str, text: String, row: &RowFields<'_>) -> String {
    // LongBench's summaries have an empty `input`. Under any other name, a blank leaves nothing to ask.
    let is_blank = text.trim().is_empty();
    if row.prompt_alone || !is_partial(column) || (is_blank && !same_letters(column, "input")) {
        return text;
    }
    let mut parts: Vec<String> =
        PASSAGE_NAMES.iter().filter_map(|name| take_part(row, name, &text)).collect();
    let input = if is_joined(column, ALPACA_INPUT) { take_part(row, ALPACA_INPUT, &text) } else { None };
    if !is_blank {
        parts.push(text);
    }
    parts.extend(input);
    pass_over_training_text(row);
    parts.join("\n\n")
}

/// `None` for a list or an object. A passage that the prompt already quotes is not sent twice.
fn take_part(row: &RowFields<'_>, name: &'static str, prompt: &str) -> Option<String> {
    let field = row.first(&[name])?;
    let text = field.text()?;
    let is_quoted = text.trim().contains(' ') && prompt.contains(text.trim());
    if text.trim().is_empty() || is_quoted {
        return None;
    }
    field.mark_used();
    row.note_sent(name);
    Some(text)
}

/// Alpaca's `text` is the prompt and its answer once more.
fn pass_over_training_text(row: &RowFields<'_>) {
    if let Some(whole) = row.text(&["text"])
        && row.text(&["instruction"]).is_some_and(|instruction| whole.contains(&instruction))
        && row.named("output").is_some()
    {
        row.take(&["text"]);
    }
}
