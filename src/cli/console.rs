//! Standard output and standard error. Neither panics when the terminal is gone.

use std::io::{self, ErrorKind, IsTerminal, Write};

use crate::base::error::{Error, Result};
use crate::base::text::printable;

const BUFFER_BYTES: usize = 1 << 16;
const WRAP_COLUMNS: usize = 80;

/// Writes a result to standard output. A closed pipe or terminal is no error; a full disk is.
pub(super) fn print(text: &str) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe && error.raw_os_error() != Some(libc::EIO) => {
            Err(Error::System(format!("cannot write to standard output: {error}")))
        }
        _ => Ok(()),
    }
}

/// Prints a long result in pieces. After an error it prints no more, and `finish` gives the error.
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

/// Writes lines to standard error as they are, so they must be safe to show.
pub(super) fn say_block(text: &str) {
    // There is nowhere left to tell of a failure to write here.
    let _ = io::stderr().write_all(text.as_bytes());
}
