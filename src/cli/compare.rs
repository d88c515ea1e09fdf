//! `compare`.

use std::path::PathBuf;

use clap::Args;

use super::exit::Exit;
use super::{console, signals};
use crate::base::error::Result;
use crate::compare::{changes, read, sides};
use crate::render::OutputFormat;
use crate::render::comparison::compare::{notes_beside_csv, render};

#[derive(Args)]
pub(super) struct CompareArgs {
    /// Archives, result files of `vllm bench serve`, or folders of either. Each side is compared with the first
    #[arg(required = true, value_name = "RUN")]
    runs: Vec<PathBuf>,
    /// A name for a side: once for each, in order
    #[arg(long)]
    label: Vec<String>,
    /// Show changes even where the sides did other work
    #[arg(long)]
    allow_different: bool,
    /// What standard output shows
    #[arg(long, value_enum, default_value_t)]
    format: OutputFormat,
}

pub(super) fn run(arguments: &CompareArgs) -> Result<Exit> {
    signals::watch(Default::default())?;
    let paths = read::runs_by_path(&arguments.runs, &mut console::say)?;
    let sides = sides::sides(paths, &arguments.label, &mut console::say)?;
    let report = changes::compare(&sides, arguments.allow_different);
    console::print(&render(&report, arguments.format))?;
    if arguments.format == OutputFormat::Csv {
        console::say_block(&notes_beside_csv(&report));
    }
    Ok(if report.is_complete() { Exit::Done } else { Exit::NoVerdict })
}
