//! Speculative decoding that does not pay, or was measured on the wrong text.

use super::sweep::{at_lower_load, worst_of};
use super::{FindingDraft, PointContext, SweepContext, SweepDraft, out_of, percent};
use crate::analysis::suspects::SuspectKind;
use crate::analysis::{PointSummary, SpecDecode};

const MIN_HEALTHY_RATE: f64 = 0.3;
const MIN_HEALTHY_LENGTH: f64 = 1.5;
/// A position that is accepted less often than this seldom pays for its verification.
const MIN_USEFUL_POSITION_RATE: f64 = 0.2;
const MAX_LISTED_POSITIONS: usize = 8;
const MIN_DRAFTED_TOKENS: u64 = 100;
const MIN_RELATIVE_FALL: f64 = 0.2;
/// Acceptance differs much from prompt to prompt, so fewer requests show only how their prompts differ.
const MIN_REQUESTS_ACROSS_LOADS: u64 = 16;
/// A drafted token's variance: the binomial's maximum of 0.25, times a heuristic 3 since a step's tokens
/// are accepted or rejected together.
const VARIANCE_PER_TOKEN: f64 = 0.75;

/// The acceptance rate or, from a source without one, the accepted tokens a step.
fn acceptance(spec: &SpecDecode) -> Option<f64> {
    spec.acceptance_rate.or(spec.acceptance_length.map(|length| length - 1.0))
}

/// `None` if too few tokens were drafted to judge by.
fn reliable_acceptance(spec: &SpecDecode) -> Option<f64> {
    if spec.drafted.is_some_and(|drafted| drafted < MIN_DRAFTED_TOKENS) {
        return None;
    }
    acceptance(spec)
}

/// Writes a value of [`acceptance`] in the unit that `spec` has.
fn acceptance_text(spec: &SpecDecode, value: f64) -> String {
    if spec.acceptance_rate.is_some() {
        percent(value)
    } else {
        format!("an acceptance length of {:.2}", 1.0 + value)
    }
}

/// The relative fall, if it is large and passes a two-proportion z-test at z = 3.
/// `drafted` has the sample sizes before and after, where they are known.
fn significant_fall(before: f64, after: f64, drafted: [Option<u64>; 2]) -> Option<f64> {
    let variance: f64 = drafted.into_iter().flatten().map(|tokens| VARIANCE_PER_TOKEN / tokens as f64).sum();
    let fall = 1.0 - after / before;
    let is_significant = fall >= MIN_RELATIVE_FALL && before - after >= 3.0 * variance.sqrt();
    is_significant.then_some(fall)
}

pub(super) fn low_acceptance(context: &PointContext<'_>) -> Option<FindingDraft> {
    let spec = context.point.spec_decode.as_ref()?;
    let min_healthy =
        if spec.acceptance_rate.is_some() { MIN_HEALTHY_RATE } else { MIN_HEALTHY_LENGTH - 1.0 };
    let accepted = reliable_acceptance(spec).filter(|&accepted| accepted < min_healthy)?;
    let mut message = match (spec.acceptance_rate, spec.acceptance_length) {
        (Some(rate), Some(length)) => format!(
            "{} of the drafted tokens were wasted, and the acceptance length was {length:.2}.",
            percent(1.0 - rate)
        ),
        (Some(rate), None) => format!("{} of the drafted tokens were wasted.", percent(1.0 - rate)),
        (None, _) => format!("Drafts were mostly wasted: they yielded {}.", acceptance_text(spec, accepted)),
    };
    let positions = spec.per_position.as_deref().unwrap_or_default();
    if !positions.is_empty() {
        let rates: Vec<String> =
            positions.iter().take(MAX_LISTED_POSITIONS).map(|&rate| percent(rate)).collect();
        message += &format!(" Accepted by position: {}.", rates.join(", "));
    }
    let useful = positions.iter().take_while(|&&rate| rate >= MIN_USEFUL_POSITION_RATE).count();
    let advice = if useful > 0 && useful < positions.len() {
        format!("Draft {useful} per step instead of {}, and compare with speculation off.", positions.len())
    } else {
        "Check that the draft suits this model and these prompts, and compare with speculation off."
            .to_owned()
    };
    Some(FindingDraft::warning(-accepted, message, advice))
}

pub(super) fn acceptance_falls_with_load(
    &SweepContext { points, .. }: &SweepContext<'_>,
) -> Option<SweepDraft> {
    worst_of(points, |point| fall_from_lowest_load(point, points))
}

