//! Each engine's metrics, under its names and with its quirks.

mod prometheus;
#[cfg(test)]
mod tests;

use axum::response::Response;
use serde_json::{Value, json};

use super::Dialect::{Generic, LlamaServer, Ollama, Openai, Sglang, Tei, Trtllm, Vllm};
use super::api_error::{ApiError, ApiErrorKind};
use super::cache::{BLOCK_TOKENS, CAPACITY_BLOCKS};
use super::iterations::ITERATION_TIME;
use super::json::json_response;
use super::speculation::DraftTally;
use super::state::SimState;
use super::truth::TruthTotals;

use prometheus::PrometheusWriter;

/// SGLang's speculation gauges cover this many iterations.
const SGLANG_LOG_INTERVAL: usize = 40;

pub(super) async fn get(state: &SimState, path: &str) -> Result<Response, ApiError> {
    let config = &state.config;
    match (config.engine, path) {
        (Vllm, "/metrics") if config.metrics => Ok(vllm(state).into_response()),
        (Sglang, "/metrics") if config.metrics => Ok(sglang(state).into_response()),
        (LlamaServer, "/metrics") if config.metrics => Ok(llama_server(state).into_response()),
        (LlamaServer, "/metrics") => {
            let message = "This server does not support metrics endpoint. Start it with `--metrics`";
            Err(ApiErrorKind::Unsupported.with_message(message))
        }
        (Tei, "/metrics") if config.metrics => Ok(tei(state).into_response()),
        (Trtllm, "/metrics") => Ok(json_response(trtllm_records(state).await)),
        (Trtllm, "/prometheus/metrics") if config.metrics && config.trtllm_prometheus => {
            Ok(trtllm_prometheus(state).into_response())
        }
        (Vllm | Trtllm | LlamaServer | Sglang | Ollama | Openai | Generic | Tei, _) => {
            Err(ApiError::unknown_route())
        }
    }
}

