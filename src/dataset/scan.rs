//! One pass over a source, turning each row into a prompt or a reason for skipping it.

use std::ops::ControlFlow;

use super::format::{Content, Rows};
use super::json::{self, Object};
use super::layout::{self, CATEGORY_NAMES, ID_NAMES, Layout};
use super::skipped;
use super::{Dataset, Message, Prompt, Source};
use crate::base::error::Result;
use crate::base::text::shortened;
use crate::model::record::Skipped;

/// Ids and categories are copied into every request's record.
const MAX_LABEL_BYTES: usize = 200;

/// What a pass learnt, apart from the prompts.
pub(super) struct Scan {
    pub layout: String,
    pub rows_read: u64,
    pub skipped: Vec<Skipped>,
}

impl Scan {
    pub fn into_dataset(self, prompts: Vec<Prompt>, read_to_end: bool) -> Dataset {
        Dataset {
            prompts,
            layout: self.layout,
            rows_read: self.rows_read,
            read_to_end,
            skipped: self.skipped,
        }
    }
}

/// Hands each prompt to `visit` until it breaks. A source without any prompt is an error.
pub(super) fn scan(
    source: &Source,
    column: Option<&str>,
    turns: Option<u32>,
    mut visit: impl FnMut(Prompt) -> Result<ControlFlow<()>>,
) -> Result<Scan> {
    let rows = Rows::open(source, column)?;
    let format = rows.description();
    let mut finder = PromptFinder { column, turns, layout: None, no_layout: None };
    let (mut rows_read, mut found_any, mut skipped) = (0, false, Vec::new());
    rows.read(&mut |line, content| {
        rows_read += 1;
        match finder.prompt(content, rows_read) {
            Ok(prompt) => {
                found_any = true;
                return visit(prompt);
            }
            Err(reason) => skipped::note(&mut skipped, reason, line),
        }
        Ok(ControlFlow::Continue(()))
    })?;
    let layout = match finder.layout {
        Some(layout) => format!("{format}, {}", layout.description()),
        None => format,
    };
    if !found_any {
        return Err(skipped::no_usable_prompt(source, &layout, &skipped));
    }
    Ok(Scan { layout, rows_read, skipped })
}

struct PromptFinder<'a> {
    column: Option<&'a str>,
    turns: Option<u32>,
    /// Fixed by the first row that has one: a row that lacks its prompt must not pass off another field.
    layout: Option<Box<dyn Layout>>,
    /// The reason for skipping the rows before that one.
    no_layout: Option<String>,
}

impl PromptFinder<'_> {
    fn prompt(&mut self, content: Content, row_number: u64) -> Result<Prompt, &str> {
        match content {
            Content::Unreadable(reason) => Err(reason),
            Content::Text { id, category, text, .. } => {
                Ok(labelled(layout::user_prompt(text)?, id, category, row_number))
            }
            Content::Object(row) => {
                let (messages, later_turns) = self.messages(&row)?;
                Ok(Prompt { later_turns, ..labelled_from(&row, messages, row_number) })
            }
        }
    }

    fn messages(&mut self, row: &Object) -> Result<(Vec<Message>, Vec<String>), &str> {
        // A batch file wraps each request in `body`.
        let body = row.get("body").and_then(Object::of);
        if self.layout.is_none() {
            self.layout = body.iter().chain([row]).find_map(|fields| layout::recognise(fields, self.column));
        }
        let Some(layout) = &self.layout else {
            return Err(self.no_layout.get_or_insert_with(|| layout::unrecognised(row, self.column)));
        };
        let found = body.iter().chain([row]).find_map(|fields| layout.field(fields));
        let field = found.ok_or("no prompt where other rows have theirs")?;
        let Some(turns) = self.turns else { return Ok((layout.messages(field)?, Vec::new())) };
        let (opening, mut later) = layout.conversation(field)?;
        later.retain(|turn| !turn.trim().is_empty());
        later.truncate(turns as usize - 1);
        Ok((opening, later))
    }
}

/// A prompt with the id and category of a JSON row.
pub(super) fn labelled_from(row: &Object, messages: Vec<Message>, row_number: u64) -> Prompt {
    let label = |names| row.first_of(names).and_then(json::label);
    labelled(messages, label(ID_NAMES), label(CATEGORY_NAMES), row_number)
}

fn labelled(messages: Vec<Message>, id: Option<String>, category: Option<String>, row_number: u64) -> Prompt {
    let tidy = |label: String| Some(shortened(label.trim(), MAX_LABEL_BYTES)).filter(|it| !it.is_empty());
    Prompt {
        id: id.and_then(tidy).unwrap_or_else(|| row_number.to_string()),
        category: category.and_then(tidy),
        messages,
        ..Prompt::default()
    }
}
