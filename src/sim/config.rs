//! The simulator's settings, and their presets.

use std::time::Duration;

use rand::{Rng, RngExt};

use super::{Dialect, HarmonyCase, InjectedFault, ServerLog, Speculation};

/// Presets inject no fault into this many first requests, so that a client's pre-flight checks pass.
const PREFLIGHT_REQUESTS: u64 = 4;

#[derive(Clone, Debug)]
pub(crate) struct Config {
    pub(crate) engine: Dialect,
    pub(crate) model: String,
    /// Tokens that a prompt and its reply may hold together.
    pub(crate) context: u32,
    pub(crate) api_key: Option<String>,
    /// How long after starting the server answers 503, as if it were loading a model.
    pub(crate) loading: Duration,
    pub(crate) seed: u64,
    /// Whether the engine's metrics are turned on.
    pub(crate) metrics: bool,
    /// Whether TensorRT-LLM serves Prometheus text in place of its JSON iteration records.
    pub(crate) trtllm_prometheus: bool,
    /// How long TensorRT-LLM's `/metrics` blocks the whole server when it has no records to give.
    pub(crate) metrics_stall: Duration,
    pub(crate) log: ServerLog,

    /// How many requests run at once. The rest queue.
    pub(crate) slots: u32,
    /// The fixed part of the prefill time.
    pub(crate) prefill_ms: f64,
    /// Each request's prefill takes up to this much longer, drawn uniformly.
    pub(crate) prefill_jitter_ms: f64,
    /// Zero makes the prompt's length cost nothing.
    pub(crate) prefill_tokens_per_s: f64,
    /// The fixed part of a decode step.
    pub(crate) step_ms: f64,
    /// What each running request adds to a decode step.
    pub(crate) step_ms_per_request: f64,
    pub(crate) slide: Option<Slowdown>,
    pub(crate) prefix_cache: bool,
    /// The most tokens that the prefix cache holds.
    pub(crate) cache_tokens: u32,
    /// Whether `cache_salt` and `cache_prompt` work in the dialects that have them.
    pub(crate) cache_switch: bool,
    pub(crate) speculation: Speculation,

    /// The answer's length if no limit cuts it short. By default a hash of the prompt decides it.
    pub(crate) reply_tokens: Option<u32>,
    pub(crate) reasoning_tokens: u32,
    /// The share of prompts that get a tool call when the model is free to choose.
    pub(crate) tool_call_share: f64,
    /// Tokens in each chunk after the first.
    pub(crate) stream_interval: u32,
    /// If false, usage is never sent.
    pub(crate) usage: bool,
    /// Whether usage says how many prompt tokens were cached, in the dialects that can.
    pub(crate) cache_report: bool,
    /// The length of an embedding, unless the request asks for less.
    pub(crate) dimensions: u32,

    /// Each kind with its share of the requests. Those that can strike one request add up to 1 at most.
    pub(crate) faults: Vec<(InjectedFault, f64)>,
    /// What the fault `harmony` does to a gpt-oss reply. If empty, anything that the Harmony library rejects.
    pub(crate) harmony_cases: Vec<HarmonyCase>,
    /// This many first requests get no fault.
    pub(crate) faults_after: u64,
    /// A request gets a fault only while at least this many others are running.
    pub(crate) faults_from_load: u32,
    /// New connections are reset while this many are open.
    pub(crate) max_connections: Option<u32>,
}

impl Default for Config {
    /// Like a small model on a GPU.
    fn default() -> Self {
        Self {
            engine: Dialect::Vllm,
            model: "sim".to_owned(),
            context: 262_144,
            api_key: None,
            loading: Duration::ZERO,
            seed: 0,
            metrics: true,
            trtllm_prometheus: false,
            metrics_stall: Duration::from_secs(2),
            log: ServerLog::default(),
            slots: 64,
            prefill_ms: 10.0,
            prefill_jitter_ms: 0.0,
            prefill_tokens_per_s: 40_000.0,
            step_ms: 5.0,
            step_ms_per_request: 0.06,
            slide: None,
            prefix_cache: true,
            // Enough for 64 sessions of 128,000 tokens.
            cache_tokens: 10_000_000,
            cache_switch: true,
            speculation: Speculation::default(),
            reply_tokens: None,
            reasoning_tokens: 0,
            tool_call_share: 0.8,
            stream_interval: 1,
            usage: true,
            cache_report: true,
            dimensions: 384,
            faults: Vec::new(),
            harmony_cases: Vec::new(),
            faults_after: 0,
            faults_from_load: 0,
            max_connections: None,
        }
    }
}

impl Config {
    pub(crate) fn preset(name: &str) -> Option<Self> {
        presets().into_iter().find(|(known, _)| *known == name).map(|(_, config)| config)
    }

    /// Whether chat replies are in gpt-oss's Harmony format.
    pub(crate) fn serves_harmony(&self) -> bool {
        self.engine.parses_harmony() && self.model.to_lowercase().replace(['-', '_'], "").contains("gptoss")
    }

