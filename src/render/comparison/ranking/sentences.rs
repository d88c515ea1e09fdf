//! A ranking in sentences.

use crate::base::text::{counted, listed};
use crate::base::units::number;
use crate::compare::metric_change::ChangeOutcome;
use crate::compare::metrics::as_loss;
use crate::compare::ranking::{Change, RankedPoint, Ranking, Standing, Tie, VariableEffect, WorkloadRanking};
use crate::model::record::RunInfo;
use crate::render::comparison::wording;
use crate::render::words::money;

/// The first is the answer, and the others are what must be read with it.
pub(super) fn answer(ranking: &Ranking, one: &WorkloadRanking) -> Vec<String> {
    let leader = one.best.first().and_then(|name| one.standing_of(name));
    let mut first = headline(ranking, one, leader);
    if let Some(workload) = one.workload.filter(|_| !ranking.other_workloads.is_empty()) {
        first = format!("{}. {first}", wording::workload(workload));
    }
    let mut sentences = vec![first];
    if let Some(leader) = leader {
        sentences.extend(efficiency(leader));
        sentences.extend(rivals(ranking, one));
        sentences.extend(failures_of(leader));
        if !leader.failed_launches.is_empty() {
            sentences.push(format!(
                "{} failed to start in {} of its launches.",
                leader.name,
                leader.failed_launches.len()
            ));
        }
        if leader.interval.is_none() && one.best.len() == 1 && one.configurations.len() > 1 {
            sentences.push(
                "This rests on one start of each server, and starts often differ by a few percent."
                    .to_owned(),
            );
        }
    }
    for standing in &one.configurations {
        let Some(why) = &standing.left_out else { continue };
        let is_ahead =
            standing.against_best.is_some_and(|change| as_loss(ranking.objective, change.change) < 0.0);
        let note = if is_ahead { " has a better result, but" } else { "" };
        sentences.push(format!("{}{note} is not ranked: {}.", standing.name, why.trim_end_matches('.')));
    }
    if ranking.findings.iter().any(|finding| finding.code == "different_work") {
        sentences.push(
            "NOT THE SAME WORK: the request parameters or the lengths of the replies differ.".to_owned(),
        );
    }
    if ranking.partial {
        sentences.push("PARTIAL: not every launch has been made.".to_owned());
    }
    sentences
}

fn headline(ranking: &Ranking, one: &WorkloadRanking, leader: Option<&Standing>) -> String {
    let slos = listed(ranking.slos.iter().cloned()).map(|slos| format!(" within {slos}")).unwrap_or_default();
    let Some((leader, key)) = leader.and_then(|leader| Some((leader, leader.best_load?))) else {
        return format!("No configuration has a result{slos}.");
    };
    let interval = leader.interval.map(|ends| format!(" ({})", range(ends))).unwrap_or_default();
    let result = format!(
        "{} {}{interval} at {}",
        ranking.objective.label(),
        number(leader.value),
        wording::load(key.load)
    );
    if one.best.len() > 1 {
        format!("No clear winner{slos}. {} leads, with {result}.", leader.name)
    } else {
        format!("Best{slos}: {}, with {result}.", leader.name)
    }
}

fn rivals(ranking: &Ranking, one: &WorkloadRanking) -> Vec<String> {
    let openings = [
        (
            Tie::LeaderLosesRequests,
            "It failed, spoiled or left unfinished more requests, which may be all its lead over",
        ),
        (Tie::LeaderRepliesShorter, "Its replies are shorter, which may be all its lead over"),
        (Tie::WithinNoise, "It cannot be told from"),
        (Tie::SingleLaunch, "A single launch cannot tell it from"),
        (Tie::AtAnotherLoad, "Not ruled out, for a load that was noisy or met the SLOs only at times:"),
        (Tie::Untried, "Not measured at that load, and so not ruled out:"),
    ];
    let mut sentences = Vec::new();
    for (tie, opening) in openings {
        let tied = one
            .best
            .iter()
            .filter(|name| one.standing_of(name).is_some_and(|standing| standing.tie == Some(tie)));
        sentences.extend(listed(tied.cloned()).map(|names| format!("{opening} {names}.")));
    }
    let behind =
        one.configurations.iter().filter(|other| other.left_out.is_none() && !one.best.contains(&other.name));
    let loss = |(_, change): &(&Standing, Change)| as_loss(ranking.objective, change.change);
    let next = behind
        .filter_map(|other| Some((other, other.against_best?)))
        .min_by(|a, b| loss(a).total_cmp(&loss(b)));
    if let Some((next, change)) = next {
        sentences.push(format!(
            "The nearest that is clearly behind it is {}, at {}.",
            next.name,
            with_interval(change)
        ));
    }
    sentences
}

