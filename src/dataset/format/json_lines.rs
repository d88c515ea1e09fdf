//! JSON Lines. Each line stands alone, so a damaged one costs only itself.

use serde::de::IgnoredAny;

use super::{Content, Format, Visit, after_comments, first_lines};
use crate::base::error::Result;
use crate::dataset::input::Input;
use crate::dataset::{json, layout};

struct JsonLines;

/// Claims a file whose first line is a row with a prompt, or one that is damaged or too long to see whole.
pub(super) fn recognise(input: &mut Input, column: Option<&str>) -> Result<Option<Box<dyn Format>>> {
    let start = after_comments(input.pending());
    let has_no_prompt =
        |line| json::leading(line).is_ok_and(|(row, _)| layout::recognise(&row, column).is_none());
    let first = first_lines(&input.pending()[start..]).next();
    if !first.is_some_and(|(_, line)| is_row(line) && !has_no_prompt(line)) {
        return Ok(None);
    }
    input.consume(start);
    Ok(Some(Box::new(JsonLines)))
}

/// For a file whose first line settles nothing: a title, or an object with no prompt in sight.
pub(super) fn recognise_by_majority(
    input: &mut Input,
    _column: Option<&str>,
) -> Result<Option<Box<dyn Format>>> {
    let rows = first_lines(input.pending()).filter(|(_, line)| is_row(line)).count();
    Ok((rows * 2 > first_lines(input.pending()).count()).then(|| Box::new(JsonLines) as _))
}

/// Whether a line is meant as a JSON object, sound or not, and is not a sentence that starts with one.
fn is_row(line: &[u8]) -> bool {
    match json::leading::<IgnoredAny>(line) {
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

impl Format for JsonLines {
    fn description(&self) -> String {
        "JSON Lines".to_owned()
    }

    fn read(&self, input: &mut Input, visit: &mut Visit) -> Result<()> {
        while let Some(line) = input.next_line()? {
            if visit(line.number, line.text.map_or_else(Content::Unreadable, content))?.is_break() {
                break;
            }
        }
        Ok(())
    }
}

fn content(line: &str) -> Content<'_> {
    match serde_json::from_str(line.trim_end_matches(',')) {
        Ok(object) => Content::Object(object),
        Err(error) if error.is_eof() => Content::Unreadable("JSON that is cut off"),
        Err(error) if error.is_data() => Content::Unreadable("not a JSON object"),
        Err(_) => Content::Unreadable("not valid JSON"),
    }
}
