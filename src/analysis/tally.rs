//! The second reading of a point's records: everything is added to its round, window and steady state.

use std::collections::BTreeMap;

use super::acceptance::{Drafts, FromReplies};
use super::evidence::Evidence;
use super::outline::{Outline, Span};
use super::slo::SloTally;
use super::stats::Gaps;
use super::timeline::Timeline;
use super::timing::{Timing, token_arrivals};
use super::workloads::WorkloadTally;
use super::{Details, Requests};
use crate::base::clock::micros;
use crate::model::plan::MAX_SOAK_WINDOWS;
use crate::model::record::{Outcome, Record, RunInfo};

const MAX_WINDOWS: u64 = 30;
const WINDOW_SECONDS: [u64; 12] = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600];

pub(super) struct Tally {
    pub outline: Outline,
    pub rounds: BTreeMap<u32, RoundTally>,
    pub windows: Vec<Slice>,
    pub timings: Vec<Timing>,
    pub gaps: Gaps,
    pub steady_gaps: Gaps,
    pub send_delays: Gaps,
    pub first_wave_us: Option<u64>,
    pub busy_us: u128,
    pub drafts: FromReplies,
    /// By window.
    pub window_drafts: Vec<Option<Drafts>>,
    pub timeline: Timeline,
    pub evidence: Evidence,
    pub details: Details,
    pub slos: SloTally,
    pub workload: WorkloadTally,
}

pub(super) struct RoundTally {
    pub span: Span,
    pub requests: Requests,
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub steady: Option<Slice>,
}

/// What arrived and ended within a span of time.
#[derive(Clone, Copy)]
pub(super) struct Slice {
    pub span: Span,
    pub input_tokens: f64,
    pub output_tokens: f64,
    pub ended: Requests,
}

impl Slice {
    fn new(span: Span) -> Self {
        Self { span, input_tokens: 0.0, output_tokens: 0.0, ended: Requests::default() }
    }
}

impl Requests {
    pub(super) fn count(&mut self, record: &Record) {
        self.sent += 1;
        self.suspect += u64::from(!record.suspects.is_empty());
        match record.outcome {
            Outcome::Ok => self.ok += 1,
            Outcome::Failed => self.failed += 1,
            Outcome::CutOff => self.cut_off += 1,
        }
    }
}

impl Tally {
    pub fn new(outline: Outline, run: &RunInfo) -> Self {
        let round = |(&number, span): (&u32, Span)| {
            let steady = outline.steady_span(number).map(Slice::new);
            (
                number,
                RoundTally { span, requests: Requests::default(), input_tokens: 0, output_tokens: 0, steady },
            )
        };
        let windows = match (run.plan.goal.soak(), outline.whole_span(), outline.sending_span()) {
            (Some(soak), Some(whole), Some(sending)) => soak_windows(sending, whole, micros(soak.window_s)),
            (_, whole, _) => whole.map(|whole| windows(whole, round_width_us(whole))).unwrap_or_default(),
        };
        Self {
            rounds: outline.rounds.iter().map(|(number, outline)| round((number, outline.span))).collect(),
            drafts: FromReplies::default(),
            window_drafts: vec![None; windows.len()],
            timeline: Timeline::new(windows.iter().map(|window| window.span)),
            windows,
            timings: Vec::with_capacity(outline.ok),
            gaps: Gaps::default(),
            steady_gaps: Gaps::default(),
            send_delays: Gaps::default(),
            first_wave_us: None,
            busy_us: 0,
            evidence: Evidence::new(&outline, run),
            details: Details::default(),
            slos: SloTally::new(&run.plan.slos, &outline),
            workload: WorkloadTally::new(&outline, run),
            outline,
        }
    }

