//! Runs whose true metrics and noise are known.

use std::collections::BTreeMap;
use std::f64::consts::TAU;

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use crate::compare::detection::Detection;
use crate::compare::lengths::TokenTotals;
use crate::compare::observations::LogObservation;
use crate::compare::run::MeasuredPoint;
use crate::compare::variance::Variance;
use crate::compare::{ComparedRun, PointKey, metrics};
use crate::model::metric::Metric;
use crate::model::plan::{Load, StoredLoad, Workload};
use crate::model::record::RunInfo;

pub const CONCURRENCIES: [u32; 4] = [1, 4, 16, 64];

/// Each metric's true value at concurrency 1. All grow with the square root of the concurrency.
const BASE_VALUES: [(Metric, f64); 3] =
    [(Metric::OutputThroughput, 100.0), (Metric::TTFT_P95, 50.0), (Metric::TPOT_P50, 10.0)];

pub struct TrialRng(ChaCha8Rng);

impl TrialRng {
    pub fn new(seed: u64) -> Self {
        Self(ChaCha8Rng::seed_from_u64(seed))
    }

    pub fn uniform(&mut self) -> f64 {
        self.0.random()
    }

    /// A standard normal variate, by the Box-Muller transform.
    pub fn normal(&mut self) -> f64 {
        let radius = (-2.0 * (1.0 - self.uniform()).ln()).sqrt();
        radius * (TAU * self.uniform()).cos()
    }
}

/// A build of a server, and how it is measured. Each function takes a metric and a concurrency. Noise is a
/// standard deviation on the log scale.
#[derive(Clone, Copy)]
pub struct SyntheticBuild {
    pub runs: u32,
    pub repeats: u32,
    /// What the metric's true value is multiplied by.
    pub factor: fn(Metric, u32) -> f64,
    /// Drawn for each metric in each repeat.
    pub repeat_noise: fn(Metric, u32) -> f64,
    /// Drawn once for a run. It worsens or improves all metrics at all points together.
    pub run_noise: f64,
}

pub const DEFAULT_BUILD: SyntheticBuild =
    SyntheticBuild { runs: 1, repeats: 5, factor: |_, _| 1.0, repeat_noise: |_, _| 0.02, run_noise: 0.0 };
pub const NOISELESS_BUILD: SyntheticBuild = SyntheticBuild { repeat_noise: |_, _| 0.0, ..DEFAULT_BUILD };

/// `factor` for throughput, and 1 for any other metric.
pub fn on_throughput(metric: Metric, factor: f64) -> f64 {
    if metric == Metric::OutputThroughput { factor } else { 1.0 }
}

impl SyntheticBuild {
    pub fn measure(&self, rng: &mut TrialRng) -> Vec<ComparedRun> {
        let mut runs = Vec::new();
        for _ in 0..self.runs {
            runs.push(self.measure_run(rng));
        }
        runs
    }

    pub fn seeded_run(&self, seed: u64) -> ComparedRun {
        self.measure_run(&mut TrialRng::new(seed))
    }

    fn measure_run(&self, rng: &mut TrialRng) -> ComparedRun {
        let run_effect = self.run_noise * rng.normal();
        let mut points = Vec::new();
        for _ in 0..self.repeats {
            for concurrency in CONCURRENCIES {
                points.push(self.measure_point(concurrency, run_effect, rng));
            }
        }
        run_with(points)
    }

    fn measure_point(&self, concurrency: u32, run_effect: f64, rng: &mut TrialRng) -> MeasuredPoint {
        let mut point = empty_point(concurrency);
        for (metric, base_value) in BASE_VALUES {
            let true_value = base_value * f64::from(concurrency).sqrt() * (self.factor)(metric, concurrency);
            let repeat_error = (self.repeat_noise)(metric, concurrency) * rng.normal();
            let log_error = metrics::as_loss(metric, run_effect) + repeat_error;
            point.observations.insert(metric, observation(true_value * log_error.exp()));
        }
        point
    }
}

pub fn observation(value: f64) -> LogObservation {
    LogObservation {
        log: value.ln(),
        within_variance: Variance::UNKNOWN,
        is_autocorrelated: false,
        schedule: None,
    }
}

/// A point of 100 requests that all succeeded, without any metric.
pub fn empty_point(concurrency: u32) -> MeasuredPoint {
    let workload = Workload { input_tokens: Some(512), max_tokens: Some(128), ..Workload::default() };
    MeasuredPoint {
        id: String::new(),
        key: PointKey { load: StoredLoad::new(Load::Closed(concurrency), None), workload },
        workload_is_inferred: false,
        is_complete: true,
        ok: 100,
        failed: Some(0),
        harmony: Some(0),
        suspect: Some(0),
        observations: BTreeMap::new(),
        tokens: TokenTotals { requests: 100.0, input: 51_200.0, output: 12_800.0 },
        tokens_by_prompt: BTreeMap::new(),
        has_probes: false,
        detection: Detection::default(),
        uncorrected: BTreeMap::new(),
        cut_off: 0,
        queue_trend: None,
        slo: None,
        accuracy: None,
        acceptance_by_position: Vec::new(),
    }
}

pub fn run_with(points: Vec<MeasuredPoint>) -> ComparedRun {
    ComparedRun {
        path: "run.tar.gz".into(),
        sha256: None,
        info: RunInfo::default(),
        is_result_file: false,
        partial_reason: None,
        soak: None,
        findings: Vec::new(),
        points,
    }
}
