//! A run, reduced to what a comparison needs.

use std::collections::BTreeMap;

use serde::Serialize;

use super::noise::Spread;
use super::stretches::{self, Requests};
use super::{Figure, PointKey};
use crate::analysis::{Accuracy, Finding, PointSummary, SloResult, SoakResult, Summary};
use crate::model::record::RunInfo;

#[derive(Clone, Debug)]
pub(crate) struct Run {
    pub path: String,
    pub sha256: Option<String>,
    /// Of a result file, only the label, start, model, endpoint, meta and whether it is simulated.
    pub info: RunInfo,
    /// Whether it is from a file in the format of `vllm bench serve`, which has no records.
    pub is_result_file: bool,
    /// Why it was not finished.
    pub partial: Option<String>,
    pub soak: Option<SoakResult>,
    pub findings: Vec<Finding>,
    pub points: Vec<Measurement>,
}

/// How a result names a run.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Origin {
    pub path: String,
    pub sha256: Option<String>,
    pub label: String,
    pub started: String,
    pub simulated: bool,
    pub partial: bool,
}

/// One repeat of one point.
#[derive(Clone, Debug)]
pub(crate) struct Measurement {
    pub id: String,
    pub key: PointKey,
    /// Whether the key's workload is only the mean lengths that were delivered.
    pub workload_is_inferred: bool,
    pub is_complete: bool,
    pub ok: u64,
    pub failed: Option<u64>,
    pub harmony: Option<u64>,
    pub suspect: Option<u64>,
    pub readings: BTreeMap<Figure, Reading>,
    pub delivered: Delivered,
    /// Empty for a result file.
    pub by_prompt: BTreeMap<String, Delivered>,
    pub slo: Option<SloResult>,
    pub accuracy: Option<Accuracy>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Reading {
    pub log: f64,
    /// What the variation within this one measurement says of the log's noise.
    pub within: Spread,
}

/// The tokens of some `ok` requests.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Delivered {
    pub requests: f64,
    pub input: f64,
    pub output: f64,
}

impl Delivered {
    pub fn add(&mut self, other: Self) {
        self.requests += other.requests;
        self.input += other.input;
        self.output += other.output;
    }

    pub fn total(all: impl Iterator<Item = Self>) -> Self {
        let mut total = Self::default();
        all.for_each(|one| total.add(one));
        total
    }

    /// Of prompts, and of replies.
    pub fn mean_lengths(self) -> Option<[f64; 2]> {
        (self.requests > 0.0).then(|| [self.input / self.requests, self.output / self.requests])
    }
}

impl Run {
    /// `requests` are those of each of the summary's points.
    pub fn new(path: String, summary: Summary, requests: Vec<Requests>) -> Self {
        Self {
            path,
            sha256: summary.archive.map(|archive| archive.sha256),
            info: summary.run,
            is_result_file: false,
            partial: summary.partial_reason,
            soak: summary.soak,
            findings: summary.findings,
            points: summary.points.into_iter().zip(requests).map(Measurement::new).collect(),
        }
    }

    pub fn origin(&self) -> Origin {
        Origin {
            path: self.path.clone(),
            sha256: self.sha256.clone(),
            label: self.info.label.clone(),
            started: self.info.started.clone(),
            simulated: self.info.server.simulated,
            partial: self.partial.is_some(),
        }
    }
}

impl Measurement {
    fn new((point, mut requests): (PointSummary, Requests)) -> Self {
        let key = PointKey::of(&point);
        let at_once = point.users().map(f64::from).or(point.mean_in_flight).unwrap_or(1.0);
        requests.all.sort_by(|a, b| a.sent_s.total_cmp(&b.sent_s));
        let read = |figure: Figure| {
            let log = figure.log(figure.of_point(&point)?)?;
            let within = match figure.is_acceptance() {
                true => stretches::of_windows(figure, &point.windows),
                false => stretches::of_requests(figure, &requests.all, at_once.ceil() as usize),
            };
            Some((figure, Reading { log, within }))
        };
        Self {
            key,
            workload_is_inferred: false,
            is_complete: point.stop_reason.is_complete(),
            ok: point.requests.ok,
            failed: Some(point.requests.failed),
            harmony: point.harmony.as_ref().map(|kinds| kinds.values().sum()),
            suspect: Some(point.requests.suspect),
            readings: Figure::ALL.into_iter().filter_map(read).collect(),
            delivered: Delivered::total(requests.by_prompt.values().copied()),
            by_prompt: requests.by_prompt,
            id: point.id,
            slo: point.slo,
            accuracy: point.accuracy,
        }
    }
}
