//! Speculative decoding that does not pay, or was measured on the wrong text.

use super::time::{Trend, trend};
use super::{Facts, Remark, RemarkOn, Sweep, percent};
use crate::analysis::{PointSummary, SpecDecode};

const LOW_RATE: f64 = 0.3;
const LOW_LENGTH: f64 = 1.5;
/// A position that is accepted less often than this seldom pays for its verification.
const WEAK_POSITION: f64 = 0.2;
const MIN_DRAFTED: u64 = 100;
const CLEAR_FALL: f64 = 0.2;

/// What a step gains from drafting, in whichever unit the source has.
fn any_yield(spec: &SpecDecode) -> Option<f64> {
    spec.acceptance_rate.or(spec.acceptance_length.map(|length| length - 1.0))
}

fn yield_of(spec: &SpecDecode) -> Option<f64> {
    any_yield(spec).filter(|_| spec.drafted.is_none_or(|drafted| drafted >= MIN_DRAFTED))
}

/// It must also exceed three standard errors of a share, allowing that a step's tokens stand or fall together.
fn clear_fall(before: f64, after: f64, drafted: [Option<u64>; 2]) -> Option<f64> {
    let variance: f64 = drafted.into_iter().flatten().map(|drafted| 0.75 / drafted as f64).sum();
    Some(1.0 - after / before).filter(|&fall| fall >= CLEAR_FALL && before - after >= 3.0 * variance.sqrt())
}

fn shown(spec: &SpecDecode, yielded: f64) -> String {
    if spec.acceptance_rate.is_some() {
        percent(yielded)
    } else {
        format!("{:.2} tokens a step", 1.0 + yielded)
    }
}

pub(super) fn low_acceptance(facts: &Facts<'_>) -> Option<Remark> {
    let spec = facts.point.spec_decode.as_ref()?;
    let low = if spec.acceptance_rate.is_some() { LOW_RATE } else { LOW_LENGTH - 1.0 };
    let yielded = yield_of(spec).filter(|&yielded| yielded < low)?;
    let mut message = match (spec.acceptance_rate, spec.acceptance_length) {
        (Some(rate), Some(length)) => format!(
            "{} of the drafted tokens were wasted, and a step yielded {length:.2} tokens.",
            percent(1.0 - rate)
        ),
        (Some(rate), None) => format!("{} of the drafted tokens were wasted.", percent(1.0 - rate)),
        (None, _) => format!("Drafts were mostly wasted: they yielded {}.", shown(spec, yielded)),
    };
    let positions = spec.per_position.as_deref().unwrap_or_default();
    if !positions.is_empty() {
        let shares: Vec<String> = positions.iter().take(8).map(|&share| percent(share)).collect();
        message += &format!(" Accepted by position: {}.", shares.join(", "));
    }
    let advice = match positions.iter().take_while(|&&share| share >= WEAK_POSITION).count() {
        useful if useful > 0 && useful < positions.len() => {
            format!("Draft {useful} a step instead of {}, and compare with speculation off.", positions.len())
        }
        _ => "Check that the draft suits this model and these prompts, and compare with speculation off."
            .to_owned(),
    };
    Some(Remark::warning(-yielded, message, advice))
}

pub(super) fn acceptance_falls_with_time(facts: &Facts<'_>) -> Option<Remark> {
    // A few requests show only how their prompts differ.
    let drafted = facts.point.spec_decode.as_ref().and_then(|spec| spec.drafted);
    let windows = Some(&facts.point.windows).filter(|_| facts.point.requests.sent >= 8)?;
    let Trend { early, late, .. } = trend(windows, |window| any_yield(window.spec_decode.as_ref()?))?;
    let fall = clear_fall(early, late, [drafted.map(|drafted| drafted / 3); 2])?;
    let spec = facts.point.windows.iter().find_map(|window| window.spec_decode.as_ref())?;
    let message = format!(
        "Acceptance fell over time, from {} in the first third to {} in the last.",
        shown(spec, early),
        shown(spec, late)
    );
    let advice = "Try --sampling shuffled to rule out the prompts' order. If it still falls, see whether a restart cures it.";
    Some(Remark::warning(fall, message, advice))
}

pub(super) fn acceptance_falls_with_load(&Sweep { points, .. }: &Sweep<'_>) -> Option<RemarkOn> {
    // Acceptance differs much from prompt to prompt, so a few requests say little unless they were the same ones.
    let comparable = |a: &PointSummary, b: &PointSummary| {
        a.requests.sent == b.requests.sent || a.requests.ok.min(b.requests.ok) >= 16
    };
    let yielded = |point: &PointSummary| yield_of(point.spec_decode.as_ref()?);
    let fall_at = |point: &PointSummary| {
        let lighter = super::sweep::lighter_than(point, points).filter(|other| comparable(other, point));
        let (base, before) = lighter
            .filter_map(|other| Some((other, yielded(other)?)))
            .min_by(|a, b| a.0.load().order(b.0.load()))?;
        let (spec, after) = (point.spec_decode.as_ref()?, yielded(point)?);
        let fall = clear_fall(before, after, [base.spec_decode.as_ref()?.drafted, spec.drafted])?;
        let message = format!(
            "Acceptance fell with load, from {} at {} to {} at {}.",
            shown(spec, before),
            base.id,
            shown(spec, after),
            point.id
        );
        let advice = "A draft's quality should not depend on the batch, so suspect the engine. Compare with speculation off at that load.";
        Some((Remark::warning(fall, message, advice), point.id.clone()))
    };
    super::sweep::gravest(points.iter().filter_map(fall_at))
}

pub(super) fn synthetic_speculation(facts: &Facts<'_>) -> Option<Remark> {
    facts.point.spec_decode.as_ref().filter(|_| facts.run.plan.is_synthetic())?;
    let message =
        "Speculation was measured on made-up text, where drafts fare quite otherwise than on real prompts.";
    Some(Remark::warning(0.0, message.to_owned(), "Judge acceptance and its speed-up with --dataset."))
}
