//! JSON whose rows may span lines: an array, or indented objects one after another as `jq` prints them.
//! After a syntax error nothing tells where the next row starts, so the file is refused.

use std::ops::ControlFlow;

use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::json_lines::{is_prose, opens_object};
use super::{Content, Format, Visit, after_comments, first_lines};
use crate::base::error::{Error, Result};
use crate::dataset::input::{Input, NOT_UTF8, TOO_LONG};
use crate::dataset::json;

const CUT_OFF: &str =
    "the JSON is cut off: the file ends before it closes; download or export the file again";

struct Array;
struct Objects;

pub(super) fn recognise(input: &mut Input, _column: Option<&str>) -> Result<Option<Box<dyn Format>>> {
    let start = after_comments(input.pending());
    let text = input.pending()[start..].trim_ascii_start();
    let format: Box<dyn Format> = match text.first() {
        Some(b'[') if is_array(text) => Box::new(Array),
        Some(b'{') if is_object_of_several_lines(text) => Box::new(Objects),
        _ => return Ok(None),
    };
    input.consume(start);
    Ok(Some(format))
}

/// Tells an array, sound or not, from a line of text such as `[urgent] Help` or `[3, 1, 2] sorted is?`.
fn is_array(text: &[u8]) -> bool {
    let holds_objects = opens_object(&text[1..]);
    match json::leading::<IgnoredAny>(text) {
        Ok((_, length)) => {
            let rest = &text[length..];
            let stands_out = holds_objects || text[..length].contains(&b'\n');
            rest.trim_ascii().is_empty() || (stands_out && !is_prose(rest))
        }
        Err(error) => {
            let first_line = first_lines(text).next().map_or(text, |(_, line)| line);
            let lists_strings = first_line.starts_with(b"[\"") || first_line.starts_with(b"['");
            let ends_as_json = matches!(first_line.last(), Some(b',' | b']'));
            error.is_eof() || holds_objects || first_line == b"[" || (lists_strings && ends_as_json)
        }
    }
}

fn is_object_of_several_lines(text: &[u8]) -> bool {
    match json::leading::<IgnoredAny>(text) {
        Ok((_, length)) => text[..length].contains(&b'\n'),
        Err(error) if error.is_eof() => opens_object(text) && text.trim_ascii_end().contains(&b'\n'),
        Err(_) => opens_object(text) && first_lines(text).next().is_some_and(|(_, line)| line == b"{"),
    }
}

impl Format for Array {
    fn description(&self) -> String {
        "JSON array".to_owned()
    }

    fn read(&self, input: &mut Input, visit: &mut Visit) -> Result<()> {
        input.skip_space()?;
        input.consume(1);
        while input.skip_space()? != Some(b']') {
            if read_row(input, visit)?.is_break() {
                return Ok(());
            }
            match input.skip_space()? {
                Some(b',') => input.consume(1),
                Some(b']') => {}
                Some(_) => return Err(input.broken(input.line(), "a comma is missing between rows; add it")),
                None => return Err(input.broken(input.line(), CUT_OFF)),
            }
        }
        input.consume(1);
        if input.skip_space()?.is_some() {
            let problem = "more follows the end of the JSON array; keep one array, or one object a line";
            return Err(input.broken(input.line(), problem));
        }
        Ok(())
    }
}

impl Format for Objects {
    fn description(&self) -> String {
        "JSON objects".to_owned()
    }

    fn read(&self, input: &mut Input, visit: &mut Visit) -> Result<()> {
        while input.skip_space()?.is_some() && read_row(input, visit)?.is_continue() {
            if input.skip_space()? == Some(b',') {
                input.consume(1);
            }
        }
        Ok(())
    }
}

fn read_row(input: &mut Input, visit: &mut Visit) -> Result<ControlFlow<()>> {
    loop {
        let error = match leading_row(input.pending()) {
            // A number at the very end of the window may have more digits.
            Ok((content, length)) if length < input.pending().len() || input.at_end() => {
                let flow = visit(input.line(), content)?;
                input.consume(length);
                return Ok(flow);
            }
            unfinished => unfinished.err(),
        };
        // Any error may come from the window's edge: `1.` is a syntax error until its digits arrive.
        if !input.read_more()? {
            return Err(refusal(input, error));
        }
    }
}

fn leading_row(bytes: &[u8]) -> serde_json::Result<(Content<'_>, usize)> {
    if let Ok((object, length)) = json::leading(bytes) {
        return Ok((Content::Object(object), length));
    }
    let (IgnoredAny, length) = json::leading(bytes)?;
    let content = match serde_json::from_slice::<&RawValue>(&bytes[..length]) {
        Ok(value) if bytes[0] == b'"' => json::text(value).map_or_else(Content::Unreadable, Content::bare),
        Ok(_) => Content::Unreadable("not a JSON object"),
        Err(_) => Content::Unreadable(NOT_UTF8),
    };
    Ok((content, length))
}

fn refusal(input: &Input, error: Option<serde_json::Error>) -> Error {
    match error.filter(|error| !error.is_eof()) {
        Some(error) => {
            // The parser counts lines from the start of the row.
            let message = error.to_string();
            let cause = message.split(" at line ").next().unwrap_or_default();
            let line = input.line() + error.line() as u64 - 1;
            input.broken(line, format!("not valid JSON ({cause}); correct it, or export the file again"))
        }
        None if input.at_end() => input.broken(input.line(), CUT_OFF),
        None => input.broken(
            input.line(),
            format!(
                "this row is {TOO_LONG}; remove it, or if it holds the list of rows, save that by itself"
            ),
        ),
    }
}
