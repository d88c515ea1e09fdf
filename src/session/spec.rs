//! All that a run needs to know, checked and with its defaults filled in.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::client::{Access, AccessOptions};
use crate::driver::shard_sync::ShardOptions;
use crate::launch::LaunchOptions;
use crate::model::plan::{Plan, PointTemplate, Shard};
use crate::model::record::RunInfo;
use crate::model::settings::Settings;
use crate::server::ServerOptions;
use crate::telemetry::TelemetryOptions;
use crate::workload::PromptOptions;

/// Only `plan`, `settings`, `label`, `meta` and `notes` are stored. The rest holds secrets, or paths of this machine.
pub(crate) struct RunSpec {
    /// The plan of the whole run, even if this process is one shard of it.
    pub plan: Plan,
    pub settings: Settings,
    pub label: Option<String>,
    pub meta: BTreeMap<String, String>,
    pub notes: Option<String>,
    pub point_template: PointTemplate,

    /// One for each replica. Empty for a simulated run, whose server does not exist yet.
    pub accesses: Vec<Access>,
    pub access_options: AccessOptions,
    pub server: ServerOptions,
    pub launch: Option<LaunchOptions>,
    pub prompts: PromptOptions,
    pub telemetry: TelemetryOptions,
    pub sharding: Option<ShardOptions>,

    pub dry_run: bool,
    pub out: Option<PathBuf>,
    pub resume: Option<PathBuf>,
    /// The stored run that `--profile` repeats.
    pub repeated_run: Option<RunInfo>,
    /// The short run that a soak is compared with.
    pub baseline: Option<PathBuf>,
    pub on_alert: Option<String>,
}

impl RunSpec {
    pub fn shard(&self) -> Option<Shard> {
        self.sharding.as_ref().map(|sharding| sharding.shard)
    }
}
