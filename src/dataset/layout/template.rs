//! `--prompt-template`: the user's own way to join a row's fields.

use serde_json::Value;

use super::{Layout, Play, RecordedConversation};
use crate::base::text::printable;
use crate::dataset::choices::{self, Choices};
use crate::dataset::fields::{RowFields, same_letters, unquoted};
use crate::dataset::images;
use crate::dataset::reader::NOT_UTF8;
use crate::model::record::UnusedKind;

/// What each of these stands for. A shell's quotes pass `\n` on as two characters.
const ESCAPES: [(&str, &str); 4] = [("\\n", "\n"), ("\\\\", "\\"), ("{{", "{"), ("}}", "}")];

pub(crate) struct PromptTemplate {
    pieces: Vec<TemplatePiece>,
}

enum TemplatePiece {
    Text(String),
    Field {
        /// A field's name, or a path into one such as `meta.title` or `turns.0`.
        path: String,
        /// Why a row without it is skipped.
        if_missing: String,
    },
}

impl PromptTemplate {
    /// Braces around anything but a name, as in JSON, stay as they are.
    pub fn parse(mut text: &str) -> Self {
        let mut pieces = Vec::new();
        let mut literal = String::new();
        // While a single brace is open, as in nested JSON, two closing ones are no escape.
        let mut open_braces = 0_usize;
        while let Some(letter) = text.chars().next() {
            let closes_single_brace = letter == '}' && open_braces > 0;
            if !closes_single_brace
                && let Some((written, meant)) = ESCAPES.iter().find(|(written, _)| text.starts_with(written))
            {
                literal.push_str(meant);
                text = &text[written.len()..];
            } else if let Some((path, rest)) = leading_field(text) {
                pieces.push(TemplatePiece::Text(std::mem::take(&mut literal)));
                let if_missing = format!(
                    "no field \"{}\", which --prompt-template names; double the braces if they are meant as text",
                    printable(path)
                );
                pieces.push(TemplatePiece::Field { path: path.trim().to_owned(), if_missing });
                text = rest;
            } else {
                if closes_single_brace {
                    open_braces -= 1;
                } else if letter == '{' {
                    open_braces += 1;
                }
                literal.push(letter);
                text = &text[letter.len_utf8()..];
            }
        }
        pieces.push(TemplatePiece::Text(literal));
        Self { pieces }
    }

    pub fn field_names(&self) -> impl Iterator<Item = &str> {
        self.pieces.iter().filter_map(|piece| match piece {
            TemplatePiece::Text(_) => None,
            TemplatePiece::Field { path, .. } => Some(path.as_str()),
        })
    }

    pub(in crate::dataset) fn fill(&self, row: &RowFields<'_>) -> Result<String, &str> {
        let mut prompt = String::new();
        let mut has_content = false;
        for piece in &self.pieces {
            match piece {
                TemplatePiece::Text(text) => prompt.push_str(text),
                TemplatePiece::Field { path, if_missing } => {
                    let text = field_text(row, path).ok_or(if_missing.as_str())??;
                    has_content |= !text.trim().is_empty();
                    prompt.push_str(&text);
                }
            }
        }
        for path in self.field_names().filter(|path| row.named(path).is_none()) {
            note_other_parts(row, path, &prompt);
        }
        if has_content { Ok(prompt) } else { Err("nothing in the fields that --prompt-template names") }
    }
}

/// The name in a leading `{name}`, and what follows it.
fn leading_field(text: &str) -> Option<(&str, &str)> {
    let (name, rest) = text.strip_prefix('{')?.split_once('}')?;
    let is_name = name.contains(char::is_alphabetic)
        && name.chars().all(|letter| letter.is_alphanumeric() || "_-. ".contains(letter));
    is_name.then_some((name, rest))
}

/// `None` if the row has no such field.
fn field_text(row: &RowFields<'_>, path: &str) -> Option<Result<String, &'static str>> {
    let is_choices = choices::LIST_NAMES.iter().any(|name| same_letters(name, path));
    if is_choices && let Ok(Some(choices)) = Choices::take(row) {
        return Some(Ok(choices.lettered()));
    }
    if let Some(field) = row.named(path) {
        if images::is_image_field(field) {
            return Some(Ok(images::MARK.to_owned()));
        }
        field.mark_used();
        return Some(field.value().map(as_text).ok_or(NOT_UTF8));
    }
    let (name, within) = path.split_once('.')?;
    let field = row.named(name)?;
    field.mark_used();
    let value = field.parsed_structure()?.pointer(&format!("/{}", within.replace('.', "/")))?.clone();
    Some(Ok(as_text(value)))
}

/// For a path into a field, whose other texts are left out.
fn note_other_parts(row: &RowFields<'_>, path: &str, prompt: &str) {
    let Some(field) = path.split_once('.').and_then(|(name, _)| row.named(name)) else { return };
    if field.parsed_structure().is_some_and(|value| has_text_beyond(&value, prompt)) {
        row.note_unused(format!("{}: its other parts", field.name), UnusedKind::Content);
    }
}

fn has_text_beyond(value: &Value, prompt: &str) -> bool {
    match value {
        Value::Null | Value::Bool(_) | Value::Number(_) => false,
        Value::String(text) => !prompt.contains(text),
        Value::Array(items) => items.iter().any(|item| has_text_beyond(item, prompt)),
        Value::Object(fields) => fields.values().any(|field| has_text_beyond(field, prompt)),
    }
}

fn as_text(value: Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::Array(items) if items.iter().all(Value::is_string) => {
            items.into_iter().map(unquoted).collect::<Vec<_>>().join("\n")
        }
        other => unquoted(other),
    }
}

impl Layout for PromptTemplate {
    fn description(&self) -> String {
        "joined by --prompt-template".to_owned()
    }

    fn read(&self, row: &RowFields<'_>, _play: Play) -> Result<RecordedConversation, &str> {
        RecordedConversation::of_text(self.fill(row)?)
    }
}
