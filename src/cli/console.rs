//! Standard output and standard error. Neither panics when the terminal is gone.

use std::io::{self, ErrorKind, IsTerminal, Write};

use crate::base::error::{Error, Result};
use crate::base::text::printable;

/// A result. A reader who has left is no fault; a full disk is.
pub(super) fn print(text: &str) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe && error.raw_os_error() != Some(libc::EIO) => {
            Err(Error::System(format!("cannot write to standard output: {error}")))
        }
        _ => Ok(()),
    }
}

/// Prints a long result in pieces.
#[derive(Default)]
pub(super) struct Printer {
    waiting: String,
    failure: Option<Error>,
}

impl Printer {
    pub fn add(&mut self, text: &str) {
        self.waiting.push_str(text);
        if self.waiting.len() >= 1 << 16 {
            let piece = std::mem::take(&mut self.waiting);
            self.failure = self.failure.take().or_else(|| print(&piece).err());
        }
    }

    pub fn finish(self) -> Result<()> {
        self.failure.map_or_else(|| print(&self.waiting), Err)
    }
}

/// One line for a person. It may hold text from anywhere.
pub(super) fn say(line: &str) {
    say_block(&format!("{}\n", printable(line)));
}

/// On a terminal, broken between words at 80 columns. A log keeps it as one line, to be searched for.
pub(super) fn say_wrapped(line: &str) {
    let width = if io::stderr().is_terminal() { 80 } else { usize::MAX };
    let options = textwrap::Options::new(width)
        .subsequent_indent("  ")
        .break_words(false)
        .word_splitter(textwrap::WordSplitter::NoHyphenation);
    say_block(&(textwrap::fill(&printable(line), options) + "\n"));
}

/// Lines that are already safe to show.
pub(super) fn say_block(text: &str) {
    // There is nowhere left to tell of a failure to write here.
    let _ = io::stderr().write_all(text.as_bytes());
}
