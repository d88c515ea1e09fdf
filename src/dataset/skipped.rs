//! The account of rows that gave no prompt.

use super::Source;
use crate::base::error::Error;
use crate::model::record::Skipped;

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
