//! The telemetry of a point or a window: what its counters gained and its gauges showed.

use std::collections::BTreeMap;

use super::stats::{ratio, rounded};
use super::{Level, Resources, ServerLog, ServerState};
use crate::engine::Signal;
use crate::engine::series::{LOG_ENDED_IN_HEADER, LOG_KINDS};

const MIB: f64 = (1u64 << 20) as f64;
/// An exporter renews its energy counter too seldom for a short span. So the counter is believed only
/// within this share of the mean power times the duration, which is a heuristic.
const MAX_ENERGY_DISAGREEMENT: f64 = 0.25;

#[derive(Clone, Debug, Default)]
pub(super) struct SignalTally {
    gains: BTreeMap<Signal, f64>,
    levels: BTreeMap<Signal, Level>,
    /// One of the engine's counters fell, so none of their gains is known.
    pub reset: bool,
    /// A GPU exporter collected too seldom, so only the number of GPUs and their memory are known.
    pub has_stale_gpus: bool,
    /// A GPU exporter collected too seldom for its energy counter to cover the same time as the point.
    pub has_late_energy: bool,
}

impl SignalTally {
    pub fn add_gain(&mut self, signal: Signal, amount: f64) {
        *self.gains.entry(signal).or_default() += amount;
    }

    pub fn add_gauge(&mut self, signal: Signal, value: f64) {
        let level = self.levels.entry(signal).or_insert(Level { n: 0, mean: 0.0, max: value });
        level.n += 1;
        // The running mean of Welford (1962).
        level.mean += (value - level.mean) / level.n as f64;
        level.max = level.max.max(value);
    }

    /// The signals that some sample had.
    pub fn signals(&self) -> impl Iterator<Item = Signal> {
        self.gains.keys().chain(self.levels.keys()).copied()
    }

    pub fn gained(&self, signal: Signal) -> Option<f64> {
        if self.reset && signal.is_engines() {
            return None;
        }
        self.gains.get(&signal).copied()
    }

    pub fn level(&self, signal: Signal) -> Option<Level> {
        self.levels.get(&signal).copied()
    }

    pub fn server_state(&self) -> Option<ServerState> {
        let input_tokens = self.gained(Signal::InputTokens).or(self.gained(Signal::UncachedInputTokens));
        let state = ServerState {
            running: self.level(Signal::Running),
            waiting: self.level(Signal::Waiting),
            kv_cache_use: self.level(Signal::KvUse),
            prefix_cache_hit_rate: self.prefix_cache_hit_rate(),
            preemptions: self.gained(Signal::Preemptions).map(rounded),
            input_tokens: input_tokens.map(rounded),
            output_tokens: self.gained(Signal::OutputTokens).map(rounded),
        };
        (state != ServerState::default()).then_some(state)
    }

    /// Beside the hits, an engine may count the queries, the misses, or only the input tokens.
    fn prefix_cache_hit_rate(&self) -> Option<f64> {
        let hits = self.gained(Signal::CacheHits)?;
        let misses = self.gained(Signal::CacheMisses).or(self.gained(Signal::UncachedInputTokens));
        let queries = self
            .gained(Signal::CacheQueries)
            .or(misses.map(|misses| hits + misses))
            .or(self.gained(Signal::InputTokens))?;
        ratio(hits, queries)
    }

    pub fn resources(&self, duration_s: f64, output_tokens: f64) -> Option<Resources> {
        let peak = |signal: Signal| self.level(signal).map(|level| level.max);
        let gpu_level = |signal: Signal| if self.has_stale_gpus { None } else { self.level(signal) };
        let gpu_joules = if self.has_stale_gpus { None } else { self.gpu_joules(duration_s) };
        let resources = Resources {
            gpus: peak(Signal::GpuCount).map(rounded),
            gpu_memory_peak_bytes: peak(Signal::GpuMemoryMib).map(|mib| rounded(mib * MIB)),
            gpu_utilization: gpu_level(Signal::GpuBusyPercent).map(|percent| percent.mean / 100.0),
            gpu_power_w: gpu_level(Signal::GpuWatts),
            gpu_throttled_share: gpu_level(Signal::GpuThrottleReasons).map(|throttled| throttled.mean),
            gpu_joules,
            joules_per_output_token: gpu_joules.and_then(|joules| ratio(joules, output_tokens)),
            process_memory_peak_bytes: peak(Signal::ProcessBytes).map(rounded),
            host_memory_peak_bytes: peak(Signal::HostBytes).map(rounded),
        };
        (resources != Resources::default()).then_some(resources)
    }

    fn gpu_joules(&self, duration_s: f64) -> Option<f64> {
        let millijoules = if self.has_late_energy { None } else { self.gained(Signal::GpuMillijoules) };
        let counted = millijoules.map(|millijoules| millijoules / 1e3);
        let Some(watts) = self.level(Signal::GpuWatts) else {
            return counted.filter(|&joules| joules > 0.0);
        };
        let estimated = watts.mean * duration_s;
        let agrees = |joules: &f64| (joules / estimated - 1.0).abs() < MAX_ENERGY_DISAGREEMENT;
        Some(counted.filter(agrees).unwrap_or(estimated))
    }

    /// The counts, without any lines. `None` if no log was read.
    pub fn server_log(&self) -> Option<ServerLog> {
        let mut counts = BTreeMap::new();
        for (kind, _) in LOG_KINDS {
            counts.insert(kind.to_owned(), rounded(self.gained(Signal::LogLines(kind))?));
        }
        let ended_in_header = self.gained(Signal::LogLines(LOG_ENDED_IN_HEADER.0)).map_or(0, rounded);
        Some(ServerLog { counts, ended_in_header, lines: Vec::new() })
    }
}
