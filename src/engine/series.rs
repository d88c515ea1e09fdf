//! Every series that is used: the engines' own, and those of the machine.

use std::collections::HashMap;
use std::ops::RangeInclusive;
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
/// Two more counts since the last reading, named in the same way: the `harmony` lines about a reply that
/// ended inside a header, and the lines of any kind or none.
pub(crate) const LOG_ENDED_IN_HEADER: (&str, &str) = ("ended_in_header", "log_ended_in_header_new_lines");
pub(crate) const LOG_ALL: (&str, &str) = ("all", "log_new_lines");
/// Ray Serve puts this before an engine's names.
const RAY_PREFIX: &str = "ray_";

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
        let logs = LOG_KINDS.into_iter().chain([LOG_ENDED_IN_HEADER, LOG_ALL]);
        let logs = logs.map(|(kind, name)| (name, Signal::LogLines(kind)));
        let all = engine::metric_names().chain(MACHINE).copied().chain(logs).enumerate();
        // Some collectors write the colon after an engine's name as an underscore.
        let spellings = |(rank, (name, signal)): (usize, (&str, Signal))| {
            [(name.replace(':', "_"), (signal, 2 * rank + 1)), (name.to_owned(), (signal, 2 * rank))]
        };
        all.flat_map(spellings).collect()
    });
    MEANINGS.get(name.strip_prefix(RAY_PREFIX).unwrap_or(name)).copied()
}

/// DCGM stands for a missing reading by a value at the top of its type's range, which an exporter may pass on.
pub(crate) fn is_dcgm_blank(name: &str, value: f64) -> bool {
    const INT32_BLANKS: RangeInclusive<f64> = 2_147_483_632.0..=2_147_483_647.0;
    /// That of a double, which is below those of 64-bit integers.
    const LOWEST_WIDE_BLANK: f64 = 140_737_488_355_328.0;
    name.starts_with("DCGM_") && (INT32_BLANKS.contains(&value) || value >= LOWEST_WIDE_BLANK)
}

/// When a series gets a new value, if not for each reading.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Refresh {
    /// dcgm-exporter collects every 30 s by default.
    GpuExporter,
    /// TensorRT-LLM's Prometheus page changes only when a request ends, and in some releases not for a Harmony stream.
    RequestEnd,
    /// Ray exports its workers' metrics every 10 s by default.
    RayExport,
}

pub(crate) fn refresh(name: &str) -> Option<Refresh> {
    if name.starts_with("DCGM_") {
        Some(Refresh::GpuExporter)
    } else if name.starts_with("trtllm_") && !name.starts_with("trtllm_stats_") {
        Some(Refresh::RequestEnd)
    } else if name.starts_with(RAY_PREFIX) {
        Some(Refresh::RayExport)
    } else {
        None
    }
}
