//! Finds out which engine and model a URL serves, without generating anything.

use std::time::Duration;

use serde_json::Value;

use super::advice::compression_fix;
use super::control::{ControlClient, Page};
use super::{Server, ServerOptions};
use crate::base::clock::micros;
use crate::base::error::{Error, Result};
use crate::base::notes::Notes;
use crate::base::units::duration;
use crate::base::urls;
use crate::client::failure::{self, RequestError};
use crate::client::{Access, Connector, FailureKind};
use crate::engine::{self, Engine, Fingerprint, tei};
use crate::model::record::ServerInfo;
use crate::sim::SIMULATED_HEADER;

pub(super) struct Discovered {
    pub engine: &'static Engine,
    pub info: ServerInfo,
    pub listed: Vec<String>,
    /// Whether the model list failed, as it does while a server is loading.
    pub list_was_down: bool,
}

pub(super) fn discover(
    control: &ControlClient,
    options: &ServerOptions,
    notes: &mut dyn Notes,
) -> Result<Discovered> {
    let chosen = options.engine.as_deref().and_then(engine::named);
    let page = match model_list(control, options, notes) {
        Err(error) if options.dry_run => {
            notes.note(&format!("{error}. Showing the request without the server's say."));
            let engine = chosen.unwrap_or(&engine::GENERIC);
            let model = options.model.clone().unwrap_or_else(|| "MODEL".to_owned());
            let info = ServerInfo { engine: engine.name.to_owned(), model, ..ServerInfo::default() };
            return Ok(Discovered { engine, info, listed: Vec::new(), list_was_down: true });
        }
        page => page?,
    };
    let list_was_down = page.is_none();
    let page = page.unwrap_or_default();
    let listing = page.json();
    let entries = listing["data"].as_array().or(listing.as_array()).map_or(&[][..], Vec::as_slice);
    let mut listed: Vec<String> =
        entries.iter().filter_map(|entry| entry["id"].as_str()).map(str::to_owned).collect();
    if page.status == 404 && options.model.is_none() {
        listed.extend(tei::model_in(&control.optional_json(tei::INFO_ROUTE)));
    }
    let model = match (&options.model, listed.as_slice()) {
        (Some(model), _) | (None, [model]) => model.clone(),
        (None, []) => return Err(no_model_list(&control.connector.access, &page)),
        (None, _) => {
            return Err(Error::Input(format!(
                "the server lists {}: choose one with --model",
                quoted_list(&listed)
            )));
        }
    };
    let ours = entries.iter().find(|entry| entry["id"] == *model);
    let engine =
        chosen.or_else(|| engine::named(engine::named_in(&page.headers)?.name)).unwrap_or_else(|| {
            engine::recognise(&fingerprint(control, &page, entries, ours.or(entries.first())))
        });
    let entry = ours.unwrap_or(&Value::Null);
    let mut info = ServerInfo {
        engine: engine.name.to_owned(),
        model_root: entry["root"].as_str().filter(|root| *root != model).map(str::to_owned),
        model,
        simulated: page.headers.contains_key(SIMULATED_HEADER),
        context_length: entry["max_model_len"].as_u64(),
        ..ServerInfo::default()
    };
    (engine.describe)(&|route| control.optional_json(route), &mut info);
    Ok(Discovered { engine, info, listed, list_was_down })
}

impl Server {
    /// A gateway may name itself only in the headers of a generation, so this follows the pre-flight request.
    pub(super) fn recognise_by_reply(&mut self, options: &ServerOptions) {
        let Some(named) = self.control.named_in_reply.get() else { return };
        let Some(engine) = engine::named(named.name) else { return };
        if options.engine.as_deref().is_none_or(|chosen| chosen == engine.name) {
            self.engine = engine;
            engine.name.clone_into(&mut self.info.engine);
            self.info.version = Some(named.version.clone());
        }
    }
}

fn fingerprint(
    control: &ControlClient,
    page: &Page,
    entries: &[Value],
    entry: Option<&Value>,
) -> Fingerprint {
    let has_no_list = page.status == 404;
    let front = control.connector.access.target.root("");
    let server_header = page.headers.get(http::header::SERVER).and_then(|value| value.to_str().ok());
    Fingerprint {
        owned_by: entry.and_then(|entry| entry["owned_by"].as_str()).unwrap_or_default().to_owned(),
        server_header: server_header.unwrap_or_default().to_owned(),
        host: front.host_str().unwrap_or_default().to_owned(),
        model: entry.and_then(|entry| entry["id"].as_str()).unwrap_or_default().to_owned(),
        has_openai_header: page.headers.contains_key("openai-version"),
        has_several_owners: entries.windows(2).any(|pair| pair[0]["owned_by"] != pair[1]["owned_by"]),
        unlisted_pages: if has_no_list {
            engine::UNLISTED_ROUTES.map(|route| control.optional_json(route))
        } else {
            Default::default()
        },
        front_page: control.get(front).map(|page| page.body).unwrap_or_default(),
    }
}

