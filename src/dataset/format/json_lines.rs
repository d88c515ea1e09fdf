//! JSON Lines. Each line stands alone, so a damaged one costs only itself.

use serde::de::IgnoredAny;

use super::{RowContent, RowFormat, RowVisitor, after_comments, first_line, first_lines};
use crate::base::error::Result;
use crate::dataset::fields::RowFields;
use crate::dataset::reader::TextReader;
use crate::dataset::{RowOptions, json, layout};

pub(super) struct JsonLines;

/// Recognises a file whose first line is a row with a prompt, or a row too damaged or too long to parse.
pub(super) fn recognise(
    reader: &mut TextReader,
    options: RowOptions<'_>,
) -> Result<Option<Box<dyn RowFormat>>> {
    let start = after_comments(reader.pending());
    let Some(line) = first_line(&reader.pending()[start..]) else {
        return Ok(None);
    };
    if !is_row(line) || is_object_without_prompt(line, options) {
        return Ok(None);
    }
    reader.consume(start);
    Ok(Some(Box::new(JsonLines)))
}

/// For a file whose first line decides nothing: a title, or an object without a prompt.
pub(super) fn recognise_by_majority(
    reader: &mut TextReader,
    _options: RowOptions<'_>,
) -> Result<Option<Box<dyn RowFormat>>> {
    let lines = first_lines(reader.pending()).count();
    let rows = first_lines(reader.pending()).filter(|(_, line)| is_row(line)).count();
    if rows * 2 > lines { Ok(Some(Box::new(JsonLines))) } else { Ok(None) }
}

fn is_object_without_prompt(line: &[u8], options: RowOptions<'_>) -> bool {
    let Ok((object, _)) = json::leading_value(line) else { return false };
    RowFields::of(RowContent::Object(object)).is_ok_and(|row| layout::recognise(&row, options).is_none())
}

/// Whether a line is meant as a JSON object, valid or not, and is not a sentence that starts with one.
fn is_row(line: &[u8]) -> bool {
    match json::leading_value::<IgnoredAny>(line) {
        Ok((_, length)) => line.starts_with(b"{") && !is_prose(&line[length..]),
        Err(error) => opens_object(line) && (error.is_eof() || !is_prose(&line[line.len() - 1..])),
    }
}

/// Single quotes count, so that a printed Python dictionary is reported and not sent as a prompt.
pub(super) fn opens_object(text: &[u8]) -> bool {
    let inside = text.trim_ascii_start().strip_prefix(b"{");
    inside.is_some_and(|inside| matches!(inside.trim_ascii_start().first(), Some(b'"' | b'\'')))
}

/// Whether words, and not more JSON, follow a value on its line.
pub(super) fn is_prose(after_value: &[u8]) -> bool {
    let next = after_value.iter().find(|byte| !b" \t,;".contains(byte));
    next.is_some_and(|byte| !b"\n{}[]".contains(byte))
}

impl RowFormat for JsonLines {
    fn name(&self) -> String {
        "JSON Lines".to_owned()
    }

    fn read(&self, reader: &mut TextReader, visit: &mut RowVisitor) -> Result<()> {
        while let Some(line) = reader.next_line()? {
            let content = line.text.map_or_else(RowContent::Unreadable, parse_row);
            if visit(line.number, content)?.is_break() {
                break;
            }
        }
        Ok(())
    }
}

fn parse_row(line: &str) -> RowContent<'_> {
    match serde_json::from_str(line.trim_end_matches(',')) {
        Ok(object) => RowContent::Object(object),
        Err(error) if error.is_eof() => RowContent::Unreadable("JSON that is cut off"),
        Err(error) if error.is_data() => RowContent::Unreadable("not a JSON object"),
        Err(_) => RowContent::Unreadable("not valid JSON"),
    }
}
