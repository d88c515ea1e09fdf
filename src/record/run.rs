//! `plan.json`: what was planned, against what, and from where.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::dataset::Skipped;
use crate::plan::Plan;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct RunInfo {
    pub format_version: u32,
    pub tool: Tool,
    /// RFC 3339, in UTC.
    pub started: String,
    pub label: String,
    pub meta: BTreeMap<String, String>,
    pub plan: Plan,
    pub server: ServerInfo,
    /// The prompts' file, or the text that synthetic prompts are cut from.
    pub dataset: DatasetInfo,
    pub tokenizer: Option<TokenizerInfo>,
    pub metrics: Vec<MetricsSource>,
    pub host: Host,
    /// The body of the first request, with a long prompt shortened.
    pub example_request: Value,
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
    /// The length of the short pre-flight prompt, which bounds that of the chat template.
    pub preflight_input_tokens: Option<u64>,
}

impl ServerInfo {
    pub fn serves_gpt_oss(&self) -> bool {
        std::iter::once(&self.model)
            .chain(&self.model_root)
            .any(|name| name.to_lowercase().replace(['-', '_'], "").contains("gptoss"))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct DatasetInfo {
    pub name: String,
    pub layout: String,
    /// Of the file as stored. Absent for a pipe, and in `plan.json` for a file that is hashed later.
    pub sha256: Option<String>,
    /// How many prompts were taken from it; absent for synthetic prompts, which never run out.
    pub prompts: Option<u64>,
    /// The rows that `skipped` is out of. Reading stops once there are enough prompts.
    pub rows_read: Option<u64>,
    pub read_to_end: Option<bool>,
    pub skipped: Vec<Skipped>,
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

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Host {
    pub name: Option<String>,
    pub os: String,
    pub arch: String,
    pub cpu: Option<String>,
    /// The cores that this process may use.
    pub cores: Option<usize>,
}

impl Host {
    pub fn this() -> Self {
        let cpu_info = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let cpu = cpu_info.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
        Self {
            name: gethostname::gethostname().into_string().ok(),
            os: std::env::consts::OS.to_owned(),
            arch: std::env::consts::ARCH.to_owned(),
            cpu: cpu.map(|(_, name)| name.trim().to_owned()),
            cores: std::thread::available_parallelism().ok().map(usize::from),
        }
    }
}
