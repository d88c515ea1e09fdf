//! Where a run's measurements come from, as named facts. Nothing here is escaped.

use std::path::Path;

use super::grid_builder::GIB;
use super::{anonymous, phrases};
use crate::analysis::Summary;
use crate::base::text::counted;
use crate::base::units::number;
use crate::engine;
use crate::model::plan::Plan;
use crate::model::record::{Gpu, Host, Launch, RunInfo};

/// Keys of `--meta` that describe the server's machine.
const HARDWARE_KEYS: [&str; 5] = ["hardware", "gpu", "gpus", "accelerator", "cpu"];

/// Whether a fact belongs in a public post.
#[derive(Clone, Copy, PartialEq)]
enum InPost {
    Shown,
    /// It is about the machines and not about the result.
    Omitted,
}

/// All that is known, `--meta` included, in the order of interest.
pub(super) fn facts(run: &RunInfo) -> Vec<(String, String)> {
    selected_facts(run, &[InPost::Shown, InPost::Omitted])
}

pub(super) fn facts_for_a_post(run: &RunInfo) -> Vec<(String, String)> {
    selected_facts(run, &[InPost::Shown])
}

fn selected_facts(run: &RunInfo, selected: &[InPost]) -> Vec<(String, String)> {
    use InPost::{Omitted, Shown};
    let RunInfo { server, plan, dataset, .. } = run;
    let smoke =
        server.smoke.map(|smoke| format!("{} of {} arithmetic questions right", smoke.right, smoke.asked));
    let recorded = [
        ("Model", Shown, comma_separated([Some(server.model.clone()), server.model_root.clone()])),
        ("Engine", Shown, Some(phrases::engine(run))),
        ("Server command", Shown, run.launch.as_ref().map(|launch| launch.command.clone())),
        ("Start-up", Shown, run.launch.as_ref().map(start_up)),
        ("Context length", Shown, server.context_length.map(|tokens| counted(tokens, "token"))),
        ("Concurrent sequences", Shown, sequences(run)),
        ("GPU", Shown, gpus(&server.gpus)),
        ("Server", Omitted, urls(plan)),
        (prompt_source(plan), Shown, with_hash(dataset.name.clone(), dataset.sha256.as_deref())),
        ("Revision", Shown, dataset.hub.as_ref().map(|hub| hub.revision.clone())),
        ("Tokenizer", Shown, tokenizer(run)),
        ("Smoke check", Shown, smoke),
        ("Seed", Shown, Some(format!("{}, nonce {}", plan.seed, plan.nonce))),
        ("Client", Omitted, host(&run.host)),
        ("Shards", Omitted, shards(run)),
        ("Client's GPU", Omitted, client_gpus(run)),
        ("Working folder", Shown, checkout(run)),
        ("CI job", Shown, ci_job(run)),
        ("Started", Shown, Some(run.started.clone())),
        ("Resumed", Omitted, resumes(run)),
        ("Tool", Shown, Some(phrases::tool(&run.tool))),
    ];
    let mut facts = Vec::new();
    for (name, in_post, value) in recorded {
        if let Some(value) = value
            && selected.contains(&in_post)
        {
            facts.push((name.to_owned(), value));
        }
    }
    facts.extend(run.meta.clone());
    facts
}

/// What the server is set to run at once, with the engine's flag for that.
fn sequences(run: &RunInfo) -> Option<String> {
    let flag = engine::of(&run.server).hints.slots.and_then(|flags| flags.split(',').next());
    Some(format!("{}{}", run.server.slots?, flag.map(|flag| format!(" ({flag})")).unwrap_or_default()))
}

/// The file's name and its SHA-256. The folder is left out, since it means nothing on another machine.
pub(super) fn archive(summary: &Summary) -> Option<(String, &str)> {
    let archive = summary.archive.as_ref()?;
    Some((
        Path::new(&archive.path).file_name().unwrap_or_default().to_string_lossy().into_owned(),
        &archive.sha256,
    ))
}

/// What the server ran on, as far as the run could see or was told.
pub(super) fn hardware(run: &RunInfo) -> String {
    let is_hardware = |key: &str| HARDWARE_KEYS.contains(&key.to_lowercase().as_str());
    let stated = comma_separated(
        run.meta.iter().filter(|(key, _)| is_hardware(key)).map(|(_, value)| Some(value.clone())),
    );
    let found = gpus(&run.server.gpus);
    let is_count_new = |count: &u64| *count != run.server.gpus.len() as u64;
    let count = run.stated_gpu_count().filter(is_count_new).filter(|_| stated.is_none());
    let count = count.map(|count| counted(count, "GPU") + if found.is_some() { " in all" } else { "" });
    let Host { cpu, cores, memory_bytes, .. } = &run.host;
    let is_on_cpu = stated.is_none() && found.is_none() && count.is_none() && !run.server.simulated;
    let own_machine = comma_separated([
        cpu.clone(),
        cores.map(|cores| counted(cores as u64, "core")),
        memory_bytes.map(whole_gibibytes),
    ])
    .filter(|_| is_on_cpu && anonymous::is_loopback(&run.plan.base_url))
    .map(|machine| format!("{machine} (the client's machine, on which the server listened)"));
    let unknown = if run.server.simulated { "simulated" } else { "not recorded" };
    comma_separated([stated, found, count, own_machine]).unwrap_or_else(|| unknown.to_owned())
}

