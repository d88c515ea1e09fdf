//! Plain text with one prompt a line.

use super::{Content, Format, Visit};
use crate::base::error::Result;
use crate::dataset::input::Input;

pub(super) struct Lines;

impl Format for Lines {
    fn description(&self) -> String {
        "plain text, one prompt a line".to_owned()
    }

    fn read(&self, input: &mut Input, visit: &mut Visit) -> Result<()> {
        while let Some(line) = input.next_line()? {
            let content = line.text.map_or_else(Content::Unreadable, |text| Content::bare(text.to_owned()));
            if visit(line.number, content)?.is_break() {
                break;
            }
        }
        Ok(())
    }
}
