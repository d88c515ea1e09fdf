//! Tells the server's GPUs from a neighbour's on the same machine.

use std::collections::BTreeSet;

const VISIBLE_DEVICES: &str = "CUDA_VISIBLE_DEVICES";

/// A GPU as NVML lists it.
pub(super) struct ListedGpu {
    pub index: u32,
    pub uuid: String,
    /// The processes that compute on it.
    pub pids: Vec<u32>,
}

/// What is known of where the server computes.
pub(super) struct ServerPlacement {
    pids: BTreeSet<u32>,
    visible_devices: Option<String>,
}

impl ServerPlacement {
    /// Without `--server-pid`, this process's own `CUDA_VISIBLE_DEVICES` stands for the server's, as in a Slurm job.
    pub fn of(root_pids: &[u32]) -> Self {
        let visible_devices = if root_pids.is_empty() {
            std::env::var(VISIBLE_DEVICES).ok()
        } else {
            let of_each: Option<Vec<String>> = root_pids.iter().map(|&pid| visible_devices_of(pid)).collect();
            of_each.map(|lists| lists.join(","))
        };
        Self { pids: super::memory::with_descendants(root_pids), visible_devices }
    }

    /// Each test narrows the choice, unless it would leave no GPU: a container may hide processes, or give them
    /// other ids than NVML has.
    pub fn choose(&self, all: &[ListedGpu]) -> Vec<u32> {
        let runs_server = |gpu: &ListedGpu| gpu.pids.iter().any(|pid| self.pids.contains(pid));
        let mut chosen: Vec<&ListedGpu> = all.iter().collect();
        if all.iter().any(runs_server) {
            chosen.retain(|gpu| runs_server(gpu));
        } else {
            narrow(&mut chosen, |gpu| !gpu.pids.is_empty());
            narrow(&mut chosen, |gpu| self.is_visible(gpu));
        }
        chosen.iter().map(|gpu| gpu.index).collect()
    }

    /// The GPUs that only the client's own variable leaves out. That may be a stray one.
    pub fn excluded_by_client(&self, all: &[ListedGpu]) -> Vec<u32> {
        if !self.pids.is_empty() {
            return Vec::new();
        }
        let chosen = self.choose(all);
        let without_variable = Self { pids: BTreeSet::new(), visible_devices: None }.choose(all);
        without_variable.into_iter().filter(|index| !chosen.contains(index)).collect()
    }

    /// An entry is an index, or the start of a UUID.
    fn is_visible(&self, gpu: &ListedGpu) -> bool {
        let mut entries = self.visible_devices.iter().flat_map(|list| list.split(',')).map(str::trim);
        entries.any(|entry| {
            entry.parse() == Ok(gpu.index) || (entry.starts_with("GPU-") && gpu.uuid.starts_with(entry))
        })
    }
}

fn narrow(gpus: &mut Vec<&ListedGpu>, keeps: impl Fn(&ListedGpu) -> bool) {
    if gpus.iter().any(|gpu| keeps(gpu)) {
        gpus.retain(|gpu| keeps(gpu));
    }
}

fn visible_devices_of(pid: u32) -> Option<String> {
    let environment = std::fs::read(format!("/proc/{pid}/environ")).ok()?;
    let environment = String::from_utf8_lossy(&environment);
    let mut variables = environment.split('\0').filter_map(|variable| variable.split_once('='));
    variables.find(|(name, _)| *name == VISIBLE_DEVICES).map(|(_, value)| value.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// GPU 0 is idle, process 10 computes on 1 and 2, and process 20 on 3.
    fn gpus() -> [ListedGpu; 4] {
        [(0, vec![]), (1, vec![10]), (2, vec![10]), (3, vec![20])].map(|(index, pids)| ListedGpu {
            index,
            uuid: format!("GPU-{index}abc"),
            pids,
        })
    }

    fn placement(pids: &[u32], visible_devices: Option<&str>) -> ServerPlacement {
        let visible_devices = visible_devices.map(str::to_owned);
        ServerPlacement { pids: pids.iter().copied().collect(), visible_devices }
    }

    fn chosen(pids: &[u32], visible_devices: Option<&str>) -> Vec<u32> {
        placement(pids, visible_devices).choose(&gpus())
    }

    #[test]
    fn only_busy_gpus_that_the_clients_variable_leaves_out_are_reported() {
        assert_eq!(placement(&[], Some("1")).excluded_by_client(&gpus()), [2, 3]);
        assert_eq!(placement(&[], Some("1,2,3")).excluded_by_client(&gpus()), [0; 0]);
        assert_eq!(placement(&[77], Some("1")).excluded_by_client(&gpus()), [0; 0]);
    }

    #[test]
    fn a_neighbours_gpu_is_left_out() {
        assert_eq!(chosen(&[9, 10], None), [1, 2]);
        assert_eq!(chosen(&[10], Some("1")), [1, 2]);
        assert_eq!(chosen(&[], Some("0, 3")), [3]);
        assert_eq!(chosen(&[77], Some("GPU-2a")), [2]);
    }

    #[test]
    fn evidence_that_fits_no_gpu_narrows_nothing() {
        for visible_devices in [None, Some(""), Some("-1"), Some("0"), Some("MIG-1")] {
            assert_eq!(chosen(&[77], visible_devices), [1, 2, 3], "{visible_devices:?}");
        }
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn the_variable_is_the_servers_own() {
        use std::io::Read;
        use std::process::{Command, Stdio};

        let mut shell = Command::new("sh");
        shell.args(["-c", "echo; read -r _"]).env(VISIBLE_DEVICES, "2,3");
        let mut server = shell.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        server.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        let placement = ServerPlacement::of(&[server.id()]);
        server.wait().unwrap();
        assert_eq!(placement.visible_devices.as_deref(), Some("2,3"));
    }
}
