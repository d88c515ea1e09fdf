//! Waits until a launched server answers a real request.

use std::time::{Duration, Instant};

use super::{LaunchedServer, POLL_INTERVAL};
use crate::base::clock::{Clock, seconds};
use crate::base::error::{Error, Result};
use crate::base::interrupt::Interrupt;
use crate::base::notes::Notes;
use crate::base::units::duration;
use crate::client::{Access, Connector};
use crate::model::plan::Plan;
use crate::server::{ControlClient, Readiness, readiness};

const NOTE_EVERY: Duration = Duration::from_secs(30);
/// After this long, errors are left to the pre-flight check, which names their cause.
const MAX_FAILING: Duration = Duration::from_secs(30);

pub(crate) struct ReadinessCheck<'a> {
    /// One for each replica.
    pub accesses: &'a [Access],
    pub plan: &'a Plan,
    pub model: Option<&'a str>,
    /// The run's, on which `--total-seconds` counts.
    pub clock: Clock,
    pub interrupt: &'a Interrupt,
}

impl ReadinessCheck<'_> {
    pub(super) fn wait_for(
        &self,
        server: &LaunchedServer,
        within_s: f64,
        notes: &mut dyn Notes,
    ) -> Result<()> {
        let started = Instant::now();
        let own_end_s = seconds(self.clock.now_us()) + within_s;
        let (end_s, limit) = match self.plan.total_seconds {
            Some(total_s) if total_s < own_end_s => (total_s, "--total-seconds".to_owned()),
            _ => (own_end_s, format!("--wait-ready, {}", duration(within_s))),
        };
        let plan = Plan { total_seconds: Some(end_s), ..self.plan.clone() };
        for access in self.accesses {
            let control = ControlClient::new(Connector::new(access.clone(), self.clock)?, &plan)?;
            let mut failing_since = None;
            let mut noted = Instant::now();
            let mut why = String::new();
            let mut was_detached = false;
            loop {
                if let Some(ending) = server.exit() {
                    return Err(Error::Server(format!(
                        "{ending} before it was ready{}",
                        server.detach_advice()
                    )));
                }
                if server.is_detached() && !was_detached && server.exit().is_none() {
                    was_detached = true;
                    notes.note("The command has exited with code 0. Since there is a --stop, the server is waited for.");
                }
                if self.interrupt.is_raised() {
                    return Err(Error::Server("interrupted while the server was starting".to_owned()));
                }
                if control.is_out_of_time() {
                    let target = &access.target;
                    return Err(Error::Server(format!(
                        "the server at {target} was not ready within {limit}: {why}"
                    )));
                }
                let state = readiness(&control, &plan, self.model);
                match &state {
                    Readiness::Answered => break,
                    Readiness::Starting(_) => failing_since = None,
                    Readiness::Failing(_)
                        if failing_since.get_or_insert_with(Instant::now).elapsed() > MAX_FAILING =>
                    {
                        break;
                    }
                    Readiness::Failing(_) => {}
                }
                // The try that the limit cut says less than the one before it.
                if let Readiness::Starting(latest) | Readiness::Failing(latest) = state
                    && (why.is_empty() || !control.is_out_of_time())
                {
                    why = latest;
                }
                if noted.elapsed() >= NOTE_EVERY {
                    let waited = duration(started.elapsed().as_secs_f64());
                    notes.note(&format!("Still waiting for {} after {waited}: {why}", access.target));
                    noted = Instant::now();
                }
                std::thread::sleep(POLL_INTERVAL);
            }
        }
        Ok(())
    }
}
