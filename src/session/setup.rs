//! Everything that is done before any load is sent.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::ValueEnum;
use serde_json::{Value, json};

use super::{RunSpec, baseline, code_grading, file_limit, provenance, sanitize};
use crate::analysis::setup::{Difference, differences};
use crate::analysis::{MIN_JUDGED_WINDOWS, Summary};
use crate::archive;
use crate::base::clock::Clock;
use crate::base::error::{Error, Result};
use crate::base::interrupt::Interrupt;
use crate::base::notes::Notes;
use crate::base::{digest, urls};
use crate::client::{Access, Connector};
use crate::dataset::tokenizer::LocalTokenizer;
use crate::driver::shard_sync::ShardSync;
use crate::launch::{LaunchedServer, ReadinessCheck};
use crate::model::plan::{Goal, Plan, SaveText};
use crate::model::record::{DatasetInfo, FORMAT_VERSION, Phase, RunInfo, ServerInfo, Tool};
use crate::protocol::replace_images_by_hashes;
use crate::render::preview::DryRun;
use crate::sandbox::Sandbox;
use crate::server::{ControlClient, Server};
use crate::sim::{self, Simulator};
use crate::telemetry::TelemetrySources;
use crate::workload::{Inputs, Prepared, Prompts, RequestKey};

/// A larger dataset is hashed after the last point, so that the first need not wait for it.
const MAX_BYTES_HASHED_FIRST: u64 = 32 << 20;

pub(super) struct Setup {
    pub run: RunInfo,
    pub spec: RunSpec,
    /// One for each replica. They are alike, so the first describes them all.
    pub servers: Vec<Server>,
    pub shard_sync: ShardSync,
    pub prompts: Arc<Prompts>,
    pub tokenizer: Option<Arc<LocalTokenizer>>,
    pub telemetry: TelemetrySources,
    /// Present if replies are graded by running them.
    pub sandbox: Option<Sandbox>,
    /// A dataset that is too large to hash before the run.
    pub dataset_to_hash: Option<PathBuf>,
    pub launched: Option<LaunchedServer>,
    /// Serves until it is dropped.
    _simulator: Option<Simulator>,
}

/// What the flags name on this machine. It is read before the server is contacted, so that a mistake fails at once.
struct LocalInputs {
    prompts: Inputs,
    sandbox: Option<Sandbox>,
    baseline: Option<Summary>,
    telemetry: TelemetrySources,
}

impl Setup {
    /// Notes and errors are redacted, since they quote the server, which may echo a secret anywhere.
    pub fn new(spec: RunSpec, interrupt: &Interrupt, notes: &mut dyn Notes) -> Result<Self> {
        let secrets = spec.access_options.secrets.clone();
        let mut redacting_notes = |text: &str| notes.note(&secrets.redact(text));
        Self::build(spec, interrupt, &mut redacting_notes)
            .map_err(|error| error.map(|message| secrets.redact(message)))
    }

    /// The steps that take `&mut` complete the plan: its nonce, a simulator's URL, the endpoint and the requests' shape.
    fn build(mut spec: RunSpec, interrupt: &Interrupt, notes: &mut dyn Notes) -> Result<Self> {
        let clock = Clock::start();
        // First, so that the other shards learn at once if this one fails in a later step.
        let mut shard_sync = join_shards(&mut spec, notes)?;
        file_limit::raise_for(&spec.plan.of_shard(spec.shard()))?;
        warn_of_short_soak(&spec, notes);
        let planned_points = spec.plan.points.clone();
        let LocalInputs { prompts, sandbox, mut baseline, mut telemetry } =
            LocalInputs::read(&mut spec, notes)?;

        let simulator = if spec.accesses.is_empty() { Some(start_simulator(&mut spec)?) } else { None };
        let launched = launch(&mut spec, clock, interrupt, notes)?;
        if launched.is_some() {
            telemetry = TelemetrySources::from_options(&spec.telemetry)?;
        }
        let mut servers = connect_to_replicas(&mut spec, clock, notes)?;
        shard_sync.rename_points(&planned_points, &spec.plan.points);
        if spec.plan.workload_options.sessions.scale_from.is_some() {
            baseline = read_baseline(&spec)?;
        }
        let mut prepared = prompts.prepare(&mut spec.plan, &spec.prompts, &servers[0], notes)?;
        if !spec.dry_run {
            servers[0].info.enforces = servers[0].enforcement(prepared.prompts.requirements(), notes)?;
            if let Some(count) = prepared.prompts.largest_batch().filter(|&count| count > 1) {
                servers[0].try_batch(count, notes)?;
            }
            servers[0].try_images(prepared.prompts.image_samples(), &spec.plan, notes)?;
            telemetry.discover(&spec.telemetry, &servers)?;
        }
        let server = &servers[0];

        let workload_hash = workload_hash(&spec, &prepared.dataset);
        shard_sync.rendezvous(&workload_hash, &|| server.control.is_out_of_time(), notes)?;
        let dataset_to_hash = hash_dataset_or_defer(&spec, &mut prepared.dataset);

        let plan = plan_of_this_process(&spec, &shard_sync);
        let mut run = describe_run(&spec, plan, server, &prepared, &telemetry, clock);
        run.launch = launched.as_ref().map(|server| server.record.clone());
        sanitize::redact_run(&mut run, &spec.access_options.secrets);
        baseline::attach(baseline.as_ref(), &mut run, &spec.access_options.secrets);
        archive::check_plan(&run)?;
        if let Some(repeated) = &spec.repeated_run {
            note_differences(repeated, &run, notes);
        }
        Ok(Self {
            run,
            spec,
            servers,
            shard_sync,
            prompts: Arc::new(prepared.prompts),
            tokenizer: prepared.tokenizer,
            telemetry,
            sandbox,
            dataset_to_hash,
            launched,
            _simulator: simulator,
        })
    }

