//! Standard output and standard error. Neither panics when the terminal is gone, or passes on a CI runner's commands.

use std::io::{self, ErrorKind, IsTerminal, Write};

use crate::base::error::{Error, Result};
use crate::base::text::{printable, without_ci_commands};

const BUFFER_BYTES: usize = 1 << 16;
const WRAP_COLUMNS: usize = 80;

/// Writes a result to standard output. A closed pipe or terminal is no error; a full disk is.
pub(super) fn print(text: &str) -> Result<()> {
    let text = without_ci_commands(text, backslash_escape);
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe && error.raw_os_error() != Some(libc::EIO) => {
            Err(Error::System(format!("cannot write to standard output: {error}")))
        }
        _ => Ok(()),
    }
}

/// Prints a long result in pieces of whole lines. After an error it prints no more, and `finish` gives the error.
#[derive(Default)]
pub(super) struct BufferedStdout {
    buffer: String,
    error: Option<Error>,
}

impl BufferedStdout {
    pub fn add(&mut self, text: &str) {
        if self.error.is_some() {
            return;
        }
        self.buffer.push_str(text);
        if self.buffer.len() >= BUFFER_BYTES {
            self.error = print(&self.buffer).err();
            self.buffer.clear();
        }
    }

    pub fn finish(self) -> Result<()> {
        match self.error {
            Some(error) => Err(error),
            None => print(&self.buffer),
        }
    }
}

/// Writes one line to standard error. It may quote anything, since control characters are made harmless.
pub(super) fn say(line: &str) {
    say_block(&format!("{}\n", printable(line)));
}

/// Like `say`, but wrapped on a terminal. A log keeps it as one line, to be searched for.
pub(super) fn say_wrapped(line: &str) {
    let width = if io::stderr().is_terminal() { WRAP_COLUMNS } else { usize::MAX };
    let options = textwrap::Options::new(width)
        .subsequent_indent("  ")
        .break_words(false)
        .word_splitter(textwrap::WordSplitter::NoHyphenation);
    say_block(&(textwrap::fill(&printable(line), options) + "\n"));
}

/// Writes lines to standard error. They must hold no control characters.
pub(super) fn say_block(text: &str) {
    let text = without_ci_commands(text, backslash_escape);
    // There is nowhere left to tell of a failure to write here.
    let _ = io::stderr().write_all(text.as_bytes());
}

/// In JSON's notation, so that JSON keeps its value.
fn backslash_escape(character: char) -> String {
    format!("\\u{:04x}", u32::from(character))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_keeps_its_value() {
        let value = serde_json::json!({"::a": ["::b", "\\##[c]", "###vso[d]"]});
        let printed = without_ci_commands(&format!("{value:#}"), backslash_escape);
        assert!(!printed.contains("##[") && !printed.contains("##vso["), "{printed}");
        assert_eq!(serde_json::from_str::<serde_json::Value>(&printed).unwrap(), value);
    }
}
