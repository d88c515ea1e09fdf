//! The noise of a single measurement, from how its stretches of time differ.
//!
//! Requests that are in flight together share their luck, so they are not independent samples. The
//! block jackknife (Künsch, 1989) leaves out one whole stretch of consecutive requests at a time.

use std::collections::BTreeMap;

use super::Figure;
use super::noise::Spread;
use super::run::Delivered;
use crate::analysis::stats::{percentile, sorted};
use crate::analysis::{Timing, Window};
use crate::base::clock::seconds;
use crate::model::record::{Outcome, Record, RunInfo};

const MIN_STRETCHES: usize = 3;
/// Few and long, so that slow swings of the server show between them.
const MAX_STRETCHES: usize = 4;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Request {
    pub sent_s: f64,
    /// How long it held its worker.
    pub busy_s: f64,
    /// Those that count towards throughput.
    pub tokens: f64,
    /// Absent unless it was `ok`, like the next two.
    pub ttft_ms: Option<f64>,
    pub tpot_ms: Option<f64>,
    pub e2e_ms: Option<f64>,
}

/// What is kept of a point's records.
#[derive(Clone, Debug, Default)]
pub(crate) struct Requests {
    pub all: Vec<Request>,
    pub by_prompt: BTreeMap<String, Delivered>,
}

impl Requests {
    pub fn add(&mut self, run: &RunInfo, record: &Record) {
        let is_ok = record.outcome == Outcome::Ok;
        let timing = Timing::of(record).filter(|_| is_ok);
        let tokens = record.output_tokens.filter(|_| record.outcome != Outcome::Failed);
        self.all.push(Request {
            sent_s: seconds(record.sent_us),
            busy_s: seconds(record.end_us.saturating_sub(record.sent_us)),
            tokens: tokens.unwrap_or(0) as f64,
            ttft_ms: timing.map(|timing| timing.ttft_ms()),
            tpot_ms: timing.and_then(|timing| timing.tpot_ms()),
            e2e_ms: timing.map(|timing| timing.e2e_ms()),
        });
        if let (true, Some(output)) = (is_ok, tokens) {
            // Each run makes up other synthetic prompts, so those pair by their number.
            let prompt = if run.plan.is_synthetic() { &record.prompt_id } else { &record.prompt_hash };
            let input = record.input_tokens.unwrap_or(0) as f64;
            let delivered = Delivered { requests: 1.0, input, output: output as f64 };
            self.by_prompt.entry(prompt.clone()).or_default().add(delivered);
        }
    }
}

/// `requests` are in the order of sending. No stretch is shorter than the `at_once` that overlap.
pub(crate) fn of_requests(figure: Figure, requests: &[Request], at_once: usize) -> Spread {
    jackknife(requests, at_once, |rest| figure.log(value(figure, rest)?))
}

pub(super) fn of_windows(figure: Figure, windows: &[Window]) -> Spread {
    let weighted = |window: &Window| {
        let spec = window.spec_decode.as_ref()?;
        Some((figure.of_speculation(spec)?, spec.drafted.map_or(1.0, |drafted| drafted as f64)))
    };
    jackknife(&windows.iter().filter_map(weighted).collect::<Vec<_>>(), 1, |rest| {
        let total = |of: fn(&(f64, f64)) -> f64| rest.iter().map(of).sum::<f64>();
        figure.log(total(|(value, weight)| value * weight) / total(|(_, weight)| *weight))
    })
}

/// For throughput, the tokens per second of a worker's time. The whole is that times the workers,
/// and a stretch of it has no edges to cut through replies.
pub(crate) fn value(figure: Figure, requests: &[Request]) -> Option<f64> {
    let at = |percent, of: fn(&Request) -> Option<f64>| {
        percentile(&sorted(requests.iter().filter_map(of)), percent)
    };
    let total = |of: fn(&Request) -> f64| requests.iter().map(of).sum::<f64>();
    match figure {
        Figure::Throughput => Some(total(|request| request.tokens) / total(|request| request.busy_s)),
        Figure::TtftP50 => at(50.0, |request| request.ttft_ms),
        Figure::TtftP95 => at(95.0, |request| request.ttft_ms),
        Figure::TtftP99 => at(99.0, |request| request.ttft_ms),
        Figure::TpotP50 => at(50.0, |request| request.tpot_ms),
        Figure::E2eP50 => at(50.0, |request| request.e2e_ms),
        Figure::Prefill | Figure::Generation | Figure::AcceptanceLength | Figure::AcceptanceRate => None,
    }
}

fn jackknife<T: Copy>(items: &[T], shortest: usize, log_of: impl Fn(&[T]) -> Option<f64>) -> Spread {
    let count = (items.len() / shortest.max(1)).min(MAX_STRETCHES);
    if count < MIN_STRETCHES {
        return Spread::UNKNOWN;
    }
    let edge = |index: usize| index * items.len() / count;
    let without = |index: usize| log_of(&[&items[..edge(index)], &items[edge(index + 1)..]].concat());
    let Some(logs) = (0..count).map(without).collect::<Option<Vec<f64>>>() else { return Spread::UNKNOWN };
    let Spread { variance, freedom } = Spread::of(&logs);
    Spread { variance: variance * freedom * freedom / count as f64, freedom }
}
