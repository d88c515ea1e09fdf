//! From metrics pages and the log to the server's state and its resources.

mod pages;

use crate::engine::series;
use crate::model::record::LogLine;
use crate::testing::*;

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
    assert_eq!(point.spec_decode, None);
    assert_eq!(codes(&point), ["counter_reset"]);
    let known: Vec<bool> = point.windows.iter().map(|window| window.spec_decode.is_some()).collect();
    assert_eq!(known, [[true; 2], [false; 2], [true; 2], [true; 2], [true; 2]].concat());
}

#[test]
fn a_counter_that_vanishes_has_fallen() {
    let page = |drafted: &str| format!("trtllm_num_requests_running 1\n{drafted}");
    let drafted = |count| page(&format!("trtllm_spec_decode_num_draft_tokens_total {count}"));
    assert_eq!(codes(&observed(&[drafted(100), drafted(160), page("")])), ["counter_reset"]);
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
    assert_eq!(server.running.unwrap().mean, 2.0);
    assert_eq!(server.kv_cache_use.unwrap().max, 0.3);
    assert_eq!(server.prefix_cache_hit_rate, Some(0.5));
    assert_eq!(server.preemptions, Some(2));
    assert_eq!(codes(&point), ["prefix_cache_hits", "preemptions"]);
    run.server.preflight_input_tokens = Some(50);
    assert_eq!(
        codes(&observed_in(&run, ten_seconds(), scrapes("a", &[(0, 0, 4), (0, 500, 4)].map(page)))),
        [""; 0]
    );
}

#[test]
fn a_gpu_exporter_gives_memory_power_throttling_and_energy() {
    let dcgm = |throttle: u32, millijoules_a_second: u64| {
        let page = |half_seconds: u64| -> String {
            let energy = 7_000_000 + half_seconds * millijoules_a_second / 2;
            let values = [
                ("FB_USED", 512 * half_seconds),
                ("GPU_UTIL", 90),
                ("POWER_USAGE", 300),
                ("TOTAL_ENERGY_CONSUMPTION", energy),
                ("CLOCK_THROTTLE_REASONS", throttle.into()),
            ];
            values
                .iter()
                .flat_map(|(name, value)| {
                    [0, 1].map(|gpu| format!("DCGM_FI_DEV_{name}{{gpu=\"{gpu}\"}} {value}\n"))
                })
                .collect()
        };
        observed(&(0..=20).map(page).collect::<Vec<_>>())
    };
    let capped = dcgm(0x4, 310_000);
    let used = capped.resources.as_ref().unwrap();
    assert_eq!(used.gpus, Some(2));
    assert_eq!(used.gpu_memory_peak_bytes, Some(20 << 30));
    assert_eq!(used.gpu_utilization, Some(0.9));
    assert_eq!(used.gpu_power_w.unwrap().mean, 600.0);
    assert_eq!(used.joules_per_output_token, Some(6.2));
    assert_eq!(codes(&capped), ["gpu_throttled"]);
    // Bit 0 is idleness, and an energy counter that was not renewed gives way to the power.
    let stale = dcgm(0x1, 0);
    assert_eq!(stale.resources.as_ref().unwrap().joules_per_output_token, Some(6.0));
    assert_eq!(codes(&stale), [""; 0]);
    assert_eq!(observed(&[String::new(), String::new()]).resources, None);
}

#[test]
fn the_log_tells_what_the_engine_keeps_from_its_clients() {
    let mut run = planned("");
    run.server.engine = "trtllm".into();
    run.server.model = "gpt-oss-20b".into();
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
    assert_eq!(codes(&harmony), ["harmony_errors"]);
    assert!(harmony.findings[0].advice.contains("numerical fault"));
    assert_eq!(harmony.server_log.map(|log| (log.counts["harmony"], log.lines[0].at_s)), Some((1, 5.0)));
    assert!(
        message(&logged("out_of_memory", "CUDA out of memory"), "server_log")
            .unwrap()
            .contains("5 s into the point")
    );
    assert_eq!(codes(&logged("none", "")), [""; 0]);

    let unseen = figures(&run, ten_seconds());
    assert!(unseen.harmony_is_lower_bound);
    assert_eq!(codes(&unseen), ["harmony_lower_bound"]);
}
