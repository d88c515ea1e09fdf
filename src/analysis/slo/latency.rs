//! A latency target: what each request gives it, and its value over all of them.

use crate::analysis::stats::{IntervalHistogram, percentile, ratio, sorted};
use crate::analysis::timing::{Timing, timed_tokens};
use crate::model::metric::{Latency, Statistic};
use crate::model::record::Record;
use crate::model::slo::Slo;

/// With this many infinite latencies for each finite one, even p1 is infinite. A backlog may hold far
/// more, and they are not worth their memory.
const MAX_INFINITE_PER_FINITE: u64 = 100;

/// A request, with any wait for its sending.
#[derive(Clone, Copy)]
pub(super) struct TimedRequest<'a> {
    pub record: &'a Record,
    pub wait_us: u64,
    pub timing: Option<Timing>,
}

/// An SLO on a latency, with the requests that the latency's percentiles leave out and that it must count.
#[derive(Debug)]
pub(super) struct LatencyTarget {
    pub slo: Slo,
    pub latency: Latency,
    pub statistic: Statistic,
    /// The requests that count as infinitely slow: failed, empty or without an answer.
    infinite: u64,
    /// For each cut-off request that was already past the limit, a lower bound: a right-censored latency.
    censored_ms: Vec<Option<f64>>,
    /// By the window in which the requests ended.
    pub windows: Vec<LatencyCounts>,
}

/// What the percentiles of `ok` requests leave out.
pub(super) struct LeftOut {
    pub infinite: u64,
    pub censored_ms: Vec<f64>,
}

impl LatencyTarget {
    pub fn new(slo: &Slo, latency: Latency, statistic: Statistic, windows: usize) -> Self {
        let windows = vec![LatencyCounts::default(); windows];
        Self { slo: slo.clone(), latency, statistic, infinite: 0, censored_ms: Vec::new(), windows }
    }

    pub fn add_failed(&mut self, window: usize) {
        self.infinite += 1;
        self.windows[window].infinite += 1.0;
    }

    pub fn add_cut_off(&mut self, request: TimedRequest<'_>) {
        let bound_ms = self.lower_bound_ms(request);
        self.censored_ms.push(bound_ms.filter(|&ms| !self.slo.is_met_by(ms)));
    }

    /// Gives whether the request is within the limit. One that `is_excused` spends none of the error budget.
    pub fn add_ok(&mut self, request: TimedRequest<'_>, window: usize, is_excused: bool) -> bool {
        let record = request.record;
        let samples_ms = self.samples_ms(request);
        let lacks_answer = self.latency == Latency::Answer && samples_ms.is_empty();
        let has_no_result = record.pooling.is_some() && record.pooled_inputs() == 0;
        if record.chunk_after_us.is_empty() || lacks_answer || has_no_result {
            self.add_failed(window);
        }
        self.windows[window].add_reply(&samples_ms, &self.slo, is_excused);
        // A reply of one token has no time between tokens, and cannot miss a limit on it.
        let is_exempt =
            matches!(self.latency, Latency::Tpot | Latency::Itl) && timed_tokens(record) == Some(1);
        is_exempt || statistic_of(&samples_ms, self.statistic).is_some_and(|ms| self.slo.is_met_by(ms))
    }

    /// In order. A reply has many ITLs, and at most one of any other latency.
    fn samples_ms(&self, request: TimedRequest<'_>) -> Vec<f64> {
        match self.latency {
            Latency::Itl => {
                let pairs = request.record.chunk_after_us.windows(2);
                sorted(pairs.map(|pair| pair[1].saturating_sub(pair[0]) as f64 / 1e3))
            }
            latency => Vec::from_iter(request.timing.and_then(|timing| timing.latency_ms(latency))),
        }
    }

    /// What a cut-off request's latency is known to be at least. For TPOT it is the pace until the cut-off, and
    /// for ITL the longest gap.
    fn lower_bound_ms(&self, request: TimedRequest<'_>) -> Option<f64> {
        let TimedRequest { record, wait_us, .. } = request;
        let measured_ms = self.samples_ms(request).last().copied();
        let waited_ms = record.end_us.saturating_sub(record.sent_us - wait_us) as f64 / 1e3;
        match self.latency {
            Latency::Ttft | Latency::Answer => measured_ms.or(Some(waited_ms)),
            Latency::E2e => Some(waited_ms),
            Latency::Tpot => measured_ms,
            Latency::Itl if record.chunk_after_us.is_empty() => None,
            Latency::Itl => Some(measured_ms.unwrap_or(0.0).max(record.silent_at_end_us() as f64 / 1e3)),
        }
    }

