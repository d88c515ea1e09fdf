//! `compare`: each side against the first.

use serde::Serialize;

use super::answers::{self, Answers};
use super::faults::{self, Fault, Trend};
use super::leads::{self, Curve};
use super::pairing::{self, Pair, Row, only_in};
use super::remarks::{self, note, warning};
use super::sides::Side;
use super::{Figure, NoiseSource, Origin, PointKey, Run, likeness};
use crate::analysis::Finding;
use crate::analysis::setup::{Aspect, Difference};
use crate::base::text::listed;

/// The chance that any interval of a comparison misses. A table has dozens, and at 5% each, equal
/// runs would show a change more often than not.
const MISSES: f64 = 0.05;

#[derive(Debug, Serialize)]
pub(crate) struct Comparisons {
    pub simulated: bool,
    pub sides: Vec<Named>,
    pub comparisons: Vec<Comparison>,
    /// About the sides themselves.
    pub findings: Vec<Finding>,
}

#[derive(Debug, Serialize)]
pub(crate) struct Named {
    pub letter: char,
    pub name: String,
    pub runs: Vec<Origin>,
}

#[derive(Debug, Serialize)]
pub(crate) struct Comparison {
    pub first: String,
    pub second: String,
    /// Why some or all of it could not be compared.
    pub not_comparable: Vec<String>,
    pub differences: Vec<Difference>,
    pub changes: Vec<Compared>,
    /// For runs of `accuracy`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub answers: Vec<Answers>,
    pub curves: Vec<Curve>,
    /// `first` or `second`, if that side alone reports speculation.
    pub speculation_in: Option<Which>,
    pub findings: Vec<Finding>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Which {
    First,
    Second,
}

/// Changes are shares of the first side: -0.1 is 10% less.
#[derive(Debug, Serialize)]
pub(crate) struct Compared {
    pub point: String,
    #[serde(flatten)]
    pub key: PointKey,
    pub figure: Figure,
    pub first: Option<f64>,
    pub second: Option<f64>,
    pub change: Option<f64>,
    pub interval: Option<[f64; 2]>,
    pub noise_from: Option<NoiseSource>,
    pub outcome: Outcome,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Outcome {
    Better,
    Worse,
    NoChange,
    NoiseUnknown,
    NotMeasured,
    NotComparable,
}

impl Comparisons {
    /// Whether every run was finished, and every shared point could be compared.
    pub fn is_whole(&self) -> bool {
        self.comparisons.iter().all(|one| one.not_comparable.is_empty())
            && self.sides.iter().flat_map(|side| &side.runs).all(|run| !run.partial)
    }
}

pub(crate) fn compare(sides: &[Side], allow_different: bool) -> Comparisons {
    let named = |side: &Side| Named {
        letter: side.letter,
        name: side.name.clone(),
        runs: side.runs.iter().map(Run::origin).collect(),
    };
    Comparisons {
        simulated: sides.iter().flat_map(|side| &side.runs).any(|run| run.info.server.simulated),
        sides: sides.iter().map(named).collect(),
        comparisons: sides[1..].iter().map(|second| of_two(&sides[0], second, allow_different)).collect(),
        findings: sides.iter().flat_map(on_side).collect(),
    }
}

fn of_two(first: &Side, second: &Side, allow_different: bool) -> Comparison {
    let (sides, names) =
        ([first.runs.as_slice(), second.runs.as_slice()], [first.name.as_str(), &second.name]);
    let pairs = pairing::pairs(sides, |point| point.is_complete);
    let differences = likeness::differences(sides);
    let unlike = likeness::unlike_lengths(&pairs);
    let is_unreal = likeness::mixes_simulated_and_real(sides);
    // Other hardware, another model or another engine is what people come here to compare.
    let other_work =
        listed(differences.iter().filter(|one| one.aspect == Aspect::Work).map(ToString::to_string));
    let is_comparable = |key| {
        !is_unreal
            && (allow_different || (other_work.is_none() && unlike.iter().all(|(other, _)| *other != key)))
    };
    let mut rows = pairing::rows(&pairs, &Figure::ALL, &is_comparable);
    rows.retain(|row| row.values != [None, None] || row.figure == Figure::Throughput);

    let asked = other_work.as_ref().map(|all| format!("They asked for other work: {all}."));
    let (mut not_comparable, mut findings) = (Vec::new(), Vec::new());
    not_comparable.extend(is_unreal.then(|| "A simulated run can be compared only with another.".to_owned()));
    for why in asked.into_iter().chain(likeness::lengths_sentence(&unlike)) {
        match allow_different {
            true => {
                findings.push(warning("different_work", why, "The changes are partly those of the work."))
            }
            false => not_comparable.push(format!("{why} --allow-different compares them anyway.")),
        }
    }
    let lone = [0, 1]
        .into_iter()
        .filter_map(|side| Some(format!("Only {} has {}.", names[side], only_in(&pairs, side)?)));
    let lone = lone.collect::<Vec<_>>().join(" ");
    if !pairs.iter().any(Pair::is_shared) {
        not_comparable.push(format!("No finished point is on both sides. {lone}"));
    } else if !lone.is_empty() {
        findings.push(note("unpaired_points", lone, ""));
    }
    findings.extend(on_faults(sides, names));
    findings.extend(remarks::on_noise(&rows));
    if rows.iter().any(|row| row.change.is_some_and(|change| change.noise.is_none())) {
        let message = "A change marked ? may be noise: its point was measured once, and too briefly or in too \
                       little detail to tell.";
        findings.push(note("noise_unknown", message, "Measure it several times."));
    }

    let changes = changes(&rows);
    let speculates =
        [0, 1].map(|side| rows.iter().any(|row| row.figure.is_acceptance() && row.values[side].is_some()));
    Comparison {
        first: first.name.clone(),
        second: second.name.clone(),
        not_comparable,
        differences,
        // Other lengths do not stop this: a broken server often has them too.
        answers: if !is_unreal && (allow_different || other_work.is_none()) {
            answers::paired(&pairs)
        } else {
            Vec::new()
        },
        curves: leads::curves(&changes),
        changes,
        speculation_in: match speculates {
            [true, false] => Some(Which::First),
            [false, true] => Some(Which::Second),
            _ => None,
        },
        findings,
    }
}

fn changes(rows: &[Row]) -> Vec<Compared> {
    let intervals = rows.iter().filter_map(|row| row.change?.noise).count() as f64;
    let compared = |row: &Row| {
        let noise = row.change.and_then(|change| change.noise);
        let margin = noise.map(|noise| noise.margin(MISSES / 2.0 / intervals));
        let log_ratio = row.change.map(|change| change.log_ratio);
        Compared {
            point: row.key.to_string(),
            key: row.key,
            figure: row.figure,
            first: row.values[0],
            second: row.values[1],
            change: log_ratio.map(f64::exp_m1),
            interval: log_ratio
                .zip(margin)
                .map(|(log, margin)| [log - margin, log + margin].map(f64::exp_m1)),
            noise_from: noise.map(|noise| noise.source),
            outcome: match (log_ratio, margin) {
                (None, _) if row.values.contains(&None) => Outcome::NotMeasured,
                (None, _) => Outcome::NotComparable,
                (Some(_), None) => Outcome::NoiseUnknown,
                (Some(log), Some(margin)) if log.abs() <= margin => Outcome::NoChange,
                (Some(log), _) if row.figure.as_loss(log) > 0.0 => Outcome::Worse,
                _ => Outcome::Better,
            },
        }
    };
    rows.iter().map(compared).collect()
}

/// Latencies are those of the requests that succeeded, so a side that drops requests looks fast.
fn on_faults([first, second]: [&[Run]; 2], names: [&str; 2]) -> Vec<Finding> {
    let (forth, back) =
        (pairing::pairs([first, second], |_| true), pairing::pairs([second, first], |_| true));
    let remark = |fault: Fault| {
        let change =
            faults::change(fault, &forth).filter(|one| one.counts.iter().any(|side| side.faults > 0.0))?;
        let (code, effect) = match fault {
            Fault::Failure => ("failures", "Latencies leave failed requests out."),
            Fault::Harmony => ("harmony_errors", "They count among the failures."),
            Fault::Suspect => ("suspect_output", "Their tokens count as output."),
        };
        let differs = change.trend == Trend::Worse || faults::change(fault, &back)?.trend == Trend::Worse;
        let counts = fault.sentence(&change, names);
        Some(match differs {
            true => warning(code, format!("{counts}, which is beyond chance."), effect),
            false => note(code, format!("{counts}, which may be chance."), effect),
        })
    };
    Fault::ALL.into_iter().filter_map(remark).collect()
}

fn on_side(side: &Side) -> Vec<Finding> {
    let Side { name, runs, .. } = side;
    let partial =
        listed(runs.iter().filter(|run| run.partial.is_some()).map(|run| run.path.clone())).map(|paths| {
            warning("partial", format!("Not finished: {paths}."), "Only finished points are compared.")
        });
    let mut within = likeness::differences([&runs[..1], &runs[1..]]);
    within.retain(|one| !matches!(one.aspect, Aspect::Meta | Aspect::Tuning));
    let mixed = listed(within.iter().map(ToString::to_string)).map(|all| {
        let advice = "To keep them apart, put each side's runs in a folder of its own.";
        warning("mixed_setup", format!("The runs of {name} differ in {all}."), advice)
    });
    let unverified = runs.iter().any(|run| run.is_result_file).then(|| {
        let message = format!(
            "The figures of {name} are taken on trust from a result file. It does not say which prompts were sent, \
             with what sampling, to what hardware, or whether the prefix cache served them, so only its mean \
             lengths could be checked."
        );
        note("result_file", message, "")
    });
    let unserved = runs.iter().flat_map(|run| &run.points).filter(|one| one.ok == 0 && one.failed > Some(0));
    let unserved = listed(unserved.map(|one| one.id.clone()))
        .map(|points| warning("failures", format!("Every request of {name} failed at {points}."), ""));
    [partial, mixed, unserved]
        .into_iter()
        .flatten()
        .chain(remarks::undermining(name, runs))
        .chain(unverified)
        .collect()
}
