//! Writes records as the run goes, on a thread of its own, away from the timing path.

mod builder;
mod id_check;
mod marks;
mod pooling_check;
mod queue;
mod structure_check;
mod text_samples;
mod think_template;
mod token_counts;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::Thread;
use std::time::{Duration, Instant};

pub(crate) use self::builder::RecordBuilder;
pub(crate) use self::marks::HeldRecord;
pub(crate) use self::pooling_check::ProbeInput;
use self::queue::{QueuedBytes, RecordQueue, RecordingSpeed};
use crate::archive::{self, Journal, RunFolder};
use crate::base::error::{Error, Result};
use crate::base::runtime::{self, lock};
use crate::client::{Exchange, ExchangeOutcome};
use crate::model::record::{Event, Phase};
use crate::workload::RequestMeta;

/// Records are collected in batches, so that handing one over wakes no thread.
const WRITE_EVERY: Duration = Duration::from_millis(50);
/// A larger one wakes it all the same, so that the next reply can have its memory.
const MAX_BATCHED_BYTES: usize = 128 << 10;

/// Where in the run a request belongs.
#[derive(Clone, Debug, Default)]
pub(crate) struct RequestLabels {
    pub point: String,
    pub attempt: u32,
    pub phase: Phase,
    pub round: u32,
}

/// A request as its worker hands it over.
#[derive(Debug, Default)]
pub(crate) struct FinishedRequest {
    pub labels: RequestLabels,
    pub worker: u32,
    pub replica: u32,
    pub meta: RequestMeta,
    pub scheduled_us: u64,
    pub exchange: Exchange,
}

impl FinishedRequest {
    /// About the memory that it takes.
    fn bytes(&self) -> usize {
        let error_bytes = match &self.exchange.outcome {
            ExchangeOutcome::Failed(error) => error.message_bytes(),
            ExchangeOutcome::Ok | ExchangeOutcome::CutOff | ExchangeOutcome::Unsent(_) => 0,
        };
        let texts = self.meta.text.len() + self.meta.embedded_texts.iter().map(String::len).sum::<usize>();
        size_of::<Self>() + texts + self.exchange.reply.heap_bytes() + error_bytes
    }
}

enum RecorderMessage {
    Request(Box<FinishedRequest>, QueuedBytes),
    /// Answered once all before it is on disk.
    Flush(Sender<u64>),
    TakeHeld(Sender<Vec<HeldRecord>>),
    Release(Vec<HeldRecord>),
    TakeProbes(Sender<Vec<ProbeInput>>),
}

#[derive(Clone)]
pub(crate) struct RecordSender {
    messages: Sender<RecorderMessage>,
    queue: Arc<RecordQueue>,
    writer: Thread,
}

impl RecordSender {
    pub fn send(&self, finished: FinishedRequest) {
        if matches!(finished.exchange.outcome, ExchangeOutcome::Unsent(_)) {
            return;
        }
        let queued = self.queue.add(finished.bytes());
        let is_large = finished.meta.pooling.is_some() && queued.bytes > MAX_BATCHED_BYTES;
        // If the writer has failed, the run is already being stopped for that.
        let _ = self.messages.send(RecorderMessage::Request(Box::new(finished), queued));
        if is_large {
            self.writer.unpark();
        }
    }

    /// Whether the writer is so far behind that no request should be started.
    pub fn is_behind(&self) -> bool {
        self.queue.is_full()
    }

    pub async fn catch_up(&self) {
        self.writer.unpark();
        self.queue.wait_for_room().await;
    }
}

pub(crate) struct Recorder {
    sender: RecordSender,
    events: Mutex<Journal>,
    status: Arc<RecorderStatus>,
}

#[derive(Default)]
struct RecorderStatus {
    failure: OnceLock<String>,
    /// The bits of an `f64`.
    tokens_per_chunk: AtomicU64,
}

impl Recorder {
    /// If it `holds_records`, none is written until it has been taken and released. All are held, to keep their order.
    pub fn start(folder: &RunFolder, builder: RecordBuilder, holds_records: bool) -> Result<Self> {
        let requests = folder.journal(archive::REQUESTS)?;
        let events = folder.journal(archive::EVENTS)?;
        let (sender, receiver) = mpsc::channel();
        let status =
            Arc::new(RecorderStatus { tokens_per_chunk: 1f64.to_bits().into(), ..RecorderStatus::default() });
        let writer_status = status.clone();
        let queue = Arc::new(RecordQueue::new());
        let writer_queue = queue.clone();
        let writer = runtime::background_thread("recorder", move || {
            let held = holds_records.then(Vec::new);
            if let Err(error) = write_all(&receiver, &writer_queue, builder, held, requests, &writer_status) {
                writer_status.failure.get_or_init(|| error.to_string());
            }
        })?;
        Ok(Self {
            sender: RecordSender { messages: sender, queue, writer: writer.thread().clone() },
            events: Mutex::new(events),
            status,
        })
    }

