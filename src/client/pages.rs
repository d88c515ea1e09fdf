//! Requests that are not measured and are no generations: discovery, tokenizing and metrics.

use bytes::Bytes;
use http::{HeaderMap, Method};
use reqwest::{Client, Request};
use url::Url;

use super::Access;
use super::failure::{self, RequestError, Stage};
use crate::base::error::{Error, Result, with_sources};

/// It keeps no connection. An idle one would take one of llama-server's few threads from the load.
pub(crate) struct PageClient {
    client: Client,
    headers: HeaderMap,
}

pub(crate) struct FetchedPage {
    pub status: u16,
    pub headers: HeaderMap,
    /// Only its start, if that is longer than the limit.
    pub body: Vec<u8>,
}

impl PageClient {
    pub(super) fn new(access: &Access, tls: rustls::ClientConfig) -> Result<Self> {
        let mut builder = Client::builder()
            .tls_backend_preconfigured(tls)
            .http1_only()
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            .pool_max_idle_per_host(0);
        if access.target.is_loopback() {
            builder = builder.no_proxy();
        }
        let client = builder.build().map_err(|error| {
            Error::System(format!("cannot make an HTTP client: {}", with_sources(&error)))
        })?;
        Ok(Self { client, headers: access.headers() })
    }

    /// A POST if there is a body, else a GET.
    pub async fn fetch(
        &self,
        url: Url,
        body: Option<Bytes>,
        limit: usize,
    ) -> Result<FetchedPage, RequestError> {
        let mut request = Request::new(if body.is_some() { Method::POST } else { Method::GET }, url);
        *request.headers_mut() = self.headers.clone();
        *request.body_mut() = body.map(Into::into);
        let mut response = self.client.execute(request).await.map_err(|error| {
            let stage = if error.is_connect() { Stage::Connect } else { Stage::Head };
            transport_failure(error, stage)
        })?;
        let mut body = Vec::new();
        while body.len() <= limit
            && let Some(bytes) =
                response.chunk().await.map_err(|error| transport_failure(error, Stage::Body))?
        {
            body.extend_from_slice(&bytes);
        }
        Ok(FetchedPage { status: response.status().as_u16(), headers: response.headers().clone(), body })
    }
}

/// reqwest's own message adds only the URL, which may hold a secret.
fn transport_failure(error: reqwest::Error, stage: Stage) -> RequestError {
    let error = error.without_url();
    failure::transport(std::error::Error::source(&error).unwrap_or(&error), stage)
}
