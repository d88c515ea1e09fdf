//! The lines at which a table might start, below any title or export details.

use memchr::memchr_iter;

use super::delimited::{NO_SEPARATOR, leading_record};
use super::{SAMPLED_LINES, first_lines};
use crate::dataset::json::same_name;
use crate::dataset::layout::{CATEGORY_NAMES, ID_NAMES};

const SEPARATORS: &[u8] = b",;\t|";
const MAX_NAME_BYTES: usize = 64;
const MAX_NAME_WORDS: usize = 4;

/// The start of a file, read from one line on with one separator.
pub(super) struct TableStart<'a> {
    /// The text before the line.
    pub above: &'a [u8],
    /// Nothing is above but blank lines or a `sep=` line.
    pub opens_file: bool,
    pub line: &'a [u8],
    pub separator: u8,
    /// The line's cells: at least two, unless the separator is [`NO_SEPARATOR`].
    pub cells: Vec<String>,
    /// The next records that are not blank. One that cannot be split has no cells.
    pub rows: Vec<Vec<String>>,
    /// The text from the line on.
    pub text: &'a [u8],
}

/// Each sampled line with each separator that splits it, from the top of the file down.
pub(super) fn table_starts(head: &[u8]) -> impl Iterator<Item = TableStart<'_>> {
    let mut lines = first_lines(head).peekable();
    let declared = lines.peek().and_then(|&(offset, _)| declared_separator(&head[offset..]));
    if declared.is_some() {
        lines.next();
    }
    lines.enumerate().flat_map(move |(index, (offset, line))| {
        let (above, text) = head.split_at(offset);
        let separators = declared.unwrap_or(SEPARATORS).iter().chain(&[NO_SEPARATOR]);
        separators.filter_map(move |&separator| {
            let mut records = records(text, separator).take(SAMPLED_LINES);
            let cells = records.next().flatten()?;
            if ends_inside_cell(above) || (cells.len() < 2 && separator != NO_SEPARATOR) {
                return None;
            }
            let rows = records.flatten().collect();
            Some(TableStart { above, opens_file: index == 0, line, separator, cells, rows, text })
        })
    })
}

/// Whether a quoted cell is still open. A lone quote in a title, as in `27" screens`, opens none.
fn ends_inside_cell(text: &[u8]) -> bool {
    let opens_cell = |at: usize| at == 0 || text[at - 1] == b'\n' || SEPARATORS.contains(&text[at - 1]);
    memchr_iter(b'"', text).skip_while(|at| !opens_cell(*at)).count() % 2 == 1
}

/// The separator in Excel's `sep=;` line, if `text` starts with one.
fn declared_separator(text: &[u8]) -> Option<&[u8]> {
    match text.strip_prefix(b"\"").unwrap_or(text).split_at_checked(4)? {
        (key, rest @ [_, b'"' | b'\n', ..]) if key.eq_ignore_ascii_case(b"sep=") => Some(&rest[..1]),
        _ => None,
    }
}

/// Each record's trimmed cells, or `None` for a blank one.
fn records(mut text: &[u8], separator: u8) -> impl Iterator<Item = Option<Vec<String>>> {
    std::iter::from_fn(move || {
        let record = leading_record(text, separator).ok().filter(|record| record.length > 0)?;
        text = &text[record.length..];
        if record.is_blank() {
            return Some(None);
        }
        let cells = record.cells.iter().flatten().map(|cell| String::from_utf8_lossy(cell).trim().to_owned());
        Some(Some(cells.collect()))
    })
}

impl TableStart<'_> {
    /// Prose puts a space after its commas and semicolons; programs that write tables do not.
    pub fn is_spaced_like_prose(&self) -> bool {
        self.line.windows(2).any(|pair| pair == [self.separator, b' '])
    }

    /// Whether every cell could name a column, as opposed to being part of a sentence.
    pub fn has_only_names(&self) -> bool {
        self.cells.iter().all(|cell| {
            cell.len() <= MAX_NAME_BYTES
                && cell.split_whitespace().count() <= MAX_NAME_WORDS
                && !cell.ends_with(['.', '?', '!'])
        })
    }

    pub fn names_id_or_category(&self) -> bool {
        let mut labels = ID_NAMES.iter().chain(CATEGORY_NAMES);
        labels.any(|label| self.cells.iter().any(|cell| same_name(cell, label)))
    }
}
