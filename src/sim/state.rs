//! The state that all connections share.

use std::sync::atomic::AtomicU64;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, SystemTime};

use tokio::time::Instant;

use super::Config;
use super::batch::RunningBatch;
use super::cache::PrefixCache;
use super::iterations::IterationLog;
use super::tokenizer::IssuedTokens;
use super::truth::GroundTruth;

pub(super) struct SimState {
    pub(super) config: Config,
    pub(super) started: Instant,
    /// `started` on the wall clock, since the Unix epoch.
    pub(super) started_unix: Duration,
    pub(super) batch: RunningBatch,
    /// How many valid requests to the model have arrived. `DELETE /truth` does not reset it.
    pub(super) valid_requests: AtomicU64,
    /// When the first draft was verified. Acceptance decays from then, so idle time before it has no effect.
    pub(super) first_draft: OnceLock<Instant>,
    /// When the first decode step began. A `Slide` counts from then, so idle time before it has no effect.
    first_step: OnceLock<Instant>,
    cache: Mutex<PrefixCache>,
    iterations: Mutex<IterationLog>,
    issued_tokens: Mutex<IssuedTokens>,
    truth: Mutex<GroundTruth>,
}

impl SimState {
    pub(super) fn new(config: Config) -> Self {
        Self {
            started: Instant::now(),
            started_unix: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
            batch: RunningBatch::new(config.slots),
            valid_requests: AtomicU64::new(0),
            first_draft: OnceLock::new(),
            first_step: OnceLock::new(),
            cache: Mutex::new(PrefixCache::new(config.cache_tokens)),
            iterations: Mutex::default(),
            issued_tokens: Mutex::default(),
            truth: Mutex::default(),
            config,
        }
    }

    /// Microseconds from the server's start to `instant`.
    pub(super) fn micros_at(&self, instant: Instant) -> u64 {
        instant.duration_since(self.started).as_micros() as u64
    }

    pub(super) fn unix_seconds(&self) -> u64 {
        (self.started_unix + self.started.elapsed()).as_secs()
    }

    /// How long a step that begins at `start` takes under `--slide`.
    pub(super) fn slowed(&self, step_time: Duration, start: Instant) -> Duration {
        let Some(slide) = self.config.slide else { return step_time };
        let first_step = *self.first_step.get_or_init(|| start);
        step_time.div_f64(slide.relative_speed(start.duration_since(first_step)))
    }

    /// Whether a request that arrives now is too early, or the load too light, for a fault.
    pub(super) fn spares(&self, request_number: u64) -> bool {
        request_number <= self.config.faults_after || self.batch.running() < self.config.faults_from_load
    }

    pub(super) fn cache(&self) -> MutexGuard<'_, PrefixCache> {
        lock(&self.cache)
    }

    pub(super) fn iterations(&self) -> MutexGuard<'_, IterationLog> {
        lock(&self.iterations)
    }

    pub(super) fn issued_tokens(&self) -> MutexGuard<'_, IssuedTokens> {
        lock(&self.issued_tokens)
    }

    pub(super) fn truth(&self) -> MutexGuard<'_, GroundTruth> {
        lock(&self.truth)
    }
}

/// One thread serves everything, so these locks are never contended.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
