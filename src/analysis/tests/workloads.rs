//! Open loops, context depth and known answers.

use serde_json::{Value, json};

use crate::analysis::{AccuracyVerdict, PairedCounts, Summary};
use crate::compare::ComparedRun;
use crate::compare::gate::{self, GateInput, GateRules, GateVerdict};
use crate::model::plan::{AccuracyPlan, Goal, Load};
use crate::model::record::{Overhead, Record};
use crate::render::{self, OutputFormat};
use crate::testing::{OkRequest, codes, figures, planned, sweep};

struct ReportedUsage {
    input: u64,
    output: u64,
    cached: u64,
}

impl ReportedUsage {
    fn json(self) -> Value {
        json!({
            "prompt_tokens": self.input,
            "completion_tokens": self.output,
            "prompt_tokens_details": {"cached_tokens": self.cached},
        })
    }
}

#[test]
fn the_wait_for_a_cap_shows_in_the_latency_from_the_schedule() {
    let run = planned("--rate 10 --arrivals constant --concurrency 1 --slo e2e_max<=600ms");
    let due_every_100_ms = |index: u64| {
        let request = OkRequest { worker: 0, sent_ms: index * 500, ttft_ms: 100, tpot_ms: 100, tokens: 5 };
        Record { scheduled_us: index * 100_000, ..request.record() }
    };
    let point = figures(&run, (0..8).map(due_every_100_ms).collect());
    let open_loop = point.open_loop.as_ref().unwrap();
    assert_eq!(point.latencies.e2e_ms.unwrap().mean, 500.0);
    assert_eq!(open_loop.from_schedule.e2e_ms.unwrap().mean, 1900.0);
    assert_eq!(open_loop.offered_per_s, Some(10.0));
    assert_eq!(point.load(), Load::Rate(10.0));
    assert!(codes(&point).contains(&"backlog"));
    // A caller has to sit through the wait, so an SLO counts it.
    assert!(!point.slo.unwrap().met);
}

#[test]
fn an_open_loop_is_quiet_while_the_server_keeps_up() {
    let with_ttft = |ttft_ms_of: fn(u64) -> u64| {
        let request = |index: u64| {
            let ttft_ms = ttft_ms_of(index);
            OkRequest { worker: index as u32, sent_ms: index * 100, ttft_ms, tpot_ms: 10, tokens: 5 }.record()
        };
        figures(&planned("--rate 10"), (0..200).map(request).collect())
    };
    assert_eq!(codes(&with_ttft(|_| 200)), [""; 0]);
    assert_eq!(codes(&with_ttft(|index| 200 + index * 100)), ["overload"]);
}

#[test]
fn a_hit_that_the_other_of_two_racing_requests_got_is_no_alarm() {
    let with_cached = |worker, cached| Record {
        usage: Some(ReportedUsage { input: 100, output: 5, cached }.json()),
        ..OkRequest { worker, sent_ms: 0, ttft_ms: 50, tpot_ms: 10, tokens: 5 }.record()
    };
    let has_alarm = |cached_for_second| {
        let first = Record { reusable_tokens: Some(0), ..with_cached(0, 64) };
        let second = Record { reusable_tokens: Some(64), ..with_cached(1, cached_for_second) };
        codes(&figures(&planned("--trace t"), vec![first, second])).contains(&"prefix_cache_hits")
    };
    assert!(!has_alarm(0));
    assert!(has_alarm(64));
}

#[test]
fn prefill_speed_covers_the_uncached_tokens_and_leaves_out_the_overhead() {
    let speeds = |cached: u64, ttft_ms| {
        let mut run = planned("--input-tokens 1010 --depth 4000 --max-tokens 41");
        run.server.overhead = Some(Overhead { ttft_ms: 50.0, input_tokens: Some(10) });
        // Eleven chunks, 200 ms apart, of which the later ones hold four tokens.
        let mut record = Record {
            input_tokens: Some(5010),
            output_tokens: Some(41),
            usage: Some(ReportedUsage { input: 5010, output: 41, cached }.json()),
            ..OkRequest { worker: 0, sent_ms: 0, ttft_ms, tpot_ms: 200, tokens: 11 }.record()
        };
        record.chunk_bytes[1..].fill(20);
        figures(&run, vec![record]).speeds.unwrap()
    };
    let cold = speeds(0, 2550);
    assert_eq!(cold.prefill_tokens, 5010.0);
    assert_eq!(cold.prefill_tokens_per_s, Some(2000.0));
    assert_eq!(cold.generation_tokens_per_s, Some(20.0));
    assert_eq!(cold.peak_tokens_per_s, Some(20.0));

    let cached = speeds(4000, 550);
    assert_eq!(cached.prefill_tokens, 1010.0);
    assert_eq!(cached.prefill_tokens_per_s, Some(2000.0));

    let nearly_all_overhead = speeds(4000, 51);
    assert_eq!(nearly_all_overhead.prefill_tokens_per_s, None);
}