fn start_up(launch: &Launch) -> String {
    let idle = |bytes: Option<u64>, kind: &str| {
        bytes.map(|bytes| format!("{} GiB of {kind} when idle", number(Some(bytes as f64 / GIB))))
    };
    let parts = [
        Some(format!("{:.1} s", launch.startup_s)),
        idle(launch.idle_process_memory_bytes, "memory"),
        idle(launch.idle_gpu_memory_bytes, "GPU memory"),
    ];
    comma_separated(parts).unwrap_or_default()
}

fn urls(plan: &Plan) -> Option<String> {
    if plan.simulate.is_some() || anonymous::is_placeholder(&plan.base_url) {
        return None;
    }
    let replicas = comma_separated(plan.replicas.iter().cloned().map(Some));
    Some(replicas.unwrap_or_else(|| plan.base_url.clone()))
}

fn prompt_source(plan: &Plan) -> &'static str {
    if plan.workload_options.trace.is_some() {
        "Trace"
    } else if plan.is_synthetic() {
        "Corpus"
    } else {
        "Dataset"
    }
}

fn tokenizer(run: &RunInfo) -> Option<String> {
    let tokenizer = run.tokenizer.as_ref()?;
    let name = match &tokenizer.name {
        Some(name) => name,
        None if tokenizer.source == "usage" => "the server's, through its usage counts",
        None => "the server's, through its tokenize route",
    };
    with_hash(name.to_owned(), tokenizer.sha256.as_deref())
}

fn shards(run: &RunInfo) -> Option<String> {
    comma_separated(
        run.shards.iter().map(|part| Some(format!("{} on {}", part.shard.index, part.host.as_ref()?))),
    )
}

/// Absent if they are the server's own.
fn client_gpus(run: &RunInfo) -> Option<String> {
    if run.host.gpus == run.server.gpus { None } else { gpus(&run.host.gpus) }
}

fn checkout(run: &RunInfo) -> Option<String> {
    let checkout = run.checkout.as_ref()?;
    let dirty = checkout.dirty.then(|| "with uncommitted changes".to_owned());
    comma_separated([Some(checkout.commit.clone()), checkout.branch.clone(), dirty])
}

fn ci_job(run: &RunInfo) -> Option<String> {
    let job = run.ci.as_ref()?;
    comma_separated([Some(format!("{} {}", job.system, job.id)), job.name.clone(), job.url.clone()])
}

fn resumes(run: &RunInfo) -> Option<String> {
    comma_separated(
        run.resumed
            .iter()
            .map(|resumed| Some(format!("{} with {}", resumed.at, phrases::tool(&resumed.tool)))),
    )
}

/// Memory and the power limit are given only if all the GPUs are alike.
fn gpus(gpus: &[Gpu]) -> Option<String> {
    let first = gpus.first()?;
    let names = Gpu::names(gpus);
    let driver = first.driver.as_ref().map(|driver| format!("driver {driver}"));
    if gpus.iter().any(|gpu| gpu != first) {
        return comma_separated([names, driver]);
    }
    let power_limit = first.power_limit_w.map(|watts| format!("power limit {watts:.0} W"));
    comma_separated([names, first.memory_bytes.map(whole_gibibytes), driver, power_limit])
}

fn host(host: &Host) -> Option<String> {
    let system = match &host.kernel {
        Some(kernel) => format!("{} {kernel} {}", host.os, host.arch),
        None => format!("{} {}", host.os, host.arch),
    };
    comma_separated([
        host.name.clone(),
        host.cpu.clone(),
        host.cores.map(|cores| counted(cores as u64, "core")),
        host.memory_bytes.map(whole_gibibytes),
        Some(system.trim().to_owned()),
    ])
}

fn with_hash(name: String, sha256: Option<&str>) -> Option<String> {
    comma_separated([Some(name), sha256.map(|sha256| format!("SHA-256 {sha256}"))])
}

/// Every part that is known and not empty; absent if none is.
fn comma_separated(parts: impl IntoIterator<Item = Option<String>>) -> Option<String> {
    let parts: Vec<String> = parts.into_iter().flatten().filter(|part| !part.is_empty()).collect();
    (!parts.is_empty()).then(|| parts.join(", "))
}

fn whole_gibibytes(bytes: u64) -> String {
    format!("{:.0} GiB", bytes as f64 / GIB)
}
