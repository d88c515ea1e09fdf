//! Opens a connection: DNS and TCP, any proxy, and TLS.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt};
use http::header::{PROXY_AUTHORIZATION, USER_AGENT};
use http::uri::Scheme;
use http::{HeaderMap, Uri};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio_rustls::TlsConnector;
use tower_service::Service;

use super::link::{BoxError, ByteStream, Link};
use super::receive_times;
use super::socket::{SocketState, TimedSocket};
use crate::base::clock::Clock;

/// Keeps a firewall from forgetting a connection whose request is waiting in a long queue.
const KEEPALIVE: Duration = Duration::from_secs(15);
const KEEPALIVE_TRIES: u32 = 3;

/// Opens connections to one server.
pub(in crate::client) struct Dialer {
    server: Uri,
    proxy: Option<Intercept>,
    /// For the request that opens a tunnel.
    tunnel_headers: HeaderMap,
    tls: TlsConnector,
    clock: Clock,
    _receive_times: Option<OwnedFd>,
}

/// Opens the first hop, to the server or to its proxy.
#[derive(Clone)]
struct FirstHop {
    tls: TlsConnector,
    state: Arc<SocketState>,
    clock: Clock,
}

impl Dialer {
    /// `headers` are those of every request.
    pub fn new(
        server: Uri,
        proxies: &Matcher,
        headers: &HeaderMap,
        tls: rustls::ClientConfig,
        clock: Clock,
    ) -> Self {
        let proxy = proxies.intercept(&server);
        let mut tunnel_headers = HeaderMap::new();
        tunnel_headers.extend(headers.get(USER_AGENT).map(|agent| (USER_AGENT, agent.clone())));
        let login = proxy.as_ref().and_then(Intercept::basic_auth);
        tunnel_headers.extend(login.map(|login| (PROXY_AUTHORIZATION, login.clone())));
        let tls = Arc::new(tls).into();
        Self { server, proxy, tunnel_headers, tls, clock, _receive_times: receive_times::keep_on() }
    }

    /// The proxy that is sent each request itself. To a server with TLS it only opens a tunnel.
    pub fn forwarding_proxy(&self) -> Option<&Intercept> {
        if is_https(&self.server) { None } else { self.proxy.as_ref() }
    }

    pub async fn open(&self) -> Result<Link, BoxError> {
        let state = Arc::new(SocketState::default());
        let hop = FirstHop { tls: self.tls.clone(), state: state.clone(), clock: self.clock };
        let stream = match &self.proxy {
            None => hop.open(self.server.clone()).await?,
            Some(proxy) if is_https(&self.server) => {
                let mut tunnel =
                    Tunnel::new(proxy.uri().clone(), hop).with_headers(self.tunnel_headers.clone());
                let stream = tunnel.call(self.server.clone()).await?.into_inner();
                with_tls(stream, &self.server, &self.tls).await?
            }
            Some(proxy) => hop.open(proxy.uri().clone()).await?,
        };
        Ok(Link::over(stream, state).await?)
    }
}

impl FirstHop {
    async fn open(self, to: Uri) -> Result<ByteStream, BoxError> {
        if to.scheme() != Some(&Scheme::HTTP) && !is_https(&to) {
            return Err("the proxy is not HTTP or HTTPS".into());
        }
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(KEEPALIVE));
        tcp.set_keepalive_interval(Some(KEEPALIVE));
        tcp.set_keepalive_retries(Some(KEEPALIVE_TRIES));
        let stream = tcp.call(to.clone()).await?.into_inner();
        let socket: ByteStream = Box::new(TimedSocket::new(stream, self.state, self.clock));
        if is_https(&to) { with_tls(socket, &to, &self.tls).await } else { Ok(socket) }
    }
}

/// As hyper's tunnel takes it.
impl Service<Uri> for FirstHop {
    type Response = TokioIo<ByteStream>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, to: Uri) -> Self::Future {
        self.clone().open(to).map(|opened| opened.map(TokioIo::new)).boxed()
    }
}

async fn with_tls(stream: ByteStream, to: &Uri, tls: &TlsConnector) -> Result<ByteStream, BoxError> {
    // An IPv6 address has brackets in a URL, and none in a certificate.
    let host = to.host().unwrap_or_default().trim_matches(['[', ']']);
    Ok(Box::new(tls.connect(ServerName::try_from(host.to_owned())?, stream).await?))
}

fn is_https(uri: &Uri) -> bool {
    uri.scheme() == Some(&Scheme::HTTPS)
}
