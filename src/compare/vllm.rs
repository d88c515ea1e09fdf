//! Reads the result files of `vllm bench serve`, and this tool's own `--format vllm-json`.

use serde_json::{Deserializer, Value};

use super::run::{Delivered, Measurement, Reading};
use super::stretches::{self, Request};
use super::{Figure, Load, PointKey, Run, remarks};
use crate::model::plan::{ArrivalPattern, Arrivals, Workload};
use crate::model::record::{RunInfo, StopReason};
use crate::protocol::Protocol;

/// Any other key that holds text came from `--metadata`.
const OWN_TEXT_KEYS: [&str; 8] =
    ["date", "endpoint_type", "backend", "label", "model_id", "tokenizer_id", "request_rate", "burstiness"];

/// One object, an array of them, or one after another. An error continues the file's name.
pub(crate) fn read(path: &str, text: &str) -> Result<Vec<Run>, String> {
    let mut results = Vec::new();
    for value in Deserializer::from_str(&without_non_numbers(text)).into_iter() {
        match value.map_err(|error| format!("is not valid JSON: {error}"))? {
            Value::Array(all) => results.extend(all),
            one => results.push(one),
        }
    }
    let mut runs: Vec<Run> = Vec::new();
    for (index, result) in results.iter().enumerate() {
        let run = run_of(path, result).map_err(|why| match results.len() {
            1 => why,
            _ => format!("{why} (result {})", index + 1),
        })?;
        // The lines that this tool exported from one archive are one run.
        match runs.last_mut().filter(|last| last.sha256.is_some() && last.sha256 == run.sha256) {
            Some(last) => {
                last.points.extend(run.points);
                last.findings.extend(run.findings);
            }
            None => runs.push(run),
        }
    }
    if runs.is_empty() { Err("holds no result".to_owned()) } else { Ok(runs) }
}

/// Python writes `Infinity` and `NaN`, which JSON does not have. Inside a string the change is harmless.
fn without_non_numbers(text: &str) -> String {
    text.replace(": Infinity", ": null").replace(": NaN", ": null")
}

fn run_of(path: &str, result: &Value) -> Result<Run, String> {
    if result.get("format_version").is_some() {
        return Err("is an output of this tool, without the records: name the run's archive".to_owned());
    }
    if let Some(key) = ["completed", "output_throughput"].into_iter().find(|key| result.get(key).is_none()) {
        return Err(format!("is no result of `vllm bench serve --save-result`: it has no `{key}`"));
    }
    if result["ramp_up_strategy"].is_string() {
        return Err("was measured under a rising load, which is no point to compare".to_owned());
    }
    let (text, ours) = (|key: &str| result[key].as_str().map(str::to_owned), &result["bench_serving"]);
    let mut info = RunInfo { started: text("date").unwrap_or_default(), ..RunInfo::default() };
    info.server.model = text("model_id").unwrap_or_default();
    info.server.simulated = ours["simulated"] == true;
    info.label = text("label").unwrap_or_else(|| info.server.model.clone());
    let is_chat =
        text("backend").or_else(|| text("endpoint_type")).is_some_and(|backend| backend.contains("chat"));
    info.plan.protocol = if is_chat { Protocol::Chat } else { Protocol::Completions };
    let burstiness = positive(&result["burstiness"]).filter(|_| positive(&result["request_rate"]).is_some());
    info.plan.workload_options.arrivals = burstiness.map(|shape| Arrivals {
        pattern: if shape == 1.0 { ArrivalPattern::Poisson } else { ArrivalPattern::Gamma },
        burstiness,
    });
    let added =
        result.as_object().into_iter().flatten().filter(|(key, _)| !OWN_TEXT_KEYS.contains(&key.as_str()));
    info.meta = added.filter_map(|(key, value)| Some((key.clone(), value.as_str()?.to_owned()))).collect();

    let codes = ours["findings"].as_array().into_iter().flatten().filter_map(Value::as_str);
    Ok(Run {
        path: path.to_owned(),
        sha256: ours["archive_sha256"].as_str().map(str::to_owned),
        info,
        is_result_file: true,
        soak: None,
        partial: (ours["partial"] == true).then(|| "its export says so".to_owned()),
        findings: codes.map(|code| remarks::warning(code, "Its export names this finding.", "")).collect(),
        points: vec![measurement(result)?],
    })
}

/// vLLM writes 0 where it measured nothing, and some versions write a number as text.
fn positive(value: &Value) -> Option<f64> {
    value
        .as_f64()
        .or_else(|| value.as_str()?.parse().ok())
        .filter(|number| *number > 0.0 && number.is_finite())
}

