//! Runs the code in a point's replies against its tests, once the point has ended and no load is being timed.

use std::sync::Mutex;
use std::thread;

use crate::base::error::{Error, Result};
use crate::base::notes::Notes;
use crate::base::runtime::lock;
use crate::base::text::counted;
use crate::driver::recorder::{HeldRecord, Recorder};
use crate::sandbox::Sandbox;
use crate::workload::Inputs;

/// Each may take as much memory as the sandbox allows.
const MAX_AT_ONCE: usize = 8;

/// `None` if no question is a coding task. `may_run_code` is `--run-code`.
pub(super) fn sandbox_for(
    inputs: &Inputs,
    may_run_code: bool,
    notes: &mut dyn Notes,
) -> Result<Option<Sandbox>> {
    if !inputs.has_code_tasks() {
        if may_run_code {
            notes.note("No question has tests, so --run-code runs nothing.");
        }
        return Ok(None);
    }
    if !may_run_code {
        return Err(Error::Input(
            "these tasks are graded by running the model's code against their tests: pass --run-code to allow that, \
             in a sandbox"
                .to_owned(),
        ));
    }
    let sandbox = Sandbox::new()?;
    notes.note(&format!(
        "Code is run after each point, in a sandbox with Python {}.",
        sandbox.python_version()
    ));
    Ok(Some(sandbox))
}

/// Whether all of it was run. Whatever happens, every record goes back to the recorder, with its mark or without.
pub(super) fn grade(
    recorder: &Recorder,
    sandbox: &Sandbox,
    must_stop: &(dyn Fn() -> bool + Sync),
    notes: &mut dyn Notes,
) -> Result<bool> {
    let mut held = recorder.take_held()?;
    let waiting: Vec<&mut HeldRecord> = held.iter_mut().filter(|record| record.program().is_some()).collect();
    if !waiting.is_empty() {
        notes.note(&format!("Running the tests of {}.", counted(waiting.len() as u64, "task")));
    }
    let queue = Mutex::new(waiting);
    let run_queue = || -> Result<()> {
        while !must_stop() {
            let Some(record) = lock(&queue).pop() else { break };
            if let Some(program) = record.program() {
                let outcome = sandbox.run(program)?;
                record.set_outcome(outcome);
            }
        }
        Ok(())
    };
    let threads = thread::available_parallelism().map_or(1, usize::from).min(MAX_AT_ONCE);
    let results: Vec<Result<()>> = thread::scope(|scope| {
        let runners: Vec<_> = (0..threads).map(|_| scope.spawn(run_queue)).collect();
        runners
            .into_iter()
            .map(|runner| runner.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    });
    let is_complete = lock(&queue).is_empty();
    recorder.release(held);
    results.into_iter().collect::<Result<()>>()?;
    Ok(is_complete)
}