fn fall_from_lowest_load(point: &PointSummary, all: &[PointSummary]) -> Option<FindingDraft> {
    let (lowest, before) = at_lower_load(point, all)
        .filter(|other| have_comparable_prompts(other, point))
        .filter_map(|other| Some((other, reliable_acceptance(other.spec_decode.as_ref()?)?)))
        .min_by(|(a, _), (b, _)| a.load().order(b.load()))?;
    let spec = point.spec_decode.as_ref()?;
    let after = reliable_acceptance(spec)?;
    let fall = significant_fall(before, after, [lowest.spec_decode.as_ref()?.drafted, spec.drafted])?;
    let message = format!(
        "Acceptance fell with load, from {} at {} to {} at {}.",
        acceptance_text(spec, before),
        lowest.id,
        acceptance_text(spec, after),
        point.id
    );
    let advice = "A draft's quality should not depend on the batch, so suspect the engine. \
                  Compare with speculation off at that load.";
    Some(FindingDraft::warning(fall, message, advice))
}

/// Points that sent equally many requests sent the same prompts.
fn have_comparable_prompts(a: &PointSummary, b: &PointSummary) -> bool {
    a.requests.sent == b.requests.sent || a.requests.ok.min(b.requests.ok) >= MIN_REQUESTS_ACROSS_LOADS
}

pub(super) fn synthetic_speculation(context: &PointContext<'_>) -> Option<FindingDraft> {
    if context.point.spec_decode.is_none() || !context.run.plan.is_synthetic() {
        return None;
    }
    let message =
        "Speculation was measured on made-up text, where drafts fare quite otherwise than on real prompts.";
    Some(FindingDraft::warning(0.0, message, "Judge acceptance and its speed-up with --dataset."))
}

/// A run of one token is the easiest text to draft: an n-gram draft predicts all of it.
pub(super) fn inflated_acceptance(
    &PointContext { point, diagnostics, .. }: &PointContext<'_>,
) -> Option<FindingDraft> {
    let spec = point.spec_decode.as_ref()?;
    let accepted = acceptance(spec).filter(|&accepted| accepted > 0.0)?;
    let replies = point.suspects.get(SuspectKind::Degenerate.name()).copied().unwrap_or(0)
        + diagnostics.failed_token_zero.count;
    if replies == 0 {
        return None;
    }
    let message = format!(
        "{} had a long run of token 0, which is easy to draft, so an acceptance of {} may be far too high.",
        out_of(replies, point.requests.sent, "replies"),
        acceptance_text(spec, accepted)
    );
    let advice = "Judge acceptance and its speed-up only by a run without such replies.";
    Some(FindingDraft::warning(replies as f64 / point.requests.sent as f64, message, advice))
}

#[cfg(test)]
mod tests {
    use crate::testing::{ClosedLoop, message, observed_in, planned, scrapes, ten_seconds, vllm};

    fn has_falling_acceptance(pages: impl Iterator<Item = String>) -> bool {
        let load = ClosedLoop { workers: 4, each: 20, stagger_ms: 0, ttft_ms: 10, tpot_ms: 10, tokens: 50 };
        let mut records = load.records();
        for record in &mut records {
            record.sent_us += 1_000_000;
            record.end_us += 1_000_000;
        }
        let point =
            observed_in(&planned("--concurrency 4"), records, scrapes("a", &pages.collect::<Vec<_>>()));
        message(&point, "acceptance_falls").is_some()
    }

    /// vLLM's counters around ten windows, each of 100 steps with this acceptance length.
    fn pages_with_lengths(lengths: [f64; 10]) -> impl Iterator<Item = String> {
        (0..=10).map(move |done| {
            let steps = 100 * done as u64;
            let accepted: f64 = lengths[..done].iter().map(|length| (length - 1.0) * 100.0).sum();
            vllm(0, steps, 3 * steps, &[accepted.round() as u64])
        })
    }

    #[test]
    fn runs_of_token_zero_put_the_acceptance_in_doubt() {
        let remark = |degenerate: usize, pages: &[String]| {
            let mut records = ten_seconds();
            for record in &mut records[..degenerate] {
                record.suspects = vec!["degenerate".into()];
            }
            let point = observed_in(&planned(""), records, scrapes("a", pages));
            message(&point, "inflated_acceptance").map(str::to_owned)
        };
        let drafting = [vllm(0, 0, 0, &[0]), vllm(0, 100, 300, &[219])];
        assert_eq!(
            remark(3, &drafting).unwrap(),
            "3 of 10 replies had a long run of token 0, which is easy to draft, so an acceptance of 73% may be far too high."
        );
        assert_eq!(remark(0, &drafting), None);
        assert_eq!(remark(3, &[String::new(), String::new()]), None);
    }

    #[test]
    fn acceptance_that_slides_over_ten_windows_falls() {
        let sliding = std::array::from_fn(|index| 3.0 - 1.5 * index as f64 / 9.0);
        assert!(has_falling_acceptance(pages_with_lengths(sliding)));

        let with_few_steps = (0..=10u64).map(|done| {
            let steps = 20 * done;
            vllm(0, steps, 3 * steps, &[55 * done - 5 * done * done / 2])
        });
        assert!(has_falling_acceptance(with_few_steps));

        let noisy = [3.0, 2.0, 3.0, 3.0, 2.5, 2.0, 2.0, 2.6, 1.8, 1.9];
        assert!(!has_falling_acceptance(pages_with_lengths(noisy)));
    }
}
