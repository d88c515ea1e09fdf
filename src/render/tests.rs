//! Each output format, pinned.

use crate::analysis::ArchiveId;
use crate::render::{self, Format, legacy};
use crate::testing::*;

fn summary(label: &str) -> Summary {
    let mut run = planned("--concurrency 1,4 --max-tokens 20 --nonce 1f2e");
    run.tool.version = "1.2.3".into();
    (run.started, run.label, run.dataset.name) =
        ("2026-01-02T03:04:05Z".into(), label.into(), "data/chat.json".into());
    (run.server.model, run.server.engine, run.server.version) =
        ("tiny".into(), "vllm".into(), Some("0.32.0".into()));
    let mut busy =
        ClosedLoop { workers: 4, each: 30, stagger_ms: 110, ttft_ms: 80, tpot_ms: 18, tokens: 20 }.records();
    busy[7] = failed("http_5xx", busy[7].clone());
    busy[7].failure.as_mut().unwrap().message = label.into();
    let mut summary = sweep(
        &run,
        vec![
            (
                ClosedLoop { workers: 1, each: 25, stagger_ms: 0, ttft_ms: 50, tpot_ms: 10, tokens: 20 }
                    .records(),
                None,
            ),
            (busy, Some(12_600)),
        ],
    );
    summary.archive = Some(ArchiveId { path: "results/run.tar.gz".into(), sha256: "ab".repeat(32) });
    summary
}

#[test]
fn table() {
    let table = render::render(&summary("nightly"), Format::Table);
    assert!(table.lines().all(|line| line.chars().count() <= 80));
    insta::assert_snapshot!(table);
}

#[test]
fn markdown() {
    insta::assert_snapshot!(render::render(&summary("nightly"), Format::Markdown));
}

#[test]
fn csv() {
    insta::assert_snapshot!(render::render(&summary("nightly"), Format::Csv));
}

#[test]
fn the_scripts_two_lines() {
    let expected = "RESULT prefill_toks=916.09 decode_toks=183.22 completed=119 errors=1 duration_s=13.0 hit_time_cap=True\n\
        JSON {\"completed\": 119, \"errors\": 1, \"duration_s\": 13.0, \"concurrency\": 4, \"hit_time_cap\": true, \
        \"prompt_tokens\": 11900, \"completion_tokens\": 2380, \"prefill_toks\": 916.09, \"decode_toks\": 183.22, \
        \"ttft_median_ms\": 80.0, \"tpot_median_ms\": 18.0, \"req_throughput\": 9.161}\n";
    assert_eq!(legacy::lines(summary("").points.get(1)), expected);
    let refused = figures(
        &planned(""),
        vec![failed(
            "connect",
            OkRequest { worker: 0, sent_ms: 0, ttft_ms: 0, tpot_ms: 0, tokens: 0 }.record(),
        )],
    );
    assert_eq!(legacy::lines(Some(&refused)), "RESULT error=no_successful_requests errors=1\n");
}

#[test]
fn json_reads_back_exactly() {
    let summary = summary("nightly");
    assert_eq!(serde_json::from_str::<Summary>(&render::render(&summary, Format::Json)).unwrap(), summary);
}

#[test]
fn text_from_users_and_servers_stays_text() {
    let summary = summary("=cmd|\u{1b}[2J\u{9b}<script>[a](b)\n# Hi");
    for format in [Format::Table, Format::Markdown, Format::Json, Format::Csv] {
        let output = render::render(&summary, format);
        assert!(!output.contains(['\u{1b}', '\u{9b}']) && !output.contains("\n# Hi"), "{format:?}");
    }
    assert!(render::render(&summary, Format::Csv).contains(",'=cmd"));
    assert!(render::render(&summary, Format::Markdown).contains(r"\<script\>\[a\](b)"));
}
