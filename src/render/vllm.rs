//! The keys and units of `vllm bench serve --save-result`, one line for each point as with `--append-result`.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use crate::analysis::{Distribution, Finding, PointSummary, Summary, Timing};
use crate::base::clock::seconds;
use crate::model::record::{Outcome, Record};

/// What vLLM's keys need of a point beyond its summary.
#[derive(Default)]
pub(crate) struct Extras {
    first_send_us: Option<u64>,
    /// In seconds, for each request.
    latencies: Vec<Option<f64>>,
    queue_times: Vec<f64>,
    /// By second since the first send of an `ok` request.
    chunks: BTreeMap<u64, u64>,
    /// The requests that began in a second, less those that ended in the second before.
    arrivals: BTreeMap<u64, i64>,
}

impl Extras {
    /// The first reading of the records.
    pub fn find_start(&mut self, record: &Record) {
        if record.outcome == Outcome::Ok {
            self.first_send_us = crate::base::clock::earliest(self.first_send_us, Some(record.sent_us));
        }
    }

    /// The second reading.
    pub fn add(&mut self, record: &Record) {
        let timing = Timing::of(record).filter(|_| record.outcome == Outcome::Ok);
        self.latencies.push(timing.map(|timing| seconds(timing.e2e_us)));
        self.queue_times.push(seconds(record.wait_us()));
        let Some((timing, origin_us)) = timing.zip(self.first_send_us) else { return };
        let second =
            |after_us: u64| record.sent_us.saturating_add(after_us).saturating_sub(origin_us) / 1_000_000;
        record
            .chunk_after_us
            .iter()
            .for_each(|&after_us| *self.chunks.entry(second(after_us)).or_default() += 1);
        *self.arrivals.entry(second(0)).or_default() += 1;
        *self.arrivals.entry(second(timing.e2e_us) + 1).or_default() -= 1;
    }

    fn most_requests_in_a_second(&self) -> Option<i64> {
        let levels = self.arrivals.values().scan(0, |level, change| {
            *level += change;
            Some(*level)
        });
        levels.max()
    }
}

/// `findings` are those of the whole sweep.
pub(crate) fn line(summary: &Summary, point: &PointSummary, extras: &Extras, findings: &[Finding]) -> String {
    let (run, rates) = (&summary.run, point.rates);
    let backend = run.plan.protocol.capabilities().vllm_backend;
    let date: String = run.started.replace(['-', ':', 'Z'], "").replace('T', "-");
    let tokenizer = run.tokenizer.as_ref().and_then(|tokenizer| tokenizer.name.as_ref());
    let mut result: Map<String, Value> =
        run.meta.iter().map(|(key, value)| (key.clone(), json!(value))).collect();
    let mut add = |object: Value| result.extend(object.as_object().cloned().unwrap_or_default());
    add(json!({
           "date": date,
           "endpoint_type": backend,
           "backend": backend,
           "label": run.label,
           "model_id": run.server.model,
           "tokenizer_id": tokenizer.unwrap_or(&run.server.model),
           "num_prompts": point.requests.sent,
           "request_rate": point.rate.or_else(|| point.open_loop.as_ref()?.offered_per_s).map_or(json!("inf"), Value::from),
    "burstiness": run.plan.workload_options.arrivals.map_or(Some(1.0), |arrivals| arrivals.burstiness),
           "max_concurrency": point.concurrency,
           "duration": point.duration_s,
           "completed": point.requests.ok,
           "failed": point.requests.failed,
           "total_input_tokens": point.input_tokens,
           "total_output_tokens": point.output_tokens,
           "request_throughput": rates.requests_per_s,
           "request_goodput": point.slo.as_ref().and_then(|slo| slo.goodput_per_s),
           "output_throughput": rates.output_tokens_per_s,
           "total_token_throughput": rates.input_tokens_per_s.zip(rates.output_tokens_per_s).map(|(input, output)| input + output),
           "latencies": extras.latencies,
           "queue_times": extras.queue_times,
           "max_output_tokens_per_s": extras.chunks.values().max().map(|&chunks| chunks as f64),
           "max_concurrent_requests": extras.most_requests_in_a_second(),
           // Seconds of audio over seconds of work, and there is no audio.
           "rtfx": 0.0,
       }));
    let latencies = point.latencies;
    for (name, of) in [
        ("ttft", latencies.ttft_ms),
        ("tpot", latencies.tpot_ms),
        ("itl", point.chunk_gap_ms),
        ("e2el", latencies.e2e_ms),
    ] {
        add(statistics(name, of));
    }
    if let Some(spec) = &point.spec_decode {
        add(json!({
            "spec_decode_acceptance_rate": spec.acceptance_rate.map(|rate| 100.0 * rate),
            "spec_decode_acceptance_length": spec.acceptance_length,
            "spec_decode_num_drafts": spec.steps,
            "spec_decode_draft_tokens": spec.drafted,
            "spec_decode_accepted_tokens": spec.accepted,
            "spec_decode_per_position_acceptance_rates": spec.per_position,
        }));
    }
    // What must travel with the numbers, and has no key of vLLM's.
    add(json!({"bench_serving": {
        "point": point.id,
        "workload": point.workload,
        "cut_off": point.requests.cut_off,
        "suspect": point.requests.suspect,
        "stop_reason": point.stop_reason,
        "simulated": summary.simulated,
        "partial": summary.partial,
        "findings": findings.iter().filter(|finding| finding.points.contains(&point.id)).map(|finding| &finding.code).collect::<Vec<_>>(),
        "archive_sha256": summary.archive.as_ref().map(|archive| &archive.sha256),
    }}));
    super::harmless_json(Value::Object(result).to_string())
}

fn statistics(name: &str, distribution: Option<Distribution>) -> Value {
    let all = json!(distribution);
    let keys = [
        ("mean", "mean"),
        ("median", "p50"),
        ("std", "std"),
        ("p50", "p50"),
        ("p90", "p90"),
        ("p95", "p95"),
        ("p99", "p99"),
    ];
    keys.into_iter().map(|(theirs, ours)| (format!("{theirs}_{name}_ms"), all[ours].clone())).collect()
}
