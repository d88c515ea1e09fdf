//! Samples the server and its machine before, during and after each point, off the timing path.
//!
//! Each source is read on a thread of its own, so that a slow or broken one holds up nothing else.

mod gpu;
mod gpu_choice;
mod listener;
mod log;
mod memory;
pub(crate) mod prometheus;
mod scrape;
mod sources;
mod trial;
mod trtllm_stats;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

pub(crate) use self::gpu::{local_gpus, used_gpu_bytes};
pub(crate) use self::listener::listens_on;
pub(crate) use self::memory::process_tree_bytes;
pub(crate) use self::sources::{TelemetryOptions, TelemetrySources};
use crate::archive::Journal;
use crate::base::clock::Clock;
use crate::base::error::{Error, Result};
use crate::base::runtime::{self, lock};
use crate::base::text::shortened;
use crate::client::Secrets;
use crate::model::record::{Reading, Sample, When};

/// The first samples of a point come faster, so that a short point has a few too.
const EARLY_SAMPLE_INTERVAL: Duration = Duration::from_millis(250);
const EARLY_SAMPLES: u32 = 8;
const SAMPLE_INTERVAL: Duration = Duration::from_secs(1);
/// Some engines count a request only a moment after its stream has ended.
const COUNTER_LAG: Duration = Duration::from_millis(150);
/// Enough for a reading that is under way, and then for the one that is waited for.
const MAX_WAIT: Duration = scrape::SCRAPE_TIMEOUT.saturating_mul(2);
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// For each label, log line and error in a sample.
const MAX_TEXT_BYTES: usize = 400;

/// Reads one source of telemetry, such as a metrics page or a log.
trait Collector: Send {
    fn read(&mut self, occasion: Occasion) -> Reading;

    /// The least time until the next reading under load, after one that `took` this long.
    fn min_pause(&self, _took: Duration) -> Duration {
        Duration::ZERO
    }
}

#[derive(Clone, Copy, Default)]
struct Occasion {
    when: When,
    /// Whether the server has streamed anything since the last reading.
    has_new_output: bool,
}

/// Counts the chunks that a point's requests have received so far, those of its warm-up included.
pub(crate) type ChunkCounter = Arc<dyn Fn() -> u64 + Send + Sync>;

/// A collector, as the sampling threads of one point after another share it.
struct SampledSource {
    name: String,
    collector: Mutex<Box<dyn Collector>>,
    /// Whether its latest reading worked. If not, nobody waits for the next.
    healthy: AtomicBool,
}

pub(crate) struct Telemetry {
    sources: Vec<Arc<SampledSource>>,
    has_counters: bool,
    writer: Arc<SampleWriter>,
}

/// Redacts samples and appends them to the run's journal.
struct SampleWriter {
    clock: Clock,
    secrets: Secrets,
    /// An error once writing has failed, or once the run is over.
    journal: Mutex<Result<Journal, String>>,
}

/// The sampling of one point, while it goes on.
pub(crate) struct PointSampler<'a> {
    telemetry: &'a Telemetry,
    threads: Vec<SamplerThread>,
}

struct SamplerThread {
    source: Arc<SampledSource>,
    /// Dropping it asks for the last reading.
    stop: Option<Sender<()>>,
    /// Gets a message after the first reading, and is disconnected after the last.
    progress: Receiver<()>,
}

impl Telemetry {
    pub fn new(sources: &TelemetrySources, journal: Journal, clock: Clock, secrets: Secrets) -> Self {
        let writer = Arc::new(SampleWriter { clock, secrets, journal: Mutex::new(Ok(journal)) });
        Self { sources: sources.sampled.clone(), has_counters: sources.has_counters(), writer }
    }

    /// Starts to sample a point. Returns once every healthy source has been read, or on `must_stop`.
    pub fn start_sampling(
        &self,
        point: &str,
        attempt: u32,
        chunks: &ChunkCounter,
        must_stop: &dyn Fn() -> bool,
    ) -> Result<PointSampler<'_>> {
        self.wait_for_counters();
        let mut threads = Vec::new();
        for source in &self.sources {
            let template =
                Sample { point: point.to_owned(), attempt, source: source.name.clone(), ..Sample::default() };
            threads.push(SamplerThread::start(source, self.writer.clone(), template, chunks.clone())?);
        }
        let sampler = PointSampler { telemetry: self, threads };
        sampler.wait_for_readings(must_stop);
        Ok(sampler)
    }

    fn wait_for_counters(&self) {
        if self.has_counters {
            std::thread::sleep(COUNTER_LAG);
        }
    }
}

impl Drop for Telemetry {
    /// A reading that comes late must not change a file that is being sealed.
    fn drop(&mut self) {
        *lock(&self.writer.journal) = Err("the run is over".to_owned());
    }
}

