//! This machine's NVIDIA GPUs, through NVML, which is loaded at run time if it is there.

use std::collections::BTreeMap;

use nvml_wrapper::{Device, Nvml};

use super::gpu_choice::{ListedGpu, ServerPlacement};
use super::{Collector, Occasion};
use crate::engine::series;
use crate::model::record::{Gpu, Reading, Series};

pub(super) struct NvmlCollector {
    nvml: Nvml,
    indices: Vec<u32>,
    pub excluded_by_client: Vec<u32>,
}

impl NvmlCollector {
    /// Takes only the server's GPUs, so that neither idle ones nor a neighbour's are in its figures.
    pub fn find(server: &ServerPlacement) -> Option<Self> {
        let nvml = Nvml::init().ok()?;
        let all: Vec<ListedGpu> = (0..nvml.device_count().ok()?).map(|index| listed(&nvml, index)).collect();
        let indices = server.choose(&all);
        let excluded_by_client = server.excluded_by_client(&all);
        if indices.is_empty() { None } else { Some(Self { nvml, indices, excluded_by_client }) }
    }

    pub fn gpus(&self) -> Vec<Gpu> {
        self.indices.iter().filter_map(|&index| describe(&self.nvml, index)).collect()
    }
}

fn listed(nvml: &Nvml, index: u32) -> ListedGpu {
    let device = nvml.device_by_index(index).ok();
    let uuid = device.as_ref().and_then(|device| device.uuid().ok());
    let processes = device.and_then(|device| device.running_compute_processes().ok());
    let pids = processes.into_iter().flatten().map(|process| process.pid).collect();
    ListedGpu { index, uuid: uuid.unwrap_or_default(), pids }
}

pub(crate) fn local_gpus() -> Vec<Gpu> {
    let Ok(nvml) = Nvml::init() else { return Vec::new() };
    (0..nvml.device_count().unwrap_or(0)).filter_map(|index| describe(&nvml, index)).collect()
}

/// For each of this machine's GPUs. One that does not tell has 0.
pub(crate) fn used_gpu_bytes() -> Vec<u64> {
    let Ok(nvml) = Nvml::init() else { return Vec::new() };
    let used = |index| Some(nvml.device_by_index(index).ok()?.memory_info().ok()?.used);
    (0..nvml.device_count().unwrap_or(0)).map(|index| used(index).unwrap_or(0)).collect()
}

fn describe(nvml: &Nvml, index: u32) -> Option<Gpu> {
    let device = nvml.device_by_index(index).ok()?;
    Some(Gpu {
        name: device.name().ok()?,
        driver: nvml.sys_driver_version().ok(),
        memory_bytes: device.memory_info().ok().map(|memory| memory.total),
        power_limit_w: device.enforced_power_limit().ok().map(|milliwatts| f64::from(milliwatts) / 1e3),
    })
}

/// Whether the series comes from NVIDIA's DCGM exporter.
pub(super) fn is_dcgm(series: &Series) -> bool {
    series::refresh(&series.name) == Some(series::Refresh::GpuExporter)
}

/// The GPUs that a DCGM exporter's labels name, each once.
pub(super) fn in_dcgm_labels(all: &[Series]) -> Vec<Gpu> {
    let mut by_id = BTreeMap::new();
    for series in all.iter().filter(|series| is_dcgm(series)) {
        let label = |name: &str| series.labels.get(name).cloned();
        let Some(name) = label("modelName") else { continue };
        let id = (label("UUID"), label("gpu"));
        by_id.insert(id, Gpu { name, driver: label("DCGM_FI_DRIVER_VERSION"), ..Gpu::default() });
    }
    by_id.into_values().collect()
}

impl Collector for NvmlCollector {
    fn read(&mut self, _: Occasion) -> Reading {
        let mut series = Vec::new();
        for &index in &self.indices {
            match self.nvml.device_by_index(index) {
                Ok(device) => series.extend(supported_series(&device).map(|one| one.labelled("gpu", index))),
                Err(error) => return Reading::failed(format!("GPU {index}: {error}")),
            }
        }
        Reading::of(series)
    }
}

/// Leaves out what this GPU cannot report: one with unified memory, for example, has no memory of its own.
fn supported_series(device: &Device<'_>) -> impl Iterator<Item = Series> + use<> {
    let all = [
        (series::GPU_MEMORY, device.memory_info().map(|memory| memory.used as f64 / f64::from(1 << 20))),
        (series::GPU_BUSY, device.utilization_rates().map(|rates| rates.gpu.into())),
        (series::GPU_POWER, device.power_usage().map(|milliwatts| f64::from(milliwatts) / 1e3)),
        (series::GPU_ENERGY, device.total_energy_consumption().map(|millijoules| millijoules as f64)),
        (series::GPU_THROTTLE, device.current_throttle_reasons().map(|reasons| reasons.bits() as f64)),
    ];
    all.into_iter().filter_map(|(name, value)| Some(Series::new(name, value.ok()?)))
}
