//! From metrics pages and the counts in replies to acceptance.

use serde_json::{Value, json};

use crate::analysis::SpecDecode;
use crate::model::record::{MetricsSource, Reading, Record};
use crate::testing::*;

/// Source, steps, drafted, accepted, rate, length and the shares by position.
fn main_fields(spec: &Option<SpecDecode>) -> Value {
    json!(spec.as_ref().map(|spec| json!([
        spec.source,
        spec.steps,
        spec.drafted,
        spec.accepted,
        spec.acceptance_rate,
        spec.acceptance_length,
        spec.per_position
    ])))
}

#[test]
fn acceptance_is_the_difference_of_the_counters() {
    let point = observed(&[vllm(0, 50, 150, &[40, 30, 20]), vllm(0, 150, 450, &[110, 65, 35])]);
    assert_eq!(
        main_fields(&point.spec_decode),
        json!(["vllm_metrics", 100, 300, 120, 0.4, 2.2, [0.7, 0.35, 0.15]])
    );
    let spec = point.spec_decode.as_ref().unwrap();
    assert_eq!(spec.drafted_per_s, Some(30.0));
    assert_eq!(spec.accepted_per_s, Some(12.0));
    assert_eq!(codes(&point), [""; 0]);
}

#[test]
fn the_real_vllms_pages_give_its_acceptance() {
    let page = |name| {
        std::fs::read_to_string(format!(
            "{}/tests/captures/vllm-spec-ngram/{name}.http",
            env!("CARGO_MANIFEST_DIR")
        ))
        .unwrap()
    };
    let point = observed(&[page("metrics_before"), page("metrics_after")]);
    let expected = json!([
        "vllm_metrics",
        31,
        91,
        53,
        53.0 / 91.0,
        84.0 / 31.0,
        [24.0 / 31.0, 17.0 / 31.0, 12.0 / 31.0]
    ]);
    assert_eq!(main_fields(&point.spec_decode), expected);
    assert_eq!(
        point.server.map(|server| (server.input_tokens, server.output_tokens)),
        Some((Some(1393), Some(176)))
    );
}

#[test]
fn engines_are_summed_before_dividing() {
    let before = vllm(0, 7, 21, &[7]) + &vllm(1, 9, 27, &[9]);
    let after = vllm(0, 107, 321, &[107]) + &vllm(1, 309, 927, &[909]);
    assert_eq!(observed(&[before, after]).spec_decode.unwrap().acceptance_length, Some(3.5));
}

#[test]
fn workers_behind_a_front_end_count_only_when_they_are_named() {
    let front_end = || scrapes("front", &["http_requests_total 1".into(), "http_requests_total 11".into()]);
    assert_eq!(observed_in(&planned(""), ten_seconds(), front_end()).spec_decode, None);
    let worker =
        |name, accepted: u64| scrapes(name, &[vllm(0, 5, 15, &[5]), vllm(0, 105, 315, &[5 + accepted])]);
    let point =
        observed_in(&planned(""), ten_seconds(), [front_end(), worker("a", 100), worker("b", 80)].concat());
    assert_eq!(main_fields(&point.spec_decode), json!(["vllm_metrics", 200, 600, 180, 0.3, 1.9, [0.9]]));
}

#[test]
fn counts_over_part_of_a_point_are_left_out_and_ratios_kept() {
    let mut samples = scrapes("a", &[vllm(0, 0, 0, &[0]), vllm(0, 100, 200, &[90]), String::new()]);
    samples[2].reading = Reading::failed("HTTP 500");
    let mut run = planned("--metrics-url a");
    run.metrics = vec![MetricsSource { url: "a".into(), error: None }];
    let point = observed_in(&run, ten_seconds(), samples);
    assert_eq!(main_fields(&point.spec_decode), json!(["vllm_metrics", null, null, null, 0.45, 1.9, [0.9]]));
    assert!(message(&point, "no_metrics").unwrap().contains("only part of the point (HTTP 500)"));
    assert_eq!(
        message(
            &observed_in(&run, ten_seconds(), scrapes("a", &[vllm(0, 0, 0, &[]), vllm(0, 0, 0, &[])])),
            "no_metrics"
        ),
        None
    );
}

#[test]
fn tensorrt_llms_families_are_never_added() {
    let by_iteration =
        "trtllm_spec_decode_num_draft_tokens_total 200\ntrtllm_spec_decode_num_accepted_tokens_total 70\n";
    let by_request = "trtllm_spec_decode_drafted_tokens_total{token_position=\"0\"} 100\n\
        trtllm_spec_decode_drafted_tokens_total{token_position=\"1\"} 100\n\
        trtllm_spec_decode_accepted_tokens_total{token_position=\"0\"} 70\n";
    let gained = |page: String| main_fields(&observed(&[String::new(), page]).spec_decode);
    assert_eq!(
        gained([by_iteration, by_request].concat()),
        json!(["trtllm_request_metrics", 100, 200, 70, 0.35, 1.7, [0.7, 0.0]])
    );
    assert_eq!(
        gained(by_iteration.into()),
        json!(["trtllm_iteration_metrics", null, 200, 70, 0.35, null, null])
    );
}

