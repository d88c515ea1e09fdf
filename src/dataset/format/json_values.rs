//! JSON whose rows may span lines: an array, or indented objects one after another as `jq` prints them.
//! After a syntax error nothing tells where the next row starts, so the file is refused.

use std::ops::ControlFlow;

use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::json_lines::{is_prose, opens_object};
use super::{RowContent, RowFormat, RowVisitor, after_comments, first_line};
use crate::base::error::{Error, Result};
use crate::dataset::reader::{NOT_UTF8, TOO_LONG, TextReader};
use crate::dataset::{RowOptions, json};

const CUT_OFF: &str =
    "the JSON is cut off: the file ends before it closes; download or export the file again";

struct JsonArray;
struct JsonObjects;

pub(super) fn recognise(
    reader: &mut TextReader,
    _options: RowOptions<'_>,
) -> Result<Option<Box<dyn RowFormat>>> {
    let start = after_comments(reader.pending());
    let text = reader.pending()[start..].trim_ascii_start();
    let format: Box<dyn RowFormat> = match text.first() {
        Some(b'[') if is_array(text) => Box::new(JsonArray),
        Some(b'{') if is_object_of_several_lines(text) => Box::new(JsonObjects),
        _ => return Ok(None),
    };
    reader.consume(start);
    Ok(Some(format))
}

/// For `--dataset-format json`.
pub(super) fn as_given(reader: &mut TextReader) -> Result<Box<dyn RowFormat>> {
    if reader.skip_space()? == Some(b'[') { Ok(Box::new(JsonArray)) } else { Ok(Box::new(JsonObjects)) }
}

/// Tells an array, valid or not, from a line of text such as `[urgent] Help` or `[3, 1, 2] sorted is?`.
fn is_array(text: &[u8]) -> bool {
    let holds_objects = opens_object(&text[1..]);
    match json::leading_value::<IgnoredAny>(text) {
        Ok((_, length)) => {
            let rest = &text[length..];
            let is_unlike_text = holds_objects || text[..length].contains(&b'\n');
            rest.trim_ascii().is_empty() || (is_unlike_text && !is_prose(rest))
        }
        Err(error) => {
            let first_line = first_line(text).unwrap_or(text);
            let lists_strings = first_line.starts_with(b"[\"") || first_line.starts_with(b"['");
            let ends_as_json = matches!(first_line.last(), Some(b',' | b']'));
            error.is_eof() || holds_objects || first_line == b"[" || (lists_strings && ends_as_json)
        }
    }
}

fn is_object_of_several_lines(text: &[u8]) -> bool {
    match json::leading_value::<IgnoredAny>(text) {
        Ok((_, length)) => text[..length].contains(&b'\n'),
        Err(error) if error.is_eof() => opens_object(text) && text.trim_ascii_end().contains(&b'\n'),
        Err(_) => opens_object(text) && first_line(text).is_some_and(|line| line == b"{"),
    }
}

impl RowFormat for JsonArray {
    fn name(&self) -> String {
        "JSON array".to_owned()
    }

    fn read(&self, reader: &mut TextReader, visit: &mut RowVisitor) -> Result<()> {
        reader.skip_space()?;
        // The opening bracket, which `recognise` saw.
        reader.consume(1);
        while reader.skip_space()? != Some(b']') {
            if read_row(reader, visit)?.is_break() {
                return Ok(());
            }
            match reader.skip_space()? {
                Some(b',') => reader.consume(1),
                Some(b']') => {}
                Some(_) => {
                    return Err(
                        reader.error_on_line(reader.line(), "a comma is missing between rows; add it")
                    );
                }
                None => return Err(reader.error_on_line(reader.line(), CUT_OFF)),
            }
        }
        reader.consume(1);
        if reader.skip_space()?.is_some() {
            let problem = "more follows the end of the JSON array; keep one array, or one object a line";
            return Err(reader.error_on_line(reader.line(), problem));
        }
        Ok(())
    }
}

impl RowFormat for JsonObjects {
    fn name(&self) -> String {
        "JSON objects".to_owned()
    }

    fn read(&self, reader: &mut TextReader, visit: &mut RowVisitor) -> Result<()> {
        while reader.skip_space()?.is_some() {
            if read_row(reader, visit)?.is_break() {
                break;
            }
            if reader.skip_space()? == Some(b',') {
                reader.consume(1);
            }
        }
        Ok(())
    }
}

fn read_row(reader: &mut TextReader, visit: &mut RowVisitor) -> Result<ControlFlow<()>> {
    loop {
        let error = match leading_row(reader.pending()) {
            // A number at the very end of the pending text may have more digits.
            Ok((content, length)) if length < reader.pending().len() || reader.at_end() => {
                let flow = visit(reader.line(), content)?;
                reader.consume(length);
                return Ok(flow);
            }
            Ok(_) => None,
            Err(error) => Some(error),
        };
        // Any error may come from where the pending text ends: `1.` is a syntax error until its digits arrive.
        if !reader.read_more()? {
            return Err(row_error(reader, error));
        }
    }
}

/// The row at the start of `bytes`, and how many bytes it takes.
fn leading_row(bytes: &[u8]) -> serde_json::Result<(RowContent<'_>, usize)> {
    if let Ok((object, length)) = json::leading_value(bytes) {
        return Ok((RowContent::Object(object), length));
    }
    let (IgnoredAny, length) = json::leading_value(bytes)?;
    let content = match serde_json::from_slice::<&RawValue>(&bytes[..length]) {
        Ok(value) if bytes[0] == b'"' => {
            json::text(value).map_or_else(RowContent::Unreadable, RowContent::Text)
        }
        Ok(_) => RowContent::Unreadable("not a JSON object"),
        Err(_) => RowContent::Unreadable(NOT_UTF8),
    };
    Ok((content, length))
}

/// Why a row cannot be read although no more text will come. `error` is the parser's, if any.
fn row_error(reader: &TextReader, error: Option<serde_json::Error>) -> Error {
    match error.filter(|error| !error.is_eof()) {
        Some(error) => {
            // The parser counts lines from the start of the row, so its position is replaced.
            let message = error.to_string();
            let cause = message.split(" at line ").next().unwrap_or_default();
            let line = reader.line() + error.line() as u64 - 1;
            reader.error_on_line(
                line,
                format!("not valid JSON ({cause}); correct it, or export the file again"),
            )
        }
        None if reader.at_end() => reader.error_on_line(reader.line(), CUT_OFF),
        None => reader.error_on_line(
            reader.line(),
            format!(
                "this row is {TOO_LONG}; remove it, or if it holds the list of rows, save that by itself"
            ),
        ),
    }
}
