//! What a comparison keeps of each request, and the metrics that can be computed from that.

use std::collections::BTreeMap;

use super::detection::Detection;
use super::itl::ItlBlocks;
use super::jackknife;
use super::lengths::TokenTotals;
use super::variance::mean;
use crate::analysis::stats::{percentile, ratio, sorted};
use crate::analysis::{Timing, has_lost_answer, timed_tokens};
use crate::base::clock::seconds;
use crate::model::metric::{Latency, Metric, Statistic};
use crate::model::record::{Outcome, Record, RunInfo};

/// Its latencies are absent unless it was `ok`. In an open loop they count from when it was due.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct TimedRequest {
    /// When it was sent, or in an open loop when it was due.
    pub start_s: f64,
    pub end_s: f64,
    pub is_ok: bool,
    /// The tokens that count towards throughput.
    pub input_tokens: f64,
    pub output_tokens: f64,
    pub pooled_inputs: f64,
    pub ttft_ms: Option<f64>,
    pub answer_ms: Option<f64>,
    pub tpot_ms: Option<f64>,
    pub e2e_ms: Option<f64>,
    /// Its part of the time that a throughput is divided by, as [`put_in_order`] sets it.
    pub time_s: f64,
}

/// What is kept of one point's records.
#[derive(Clone, Debug, Default)]
pub(crate) struct PointRequests {
    pub(super) timed: Vec<TimedRequest>,
    pub(super) itl: ItlBlocks,
    pub(super) tokens_by_prompt: BTreeMap<String, TokenTotals>,
    pub(super) detection: Detection,
    /// The sum of TPOT's divisors.
    pub(super) generated_tokens: f64,
    /// Absent unless a reply's events showed which tokens to leave out of TPOT.
    pub(super) correction: Option<TpotCorrection>,
}

/// What it takes to undo the correction of TPOT, for a comparison with a run that could not make it.
#[derive(Clone, Debug, Default)]
pub(super) struct TpotCorrection {
    /// By the request's index in the order of the records.
    pub uncorrected_ms: Vec<(usize, Option<f64>)>,
    pub tokens_left_out: f64,
}

impl TimedRequest {
    pub fn latency_ms(&self, latency: Latency) -> Option<f64> {
        match latency {
            Latency::Ttft => self.ttft_ms,
            Latency::Tpot => self.tpot_ms,
            Latency::E2e => self.e2e_ms,
            Latency::Answer => self.answer_ms,
            Latency::Itl => None,
        }
    }
}

impl PointRequests {
    /// For a point that sent this many requests, of which `in_flight` overlap.
    pub(super) fn new(sent: usize, in_flight: usize) -> Self {
        Self { itl: jackknife::itl_blocks(sent, in_flight), ..Self::default() }
    }

    pub(super) fn add(&mut self, run: &RunInfo, record: &Record) {
        let is_ok = record.outcome == Outcome::Ok;
        let wait_us = if run.plan.is_open_loop() { record.wait_us() } else { 0 };
        let timing = if is_ok { Timing::of(record).map(|timing| timing.with_wait(wait_us)) } else { None };
        let has_failed = record.outcome == Outcome::Failed;
        let input_tokens = if has_failed { None } else { record.input_tokens };
        let output_tokens = if has_failed { None } else { record.output_tokens };
        self.detection.add(record);
        if let Some(timing) = timing {
            self.add_correction(record, timing);
        }
        let chunks_us = if is_ok { record.chunk_after_us.as_slice() } else { &[] };
        self.itl.add(chunks_us.windows(2).map(|pair| pair[1].saturating_sub(pair[0])));
        self.timed.push(TimedRequest {
            start_s: seconds(record.sent_us - wait_us),
            end_s: seconds(record.end_us.max(record.sent_us)),
            is_ok,
            input_tokens: input_tokens.unwrap_or(0) as f64,
            output_tokens: output_tokens.unwrap_or(0) as f64,
            pooled_inputs: record.pooled_inputs().into(),
            ttft_ms: timing.and_then(|timing| timing.ttft_ms()),
            answer_ms: timing.and_then(|timing| timing.answer_ms()),
            tpot_ms: timing.and_then(|timing| timing.tpot_ms()),
            e2e_ms: timing.map(|timing| timing.e2e_ms()),
            time_s: 0.0,
        });
        if is_ok && let Some(output) = output_tokens.or(record.pooling.map(|_| 0)) {
            // Synthetic prompts differ from run to run, so they pair by their number and not by their hash.
            let prompt = if run.plan.is_synthetic() { &record.prompt_id } else { &record.prompt_hash };
            let input = input_tokens.unwrap_or(0) as f64;
            // The length of a batch is that of one input.
            let requests = record.prompt_count().into();
            let tokens = TokenTotals { requests, input, output: output as f64 };
            self.tokens_by_prompt.entry(prompt.clone()).or_default().add(tokens);
        }
    }

