//! What counters gained and gauges showed over a stretch of time, and the figures that follow.

use std::collections::BTreeMap;

use super::stats::ratio;
use super::{Level, Resources, ServerLog, ServerState};
use crate::engine::Signal;
use crate::engine::series::LOG_KINDS;

#[derive(Clone, Debug, Default)]
pub(super) struct Activity {
    pub gained: BTreeMap<Signal, f64>,
    pub levels: BTreeMap<Signal, Level>,
    /// A counter of the engine's fell, so none of their gains is known.
    pub reset: bool,
}

pub(super) fn whole(value: f64) -> u64 {
    value.round() as u64
}

impl Activity {
    pub fn gain(&mut self, signal: Signal, amount: f64) {
        *self.gained.entry(signal).or_default() += amount;
    }

    pub fn show(&mut self, signal: Signal, value: f64) {
        let level = self.levels.entry(signal).or_insert(Level { n: 0, mean: 0.0, max: value });
        level.n += 1;
        level.mean += (value - level.mean) / level.n as f64;
        level.max = level.max.max(value);
    }

    pub fn gained(&self, signal: Signal) -> Option<f64> {
        self.gained.get(&signal).copied().filter(|_| !(self.reset && signal.is_engines()))
    }

    pub fn level(&self, signal: Signal) -> Option<Level> {
        self.levels.get(&signal).copied()
    }

    pub fn server(&self) -> Option<ServerState> {
        let uncached = self.gained(Signal::UncachedInputTokens);
        let hit_rate = self.gained(Signal::CacheHits).and_then(|hits| {
            let by_misses = self.gained(Signal::CacheMisses).or(uncached).map(|misses| hits + misses);
            ratio(hits, self.gained(Signal::CacheQueries).or(by_misses).or(self.gained(Signal::InputTokens))?)
        });
        let state = ServerState {
            running: self.level(Signal::Running),
            waiting: self.level(Signal::Waiting),
            kv_cache_use: self.level(Signal::KvUse),
            prefix_cache_hit_rate: hit_rate,
            preemptions: self.gained(Signal::Preemptions).map(whole),
            input_tokens: self.gained(Signal::InputTokens).or(uncached).map(whole),
            output_tokens: self.gained(Signal::OutputTokens).map(whole),
        };
        (state != ServerState::default()).then_some(state)
    }

    pub fn resources(&self, seconds: f64, output_tokens: f64) -> Option<Resources> {
        let peak = |signal: Signal, unit: f64| self.level(signal).map(|level| whole(level.max * unit));
        let power = self.level(Signal::GpuWatts);
        // An exporter renews its counters too seldom to show anything over a short time.
        let counted = self.gained(Signal::GpuMillijoules).map(|millijoules| millijoules / 1e3);
        let by_power = power.map(|watts| watts.mean * seconds);
        let joules = counted
            .filter(|&joules| by_power.map_or(joules > 0.0, |rough| (joules / rough - 1.0).abs() < 0.25));
        let resources = Resources {
            gpus: peak(Signal::GpuCount, 1.0),
            gpu_memory_peak_bytes: peak(Signal::GpuMemoryMib, f64::from(1 << 20)),
            gpu_utilization: self.level(Signal::GpuBusyPercent).map(|percent| percent.mean / 100.0),
            gpu_power_w: power,
            gpu_throttled_share: self.level(Signal::GpuThrottleReasons).map(|throttled| throttled.mean),
            gpu_joules: joules.or(by_power),
            joules_per_output_token: joules.or(by_power).and_then(|joules| ratio(joules, output_tokens)),
            process_memory_peak_bytes: peak(Signal::ProcessBytes, 1.0),
            host_memory_peak_bytes: peak(Signal::HostBytes, 1.0),
        };
        (resources != Resources::default()).then_some(resources)
    }

    /// Without its lines.
    pub fn server_log(&self) -> Option<ServerLog> {
        let count = |(kind, _): (&'static str, &str)| {
            Some((kind.to_owned(), whole(self.gained(Signal::LogLines(kind))?)))
        };
        Some(ServerLog {
            counts: LOG_KINDS.into_iter().map(count).collect::<Option<_>>()?,
            lines: Vec::new(),
        })
    }
}
