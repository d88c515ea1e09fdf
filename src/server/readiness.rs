//! Whether a server that is starting generates yet. Engines answer `/health` and list their models before they do.

use tokio_util::sync::CancellationToken;

use super::probe::refusal;
use super::{ControlClient, ServerOptions, shape};
use crate::client::failure::{self, RequestError};
use crate::client::{ExchangeOutcome, FailureKind};
use crate::engine;
use crate::model::plan::Plan;
use crate::model::record::ServerInfo;
use crate::protocol::{Content, OwnFields};

const PROMPT: &str = "Say hello.";
const REPLY_TOKENS: u32 = 8;
/// Long enough for Ollama, which loads the model inside the first request.
const MAX_WAIT_SECONDS: f64 = 600.0;

pub(crate) enum Readiness {
    /// It generated, or refused in a way that waiting will not cure and that the pre-flight check explains.
    Answered,
    Starting(String),
    /// It is up and gives errors, as some do for a moment and a broken one does for good.
    Failing(String),
}

pub(crate) fn readiness(control: &ControlClient, plan: &Plan, model: Option<&str>) -> Readiness {
    let access = &control.connector.access;
    let page = match control.get(access.target.api("models")) {
        Ok(page) if matches!(page.status, 502..=504) => {
            return after_error(
                control,
                &failure::reported(Some(page.status), &page.body),
                Some(page.status),
            );
        }
        Ok(page) => page,
        Err(error) => return after_error(control, &error, None),
    };
    let listing = page.json();
    let model = match (model, listing["data"].as_array().or(listing.as_array()).map(Vec::as_slice)) {
        (Some(model), _) => model,
        (None, Some([only])) => only["id"].as_str().unwrap_or_default(),
        (None, Some([])) => return Readiness::Failing("it lists no model".to_owned()),
        (None, _) if page.status >= 500 => return Readiness::Failing(format!("HTTP {}", page.status)),
        (None, _) => return Readiness::Answered,
    };
    // The plainest request, since the engine is not known yet.
    let info = ServerInfo { model: model.to_owned(), ..ServerInfo::default() };
    let shape = shape::choose(plan, &ServerOptions::default(), &engine::GENERIC, &info, &mut |_: &str| {});
    let body = access.protocol.body(
        &shape,
        &Content::Text(PROMPT.to_owned()),
        OwnFields::NONE,
        REPLY_TOKENS,
        "start-up",
    );
    let exchange = control.generate(body, Some(MAX_WAIT_SECONDS), &CancellationToken::new());
    match refusal(&exchange) {
        Some(error) => after_error(control, error, exchange.status),
        None if exchange.outcome == ExchangeOutcome::CutOff => {
            Readiness::Starting("a request got no answer".to_owned())
        }
        None => Readiness::Answered,
    }
}

fn after_error(control: &ControlClient, error: &RequestError, status: Option<u16>) -> Readiness {
    let why = error.redacted_message(&control.connector.access.secrets);
    match status {
        Some(408 | 425 | 429 | 502..=504) => Readiness::Starting(why),
        Some(300..=499) => Readiness::Answered,
        Some(_) => Readiness::Failing(why),
        None if error.kind == FailureKind::Malformed || why.contains("certificate") => {
            Readiness::Failing(why)
        }
        None => Readiness::Starting(why),
    }
}
