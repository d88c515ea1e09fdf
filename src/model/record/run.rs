//! `plan.json`: what was planned, against what, and from where.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Checkout, CiJob, DatasetInfo, Enforcement, Gpu, Host};
use crate::base::json::is_default;
use crate::model::plan::{GeneratedImages, Plan, Shard};
use crate::model::settings::Settings;

pub(super) const MAX_NAME_BYTES: usize = 1024;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct RunInfo {
    pub format_version: u32,
    pub tool: Tool,
    /// RFC 3339, in UTC.
    pub started: String,
    pub label: String,
    pub meta: BTreeMap<String, String>,
    /// The text of `--notes`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub notes: Option<String>,
    /// The flags that were given, typed or in a profile.
    #[serde(default)]
    pub settings: Settings,
    pub plan: Plan,
    pub server: ServerInfo,
    /// Present if `--serve` started the server.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub launch: Option<Launch>,
    /// The prompts' file, or the text that synthetic prompts are cut from.
    pub dataset: DatasetInfo,
    pub tokenizer: Option<TokenizerInfo>,
    pub metrics: Vec<MetricsSource>,
    pub host: Host,
    pub checkout: Option<Checkout>,
    pub ci: Option<CiJob>,
    /// The body of the first request, with a long prompt shortened.
    pub example_request: Value,
    /// From the events, and so never in `plan.json`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub resumed: Vec<Resumed>,
    /// The shards that it was merged from, if any.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shards: Vec<MergedShard>,
}

/// One start of a server. Its commands are a record, and are never run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Launch {
    pub command: String,
    pub stop: Option<String>,
    /// Until it had answered a generation.
    pub startup_s: f64,
    /// Of the command's processes, if one of them holds the server's port.
    pub idle_process_memory_bytes: Option<u64>,
    /// What this machine's GPUs gained while it started.
    pub idle_gpu_memory_bytes: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct MergedShard {
    #[serde(flatten)]
    pub shard: Shard,
    pub host: Option<String>,
    /// Of the shard's own archive, if that was sealed.
    pub sha256: Option<String>,
    /// When it began each point, on the merged clock.
    pub started_us: BTreeMap<String, u64>,
}

impl RunInfo {
    /// Absent for a server that the run started itself, whose port says nothing.
    pub fn address(&self) -> Option<&str> {
        (self.launch.is_none() && self.plan.simulate.is_none()).then_some(self.plan.base_url.as_str())
    }

    pub fn is_anonymous(&self) -> bool {
        self.settings.contains_key("anonymous")
    }

    /// The limits that readers rely on. Names are bounded because every row of an export repeats them.
    pub fn check_stored(&self) -> Result<(), String> {
        let Self { label, started, server, plan, .. } = self;
        let mut names = [label, started, &server.model, &server.engine]
            .into_iter()
            .chain(plan.points.iter().map(|point| &point.id));
        if names.any(|name| name.len() > MAX_NAME_BYTES) {
            return Err(format!("a name is past the limit of {MAX_NAME_BYTES} bytes"));
        }
        plan.check_stored()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Tool {
    pub version: String,
    pub git_sha: Option<String>,
}

impl Tool {
    pub fn this() -> Self {
        Self {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            git_sha: option_env!("BENCH_SERVING_GIT_SHA").map(str::to_owned),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ServerInfo {
    pub engine: String,
    pub version: Option<String>,
    /// Whether it is this project's simulator, in this process or another.
    pub simulated: bool,
    pub model: String,
    /// The weights behind a served name, where the server tells.
    pub model_root: Option<String>,
    pub context_length: Option<u64>,
    pub slots: Option<u64>,
    /// The GPUs that it uses, if it is on this machine or has an exporter.
    #[serde(default)]
    pub gpus: Vec<Gpu>,
    /// The indices of GPUs that may be its own too, and that the client's `CUDA_VISIBLE_DEVICES` left out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub excluded_gpus: Vec<u32>,
    /// The length of the short pre-flight prompt, which bounds that of the chat template.
    pub preflight_input_tokens: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub smoke: Option<Smoke>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub overhead: Option<Overhead>,
    #[serde(default, skip_serializing_if = "Enforcement::is_empty")]
    pub enforces: Enforcement,
    /// Of the pre-flight request's embedding.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dimensions: Option<u32>,
    /// Whether its usage has a rerank query once, and not with each document.
    #[serde(default, skip_serializing_if = "is_default")]
    pub counts_query_once: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image_tokens: Option<ImageTokens>,
}

/// What images added to the count of the pre-flight prompt.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ImageTokens {
    /// The least and the most for each image, among the sampled requests.
    pub per_image: [f64; 2],
    /// With several generated images in a request, what one added alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub alone: Option<f64>,
}

impl ImageTokens {
    /// Whether a request's images added nothing, or several no more than one.
    pub fn shows_dropped_images(self, generated: Option<GeneratedImages>) -> bool {
        let count = generated.map_or(1, |images| images.count);
        (self.per_image[1] * f64::from(count)).round() <= self.alone.unwrap_or(0.0)
    }

    /// Absent where the samples disagree, since they then say little about the mean.
    pub fn of_any_image(self) -> Option<f64> {
        // A template's separator makes one image of two a little cheaper than one alone.
        const MAX_SPREAD: f64 = 1.05;
        let [least, most] = self.per_image;
        (most <= least * MAX_SPREAD).then_some(least.midpoint(most))
    }
}

impl ServerInfo {
    /// What the images of `--images` add to each prompt. Zero without any, or if the server did not tell.
    pub fn generated_image_tokens(&self, plan: &Plan) -> u32 {
        let both = plan.workload_options.images.zip(self.image_tokens);
        both.map_or(0, |(images, added)| (f64::from(images.count) * added.per_image[0]).round() as u32)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Smoke {
    pub asked: u32,
    pub right: u32,
}

/// The least TTFT of a tiny prompt on an idle server, and its tokens that were not cached.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Overhead {
    pub ttft_ms: f64,
    pub input_tokens: Option<u64>,
}

impl ServerInfo {
    pub fn serves_gpt_oss(&self) -> bool {
        std::iter::once(&self.model)
            .chain(&self.model_root)
            .any(|name| name.to_lowercase().replace(['-', '_'], "").contains("gptoss"))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct TokenizerInfo {
    /// `flag`, `server`, `embedded` or `usage`.
    pub source: String,
    pub name: Option<String>,
    pub sha256: Option<String>,
    /// By input length: the tokens that the server adds to a prompt, which were left out of it.
    #[serde(default)]
    pub added_tokens: BTreeMap<u32, i64>,
}

/// A metrics endpoint, as it was found before any load.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct MetricsSource {
    /// Without credentials.
    pub url: String,
    pub error: Option<String>,
}

impl MetricsSource {
    pub const NO_KNOWN_SERIES: &str = "it has no series that is known here";

    /// Whether a server without any metrics could have caused this error. Gateways refuse unknown routes in many ways.
    pub fn may_have_no_page(error: &str) -> bool {
        let status = error.strip_prefix("HTTP ").and_then(|status| status.parse::<u16>().ok());
        matches!(status, Some(300..=407 | 501)) || error == Self::NO_KNOWN_SERIES
    }
}

/// A later start of the process, which went on with the same plan.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Resumed {
    /// RFC 3339, in UTC.
    pub at: String,
    pub tool: Tool,
    pub host: Option<String>,
    pub base_url: String,
    /// The first of the points that were left to measure.
    pub from_point: String,
}