    pub fn add(&mut self, record: &Record) {
        // A running folder may have grown since the first reading.
        let Some(round) = self.rounds.get_mut(&record.round).filter(|_| self.outline.sent > 0) else {
            return;
        };
        self.outline.sent -= 1;
        round.requests.count(record);
        if self.outline.point.load.is_open() {
            // Its waits are figures of their own.
        } else if self.outline.follows_another(record) {
            self.send_delays.add_between(&[record.scheduled_us, record.sent_us]);
        } else {
            self.first_wave_us =
                self.first_wave_us.max(Some(record.sent_us.saturating_sub(round.span.from_us)));
        }
        self.busy_us += u128::from(record.end_us.saturating_sub(record.sent_us));

        let mut in_slices = |at_us: u64, add: &dyn Fn(&mut Slice)| {
            round.steady.iter_mut().filter(|slice| slice.span.receives(at_us)).for_each(add);
            let window = self.windows.partition_point(|window| window.span.to_us < at_us);
            self.windows.get_mut(window).into_iter().for_each(add);
        };
        in_slices(record.end_us, &|slice| slice.ended.count(record));
        let delivered = match record.outcome {
            Outcome::Ok => true,
            // Until there is output, nothing shows that the prompt was even read.
            Outcome::CutOff => !record.chunk_after_us.is_empty(),
            Outcome::Failed => false,
        };
        if delivered {
            let (input, output) = (record.input_tokens.unwrap_or(0), record.output_tokens.unwrap_or(0));
            let read_us = token_arrivals(record).next().map_or(record.end_us, |(at_us, _)| at_us);
            in_slices(read_us, &|slice| slice.input_tokens += input as f64);
            for (at_us, tokens) in token_arrivals(record) {
                in_slices(at_us, &|slice| slice.output_tokens += tokens);
            }
            if record.chunk_after_us.is_empty() {
                in_slices(record.end_us, &|slice| slice.output_tokens += output as f64);
            }
            round.input_tokens = round.input_tokens.saturating_add(input);
            round.output_tokens = round.output_tokens.saturating_add(output);
        }

        let timing = Timing::of(record).filter(|_| record.outcome == Outcome::Ok);
        if let Some(timing) = timing {
            self.timings.push(timing);
            self.gaps.add_between(&record.chunk_after_us);
            if round.steady.is_some_and(|steady| steady.span.holds(record.sent_us)) {
                self.steady_gaps.add_between(&record.chunk_after_us);
            }
        }
        self.evidence.add(record, timing, delivered);
        self.details.add(record);
        self.slos.add(record);
        self.workload.add(record, timing);
        self.add_drafts(record);
    }

    /// A reply's own figures are shared among the windows as its chunks are.
    fn add_drafts(&mut self, record: &Record) {
        let Some(drafts) = Drafts::of_reply(record) else { return };
        self.drafts.add(&drafts, record.category.as_ref());
        let window_of = |after_us: u64| {
            self.windows.partition_point(|window| window.span.to_us < record.sent_us.saturating_add(after_us))
        };
        for chunks in record.chunk_after_us.chunk_by(|&a, &b| window_of(a) == window_of(b)) {
            let share = chunks.len() as f64 / record.chunk_after_us.len() as f64;
            self.window_drafts
                .get_mut(window_of(chunks[0]))
                .into_iter()
                .for_each(|total| Drafts::add(total, &drafts, share));
        }
    }
}

fn round_width_us(whole: Span) -> u64 {
    let fits = |seconds: &u64| whole.length_us() <= seconds * 1_000_000 * MAX_WINDOWS;
    let longest = whole.length_us().div_ceil(MAX_WINDOWS);
    WINDOW_SECONDS.into_iter().find(fits).map_or(longest, |seconds| seconds * 1_000_000)
}

/// The drain gets a last window of its own, where it cannot pass for a drop.
fn soak_windows(sending: Span, whole: Span, width_us: u64) -> Vec<Slice> {
    let width_us = width_us.max(sending.length_us() / (2 * MAX_SOAK_WINDOWS)).max(1);
    windows(sending, width_us)
        .into_iter()
        .chain([Slice::new(Span { from_us: sending.to_us, ..whole })])
        .collect()
}

/// A short remainder joins the last one.
fn windows(whole: Span, width_us: u64) -> Vec<Slice> {
    let count = (whole.length_us().saturating_add(width_us / 2) / width_us).max(1);
    let edge_us = |index: u64| if index == count { whole.to_us } else { whole.from_us + index * width_us };
    (0..count).map(|index| Slice::new(Span { from_us: edge_us(index), to_us: edge_us(index + 1) })).collect()
}
