//! Runs whose true figures and noise are known.

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use crate::compare::{Delivered, Figure, Load, Measurement, PointKey, Reading, Run, Spread};
use crate::model::plan::Workload;
use crate::model::record::RunInfo;

pub const LOADS: [u32; 4] = [1, 4, 16, 64];

pub struct Dice(ChaCha8Rng);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(ChaCha8Rng::seed_from_u64(seed))
    }

    pub fn uniform(&mut self) -> f64 {
        self.0.random()
    }

    /// By Box and Muller.
    pub fn normal(&mut self) -> f64 {
        (-2.0 * (1.0 - self.uniform()).ln()).sqrt() * (std::f64::consts::TAU * self.uniform()).cos()
    }
}

/// Each function takes a figure and a concurrency.
#[derive(Clone, Copy)]
pub struct Build {
    pub runs: u32,
    pub repeats: u32,
    /// What the usual figure is multiplied by.
    pub factor: fn(Figure, u32) -> f64,
    /// Of each figure in each repeat, independently.
    pub noise: fn(Figure, u32) -> f64,
    /// Of a whole run: it slows all figures at all points together.
    pub night_noise: f64,
}

pub const USUAL: Build =
    Build { runs: 1, repeats: 5, factor: |_, _| 1.0, noise: |_, _| 0.02, night_noise: 0.0 };

/// A factor that is 1 for all but throughput.
pub fn throughput(figure: Figure, factor: f64) -> f64 {
    if figure == Figure::Throughput { factor } else { 1.0 }
}

impl Build {
    pub fn measure(&self, dice: &mut Dice) -> Vec<Run> {
        let run = |_| {
            let night = self.night_noise * dice.normal();
            let loads = (0..self.repeats).flat_map(|_| LOADS);
            run_with(loads.map(|users| self.point(users, night, dice)).collect())
        };
        (0..self.runs).map(run).collect()
    }

    pub fn once(&self, seed: u64) -> Run {
        self.measure(&mut Dice::new(seed)).remove(0)
    }

    fn point(&self, users: u32, night: f64, dice: &mut Dice) -> Measurement {
        let load = f64::from(users).sqrt();
        let usual = [
            (Figure::Throughput, 100.0 * load),
            (Figure::TtftP95, 50.0 * load),
            (Figure::TpotP50, 10.0 * load),
        ];
        let read = |(figure, usual): (Figure, f64)| {
            let luck = figure.as_loss(night) + (self.noise)(figure, users) * dice.normal();
            (figure, reading(usual * (self.factor)(figure, users) * luck.exp()))
        };
        Measurement { readings: usual.map(read).into(), ..point(users) }
    }
}

pub fn reading(value: f64) -> Reading {
    Reading { log: value.ln(), within: Spread::UNKNOWN }
}

/// Of 100 requests that all went well, and with no figures.
pub fn point(users: u32) -> Measurement {
    let workload = Workload { input_tokens: Some(512), max_tokens: Some(128), depth: None };
    Measurement {
        id: String::new(),
        key: PointKey { load: Load { concurrency: Some(users), rate: None, trace_speed: None }, workload },
        workload_is_inferred: false,
        is_complete: true,
        ok: 100,
        failed: Some(0),
        harmony: Some(0),
        suspect: Some(0),
        readings: Default::default(),
        delivered: Delivered { requests: 100.0, input: 51_200.0, output: 12_800.0 },
        by_prompt: Default::default(),
        slo: None,
        accuracy: None,
    }
}

pub fn run_with(points: Vec<Measurement>) -> Run {
    Run {
        path: "run.tar.gz".into(),
        sha256: None,
        info: RunInfo::default(),
        is_result_file: false,
        partial: None,
        soak: None,
        findings: Vec::new(),
        points,
    }
}
