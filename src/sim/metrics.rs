//! Each engine's metrics, under its names and with its quirks.

use std::fmt::Write;

use axum::http::header;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use super::Engine::{LlamaServer, Sglang, Trtllm, Vllm};
use super::cache::{BLOCK_TOKENS, CAPACITY_BLOCKS};
use super::discovery::not_found;
use super::iterations::SLICE;
use super::refusal::{Cause, Refusal, json_response};
use super::server::Server;
use super::speculation::Drafts;
use super::truth::Totals;

/// SGLang's speculation gauges cover this many iterations.
const SGLANG_LOG_INTERVAL: usize = 40;

pub(super) fn get(server: &Server, path: &str) -> Result<Response, Refusal> {
    let config = &server.config;
    let page = match (config.engine, path, config.metrics) {
        (Vllm, "/metrics", true) => vllm(server),
        (Sglang, "/metrics", true) => sglang(server),
        (LlamaServer, "/metrics", true) => llama_server(server),
        (LlamaServer, "/metrics", false) => {
            let message = "This server does not support metrics endpoint. Start it with `--metrics`";
            return Err(Cause::Unsupported.saying(message));
        }
        // Its Prometheus exporter drains the same queue, and leaves nothing for this route.
        (Trtllm, "/metrics", true) if !config.trtllm_prometheus => {
            return Ok(json_response(trtllm_iterations(server)));
        }
        (Trtllm, "/metrics", _) => return Ok(json_response("[]")),
        (Trtllm, "/prometheus/metrics", true) if config.trtllm_prometheus => trtllm_prometheus(server),
        _ => return Err(not_found()),
    };
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], page.text).into_response())
}