    fn add_correction(&mut self, record: &Record, timing: Timing) {
        let timed = timing.tpot_ms().and(timed_tokens(record)).map(|tokens| tokens as f64);
        self.generated_tokens += timed.map_or(0.0, |tokens| tokens - 1.0);
        if record.token_span.is_none() {
            return;
        }
        let correction = self.correction.get_or_insert_default();
        // Without its token ids, a lost answer has no TPOT.
        let tpot_ms = if has_lost_answer(record) { None } else { Timing::uncorrected_tpot_ms(record) };
        correction.uncorrected_ms.push((self.timed.len(), tpot_ms));
        if let Some((streamed, timed)) = record.streamed_tokens().zip(timed) {
            correction.tokens_left_out += streamed as f64 - timed;
        }
    }
}

/// Sorts the requests by their start, and shares out the point's time among them. A throughput over some of them
/// then needs no window of time, whose edges would cut through replies.
pub(super) fn put_in_order(mut requests: Vec<TimedRequest>, is_open_loop: bool) -> Vec<TimedRequest> {
    requests.sort_by(|a, b| a.start_s.total_cmp(&b.start_s));
    if is_open_loop {
        share_open_loop_time(&mut requests);
    } else {
        // The workers' busy time is proportional to the point's.
        for request in &mut requests {
            request.time_s = request.end_s - request.start_s;
        }
    }
    requests
}

/// An open loop lasts as long as its schedule and the drain after it. The schedule's length is fixed, so each request
/// gets the mean gap, and whatever it added to the time that a drain would take.
fn share_open_loop_time(requests: &mut [TimedRequest]) {
    let (Some(&first), Some(&last)) = (requests.first(), requests.last()) else { return };
    let mean_gap_s = (last.start_s - first.start_s) / requests.len() as f64;
    let mut last_end_s = first.end_s;
    let mut drain_s = first.end_s - first.start_s;
    for request in requests {
        last_end_s = last_end_s.max(request.end_s);
        let new_drain_s = last_end_s - request.start_s;
        request.time_s = mean_gap_s + new_drain_s - drain_s;
        drain_s = new_drain_s;
    }
}

/// Absent for a metric that is no latency.
pub(super) fn latency_ms(metric: Metric, requests: &[TimedRequest], itl: &ItlBlocks) -> Option<f64> {
    match metric {
        Metric::Latency(Latency::Itl, statistic) => itl.statistic_ms(statistic),
        Metric::Latency(..) => metric_value(metric, requests),
        _ => None,
    }
}

/// A metric over these requests; absent if it cannot be computed from them. A throughput is only proportional to the
/// point's.
pub(super) fn metric_value(metric: Metric, requests: &[TimedRequest]) -> Option<f64> {
    let per_second = |amount: fn(&TimedRequest) -> f64| {
        ratio(requests.iter().map(amount).sum(), requests.iter().map(|request| request.time_s).sum())
    };
    match metric {
        Metric::OutputThroughput => per_second(|request| request.output_tokens),
        Metric::PooledThroughput => per_second(|request| request.pooled_inputs),
        Metric::InputThroughput => per_second(|request| request.input_tokens),
        Metric::RequestThroughput => per_second(|request| f64::from(request.is_ok)),
        Metric::Latency(latency, statistic) => {
            let values = sorted(requests.iter().filter_map(|request| request.latency_ms(latency)));
            match statistic {
                Statistic::Percentile(percent) => percentile(&values, percent),
                Statistic::Mean if values.is_empty() => None,
                Statistic::Mean => Some(mean(values)),
            }
        }
        // The others do not follow from the requests alone.
        _ => None,
    }
}
