//! Pairs two sides' answers question by question, which detects a far smaller loss than their scores would.
//!
//! The test is McNemar's exact test (McNemar, 1947) on the answers that changed. The interval is Wald's for
//! paired proportions, with half an answer added in each direction, after Agresti and Min (2005).

use std::collections::BTreeMap;

use serde::Serialize;

use super::pairing::PointPair;
use super::variance::mean;
use super::{BOTH_SIDES, SECOND};
use crate::analysis::{Accuracy, PairedCounts};

/// The normal quantile of a two-sided 95% interval.
const Z_95: f64 = 1.96;
/// In points of the score: the gate's default tolerance.
const NO_CHANGE_WITHIN: f64 = 3.0;

/// At one point. A question that a side answered several times counts by its share of right answers.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct PairedAccuracy {
    pub point: String,
    #[serde(flatten)]
    pub counts: PairedCounts,
    /// The first side's score over the paired questions, in percent.
    pub first: f64,
    pub second: f64,
    /// The 95% interval of the second score less the first.
    pub interval: [f64; 2],
    /// Questions that the first side got right, and for which the second has no grade.
    #[serde(rename = "unmarked")]
    pub ungraded: u64,
}

/// A side's share of right answers, by the id of the question.
type QuestionScores<'a> = BTreeMap<&'a str, f64>;

/// For each point at which some question has a grade on both sides.
pub(super) fn paired(pairs: &[PointPair<'_>]) -> Vec<PairedAccuracy> {
    pairs.iter().filter_map(PairedAccuracy::at).collect()
}

/// Whether both sides asked questions at this point, graded or not.
pub(super) fn has_questions(pair: &PointPair<'_>) -> bool {
    BOTH_SIDES.into_iter().all(|side| results(pair, side).next().is_some())
}

fn results<'a>(pair: &PointPair<'a>, side: usize) -> impl Iterator<Item = &'a Accuracy> {
    pair.repeats(side).filter_map(|repeat| repeat.accuracy.as_ref())
}

fn question_scores<'a>(pair: &PointPair<'a>, side: usize) -> QuestionScores<'a> {
    let mut grades: BTreeMap<&str, Vec<f64>> = BTreeMap::new();
    for result in results(pair, side) {
        for id in &result.right_ids {
            grades.entry(id).or_default().push(1.0);
        }
        for id in &result.wrong_ids {
            grades.entry(id).or_default().push(0.0);
        }
    }
    grades.into_iter().map(|(id, grades)| (id, mean(grades))).collect()
}

fn count_ungraded(pair: &PointPair<'_>, first: &QuestionScores<'_>, second: &QuestionScores<'_>) -> u64 {
    let missing = first.iter().filter(|&(id, &score)| score > 0.5 && !second.contains_key(id)).count() as u64;
    // A smaller sample also lacks the questions that it never asked, and those do not count.
    let asked_without_grade =
        results(pair, SECOND).map(|result| result.marks.failed + result.marks.cut_short);
    missing.min(asked_without_grade.max().unwrap_or(0))
}

impl PairedAccuracy {
    /// Absent if no question has a grade on both sides.
    pub(super) fn at(pair: &PointPair<'_>) -> Option<Self> {
        let [first_scores, second_scores] = BOTH_SIDES.map(|side| question_scores(pair, side));
        let questions: Vec<[f64; 2]> =
            first_scores.iter().filter_map(|(id, &before)| Some([before, *second_scores.get(id)?])).collect();
        if questions.is_empty() {
            return None;
        }
        let count = questions.len() as f64;
        let [first, second] =
            BOTH_SIDES.map(|side| 100.0 * questions.iter().map(|scores| scores[side]).sum::<f64>() / count);
        let change = second - first;
        let sum_of_squares: f64 =
            questions.iter().map(|[before, after]| (100.0 * (after - before) - change).powi(2)).sum();
        // The two added half answers keep the interval from vanishing where no answer changed.
        let margin = Z_95 * (sum_of_squares + 100.0_f64.powi(2)).sqrt() / count;
        Some(Self {
            point: pair.key.to_string(),
            counts: PairedCounts {
                paired: questions.len() as u64,
                lost: questions.iter().filter(|[before, after]| after < before).count() as u64,
                gained: questions.iter().filter(|[before, after]| after > before).count() as u64,
            },
            first,
            second,
            interval: [change - margin, change + margin].map(|end| end.clamp(-100.0, 100.0)),
            ungraded: count_ungraded(pair, &first_scores, &second_scores),
        })
    }

    pub fn sentence(&self) -> String {
        let Self { point, first, second, interval: [low, high], ungraded, .. } = self;
        let PairedCounts { paired, lost, gained } = self.counts;
        let mut sentence = format!(
            "At {point}, on {paired} paired questions, accuracy is {first:.1}% against {second:.1}%: {lost} \
             were lost and {gained} gained, a change of {low:+.1} to {high:+.1} points."
        );
        if *ungraded > 0 {
            sentence += &format!(" {ungraded} more that were right are now ungraded.");
        }
        sentence
    }

    /// What to make of a change that is within chance.
    pub fn within_chance_sentence(&self) -> String {
        let [_, high] = self.interval;
        if self.worst_loss() <= NO_CHANGE_WITHIN && high <= NO_CHANGE_WITHIN {
            return "That is no change beyond chance.".to_owned();
        }
        format!("That is inconclusive: ask more questions to rule out a change of {NO_CHANGE_WITHIN} points.")
    }

    /// The two-sided test, at the level `alpha`.
    pub(super) fn has_changed(&self, alpha: f64) -> bool {
        let reversed = PairedCounts { lost: self.counts.gained, gained: self.counts.lost, ..self.counts };
        self.counts.mcnemar_p_value().min(reversed.mcnemar_p_value()) < alpha / 2.0
    }

    /// The largest loss, in points, that the interval allows if every ungraded answer was lost too.
    pub(super) fn worst_loss(&self) -> f64 {
        let [low, _] = self.interval;
        100.0 * self.ungraded as f64 / (self.counts.paired + self.ungraded) as f64 - low
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn too_few_questions_are_inconclusive_and_not_no_change() {
        let sentence = |interval| {
            let counts = PairedCounts { paired: 100, lost: 0, gained: 0 };
            PairedAccuracy { point: "c1".into(), counts, first: 90.0, second: 90.0, interval, ungraded: 0 }
                .within_chance_sentence()
        };
        assert!(sentence([-2.0, 2.0]).contains("no change"));
        assert!(sentence([-9.0, 2.0]).contains("inconclusive"));
        assert!(sentence([-2.0, 9.0]).contains("inconclusive"));
    }
}
