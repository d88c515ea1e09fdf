//! Looks up, unasked, where a run is being made. Whatever cannot be seen is left absent.

use std::process::{Command, Stdio};

use crate::base::urls;
use crate::model::record::{Checkout, CiJob, Host};
use crate::telemetry;

/// Each system's variables for a job's id, name and URL. Only these are read, since others hold tokens.
const CI_SYSTEMS: [(&str, [&str; 3]); 7] = [
    ("GitHub Actions", ["GITHUB_RUN_ID", "GITHUB_JOB", ""]),
    ("GitLab CI", ["CI_JOB_ID", "CI_JOB_NAME", "CI_JOB_URL"]),
    ("Buildkite", ["BUILDKITE_JOB_ID", "BUILDKITE_LABEL", "BUILDKITE_BUILD_URL"]),
    ("CircleCI", ["CIRCLE_BUILD_NUM", "CIRCLE_JOB", "CIRCLE_BUILD_URL"]),
    ("Azure Pipelines", ["BUILD_BUILDID", "BUILD_DEFINITIONNAME", ""]),
    ("Jenkins", ["BUILD_TAG", "JOB_NAME", "BUILD_URL"]),
    ("Slurm", ["SLURM_JOB_ID", "SLURM_JOB_NAME", ""]),
];

pub(crate) fn host() -> Host {
    let field = |file: &str, name: &str| {
        let text = std::fs::read_to_string(file).ok()?;
        Some(text.lines().find_map(|line| line.strip_prefix(name)?.split_once(':'))?.1.trim().to_owned())
    };
    let memory_kib =
        field("/proc/meminfo", "MemTotal").and_then(|size| size.strip_suffix(" kB")?.parse::<u64>().ok());
    Host {
        name: gethostname::gethostname().into_string().ok(),
        os: std::env::consts::OS.to_owned(),
        kernel: rustix::system::uname().release().to_str().ok().map(str::to_owned),
        arch: std::env::consts::ARCH.to_owned(),
        cpu: field("/proc/cpuinfo", "model name"),
        cores: std::thread::available_parallelism().ok().map(usize::from),
        memory_bytes: memory_kib.map(|kib| kib << 10),
        gpus: telemetry::gpus_of_this_machine(),
    }
}

pub(crate) fn checkout() -> Option<Checkout> {
    // The first two options keep git from writing to the repository and from starting its file watcher.
    let status =
        "--no-optional-locks -c core.fsmonitor=false status --porcelain=v2 --branch --untracked-files=no";
    let output = Command::new("git").args(status.split(' ')).stdin(Stdio::null()).output().ok()?;
    let status = String::from_utf8_lossy(&output.stdout);
    // What does not exist yet, or is detached, is named in brackets.
    let header = |name: &str| {
        let value =
            status.lines().find_map(|line| line.strip_prefix("# branch.")?.strip_prefix(name))?.trim();
        (!value.starts_with('(')).then(|| value.to_owned())
    };
    Some(Checkout {
        commit: header("oid")?,
        branch: header("head"),
        dirty: status.lines().any(|line| !line.starts_with('#')),
    })
}

pub(crate) fn ci_job() -> Option<CiJob> {
    let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
    CI_SYSTEMS.into_iter().find_map(|(system, [id, name, url])| {
        let id = variable(id)?;
        let on_github = || {
            let (server, repository) = (variable("GITHUB_SERVER_URL")?, variable("GITHUB_REPOSITORY")?);
            Some(format!("{server}/{repository}/actions/runs/{id}"))
        };
        let url = variable(url).or_else(on_github).and_then(|url| urls::parse(&url, "").ok());
        Some(CiJob {
            system: system.to_owned(),
            name: variable(name),
            url: url.map(|(url, _)| urls::redacted(&url)),
            id,
        })
    })
}
