//! Starts the server of `--serve`, and sees that nothing of it is left.

mod log;
mod process_group;
mod readiness;

use std::fs::{File, TryLockError};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use url::Url;

pub(crate) use self::log::log_tail;
use self::process_group::{Ending, ProcessGroup, STOP_LIMIT};
pub(crate) use self::readiness::ReadinessCheck;
use crate::base::error::{Error, Result};
use crate::base::notes::Notes;
use crate::model::record::Launch;
use crate::telemetry::{listens_on, process_tree_bytes, used_gpu_bytes};

const POLL_INTERVAL: Duration = Duration::from_millis(50);
const CONNECT_LIMIT: Duration = Duration::from_secs(2);
/// For a stopped server to let go of its port, and again for its GPU memory.
const RELEASE_LIMIT: Duration = Duration::from_secs(30);
/// A desktop or a monitor comes and goes by about this much.
const GPU_SLACK_BYTES: u64 = 256 << 20;

#[derive(Clone, Debug)]
pub(crate) struct LaunchOptions {
    /// With its placeholders filled in, like the next.
    pub command: String,
    pub stop: Option<String>,
    /// It exists from when the command is run.
    pub log: PathBuf,
    pub ready_within_s: f64,
    /// A file by which launches wait for each other's end, even if the process that made one was killed.
    pub lock: Option<PathBuf>,
}

/// It is stopped when it is dropped, at the latest.
pub(crate) struct LaunchedServer {
    /// Absent once it is stopped.
    group: Option<ProcessGroup>,
    urls: Vec<Url>,
    gpu_bytes_before: Vec<u64>,
    pub record: Launch,
    /// Absent where the command only starts the server elsewhere, as in a container.
    pub pid: Option<u32>,
}

impl LaunchedServer {
    /// Returns once the server has answered.
    pub fn start(options: &LaunchOptions, check: &ReadinessCheck<'_>, notes: &mut dyn Notes) -> Result<Self> {
        let lock = options.lock.as_deref().map(wait_for_lock).transpose()?;
        let urls: Vec<Url> = check.accesses.iter().map(|access| access.target.root("")).collect();
        if let Some(address) = first_answering(&urls) {
            return Err(Error::System(format!(
                "something answers at {address} already, and would be measured in place of the new server. \
                 Stop it, or let --serve use {{port}} and leave out --base-url"
            )));
        }
        let log = log::create(&options.log).map_err(|error| Error::cannot_write(&options.log, error))?;
        notes.note(&format!("Starting the server: {}", options.command));
        let gpu_bytes_before = used_gpu_bytes();
        let started = Instant::now();
        let group = ProcessGroup::start(&options.command, options.stop.as_deref(), &log, lock)
            .map_err(|error| Error::System(format!("cannot start a shell for --serve: {error}")))?;
        let pid = group.pid();
        let record =
            Launch { command: options.command.clone(), stop: options.stop.clone(), ..Launch::default() };
        let mut server = Self { group: Some(group), urls, gpu_bytes_before, record, pid: None };
        if let Err(error) = check.wait_for(&server, options.ready_within_s, notes) {
            server.stop(notes)?;
            return Err(error);
        }

        server.record.startup_s = started.elapsed().as_millis() as f64 / 1e3;
        let mut ports = server.urls.iter().filter_map(Url::port_or_known_default);
        server.pid = ports.any(|port| listens_on(pid, port)).then_some(pid);
        server.record.idle_process_memory_bytes =
            process_tree_bytes(server.pid.as_slice()).map(|bytes| bytes as u64);
        let gained = gained_bytes(&server.gpu_bytes_before, &used_gpu_bytes());
        server.record.idle_gpu_memory_bytes = (gained > 0).then_some(gained);
        notes.note(&format!(
            "It answered after {:.1} s. Its log is {}",
            server.record.startup_s,
            options.log.display()
        ));
        Ok(server)
    }

