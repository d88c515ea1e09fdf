//! One pass over a source, turning each row into a prompt or a reason for skipping it.

use std::ops::ControlFlow;

use super::format::{RowContent, RowReader};
use super::json::{self, JsonObject};
use super::layout::{self, CATEGORY_NAMES, ID_NAMES, Layout, RecordedConversation};
use super::{Dataset, DatasetSource, MAX_LABEL_BYTES, Prompt, skipped};
use crate::base::error::Result;
use crate::base::text::shortened;
use crate::model::record::Skipped;
use crate::protocol::Message;

/// What a scan found, apart from the prompts.
pub(super) struct PromptScan {
    pub layout: String,
    pub rows_read: u64,
    pub skipped: Vec<Skipped>,
}

impl PromptScan {
    pub fn into_dataset(self, prompts: Vec<Prompt>, read_to_end: bool) -> Dataset {
        let Self { layout, rows_read, skipped } = self;
        Dataset { prompts, layout, rows_read, read_to_end, skipped }
    }
}

/// Hands each prompt to `visit` until it breaks. A source without any prompt is an error.
pub(super) fn scan(
    source: &DatasetSource,
    column: Option<&str>,
    turns: Option<u32>,
    mut visit: impl FnMut(Prompt) -> Result<ControlFlow<()>>,
) -> Result<PromptScan> {
    let rows = RowReader::open(source, column)?;
    let mut scan = PromptScan { layout: rows.description(), rows_read: 0, skipped: Vec::new() };
    let mut finder = PromptFinder { column, turns, layout: None, no_layout_reason: None };
    let mut found_any = false;
    rows.read(&mut |line, content| {
        scan.rows_read += 1;
        match finder.prompt(content, scan.rows_read) {
            Ok(prompt) => {
                found_any = true;
                visit(prompt)
            }
            Err(reason) => {
                skipped::count_row(&mut scan.skipped, reason, line);
                Ok(ControlFlow::Continue(()))
            }
        }
    })?;
    if let Some(layout) = finder.layout {
        scan.layout = format!("{}, {}", scan.layout, layout.description());
    }
    if !found_any {
        return Err(skipped::no_usable_prompt(source, &scan.layout, &scan.skipped));
    }
    Ok(scan)
}

struct PromptFinder<'a> {
    column: Option<&'a str>,
    turns: Option<u32>,
    /// Fixed by the first row that has one, so that a row without its prompt never gives another field.
    layout: Option<Box<dyn Layout>>,
    /// Why the rows before that one are skipped. It is worded once, from the keys of the first.
    no_layout_reason: Option<String>,
}

impl PromptFinder<'_> {
    /// The row's prompt, or why the row is skipped.
    fn prompt(&mut self, content: RowContent, row_number: u64) -> Result<Prompt, &str> {
        match content {
            RowContent::Object(row) => {
                let RecordedConversation { opening, later_turns } = self.conversation(&row)?;
                Ok(Prompt { later_turns, ..json_row_prompt(&row, opening, row_number) })
            }
            RowContent::Table(row) => {
                Ok(labelled_prompt(layout::user_prompt(row.prompt)?, row.id, row.category, row_number))
            }
            RowContent::Text(text) => Ok(labelled_prompt(layout::user_prompt(text)?, None, None, row_number)),
            RowContent::Unreadable(reason) => Err(reason),
        }
    }

    fn conversation(&mut self, row: &JsonObject) -> Result<RecordedConversation, &str> {
        // A batch file wraps each request in `body`.
        let body = row.get("body").and_then(JsonObject::of);
        let body_then_row = || body.iter().chain([row]);
        if self.layout.is_none() {
            self.layout = body_then_row().find_map(|object| layout::recognise(object, self.column));
        }
        let Some(layout) = &self.layout else {
            return Err(self
                .no_layout_reason
                .get_or_insert_with(|| layout::why_unrecognised(row, self.column)));
        };
        let Some(field) = body_then_row().find_map(|object| layout.prompt_field(object)) else {
            return Err("no prompt where other rows have theirs");
        };
        let Some(turns) = self.turns else {
            return Ok(RecordedConversation { opening: layout.messages(field)?, later_turns: Vec::new() });
        };
        let mut conversation = layout.conversation(field)?;
        conversation.later_turns.retain(|turn| !turn.trim().is_empty());
        conversation.later_turns.truncate(turns as usize - 1);
        Ok(conversation)
    }
}

/// A prompt with the id and category of a JSON row.
pub(super) fn json_row_prompt(row: &JsonObject, messages: Vec<Message>, row_number: u64) -> Prompt {
    let label = |names| row.first_of(names).and_then(json::label);
    labelled_prompt(messages, label(ID_NAMES), label(CATEGORY_NAMES), row_number)
}

fn labelled_prompt(
    messages: Vec<Message>,
    id: Option<String>,
    category: Option<String>,
    row_number: u64,
) -> Prompt {
    Prompt {
        id: id.as_deref().and_then(tidy_label).unwrap_or_else(|| row_number.to_string()),
        category: category.as_deref().and_then(tidy_label),
        messages,
        ..Prompt::default()
    }
}

fn tidy_label(label: &str) -> Option<String> {
    let label = label.trim();
    if label.is_empty() { None } else { Some(shortened(label, MAX_LABEL_BYTES)) }
}
