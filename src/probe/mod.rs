//! Meets the server before any load is sent, so that a mistake becomes one clear message.

mod control;
mod discover;
mod preflight;
mod shape;
mod trials;

pub(crate) use control::Control;

use crate::engine::Engine;
use crate::error::Result;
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
}