    pub fn preview(self) -> DryRun {
        let access = &self.servers[0].control.connector.access;
        let url = access.generation_url();
        let mut request = first_request(&self.prompts, &self.run.plan);
        access.secrets.redact_json(&mut request);
        DryRun { url: access.secrets.redact_url(&urls::redacted(&url)), request, run: self.run }
    }
}

impl LocalInputs {
    fn read(spec: &mut RunSpec, notes: &mut dyn Notes) -> Result<Self> {
        let prompts = Inputs::read(&mut spec.plan, &spec.prompts, notes)?;
        let sandbox = code_grading::sandbox_for(&prompts, spec.prompts.run_code, notes)?;
        // A point that is yet to be scaled cannot be looked up.
        let is_point_known = spec.plan.workload_options.sessions.scale_from.is_none();
        let baseline = if is_point_known { read_baseline(spec)? } else { None };
        // The files and processes of a server that is yet to be launched do not exist.
        let telemetry = match spec.launch {
            Some(_) => TelemetrySources::default(),
            None => TelemetrySources::from_options(&spec.telemetry)?,
        };
        Ok(Self { prompts, sandbox, baseline, telemetry })
    }
}

fn read_baseline(spec: &RunSpec) -> Result<Option<Summary>> {
    match &spec.baseline {
        // A resumed soak has its baseline in its stored plan.
        Some(path) if spec.resume.is_none() => Ok(Some(baseline::read(path, &spec.plan.points[0])?)),
        _ => Ok(None),
    }
}

fn join_shards(spec: &mut RunSpec, notes: &mut dyn Notes) -> Result<ShardSync> {
    match &spec.sharding {
        Some(options) if !spec.dry_run => ShardSync::join(options, &mut spec.plan, notes),
        _ => Ok(ShardSync::None),
    }
}

fn warn_of_short_soak(spec: &RunSpec, notes: &mut dyn Notes) {
    let window_s = match &spec.plan.goal {
        Goal::Soak(soak) => soak.window_s,
        Goal::Sweep | Goal::Search(_) | Goal::Accuracy(_) => return,
    };
    // The plan of a resumed soak has only the time that is left.
    if spec.resume.is_some() {
        return;
    }
    if let Some(length_s) = spec.plan.max_seconds
        && length_s / window_s < (MIN_JUDGED_WINDOWS + 1) as f64
    {
        notes.note(&format!(
            "A soak of {MIN_JUDGED_WINDOWS} windows or fewer can fail, but never pass: shorten --window."
        ));
    }
}

/// Also makes the simulator the server of `spec`.
fn start_simulator(spec: &mut RunSpec) -> Result<Simulator> {
    let preset = spec.plan.simulate.as_deref().unwrap_or_default();
    let mut config =
        sim::Config::preset(preset).ok_or_else(|| Error::Input(format!("there is no preset {preset}")))?;
    if let Some(model) = &spec.server.model {
        config.model.clone_from(model);
    }
    if let Some(engine) = &spec.server.engine
        && let Ok(dialect) = ValueEnum::from_str(engine, false)
    {
        config.engine = dialect;
    }
    let simulator = Simulator::start(config, (Ipv4Addr::LOCALHOST, 0).into())
        .map_err(|error| Error::System(format!("cannot start the simulator: {error}")))?;
    let access = Access::new(&simulator.url(), &spec.access_options)?;
    spec.plan.base_url = access.target.to_string();
    spec.accesses.push(access);
    Ok(simulator)
}

