//! Chooses the format of a text file: the one that the user gives, or the first that fits its start.

use super::json_lines::{self, JsonLines};
use super::lines::PlainLines;
use super::{DatasetFormat, RowFormat, foreign, json_values, table, unlabelled_table};
use crate::base::error::Result;
use crate::base::text::printable;
use crate::dataset::reader::TextReader;
use crate::dataset::{PromptTemplate, RowOptions};

/// Tried in this order. Text that none of them recognises has one prompt a line.
const FORMATS: &[FormatRecogniser] = &[
    json_values::recognise,
    json_lines::recognise,
    table::recognise_mmlu,
    table::recognise,
    json_lines::recognise_by_majority,
];

/// Looks at the start of the text, given the task and a column that rows are known to have. It consumes nothing unless it
/// recognises its format, and then only what precedes the first row.
type FormatRecogniser = fn(&mut TextReader, RowOptions<'_>) -> Result<Option<Box<dyn RowFormat>>>;

#[derive(Clone, Copy)]
pub(super) struct WantedRows<'a> {
    pub options: RowOptions<'a>,
    /// A table's header has one of these. Empty for prompts, whose column may have any well-known name.
    pub columns: &'a [&'a str],
}

impl WantedRows<'_> {
    /// The column that a flag names, with the flag.
    fn given_column(self) -> Option<(String, &'static str)> {
        if let Some(text) = self.options.template {
            let template = PromptTemplate::parse(text);
            return Some((template.field_names().next()?.to_owned(), "--prompt-template"));
        }
        Some((self.options.column?.to_owned(), "--prompt-column"))
    }
}

pub(super) fn format_of(reader: &mut TextReader, wanted: WantedRows<'_>) -> Result<Box<dyn RowFormat>> {
    // Plain text may start as any other kind of file does, but binary data is never sent line by line.
    if wanted.options.format == Some(DatasetFormat::Text) {
        foreign::refuse_binary(reader)?;
    } else {
        foreign::refuse(reader)?;
    }
    let is_column_given = wanted.given_column().is_some();
    match wanted.options.format {
        Some(DatasetFormat::Text) => Ok(Box::new(PlainLines)),
        Some(DatasetFormat::Csv) => table::with_header(reader, b",;|", is_column_given),
        Some(DatasetFormat::Tsv) => table::with_header(reader, b"\t", is_column_given),
        Some(DatasetFormat::Mmlu) => table::as_mmlu(reader),
        Some(DatasetFormat::Json) => json_values::as_given(reader),
        Some(DatasetFormat::Jsonl) => Ok(Box::new(JsonLines)),
        Some(DatasetFormat::Parquet | DatasetFormat::Sharegpt | DatasetFormat::Messages) | None => {
            recognised(reader, wanted)
        }
    }
}

fn recognised(reader: &mut TextReader, wanted: WantedRows<'_>) -> Result<Box<dyn RowFormat>> {
    let given = wanted.given_column();
    let columns: Vec<Option<&str>> = match &given {
        Some((name, _)) => vec![Some(name)],
        None if wanted.columns.is_empty() => vec![None],
        None => wanted.columns.iter().copied().map(Some).collect(),
    };
    for recognise in FORMATS {
        for &column in &columns {
            let options = RowOptions { column, task: wanted.options.task, ..RowOptions::NONE };
            if let Some(format) = recognise(reader, options)? {
                return Ok(format);
            }
        }
    }
    if let Some((name, flag)) = &given {
        let column = format!("column \"{}\", which {flag} names", printable(name));
        unlabelled_table::refuse(reader, Some(&column))?;
        return Err(reader.error(format!("no header row has the {column}")));
    }
    if !wanted.columns.is_empty() {
        let columns = wanted.columns.join("\" or \"");
        return Err(
            reader.error(format!("it is not JSON, and has no header row with a column \"{columns}\""))
        );
    }
    unlabelled_table::refuse(reader, None)?;
    Ok(Box::new(PlainLines))
}
