//! Pages that repeat a value in several rows, or that are not up to date.

use crate::analysis::{self, PointSummary};
use crate::engine::series::{LOG_ALL, LOG_ENDED_IN_HEADER, LOG_KINDS};
use crate::model::record::{Event, LogLine, Reading, Record, RunInfo, StopReason};
use crate::testing::*;

fn advice<'a>(point: &'a PointSummary, code: &str) -> &'a str {
    &point.findings.iter().find(|finding| finding.code == code).unwrap().advice
}

/// As the released analysis saw these pages.
fn observed_by_version_2(pages: &[String]) -> PointSummary {
    let point = || "out256-c1".to_owned();
    let events = [
        Event::PointStarted { point: point(), attempt: 1, at_us: 0 },
        Event::PointEnded {
            point: point(),
            attempt: 1,
            at_us: 0,
            stop_reason: StopReason::NumPrompts,
            records: None,
        },
    ];
    let records = ten_seconds().into_iter().map(|record| Record { point: point(), ..record }).collect();
    let saved = Saved { records, samples: scrapes("a", pages) };
    analysis::analyse(&planned(""), &events, &saved, 2).unwrap().summary.points.remove(0)
}

fn dcgm(watts: u32, busy: u32, joules: u64) -> String {
    format!(
        "DCGM_FI_DEV_POWER_USAGE {watts}\nDCGM_FI_DEV_GPU_UTIL {busy}\nDCGM_FI_DEV_FB_USED 1024\n\
         DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION {joules}000"
    )
}

#[test]
fn an_exporter_that_collected_too_seldom_gives_no_power() {
    let idle = || dcgm(70, 0, 1000);
    let busy = || dcgm(300, 90, 9000);
    for pages in [[idle(), idle(), idle(), idle()], [idle(), idle(), busy(), busy()]] {
        let point = observed(&pages);
        let used = point.resources.as_ref().unwrap();
        assert_eq!(used.gpu_power_w, None);
        assert_eq!(used.gpu_utilization, None);
        assert_eq!(used.gpu_joules, None);
        assert_eq!(used.gpu_memory_peak_bytes, Some(1 << 30));
        assert!(advice(&point, "stale_gpu_metrics").contains("-c 1000"));
        assert!(observed_by_version_2(&pages).resources.unwrap().gpu_power_w.is_some());
    }
}

#[test]
fn values_from_before_the_point_are_not_in_its_mean() {
    let pages = [(70, 0), (70, 0), (70, 0), (300, 9000), (300, 9000), (320, 18_000), (70, 19_000)];
    let point = observed(&pages.map(|(watts, joules)| dcgm(watts, 90, joules)));
    let used = point.resources.as_ref().unwrap();
    assert_eq!(used.gpu_power_w.unwrap().mean, 310.0);
    assert_eq!(used.gpu_joules, Some(3100.0));
    let joules = point.windows.iter().filter_map(|window| window.resources.as_ref()?.gpu_joules);
    assert_eq!(joules.collect::<Vec<_>>(), [300.0, 320.0]);
    assert_eq!(codes(&point), [""; 0]);
}

#[test]
fn the_energy_counter_of_an_exporter_that_seldom_collects_is_not_believed() {
    // 300 W throughout, collected 3 s and 7 s into the point's 10 s, and 1 s before it.
    let joules = [1000, 1000, 1000, 2200, 2200, 2200, 2200, 3400, 3400, 3400, 3400];
    let pages = joules.map(|joules| dcgm(300, 90, joules));
    assert_eq!(observed(&pages).resources.unwrap().gpu_joules, Some(3000.0));
    assert_eq!(observed_by_version_2(&pages).resources.unwrap().gpu_joules, Some(2400.0));

    let without_power = pages.map(|page| page.replace("POWER_USAGE", "OTHER"));
    assert_eq!(observed(&without_power).resources.unwrap().gpu_joules, None);
}

