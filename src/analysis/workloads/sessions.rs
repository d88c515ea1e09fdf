//! Whole sessions: how they ended, how long they and their steps took, and TTFT against the length of the context.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};

use super::sharing::SharingTally;
use crate::analysis::diagnostics::failure_kind;
use crate::analysis::stats::ratio;
use crate::analysis::timing::latencies;
use crate::analysis::{Distribution, Latencies, Timing};
use crate::base::clock::seconds;
use crate::model::record::{Outcome, Record, SessionEnd};

const MIN_BUCKET_TOKENS: u64 = 256;
/// A cache keeps whole blocks, and a template may write the end of a prompt differently once it is history.
const MIN_LOST_TOKENS: u64 = 64;
const MIN_LOST_SHARE: f64 = 0.05;

/// Each of `started` is exactly one of `finished`, `context_full`, `failed` and `unfinished`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Sessions {
    /// Those with a measured request, also if they began midway.
    pub started: u64,
    pub finished: u64,
    /// Those that ended because their next turn would not fit the context, or that the server refused for that.
    pub context_full: u64,
    pub failed: u64,
    /// Those that were still going when the point ended.
    pub unfinished: u64,
    /// From the reply before until the end of this one: the pause and the request.
    pub step_ms: Option<Distribution>,
    /// From the first send to the last end, of those that were played from their first turn to their end
    /// and began before any that did not end. Absent unless they are at least half of those with a first turn.
    pub duration_s: Option<Distribution>,
    /// The `ok` later turns whose history the server could have had cached.
    pub cacheable_steps: u64,
    /// Those of them that had to read a part of it again. Absent if the replies do not tell.
    pub cache_misses: Option<u64>,
    /// By rising length.
    pub by_context: Vec<ContextRange>,
}

/// The `ok` requests with output whose prompts were about equally long.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ContextRange {
    /// A power of two, or one and a half times one. The range starts behind the next lower such number.
    pub up_to_tokens: u64,
    pub requests: u64,
    pub mean_input_tokens: f64,
    pub intended_hit_rate: Option<f64>,
    /// By the replies' own counts.
    pub hit_rate: Option<f64>,
    #[serde(flatten)]
    pub latencies: Latencies,
}

#[derive(Default)]
pub(super) struct SessionTally {
    sessions: HashMap<String, SessionSoFar>,
    steps_ms: Vec<f64>,
    cacheable_steps: u64,
    cache_misses: u64,
    reports_cached_tokens: bool,
    by_context: BTreeMap<u64, (SharingTally, Vec<Timing>)>,
}

struct SessionSoFar {
    first_send_us: u64,
    last_end_us: u64,
    has_first_turn: bool,
    end: Option<SessionEnd>,
    has_failed: bool,
    /// A subagent that follows the last turn may still be cut off.
    is_cut_off: bool,
}

impl SessionTally {
    pub fn add(&mut self, record: &Record, timing: Option<Timing>) {
        let Some(id) = &record.session else { return };
        let (first_send_us, last_end_us) = (record.sent_us, record.end_us);
        let new = SessionSoFar {
            first_send_us,
            last_end_us,
            has_first_turn: false,
            end: None,
            has_failed: false,
            is_cut_off: false,
        };
        self.sessions.entry(id.clone()).or_insert(new).add(record);
        if record.outcome != Outcome::Ok {
            return;
        }
        if let Some(pause_us) = record.pause_us {
            self.steps_ms
                .push(pause_us.saturating_add(record.end_us.saturating_sub(record.sent_us)) as f64 / 1e3);
        }
        self.add_cache_use(record);
        if let (Some(timing), Some(tokens)) = (timing, record.input_tokens) {
            let (prompts, timings) = self.by_context.entry(bucket_end(tokens)).or_default();
            prompts.add(record);
            timings.push(timing);
        }
    }

    fn add_cache_use(&mut self, record: &Record) {
        // Some engines leave the count out when it is zero.
        let cached = record.reported().cached_tokens;
        self.reports_cached_tokens |= cached.is_some();
        let reusable = record.reusable_tokens.unwrap_or(0);
        if record.turn <= Some(1) || reusable <= MIN_LOST_TOKENS {
            return;
        }
        let lost = reusable.saturating_sub(cached.unwrap_or(0));
        self.cacheable_steps += 1;
        self.cache_misses +=
            u64::from(lost > MIN_LOST_TOKENS && lost as f64 > MIN_LOST_SHARE * reusable as f64);
    }

