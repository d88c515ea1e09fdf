//! One HTTP/1.1 connection per worker, as each real user would have.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{BoxFuture, FutureExt, TryFutureExt};
use http::{HeaderMap, Method};
use reqwest::{Client, Request, Response};
use url::Url;

use super::{Access, tls};
use crate::base::clock::Clock;
use crate::base::error::{Error, Result, with_sources};
use crate::protocol::Protocol;

/// Engines close an idle connection after 5 s, and reusing one as it closes gives a reset.
const IDLE_LIMIT: Duration = Duration::from_secs(4);
const PING_LIMIT: Duration = Duration::from_secs(2);

/// Makes connections to one server.
#[derive(Clone)]
pub(crate) struct Connector {
    pub access: Access,
    pub clock: Clock,
    /// Whether a connection may serve a second request.
    pub reuse: bool,
    tls: rustls::ClientConfig,
}

impl Connector {
    pub fn new(access: Access, clock: Clock) -> Result<Self> {
        Ok(Self { tls: tls::config(&access)?, access, clock, reuse: true })
    }

    pub fn without_reuse(self) -> Self {
        Self { reuse: false, ..self }
    }

    /// The socket itself opens with the first request.
    pub fn connection(&self) -> Result<Connection> {
        let stopwatch = ConnectStopwatch { clock: self.clock, connected_us: Arc::default() };
        let mut builder = Client::builder()
            .tls_backend_preconfigured(self.tls.clone())
            .http1_only()
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            .pool_idle_timeout(IDLE_LIMIT)
            .pool_max_idle_per_host(self.reuse.into())
            .connector_layer(stopwatch.clone());
        if self.access.target.is_loopback() {
            builder = builder.no_proxy();
        }
        // A server with a long queue may leave a large request unread for minutes.
        #[cfg(target_os = "linux")]
        let builder = builder.tcp_user_timeout(None);
        let client = builder.build().map_err(|error| {
            Error::System(format!("cannot make an HTTP client: {}", with_sources(&error)))
        })?;
        Ok(Connection {
            client,
            clock: self.clock,
            protocol: self.access.protocol,
            connected_us: stopwatch.connected_us,
            headers: self.access.headers(),
            models: self.access.target.api("models"),
        })
    }
}

pub(crate) struct Connection {
    pub(super) client: Client,
    pub(super) clock: Clock,
    pub(super) protocol: Protocol,
    /// When the socket was last opened, TLS included.
    pub(super) connected_us: Arc<AtomicU64>,
    headers: HeaderMap,
    models: Url,
}

impl Connection {
    /// A POST if there is a body, else a GET.
    pub fn request(&self, url: Url, body: Option<Bytes>) -> Request {
        let mut request = Request::new(if body.is_some() { Method::POST } else { Method::GET }, url);
        *request.headers_mut() = self.headers.clone();
        *request.body_mut() = body.map(Into::into);
        request
    }

    pub async fn send(&self, request: Request) -> reqwest::Result<Response> {
        self.client.execute(request).await
    }

    /// Opens the socket with a cheap GET, and tells whether a live server answered.
    ///
    /// It lists the models because `/health` runs a generation on SGLang and is absent on Ollama.
    pub async fn ping(&self) -> bool {
        let answer = async {
            let response = self.send(self.request(self.models.clone(), None)).await.ok()?;
            let status = response.status();
            read_bounded(response, 1 << 20).await.ok()?;
            Some(status)
        };
        let Ok(Some(status)) = tokio::time::timeout(PING_LIMIT, answer).await else { return false };
        // Some gateways answer 501 or 404 here and are fine; 502 to 504 mean that nothing is behind them.
        !matches!(status.as_u16(), 502..=504)
    }
}

/// The body, or its start once that is longer than `limit`.
pub(crate) async fn read_bounded(mut response: Response, limit: usize) -> reqwest::Result<Vec<u8>> {
    let mut body = Vec::new();
    while body.len() <= limit
        && let Some(bytes) = response.chunk().await?
    {
        body.extend_from_slice(&bytes);
    }
    Ok(body)
}

/// Notes when DNS, TCP and TLS are done.
#[derive(Clone)]
struct ConnectStopwatch {
    clock: Clock,
    connected_us: Arc<AtomicU64>,
}

impl<S> tower_layer::Layer<S> for ConnectStopwatch {
    type Service = TimedConnect<S>;

    fn layer(&self, connect: S) -> Self::Service {
        TimedConnect { connect, stopwatch: self.clone() }
    }
}

#[derive(Clone)]
struct TimedConnect<S> {
    connect: S,
    stopwatch: ConnectStopwatch,
}

impl<S: tower_service::Service<R, Future: Send + 'static>, R> tower_service::Service<R> for TimedConnect<S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<S::Response, S::Error>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.connect.poll_ready(context)
    }

    fn call(&mut self, destination: R) -> Self::Future {
        let ConnectStopwatch { clock, connected_us } = self.stopwatch.clone();
        self.connect
            .call(destination)
            .inspect_ok(move |_| connected_us.store(clock.now_us(), Relaxed))
            .boxed()
    }
}
