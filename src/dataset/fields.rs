//! The rows of a file whose several columns all matter, in any of the formats that prompts come in.

use std::ops::ControlFlow;

use serde_json::Value;

use super::Source;
use super::format::{Content, Rows};
use super::json::Object;
use super::skipped;
use crate::base::error::Result;
use crate::model::record::Skipped;

pub(crate) struct Fields<'a>(Row<'a>);

enum Row<'a> {
    Object(Object<'a>),
    Cells(&'a [String], Vec<Vec<u8>>),
}

/// What a pass learnt, apart from the rows.
pub(crate) struct Pass {
    pub format: String,
    pub rows_read: u64,
    pub read_to_end: bool,
    pub skipped: Vec<Skipped>,
}

impl Fields<'_> {
    /// The first of these columns that is there and not empty, however its name is cased or spaced.
    pub fn get(&self, names: &[&str]) -> Option<Value> {
        let letters = |name: &'_ str| {
            name.chars()
                .filter(char::is_ascii_alphanumeric)
                .map(|letter| letter.to_ascii_lowercase())
                .collect::<String>()
        };
        let value_of = |wanted: &&str| {
            let is_wanted = |name: &str| name == *wanted || letters(name) == letters(wanted);
            match &self.0 {
                Row::Object(row) => {
                    serde_json::from_str(row.get(row.keys().find(|key| is_wanted(key))?)?.get()).ok()
                }
                Row::Cells(header, cells) => {
                    let cell = cells.get(header.iter().position(|name| is_wanted(name))?)?;
                    Some(Value::from(str::from_utf8(cell).ok()?.trim()))
                }
            }
        };
        names.iter().filter_map(value_of).find(|value| !value.is_null() && *value != "")
    }

    /// A string, or a number as it would be typed.
    pub fn text(&self, names: &[&str]) -> Option<String> {
        match self.get(names)? {
            Value::String(text) => Some(text),
            Value::Array(_) | Value::Object(_) => None,
            other => Some(other.to_string()),
        }
    }
}

/// A table's header is known by one of `anchors`. `visit` also gets the format, and may say why it skips a row.
pub(crate) fn each_row(
    source: &Source,
    anchors: &[&str],
    mut visit: impl FnMut(&Fields<'_>, u64, &str) -> Result<ControlFlow<()>, &'static str>,
) -> Result<Pass> {
    let rows = Rows::with_one_of(source, anchors)?;
    let description = rows.description();
    let format = description.split(", column ").next().unwrap_or_default().to_owned();
    let mut pass = Pass { format, rows_read: 0, read_to_end: true, skipped: Vec::new() };
    rows.read(&mut |line, content| {
        pass.rows_read += 1;
        let row = match content {
            Content::Object(row) => Ok(Row::Object(row)),
            Content::Text { cells: Some((header, cells)), .. } => Ok(Row::Cells(header, cells)),
            Content::Text { .. } => Err("text without named fields"),
            Content::Unreadable(reason) => Err(reason),
        };
        let flow = row.and_then(|row| visit(&Fields(row), line, &pass.format)).unwrap_or_else(|reason| {
            skipped::note(&mut pass.skipped, reason, line);
            ControlFlow::Continue(())
        });
        pass.read_to_end = flow.is_continue();
        Ok(flow)
    })?;
    Ok(pass)
}