    /// Absent for records that name no session.
    pub fn summary(&self) -> Option<Sessions> {
        if self.sessions.is_empty() {
            return None;
        }
        let mut summary = Sessions {
            started: self.sessions.len() as u64,
            step_ms: Distribution::of(self.steps_ms.iter().copied()),
            duration_s: self.duration_s(),
            cacheable_steps: self.cacheable_steps,
            cache_misses: (self.reports_cached_tokens && self.cacheable_steps > 0)
                .then_some(self.cache_misses),
            by_context: self
                .by_context
                .iter()
                .map(|(&end, (prompts, timings))| range(end, prompts, timings))
                .collect(),
            ..Sessions::default()
        };
        for session in self.sessions.values() {
            *match session.end() {
                Some(SessionEnd::ContextFull) => &mut summary.context_full,
                _ if session.has_failed => &mut summary.failed,
                Some(SessionEnd::LastTurn) => &mut summary.finished,
                None => &mut summary.unfinished,
            } += 1;
        }
        Some(summary)
    }

    /// Of those that began late only the short ones have ended, so none counts from the first that has not.
    fn duration_s(&self) -> Option<Distribution> {
        let whole = || self.sessions.values().filter(|session| session.has_first_turn && !session.has_failed);
        let unfinished = whole().filter(|session| session.end().is_none());
        let before_us = unfinished.map(|session| session.first_send_us).min().unwrap_or(u64::MAX);
        let mut durations_us: Vec<u64> = whole()
            .filter(|session| session.first_send_us < before_us)
            .map(|session| session.last_end_us.saturating_sub(session.first_send_us))
            .collect();
        // A few that end before any long one begins are short by their selection.
        if 2 * durations_us.len() < whole().count() {
            return None;
        }
        // A map's order is not the same twice, and a sum depends on it.
        durations_us.sort_unstable();
        Distribution::of(durations_us.into_iter().map(seconds))
    }
}

impl SessionSoFar {
    fn end(&self) -> Option<SessionEnd> {
        self.end.filter(|_| !self.is_cut_off)
    }

    fn add(&mut self, record: &Record) {
        self.first_send_us = self.first_send_us.min(record.sent_us);
        self.last_end_us = self.last_end_us.max(record.end_us);
        self.is_cut_off |= record.outcome == Outcome::CutOff;
        self.has_failed |= record.outcome == Outcome::Failed;
        if record.subagent {
            return;
        }
        self.has_first_turn |= record.turn == Some(1);
        let was_too_long =
            record.failure.as_ref().is_some_and(|failure| failure.kind == failure_kind::CONTEXT_OVERFLOW);
        let refusal = (was_too_long && record.turn > Some(1)).then_some(SessionEnd::ContextFull);
        self.end = self.end.or(record.session_end).or(refusal);
    }
}

fn bucket_end(tokens: u64) -> u64 {
    let power = tokens.clamp(MIN_BUCKET_TOKENS, u32::MAX.into()).next_power_of_two();
    let halfway = power / 4 * 3;
    if power > MIN_BUCKET_TOKENS && tokens <= halfway { halfway } else { power }
}

fn range(up_to_tokens: u64, prompts: &SharingTally, timings: &[Timing]) -> ContextRange {
    ContextRange {
        up_to_tokens,
        requests: timings.len() as u64,
        mean_input_tokens: prompts.input_tokens / timings.len() as f64,
        intended_hit_rate: ratio(prompts.reusable_tokens, prompts.input_tokens),
        hit_rate: prompts.hit_rate(),
        latencies: latencies(timings.iter()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each session is its start in seconds, and its end if it finished.
    fn mean_duration_s(sessions: &[(u64, Option<u64>)]) -> Option<f64> {
        let mut tally = SessionTally::default();
        for &(from_s, to_s) in sessions {
            let record = Record {
                session: Some(from_s.to_string()),
                turn: Some(1),
                outcome: Outcome::Ok,
                sent_us: from_s * 1_000_000,
                end_us: to_s.unwrap_or(from_s) * 1_000_000,
                session_end: to_s.map(|_| SessionEnd::LastTurn),
                ..Record::default()
            };
            tally.add(&record, None);
        }
        Some(tally.duration_s()?.mean)
    }

    #[test]
    fn sessions_that_ended_only_for_being_short_are_not_timed() {
        assert_eq!(mean_duration_s(&[(0, Some(10)), (1, Some(21)), (20, None), (22, Some(23))]), Some(15.0));
        assert_eq!(mean_duration_s(&[(0, Some(2)), (1, None), (2, Some(4))]), None);
    }
}