#[test]
fn a_card_with_mig_instances_counts_once() {
    let page = |half_seconds: u64| -> String {
        let values = [
            ("POWER_USAGE", 300),
            ("FB_USED", 1024),
            ("TOTAL_ENERGY_CONSUMPTION", 155_000 * (half_seconds + 99)),
        ];
        // The rows come in another order each time.
        let rows = (0..7).flat_map(|row| {
            let labels = format!("UUID=\"GPU-a\",GPU_I_ID=\"{}\"", (row + half_seconds) % 7);
            values.map(|(name, value)| format!("DCGM_FI_DEV_{name}{{{labels}}} {value}\n"))
        });
        rows.collect()
    };
    let pages: Vec<String> = (0..=20).map(page).collect();
    let used = observed(&pages).resources.unwrap();
    assert_eq!(used.gpu_power_w.unwrap().mean, 300.0);
    assert_eq!(used.gpu_joules, Some(3100.0));
    assert_eq!(used.gpu_memory_peak_bytes, Some(7 << 30));
    assert_eq!(used.gpus, Some(1));
    assert_eq!(observed_by_version_2(&pages).resources.unwrap().gpu_power_w.unwrap().mean, 2100.0);
}

#[test]
fn sglangs_total_is_not_added_to_its_priorities() {
    let page = |tokens: u32| -> String {
        let rows = [("", 5), ("0", 3), ("1", 2)].map(|(priority, running)| {
            let labels = format!("{{priority=\"{priority}\"}}");
            format!(
                "sglang:num_running_reqs{labels} {running}\nsglang:generation_tokens_total{labels} {tokens}\n"
            )
        });
        rows.concat()
    };
    let pages = [0, 100, 333].map(page);
    let server = observed(&pages).server.unwrap();
    assert_eq!(server.running.unwrap().max, 5.0);
    assert_eq!(server.output_tokens, Some(999));
    assert_eq!(observed_by_version_2(&pages).server.unwrap().running.unwrap().max, 10.0);
}

#[test]
fn rays_names_are_read_and_its_lag_is_not_taken_for_another_client() {
    for prefix in ["ray_vllm:", "ray_vllm_"] {
        let page = |count: u64| {
            let page = vllm(0, 10 * count, 30 * count, &[12 * count]);
            format!("{page}vllm:generation_tokens_total {}", 1500 * count).replace("vllm:", prefix)
        };
        let point = observed(&[0, 1].map(page));
        assert_eq!(point.spec_decode.as_ref().unwrap().acceptance_length, Some(2.2));
        assert_eq!(codes(&point), ["partial_counters"]);
        assert!(advice(&point, "partial_counters").contains("metrics_report_interval_ms"));
    }
}

fn trtllm((waiting, tokens): (u32, u32)) -> String {
    format!("trtllm_num_requests_waiting {waiting}\ntrtllm_generation_tokens_total {tokens}")
}

#[test]
fn tensorrt_llms_gauges_count_only_once_a_request_has_ended() {
    let point = observed(&[(0, 0), (0, 0), (0, 0), (6, 300), (6, 300), (8, 600), (0, 1000)].map(trtllm));
    assert_eq!(point.server.unwrap().waiting.unwrap().mean, 7.0);
}

#[test]
fn a_page_that_harmony_streams_never_move_gives_no_zeros() {
    let mut run = planned("");
    run.server.model = "gpt-oss-20b".into();
    let pages = [(0, 40); 4].map(trtllm);
    let point = observed_in(&run, ten_seconds(), scrapes("a", &pages));
    assert_eq!(point.server.as_ref().and_then(|server| server.output_tokens), None);
    assert_eq!(point.server.as_ref().and_then(|server| server.waiting), None);
    assert!(advice(&point, "stale_metrics").contains("Harmony"));
    assert!(advice(&point, "stale_metrics").contains("--metrics-url"));
    assert!(!advice(&observed(&pages), "stale_metrics").contains("Harmony"));
    assert_eq!(observed_by_version_2(&pages).server.unwrap().output_tokens, Some(0));
}

