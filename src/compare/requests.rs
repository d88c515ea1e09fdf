//! What a comparison keeps of each request, and the metrics that can be computed from that.

use std::collections::BTreeMap;

use super::detection::Detection;
use super::lengths::TokenTotals;
use super::variance::mean;
use crate::analysis::stats::{percentile, sorted};
use crate::analysis::{Timing, has_lost_answer, timed_tokens};
use crate::base::clock::seconds;
use crate::model::metric::{Latency, Metric, Statistic};
use crate::model::record::{Outcome, Record, RunInfo};

/// Its latencies are absent unless it was `ok`.
#[derive(Clone, Copy, Debug)]
pub(super) struct TimedRequest {
    pub sent_s: f64,
    /// How long it held its worker.
    pub busy_s: f64,
    /// The output tokens that count towards throughput.
    pub tokens: f64,
    pub ttft_ms: Option<f64>,
    pub tpot_ms: Option<f64>,
    pub e2e_ms: Option<f64>,
}

/// What is kept of one point's records.
#[derive(Clone, Debug, Default)]
pub(crate) struct PointRequests {
    pub(super) timed: Vec<TimedRequest>,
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
    fn latency_ms(&self, latency: Latency) -> Option<f64> {
        match latency {
            Latency::Ttft => self.ttft_ms,
            Latency::Tpot => self.tpot_ms,
            Latency::E2e => self.e2e_ms,
            Latency::Answer | Latency::Itl => None,
        }
    }
}

impl PointRequests {
    pub(super) fn add(&mut self, run: &RunInfo, record: &Record) {
        let is_ok = record.outcome == Outcome::Ok;
        let timing = if is_ok { Timing::of(record) } else { None };
        let output_tokens = if record.outcome == Outcome::Failed { None } else { record.output_tokens };
        self.detection.add(record);
        if let Some(timing) = timing {
            self.add_correction(record, timing);
        }
        self.timed.push(TimedRequest {
            sent_s: seconds(record.sent_us),
            busy_s: seconds(record.end_us.saturating_sub(record.sent_us)),
            tokens: output_tokens.unwrap_or(0) as f64,
            ttft_ms: timing.map(|timing| timing.ttft_ms()),
            tpot_ms: timing.and_then(|timing| timing.tpot_ms()),
            e2e_ms: timing.map(|timing| timing.e2e_ms()),
        });
        if is_ok && let Some(output) = output_tokens {
            // Synthetic prompts differ from run to run, so they pair by their number and not by their hash.
            let prompt = if run.plan.is_synthetic() { &record.prompt_id } else { &record.prompt_hash };
            let input = record.input_tokens.unwrap_or(0) as f64;
            let tokens = TokenTotals { requests: 1.0, input, output: output as f64 };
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

pub(super) fn sort_by_send_time(requests: &mut [TimedRequest]) {
    requests.sort_by(|a, b| a.sent_s.total_cmp(&b.sent_s));
}

/// A metric over these requests; absent if it cannot be computed from them.
///
/// Throughput is per second of one worker's busy time. That is proportional to the whole point's, and
/// needs no window of time whose edges would cut through replies.
pub(super) fn metric_value(metric: Metric, requests: &[TimedRequest]) -> Option<f64> {
    match metric {
        Metric::OutputThroughput => {
            let tokens: f64 = requests.iter().map(|request| request.tokens).sum();
            let busy_s: f64 = requests.iter().map(|request| request.busy_s).sum();
            Some(tokens / busy_s)
        }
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
