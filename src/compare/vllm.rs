//! Reads the result files of `vllm bench serve`, and this tool's own `--format vllm-json`.

use std::collections::BTreeMap;

use serde_json::{Deserializer, Value};

use super::detection::Detection;
use super::itl::ItlBlocks;
use super::lengths::TokenTotals;
use super::observations::{LogObservation, Observations};
use super::requests::{self, TimedRequest};
use super::run::MeasuredPoint;
use super::{ComparedRun, PointKey, findings, jackknife, metrics};
use crate::base::clock::micros;
use crate::model::metric::{Latency, Metric, Statistic};
use crate::model::plan::{ArrivalPattern, Arrivals, StoredLoad, Workload};
use crate::model::record::{RunInfo, StopReason};
use crate::protocol::Protocol;

/// The keys under which vLLM's client itself writes text. Any other text came from its `--metadata`.
const VLLM_TEXT_KEYS: [&str; 8] =
    ["date", "endpoint_type", "backend", "label", "model_id", "tokenizer_id", "request_rate", "burstiness"];
/// The key under which this tool's export has what vLLM's format lacks.
const EXTENSION_KEY: &str = "bench_serving";

/// `text` is one result, an array of them, or one after another. An error is worded to follow the file's name.
pub(super) fn read(path: &str, text: &str) -> Result<Vec<ComparedRun>, String> {
    let mut results = Vec::new();
    for value in Deserializer::from_str(&without_non_numbers(text)).into_iter() {
        match value.map_err(|error| format!("is not valid JSON: {error}"))? {
            Value::Array(all) => results.extend(all),
            result => results.push(result),
        }
    }
    if results.is_empty() {
        return Err("holds no result".to_owned());
    }
    let mut runs: Vec<ComparedRun> = Vec::new();
    for (index, result) in results.iter().enumerate() {
        let run = read_result(path, result).map_err(|why| match results.len() {
            1 => why,
            _ => format!("{why} (result {})", index + 1),
        })?;
        // The lines that this tool exported from one archive are one run.
        if let Some(last) = runs.last_mut()
            && last.sha256.is_some()
            && last.sha256 == run.sha256
        {
            last.points.extend(run.points);
            last.findings.extend(run.findings);
        } else {
            runs.push(run);
        }
    }
    Ok(runs)
}

/// Python writes `Infinity` and `NaN`, which JSON does not have. Inside a string the change is harmless.
fn without_non_numbers(text: &str) -> String {
    text.replace(": Infinity", ": null").replace(": NaN", ": null")
}

fn string(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned)
}

/// vLLM writes 0 where it measured nothing, and some versions write a number as text.
fn positive(value: &Value) -> Option<f64> {
    let number = value.as_f64().or_else(|| value.as_str()?.parse().ok())?;
    (number > 0.0 && number.is_finite()).then_some(number)
}

fn read_result(path: &str, result: &Value) -> Result<ComparedRun, String> {
    if result.get("format_version").is_some() {
        return Err("is an output of this tool, without the records: name the run's archive".to_owned());
    }
    let backend = result["backend"].as_str().or(result["endpoint_type"].as_str()).unwrap_or_default();
    let is_pooling = backend.contains("embed") || protocol_of(backend).task().is_pooling();
    if is_pooling && result[EXTENSION_KEY]["inputs"].is_null() {
        return Err("is of embeddings or rerank, and does not say how many inputs a request had".to_owned());
    }
    if let Some(key) = ["completed", "output_throughput"].into_iter().find(|key| result.get(key).is_none()) {
        return Err(format!("is no result of `vllm bench serve --save-result`: it has no `{key}`"));
    }
    if result["ramp_up_strategy"].is_string() {
        return Err("was measured under a rising load, which is no point to compare".to_owned());
    }
    let extension = &result[EXTENSION_KEY];
    let codes = extension["findings"].as_array().into_iter().flatten().filter_map(Value::as_str);
    Ok(ComparedRun {
        path: path.to_owned(),
        sha256: string(&extension["archive_sha256"]),
        info: run_info(result, backend),
        is_result_file: true,
        partial_reason: (extension["partial"] == true).then(|| "its export says so".to_owned()),
        soak: None,
        findings: codes.map(|code| findings::warning(code, "Its export names this finding.", "")).collect(),
        points: vec![measured_point(result)?],
    })
}

fn protocol_of(backend: &str) -> Protocol {
    if let Some(protocol) = Protocol::all().find(|protocol| protocol.capabilities().vllm_backend == backend) {
        return protocol;
    }
    // Its other backends are named after engines, such as `vllm` and `tgi`, and take a raw prompt.
    if backend.contains("chat") { Protocol::Chat } else { Protocol::Completions }
}

