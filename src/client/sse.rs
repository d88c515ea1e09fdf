//! The guard in front of eventsource-stream.
//!
//! That crate is quadratic in long lines and in many events per read, panics on a byte-order mark,
//! stalls on invalid UTF-8, has no size limit, and drops an unfinished last event and everything
//! that is not a known field. So it is handed only whole, valid lines, one at a time.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use futures_util::{Stream, StreamExt};

/// Far above the longest real event, which lists the token ids of a million-token prompt.
pub(super) const MAX_EVENT_BYTES: usize = 16 << 20;
/// The name of the event that carries, at the end, whatever was not server-sent events.
pub(super) const STRAY: &str = "stray-text";

const BOM: &[u8] = b"\xef\xbb\xbf";
const BLANK_LINE: Bytes = Bytes::from_static(b"\n");

#[derive(Debug, PartialEq)]
pub(super) enum Broken<E> {
    Transport(E),
    TooLong,
    NotUtf8,
}

pub(super) struct Guard<S> {
    reads: S,
    unread: Bytes,
    /// The start of a line whose end has not arrived.
    partial: Vec<u8>,
    /// A line feed that comes next belongs to the line that this carriage return ended.
    after_carriage_return: bool,
    past_first_line: bool,
    event_bytes: usize,
    stray: Vec<u8>,
    /// Once the reads have ended, the lines still to hand over, last first.
    closing: Option<Vec<Bytes>>,
}

impl<S> Guard<S> {
    pub fn new(reads: S) -> Self {
        Self {
            reads,
            unread: Bytes::new(),
            partial: Vec::new(),
            after_carriage_return: false,
            past_first_line: false,
            event_bytes: 0,
            stray: Vec::new(),
            closing: None,
        }
    }

    /// The next whole line of what was read, ending in one line feed.
    fn take_line(&mut self) -> Option<Bytes> {
        if !self.unread.is_empty()
            && std::mem::take(&mut self.after_carriage_return)
            && self.unread[0] == b'\n'
        {
            self.unread.advance(1);
        }
        let Some(end) = memchr::memchr2(b'\n', b'\r', &self.unread) else {
            self.partial.extend_from_slice(&std::mem::take(&mut self.unread));
            return None;
        };
        let line = self.unread.split_to(end + 1);
        self.after_carriage_return = line[end] == b'\r';
        if self.partial.is_empty() && !self.after_carriage_return {
            return Some(line);
        }
        self.partial.extend_from_slice(&line[..end]);
        Some(self.take_partial())
    }

    fn take_partial(&mut self) -> Bytes {
        self.partial.push(b'\n');
        std::mem::take(&mut self.partial).into()
    }

    /// What to hand over for this line, if anything.
    fn admit<E>(&mut self, mut line: Bytes) -> Result<Option<Bytes>, Broken<E>> {
        if !std::mem::replace(&mut self.past_first_line, true) && line.starts_with(BOM) {
            line.advance(BOM.len());
        }
        if line.len() == 1 {
            self.event_bytes = 0;
            return Ok(Some(line));
        }
        if line.starts_with(b"data:") || line.starts_with(b"event:") {
            self.event_bytes += line.len();
        } else if let Some(error) = line.strip_prefix(b"error:") {
            // Older llama-server builds report errors in a field of their own.
            line = [b"\nevent:error\ndata:", error, b"\n"].concat().into();
        } else {
            if ![&b":"[..], b"id:", b"retry:"].iter().any(|field| line.starts_with(field)) {
                self.stray.extend_from_slice(&line[..line.len() - 1]);
                self.stray.push(b' ');
            }
            return if self.stray.len() > MAX_EVENT_BYTES { Err(Broken::TooLong) } else { Ok(None) };
        }
        if self.event_bytes > MAX_EVENT_BYTES {
            return Err(Broken::TooLong);
        }
        if !line.is_ascii() && str::from_utf8(&line).is_err() {
            return Err(Broken::NotUtf8);
        }
        Ok(Some(line))
    }

    fn close<E>(&mut self) -> Result<(), Broken<E>> {
        // A last line that was cut inside a character is a truncated stream, not a malformed one.
        self.partial = String::from_utf8_lossy(&self.partial).into_owned().into_bytes();
        let last_line = self.take_partial();
        let last_line = self.admit(last_line)?;
        let stray = (!self.stray.is_empty())
            .then(|| format!("event:{STRAY}\ndata:{}\n\n", String::from_utf8_lossy(&self.stray)).into());
        self.closing = Some([stray, Some(BLANK_LINE), last_line].into_iter().flatten().collect());
        Ok(())
    }
}

impl<S: Stream<Item = Result<Bytes, E>> + Unpin, E> Stream for Guard<S> {
    type Item = Result<Bytes, Broken<E>>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        loop {
            if let Some(lines) = &mut self.closing {
                return Poll::Ready(lines.pop().map(Ok));
            }
            while let Some(line) = self.take_line() {
                if let Some(line) = self.admit(line)? {
                    return Poll::Ready(Some(Ok(line)));
                }
            }
            if self.partial.len() > MAX_EVENT_BYTES {
                return Poll::Ready(Some(Err(Broken::TooLong)));
            }
            match ready!(self.reads.poll_next_unpin(context)) {
                Some(read) => self.unread = read.map_err(Broken::Transport)?,
                None => self.close()?,
            }
        }
    }
}
