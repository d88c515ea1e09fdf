//! A window onto a source's text: unzipped, in UTF-8, with `\n` for every line end.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Cursor, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use memchr::{memchr, memchr_iter};

use super::Source;
use crate::base::error::{Error, Result};

/// Room for a prompt of millions of tokens, yet a quote that never closes cannot fill the memory.
pub(super) const MAX_ROW_BYTES: usize = 16 << 20;
pub(super) const TOO_LONG: &str = "longer than 16 MiB";
pub(super) const NOT_UTF8: &str = "not UTF-8 text; save the file as UTF-8";
pub(super) const READ_BYTES: usize = 256 << 10;

pub(super) struct Input {
    name: String,
    reader: Box<dyn Read>,
    gzipped: bool,
    buffer: Vec<u8>,
    consumed: usize,
    line: u64,
    at_end: bool,
}

pub(super) struct Line<'a> {
    pub number: u64,
    /// Trimmed and never empty; or why the line cannot be read.
    pub text: Result<&'a str, &'static str>,
}

impl Input {
    /// Opens `source` and reads its start. It never seeks, so that pipes work.
    pub fn open(source: &Source) -> Result<Self> {
        let name = source.name();
        let (bytes, gzipped) =
            unzipped(source).map_err(|cause| Error::Input(format!("cannot read {name}: {cause}")))?;
        let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes);
        let reader = Box::new(UnixLineEnds { text, after_return: false });
        let mut input =
            Self { name, reader, gzipped, buffer: Vec::new(), consumed: 0, line: 1, at_end: false };
        input.read_more()?;
        Ok(input)
    }

    /// The text that has been read and not yet consumed.
    pub fn pending(&self) -> &[u8] {
        &self.buffer[self.consumed..]
    }

    /// The line on which the pending text starts.
    pub fn line(&self) -> u64 {
        self.line
    }

    /// Whether the pending text is all that is left.
    pub fn at_end(&self) -> bool {
        self.at_end
    }

    pub fn is_gzipped(&self) -> bool {
        self.gzipped
    }

    pub fn consume(&mut self, length: usize) {
        self.line += count_lines(&self.pending()[..length]);
        self.consumed += length;
    }

    /// Lengthens the pending text, and says whether to look at it again: not once the end is known, or once
    /// it is longer than any row may be. It doubles, so that parsing a long row afresh stays linear.
    pub fn read_more(&mut self) -> Result<bool> {
        let pending = self.pending().len();
        if self.at_end || pending > MAX_ROW_BYTES {
            return Ok(false);
        }
        self.buffer.drain(..self.consumed);
        self.consumed = 0;
        let wanted = pending.max(READ_BYTES).min(MAX_ROW_BYTES + 1 - pending);
        match self.reader.by_ref().take(wanted as u64).read_to_end(&mut self.buffer) {
            Ok(length) => self.at_end = length < wanted,
            Err(cause) => return Err(self.unreadable(&cause)),
        }
        Ok(true)
    }

    /// Moves to the next byte that is not white space, and returns it without consuming it.
    pub fn skip_space(&mut self) -> Result<Option<u8>> {
        loop {
            self.consume(self.pending().len() - self.pending().trim_ascii_start().len());
            if !self.pending().is_empty() || !self.read_more()? {
                return Ok(self.pending().first().copied());
            }
        }
    }

    /// The next line that is not blank.
    pub fn next_line(&mut self) -> Result<Option<Line<'_>>> {
        while self.skip_space()?.is_some() {
            let number = self.line;
            let Some(length) = self.line_length()? else {
                self.skip_line()?;
                return Ok(Some(Line { number, text: Err(TOO_LONG) }));
            };
            let range = self.consumed..self.consumed + length;
            self.consume(length);
            if line_text(&self.buffer[range.clone()]) != Ok("") {
                return Ok(Some(Line { number, text: line_text(&self.buffer[range]) }));
            }
        }
        Ok(None)
    }

    fn line_length(&mut self) -> Result<Option<usize>> {
        loop {
            if let Some(length) = memchr(b'\n', self.pending()) {
                return Ok(Some(length));
            }
            if !self.read_more()? {
                return Ok(self.at_end.then_some(self.pending().len()));
            }
        }
    }

    fn skip_line(&mut self) -> Result<()> {
        loop {
            if let Some(length) = self.line_length()? {
                self.consume(length);
                return Ok(());
            }
            self.consume(self.pending().len());
        }
    }

    /// Refuses the whole file.
    pub fn refuse(&self, problem: impl Display) -> Error {
        Error::Input(format!("{}: {problem}", self.name))
    }

    /// Refuses the file for a fault on one line.
    pub fn broken(&self, line: u64, problem: impl Display) -> Error {
        Error::Input(format!("{}, line {line}: {problem}", self.name))
    }

    fn unreadable(&self, cause: &io::Error) -> Error {
        let line = self.line + count_lines(self.pending());
        if self.gzipped && cause.raw_os_error().is_none() {
            let fix = "download or compress the file again";
            return self.broken(line, format!("the gzip data is damaged or cut off ({cause}); {fix}"));
        }
        self.broken(line, format!("cannot read on: {cause}"))
    }
}

pub(super) fn count_lines(text: &[u8]) -> u64 {
    memchr_iter(b'\n', text).count() as u64
}

/// Files that were joined with `cat` have byte-order marks at the start of later lines.
fn line_text(line: &[u8]) -> Result<&str, &'static str> {
    str::from_utf8(line).map(|text| text.trim_start_matches('\u{feff}').trim()).map_err(|_| NOT_UTF8)
}

fn unzipped(source: &Source) -> io::Result<(Box<dyn Read>, bool)> {
    let mut file = match source {
        Source::BuiltIn(text) => return Ok((Box::new(text.as_bytes()), false)),
        Source::File(path) => File::open(path)?,
    };
    let mut magic = Vec::new();
    Read::by_ref(&mut file).take(2).read_to_end(&mut magic)?;
    let gzipped = magic == [0x1f, 0x8b];
    let bytes = Cursor::new(magic).chain(file);
    Ok((if gzipped { Box::new(MultiGzDecoder::new(bytes)) } else { Box::new(bytes) }, gzipped))
}

/// Turns CRLF and CR into LF, so that a prompt of several lines is the same wherever it was saved.
struct UnixLineEnds<R> {
    text: R,
    after_return: bool,
}

impl<R: Read> Read for UnixLineEnds<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let length = self.text.read(buffer)?;
            if length == 0 || (!self.after_return && memchr(b'\r', &buffer[..length]).is_none()) {
                return Ok(length);
            }
            let mut kept = 0;
            for index in 0..length {
                let byte = buffer[index];
                if !(self.after_return && byte == b'\n') {
                    buffer[kept] = if byte == b'\r' { b'\n' } else { byte };
                    kept += 1;
                }
                self.after_return = byte == b'\r';
            }
            // Returning no bytes would signal the end of the file.
            if kept > 0 {
                return Ok(kept);
            }
        }
    }
}
