//! Measures this machine's own timing error: an ordinary run against the simulator in another
//! process, compared with the times at which the simulator really read and wrote.

use std::path::Path;

use serde::Serialize;

use super::cores::Cores;
use super::server::SimProcess;
use super::verdict::{self, Load, Verdict};
use crate::base::error::{Error, Result};
use crate::base::interrupt::Interrupt;
use crate::driver::progress::Silent;
use crate::flags::RunOptions;
use crate::flags::values::List;
use crate::model::plan::Count;
use crate::model::record::{Host, Tool};
use crate::session;

const FIRST_TOKEN_MS: f64 = 50.0;
const WAVES: u32 = 4;
/// Above the length of every pre-flight and warm-up reply, which tells the measured ones apart.
const MIN_TOKENS: u32 = 10;

pub(crate) struct Settings {
    /// In rising order.
    pub loads: Vec<u32>,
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
    pub loads: Vec<Load>,
    /// The highest load that was timed faithfully, as were all below it.
    pub highest_faithful: Option<u32>,
}

pub(crate) fn calibrate(
    settings: &Settings,
    interrupt: &Interrupt,
    mut starting: impl FnMut(u32),
) -> Result<Calibration> {
    let scratch = tempfile::tempdir().map_err(|error| Error::cannot_write(&std::env::temp_dir(), error))?;
    let (host, cores) = (crate::session::provenance::host(), Cores::allowed());
    let mut loads = Vec::new();
    for &streams in &settings.loads {
        starting(streams);
        let attempt = || measure(streams, settings, &cores, scratch.path(), interrupt);
        // One hiccup of a shared machine says nothing about a load, so a miss has to happen twice.
        let measured =
            attempt().and_then(|load| if load.verdict == Verdict::Faithful { Ok(load) } else { attempt() });
        if interrupt.is_raised() {
            break;
        }
        loads.push(measured?);
        if !settings.exhaustive && loads.iter().any(|load| load.verdict != Verdict::Faithful) {
            break;
        }
    }
    let faithful = loads.iter().take_while(|load| load.verdict == Verdict::Faithful);
    Ok(Calibration {
        tool: Tool::this(),
        host,
        tokens_per_s: settings.tokens_per_s,
        first_token_ms: FIRST_TOKEN_MS,
        highest_faithful: faithful.map(|load| load.concurrency).last(),
        loads,
    })
}

/// Each reply takes about a second.
fn measure(
    streams: u32,
    settings: &Settings,
    cores: &Cores,
    out: &Path,
    interrupt: &Interrupt,
) -> Result<Load> {
    let (tokens, step_ms) = (settings.tokens_per_s.max(MIN_TOKENS), 1e3 / f64::from(settings.tokens_per_s));
    let simulator = cores.start_apart(|| SimProcess::start(streams, FIRST_TOKEN_MS, step_ms))?;
    let options = RunOptions {
        base_url: vec![simulator.url.clone()],
        input_tokens: vec![List(vec![32])],
        endpoint: Some(crate::protocol::Protocol::Chat),
        ignore_eos: true,
        max_tokens: vec![List(vec![tokens])],
        concurrency: vec![List(vec![streams])],
        num_prompts: Some(Count::PerWorker(WAVES)),
        max_seconds: Some(60.0),
        threads: settings.threads,
        no_telemetry: true,
        out: Some(out.to_owned()),
        ..RunOptions::default()
    };
    let mut finished = session::run(crate::flags::resolve(options.clone())?, interrupt, &mut Silent)?;
    let nothing = || Error::System(format!("the run with {streams} streams measured nothing"));
    finished.fault.map_or(Ok(()), Err)?;
    let point = finished.summary.points.pop().ok_or_else(nothing)?;
    let mut served = simulator.served(&crate::flags::resolve(options)?)?;
    served.retain(|request| request.max_tokens == Some(tokens));
    Ok(verdict::judge(streams, &point, &served, FIRST_TOKEN_MS, step_ms))
}