fn vllm(server: &Server) -> Page {
    let (load, truth) = (server.batch.load(), server.truth());
    let totals = &truth.lifetime;
    let mut page = Page::new("vllm:", vec![r#"engine="0""#.to_owned(), model_label(server)]);
    page.created = Some(server.started_unix.as_secs_f64());
    let positions = server.config.speculation.draft_length();
    if positions > 0 {
        let mut accepted = totals.drafts.accepted_per_position.clone();
        accepted.resize(positions, 0);
        page.draft_counters(&totals.drafts);
        page.counters("spec_decode_num_accepted_tokens_per_pos", "position", &accepted);
    }
    page.gauge("num_requests_running", load.running.into());
    page.gauge("num_requests_waiting", load.waiting as f64);
    page.gauge("kv_cache_usage_perc", load.kv_use());
    page.counter("prefix_cache_queries", if server.config.prefix_cache { totals.prompt_tokens } else { 0 });
    page.counter("prefix_cache_hits", totals.cached_tokens);
    page.counter("num_preemptions", 0);
    page.counter("prompt_tokens", totals.prompt_tokens);
    page.counter("prompt_tokens_cached", totals.cached_tokens);
    page.counter("generation_tokens", totals.output_tokens);
    page
}

fn llama_server(server: &Server) -> Page {
    let (load, truth) = (server.batch.load(), server.truth());
    let totals = &truth.lifetime;
    let mut page = Page::new("llamacpp:", Vec::new());
    page.format = six_digits;
    // Unlike its usage, this counter leaves cached tokens out.
    page.counter("prompt_tokens", totals.prompt_tokens - totals.cached_tokens);
    page.counter("prompt_tokens_cached", totals.cached_tokens);
    page.counter("tokens_predicted", totals.output_tokens);
    page.gauge("requests_processing", load.running.into());
    page.gauge("requests_deferred", load.waiting as f64);
    if server.config.speculation.draft_length() > 0 {
        let drafts = &truth.finished_drafts;
        page.draft_counters(drafts);
        page.counters("spec_decode_num_accepted_tokens_per_pos", "position", &drafts.accepted_per_position);
    }
    page
}

fn sglang(server: &Server) -> Page {
    let (load, truth) = (server.batch.load(), server.truth());
    let totals = &truth.lifetime;
    let mut page = Page::new("sglang:", vec![model_label(server)]);
    page.gauge("num_running_reqs", load.running.into());
    page.gauge("num_queue_reqs", load.waiting as f64);
    page.gauge("token_usage", load.kv_use());
    page.gauge("cache_hit_rate", ratio(totals.cached_tokens, totals.prompt_tokens));
    page.counter("num_retracted_requests", 0);
    page.counter("prompt_tokens", totals.prompt_tokens);
    page.counter("cached_tokens", totals.cached_tokens);
    page.counter("generation_tokens", totals.output_tokens);
    // Without speculation these gauges are there all the same, and read 0.
    let latest = server.iterations().drafts_of_latest(SGLANG_LOG_INTERVAL);
    page.gauge("spec_accept_length", acceptance_length(&latest));
    page.gauge("spec_accept_rate", ratio(latest.accepted, latest.drafted));
    let positions = server.config.speculation.draft_length();
    if positions > 0 {
        page.gauge("spec_num_steps", positions as f64);
        page.gauge("spec_num_draft_tokens", positions as f64 + 1.0);
        page.counter("spec_verify_calls", totals.drafts.steps);
    }
    page
}

fn trtllm_prometheus(server: &Server) -> Page {
    let (load, truth) = (server.batch.load(), server.truth());
    let totals = &truth.lifetime;
    let (reused, missed) = reused_and_missed_blocks(totals);
    let mut page = Page::new("trtllm_", vec![r#"engine_type="pytorch""#.to_owned(), model_label(server)]);
    page.gauge("num_requests_running", load.running.into());
    page.gauge("num_requests_waiting", load.waiting as f64);
    page.gauge("num_paused_requests", 0.0);
    page.gauge("max_num_active_requests", server.config.slots.into());
    page.gauge("kv_cache_utilization", load.kv_use());
    page.gauge("kv_cache_hit_rate", ratio(reused, reused + missed));
    page.counter("kv_cache_reused_blocks", reused);
    page.counter("kv_cache_missed_blocks", missed);
    page.counter("prompt_tokens", totals.prompt_tokens);
    page.counter("prompt_cached_tokens", totals.cached_tokens);
    page.counter("generation_tokens", totals.output_tokens);
    if totals.drafts.steps > 0 {
        page.counter("spec_decode_num_draft_tokens", totals.drafts.drafted);
        page.counter("spec_decode_num_accepted_tokens", totals.drafts.accepted);
        page.gauge(
            "spec_decode_acceptance_length",
            acceptance_length(&server.iterations().drafts_of_latest(1)),
        );
    }
    // A second family counts the same tokens again, by finished request. Its zeros are left out.
    let finished = &truth.finished_drafts;
    let drafted = vec![finished.steps; finished.accepted_per_position.len()];
    let accepted: Vec<_> =
        finished.accepted_per_position.iter().copied().take_while(|&count| count > 0).collect();
    page.counters("spec_decode_drafted_tokens", "token_position", &drafted);
    page.counters("spec_decode_accepted_tokens", "token_position", &accepted);
    page
}

/// Reading these records consumes them.
fn trtllm_iterations(server: &Server) -> Value {
    let (reused, missed) = reused_and_missed_blocks(&server.truth().lifetime);
    let records = server.iterations().drain().into_iter().map(|iteration| {
        let drafts = &iteration.drafts;
        json!({
            "iter": iteration.number,
            "iterLatencyMS": SLICE.as_secs_f64() * 1e3,
            "numActiveRequests": iteration.load.running,
            "numQueuedRequests": iteration.load.waiting,
            "maxNumActiveRequests": server.config.slots,
            "kvCacheStats": {
                "usedNumBlocks": iteration.load.kv_blocks,
                "maxNumBlocks": CAPACITY_BLOCKS,
                "tokensPerBlock": BLOCK_TOKENS,
                "reusedBlocks": reused,
                "missedBlocks": missed,
                "cacheHitRate": ratio(reused, reused + missed),
            },
            "inflightBatchingStats": {"numScheduledRequests": iteration.load.running, "numPausedRequests": 0},
            "specDecodingStats": (drafts.steps > 0).then(|| json!({
                "numDraftTokens": drafts.drafted,
                "numAcceptedTokens": drafts.accepted,
                "numRequestsWithDraftTokens": drafts.steps,
                "acceptanceLength": acceptance_length(drafts),
            })),
        })
    });
    records.collect()
}

fn reused_and_missed_blocks(totals: &Totals) -> (u64, u64) {
    let block = u64::from(BLOCK_TOKENS);
    (totals.cached_tokens / block, (totals.prompt_tokens - totals.cached_tokens).div_ceil(block))
}

fn acceptance_length(drafts: &Drafts) -> f64 {
    ratio(drafts.steps + drafts.accepted, drafts.steps)
}

/// Engines report 0 for a share of nothing.
fn ratio(part: u64, whole: u64) -> f64 {
    if whole == 0 { 0.0 } else { part as f64 / whole as f64 }
}

fn model_label(server: &Server) -> String {
    let name = server.config.model.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    format!(r#"model_name="{name}""#)
}

/// As C++ streams print, which blurs counters above a million.
fn six_digits(value: f64) -> String {
    if value < 1e6 { value.to_string() } else { scientific(&format!("{value:.5e}")) }
}

/// Turns Rust's `1.5e9` into `1.5e+09`.
fn scientific(number: &str) -> String {
    let (mantissa, exponent) = number.split_once('e').unwrap_or((number, "0"));
    format!("{mantissa}e+{exponent:0>2}")
}

/// Prometheus text.
struct Page {
    text: String,
    prefix: &'static str,
    labels: Vec<String>,
    format: fn(f64) -> String,
    /// If set, each counter gets a `_created` twin that holds this time.
    created: Option<f64>,
}

impl Page {
    fn new(prefix: &'static str, labels: Vec<String>) -> Self {
        Self { text: String::new(), prefix, labels, format: |value| format!("{value:?}"), created: None }
    }

    fn gauge(&mut self, name: &str, value: f64) {
        self.family(name, "gauge", &[(None, (self.format)(value))]);
    }

    fn counter(&mut self, name: &str, value: u64) {
        self.counter_family(name, vec![(None, (self.format)(value as f64))]);
    }

    /// A counter for each value, with its index under `label`.
    fn counters(&mut self, name: &str, label: &str, values: &[u64]) {
        let samples = values.iter().enumerate();
        let samples = samples
            .map(|(index, &value)| (Some(format!(r#"{label}="{index}""#)), (self.format)(value as f64)));
        self.counter_family(name, samples.collect());
    }

    fn draft_counters(&mut self, drafts: &Drafts) {
        self.counter("spec_decode_num_drafts", drafts.steps);
        self.counter("spec_decode_num_draft_tokens", drafts.drafted);
        self.counter("spec_decode_num_accepted_tokens", drafts.accepted);
    }

    fn counter_family(&mut self, name: &str, mut samples: Vec<(Option<String>, String)>) {
        self.family(&format!("{name}_total"), "counter", &samples);
        if let Some(created) = self.created {
            samples.iter_mut().for_each(|(_, value)| *value = scientific(&format!("{created:e}")));
            self.family(&format!("{name}_created"), "gauge", &samples);
        }
    }

    /// Each sample is a label of its own, if it has one, and its value.
    fn family(&mut self, name: &str, kind: &str, samples: &[(Option<String>, String)]) {
        let prefix = self.prefix;
        if !samples.is_empty() {
            let _ = writeln!(self.text, "# HELP {prefix}{name} Simulated.\n# TYPE {prefix}{name} {kind}");
        }
        for (label, value) in samples {
            let labels: Vec<_> = self.labels.iter().chain(label).map(String::as_str).collect();
            let labels = if labels.is_empty() { String::new() } else { format!("{{{}}}", labels.join(",")) };
            let _ = writeln!(self.text, "{prefix}{name}{labels} {value}");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn llama_server_rounds_large_counters() {
        assert_eq!([999_999.0, 1_234_567.0].map(six_digits), ["999999", "1.23457e+06"]);
    }
}
