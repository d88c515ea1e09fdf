//! One pass over a source, turning each row into a prompt or a reason for skipping it.

use std::collections::HashSet;
use std::ops::ControlFlow;

use super::fields::RowFields;
use super::format::{RowContent, RowReader};
use super::images::{self, ImageReader, Slots};
use super::layout::{self, CATEGORY_NAMES, ID_NAMES, Layout, Play, RecordedConversation};
use super::skipped::{self, SkipReason};
use super::{DatasetSource, FileScan, LaterTurn, MAX_LABEL_BYTES, Prompt, RowOptions, pooling, row_request};
use crate::base::error::Result;
use crate::base::text::shortened;
use crate::model::record::UnusedKind;
use crate::protocol::Message;

/// How SPEED-Bench's rows begin where their licence keeps the text out.
const PLACEHOLDER: &str = "FULL BENCHMARK DATA SHOULD BE FETCHED";

const MAX_REMEMBERED_SESSIONS: usize = 10_000;

/// Hands each prompt to `visit` until it breaks. A source without any prompt is an error.
pub(super) fn scan(
    source: &DatasetSource,
    options: RowOptions<'_>,
    turns: Option<u32>,
    visit: impl FnMut(Prompt) -> Result<ControlFlow<()>>,
) -> Result<FileScan> {
    scan_wanted(source, options, turns, || true, visit)
}

