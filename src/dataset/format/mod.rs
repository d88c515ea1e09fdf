//! How a file is split into rows, recognised from its first 256 KiB and never from its name.

mod delimited;
mod foreign;
mod json_lines;
mod json_values;
mod lines;
mod parquet;
mod recognition;
mod table;
mod table_start;
#[cfg(test)]
mod tests;
mod unlabelled_table;

use std::ops::ControlFlow;

use clap::ValueEnum;
use memchr::memchr_iter;

use self::parquet::ParquetFile;
use self::recognition::WantedRows;
use super::json::JsonObject;
use super::reader::TextReader;
use super::skipped::SkipReason;
use super::source::SourceFile;
use super::{DatasetSource, RowOptions};
use crate::base::error::Result;

/// How many lines recognition looks at.
const SAMPLED_LINES: usize = 20;

/// `--dataset-format`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum DatasetFormat {
    /// One prompt a line
    #[value(alias = "txt")]
    Text,
    /// A table whose first line is its header
    Csv,
    /// The same, separated by tabs
    Tsv,
    /// A table without a header: a question, its choices and the right one's letter
    Mmlu,
    /// A JSON array, or indented objects
    Json,
    /// One JSON object a line
    Jsonl,
    Parquet,
    /// The first user turn of each conversation
    Sharegpt,
    /// Each conversation whole, also in ShareGPT's layout
    Messages,
}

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
    pub header: &'a [String],
    /// They need not be UTF-8.
    pub cells: Vec<Vec<u8>>,
}

/// A format of text.
trait RowFormat {
    /// In words for the user.
    fn name(&self) -> String;

    /// The byte between a table's cells.
    fn separator(&self) -> Option<u8> {
        None
    }

    /// Visits rows until the text ends or `visit` breaks.
    fn read(&self, reader: &mut TextReader, visit: &mut RowVisitor) -> Result<()>;
}

/// A source whose first file is open.
pub(super) struct RowReader<'a> {
    source: &'a DatasetSource,
    wanted: WantedRows<'a>,
    first: OpenFile,
}

enum OpenFile {
    Text { reader: TextReader, format: Box<dyn RowFormat> },
    Parquet(ParquetFile),
}

impl<'a> RowReader<'a> {
    /// Opens a file of prompts.
    pub fn open(source: &'a DatasetSource, options: RowOptions<'a>) -> Result<Self> {
        Self::open_with_fields(source, options, &[])
    }

    /// Opens a file whose rows have named fields. A table's header is known by one of `columns`, unless the
    /// options name another.
    pub fn open_with_fields(
        source: &'a DatasetSource,
        options: RowOptions<'a>,
        columns: &'a [&'a str],
    ) -> Result<Self> {
        let wanted = WantedRows { options, columns };
        Ok(Self { source, wanted, first: OpenFile::open(&source.file(0)?, wanted)? })
    }

    pub fn options(&self) -> RowOptions<'a> {
        self.wanted.options
    }

    /// Such as `gzipped CSV`.
    pub fn format_name(&self) -> String {
        match &self.first {
            OpenFile::Text { reader, format } if reader.is_gzipped() => format!("gzipped {}", format.name()),
            OpenFile::Text { format, .. } => format.name(),
            OpenFile::Parquet(_) => "Parquet".to_owned(),
        }
    }

    /// The byte between cells, if the file is a table.
    pub fn separator(&self) -> Option<u8> {
        match &self.first {
            OpenFile::Text { format, .. } => format.separator(),
            OpenFile::Parquet(_) => None,
        }
    }

    /// The lines of a source's later files are counted on from the last row of the one before.
    pub fn read(self, visit: &mut RowVisitor) -> Result<()> {
        let mut first = Some(self.first);
        let mut last_line = 0;
        for index in 0..self.source.file_count() {
            let file = match first.take() {
                Some(file) => file,
                None => OpenFile::open(&self.source.file(index)?, self.wanted)?,
            };
            let earlier_lines = last_line;
            let mut flow = ControlFlow::Continue(());
            file.read(&mut |line, content| {
                last_line = earlier_lines + line;
                flow = visit(last_line, content)?;
                Ok(flow)
            })?;
            if flow.is_break() {
                break;
            }
        }
        Ok(())
    }
}

impl OpenFile {
    fn open(file: &SourceFile, wanted: WantedRows<'_>) -> Result<Self> {
        let mut reader = TextReader::open(file)?;
        let is_parquet = reader.pending().starts_with(parquet::SIGNATURE)
            || wanted.options.format == Some(DatasetFormat::Parquet);
        if is_parquet {
            return match file {
                SourceFile::OnDisk(path) if path.is_file() && !reader.is_gzipped() => {
                    Ok(Self::Parquet(ParquetFile::open(path)?))
                }
                SourceFile::OnDisk(_) | SourceFile::BuiltIn(_) => Err(reader.error(
                    "Parquet is read from its end, so not from a pipe or through gzip; save it as a file",
                )),
            };
        }
        let format = recognition::format_of(&mut reader, wanted)?;
        Ok(Self::Text { reader, format })
    }

    fn read(self, visit: &mut RowVisitor) -> Result<()> {
        match self {
            Self::Text { mut reader, format } => format.read(&mut reader, visit),
            Self::Parquet(file) => file.read(visit),
        }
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