fn run_info(result: &Value, backend: &str) -> RunInfo {
    let mut info = RunInfo { started: string(&result["date"]).unwrap_or_default(), ..RunInfo::default() };
    info.server.model = string(&result["model_id"]).unwrap_or_default();
    info.server.simulated = result[EXTENSION_KEY]["simulated"] == true;
    info.label = string(&result["label"]).unwrap_or_else(|| info.server.model.clone());
    info.plan.protocol = protocol_of(backend);
    info.plan.workload_options.arrivals = arrivals(result);
    for (key, value) in result.as_object().into_iter().flatten() {
        if !VLLM_TEXT_KEYS.contains(&key.as_str())
            && let Some(text) = string(value)
        {
            info.meta.insert(key.clone(), text);
        }
    }
    info
}

/// Absent without a request rate, although vLLM then writes a burstiness too.
fn arrivals(result: &Value) -> Option<Arrivals> {
    positive(&result["request_rate"])?;
    let burstiness = positive(&result["burstiness"])?;
    let pattern = if burstiness == 1.0 { ArrivalPattern::Poisson } else { ArrivalPattern::Gamma };
    Some(Arrivals { pattern, burstiness: Some(burstiness) })
}

fn measured_point(result: &Value) -> Result<MeasuredPoint, String> {
    let extension = &result[EXTENSION_KEY];
    let ok = result["completed"].as_u64().ok_or("has a `completed` that is no count")?;
    let tokens = token_totals(result, ok).unwrap_or_default();
    let stated_workload: Option<Workload> = serde_json::from_value(extension["workload"].clone()).ok();
    let key = PointKey {
        load: load(result),
        workload: stated_workload.unwrap_or_else(|| inferred_workload(tokens)),
    };
    let stop_reason: Option<StopReason> = serde_json::from_value(extension["stop_reason"].clone()).ok();
    Ok(MeasuredPoint {
        id: key.to_string(),
        key,
        workload_is_inferred: stated_workload.is_none(),
        is_complete: stop_reason.is_none_or(StopReason::is_complete),
        ok,
        failed: result["failed"].as_u64().or_else(|| result["num_prompts"].as_u64()?.checked_sub(ok)),
        harmony: None,
        suspect: extension["suspect"].as_u64(),
        observations: observations(result, key),
        tokens,
        tokens_by_prompt: BTreeMap::new(),
        has_probes: false,
        detection: Detection::default(),
        uncorrected: BTreeMap::new(),
        cut_off: 0,
        queue_trend: None,
        slo: None,
        accuracy: None,
        acceptance_by_position: Vec::new(),
    })
}

fn token_totals(result: &Value, ok: u64) -> Option<TokenTotals> {
    // In this tool's export, the totals include the tokens of requests that were cut off.
    let cut_off = result[EXTENSION_KEY]["cut_off"].as_f64().unwrap_or(0.0);
    Some(TokenTotals {
        // The length of a batch is that of one input.
        requests: result[EXTENSION_KEY]["inputs"].as_f64().unwrap_or(ok as f64 + cut_off),
        input: result["total_input_tokens"].as_f64()?,
        output: result["total_output_tokens"].as_f64()?,
    })
}

fn inferred_workload(tokens: TokenTotals) -> Workload {
    let lengths = tokens.mean_lengths();
    Workload {
        batch_size: None,
        documents: None,
        own_documents: false,
        input_tokens: lengths.map(|lengths| lengths.prompt.round() as u32),
        max_tokens: lengths.map(|lengths| lengths.reply.round() as u32),
        depth: None,
    }
}

fn load(result: &Value) -> StoredLoad {
    let rate = positive(&result["request_rate"]);
    let mut concurrency = positive(&result["max_concurrency"]);
    // With neither a cap nor a rate, vLLM sends all prompts at once.
    if concurrency.is_none() && rate.is_none() {
        concurrency = positive(&result["num_prompts"]);
    }
    StoredLoad { concurrency: concurrency.map(|count| count as u32), rate, trace_speed: None }
}

fn observations(result: &Value, key: PointKey) -> Observations {
    let requests = requests::put_in_order(timed_requests(result), key.is_open_loop());
    // If it is unknown how many requests overlap, no block of the jackknife is known to be long enough.
    let in_flight = requests_in_flight(result, key, &requests).unwrap_or(usize::MAX);
    let itl = itl_blocks(result, in_flight);
    let observe = |&metric: &Metric| {
        // The requests give a latency as vLLM computes it, but not a throughput.
        let value = stated_value(metric, result).or_else(|| requests::latency_ms(metric, &requests, &itl));
        let log = metrics::log(metric, value?)?;
        let mut within_variance = jackknife::over_requests(metric, &requests, &itl, in_flight);
        if metric == Metric::OutputThroughput && within_variance.is_known() {
            within_variance.value += if key.is_open_loop() {
                schedule_variance(result, requests.len())
            } else if result["start_times"].is_array() {
                jackknife::drain_variance(&requests, in_flight)
            } else {
                0.0
            };
        }
        let is_autocorrelated = key.is_open_loop() && jackknife::queue_outlasts_blocks(metric, &requests);
        Some((metric, LogObservation { log, within_variance, is_autocorrelated, schedule: None }))
    };
    metrics::compared(key.workload.is_pooling()).iter().filter_map(observe).collect()
}

