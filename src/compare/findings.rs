//! What a reader must know before trusting a comparison.

use super::failures::{self, FailureCategory, FailureTrend};
use super::noise::{MIN_RUN_DF, Noise};
use super::pairing::{self, MetricPair};
use super::{ComparedRun, NoiseSource, comparability};
use crate::analysis::setup::Aspect;
use crate::analysis::{Finding, Severity, codes};
use crate::base::text::{counted, distinct, listed};

/// A run's warnings that a comparison repeats. Each says that the run's metrics may not be those of the
/// server alone, doing the work that was asked.
const INHERITED_CODES: [&str; 26] = [
    codes::ONE_SHARD,
    codes::SHARDS_APART,
    codes::CLIENT_LAG,
    codes::CLIENT_PAUSED,
    codes::FOREIGN_TRAFFIC,
    codes::SLOW_METRICS,
    codes::INFLATED_ACCEPTANCE,
    codes::COUNTER_RESET,
    codes::CENSORED_LATENCY,
    codes::PREFIX_CACHE_HITS,
    codes::PROMPTS_TRUNCATED,
    codes::BUFFERED_STREAM,
    codes::UNDERCOUNTED_TOKENS,
    codes::UNSTREAMED_TOKENS,
    codes::ESTIMATED_TOKENS,
    codes::GPU_THROTTLED,
    codes::SUSPECT_OUTPUT,
    codes::UNSTABLE_VECTORS,
    codes::VECTORS_UNPROBED,
    codes::QUERY_COUNTED_ONCE,
    codes::IMAGES_IGNORED,
    codes::IMAGES_HEAVIER,
    codes::OUTPUT_SHORTFALL,
    codes::DRIFT,
    codes::STALL,
    codes::ERROR_BURST,
];

pub(super) fn note(code: &str, message: impl Into<String>, advice: &str) -> Finding {
    Finding {
        code: code.to_owned(),
        severity: Severity::Note,
        message: message.into(),
        advice: advice.to_owned(),
        points: Vec::new(),
    }
}

pub(super) fn warning(code: &str, message: impl Into<String>, advice: &str) -> Finding {
    Finding { severity: Severity::Warning, ..note(code, message, advice) }
}

/// The warnings of a side's own runs that bear on the comparison: the latest one of each code.
pub(super) fn inherited_warnings(side_name: &str, runs: &[ComparedRun]) -> Vec<Finding> {
    let mut inherited = Vec::new();
    for code in INHERITED_CODES {
        let is_match = |finding: &&Finding| finding.code == code && finding.severity == Severity::Warning;
        let raised: Vec<&Finding> =
            runs.iter().filter_map(|run| run.findings.iter().find(is_match)).collect();
        let Some(&latest) = raised.last() else { continue };
        let share = match runs.len() {
            1 => String::new(),
            all => format!(", in {} of its {all} runs", raised.len()),
        };
        let message = format!("The results of {side_name} are in doubt{share}. {}", latest.message);
        inherited.push(Finding { message, ..latest.clone() });
    }
    inherited
}

/// About one side of `compare` by itself.
pub(super) fn about_side(name: &str, runs: &[ComparedRun]) -> Vec<Finding> {
    let mut findings = Vec::new();

    let partial = runs.iter().filter(|run| run.is_partial());
    if let Some(paths) = listed(partial.map(|run| run.path.clone())) {
        findings.push(warning(
            "partial",
            format!("Not finished: {paths}."),
            "Only finished points are compared.",
        ));
    }

    let mut differences = comparability::differences([&runs[..1], &runs[1..]]);
    differences.retain(|difference| match difference.aspect {
        Aspect::Work | Aspect::Hardware | Aspect::Server => true,
        Aspect::Meta | Aspect::Tuning => false,
    });
    if let Some(list) = listed(differences.iter().map(ToString::to_string)) {
        let advice = "To keep them apart, put each side's runs in a folder of its own.";
        findings.push(warning("mixed_setup", format!("The runs of {name} differ in {list}."), advice));
    }

    let points = runs.iter().flat_map(|run| &run.points);
    let all_failed = points.filter(|point| point.ok == 0 && point.failed.is_some_and(|failed| failed > 0));
    let ids = distinct(all_failed.map(|point| point.id.clone()));
    if let Some(ids) = listed(ids.into_iter()) {
        findings.push(warning("failures", format!("Every request of {name} failed at {ids}."), ""));
    }

    findings.extend(inherited_warnings(name, runs));
    findings.extend(about_unseen_errors(name, runs));

    if runs.iter().any(|run| run.is_result_file) {
        let message = format!(
            "The results of {name} are taken on trust from a result file. It does not say which prompts were \
             sent, with what sampling, to what hardware, or whether the prefix cache served them, so only its \
             mean lengths could be checked."
        );
        findings.push(note("result_file", message, ""));
    }
    findings
}

