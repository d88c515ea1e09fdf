//! Tries a server's metrics pages before any load, and keeps the first that is safe to read under it.

use std::time::{Duration, Instant};

use super::gpu;
use super::scrape::{SLOW_READING, ScrapeError, Scraper};
use crate::model::record::{MetricsSource, Reading};

/// One hiccup would cost the first point its counters.
const TRIES: u32 = 2;
/// An untrusted page that fails its trial is lost for the whole run.
const TRIES_IF_UNTRUSTED: u32 = 4;
const RETRY_PAUSE: Duration = Duration::from_millis(100);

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
            if best.as_ref().is_none_or(|best| trial.is_as_telling_as(best)) {
                best = Some(trial);
            }
        }
        best
    }

    /// Of two pages without series. One that is still read may get its series with the load, and one that
    /// exists says more than one that does not.
    fn is_as_telling_as(&self, earlier: &Self) -> bool {
        let may_be_absent =
            |trial: &Self| trial.first_reading.error.as_deref().is_some_and(MetricsSource::may_have_no_page);
        earlier.scraper.is_none() && (may_be_absent(earlier) || !may_be_absent(self))
    }

    fn run(Candidate { mut scraper, name, is_trusted }: Candidate) -> Self {
        let (outcome, took) =
            read_with_retries(&mut scraper, if is_trusted { TRIES } else { TRIES_IF_UNTRUSTED });
        let is_slow = took >= SLOW_READING;
        let is_json = scraper.is_trtllm_json();
        let why_not = match outcome {
            Ok(first_reading) if is_trusted => return Self { scraper: Some(scraper), name, first_reading },
            Err(ScrapeError::Transient(why)) if is_trusted => {
                return Self { scraper: Some(scraper), name, first_reading: Reading::failed(why) };
            }
            Err(ScrapeError::Permanent(why) | ScrapeError::Transient(why)) => why,
            // Only the JSON page blocks the server, so Prometheus text may be slow.
            Ok(_) if is_json && is_slow => {
                format!(
                    "it took {:.1} s, and reading it under load could block the server",
                    took.as_secs_f64()
                )
            }
            Ok(reading) if is_json && reading.series.is_empty() => "it had no statistics".to_owned(),
            Ok(reading) if reading.series.is_empty() => MetricsSource::NO_KNOWN_SERIES.to_owned(),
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

/// Also gives the time that the last try took. A slow page is not waited for twice.
fn read_with_retries(scraper: &mut Scraper, mut tries: u32) -> (Result<Reading, ScrapeError>, Duration) {
    loop {
        let started = Instant::now();
        let outcome = scraper.read_page();
        let took = started.elapsed();
        tries -= 1;
        if tries == 0 || took >= SLOW_READING || !matches!(outcome, Err(ScrapeError::Transient(_))) {
            return (outcome, took);
        }
        std::thread::sleep(RETRY_PAUSE);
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
