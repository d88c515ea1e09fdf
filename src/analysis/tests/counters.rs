//! From metrics pages and replies' own figures to acceptance, the server's state and its resources.

use crate::analysis::SpecDecode;
use crate::engine::series;
use crate::model::record::{LogLine, MetricsSource, Reading};
use crate::testing::*;

fn main_figures(spec: &Option<SpecDecode>) -> Value {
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
        main_figures(&point.spec_decode),
        json!(["vllm_metrics", 100, 300, 120, 0.4, 2.2, [0.7, 0.35, 0.15]])
    );
    let spec = point.spec_decode.as_ref().unwrap();
    assert_eq!((spec.drafted_per_s, spec.accepted_per_s, codes(&point)), (Some(30.0), Some(12.0), vec![]));
}

#[test]
fn the_real_vllms_pages_give_its_figures() {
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
    assert_eq!(main_figures(&point.spec_decode), expected);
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
fn a_counter_that_falls_voids_its_span_even_behind_anothers_rise() {
    let page = |restarted, other| {
        vllm(0, restarted, 3 * restarted, &[restarted]) + &vllm(1, other, 3 * other, &[other])
    };
    let point = observed(&[
        page(100, 0),
        page(200, 500),
        page(5, 1000),
        page(300, 1500),
        page(400, 2000),
        page(500, 2500),
    ]);
    assert_eq!((&point.spec_decode, codes(&point)), (&None, vec!["counter_reset"]));
    let known: Vec<bool> = point.windows.iter().map(|window| window.spec_decode.is_some()).collect();
    assert_eq!(known, [[true; 2], [false; 2], [true; 2], [true; 2], [true; 2]].concat());
}

#[test]
fn workers_behind_a_front_end_count_only_when_they_are_named() {
    let front_end = || scrapes("front", &["http_requests_total 1".into(), "http_requests_total 11".into()]);
    assert_eq!(observed_in(&planned(""), ten_seconds(), front_end()).spec_decode, None);
    let worker =
        |name, accepted: u64| scrapes(name, &[vllm(0, 5, 15, &[5]), vllm(0, 105, 315, &[5 + accepted])]);
    let point =
        observed_in(&planned(""), ten_seconds(), [front_end(), worker("a", 100), worker("b", 80)].concat());
    assert_eq!(main_figures(&point.spec_decode), json!(["vllm_metrics", 200, 600, 180, 0.3, 1.9, [0.9]]));
}

#[test]
fn counts_over_part_of_a_point_are_left_out_and_ratios_kept() {
    let mut samples = scrapes("a", &[vllm(0, 0, 0, &[0]), vllm(0, 100, 200, &[90]), String::new()]);
    samples[2].reading = Reading::failed("HTTP 500");
    let mut run = planned("--metrics-url a");
    run.metrics = vec![MetricsSource { url: "a".into(), error: None }];
    let point = observed_in(&run, ten_seconds(), samples);
    assert_eq!(main_figures(&point.spec_decode), json!(["vllm_metrics", null, null, null, 0.45, 1.9, [0.9]]));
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
    let gained = |page: String| main_figures(&observed(&[String::new(), page]).spec_decode);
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
    assert_eq!(main_figures(&point.spec_decode), json!(["sglang_gauges", null, null, null, null, 2.5, null]));
    assert_eq!(point.server.unwrap().running.unwrap().max, 1.0);
    assert_eq!(observed(&[0.0; 3].map(sglang)).spec_decode, None);
    let v0 = |count| {
        format!("vllm:spec_decode_draft_acceptance_rate 0.6\nvllm:spec_decode_num_draft_tokens_total {count}")
    };
    assert_eq!(
        main_figures(&observed(&[0, 500, 9000].map(v0)).spec_decode),
        json!(["vllm_metrics", null, null, null, 0.6, null, null])
    );
}

#[test]
fn replies_own_figures_win_and_are_broken_down_by_category() {
    let with_figures = |(index, record): (usize, Record)| {
        let (category, accepted, histogram) =
            if index < 5 { ("code", 16, json!([0, 4, 6])) } else { ("chat", 4, json!([6, 4, 0])) };
        let figures = json!({"num_spec_steps": 10, "num_draft_tokens": 20, "num_accepted_draft_tokens": accepted, "acceptance_histogram": histogram});
        let server_stats = [("metrics".into(), json!({"speculative_decoding": figures}))].into();
        Record { category: Some(category.into()), server_stats, ..record }
    };
    let records = ten_seconds().into_iter().enumerate().map(with_figures).collect();
    let point =
        observed_in(&planned(""), records, scrapes("a", &[vllm(0, 0, 0, &[0]), vllm(0, 999, 999, &[1])]));
    assert_eq!(
        main_figures(&point.spec_decode),
        json!(["vllm_replies", 100, 200, 100, 0.5, 2.0, [0.7, 0.3]])
    );
    let by_category = &point.spec_decode.as_ref().unwrap().by_category;
    assert_eq!(
        (by_category["code"].acceptance_rate, by_category["chat"].acceptance_rate),
        (Some(0.8), Some(0.2))
    );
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
        main_figures(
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
fn wasted_drafts_name_the_positions_worth_keeping() {
    let gained = |accepted_at: &[u64]| observed(&[vllm(0, 0, 0, &[0; 3]), vllm(0, 100, 300, accepted_at)]);
    let weak = gained(&[35, 12, 4]);
    assert!(message(&weak, "low_acceptance").unwrap().starts_with("83% of the drafted tokens were wasted"));
    assert!(weak.findings[0].advice.starts_with("Draft 1 a step instead of 3"));
    assert_eq!(message(&gained(&[55, 25, 11]), "low_acceptance"), None);
}

#[test]
fn speculation_on_synthetic_prompts_is_remarked_on() {
    let raised = |steps| {
        let samples = scrapes("a", &[vllm(0, 0, 0, &[0]), vllm(0, steps, steps, &[steps])]);
        codes(&observed_in(
            &planned("--input-tokens 100 --no-ignore-eos --endpoint chat"),
            ten_seconds(),
            samples,
        )) == ["synthetic_speculation"]
    };
    assert!(raised(100) && !raised(0));
}

#[test]
fn acceptance_that_sinks_with_load_is_found_across_the_sweep() {
    let falls = |accepted| {
        let at = |point: &str, accepted| {
            let samples = scrapes("a", &[vllm(0, 0, 0, &[0]), vllm(0, 1000, 1000, &[accepted])]);
            samples.into_iter().map(|sample| Sample { point: point.into(), ..sample }).collect::<Vec<_>>()
        };
        let (points, samples) =
            (vec![(ten_seconds(), None); 2], [at("out256-c1", 800), at("out256-c2", accepted)].concat());
        run_codes(&sweep_with(&planned("--concurrency 1,2"), points, Vec::new(), samples))
            .contains(&"acceptance_falls")
    };
    assert!(falls(500) && !falls(700));
}

#[test]
fn the_servers_token_counters_are_checked_against_ours() {
    let counted = |input: u64, output: u64| {
        let page = |input, output| {
            format!("vllm:prompt_tokens_total {input}\nvllm:generation_tokens_total {output}")
        };
        codes(&observed(&[page(500, 500), page(500 + input, 500 + output)])).concat()
    };
    assert_eq!([counted(1000, 1000), counted(1010, 1030)], ["", ""]);
    assert_eq!(
        [counted(1000, 1200), counted(5000, 1000), counted(500, 500)],
        ["foreign_traffic", "foreign_traffic", "partial_counters"]
    );
}

#[test]
fn a_failed_requests_unseen_tokens_are_not_foreign() {
    let mut records = ten_seconds();
    records[3] = failed("reset", records[3].clone());
    let pages = [0, 1100].map(|count| format!("vllm:generation_tokens_total {count}"));
    assert_eq!(codes(&observed_in(&planned(""), records, scrapes("a", &pages))), ["failures"]);
}

#[test]
fn the_servers_state_covers_only_the_point_and_old_names_yield_to_new() {
    let page = |(running, hits, preempted): (u32, u32, u32)| {
        format!(
            "vllm:num_requests_running {running}\nvllm:kv_cache_usage_perc 0.{running}\nvllm:gpu_cache_usage_perc 0.9\n\
             vllm:prefix_cache_hits_total {hits}\nvllm:gpu_prefix_cache_hits_total {hits}\n\
             vllm:prefix_cache_queries_total {}\nvllm:num_preemptions_total {preempted}",
            2 * hits
        )
    };
    let mut run = planned("");
    run.server.preflight_input_tokens = Some(10);
    let point = observed_in(
        &run,
        ten_seconds(),
        scrapes("a", &[(8, 0, 4), (1, 100, 4), (3, 300, 6), (0, 500, 6)].map(page)),
    );
    let server = point.server.as_ref().unwrap();
    assert_eq!((server.running.unwrap().mean, server.kv_cache_use.unwrap().max), (2.0, 0.3));
    assert_eq!((server.prefix_cache_hit_rate, server.preemptions), (Some(0.5), Some(2)));
    assert_eq!(codes(&point), ["prefix_cache_hits", "preemptions"]);
    run.server.preflight_input_tokens = Some(50);
    assert_eq!(
        codes(&observed_in(&run, ten_seconds(), scrapes("a", &[(0, 0, 4), (0, 500, 4)].map(page)))),
        [""; 0]
    );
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
fn a_gpu_exporter_gives_memory_power_throttling_and_energy() {
    let dcgm = |throttle: u32, millijoules_a_second: u64| {
        let page = |second: u64| -> String {
            let energy = 7_000_000 + second * millijoules_a_second;
            let figures = [
                ("FB_USED", 1024 * second),
                ("GPU_UTIL", 90),
                ("POWER_USAGE", 300),
                ("TOTAL_ENERGY_CONSUMPTION", energy),
                ("CLOCK_THROTTLE_REASONS", throttle.into()),
            ];
            figures
                .iter()
                .flat_map(|(name, value)| {
                    [0, 1].map(|gpu| format!("DCGM_FI_DEV_{name}{{gpu=\"{gpu}\"}} {value}\n"))
                })
                .collect()
        };
        observed(&[0, 5, 10].map(page))
    };
    let capped = dcgm(0x4, 310_000);
    let used = capped.resources.as_ref().unwrap();
    assert_eq!(
        (used.gpus, used.gpu_memory_peak_bytes, used.gpu_utilization),
        (Some(2), Some(20 << 30), Some(0.9))
    );
    assert_eq!(
        (used.gpu_power_w.unwrap().mean, used.joules_per_output_token, codes(&capped)),
        (600.0, Some(6.2), vec!["gpu_throttled"])
    );
    // Bit 0 is idleness, and an energy counter that was not renewed gives way to the power.
    let stale = dcgm(0x1, 0);
    assert_eq!(
        (stale.resources.as_ref().unwrap().joules_per_output_token, codes(&stale)),
        (Some(6.0), vec![])
    );
    assert_eq!(observed(&[String::new(), String::new()]).resources, None);
}

#[test]
fn the_log_tells_what_the_engine_keeps_from_its_clients() {
    let mut run = planned("");
    (run.server.engine, run.server.model) = ("trtllm".into(), "gpt-oss-20b".into());
    let logged = |kind: &str, text: &str| {
        let page = |count: u32| {
            series::LOG_KINDS
                .map(|(of, name)| format!("{name} {}\n", if of == kind { count } else { 0 }))
                .concat()
        };
        let mut samples = scrapes("log", &[page(1), page(1), page(0)]);
        samples[1].reading.lines = vec![LogLine { kind: kind.into(), text: text.into() }];
        observed_in(&run, ten_seconds(), samples)
    };
    let harmony = logged("harmony", "Unexpected token 0 while expecting start token 200006");
    assert!(codes(&harmony) == ["harmony_errors"] && harmony.findings[0].advice.contains("numerical fault"));
    assert_eq!(harmony.server_log.map(|log| (log.counts["harmony"], log.lines[0].at_s)), Some((2, 5.0)));
    assert!(
        message(&logged("out_of_memory", "CUDA out of memory"), "server_log")
            .unwrap()
            .contains("5 s into the point")
    );
    assert_eq!(codes(&logged("none", "")), [""; 0]);

    let unseen = figures(&run, ten_seconds());
    assert!(unseen.harmony_is_lower_bound && codes(&unseen) == ["harmony_lower_bound"]);
}

#[test]
fn a_counter_that_vanishes_has_fallen() {
    let page = |drafted: &str| format!("trtllm_num_requests_running 1\n{drafted}");
    let drafted = |count| page(&format!("trtllm_spec_decode_num_draft_tokens_total {count}"));
    assert_eq!(codes(&observed(&[drafted(100), drafted(160), page("")])), ["counter_reset"]);
}

#[test]
fn a_collapse_of_acceptance_is_zero_and_not_absent() {
    let trtllm =
        observed(&[0, 300].map(|count| format!("trtllm_spec_decode_num_draft_tokens_total {count}")));
    assert_eq!(
        (trtllm.spec_decode.as_ref().unwrap().acceptance_rate, codes(&trtllm)),
        (Some(0.0), vec!["low_acceptance"])
    );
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
    assert_eq!((alone.drafted, alone.replies), (Some(30), Some(1)));
    let point =
        observed_in(&planned(""), records, scrapes("a", &[vllm(0, 0, 0, &[0]), vllm(0, 100, 300, &[90])]));
    assert_eq!(point.spec_decode.unwrap().acceptance_rate, Some(0.3));
}

#[test]
fn a_worker_that_never_answers_leaves_the_counts_unknown() {
    let mut dead = scrapes("b", &[String::new(), String::new()]);
    dead.iter_mut().for_each(|sample| sample.reading = Reading::failed("connection refused"));
    let samples = [scrapes("a", &[vllm(0, 0, 0, &[0]), vllm(0, 100, 200, &[90])]), dead].concat();
    let spec = observed_in(&planned(""), ten_seconds(), samples).spec_decode.unwrap();
    assert_eq!((spec.drafted, spec.acceptance_rate), (None, Some(0.45)));
}