    /// How the server ended, if it has. With `--stop`, a command that succeeds has only left it in the background.
    pub fn exit(&self) -> Option<String> {
        let ending = self.group.as_ref()?.ending()?;
        let is_detached = ending == Ending::Code(0) && self.record.stop.is_some() && self.pid.is_none();
        (!is_detached).then(|| format!("the server's command {ending}"))
    }

    /// Whether the command has ended, so that its output is not the server's log.
    pub fn is_detached(&self) -> bool {
        self.group.as_ref().is_none_or(|group| group.ending().is_some())
    }

    fn detach_advice(&self) -> &'static str {
        if self.group.as_ref().and_then(ProcessGroup::ending) == Some(Ending::Code(0)) {
            ". If it leaves the server in the background, say how to end that with --stop"
        } else {
            ""
        }
    }

    /// Returns once the port and the GPU memory are free. An error means that the server may still be running.
    pub fn stop(&mut self, notes: &mut dyn Notes) -> Result<()> {
        let Some(group) = self.group.take() else { return Ok(()) };
        if let Err(what) = group.stop()
            && self.record.stop.is_some()
        {
            notes.note(&format!("The --stop command {what}. Its output is in the server's log."));
        }
        if !wait_until(RELEASE_LIMIT, || first_answering(&self.urls).is_none()) {
            let address = first_answering(&self.urls).unwrap_or_default();
            return Err(Error::System(format!(
                "the server still answers at {address} after it was stopped. End it yourself, and give a --stop command that does"
            )));
        }
        let held_bytes = || gained_bytes(&self.gpu_bytes_before, &used_gpu_bytes());
        if !self.gpu_bytes_before.is_empty() && !wait_until(RELEASE_LIMIT, || held_bytes() == 0) {
            notes.note(&format!(
                "The GPUs still hold {} MiB more than before the server started. Look for its processes with nvidia-smi.",
                held_bytes() >> 20
            ));
        }
        Ok(())
    }
}

impl Drop for LaunchedServer {
    fn drop(&mut self) {
        let _ = self.stop(&mut |_: &str| {});
    }
}

/// The host and the port.
fn first_answering(urls: &[Url]) -> Option<String> {
    let mut addresses = urls.iter().flat_map(|url| url.socket_addrs(|| None).unwrap_or_default());
    addresses
        .find(|address| TcpStream::connect_timeout(address, CONNECT_LIMIT).is_ok())
        .map(|address| address.to_string())
}

/// Summed over the GPUs that gained more than the slack.
fn gained_bytes(before: &[u64], now: &[u64]) -> u64 {
    before
        .iter()
        .zip(now)
        .map(|(before, now)| now.saturating_sub(*before))
        .filter(|&gain| gain > GPU_SLACK_BYTES)
        .sum()
}

fn wait_for_lock(path: &Path) -> Result<File> {
    let file = File::options()
        .create(true)
        .append(true)
        .open(path)
        .map_err(|error| Error::cannot_write(path, error))?;
    // Some network file systems have no locks, which is another error.
    if !wait_until(STOP_LIMIT, || !matches!(file.try_lock(), Err(TryLockError::WouldBlock))) {
        return Err(Error::System(
            "an earlier server of this matrix is still being stopped: see whether its --stop command hangs"
                .to_owned(),
        ));
    }
    Ok(file)
}

/// Whether it came true in time.
fn wait_until(limit: Duration, mut is_done: impl FnMut() -> bool) -> bool {
    let started = Instant::now();
    while !is_done() {
        if started.elapsed() >= limit {
            return false;
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_gpus_gain_is_not_hidden_by_anothers_loss_or_made_of_noise() {
        const GIB: u64 = 1 << 30;
        assert_eq!(gained_bytes(&[GIB, 40 * GIB, 0], &[21 * GIB, 0, GIB / 8]), 20 * GIB);
        assert_eq!(gained_bytes(&[], &[]), 0);
    }
}
