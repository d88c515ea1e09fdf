//! CSV and its relatives, with a header row that names the prompt column, or as MMLU has them.

use super::delimited::{CsvRecord, NO_SEPARATOR, UnclosedQuote, leading_record};
use super::table_start::{TableStart, table_starts};
use super::{RowContent, RowFormat, RowVisitor, TableRow, is_comment};
use crate::base::error::{Error, Result};
use crate::dataset::RowOptions;
use crate::dataset::choices::LETTERS;
use crate::dataset::json::same_name;
use crate::dataset::layout::column::PromptColumn;
use crate::dataset::reader::{TOO_LONG, TextReader, count_lines};
use crate::dataset::skipped::SkipReason;

const MAX_TITLE_LINES: u64 = 5;
/// The question, four choices and the answer.
const MMLU_CELLS: usize = 6;

struct CsvTable {
    separator: u8,
    /// The column names, without the empty ones that trailing separators leave.
    names: Vec<String>,
    /// The number of cells in the header, with those empty ones.
    header_cells: usize,
    header: Header,
}

enum Header {
    OpensFile,
    /// Text above it is passed over.
    OnLine(u64),
    /// The columns are those of MMLU.
    Missing,
}

pub(super) fn recognise(
    reader: &mut TextReader,
    options: RowOptions<'_>,
) -> Result<Option<Box<dyn RowFormat>>> {
    let Some((header_offset, table, prompt)) = find_header(reader.pending(), options) else {
        return Ok(None);
    };
    reader.consume(header_offset);
    if table.names.iter().filter(|name| same_name(name, &prompt.name)).count() > 1 {
        return Err(
            reader.error_on_line(reader.line(), "two columns have the prompt column's name; rename one")
        );
    }
    // The header is not a row.
    next_record(reader, table.separator)?;
    Ok(Some(Box::new(table)))
}

/// The offset of the first line that is a header with a prompt column, the table that it starts, and the column.
fn find_header(head: &[u8], options: RowOptions<'_>) -> Option<(usize, CsvTable, PromptColumn)> {
    for start in table_starts(head) {
        if let Some(table) = CsvTable::at(&start)
            && let Some(prompt) = PromptColumn::among(table.names.iter().map(String::as_str), options)
            && (options.column.is_some() || table.has_plausible_header(&start))
        {
            return Some((start.above.len(), table, prompt));
        }
    }
    None
}

/// For `--dataset-format`: the first line is the header, and the first of `separators` that splits it is the table's.
pub(super) fn with_header(
    reader: &mut TextReader,
    separators: &[u8],
    is_column_given: bool,
) -> Result<Box<dyn RowFormat>> {
    let is_allowed =
        |start: &TableStart| separators.contains(&start.separator) || start.separator == NO_SEPARATOR;
    let start = table_starts(reader.pending()).take_while(|start| start.opens_file).find(is_allowed);
    let Some((header_offset, mut table)) =
        start.and_then(|start| Some((start.above.len(), CsvTable::at(&start)?)))
    else {
        return Err(reader.error("its first line is no header; add one, or choose another --dataset-format"));
    };
    // A lone column holds the prompts, whatever it is called.
    if table.names.len() == 1 && !is_column_given {
        table.names[0] = "prompt".to_owned();
    }
    reader.consume(header_offset);
    next_record(reader, table.separator)?;
    Ok(Box::new(table))
}

/// MMLU's own files have no header. Every row has six cells, of which the last is a letter from A to D.
pub(super) fn recognise_mmlu(
    reader: &mut TextReader,
    options: RowOptions<'_>,
) -> Result<Option<Box<dyn RowFormat>>> {
    let is_mmlu_row = |cells: &Vec<String>| {
        without_trailing_blanks(cells).len() == MMLU_CELLS
            && ["A", "B", "C", "D"].contains(&cells[MMLU_CELLS - 1].as_str())
    };
    let is_mmlu = |start: &TableStart| {
        let fitting = start.rows.iter().filter(|row| is_mmlu_row(row)).count();
        is_mmlu_row(&start.cells) && fitting * 4 >= start.rows.len() * 3
    };
    if options.column.is_some_and(|name| !same_name(name, "question")) {
        return Ok(None);
    }
    Ok(mmlu_table(reader, is_mmlu))
}

/// For `--dataset-format mmlu`, with any number of choices.
pub(super) fn as_mmlu(reader: &mut TextReader) -> Result<Box<dyn RowFormat>> {
    let has_choices =
        |start: &TableStart| (4..=LETTERS.len() + 2).contains(&without_trailing_blanks(&start.cells).len());
    mmlu_table(reader, has_choices).ok_or_else(|| {
        reader.error(
            "its first line is not a question, its choices and an answer, as --dataset-format mmlu asks",
        )
    })
}

fn mmlu_table(reader: &mut TextReader, fits: impl Fn(&TableStart) -> bool) -> Option<Box<dyn RowFormat>> {
    let start = table_starts(reader.pending()).take_while(|start| start.opens_file).find(fits)?;
    let letters = LETTERS.chars().take(without_trailing_blanks(&start.cells).len() - 2).map(String::from);
    let names = ["question".to_owned()].into_iter().chain(letters).chain(["answer".to_owned()]).collect();
    let table = CsvTable {
        separator: start.separator,
        names,
        header_cells: start.cells.len(),
        header: Header::Missing,
    };
    let offset = start.above.len();
    reader.consume(offset);
    Some(Box::new(table))
}

fn without_trailing_blanks(cells: &[String]) -> &[String] {
    &cells[..cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)]
}

/// Whether the text is a few lines at most, and ends with an empty row or a comment.
fn is_title(text: &[u8]) -> bool {
    let last = text.split(|byte| *byte == b'\n').rev().nth(1).unwrap_or_default().trim_ascii();
    count_lines(text) <= MAX_TITLE_LINES && (last.is_empty() || last == b"\"\"" || is_comment(last))
}

impl CsvTable {
    fn at(start: &TableStart) -> Option<Self> {
        let names = without_trailing_blanks(&start.cells);
        if names.is_empty() {
            return None;
        }
        Some(Self {
            separator: start.separator,
            names: names.to_vec(),
            header_cells: start.cells.len(),
            header: if start.opens_file {
                Header::OpensFile
            } else {
                Header::OnLine(1 + count_lines(start.above))
            },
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

    fn row(&self, record: CsvRecord) -> Result<TableRow<'_>, SkipReason> {
        let cells = record.cells?;
        if cells.len() < self.names.len() {
            return Err("fewer cells than the header has");
        }
        if !self.fits(&cells) {
            return Err("more cells than the header has; put quotes around text that holds the separator");
        }
        Ok(TableRow { header: &self.names, cells })
    }
}

impl RowFormat for CsvTable {
    fn name(&self) -> String {
        let kind = match self.separator {
            b',' | NO_SEPARATOR => "CSV".to_owned(),
            b'\t' => "TSV".to_owned(),
            other => format!("CSV separated by \"{}\"", other.escape_ascii()),
        };
        match self.header {
            Header::OpensFile => kind,
            Header::OnLine(line) => format!("{kind}, header on line {line}"),
            Header::Missing => format!("{kind} without a header, as MMLU's"),
        }
    }

    fn separator(&self) -> Option<u8> {
        Some(self.separator)
    }

    fn read(&self, reader: &mut TextReader, visit: &mut RowVisitor) -> Result<()> {
        while let Some((line, record)) = next_record(reader, self.separator)? {
            if record.is_blank() {
                continue;
            }
            let content = self.row(record).map_or_else(RowContent::Unreadable, RowContent::Table);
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
