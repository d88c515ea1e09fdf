//! CSV and its relatives, with a header row that names the prompt column.

use super::delimited::{CsvRecord, NO_SEPARATOR, UnclosedQuote, leading_record};
use super::table_start::{TableStart, table_starts};
use super::{RowContent, RowFormat, RowVisitor, TableRow, is_comment};
use crate::base::error::{Error, Result};
use crate::dataset::json::same_name;
use crate::dataset::layout::column::PromptColumn;
use crate::dataset::layout::{CATEGORY_NAMES, ID_NAMES};
use crate::dataset::reader::{NOT_UTF8, TOO_LONG, TextReader, count_lines};
use crate::dataset::skipped::SkipReason;

const MAX_TITLE_LINES: u64 = 5;

struct CsvTable {
    separator: u8,
    /// The column names, without the empty ones that trailing separators leave.
    names: Vec<String>,
    /// The number of cells in the header, with those empty ones.
    header_cells: usize,
    prompt: PromptColumn,
    /// Set if text above the header is passed over.
    header_line: Option<u64>,
}

/// The indices of the cells that make a prompt.
struct CellPositions {
    prompt: Option<usize>,
    id: Option<usize>,
    category: Option<usize>,
}

pub(super) fn recognise(reader: &mut TextReader, column: Option<&str>) -> Result<Option<Box<dyn RowFormat>>> {
    let Some((header_offset, table)) = find_header(reader.pending(), column) else {
        return Ok(None);
    };
    reader.consume(header_offset);
    if table.names.iter().filter(|name| same_name(name, &table.prompt.name)).count() > 1 {
        return Err(
            reader.error_on_line(reader.line(), "two columns have the prompt column's name; rename one")
        );
    }
    // The header is not a row.
    next_record(reader, table.separator)?;
    Ok(Some(Box::new(table)))
}

/// The offset of the first line that is a header with a prompt column, and the table that it starts.
fn find_header(head: &[u8], column: Option<&str>) -> Option<(usize, CsvTable)> {
    for start in table_starts(head) {
        if let Some(table) = CsvTable::at(&start, column)
            && (column.is_some() || table.has_plausible_header(&start))
        {
            return Some((start.above.len(), table));
        }
    }
    None
}

/// Whether the text is a few lines at most, and ends with an empty row or a comment.
fn is_title(text: &[u8]) -> bool {
    let last = text.split(|byte| *byte == b'\n').rev().nth(1).unwrap_or_default().trim_ascii();
    count_lines(text) <= MAX_TITLE_LINES && (last.is_empty() || last == b"\"\"" || is_comment(last))
}

impl CsvTable {
    fn at(start: &TableStart, column: Option<&str>) -> Option<Self> {
        let last_named = start.cells.iter().rposition(|name| !name.is_empty())?;
        let names = &start.cells[..=last_named];
        Some(Self {
            separator: start.separator,
            names: names.to_vec(),
            header_cells: start.cells.len(),
            prompt: PromptColumn::among(names.iter().map(String::as_str), column)?,
            header_line: if start.opens_file { None } else { Some(1 + count_lines(start.above)) },
        })
    }

    /// A heuristic: a sentence can hold the word "text" between commas, so a known name is not enough.
    fn has_plausible_header(&self, start: &TableStart) -> bool {
        if self.separator == NO_SEPARATOR {
            return start.opens_file || is_title(start.above);
        }
        let fitting = start.rows.iter().filter(|row| self.fits(row)).count();
        let is_regular = start.has_only_names() && fitting * 2 > start.rows.len();
        if start.is_spaced_like_prose() {
            start.names_id_or_category() || (start.opens_file && is_regular)
        } else {
            start.opens_file || is_regular
        }
    }

    /// Whether a row is as wide as the header. If not, the prompt may be the wrong cell or part of one.
    fn fits(&self, cells: &[impl AsRef<[u8]>]) -> bool {
        let is_blank = |cell: &_| AsRef::<[u8]>::as_ref(cell).trim_ascii().is_empty();
        cells.len() == self.header_cells
            || cells.get(self.names.len()..).is_some_and(|extra| extra.iter().all(is_blank))
    }

    fn position(&self, wanted: &[&str]) -> Option<usize> {
        wanted.iter().find_map(|wanted| self.names.iter().position(|name| same_name(name, wanted)))
    }

    fn row(&self, record: CsvRecord, positions: &CellPositions) -> Result<TableRow<'_>, SkipReason> {
        let cells = record.cells?;
        if cells.len() < self.names.len() {
            return Err("fewer cells than the header has");
        }
        if !self.fits(&cells) {
            return Err("more cells than the header has; put quotes around text that holds the separator");
        }
        Ok(TableRow {
            prompt: cell_text(&cells, positions.prompt)?.unwrap_or_default(),
            id: cell_text(&cells, positions.id)?,
            category: cell_text(&cells, positions.category)?,
            header: &self.names,
            cells,
        })
    }
}

fn cell_text(cells: &[Vec<u8>], position: Option<usize>) -> Result<Option<String>, SkipReason> {
    let Some(position) = position else { return Ok(None) };
    let text = str::from_utf8(&cells[position]).map_err(|_| NOT_UTF8)?;
    Ok(Some(text.trim().to_owned()))
}

impl RowFormat for CsvTable {
    fn name(&self) -> String {
        let kind = match self.separator {
            b',' | NO_SEPARATOR => "CSV".to_owned(),
            b'\t' => "TSV".to_owned(),
            other => format!("CSV separated by \"{}\"", other.escape_ascii()),
        };
        match self.header_line {
            Some(line) => format!("{kind}, header on line {line}"),
            None => kind,
        }
    }

    fn separator(&self) -> Option<u8> {
        Some(self.separator)
    }

    fn prompt_column(&self) -> Option<&PromptColumn> {
        Some(&self.prompt)
    }

    fn read(&self, reader: &mut TextReader, visit: &mut RowVisitor) -> Result<()> {
        let positions = CellPositions {
            prompt: self.position(&[&self.prompt.name]),
            id: self.position(ID_NAMES),
            category: self.position(CATEGORY_NAMES),
        };
        while let Some((line, record)) = next_record(reader, self.separator)? {
            if record.is_blank() {
                continue;
            }
            let content = self.row(record, &positions).map_or_else(RowContent::Unreadable, RowContent::Table);
            if visit(line, content)?.is_break() {
                break;
            }
        }
        Ok(())
    }
}

/// The next record and the line on which it starts.
fn next_record(reader: &mut TextReader, separator: u8) -> Result<Option<(u64, CsvRecord)>> {
    let line = reader.line();
    loop {
        let unclosed_quote = match leading_record(reader.pending(), separator) {
            // A record that ends with the pending text may go on after it.
            Ok(record) if record.length < reader.pending().len() || reader.at_end() => {
                if record.length == 0 {
                    return Ok(None);
                }
                reader.consume(record.length);
                return Ok(Some((line, record)));
            }
            Ok(_) => None,
            Err(quote) => Some(quote),
        };
        if !reader.read_more()? {
            return Err(record_error(reader, unclosed_quote));
        }
    }
}

/// Why the pending record has no end although no more text will come.
fn record_error(reader: &TextReader, unclosed_quote: Option<UnclosedQuote>) -> Error {
    let Some(UnclosedQuote(offset)) = unclosed_quote else {
        return reader.error_on_line(reader.line(), format!("this row is {TOO_LONG}; remove it"));
    };
    let line = reader.line() + count_lines(&reader.pending()[..offset]);
    reader.error_on_line(
        line,
        "a quoted cell starts here and is not closed; close it, and double any quote in it",
    )
}
