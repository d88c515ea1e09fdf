//! Refuses a table without a prompt column, whose whole rows would otherwise pass for prompts.

use super::delimited::{SEPARATORS, first_records, is_spaced_like_prose};
use super::table::is_name;
use super::{Format, first_lines};
use crate::dataset::input::{Input, count_lines};
use crate::dataset::json::same_name;
use crate::dataset::layout::{CATEGORY_NAMES, ID_NAMES, listed};
use crate::error::Result;
use crate::text::printable;

pub(super) fn refuse(input: &mut Input, column: Option<&str>) -> Result<Option<Box<dyn Format>>> {
    let Some((offset, cells)) = first_row(input.pending()) else {
        return Ok(None);
    };
    let cells = listed(cells.iter().map(String::as_str));
    let problem = match column {
        Some(name) => {
            format!("no column \"{}\", which --prompt-column names, among {cells}", printable(name))
        }
        None => format!(
            "this looks like a table, but none of {cells} is a known prompt column; name one with \
             --prompt-column, or add a header row. If each whole line is a prompt, add a first line that \
             says: prompt"
        ),
    };
    Err(input.broken(input.line() + count_lines(&input.pending()[..offset]), problem))
}

/// The offset and cells of the row with which a table starts.
fn first_row(head: &[u8]) -> Option<(usize, Vec<String>)> {
    first_lines(head).enumerate().find_map(|(index, (offset, line))| {
        SEPARATORS.into_iter().find_map(|separator| {
            let records = first_records(&head[offset..], separator);
            let (first, rows) = records.split_first()?;
            let as_wide = rows.iter().filter(|row| row.len() == first.len()).count();
            let is_regular = first.len() > 1 && line.contains(&separator) && as_wide * 3 >= rows.len() * 2;
            let is_table = is_regular
                && ((index == 0 || !rows.is_empty()) && is_header(first, line, separator)
                    || (index == 0 && !rows.is_empty()) && is_data(&records, line, separator));
            is_table.then(|| (offset, first.clone()))
        })
    })
}

fn is_header(cells: &[String], line: &[u8], separator: u8) -> bool {
    let is_word = |cell: &String| is_name(cell) && !cell.starts_with(|first: char| first.is_ascii_digit());
    let has_open_bracket =
        |cell: &String| cell.matches(['(', '[', '{']).count() != cell.matches([')', ']', '}']).count();
    let is_label = |cell: &String| ID_NAMES.iter().chain(CATEGORY_NAMES).any(|name| same_name(name, cell));
    cells.iter().all(|cell| is_word(cell) && !has_open_bracket(cell))
        && cells.iter().filter(|cell| !cell.is_empty()).count() > 1
        && (!is_spaced_like_prose(line, separator) || cells.iter().any(is_label))
}

/// Signs of a table whose first row is no header: tabs, quoted cells, or a number that opens every later row.
fn is_data(records: &[Vec<String>], line: &[u8], separator: u8) -> bool {
    let is_numbered = |row: &Vec<String>| row.first().is_some_and(|cell| cell.parse::<f64>().is_ok());
    let has_quoted_cell = line.windows(2).any(|pair| pair == [separator, b'"'] || pair == [b'"', separator])
        && (line.starts_with(b"\"") || line.ends_with(b"\""))
        && !line.windows(3).any(|run| run == [b'"', separator, b' ']);
    separator == b'\t' || has_quoted_cell || records[1..].iter().all(is_numbered)
}
