//! The state that all connections share.

use std::sync::atomic::AtomicU64;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, SystemTime};

use tokio::time::Instant;

use super::Config;
use super::batch::Batch;
use super::cache::PrefixCache;
use super::iterations::Iterations;
use super::tokenizer::Vocabulary;
use super::truth::Truth;

pub(super) struct Server {
    pub(super) config: Config,
    pub(super) started: Instant,
    /// `started` on the wall clock, since the Unix epoch.
    pub(super) started_unix: Duration,
    pub(super) batch: Batch,
    /// How many valid generation requests have arrived. Unlike the truth, it is never reset.
    pub(super) accepted: AtomicU64,
    /// Acceptance decays from here, so that it does not matter how long the server stood idle before.
    pub(super) first_draft: OnceLock<Instant>,
    /// Likewise for a slide in speed.
    pub(super) first_step: OnceLock<Instant>,
    cache: Mutex<PrefixCache>,
    iterations: Mutex<Iterations>,
    vocabulary: Mutex<Vocabulary>,
    truth: Mutex<Truth>,
}

impl Server {
    pub(super) fn new(config: Config) -> Self {
        Self {
            started: Instant::now(),
            started_unix: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
            batch: Batch::new(config.slots),
            accepted: AtomicU64::new(0),
            first_draft: OnceLock::new(),
            first_step: OnceLock::new(),
            cache: Mutex::default(),
            iterations: Mutex::default(),
            vocabulary: Mutex::default(),
            truth: Mutex::default(),
            config,
        }
    }

    pub(super) fn micros_at(&self, instant: Instant) -> u64 {
        instant.duration_since(self.started).as_micros() as u64
    }

    pub(super) fn unix_seconds(&self) -> u64 {
        (self.started_unix + self.started.elapsed()).as_secs()
    }

    pub(super) fn cache(&self) -> MutexGuard<'_, PrefixCache> {
        lock(&self.cache)
    }

    pub(super) fn iterations(&self) -> MutexGuard<'_, Iterations> {
        lock(&self.iterations)
    }

    pub(super) fn vocabulary(&self) -> MutexGuard<'_, Vocabulary> {
        lock(&self.vocabulary)
    }

    pub(super) fn truth(&self) -> MutexGuard<'_, Truth> {
        lock(&self.truth)
    }
}

/// One thread serves everything, so these locks are never contended.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
