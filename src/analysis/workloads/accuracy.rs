//! How many answers were right. A reply that failed or was cut short is neither right nor wrong.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde::{Deserialize, Serialize};
use statrs::distribution::{Binomial, DiscreteCDF};

use crate::analysis::stats::ratio;
use crate::model::record::{Outcome, Record, RunInfo};

/// The normal quantiles at 97.5%, 95% and 80%.
const Z_INTERVAL: f64 = 1.959_963_984_540_054;
const Z_ALPHA: f64 = 1.644_853_626_951_472_7;
const Z_POWER: f64 = 0.841_621_233_572_914_4;
/// The standard deviation of one question's score, in percent, at its greatest.
const SIGMA: f64 = 50.0;
const MAX_CATEGORIES: usize = 200;

/// What a point of `accuracy` adds. Scores are in percent, as published ones are.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Accuracy {
    #[serde(flatten)]
    pub marks: Marks,
    /// Questions that were never sent, since the point ended early.
    pub unasked: u64,
    /// Wilson's 95% interval of `percent`.
    pub interval: Option<[f64; 2]>,
    /// The score over all questions if every one without a mark was wrong, and if every one was right.
    pub bounds: Option<[f64; 2]>,
    pub by_category: BTreeMap<String, Marks>,
    /// With `--reference`.
    pub test: Option<ReferenceTest>,
    /// The questions' ids, by which points and runs are paired.
    pub right_ids: Vec<String>,
    pub wrong_ids: Vec<String>,
}

/// Every question that was sent is exactly one of these.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Marks {
    pub right: u64,
    pub wrong: u64,
    pub failed: u64,
    /// By the token limit, the drain or a signal.
    pub cut_short: u64,
    /// right / (right + wrong).
    pub percent: Option<f64>,
}

/// A one-sided test at 5%, which allows for the reference's own sampling error too.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ReferenceTest {
    pub reference: f64,
    /// The least score that passes.
    pub threshold: f64,
    /// The least true loss that fails four times in five.
    pub detectable: f64,
    pub verdict: AccuracyVerdict,
}

/// From the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum AccuracyVerdict {
    Pass,
    /// The questions without a mark could decide it either way.
    Undecided,
    Fail,
}

impl Marks {
    fn add(&mut self, record: &Record) {
        *match (record.outcome, record.score) {
            (Outcome::Failed, _) => &mut self.failed,
            (_, None) => &mut self.cut_short,
            (_, Some(score)) if score >= 1.0 => &mut self.right,
            _ => &mut self.wrong,
        } += 1;
        self.percent = ratio(100.0 * self.right as f64, (self.right + self.wrong) as f64);
    }
}

#[derive(Default)]
pub(super) struct AccuracyTally {
    marks: Marks,
    by_category: BTreeMap<String, Marks>,
    right_ids: Vec<String>,
    wrong_ids: Vec<String>,
}

impl AccuracyTally {
    pub fn add(&mut self, record: &Record) {
        self.marks.add(record);
        if let Some(name) = record
            .category
            .as_ref()
            .filter(|name| self.by_category.len() < MAX_CATEGORIES || self.by_category.contains_key(*name))
        {
            self.by_category.entry(name.clone()).or_default().add(record);
        }
        if let Some(score) = record.score.filter(|_| record.outcome != Outcome::Failed) {
            (if score >= 1.0 { &mut self.right_ids } else { &mut self.wrong_ids })
                .push(record.prompt_id.clone());
        }
    }

    pub fn figures(&self, run: &RunInfo) -> Accuracy {
        let Marks { right, wrong, failed, cut_short, .. } = self.marks;
        let sent = right + wrong + failed + cut_short;
        let all = run.dataset.prompts.unwrap_or(0).max(sent);
        let bounds = (all > 0).then(|| [right, all - wrong].map(|count| 100.0 * count as f64 / all as f64));
        let reference = run.plan.goal.accuracy().and_then(|plan| plan.reference);
        let sorted = |ids: &[String]| ids.iter().cloned().collect::<BTreeSet<_>>().into_iter().collect();
        Accuracy {
            marks: self.marks,
            unasked: all - sent,
            interval: wilson(right, right + wrong),
            bounds,
            by_category: self.by_category.clone(),
            test: reference.zip(bounds).map(|(reference, bounds)| ReferenceTest::of(reference, all, bounds)),
            right_ids: sorted(&self.right_ids),
            wrong_ids: sorted(&self.wrong_ids),
        }
    }
}

impl ReferenceTest {
    fn of(reference: f64, questions: u64, [lowest, highest]: [f64; 2]) -> Self {
        let error = (2.0 * SIGMA * SIGMA / questions as f64).sqrt();
        let threshold = reference - Z_ALPHA * error;
        let verdict = match (lowest >= threshold, highest >= threshold) {
            // So few questions that no score could fail are no test.
            (true, _) if threshold > 0.0 => AccuracyVerdict::Pass,
            (_, true) => AccuracyVerdict::Undecided,
            (_, false) => AccuracyVerdict::Fail,
        };
        Self { reference, threshold, detectable: (Z_ALPHA + Z_POWER) * error, verdict }
    }
}

fn wilson(right: u64, marked: u64) -> Option<[f64; 2]> {
    let (share, n, z) = (ratio(right as f64, marked as f64)?, marked as f64, Z_INTERVAL);
    let (middle, reach) =
        (share + z * z / (2.0 * n), z * (share * (1.0 - share) / n + z * z / (4.0 * n * n)).sqrt());
    Some([middle - reach, middle + reach].map(|end| (100.0 * end / (1.0 + z * z / n)).clamp(0.0, 100.0)))
}

/// Two sets of answers, on the questions that both have a mark for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub(crate) struct PairedCounts {
    pub paired: u64,
    /// Right in the first and wrong in the second.
    pub lost: u64,
    pub gained: u64,
}

impl PairedCounts {
    pub fn between(first: &Accuracy, second: &Accuracy) -> Self {
        let shared = |a: &[String], b: &[String]| {
            let a: HashSet<&String> = a.iter().collect();
            b.iter().filter(|id| a.contains(id)).count() as u64
        };
        let (lost, gained) =
            (shared(&first.right_ids, &second.wrong_ids), shared(&first.wrong_ids, &second.right_ids));
        let agreeing =
            shared(&first.right_ids, &second.right_ids) + shared(&first.wrong_ids, &second.wrong_ids);
        Self { paired: agreeing + lost + gained, lost, gained }
    }

    /// McNemar's exact test: how often chance alone would lose as many of the answers that changed.
    pub fn chance_of_loss(self) -> f64 {
        Binomial::new(0.5, self.lost + self.gained).map_or(1.0, |changed| changed.cdf(self.gained))
    }
}
