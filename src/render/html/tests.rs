//! The HTML page.

use crate::analysis::{Analysis, Curve, Distribution, PointSummary, SpecDecode};
use crate::model::plan::Load;
use crate::model::record::{Record, RunInfo, StopReason};
use crate::render::{self, PageOptions};
use crate::testing::{ClosedLoop, OkRequest, analysed, failed, planned};

/// At each point every worker sends 10 requests: 50 ms to the first token, then 19 more at that point's TPOT.
fn measured(label: &str, flags: &str, tpots_ms: &[u64]) -> Analysis {
    let mut run = RunInfo { label: label.into(), ..planned(flags) };
    run.dataset.name = "chats".into();
    let points = run.plan.points.iter().zip(tpots_ms).map(|(point, &tpot_ms)| {
        let workers = point.concurrency().unwrap();
        let load = ClosedLoop { workers, each: 10, stagger_ms: 0, ttft_ms: 50, tpot_ms, tokens: 20 };
        (load.records(), None)
    });
    analysed(&run, points.collect(), Vec::new(), Vec::new())
}

fn one_point(records: Vec<Record>) -> Analysis {
    analysed(&planned(""), vec![(records, None)], Vec::new(), Vec::new())
}

fn html(curves: &[Curve]) -> String {
    render::html(curves, &PageOptions::default())
}

fn page(analysis: Analysis) -> String {
    html(&[analysis.into()])
}

fn all_between<'a>(page: &'a str, from: &str, to: &str) -> Vec<&'a str> {
    page.split(from).skip(1).map(|rest| rest.split(to).next().unwrap()).collect()
}

