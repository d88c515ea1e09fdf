//! `report`.

use std::path::PathBuf;

use clap::Args;

use super::console;
use super::exit::Exit;
use super::output::{self, Results};
use crate::archive::{self, StoredRun};
use crate::base::error::{Error, Result};
use crate::model::slo::Slo;
use crate::render::RunFormat;

#[derive(Args)]
pub(super) struct ReportArgs {
    /// Archives, folders of them, or the folders of unfinished runs. Runs with one label become one curve
    #[arg(required = true, value_name = "ARCHIVE")]
    archives: Vec<PathBuf>,
    /// What standard output shows
    #[arg(long, value_enum, default_value_t)]
    format: RunFormat,
    /// Use this label instead of the stored one: once for all runs, or once for each in order
    #[arg(long)]
    label: Vec<String>,
    /// Judge a sweep's points by this target instead of the stored ones, such as 'ttft_p95<=2s'; repeatable
    #[arg(long, value_name = "TARGET")]
    slo: Vec<Slo>,
}

pub(super) fn run(arguments: &ReportArgs) -> Result<Exit> {
    let mut runs = archive::open_all(&arguments.archives, &mut console::say)?;
    replace_labels(&mut runs, &arguments.label)?;
    if !arguments.slo.is_empty() {
        replace_slos(&mut runs, &arguments.slo)?;
    }
    output::show(Results::Stored(runs), arguments.format)?;
    Ok(Exit::Done)
}

fn replace_labels(runs: &mut [StoredRun], labels: &[String]) -> Result<()> {
    if labels.len() > 1 && labels.len() != runs.len() {
        return Err(Error::Input(format!(
            "there are {} of --label for {} runs: give one for all, or one for each",
            labels.len(),
            runs.len()
        )));
    }
    for (stored, label) in runs.iter_mut().zip(labels.iter().cycle()) {
        stored.run.label.clone_from(label);
    }
    Ok(())
}

fn replace_slos(runs: &mut [StoredRun], slos: &[Slo]) -> Result<()> {
    for stored in runs.iter_mut() {
        let plan = &mut stored.run.plan;
        if plan.goal.chooses_points() || plan.stop_on_miss {
            let path = stored.container.path.display();
            return Err(Error::Input(format!(
                "{path} chose its points by its own SLOs, so others cannot judge it: leave out --slo"
            )));
        }
        plan.slos = slos.to_vec();
    }
    for slo in slos {
        let mut points = runs.iter().flat_map(|stored| &stored.run.plan.points);
        if !points.any(|point| slo.applies_to(point.workload)) {
            return Err(Error::Input(format!("--slo {slo} holds for no point: none has that input length")));
        }
    }
    Ok(())
}
