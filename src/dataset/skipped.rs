//! The account of rows that gave no prompt.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Source;
use crate::error::Error;

/// The rows that were skipped for one reason.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Skipped {
    pub reason: String,
    pub rows: u64,
    pub first_line: u64,
}

impl fmt::Display for Skipped {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { reason, rows, first_line } = self;
        match rows {
            1 => write!(out, "Skipped the row on line {first_line}: {reason}."),
            _ => write!(out, "Skipped {rows} rows, the first on line {first_line}: {reason}."),
        }
    }
}

/// Counts one row. Reasons never vary with a row's text, so the list stays short.
pub(super) fn note(skipped: &mut Vec<Skipped>, reason: &str, line: u64) {
    match skipped.iter_mut().find(|entry| entry.reason == reason) {
        Some(entry) => {
            entry.rows += 1;
            entry.first_line = entry.first_line.min(line);
        }
        None => skipped.push(Skipped { reason: reason.to_owned(), rows: 1, first_line: line }),
    }
}

pub(super) fn no_usable_prompt(source: &Source, layout: &str, skipped: &[Skipped]) -> Error {
    let reasons: Vec<String> = skipped.iter().map(Skipped::to_string).collect();
    let why = if reasons.is_empty() { "It has no rows.".to_owned() } else { reasons.join(" ") };
    Error::Input(format!("{} ({layout}) has no usable prompt. {why}", source.name()))
}