/// A line for each takeaway.
fn opening(page: &str) -> String {
    let list = all_between(page, r#"<ul class="takeaways">"#, "</ul>")[0];
    regex::Regex::new("<[^>]*>").unwrap().replace_all(&list.replace("</li>", "\n"), "").trim_end().to_owned()
}

fn sections(page: &str) -> String {
    all_between(page, r#"<section id=""#, "\"").join(" ")
}

fn charts(page: &str) -> Vec<&str> {
    all_between(page, "<figcaption><b>", "</b>")
}

#[test]
fn one_point_is_described_and_has_no_curves_by_load() {
    let page = page(measured("a", "--concurrency 3", &[50]));
    assert_eq!(
        opening(&page),
        "Output is 60.0 tok/s at concurrency 3. At p95, TTFT is 50.0 ms, TPOT 50.0 ms and E2E 1.00 s.\n\
         All 30 requests succeeded."
    );
    assert_eq!(
        sections(&page),
        "glance concurrency-sweep resources points archives method provenance commands"
    );
    assert_eq!(charts(&page), ["TTFT", "TPOT", "E2E", "Output", "TTFT", "TPOT"]);
}

#[test]
fn repeats_are_a_range_and_separate_markers() {
    let page = page(measured("a", "--concurrency 1,2 --repeats 2", &[50, 50, 250, 50]));
    assert!(opening(&page).contains("from 4.17–20.0 tok/s at concurrency 1 to 40.0 tok/s"));
    assert!(page.contains("concurrency 1, repeat 1\n20.0 output"));
    assert!(page.contains("concurrency 1, repeat 2\n4.17 output"));
}

#[test]
fn an_unfinished_point_is_flagged_and_kept_out_of_the_sentences() {
    let mut analysis = measured("a", "--concurrency 1,2", &[50, 50]);
    analysis.summary.findings.clear();
    for point in &mut analysis.summary.points {
        point.findings.clear();
    }
    analysis.summary.points[1].stop_reason = StopReason::Signal;
    analysis.summary.partial_reason = Some("it was interrupted".into());
    let page = page(analysis);
    assert!(page.contains("PARTIAL, 1 of 2 points finished"));
    assert!(opening(&page).starts_with("Output is 20.0 tok/s at concurrency 1."));
    let hollow = all_between(&page, r#"class="hollow" x="#, ">");
    let flagged: Vec<_> = hollow.iter().flat_map(|marker| all_between(marker, "data-tip=\"", "\n")).collect();
    assert!(!flagged.is_empty());
    assert!(flagged.iter().all(|&point| point == "concurrency 2"), "{flagged:?}");
    assert_eq!(all_between(&page, "<tr><td>", "<")[..2], ["1", "⚠ 2"]);
}

#[test]
fn a_run_without_a_success_has_failures_and_no_latencies() {
    let reset = |second: u64| {
        let request = OkRequest { worker: 0, sent_ms: second * 1000, ttft_ms: 50, tpot_ms: 50, tokens: 20 };
        failed("reset", request.record())
    };
    let page = page(one_point((0..4).map(reset).collect()));
    assert!(
        opening(&page).starts_with("No request succeeded, so there are no latencies: of 4 sent, 4 failed.")
    );
    assert_eq!(charts(&page), ["Failures"]);
    assert_eq!(all_between(&page, r#"<span class="gist">"#, "<"), ["no luck"]);
}

#[test]
fn failures_are_counted_in_the_opening() {
    let mut records =
        ClosedLoop { workers: 1, each: 4, stagger_ms: 0, ttft_ms: 50, tpot_ms: 50, tokens: 20 }.records();
    records[1] = failed("reset", records[1].clone());
    let opening = opening(&page(one_point(records)));
    assert!(
        opening.starts_with("Of 4 requests, 1 failed; latencies cover only the 3 that succeeded."),
        "{opening}"
    );
}

#[test]
fn replies_of_one_token_have_no_tpot_chart() {
    let page = page(one_point(
        ClosedLoop { workers: 1, each: 100, stagger_ms: 0, ttft_ms: 50, tpot_ms: 0, tokens: 1 }.records(),
    ));
    assert_eq!(charts(&page), ["TTFT", "E2E", "Output", "TTFT"]);
    assert!(opening(&page).contains("TTFT is 50.0 ms and E2E 50.0 ms."));
}

#[test]
fn the_method_says_what_was_done() {
    let flags = "--concurrency 1,2 --num-prompts 4x --max-seconds 90 --warmup 0 --cache keep --ignore-eos";
    let page = page(measured("a", flags, &[50, 50]));
    for words in [
        "Sending stopped after 4 times as many requests as the concurrency or 1m 30s, whichever came first.",
        "<dt>Warm-up</dt><dd>None.",
        "may have profited from an earlier one",
        "force every reply to its full length",
        "All from the server's own usage reports.",
    ] {
        assert!(page.contains(words), "no {words:?}");
    }
}

#[test]
fn a_label_stays_text() {
    let page = page(measured("<img src=x>\u{202e}\u{1b}", "", &[50]));
    assert!(page.contains(r"&lt;img src=x&gt;\u{202e}\u{1b}"));
    assert!(!page.contains("<img"));
    assert!(!page.contains(['\u{202e}', '\u{1b}']));
}

/// Sets the point's metrics to `absurd`, and its counts to their maximum.
fn make_absurd(point: &mut PointSummary, absurd: f64) {
    let latency = point.latencies.ttft_ms.map(|ttft| Distribution { p50: absurd, p95: absurd, ..ttft });
    point.latencies.ttft_ms = latency;
    point.latencies.tpot_ms = latency;
    point.rates.output_tokens_per_s = Some(absurd);
    point.requests.sent = u64::MAX;
    point.requests.ok = u64::MAX;
    point.requests.failed = u64::MAX;
    point.failures.insert("reset".into(), u64::MAX);
    for window in &mut point.windows {
        window.duration_s = absurd;
        window.ok = u64::MAX;
    }
    let per_position = Some(vec![absurd; 1000]);
    point.spec_decode =
        Some(SpecDecode { acceptance_rate: Some(absurd), per_position, ..Default::default() });
}

#[test]
fn absurd_values_are_not_drawn() {
    for absurd in [f64::NAN, f64::INFINITY, -1.0, 0.0, f64::MAX, 5e-324] {
        let mut curve: Curve = measured("a", "--concurrency 1,2,4", &[50; 3]).into();
        for (point, concurrency) in curve.joined.points.iter_mut().zip([0, u32::MAX]) {
            make_absurd(point, absurd);
            point.concurrency = Some(concurrency);
        }
        curve.details.truncate(1);
        curve.details[0].e2e_ms.fill(absurd);
        curve.runs[0].run.plan.points[0].load = Load::Closed(0);
        curve.runs[0].run.plan.max_seconds = Some(absurd);
        let page = html(&[curve]);
        let drawn = all_between(&page, "<figure", "</figure>").concat();
        assert!(drawn.contains("data-tip"), "{absurd}");
        assert!(!drawn.contains("NaN"), "{absurd}");
        assert!(!drawn.contains("inf"), "{absurd}");
    }
}

#[test]
fn a_page_without_requests_says_so() {
    assert_eq!(opening(&html(&[])), "No request was measured.");
    assert_eq!(opening(&page(one_point(Vec::new()))), "No request was measured.");
}

#[test]
fn a_huge_sweep_stays_small_and_says_what_is_left_out() {
    let mut curve: Curve = measured("a", "", &[50]).into();
    let template = curve.joined.points.remove(0);
    let details = curve.details.remove(0);
    curve.runs[0].points.clear();
    for input_tokens in 1..=20 {
        for concurrency in 1..=60 {
            let mut point = PointSummary { concurrency: Some(concurrency), ..template.clone() };
            point.workload.input_tokens = Some(input_tokens);
            curve.runs[0].points.push(point.clone());
            curve.joined.points.push(point);
            curve.details.push(details.clone());
        }
    }
    let page = html(&[curve]);
    assert!(page.len() < 2_000_000, "{}", page.len());
    let shown = all_between(&page, "this shows ", ".");
    assert_eq!(
        shown,
        [
            "6 of 20 workloads",
            "576 of 1200 points",
            "1000 of 1200 rows",
            "48 of 1200 points",
            "40 of 1200 points"
        ]
    );
}
