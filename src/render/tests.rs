//! Each output format of a run, pinned.

use crate::analysis::{ArchiveId, Finding, Summary, curves};
use crate::render::{self, OutputFormat, PageOptions, legacy};
use crate::testing::{ClosedLoop, OkRequest, analysed, failed, figures, planned, sweep};

/// Two points. The second has hit its time cap, and has one failure whose message is the label.
fn summary(label: &str) -> Summary {
    let mut run = planned("--concurrency 1,4 --max-tokens 20 --nonce 1f2e");
    run.tool.version = "1.2.3".into();
    run.started = "2026-01-02T03:04:05Z".into();
    run.label = label.into();
    run.dataset.name = "data/chat.json".into();
    run.server.model = "tiny".into();
    run.server.engine = "vllm".into();
    run.server.version = Some("0.32.0".into());
    let light =
        ClosedLoop { workers: 1, each: 25, stagger_ms: 0, ttft_ms: 50, tpot_ms: 10, tokens: 20 }.records();
    let mut busy =
        ClosedLoop { workers: 4, each: 30, stagger_ms: 110, ttft_ms: 80, tpot_ms: 18, tokens: 20 }.records();
    busy[7] = failed("http_5xx", busy[7].clone());
    busy[7].failure.as_mut().unwrap().message = label.into();
    let time_cap_ms = 12_600;
    let mut summary = sweep(&run, vec![(light, None), (busy, Some(time_cap_ms))]);
    summary.archive = Some(ArchiveId { path: "results/run.tar.gz".into(), sha256: "ab".repeat(32) });
    summary
}

#[test]
fn table() {
    let table = render::render_summary(&summary("nightly"), OutputFormat::Table);
    assert!(table.lines().all(|line| line.chars().count() <= 80));
    insta::assert_snapshot!(table);
}

#[test]
fn markdown() {
    insta::assert_snapshot!(render::render_summary(&summary("nightly"), OutputFormat::Markdown));
}

#[test]
fn csv() {
    insta::assert_snapshot!(render::render_summary(&summary("nightly"), OutputFormat::Csv));
}

#[test]
fn the_scripts_two_lines() {
    let expected = "RESULT prefill_toks=916.09 decode_toks=183.22 completed=119 errors=1 duration_s=13.0 hit_time_cap=True\n\
        JSON {\"completed\": 119, \"errors\": 1, \"duration_s\": 13.0, \"concurrency\": 4, \"hit_time_cap\": true, \
        \"prompt_tokens\": 11900, \"completion_tokens\": 2380, \"prefill_toks\": 916.09, \"decode_toks\": 183.22, \
        \"ttft_median_ms\": 80.0, \"tpot_median_ms\": 18.0, \"req_throughput\": 9.161}\n";
    assert_eq!(legacy::lines(summary("").points.get(1)), expected);
}

#[test]
fn the_scripts_line_when_no_request_succeeds() {
    let request = OkRequest { worker: 0, sent_ms: 0, ttft_ms: 0, tpot_ms: 0, tokens: 0 }.record();
    let refused = figures(&planned(""), vec![failed("connect", request)]);
    assert_eq!(legacy::lines(Some(&refused)), "RESULT error=no_successful_requests errors=1\n");
}

#[test]
fn json_reads_back_exactly() {
    let summary = summary("nightly");
    assert_eq!(
        serde_json::from_str::<Summary>(&render::render_summary(&summary, OutputFormat::Json)).unwrap(),
        summary
    );
}

#[test]
fn text_from_users_and_servers_stays_text() {
    let summary = summary("=cmd|\u{1b}[2J\u{9b}<script>[a](b)\n# Hi");
    for format in [OutputFormat::Table, OutputFormat::Markdown, OutputFormat::Json, OutputFormat::Csv] {
        let output = render::render_summary(&summary, format);
        assert!(!output.contains(['\u{1b}', '\u{9b}']), "{format:?}");
        assert!(!output.contains("\n# Hi"), "{format:?}");
    }
    assert!(render::render_summary(&summary, OutputFormat::Csv).contains(",'=cmd"));
    assert!(render::render_summary(&summary, OutputFormat::Markdown).contains(r"\<script\>\[a\](b)"));
}

#[test]
fn a_terminal_has_five_findings_in_full_and_markdown_has_all() {
    let mut summary = summary("nightly");
    summary.findings = vec![summary.findings[0].clone(); 7];
    let table = render::render_summary(&summary, OutputFormat::Table);
    assert_eq!(table.matches("Warning (failures): ").count(), 5);
    assert!(table.contains("Also: failures (warning), failures (warning)."), "{table}");
    assert_eq!(
        render::render_summary(&summary, OutputFormat::Markdown)
            .matches("**Warning** (`failures`): ")
            .count(),
        7
    );
}

