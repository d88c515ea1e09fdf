//! The second pass over a point's records: each is added to its round, its windows and the steady state.

use std::collections::BTreeMap;

use super::acceptance::{DraftCounts, ReplyDrafts};
use super::diagnostics::{Diagnostics, swallowed_error};
use super::slo::SloTally;
use super::spans::{PointSpans, Span};
use super::stats::IntervalHistogram;
use super::timeline::Timeline;
use super::timing::{Timing, token_arrivals};
use super::validity::ValidityByPrompt;
use super::windows::WindowLayout;
use super::workloads::WorkloadTally;
use super::{Details, Requests, Structured};
use crate::base::clock::seconds;
use crate::model::plan::Load;
use crate::model::record::{Outcome, Record, RunInfo, TimeSource};

/// The running totals of one point.
pub(super) struct Tally {
    /// Of the analysis whose arithmetic is to be used.
    pub version: u32,
    pub spans: PointSpans,
    pub rounds: BTreeMap<u32, RoundTally>,
    /// The reported windows, and then any drain.
    pub windows: Vec<SpanTally>,
    pub reported_windows: usize,
    /// Of the `ok` requests that had output.
    pub timings: Vec<Timing>,
    pub itl: IntervalHistogram,
    pub steady_itl: IntervalHistogram,
    pub send_delays: IntervalHistogram,
    pub uploads: IntervalHistogram,
    pub time_source: Option<TimeSource>,
    pub first_wave_us: Option<u64>,
    /// The sum of the requests' durations.
    pub busy_us: u128,
    /// The tokens of the `ok` requests.
    pub input_lengths: MeanLength,
    pub output_lengths: MeanLength,
    pub structured: Option<Structured>,
    pub validity_by_prompt: ValidityByPrompt,
    pub drafts: ReplyDrafts,
    /// By window.
    pub window_drafts: Vec<Option<DraftCounts>>,
    pub timeline: Timeline,
    pub diagnostics: Diagnostics,
    pub details: Details,
    pub slos: SloTally,
    pub workload: WorkloadTally,
    /// The workers then begin at different times on purpose.
    starts_midway: bool,
    /// How many of the records that the first pass counted are still to be added.
    records_left: u64,
}

pub(super) struct RoundTally {
    pub span: Span,
    pub requests: Requests,
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub pooled_inputs: u64,
    pub steady: Option<SpanTally>,
}

/// The tokens that arrived and the requests that ended in a window or a steady state.
#[derive(Clone, Copy)]
pub(super) struct SpanTally {
    pub span: Span,
    pub input_tokens: f64,
    pub output_tokens: f64,
    pub ended: Requests,
    pub pooled_inputs: u64,
    pub harmony_swallowed: u64,
    pub structured: Option<Structured>,
}

/// Over the prompts, inputs or replies whose length is known.
#[derive(Clone, Copy, Default)]
pub(super) struct MeanLength {
    tokens: f64,
    texts: f64,
}

impl MeanLength {
    fn add(&mut self, tokens: Option<u64>, texts: u32) {
        if let Some(tokens) = tokens {
            self.tokens += tokens as f64;
            self.texts += f64::from(texts);
        }
    }

    pub fn mean(self) -> Option<f64> {
        (self.texts > 0.0).then(|| self.tokens / self.texts)
    }
}

impl SpanTally {
    fn new(span: Span) -> Self {
        Self {
            span,
            input_tokens: 0.0,
            output_tokens: 0.0,
            ended: Requests::default(),
            pooled_inputs: 0,
            harmony_swallowed: 0,
            structured: None,
        }
    }
}

impl Requests {
    pub(super) fn count(&mut self, record: &Record) {
        self.sent += 1;
        if record.outcome == Outcome::Ok && !record.suspects.is_empty() {
            self.suspect += 1;
        }
        match record.outcome {
            Outcome::Ok => self.ok += 1,
            Outcome::Failed => self.failed += 1,
            Outcome::CutOff => self.cut_off += 1,
        }
    }
}

