//! Reads a source's text through a bounded buffer: unzipped, in UTF-8, with `\n` for every line end.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Cursor, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use memchr::{memchr, memchr_iter};

use super::skipped::SkipReason;
use super::source::SourceFile;
use crate::base::error::{Error, Result};

/// Room for a prompt of millions of tokens, yet a quote that never closes cannot fill the memory.
pub(super) const MAX_ROW_BYTES: usize = 16 << 20;
pub(super) const TOO_LONG: SkipReason = "longer than 16 MiB";
pub(super) const NOT_UTF8: SkipReason = "not UTF-8 text; save the file as UTF-8";
/// The size of the first read, from which the format is recognised, and the usual size of later ones.
pub(super) const READ_BYTES: usize = 256 << 10;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

pub(super) struct TextReader {
    name: String,
    text: Box<dyn Read>,
    gzipped: bool,
    buffer: Vec<u8>,
    /// The offset in `buffer` at which the pending text starts.
    consumed: usize,
    line: u64,
    at_end: bool,
}

pub(super) struct TextLine<'a> {
    pub number: u64,
    /// Trimmed and never empty; or why the line cannot be read.
    pub text: Result<&'a str, SkipReason>,
}

impl TextReader {
    /// Opens `source` and reads its start. It never seeks, so that pipes work.
    pub fn open(source: &SourceFile) -> Result<Self> {
        let name = source.name();
        let (bytes, gzipped) =
            unzipped(source).map_err(|cause| Error::Input(format!("cannot read {name}: {cause}")))?;
        let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes);
        let text = Box::new(UnixLineEnds { text, after_return: false });
        let mut reader =
            Self { name, text, gzipped, buffer: Vec::new(), consumed: 0, line: 1, at_end: false };
        reader.read_more()?;
        Ok(reader)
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

    /// Adds to the pending text. Returns false, without reading, if the end was already reached or the text
    /// is over [`MAX_ROW_BYTES`]. It doubles the text, so that parsing a long row afresh stays linear.
    pub fn read_more(&mut self) -> Result<bool> {
        let pending = self.pending().len();
        if self.at_end || pending > MAX_ROW_BYTES {
            return Ok(false);
        }
        self.buffer.drain(..self.consumed);
        self.consumed = 0;
        let wanted = pending.max(READ_BYTES).min(MAX_ROW_BYTES + 1 - pending);
        match self.text.by_ref().take(wanted as u64).read_to_end(&mut self.buffer) {
            Ok(length) => self.at_end = length < wanted,
            Err(cause) => return Err(self.read_error(&cause)),
        }
        Ok(true)
    }

    /// Moves to the next byte that is not white space, and returns it without consuming it.
    pub fn skip_space(&mut self) -> Result<Option<u8>> {
        loop {
            self.consume(self.pending().len() - self.pending().trim_ascii_start().len());
            if let Some(&byte) = self.pending().first() {
                return Ok(Some(byte));
            }
            if !self.read_more()? {
                return Ok(None);
            }
        }
    }

    /// The next line that is not blank.
    pub fn next_line(&mut self) -> Result<Option<TextLine<'_>>> {
        while self.skip_space()?.is_some() {
            let number = self.line;
            let Some(length) = self.line_length()? else {
                self.skip_line()?;
                return Ok(Some(TextLine { number, text: Err(TOO_LONG) }));
            };
            let range = self.consumed..self.consumed + length;
            self.consume(length);
            if line_text(&self.buffer[range.clone()]) != Ok("") {
                return Ok(Some(TextLine { number, text: line_text(&self.buffer[range]) }));
            }
        }
        Ok(None)
    }

    /// The length of the first pending line, or `None` if it is over [`MAX_ROW_BYTES`].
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

    /// An error about the whole file.
    pub fn error(&self, problem: impl Display) -> Error {
        Error::Input(format!("{}: {problem}", self.name))
    }

    /// An error that refuses the file for a problem on one line.
    pub fn error_on_line(&self, line: u64, problem: impl Display) -> Error {
        Error::Input(format!("{}, line {line}: {problem}", self.name))
    }

    fn read_error(&self, cause: &io::Error) -> Error {
        let line = self.line + count_lines(self.pending());
        if self.gzipped && cause.raw_os_error().is_none() {
            let fix = "download or compress the file again";
            return self.error_on_line(line, format!("the gzip data is damaged or cut off ({cause}); {fix}"));
        }
        self.error_on_line(line, format!("cannot read on: {cause}"))
    }
}

pub(super) fn count_lines(text: &[u8]) -> u64 {
    memchr_iter(b'\n', text).count() as u64
}

/// Files that were joined with `cat` have byte-order marks at the start of later lines.
fn line_text(line: &[u8]) -> Result<&str, SkipReason> {
    str::from_utf8(line).map(|text| text.trim_start_matches('\u{feff}').trim()).map_err(|_| NOT_UTF8)
}

/// The source's bytes, and whether they were gzipped.
fn unzipped(source: &SourceFile) -> io::Result<(Box<dyn Read>, bool)> {
    let mut file = match source {
        SourceFile::BuiltIn(text) => return Ok((Box::new(text.as_bytes()), false)),
        SourceFile::OnDisk(path) => File::open(path)?,
    };
    let mut magic = Vec::new();
    Read::by_ref(&mut file).take(2).read_to_end(&mut magic)?;
    let gzipped = magic == GZIP_MAGIC;
    let bytes = Cursor::new(magic).chain(file);
    let bytes: Box<dyn Read> = if gzipped { Box::new(MultiGzDecoder::new(bytes)) } else { Box::new(bytes) };
    Ok((bytes, gzipped))
}

/// Turns CRLF and CR into LF, so that a prompt of several lines is the same wherever it was saved.
struct UnixLineEnds<R> {
    text: R,
    /// The last byte was a CR, whose LF may come only with the next read.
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

#[cfg(test)]
mod tests {
    use crate::dataset::test_support::{ALL, assert_refused, gzipped, select};

    #[test]
    fn damaged_gzip_is_refused() {
        let mut bytes = gzipped("one\ntwo\n");
        assert_refused(
            select(&bytes[..bytes.len() - 4], &ALL),
            "line 3: the gzip data is damaged or cut off",
        );
        let checksum = bytes.len() - 8;
        bytes[checksum] ^= 1;
        assert_refused(select(bytes, &ALL), "the gzip data is damaged");
    }
}
