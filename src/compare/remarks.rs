//! What a reader must know before trusting a comparison.

use super::noise::MIN_FREEDOM_OF_RUNS;
use super::pairing::Row;
use super::{NoiseSource, Run};
use crate::analysis::{Finding, Severity};
use crate::base::text::counted;

/// The findings that say that a run's figures are not those of the server alone, doing the work asked.
const UNDERMINING: [&str; 15] = [
    "one_shard",
    "shards_apart",
    "client_lag",
    "foreign_traffic",
    "counter_reset",
    "censored_latency",
    "prefix_cache_hits",
    "buffered_stream",
    "estimated_tokens",
    "gpu_throttled",
    "suspect_output",
    "output_shortfall",
    "drift",
    "stall",
    "error_burst",
];

pub(super) fn note(code: &str, message: impl Into<String>, advice: &str) -> Finding {
    let (code, message, advice) = (code.to_owned(), message.into(), advice.to_owned());
    Finding { code, severity: Severity::Note, message, advice, points: Vec::new() }
}

pub(super) fn warning(code: &str, message: impl Into<String>, advice: &str) -> Finding {
    Finding { severity: Severity::Warning, ..note(code, message, advice) }
}

/// A side's own warnings that bear on the comparison, one for each code.
pub(super) fn undermining(side: &str, runs: &[Run]) -> Vec<Finding> {
    let of_code = |code: &str| {
        let is_it = |finding: &&Finding| finding.code == code && finding.severity == Severity::Warning;
        let raised: Vec<&Finding> = runs.iter().filter_map(|run| run.findings.iter().find(is_it)).collect();
        let latest = *raised.last()?;
        let share = match runs.len() {
            1 => String::new(),
            all => format!(", in {} of its {all} runs", raised.len()),
        };
        let message = format!("The figures of {side} are in doubt{share}. {}", latest.message);
        Some(Finding { message, ..latest.clone() })
    };
    UNDERMINING.into_iter().filter_map(of_code).collect()
}

/// Where the noise came from, what that cannot see, and from when the latencies count.
pub(super) fn on_noise(rows: &[Row]) -> Vec<Finding> {
    let noises = || rows.iter().filter_map(|row| row.change?.noise);
    let from = |source: NoiseSource| noises().find(|noise| noise.source == source);
    let within = from(NoiseSource::WithinRun).map(|_| {
        note(
            "noise_within_run",
            "With one measurement a side, the noise comes from how the stretches of each differ. That cannot \
             see what changes between runs, such as a restart, a warmer GPU or a busy neighbour, and that is \
             often larger.",
            "Measure with --repeats 5, or give several archives a side.",
        )
    });
    let repeats = from(NoiseSource::Repeats).map(|_| {
        note(
            "noise_from_repeats",
            "The noise comes from repeats, which cannot see what changes between starts of the server or \
             between nights.",
            "Several archives on a side would show that.",
        )
    });
    let runs = from(NoiseSource::Runs).map(|noise| {
        let [first, second] = noise.sides.map(|side| side.runs);
        let message = format!(
            "The noise comes from how separate runs differ: {} against {second}.",
            counted(first as u64, "run")
        );
        let is_thin = first + second - 2.0 < MIN_FREEDOM_OF_RUNS;
        note("noise_from_runs", message, if is_thin { "So few give only a rough idea of it." } else { "" })
    });
    let is_open = |row: &Row| row.key.load.rate.or(row.key.load.trace_speed).is_some();
    let waits = rows.iter().any(is_open).then(|| {
        note(
            "from_schedule",
            "In an open loop, an archive's latencies count from when a request was due.",
            "",
        )
    });
    [within, repeats, runs, waits].into_iter().flatten().collect()
}