#[test]
fn meta_that_is_named_like_a_machine_does_not_put_the_machine_in_a_post() {
    let mut summary = summary("nightly");
    summary.run.host.name = Some("laptop.internal".into());
    summary.run.plan.base_url = "http://gpu7.internal/v1".into();
    summary.run.settings.insert("base-url".into(), "gpu7.internal".into());
    summary.run.meta = [("Client".into(), "a laptop".into()), ("Server".into(), "a DGX".into())].into();
    let post = render::render_summary(&summary, OutputFormat::Markdown);
    assert!(post.contains("- Client: a laptop\n- Server: a DGX\n"), "{post}");
    assert!(!post.contains("internal"), "{post}");
}

#[test]
fn each_point_of_joined_runs_stands_under_its_own_slos() {
    let run_at = |workers, slo: &str| {
        let load = ClosedLoop { workers, each: 30, stagger_ms: 0, ttft_ms: 6000, tpot_ms: 10, tokens: 20 };
        let run = planned(&format!("--concurrency {workers} --slo {slo}"));
        analysed(&run, vec![(load.records(), None)], Vec::new(), Vec::new())
    };
    let curves =
        curves(vec![run_at(1, "ttft_p95<=2s"), run_at(2, "ttft_p95<=8s"), run_at(4, "ttft_p95<=2s")]);
    let post = render::markdown(&curves, &PageOptions::default());
    assert!(post.contains("The points have different SLOs"), "{post}");
    assert_eq!(post.matches(r"| ttft\_p95\<=2s | MISSED").count(), 2, "{post}");
    assert_eq!(post.matches(r"| ttft\_p95\<=8s | met |").count(), 1, "{post}");
    let table = render::terminal(&curves, &PageOptions::default());
    let grids: Vec<&str> =
        table.split("\nSLOs: ").skip(1).map(|rest| rest.split("\n\n").next().unwrap()).collect();
    let [strict, lenient] = grids[..] else { panic!("{table}") };
    assert!(strict.contains("=2s") && !strict.contains("met"), "{strict}");
    assert_eq!(strict.matches("MISSED").count(), 2, "{strict}");
    assert!(lenient.contains("=8s") && !lenient.contains("MISSED"), "{lenient}");
    assert_eq!(lenient.matches("met").count(), 1, "{lenient}");
}

fn last_screen(table: &str) -> String {
    let lines: Vec<&str> = table.lines().collect();
    lines[lines.len().saturating_sub(21)..].join(" ").replace("   ", " ")
}

#[test]
fn the_last_screen_has_the_answer_and_every_warning_however_long_the_result() {
    for (workloads, warnings) in [(1, 0), (1, 9), (3, 2), (30, 9)] {
        let lengths: Vec<String> = (1..=workloads).map(|length| (20 * length).to_string()).collect();
        let run =
            planned(&format!("--concurrency 1,2 --max-tokens {} --slo ttft_p95<=60ms", lengths.join(",")));
        let point = |workers, ttft_ms| {
            (
                ClosedLoop { workers, each: 30, stagger_ms: 70, ttft_ms, tpot_ms: 10, tokens: 20 }.records(),
                None,
            )
        };
        let mut result = sweep(&run, (0..workloads).flat_map(|_| [point(1, 50), point(2, 90)]).collect());
        result.partial_reason = Some("it was interrupted".into());
        let warning = |number| Finding { code: format!("code{number}"), ..summary("x").findings.remove(0) };
        result.findings = (0..warnings).map(warning).collect();
        let end = last_screen(&render::render_summary(&result, OutputFormat::Table));
        assert!(end.contains("within the SLOs") && end.contains("PARTIAL"), "{end}");
        assert!((0..warnings).all(|number| end.contains(&format!("code{number}"))), "{end}");
    }
}

#[test]
fn routine_notes_take_one_line_unless_a_verdict_rests_on_them() {
    let table = |flags| {
        let load = ClosedLoop { workers: 8, each: 5, stagger_ms: 1, ttft_ms: 50, tpot_ms: 10, tokens: 76 };
        render::render_summary(&sweep(&planned(flags), vec![(load.records(), None)]), OutputFormat::Table)
    };
    assert!(table("--concurrency 8").contains("\nNotes: lockstep, few_samples (see --format markdown).\n"));
    assert!(table("--concurrency 8 --slo ttft_p99<=1s").contains("Warning (few_samples): With 40 requests"));
}
