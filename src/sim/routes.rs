//! Sends each HTTP request to the code that answers it.

use std::sync::Arc;

use axum::Router;
use axum::body::{Body, Bytes, to_bytes};
use axum::extract::{self, ConnectInfo, State};
use axum::http::{HeaderValue, Method, StatusCode, header, request::Parts};
use axum::response::{IntoResponse, Response};

use super::connection::Hangup;
use super::refusal::{Cause, Refusal, json_response};
use super::request::{Endpoint, Request};
use super::server::Server;
use super::truth::{self, Entry, Outcome};
use super::{Engine, discovery, generation, metrics};

const MAX_BODY_BYTES: usize = 64 << 20;

/// Which routes exist depends on the engine, so one handler takes them all.
pub(super) fn router(server: Arc<Server>) -> Router {
    Router::new().fallback(handle).with_state(server)
}

async fn handle(
    State(server): State<Arc<Server>>,
    ConnectInfo(hangup): ConnectInfo<Hangup>,
    request: extract::Request,
) -> Response {
    let engine = server.config.engine;
    let mut response =
        route(&server, hangup, request).await.unwrap_or_else(|refusal| refusal.response(engine));
    let headers = response.headers_mut();
    // So that no run against it can pass for a real one.
    headers.insert(super::SIMULATED_HEADER, HeaderValue::from_static("true"));
    if let Some(name) = engine.server_header() {
        headers.insert(header::SERVER, HeaderValue::from_static(name));
    }
    if engine == Engine::Openai {
        headers.insert("openai-version", HeaderValue::from_static("2020-10-01"));
    }
    if engine == Engine::LlamaServer {
        headers.insert("keep-alive", HeaderValue::from_static("timeout=5, max=100"));
    }
    response
}

async fn route(server: &Arc<Server>, hangup: Hangup, request: extract::Request) -> Result<Response, Refusal> {
    let (head, body) = request.into_parts();
    check_access(server, &head)?;
    match (&head.method, head.uri.path()) {
        (&Method::POST, "/v1/chat/completions") => generate(server, hangup, Endpoint::Chat, body).await,
        (&Method::POST, "/v1/completions") => generate(server, hangup, Endpoint::Completions, body).await,
        (&Method::GET, "/truth") => Ok(json_response(truth::report(server))),
        (&Method::DELETE, "/truth") => {
            server.truth().reset();
            Ok(StatusCode::NO_CONTENT.into_response())
        }
        (&Method::GET, path @ ("/metrics" | "/prometheus/metrics")) => metrics::get(server, path),
        (&Method::GET, path) => discovery::get(server, path),
        (&Method::POST, path) => discovery::post(server, path, &read(body).await?),
        _ => Err(discovery::not_found()),
    }
}

fn check_access(server: &Server, head: &Parts) -> Result<(), Refusal> {
    let path = head.uri.path();
    if path != "/truth" && server.started.elapsed() < server.config.loading {
        return Err(Cause::Loading.saying("Loading model"));
    }
    let given =
        head.headers.get(header::AUTHORIZATION).and_then(|value| value.as_bytes().strip_prefix(b"Bearer "));
    match &server.config.api_key {
        Some(key) if path.starts_with("/v1/") && given != Some(key.as_bytes()) => {
            Err(Cause::Unauthorized.saying("Invalid API Key"))
        }
        _ => Ok(()),
    }
}

async fn generate(
    server: &Arc<Server>,
    hangup: Hangup,
    endpoint: Endpoint,
    body: Body,
) -> Result<Response, Refusal> {
    let mut entry = Entry::open(server);
    let request = read(body)
        .await
        .and_then(|body| Request::read(&server.config, endpoint, &body))
        .inspect_err(|_| entry.record.outcome = Outcome::Refused)?;
    generation::respond(server, hangup, entry, request).await
}

async fn read(body: Body) -> Result<Bytes, Refusal> {
    let bytes = to_bytes(body, MAX_BODY_BYTES).await;
    bytes.map_err(|error| Cause::Invalid.saying(format!("Cannot read the body: {error}")))
}
