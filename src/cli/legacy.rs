//! With flags and no subcommand, the binary stands in for the `bench-serving.py` script.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::error::ErrorKind;
use clap::{Parser, value_parser};

use super::exit::Exit;
use super::{console, output, run};
use crate::archive::RunFolder;
use crate::base::error::{Error, Result};
use crate::base::parse;
use crate::flags::values::NumberList;
use crate::flags::{self, RunOptions};
use crate::model::plan::{Cache, Count};
use crate::protocol::Protocol;
use crate::render::legacy;
use crate::session;

/// Stands in for the bench-serving.py script: its flags, its defaults, and its RESULT and JSON lines.
/// For everything else, see `bench-serving run --help`
#[derive(Parser)]
// The script's parser takes any unambiguous start of a flag, and the last of a repeated one.
#[command(name = "bench-serving", infer_long_args = true, args_override_self = true)]
struct ScriptArgs {
    /// The server, with or without /v1
    #[arg(long, value_name = "URL")]
    base_url: String,
    #[arg(long)]
    model: String,
    /// Prompts are sent in file order, unmarked, and each once at most
    #[arg(long, value_name = "FILE")]
    dataset: PathBuf,
    #[arg(long, default_value_t = 1000, value_parser = value_parser!(u32).range(1..))]
    num_prompts: u32,
    /// Start no request after this long; those in flight finish
    #[arg(long, default_value_t = 900.0, value_parser = parse::time)]
    max_seconds: f64,
    #[arg(long, default_value_t = 32, value_parser = value_parser!(u32).range(1..))]
    concurrency: u32,
    #[arg(long, default_value_t = 256, value_parser = value_parser!(u32).range(1..))]
    max_tokens: u32,
    #[arg(long, default_value_t = 600.0, value_parser = parse::time)]
    request_timeout: f64,
    /// Sent as a bearer token [default: $OPENAI_API_KEY]
    #[arg(long, value_name = "KEY")]
    api_key: Option<String>,
    /// The folder that receives the archive [default: results]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Names the run and its archive [default: the model]
    #[arg(long)]
    label: Option<String>,
}

pub(super) fn is_script_call(arguments: &[OsString]) -> bool {
    let first = arguments.get(1).and_then(|first| first.to_str());
    first.is_some_and(|first| first.starts_with("--") && !matches!(first, "--help" | "--version"))
}

pub(super) fn run(arguments: &[OsString]) -> Result<Exit> {
    let script = match ScriptArgs::try_parse_from(arguments) {
        Ok(script) => script,
        Err(error) if error.kind() == ErrorKind::DisplayHelp => error.exit(),
        Err(error) => {
            console::say_block(&flags::describe_mistake(error, arguments));
            console::say(
                "With no command, only the flags of bench-serving.py apply. Did you mean `bench-serving run`?",
            );
            return Ok(Exit::BadInput);
        }
    };
    let spec = flags::resolve(script.into_options())?;
    let measured = run::measure(spec, |outcome| {
        output::print_findings_to_stderr(&outcome.summary);
        console::print(&legacy::lines(outcome.summary.points.first()))
    });
    // A wrapper looks for this line when the server is down, too.
    if let Err(Error::Server(_)) = measured {
        console::print(&legacy::lines(None))?;
    }
    measured
}

impl ScriptArgs {
    fn into_options(self) -> RunOptions {
        RunOptions {
            base_url: vec![self.base_url],
            model: Some(self.model),
            endpoint: Some(Protocol::Chat),
            api_key: self.api_key,
            dataset: Some(self.dataset),
            single_pass: true,
            cache: Some(Cache::Keep),
            max_tokens: vec![NumberList(vec![self.max_tokens])],
            concurrency: vec![NumberList(vec![self.concurrency])],
            num_prompts: vec![NumberList(vec![Count::Total(self.num_prompts)])],
            max_seconds: Some(self.max_seconds),
            warmup: Some(Count::Total(0)),
            request_timeout: Some(self.request_timeout),
            idle_timeout: Some(self.request_timeout),
            drain_seconds: Some(self.request_timeout),
            out: self.out.or_else(elsewhere_if_unwritable),
            label: self.label,
            ..RunOptions::default()
        }
    }
}

/// The script wrote no files, so a wrapper may well run in a folder that cannot be written to.
fn elsewhere_if_unwritable() -> Option<PathBuf> {
    if RunFolder::check_parent(session::out_folder(None)).is_ok() {
        return None;
    }
    Some(std::env::temp_dir().join("bench-serving-results"))
}
