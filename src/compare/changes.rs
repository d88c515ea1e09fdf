//! `compare`: each side against the first.

use serde::Serialize;

use super::accuracy::{self, PairedAccuracy};
use super::comparability::{self, LengthMismatch};
use super::crossovers::{self, ThroughputCurve};
use super::error_rates::FAMILY_ALPHA;
use super::findings::{self, note, warning};
use super::metric_change::{ChangeOutcome, MetricChange, NO_CHANGE_WITHIN, WhichSide};
use super::noise::Noise;
use super::pairing::{self, LogChange, MetricPair, PointPair};
use super::sides::ComparisonSide;
use super::{BOTH_SIDES, ComparedRun, FIRST, PointKey, RunOrigin, SECOND, metrics, sample_size};
use crate::analysis::Finding;
use crate::analysis::setup::{Aspect, Difference};
use crate::base::text::{counted, listed};

#[derive(Debug, Serialize)]
pub(crate) struct ComparisonReport {
    pub simulated: bool,
    pub sides: Vec<SideOrigin>,
    /// One for each side after the first.
    pub comparisons: Vec<SideComparison>,
    /// About the sides themselves.
    pub findings: Vec<Finding>,
}

/// How the output identifies a side.
#[derive(Debug, Serialize)]
pub(crate) struct SideOrigin {
    pub letter: String,
    pub name: String,
    pub runs: Vec<RunOrigin>,
}

#[derive(Debug, Serialize)]
pub(crate) struct SideComparison {
    pub first: String,
    pub second: String,
    /// Why some or all of it could not be compared.
    pub not_comparable: Vec<String>,
    pub differences: Vec<Difference>,
    pub changes: Vec<MetricChange>,
    /// For runs of `accuracy`.
    #[serde(rename = "answers", skip_serializing_if = "Vec::is_empty")]
    pub accuracy: Vec<PairedAccuracy>,
    pub curves: Vec<ThroughputCurve>,
    /// Present if only one side reports speculation.
    pub speculation_in: Option<WhichSide>,
    pub findings: Vec<Finding>,
}

/// What may keep two sides, or some of their points, from being compared.
struct Obstacles {
    mixes_simulated_and_real: bool,
    /// A list, for a sentence, of the differences in the work that was asked for.
    different_work: Option<String>,
    length_mismatches: Vec<LengthMismatch>,
    /// `--allow-different`, which lifts all but the first.
    allow_different: bool,
}

impl ComparisonReport {
    /// Whether every run was finished, and every shared point could be compared.
    pub fn is_complete(&self) -> bool {
        self.comparisons.iter().all(|comparison| comparison.not_comparable.is_empty())
            && self.sides.iter().flat_map(|side| &side.runs).all(|run| !run.partial)
    }
}

impl SideComparison {
    /// Whether accuracy at one of its points changed either way by more than chance explains.
    pub fn is_significant(&self, accuracy: &PairedAccuracy) -> bool {
        accuracy.has_changed(FAMILY_ALPHA / self.accuracy.len() as f64)
    }
}

