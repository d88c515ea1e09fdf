//! The keys and units of `vllm bench serve --save-result`, one line for each point as with `--append-result`.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};

use serde_json::{Map, Value, json};

use super::escape_controls;
use crate::analysis::{Distribution, Finding, PointSummary, SpecDecode, Summary, Timing};
use crate::base::clock::{earliest, seconds};
use crate::model::metric::{Latency, Metric};
use crate::model::record::{Outcome, Record, RunInfo};

/// In the order of vLLM's keys.
const LATENCIES: [Latency; 4] = [Latency::Ttft, Latency::Tpot, Latency::Itl, Latency::E2e];
/// vLLM's name for each, and its key in a distribution of the summary.
const STATISTICS: [(&str, &str); 7] = [
    ("mean", "mean"),
    ("median", "p50"),
    ("std", "std"),
    ("p50", "p50"),
    ("p90", "p90"),
    ("p95", "p95"),
    ("p99", "p99"),
];

/// What vLLM's keys need of a point beyond its summary. It takes two passes over the point's records.
#[derive(Default)]
pub(crate) struct VllmExtras {
    /// When the first `ok` request was sent. The seconds below count from it.
    first_send_us: Option<u64>,
    /// One for each request, as in `queue_times_s`.
    latencies_s: Vec<Option<f64>>,
    queue_times_s: Vec<f64>,
    /// By vLLM's formula, which the summary corrects.
    tpots_ms: Vec<f64>,
    chunks_by_second: BTreeMap<u64, u64>,
    /// The requests that began in a second, less those that ended in the second before.
    in_flight_change_by_second: BTreeMap<u64, i64>,
}

impl VllmExtras {
    /// The first pass.
    pub fn find_start(&mut self, record: &Record) {
        if record.outcome == Outcome::Ok {
            self.first_send_us = earliest(self.first_send_us, Some(record.sent_us));
        }
    }

    /// The second pass.
    pub fn add(&mut self, record: &Record) {
        let timing = if record.outcome == Outcome::Ok { Timing::of(record) } else { None };
        self.latencies_s.push(timing.map(|timing| seconds(timing.e2e_us)));
        self.queue_times_s.push(seconds(record.wait_us()));
        let Some(timing) = timing else { return };
        self.tpots_ms.extend(Timing::uncorrected_tpot_ms(record));
        let Some(origin_us) = self.first_send_us else { return };
        let second =
            |after_us: u64| record.sent_us.saturating_add(after_us).saturating_sub(origin_us) / 1_000_000;
        for &after_us in &record.chunk_after_us {
            *self.chunks_by_second.entry(second(after_us)).or_default() += 1;
        }
        *self.in_flight_change_by_second.entry(second(0)).or_default() += 1;
        *self.in_flight_change_by_second.entry(second(timing.e2e_us) + 1).or_default() -= 1;
    }

    /// The most requests that were in flight at any time within one second.
    fn max_concurrent_requests(&self) -> Option<i64> {
        let mut in_flight = 0;
        let mut peak = None;
        for change in self.in_flight_change_by_second.values() {
            in_flight += change;
            peak = peak.max(Some(in_flight));
        }
        peak
    }
}

/// By the point's id, the codes of the sweep's findings that name it.
pub(crate) fn codes_by_point(findings: &[Finding]) -> HashMap<&str, Vec<&str>> {
    let mut by_point: HashMap<&str, Vec<&str>> = HashMap::new();
    for finding in findings {
        for id in &finding.points {
            let codes = by_point.entry(id).or_default();
            // A run that was resumed twice at one point names it twice.
            if codes.last() != Some(&finding.code.as_str()) {
                codes.push(&finding.code);
            }
        }
    }
    by_point
}

pub(crate) fn line(
    summary: &Summary,
    point: &PointSummary,
    extras: &VllmExtras,
    finding_codes: &[&str],
) -> String {
    let objects = [
        json!(summary.run.meta),
        setup(&summary.run, point),
        totals(point, extras),
        latencies(point, extras),
        point.spec_decode.as_ref().map(speculation).unwrap_or_default(),
        caveats(summary, point, finding_codes),
    ];
    let mut result = Map::new();
    for object in objects {
        if let Value::Object(keys) = object {
            result.extend(keys);
        }
    }
    escape_controls(&Value::Object(result).to_string()) + "\n"
}

