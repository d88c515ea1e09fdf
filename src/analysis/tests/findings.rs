//! Findings that rest on the whole analysis: on telemetry, or on the noise of several points.

use crate::analysis::Severity;
use crate::model::record::Sample;
use crate::testing::*;

#[test]
fn wasted_drafts_name_the_positions_worth_keeping() {
    let gained = |accepted_at: &[u64]| observed(&[vllm(0, 0, 0, &[0; 3]), vllm(0, 100, 300, accepted_at)]);
    let weak = gained(&[35, 12, 4]);
    assert!(message(&weak, "low_acceptance").unwrap().starts_with("83% of the drafted tokens were wasted"));
    assert!(weak.findings[0].advice.starts_with("Draft 1 per step instead of 3"));
    assert_eq!(message(&gained(&[55, 25, 11]), "low_acceptance"), None);
}

#[test]
fn speculation_on_synthetic_prompts_is_remarked_on() {
    let ranked = |steps| {
        let samples = scrapes("a", &[vllm(0, 0, 0, &[0]), vllm(0, steps, steps, &[steps])]);
        codes(&observed_in(
            &planned("--input-tokens 100 --no-ignore-eos --endpoint chat"),
            ten_seconds(),
            samples,
        )) == ["synthetic_speculation"]
    };
    assert!(ranked(100));
    assert!(!ranked(0));
}

#[test]
fn acceptance_that_sinks_with_load_is_found_across_the_sweep() {
    let falls = |accepted| {
        let at = |point: &str, accepted| {
            let samples = scrapes("a", &[vllm(0, 0, 0, &[0]), vllm(0, 1000, 1000, &[accepted])]);
            samples.into_iter().map(|sample| Sample { point: point.into(), ..sample }).collect::<Vec<_>>()
        };
        let points = vec![(ten_seconds(), None); 2];
        let samples = [at("out256-c1", 800), at("out256-c2", accepted)].concat();
        run_codes(&sweep_with(&planned("--concurrency 1,2"), points, Vec::new(), samples))
            .contains(&"acceptance_falls")
    };
    assert!(falls(500));
    assert!(!falls(700));
}

#[test]
fn the_servers_token_counters_are_checked_against_ours() {
    let counted = |input: u64, output: u64| {
        let page = |input, output| {
            format!("vllm:prompt_tokens_total {input}\nvllm:generation_tokens_total {output}")
        };
        codes(&observed(&[page(500, 500), page(500 + input, 500 + output)])).concat()
    };
    assert_eq!(counted(1000, 1000), "");
    assert_eq!(counted(1010, 1030), "");
    assert_eq!(counted(1000, 1200), "foreign_traffic");
    assert_eq!(counted(5000, 1000), "foreign_traffic");
    assert_eq!(counted(500, 500), "partial_counters");
}

#[test]
fn a_failed_requests_unseen_tokens_are_not_foreign() {
    let mut records = ten_seconds();
    records[3] = failed("reset", records[3].clone());
    let pages = [0, 1100].map(|count| format!("vllm:generation_tokens_total {count}"));
    assert_eq!(codes(&observed_in(&planned(""), records, scrapes("a", &pages))), ["failures"]);
}

#[test]
fn a_standing_queue_in_the_metrics_names_how_many_ran() {
    let queueing = |running: [u32; 6]| {
        let pages = running.map(|running| {
            format!("vllm:num_requests_running {running}\nvllm:num_requests_waiting {}", 8 - running)
        });
        let point = observed_in(
            &planned("--concurrency 8"),
            ClosedLoop { workers: 8, each: 10, stagger_ms: 125, ttft_ms: 10, tpot_ms: 10, tokens: 100 }
                .records(),
            scrapes("a", &pages),
        );
        message(&point, "queueing").map(str::to_owned)
    };
    assert!(queueing([0, 6, 6, 5, 6, 0]).unwrap().contains("about 6 of the 8"));
    assert_eq!(queueing([0, 2, 8, 8, 5, 0]), None);
}

#[test]
fn a_drop_within_the_noise_of_a_few_requests_is_no_finding() {
    // Each worker sends one request for each TPOT.
    let load = |workers: u32, tpots_ms: [u64; 4]| {
        let mut records = Vec::new();
        for worker in 0..workers {
            let mut sent_ms = 0;
            for tpot_ms in tpots_ms {
                records.push(OkRequest { worker, sent_ms, ttft_ms: 50, tpot_ms, tokens: 20 }.record());
                sent_ms += 50 + 19 * tpot_ms;
            }
        }
        records
    };
    let drops = |tpots_ms| {
        let points = vec![(load(2, [10; 4]), None), (load(4, tpots_ms), None)];
        let findings = sweep(&planned("--concurrency 2,4"), points).findings;
        findings
            .iter()
            .any(|finding| finding.code == "throughput_drop" && finding.severity == Severity::Warning)
    };
    assert!(drops([28; 4]));
    assert!(!drops([14, 42, 14, 42]));
}
