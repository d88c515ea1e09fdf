//! Open loops, context depth and known answers.

use crate::analysis::{AccuracyVerdict, PairedCounts};
use crate::compare::Run;
use crate::compare::gate::{self, Evidence, Rules, Verdict};
use crate::model::plan::{AccuracyPlan, Load};
use crate::model::record::Overhead;
use crate::render::{self, Format};
use crate::testing::*;

fn due_at(due_ms: u64, record: Record) -> Record {
    Record { scheduled_us: due_ms * 1000, ..record }
}

#[test]
fn the_wait_for_a_cap_shows_in_the_latency_from_the_schedule() {
    let run = planned("--rate 10 --arrivals constant --concurrency 1 --slo e2e_max<=600ms");
    let point = figures(
        &run,
        (0..8)
            .map(|n| {
                due_at(
                    n * 100,
                    OkRequest { worker: 0, sent_ms: n * 500, ttft_ms: 100, tpot_ms: 100, tokens: 5 }.record(),
                )
            })
            .collect(),
    );
    let open = point.open_loop.as_ref().unwrap();
    assert_eq!(
        (point.latencies.e2e_ms.unwrap().mean, open.from_schedule.e2e_ms.unwrap().mean),
        (500.0, 1900.0)
    );
    assert_eq!((open.offered_per_s, point.load()), (Some(10.0), Load::Rate(10.0)));
    assert!(codes(&point).contains(&"backlog"));
    // Users feel the wait, so a target counts it.
    assert!(!point.slo.unwrap().met);
}

#[test]
fn an_open_loop_is_quiet_while_the_server_keeps_up() {
    let arrivals = |flags, e2e_ms: fn(u64) -> u64| {
        let point = figures(
            &planned(flags),
            (0..200)
                .map(|n| {
                    OkRequest {
                        worker: n as u32,
                        sent_ms: n * 100,
                        ttft_ms: e2e_ms(n),
                        tpot_ms: 10,
                        tokens: 5,
                    }
                    .record()
                })
                .collect(),
        );
        codes(&point).join(" ")
    };
    assert_eq!(arrivals("--rate 10", |_| 200), "");
    assert_eq!(arrivals("--rate 10", |n| 200 + n * 100), "overload");
}

#[test]
fn a_hit_that_the_other_of_two_racing_requests_got_is_no_alarm() {
    let request = |worker, cached: u64, reusable| {
        let usage = json!({"prompt_tokens": 100, "completion_tokens": 5, "prompt_tokens_details": {"cached_tokens": cached}});
        Record {
            usage: Some(usage),
            reusable_tokens: Some(reusable),
            ..OkRequest { worker, sent_ms: 0, ttft_ms: 50, tpot_ms: 10, tokens: 5 }.record()
        }
    };
    let hits = |second| {
        codes(&figures(&planned("--trace t"), vec![request(0, 64, 0), second])).contains(&"prefix_cache_hits")
    };
    assert!(!hits(request(1, 0, 64)) && hits(request(1, 64, 64)));
}

#[test]
fn prefill_speed_covers_the_tokens_that_were_read_and_leaves_out_the_overhead() {
    let speeds = |cached: u64, ttft_ms| {
        let mut run = planned("--input-tokens 1010 --depth 4000 --max-tokens 41");
        run.server.overhead = Some(Overhead { ttft_ms: 50.0, input_tokens: Some(10) });
        let usage = json!({"prompt_tokens": 5010, "completion_tokens": 41, "prompt_tokens_details": {"cached_tokens": cached}});
        // Eleven chunks, 200 ms apart, of which the later ones hold four tokens.
        let mut record = OkRequest { worker: 0, sent_ms: 0, ttft_ms, tpot_ms: 200, tokens: 11 }.record();
        record.chunk_bytes[1..].fill(20);
        let record =
            Record { input_tokens: Some(5010), output_tokens: Some(41), usage: Some(usage), ..record };
        figures(&run, vec![record]).speeds.unwrap()
    };
    let (cold, cached) = (speeds(0, 2550), speeds(4000, 550));
    assert_eq!((cold.prefill_tokens, cold.prefill_tokens_per_s), (5010.0, Some(2000.0)));
    assert_eq!((cached.prefill_tokens, cached.prefill_tokens_per_s), (1010.0, Some(2000.0)));
    assert_eq!((cold.generation_tokens_per_s, cold.peak_tokens_per_s), (Some(20.0), Some(20.0)));
    assert_eq!(speeds(4000, 51).prefill_tokens_per_s, None);
}

