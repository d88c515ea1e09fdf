//! The client watches itself: how late its event loops react, and how busy they are.
//!
//! A thread wakes every loop on a fixed schedule, and each loop notes how long after the scheduled
//! time it got round to it. A chunk that arrived at that moment would have been read as late.
//! The loops' own timers cannot do this, since they are only good to a millisecond or two.

use std::ops::Range;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use hdrhistogram::Histogram;
use rustix::time::{ClockId, clock_gettime};
use tokio::runtime::Handle;
use tokio::sync::watch;

use crate::base::clock::Clock;
use crate::base::error::Result;
use crate::base::runtime::{self, lock};
use crate::client::wait_for_read_turn;
use crate::model::record::ClientStats;

/// A prime, so that the probes do not keep step with a server's round intervals.
const PROBE_EVERY_US: u64 = 19_997;
/// A lag of this length is a pause, whose time is recorded.
pub(super) const MIN_PAUSE_US: u64 = 500_000;
/// Bounds the events of a client that keeps freezing. Its lag still shows the rest.
const MAX_PAUSES_PER_LOOP: usize = 1000;

pub(super) struct LagMonitor {
    clock: Clock,
    loops: Vec<Arc<Mutex<LoopStats>>>,
    since_us: u64,
    process_cpu_us: u64,
}

struct LoopStats {
    lag_us: Histogram<u64>,
    cpu_us: u64,
    /// Those that have not been taken yet.
    pauses_us: Vec<Range<u64>>,
    pause_count: usize,
}

impl LagMonitor {
    pub fn start<'a>(event_loops: impl Iterator<Item = &'a Handle>, clock: Clock) -> Result<Self> {
        let since_us = clock.now_us();
        let (probes, probed) = watch::channel(());
        let mut loops = Vec::new();
        for event_loop in event_loops {
            let lag_us = Histogram::new(3).expect("three significant digits are allowed");
            let stats =
                Arc::new(Mutex::new(LoopStats { lag_us, cpu_us: 0, pauses_us: Vec::new(), pause_count: 0 }));
            event_loop.spawn(measure_lag(probed.clone(), Arc::downgrade(&stats), clock, since_us));
            loops.push(stats);
        }
        drop(probed);
        runtime::thread("lag-monitor", move || {
            loop {
                let into_interval_us = (clock.now_us() - since_us) % PROBE_EVERY_US;
                std::thread::sleep(Duration::from_micros(PROBE_EVERY_US - into_interval_us));
                if probes.send(()).is_err() {
                    return;
                }
            }
        })?;
        Ok(Self { clock, loops, since_us, process_cpu_us: cpu_us(ClockId::ProcessCPUTime) })
    }

    /// When a loop stood still, since the last call.
    pub fn take_pauses_us(&self) -> Vec<Range<u64>> {
        self.loops.iter().flat_map(|stats| std::mem::take(&mut lock(stats).pauses_us)).collect()
    }

    /// `None` if the point was too short for a single probe.
    pub fn finish(self) -> Option<ClientStats> {
        let mut lag_us = lock(self.loops.first()?).lag_us.clone();
        for other in &self.loops[1..] {
            lag_us += &lock(other).lag_us;
        }
        if lag_us.is_empty() {
            return None;
        }
        Some(ClientStats {
            watched_us: self.clock.now_us() - self.since_us,
            lag_samples: lag_us.len(),
            lag_mean_us: lag_us.mean().round() as u64,
            lag_p99_us: lag_us.value_at_quantile(0.99),
            lag_max_us: lag_us.max(),
            process_cpu_us: cpu_us(ClockId::ProcessCPUTime) - self.process_cpu_us,
            thread_cpu_us: self.loops.iter().map(|stats| lock(stats).cpu_us).collect(),
            held_back_us: None,
        })
    }
}

async fn measure_lag(
    mut probed: watch::Receiver<()>,
    stats: Weak<Mutex<LoopStats>>,
    clock: Clock,
    since_us: u64,
) {
    let cpu_before_us = cpu_us(ClockId::ThreadCPUTime);
    let mut due_us = since_us + PROBE_EVERY_US;
    while probed.changed().await.is_ok() {
        wait_for_read_turn().await;
        let now_us = clock.now_us();
        let Some(stats) = stats.upgrade() else { return };
        let mut stats = lock(&stats);
        if now_us >= due_us + MIN_PAUSE_US && stats.pause_count < MAX_PAUSES_PER_LOOP {
            // It may have begun at any time since the last probe.
            stats.pauses_us.push(due_us - PROBE_EVERY_US..now_us);
            stats.pause_count += 1;
        }
        // Every probe that a long pause swallowed counts, or the pause would weigh as one sample.
        while due_us <= now_us {
            stats.lag_us.record(now_us - due_us).expect("the histogram grows to fit");
            due_us += PROBE_EVERY_US;
        }
        stats.cpu_us = cpu_us(ClockId::ThreadCPUTime) - cpu_before_us;
    }
}

fn cpu_us(whose: ClockId) -> u64 {
    Duration::try_from(clock_gettime(whose)).map_or(0, |time| time.as_micros() as u64)
}
