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
use super::request::{GenerationEndpoint, GenerationRequest};
use super::state::SimState;
use super::truth::{self, InFlightRequest, TruthOutcome};
use super::{SIMULATED_HEADER, discovery, generation, metrics};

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
    let endpoint = GenerationEndpoint::at(engine, request.uri().path());
    let routed = route(&state, close_handle, endpoint, request).await;
    let mut response = routed.unwrap_or_else(|error| error.response(engine, endpoint));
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
    endpoint: Option<GenerationEndpoint>,
    request: Request,
) -> Result<Response, ApiError> {
    let (head, body) = request.into_parts();
    check_loaded(state, &head)?;
    check_api_key(state, &head, endpoint)?;
    if let (&Method::POST, Some(endpoint)) = (&head.method, endpoint) {
        return generate(state, close_handle, endpoint, body).await;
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
    if head.uri.path().starts_with("/v1/") && bearer_token != Some(key.as_bytes()) && !has_anthropic_key {
        return Err(ApiErrorKind::Unauthorized.with_message("Invalid API Key"));
    }
    Ok(())
}

async fn generate(
    state: &Arc<SimState>,
    close_handle: CloseHandle,
    endpoint: GenerationEndpoint,
    body: Body,
) -> Result<Response, ApiError> {
    let mut in_flight = InFlightRequest::open(state);
    match read_request(state, endpoint, body).await {
        Ok(request) => generation::respond(state, close_handle, in_flight, request).await,
        Err(error) => {
            in_flight.record.outcome = TruthOutcome::Refused;
            Err(error)
        }
    }
}

async fn read_request(
    state: &Arc<SimState>,
    endpoint: GenerationEndpoint,
    body: Body,
) -> Result<GenerationRequest, ApiError> {
    let body = read_body(body).await?;
    if body.len() <= MAX_INLINE_BODY_BYTES {
        return GenerationRequest::parse(&state.config, endpoint, &body);
    }
    let state = Arc::clone(state);
    let parsing =
        tokio::task::spawn_blocking(move || GenerationRequest::parse(&state.config, endpoint, &body));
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