impl PointSampler<'_> {
    /// Takes the last readings, and puts all samples on disk.
    pub fn finish(mut self, must_stop: &dyn Fn() -> bool) -> Result<()> {
        self.telemetry.wait_for_counters();
        for thread in &mut self.threads {
            // The message of a first reading that was not waited for must not pass for the last reading.
            let _ = thread.progress.try_recv();
            thread.stop = None;
        }
        self.wait_for_readings(must_stop);
        self.telemetry.writer.sync()
    }

    fn wait_for_readings(&self, must_stop: &dyn Fn() -> bool) {
        let started = Instant::now();
        for thread in &self.threads {
            while thread.source.is_healthy() {
                match thread.progress.recv_timeout(POLL_INTERVAL) {
                    Ok(()) | Err(RecvTimeoutError::Disconnected) => break,
                    Err(RecvTimeoutError::Timeout) if started.elapsed() >= MAX_WAIT || must_stop() => return,
                    Err(RecvTimeoutError::Timeout) => {}
                }
            }
        }
    }
}

impl SamplerThread {
    /// `template` has the fields that all samples of this source and point share.
    fn start(
        source: &Arc<SampledSource>,
        writer: Arc<SampleWriter>,
        template: Sample,
        chunks: ChunkCounter,
    ) -> Result<Self> {
        let (stop, stop_receiver) = mpsc::channel();
        let (progress_sender, progress) = mpsc::channel();
        let sampled = source.clone();
        runtime::background_thread("telemetry", move || {
            sampled.sample_point(&writer, &template, &chunks, &stop_receiver, &progress_sender);
        })?;
        Ok(Self { source: source.clone(), stop: Some(stop), progress })
    }
}

impl SampledSource {
    fn is_healthy(&self) -> bool {
        self.healthy.load(Ordering::Relaxed)
    }

    fn sample_point(
        &self,
        writer: &SampleWriter,
        template: &Sample,
        chunks: &ChunkCounter,
        stop: &Receiver<()>,
        progress: &Sender<()>,
    ) {
        // The point does not wait for an unhealthy source, whose first reading may thus follow the first requests.
        let first = if self.is_healthy() { When::Before } else { When::During };
        let mut collector = lock(&self.collector);
        // The counts of chunks as the last reading began, and as it ended.
        let (mut chunks_before, mut chunks_after) = (0, 0);
        let mut take_sample = |when: When| {
            // A reading may or may not cover the output that came during it. The last one must miss none of that,
            // and one under load must not count on it.
            let covered = if when == When::After { chunks_before } else { chunks_after };
            chunks_before = chunks();
            let started = Instant::now();
            let reading = collector.read(Occasion { when, has_new_output: chunks_before != covered });
            let min_pause = collector.min_pause(started.elapsed());
            chunks_after = chunks();
            let healthy = reading.error.is_none();
            writer.append(Sample { when, at_us: writer.clock.now_us(), reading, ..template.clone() });
            self.healthy.store(healthy, Ordering::Relaxed);
            min_pause
        };
        let mut min_pause = take_sample(first);
        // Nobody may be listening any more.
        let _ = progress.send(());
        for count in 0.. {
            let interval = if count < EARLY_SAMPLES { EARLY_SAMPLE_INTERVAL } else { SAMPLE_INTERVAL };
            match stop.recv_timeout(interval.max(min_pause)) {
                Err(RecvTimeoutError::Timeout) => min_pause = take_sample(When::During),
                Ok(()) | Err(RecvTimeoutError::Disconnected) => break,
            }
        }
        // The next point does not wait for an unhealthy source, whose last reading could count that point's work.
        if self.is_healthy() {
            take_sample(When::After);
        }
    }
}

impl SampleWriter {
    fn append(&self, mut sample: Sample) {
        self.redact(&mut sample.reading);
        let mut journal = lock(&self.journal);
        if let Ok(open) = journal.as_mut()
            && let Err(error) = open.append(&sample).and_then(|()| open.flush())
        {
            *journal = Err(error.to_string());
        }
    }

    fn sync(&self) -> Result<()> {
        match &mut *lock(&self.journal) {
            Ok(journal) => journal.sync(),
            Err(why) => Err(Error::System(why.clone())),
        }
    }

    /// Also shortens each text.
    fn redact(&self, reading: &mut Reading) {
        for line in &mut reading.lines {
            // A log may also show secrets that this run was never given, such as the server's own key.
            line.text = Secrets::named_in(&line.text).redact(&self.secrets.redact(&line.text));
        }
        let labels = reading.series.iter_mut().flat_map(|series| series.labels.values_mut());
        let lines = reading.lines.iter_mut().map(|line| &mut line.text);
        for text in labels.chain(lines).chain(&mut reading.error) {
            *text = shortened(&self.secrets.redact(text), MAX_TEXT_BYTES);
        }
    }
}
