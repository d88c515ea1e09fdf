//! One row a point, for spreadsheets and data frames. What was not measured is an empty cell.
//!
//! Scripts read these columns by position, so a new one goes last.

use serde_json::{Value, json};

use self::PointColumn::{Computed, Field, OfLatency, OfMetric};
use super::csv;
use crate::analysis::{PointSummary, Summary};
use crate::model::metric::{Latency, Metric};

#[derive(Clone, Copy)]
enum PointColumn {
    /// A name, and the JSON pointer to its value in a point of the summary.
    Field(&'static str, &'static str),
    OfMetric(Metric),
    /// With a key of its distribution in the summary.
    OfLatency(Latency, &'static str),
    Computed(&'static str, fn(&Summary, &PointSummary) -> Value),
}

const FIRST_COLUMNS: &[PointColumn] = &[
    Field("id", "/id"),
    Field("concurrency", "/concurrency"),
    Field("rate", "/rate"),
    Field("repeat", "/repeat"),
    Field("asked_input_tokens", "/workload/input_tokens"),
    Field("max_tokens", "/workload/max_tokens"),
    Field("depth", "/workload/depth"),
    Field("duration_s", "/duration_s"),
    Field("stop_reason", "/stop_reason"),
    Field("hit_time_cap", "/hit_time_cap"),
    Field("mean_in_flight", "/mean_in_flight"),
    Field("sent", "/requests/sent"),
    Field("ok", "/requests/ok"),
    Field("failed", "/requests/failed"),
    Field("cut_off", "/requests/cut_off"),
    Field("suspect", "/requests/suspect"),
    Field("success_rate", "/success_rate"),
    Field("input_tokens", "/input_tokens"),
    Field("output_tokens", "/output_tokens"),
    Field("estimated_share", "/estimated_share"),
    OfMetric(Metric::InputThroughput),
    OfMetric(Metric::OutputThroughput),
    OfMetric(Metric::RequestThroughput),
    Field("steady_output_tokens_per_s", "/steady/output_tokens_per_s"),
    Field("steady_requests_per_s", "/steady/requests_per_s"),
    Field("spec_source", "/spec_decode/source"),
    Field("spec_steps", "/spec_decode/steps"),
    Field("spec_drafted", "/spec_decode/drafted"),
    Field("spec_accepted", "/spec_decode/accepted"),
    OfMetric(Metric::AcceptanceRate),
    OfMetric(Metric::AcceptanceLength),
    Field("acceptance_per_position", "/spec_decode/per_position"),
    Field("server_running_mean", "/server/running/mean"),
    Field("server_waiting_mean", "/server/waiting/mean"),
    Field("kv_cache_use_max", "/server/kv_cache_use/max"),
    Field("prefix_cache_hit_rate", "/server/prefix_cache_hit_rate"),
    Field("preemptions", "/server/preemptions"),
    Field("gpu_memory_peak_bytes", "/resources/gpu_memory_peak_bytes"),
    Field("gpu_utilization", "/resources/gpu_utilization"),
    Field("gpu_power_mean_w", "/resources/gpu_power_w/mean"),
    Field("joules_per_output_token", "/resources/joules_per_output_token"),
    Field("process_memory_peak_bytes", "/resources/process_memory_peak_bytes"),
    Field("host_memory_peak_bytes", "/resources/host_memory_peak_bytes"),
    Field("client_lag_p99_ms", "/client/loop_lag_ms/p99"),
    Field("slo_met", "/slo/met"),
    OfMetric(Metric::Goodput),
    Field("trace_speed", "/trace_speed"),
    Field("offered_per_s", "/open_loop/offered_per_s"),
    Field("unsent", "/open_loop/unsent"),
    Field("ttft_from_schedule_p50_ms", "/open_loop/from_schedule/ttft_ms/p50"),
    Field("ttft_from_schedule_p95_ms", "/open_loop/from_schedule/ttft_ms/p95"),
    Field("e2e_from_schedule_p50_ms", "/open_loop/from_schedule/e2e_ms/p50"),
    Field("e2e_from_schedule_p95_ms", "/open_loop/from_schedule/e2e_ms/p95"),
    Field("intended_hit_rate", "/prefix_sharing/intended_hit_rate"),
    Field("achieved_hit_rate", "/prefix_sharing/hit_rate"),
    Field("prefill_tokens", "/speeds/prefill_tokens"),
    OfMetric(Metric::PrefillSpeed),
    OfMetric(Metric::GenerationSpeed),
    Field("accuracy_percent", "/accuracy/percent"),
    Field("accuracy_verdict", "/accuracy/test/verdict"),
];
/// Their columns lie before the context. Those of any other latency come after it.
const FIRST_LATENCIES: [Latency; 5] =
    [Latency::Ttft, Latency::Answer, Latency::Tpot, Latency::E2e, Latency::Itl];
const DISTRIBUTION_KEYS: [&str; 8] = ["mean", "std", "min", "p50", "p90", "p95", "p99", "max"];
const CONTEXT_COLUMNS: [PointColumn; 7] = [
    Computed("findings", |_, point| json!(csv::codes(&point.findings))),
    Computed("label", |summary, _| json!(summary.run.label)),
    Computed("model", |summary, _| json!(summary.run.server.model)),
    Computed("engine", |summary, _| json!(summary.run.server.engine)),
    Computed("started", |summary, _| json!(summary.run.started)),
    Computed("simulated", |summary, _| json!(summary.simulated)),
    Computed("partial", |summary, _| json!(summary.partial)),
];
const LAST_COLUMNS: &[PointColumn] = &[
    Field("structured_checked", "/structured/checked"),
    Field("structured_valid", "/structured/valid"),
    Field("structured_cut_short", "/structured/cut_short"),
    Field("valid_share", "/structured/valid_share"),
    Field("sessions_started", "/sessions/started"),
    Field("sessions_finished", "/sessions/finished"),
    Field("sessions_context_full", "/sessions/context_full"),
    Field("step_p50_ms", "/sessions/step_ms/p50"),
    Field("session_p50_s", "/sessions/duration_s/p50"),
    Field("cacheable_steps", "/sessions/cacheable_steps"),
    Field("cache_misses", "/sessions/cache_misses"),
    Field("mean_input_tokens", "/mean_input_tokens"),
    Field("mean_output_tokens", "/mean_output_tokens"),
    Field("cost_per_million_output_tokens", "/cost/per_million_output_tokens"),
    Field("cost_per_million_tokens", "/cost/per_million_tokens"),
    Field("output_tokens_per_s_per_gpu", "/output_tokens_per_s_per_gpu"),
    Field("batch_size", "/workload/batch_size"),
    Field("documents", "/workload/documents"),
    Field("inputs", "/pooling/inputs"),
    OfMetric(Metric::PooledThroughput),
    Field("steady_inputs_per_s", "/steady/inputs_per_s"),
    Field("inputs_per_s_per_gpu", "/pooling/inputs_per_s_per_gpu"),
    Field("dimensions", "/pooling/dimensions"),
    Field("probe_similarity", "/pooling/probe_similarity"),
    Field("images", "/images/sent"),
    Field("tokens_per_image", "/images/tokens_per_image"),
];

pub(super) fn table<'a>(runs: impl IntoIterator<Item = (&'a Summary, &'a [PointSummary])>) -> String {
    let columns = columns();
    let mut rows = vec![columns.iter().map(|column| column.name()).collect()];
    for (summary, points) in runs {
        rows.extend(points.iter().map(|point| row(&columns, summary, point)));
    }
    csv::rows(rows)
}

fn columns() -> Vec<PointColumn> {
    let distribution = |latency| DISTRIBUTION_KEYS.map(|key| OfLatency(latency, key));
    let later_latencies = Latency::ALL.into_iter().filter(|latency| !FIRST_LATENCIES.contains(latency));
    let mut columns = FIRST_COLUMNS.to_vec();
    columns.extend(FIRST_LATENCIES.into_iter().flat_map(distribution));
    columns.extend(CONTEXT_COLUMNS);
    columns.extend(later_latencies.flat_map(distribution));
    columns.extend(LAST_COLUMNS);
    columns
}

impl PointColumn {
    fn name(self) -> String {
        match self {
            Field(name, _) | Computed(name, _) => name.to_owned(),
            OfMetric(metric) => metric.key(),
            OfLatency(latency, key) => format!("{}_{key}_ms", latency.key()),
        }
    }
}

fn row(columns: &[PointColumn], summary: &Summary, point: &PointSummary) -> Vec<String> {
    let fields = json!(point);
    let measurements = point.measurements();
    let value = |column: &PointColumn| match *column {
        Field(_, pointer) => fields.pointer(pointer).cloned().unwrap_or_default(),
        OfMetric(metric) => json!(measurements.value(metric)),
        OfLatency(latency, key) => json!(measurements.distribution(latency))[key].clone(),
        Computed(_, compute) => compute(summary, point),
    };
    columns.iter().map(|column| csv::cell(&value(column))).collect()
}
