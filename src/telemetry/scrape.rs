//! Reads a metrics endpoint, in Prometheus text or TensorRT-LLM's JSON.

use std::time::{Duration, Instant};

use serde_json::Value;
use tokio::runtime::Runtime;
use url::Url;

use super::trtllm_stats::IterationTotals;
use super::{Collector, Occasion, prometheus};
use crate::base::error::Result;
use crate::base::{json, runtime};
use crate::client::{Connector, FetchedPage, PageClient, Secrets, failure};
use crate::engine::series;
use crate::model::record::{Reading, When};

/// TensorRT-LLM takes a little over four seconds when it has nothing to report.
pub(super) const SCRAPE_TIMEOUT: Duration = Duration::from_secs(5);
/// Half of the time for which it then blocks.
pub(super) const SLOW_READING: Duration = Duration::from_secs(1);
/// A slow page is left alone for this many times as long as it took.
const SLOW_PAGE_PAUSE: u32 = 4;
const MAX_PAGE_BYTES: usize = 32 << 20;
/// A rack of engines has a few hundred series of the kinds that are used.
const MAX_SERIES: usize = 10_000;
/// For the labels of all those series. A reading is one line of an archive, even if every byte is escaped.
const MAX_LABELS: usize = 300_000;
const MAX_SERIES_BYTES: usize = 8 << 20;
/// TensorRT-LLM's statistics have about a hundred values for each of a few thousand iterations.
const MAX_JSON_VALUES: usize = 2_000_000;

pub(super) struct Scraper {
    url: Url,
    /// Whether `--metrics-url` names it, so that it is read even if it may block the server.
    is_named: bool,
    client: PageClient,
    secrets: Secrets,
    /// Absent only while the scraper is being dropped.
    runtime: Option<Runtime>,
    /// Present once the page has turned out to be TensorRT-LLM's JSON.
    trtllm_totals: Option<IterationTotals>,
    /// Whether the latest page of that JSON had any iteration.
    had_iterations: bool,
    /// Once this is so, an empty page is a failed reading.
    has_had_series: bool,
    has_given_up: bool,
}

/// Why a page could not be read.
pub(super) enum ScrapeError {
    Transient(String),
    /// Asking again is no use: the page is absent, forbidden or too large.
    Permanent(String),
}

impl Scraper {
    pub fn new(connector: &Connector, url: Url, is_named: bool) -> Result<Self> {
        Ok(Self {
            url,
            is_named,
            client: connector.page_client()?,
            secrets: connector.access.secrets.clone(),
            runtime: Some(runtime::single_threaded()?),
            trtllm_totals: None,
            had_iterations: false,
            has_had_series: false,
            has_given_up: false,
        })
    }

    /// An error's message is redacted.
    pub fn read_page(&mut self) -> Result<Reading, ScrapeError> {
        let mut outcome = self.fetch().and_then(|page| self.parse(&page));
        match &mut outcome {
            Ok(reading) => self.has_had_series |= !reading.series.is_empty(),
            Err(ScrapeError::Transient(message) | ScrapeError::Permanent(message)) => {
                *message = self.secrets.redact(message);
            }
        }
        outcome
    }

    /// Whether the page has turned out to be TensorRT-LLM's JSON.
    pub fn is_trtllm_json(&self) -> bool {
        self.trtllm_totals.is_some()
    }

    fn fetch(&self) -> Result<Vec<u8>, ScrapeError> {
        let get = self.client.fetch(self.url.clone(), None, MAX_PAGE_BYTES);
        let runtime = self.runtime.as_ref().expect("the runtime lives as long as the scraper");
        let Ok(answer) = runtime.block_on(async { tokio::time::timeout(SCRAPE_TIMEOUT, get).await }) else {
            return Err(ScrapeError::Transient(format!("no answer within {} s", SCRAPE_TIMEOUT.as_secs())));
        };
        let FetchedPage { status, headers, body: page } =
            answer.map_err(|error| ScrapeError::Transient(error.message))?;
        let compressed = failure::compressed(&headers);
        match status {
            ..300 if page.len() > MAX_PAGE_BYTES => {
                Err(ScrapeError::Permanent(format!("the page is over {} MiB", MAX_PAGE_BYTES >> 20)))
            }
            ..300 => compressed.map_or(Ok(page), |error| Err(ScrapeError::Permanent(error.message))),
            300..=407 | 501 => Err(ScrapeError::Permanent(format!("HTTP {status}"))),
            _ => Err(ScrapeError::Transient(format!("HTTP {status}"))),
        }
    }

    fn parse(&mut self, page: &[u8]) -> Result<Reading, ScrapeError> {
        if page.trim_ascii_start().starts_with(b"[") {
            self.parse_trtllm(page)
        } else {
            parse_prometheus(page)
        }
    }

