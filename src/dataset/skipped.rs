//! Counts the rows that gave no prompt, by reason.

use super::DatasetSource;
use crate::base::error::Error;
use crate::model::record::Skipped;

/// Why a row is skipped, worded to follow "Skipped the row on line 3: ".
pub(super) type SkipReason = &'static str;

/// Reasons never vary with a row's text, so the list stays short.
pub(super) fn count_row(skipped: &mut Vec<Skipped>, reason: &str, line: u64) {
    match skipped.iter_mut().find(|entry| entry.reason == reason) {
        Some(entry) => {
            entry.rows += 1;
            entry.first_line = entry.first_line.min(line);
        }
        None => skipped.push(Skipped { reason: reason.to_owned(), rows: 1, first_line: line }),
    }
}

/// The error for a source without one usable row. `wanted` names such a row, as in "row to replay".
pub(super) fn nothing_usable(
    source: &DatasetSource,
    layout: &str,
    wanted: &str,
    skipped: &[Skipped],
) -> Error {
    let reasons: String = skipped.iter().map(|skipped| format!(" {skipped}")).collect();
    Error::Input(format!("{} ({layout}) has no {wanted}.{reasons}", source.name()))
}

pub(super) fn no_usable_prompt(source: &DatasetSource, layout: &str, skipped: &[Skipped]) -> Error {
    let error = nothing_usable(source, layout, "usable prompt", skipped);
    if skipped.is_empty() {
        return error.map(|message| format!("{message} It has no rows."));
    }
    error
}