impl Tally {
    pub fn new(spans: PointSpans, timeline: Timeline, run: &RunInfo, version: u32) -> Self {
        let mut rounds = BTreeMap::new();
        for (&number, round) in &spans.rounds {
            let tally = RoundTally {
                span: round.span,
                requests: Requests::default(),
                input_tokens: 0,
                output_tokens: 0,
                pooled_inputs: 0,
                steady: spans.steady_span(number).map(SpanTally::new),
            };
            rounds.insert(number, tally);
        }
        let layout = WindowLayout::new(&spans, &run.plan.goal);
        Self {
            rounds,
            windows: layout.all().map(SpanTally::new).collect(),
            reported_windows: layout.reported.len(),
            timings: Vec::with_capacity(spans.ok),
            itl: IntervalHistogram::default(),
            steady_itl: IntervalHistogram::default(),
            send_delays: IntervalHistogram::default(),
            uploads: IntervalHistogram::default(),
            time_source: None,
            first_wave_us: None,
            busy_us: 0,
            input_lengths: MeanLength::default(),
            output_lengths: MeanLength::default(),
            structured: None,
            validity_by_prompt: ValidityByPrompt::default(),
            drafts: ReplyDrafts::default(),
            window_drafts: vec![None; layout.all().count()],
            timeline,
            version,
            diagnostics: Diagnostics::new(&spans, run),
            details: Details::default(),
            slos: SloTally::new(&run.plan.slos, &spans, layout.all().count()),
            workload: WorkloadTally::new(&spans, run, version),
            starts_midway: run.plan.starts_midway(&spans.point) && run.plan.has_pauses(),
            records_left: spans.sent,
            spans,
        }
    }

    /// From the first send until no more requests were started.
    pub fn sending_s(&self) -> f64 {
        self.spans.sending_span().map_or(0.0, |span| seconds(span.length_us()))
    }

    /// Past the last window for a time after its end.
    pub fn window_at(&self, at_us: u64) -> usize {
        window_index(&self.windows, at_us)
    }

    pub fn has_every_record(&self) -> bool {
        self.records_left == 0
    }

    /// For a record of a running point, which no first pass has seen.
    pub fn add_new(&mut self, record: &Record) {
        self.spans.add(record);
        self.records_left += 1;
        self.add(record);
    }

    pub fn add(&mut self, record: &Record) {
        // The folder of a live run may have grown since the first pass.
        if self.records_left == 0 {
            return;
        }
        let Some(round) = self.rounds.get_mut(&record.round) else { return };
        self.records_left -= 1;

        round.requests.count(record);
        round.pooled_inputs += u64::from(record.pooled_inputs());
        for tally in tallies_at(record.end_us, &mut round.steady, &mut self.windows) {
            tally.ended.count(record);
            tally.pooled_inputs += u64::from(record.pooled_inputs());
            tally.harmony_swallowed += u64::from(swallowed_error(record).is_some());
            Structured::count(&mut tally.structured, record);
        }
        Structured::count(&mut self.structured, record);
        self.validity_by_prompt.add(record);
        let delivered = delivered_tokens(record);
        if delivered {
            add_tokens(record, round, &mut self.windows);
        }

        if record.outcome == Outcome::Ok {
            self.input_lengths.add(record.input_tokens, record.prompt_count());
            self.output_lengths.add(record.output_tokens, 1);
        }

        let timing = match record.outcome {
            Outcome::Ok => Timing::of(record),
            Outcome::Failed | Outcome::CutOff => None,
        };
        if let Some(timing) = timing {
            self.timings.push(timing);
            self.itl.add_between(&record.chunk_after_us);
            if round.steady.is_some_and(|steady| steady.span.contains(record.sent_us)) {
                self.steady_itl.add_between(&record.chunk_after_us);
            }
        }
        let round_start_us = round.span.from_us;
        self.add_send_time(record, round_start_us);
        self.time_source = self.time_source.into_iter().chain(record.time_source).reduce(TimeSource::and);
        self.busy_us += u128::from(record.end_us.saturating_sub(record.sent_us));
        self.diagnostics.add(record, timing, delivered);
        self.details.add(record);
        self.slos.add(record, self.window_at(record.end_us));
        self.workload.add(record, timing);
        self.add_drafts(record);
    }

