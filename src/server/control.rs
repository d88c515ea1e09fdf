//! Blocking calls to the server, for everything that is not measured.

use std::sync::OnceLock;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use serde_json::Value;
use tokio::runtime::Runtime;
use tokio_util::sync::CancellationToken;
use url::Url;

use crate::base::clock::{micros, seconds};
use crate::base::error::{Error, Result};
use crate::base::{json, runtime};
use crate::client::failure::RequestError;
use crate::client::{
    Connection, Connector, Exchange, FailureKind, FetchedPage, PageClient, RequestLimits, StreamProgress,
};
use crate::engine::NamedInHeaders;
use crate::model::plan::Plan;

const MAX_PAGE_BYTES: usize = 16 << 20;
const MAX_PAGE_VALUES: usize = 500_000;
const PAGE_SECONDS: f64 = 20.0;
const MIN_WAIT_SECONDS: f64 = 5.0;
const CALLS_AT_ONCE: usize = 4;

pub(crate) struct ControlClient {
    pub connector: Connector,
    connection: Connection,
    pages: PageClient,
    runtime: Runtime,
    request_us: u64,
    idle_us: u64,
    /// The end of the whole run.
    deadline_us: Option<u64>,
    /// From the first generation whose headers named an engine.
    pub(super) named_in_reply: OnceLock<NamedInHeaders>,
}

#[derive(Default)]
pub(crate) struct Page {
    pub status: u16,
    pub headers: http::HeaderMap,
    pub body: String,
}

impl Page {
    /// `null` unless the page is a success that holds JSON.
    pub fn json(&self) -> Value {
        if self.status >= 300 {
            return Value::Null;
        }
        json::parse_within(self.body.as_bytes(), MAX_PAGE_VALUES).unwrap_or_default()
    }
}

impl ControlClient {
    pub fn new(connector: Connector, plan: &Plan) -> Result<Self> {
        Ok(Self {
            // Nothing drives this runtime between calls, so a kept connection would go stale unnoticed.
            connection: connector.clone().without_reuse().connection()?,
            pages: connector.page_client()?,
            connector,
            runtime: runtime::single_threaded()?,
            request_us: micros(plan.request_timeout),
            idle_us: micros(plan.idle_timeout),
            deadline_us: plan.total_seconds.map(micros),
            named_in_reply: OnceLock::new(),
        })
    }

    pub fn is_out_of_time(&self) -> bool {
        self.deadline_us.is_some_and(|at_us| self.connector.clock.now_us() >= at_us)
    }

    pub fn check_time(&self) -> Result<()> {
        if self.is_out_of_time() {
            return Err(Error::Server(
                "--total-seconds ran out before the server had passed its checks".into(),
            ));
        }
        Ok(())
    }

    pub fn get(&self, url: Url) -> Result<Page, RequestError> {
        self.runtime.block_on(self.call(url, None))
    }

    /// The JSON of a route beside `/v1`, or `null`: no engine has to have it.
    pub fn optional_json(&self, route: &str) -> Value {
        self.get(self.url_of(route)).map(|page| page.json()).unwrap_or_default()
    }

    /// Of a route beside `/v1`. The route's query, if it has one, follows that of the base URL.
    pub fn url_of(&self, route: &str) -> Url {
        let target = &self.connector.access.target;
        let Some((path, query)) = route.split_once('?') else { return target.root(route) };
        let mut url = target.root(path);
        url.query_pairs_mut().extend_pairs(url::form_urlencoded::parse(query.as_bytes()));
        url
    }

    /// Posts each body, a few at a time, and stops at the first that gets no answer.
    pub fn post_all(
        &self,
        url: &Url,
        bodies: impl Iterator<Item = Value>,
    ) -> Result<Vec<Page>, RequestError> {
        let calls = stream::iter(bodies).map(|body| self.call(url.clone(), Some(body.to_string().into())));
        self.runtime.block_on(futures_util::TryStreamExt::try_collect(calls.buffered(CALLS_AT_ONCE)))
    }

    async fn call(&self, url: Url, body: Option<Bytes>) -> Result<Page, RequestError> {
        let now_us = self.connector.clock.now_us();
        let left_us = self.deadline_us.map_or(u64::MAX, |at_us| at_us.saturating_sub(now_us));
        let limit_us = micros(PAGE_SECONDS).min(self.request_us).min(left_us);
        let page = async {
            let FetchedPage { status, headers, body } = self.pages.fetch(url, body, MAX_PAGE_BYTES).await?;
            Ok(Page { status, headers, body: String::from_utf8_lossy(&body).into_owned() })
        };
        let late = || FailureKind::Timeout.error(format!("no answer within {:.1} s", seconds(limit_us)));
        tokio::time::timeout(Duration::from_micros(limit_us), page).await.unwrap_or_else(|_| Err(late()))
    }

    /// One unmeasured generation, within the request timeout. With `max_wait_s`, it waits at most the idle timeout, and
    /// at most that long.
    pub fn generate(&self, body: Bytes, max_wait_s: Option<f64>, cancel: &CancellationToken) -> Exchange {
        // A short idle timeout is about gaps between tokens, and must not refuse a slow first one.
        let max_wait_us = max_wait_s.map(|max_s| self.idle_us.clamp(micros(MIN_WAIT_SECONDS), micros(max_s)));
        let request_us = self.request_us.min(max_wait_us.unwrap_or(u64::MAX));
        let limits = RequestLimits {
            request_us,
            idle_us: self.idle_us,
            cut_at_us: self.deadline_us,
            silence_fails: false,
        };
        let request = self.connection.generation_request(body);
        let progress = StreamProgress::default();
        let mut exchange =
            self.runtime.block_on(self.connection.exchange(request, limits, &progress, cancel, None::<()>));
        // For its usage, and to fail a body that holds no results.
        exchange.decode_pooled();
        if let Some(named) = &exchange.engine {
            self.named_in_reply.get_or_init(|| named.clone());
        }
        exchange
    }
}