fn measurement(result: &Value) -> Result<Measurement, String> {
    let ours = &result["bench_serving"];
    let ok = result["completed"].as_u64().ok_or("has a `completed` that is no count")?;
    let delivered = match (result["total_input_tokens"].as_f64(), result["total_output_tokens"].as_f64()) {
        (Some(input), Some(output)) => {
            Delivered { requests: ok as f64 + ours["cut_off"].as_f64().unwrap_or(0.0), input, output }
        }
        _ => Delivered::default(),
    };
    let asked: Option<Workload> = serde_json::from_value(ours["workload"].clone()).ok();
    let [input_tokens, max_tokens] = [0, 1].map(|part| Some(delivered.mean_lengths()?[part].round() as u32));
    let rate = positive(&result["request_rate"]);
    // With neither a cap nor a rate, vLLM sends all prompts at once.
    let all_at_once = positive(&result["num_prompts"]).filter(|_| rate.is_none());
    let concurrency = positive(&result["max_concurrency"]).or(all_at_once).map(|users| users as u32);
    let key = PointKey {
        load: Load { concurrency, rate, trace_speed: None },
        workload: asked.unwrap_or(Workload { input_tokens, max_tokens, depth: None }),
    };

    let requests = requests(result);
    let busy_s: f64 = requests.iter().map(|request| request.busy_s).sum();
    let in_flight = positive(&result["duration"]).map(|seconds| (busy_s / seconds).ceil() as usize);
    let at_once = match key.load {
        Load { rate: Some(_), .. } => in_flight,
        Load { concurrency, .. } => concurrency.map(|users| users as usize),
    };
    let read = |figure: Figure| {
        let recomputed = || stretches::value(figure, &requests).filter(|_| figure != Figure::Throughput);
        let log = figure.log(stated(figure, result).or_else(recomputed)?)?;
        let within = stretches::of_requests(figure, &requests, at_once.unwrap_or(usize::MAX));
        Some((figure, Reading { log, within }))
    };
    let stop_reason: Option<StopReason> = serde_json::from_value(ours["stop_reason"].clone()).ok();
    Ok(Measurement {
        id: key.to_string(),
        key,
        workload_is_inferred: asked.is_none(),
        is_complete: stop_reason.is_none_or(StopReason::is_complete),
        ok,
        failed: result["failed"].as_u64().or_else(|| result["num_prompts"].as_u64()?.checked_sub(ok)),
        harmony: None,
        suspect: ours["suspect"].as_u64(),
        readings: Figure::ALL.into_iter().filter_map(read).collect(),
        delivered,
        by_prompt: Default::default(),
        slo: None,
        accuracy: None,
    })
}

fn stated(figure: Figure, result: &Value) -> Option<f64> {
    let any = |keys: &[&str]| keys.iter().find_map(|key| positive(&result[key]));
    match figure {
        Figure::Throughput => any(&["output_throughput"]),
        Figure::Prefill | Figure::Generation => None,
        Figure::TtftP50 => any(&["median_ttft_ms", "p50_ttft_ms"]),
        Figure::TtftP95 => any(&["p95_ttft_ms"]),
        Figure::TtftP99 => any(&["p99_ttft_ms"]),
        Figure::TpotP50 => any(&["median_tpot_ms", "p50_tpot_ms"]),
        Figure::E2eP50 => any(&["median_e2el_ms", "p50_e2el_ms"]),
        Figure::AcceptanceLength => any(&["spec_decode_acceptance_length"]),
        Figure::AcceptanceRate => {
            any(&["spec_decode_draft_tokens"])?;
            Some(result["spec_decode_acceptance_rate"].as_f64()? / 100.0)
        }
    }
}

/// The successful requests of `--save-detailed`, in the order of sending.
fn requests(result: &Value) -> Vec<Request> {
    let request = |index: usize| {
        let ttft_s = positive(&result["ttfts"][index])?;
        let tokens = positive(&result["output_lens"][index])?;
        let streaming_s: f64 = result["itls"][index].as_array()?.iter().filter_map(Value::as_f64).sum();
        result["errors"][index].as_str().is_none_or(str::is_empty).then(|| Request {
            sent_s: result["start_times"][index].as_f64().unwrap_or(index as f64),
            busy_s: ttft_s + streaming_s,
            tokens,
            ttft_ms: Some(ttft_s * 1e3),
            tpot_ms: (tokens > 1.0 && streaming_s > 0.0).then(|| streaming_s * 1e3 / (tokens - 1.0)),
            e2e_ms: Some((ttft_s + streaming_s) * 1e3),
        })
    };
    let mut all: Vec<Request> =
        (0..result["ttfts"].as_array().map_or(0, Vec::len)).filter_map(request).collect();
    all.sort_by(|a, b| a.sent_s.total_cmp(&b.sent_s));
    all
}
