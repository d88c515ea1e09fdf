//! Whether two sides did the same work: by what they asked for, and by what was delivered.

use std::collections::BTreeMap;

use super::lengths::{LengthKind, MeanLengths, TokenTotals};
use super::pairing::PointPair;
use super::variance::{Variance, mean};
use super::{BOTH_SIDES, ComparedRun, PointKey};
use crate::analysis::codes;
use crate::analysis::setup::{self, Aspect, Difference};
use crate::base::text::listed;
use crate::model::flag_policy::SetupFact;
use crate::model::record::RunInfo;

/// Sampled replies vary in length, so a difference must exceed this many standard errors of the paired
/// differences. The number is a heuristic.
const MIN_STANDARD_ERRORS: f64 = 3.0;
/// The keys of `--meta`, in lower case, with which a user names the hardware.
const HARDWARE_META_KEYS: [&str; 2] = ["gpu", "gpus"];

/// A point at which the two sides delivered different lengths.
pub(super) struct LengthMismatch {
    pub key: PointKey,
    reason: String,
}

/// All that differs between any run of one side and any run of the other, each item once.
pub(super) fn differences([first, second]: [&[ComparedRun]; 2]) -> Vec<Difference> {
    let mut found: Vec<Difference> = Vec::new();
    // The latest runs come last, and their values are the ones to show.
    for first_run in first.iter().rev() {
        for second_run in second.iter().rev() {
            for new in differences_between(first_run, second_run) {
                if !found.iter().any(|known| known.aspect == new.aspect && known.what == new.what) {
                    found.push(new);
                }
            }
        }
    }
    found
}

fn differences_between(first: &ComparedRun, second: &ComparedRun) -> Vec<Difference> {
    let mut found = setup::differences(&first.info, &second.info);
    if !first.is_result_file && !second.is_result_file {
        found.extend(setup::differences_in_limits(&first.info, &second.info));
        return found;
    }
    // A result file states little of its set-up, and what it leaves out is no difference.
    let both_state_arrivals =
        [first, second].iter().all(|run| run.info.plan.workload_options.arrivals.is_some());
    found.retain(|difference| {
        let is_stated = match difference.fact {
            Some(SetupFact::Model | SetupFact::Endpoint) => true,
            Some(SetupFact::Arrivals) => both_state_arrivals,
            _ => false,
        };
        is_stated || difference.aspect == Aspect::Meta
    });
    let [first_drops, second_drops] = [first, second].map(|run| run.finding(codes::IMAGES_IGNORED).is_some());
    if first_drops != second_drops {
        found.push(setup::difference_in_images_read(first_drops, second_drops));
    }
    found
}

/// The gate judges a build, so the model and the hardware must stay the same as well as the work.
pub(super) fn blocks_the_gate(difference: &Difference) -> bool {
    match difference.aspect {
        Aspect::Work | Aspect::Hardware => true,
        Aspect::Server => matches!(difference.fact, Some(SetupFact::Model | SetupFact::Dimensions)),
        Aspect::Meta => HARDWARE_META_KEYS.contains(&difference.what.to_lowercase().as_str()),
        Aspect::Tuning => false,
    }
}

/// Why the gate cannot judge the candidate by this baseline, if it cannot.
pub(super) fn why_unusable(baseline: &RunInfo, candidate: &RunInfo, allow_different: bool) -> Option<String> {
    if baseline.server.simulated != candidate.server.simulated {
        return Some("only one of it and the candidate is simulated".to_owned());
    }
    if allow_different {
        return None;
    }
    let blocking = setup::differences(baseline, candidate).into_iter().filter(blocks_the_gate);
    let list = listed(blocking.map(|difference| difference.to_string()))?;
    Some(format!("it differs in {list}"))
}

pub(super) fn mixes_simulated_and_real(sides: [&[ComparedRun]; 2]) -> bool {
    let runs = || sides.into_iter().flatten();
    runs().any(ComparedRun::is_simulated) && !runs().all(ComparedRun::is_simulated)
}

