//! Findings: small pure rules over a point's summary, or over a sweep's. A false alarm is a bug.
//!
//! A finding is one function and one row in [`RULES`].

mod advice;
mod client;
pub(crate) mod codes;
mod errors;
mod files;
mod harmony;
mod images;
mod lengths;
mod load;
mod parts;
mod pooling;
mod queue;
mod server;
mod sessions;
mod sources;
mod speculation;
mod stream;
mod structure;
mod suspects;
mod sweep;
mod time;
mod workloads;

use std::cmp::Reverse;
use std::collections::HashSet;

use self::FindingRule::{PerPoint, PerSweep};
pub(super) use self::server::log_kind;
use super::diagnostics::Diagnostics;
use super::over_time::OverTime;
use super::setup::{Aspect, Difference};
use super::tally::Tally;
use super::timeline::Timeline;
use super::{Finding, PointSummary, Severity};
use crate::engine::{self, Engine};
use crate::model::record::RunInfo;

/// Every rule with its code, most important first.
const RULES: &[(&str, FindingRule)] = &[
    (codes::ONE_SHARD, PerSweep(parts::one_shard)),
    (codes::SHARDS_APART, PerPoint(parts::shards_apart)),
    ("server_log", PerPoint(server::server_log)),
    ("failures", PerPoint(errors::failures)),
    ("harmony_errors", PerPoint(harmony::harmony_errors)),
    ("validity_falls", PerSweep(structure::validity_falls)),
    ("schema_ignored", PerSweep(structure::schema_ignored)),
    ("tool_choice_ignored", PerSweep(structure::tool_choice_ignored)),
    (codes::SUSPECT_OUTPUT, PerPoint(suspects::suspect_output)),
    (codes::UNSTABLE_VECTORS, PerPoint(pooling::unstable_vectors)),
    ("replies_cut_short", PerPoint(structure::replies_cut_short)),
    ("replies_unchecked", PerPoint(structure::replies_unchecked)),
    ("unusual_endings", PerPoint(errors::unusual_endings)),
    ("accuracy_falls", PerSweep(workloads::accuracy_falls)),
    ("unmarked_answers", PerPoint(workloads::ungraded_answers)),
    ("unreadable_answers", PerPoint(workloads::unreadable_answers)),
    ("backlog", PerPoint(queue::backlog)),
    ("overload", PerPoint(queue::overload)),
    ("unserved", PerPoint(errors::unserved)),
    ("skipped_rows", PerSweep(files::skipped_rows)),
    ("unused_fields", PerSweep(files::unused_fields)),
    ("tools_ignored", PerPoint(files::tools_ignored)),
    ("tools_ignored", PerSweep(structure::common_tools_ignored)),
    ("tools_missing", PerSweep(structure::tools_missing)),
    (codes::IMAGES_IGNORED, PerSweep(images::images_ignored)),
    (codes::IMAGES_HEAVIER, PerPoint(images::images_heavier)),
    ("trace_unclear", PerSweep(files::trace_unclear)),
    (codes::COUNTER_RESET, PerPoint(server::counter_reset)),
    (codes::CLIENT_LAG, PerPoint(client::client_lag)),
    (codes::CLIENT_PAUSED, PerPoint(time::client_paused)),
    (codes::FOREIGN_TRAFFIC, PerPoint(server::foreign_traffic)),
    (codes::SLOW_METRICS, PerPoint(sources::slow_metrics)),
    (codes::STALL, PerPoint(time::stall)),
    (codes::PROMPTS_TRUNCATED, PerPoint(lengths::prompts_truncated)),
    (codes::CENSORED_LATENCY, PerPoint(errors::censored_latency)),
    (codes::PREFIX_CACHE_HITS, PerPoint(lengths::prefix_cache_hits)),
    ("cache_evicts", PerSweep(sessions::cache_evicts)),
    ("context_full", PerPoint(sessions::context_full)),
    ("no_waits", PerSweep(sessions::no_waits)),
    ("sessions_untimed", PerPoint(sessions::sessions_untimed)),
    ("prefix_cache_misses", PerPoint(workloads::prefix_cache_misses)),
    (codes::BUFFERED_STREAM, PerPoint(stream::buffered_stream)),
    (codes::UNSTREAMED_TOKENS, PerPoint(stream::unstreamed_tokens)),
    ("summarized_reasoning", PerPoint(stream::summarized_reasoning)),
    (codes::UNDERCOUNTED_TOKENS, PerPoint(stream::undercounted_tokens)),
    ("coarse_chunks", PerPoint(stream::coarse_chunks)),
    ("slow_trailer", PerPoint(stream::slow_trailer)),
    ("input_mismatch", PerPoint(lengths::input_mismatch)),
    ("output_overrun", PerPoint(lengths::output_overrun)),
    (codes::OUTPUT_SHORTFALL, PerPoint(lengths::output_shortfall)),
    (codes::ESTIMATED_TOKENS, PerPoint(lengths::estimated_tokens)),
    ("synthetic_speculation", PerPoint(speculation::synthetic_speculation)),
    (codes::INFLATED_ACCEPTANCE, PerPoint(speculation::inflated_acceptance)),
    ("low_acceptance", PerPoint(speculation::low_acceptance)),
    ("acceptance_falls", PerSweep(speculation::acceptance_falls_with_load)),
    ("acceptance_falls", PerPoint(time::acceptance_falls)),
    ("queueing", PerPoint(load::queueing)),
    ("uneven_replicas", PerPoint(parts::uneven_replicas)),
    ("preemptions", PerPoint(server::preemptions)),
    ("throughput_drop", PerSweep(sweep::throughput_drop)),
    (codes::DRIFT, PerPoint(time::drift)),
    (codes::ERROR_BURST, PerPoint(time::error_burst)),
    ("single_wave", PerPoint(load::single_wave)),
    ("harmony_lower_bound", PerPoint(harmony::harmony_lower_bound)),
    ("harmony_not_expected", PerPoint(harmony::harmony_not_expected)),
    ("no_answer", PerPoint(stream::no_answer)),
    (codes::GPU_THROTTLED, PerPoint(server::gpu_throttled)),
    ("server_pid_gone", PerPoint(sources::server_pid_gone)),
    ("no_metrics", PerPoint(sources::no_metrics)),
    ("stale_metrics", PerPoint(sources::stale_metrics)),
    ("stale_gpu_metrics", PerPoint(sources::stale_gpu_metrics)),
    ("gpus_excluded", PerPoint(sources::gpus_excluded)),
    ("quiet_log", PerPoint(sources::quiet_log)),
    ("partial_counters", PerPoint(server::partial_counters)),
    (codes::VECTORS_UNPROBED, PerPoint(pooling::vectors_unprobed)),
    (codes::QUERY_COUNTED_ONCE, PerSweep(pooling::query_counted_once)),
    (codes::PROBES_CACHED, PerPoint(pooling::probes_cached)),
    ("images_unchanged", PerSweep(images::images_unchanged)),
    ("skipped_points", PerSweep(sweep::skipped_points)),
    ("resumed", PerSweep(sweep::resumed)),
    ("unequal_prompts", PerSweep(sweep::unequal_prompts)),
    ("lockstep", PerPoint(load::lockstep)),
    ("few_samples", PerPoint(load::few_samples)),
];

