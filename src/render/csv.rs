//! One row a point, for spreadsheets and data frames. A figure that was not measured is an empty cell.

use serde_json::{Value, json};

use crate::analysis::{PointSummary, Summary};
use crate::base::text::{never_a_formula, printable};

/// Columns that are keys of a point in the summary, or paths to one.
const FIGURES: &[(&str, &str)] = &[
    ("id", "/id"),
    ("concurrency", "/concurrency"),
    ("rate", "/rate"),
    ("repeat", "/repeat"),
    ("asked_input_tokens", "/workload/input_tokens"),
    ("max_tokens", "/workload/max_tokens"),
    ("depth", "/workload/depth"),
    ("duration_s", "/duration_s"),
    ("stop_reason", "/stop_reason"),
    ("hit_time_cap", "/hit_time_cap"),
    ("mean_in_flight", "/mean_in_flight"),
    ("sent", "/requests/sent"),
    ("ok", "/requests/ok"),
    ("failed", "/requests/failed"),
    ("cut_off", "/requests/cut_off"),
    ("suspect", "/requests/suspect"),
    ("success_rate", "/success_rate"),
    ("input_tokens", "/input_tokens"),
    ("output_tokens", "/output_tokens"),
    ("estimated_share", "/estimated_share"),
    ("input_tokens_per_s", "/input_tokens_per_s"),
    ("output_tokens_per_s", "/output_tokens_per_s"),
    ("requests_per_s", "/requests_per_s"),
    ("steady_output_tokens_per_s", "/steady/output_tokens_per_s"),
    ("steady_requests_per_s", "/steady/requests_per_s"),
    ("spec_source", "/spec_decode/source"),
    ("spec_steps", "/spec_decode/steps"),
    ("spec_drafted", "/spec_decode/drafted"),
    ("spec_accepted", "/spec_decode/accepted"),
    ("acceptance_rate", "/spec_decode/acceptance_rate"),
    ("acceptance_length", "/spec_decode/acceptance_length"),
    ("acceptance_per_position", "/spec_decode/per_position"),
    ("server_running_mean", "/server/running/mean"),
    ("server_waiting_mean", "/server/waiting/mean"),
    ("kv_cache_use_max", "/server/kv_cache_use/max"),
    ("prefix_cache_hit_rate", "/server/prefix_cache_hit_rate"),
    ("preemptions", "/server/preemptions"),
    ("gpu_memory_peak_bytes", "/resources/gpu_memory_peak_bytes"),
    ("gpu_utilization", "/resources/gpu_utilization"),
    ("gpu_power_mean_w", "/resources/gpu_power_w/mean"),
    ("joules_per_output_token", "/resources/joules_per_output_token"),
    ("process_memory_peak_bytes", "/resources/process_memory_peak_bytes"),
    ("host_memory_peak_bytes", "/resources/host_memory_peak_bytes"),
    ("client_lag_p99_ms", "/client/loop_lag_ms/p99"),
    ("slo_met", "/slo/met"),
    ("goodput_per_s", "/slo/goodput_per_s"),
    ("trace_speed", "/trace_speed"),
    ("offered_per_s", "/open_loop/offered_per_s"),
    ("unsent", "/open_loop/unsent"),
    ("ttft_from_schedule_p50_ms", "/open_loop/from_schedule/ttft_ms/p50"),
    ("ttft_from_schedule_p95_ms", "/open_loop/from_schedule/ttft_ms/p95"),
    ("e2e_from_schedule_p50_ms", "/open_loop/from_schedule/e2e_ms/p50"),
    ("e2e_from_schedule_p95_ms", "/open_loop/from_schedule/e2e_ms/p95"),
    ("intended_hit_rate", "/prefix_sharing/intended_hit_rate"),
    ("achieved_hit_rate", "/prefix_sharing/hit_rate"),
    ("prefill_tokens", "/speeds/prefill_tokens"),
    ("prefill_tokens_per_s", "/speeds/prefill_tokens_per_s"),
    ("generation_tokens_per_s", "/speeds/generation_tokens_per_s"),
    ("accuracy_percent", "/accuracy/percent"),
    ("accuracy_verdict", "/accuracy/test/verdict"),
];
const DISTRIBUTIONS: [&str; 5] = ["ttft", "answer", "tpot", "e2e", "chunk_gap"];
const STATISTICS: [&str; 8] = ["mean", "std", "min", "p50", "p90", "p95", "p99", "max"];
const CONTEXT: [&str; 7] = ["findings", "label", "model", "engine", "started", "simulated", "partial"];

pub(crate) fn csv<'a>(runs: impl Iterator<Item = (&'a Summary, &'a [PointSummary])>) -> String {
    let mut figures: Vec<(String, String)> =
        FIGURES.iter().map(|&(name, path)| (name.to_owned(), path.to_owned())).collect();
    for name in DISTRIBUTIONS {
        figures.extend(
            STATISTICS.map(|statistic| (format!("{name}_{statistic}_ms"), format!("/{name}_ms/{statistic}"))),
        );
    }
    let header = figures.iter().map(|(name, _)| name.as_str()).chain(CONTEXT).map(str::to_owned).collect();
    let row = |(summary, point): (&Summary, &PointSummary)| -> Vec<String> {
        let (all, run) = (json!(point), &summary.run);
        let codes: Vec<&str> = point.findings.iter().map(|finding| finding.code.as_str()).collect();
        let context = json!([
            codes.join(" "),
            run.label,
            run.server.model,
            run.server.engine,
            run.started,
            summary.simulated,
            summary.partial
        ]);
        let figures = figures.iter().map(|(_, path)| all.pointer(path).unwrap_or(&Value::Null));
        figures.chain(context.as_array().into_iter().flatten()).map(cell).collect()
    };
    let points = runs.flat_map(|(summary, points)| points.iter().map(move |point| (summary, point)));
    rows(std::iter::once(header).chain(points.map(row)))
}

/// `header` has the columns' names between spaces, and each row is an array.
pub(crate) fn table(header: &str, values: impl Iterator<Item = Value>) -> String {
    let cells = values.map(|row| row.as_array().into_iter().flatten().map(cell).collect());
    rows(std::iter::once(header.split(' ').map(str::to_owned).collect()).chain(cells))
}

pub(crate) fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => never_a_formula(&printable(text)),
        other => other.to_string(),
    }
}

pub(crate) fn rows(rows: impl Iterator<Item = Vec<String>>) -> String {
    let mut writer = csv::Writer::from_writer(Vec::new());
    for row in rows {
        writer.write_record(row).expect("rows of one length always fit in memory");
    }
    String::from_utf8_lossy(&writer.into_inner().expect("memory needs no flush")).into_owned()
}
