//! `merge`.

use std::path::PathBuf;

use clap::Args;

use super::exit::Exit;
use super::{console, run};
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
        let merged = shards.extract_if(.., |stored| !stored.run.shards.is_empty());
        merged.for_each(|stored| {
            console::say(&format!("Leaving out {}: it is merged already.", stored.container.path.display()))
        });
    }
    let finished = session::conclude(&merge::merge(&shards, arguments.label.as_deref(), out)?, None)?;
    run::present(&finished, arguments.format)?;
    let whole = if finished.summary.partial { Exit::NoVerdict } else { Exit::Done };
    finished.fault.map_or_else(|| Ok(run::nothing_succeeded(&finished.summary).unwrap_or(whole)), Err)
}
