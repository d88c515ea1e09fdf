//! An agent's transcript as steps: each recorded reply, and the tool results or the words that followed it.

use std::sync::Arc;

use super::RecordedConversation;
use crate::dataset::fields::RowFields;
use crate::dataset::trace::TimeUnit;
use crate::dataset::{DELAY_FIELD, LaterTurn, RecordedStep, TurnInput, row_request};
use crate::model::record::UnusedKind;
use crate::protocol::{Message, Role};

#[derive(Clone, Copy, Default)]
pub(super) struct MessageTime {
    /// After the reply before it.
    delay_s: Option<f64>,
    /// When it was logged.
    at_s: Option<f64>,
    /// Whether it has a time in any form.
    is_stamped: bool,
}

impl MessageTime {
    pub fn of(message: &RowFields<'_>) -> Self {
        // MLPerf's name.
        let in_seconds =
            || message.take_text(&["delay_seconds"])?.parse().ok().filter(|&seconds: &f64| seconds >= 0.0);
        let stamp = message.take_text(&["timestamp", "created_at", "created"]);
        Self {
            delay_s: row_request::delay_s(message).or_else(in_seconds),
            at_s: stamp.as_deref().and_then(unix_seconds),
            is_stamped: stamp.is_some(),
        }
    }
}

/// From a date and time, or a count from 1970 in any unit.
fn unix_seconds(text: &str) -> Option<f64> {
    if let Ok(count) = text.parse::<f64>() {
        return Some(count * TimeUnit::of_unix_time(count)?.seconds());
    }
    // Only differences are used, so a time without a zone can be taken for UTC.
    let time: jiff::Timestamp = text.parse().or_else(|_| format!("{text}Z").parse()).ok()?;
    Some(time.as_duration().as_secs_f64())
}

/// `messages` end with one that a model would answer, and `times` has one for each.
pub(super) fn conversation(
    messages: Vec<Message>,
    times: &[MessageTime],
    row: &RowFields<'_>,
) -> RecordedConversation {
    let is_reply = |message: &Message| message.role == Role::Assistant;
    let first_by_user = messages.iter().position(|message| message.role == Role::User).unwrap_or(0);
    let opening_length =
        first_by_user + messages[first_by_user..].iter().take_while(|one| !is_reply(one)).count();
    let mut timed = messages.into_iter().zip(times.iter().copied()).peekable();
    let opening = timed.by_ref().take(opening_length).map(|(message, _)| message).collect();
    let mut later_turns = Vec::new();
    while let Some((mut reply, mut reply_time)) = timed.next() {
        // Some logs have a line for each part of a reply.
        while let Some((more, time)) = timed.next_if(|(message, _)| is_reply(message)) {
            reply.parts.extend(more.parts);
            reply_time = time;
        }
        let (inputs, input_times): (Vec<_>, Vec<_>) =
            std::iter::from_fn(|| timed.next_if(|(message, _)| !is_reply(message))).unzip();
        let pause_s = pause_s(reply_time, &input_times);
        if pause_s.is_some() {
            row.note_sent(DELAY_FIELD);
        } else if input_times.iter().any(|time| time.is_stamped) {
            row.note_unused("a timestamp that gives no wait".to_owned(), UnusedKind::Time);
        }
        let input = TurnInput::Recorded(Arc::new(RecordedStep { reply, inputs }));
        later_turns.push(LaterTurn { input, pause_s, reply_tokens: None });
    }
    RecordedConversation { opening, later_turns, ..RecordedConversation::default() }
}

/// The next request waits for the slowest of its tools.
fn pause_s(reply: MessageTime, inputs: &[MessageTime]) -> Option<f64> {
    let after_reply =
        |input: &MessageTime| input.delay_s.or_else(|| Some((input.at_s? - reply.at_s?).max(0.0)));
    inputs.iter().filter_map(after_reply).reduce(f64::max)
}
