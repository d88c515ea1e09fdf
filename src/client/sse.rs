//! Server-sent events, split into lines here and parsed by eventsource-stream.
//!
//! That crate is quadratic in long lines and in many events per read, panics on a byte-order mark,
//! stalls on invalid UTF-8, has no size limit, and drops an unfinished last event and everything
//! that is not a known field. So it is handed one event at a time, as whole and valid lines.

use std::convert::Infallible;

use bytes::{Buf, Bytes};
use eventsource_stream::{Event, Eventsource};
use futures_util::{FutureExt, StreamExt, stream};

use super::failure::{FailureKind, RequestError};

/// Far above the longest real event, which lists the token ids of a million-token prompt.
const MAX_EVENT_BYTES: usize = 16 << 20;
/// Counted for each line besides its bytes, or an event of very many empty lines would pass the limit unseen.
const LINE_COST: usize = size_of::<Bytes>();
const BOM: &[u8] = b"\xef\xbb\xbf";

#[derive(Default)]
pub(super) struct SseDecoder {
    unread: Bytes,
    /// The start of a line whose end has not arrived.
    partial: Vec<u8>,
    /// A line feed that comes next belongs to the line that this carriage return ended.
    after_carriage_return: bool,
    past_first_line: bool,
    /// The lines of the event that is not complete yet, each ending in one line feed.
    lines: Vec<Bytes>,
    /// The event's last comment line, without its colon.
    comment: Option<Bytes>,
    event_bytes: usize,
    non_sse: Vec<u8>,
}

impl SseDecoder {
    /// All events of the earlier read must have been taken.
    pub fn feed(&mut self, read: Bytes) {
        self.unread = read;
    }

    /// Ends the last line and the last event.
    pub fn close(&mut self) {
        // A last line that was cut inside a character is a truncated stream, not a malformed one.
        self.partial = String::from_utf8_lossy(&self.partial).into_owned().into_bytes();
        self.feed(Bytes::from_static(b"\n\n\n"));
    }

    /// What is unread, if an event may start right there. The caller may take whole events off it.
    pub fn between_events(&mut self) -> Option<&mut Bytes> {
        let is_inside_event = !self.lines.is_empty()
            || self.comment.is_some()
            || !self.partial.is_empty()
            || self.after_carriage_return;
        if is_inside_event { None } else { Some(&mut self.unread) }
    }

    /// `None` once the read is used up.
    pub fn next_event(&mut self) -> Result<Option<Event>, RequestError> {
        while let Some(line) = self.take_line() {
            let ends_event = self.push_line(line)?;
            self.check_size()?;
            if ends_event && let Some(event) = self.parse_lines()? {
                return Ok(Some(event));
            }
        }
        self.check_size()?;
        Ok(None)
    }

    /// The lines that were no part of any event, joined by spaces.
    pub fn take_non_sse(&mut self) -> String {
        String::from_utf8_lossy(&std::mem::take(&mut self.non_sse)).into_owned()
    }

    /// The next whole line of what was read, ending in one line feed.
    fn take_line(&mut self) -> Option<Bytes> {
        if self.after_carriage_return && !self.unread.is_empty() {
            self.after_carriage_return = false;
            if self.unread[0] == b'\n' {
                self.unread.advance(1);
            }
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
        self.partial.push(b'\n');
        Some(std::mem::take(&mut self.partial).into())
    }

    /// Tells whether the line ends an event.
    fn push_line(&mut self, mut line: Bytes) -> Result<bool, RequestError> {
        if !self.past_first_line && line.starts_with(BOM) {
            line.advance(BOM.len());
        }
        self.past_first_line = true;
        // Older llama-server builds report errors in a field of their own.
        if let Some(error) = line.strip_prefix(b"error:") {
            self.lines = vec![Bytes::from_static(b"event:error\n")];
            self.push_line([b"data:", error].concat().into())?;
            return Ok(true);
        }
        let starts_with_any = |fields: &[&str]| fields.iter().any(|field| line.starts_with(field.as_bytes()));
        if starts_with_any(&["data:", "event:"]) {
            str::from_utf8(&line).map_err(|_| FailureKind::Malformed.error("an event is not valid UTF-8"))?;
            self.event_bytes += line.len() + LINE_COST;
            self.lines.push(line);
            return Ok(false);
        }
        if line.starts_with(b":") {
            self.comment = Some(line.slice(1..));
        } else if !starts_with_any(&["\n", "id:", "retry:"]) {
            self.non_sse.extend_from_slice(&line[..line.len() - 1]);
            self.non_sse.push(b' ');
        }
        Ok(line.len() == 1)
    }

    fn check_size(&self) -> Result<(), RequestError> {
        if self.event_bytes + self.partial.len() + self.non_sse.len() > MAX_EVENT_BYTES {
            return Err(FailureKind::Malformed
                .error(format!("an event ran past the limit of {} MiB", MAX_EVENT_BYTES >> 20)));
        }
        Ok(())
    }

    fn parse_lines(&mut self) -> Result<Option<Event>, RequestError> {
        self.event_bytes = 0;
        let comment = self.comment.take().unwrap_or_default();
        if let [line] = self.lines.as_slice()
            && let Some(event) = data_event(line)
        {
            self.lines.clear();
            return Ok(Some(event));
        }
        let is_error = self.lines.iter().any(|line| names_error(line));
        let lines = self.lines.drain(..).chain([Bytes::from_static(b"\n")]).map(Ok::<_, Infallible>);
        let event = stream::iter(lines).eventsource().next().now_or_never().flatten();
        let event = event
            .transpose()
            .map_err(|error| FailureKind::Malformed.error(format!("not server-sent events: {error}")))?;
        // The standard drops an event without data, but older Dynamo reports an error so, its text in a comment.
        Ok(event.or_else(|| is_error.then(|| event_named("error", &comment))))
    }
}

/// The usual event is one `data` line. The crate goes through a line by characters, which is slow for one that
/// echoes a prompt's ids.
fn data_event(line: &[u8]) -> Option<Event> {
    let data = line.strip_prefix(b"data:")?.strip_suffix(b"\n")?;
    Some(event_named("message", data.strip_prefix(b" ").unwrap_or(data)))
}

fn names_error(line: &[u8]) -> bool {
    line.strip_prefix(b"event:").is_some_and(|name| name.trim_ascii() == b"error")
}

fn event_named(name: &str, data: &[u8]) -> Event {
    let data = str::from_utf8(data).unwrap_or_default().to_owned();
    Event { event: name.to_owned(), data, ..Event::default() }
}
