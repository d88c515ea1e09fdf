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
    archive: PathBuf,
    /// What standard output shows
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

pub(super) fn run(arguments: &ReportArgs) -> Result<Exit> {
    let summary = Stored::open(&arguments.archive)?.summary()?;
    console::print(&report::render(&summary, arguments.format))?;
    Ok(Exit::Done)
}
