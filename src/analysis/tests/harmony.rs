//! The count of Harmony errors: what is in it, when it is exact, and the verdicts that rest on it.

use serde_json::json;

use crate::analysis::diagnostics::HarmonyTally;
use crate::analysis::harmony_count::{HarmonyCount, HarmonyEvidence};
use crate::analysis::{Curve, PointSummary, ServerLog, Severity};
use crate::engine::series;
use crate::model::record::{Failure, HarmonyCheck, Record};
use crate::render::{self, OutputFormat};
use crate::testing::*;

/// Ten replies with token ids, of which the first few show an error.
fn with_errors(count: usize) -> Vec<Record> {
    let reply = |(index, record)| if index < count { swallowed(record) } else { checked(record) };
    ten_seconds().into_iter().enumerate().map(reply).collect()
}

fn with_first(change: impl FnOnce(Record) -> Record, mut records: Vec<Record>) -> Vec<Record> {
    records[0] = change(records[0].clone());
    records
}

#[test]
fn a_swallowed_error_counts_under_its_kind_and_fails_nothing() {
    let point = figures(&gpt_oss_on("vllm", ""), with_errors(3));
    assert_eq!(json!(point.harmony), json!({"unknown_role": 3}));
    assert!(!point.harmony_is_lower_bound);
    assert_eq!(point.requests.ok, 10);
    assert_eq!(point.requests.suspect, 3);
    assert_eq!(point.windows.iter().map(|window| window.harmony_swallowed).sum::<u64>(), 3);
}

#[test]
fn an_error_that_the_server_reports_too_counts_once() {
    let reported = |record| Record {
        failure: Some(Failure {
            kind: "harmony".into(),
            harmony: Some("other".into()),
            message: String::new(),
        }),
        ..failed("harmony", record)
    };
    let point = figures(&gpt_oss_on("vllm", ""), with_first(reported, with_errors(1)));
    assert_eq!(json!(point.harmony), json!({"other": 1}));
    assert_eq!(point.requests.suspect, 0);
}

#[test]
fn every_format_shows_the_tokens_around_the_fault_and_their_position() {
    let analysis = analysed(&gpt_oss_on("vllm", ""), vec![(with_errors(1), None)], Vec::new(), Vec::new());
    for format in [OutputFormat::Table, OutputFormat::Markdown] {
        let text = render::render_summary(&analysis.summary, format).replace('\\', "");
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(text.contains("at token 17"), "{text}");
        assert!(
            text.contains("robot<|channel|>final") || text.contains("robot&lt;|channel|&gt;final"),
            "{text}"
        );
    }
    let page = render::html(&[Curve::from(analysis)], &Default::default());
    assert!(page.contains("<dd>harmony_swallowed: unknown_role</dd>"));
    assert!(page.contains("at token 17, in &quot;&lt;|end|&gt;&lt;|start|&gt;robot"));
}

#[test]
fn the_count_is_exact_only_with_a_witness() {
    let unchecked = |record| Record { harmony_check: None, ..record };
    let lost = |record| suspect("lost_answer", record);
    for (engine, records, is_lower_bound) in [
        ("vllm", with_errors(0), false),
        ("generic", with_errors(0), false),
        ("llama-server", ten_seconds(), false),
        ("llama-server", with_first(lost, ten_seconds()), true),
        ("vllm", with_first(unchecked, with_errors(0)), true),
        ("vllm", ten_seconds(), true),
        ("trtllm", ten_seconds(), true),
        ("ollama", ten_seconds(), true),
        ("sglang", ten_seconds(), true),
        ("generic", ten_seconds(), true),
        ("from-a-later-release", ten_seconds(), true),
    ] {
        assert_eq!(
            figures(&gpt_oss_on(engine, ""), records).harmony_is_lower_bound,
            is_lower_bound,
            "{engine}"
        );
    }
}

#[test]
fn no_engine_is_a_witness_of_what_follows_the_end_of_the_turn() {
    assert!(figures(&gpt_oss_on("llama-server", "--ignore-eos"), ten_seconds()).harmony_is_lower_bound);
}

#[test]
fn nothing_is_said_of_harmony_where_none_is_spoken() {
    assert_eq!(codes(&figures(&planned(""), ten_seconds())), [""; 0]);
    let completions = figures(&gpt_oss_on("vllm", "--endpoint completions --no-ignore-eos"), ten_seconds());
    assert_eq!(completions.harmony, None);
    assert!(!completions.harmony_is_lower_bound);
}

/// The count of a point of ten unchecked replies, beside a log with these lines.
fn with_log(engine: &str, tally: HarmonyTally, lines: u64, ended_in_header: u64) -> HarmonyCount {
    let log =
        ServerLog { counts: [("harmony".into(), lines)].into(), ended_in_header, ..ServerLog::default() };
    let evidence = HarmonyEvidence { tally: &tally, log: Some(&log), log_is_whole: true, sent: 10 };
    HarmonyCount::of(&gpt_oss_on(engine, ""), evidence, 3)
}

fn unchecked() -> HarmonyTally {
    HarmonyTally { unchecked_replies: 10, ..HarmonyTally::default() }
}

