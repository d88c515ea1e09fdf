//! A column of texts to embed, or of queries to rerank documents for.

use serde_json::Value;

use super::column::{PROMPT_NAMES, PromptColumn};
use super::{BLANK_PROMPT, Layout, NO_PROMPT, Play, RecordedConversation};
use crate::dataset::RowOptions;
use crate::dataset::fields::{PYTHON_LIST, RowFields, same_letters};
use crate::dataset::pooling::titled;
use crate::protocol::{Message, Task};

/// Besides those of prompts. The likeliest first.
const TEXT_NAMES: [&str; 11] = [
    "inputs",
    "texts",
    "sentence",
    "sentences",
    "content",
    "contents",
    "passage",
    "document",
    "sentence1",
    "anchor",
    "context",
];
const QUERY_NAMES: [&str; 2] = ["query", "question"];
/// The columns that a `title` belongs to.
const TITLED_NAMES: [&str; 5] = ["text", "content", "contents", "passage", "document"];

struct CorpusColumn(PromptColumn);

/// The columns that `task` may read, the likeliest first.
pub(super) fn column_names(task: Task) -> Vec<&'static str> {
    let queries: &[&str] = if task == Task::Rerank { &QUERY_NAMES } else { &[] };
    let others = PROMPT_NAMES.iter().chain(&TEXT_NAMES).filter(|name| !queries.contains(name));
    queries.iter().chain(others).copied().collect()
}

pub(super) fn recognise(row: &RowFields<'_>, options: RowOptions<'_>) -> Option<Box<dyn Layout>> {
    Some(Box::new(CorpusColumn(PromptColumn::among(row.names(), options)?)))
}

impl Layout for CorpusColumn {
    fn description(&self) -> String {
        self.0.description()
    }

    fn read(&self, row: &RowFields<'_>, play: Play) -> Result<RecordedConversation, &str> {
        let Self(column) = self;
        let field = row.named(&column.name).ok_or(NO_PROMPT)?;
        if field.is_python_list() {
            return Err(PYTHON_LIST);
        }
        let listed = field.parsed_structure().filter(|_| !column.names_turns());
        if let Some(Value::Array(items)) = listed
            && items.iter().all(|item| item.is_string() || item.is_null())
        {
            field.mark_used();
            let mut texts = items.iter().filter_map(Value::as_str).filter(|text| !text.trim().is_empty());
            let opening = vec![Message::user(texts.next().ok_or(BLANK_PROMPT)?.to_owned())];
            let further_inputs = texts.map(str::to_owned).collect();
            return Ok(RecordedConversation { further_inputs, ..RecordedConversation::of_messages(opening) });
        }
        if !column.is_given
            && TITLED_NAMES.iter().any(|name| same_letters(name, &column.name))
            && let Ok(text) = field.string()
            && let Some(title) = row.take_text(&["title"])
        {
            field.mark_used();
            row.note_sent("title");
            return RecordedConversation::of_text(titled(&title, &text));
        }
        column.read(row, play)
    }
}
