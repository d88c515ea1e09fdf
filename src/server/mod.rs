//! Checks the server before any load is sent, so that a mistake becomes one clear message.

mod control;
mod discover;
mod overhead;
mod preflight;
mod shape;
mod smoke;

pub(crate) use control::ControlClient;

use serde_json::{Map, Value};

use crate::base::error::{Error, Result};
use crate::base::notes::Notes;
use crate::client::Access;
use crate::engine::Engine;
use crate::model::plan::Plan;
use crate::model::record::ServerInfo;
use crate::protocol::RequestShape;

#[derive(Clone, Default)]
pub(crate) struct ServerOptions {
    pub model: Option<String>,
    /// Absent to recognise it.
    pub engine: Option<String>,
    pub wait_ready_s: Option<f64>,
    pub smoke: bool,
    pub measure_overhead: bool,
    /// Nothing is generated, and a server that cannot be reached is no error.
    pub dry_run: bool,
    pub request: RequestOptions,
}

/// What the user asked every request to carry. Each is absent or empty for the default.
#[derive(Clone, Default)]
pub(crate) struct RequestOptions {
    pub temperature: Option<f64>,
    pub ignore_eos: Option<bool>,
    pub reasoning_effort: Option<String>,
    pub no_token_ids: bool,
    pub extra_body: Map<String, Value>,
}

/// A server that has been recognised and, except in a dry run, has answered a request.
pub(crate) struct Server {
    pub control: ControlClient,
    pub engine: &'static Engine,
    pub info: ServerInfo,
    pub shape: RequestShape,
    /// The models that it lists.
    listed: Vec<String>,
}

impl Server {
    pub fn connect(
        control: ControlClient,
        plan: &Plan,
        options: &ServerOptions,
        notes: &mut dyn Notes,
    ) -> Result<Self> {
        let discover::Discovered { engine, info, listed } = discover::discover(&control, options, notes)?;
        preflight::check_context(plan, &info)?;
        let shape = shape::choose(plan, &options.request, engine, &info, notes);
        let mut server = Self { control, engine, info, shape, listed };
        if !options.dry_run {
            server.preflight(plan, &options.request, notes)?;
            server.recognise_by_reply(options);
            if options.smoke {
                server.info.smoke = Some(server.smoke(notes)?);
            }
            if options.measure_overhead {
                server.info.overhead = server.overhead(notes)?;
            }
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
