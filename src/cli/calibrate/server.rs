//! The simulator as a child process, so that it shares no thread, allocator or clock reading with the client.

use std::fmt::Display;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use serde::Deserialize;

use crate::base::clock::Clock;
use crate::base::error::{Error, Result};
use crate::client::{Access, AccessOptions, Connector};
use crate::model::plan::Plan;
use crate::server::ControlClient;

pub(super) struct SimProcess {
    pub url: String,
    child: Child,
}

/// The speed that the simulator is told to have.
#[derive(Clone, Copy)]
pub(super) struct SimTiming {
    pub first_token_ms: f64,
    pub step_ms: f64,
}

/// One request, as the simulator saw it.
#[derive(Clone, Copy, Debug, Deserialize)]
pub(super) struct ServedRequest {
    pub max_tokens: Option<u32>,
    pub output_tokens: u32,
    pub arrival_us: u64,
    pub first_token_us: Option<u64>,
    pub last_token_us: Option<u64>,
}

impl SimProcess {
    pub fn start(slots: u32, timing: SimTiming) -> Result<Self> {
        let SimTiming { first_token_ms, step_ms } = timing;
        let failed = |why: &dyn Display| Error::System(format!("cannot start the simulator: {why}"));
        // The jitter keeps the streams out of step, as a real server's varied work does.
        let flags = format!(
            "sim instant --port 0 --until-input-ends --no-prefix-cache --slots {slots} \
             --prefill-ms {first_token_ms} --prefill-jitter-ms {step_ms} --step-ms {step_ms}"
        );
        let mut command = Command::new(std::env::current_exe().map_err(|error| failed(&error))?);
        command.args(flags.split(' ')).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut process =
            Self { url: String::new(), child: command.spawn().map_err(|error| failed(&error))? };
        let first_line =
            process.child.stdout.take().and_then(|output| BufReader::new(output).lines().next()?.ok());
        process.url = first_line.ok_or_else(|| failed(&"it ended without giving its address"))?;
        Ok(process)
    }

    pub fn served(&self, access_options: &AccessOptions, plan: &Plan) -> Result<Vec<ServedRequest>> {
        let connector = Connector::new(Access::new(&self.url, access_options)?, Clock::start())?;
        let truth = ControlClient::new(connector, plan)?.optional_json("truth");
        Deserialize::deserialize(&truth["requests"])
            .map_err(|error| Error::System(format!("cannot read the simulator's own timings: {error}")))
    }
}

impl Drop for SimProcess {
    fn drop(&mut self) {
        // Waiting closes its input, which ends it. That also happens if this process is killed.
        let _ = self.child.wait();
    }
}
