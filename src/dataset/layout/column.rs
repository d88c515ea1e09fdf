//! A prompt under one key, with a well-known name or the one that the user gives.

use std::borrow::Cow;

use serde_json::value::RawValue;

use super::{Layout, NO_PROMPT, Play, RecordedConversation, corpus, joins, messages, sharegpt, turns};
use crate::base::text::printable;
use crate::dataset::choices::Choices;
use crate::dataset::fields::{PYTHON_LIST, RowField, RowFields};
use crate::dataset::json::{self, same_name};
use crate::dataset::skipped::SkipReason;
use crate::dataset::{RowOptions, pooling};
use crate::protocol::Task;

/// The likeliest first.
pub(super) const PROMPT_NAMES: &[&str] = &[
    "prompt",
    "prompts",
    "question",
    "instruction",
    "query",
    "problem",
    "turns",
    "input",
    "text",
    "messages",
    "conversations",
];

/// The column that holds the prompts, in a JSON row or a table.
pub struct PromptColumn {
    pub name: String,
    /// Whether the user named it, and so wants no other field joined to it.
    pub(super) is_given: bool,
    /// Whether a passage, an input and choices go into the prompt.
    takes_joins: bool,
    /// Other columns that might have been meant, so that the choice is never a silent one.
    passed_over: Vec<&'static str>,
}

impl PromptColumn {
    /// Chooses among `names`: the one that the user named, else the likeliest for the task.
    pub fn among<'a>(names: impl Iterator<Item = &'a str>, options: RowOptions<'_>) -> Option<Self> {
        let names: Vec<&str> = names.collect();
        let is_present = |name: &str| names.iter().any(|present| same_name(present, name));
        let is_pooling = options.task.is_pooling();
        match options.column {
            Some(name) if is_present(name) => Some(Self {
                name: name.to_owned(),
                is_given: true,
                takes_joins: false,
                passed_over: Vec::new(),
            }),
            Some(_) => None,
            None => {
                let known =
                    if is_pooling { corpus::column_names(options.task) } else { PROMPT_NAMES.to_vec() };
                let mut known = known.into_iter().filter(|name| is_present(name));
                let likeliest = known.next()?;
                let is_also_sent = |other: &str| match options.task {
                    Task::Generate => joins::is_joined(likeliest, other),
                    Task::Embed => false,
                    Task::Rerank => pooling::names_documents(other),
                };
                let passed_over = known.filter(|other| !is_also_sent(other)).collect();
                Some(Self {
                    name: likeliest.to_owned(),
                    is_given: false,
                    takes_joins: !is_pooling,
                    passed_over,
                })
            }
        }
    }

    /// Whether it is named as a list of turns is, and so never holds a prompt's plain text.
    fn names_conversation(&self) -> bool {
        messages::NAMES.iter().chain(sharegpt::NAMES).any(|name| same_name(name, &self.name))
    }

    /// A prompt may well be JSON, so a string is a list only under a conversation's name, or as a cell of messages.
    fn list_in<'f>(&self, field: &'f RowField<'_>) -> Option<Cow<'f, RawValue>> {
        let value = field.structure()?;
        let is_list = match field.json() {
            _ if self.names_turns() => true,
            Some(written) => json::is_array(written),
            None => first_turn(&value).is_some_and(|turn| turn.named("role").is_some()),
        };
        (is_list && json::is_array(&value)).then_some(value)
    }

    pub(super) fn names_turns(&self) -> bool {
        self.names_conversation() || same_name(&self.name, "turns")
    }

    fn text(&self, field: &RowField<'_>, row: &RowFields<'_>) -> Result<String, SkipReason> {
        let quotes_a_role =
            || field.string().is_ok_and(|text| text.contains("'role':") || text.contains("'from':"));
        if field.is_python_list() && (self.names_turns() || quotes_a_role()) {
            return Err(PYTHON_LIST);
        }
        if self.is_given {
            return field.string();
        }
        if self.names_conversation() {
            return Err("a conversation that is no JSON list");
        }
        if !self.takes_joins {
            return field.string();
        }
        let mut text = joins::joined(&self.name, field.string()?, row);
        // Whatever cannot be read as choices is reported as unused.
        if joins::is_partial(&self.name)
            && !row.prompt_alone
            && !text.trim().is_empty()
            && let Ok(Some(choices)) = Choices::take(row)
        {
            text = format!("{text}\n{}", choices.lettered());
            row.note_sent("choices");
        }
        Ok(text)
    }
}

pub(super) fn recognise(row: &RowFields<'_>, options: RowOptions<'_>) -> Option<Box<dyn Layout>> {
    Some(Box::new(PromptColumn::among(row.names(), options)?))
}

impl Layout for PromptColumn {
    fn description(&self) -> String {
        let column = format!("column \"{}\"", printable(&self.name));
        if self.passed_over.is_empty() {
            return column;
        }
        format!("{column} (not \"{}\"; see --prompt-column)", self.passed_over.join("\" or \""))
    }

    /// Takes text, a list of the user's turns, or a conversation in either of the other layouts.
    fn read(&self, row: &RowFields<'_>, play: Play) -> Result<RecordedConversation, &str> {
        let field = row.named(&self.name).ok_or(NO_PROMPT)?;
        if field.json().is_some_and(|value| value.get() == "null") {
            return Err(NO_PROMPT);
        }
        field.mark_used();
        pass_over_code_answers(row);
        let Some(list) = self.list_in(field) else {
            return RecordedConversation::of_text(self.text(field, row)?);
        };
        let first_turn = first_turn(&list);
        let has_key = |name| first_turn.as_ref().is_some_and(|turn| turn.named(name).is_some());
        // aiperf's turns may have a role too, and have their words under `text`.
        if has_key("role") && !has_key("text") {
            messages::conversation(&list, row, &field.name, play)
        } else if has_key("from") {
            sharegpt::conversation(&list, row, &field.name, play)
        } else {
            turns::conversation(&list, row, &field.name, play)
        }
    }
}

fn first_turn(list: &RawValue) -> Option<RowFields<'_>> {
    RowFields::of_object(json::items(list)?.next()?)
}

/// In MBPP these are the answer. Elsewhere `code` is what the prompt asks about.
pub fn pass_over_code_answers(row: &RowFields<'_>) {
    if row.named("test_list").is_none() {
        return;
    }
    for name in ["code", "test_list", "challenge_test_list", "test_setup_code", "test_imports", "source_file"]
    {
        row.take(&[name]);
    }
}
