//! One HTTP/1.1 connection per worker, as each real user would have.

use std::future::poll_fn;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use http::header::{HOST, PROXY_AUTHORIZATION};
use http::response::Parts;
use http::{HeaderMap, HeaderValue, Method, Uri};
use http_body_util::Full;
use hyper_util::client::proxy::matcher::Matcher;
use url::{Position, Url};

use super::failure::Stage;
use super::transport::{self, BoxError, Dialer, Link, PendingSend, Request, SendError};
use super::{Access, PageClient, tls};
use crate::base::clock::Clock;
use crate::base::error::{Error, Result};
use crate::base::runtime::lock;
use crate::protocol::Protocol;

/// Engines close an idle connection after 5 s, and reusing one as it closes gives a reset.
const IDLE_LIMIT_US: u64 = 4_000_000;
/// A body must be read to its end for its connection to be reused. A worker waits for that only briefly, and
/// then takes another connection until the body has ended.
const BODY_END_WAIT: Duration = Duration::from_millis(2);
const MAX_KEPT_LINKS: usize = 2;
const PING_LIMIT: Duration = Duration::from_secs(2);

/// Makes connections to one server.
#[derive(Clone)]
pub(crate) struct Connector {
    pub access: Access,
    pub clock: Clock,
    /// Whether a connection may serve a second request.
    pub reuse: bool,
    tls: rustls::ClientConfig,
    dialer: Arc<Dialer>,
}

impl Connector {
    pub fn new(access: Access, clock: Clock) -> Result<Self> {
        let proxies =
            if access.target.is_loopback() { Matcher::builder().build() } else { Matcher::from_env() };
        Self::with_proxies(access, &proxies, clock)
    }

    pub(super) fn with_proxies(access: Access, proxies: &Matcher, clock: Clock) -> Result<Self> {
        let tls = tls::config(&access)?;
        let server = uri(&access.generation_url()[..Position::BeforePath])?;
        let dialer = Arc::new(Dialer::new(server, proxies, &access.headers(), tls.clone(), clock));
        Ok(Self { access, clock, reuse: true, tls, dialer })
    }

    pub fn without_reuse(self) -> Self {
        Self { reuse: false, ..self }
    }

    pub fn page_client(&self) -> Result<PageClient> {
        PageClient::new(&self.access, self.tls.clone())
    }

    /// The socket itself opens with the first request.
    pub fn connection(&self) -> Result<Connection> {
        let generation_url = self.access.generation_url();
        let mut headers = self.access.headers();
        let host = HeaderValue::try_from(&generation_url[Position::BeforeHost..Position::AfterPort]);
        headers.entry(HOST).or_insert(host.expect("a URL's host is ASCII"));
        let proxy = self.dialer.forwarding_proxy();
        if let Some(login) = proxy.and_then(|proxy| proxy.basic_auth()) {
            headers.entry(PROXY_AUTHORIZATION).or_insert(login.clone());
        }
        // A proxy is sent the whole URL, and a server only its path.
        let start = if proxy.is_some() { Position::BeforeScheme } else { Position::BeforePath };
        let target = |url: &Url| uri(&url[start..Position::AfterQuery]);
        Ok(Connection {
            dialer: self.dialer.clone(),
            clock: self.clock,
            protocol: self.access.protocol,
            reuse: self.reuse,
            generation: target(&generation_url)?,
            models: target(&self.access.target.api("models"))?,
            headers,
            kept: Mutex::default(),
        })
    }
}

fn uri(text: &str) -> Result<Uri> {
    text.parse().map_err(|cause| {
        Error::Input(format!("HTTP cannot carry the server's URL ({cause}): check --base-url"))
    })
}

pub(crate) struct Connection {
    dialer: Arc<Dialer>,
    pub(super) clock: Clock,
    pub(super) protocol: Protocol,
    reuse: bool,
    generation: Uri,
    models: Uri,
    headers: HeaderMap,
    /// Each with the time at which its last request ended, the latest last.
    kept: Mutex<Vec<(Link, u64)>>,
}

/// A request that has been answered as far as its response's head.
pub(super) struct Answered {
    pub head: Parts,
    pub link: Link,
}

pub(super) struct TransportError {
    pub stage: Stage,
    pub cause: BoxError,
}