enum FindingRule {
    PerPoint(PointRule),
    PerSweep(fn(&SweepContext<'_>) -> Option<SweepDraft>),
}

type PointRule = fn(&PointContext<'_>) -> Option<FindingDraft>;

/// What a rule about one point may read.
struct PointContext<'a> {
    run: &'a RunInfo,
    point: &'a PointSummary,
    diagnostics: &'a Diagnostics,
    timeline: &'a Timeline,
    over_time: &'a OverTime,
}

impl PointContext<'_> {
    fn engine(&self) -> &'static Engine {
        engine::of(&self.run.server)
    }
}

/// What a rule about a whole sweep may read.
#[derive(Clone, Copy)]
pub(super) struct SweepContext<'a> {
    pub run: &'a RunInfo,
    pub points: &'a [PointSummary],
}

/// A finding before it has its code and its points.
struct FindingDraft {
    severity: Severity,
    /// How bad it is, on the rule's own scale. A sweep quotes the point with the greatest weight.
    weight: f64,
    message: String,
    advice: String,
}

/// A draft about a sweep, with the points that it concerns.
struct SweepDraft {
    draft: FindingDraft,
    point_ids: Vec<String>,
}

/// A point's finding, with the weight that ranks it against the same finding at other points.
pub(super) struct RankedFinding {
    pub finding: Finding,
    weight: f64,
}

