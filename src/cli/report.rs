//! `report`.

use std::path::PathBuf;

use clap::Args;

use super::console::{self, Printer};
use super::exit::Exit;
use crate::analysis::{self, Finding, PointSummary, Summary};
use crate::archive::{self, StoredRun};
use crate::base::error::{Error, Result};
use crate::model::slo::Slo;
use crate::render::{self, RunFormat, phrases, requests, vllm};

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
    let mut runs = archive::open_all(&arguments.archives, &mut |note| console::say(note))?;
    let labels = &arguments.label;
    if labels.len() > 1 && labels.len() != runs.len() {
        let (labels, runs) = (labels.len(), runs.len());
        return Err(Error::Input(format!(
            "there are {labels} of --label for {runs} runs: give one for all, or one for each"
        )));
    }
    runs.iter_mut().zip(labels.iter().cycle()).for_each(|(stored, label)| stored.run.label.clone_from(label));
    for stored in runs.iter_mut().filter(|_| !arguments.slo.is_empty()) {
        let plan = &mut stored.run.plan;
        if plan.goal.search().is_some() || plan.stop_on_miss {
            let path = stored.container.path.display();
            return Err(Error::Input(format!(
                "{path} chose its points by its own SLOs, so others cannot judge it: leave out --slo"
            )));
        }
        plan.slos.clone_from(&arguments.slo);
    }
    let applies = |slo: &&Slo| {
        runs.iter().flat_map(|stored| &stored.run.plan.points).any(|point| slo.applies_to(point.workload))
    };
    if let Some(idle) = arguments.slo.iter().find(|slo| !applies(slo)) {
        return Err(Error::Input(format!("--slo {idle} holds for no point: none has that input length")));
    }
    show(&runs, arguments.format).map(|()| Exit::Done)
}

pub(super) fn show(runs: &[StoredRun], format: RunFormat) -> Result<()> {
    let curves = analysis::curves(runs.iter().map(StoredRun::analysis).collect::<Result<_>>()?);
    if matches!(format, RunFormat::Csv | RunFormat::RequestsCsv | RunFormat::VllmJson) {
        curves.iter().for_each(|curve| say_remarks(&curve.joined));
    }
    // Joining puts the runs in another order.
    let stored = |run: &Summary| {
        runs.iter().find(|stored| analysis::apply_events(&stored.run, &stored.events) == run.run)
    };
    let parts = curves.iter().flat_map(|curve| curve.parts().map(move |(run, points)| (curve, run, points)));
    let mut parts = parts.filter_map(|(curve, run, points)| Some((stored(run)?, curve, run, points)));
    match format {
        RunFormat::RequestsCsv => {
            console::print(&requests::header())?;
            parts.try_for_each(|(stored, _, _, points)| print_requests(stored, points))
        }
        RunFormat::VllmJson => parts.try_for_each(|(stored, curve, run, points)| {
            print_vllm(stored, run, points, &curve.joined.findings)
        }),
        RunFormat::PpTg => match runs
            .iter()
            .find(|stored| stored.run.plan.points.iter().all(|point| point.workload.depth.is_none()))
        {
            Some(stored) => Err(Error::Input(format!(
                "{} was run without --depth, so it has no pp and tg: choose another --format",
                stored.container.path.display()
            ))),
            None => console::print(&render::pp_tg::render(&curves)),
        },
        RunFormat::Html => console::print(&render::html(&curves)),
        plain => console::print(&render::render_curves(&curves, plain.nearest())),
    }
}

/// What an output without sentences leaves out.
pub(super) fn say_remarks(summary: &Summary) {
    phrases::caveats(summary).iter().for_each(|caveat| console::say(caveat));
    console::say_block(&render::findings_text(&summary.findings));
    render::verdict::sentences(summary).iter().for_each(|sentence| console::say(sentence));
    if let Some(archive) = &summary.archive {
        console::say(&format!("Archive  {}", archive.path));
        console::say(&format!("SHA-256  {}", archive.sha256));
    }
}

fn print_requests(stored: &StoredRun, points: &[PointSummary]) -> Result<()> {
    let mut printer = Printer::default();
    stored.each_counted(&mut |index, record| {
        printer.add(&requests::row(&stored.run, &points[index], &record))
    })?;
    printer.finish()
}

fn print_vllm(
    stored: &StoredRun,
    run: &Summary,
    points: &[PointSummary],
    findings: &[Finding],
) -> Result<()> {
    let mut extras: Vec<vllm::Extras> = points.iter().map(|_| vllm::Extras::default()).collect();
    stored.each_counted(&mut |index, record| extras[index].find_start(&record))?;
    stored.each_counted(&mut |index, record| extras[index].add(&record))?;
    points
        .iter()
        .zip(&extras)
        .try_for_each(|(point, extras)| console::print(&vllm::line(run, point, extras, findings)))
}
