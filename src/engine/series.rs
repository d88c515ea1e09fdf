//! Every series that is used: the engines' own, and those of the machine.

use std::collections::HashMap;
use std::sync::LazyLock;

use crate::engine::{self, Names, Signal};

pub(crate) const GPU_MEMORY: &str = "nvml_memory_used_mib";
pub(crate) const GPU_BUSY: &str = "nvml_utilization_percent";
pub(crate) const GPU_POWER: &str = "nvml_power_watts";
pub(crate) const GPU_ENERGY: &str = "nvml_energy_millijoules_total";
pub(crate) const GPU_THROTTLE: &str = "nvml_throttle_reasons";
pub(crate) const PROCESS_MEMORY: &str = "process_tree_pss_bytes";
pub(crate) const HOST_MEMORY: &str = "host_memory_used_bytes";
/// Each kind of line in the server's log, and the series that counts those since the last reading.
pub(crate) const LOG_KINDS: [(&str, &str); 3] = [
    ("harmony", "log_harmony_new_lines"),
    ("out_of_memory", "log_out_of_memory_new_lines"),
    ("crash", "log_crash_new_lines"),
];

const MACHINE: Names = &[
    (GPU_MEMORY, Signal::GpuMemoryMib),
    (GPU_BUSY, Signal::GpuBusyPercent),
    (GPU_POWER, Signal::GpuWatts),
    (GPU_ENERGY, Signal::GpuMillijoules),
    (GPU_THROTTLE, Signal::GpuThrottleReasons),
    ("DCGM_FI_DEV_FB_USED", Signal::GpuMemoryMib),
    ("DCGM_FI_DEV_GPU_UTIL", Signal::GpuBusyPercent),
    ("DCGM_FI_DEV_POWER_USAGE", Signal::GpuWatts),
    ("DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION", Signal::GpuMillijoules),
    ("DCGM_FI_DEV_CLOCKS_EVENT_REASONS", Signal::GpuThrottleReasons),
    ("DCGM_FI_DEV_CLOCK_THROTTLE_REASONS", Signal::GpuThrottleReasons),
    (PROCESS_MEMORY, Signal::ProcessBytes),
    (HOST_MEMORY, Signal::HostBytes),
];

/// A series' meaning, and its rank among the names with that meaning: the lowest present is used.
///
/// All engines' names apply to every page, since a front end may hide which engine its workers run.
pub(crate) fn meaning(name: &str) -> Option<(Signal, usize)> {
    static MEANINGS: LazyLock<HashMap<String, (Signal, usize)>> = LazyLock::new(|| {
        let logs = LOG_KINDS.map(|(kind, name)| (name, Signal::LogLines(kind)));
        let all = engine::metric_names().chain(MACHINE).copied().chain(logs).enumerate();
        // Some collectors write the colon after an engine's name as an underscore.
        let spellings = |(rank, (name, signal)): (usize, (&str, Signal))| {
            [(name.replace(':', "_"), (signal, 2 * rank + 1)), (name.to_owned(), (signal, 2 * rank))]
        };
        all.flat_map(spellings).collect()
    });
    MEANINGS.get(name).copied()
}
