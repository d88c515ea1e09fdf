//! Checks the server before any load is sent, so that a mistake becomes one clear message.

mod advice;
mod batch;
mod control;
mod discover;
mod enforcement;
mod images;
mod overhead;
mod preflight;
mod probe;
mod readiness;
mod shape;
mod smoke;

pub(crate) use control::ControlClient;
pub(crate) use images::ImageSamples;
pub(crate) use readiness::{Readiness, readiness};
pub(crate) use shape::RequestOptions;

use std::cell::Cell;

use crate::base::clock::micros;
use crate::base::error::{Error, Result};
use crate::base::notes::Notes;
use crate::client::Access;
use crate::engine::Engine;
use crate::model::plan::Plan;
use crate::model::record::ServerInfo;
use crate::protocol::OwnFields;
use crate::protocol::{Protocol, RequestShape};

#[derive(Clone, Default)]
pub(crate) struct ServerOptions {
    pub model: Option<String>,
    /// Absent to recognise it.
    pub engine: Option<String>,
    /// Whether the plan's endpoint is only a default, which the engine may change.
    pub may_change_endpoint: bool,
    pub wait_ready_s: Option<f64>,
    pub smoke: bool,
    pub measure_overhead: bool,
    /// Nothing is generated, and a server that cannot be reached is no error.
    pub dry_run: bool,
    pub request: RequestOptions,
}

/// A server that has been recognised and, except in a dry run, has answered a request.
pub(crate) struct Server {
    pub control: ControlClient,
    pub engine: &'static Engine,
    pub info: ServerInfo,
    pub shape: RequestShape,
    /// The models that it lists.
    listed: Vec<String>,
    list_was_down: bool,
    options: ServerOptions,
    min_reply_tokens: Cell<u32>,
}

impl Server {
    /// Refuses a row's tools or schema where they could end the server's process.
    pub fn check_own_fields(&self, own: &OwnFields) -> Result<()> {
        shape::check_safe(&self.shape, own, self.engine, &self.options.request)
    }

    /// Also settles the plan's endpoint.
    pub fn connect(
        control: ControlClient,
        plan: &mut Plan,
        options: &ServerOptions,
        notes: &mut dyn Notes,
    ) -> Result<Self> {
        let mut server = Self::discover_and_check(control, plan, options, notes)?;
        if options.dry_run {
            return Ok(server);
        }
        // A server that finished loading during the pre-flight check can be recognised only now.
        if server.list_was_down && server.has_model_list() {
            server = Self::discover_and_check(server.control, plan, options, notes)?;
        }
        if options.smoke {
            server.info.smoke = Some(server.smoke(notes)?);
        }
        if options.measure_overhead {
            server.info.overhead = server.overhead(notes)?;
        }
        Ok(server)
    }

    fn has_model_list(&self) -> bool {
        self.control.get(self.access().target.api("models")).is_ok_and(|page| page.status == 200)
    }

    fn discover_and_check(
        mut control: ControlClient,
        plan: &mut Plan,
        options: &ServerOptions,
        notes: &mut dyn Notes,
    ) -> Result<Self> {
        let ready_by_us =
            control.connector.clock.now_us().saturating_add(micros(options.wait_ready_s.unwrap_or(0.0)));
        let discover::Discovered { engine, info, listed, list_was_down } =
            discover::discover(&control, options, notes)?;
        settle_endpoint(plan, engine, options, notes);
        settle_dialect(plan, engine, &control.connector.access);
        if control.connector.access.protocol != plan.protocol {
            let mut connector = control.connector.clone();
            connector.access.protocol = plan.protocol;
            control = ControlClient::new(connector, plan)?;
        }
        preflight::fit_context(plan, engine, &info, notes)?;
        let shape = shape::choose(plan, options, engine, &info, notes);
        shape::check_safe(&shape, OwnFields::NONE, engine, &options.request)?;
        let mut server = Self {
            control,
            engine,
            info,
            shape,
            listed,
            list_was_down,
            options: options.clone(),
            min_reply_tokens: Cell::new(1),
        };
        if !options.dry_run {
            server.preflight(plan, ready_by_us, notes)?;
            server.recognise_by_reply(options);
        }
        Ok(server)
    }

    /// One request is written for all replicas, so they must be alike. Their slots add up.
    pub fn add_replica(&mut self, replica: &Self) -> Result<()> {
        let described = |server: &Self| {
            format!("{} serves {} with {}", server.url(), server.info.model, server.info.engine)
        };
        let is_alike = self.info.model == replica.info.model
            && self.info.engine == replica.info.engine
            && self.info.simulated == replica.info.simulated
            && self.shape == replica.shape;
        if !is_alike {
            return Err(Error::Input(format!(
                "{}, and {}. Replicas must be alike: measure these apart, and `compare` them",
                described(self),
                described(replica)
            )));
        }
        self.info.slots = self.info.slots.zip(replica.info.slots).map(|(own, more)| own.saturating_add(more));
        self.info.context_length =
            self.info.context_length.into_iter().chain(replica.info.context_length).min();
        Ok(())
    }

    pub fn url(&self) -> String {
        self.access().target.to_string()
    }

    pub fn access(&self) -> &Access {
        &self.control.connector.access
    }
}

fn settle_endpoint(plan: &mut Plan, engine: &Engine, options: &ServerOptions, notes: &mut dyn Notes) {
    if engine.has_raw_completions
        || plan.is_pooling()
        || plan.protocol.capabilities().takes_messages
        || !options.may_change_endpoint
    {
        return;
    }
    plan.protocol = Protocol::Chat;
    notes.note(&format!(
        "{} takes no raw prompts, so they go to the chat endpoint. Their length includes its template.",
        engine.name
    ));
}

/// TEI has OpenAI's embeddings too, for a URL that names them. Its rerank has only its own form.
fn settle_dialect(plan: &mut Plan, engine: &Engine, access: &Access) {
    if engine.has_tei_routes && access.target.protocol != Some(Protocol::Embeddings) {
        plan.protocol = plan.protocol.in_tei_dialect();
    }
}