/// Of the log of the schedule's length. A release that saves no start times may not scale its random gaps to the rate.
fn schedule_variance(result: &Value, requests: usize) -> f64 {
    if result["start_times"].is_array() || positive(&result["request_rate"]).is_none() {
        return 0.0;
    }
    1.0 / (requests as f64 * positive(&result["burstiness"]).unwrap_or(1.0))
}

fn requests_in_flight(result: &Value, key: PointKey, requests: &[TimedRequest]) -> Option<usize> {
    if !key.is_open_loop() {
        return Some(key.load.concurrency? as usize);
    }
    let busy_s: f64 = requests.iter().map(|request| request.end_s - request.start_s).sum();
    Some((busy_s / positive(&result["duration"])?).ceil() as usize)
}

fn stated_value(metric: Metric, result: &Value) -> Option<f64> {
    match metric {
        Metric::OutputThroughput => positive(&result["output_throughput"]),
        Metric::PooledThroughput => positive(&result[EXTENSION_KEY]["inputs_per_s"]),
        // It is compared only where nothing is generated.
        Metric::InputThroughput => positive(&result["total_token_throughput"]),
        Metric::Latency(latency, statistic) => stated_latency(latency, statistic, result),
        Metric::AcceptanceLength => positive(&result["spec_decode_acceptance_length"]),
        Metric::AcceptanceRate => {
            // A rate of 0 is a result only if something was drafted.
            positive(&result["spec_decode_draft_tokens"])?;
            Some(result["spec_decode_acceptance_rate"].as_f64()? / 100.0)
        }
        // The others are not read from its file.
        _ => None,
    }
}

/// From a key like `p95_ttft_ms` or `median_e2el_ms`.
fn stated_latency(latency: Latency, statistic: Statistic, result: &Value) -> Option<f64> {
    let name = latency.vllm_name()?;
    if statistic == Statistic::P50
        && let Some(median) = positive(&result[format!("median_{name}_ms")])
    {
        return Some(median);
    }
    positive(&result[format!("{statistic}_{name}_ms")])
}

/// The successful requests that `--save-detailed` lists.
fn timed_requests(result: &Value) -> Vec<TimedRequest> {
    let count = result["ttfts"].as_array().map_or(0, Vec::len);
    (0..count).filter_map(|index| timed_request(result, index)).collect()
}

fn itl_blocks(result: &Value, in_flight: usize) -> ItlBlocks {
    let count = result["itls"].as_array().map_or(0, Vec::len);
    let successful: Vec<usize> = (0..count).filter(|&index| !has_failed(result, index)).collect();
    let mut blocks = jackknife::itl_blocks(successful.len(), in_flight);
    for index in successful {
        let itls_s = result["itls"][index].as_array().into_iter().flatten().filter_map(Value::as_f64);
        blocks.add(itls_s.map(micros));
    }
    blocks
}

fn has_failed(result: &Value, index: usize) -> bool {
    result["errors"][index].as_str().is_some_and(|error| !error.is_empty())
}

fn timed_request(result: &Value, index: usize) -> Option<TimedRequest> {
    if has_failed(result, index) {
        return None;
    }
    let ttft_s = positive(&result["ttfts"][index])?;
    let tokens = positive(&result["output_lens"][index])?;
    let streaming_s: f64 = result["itls"][index].as_array()?.iter().filter_map(Value::as_f64).sum();
    // Older releases do not save the start, which then follows from the order and any rate.
    let by_rate_s = index as f64 / positive(&result["request_rate"]).unwrap_or(1.0);
    let start_s = result["start_times"][index].as_f64().unwrap_or(by_rate_s);
    Some(TimedRequest {
        start_s,
        end_s: start_s + ttft_s + streaming_s,
        is_ok: true,
        output_tokens: tokens,
        ttft_ms: Some(ttft_s * 1e3),
        tpot_ms: (tokens > 1.0 && streaming_s > 0.0).then(|| streaming_s * 1e3 / (tokens - 1.0)),
        e2e_ms: Some((ttft_s + streaming_s) * 1e3),
        ..TimedRequest::default()
    })
}