/// The answer to `GET /v1/models` from a server that is up. It need not be a list: some gateways have none.
/// `None` if it failed, and a generation is worth trying all the same.
fn model_list(
    control: &ControlClient,
    options: &ServerOptions,
    notes: &mut dyn Notes,
) -> Result<Option<Page>> {
    let Connector { access, clock, .. } = &control.connector;
    let give_up_us = clock.now_us() + micros(options.wait_ready_s.unwrap_or(0.0));
    for attempt in 1.. {
        let error = match control.get(access.target.api("models")) {
            // A key may be good for generating and not for listing; the pre-flight request will tell.
            Ok(page) if matches!(page.status, 401 | 403) && options.model.is_none() => {
                return Err(refused_key(access, &failure::reported(Some(page.status), &page.body)));
            }
            Ok(page) if matches!(page.status, 502..=504) => failure::reported(Some(page.status), &page.body),
            Ok(page) => return Ok(Some(page)),
            Err(error) => error,
        };
        // One lost connection does not make a server unreachable.
        let worth_another_try = error.kind == FailureKind::Reset && attempt < 3;
        if control.is_out_of_time() || (clock.now_us() >= give_up_us && !worth_another_try) {
            // Only the list may be broken; with a model to ask for, the pre-flight request will tell.
            let answered =
                matches!(error.kind, FailureKind::Reset | FailureKind::Http5xx | FailureKind::RateLimited);
            let can_try =
                answered && options.model.is_some() && options.wait_ready_s.is_none() && !options.dry_run;
            return if can_try { Ok(None) } else { Err(unreachable(access, &error, options.wait_ready_s)) };
        }
        if attempt == 1 && !worth_another_try {
            notes.note(&format!(
                "Waiting up to {} for {} to start.",
                duration(options.wait_ready_s.unwrap_or(0.0)),
                access.target
            ));
        }
        std::thread::sleep(Duration::from_millis(250));
    }
    unreachable!("the attempts never run out")
}

fn unreachable(access: &Access, error: &RequestError, waited: Option<f64>) -> Error {
    let why = error.redacted_message(&access.secrets);
    let fix = if why.contains("certificate") {
        "Name its certificate or its authority's with --ca-cert, or pass --insecure".to_owned()
    } else if access.target.is_https() && why.contains("corrupt message") {
        "It does not seem to speak TLS: try http://".to_owned()
    } else if !access.target.is_https() && error.kind == FailureKind::Malformed {
        "It does not speak plain HTTP: check the port, or try https://".to_owned()
    } else if let Some(seconds) = waited {
        format!("It did not come up within --wait-ready, {seconds} s")
    } else {
        "Check --base-url, or pass --wait-ready 10m if the server is still starting".to_owned()
    };
    Error::Server(format!("cannot reach the server at {}: {why}. {fix}", access.target))
}

pub(super) fn refused_key(access: &Access, error: &RequestError) -> Error {
    let fix = if access.has_credentials() { "Check" } else { "Give the key with" };
    let why = error.redacted_message(&access.secrets);
    Error::Server(format!("the server refused access: {why}. {fix} --api-key or OPENAI_API_KEY"))
}

fn no_model_list(access: &Access, page: &Page) -> Error {
    let url = urls::redacted(&access.target.api("models"));
    if let Some(error) = failure::compressed(&page.headers) {
        return Error::Server(format!("{url}: {}. {}", error.message, compression_fix(access)));
    }
    let answer = match failure::redirected_to(&page.headers) {
        Some(location) => format!("redirects to {}", access.secrets.redact(location)),
        None => format!("lists no model (HTTP {})", page.status),
    };
    Error::Server(format!("{url} {answer}. Check --base-url, or name the model with --model"))
}

pub(super) fn quoted_list(models: &[String]) -> String {
    const SHOWN: usize = 12;
    let names: Vec<String> = models.iter().take(SHOWN).map(|model| format!("`{model}`")).collect();
    let more =
        if models.len() > SHOWN { format!(" and {} more", models.len() - SHOWN) } else { String::new() };
    names.join(", ") + &more
}
