//! `merge`.

use std::path::PathBuf;

use clap::Args;

use super::exit::Exit;
use super::{console, run, run_exit};
use crate::archive::{self, RunFolder};
use crate::base::error::Result;
use crate::render::RunFormat;
use crate::{merge, session};

#[derive(Args)]
pub(super) struct MergeArgs {
    /// The shards' archives, or a folder of them; a killed shard's unfinished folder also counts if it is named
    #[arg(required = true, value_name = "ARCHIVE")]
    archives: Vec<PathBuf>,
    /// The folder that receives the joined archive [default: results]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Names the run and its archive [default: the shards' own]
    #[arg(long)]
    label: Option<String>,
    /// What standard output shows
    #[arg(long, value_enum, default_value_t)]
    format: RunFormat,
}

pub(super) fn run(arguments: &MergeArgs) -> Result<Exit> {
    let out = session::out_folder(arguments.out.as_deref());
    RunFolder::check_parent(out)?;
    let mut shards = archive::open_all(&arguments.archives, &mut console::say)?;
    // The folder may hold the result of an earlier merge.
    if shards.iter().any(|stored| stored.run.plan.shard.is_some()) {
        for merged in shards.extract_if(.., |stored| !stored.run.shards.is_empty()) {
            console::say(&format!("Leaving out {}: it is merged already.", merged.container.path.display()));
        }
    }
    let folder = merge::merge(&shards, arguments.label.as_deref(), out)?;
    let outcome = session::conclude(&folder, None)?;
    run::present(&outcome, arguments.format)?;
    if let Some(error) = outcome.error {
        return Err(error);
    }
    if run_exit::nothing_succeeded(&outcome.summary) {
        return Ok(Exit::report_no_success());
    }
    Ok(if outcome.summary.partial { Exit::NoVerdict } else { Exit::Done })
}