/// Also gives the server's log and processes to the telemetry of `spec`.
fn launch(
    spec: &mut RunSpec,
    clock: Clock,
    interrupt: &Interrupt,
    notes: &mut dyn Notes,
) -> Result<Option<LaunchedServer>> {
    let Some(options) = spec.launch.as_ref().filter(|_| !spec.dry_run) else { return Ok(None) };
    let model = spec.server.model.as_deref();
    let check = ReadinessCheck { accesses: &spec.accesses, plan: &spec.plan, model, clock, interrupt };
    let server = LaunchedServer::start(options, &check, notes)?;
    let telemetry = &mut spec.telemetry;
    // A log that the user names is likely a copy of this one, and each line would count twice.
    if telemetry.server_logs.is_empty() && !server.is_detached() {
        telemetry.server_logs.push(options.log.clone());
    }
    telemetry.server_pids.extend(server.pid);
    if telemetry.enabled && telemetry.server_pids.is_empty() {
        notes.note(
            "No process of the command is seen to hold the port, so the server's own memory is not sampled.",
        );
    }
    // It has been waited for, so whatever goes wrong from here on is an error at once.
    spec.server.wait_ready_s = None;
    Ok(Some(server))
}

fn connect_to_replicas(spec: &mut RunSpec, clock: Clock, notes: &mut dyn Notes) -> Result<Vec<Server>> {
    let mut servers: Vec<Server> = Vec::new();
    for access in &spec.accesses {
        let control = ControlClient::new(Connector::new(access.clone(), clock)?, &spec.plan)?;
        let server = Server::connect(control, &mut spec.plan, &spec.server, notes)?;
        if let Some(first) = servers.first_mut() {
            first.add_replica(&server)?;
        }
        servers.push(server);
    }
    Ok(servers)
}

/// It is the same in all shards that are about to send the same workload.
fn workload_hash(spec: &RunSpec, dataset: &DatasetInfo) -> String {
    let shard_count = spec.shard().map(|shard| shard.count);
    digest::of_bytes(json!([shard_count, spec.plan.common_to_shards(), dataset.prompts_sha256]).to_string())
}

/// Gives the dataset's path if it is left to be hashed after the run.
fn hash_dataset_or_defer(spec: &RunSpec, dataset: &mut DatasetInfo) -> Option<PathBuf> {
    if dataset.hub.is_some() || dataset.sha256.is_some() {
        return None;
    }
    let path: &Path = spec.prompts.dataset.as_ref().or(spec.prompts.trace.as_ref())?;
    let is_small = path.metadata().is_ok_and(|file| file.len() <= MAX_BYTES_HASHED_FIRST);
    // A repeat needs the hash now, to say whether its dataset is that of the stored run.
    if is_small || spec.repeated_run.is_some() {
        dataset.sha256 = digest::of_file(path);
        return None;
    }
    Some(path.to_owned())
}

fn plan_of_this_process(spec: &RunSpec, shard_sync: &ShardSync) -> Plan {
    let mut plan = spec.plan.of_shard(spec.shard());
    if let Some(sharding) = &mut plan.shard {
        sharding.synchronised = shard_sync.is_synchronised();
    }
    plan
}

/// What `plan.json` will hold, once it is redacted.
fn describe_run(
    spec: &RunSpec,
    plan: Plan,
    server: &Server,
    prepared: &Prepared,
    telemetry: &TelemetrySources,
    clock: Clock,
) -> RunInfo {
    let secrets = &spec.access_options.secrets;
    let mut example_request = first_request(&prepared.prompts, &plan);
    // Redact first: shortening could cut a secret in two and leave its start.
    secrets.redact_json(&mut example_request);
    sanitize::shorten_prompts(&mut example_request, &plan, plan.save_text != SaveText::None || spec.dry_run);

    RunInfo {
        format_version: FORMAT_VERSION,
        tool: Tool::this(),
        started: format!("{:.0}", clock.anchor),
        label: spec.label.clone().unwrap_or_else(|| server.info.model.clone()),
        meta: spec.meta.clone(),
        notes: spec.notes.as_deref().map(|notes| secrets.redact(notes)),
        plan,
        server: ServerInfo {
            gpus: telemetry.gpus.clone(),
            excluded_gpus: telemetry.excluded_gpus.clone(),
            ..server.info.clone()
        },
        launch: None,
        dataset: prepared.dataset.clone(),
        tokenizer: prepared.tokenizer_info.clone(),
        metrics: telemetry.metrics.clone(),
        host: provenance::host(),
        checkout: provenance::checkout(),
        ci: provenance::ci_job(),
        resumed: Vec::new(),
        shards: Vec::new(),
        settings: spec.settings.clone(),
        example_request,
    }
}

fn first_request(prompts: &Prompts, plan: &Plan) -> Value {
    let key = RequestKey { point: &plan.points[0], attempt: 1, phase: Phase::Measured, index: 0 };
    let mut request = serde_json::from_slice(&prompts.request(key).body).unwrap_or_default();
    replace_images_by_hashes(&mut request);
    request
}

/// Says where `run` is not a true repeat of the stored run that `--profile` names.
fn note_differences(repeated: &RunInfo, run: &RunInfo, notes: &mut dyn Notes) {
    let all: Vec<String> = differences(repeated, run).iter().map(Difference::to_string).collect();
    if !all.is_empty() {
        notes.note(&format!("The stored run differs from this one in {}.", all.join(", ")));
    }
}
