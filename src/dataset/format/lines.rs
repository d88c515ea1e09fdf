//! Plain text with one prompt a line.

use super::{RowContent, RowFormat, RowVisitor};
use crate::base::error::Result;
use crate::dataset::reader::TextReader;

pub(super) struct PlainLines;

impl RowFormat for PlainLines {
    fn name(&self) -> String {
        "plain text, one prompt a line".to_owned()
    }

    fn read(&self, reader: &mut TextReader, visit: &mut RowVisitor) -> Result<()> {
        while let Some(line) = reader.next_line()? {
            let content = match line.text {
                Ok(text) => RowContent::Text(text.to_owned()),
                Err(reason) => RowContent::Unreadable(reason),
            };
            if visit(line.number, content)?.is_break() {
                break;
            }
        }
        Ok(())
    }
}
