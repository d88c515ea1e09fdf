//! Whether a score is below `--reference` by more than chance explains.

use serde::{Deserialize, Serialize};

/// The standard normal quantiles for a one-sided test at 5%, and for a power of 80%.
const Z_ALPHA: f64 = 1.644_853_626_951_472_7;
const Z_POWER: f64 = 0.841_621_233_572_914_4;
const BISECTIONS: u32 = 50;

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

impl ReferenceTest {
    /// `sigma` is the deviation of one question's score, in points. `bounds` are the score's.
    pub(super) fn of(
        reference: f64,
        sigma: Option<f64>,
        questions: u64,
        [min_score, max_score]: [f64; 2],
    ) -> Self {
        let n = questions as f64;
        let (threshold, detectable) = match sigma {
            Some(sigma) => {
                let standard_error = (2.0 * sigma * sigma / n).sqrt();
                (reference - Z_ALPHA * standard_error, (Z_ALPHA + Z_POWER) * standard_error)
            }
            None => (reference - least_loss(reference, n, 0.0), least_loss(reference, n, Z_POWER)),
        };
        // With so few questions that no score could fail, there is no test to pass.
        let can_fail = threshold > 0.0;
        let verdict = if can_fail && min_score >= threshold {
            AccuracyVerdict::Pass
        } else if max_score >= threshold {
            AccuracyVerdict::Undecided
        } else {
            AccuracyVerdict::Fail
        };
        Self { reference, threshold, detectable, verdict }
    }
}

/// The least loss, in points, that the pooled test of two proportions finds with the power whose quantile is
/// `z_power` (Fleiss, Statistical Methods for Rates and Proportions, 1981). It is `reference` if none would do.
fn least_loss(reference: f64, questions: f64, z_power: f64) -> f64 {
    let variance = |score: f64| score * (100.0 - score) / questions;
    // Scores move by whole answers. Without this allowance of half an answer, up to 6.3% of equal models would fail.
    let continuity = 50.0 / questions;
    let is_found = |loss: f64| {
        let if_equal = 2.0 * variance(reference - loss / 2.0);
        let if_lost = variance(reference) + variance(reference - loss);
        loss - continuity > Z_ALPHA * if_equal.sqrt() + z_power * if_lost.sqrt()
    };
    let (mut missed, mut found) = (0.0, reference);
    for _ in 0..BISECTIONS {
        let middle = f64::midpoint(missed, found);
        if is_found(middle) {
            found = middle;
        } else {
            missed = middle;
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use statrs::distribution::{Binomial, Discrete};

    use super::*;

    fn verdict(reference: f64, questions: u64, score: f64) -> AccuracyVerdict {
        ReferenceTest::of(reference, None, questions, [score; 2]).verdict
    }

    /// Exactly, when the reference too is measured on as many questions. The scores are the true ones.
    fn chance_of_failing(reference: f64, score: f64, questions: u64) -> f64 {
        let chances = |score: f64| {
            let right = Binomial::new(score / 100.0, questions).unwrap();
            let all =
                (0..=questions).map(|count| (100.0 * count as f64 / questions as f64, right.pmf(count)));
            all.filter(|(_, chance)| *chance > 1e-9).collect::<Vec<_>>()
        };
        let scores = chances(score);
        let given = |(reference, chance): (f64, f64)| {
            let threshold = ReferenceTest::of(reference, None, questions, [0.0; 2]).threshold;
            chance
                * scores.iter().filter(|(score, _)| *score < threshold).map(|(_, chance)| chance).sum::<f64>()
        };
        chances(reference).into_iter().map(given).sum()
    }

    #[test]
    fn five_times_the_errors_fail() {
        assert_eq!(verdict(98.0, 200, 90.0), AccuracyVerdict::Fail);
        assert_eq!(verdict(98.0, 200, 96.0), AccuracyVerdict::Pass);
        assert_eq!(verdict(100.0, 200, 100.0), AccuracyVerdict::Pass);
        assert_eq!(verdict(50.0, 2, 0.0), AccuracyVerdict::Undecided);
    }

    #[test]
    fn an_equal_model_fails_at_most_one_time_in_twenty() {
        for questions in [164, 200, 500, 1319] {
            for score in [10.0, 30.0, 50.0, 70.0, 90.0, 95.0, 98.0] {
                let chance = chance_of_failing(score, score, questions);
                assert!((0.03..0.05).contains(&chance), "{chance} at {score} of {questions}");
            }
        }
    }

    #[test]
    fn the_detectable_loss_fails_four_times_in_five() {
        for (reference, questions) in [(50.0, 200), (90.3, 1319), (98.0, 200)] {
            let loss = ReferenceTest::of(reference, None, questions, [0.0; 2]).detectable;
            let chance = chance_of_failing(reference, reference - loss, questions);
            assert!((0.77..0.85).contains(&chance), "{chance} at {reference} of {questions}");
        }
    }

    #[test]
    fn a_given_deviation_gives_the_threshold_of_tensorrt_llm() {
        let test = ReferenceTest::of(90.3, Some(50.0), 1319, [0.0; 2]);
        assert_eq!(format!("{:.3}", test.threshold), "87.097");
    }
}
