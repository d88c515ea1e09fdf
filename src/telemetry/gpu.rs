//! This machine's NVIDIA GPUs, through NVML, which is loaded at run time if it is there.

use std::collections::BTreeMap;

use nvml_wrapper::{Device, Nvml};

use super::Source;
use crate::engine::series;
use crate::model::record::{Gpu, Reading, Series};

pub(super) struct Gpus {
    nvml: Nvml,
    indices: Vec<u32>,
}

impl Gpus {
    /// The GPUs that some process computes on, so that idle ones dilute nothing. In a container
    /// no process may be visible, and then all GPUs count.
    pub fn find() -> Option<Self> {
        let nvml = Nvml::init().ok()?;
        let all: Vec<u32> = (0..nvml.device_count().ok()?).collect();
        let is_used = |index: &u32| {
            let processes =
                nvml.device_by_index(*index).and_then(|device| device.running_compute_processes_count());
            processes.is_ok_and(|count| count > 0)
        };
        let used: Vec<u32> = all.iter().copied().filter(is_used).collect();
        let indices = if used.is_empty() { all } else { used };
        (!indices.is_empty()).then_some(Self { nvml, indices })
    }

    pub fn described(&self) -> Vec<Gpu> {
        self.indices.iter().filter_map(|&index| describe(&self.nvml, index)).collect()
    }
}

pub(crate) fn gpus_of_this_machine() -> Vec<Gpu> {
    let Ok(nvml) = Nvml::init() else { return Vec::new() };
    (0..nvml.device_count().unwrap_or(0)).filter_map(|index| describe(&nvml, index)).collect()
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

/// The GPUs that a DCGM exporter's labels name.
pub(super) fn exported(series: &[Series]) -> Vec<Gpu> {
    let named = series.iter().filter(|series| series.name.starts_with("DCGM_")).filter_map(|series| {
        let label = |name: &str| series.labels.get(name).cloned();
        let gpu =
            Gpu { name: label("modelName")?, driver: label("DCGM_FI_DRIVER_VERSION"), ..Gpu::default() };
        Some(((label("UUID"), label("gpu")), gpu))
    });
    named.collect::<BTreeMap<_, _>>().into_values().collect()
}

impl Source for Gpus {
    fn read(&mut self) -> Reading {
        let mut series = Vec::new();
        for &index in &self.indices {
            match self.nvml.device_by_index(index) {
                Ok(device) => series.extend(figures(&device).map(|figure| figure.labelled("gpu", index))),
                Err(error) => return Reading::failed(format!("GPU {index}: {error}")),
            }
        }
        Reading::of(series)
    }
}

/// Whatever this GPU supports: one with unified memory has no memory of its own to report.
fn figures(device: &Device<'_>) -> impl Iterator<Item = Series> + use<> {
    let all = [
        (series::GPU_MEMORY, device.memory_info().map(|memory| memory.used as f64 / f64::from(1 << 20))),
        (series::GPU_BUSY, device.utilization_rates().map(|rates| rates.gpu.into())),
        (series::GPU_POWER, device.power_usage().map(|milliwatts| f64::from(milliwatts) / 1e3)),
        (series::GPU_ENERGY, device.total_energy_consumption().map(|millijoules| millijoules as f64)),
        (series::GPU_THROTTLE, device.current_throttle_reasons().map(|reasons| reasons.bits() as f64)),
    ];
    all.into_iter().filter_map(|(name, value)| Some(Series::new(name, value.ok()?)))
}
