//! `report`.

use std::path::PathBuf;

use clap::Args;

use super::console;
use super::exit::Exit;
use crate::archive::Stored;
use crate::error::Result;
use crate::report::{self, Format};

#[derive(Args)]
pub(super) struct ReportArgs {
    /// A sealed archive, or the folder of a run that is unfinished
    #[arg(required = true)]
    archives: Vec<PathBuf>,
    /// What standard output shows
    #[arg(long, default_value = "table")]
    format: String,
}

pub(super) fn run(arguments: &ReportArgs) -> Result<Exit> {
    let analyses =
        arguments.archives.iter().map(|path| Stored::open(path)?.analysis()).collect::<Result<_>>()?;
    let curves = crate::analysis::curves(analyses);
    match <Format as clap::ValueEnum>::from_str(&arguments.format, false) {
        Ok(format) => console::print(&report::render(&curves[0].joined, format))?,
        Err(_) => console::print(&report::html(&curves))?,
    }
    Ok(Exit::Done)
}
