//! Reads rows by the names of their fields, for traces and questions, which need several fields of a row.

use std::ops::ControlFlow;

use serde_json::Value;

use super::format::{RowContent, RowReader, TableRow};
use super::json::JsonObject;
use super::skipped::{self, SkipReason};
use crate::base::error::Result;
use crate::model::record::Skipped;

pub(super) enum RowFields<'a> {
    Object(JsonObject<'a>),
    Table(TableRow<'a>),
}

/// What a scan found, apart from the rows.
pub(crate) struct FieldScan {
    /// The file's format, in words for the user.
    pub format: String,
    pub rows_read: u64,
    pub read_to_end: bool,
    pub skipped: Vec<Skipped>,
}

impl<'a> RowFields<'a> {
    fn of(content: RowContent<'a>) -> Result<Self, SkipReason> {
        match content {
            RowContent::Object(object) => Ok(Self::Object(object)),
            RowContent::Table(row) => Ok(Self::Table(row)),
            RowContent::Text(_) => Err("text without named fields"),
            RowContent::Unreadable(reason) => Err(reason),
        }
    }

    /// The first of these fields that is there and not empty, however its name is cased or spaced.
    pub fn get(&self, names: &[&str]) -> Option<Value> {
        names.iter().filter_map(|name| self.value(name)).find(|value| !value.is_null() && *value != "")
    }

    /// Like [`Self::get`], for a string, or a number as it would be typed.
    pub fn text(&self, names: &[&str]) -> Option<String> {
        match self.get(names)? {
            Value::Array(_) | Value::Object(_) => None,
            scalar => Some(unquoted(scalar)),
        }
    }

    fn value(&self, wanted: &str) -> Option<Value> {
        match self {
            Self::Object(object) => {
                let key = object.keys().find(|key| same_letters(key, wanted))?;
                serde_json::from_str(object.get(key)?.get()).ok()
            }
            Self::Table(row) => {
                let position = row.header.iter().position(|name| same_letters(name, wanted))?;
                let cell = str::from_utf8(row.cells.get(position)?).ok()?;
                Some(Value::from(cell.trim()))
            }
        }
    }
}

/// Whether two names have the same ASCII letters and digits, as `Request tokens` and `request_tokens` do.
fn same_letters(one: &str, other: &str) -> bool {
    let letters =
        |name| str::bytes(name).filter(u8::is_ascii_alphanumeric).map(|byte| byte.to_ascii_lowercase());
    letters(one).eq(letters(other))
}

/// A string's own text, or the JSON of any other value.
pub(super) fn unquoted(value: Value) -> String {
    match value {
        Value::String(text) => text,
        other => other.to_string(),
    }
}

/// Hands each row and its line to `visit`, which may end the scan or give a reason to skip the row.
pub(super) fn scan_fields(
    rows: RowReader,
    mut visit: impl FnMut(&RowFields<'_>, u64) -> Result<ControlFlow<()>, SkipReason>,
) -> Result<FieldScan> {
    let mut scan =
        FieldScan { format: rows.format_name(), rows_read: 0, read_to_end: true, skipped: Vec::new() };
    rows.read(&mut |line, content| {
        scan.rows_read += 1;
        match RowFields::of(content).and_then(|row| visit(&row, line)) {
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