fn efficiency(leader: &Standing) -> Option<String> {
    let point = leader.best_point()?;
    let main = point.key.workload.main_metrics();
    let parts = [
        point.throughput_per_gpu().map(|rate| format!("makes {} {} per GPU", number(Some(rate)), main.unit)),
        point
            .cost
            .map(|cost| format!("costs {} per million {}", priced(leader, cost.main()), main.priced_tokens)),
    ];
    let both = parts.into_iter().flatten().reduce(|per_gpu, cost| format!("{per_gpu} and {cost}"))?;
    Some(format!("At that load it {both}."))
}

/// In the currency of the configuration's price.
pub(super) fn priced(standing: &Standing, amount: f64) -> String {
    let price = standing.info.as_ref().and_then(RunInfo::price);
    price.map_or_else(|| money(amount), |price| price.with_currency(&money(amount)))
}

/// Even too few to rule it out.
fn failures_of(leader: &Standing) -> Option<String> {
    let total = |count: fn(&RankedPoint) -> Option<u64>| {
        leader.points.iter().filter_map(count).fold(0, u64::saturating_add)
    };
    let counts = [
        (total(|point| point.failed), "failed request"),
        (total(|point| point.harmony), "Harmony error"),
        (total(|point| point.suspect), "suspect"),
    ];
    let list =
        listed(counts.into_iter().filter(|&(count, _)| count > 0).map(|(count, noun)| counted(count, noun)))?;
    let ended = total(|point| Some(point.ok)).saturating_add(total(|point| point.failed));
    Some(format!("Among its {ended} requests at all loads, {} had {list}.", leader.name))
}

pub(super) fn variable(ranking: &Ranking, effect: &VariableEffect) -> String {
    let VariableEffect { variable, from, to, .. } = effect;
    let subject = format!("{variable}: {to} against {from}");
    let Some(mean) = effect.mean else {
        return format!("{subject} cannot be judged, since no such pair is ranked.");
    };
    let goes_both_ways = effect.range.is_some_and(|[least, most]| least < 0.0 && most > 0.0);
    let verdict = match mean.outcome {
        ChangeOutcome::Better if goes_both_ways => "is better on average, but not always",
        ChangeOutcome::Worse if goes_both_ways => "is worse on average, but not always",
        ChangeOutcome::Better => "is better",
        ChangeOutcome::Worse => "is worse",
        ChangeOutcome::NoChange => "makes no clear difference",
        ChangeOutcome::NotComparable => "is uneven in its lost requests or its replies' lengths",
        _ => "cannot be told from noise",
    };
    let range = effect
        .range
        .map(|ends| format!(" By the other variables it goes from {}.", wording::interval(ends)))
        .unwrap_or_default();
    format!("{subject} {verdict}: {} in {}.{range}", with_interval(mean), ranking.objective.label())
}

fn with_interval(change: Change) -> String {
    let interval = change.interval.map(|ends| format!(" ({})", wording::interval(ends))).unwrap_or_default();
    format!("{}{interval}", wording::change(Some(change.change)))
}

pub(super) fn range(ends: [f64; 2]) -> String {
    ends.map(|end| number(Some(end))).join(" to ")
}
