//! The memory of this machine, and of the server's processes, from Linux's `/proc`.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;
use std::{fs, io};

use super::{Collector, Occasion};
use crate::base::error::{Error, Result};
use crate::engine::series;
use crate::model::record::{Reading, Series};

/// The kernel locks a process's memory map while it adds up its pages, so that gets only a small share of the time.
const PAUSE_PER_READING: u32 = 50;

pub(super) struct MemoryCollector {
    /// The roots of the server's process trees.
    pids: Vec<u32>,
}

impl MemoryCollector {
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

impl Collector for MemoryCollector {
    fn read(&mut self, _: Occasion) -> Reading {
        let mut all = Vec::new();
        if let Some(bytes) = host_used_bytes() {
            all.push(Series::new(series::HOST_MEMORY, bytes));
        }
        if let Some(bytes) = process_tree_bytes(&self.pids) {
            all.push(Series::new(series::PROCESS_MEMORY, bytes));
        }
        Reading::of(all)
    }

    fn min_pause(&self, took: Duration) -> Duration {
        if self.pids.is_empty() { Duration::ZERO } else { took * PAUSE_PER_READING }
    }
}

pub(crate) fn process_tree_bytes(roots: &[u32]) -> Option<f64> {
    with_descendants(roots).into_iter().filter_map(|pid| pss_bytes(pid).ok()).reduce(|a, b| a + b)
}

fn host_used_bytes() -> Option<f64> {
    let meminfo = fs::read_to_string("/proc/meminfo").ok()?;
    Some(field_bytes(&meminfo, "MemTotal:")? - field_bytes(&meminfo, "MemAvailable:")?)
}

/// The proportional set size divides a shared page among its processes, so their sum counts each page once.
fn pss_bytes(pid: u32) -> io::Result<f64> {
    let rollup = fs::read_to_string(format!("/proc/{pid}/smaps_rollup"))?;
    field_bytes(&rollup, "Pss:").ok_or_else(|| io::Error::other("it has no memory of its own"))
}

/// From a line like `Pss:  1234 kB`.
fn field_bytes(text: &str, key: &str) -> Option<f64> {
    let kibibytes = text.lines().find_map(|line| line.strip_prefix(key))?.split_whitespace().next()?;
    Some(kibibytes.parse::<f64>().ok()? * 1024.0)
}

pub(super) fn with_descendants(roots: &[u32]) -> BTreeSet<u32> {
    let mut found = BTreeSet::new();
    if roots.is_empty() {
        return found;
    }
    let children = children_by_parent();
    let mut to_visit = roots.to_vec();
    while let Some(pid) = to_visit.pop() {
        let is_new = found.insert(pid);
        if is_new && let Some(children) = children.get(&pid) {
            to_visit.extend(children);
        }
    }
    found
}

fn children_by_parent() -> HashMap<u32, Vec<u32>> {
    let mut children: HashMap<u32, Vec<u32>> = HashMap::new();
    let Ok(entries) = fs::read_dir("/proc") else { return children };
    for pid in entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()) {
        // This process is no part of the server, even if `--server-pid` names the shell that started it.
        if pid != std::process::id()
            && let Some(parent) = parent_of(pid)
        {
            children.entry(parent).or_default().push(pid);
        }
    }
    children
}

fn parent_of(pid: u32) -> Option<u32> {
    // The line reads `pid (name) state parent ...`, and the name may hold any bytes.
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    let (_, after_name) = stat.rsplit_once(')')?;
    after_name.split_whitespace().nth(1)?.parse().ok()
}