    fn add_send_time(&mut self, record: &Record, round_start_us: u64) {
        if let Some(written_us) = record.written_us {
            self.uploads.add_between(&[record.sent_us, written_us]);
        }
        match self.spans.point.load {
            Load::Closed(_) if self.spans.is_in_first_wave(record) => {
                let due_us = if self.starts_midway { record.scheduled_us } else { round_start_us };
                let after_us = record.sent_us.saturating_sub(due_us);
                self.first_wave_us = self.first_wave_us.max(Some(after_us));
            }
            Load::Closed(_) => self.send_delays.add_between(&[record.scheduled_us, record.sent_us]),
            // An open loop reports its waits in `OpenLoop`.
            Load::Rate(_) | Load::Trace(_) => {}
        }
    }

    /// A reply's own draft counts are shared among the windows as its chunks are.
    fn add_drafts(&mut self, record: &Record) {
        let Some(drafts) = DraftCounts::of_reply(record) else { return };
        self.drafts.add(&drafts, record.category.as_deref());
        let window_of = |after_us: u64| window_index(&self.windows, record.sent_us.saturating_add(after_us));
        for chunks in record.chunk_after_us.chunk_by(|&a, &b| window_of(a) == window_of(b)) {
            let share = chunks.len() as f64 / record.chunk_after_us.len() as f64;
            if let Some(total) = self.window_drafts.get_mut(window_of(chunks[0])) {
                drafts.add_to(total, share);
            }
        }
    }
}

/// Whether the request's tokens count towards throughput.
fn delivered_tokens(record: &Record) -> bool {
    match record.outcome {
        Outcome::Ok => true,
        // Until there is output, nothing shows that the prompt was even read.
        Outcome::CutOff => !record.chunk_after_us.is_empty(),
        Outcome::Failed => false,
    }
}

/// Input tokens count when the first chunk arrives, and output tokens with their chunks. A reply
/// without chunks has both counted at its end.
fn add_tokens(record: &Record, round: &mut RoundTally, windows: &mut [SpanTally]) {
    let input_tokens = record.input_tokens.unwrap_or(0);
    let output_tokens = record.output_tokens.unwrap_or(0);
    round.input_tokens = round.input_tokens.saturating_add(input_tokens);
    round.output_tokens = round.output_tokens.saturating_add(output_tokens);

    let prefilled_us = token_arrivals(record).next().map_or(record.end_us, |(at_us, _)| at_us);
    for tally in tallies_at(prefilled_us, &mut round.steady, windows) {
        tally.input_tokens += input_tokens as f64;
    }
    for (at_us, tokens) in token_arrivals(record) {
        for tally in tallies_at(at_us, &mut round.steady, windows) {
            tally.output_tokens += tokens;
        }
    }
    if record.chunk_after_us.is_empty() {
        for tally in tallies_at(record.end_us, &mut round.steady, windows) {
            tally.output_tokens += output_tokens as f64;
        }
    }
}

/// The steady state and the window that something arriving at `at_us` counts for, where there are such.
fn tallies_at<'a>(
    at_us: u64,
    steady: &'a mut Option<SpanTally>,
    windows: &'a mut [SpanTally],
) -> impl Iterator<Item = &'a mut SpanTally> {
    let steady = steady.as_mut().filter(|steady| steady.span.contains_after_start(at_us));
    let index = window_index(windows, at_us);
    steady.into_iter().chain(windows.get_mut(index))
}

/// Past the last window for a time after its end.
fn window_index(windows: &[SpanTally], at_us: u64) -> usize {
    windows.partition_point(|window| window.span.to_us < at_us)
}
