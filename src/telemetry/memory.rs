//! The memory of this machine, and of the server's processes, from Linux's `/proc`.

use std::collections::BTreeSet;
use std::fs;

use super::Source;
use crate::base::error::{Error, Result};
use crate::engine::series;
use crate::model::record::{Reading, Series};

pub(super) struct Memory {
    /// The roots of the server's process trees.
    pids: Vec<u32>,
}

impl Memory {
    pub fn new(pids: Vec<u32>) -> Result<Self> {
        for &pid in &pids {
            pss_bytes(pid).map_err(|error| {
                let fix = "Name a process on this Linux machine, and run as its user or as root";
                Error::Input(format!("--server-pid {pid}: cannot read its memory: {error}. {fix}"))
            })?;
        }
        Ok(Self { pids })
    }
}

impl Source for Memory {
    fn read(&mut self) -> Reading {
        let host = fs::read_to_string("/proc/meminfo").ok();
        let host = host.and_then(|info| Some(bytes(&info, "MemTotal:")? - bytes(&info, "MemAvailable:")?));
        // PSS divides shared pages among their users, so a sum over processes counts each page once.
        let processes = with_descendants(&self.pids)
            .into_iter()
            .filter_map(|pid| pss_bytes(pid).ok())
            .reduce(|a, b| a + b);
        let figures = [(series::HOST_MEMORY, host), (series::PROCESS_MEMORY, processes)];
        Reading::of(figures.into_iter().filter_map(|(name, value)| Some(Series::new(name, value?))).collect())
    }
}

fn pss_bytes(pid: u32) -> std::io::Result<f64> {
    let rollup = fs::read_to_string(format!("/proc/{pid}/smaps_rollup"))?;
    bytes(&rollup, "Pss:").ok_or_else(|| std::io::Error::other("it has no memory of its own"))
}

/// From a line like `Pss:  1234 kB`.
fn bytes(text: &str, key: &str) -> Option<f64> {
    let kibibytes = text.lines().find_map(|line| line.strip_prefix(key))?.split_whitespace().next()?;
    Some(kibibytes.parse::<f64>().ok()? * 1024.0)
}

fn with_descendants(roots: &[u32]) -> BTreeSet<u32> {
    let mut family: BTreeSet<u32> = roots.iter().copied().collect();
    if family.is_empty() {
        return family;
    }
    let pids = fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let parents: Vec<(u32, u32)> = pids.filter_map(|pid| Some((pid, parent_of(pid)?))).collect();
    // This process may be the child of a shell that is named, and is no part of the server.
    while let Some(&(child, _)) = parents
        .iter()
        .find(|(pid, parent)| family.contains(parent) && !family.contains(pid) && *pid != std::process::id())
    {
        family.insert(child);
    }
    family
}

fn parent_of(pid: u32) -> Option<u32> {
    // The name, in brackets, may hold anything. The state and the parent follow it.
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    String::from_utf8_lossy(&stat).rsplit_once(')')?.1.split_whitespace().nth(1)?.parse().ok()
}
