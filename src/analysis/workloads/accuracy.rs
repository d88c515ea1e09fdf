//! How many answers were right. A reply that failed or was cut short is neither right nor wrong.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde::{Deserialize, Serialize};
use statrs::distribution::{Binomial, DiscreteCDF};

use super::ReferenceTest;
use crate::analysis::stats::ratio;
use crate::model::plan::AccuracyPlan;
use crate::model::record::{Outcome, Record, RunInfo};

/// The standard normal quantile for a two-sided 95% interval.
const Z_INTERVAL: f64 = 1.959_963_984_540_054;
/// What the reference test assumed of every question before analysis version 5.
const FORMER_SIGMA: f64 = 50.0;
const MAX_CATEGORIES: usize = 200;

/// What a point of `accuracy` adds. Scores are in percent, as published ones are.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Accuracy {
    #[serde(flatten)]
    pub marks: Marks,
    /// Those of the `wrong` replies in which no answer could be read. Absent if the run's grader did not tell.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unreadable: Option<u64>,
    /// Questions that were never sent, since the point ended early.
    pub unasked: u64,
    /// The 95% Wilson score interval of `percent`.
    pub interval: Option<[f64; 2]>,
    /// The score over all questions if every ungraded one was wrong, and if every one was right.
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

#[derive(Clone, Copy)]
enum QuestionGrade {
    Right,
    Wrong,
    Failed,
    CutShort,
}

impl QuestionGrade {
    fn of(record: &Record) -> Self {
        match record.outcome {
            Outcome::Failed => Self::Failed,
            Outcome::Ok | Outcome::CutOff => match record.score {
                Some(score) if score >= 1.0 => Self::Right,
                Some(_) => Self::Wrong,
                None => Self::CutShort,
            },
        }
    }
}

impl Marks {
    fn add(&mut self, grade: QuestionGrade) {
        match grade {
            QuestionGrade::Right => self.right += 1,
            QuestionGrade::Wrong => self.wrong += 1,
            QuestionGrade::Failed => self.failed += 1,
            QuestionGrade::CutShort => self.cut_short += 1,
        }
        self.percent = ratio(100.0 * self.right as f64, (self.right + self.wrong) as f64);
    }
}

#[derive(Default)]
pub(super) struct AccuracyTally {
    reference: Option<f64>,
    sigma: Option<f64>,
    unreadable: Option<u64>,
    grades: Marks,
    by_category: BTreeMap<String, Marks>,
    right_ids: BTreeSet<String>,
    wrong_ids: BTreeSet<String>,
}

impl AccuracyTally {
    pub fn new(plan: AccuracyPlan, version: u32) -> Self {
        Self {
            reference: plan.reference,
            sigma: if version >= 5 { plan.reference_sigma } else { Some(FORMER_SIGMA) },
            unreadable: plan.counts_unreadable().then_some(0),
            ..Self::default()
        }
    }

    pub fn add(&mut self, record: &Record) {
        let grade = QuestionGrade::of(record);
        self.grades.add(grade);
        if let Some(count) = &mut self.unreadable
            && matches!(grade, QuestionGrade::Wrong)
        {
            *count += u64::from(record.unreadable);
        }
        if let Some(category) = &record.category
            && (self.by_category.len() < MAX_CATEGORIES || self.by_category.contains_key(category))
        {
            self.by_category.entry(category.clone()).or_default().add(grade);
        }
        let ids = match grade {
            QuestionGrade::Right => &mut self.right_ids,
            QuestionGrade::Wrong => &mut self.wrong_ids,
            QuestionGrade::Failed | QuestionGrade::CutShort => return,
        };
        ids.insert(record.prompt_id.clone());
    }

    pub fn summary(&self, run: &RunInfo) -> Accuracy {
        let Marks { right, wrong, failed, cut_short, .. } = self.grades;
        let sent = right + wrong + failed + cut_short;
        let questions = run.dataset.prompts.unwrap_or(0).max(sent);
        let score = |right: u64| 100.0 * right as f64 / questions as f64;
        let bounds = (questions > 0).then(|| [score(right), score(questions - wrong)]);
        Accuracy {
            marks: self.grades,
            unreadable: self.unreadable,
            unasked: questions - sent,
            interval: wilson_interval(right, right + wrong),
            bounds,
            by_category: self.by_category.clone(),
            test: self
                .reference
                .zip(bounds)
                .map(|(reference, bounds)| ReferenceTest::of(reference, self.sigma, questions, bounds)),
            right_ids: self.right_ids.iter().cloned().collect(),
            wrong_ids: self.wrong_ids.iter().cloned().collect(),
        }
    }
}

/// The Wilson score interval (Wilson, 1927), in percent.
fn wilson_interval(right: u64, graded: u64) -> Option<[f64; 2]> {
    let n = graded as f64;
    let p = ratio(right as f64, n)?;
    let z = Z_INTERVAL;
    let centre = p + z * z / (2.0 * n);
    let margin = z * (p * (1.0 - p) / n + z * z / (4.0 * n * n)).sqrt();
    Some([centre - margin, centre + margin].map(|end| (100.0 * end / (1.0 + z * z / n)).clamp(0.0, 100.0)))
}

/// Two sets of answers, on the questions that are graded in both.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub(crate) struct PairedCounts {
    pub paired: u64,
    /// Right in the first and wrong in the second.
    pub lost: u64,
    /// Wrong in the first and right in the second.
    pub gained: u64,
}

impl PairedCounts {
    pub fn between(first: &Accuracy, second: &Accuracy) -> Self {
        let in_both = |a: &[String], b: &[String]| {
            let a: HashSet<&String> = a.iter().collect();
            b.iter().filter(|id| a.contains(id)).count() as u64
        };
        let lost = in_both(&first.right_ids, &second.wrong_ids);
        let gained = in_both(&first.wrong_ids, &second.right_ids);
        let concordant =
            in_both(&first.right_ids, &second.right_ids) + in_both(&first.wrong_ids, &second.wrong_ids);
        Self { paired: concordant + lost + gained, lost, gained }
    }

    /// The one-sided p-value of McNemar's exact test (McNemar, 1947): how often chance alone would lose
    /// at least as many of the answers that changed.
    pub fn mcnemar_p_value(self) -> f64 {
        Binomial::new(0.5, self.lost + self.gained).map_or(1.0, |discordant| discordant.cdf(self.gained))
    }
}
