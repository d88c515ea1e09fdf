//! How a file is split into rows, recognised from its first 256 KiB and never from its name.

mod delimited;
mod foreign;
mod json_lines;
mod json_values;
mod lines;
mod table;
mod table_start;
mod unlabelled_table;

use std::ops::ControlFlow;

use super::Source;
use super::input::Input;
use super::json::Object;
use crate::base::error::Result;
use crate::base::text::printable;

/// Tried in this order; what none of them claims or refuses is one prompt a line.
const FORMATS: &[Recognise] = &[
    foreign::refuse,
    json_values::recognise,
    json_lines::recognise,
    table::recognise,
    json_lines::recognise_by_majority,
    unlabelled_table::refuse,
];

const SAMPLED_LINES: usize = 20;

/// Looks at the start of the input, given `--prompt-column`. It consumes nothing unless it claims the
/// input, and then only what precedes the first row.
type Recognise = fn(&mut Input, Option<&str>) -> Result<Option<Box<dyn Format>>>;

/// Receives each row with the line on which it starts.
pub(super) type Visit<'a> = dyn FnMut(u64, Content) -> Result<ControlFlow<()>> + 'a;

pub(super) enum Content<'a> {
    /// A JSON object, in which a layout has yet to find the prompt.
    Object(Object<'a>),
    Text {
        id: Option<String>,
        category: Option<String>,
        text: String,
        /// A table's header, and the whole row.
        cells: Option<(&'a [String], Vec<Vec<u8>>)>,
    },
    Unreadable(&'static str),
}

impl Content<'_> {
    fn bare(text: String) -> Self {
        Self::Text { id: None, category: None, text, cells: None }
    }
}

trait Format {
    fn description(&self) -> String;

    /// Visits rows until the input ends or `visit` breaks.
    fn read(&self, input: &mut Input, visit: &mut Visit) -> Result<()>;
}

/// An open source whose format is known.
pub(super) struct Rows {
    input: Input,
    format: Box<dyn Format>,
}

impl Rows {
    pub fn open(source: &Source, column: Option<&str>) -> Result<Self> {
        let mut input = Input::open(source)?;
        for recognise in FORMATS {
            if let Some(format) = recognise(&mut input, column)? {
                return Ok(Self { input, format });
            }
        }
        if let Some(name) = column {
            let name = printable(name);
            return Err(
                input.refuse(format!("no header row has the column \"{name}\" that --prompt-column names"))
            );
        }
        Ok(Self { input, format: Box::new(lines::Lines) })
    }

    /// For a file whose rows have named fields. A table's header is known by one of these columns.
    pub fn with_one_of(source: &Source, columns: &[&str]) -> Result<Self> {
        let mut input = Input::open(source)?;
        for recognise in &FORMATS[..FORMATS.len() - 1] {
            for column in columns {
                if let Some(format) = recognise(&mut input, Some(column))? {
                    return Ok(Self { input, format });
                }
            }
        }
        Err(input.refuse(format!(
            "it is not JSON, and has no header row with a column \"{}\"",
            columns.join("\" or \"")
        )))
    }

    pub fn description(&self) -> String {
        let packing = if self.input.is_gzipped() { "gzipped " } else { "" };
        format!("{packing}{}", self.format.description())
    }

    pub fn read(mut self, visit: &mut Visit) -> Result<()> {
        self.format.read(&mut self.input, visit)
    }
}

/// The first lines of `text` that are not blank, each with its offset. They are what recognition goes by.
fn first_lines(text: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    let mut next_offset = 0;
    let lines = text.split(|byte| *byte == b'\n').map(move |line| {
        let offset = next_offset;
        next_offset += line.len() + 1;
        (offset, line.trim_ascii())
    });
    lines.filter(|(_, line)| !line.is_empty()).take(SAMPLED_LINES)
}

/// The offset of the first line that is neither blank nor a comment.
fn after_comments(text: &[u8]) -> usize {
    first_lines(text).find(|(_, line)| !is_comment(line)).map_or(0, |(offset, _)| offset)
}

fn is_comment(line: &[u8]) -> bool {
    line.starts_with(b"//") || line.starts_with(b"#")
}