impl Obstacles {
    fn find(
        sides: [&[ComparedRun]; 2],
        pairs: &[PointPair<'_>],
        differences: &[Difference],
        allow_different: bool,
    ) -> Self {
        // Other hardware, another model or another engine is no obstacle: it is what people compare.
        let in_work = differences.iter().filter(|difference| difference.aspect == Aspect::Work);
        Self {
            mixes_simulated_and_real: comparability::mixes_simulated_and_real(sides),
            different_work: listed(in_work.map(Difference::to_string)),
            length_mismatches: comparability::length_mismatches(pairs),
            allow_different,
        }
    }

    /// Other lengths do not keep answers from being compared, since a broken server often has them too.
    fn allow_accuracy(&self) -> bool {
        !self.mixes_simulated_and_real && (self.allow_different || self.different_work.is_none())
    }

    fn allow_metrics_at(&self, key: PointKey) -> bool {
        let lengths_match = self.length_mismatches.iter().all(|mismatch| mismatch.key != key);
        self.allow_accuracy() && (self.allow_different || lengths_match)
    }

    fn explain_in(&self, comparison: &mut SideComparison) {
        if self.mixes_simulated_and_real {
            comparison.not_comparable.push("A simulated run can be compared only with another.".to_owned());
        }
        let asked =
            self.different_work.as_ref().map(|list| format!("The request parameters differ: {list}."));
        let delivered = comparability::describe_mismatches(&self.length_mismatches);
        for why in [asked, delivered].into_iter().flatten() {
            if self.allow_different {
                let advice = "The changes are partly those of the work.";
                comparison.findings.push(warning("different_work", why, advice));
            } else {
                comparison.not_comparable.push(format!("{why} --allow-different compares them anyway."));
            }
        }
    }
}

pub(crate) fn compare(sides: &[ComparisonSide], allow_different: bool) -> ComparisonReport {
    let origin = |side: &ComparisonSide| SideOrigin {
        letter: side.letter.clone(),
        name: side.name.clone(),
        runs: side.runs.iter().map(ComparedRun::origin).collect(),
    };
    ComparisonReport {
        simulated: sides.iter().flat_map(|side| &side.runs).any(ComparedRun::is_simulated),
        sides: sides.iter().map(origin).collect(),
        comparisons: sides[1..]
            .iter()
            .map(|second| compare_two(&sides[0], second, allow_different))
            .collect(),
        findings: sides.iter().flat_map(|side| findings::about_side(&side.name, &side.runs)).collect(),
    }
}

fn compare_two(first: &ComparisonSide, second: &ComparisonSide, allow_different: bool) -> SideComparison {
    let sides = [first.runs.as_slice(), second.runs.as_slice()];
    let names = [first.name.as_str(), second.name.as_str()];
    let pairs = pairing::complete_points(sides);
    let differences = comparability::differences(sides);
    let obstacles = Obstacles::find(sides, &pairs, &differences, allow_different);

    let mut metric_pairs =
        pairing::pair_metrics(&pairs, metrics::compared, &[], &|key| obstacles.allow_metrics_at(key));
    // Throughput stays even if neither side has it, so that every shared point has a row.
    metric_pairs.retain(|pair| {
        pair.values != [None, None] || pair.metric == pair.key.workload.main_metrics().throughput
    });
    let intervals = metric_pairs.iter().filter_map(MetricPair::noise).count() as f64;
    let tail_alpha = FAMILY_ALPHA / 2.0 / intervals;
    let changes: Vec<MetricChange> =
        metric_pairs.iter().map(|pair| metric_change(pair, tail_alpha)).collect();

    let mut comparison = SideComparison {
        first: first.name.clone(),
        second: second.name.clone(),
        not_comparable: Vec::new(),
        differences,
        accuracy: if obstacles.allow_accuracy() { accuracy::paired(&pairs) } else { Vec::new() },
        curves: crossovers::curves(&changes),
        changes,
        speculation_in: only_speculating_side(&metric_pairs),
        findings: Vec::new(),
    };
    obstacles.explain_in(&mut comparison);
    let unpaired = describe_unpaired_points(&pairs, names);
    if !pairs.iter().any(PointPair::is_shared) {
        comparison.not_comparable.push(format!("No finished point is on both sides. {unpaired}"));
    } else if !unpaired.is_empty() {
        comparison.findings.push(note("unpaired_points", unpaired, ""));
    }
    comparison.findings.extend(findings::about_failures(sides, names));
    comparison.findings.extend(findings::about_method(&metric_pairs));
    comparison.findings.extend(about_inconclusive(&metric_pairs, &comparison.changes, tail_alpha));
    comparison.findings.extend(findings::about_unknown_noise(&metric_pairs));
    comparison
}

/// Empty if both sides have every point.
fn describe_unpaired_points(pairs: &[PointPair<'_>], names: [&str; 2]) -> String {
    let mut sentences = Vec::new();
    for side in BOTH_SIDES {
        if let Some(points) = pairing::points_only_in(pairs, side) {
            sentences.push(format!("Only {} has {points}.", names[side]));
        }
    }
    sentences.join(" ")
}

fn only_speculating_side(pairs: &[MetricPair]) -> Option<WhichSide> {
    let speculates = BOTH_SIDES.map(|side| {
        pairs.iter().any(|pair| metrics::is_acceptance(pair.metric) && pair.values[side].is_some())
    });
    match speculates {
        [true, false] => Some(WhichSide::First),
        [false, true] => Some(WhichSide::Second),
        [true, true] | [false, false] => None,
    }
}

/// Says what would settle them. `changes` has an item for each of `pairs`.
fn about_inconclusive(pairs: &[MetricPair], changes: &[MetricChange], tail_alpha: f64) -> Option<Finding> {
    let inconclusive =
        pairs.iter().zip(changes).filter(|(_, change)| change.outcome == ChangeOutcome::Inconclusive);
    let noises: Vec<Noise> = inconclusive.filter_map(|(pair, _)| pair.noise()).collect();
    if noises.is_empty() {
        return None;
    }
    let message = format!(
        "For {}, the minimum detectable change is over {}%.",
        counted(noises.len() as u64, "metric"),
        100.0 * NO_CHANGE_WITHIN
    );
    let advice = match sample_size::to_narrow(&noises, tail_alpha, NO_CHANGE_WITHIN.ln_1p()) {
        (remedy, Some(count)) => format!("About {} would settle it.", remedy.in_words(count)),
        (_, None) => {
            "Measure longer points (--num-prompts, --max-seconds), with --repeats 5 or more.".to_owned()
        }
    };
    Some(note("inconclusive", message, &advice))
}

/// `tail_alpha` is the chance that the interval misses at one given end.
fn metric_change(pair: &MetricPair, tail_alpha: f64) -> MetricChange {
    let mut interval = None;
    let outcome = match pair.change {
        None if pair.is_measured_on_both_sides() => ChangeOutcome::NotComparable,
        None => ChangeOutcome::NotMeasured,
        Some(LogChange { noise: None, .. }) => ChangeOutcome::NoiseUnknown,
        Some(LogChange { log_ratio, noise: Some(noise) }) => {
            let margin = noise.margin(tail_alpha);
            interval = Some([log_ratio - margin, log_ratio + margin].map(f64::exp_m1));
            ChangeOutcome::of(pair.metric, log_ratio, margin)
        }
    };
    MetricChange {
        point: pair.key.to_string(),
        key: pair.key,
        metric: pair.metric,
        first: pair.values[FIRST],
        second: pair.values[SECOND],
        change: pair.change.map(|change| change.log_ratio.exp_m1()),
        interval,
        noise_from: pair.noise().map(|noise| noise.source),
        outcome,
    }
}
