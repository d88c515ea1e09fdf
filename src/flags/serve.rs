//! `--serve` and `--stop`, with their port and their load filled in.

use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};

use super::RunOptions;
use super::checks::refuse;
use super::placeholders::{self, CONCURRENCY, PORT};
use super::values::{NumberList, flatten};
use crate::base::error::{Error, Result};
use crate::client::Target;
use crate::launch::LaunchOptions;
use crate::model::plan::GoalKind;
use crate::session::out_folder;

/// A large model takes this long to download, load and compile.
const DEFAULT_READY_SECONDS: f64 = 20.0 * 60.0;

/// The loads that each need a launch of their own. Empty if one launch serves them all.
pub(crate) fn launched_concurrencies(options: &RunOptions) -> Vec<u32> {
    if options.serve.as_ref().is_some_and(|command| placeholders::has(command, CONCURRENCY)) {
        flatten(&options.concurrency)
    } else {
        Vec::new()
    }
}

pub(crate) fn at_concurrency(options: &RunOptions, concurrency: u32) -> RunOptions {
    let mut num_prompts = options.num_prompts.clone();
    let (loads, counts) = (flatten(&options.concurrency), flatten(&num_prompts));
    if counts.len() == loads.len()
        && options.rate.is_empty()
        && let Some(place) = loads.iter().position(|&load| load == concurrency)
    {
        num_prompts = vec![NumberList(vec![counts[place]])];
    }
    RunOptions { concurrency: vec![NumberList(vec![concurrency])], num_prompts, ..options.clone() }
}

/// Also fills the port into the options' URLs, and gives them the server's if they have none.
pub(super) fn resolve(options: &mut RunOptions) -> Result<Option<LaunchOptions>> {
    let Some(command) = options.serve.clone() else {
        return if options.stop.is_some() {
            refuse("--stop needs --serve, which starts the server")
        } else {
            Ok(None)
        };
    };
    if command.trim().is_empty() {
        return refuse("--serve is empty: give the command that starts the server");
    }
    if options.base_url.is_empty() {
        if !placeholders::has(&command, PORT) {
            return refuse(
                "--serve does not say where the server listens: put {port} in the command, or give --base-url",
            );
        }
        options.base_url.push(format!("http://{}:{{{PORT}}}", Ipv4Addr::LOCALHOST));
    }
    let port = port(&options.base_url[0])?.to_string();
    for url in options.base_url.iter_mut().chain(&mut options.metrics_url) {
        *url = placeholders::fill(url, PORT, &port);
    }
    let concurrency = concurrency(options, &command)?.to_string();
    let fill =
        |text: &String| placeholders::fill(&placeholders::fill(text, PORT, &port), CONCURRENCY, &concurrency);
    Ok(Some(LaunchOptions {
        command: fill(&command),
        stop: options.stop.as_ref().filter(|command| !command.trim().is_empty()).map(fill),
        log: log_path(options),
        ready_within_s: options.wait_ready.unwrap_or(DEFAULT_READY_SECONDS),
        lock: None,
    }))
}

/// The URL's own, or a free one if it leaves that open.
fn port(base_url: &str) -> Result<u16> {
    if !placeholders::has(base_url, PORT) {
        return Ok(Target::parse(base_url)?.0.root("").port_or_known_default().unwrap_or_default());
    }
    let free = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).and_then(|listener| listener.local_addr());
    free.map(|address| address.port())
        .map_err(|error| Error::System(format!("cannot find a free port: {error}")))
}

fn concurrency(options: &RunOptions, command: &str) -> Result<u32> {
    let listed = flatten(&options.concurrency);
    let is_open_loop = !options.rate.is_empty() || options.trace.is_some();
    if placeholders::has(command, CONCURRENCY) {
        if options.goal == GoalKind::Search && !is_open_loop {
            return refuse(
                "a search keeps one server for all its loads: write the highest in place of {concurrency}",
            );
        }
        if listed.is_empty() && is_open_loop {
            return refuse(
                "an open loop has a {concurrency} only with --concurrency, which caps its requests in flight",
            );
        }
        if listed.len() > 1 && !options.dry_run {
            return refuse(
                "{concurrency} means a run for each load: give one --concurrency, or use the command line",
            );
        }
    }
    Ok(listed.first().copied().unwrap_or(1))
}

/// Beside the archive.
fn log_path(options: &RunOptions) -> PathBuf {
    let folder = out_folder(options.out.as_deref().or(options.resume.as_deref().and_then(Path::parent)));
    let time = jiff::Timestamp::now().strftime("%Y%m%dT%H%M%SZ");
    folder.join(format!("{time}-server-{:08x}.log", rand::random::<u32>()))
}
