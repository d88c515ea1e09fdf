//! Serialises requests on a thread of its own, ahead of the workers.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::Thread;
use std::time::Duration;

use async_channel::{Receiver, Sender};

use crate::base::error::Result;
use crate::base::runtime;
use crate::model::plan::Point;
use crate::model::record::Phase;
use crate::workload::{PreparedRequest, Prompts, RequestKey};

/// Enough for a server that answers in no time; few enough to be made in a moment.
const SPARE_REQUESTS: usize = 256;
/// Beyond two requests for each worker, the stock grows only up to this size.
const SPARE_BYTES: usize = 32 << 20;
/// The feeder looks at its stock this often, so that taking a request rarely has to wake it.
const RESTOCK_EVERY: Duration = Duration::from_millis(50);

pub(super) struct Feeder {
    outlet: Outlet,
    stocked: Arc<AtomicBool>,
}

/// Where workers take their requests, in order.
#[derive(Clone)]
pub(super) struct Outlet {
    requests: Receiver<PreparedRequest>,
    feeder: Thread,
    low_mark: usize,
}

impl Feeder {
    pub fn start(
        prompts: Arc<Prompts>,
        point: &Point,
        attempt: u32,
        phase: Phase,
        count: Option<u64>,
    ) -> Result<Self> {
        let point = point.clone();
        // One wave to start with, and one for when all of it ends at once.
        let two_waves = 2 * point.warm_workers() as usize;
        let (sender, requests) = async_channel::unbounded();
        let stocked = Arc::new(AtomicBool::new(false));
        let told = stocked.clone();
        let first = prompts.request(RequestKey { point: &point, attempt, phase, index: 0 });
        let stock = two_waves + SPARE_REQUESTS.min(SPARE_BYTES / first.body.len());
        let thread = runtime::background_thread("feeder", move || {
            let mut schedule = prompts.schedule(&point).take_while(|_| phase == Phase::Measured);
            let request = |index| PreparedRequest {
                due_us: schedule.next(),
                ..prompts.request(RequestKey { point: &point, attempt, phase, index })
            };
            feed((0..count.unwrap_or(u64::MAX)).map(request), &sender, stock, &told);
        })?;
        Ok(Self {
            outlet: Outlet { requests, feeder: thread.thread().clone(), low_mark: stock / 2 },
            stocked,
        })
    }

    pub fn outlet(&self) -> Outlet {
        self.outlet.clone()
    }

    pub fn wait_until_stocked(&self, give_up: impl Fn() -> bool) {
        while !self.stocked.load(Relaxed) && !self.outlet.requests.is_closed() && !give_up() {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

impl Drop for Feeder {
    fn drop(&mut self) {
        self.outlet.requests.close();
    }
}

fn feed(
    mut requests: impl Iterator<Item = PreparedRequest>,
    sender: &Sender<PreparedRequest>,
    stock: usize,
    stocked: &AtomicBool,
) {
    while !sender.is_closed() {
        if sender.len() >= stock {
            stocked.store(true, Relaxed);
            std::thread::park_timeout(RESTOCK_EVERY);
        } else if requests.next().is_none_or(|request| sender.try_send(request).is_err()) {
            return;
        }
    }
}

impl Outlet {
    pub async fn take(&self) -> Option<PreparedRequest> {
        if self.requests.len() <= self.low_mark {
            self.feeder.unpark();
        }
        self.requests.recv().await.ok()
    }
}