impl FindingDraft {
    fn warning(weight: f64, message: impl Into<String>, advice: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, weight, message: message.into(), advice: advice.into() }
    }

    fn note(weight: f64, message: impl Into<String>, advice: impl Into<String>) -> Self {
        Self { severity: Severity::Note, ..Self::warning(weight, message, advice) }
    }

    /// Lowers a warning to a note.
    fn note_if(self, is_minor: bool) -> Self {
        if is_minor { Self { severity: Severity::Note, ..self } } else { self }
    }

    fn about<'a>(self, points: impl IntoIterator<Item = &'a PointSummary>) -> SweepDraft {
        SweepDraft { draft: self, point_ids: points.into_iter().map(|point| point.id.clone()).collect() }
    }

    fn into_finding(self, code: &str, points: Vec<String>) -> Finding {
        let Self { severity, message, advice, .. } = self;
        Finding { code: code.to_owned(), severity, message, advice, points }
    }
}

impl SweepDraft {
    fn into_finding(self, code: &str) -> Finding {
        self.draft.into_finding(code, self.point_ids)
    }
}

/// One point's findings, warnings first.
pub(super) fn of_point(
    run: &RunInfo,
    point: &PointSummary,
    tally: &Tally,
    over_time: &OverTime,
) -> Vec<RankedFinding> {
    let context =
        PointContext { run, point, diagnostics: &tally.diagnostics, timeline: &tally.timeline, over_time };
    let mut findings = Vec::new();
    for (code, rule) in RULES {
        let draft = match rule {
            PerPoint(rule) => rule(&context),
            PerSweep(_) => None,
        };
        if let Some(draft) = draft {
            let weight = draft.weight;
            findings
                .push(RankedFinding { finding: draft.into_finding(code, vec![point.id.clone()]), weight });
        }
    }
    findings.sort_by_key(|ranked| Reverse(ranked.finding.severity));
    findings
}

/// The sweep's own findings and one for each code that its points have, warnings first.
pub(super) fn of_run(sweep: &SweepContext<'_>, of_points: &[RankedFinding]) -> Vec<Finding> {
    let apply = |(code, rule): &(&str, FindingRule)| match rule {
        PerSweep(rule) => Some(rule(sweep)?.into_finding(code)),
        PerPoint(_) => {
            let with_code: Vec<&RankedFinding> =
                of_points.iter().filter(|ranked| ranked.finding.code == *code).collect();
            merge(&with_code, sweep.points.len())
        }
    };
    let mut findings: Vec<Finding> = RULES.iter().filter_map(apply).collect();
    findings.sort_by_key(|finding| Reverse(finding.severity));
    findings
}

/// For runs that share a label, and so a curve, though their set-ups differ.
pub(super) fn mixed_setup(differences: Vec<Difference>, points: &[PointSummary]) -> Option<Finding> {
    let mut seen = HashSet::new();
    let mut distinct = Vec::new();
    for difference in differences.into_iter().filter(|difference| difference.aspect != Aspect::Meta) {
        let is_new = seen.insert(difference.what.clone());
        if is_new {
            distinct.push(difference);
        }
    }
    if distinct.is_empty() {
        return None;
    }
    let listed: Vec<String> = distinct.iter().map(Difference::to_string).collect();
    let message = format!("These runs share a label, and so a curve, but differ in {}.", listed.join(", "));
    let advice = "To keep them apart, give `report` a --label for each archive.";
    let is_only_tuning = distinct.iter().all(|difference| difference.aspect == Aspect::Tuning);
    let draft = FindingDraft::warning(0.0, message, advice).note_if(is_only_tuning);
    Some(draft.about(points).into_finding("mixed_setup"))
}