    pub fn sender(&self) -> RecordSender {
        self.sender.clone()
    }

    /// It is on disk at once, since records count only if their point's start is.
    pub fn event(&self, event: &Event) -> Result<()> {
        let mut events = lock(&self.events);
        events.append(event)?;
        events.sync()
    }

    /// Waits until every record so far is on disk, and gives the number of measured ones since the last call.
    pub fn flush(&self) -> Result<u64> {
        self.ask(RecorderMessage::Flush)
    }

    /// The records that were held so far, whose code may have to be run.
    pub fn take_held(&self) -> Result<Vec<HeldRecord>> {
        self.ask(RecorderMessage::TakeHeld)
    }

    /// A few of the inputs that were embedded since the last call.
    pub fn take_probes(&self) -> Result<Vec<ProbeInput>> {
        self.ask(RecorderMessage::TakeProbes)
    }

    /// If the writer has failed, the next `flush` says so.
    pub fn release(&self, records: Vec<HeldRecord>) {
        let _ = self.sender.messages.send(RecorderMessage::Release(records));
    }

    fn ask<T>(&self, message: fn(Sender<T>) -> RecorderMessage) -> Result<T> {
        let (reply_to, reply) = mpsc::channel();
        // A writer that has failed drops the message, and with it `reply_to`.
        let _ = self.sender.messages.send(message(reply_to));
        self.sender.writer.unpark();
        reply
            .recv()
            .map_err(|_| Error::System(self.failure().unwrap_or_else(|| "the recorder crashed".to_owned())))
    }

    /// For how long the load has waited for the writer since the last call.
    pub fn take_load_pause(&self) -> Duration {
        self.sender.queue.take_pause()
    }

    pub fn failure(&self) -> Option<String> {
        self.status.failure.get().cloned()
    }

    /// For the progress display; 1 until a reply has told otherwise.
    pub fn tokens_per_chunk(&self) -> f64 {
        f64::from_bits(self.status.tokens_per_chunk.load(Relaxed))
    }
}

fn write_all(
    receiver: &Receiver<RecorderMessage>,
    queue: &RecordQueue,
    mut builder: RecordBuilder,
    mut held: Option<Vec<HeldRecord>>,
    mut requests: Journal,
    status: &RecorderStatus,
) -> Result<()> {
    let mut measured = 0;
    let mut speed = RecordingSpeed::default();
    let mut flushed_at = Instant::now();
    loop {
        match receiver.try_recv() {
            Ok(RecorderMessage::Request(finished, queued)) => {
                if finished.labels.phase == Phase::Measured {
                    measured += 1;
                }
                let started = Instant::now();
                let begun = builder.begin(*finished);
                if let Some(held) = &mut held {
                    held.push(begun);
                    continue;
                }
                let record = builder.finish(begun);
                // Without the writing, since a disk that stalls for a moment should not pause the load.
                speed.add(queued.bytes, started.elapsed());
                queue.fit_to(&speed);
                requests.append(&record)?;
                // A writer that is behind never finds the queue empty.
                if flushed_at.elapsed() >= WRITE_EVERY {
                    requests.flush()?;
                    flushed_at = Instant::now();
                }
            }
            Ok(RecorderMessage::Flush(done)) => match requests.sync() {
                Ok(()) => {
                    // The caller may have stopped waiting.
                    let _ = done.send(measured);
                    measured = 0;
                }
                // The cause must be there by the time `flush` sees `done` dropped.
                Err(error) => {
                    return Err(Error::System(status.failure.get_or_init(|| error.to_string()).clone()));
                }
            },
            Ok(RecorderMessage::TakeHeld(reply_to)) => {
                let _ = reply_to.send(held.as_mut().map(std::mem::take).unwrap_or_default());
            }
            Ok(RecorderMessage::TakeProbes(reply_to)) => {
                let _ = reply_to.send(builder.take_probes());
            }
            Ok(RecorderMessage::Release(records)) => {
                for record in records {
                    requests.append(&builder.finish(record))?;
                }
            }
            Err(TryRecvError::Empty) => {
                requests.flush()?;
                status.tokens_per_chunk.store(builder.tokens_per_chunk().unwrap_or(1.0).to_bits(), Relaxed);
                std::thread::park_timeout(WRITE_EVERY);
            }
            Err(TryRecvError::Disconnected) => return requests.sync(),
        }
    }
}
