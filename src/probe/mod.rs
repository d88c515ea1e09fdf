//! Meets the server before any load is sent, so that a mistake becomes one clear message.

mod control;
mod discover;
mod preflight;
mod shape;
mod trials;

pub(crate) use control::Control;

use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::plan::{Endpoint, Job, RequestShape};
use crate::progress::Observer;
use crate::record::ServerInfo;

/// A server that has been recognised and, except in a dry run, has answered a request.
pub(crate) struct Server {
    pub control: Control,
    pub engine: &'static Engine,
    pub info: ServerInfo,
    pub endpoint: Endpoint,
    pub shape: RequestShape,
    /// The models that it lists.
    listed: Vec<String>,
}

impl Server {
    pub fn meet(control: Control, job: &Job, observer: &mut dyn Observer) -> Result<Self> {
        let discover::Found { engine, info, listed } = discover::discover(&control, &job.options, observer)?;
        preflight::check_context(&job.plan, &info)?;
        let shape = shape::settle(job, engine, &info, observer);
        let mut server = Self { control, engine, info, endpoint: job.plan.endpoint, shape, listed };
        if !job.options.dry_run {
            server.preflight(job, observer)?;
            server.info.smoke = job.options.smoke.then(|| server.smoke(observer)).transpose()?;
            if !job.options.depth.is_empty() {
                server.info.overhead = server.overhead(observer)?;
            }
        }
        Ok(server)
    }

    /// One request is written for all replicas, so they must be alike. Their slots add up.
    pub fn take_on(&mut self, replica: &Self) -> Result<()> {
        let described = |server: &Self| {
            format!("{} serves {} with {}", server.url(), server.info.model, server.info.engine)
        };
        if (&self.info.model, &self.info.engine, self.info.simulated, &self.shape)
            != (&replica.info.model, &replica.info.engine, replica.info.simulated, &replica.shape)
        {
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
        self.control.connector.access.target.to_string()
    }
}