pub(super) fn length_mismatches(pairs: &[PointPair<'_>]) -> Vec<LengthMismatch> {
    let mismatch =
        |pair: &PointPair<'_>| Some(LengthMismatch { key: pair.key, reason: why_lengths_differ(pair)? });
    pairs.iter().filter_map(mismatch).collect()
}

/// The reason for the first mismatch, and the names of the other points.
pub(super) fn describe_mismatches(mismatches: &[LengthMismatch]) -> Option<String> {
    let (first, others) = mismatches.split_first()?;
    let mut text = format!("At {}, {}.", first.key, first.reason);
    if let Some(keys) = listed(others.iter().map(|other| other.key.to_string())) {
        text += &format!(" Likewise at {keys}.");
    }
    Some(text)
}

fn why_lengths_differ(pair: &PointPair<'_>) -> Option<String> {
    let [first, second] = BOTH_SIDES
        .map(|side| TokenTotals::sum(pair.repeats(side).map(|repeat| repeat.tokens)).mean_lengths());
    let overall = [first?, second?];
    if let Some(why) = why_documents_differ(pair) {
        return Some(why);
    }
    let kinds: &[LengthKind] = if pair.key.workload.is_pooling() {
        &[LengthKind::Input]
    } else {
        &[LengthKind::Reply, LengthKind::Prompt]
    };
    let mut repeats = BOTH_SIDES.into_iter().flat_map(|side| pair.repeats(side));
    let prompts_are_known = repeats.all(|repeat| repeat.ok == 0 || !repeat.tokens_by_prompt.is_empty());
    if !prompts_are_known {
        return significant_difference(&[overall], kinds);
    }
    // A slower side reaches fewer prompts under a time cap, and those may well be shorter or longer.
    let shared = lengths_of_shared_prompts(pair);
    if shared.is_empty() {
        return Some("the sides completed no prompt in common".to_owned());
    }
    let difference = significant_difference(&shared, kinds)?;
    Some(format!("{difference}, on the prompts that both sides completed"))
}

/// A request has a cost of its own, so inputs a second depend on how many rows of each size were reached.
fn why_documents_differ(pair: &PointPair<'_>) -> Option<String> {
    let [first, second] = BOTH_SIDES.map(|side| {
        let documents: f64 = pair.repeats(side).map(|repeat| repeat.tokens.requests).sum();
        documents / pair.repeats(side).map(|repeat| repeat.ok).sum::<u64>() as f64
    });
    let differ = pair.key.workload.own_documents && !LengthKind::Reply.are_similar(first, second);
    differ.then(|| format!("requests average {first:.1} documents against {second:.1}"))
}

/// In words, for the first of `kinds` that differs. Each item of `paired` has the lengths of both sides.
fn significant_difference(paired: &[[MeanLengths; 2]], kinds: &[LengthKind]) -> Option<String> {
    for &kind in kinds {
        let [first, second] = BOTH_SIDES.map(|side| mean(paired.iter().map(|sides| sides[side].of(kind))));
        let differences: Vec<f64> =
            paired.iter().map(|[first, second]| first.of(kind) - second.of(kind)).collect();
        let standard_error = (Variance::of(&differences).value / differences.len() as f64).sqrt();
        if !kind.are_similar(first, second) && (first - second).abs() > MIN_STANDARD_ERRORS * standard_error {
            return Some(format!("{} average {first:.0} tokens against {second:.0}", kind.plural()));
        }
    }
    None
}

/// For each prompt that both sides completed, each side's mean lengths.
fn lengths_of_shared_prompts(pair: &PointPair<'_>) -> Vec<[MeanLengths; 2]> {
    let mut prompts: BTreeMap<&str, [TokenTotals; 2]> = BTreeMap::new();
    for side in BOTH_SIDES {
        for (prompt, tokens) in pair.repeats(side).flat_map(|repeat| &repeat.tokens_by_prompt) {
            prompts.entry(prompt).or_default()[side].add(*tokens);
        }
    }
    prompts
        .values()
        .filter_map(|[first, second]| Some([first.mean_lengths()?, second.mean_lengths()?]))
        .collect()
}