    /// `unserved` counts the cut-off requests that `hung` too, so those are not censored as well.
    pub fn left_out(&self, unserved: u64, hung: &[bool]) -> LeftOut {
        let mut censored_ms = Vec::new();
        for (index, bound_ms) in self.censored_ms.iter().enumerate() {
            if hung.get(index) != Some(&true) {
                censored_ms.extend(bound_ms);
            }
        }
        LeftOut { infinite: self.infinite.saturating_add(unserved), censored_ms }
    }

    /// Over the measured, the censored and the infinite latencies. `None` if the result is infinite.
    pub fn value_ms(&self, timings: &[Timing], itl: &IntervalHistogram, left_out: &LeftOut) -> Option<f64> {
        if self.latency == Latency::Itl {
            return self.itl_ms(itl, timings.len(), left_out);
        }
        let measured_ms = timings.iter().filter_map(|timing| timing.latency_ms(self.latency));
        let mut all_ms = sorted(measured_ms.chain(left_out.censored_ms.iter().copied()));
        let infinite = left_out.infinite.min(MAX_INFINITE_PER_FINITE * all_ms.len() as u64);
        all_ms.extend(std::iter::repeat_n(f64::INFINITY, infinite as usize));
        statistic_of(&all_ms, self.statistic).filter(|value| value.is_finite())
    }

    /// A request that was not answered stands for as many infinite gaps as the mean reply has gaps.
    fn itl_ms(&self, measured: &IntervalHistogram, replies: usize, left_out: &LeftOut) -> Option<f64> {
        let infinite = left_out.infinite as f64 * ratio(measured.len() as f64, replies as f64)?;
        let mut finite = measured.clone();
        for &bound_ms in &left_out.censored_ms {
            finite.add_between(&[0, (bound_ms * 1e3).round() as u64]);
        }
        match self.statistic {
            Statistic::Mean if left_out.infinite > 0 => None,
            Statistic::Mean => Some(finite.distribution()?.mean),
            Statistic::Percentile(percent) => {
                let quantile = percent / 100.0 * (1.0 + ratio(infinite, finite.len() as f64)?);
                (quantile <= 1.0).then(|| finite.quantile_ms(quantile))
            }
        }
    }
}

fn statistic_of(sorted: &[f64], statistic: Statistic) -> Option<f64> {
    match statistic {
        Statistic::Mean => ratio(sorted.iter().sum(), sorted.len() as f64),
        Statistic::Percentile(percent) => percentile(sorted, percent),
    }
}

/// The latencies of some requests against a limit.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct LatencyCounts {
    replies: f64,
    samples: f64,
    over_limit: f64,
    sum_ms: f64,
    /// The requests that count as infinitely slow.
    pub infinite: f64,
}

impl LatencyCounts {
    pub fn add_reply(&mut self, samples_ms: &[f64], slo: &Slo, is_excused: bool) {
        self.replies += 1.0;
        self.samples += samples_ms.len() as f64;
        if !is_excused {
            self.over_limit += samples_ms.iter().filter(|&&ms| !slo.is_met_by(ms)).count() as f64;
            self.sum_ms += samples_ms.iter().sum::<f64>();
        }
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            replies: self.replies + other.replies,
            samples: self.samples + other.samples,
            over_limit: self.over_limit + other.over_limit,
            sum_ms: self.sum_ms + other.sum_ms,
            infinite: self.infinite + other.infinite,
        }
    }

    /// Whether they miss the target even if `share_to_come` times as many more take no time at all.
    pub fn miss(self, target: &LatencyTarget, share_to_come: f64) -> bool {
        let mut infinite = self.infinite;
        if target.latency == Latency::Itl {
            infinite *= ratio(self.samples, self.replies).unwrap_or(1.0).max(1.0);
        }
        let all = (self.samples + infinite) * (1.0 + share_to_come);
        match target.statistic {
            Statistic::Mean => {
                infinite > 0.0 || ratio(self.sum_ms, all).is_some_and(|ms| !target.slo.is_met_by(ms))
            }
            Statistic::Percentile(percent) => self.over_limit + infinite > (1.0 - percent / 100.0) * all,
        }
    }
}
