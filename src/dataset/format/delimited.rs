//! Splits one record of CSV or its relatives into cells.
//!
//! The `csv` crate never rejects quoting: after a quote that is not closed it merges rows into one cell, and
//! it takes a quote after `, ` literally. Either would change the prompts silently.

use memchr::{memchr, memchr2};

use crate::dataset::skipped::SkipReason;

/// The separator of a table with one column, in which commas are just text.
pub(super) const NO_SEPARATOR: u8 = b'\n';

pub(super) struct CsvRecord {
    /// The cells without their quotes, or why the record cannot be split.
    pub cells: Result<Vec<Vec<u8>>, SkipReason>,
    /// In bytes, with the line end.
    pub length: usize,
}

/// The offset of a quote that opens a cell and has no partner.
pub(super) struct UnclosedQuote(pub usize);

/// The record at the start of `bytes`.
pub(super) fn leading_record(bytes: &[u8], separator: u8) -> Result<CsvRecord, UnclosedQuote> {
    let after_spaces = |at: usize| at + bytes[at..].iter().take_while(|byte| **byte == b' ').count();
    let mut cells = Vec::new();
    let mut at = 0;
    loop {
        let start = after_spaces(at);
        if bytes.get(start) == Some(&b'"') {
            let (cell, length) = quoted_cell(&bytes[start..]).ok_or(UnclosedQuote(start))?;
            cells.push(cell);
            at = after_spaces(start + length);
        } else {
            at = memchr2(separator, b'\n', &bytes[start..]).map_or(bytes.len(), |length| start + length);
            cells.push(bytes[start..at].to_vec());
        }
        match bytes.get(at) {
            None | Some(b'\n') => return Ok(CsvRecord { cells: Ok(cells), length: bytes.len().min(at + 1) }),
            Some(byte) if *byte == separator => at += 1,
            // What seemed to close the cell is the opening quote of a later row.
            Some(_) if bytes[start..at].contains(&b'\n') => return Err(UnclosedQuote(start)),
            Some(_) => {
                let length = memchr(b'\n', &bytes[at..]).map_or(bytes.len(), |rest| at + rest + 1);
                let cells =
                    Err("text after a closing quote; quote the whole cell and double the quotes in it");
                return Ok(CsvRecord { cells, length });
            }
        }
    }
}

/// The text of the quoted cell at the start of `bytes`, and its length with the quotes.
fn quoted_cell(bytes: &[u8]) -> Option<(Vec<u8>, usize)> {
    let mut cell = Vec::new();
    let mut at = 1;
    loop {
        let quote = at + memchr(b'"', &bytes[at..])?;
        cell.extend_from_slice(&bytes[at..quote]);
        if bytes.get(quote + 1) != Some(&b'"') {
            return Some((cell, quote + 1));
        }
        cell.push(b'"');
        at = quote + 2;
    }
}

impl CsvRecord {
    pub fn is_blank(&self) -> bool {
        self.cells.as_ref().is_ok_and(|cells| cells.iter().all(|cell| cell.trim_ascii().is_empty()))
    }
}
