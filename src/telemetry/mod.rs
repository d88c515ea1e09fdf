//! Samples the server and its machine before, during and after each point, off the timing path.
//!
//! Each source is read on a thread of its own, so that a slow or broken one holds up nothing else.

mod gpu;
mod log;
mod memory;
pub(crate) mod prometheus;
mod scrape;
mod sources;
mod trtllm_stats;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

pub(crate) use self::gpu::gpus_of_this_machine;
pub(crate) use self::sources::{Sources, TelemetryOptions};
use crate::archive::Journal;
use crate::base::clock::Clock;
use crate::base::error::{Error, Result};
use crate::base::runtime::{self, lock};
use crate::base::text;
use crate::client::Secrets;
use crate::model::record::{Reading, Sample, When};

/// A short point needs a few samples too.
const EARLY_INTERVAL: Duration = Duration::from_millis(250);
const EARLY_SAMPLES: u32 = 8;
const INTERVAL: Duration = Duration::from_secs(1);
/// Some engines count a request only after its stream has ended.
const COUNTERS_SETTLE: Duration = Duration::from_millis(150);
/// For a reading that is under way, and then the one that is waited for.
const LONGEST_WAIT: Duration = scrape::TIME_LIMIT.saturating_mul(2);
const MAX_TEXT_BYTES: usize = 400;

trait Source: Send {
    fn read(&mut self) -> Reading;
}

struct Watched {
    name: String,
    source: Mutex<Box<dyn Source>>,
    /// Whether its latest reading worked. If not, nobody waits for the next.
    healthy: AtomicBool,
}

pub(crate) struct Telemetry {
    watched: Vec<Arc<Watched>>,
    has_counters: bool,
    store: Arc<Store>,
}

struct Store {
    clock: Clock,
    secrets: Secrets,
    /// An error once writing has failed, or once the run is over.
    journal: Mutex<Result<Journal, String>>,
}

/// The sampling of one point.
pub(crate) struct Watch<'a> {
    telemetry: &'a Telemetry,
    /// Dropping a sender asks for the last reading; the receiver tells of the first and the last.
    threads: Vec<(Option<Sender<()>>, Receiver<()>)>,
}

impl Telemetry {
    pub fn new(sources: &Sources, journal: Journal, clock: Clock, secrets: Secrets) -> Self {
        let store = Arc::new(Store { clock, secrets, journal: Mutex::new(Ok(journal)) });
        Self { watched: sources.watched.clone(), has_counters: sources.has_counters(), store }
    }

    /// Returns once every healthy source has been read, or `give_up` says so.
    pub fn watch(&self, point: &str, attempt: u32, give_up: &dyn Fn() -> bool) -> Result<Watch<'_>> {
        self.let_counters_settle();
        let start = |watched: &Arc<Watched>| {
            let ((stop, stopped), (done, dones)) = (mpsc::channel(), mpsc::channel());
            let blank = Sample {
                point: point.to_owned(),
                attempt,
                source: watched.name.clone(),
                ..Sample::default()
            };
            let (watched, store) = (watched.clone(), self.store.clone());
            runtime::background_thread("telemetry", move || {
                sample_point(&watched, &store, &blank, &stopped, &done)
            })?;
            Ok((Some(stop), dones))
        };
        let watch =
            Watch { telemetry: self, threads: self.watched.iter().map(start).collect::<Result<_>>()? };
        watch.wait(give_up);
        Ok(watch)
    }

    fn let_counters_settle(&self) {
        if self.has_counters {
            std::thread::sleep(COUNTERS_SETTLE);
        }
    }
}

impl Drop for Telemetry {
    /// A reading that comes late must not change a file that is being sealed.
    fn drop(&mut self) {
        *lock(&self.store.journal) = Err("the run is over".to_owned());
    }
}

impl Watch<'_> {
    /// Takes the last readings, and puts all of them on disk.
    pub fn finish(mut self, give_up: &dyn Fn() -> bool) -> Result<()> {
        self.telemetry.let_counters_settle();
        for (stop, dones) in &mut self.threads {
            // A first reading that was not waited for must not pass for the last.
            dones.try_iter().for_each(drop);
            stop.take();
        }
        self.wait(give_up);
        lock(&self.telemetry.store.journal).as_mut().map_err(|why| Error::System(why.clone()))?.sync()
    }

    fn wait(&self, give_up: &dyn Fn() -> bool) {
        const LOOK_EVERY: Duration = Duration::from_millis(250);
        let started = Instant::now();
        for ((_, dones), watched) in self.threads.iter().zip(&self.telemetry.watched) {
            while watched.healthy.load(Relaxed)
                && dones.recv_timeout(LOOK_EVERY) == Err(RecvTimeoutError::Timeout)
            {
                if started.elapsed() >= LONGEST_WAIT || give_up() {
                    return;
                }
            }
        }
    }
}

fn sample_point(watched: &Watched, store: &Store, blank: &Sample, stopped: &Receiver<()>, done: &Sender<()>) {
    // A source that was not waited for may be read only after requests have begun.
    let waited_for = watched.healthy.load(Relaxed);
    let mut source = lock(&watched.source);
    let mut take = |when: When| {
        let reading = source.read();
        let healthy = reading.error.is_none();
        store.add(Sample { when, at_us: store.clock.now_us(), reading, ..blank.clone() });
        watched.healthy.store(healthy, Relaxed);
    };
    take(if waited_for { When::Before } else { When::During });
    // The point may have gone on without waiting.
    let _ = done.send(());
    for count in 0.. {
        let interval = if count < EARLY_SAMPLES { EARLY_INTERVAL } else { INTERVAL };
        if stopped.recv_timeout(interval) != Err(RecvTimeoutError::Timeout) {
            break;
        }
        take(When::During);
    }
    // Nor is an unhealthy one waited for now, and a late reading could hold the next point's work.
    if watched.healthy.load(Relaxed) {
        take(When::After);
    }
}

impl Store {
    fn add(&self, mut sample: Sample) {
        let Reading { series, lines, error, .. } = &mut sample.reading;
        lines.iter_mut().for_each(|line| {
            line.text = Secrets::named_in(&line.text).redact(&self.secrets.redact(&line.text))
        });
        let labels = series.iter_mut().flat_map(|series| series.labels.values_mut());
        for text in labels.chain(lines.iter_mut().map(|line| &mut line.text)).chain(error) {
            *text = text::shortened(&self.secrets.redact(text), MAX_TEXT_BYTES);
        }
        let mut journal = lock(&self.journal);
        if let Ok(open) = journal.as_mut()
            && let Err(error) = open.append(&sample).and_then(|()| open.flush())
        {
            *journal = Err(error.to_string());
        }
    }
}