#[test]
fn an_idle_worker_does_not_void_anothers_counts() {
    let busy = scrapes("a", &[(0, 0), (0, 1000)].map(trtllm));
    let idle = scrapes("b", &[(0, 40); 2].map(trtllm));
    let point = observed_in(&planned(""), ten_seconds(), [busy, idle].concat());
    assert_eq!(point.server.unwrap().output_tokens, Some(1000));
}

/// A log's page with one line of each of these kinds.
fn log(kinds: &[&str]) -> String {
    let all = LOG_KINDS.into_iter().chain([LOG_ENDED_IN_HEADER, LOG_ALL]);
    all.map(|(kind, name)| format!("{name} {}\n", u8::from(kinds.contains(&kind)))).collect()
}

fn logged(run: &RunInfo, kinds: &[&str]) -> PointSummary {
    observed_in(run, ten_seconds(), scrapes("log", &[log(&[]), log(kinds)]))
}

#[test]
fn a_log_that_never_grows_or_cannot_be_read_is_no_witness() {
    assert_eq!(codes(&logged(&planned(""), &[])), ["quiet_log"]);
    assert_eq!(codes(&logged(&planned(""), &["all"])), [""; 0]);
    let mut samples = scrapes("log", &[log(&["all"]), String::new()]);
    samples[1].reading = Reading::failed("permission denied");
    let point = observed_in(&planned(""), ten_seconds(), samples);
    assert!(message(&point, "quiet_log").unwrap().contains("permission denied"));
}

#[test]
fn lines_about_a_cut_header_are_also_counted_apart() {
    let point = logged(&planned(""), &["all", "harmony", "ended_in_header"]);
    assert_eq!(point.server_log.unwrap().ended_in_header, 1);
}

#[test]
fn advice_on_the_log_names_the_engines_flags_and_no_speculation_that_is_off() {
    let mut run = planned("");
    run.server.engine = "sglang".into();
    assert!(advice(&logged(&run, &["all", "out_of_memory"]), "server_log").contains("--mem-fraction-static"));

    run.server.engine = "vllm".into();
    let crashed = |steps: u64| {
        let metrics = scrapes("a", &[vllm(0, 0, 0, &[0]), vllm(0, steps, 3 * steps, &[2 * steps])]);
        let crash = scrapes("log", &[log(&[]), log(&["all", "crash"])]);
        observed_in(&run, ten_seconds(), [metrics, crash].concat())
    };
    assert!(advice(&crashed(100), "server_log").contains("speculation"));
    assert!(!advice(&crashed(0), "server_log").contains("speculation"));
}

#[test]
fn harmony_lines_from_before_the_point_are_not_its_errors() {
    let pages = [log(&["all", "harmony", "ended_in_header", "crash"]), log(&["all"])];
    let mut samples = scrapes("log", &pages);
    samples[0].reading.lines.push(LogLine { kind: "harmony".into(), text: "of the warm-up".into() });
    let logged = observed_in(&planned(""), ten_seconds(), samples).server_log.unwrap();
    assert_eq!(logged.counts["harmony"], 0);
    assert_eq!(logged.ended_in_header, 0);
    assert_eq!(logged.lines, []);
    assert_eq!(logged.counts["crash"], 1);
    assert_eq!(observed_by_version_2(&pages).server_log.unwrap().counts["harmony"], 1);
}

#[test]
fn gpus_that_the_clients_own_variable_excluded_are_noted() {
    let mut run = planned("");
    run.server.excluded_gpus = vec![1, 2, 3];
    let point = observed_in(&run, ten_seconds(), Vec::new());
    assert!(message(&point, "gpus_excluded").unwrap().contains("GPU 1, 2"));
}
