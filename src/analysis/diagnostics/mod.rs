//! Diagnostics: what the findings need to know about a point beyond its summary.

mod answers;
mod cut_offs;
mod delivery;
mod endings;
mod harmony;
mod hidden_reasoning;
mod kinds;
mod late_reads;
mod overlap;
mod prefill;
mod tools;
mod truncation;
mod unreadable;

use std::collections::BTreeSet;

use self::answers::Unanswered;
use self::cut_offs::CutOffs;
use self::delivery::Delivery;
pub(super) use self::delivery::MAX_HEADER_TOKENS;
pub(super) use self::endings::CutReplies;
use self::endings::Endings;
pub(super) use self::harmony::{HarmonyCause, HarmonyTally, describe, quoted};
use self::hidden_reasoning::HiddenReasoning;
use self::kinds::is_suspect_of;
pub(super) use self::kinds::{KindCounts, Occurrences, failure_kind};
pub(crate) use self::kinds::{has_lost_answer, swallowed_error};
pub(super) use self::late_reads::LateReads;
pub(super) use self::overlap::Streaming;
use self::prefill::Prefill;
pub(super) use self::tools::MIN_TOOL_WORDS;
use self::tools::ToolTokens;
pub(super) use self::truncation::CutPrompts;
use self::truncation::Truncation;
use self::unreadable::Unreadable;
use super::over_time::silence::SilenceTracker;
use super::spans::PointSpans;
use super::suspects::{self, SuspectKind};
use super::timing::Timing;
use crate::model::plan::Load;
use crate::model::record::{CountSource, Outcome, Record, RunInfo};

const UNREACHABLE_RESOLUTION_US: u64 = 100_000;

#[derive(Debug, Default)]
pub(super) struct Diagnostics {
    pub failures: KindCounts,
    /// The failed requests that had streamed a run of token 0, unless a Harmony error failed them.
    pub failed_token_zero: Occurrences,
    pub harmony: HarmonyTally,
    /// Of the `ok` requests.
    pub suspects: KindCounts,
    /// Whether any `ok` reply had its reasoning apart from its content, which takes a parser.
    pub saw_reasoning: bool,
    /// Resets on a reused connection before any response byte.
    pub stale_connection_resets: u64,
    /// When connections were refused, to a tenth of a second.
    pub unreachable_us: BTreeSet<u64>,
    pub cut_offs: CutOffs,
    /// The sum of the token limits of the requests that failed or were cut off.
    pub unfinished_max_tokens: u64,

    /// Output tokens that the client had to count, since the server reported no usage.
    pub estimated_tokens: u64,
    pub estimated_ok_requests: u64,
    pub estimated_by: Option<CountSource>,

    /// Prompts that the server counted otherwise than was asked.
    pub input_mismatches: LengthMismatches,
    pub output_shortfalls: LengthMismatches,
    pub output_overruns: LengthMismatches,
    pub truncation: Truncation,
    pub unanswered: Unanswered,
    pub tools: ToolTokens,
    pub unreadable: Unreadable,
    pub endings: Endings,

    pub reports_cached_tokens: bool,
    pub cached_tokens: u64,
    /// In first turns, the cached prompt tokens that the chat template does not explain.
    pub cached_beyond_template: u64,
    /// In first turns, the prompt tokens that the workload repeated on purpose. Of two requests that race,
    /// either may get the cache hit, so only the totals can be compared.
    pub reusable_tokens: u64,

    pub silence: SilenceTracker,

    pub delivery: Delivery,
    pub late_reads: LateReads,

    pub prefill: Prefill,
    pub hidden_reasoning: HiddenReasoning,
    pub streaming: Streaming,
    /// In a closed loop after its first wave, the share of requests that were sent right behind another.
    pub bunched_share: Option<f64>,

    template_tokens: Option<u64>,
    context_length: Option<u64>,
}

/// Sums over the `ok` requests that were not as long as was asked.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct LengthMismatches {
    pub requests: u64,
    pub asked_tokens: f64,
    pub found_tokens: f64,
    pub absolute_error: f64,
}

impl LengthMismatches {
    fn add(&mut self, asked: u64, found: u64) {
        self.requests += 1;
        self.asked_tokens += asked as f64;
        self.found_tokens += found as f64;
        self.absolute_error += found.abs_diff(asked) as f64;
    }
}

impl Diagnostics {
    pub fn new(spans: &PointSpans, run: &RunInfo) -> Self {
        let sending = spans.sending_span();
        Self {
            prefill: Prefill::new(spans.ok_input_tokens as f64 / spans.ok.max(1) as f64),
            silence: sending
                .map(|span| SilenceTracker::during(span, run.plan.has_pauses()))
                .unwrap_or_default(),
            template_tokens: run.server.preflight_input_tokens,
            context_length: run.server.context_length,
            truncation: Truncation::new(run),
            delivery: Delivery::new(run),
            ..Self::default()
        }
    }