#[test]
fn gauges_are_averaged_and_never_subtracted() {
    let sglang = |length: f64| {
        format!(
            "sglang_spec_accept_length{{tp_rank=\"0\"}} {length}\nsglang_num_running_reqs{{tp_rank=\"0\"}} 1\nsglang_num_running_reqs{{tp_rank=\"1\"}} 1"
        )
    };
    let point = observed(&[9.0, 2.0, 0.0, 3.0, 9.0].map(sglang));
    assert_eq!(main_fields(&point.spec_decode), json!(["sglang_gauges", null, null, null, null, 2.5, null]));
    assert_eq!(point.server.unwrap().running.unwrap().max, 1.0);
    assert_eq!(observed(&[0.0; 3].map(sglang)).spec_decode, None);
    let v0 = |count| {
        format!("vllm:spec_decode_draft_acceptance_rate 0.6\nvllm:spec_decode_num_draft_tokens_total {count}")
    };
    assert_eq!(
        main_fields(&observed(&[0, 500, 9000].map(v0)).spec_decode),
        json!(["vllm_metrics", null, null, null, 0.6, null, null])
    );
}

#[test]
fn replies_own_counts_win_and_are_broken_down_by_category() {
    let with_counts = |(index, record): (usize, Record)| {
        let (category, accepted, histogram) =
            if index < 5 { ("code", 16, json!([0, 4, 6])) } else { ("chat", 4, json!([6, 4, 0])) };
        let counts = json!({"num_spec_steps": 10, "num_draft_tokens": 20, "num_accepted_draft_tokens": accepted, "acceptance_histogram": histogram});
        let server_stats = [("metrics".into(), json!({"speculative_decoding": counts}))].into();
        Record { category: Some(category.into()), server_stats, ..record }
    };
    let records = ten_seconds().into_iter().enumerate().map(with_counts).collect();
    let point =
        observed_in(&planned(""), records, scrapes("a", &[vllm(0, 0, 0, &[0]), vllm(0, 999, 999, &[1])]));
    assert_eq!(main_fields(&point.spec_decode), json!(["vllm_replies", 100, 200, 100, 0.5, 2.0, [0.7, 0.3]]));
    let by_category = &point.spec_decode.as_ref().unwrap().by_category;
    assert_eq!(by_category["code"].acceptance_rate, Some(0.8));
    assert_eq!(by_category["chat"].acceptance_rate, Some(0.2));
    assert_eq!(point.windows[9].spec_decode.as_ref().unwrap().acceptance_length, Some(1.4));
}

#[test]
fn llama_servers_timings_gain_steps_only_from_counters_that_agree() {
    let timed = |record| Record {
        server_stats: [("timings".into(), json!({"draft_n": 20, "draft_n_accepted": 9}))].into(),
        ..record
    };
    let beside = |drafted| {
        let pages = [vllm(0, 0, 0, &[0]), vllm(0, 100, drafted, &[90])]
            .map(|page| page.replace("vllm:", "llamacpp:"));
        main_fields(
            &observed_in(&planned(""), ten_seconds().into_iter().map(timed).collect(), scrapes("a", &pages))
                .spec_decode,
        )
    };
    assert_eq!(
        beside(200),
        json!(["llama_server_timings+llama_server_metrics", 100, 200, 90, 0.45, 1.9, [0.9]])
    );
    assert_eq!(beside(260), json!(["llama_server_timings", null, 200, 90, 0.45, null, null]));
}

#[test]
fn a_collapse_of_acceptance_is_zero_and_not_absent() {
    let trtllm =
        observed(&[0, 300].map(|count| format!("trtllm_spec_decode_num_draft_tokens_total {count}")));
    assert_eq!(trtllm.spec_decode.as_ref().unwrap().acceptance_rate, Some(0.0));
    assert_eq!(codes(&trtllm), ["low_acceptance"]);
    let gauges =
        |(length, rate)| format!("sglang:spec_accept_length {length}\nsglang:spec_accept_rate {rate}");
    let sglang = observed(&[(0.0, 0.0), (3.4, 0.8), (1.0, 0.0), (1.0, 0.0)].map(gauges));
    assert_eq!(sglang.spec_decode.unwrap().acceptance_rate, Some(0.4));
}

#[test]
fn a_few_replies_do_not_outweigh_the_counters() {
    let mut records = ten_seconds();
    records[0].server_stats.insert("timings".into(), json!({"draft_n": 30, "draft_n_accepted": 25}));
    let alone = figures(&planned(""), records.clone()).spec_decode.unwrap();
    assert_eq!(alone.drafted, Some(30));
    assert_eq!(alone.replies, Some(1));
    let point =
        observed_in(&planned(""), records, scrapes("a", &[vllm(0, 0, 0, &[0]), vllm(0, 100, 300, &[90])]));
    assert_eq!(point.spec_decode.unwrap().acceptance_rate, Some(0.3));
}

#[test]
fn a_worker_that_never_answers_leaves_the_counts_unknown() {
    let mut dead = scrapes("b", &[String::new(), String::new()]);
    for sample in &mut dead {
        sample.reading = Reading::failed("connection refused");
    }
    let samples = [scrapes("a", &[vllm(0, 0, 0, &[0]), vllm(0, 100, 200, &[90])]), dead].concat();
    let spec = observed_in(&planned(""), ten_seconds(), samples).spec_decode.unwrap();
    assert_eq!(spec.drafted, None);
    assert_eq!(spec.acceptance_rate, Some(0.45));
}