impl Connection {
    pub fn generation_request(&self, body: Bytes) -> Request {
        self.request(Method::POST, &self.generation, body)
    }

    fn request(&self, method: Method, target: &Uri, body: Bytes) -> Request {
        let mut request = Request::new(Full::new(body));
        *request.method_mut() = method;
        *request.uri_mut() = target.clone();
        *request.headers_mut() = self.headers.clone();
        request
    }

    pub fn close_idle(&self) {
        lock(&self.kept).retain(|(_, since_us)| self.clock.now_us() < since_us + IDLE_LIMIT_US);
    }

    /// An open connection that can take a request now.
    pub(super) fn take_kept(&self) -> Option<Link> {
        self.close_idle();
        let mut kept = lock(&self.kept);
        for index in (0..kept.len()).rev() {
            kept[index].0.socket.check_for_close();
            match kept[index].0.poll_reusable(&mut Context::from_waker(Waker::noop())) {
                Poll::Ready(true) => return Some(kept.remove(index).0),
                Poll::Ready(false) => drop(kept.remove(index)),
                Poll::Pending => {}
            }
        }
        None
    }

    pub(super) async fn keep(&self, mut link: Link) {
        let reusable =
            tokio::time::timeout(BODY_END_WAIT, poll_fn(|context| link.poll_reusable(context))).await;
        if !self.reuse || reusable == Ok(false) {
            return;
        }
        let mut kept = lock(&self.kept);
        if kept.len() == MAX_KEPT_LINKS {
            kept.remove(0);
        }
        kept.push((link, self.clock.now_us()));
    }

    /// Sends it on `kept`, or else on a new connection, and then says in `connected_us` when that was open.
    pub(super) async fn send<P>(
        &self,
        mut request: Request,
        kept: Option<Link>,
        sent_us: u64,
        connected_us: &mut Option<u64>,
        mut upload_permit: Option<P>,
    ) -> Result<Answered, TransportError> {
        let failed = |cause: hyper::Error| TransportError { stage: Stage::Head, cause: cause.into() };
        transport::count_request();
        let _pending = (kept.is_none() || upload_permit.is_some()).then(PendingSend::begin);
        if let Some(mut link) = kept {
            link.socket.begin_request(sent_us);
            match link.send(request, &mut upload_permit).await {
                Ok(head) => return Ok(Answered { head, link }),
                Err(SendError::Unsent(unsent, _)) => request = *unsent,
                Err(SendError::Failed(cause)) => return Err(failed(cause)),
            }
        }
        // A slow connect must not hold up the thread's other requests.
        upload_permit = None;
        // Boxed, since it is large and seldom needed.
        let opened = Box::pin(self.dialer.open()).await;
        let mut link = opened.map_err(|cause| TransportError { stage: Stage::Connect, cause })?;
        link.socket.begin_request(*connected_us.insert(self.clock.now_us()));
        match link.send(request, &mut upload_permit).await {
            Ok(head) => Ok(Answered { head, link }),
            Err(SendError::Unsent(_, cause) | SendError::Failed(cause)) => Err(failed(cause)),
        }
    }

    /// Opens the socket with a cheap GET, and tells whether a live server answered.
    ///
    /// It lists the models because `/health` runs a generation on SGLang and is absent on Ollama.
    pub async fn ping(&self) -> bool {
        let answer = async {
            let request = self.request(Method::GET, &self.models, Bytes::new());
            let Answered { head, mut link } =
                self.send::<()>(request, self.take_kept(), 0, &mut None, None).await.ok()?;
            read_start(&mut link, 1 << 20).await.ok()?;
            self.keep(link).await;
            Some(head.status)
        };
        let Ok(Some(status)) = tokio::time::timeout(PING_LIMIT, answer).await else { return false };
        // Some gateways answer 501 or 404 here and are fine; 502 to 504 mean that nothing is behind them.
        !matches!(status.as_u16(), 502..=504)
    }
}

/// The response's body, or its start once that is longer than `limit`.
pub(super) async fn read_start(link: &mut Link, limit: usize) -> hyper::Result<Vec<u8>> {
    let mut body = Vec::new();
    while body.len() <= limit
        && let Some(bytes) = poll_fn(|context| link.poll_body(context)).await
    {
        body.extend_from_slice(&bytes?);
    }
    Ok(body)
}
