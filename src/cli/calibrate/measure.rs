//! Measures this machine's own timing error: an ordinary run against the simulator in another
//! process, compared with the times at which the simulator really read and wrote.

use std::path::Path;

use serde::Serialize;

use super::cores::CoreAffinity;
use super::server::{SimProcess, SimTiming};
use super::verdict::{self, LoadTiming, TimingVerdict};
use crate::base::error::{Error, Result};
use crate::base::interrupt::Interrupt;
use crate::driver::progress::Silent;
use crate::flags::values::NumberList;
use crate::flags::{self, RunOptions};
use crate::model::plan::Count;
use crate::model::record::{Host, Tool};
use crate::protocol::Protocol;
use crate::session::{self, provenance};

const FIRST_TOKEN_MS: f64 = 50.0;
const REQUESTS_PER_WORKER: u32 = 4;
const INPUT_TOKENS: u32 = 32;
const MAX_SECONDS: f64 = 60.0;
/// Above the length of every pre-flight and warm-up reply, which tells the measured ones apart.
const MIN_TOKENS: u32 = 10;

pub(super) struct CalibrationOptions {
    /// In rising order.
    pub concurrencies: Vec<u32>,
    pub tokens_per_s: u32,
    pub threads: Option<u32>,
    /// Whether to go on past a load that could not be timed.
    pub exhaustive: bool,
}

#[derive(Debug, Serialize)]
pub(crate) struct Calibration {
    pub tool: Tool,
    pub host: Host,
    pub tokens_per_s: u32,
    pub first_token_ms: f64,
    pub loads: Vec<LoadTiming>,
    /// The highest load that was timed faithfully, as were all below it.
    pub highest_faithful: Option<u32>,
}

/// Calls `on_start` with each concurrency before it is measured.
pub(super) fn calibrate(
    options: &CalibrationOptions,
    interrupt: &Interrupt,
    mut on_start: impl FnMut(u32),
) -> Result<Calibration> {
    let scratch = tempfile::tempdir().map_err(|error| Error::cannot_write(&std::env::temp_dir(), error))?;
    let host = provenance::host();
    let cores = CoreAffinity::allowed();
    let mut loads = Vec::new();
    for &concurrency in &options.concurrencies {
        on_start(concurrency);
        let attempt = || measure(concurrency, options, &cores, scratch.path(), interrupt);
        let mut measured = attempt();
        // One hiccup of a shared machine says nothing about a load, so a miss has to happen twice.
        if measured.as_ref().is_ok_and(|load| load.verdict != TimingVerdict::Faithful) {
            measured = attempt();
        }
        if interrupt.is_raised() {
            break;
        }
        let load = measured?;
        let is_last = !options.exhaustive && load.verdict != TimingVerdict::Faithful;
        loads.push(load);
        if is_last {
            break;
        }
    }
    let faithful = loads.iter().take_while(|load| load.verdict == TimingVerdict::Faithful);
    Ok(Calibration {
        tool: Tool::this(),
        host,
        tokens_per_s: options.tokens_per_s,
        first_token_ms: FIRST_TOKEN_MS,
        highest_faithful: faithful.map(|load| load.concurrency).last(),
        loads,
    })
}

fn measure(
    concurrency: u32,
    options: &CalibrationOptions,
    cores: &CoreAffinity,
    out: &Path,
    interrupt: &Interrupt,
) -> Result<LoadTiming> {
    // So each reply takes about a second.
    let max_tokens = options.tokens_per_s.max(MIN_TOKENS);
    let timing = SimTiming { first_token_ms: FIRST_TOKEN_MS, step_ms: 1e3 / f64::from(options.tokens_per_s) };
    let simulator = cores.start_apart(|| SimProcess::start(concurrency, timing))?;
    let spec = flags::resolve(RunOptions {
        base_url: vec![simulator.url.clone()],
        input_tokens: vec![NumberList(vec![INPUT_TOKENS])],
        endpoint: Some(Protocol::Chat),
        ignore_eos: true,
        max_tokens: vec![NumberList(vec![max_tokens])],
        concurrency: vec![NumberList(vec![concurrency])],
        num_prompts: vec![NumberList(vec![Count::PerWorker(REQUESTS_PER_WORKER)])],
        max_seconds: Some(MAX_SECONDS),
        threads: options.threads,
        no_telemetry: true,
        out: Some(out.to_owned()),
        ..RunOptions::default()
    })?;
    let access_options = spec.access_options.clone();
    let plan = spec.plan.clone();
    let mut outcome = session::run(spec, interrupt, &mut Silent)?;
    if let Some(error) = outcome.error {
        return Err(error);
    }
    let Some(point) = outcome.summary.points.pop() else {
        return Err(Error::System(format!("the run with {concurrency} streams measured nothing")));
    };
    let mut served = simulator.served(&access_options, &plan)?;
    served.retain(|request| request.max_tokens == Some(max_tokens));
    Ok(verdict::judge(concurrency, &point, &served, timing))
}
