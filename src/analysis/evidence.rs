//! What the findings need to know about a point beyond its figures.

use std::collections::{BTreeMap, BTreeSet};

use super::outline::Outline;
use super::silence::Silence;
use super::stats::{percentile, sorted};
use super::timing::Timing;
use crate::analysis::suspects;
use crate::base::clock::seconds;
use crate::model::plan::Load;
use crate::model::record::{CountSource, Outcome, Record, RunInfo};

/// A shorter reply says nothing about how the server streams.
const MIN_STREAM_TOKENS: u64 = 8;
/// Kinds are an open set, so a damaged archive could hold any number of them.
const MAX_KINDS: usize = 100;

#[derive(Debug, Default)]
pub(super) struct Evidence {
    pub failures: Kinds,
    pub harmony: Kinds,
    /// The same errors by [`harmony_cause`].
    pub harmony_causes: Kinds,
    pub suspects: Kinds,
    /// Resets on a reused connection before any response byte.
    pub stale_connections: u64,
    /// When connections were refused, to a tenth of a second.
    pub unreachable_us: BTreeSet<u64>,
    pub longest_cut_off_us: u64,

    pub estimated_tokens: u64,
    pub estimated_ok: u64,
    pub estimated_by: Option<CountSource>,

    /// Of `ok` requests whose prompt the server counted otherwise than was asked.
    pub inputs_off: Deviations,
    pub outputs_short: Deviations,
    pub outputs_over: Deviations,
    pub without_answer: u64,
    /// Cached prompt tokens that the chat template does not explain.
    pub cached_tokens: u64,
    /// Those that were meant to be. Of two requests that race, either may get the hit, so only the totals compare.
    pub reusable_tokens: u64,
    pub all_cached_tokens: u64,
    pub reports_cached_tokens: bool,
    /// The token limits of the requests that failed or were cut off.
    pub unfinished_budget: u64,

    /// From the first send until no more were started.
    pub sending_s: f64,
    pub silence: Silence,

    /// The time from last output to end, over `ok` requests.
    pub trailer_us: u128,
    pub long_replies: u64,
    pub buffered_replies: u64,
    /// Of the long replies that were not buffered.
    pub streamed_tokens: u64,
    pub streamed_chunks: u64,

    /// The least that a prompt of mean length can have waited for its first token.
    pub unqueued_ttft_ms: Option<f64>,
    /// How many replies were streaming at once, but for the busiest 5% of the time.
    pub most_generating: usize,
    /// After the first wave, the share of requests that were sent right behind another.
    pub bunched_share: Option<f64>,

    /// In an open loop, the medians of the first and of the last third of the requests.
    pub first_and_last_e2e_ms: Option<(f64, f64)>,

    /// By the power of two of a prompt's length: the least TTFT for each of its tokens, in milliseconds.
    quickest_reading: BTreeMap<u32, f64>,
    mean_input_tokens: f64,
    most_input_tokens: u64,
    template_tokens: Option<u64>,
}

/// A count and a first example for each kind.
#[derive(Debug, Default)]
pub(super) struct Kinds(pub BTreeMap<String, (u64, Option<String>)>);

impl Kinds {
    fn add(&mut self, kind: &str, example: impl FnOnce() -> Option<String>) {
        let kind = if self.0.len() < MAX_KINDS || self.0.contains_key(kind) { kind } else { "other" };
        let (count, first) = self.0.entry(kind.to_owned()).or_default();
        *count += 1;
        if first.is_none() {
            *first = example();
        }
    }

    pub fn counts(&self) -> BTreeMap<String, u64> {
        self.0.iter().map(|(kind, (count, _))| (kind.clone(), *count)).collect()
    }
}

/// Requests that were not as long as was asked.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Deviations {
    pub requests: u64,
    pub asked: f64,
    pub found: f64,
    /// The sum of the differences, whichever their sign.
    pub distance: f64,
}

impl Deviations {
    fn add(&mut self, asked: u32, found: u64) {
        self.requests += 1;
        self.asked += f64::from(asked);
        self.found += found as f64;
        self.distance += found.abs_diff(asked.into()) as f64;
    }
}

impl Evidence {
    pub fn new(outline: &Outline, run: &RunInfo) -> Self {
        Self {
            mean_input_tokens: outline.ok_input_tokens as f64 / outline.ok.max(1) as f64,
            sending_s: outline.sending_span().map_or(0.0, |span| seconds(span.length_us())),
            silence: outline
                .sending_span()
                .map(|span| Silence::during(span, run.plan.has_pauses()))
                .unwrap_or_default(),
            template_tokens: run.server.preflight_input_tokens,
            ..Self::default()
        }
    }

