//! Refuses a table without a prompt column, whose whole rows would otherwise pass for prompts.

use super::delimited::NO_SEPARATOR;
use super::first_lines;
use super::table_start::{TableStart, table_starts};
use crate::base::error::Result;
use crate::dataset::layout::name_list;
use crate::dataset::reader::{TextReader, count_lines};

/// `column` describes the one that a flag names.
pub(super) fn refuse(reader: &TextReader, column: Option<&str>) -> Result<()> {
    let Some(start) = table_starts(reader.pending()).find(is_table) else {
        return Ok(());
    };
    let cells = name_list(start.cells.iter().map(String::as_str));
    let problem = match column {
        Some(column) => format!("no {column}, among {cells}"),
        None => format!(
            "this looks like a table, but none of {cells} is a known prompt column; name one with \
             --prompt-column, or add a header row. If each whole line is a prompt, pass --dataset-format text"
        ),
    };
    Err(reader.error_on_line(reader.line() + count_lines(start.above), problem))
}

/// A heuristic: two thirds of the rows are as wide as the first line, which looks like a header or data.
fn is_table(start: &TableStart) -> bool {
    if start.separator == NO_SEPARATOR {
        return is_one_column(start);
    }
    if start.rows.is_empty() {
        return start.opens_file && is_header(start);
    }
    let as_wide = start.rows.iter().filter(|row| row.len() == start.cells.len()).count();
    as_wide * 3 >= start.rows.len() * 2 && (is_header(start) || (start.opens_file && is_data(start)))
}

fn is_header(start: &TableStart) -> bool {
    // Splitting a sentence with `1,000` or `f(x,y)` at its commas leaves such cells.
    let is_fragment = |cell: &String| {
        cell.starts_with(|first: char| first.is_ascii_digit())
            || cell.matches(['(', '[', '{']).count() != cell.matches([')', ']', '}']).count()
    };
    start.has_only_names()
        && !start.cells.iter().any(is_fragment)
        && start.cells.iter().filter(|cell| !cell.is_empty()).count() > 1
        && (!start.is_spaced_like_prose() || start.names_id_or_category())
}

/// Signs of a table whose first row is no header: tabs, a quoted cell, or a number that opens every row.
fn is_data(start: &TableStart) -> bool {
    let TableStart { line, separator, .. } = *start;
    let has_tabs = separator == b'\t' && line.contains(&separator);
    let has_quoted_cell = line.ends_with(b"\"") && line.windows(2).any(|pair| pair == [separator, b'"']);
    let is_numbered = |row: &Vec<String>| row.first().is_some_and(|cell| cell.parse::<u64>().is_ok());
    let is_spaced = line.split(|byte| *byte == separator).nth(1).is_some_and(|cell| cell.starts_with(b" "));
    has_tabs || has_quoted_cell || (!is_spaced && start.rows.iter().all(is_numbered))
}

/// One column has no separators to go by, but a lone word above cells in quotes is a header.
fn is_one_column(start: &TableStart) -> bool {
    let is_word = start.line.iter().all(|byte| byte.is_ascii_alphabetic() || *byte == b'_');
    let is_quoted = |line: &[u8]| line.starts_with(b"\"") && line.ends_with(b"\"");
    start.opens_file && is_word && first_lines(start.text).any(|(_, line)| is_quoted(line))
}
