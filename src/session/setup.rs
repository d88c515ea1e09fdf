//! Everything that is settled before any load is sent.

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::{Value, json};

use super::{baseline, describe};
use crate::analysis::MIN_JUDGED_WINDOWS;
use crate::base::clock::Clock;
use crate::base::error::{Error, Result};
use crate::base::notes::Notes;
use crate::base::{digest, urls};
use crate::client::{Access, Connector, Secrets};
use crate::dataset::tokenizer::LocalTokenizer;
use crate::driver::shard_sync::ShardSync;
use crate::model::plan::{Plan, SaveText};
use crate::model::record::{FORMAT_VERSION, Phase, RunInfo, ServerInfo, Tool};
use crate::render::preview::Preview;
use crate::server::{ControlClient, Server};
use crate::session::{RunSpec, provenance};
use crate::sim::{self, Simulator};
use crate::telemetry::Sources;
use crate::workload::{Inputs, Prepared, Prompts, RequestKey};

/// A larger dataset is hashed after the last point, so that the first need not wait for it.
const HASH_FIRST_BYTES: u64 = 32 << 20;
/// How many an open loop without a cap will need is not known. A later shortage is still told apart.
const OPEN_LOOP_SOCKETS: u32 = 256;
/// For the archive's files, the event loops and the like.
const SPARE_FILES: u64 = 64;

pub(super) struct Setup {
    pub run: RunInfo,
    pub spec: RunSpec,
    /// One for each replica. The first speaks for all.
    pub servers: Vec<Server>,
    pub company: ShardSync,
    pub prompts: Arc<Prompts>,
    pub tokenizer: Option<Arc<LocalTokenizer>>,
    pub sources: Sources,
    pub dataset_to_hash: Option<PathBuf>,
    _simulator: Option<Simulator>,
}

impl Setup {
    /// Notes and errors quote the server, which may echo a secret anywhere.
    pub fn new(job: RunSpec, observer: &mut dyn Notes) -> Result<Self> {
        let secrets = job.access_options.secrets.clone();
        let mut discreet = |text: &str| observer.note(&secrets.redact(text));
        Self::settle(job, &secrets, &mut discreet)
            .map_err(|error| error.map(|message| secrets.redact(message)))
    }

    fn settle(mut job: RunSpec, secrets: &Secrets, observer: &mut dyn Notes) -> Result<Self> {
        let clock = Clock::start();
        // First, so that the others learn at once if this shard gets no further.
        let company = match &job.sharding {
            Some(options) if !job.dry_run => ShardSync::join(options, &mut job.plan, observer)?,
            _ => ShardSync::None,
        };
        allow_sockets(&job.plan.of_shard(job.shard()))?;
        if let Some((soak, length_s)) = job.plan.goal.soak().zip(job.plan.max_seconds)
            && length_s / soak.window_s < (MIN_JUDGED_WINDOWS + 1) as f64
            && job.resume.is_none()
        {
            observer.note(&format!(
                "A soak of {MIN_JUDGED_WINDOWS} windows or fewer can fail, but never pass: shorten --window."
            ));
        }
        let inputs = Inputs::read(&job.plan, &job.prompts)?;
        let wanted = job.baseline.as_ref().filter(|_| job.resume.is_none());
        let short_run = wanted.map(|path| baseline::read(path, &job.plan.points[0])).transpose()?;
        let mut sources = Sources::named_by(&job.telemetry)?;
        let simulator = job.accesses.is_empty().then(|| simulate(&mut job)).transpose()?;
        let servers = meet_all(&job, clock, observer)?;
        let server = &servers[0];
        let Prepared { prompts, mut dataset, tokenizer_info, tokenizer } =
            inputs.prepare(&mut job.plan, &job.prompts, server, observer)?;

        if !job.dry_run {
            sources.discover(&job.telemetry, &servers)?;
        }

        let work = json!([
            job.shard().map(|shard| shard.count),
            job.plan.common_to_shards(),
            dataset.prompts_sha256
        ]);
        company.gather(&digest::of_bytes(work.to_string()), &|| server.control.is_out_of_time(), observer)?;
        let mut plan = job.plan.of_shard(job.shard());
        plan.shard
            .iter_mut()
            .for_each(|sharding| sharding.synchronised = !matches!(company, ShardSync::None));
        let mut dataset_to_hash = job.prompts.dataset.clone().or(job.prompts.trace.clone());
        let is_small = |path: &mut PathBuf| path.metadata().is_ok_and(|file| file.len() <= HASH_FIRST_BYTES);
        if let Some(path) = dataset_to_hash.take_if(|path| is_small(path) || job.repeats.is_some()) {
            dataset.sha256 = digest::of_file(&path);
        }
        let mut example_request = first_request(&prompts, &plan);
        // Before it is shortened, which could leave the start of a secret.
        secrets.redact_json(&mut example_request);
        describe::shorten_prompt(&mut example_request, plan.save_text != SaveText::None || job.dry_run);
        let mut run = RunInfo {
            format_version: FORMAT_VERSION,
            tool: Tool::this(),
            started: format!("{:.0}", clock.anchor),
            label: job.label.clone().unwrap_or_else(|| server.info.model.clone()),
            meta: job.meta.clone(),
            plan,
            server: ServerInfo { gpus: sources.gpus.clone(), ..server.info.clone() },
            dataset,
            tokenizer: tokenizer_info,
            metrics: sources.metrics.clone(),
            host: provenance::host(),
            checkout: provenance::checkout(),
            ci: provenance::ci_job(),
            resumed: Vec::new(),
            shards: Vec::new(),
            settings: job.settings.clone(),
            example_request,
        };
        describe::strike_secrets(&mut run, secrets);
        let baseline = short_run.map(|short| baseline::describe(&short, &run));
        if let crate::model::plan::Goal::Soak(soak) = &mut run.plan.goal {
            soak.baseline = baseline;
        }
        if let Some(earlier) = &job.repeats {
            describe::against_earlier(&run, earlier).iter().for_each(|remark| observer.note(remark));
        }
        Ok(Self {
            run,
            spec: job,
            servers,
            company,
            prompts: Arc::new(prompts),
            tokenizer,
            sources,
            dataset_to_hash,
            _simulator: simulator,
        })
    }

