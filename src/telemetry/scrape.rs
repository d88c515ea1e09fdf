//! A metrics endpoint, in Prometheus text or TensorRT-LLM's JSON.

use std::time::Duration;

use serde_json::Value;
use tokio::runtime::Runtime;
use url::Url;

use super::trtllm_stats::Stats;
use super::{Source, prometheus};
use crate::base::error::Result;
use crate::base::runtime;
use crate::client::{Connection, Connector, Secrets, failure, read_bounded};
use crate::engine::series;
use crate::model::record::Reading;

/// TensorRT-LLM blocks for two seconds when it has nothing to tell.
pub(super) const TIME_LIMIT: Duration = Duration::from_secs(4);
const MAX_PAGE_BYTES: usize = 32 << 20;
/// A rack of engines has a few hundred.
const MAX_SERIES: usize = 10_000;
/// Of TensorRT-LLM's statistics, which have about a hundred for each of a few thousand steps.
const MAX_VALUES: usize = 2_000_000;

pub(super) struct Scraper {
    /// Routes of one server, read as one page.
    pub urls: Vec<Url>,
    connection: Connection,
    secrets: Secrets,
    /// Absent only while it is being dropped.
    runtime: Option<Runtime>,
    stats: Stats,
    pub has_had_series: bool,
}

/// Why a page could not be had.
pub(super) struct Unread {
    pub why: String,
    /// The server says that there is no such page, so asking again is no use.
    pub for_good: bool,
}

impl Scraper {
    pub fn new(connector: &Connector, urls: Vec<Url>) -> Result<Self> {
        // An idle connection would take one of llama-server's few threads from the load.
        let connection = connector.clone().without_reuse().connection()?;
        let (secrets, runtime) = (connector.access.secrets.clone(), Some(runtime::single_threaded()?));
        Ok(Self { urls, connection, secrets, runtime, stats: Stats::default(), has_had_series: false })
    }

    pub fn read_page(&mut self, url: &Url) -> Result<Reading, Unread> {
        let failed = |why: String, for_good| Unread { why: self.secrets.redact(&why), for_good };
        let fetch = async {
            let response = self.connection.send(self.connection.request(url.clone(), None)).await?;
            Ok((response.status().as_u16(), read_bounded(response, MAX_PAGE_BYTES).await?))
        };
        let runtime = self.runtime.as_ref().expect("the runtime lives as long as the scraper");
        let page = match runtime.block_on(async { tokio::time::timeout(TIME_LIMIT, fetch).await }) {
            Err(_) => return Err(failed(format!("no answer within {} s", TIME_LIMIT.as_secs()), false)),
            Ok(Err(error)) => return Err(failed(failure::transport(error, false).message, false)),
            Ok(Ok((status @ 300.., _))) => {
                return Err(failed(format!("HTTP {status}"), matches!(status, 300..=407 | 501)));
            }
            Ok(Ok((_, page))) if page.len() > MAX_PAGE_BYTES => {
                return Err(failed(format!("the page is over {} MiB", MAX_PAGE_BYTES >> 20), true));
            }
            Ok(Ok((_, page))) => page,
        };
        if page.trim_ascii_start().starts_with(b"[") {
            if crate::base::json::weight(&page) > MAX_VALUES {
                return Err(failed(format!("the page has over {MAX_VALUES} values"), false));
            }
            let iterations: Vec<Value> = serde_json::from_slice(&page)
                .map_err(|error| failed(format!("broken JSON: {error}"), false))?;
            return Ok(Reading::of(self.stats.add(&iterations)));
        }
        let parsed =
            prometheus::parse(&String::from_utf8_lossy(&page), |name| series::meaning(name).is_some());
        if parsed.series.len() > MAX_SERIES {
            return Err(failed(
                format!("the page has over {MAX_SERIES} series of the kinds that are used"),
                true,
            ));
        }
        Ok(Reading {
            unparsed_lines: Some(parsed.unparsed_lines).filter(|&lines| lines > 0),
            ..Reading::of(parsed.series)
        })
    }
}

impl Source for Scraper {
    fn read(&mut self) -> Reading {
        let mut whole = Reading::default();
        for url in self.urls.clone() {
            match self.read_page(&url) {
                Ok(page) => {
                    whole.series.extend(page.series);
                    whole.unparsed_lines = whole.unparsed_lines.or(page.unparsed_lines);
                }
                // Half a reading would make the other half's counters seem to start from zero.
                Err(unread) => return Reading::failed(unread.why),
            }
        }
        if whole.series.is_empty() && self.has_had_series {
            return Reading::failed("the page was empty");
        }
        self.has_had_series |= !whole.series.is_empty();
        whole
    }
}

impl Drop for Scraper {
    /// An ordinary drop would wait for a name lookup that hangs.
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