    fn parse_trtllm(&mut self, page: &[u8]) -> Result<Reading, ScrapeError> {
        if json::weight(page) > MAX_JSON_VALUES {
            return Err(ScrapeError::Transient(format!("the page has over {MAX_JSON_VALUES} values")));
        }
        let iterations: Vec<Value> = serde_json::from_slice(page)
            .map_err(|error| ScrapeError::Transient(format!("broken JSON: {error}")))?;
        self.had_iterations = !iterations.is_empty();
        Ok(Reading::of(self.trtllm_totals.get_or_insert_default().add(iterations)))
    }

    fn read_or_fail(&mut self) -> Reading {
        match self.read_page() {
            Ok(reading) if reading.series.is_empty() && self.has_had_series => {
                Reading::failed("the page was empty")
            }
            Ok(reading) => reading,
            Err(ScrapeError::Transient(message) | ScrapeError::Permanent(message)) => {
                Reading::failed(message)
            }
        }
    }

    fn read_trtllm(&mut self, when: When) -> Reading {
        self.had_iterations = false;
        let started = Instant::now();
        let mut reading = self.read_or_fail();
        let took = started.elapsed();
        // The releases that block are slow with iterations too, but then they only wait. A user may accept that.
        let is_accepted = self.is_named && self.had_iterations;
        if took >= SLOW_READING && !is_accepted {
            self.has_given_up = !self.is_named;
            reading.blocked_ms = (when == When::During).then_some(took.as_millis() as u64);
        }
        reading
    }
}

fn parse_prometheus(page: &[u8]) -> Result<Reading, ScrapeError> {
    let mut parsed =
        prometheus::parse(&String::from_utf8_lossy(page), |name| series::meaning(name).is_some());
    parsed.series.retain(|series| !series::is_dcgm_blank(&series.name, series.value));
    if parsed.series.len() > MAX_SERIES {
        let message = format!("the page has over {MAX_SERIES} series of the kinds that are used");
        return Err(ScrapeError::Permanent(message));
    }
    let labels = parsed.series.iter().flat_map(|series| &series.labels);
    let label_bytes: usize = labels.clone().map(|(name, value)| name.len() + value.len()).sum();
    let name_bytes: usize = parsed.series.iter().map(|series| series.name.len()).sum();
    if labels.count() > MAX_LABELS || label_bytes + name_bytes > MAX_SERIES_BYTES {
        let message = format!(
            "the series that are used have over {MAX_LABELS} labels or {} MiB",
            MAX_SERIES_BYTES >> 20
        );
        return Err(ScrapeError::Permanent(message));
    }
    let mut reading = Reading::of(parsed.series);
    if parsed.unparsed_lines > 0 {
        reading.unparsed_lines = Some(parsed.unparsed_lines);
    }
    Ok(reading)
}

impl Collector for Scraper {
    fn read(&mut self, occasion: Occasion) -> Reading {
        if self.has_given_up {
            return Reading::failed("it turned slow, and reading it again could block the server");
        }
        match &mut self.trtllm_totals {
            None => self.read_or_fail(),
            // An idle engine has no new iterations, and that is when asking for them can block it.
            Some(totals) if !occasion.has_new_output => Reading::of(totals.add(Vec::new())),
            Some(_) => self.read_trtllm(occasion.when),
        }
    }

    fn min_pause(&self, took: Duration) -> Duration {
        // llama-server answers between batches, so its page is slow under load and yet costs nothing.
        if !self.is_trtllm_json() {
            return Duration::ZERO;
        }
        // The server keeps only so many iterations, so a pause would lose some.
        if took < SLOW_READING || self.had_iterations { Duration::ZERO } else { took * SLOW_PAGE_PAUSE }
    }
}

impl Drop for Scraper {
    /// An ordinary drop would wait for a name lookup that hangs.
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dcgms_blank_values_are_no_readings() {
        let page = "DCGM_FI_DEV_POWER_USAGE{gpu=\"0\"} 300\nDCGM_FI_DEV_POWER_USAGE{gpu=\"1\"} 140737488355328\n\
                    DCGM_FI_DEV_GPU_UTIL{gpu=\"0\"} 2147483634\nDCGM_FI_DEV_GPU_UTIL{gpu=\"1\"} 9223372036854775794\n\
                    DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION{gpu=\"0\"} 9e11\n";
        let Ok(reading) = parse_prometheus(page.as_bytes()) else { panic!("the page was refused") };
        assert_eq!(reading.series.iter().map(|series| series.value).collect::<Vec<_>>(), [300.0, 9e11]);
    }
}
