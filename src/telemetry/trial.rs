//! Tries a server's metrics pages before any load, and keeps the first that is safe to read under it.

use std::time::Instant;

use super::gpu;
use super::scrape::{SLOW_READING, ScrapeError, Scraper};
use crate::model::record::Reading;

/// A page that may hold a server's metrics.
pub(super) struct Candidate {
    pub scraper: Scraper,
    /// Its URL without credentials.
    pub name: String,
    /// Whether it is read however its trial goes: the user named it, or it is known to be cheap.
    pub is_trusted: bool,
}

/// A page after its first reading.
pub(super) struct ScrapeTrial {
    /// Absent if the page is not to be read again.
    pub scraper: Option<Scraper>,
    pub name: String,
    pub first_reading: Reading,
}

impl ScrapeTrial {
    /// A later page is asked for only if the earlier ones are absent or hold nothing.
    fn of_best(candidates: Vec<Candidate>) -> Option<Self> {
        let mut best: Option<Self> = None;
        for candidate in candidates {
            let trial = Self::run(candidate);
            if trial.failed_for_now() || !trial.first_reading.series.is_empty() {
                return Some(trial);
            }
            // A page that is empty for now may get its series with the load.
            if best.as_ref().is_none_or(|best| best.scraper.is_none()) {
                best = Some(trial);
            }
        }
        best
    }

    fn run(Candidate { mut scraper, name, is_trusted }: Candidate) -> Self {
        let started = Instant::now();
        let mut outcome = scraper.read_page();
        // One hiccup would cost the first point its counters. A slow page is not waited for twice.
        if matches!(outcome, Err(ScrapeError::Transient(_))) && started.elapsed() < SLOW_READING {
            outcome = scraper.read_page();
        }
        let took = started.elapsed();
        let why_not = match outcome {
            Ok(first_reading) if is_trusted => return Self { scraper: Some(scraper), name, first_reading },
            Err(ScrapeError::Transient(why)) if is_trusted => {
                return Self { scraper: Some(scraper), name, first_reading: Reading::failed(why) };
            }
            Err(ScrapeError::Permanent(why)) => why,
            _ if took >= SLOW_READING => {
                format!(
                    "it took {:.1} s, and reading it under load could block the server",
                    took.as_secs_f64()
                )
            }
            Err(ScrapeError::Transient(why)) => why,
            Ok(reading) if reading.series.is_empty() => "it has no series that is known here".to_owned(),
            Ok(first_reading) => return Self { scraper: Some(scraper), name, first_reading },
        };
        Self { scraper: None, name, first_reading: Reading::failed(why_not) }
    }

    /// Whether it failed, and may yet answer during the run.
    pub fn failed_for_now(&self) -> bool {
        self.first_reading.error.is_some() && self.scraper.is_some()
    }

    pub fn is_gpu_exporter(&self) -> bool {
        let series = &self.first_reading.series;
        !series.is_empty() && series.iter().all(gpu::is_dcgm)
    }
}

/// Gives a trial for each server that has candidates. All run at once, so that several slow ones cost the time of one.
pub(super) fn try_all(servers: Vec<Vec<Candidate>>) -> Vec<ScrapeTrial> {
    std::thread::scope(|scope| {
        let mut threads = Vec::new();
        for candidates in servers {
            threads.push(scope.spawn(|| ScrapeTrial::of_best(candidates)));
        }
        let mut trials = Vec::new();
        for thread in threads {
            trials.extend(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        trials
    })
}