    /// `is_delivered` tells whether the record's tokens count towards the throughput.
    pub fn add(&mut self, record: &Record, timing: Option<Timing>, is_delivered: bool) {
        self.unreadable.add(record);
        self.tools.add(record, self.template_tokens);
        if is_delivered && record.counts_from != Some(CountSource::Usage) {
            self.add_estimate(record);
        }
        for &after_us in &record.chunk_after_us {
            self.silence.add_chunk(record.sent_us.saturating_add(after_us));
        }
        self.silence.expect(record.sent_us, record.end_us);
        self.harmony.add(record);
        self.cut_offs.add(record);
        match record.outcome {
            Outcome::Ok => self.add_ok(record, timing),
            Outcome::CutOff => self.unfinished_max_tokens += u64::from(record.max_tokens),
            Outcome::Failed => {
                self.unfinished_max_tokens += u64::from(record.max_tokens);
                self.add_failure(record);
            }
        }
    }

    fn add_estimate(&mut self, record: &Record) {
        let tokens = if record.pooling.is_some() { record.input_tokens } else { record.output_tokens };
        self.estimated_tokens = self.estimated_tokens.saturating_add(tokens.unwrap_or(0));
        self.estimated_by = record.counts_from;
        if record.outcome == Outcome::Ok {
            self.estimated_ok_requests += 1;
        }
    }

    fn add_failure(&mut self, record: &Record) {
        let was_refused =
            record.failure.as_ref().is_some_and(|failure| failure.kind == failure_kind::CONNECT);
        self.silence.add_failure(record.end_us, was_refused);
        let Some(failure) = &record.failure else {
            self.failures.add(KindCounts::OTHER, || None);
            return;
        };
        self.failures.add(&failure.kind, || Some(failure.message.clone()));
        if failure.harmony.is_none() && is_suspect_of(record, SuspectKind::Degenerate) {
            self.failed_token_zero.add(|| corrupt_excerpt(record));
        }
        if was_refused {
            self.unreachable_us.insert(record.end_us - record.end_us % UNREACHABLE_RESOLUTION_US);
        }
        let is_reused_connection = record.connected_us.is_none();
        if failure.kind == failure_kind::RESET && is_reused_connection && record.headers_us.is_none() {
            self.stale_connection_resets += 1;
        }
    }

    fn add_ok(&mut self, record: &Record, timing: Option<Timing>) {
        for kind in &record.suspects {
            let is_of_structure = SuspectKind::named(kind).is_some_and(SuspectKind::is_of_structure);
            let problem = || record.structured.as_ref()?.problem.clone().filter(|_| record.text.is_some());
            self.suspects.add(kind, || if is_of_structure { problem() } else { corrupt_excerpt(record) });
        }
        self.tools.add_problem(record);
        self.add_lengths(record);
        self.add_cache_hits(record);
        self.truncation.add(record);
        self.prefill.add(record, timing);
        // The rest is about streams.
        if record.pooling.is_some() {
            return;
        }
        self.unanswered.add(record, timing, self.context_length);
        self.endings.add(record, self.context_length);
        self.saw_reasoning |= record.streamed_reasoning();
        if let Some(timing) = timing {
            self.delivery.add(record, timing);
            self.late_reads.add(record, timing);
            self.hidden_reasoning.add(record, timing);
        }
    }

    fn add_lengths(&mut self, record: &Record) {
        let usage = record.reported();
        if let Some(asked) = record.asked_input_tokens.map(u64::from)
            && let Some(found) = usage.input_tokens.filter(|&found| found > 0 || record.pooling.is_none())
            && asked != found
        {
            self.input_mismatches.add(asked, found);
        }
        let limit = u64::from(record.max_tokens);
        match usage.output_tokens {
            Some(found) if found > limit => self.output_overruns.add(limit, found),
            Some(found) if found < limit => self.output_shortfalls.add(limit, found),
            Some(_) => {}
            None => {
                // An estimate is too rough to compare, but a reply that stopped by itself is short.
                let estimate = record.output_tokens.unwrap_or(0);
                if record.finish_reason.as_deref() == Some("stop") && estimate < limit {
                    self.output_shortfalls.add(limit, estimate);
                }
            }
        }
    }

    fn add_cache_hits(&mut self, record: &Record) {
        let reported = record.reported().cached_tokens;
        self.reports_cached_tokens |= reported.is_some();
        let cached = reported.unwrap_or(0);
        self.cached_tokens = self.cached_tokens.saturating_add(cached);
        // A later turn may have all of its history cached, the reply too.
        if record.turn.unwrap_or(1) == 1 {
            let prompts = record.prompt_count();
            let beyond_template =
                cached.saturating_sub(self.template_tokens.unwrap_or(0).saturating_mul(prompts.into()));
            self.cached_beyond_template = self.cached_beyond_template.saturating_add(beyond_template);
            self.reusable_tokens = self.reusable_tokens.saturating_add(record.reusable_tokens.unwrap_or(0));
        }
    }

    /// Adds what needs all requests at once. `timings` are in the order of sending.
    pub fn add_overlap(&mut self, timings: &[Timing], load: Load) {
        if let Load::Closed(concurrency) = load {
            self.streaming = Streaming::of(timings);
            self.bunched_share = overlap::bunched_share(timings, concurrency);
        }
    }
}

fn corrupt_excerpt(record: &Record) -> Option<String> {
    let text = record.text.as_ref()?;
    let excerpt = suspects::excerpt_from_corruption(&text.answer)
        .or_else(|| suspects::excerpt_from_corruption(&text.reasoning))?;
    Some(excerpt.to_owned())
}
