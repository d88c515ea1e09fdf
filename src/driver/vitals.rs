//! The client watches itself: how late its event loops react, and how busy they are.
//!
//! A thread pokes every loop on a fixed schedule, and each loop notes how long after the scheduled
//! time it got round to it. A chunk that arrived at that moment would have been stamped as late.
//! The loops' own timers cannot do this, since they are only good to a millisecond or two.

use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use hdrhistogram::Histogram;
use rustix::time::{ClockId, clock_gettime};
use tokio::runtime::Handle;
use tokio::sync::watch;

use crate::base::clock::Clock;
use crate::base::error::Result;
use crate::base::runtime::{self, lock};
use crate::model::record::ClientStats;

/// A prime, so that the pokes do not keep step with a server's round intervals.
const POKE_EVERY_US: u64 = 19_997;

pub(super) struct Vitals {
    clock: Clock,
    loops: Vec<Arc<Mutex<LoopVitals>>>,
    since_us: u64,
    process_cpu_us: u64,
}

struct LoopVitals {
    lag_us: Histogram<u64>,
    cpu_us: u64,
}

impl Vitals {
    /// Watches until [`Self::finish`].
    pub fn watch<'a>(event_loops: impl Iterator<Item = &'a Handle>, clock: Clock) -> Result<Self> {
        let since_us = clock.now_us();
        let (pokes, poked) = watch::channel(());
        let watch_one = |event_loop: &Handle| {
            let lag_us = Histogram::new(3).expect("three significant digits are allowed");
            let vitals = Arc::new(Mutex::new(LoopVitals { lag_us, cpu_us: 0 }));
            event_loop.spawn(note_lag(poked.clone(), Arc::downgrade(&vitals), clock, since_us));
            vitals
        };
        let loops = event_loops.map(watch_one).collect();
        drop(poked);
        runtime::thread("vitals", move || {
            loop {
                let into_interval_us = (clock.now_us() - since_us) % POKE_EVERY_US;
                std::thread::sleep(Duration::from_micros(POKE_EVERY_US - into_interval_us));
                if pokes.send(()).is_err() {
                    return;
                }
            }
        })?;
        Ok(Self { clock, loops, since_us, process_cpu_us: cpu_us(ClockId::ProcessCPUTime) })
    }

    /// `None` if the point was too short for a single poke.
    pub fn finish(self) -> Option<ClientStats> {
        let mut lag_us = lock(self.loops.first()?).lag_us.clone();
        for other in &self.loops[1..] {
            lag_us += &lock(other).lag_us;
        }
        (!lag_us.is_empty()).then(|| ClientStats {
            watched_us: self.clock.now_us() - self.since_us,
            lag_samples: lag_us.len(),
            lag_mean_us: lag_us.mean().round() as u64,
            lag_p99_us: lag_us.value_at_quantile(0.99),
            lag_max_us: lag_us.max(),
            process_cpu_us: cpu_us(ClockId::ProcessCPUTime) - self.process_cpu_us,
            thread_cpu_us: self.loops.iter().map(|vitals| lock(vitals).cpu_us).collect(),
        })
    }
}

async fn note_lag(
    mut poked: watch::Receiver<()>,
    vitals: Weak<Mutex<LoopVitals>>,
    clock: Clock,
    since_us: u64,
) {
    let cpu_before_us = cpu_us(ClockId::ThreadCPUTime);
    let mut due_us = since_us + POKE_EVERY_US;
    while poked.changed().await.is_ok() {
        let now_us = clock.now_us();
        let Some(vitals) = vitals.upgrade() else { return };
        let mut vitals = lock(&vitals);
        // Every poke that a long pause swallowed counts, or the pause would weigh as one sample.
        while due_us <= now_us {
            vitals.lag_us.record(now_us - due_us).expect("the histogram grows to fit");
            due_us += POKE_EVERY_US;
        }
        vitals.cpu_us = cpu_us(ClockId::ThreadCPUTime) - cpu_before_us;
    }
}

fn cpu_us(whose: ClockId) -> u64 {
    Duration::try_from(clock_gettime(whose)).map_or(0, |time| time.as_micros() as u64)
}