#[test]
fn only_a_log_that_has_every_error_is_a_witness() {
    assert!(!with_log("trtllm", unchecked(), 0, 0).is_lower_bound);
    assert!(with_log("trtllm", HarmonyTally { unexplained_replies: 1, ..unchecked() }, 1, 0).is_lower_bound);
    assert!(with_log("vllm", unchecked(), 0, 0).is_lower_bound);
}

#[test]
fn a_log_with_more_errors_than_were_counted_is_no_witness() {
    let with_one_reported = |lines| {
        let mut tally = unchecked();
        let failure =
            Failure { kind: "harmony".into(), harmony: Some("other".into()), message: String::new() };
        tally.add(&Record { failure: Some(failure), ..failed("harmony", Record::default()) });
        with_log("trtllm", tally, lines, 0)
    };
    assert!(!with_one_reported(1).is_lower_bound);
    assert!(with_one_reported(11).is_lower_bound);
}

#[test]
fn a_log_that_nothing_writes_to_is_no_witness() {
    let is_lower_bound = |lines: u32| {
        let kinds = series::LOG_KINDS.map(|(_, name)| format!("{name} 0\n")).concat();
        let page = format!("{kinds}{} {lines}\n", series::LOG_ALL.1);
        let samples = scrapes("log", &[page.clone(), page.clone(), page]);
        observed_in(&gpt_oss_on("trtllm", ""), ten_seconds(), samples).harmony_is_lower_bound
    };
    assert!(is_lower_bound(0));
    assert!(!is_lower_bound(5));
}

#[test]
fn logged_errors_count_unless_the_limit_or_the_token_ids_explain_them() {
    assert_eq!(json!(with_log("trtllm", unchecked(), 4, 0).by_kind), json!({"other": 4}));
    let two_cut = HarmonyTally { maybe_cut_in_header: 2, ..unchecked() };
    assert_eq!(json!(with_log("vllm", two_cut, 5, 5).by_kind), json!({"eos_in_header": 3}));
    let all_checked = HarmonyTally { checked_replies: 10, ..HarmonyTally::default() };
    assert_eq!(json!(with_log("vllm", all_checked, 5, 5).by_kind), json!({}));
}

#[test]
fn the_earlier_versions_keep_their_count() {
    let is_lower_bound = |engine| {
        let evidence = HarmonyEvidence { tally: &unchecked(), log: None, log_is_whole: false, sent: 10 };
        HarmonyCount::of(&gpt_oss_on(engine, ""), evidence, 2).is_lower_bound
    };
    assert!(is_lower_bound("trtllm"));
    assert!(!is_lower_bound("vllm"));
}

fn judged(records: Vec<Record>) -> PointSummary {
    figures(&gpt_oss_on("vllm", "--slo harmony<=0"), records)
}

#[test]
fn a_lower_bound_neither_meets_nor_misses_a_target() {
    let point = judged(ten_seconds());
    let slo = point.slo.as_ref().unwrap();
    assert!(!slo.met);
    assert!(!slo.has_miss());
    assert_eq!(finding(&point, "harmony_lower_bound").severity, Severity::Warning);
    let summary = sweep(&gpt_oss_on("vllm", "--slo harmony<=0"), vec![(ten_seconds(), None)]);
    assert!(render::render_summary(&summary, OutputFormat::Table).contains("no verdict"));
}

#[test]
fn an_exact_count_meets_a_target_and_any_count_can_miss_it() {
    assert!(judged(with_errors(0)).slo.unwrap().met);
    assert!(judged(with_first(swallowed, ten_seconds())).slo.unwrap().has_miss());
}

#[test]
fn another_model_meets_a_target_with_a_note() {
    let point = figures(&planned("--slo harmony<=0"), ten_seconds());
    assert_eq!(codes(&point), ["harmony_not_expected"]);
    assert!(point.slo.unwrap().met);
}

#[test]
fn a_target_needs_a_witness_once_a_reply_shows_harmony_under_another_name() {
    let run = planned("--slo harmony<=0");
    assert!(!figures(&run, with_first(checked, ten_seconds())).slo.unwrap().met);
    let leaked = with_first(|record| suspect("leaked_tokens", record), ten_seconds());
    assert!(!figures(&run, leaked).slo.unwrap().met);
}

#[test]
fn a_header_that_the_limit_cut_is_no_answer_and_no_error() {
    let cut = Record {
        chunk_kinds: "rrrrrrrrrc".into(),
        finish_reason: Some("length".into()),
        max_tokens: 10,
        harmony_check: Some(HarmonyCheck { error: None, cut_in_header: true }),
        ..OkRequest { worker: 0, sent_ms: 0, ttft_ms: 10, tpot_ms: 10, tokens: 10 }.record()
    };
    let point = figures(&gpt_oss_on("vllm", ""), vec![cut]);
    assert_eq!(point.latencies.answer_ms, None);
    assert_eq!(codes(&point), ["no_answer"]);
    assert!(finding(&point, "no_answer").advice.contains("limit is too low"));
}