pub(super) fn about_unseen_errors(side_name: &str, runs: &[ComparedRun]) -> Option<Finding> {
    let mut points = runs.iter().flat_map(|run| &run.points);
    if !points.any(|point| point.detection.harmony_is_lower_bound) {
        return None;
    }
    let message = format!(
        "The count of Harmony errors of {side_name} is a lower bound, so this cannot tell that it has no more of them."
    );
    Some(note("harmony_lower_bound", message, "Its report says how to see more."))
}

/// Latencies are those of the requests that succeeded, so a side that drops requests looks fast.
pub(super) fn about_failures([first, second]: [&[ComparedRun]; 2], names: [&str; 2]) -> Vec<Finding> {
    // The test is one-sided, so it is run in both directions.
    let pairs = pairing::all_points([first, second]);
    let reversed_pairs = pairing::all_points([second, first]);
    let mut findings = Vec::new();
    for category in FailureCategory::ALL {
        let Some(change) = failures::change(category, &pairs) else { continue };
        if !change.has_failures() {
            continue;
        }
        let (code, consequence) = match category {
            FailureCategory::FailedRequest => ("failures", "Latencies leave failed requests out."),
            FailureCategory::HarmonyError => {
                ("harmony_errors", "Each failed its request, or was hidden by the server.")
            }
            FailureCategory::SuspectReply => ("suspect_output", "They count towards throughput."),
        };
        let reversed = failures::change(category, &reversed_pairs);
        let trends = [Some(change.trend), reversed.map(|reversed| reversed.trend)];
        let counts = change.describe(names);
        if trends.contains(&Some(FailureTrend::Worse)) {
            findings.push(warning(code, format!("{counts}, which is beyond chance."), consequence));
        } else if trends.contains(&Some(FailureTrend::UnseenByFirst)) {
            let message = format!("{counts}, but only one side had the means to see them all.");
            findings.push(note(
                code,
                message,
                "Measure both with one release, and with the same token ids and log.",
            ));
        } else {
            findings.push(note(code, format!("{counts}, which may be chance."), consequence));
        }
    }
    findings
}

/// Where the noise was estimated from, what that cannot see, and from when the latencies count.
pub(super) fn about_method(pairs: &[MetricPair]) -> Vec<Finding> {
    let mut noises: Vec<Noise> = pairs.iter().filter_map(MetricPair::noise).collect();
    noises.sort_by_key(|noise| noise.source);
    noises.dedup_by_key(|noise| noise.source);
    let mut findings: Vec<Finding> = noises.iter().map(about_noise_source).collect();
    if pairs.iter().any(|pair| pair.is_uncorrected) {
        let message = "Only some runs showed the tokens before the first text and after the last, as token ids do. \
                       So TPOT and generation speed count those in all of the runs, as `vllm bench serve` does.";
        findings.push(note("uncorrected_tpot", message, ""));
    }
    if pairs.iter().any(|pair| pair.key.is_open_loop()) {
        let message = "In an open loop, an archive's latencies count from when a request was due.";
        findings.push(note("from_schedule", message, ""));
    }
    findings
}

fn about_noise_source(noise: &Noise) -> Finding {
    match noise.source {
        NoiseSource::WithinRun => note(
            "noise_within_run",
            "With one measurement a side, the noise comes from how blocks of requests within each differ. That cannot \
             see what changes between runs, such as a restart, a warmer GPU or a busy neighbour, and that is \
             often larger.",
            "Measure with --repeats 5, or give several archives a side.",
        ),
        NoiseSource::Repeats => note(
            "noise_from_repeats",
            "The noise comes from repeats, which cannot see what changes between starts of the server or \
             between nights.",
            "Several archives on a side would show that.",
        ),
        NoiseSource::Runs => {
            let [first, second] = noise.sides.map(|side| side.runs);
            let message = format!(
                "The noise comes from how separate runs differ: {} against {second}.",
                counted(first as u64, "run")
            );
            let df = first + second - 2.0;
            note(
                "noise_from_runs",
                message,
                if df < MIN_RUN_DF { "So few give only a rough idea of it." } else { "" },
            )
        }
    }
}

/// Explains the question mark in the table of `compare`.
pub(super) fn about_unknown_noise(pairs: &[MetricPair]) -> Option<Finding> {
    if pairs.iter().filter_map(|pair| pair.change).all(|change| change.noise.is_some()) {
        return None;
    }
    let message = "A change marked ? may be noise: its point was measured once, and too briefly or in too little \
                   detail to tell, or with other arrivals than on the other side.";
    Some(note("noise_unknown", message, "Measure it several times."))
}
