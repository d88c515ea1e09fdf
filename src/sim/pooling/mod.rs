//! Embeddings and rerank: a request holds a slot for one prefill, and gets one JSON reply.

mod embeddings;
mod request;
mod rerank;
#[cfg(test)]
mod tests;
mod vector;

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use axum::body::{Body, Bytes};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;
use tokio::time::Instant;

use super::InjectedFault::{
    self, ContextOverflow, DuplicateVector, EqualScores, Http4xx, Http5xx, Malformed, NotFinite, RateLimited,
    Reset, Stalled, Timeout, Truncated, UnstableVector, WrongCount, WrongDimensions, ZeroVector,
};
use super::api_error::ApiError;
use super::batch::{BatchSlot, wait_until};
use super::connection::{CloseHandle, drop_connection};
use super::fault::FaultScope;
use super::json::json_response;
use super::state::SimState;
use super::truth::{InFlightRequest, TruthOutcome};
use super::{Config, Dialect, hash};

use request::Task;
pub(super) use request::{PoolingEndpoint, PoolingRequest};

/// What the body of a reply is made from.
struct PoolingReply<'a> {
    state: &'a SimState,
    request: &'a PoolingRequest,
    number: u64,
    fault: Option<InjectedFault>,
}

pub(super) async fn respond(
    state: &Arc<SimState>,
    close_handle: CloseHandle,
    mut in_flight: InFlightRequest,
    request: PoolingRequest,
) -> Result<Response, ApiError> {
    let config = &state.config;
    let number = state.valid_requests.fetch_add(1, Relaxed) + 1;
    in_flight.record.number = Some(number);
    in_flight.record.prompt_tokens = request.tokens();

    let mut rng = ChaCha8Rng::seed_from_u64(hash::mix(config.seed, number));
    let fault = InjectedFault::draw(&config.faults, FaultScope::Pooling, &mut rng)
        .filter(|&fault| !state.spares(number) && can_strike(fault, &request, state));
    if let Some(fault) = fault {
        in_flight.record_fault(fault);
        if fault == Timeout {
            return pending().await;
        }
        if let Some(error) = refusal(fault, config) {
            in_flight.record.outcome = TruthOutcome::Failed;
            return Err(error);
        }
    }

    let mut slot = state.batch.acquire_slot(in_flight.arrival).await;
    in_flight.record.slot_us = Some(state.micros_at(slot.acquired_at));
    slot.kv_tokens.add(request.tokens().into());
    let prefill_time = config.prefill_time(request.tokens()) + config.prefill_jitter(&mut rng);
    let deadline = slot.acquired_at + state.slowed(prefill_time, slot.acquired_at);
    // Written before the wait, so that writing it adds nothing to the prefill.
    let reply = PoolingReply { state, request: &request, number, fault };
    let body = match &request.task {
        Task::Embed(options) => embeddings::body(&reply, options),
        Task::Rerank(options) => rerank::body(&reply, options),
    };
    wait_until(deadline).await;
    record_work(state, &mut in_flight, &request);

    let mut response = deliver(body, fault, close_handle, in_flight, slot);
    if config.engine == Dialect::Tei && config.usage {
        response.headers_mut().insert("x-compute-tokens", request.tokens().into());
    }
    Ok(response)
}

fn can_strike(fault: InjectedFault, request: &PoolingRequest, state: &SimState) -> bool {
    let embeds = matches!(request.task, Task::Embed(_));
    match fault {
        Timeout | RateLimited | Http4xx | Http5xx | ContextOverflow => true,
        Reset | Stalled | Truncated | Malformed | WrongCount | NotFinite => true,
        WrongDimensions | ZeroVector | DuplicateVector => embeds,
        UnstableVector => embeds && (request.inputs.len() > 1 || state.batch.running() > 0),
        EqualScores => !embeds,
        _ => false,
    }
}

fn refusal(fault: InjectedFault, config: &Config) -> Option<ApiError> {
    match fault {
        RateLimited => Some(ApiError::rate_limited()),
        Http4xx => Some(ApiError::rejected()),
        Http5xx => Some(ApiError::engine_failed()),
        ContextOverflow => Some(request::too_long(config, config.context.saturating_add(1))),
        _ => None,
    }
}

fn record_work(state: &SimState, in_flight: &mut InFlightRequest, request: &PoolingRequest) {
    let now_us = Some(state.micros_at(Instant::now()));
    in_flight.record.first_token_us = now_us;
    in_flight.record.last_token_us = now_us;
    state.truth().update_totals(|totals| {
        totals.prompt_tokens += u64::from(request.tokens());
        totals.pooled_tokens += u64::from(request.tokens());
        totals.inputs += request.inputs.len() as u64;
    });
}

/// Sends the body, or half of it if the fault breaks it.
fn deliver(
    body: String,
    fault: Option<InjectedFault>,
    close_handle: CloseHandle,
    mut in_flight: InFlightRequest,
    slot: BatchSlot,
) -> Response {
    let length = body.len();
    let Some(fault @ (Reset | Stalled | Truncated | Malformed)) = fault else {
        in_flight.record.outcome = TruthOutcome::Completed;
        return json_response(body);
    };
    let half = Bytes::from(body).slice(..length / 2);
    if fault != Stalled {
        in_flight.record.outcome = TruthOutcome::Failed;
    }
    let promised = if fault == Malformed { half.len() } else { length };
    let headers = [
        (header::CONTENT_TYPE, "application/json".to_owned()),
        (header::CONTENT_LENGTH, promised.to_string()),
    ];
    if fault == Malformed {
        return (headers, half).into_response();
    }
    let ending = async move {
        // A stalled request keeps its slot until the client leaves.
        let _held = (in_flight, slot);
        match fault {
            Stalled => pending().await,
            Reset => close_handle.reset_on_drop(),
            _ => {}
        }
        drop_connection().await.map(|()| Bytes::new())
    };
    (headers, Body::from_stream(stream::iter([Ok(half)]).chain(stream::once(ending)))).into_response()
}