    /// `delivered` tells whether the record's tokens count.
    pub fn add(&mut self, record: &Record, timing: Option<Timing>, delivered: bool) {
        if delivered && record.counts_from != Some(CountSource::Usage) {
            self.estimated_tokens = self.estimated_tokens.saturating_add(record.output_tokens.unwrap_or(0));
            self.estimated_ok += u64::from(record.outcome == Outcome::Ok);
            self.estimated_by = record.counts_from;
        }
        record
            .chunk_after_us
            .iter()
            .for_each(|&after_us| self.silence.hear(record.sent_us.saturating_add(after_us)));
        self.silence.expect(record.sent_us, record.end_us);
        if record.outcome != Outcome::Ok {
            self.unfinished_budget += u64::from(record.max_tokens);
        }
        match record.outcome {
            Outcome::Ok => self.add_ok(record, timing),
            Outcome::CutOff => {
                self.longest_cut_off_us =
                    self.longest_cut_off_us.max(record.end_us.saturating_sub(record.sent_us));
            }
            Outcome::Failed => self.add_failed(record),
        }
    }

    fn add_failed(&mut self, record: &Record) {
        let Some(failure) = &record.failure else { return self.failures.add("other", || None) };
        let message = || Some(failure.message.clone());
        self.failures.add(&failure.kind, message);
        if let Some(which) = &failure.harmony {
            self.harmony.add(which, message);
            self.harmony_causes.add(harmony_cause(&failure.message), message);
        }
        if failure.kind == "connect" {
            self.unreachable_us.insert(record.end_us - record.end_us % 100_000);
        }
        let unanswered_on_old_socket = record.connected_us.is_none() && record.headers_us.is_none();
        self.stale_connections += u64::from(failure.kind == "reset" && unanswered_on_old_socket);
    }

    fn add_ok(&mut self, record: &Record, timing: Option<Timing>) {
        for kind in &record.suspects {
            let parts = record.text.iter().flat_map(|text| [&text.answer, &text.reasoning]);
            self.suspects.add(kind, || {
                parts.into_iter().find_map(|part| suspects::from_corruption(part)).map(str::to_owned)
            });
        }
        let reported = record.reported();
        if let (Some(asked), Some(found)) = (record.asked_input_tokens, reported.input_tokens)
            && u64::from(asked) != found
        {
            self.inputs_off.add(asked, found);
        }
        let estimate = record.output_tokens.unwrap_or(0);
        match reported.output_tokens {
            Some(found) if found > record.max_tokens.into() => {
                self.outputs_over.add(record.max_tokens, found)
            }
            Some(found) if found < record.max_tokens.into() => {
                self.outputs_short.add(record.max_tokens, found)
            }
            // An estimate is too rough to compare, but a reply that stopped by itself is short.
            None if record.finish_reason.as_deref() == Some("stop")
                && estimate < record.max_tokens.into() =>
            {
                self.outputs_short.add(record.max_tokens, estimate);
            }
            _ => {}
        }
        self.most_input_tokens = self.most_input_tokens.max(record.input_tokens.unwrap_or(0));
        self.reports_cached_tokens |= reported.cached_tokens.is_some();
        self.all_cached_tokens = self.all_cached_tokens.saturating_add(reported.cached_tokens.unwrap_or(0));
        // A later turn may have all of its history cached, the reply too.
        if record.turn.unwrap_or(1) == 1 {
            let beyond_template =
                reported.cached_tokens.unwrap_or(0).saturating_sub(self.template_tokens.unwrap_or(0));
            self.cached_tokens = self.cached_tokens.saturating_add(beyond_template);
            self.reusable_tokens = self.reusable_tokens.saturating_add(record.reusable_tokens.unwrap_or(0));
        }
        let reasoned = record.streamed_reasoning() || record.hidden_reasoning_tokens() > 0;
        self.without_answer +=
            u64::from(reasoned && timing.is_none_or(|timing| timing.answer_ms().is_none()));
        if let Some(timing) = timing {
            self.add_stream(record, timing);
        }
    }

