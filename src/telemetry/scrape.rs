//! Reads a metrics endpoint, in Prometheus text or TensorRT-LLM's JSON.

use std::time::Duration;

use serde_json::Value;
use tokio::runtime::Runtime;
use url::Url;

use super::trtllm_stats::IterationTotals;
use super::{Collector, prometheus};
use crate::base::error::Result;
use crate::base::{json, runtime};
use crate::client::{Connection, Connector, Secrets, failure, read_bounded};
use crate::engine::series;
use crate::model::record::Reading;

/// TensorRT-LLM blocks for two seconds when it has nothing to report.
pub(super) const SCRAPE_TIMEOUT: Duration = Duration::from_secs(4);
const MAX_PAGE_BYTES: usize = 32 << 20;
/// A rack of engines has a few hundred series of the kinds that are used.
const MAX_SERIES: usize = 10_000;
/// TensorRT-LLM's statistics have about a hundred values for each of a few thousand iterations.
const MAX_JSON_VALUES: usize = 2_000_000;

pub(super) struct Scraper {
    /// Routes of one server, which are read as one page.
    pub urls: Vec<Url>,
    connection: Connection,
    secrets: Secrets,
    /// Absent only while the scraper is being dropped.
    runtime: Option<Runtime>,
    trtllm_totals: IterationTotals,
    /// Once this is so, an empty page is a failed reading.
    pub has_had_series: bool,
}

/// Why a page could not be read.
pub(super) enum ScrapeError {
    Transient(String),
    /// Asking again is no use: the page is absent, forbidden or too large.
    Permanent(String),
}

impl Scraper {
    pub fn new(connector: &Connector, urls: Vec<Url>) -> Result<Self> {
        Ok(Self {
            urls,
            // An idle connection would take one of llama-server's few threads from the load.
            connection: connector.clone().without_reuse().connection()?,
            secrets: connector.access.secrets.clone(),
            runtime: Some(runtime::single_threaded()?),
            trtllm_totals: IterationTotals::default(),
            has_had_series: false,
        })
    }

    /// An error's message is redacted.
    pub fn read_page(&mut self, url: &Url) -> Result<Reading, ScrapeError> {
        let mut outcome = self.fetch(url).and_then(|page| self.parse(&page));
        if let Err(ScrapeError::Transient(message) | ScrapeError::Permanent(message)) = &mut outcome {
            *message = self.secrets.redact(message);
        }
        outcome
    }

    fn fetch(&self, url: &Url) -> Result<Vec<u8>, ScrapeError> {
        let get = async {
            let response = self.connection.send(self.connection.request(url.clone(), None)).await?;
            let status = response.status().as_u16();
            Ok((status, read_bounded(response, MAX_PAGE_BYTES).await?))
        };
        let runtime = self.runtime.as_ref().expect("the runtime lives as long as the scraper");
        let Ok(answer) = runtime.block_on(async { tokio::time::timeout(SCRAPE_TIMEOUT, get).await }) else {
            return Err(ScrapeError::Transient(format!("no answer within {} s", SCRAPE_TIMEOUT.as_secs())));
        };
        let (status, page) =
            answer.map_err(|error| ScrapeError::Transient(failure::transport(error, false).message))?;
        match status {
            ..300 if page.len() > MAX_PAGE_BYTES => {
                Err(ScrapeError::Permanent(format!("the page is over {} MiB", MAX_PAGE_BYTES >> 20)))
            }
            ..300 => Ok(page),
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
        Ok(Reading::of(self.trtllm_totals.add(&iterations)))
    }
}

fn parse_prometheus(page: &[u8]) -> Result<Reading, ScrapeError> {
    let parsed = prometheus::parse(&String::from_utf8_lossy(page), |name| series::meaning(name).is_some());
    if parsed.series.len() > MAX_SERIES {
        let message = format!("the page has over {MAX_SERIES} series of the kinds that are used");
        return Err(ScrapeError::Permanent(message));
    }
    let mut reading = Reading::of(parsed.series);
    if parsed.unparsed_lines > 0 {
        reading.unparsed_lines = Some(parsed.unparsed_lines);
    }
    Ok(reading)
}

impl Collector for Scraper {
    fn read(&mut self) -> Reading {
        let mut whole = Reading::default();
        for url in self.urls.clone() {
            match self.read_page(&url) {
                Ok(page) => {
                    whole.series.extend(page.series);
                    whole.unparsed_lines = whole.unparsed_lines.or(page.unparsed_lines);
                }
                // Half a reading would make the other half's counters seem to start from zero.
                Err(ScrapeError::Transient(message) | ScrapeError::Permanent(message)) => {
                    return Reading::failed(message);
                }
            }
        }
        if !whole.series.is_empty() {
            self.has_had_series = true;
        } else if self.has_had_series {
            return Reading::failed("the page was empty");
        }
        whole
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
