//! Writes records as the run goes, on a thread of its own, away from the timing path.

mod scribe;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::Thread;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub(crate) use self::scribe::RecordBuilder;
use crate::archive::{self, Journal, RunFolder};
use crate::base::error::{Error, Result};
use crate::base::runtime::{self, lock};
use crate::client::{Exchange, ExchangeOutcome};
use crate::model::record::{Event, Phase};
use crate::workload::RequestMeta;

/// Records are collected in batches, so that handing one over wakes no thread.
const WRITE_EVERY: Duration = Duration::from_millis(50);
const MAX_WAITING: usize = 16_384;

/// Where in the run a request belongs.
#[derive(Clone, Debug, Default)]
pub(crate) struct RequestLabels {
    pub point: String,
    pub attempt: u32,
    pub phase: Phase,
    pub round: u32,
}

/// A request as its worker left it.
#[derive(Debug, Default)]
pub(crate) struct FinishedRequest {
    pub labels: RequestLabels,
    pub worker: u32,
    pub replica: u32,
    pub ticket: RequestMeta,
    pub scheduled_us: u64,
    pub exchange: Exchange,
}

enum Message {
    Request(Box<FinishedRequest>, OwnedSemaphorePermit),
    /// Answered once all before it is on disk.
    Flush(Sender<u64>),
}

#[derive(Clone)]
pub(crate) struct RecordSender {
    messages: Sender<Message>,
    room: Arc<Semaphore>,
}

impl RecordSender {
    /// Waits only if the writer is far behind. That shows as send delay, where a backlog would only eat memory.
    pub async fn add(&self, finished: FinishedRequest) {
        if !matches!(finished.exchange.ending, ExchangeOutcome::Unsent(_))
            && let Ok(place) = self.room.clone().acquire_owned().await
        {
            // If the writer has failed, the run is already being stopped for that.
            let _ = self.messages.send(Message::Request(Box::new(finished), place));
        }
    }
}

pub(crate) struct Recorder {
    inbox: RecordSender,
    writer: Thread,
    events: Mutex<Journal>,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    failure: OnceLock<String>,
    /// The bits of an `f64`.
    tokens_per_chunk: AtomicU64,
}

impl Recorder {
    pub fn start(folder: &RunFolder, scribe: RecordBuilder) -> Result<Self> {
        let (requests, events) = (folder.journal(archive::REQUESTS)?, folder.journal(archive::EVENTS)?);
        let (sender, receiver) = mpsc::channel();
        let shared = Arc::new(Shared { tokens_per_chunk: 1f64.to_bits().into(), ..Shared::default() });
        let theirs = shared.clone();
        let writer = runtime::background_thread("recorder", move || {
            if let Err(error) = write_all(&receiver, scribe, requests, &theirs) {
                theirs.failure.get_or_init(|| error.to_string());
            }
        })?;
        Ok(Self {
            inbox: RecordSender { messages: sender, room: Arc::new(Semaphore::new(MAX_WAITING)) },
            writer: writer.thread().clone(),
            events: Mutex::new(events),
            shared,
        })
    }

    pub fn inbox(&self) -> RecordSender {
        self.inbox.clone()
    }

    /// It is on disk at once, since records count only if their point's start is.
    pub fn event(&self, event: &Event) -> Result<()> {
        let mut events = lock(&self.events);
        events.append(event)?;
        events.sync()
    }

    /// Waits until every record so far is on disk, and gives the number of measured ones since the last call.
    pub fn flush(&self) -> Result<u64> {
        let (done, flushed) = mpsc::channel();
        // A writer that has failed drops the message, and with it `done`.
        drop(self.inbox.messages.send(Message::Flush(done)));
        self.writer.unpark();
        flushed
            .recv()
            .map_err(|_| Error::System(self.failure().unwrap_or_else(|| "the recorder crashed".to_owned())))
    }

    pub fn failure(&self) -> Option<String> {
        self.shared.failure.get().cloned()
    }

    /// For the progress display; 1 until a reply has told otherwise.
    pub fn tokens_per_chunk(&self) -> f64 {
        f64::from_bits(self.shared.tokens_per_chunk.load(Relaxed))
    }
}

fn write_all(
    receiver: &Receiver<Message>,
    mut scribe: RecordBuilder,
    mut requests: Journal,
    shared: &Shared,
) -> Result<()> {
    let mut measured = 0;
    loop {
        match receiver.try_recv() {
            Ok(Message::Request(finished, _place)) => {
                measured += u64::from(finished.labels.phase == Phase::Measured);
                requests.append(&scribe.record(*finished))?;
            }
            Ok(Message::Flush(done)) => match requests.sync() {
                Ok(()) => drop(done.send(std::mem::take(&mut measured))),
                // The cause must be there by the time the asker sees `done` dropped.
                Err(error) => {
                    return Err(Error::System(shared.failure.get_or_init(|| error.to_string()).clone()));
                }
            },
            Err(TryRecvError::Empty) => {
                requests.flush()?;
                shared.tokens_per_chunk.store(scribe.tokens_per_chunk().unwrap_or(1.0).to_bits(), Relaxed);
                std::thread::park_timeout(WRITE_EVERY);
            }
            Err(TryRecvError::Disconnected) => return requests.sync(),
        }
    }
}
