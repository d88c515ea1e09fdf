//! Where a run's figures come from, as named facts. Nothing here is escaped.

use std::path::Path;

use super::phrases;
use crate::analysis::Summary;
use crate::base::text::counted;
use crate::model::record::{Gpu, Host, RunInfo};
use crate::model::settings;

const GIB: f64 = (1u64 << 30) as f64;

/// All that is known, `--meta` included, in the order of interest.
pub(super) fn facts(run: &RunInfo) -> Vec<(String, String)> {
    let (server, dataset) = (&run.server, &run.dataset);
    let hash = |sha256: &Option<String>| sha256.as_ref().map(|sha256| format!("SHA-256 {sha256}"));
    let tokenizer = run.tokenizer.as_ref().and_then(|tokenizer| {
        let name = tokenizer
            .name
            .clone()
            .unwrap_or_else(|| format!("the server's, through its {}", route(&tokenizer.source)));
        listed([Some(name), hash(&tokenizer.sha256)])
    });
    let checkout = run.checkout.as_ref().and_then(|checkout| {
        let dirty = checkout.dirty.then(|| "with uncommitted changes".to_owned());
        listed([Some(checkout.commit.clone()), checkout.branch.clone(), dirty])
    });
    let ci = run.ci.as_ref().and_then(|job| {
        listed([Some(format!("{} {}", job.system, job.id)), job.name.clone(), job.url.clone()])
    });
    let resumed =
        run.resumed.iter().map(|resumed| format!("{} with {}", resumed.at, phrases::tool(&resumed.tool)));
    let client_gpus = gpus(&run.host.gpus).filter(|_| run.host.gpus != server.gpus);
    let known = [
        ("Model", listed([Some(server.model.clone()), server.model_root.clone()])),
        ("Engine", Some(phrases::engine(run))),
        ("Context length", server.context_length.map(|tokens| counted(tokens, "token"))),
        ("Slots", server.slots.map(|slots| slots.to_string())),
        ("GPU", gpus(&server.gpus)),
        (
            "Server",
            listed(run.plan.replicas.iter().cloned().map(Some))
                .or(Some(run.plan.base_url.clone()))
                .filter(|_| run.plan.simulate.is_none()),
        ),
        (
            match (&run.plan.workload_options.trace, run.plan.is_synthetic()) {
                (Some(_), _) => "Trace",
                (_, true) => "Corpus",
                _ => "Dataset",
            },
            listed([Some(dataset.name.clone()), hash(&dataset.sha256)]),
        ),
        ("Tokenizer", tokenizer),
        (
            "Smoke check",
            server.smoke.map(|smoke| format!("{} of {} easy sums right", smoke.right, smoke.asked)),
        ),
        ("Seed", Some(format!("{}, nonce {}", run.plan.seed, run.plan.nonce))),
        ("Client", host(&run.host)),
        (
            "Shards",
            listed(
                run.shards.iter().map(|one| Some(format!("{} on {}", one.shard.index, one.host.as_ref()?))),
            ),
        ),
        ("Client's GPU", client_gpus),
        ("Working folder", checkout),
        ("CI job", ci),
        ("Started", Some(run.started.clone())),
        ("Resumed", listed(resumed.map(Some))),
        ("Tool", Some(phrases::tool(&run.tool))),
    ];
    let known = known.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
    known.chain(run.meta.clone()).collect()
}

/// A command line that makes such a run, without its credentials.
pub(super) fn command(run: &RunInfo) -> Option<String> {
    (!run.settings.is_empty()).then(|| settings::command_line(run.plan.goal.kind().command(), &run.settings))
}

/// The file's name and its SHA-256. The folder is left out, since it is the reader's own.
pub(super) fn archive(summary: &Summary) -> Option<(String, &str)> {
    let archive = summary.archive.as_ref()?;
    Some((Path::new(&archive.path).file_name()?.to_string_lossy().into_owned(), &archive.sha256))
}

fn route(tokenizer_source: &str) -> &'static str {
    if tokenizer_source == "usage" { "usage counts" } else { "tokenize route" }
}

fn listed(parts: impl IntoIterator<Item = Option<String>>) -> Option<String> {
    let parts: Vec<String> = parts.into_iter().flatten().filter(|part| !part.is_empty()).collect();
    (!parts.is_empty()).then(|| parts.join(", "))
}

fn gibibytes(bytes: u64) -> String {
    format!("{:.0} GiB", bytes as f64 / GIB)
}

fn gpus(gpus: &[Gpu]) -> Option<String> {
    let first = gpus.first()?;
    let alike = gpus.iter().all(|gpu| gpu == first).then_some(first);
    listed([
        Gpu::names(gpus),
        alike.and_then(|gpu| gpu.memory_bytes).map(gibibytes),
        first.driver.as_ref().map(|driver| format!("driver {driver}")),
        alike.and_then(|gpu| gpu.power_limit_w).map(|watts| format!("power limit {watts:.0} W")),
    ])
}

fn host(host: &Host) -> Option<String> {
    let system = [Some(&host.os), host.kernel.as_ref(), Some(&host.arch)].into_iter().flatten();
    listed([
        host.name.clone(),
        host.cpu.clone(),
        host.cores.map(|cores| counted(cores as u64, "core")),
        host.memory_bytes.map(gibibytes),
        Some(system.cloned().collect::<Vec<_>>().join(" ").trim().to_owned()),
    ])
}