    pub fn preview(self) -> Preview {
        let url = self.servers[0].control.connector.access.target.api(self.run.plan.protocol.path());
        let mut request = first_request(&self.prompts, &self.run.plan);
        self.servers[0].control.connector.access.secrets.redact_json(&mut request);
        Preview { url: urls::redacted(&url), request, run: self.run }
    }
}

fn meet_all(job: &RunSpec, clock: Clock, observer: &mut dyn Notes) -> Result<Vec<Server>> {
    let mut servers: Vec<Server> = Vec::new();
    for access in &job.accesses {
        let server = Server::meet(
            ControlClient::new(Connector::new(access.clone(), clock)?, &job.plan)?,
            &job.plan,
            &job.server,
            observer,
        )?;
        servers.first_mut().map_or(Ok(()), |first| first.take_on(&server))?;
        servers.push(server);
    }
    Ok(servers)
}

fn simulate(job: &mut RunSpec) -> Result<Simulator> {
    let preset = job.plan.simulate.as_deref().unwrap_or_default();
    let mut config =
        sim::Config::preset(preset).ok_or_else(|| Error::Input(format!("there is no preset {preset}")))?;
    config.model = job.server.model.clone().unwrap_or(config.model);
    let dialect = job.server.engine.as_deref().and_then(|name| clap::ValueEnum::from_str(name, false).ok());
    config.engine = dialect.unwrap_or(config.engine);
    let simulator = Simulator::start(config, (Ipv4Addr::LOCALHOST, 0).into())
        .map_err(|error| Error::System(format!("cannot start the simulator: {error}")))?;
    let access = Access::new(&simulator.url(), &job.access_options)?;
    job.plan.base_url = access.target.to_string();
    job.accesses.push(access);
    Ok(simulator)
}

/// A shortage met halfway would look like the server's failure.
fn allow_sockets(plan: &Plan) -> Result<()> {
    let ends_here = if plan.simulate.is_some() { 2 } else { 1 };
    let sockets =
        plan.points.iter().map(|point| point.concurrency().unwrap_or(OPEN_LOOP_SOCKETS)).max().unwrap_or(1);
    let needed = u64::from(sockets) * ends_here
        + 4 * (u64::from(plan.threads) + (plan.metrics_urls.len() + 2 * plan.replicas.len()) as u64)
        + SPARE_FILES;
    match rlimit::increase_nofile_limit(u64::MAX) {
        Ok(allowed) if allowed < needed => Err(Error::System(format!(
            "--concurrency {sockets} needs {needed} open files, and this shell allows {allowed}. \
             Raise the hard limit: sudo prlimit --pid $$ --nofile={needed}:{needed}, or as root ulimit -n {needed}"
        ))),
        // Where the limit cannot even be read, a shortage is still told apart when it comes.
        _ => {
            // Growing the table of open files stalls the process for milliseconds, so let it grow now.
            let _ = rustix::io::fcntl_dupfd_cloexec(std::io::stderr(), needed as i32 - 1);
            Ok(())
        }
    }
}

fn first_request(prompts: &Prompts, plan: &Plan) -> Value {
    let request =
        prompts.request(RequestKey { point: &plan.points[0], attempt: 1, phase: Phase::Measured, index: 0 });
    serde_json::from_slice(&request.body).unwrap_or_default()
}
