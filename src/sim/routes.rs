//! Sends each HTTP request to the code that answers it.

use std::sync::Arc;

use axum::Router;
use axum::body::{Body, Bytes, to_bytes};
use axum::extract::{ConnectInfo, Request, State};
use axum::http::{HeaderValue, Method, StatusCode, header, request::Parts};
use axum::response::{IntoResponse, Response};

use super::api_error::{ApiError, ApiErrorKind};
use super::connection::CloseHandle;
use super::json::json_response;
use super::pooling::{self, PoolingEndpoint, PoolingRequest};
use super::request::{GenerationEndpoint, GenerationRequest};
use super::state::SimState;
use super::truth::{self, InFlightRequest, TruthOutcome};
use super::{Config, Dialect, SIMULATED_HEADER, discovery, generation, metrics};

const MAX_BODY_BYTES: usize = 64 << 20;
/// A larger body is parsed on another thread, so that it holds up no stream.
const MAX_INLINE_BODY_BYTES: usize = 64 << 10;

/// Which routes exist depends on the engine, so one handler takes them all.
pub(super) fn router(state: Arc<SimState>) -> Router {
    Router::new().fallback(handle).with_state(state)
}

async fn handle(
    State(state): State<Arc<SimState>>,
    ConnectInfo(close_handle): ConnectInfo<CloseHandle>,
    request: Request,
) -> Response {
    let engine = state.config.engine;
    let uri = request.uri().clone();
    let routed = route(&state, close_handle, request).await;
    let mut response = routed.unwrap_or_else(|error| error.response(engine, uri.path()));
    let is_error = !response.status().is_success();
    let headers = response.headers_mut();
    headers.insert(SIMULATED_HEADER, HeaderValue::from_static("true"));
    for &(name, value) in engine.response_headers(is_error) {
        headers.insert(name, HeaderValue::from_static(value));
    }
    response
}

async fn route(
    state: &Arc<SimState>,
    close_handle: CloseHandle,
    request: Request,
) -> Result<Response, ApiError> {
    let (head, body) = request.into_parts();
    let engine = state.config.engine;
    let endpoint = GenerationEndpoint::at(engine, head.uri.path());
    check_loaded(state, &head)?;
    check_api_key(state, &head, endpoint)?;
    if let (&Method::POST, Some(endpoint)) = (&head.method, endpoint) {
        let parse = move |config: &Config, body: &[u8]| GenerationRequest::parse(config, endpoint, body);
        let (in_flight, request) = receive(state, body, parse).await?;
        return generation::respond(state, close_handle, in_flight, request).await;
    }
    if let (&Method::POST, Some(endpoint)) = (&head.method, PoolingEndpoint::at(engine, head.uri.path())) {
        let parse = move |config: &Config, body: &[u8]| PoolingRequest::parse(config, endpoint, body);
        let (in_flight, request) = receive(state, body, parse).await?;
        return pooling::respond(state, close_handle, in_flight, request).await;
    }
    match (&head.method, head.uri.path()) {
        (&Method::GET, "/truth") => Ok(json_response(truth::report(state))),
        (&Method::DELETE, "/truth") => {
            state.truth().reset();
            Ok(StatusCode::NO_CONTENT.into_response())
        }
        (&Method::GET, path @ ("/metrics" | "/prometheus/metrics")) => metrics::get(state, path).await,
        (&Method::GET, path) => discovery::get(state, path),
        (&Method::POST, path) => discovery::post(state, path, &read_body(body).await?),
        _ => Err(ApiError::unknown_route()),
    }
}

fn check_loaded(state: &SimState, head: &Parts) -> Result<(), ApiError> {
    if head.uri.path() != "/truth" && state.started.elapsed() < state.config.loading {
        return Err(ApiErrorKind::Loading.with_message("Loading model"));
    }
    Ok(())
}

fn check_api_key(
    state: &SimState,
    head: &Parts,
    endpoint: Option<GenerationEndpoint>,
) -> Result<(), ApiError> {
    let Some(key) = &state.config.api_key else { return Ok(()) };
    let authorization = head.headers.get(header::AUTHORIZATION);
    let bearer_token = authorization.and_then(|value| value.as_bytes().strip_prefix(b"Bearer "));
    let has_anthropic_key = endpoint == Some(GenerationEndpoint::Messages)
        && head.headers.get("x-api-key").is_some_and(|value| value == key);
    let is_guarded = match state.config.engine {
        Dialect::Tei => !["/health", "/metrics", "/truth"].contains(&head.uri.path()),
        _ => head.uri.path().starts_with("/v1/"),
    };
    if is_guarded && bearer_token != Some(key.as_bytes()) && !has_anthropic_key {
        return Err(ApiErrorKind::Unauthorized.with_message("Invalid API Key"));
    }
    Ok(())
}

/// Reads a request to the model, which counts in the truth even if it is refused.
async fn receive<T: Send + 'static>(
    state: &Arc<SimState>,
    body: Body,
    parse: impl FnOnce(&Config, &[u8]) -> Result<T, ApiError> + Send + 'static,
) -> Result<(InFlightRequest, T), ApiError> {
    let mut in_flight = InFlightRequest::open(state);
    let parsed = read_request(state, body, parse).await;
    let request = parsed.inspect_err(|_| in_flight.record.outcome = TruthOutcome::Refused)?;
    Ok((in_flight, request))
}

async fn read_request<T: Send + 'static>(
    state: &Arc<SimState>,
    body: Body,
    parse: impl FnOnce(&Config, &[u8]) -> Result<T, ApiError> + Send + 'static,
) -> Result<T, ApiError> {
    let body = read_body(body).await?;
    if body.len() <= MAX_INLINE_BODY_BYTES {
        return parse(&state.config, &body);
    }
    let state = Arc::clone(state);
    let parsing = tokio::task::spawn_blocking(move || parse(&state.config, &body));
    parsing.await.map_err(|error| ApiErrorKind::Internal.with_message(error.to_string()))?
}

async fn read_body(body: Body) -> Result<Bytes, ApiError> {
    to_bytes(body, MAX_BODY_BYTES)
        .await
        .map_err(|error| ApiErrorKind::Invalid.with_message(format!("Cannot read the body: {error}")))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use crate::sim::test_client::*;
    use crate::sim::{Config, Dialect};

    #[test]
    fn an_api_key_keeps_other_clients_out() {
        let simulator = start(Config { api_key: Some("right".to_owned()), ..instant(Dialect::Vllm) });
        let status_with_key = |key| {
            let headers = format!("{CONNECTION_CLOSE}authorization: Bearer {key}\r\n");
            RawResponse::read(simulator.send_raw("GET", "/v1/models", &headers, "")).status
        };
        assert_eq!(status_with_key("right"), 200);
        assert_eq!(status_with_key("wrong"), 401);
        assert_eq!(simulator.get("/v1/models").status, 401);
    }

    #[test]
    fn only_the_truth_is_served_while_the_model_loads() {
        let simulator = start(Config { loading: Duration::from_secs(1000), ..instant(Dialect::LlamaServer) });
        assert_eq!(simulator.get("/health").status, 503);
        assert_eq!(simulator.get("/truth").status, 200);
    }
}