/// At each concurrency, what became of each question: right, wrong, or without a mark.
fn answered(flags: &str, questions: u64, scores: &[&dyn Fn(u64) -> Option<bool>]) -> Summary {
    let mut run = planned(flags);
    run.plan.goal = crate::model::plan::Goal::Accuracy(AccuracyPlan { few_shot: 0, reference: Some(90.3) });
    run.dataset.prompts = Some(questions);
    let point = |score: &&dyn Fn(u64) -> Option<bool>| {
        let record = |n| Record {
            prompt_id: format!("q{n}"),
            score: score(n).map(f64::from),
            ..OkRequest { worker: 0, sent_ms: n * 100, ttft_ms: 50, tpot_ms: 10, tokens: 5 }.record()
        };
        ((0..questions).map(record).collect(), None)
    };
    sweep(&run, scores.iter().map(point).collect())
}

#[test]
fn a_score_is_tested_against_the_reference() {
    let tested = |score: &dyn Fn(u64) -> Option<bool>| {
        let accuracy = answered("", 1319, &[score]).points.remove(0).accuracy.unwrap();
        let test = accuracy.test.unwrap();
        assert_eq!(format!("{:.3} {:.3}", test.threshold, test.detectable), "87.097 4.841");
        (format!("{:.2}", accuracy.marks.percent.unwrap()), test.verdict)
    };
    assert_eq!(tested(&|n| Some(n < 819)), ("62.09".into(), AccuracyVerdict::Fail));
    assert_eq!(tested(&|n| Some(n < 1172)), ("88.86".into(), AccuracyVerdict::Pass));
    // Replies without a mark give no verdict only where they could decide it.
    assert_eq!(tested(&|n| (n < 1100).then_some(true)), ("100.00".into(), AccuracyVerdict::Undecided));
    assert_eq!(tested(&|n| (n < 1200).then_some(true)).1, AccuracyVerdict::Pass);
    assert_eq!(tested(&|n| (n < 1200).then_some(n < 600)).1, AccuracyVerdict::Fail);
}

#[test]
fn accuracy_falls_only_when_more_answers_are_lost_than_chance_explains() {
    let loaded = |score: &dyn Fn(u64) -> Option<bool>| {
        let summary = answered("--concurrency 1,64", 200, &[&|n| Some(n < 180), score]);
        let [calm, busy] = [0, 1].map(|index| summary.points[index].accuracy.as_ref().unwrap());
        let PairedCounts { lost, gained, .. } = PairedCounts::between(calm, busy);
        (lost, gained, render::render(&summary, Format::Table).contains("(accuracy_falls)"))
    };
    assert_eq!(loaded(&|n| Some(n < 165)), (15, 0, true));
    assert_eq!(loaded(&|n| Some((12..188).contains(&n))), (12, 8, false));
}

#[test]
fn the_gate_pairs_the_questions() {
    let verdict = |score: &dyn Fn(u64) -> Option<bool>| {
        let side = |score: &dyn Fn(u64) -> Option<bool>| {
            vec![Run::new("run".into(), answered("", 1000, &[score]), vec![Default::default()])]
        };
        let evidence =
            Evidence { candidates: side(score), baselines: side(&|n| Some(n < 900)), ..Evidence::default() };
        let judgement = gate::judge(evidence, &Rules { accuracy_tolerance: 3.0, ..Rules::default() });
        judgement.checks.iter().find(|check| check.name == "accuracy").unwrap().verdict
    };
    assert_eq!(verdict(&|n| Some((10..910).contains(&n))), Verdict::Pass);
    assert_eq!(verdict(&|n| Some(n < 860)), Verdict::Fail);
    assert_eq!(verdict(&|n| Some(n < 875)), Verdict::Undecided);
    assert_eq!(verdict(&|n| (n >= 50).then_some(n < 900)), Verdict::Undecided);
}
