//! How a file is split into rows, recognised from its first 256 KiB and never from its name.

mod delimited;
mod foreign;
mod json_lines;
mod json_values;
mod lines;
mod table;
mod table_start;
#[cfg(test)]
mod tests;
mod unlabelled_table;

use std::ops::ControlFlow;

use memchr::memchr_iter;

use super::DatasetSource;
use super::json::JsonObject;
use super::layout::Layout;
use super::layout::column::PromptColumn;
use super::reader::TextReader;
use super::skipped::SkipReason;
use crate::base::error::Result;
use crate::base::text::printable;

/// Tried in this order. Text that none of them recognises has one prompt a line.
const FORMATS: &[FormatRecogniser] =
    &[json_values::recognise, json_lines::recognise, table::recognise, json_lines::recognise_by_majority];

/// How many lines recognition looks at.
const SAMPLED_LINES: usize = 20;

/// Looks at the start of the text, given `--prompt-column`. It consumes nothing unless it recognises its
/// format, and then only what precedes the first row.
type FormatRecogniser = fn(&mut TextReader, Option<&str>) -> Result<Option<Box<dyn RowFormat>>>;

/// Receives each row with the line on which it starts.
pub(super) type RowVisitor<'a> = dyn FnMut(u64, RowContent) -> Result<ControlFlow<()>> + 'a;

pub(super) enum RowContent<'a> {
    /// A JSON object, in which a layout has yet to find the prompt.
    Object(JsonObject<'a>),
    Table(TableRow<'a>),
    /// A line of plain text, or a JSON string.
    Text(String),
    Unreadable(SkipReason),
}

pub(super) struct TableRow<'a> {
    pub prompt: String,
    pub id: Option<String>,
    pub category: Option<String>,
    pub header: &'a [String],
    /// All of the row's cells, which need not be UTF-8.
    pub cells: Vec<Vec<u8>>,
}

trait RowFormat {
    /// In words for the user.
    fn name(&self) -> String;

    /// The byte between a table's cells.
    fn separator(&self) -> Option<u8> {
        None
    }

    /// The column that a table's header gave for the prompts.
    fn prompt_column(&self) -> Option<&PromptColumn> {
        None
    }

    /// Visits rows until the text ends or `visit` breaks.
    fn read(&self, reader: &mut TextReader, visit: &mut RowVisitor) -> Result<()>;
}

/// An open source whose format is known.
pub(super) struct RowReader {
    reader: TextReader,
    format: Box<dyn RowFormat>,
}

impl RowReader {
    /// Opens a file of prompts. `column` is `--prompt-column`.
    pub fn open(source: &DatasetSource, column: Option<&str>) -> Result<Self> {
        let mut reader = TextReader::open(source)?;
        foreign::refuse(&reader)?;
        for recognise in FORMATS {
            if let Some(format) = recognise(&mut reader, column)? {
                return Ok(Self { reader, format });
            }
        }
        unlabelled_table::refuse(&reader, column)?;
        if let Some(name) = column {
            let name = printable(name);
            return Err(
                reader.error(format!("no header row has the column \"{name}\" that --prompt-column names"))
            );
        }
        Ok(Self { reader, format: Box::new(lines::PlainLines) })
    }

    /// Opens a file whose rows have named fields. A table's header is known by one of `columns`.
    pub fn open_with_fields(source: &DatasetSource, columns: &[&str]) -> Result<Self> {
        let mut reader = TextReader::open(source)?;
        foreign::refuse(&reader)?;
        for recognise in FORMATS {
            for column in columns {
                if let Some(format) = recognise(&mut reader, Some(column))? {
                    return Ok(Self { reader, format });
                }
            }
        }
        let columns = columns.join("\" or \"");
        Err(reader.error(format!("it is not JSON, and has no header row with a column \"{columns}\"")))
    }

    /// Such as `gzipped CSV`.
    pub fn format_name(&self) -> String {
        let compression = if self.reader.is_gzipped() { "gzipped " } else { "" };
        format!("{compression}{}", self.format.name())
    }

    /// The format's name, and for a table its prompt column.
    pub fn description(&self) -> String {
        match self.format.prompt_column() {
            Some(column) => format!("{}, {}", self.format_name(), column.description()),
            None => self.format_name(),
        }
    }

    /// The byte between cells, if the file is a table.
    pub fn separator(&self) -> Option<u8> {
        self.format.separator()
    }

    pub fn read(mut self, visit: &mut RowVisitor) -> Result<()> {
        self.format.read(&mut self.reader, visit)
    }
}

/// The first lines of `text` that are not blank, trimmed, each with its offset.
fn first_lines(text: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    let offsets = std::iter::once(0).chain(memchr_iter(b'\n', text).map(|line_end| line_end + 1));
    let lines = text.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii);
    offsets.zip(lines).filter(|(_, line)| !line.is_empty()).take(SAMPLED_LINES)
}

/// The first line of `text` that is not blank, trimmed.
fn first_line(text: &[u8]) -> Option<&[u8]> {
    first_lines(text).next().map(|(_, line)| line)
}

/// The offset of the first line that is neither blank nor a comment.
fn after_comments(text: &[u8]) -> usize {
    first_lines(text).find(|(_, line)| !is_comment(line)).map_or(0, |(offset, _)| offset)
}

fn is_comment(line: &[u8]) -> bool {
    line.starts_with(b"//") || line.starts_with(b"#")
}
