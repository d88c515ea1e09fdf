//! Runs untrusted Python against its tests inside bubblewrap. Nothing here can run it any other way.
//!
//! bubblewrap hides the machine, a filter denies the system calls that would get around the limits, and
//! `supervisor.py` enforces those limits from inside.

mod bubblewrap;
mod python;
mod seccomp;
#[cfg(all(test, target_os = "linux"))]
mod tests;
mod trial;

use std::time::Duration;

use serde_json::{Value, json};

use self::bubblewrap::{Bubblewrap, User};
use self::python::Python;
use crate::base::error::{Error, Result};
use crate::base::text::{printable, shortened};

const SUPERVISOR: &str = include_str!("supervisor.py");
const MIB: u64 = 1 << 20;
/// How long past the wall-clock limit the supervisor may stay silent before it counts as broken.
const SUPERVISOR_GRACE: Duration = Duration::from_secs(60);
const MAX_REASON_BYTES: usize = 100;

/// Python source. `tests` runs after `code`, with the same globals.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Program {
    pub code: String,
    pub tests: String,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum TestOutcome {
    /// The tests ran to their end.
    Passed,
    /// With a short, printable reason, such as "AssertionError" or "timed out".
    Failed(String),
}

/// What one program may use, over all of its processes.
#[derive(Clone, Copy, Debug)]
struct Limits {
    cpu_time: Duration,
    /// Far above `cpu_time`, so that a busy machine does not fail a right answer.
    wall_time: Duration,
    memory_bytes: u64,
    /// Threads count too.
    processes: u64,
    output_bytes: u64,
    scratch_bytes: u64,
}

impl Limits {
    const DEFAULT: Self = Self {
        cpu_time: Duration::from_secs(10),
        wall_time: Duration::from_secs(60),
        memory_bytes: 1024 * MIB,
        processes: 16,
        output_bytes: 16 * MIB,
        scratch_bytes: 64 * MIB,
    };
}

/// A sandbox that has passed its trial.
#[derive(Clone, Debug)]
pub(crate) struct Sandbox {
    bubblewrap: Bubblewrap,
    python: Python,
    user: User,
}

impl Sandbox {
    /// Takes the first Python, and the first user to run it as, with which the trial passes.
    pub fn new() -> Result<Self> {
        let bubblewrap = Bubblewrap::find().map_err(refusal)?;
        let pythons = Python::find_all().map_err(refusal)?;
        let mut causes = Vec::new();
        for user in User::candidates() {
            for python in &pythons {
                let sandbox = Self { bubblewrap: bubblewrap.clone(), python: python.clone(), user };
                match trial::check(&sandbox) {
                    Ok(()) => return Ok(sandbox),
                    Err(cause) if causes.contains(&cause) => {}
                    Err(cause) => causes.push(cause),
                }
            }
        }
        Err(refusal(trial::with_fix(&causes)))
    }

    /// An error means that the sandbox failed, and says nothing about the program.
    pub fn run(&self, program: &Program) -> Result<TestOutcome> {
        let outcome = self.run_within(program, Limits::DEFAULT);
        outcome.map_err(|cause| Error::System(format!("the sandbox failed: {cause}")))
    }

    /// Such as `3.11.2`.
    pub fn python_version(&self) -> &str {
        &self.python.version
    }

    fn run_within(&self, program: &Program, limits: Limits) -> Result<TestOutcome, String> {
        let job = json!({
            "code": program.code,
            "tests": program.tests,
            "cpu_seconds": limits.cpu_time.as_secs_f64(),
            "wall_seconds": limits.wall_time.as_secs_f64(),
            "memory_bytes": limits.memory_bytes,
            "processes": limits.processes,
            "output_bytes": limits.output_bytes,
            "scratch_bytes": limits.scratch_bytes,
        });
        let timeout = limits.wall_time + SUPERVISOR_GRACE;
        let output = self.bubblewrap.run(&self.python, self.user, SUPERVISOR, &job.to_string(), timeout)?;
        read_report(&output)
    }
}

fn refusal(cause: String) -> Error {
    Error::Input(format!("--run-code needs a working sandbox, but {cause}"))
}

/// The supervisor's report is the last line. Any other line there is an error of bubblewrap or Python.
fn read_report(output: &str) -> Result<TestOutcome, String> {
    let last_line = output.lines().last().unwrap_or("it ended without a report");
    let report: Value = serde_json::from_str(last_line).unwrap_or_default();
    if report["passed"] == true {
        return Ok(TestOutcome::Passed);
    }
    match report["reason"].as_str() {
        Some(reason) => Ok(TestOutcome::Failed(shortened(&printable(reason), MAX_REASON_BYTES))),
        None => Err(printable(last_line)),
    }
}
