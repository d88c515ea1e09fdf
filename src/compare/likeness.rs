//! Whether two sides did the same work: by what they asked for, and by what was delivered.

use std::collections::BTreeMap;

use super::noise::{Spread, mean};
use super::pairing::Pair;
use super::run::Delivered;
use super::{PointKey, Run};
use crate::analysis::setup::{self, Aspect, Difference};
use crate::base::text::listed;
use crate::model::record::RunInfo;

/// Mean lengths within this share of each other are the same work.
const LIKE_LENGTH: f64 = 0.1;
/// So are prompts within this many tokens, which a chat template or a cache marker may add.
const TEMPLATE_TOKENS: f64 = 32.0;
/// Sampled replies vary, so a difference must also exceed this many standard errors.
const CLEAR: f64 = 3.0;

/// All that differs between any run of one side and any of the other, each thing once.
pub(super) fn differences([first, second]: [&[Run]; 2]) -> Vec<Difference> {
    let mut found: Vec<Difference> = Vec::new();
    // The latest runs come last, and their values are the ones to show.
    for (a, b) in first.iter().rev().flat_map(|a| second.iter().rev().map(move |b| (a, b))) {
        for difference in between(a, b) {
            if !found.iter().any(|known| (known.aspect, &known.what) == (difference.aspect, &difference.what))
            {
                found.push(difference);
            }
        }
    }
    found
}

fn between(first: &Run, second: &Run) -> Vec<Difference> {
    let mut found = setup::differences(&first.info, &second.info);
    if first.is_result_file || second.is_result_file {
        let both_have_arrivals =
            [first, second].iter().all(|run| run.info.plan.workload_options.arrivals.is_some());
        let is_known =
            |what: &str| ["model", "endpoint"].contains(&what) || (what == "arrivals" && both_have_arrivals);
        found.retain(|one| one.aspect == Aspect::Meta || is_known(&one.what));
    } else {
        found.extend(setup::differences_in_limits(&first.info, &second.info));
    }
    found
}

/// The gate asks about a build, so the model and the hardware must stay as well as the work.
pub(super) fn bars_the_gate(difference: &Difference) -> bool {
    match difference.aspect {
        Aspect::Work | Aspect::Hardware => true,
        Aspect::Server => difference.what == "model",
        Aspect::Meta => ["gpu", "gpus"].contains(&difference.what.to_lowercase().as_str()),
        Aspect::Tuning => false,
    }
}

/// Why the gate cannot judge by this baseline, if it cannot.
pub(super) fn unfit(baseline: &RunInfo, candidate: &RunInfo, allow_different: bool) -> Option<String> {
    if baseline.server.simulated != candidate.server.simulated {
        return Some("only one of it and the candidate is simulated".to_owned());
    }
    let differences = setup::differences(baseline, candidate);
    let barring = differences.iter().filter(|one| !allow_different && bars_the_gate(one));
    Some(format!("it differs in {}", listed(barring.map(Difference::to_string))?))
}

pub(super) fn mixes_simulated_and_real(sides: [&[Run]; 2]) -> bool {
    let any = |simulated: bool| sides.into_iter().flatten().any(|run| run.info.server.simulated == simulated);
    any(true) && any(false)
}

/// Of prompts (0) or of replies (1).
pub(super) fn are_like_lengths(part: usize, [a, b]: [f64; 2]) -> bool {
    (a - b).abs() <= (LIKE_LENGTH * a.max(b)).max(if part == 0 { TEMPLATE_TOKENS } else { 0.0 })
}

/// The points at which the sides delivered other lengths, each with the reason.
pub(super) fn unlike_lengths(pairs: &[Pair<'_>]) -> Vec<(PointKey, String)> {
    pairs.iter().filter_map(|pair| Some((pair.key, lengths_differ(pair)?))).collect()
}

/// One sentence for all such points.
pub(super) fn lengths_sentence(unlike: &[(PointKey, String)]) -> Option<String> {
    let ((key, why), others) = unlike.split_first()?;
    let others = listed(others.iter().map(|(key, _)| key.to_string()));
    Some(format!(
        "At {key}, {why}.{}",
        others.map(|keys| format!(" Likewise at {keys}.")).unwrap_or_default()
    ))
}

fn lengths_differ(pair: &Pair<'_>) -> Option<String> {
    let [first, second] =
        [0, 1].map(|side| Delivered::total(pair.measurements(side).map(|one| one.delivered)).mean_lengths());
    let overall = [first?, second?];
    let knows_prompts =
        (0..2).flat_map(|side| pair.measurements(side)).all(|one| one.ok == 0 || !one.by_prompt.is_empty());
    // A slower side reaches fewer prompts under a time cap, and those may well be shorter or longer.
    let (lengths, which) = match knows_prompts {
        true => (on_shared_prompts(pair), ", on the prompts that both sides completed"),
        false => (vec![overall], ""),
    };
    if lengths.is_empty() {
        return Some("the sides completed no prompt in common".to_owned());
    }
    [(1, "replies"), (0, "prompts")].into_iter().find_map(|(part, name)| {
        let means @ [a, b] = [0, 1].map(|side| mean(lengths.iter().map(|sides| sides[side][part])));
        let gaps: Vec<f64> = lengths.iter().map(|[a, b]| a[part] - b[part]).collect();
        let error = (Spread::of(&gaps).variance / gaps.len() as f64).sqrt();
        (!are_like_lengths(part, means) && (a - b).abs() > CLEAR * error)
            .then(|| format!("{name} average {a:.0} tokens against {b:.0}{which}"))
    })
}

/// For each prompt, each side's mean lengths.
fn on_shared_prompts(pair: &Pair<'_>) -> Vec<[[f64; 2]; 2]> {
    let mut prompts: BTreeMap<&str, [Delivered; 2]> = BTreeMap::new();
    for side in 0..2 {
        for (prompt, delivered) in pair.measurements(side).flat_map(|one| &one.by_prompt) {
            prompts.entry(prompt).or_default()[side].add(*delivered);
        }
    }
    prompts.values().filter_map(|[a, b]| Some([a.mean_lengths()?, b.mean_lengths()?])).collect()
}
