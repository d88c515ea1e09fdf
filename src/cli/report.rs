//! `report`.

use std::path::PathBuf;

use clap::Args;
use serde_json::json;

use super::console;
use super::exit::Exit;
use super::output::{self, Results, View};
use super::presentation::{PresentationArgs, check_count};
use crate::archive::{self, StoredRun};
use crate::base::error::{Error, Result};
use crate::model::slo::Slo;
use crate::render::RunFormat;

#[derive(Args)]
pub(super) struct ReportArgs {
    /// Archives, folders of them, or the folders of unfinished runs. Each kind of run gets its own section, and like runs with one label become one curve
    #[arg(required = true, value_name = "ARCHIVE")]
    archives: Vec<PathBuf>,
    /// What standard output shows
    #[arg(long, value_enum, default_value_t)]
    format: RunFormat,
    /// Use this label instead of the stored one: once for all runs, or once for each in order
    #[arg(long)]
    label: Vec<String>,
    /// Judge the points by this target instead of the stored ones, such as 'ttft_p95<=2s'; repeatable
    #[arg(long, value_name = "TARGET")]
    slo: Vec<Slo>,
    #[command(flatten)]
    presentation: PresentationArgs,
}

pub(super) fn run(arguments: &ReportArgs) -> Result<Exit> {
    let mut page = arguments.presentation.page_options()?;
    let mut runs = archive::open_all(&arguments.archives, &mut console::say)?;
    replace_labels(&mut runs, &arguments.label)?;
    if !arguments.slo.is_empty() {
        replace_slos(&mut runs, &arguments.slo)?;
        page.report_flags.insert("slo".to_owned(), json!(arguments.slo));
    }
    arguments
        .presentation
        .set_prices(runs.iter_mut().map(|stored| vec![&mut stored.run]).collect(), "runs")?;
    let view = View { format: arguments.format, page, is_anonymous: arguments.presentation.anonymous };
    output::show(Results::Stored(runs), &view)?;
    Ok(Exit::Done)
}

fn replace_labels(runs: &mut [StoredRun], labels: &[String]) -> Result<()> {
    check_count("--label", labels.len(), runs.len(), "runs")?;
    for (stored, label) in runs.iter_mut().zip(labels.iter().cycle()) {
        stored.run.label.clone_from(label);
    }
    Ok(())
}

fn replace_slos(runs: &mut [StoredRun], slos: &[Slo]) -> Result<()> {
    let chose_its_points =
        |stored: &StoredRun| stored.run.plan.goal.chooses_points() || stored.run.plan.stop_on_miss;
    let has_others = !runs.iter().all(chose_its_points);
    for stored in runs.iter_mut() {
        if chose_its_points(stored) {
            let why = format!("{} chose its points by its own SLOs", stored.container.path.display());
            if !has_others {
                return Err(Error::Input(format!("{why}, so others cannot judge it: leave out --slo")));
            }
            console::say(&format!("{why}, and keeps them."));
            continue;
        }
        let plan = &mut stored.run.plan;
        // A soak always limits its failures, and would otherwise pass with any number of them.
        let keeps_failure_limit = plan.goal.soak().is_some() && !slos.iter().any(Slo::limits_failures);
        plan.slos.retain(|own| keeps_failure_limit && own.limits_failures());
        plan.slos.splice(..0, slos.iter().cloned());
    }
    for slo in slos {
        let mut points = runs.iter().flat_map(|stored| &stored.run.plan.points);
        if !points.any(|point| slo.applies_to(point.workload)) {
            return Err(Error::Input(format!("--slo {slo} holds for no point: none has that input length")));
        }
    }
    Ok(())
}