    pub(super) fn prefill_time(&self, uncached_tokens: u32) -> Duration {
        let prompt_s = if self.prefill_tokens_per_s > 0.0 {
            f64::from(uncached_tokens) / self.prefill_tokens_per_s
        } else {
            0.0
        };
        Duration::from_secs_f64(self.prefill_ms / 1e3 + prompt_s)
    }

    /// Without jitter it draws no number.
    pub(super) fn prefill_jitter(&self, rng: &mut impl Rng) -> Duration {
        if self.prefill_jitter_ms == 0.0 {
            return Duration::ZERO;
        }
        Duration::from_secs_f64(rng.random::<f64>() * self.prefill_jitter_ms / 1e3)
    }

    pub(super) fn step_time(&self, running: u32) -> Duration {
        Duration::from_secs_f64((self.step_ms + self.step_ms_per_request * f64::from(running)) / 1e3)
    }
}

/// A gradual slowdown: decoding loses `share` of its speed, linearly from `from_s` to `to_s` seconds after
/// the server's first decode step.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Slowdown {
    pub(crate) share: f64,
    pub(crate) from_s: f64,
    pub(crate) to_s: f64,
}

impl Slowdown {
    /// The decoding speed as a share of the full speed.
    pub(super) fn relative_speed(self, since_first_step: Duration) -> f64 {
        let progress = (since_first_step.as_secs_f64() - self.from_s) / (self.to_s - self.from_s).max(1e-6);
        1.0 - self.share * progress.clamp(0.0, 1.0)
    }
}

pub(crate) fn preset_names() -> Vec<&'static str> {
    presets().into_iter().map(|(name, _)| name).collect()
}

fn presets() -> Vec<(&'static str, Config)> {
    vec![
        ("default", Config::default()),
        ("instant", instant()),
        ("reasoning", Config { reasoning_tokens: 64, ..Config::default() }),
        ("flaky", flaky()),
        ("speculative", speculative()),
        ("weak-draft", weak_draft()),
        ("corrupt-json", corrupt_json()),
        ("few-slots", Config { slots: 4, ..Config::default() }),
        ("coarse-stream", Config { stream_interval: 20, ..Config::default() }),
        ("warm-cache", Config { cache_switch: false, ..Config::default() }),
        ("small-cache", Config { cache_tokens: 32_768, prefill_tokens_per_s: 10_000.0, ..Config::default() }),
    ]
}

fn instant() -> Config {
    Config {
        slots: 1_000_000,
        prefill_ms: 0.0,
        prefill_tokens_per_s: 0.0,
        step_ms: 0.0,
        step_ms_per_request: 0.0,
        metrics_stall: Duration::ZERO,
        ..Config::default()
    }
}

/// Injects only faults that end a request at once, so that a short run stays short.
fn flaky() -> Config {
    let kinds = [
        InjectedFault::Reset,
        InjectedFault::Truncated,
        InjectedFault::RateLimited,
        InjectedFault::Http5xx,
        InjectedFault::StreamError,
    ];
    Config {
        faults: kinds.map(|kind| (kind, 0.02)).to_vec(),
        faults_after: PREFLIGHT_REQUESTS,
        ..Config::default()
    }
}

/// Drafting makes each step slower, but enough tokens are accepted for a net gain.
fn speculative() -> Config {
    Config {
        step_ms: 7.0,
        speculation: Speculation { acceptance: vec![0.8, 0.6, 0.45], ..Speculation::default() },
        ..Config::default()
    }
}

/// Speculation that breaks constrained decoding, from eight running requests on.
fn corrupt_json() -> Config {
    Config {
        faults: vec![(InjectedFault::BadJson, 0.75), (InjectedFault::BadToolJson, 0.75)],
        faults_from_load: 7,
        ..speculative()
    }
}

/// Speculation that barely gains for a single request, and loses throughput under load.
fn weak_draft() -> Config {
    Config {
        model: "openai/gpt-oss-20b".to_owned(),
        reasoning_tokens: 64,
        speculation: Speculation {
            acceptance: vec![0.35, 0.12, 0.04],
            load_penalty: 0.1,
            ..Speculation::default()
        },
        faults: vec![
            (InjectedFault::Harmony, 0.05),
            (InjectedFault::LeakedTokens, 0.02),
            (InjectedFault::Degenerate, 0.02),
        ],
        faults_after: PREFLIGHT_REQUESTS,
        ..speculative()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prefill_grows_with_the_prompt_and_a_step_with_the_batch() {
        let config = Config {
            prefill_ms: 250.0,
            prefill_tokens_per_s: 1000.0,
            step_ms: 125.0,
            step_ms_per_request: 62.5,
            ..Config::default()
        };
        assert_eq!(config.prefill_time(500), Duration::from_millis(750));
        assert_eq!(config.step_time(6), Duration::from_millis(500));
    }

    #[test]
    fn the_instant_preset_takes_no_time() {
        let config = Config::preset("instant").unwrap();
        assert_eq!(config.prefill_time(100_000), Duration::ZERO);
        assert_eq!(config.step_time(1000), Duration::ZERO);
    }
}
