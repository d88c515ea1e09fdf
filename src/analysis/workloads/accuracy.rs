//! How many answers were right. A reply that failed or was cut short is neither right nor wrong.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde::{Deserialize, Serialize};
use statrs::distribution::{Binomial, DiscreteCDF};

use crate::analysis::stats::ratio;
use crate::model::plan::AccuracyPlan;
use crate::model::record::{Outcome, Record, RunInfo};

/// The standard normal quantiles for a two-sided 95% interval, a one-sided test at 5%, and a power of 80%.
const Z_INTERVAL: f64 = 1.959_963_984_540_054;
const Z_ALPHA: f64 = 1.644_853_626_951_472_7;
const Z_POWER: f64 = 0.841_621_233_572_914_4;
/// The greatest standard deviation that one question's score can have, in percent. It makes the test
/// conservative.
const MAX_SIGMA: f64 = 50.0;
const MAX_CATEGORIES: usize = 200;

/// What a point of `accuracy` adds. Scores are in percent, as published ones are.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Accuracy {
    #[serde(flatten)]
    pub marks: Marks,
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

/// A one-sided two-sample z-test at 5%, which allows for the reference's own sampling error too.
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
    /// The ungraded questions could decide it either way.
    Undecided,
    Fail,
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
    grades: Marks,
    by_category: BTreeMap<String, Marks>,
    right_ids: BTreeSet<String>,
    wrong_ids: BTreeSet<String>,
}

impl AccuracyTally {
    pub fn new(plan: AccuracyPlan) -> Self {
        Self { reference: plan.reference, ..Self::default() }
    }

    pub fn add(&mut self, record: &Record) {
        let grade = QuestionGrade::of(record);
        self.grades.add(grade);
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
            unasked: questions - sent,
            interval: wilson_interval(right, right + wrong),
            bounds,
            by_category: self.by_category.clone(),
            test: self
                .reference
                .zip(bounds)
                .map(|(reference, bounds)| ReferenceTest::of(reference, questions, bounds)),
            right_ids: self.right_ids.iter().cloned().collect(),
            wrong_ids: self.wrong_ids.iter().cloned().collect(),
        }
    }
}

impl ReferenceTest {
    fn of(reference: f64, questions: u64, [min_score, max_score]: [f64; 2]) -> Self {
        let standard_error = (2.0 * MAX_SIGMA * MAX_SIGMA / questions as f64).sqrt();
        let threshold = reference - Z_ALPHA * standard_error;
        // With so few questions that no score could fail, there is no test to pass.
        let can_fail = threshold > 0.0;
        let verdict = if can_fail && min_score >= threshold {
            AccuracyVerdict::Pass
        } else if max_score >= threshold {
            AccuracyVerdict::Undecided
        } else {
            AccuracyVerdict::Fail
        };
        Self { reference, threshold, detectable: (Z_ALPHA + Z_POWER) * standard_error, verdict }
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