    fn add_stream(&mut self, record: &Record, timing: Timing) {
        self.trailer_us +=
            u128::from(record.end_us.saturating_sub(record.sent_us).saturating_sub(timing.e2e_us));
        // At worst, reading a prompt takes time in proportion to its uncached length.
        let uncached =
            record.input_tokens.unwrap_or(0).saturating_sub(record.reported().cached_tokens.unwrap_or(0));
        let scaled_ms = timing.ttft_ms() * (self.mean_input_tokens / uncached.max(1) as f64).max(1.0);
        self.unqueued_ttft_ms = Some(self.unqueued_ttft_ms.map_or(scaled_ms, |least| least.min(scaled_ms)));

        let per_token_ms = timing.ttft_ms() / uncached.max(1) as f64;
        self.quickest_reading
            .entry(uncached.max(1).ilog2())
            .and_modify(|least| *least = least.min(per_token_ms))
            .or_insert(per_token_ms);

        // Tokens that were dropped would pass for large chunks.
        let tokens =
            record.streamed_tokens().filter(|_| !record.suspects.iter().any(|kind| kind == "silent_drop"));
        let Some(tokens) = tokens.filter(|&tokens| tokens >= MIN_STREAM_TOKENS) else {
            return;
        };
        self.long_replies += 1;
        if timing.tpot_ms().is_none() {
            self.buffered_replies += 1;
        } else {
            self.streamed_tokens = self.streamed_tokens.saturating_add(tokens);
            self.streamed_chunks += record.chunk_bytes.len() as u64;
        }
    }

    /// How long the longest prompt takes to read, going by the quickest of about its length.
    pub fn longest_prefill_ms(&self) -> Option<f64> {
        Some(self.quickest_reading.last_key_value()?.1 * self.most_input_tokens as f64)
    }

    /// The longest prompt over the mean one.
    pub fn longest_prompt_ratio(&self) -> f64 {
        (self.most_input_tokens as f64 / self.mean_input_tokens.max(1.0)).max(1.0)
    }

    /// `timings` are in the order of sending.
    pub fn weigh_overlap(&mut self, timings: &[Timing], load: Load) {
        self.most_generating = most_generating(timings);
        let Load::Closed(concurrency) = load else {
            let (third, median) = (timings.len() / 3, |part: &[Timing]| {
                percentile(&sorted(part.iter().map(Timing::e2e_ms)), 50.0)
            });
            self.first_and_last_e2e_ms = median(&timings[..third])
                .zip(median(&timings[timings.len() - third..]))
                .filter(|_| third >= 5);
            return;
        };
        let later = timings.get(concurrency as usize..).unwrap_or_default();
        let mean_e2e_us =
            timings.iter().map(|timing| timing.e2e_us as f64).sum::<f64>() / timings.len() as f64;
        // Workers that are spread evenly send this far apart, and only one gap in five is below a fifth of it.
        let even_gap_us = mean_e2e_us / f64::from(concurrency);
        let bunched =
            later.windows(2).filter(|pair| ((pair[1].sent_us - pair[0].sent_us) as f64) < even_gap_us / 5.0);
        self.bunched_share =
            (later.len() >= concurrency as usize).then(|| bunched.count() as f64 / later.len() as f64);
    }
}

/// What a parser error points to.
pub(super) fn harmony_cause(message: &str) -> &'static str {
    match message.split_once("Unexpected token ").and_then(|(_, rest)| rest.split(' ').next()) {
        token if token == Some("0") || message.contains("!!!") => "token_zero",
        Some("200002" | "200007" | "200012" | "199999") => "past_the_end",
        _ if message.contains("Unexpected EOS") => "cut_in_header",
        _ => "other",
    }
}

fn most_generating(timings: &[Timing]) -> usize {
    // One word for each start and end: the time, then a bit that is set for a start.
    let edge =
        |timing: &Timing, after_us: u64, start: u64| (timing.sent_us.saturating_add(after_us) << 1) | start;
    let mut edges = Vec::with_capacity(2 * timings.len());
    for timing in timings.iter().filter(|timing| timing.e2e_us > timing.ttft_us) {
        edges.extend([edge(timing, timing.ttft_us, 1), edge(timing, timing.e2e_us, 0)]);
    }
    edges.sort_unstable();

    let mut time_at_level: BTreeMap<usize, u64> = BTreeMap::new();
    let mut level: usize = 0;
    for pair in edges.windows(2) {
        level = if pair[0] & 1 == 1 { level + 1 } else { level.saturating_sub(1) };
        *time_at_level.entry(level).or_default() += (pair[1] >> 1) - (pair[0] >> 1);
    }
    time_at_level.remove(&0);
    let mut to_skip = time_at_level.values().sum::<u64>() / 20;
    let reaches =
        |(_, time): &(&usize, &u64)| to_skip.checked_sub(**time).map(|left| to_skip = left).is_none();
    time_at_level.iter().rev().find(reaches).map_or(0, |(&level, _)| level)
}
