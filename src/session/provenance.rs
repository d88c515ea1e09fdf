//! Where a run is made: the machine, the git checkout and the CI job. What cannot be seen is left absent.

use std::process::{Command, Stdio};

use crate::base::urls;
use crate::model::record::{Checkout, CiJob, Host};
use crate::telemetry;

/// The environment variables in which a CI system describes its job. No others are read, since they may hold tokens.
struct CiVariables {
    system: &'static str,
    id: &'static str,
    name: &'static str,
    url: Option<&'static str>,
}

const CI_SYSTEMS: [CiVariables; 7] = [
    CiVariables { system: "GitHub Actions", id: "GITHUB_RUN_ID", name: "GITHUB_JOB", url: None },
    CiVariables { system: "GitLab CI", id: "CI_JOB_ID", name: "CI_JOB_NAME", url: Some("CI_JOB_URL") },
    CiVariables {
        system: "Buildkite",
        id: "BUILDKITE_JOB_ID",
        name: "BUILDKITE_LABEL",
        url: Some("BUILDKITE_BUILD_URL"),
    },
    CiVariables {
        system: "CircleCI",
        id: "CIRCLE_BUILD_NUM",
        name: "CIRCLE_JOB",
        url: Some("CIRCLE_BUILD_URL"),
    },
    CiVariables { system: "Azure Pipelines", id: "BUILD_BUILDID", name: "BUILD_DEFINITIONNAME", url: None },
    CiVariables { system: "Jenkins", id: "BUILD_TAG", name: "JOB_NAME", url: Some("BUILD_URL") },
    CiVariables { system: "Slurm", id: "SLURM_JOB_ID", name: "SLURM_JOB_NAME", url: None },
];

pub(crate) fn host() -> Host {
    Host {
        name: gethostname::gethostname().into_string().ok(),
        os: std::env::consts::OS.to_owned(),
        kernel: rustix::system::uname().release().to_str().ok().map(str::to_owned),
        arch: std::env::consts::ARCH.to_owned(),
        cpu: proc_field("/proc/cpuinfo", "model name"),
        cores: std::thread::available_parallelism().ok().map(usize::from),
        memory_bytes: memory_bytes(),
        gpus: telemetry::local_gpus(),
    }
}

fn memory_bytes() -> Option<u64> {
    let kibibytes: u64 = proc_field("/proc/meminfo", "MemTotal")?.strip_suffix(" kB")?.parse().ok()?;
    Some(kibibytes << 10)
}

/// The value in the first line of the form `name: value`.
fn proc_field(file: &str, name: &str) -> Option<String> {
    let text = std::fs::read_to_string(file).ok()?;
    let (_, value) = text.lines().find_map(|line| line.strip_prefix(name)?.split_once(':'))?;
    Some(value.trim().to_owned())
}

pub(super) fn checkout() -> Option<Checkout> {
    let output = Command::new("git")
        // These keep git from writing to the repository, and from starting its file watcher.
        .args(["--no-optional-locks", "-c", "core.fsmonitor=false"])
        .args(["status", "--porcelain=v2", "--branch", "--untracked-files=no"])
        .stdin(Stdio::null())
        .output()
        .ok()?;
    let status = String::from_utf8_lossy(&output.stdout);
    Some(Checkout {
        commit: branch_header(&status, "oid")?,
        branch: branch_header(&status, "head"),
        dirty: status.lines().any(|line| !line.starts_with('#')),
    })
}

fn branch_header(status: &str, name: &str) -> Option<String> {
    let value = status.lines().find_map(|line| line.strip_prefix("# branch.")?.strip_prefix(name))?.trim();
    // Git writes `(initial)` where there is no commit yet, and `(detached)` where there is no branch.
    if value.starts_with('(') { None } else { Some(value.to_owned()) }
}

pub(super) fn ci_job() -> Option<CiJob> {
    CI_SYSTEMS.iter().find_map(CiVariables::job)
}

impl CiVariables {
    /// Absent unless this process runs in a job of this system.
    fn job(&self) -> Option<CiJob> {
        let id = variable(self.id)?;
        let url = self.url.and_then(variable).or_else(|| github_run_url(&id));
        Some(CiJob {
            system: self.system.to_owned(),
            name: variable(self.name),
            url: url.and_then(|url| redacted_url(&url)),
            id,
        })
    }
}

/// GitHub has no variable for the whole URL.
fn github_run_url(run_id: &str) -> Option<String> {
    let server = variable("GITHUB_SERVER_URL")?;
    let repository = variable("GITHUB_REPOSITORY")?;
    Some(format!("{server}/{repository}/actions/runs/{run_id}"))
}

fn redacted_url(text: &str) -> Option<String> {
    let (url, _) = urls::parse(text, "").ok()?;
    Some(urls::redacted(&url))
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