/// Asks `is_wanted` about each prompt before its images are read, which takes far longer than its text.
pub(super) fn scan_wanted(
    source: &DatasetSource,
    options: RowOptions<'_>,
    turns: Option<u32>,
    mut is_wanted: impl FnMut() -> bool,
    mut visit: impl FnMut(Prompt) -> Result<ControlFlow<()>>,
) -> Result<FileScan> {
    let rows = RowReader::open(source, options)?;
    let mut scan = FileScan::new(rows.format_name());
    let mut finder = PromptFinder {
        options,
        turns,
        layout: None,
        no_layout_reason: None,
        sessions: HashSet::new(),
        images: ImageReader::new(source),
    };
    let mut found_any = false;
    rows.read(&mut |line, content| {
        scan.rows_read += 1;
        match finder.prompt(content, &mut scan, &mut is_wanted) {
            Ok(None) => Ok(ControlFlow::Continue(())),
            Ok(Some(prompt)) => {
                found_any = true;
                visit(Prompt { line, ..prompt })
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

/// For traces and questions: hands each row and its line to `visit`, which may end the scan or give a reason to
/// skip the row.
pub(super) fn scan_fields<'r>(
    rows: RowReader<'_>,
    mut visit: impl FnMut(&RowFields<'_>, u64, &mut FileScan) -> Result<ControlFlow<()>, &'r str>,
) -> Result<FileScan> {
    let mut scan = FileScan::new(rows.format_name());
    let prompt_alone = rows.options().prompt_alone;
    rows.read(&mut |line, content| {
        scan.rows_read += 1;
        let visit_row = |mut row: RowFields<'_>| {
            row.prompt_alone = prompt_alone;
            visit(&row, line, &mut scan)
        };
        match RowFields::of(content).and_then(visit_row) {
            Ok(flow) => {
                scan.read_to_end = flow.is_continue();
                Ok(flow)
            }
            Err(reason) => {
                skipped::count_row(&mut scan.skipped, reason, line);
                Ok(ControlFlow::Continue(()))
            }
        }
    })?;
    Ok(scan)
}

struct PromptFinder<'a> {
    options: RowOptions<'a>,
    turns: Option<u32>,
    /// Fixed by the first row that has one, so that a row without its prompt never gives another field.
    layout: Option<Box<dyn Layout>>,
    /// Why the rows before that one are skipped. It is worded once, from the keys of the first.
    no_layout_reason: Option<String>,
    sessions: HashSet<String>,
    images: ImageReader,
}

impl PromptFinder<'_> {
    /// The row's prompt if it is wanted, or why the row is skipped.
    fn prompt(
        &mut self,
        content: RowContent,
        scan: &mut FileScan,
        is_wanted: &mut impl FnMut() -> bool,
    ) -> Result<Option<Prompt>, &str> {
        if self.options.template.is_none()
            && let RowContent::Text(text) = content
        {
            let messages = RecordedConversation::of_text(text)?.opening;
            return Ok(is_wanted().then(|| labelled_prompt(&RowFields::default(), messages, scan.rows_read)));
        }
        let mut row = RowFields::of(content)?;
        row.prompt_alone = self.options.prompt_alone;
        self.note_session(&row);
        let turns = self.turns;
        let play = if turns.is_some() { Play::TurnByTurn } else { Play::OneRequest };
        if self.layout.is_none() {
            self.layout = layout::recognise(&row, self.options);
        }
        let Some(layout) = &self.layout else {
            return Err(self
                .no_layout_reason
                .get_or_insert_with(|| layout::why_unrecognised(&row, self.options)));
        };
        let mut conversation = layout.read(&row, play)?;
        let task = self.options.task;
        let (documents, slots) = if task.is_pooling() {
            (pooling::reduce(&mut conversation, &row, task)?, Slots::default())
        } else {
            (Vec::new(), images::place(&mut conversation, &row, play)?)
        };
        let RecordedConversation { opening, reply_tokens, mut later_turns, .. } = conversation;
        later_turns.retain(|turn| turn.user_text().is_none_or(|text| !text.trim().is_empty()));
        if let Some(turns) = turns {
            later_turns.truncate(turns as usize - 1);
        }
        let mut prompt =
            Prompt { documents, reply_tokens, later_turns, ..labelled_prompt(&row, opening, scan.rows_read) };
        refuse_placeholder(&prompt)?;
        if !task.is_pooling() {
            row_request::add_to(&mut prompt, &row, row_request::LIMIT_NAMES);
        }
        let is_wanted = is_wanted();
        if is_wanted && self.options.opens_images {
            match self.images.fill(&mut prompt.messages, &slots.references) {
                Err(why) if slots.are_optional => images::leave_out(&mut prompt.messages, &row, why),
                filled => filled?,
            }
        }
        scan.fields.add(&row, &|text| prompt.quotes(text));
        if turns.is_none() {
            prompt.has_unplayed_turns = !std::mem::take(&mut prompt.later_turns).is_empty();
        }
        Ok(is_wanted.then_some(prompt))
    }

    /// Rows of one session are sent as separate prompts, so an id that comes again is more than an id.
    fn note_session(&mut self, row: &RowFields<'_>) {
        let Some(id) = row.text(&["session_id"]) else { return };
        let id = shortened(&id, MAX_LABEL_BYTES);
        if self.sessions.contains(&id) {
            row.note_unused("session_id".to_owned(), UnusedKind::Session);
        } else if self.sessions.len() < MAX_REMEMBERED_SESSIONS {
            self.sessions.insert(id);
        }
    }
}

pub(super) fn refuse_placeholder(prompt: &Prompt) -> Result<(), SkipReason> {
    let is_placeholder = |text: &str| text.trim_start().starts_with(PLACEHOLDER);
    if prompt.messages.iter().any(|message| is_placeholder(&message.text()))
        || prompt.later_turns.iter().filter_map(LaterTurn::user_text).any(is_placeholder)
    {
        return Err("a placeholder of SPEED-Bench; its prepare script fetches the real text");
    }
    Ok(())
}

/// A prompt with the id and the category of its row.
pub(super) fn labelled_prompt(row: &RowFields<'_>, messages: Vec<Message>, row_number: u64) -> Prompt {
    let label = |names| {
        let text = row.take_text(names)?;
        let text = text.trim();
        if text.is_empty() { None } else { Some(shortened(text, MAX_LABEL_BYTES)) }
    };
    Prompt {
        id: label(ID_NAMES).unwrap_or_else(|| row_number.to_string()),
        category: label(CATEGORY_NAMES),
        messages,
        ..Prompt::default()
    }
}