/// Makes one finding of several points' findings with one code. It quotes the worst, and names them all.
fn merge(findings: &[&RankedFinding], point_count: usize) -> Option<Finding> {
    // Reversed, so that the earliest point wins a tie.
    let worst = findings
        .iter()
        .rev()
        .max_by(|a, b| a.finding.severity.cmp(&b.finding.severity).then(a.weight.total_cmp(&b.weight)))?;
    let mut merged = worst.finding.clone();
    if point_count != 1 {
        let worst_id = merged.points.concat();
        // Where it is only a note, the warning's words are not true.
        let as_severe = || findings.iter().filter(|other| other.finding.severity == merged.severity);
        let all_alike = as_severe().all(|other| other.finding.message == merged.message);
        let prefix = match as_severe().count() {
            1 => format!("At {worst_id}, "),
            count if count == point_count && all_alike => "At each point, ".to_owned(),
            count if count == point_count => format!("At every point, for example {worst_id}: "),
            count => format!("At {count} of {point_count} points, for example {worst_id}: "),
        };
        decapitalise(&mut merged.message);
        merged.message.insert_str(0, &prefix);
    }
    merged.points = findings.iter().flat_map(|ranked| ranked.finding.points.clone()).collect();
    Some(merged)
}

/// Lowers the first letter, unless it starts an abbreviation such as `TPOT`.
fn decapitalise(sentence: &mut str) {
    let is_ordinary_word = sentence.as_bytes().get(1).is_some_and(|second| !second.is_ascii_uppercase());
    if is_ordinary_word && let Some(first) = sentence.get_mut(..1) {
        first.make_ascii_lowercase();
    }
}

/// `6.1%`, `40%`. A share between 0 and 1 never rounds to 0% or 100%.
fn percent(share: f64) -> String {
    match share * 100.0 {
        tiny if tiny > 0.0 && tiny < 0.1 => "under 0.1%".to_owned(),
        nearly_all if nearly_all > 99.0 && nearly_all < 100.0 => "over 99%".to_owned(),
        small if small < 10.0 => format!("{small:.1}%"),
        large => format!("{large:.0}%"),
    }
}

/// `3 of 40 replies`.
fn out_of(part: u64, whole: u64, plural: &str) -> String {
    format!("{part} of {whole} {plural}")
}

#[cfg(test)]
mod tests {
    use crate::testing::{ClosedLoop, failed, figures, planned, run_codes, sweep};

    #[test]
    fn a_healthy_point_has_no_findings() {
        let load = ClosedLoop { workers: 4, each: 30, stagger_ms: 60, ttft_ms: 50, tpot_ms: 10, tokens: 20 };
        assert_eq!(figures(&planned("--concurrency 4"), load.records()).findings, []);
    }

    #[test]
    fn a_warning_does_not_count_the_points_where_it_is_a_note() {
        let point = |each| {
            (
                ClosedLoop { workers: 1, each, stagger_ms: 0, ttft_ms: 10, tpot_ms: 10, tokens: 10 }
                    .records(),
                None,
            )
        };
        let summary = sweep(&planned("--repeats 2 --slo ttft_p95<=1s"), vec![point(10), point(50)]);
        assert!(summary.findings[0].message.starts_with("At out256-c1-r1, with 10 requests"));
    }

    #[test]
    fn one_finding_covers_its_points_and_warnings_come_first() {
        let with_failures = |count: usize| {
            let load =
                ClosedLoop { workers: 1, each: 10, stagger_ms: 0, ttft_ms: 10, tpot_ms: 10, tokens: 10 };
            let mut records = load.records();
            for record in &mut records[..count] {
                *record = failed("http_5xx", record.clone());
            }
            (records, None)
        };
        let summary =
            sweep(&planned("--repeats 3"), vec![with_failures(1), with_failures(4), with_failures(0)]);
        assert_eq!(run_codes(&summary), ["failures", "few_samples"]);
        let failures = &summary.findings[0];
        assert_eq!(failures.points, ["out256-c1-r1", "out256-c1-r2"]);
        assert!(
            failures
                .message
                .starts_with("At 2 of 3 points, for example out256-c1-r2: 4 of 10 requests (40%)")
        );
    }
}