fn setup(run: &RunInfo, point: &PointSummary) -> Value {
    let backend = run.plan.protocol.capabilities().vllm_backend;
    let tokenizer = run.tokenizer.as_ref().and_then(|tokenizer| tokenizer.name.as_ref());
    let request_rate = point.rate.or_else(|| point.open_loop.as_ref()?.offered_per_s);
    json!({
        "date": run.started.replace(['-', ':', 'Z'], "").replace('T', "-"),
        "endpoint_type": backend,
        "backend": backend,
        "label": run.label,
        "model_id": run.server.model,
        "tokenizer_id": tokenizer.unwrap_or(&run.server.model),
        "num_prompts": point.requests.sent,
        "request_rate": request_rate.map_or(json!("inf"), Value::from),
        "burstiness": run.plan.workload_options.arrivals.map_or(Some(1.0), |arrivals| arrivals.burstiness),
        "max_concurrency": point.concurrency,
    })
}

fn totals(point: &PointSummary, extras: &VllmExtras) -> Value {
    let measurements = point.measurements();
    let input = measurements.value(Metric::InputThroughput);
    let output = measurements.value(Metric::OutputThroughput);
    let is_pooling = point.workload.is_pooling();
    let peak_chunks = extras.chunks_by_second.values().max().filter(|_| !is_pooling);
    json!({
        "duration": point.duration_s,
        "completed": point.requests.ok,
        "failed": point.requests.failed,
        "total_input_tokens": point.input_tokens,
        "total_output_tokens": point.output_tokens,
        "request_throughput": measurements.value(Metric::RequestThroughput),
        "request_goodput": measurements.value(Metric::Goodput),
        "output_throughput": output,
        "total_token_throughput": if is_pooling { input } else { input.zip(output).map(|(input, output)| input + output) },
        "latencies": extras.latencies_s,
        "queue_times": extras.queue_times_s,
        "max_output_tokens_per_s": peak_chunks.map(|&chunks| chunks as f64),
        "max_concurrent_requests": extras.max_concurrent_requests(),
        // Seconds of audio over seconds of work, and there is no audio.
        "rtfx": 0.0,
    })
}

fn latencies(point: &PointSummary, extras: &VllmExtras) -> Value {
    let mut keys = Map::new();
    for latency in LATENCIES {
        let Some(name) = latency.vllm_name() else { continue };
        let distribution = if latency == Latency::Tpot {
            json!(Distribution::of(extras.tpots_ms.iter().copied()))
        } else {
            json!(point.measurements().distribution(latency))
        };
        for (statistic, key) in STATISTICS {
            keys.insert(format!("{statistic}_{name}_ms"), distribution[key].clone());
        }
    }
    Value::Object(keys)
}

fn speculation(spec: &SpecDecode) -> Value {
    json!({
        "spec_decode_acceptance_rate": spec.acceptance_rate.map(|rate| 100.0 * rate),
        "spec_decode_acceptance_length": spec.acceptance_length,
        "spec_decode_num_drafts": spec.steps,
        "spec_decode_draft_tokens": spec.drafted,
        "spec_decode_accepted_tokens": spec.accepted,
        "spec_decode_per_position_acceptance_rates": spec.per_position,
    })
}

/// What must travel with the numbers, and has no key of vLLM's.
fn caveats(summary: &Summary, point: &PointSummary, finding_codes: &[&str]) -> Value {
    let mut caveats = json!({
        "point": point.id,
        "workload": point.workload,
        "cut_off": point.requests.cut_off,
        "suspect": point.requests.suspect,
        "stop_reason": point.stop_reason,
        "simulated": summary.simulated,
        "partial": summary.partial,
        "findings": finding_codes,
        "archive_sha256": summary.archive.as_ref().map(|archive| &archive.sha256),
    });
    if let Some(pooling) = point.pooling {
        caveats["inputs"] = pooling.inputs.into();
        caveats["inputs_per_s"] = point.measurements().value(Metric::PooledThroughput).into();
    }
    json!({"bench_serving": caveats})
}