/// Whether the question of that number was answered right; `None` if it is ungraded.
type GradeOf = fn(u64) -> Option<bool>;

/// An accuracy run with a point for each of `grades`.
fn accuracy_run(flags: &str, questions: u64, grades: &[GradeOf]) -> Summary {
    let mut run = planned(flags);
    run.plan.goal = Goal::Accuracy(AccuracyPlan {
        few_shot: 0,
        reference: Some(90.3),
        reference_sigma: Some(50.0),
        grader: AccuracyPlan::CURRENT_GRADER,
    });
    run.dataset.prompts = Some(questions);
    let point = |grade: &GradeOf| {
        let record = |n| Record {
            prompt_id: format!("q{n}"),
            score: grade(n).map(f64::from),
            ..OkRequest { worker: 0, sent_ms: n * 100, ttft_ms: 50, tpot_ms: 10, tokens: 5 }.record()
        };
        ((0..questions).map(record).collect(), None)
    };
    sweep(&run, grades.iter().map(point).collect())
}

#[test]
fn a_score_is_tested_against_the_reference() {
    let cases: [(GradeOf, &str, AccuracyVerdict); 5] = [
        (|n| Some(n < 819), "62.09", AccuracyVerdict::Fail),
        (|n| Some(n < 1172), "88.86", AccuracyVerdict::Pass),
        // Ungraded replies leave the verdict open only where they could decide it.
        (|n| (n < 1100).then_some(true), "100.00", AccuracyVerdict::Undecided),
        (|n| (n < 1200).then_some(true), "100.00", AccuracyVerdict::Pass),
        (|n| (n < 1200).then_some(n < 600), "50.00", AccuracyVerdict::Fail),
    ];
    for (index, (grade, score, verdict)) in cases.into_iter().enumerate() {
        let accuracy = accuracy_run("", 1319, &[grade]).points.remove(0).accuracy.unwrap();
        let test = accuracy.test.unwrap();
        assert_eq!(format!("{:.3}", test.threshold), "87.097");
        assert_eq!(format!("{:.3}", test.detectable), "4.841");
        assert_eq!(format!("{:.2}", accuracy.marks.percent.unwrap()), score, "case {index}");
        assert_eq!(test.verdict, verdict, "case {index}");
    }
}

#[test]
fn accuracy_falls_only_when_more_answers_are_lost_than_chance_explains() {
    let under_load = |grade: GradeOf| accuracy_run("--concurrency 1,64", 200, &[|n| Some(n < 180), grade]);
    let paired_counts = |summary: &Summary| {
        let [light, heavy] = [0, 1].map(|index| summary.points[index].accuracy.as_ref().unwrap());
        PairedCounts::between(light, heavy)
    };
    let reports_fall =
        |summary: &Summary| render::render_summary(summary, OutputFormat::Table).contains("(accuracy_falls)");

    let worse = under_load(|n| Some(n < 165));
    assert_eq!(paired_counts(&worse), PairedCounts { paired: 200, lost: 15, gained: 0 });
    assert!(reports_fall(&worse));

    let different = under_load(|n| Some((12..188).contains(&n)));
    assert_eq!(paired_counts(&different), PairedCounts { paired: 200, lost: 12, gained: 8 });
    assert!(!reports_fall(&different));
}

#[test]
fn the_gate_pairs_the_questions() {
    let side = |grade: GradeOf| {
        vec![ComparedRun::new("run".into(), accuracy_run("", 1000, &[grade]), vec![Default::default()])]
    };
    let verdict = |candidate: GradeOf| {
        let gate_input = GateInput {
            candidates: side(candidate),
            baselines: side(|n| Some(n < 900)),
            ..GateInput::default()
        };
        let judgement =
            gate::judge(gate_input, &GateRules { accuracy_tolerance: 3.0, ..GateRules::default() });
        judgement.checks.iter().find(|check| check.name == "accuracy").unwrap().verdict
    };
    assert_eq!(verdict(|n| Some((10..910).contains(&n))), GateVerdict::Pass);
    assert_eq!(verdict(|n| Some(n < 860)), GateVerdict::Fail);
    assert_eq!(verdict(|n| Some(n < 875)), GateVerdict::Undecided);
    assert_eq!(verdict(|n| (n >= 50).then_some(n < 900)), GateVerdict::Undecided);
}