fn vllm(state: &SimState) -> PrometheusWriter {
    let load = state.batch.load();
    let truth = state.truth();
    let totals = &truth.lifetime;
    let mut page = PrometheusWriter::new("vllm:", vec![r#"engine="0""#.to_owned(), model_label(state)]);
    page.created_unix_s = Some(state.started_unix.as_secs_f64());
    let positions = state.config.speculation.draft_length();
    if positions > 0 {
        let mut accepted = totals.drafts.accepted_per_position.clone();
        accepted.resize(positions, 0);
        write_draft_counters(&mut page, &totals.drafts);
        page.indexed_counters("spec_decode_num_accepted_tokens_per_pos", "position", &accepted);
    }
    page.gauge("num_requests_running", load.running.into());
    page.gauge("num_requests_waiting", load.waiting as f64);
    page.gauge("kv_cache_usage_perc", load.kv_cache_usage());
    let queried_tokens = totals.prompt_tokens - totals.pooled_tokens;
    page.counter("prefix_cache_queries", if state.config.prefix_cache { queried_tokens } else { 0 });
    page.counter("prefix_cache_hits", totals.cached_tokens);
    page.counter("num_preemptions", 0);
    page.counter("prompt_tokens", totals.prompt_tokens);
    page.counter("prompt_tokens_cached", totals.cached_tokens);
    page.counter("generation_tokens", totals.output_tokens);
    page
}

fn llama_server(state: &SimState) -> PrometheusWriter {
    let load = state.batch.load();
    let truth = state.truth();
    let totals = &truth.lifetime;
    let mut page = PrometheusWriter::new("llamacpp:", Vec::new());
    page.format_value = prometheus::six_significant_digits;
    // Unlike `usage.prompt_tokens` in its responses, this counter leaves out cached tokens and embeddings.
    page.counter("prompt_tokens", totals.prompt_tokens - totals.cached_tokens - totals.pooled_tokens);
    page.counter("prompt_tokens_cached", totals.cached_tokens);
    page.counter("tokens_predicted", totals.output_tokens);
    page.gauge("requests_processing", load.running.into());
    page.gauge("requests_deferred", load.waiting as f64);
    if state.config.speculation.draft_length() > 0 {
        let drafts = &truth.finished_drafts;
        write_draft_counters(&mut page, drafts);
        page.indexed_counters(
            "spec_decode_num_accepted_tokens_per_pos",
            "position",
            &drafts.accepted_per_position,
        );
    }
    page
}

fn sglang(state: &SimState) -> PrometheusWriter {
    let load = state.batch.load();
    let truth = state.truth();
    let totals = &truth.lifetime;
    let mut page = PrometheusWriter::new("sglang:", vec![model_label(state)]);
    page.gauge("num_running_reqs", load.running.into());
    page.gauge("num_queue_reqs", load.waiting as f64);
    page.gauge("token_usage", load.kv_cache_usage());
    page.gauge("cache_hit_rate", ratio(totals.cached_tokens, totals.prompt_tokens));
    page.counter("num_retracted_requests", 0);
    page.counter("prompt_tokens", totals.prompt_tokens);
    page.counter("cached_tokens", totals.cached_tokens);
    page.counter("generation_tokens", totals.output_tokens);
    // Without speculation these gauges are there all the same, and read 0.
    let latest = state.iterations().drafts_of_latest(SGLANG_LOG_INTERVAL);
    page.gauge("spec_accept_length", acceptance_length(&latest));
    page.gauge("spec_accept_rate", ratio(latest.accepted, latest.drafted));
    let positions = state.config.speculation.draft_length();
    if positions > 0 {
        page.gauge("spec_num_steps", positions as f64);
        page.gauge("spec_num_draft_tokens", positions as f64 + 1.0);
        page.counter("spec_verify_calls", totals.drafts.steps);
    }
    page
}

fn tei(state: &SimState) -> PrometheusWriter {
    let mut page = PrometheusWriter::new("te_", Vec::new());
    page.format_value = |value| value.to_string();
    page.gauge("queue_size", state.batch.load().waiting as f64);
    page
}

fn trtllm_prometheus(state: &SimState) -> PrometheusWriter {
    let load = state.batch.load();
    let truth = state.truth();
    let totals = &truth.lifetime;
    let (reused, missed) = reused_and_missed_blocks(totals);
    let mut page =
        PrometheusWriter::new("trtllm_", vec![r#"engine_type="pytorch""#.to_owned(), model_label(state)]);
    page.gauge("num_requests_running", load.running.into());
    page.gauge("num_requests_waiting", load.waiting as f64);
    page.gauge("num_paused_requests", 0.0);
    page.gauge("max_num_active_requests", state.config.slots.into());
    page.gauge("kv_cache_utilization", load.kv_cache_usage());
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
            acceptance_length(&state.iterations().drafts_of_latest(1)),
        );
    }
    // These two counters count the same tokens again, by draft position and only once a request has ended.
    // Positions at which nothing was accepted are left out.
    let finished = &truth.finished_drafts;
    let drafted = vec![finished.steps; finished.accepted_per_position.len()];
    let accepted: Vec<_> =
        finished.accepted_per_position.iter().copied().take_while(|&count| count > 0).collect();
    page.indexed_counters("spec_decode_drafted_tokens", "token_position", &drafted);
    page.indexed_counters("spec_decode_accepted_tokens", "token_position", &accepted);
    page
}

/// With no records, TensorRT-LLM waits for one in a blocking call: in vain if statistics are off or it is idle.
async fn trtllm_records(state: &SimState) -> Value {
    let config = &state.config;
    // Its Prometheus exporter drains the same records, leaving none for this route.
    let has_records = config.metrics && !config.trtllm_prometheus && !state.iterations().is_empty();
    if has_records {
        return trtllm_iterations(state);
    }
    if !config.metrics || state.batch.running() == 0 {
        state.truth().update_totals(|totals| totals.metrics_stalls += 1);
        // One thread serves every connection, so this holds up all streams, as it does on its event loop.
        std::thread::sleep(config.metrics_stall);
        // Then it waits as long again on its own empty queue, which holds up nothing else.
        tokio::time::sleep(config.metrics_stall).await;
    }
    json!([])
}

/// TensorRT-LLM's JSON record of each iteration. Reading the records consumes them.
fn trtllm_iterations(state: &SimState) -> Value {
    let (reused, missed) = reused_and_missed_blocks(&state.truth().lifetime);
    let records = state.iterations().drain().into_iter().map(|iteration| {
        let drafts = &iteration.drafts;
        json!({
            "iter": iteration.number,
            "iterLatencyMS": ITERATION_TIME.as_secs_f64() * 1e3,
            "numActiveRequests": iteration.load.running,
            "numQueuedRequests": iteration.load.waiting,
            "maxNumActiveRequests": state.config.slots,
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

/// The speculation counters that vLLM and llama-server name alike.
fn write_draft_counters(page: &mut PrometheusWriter, drafts: &DraftTally) {
    page.counter("spec_decode_num_drafts", drafts.steps);
    page.counter("spec_decode_num_draft_tokens", drafts.drafted);
    page.counter("spec_decode_num_accepted_tokens", drafts.accepted);
}

fn reused_and_missed_blocks(totals: &TruthTotals) -> (u64, u64) {
    let block_tokens = u64::from(BLOCK_TOKENS);
    let reused = totals.cached_tokens / block_tokens;
    let missed = (totals.prompt_tokens - totals.cached_tokens).div_ceil(block_tokens);
    (reused, missed)
}

/// The mean tokens that a speculative step yields, its bonus token included.
fn acceptance_length(drafts: &DraftTally) -> f64 {
    ratio(drafts.steps + drafts.accepted, drafts.steps)
}

/// 0 if `whole` is 0, which is what the engines report.
fn ratio(part: u64, whole: u64) -> f64 {
    if whole == 0 { 0.0 } else { part as f64 / whole as f64 }
}

fn model_label(state: &SimState) -> String {
    let name = state.config.model.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    format!(r#"model_name="{name}""#)
}
