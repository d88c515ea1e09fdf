//! `report`.

use std::path::PathBuf;

use clap::Args;

use super::console::{self, Printer};
use super::exit::Exit;
use crate::analysis::{self, Analysis, Summary};
use crate::archive::{self, Stored};
use crate::error::{Error, Result};
use crate::report::{self, RunFormat, phrases, requests, vllm};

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
    show(&runs, arguments.format).map(|()| Exit::Done)
}

pub(super) fn show(runs: &[Stored], format: RunFormat) -> Result<()> {
    let analyses: Vec<Analysis> = runs.iter().map(Stored::analysis).collect::<Result<_>>()?;
    let summaries = || runs.iter().zip(analyses.iter().map(|analysis| &analysis.summary));
    match format {
        RunFormat::RequestsCsv => {
            console::print(&requests::header())?;
            summaries().try_for_each(|(stored, summary)| print_requests(stored, summary))?;
        }
        RunFormat::VllmJson => summaries().try_for_each(|(stored, summary)| print_vllm(stored, summary))?,
        _ => {}
    }
    let curves = analysis::curves(analyses);
    if matches!(format, RunFormat::Csv | RunFormat::RequestsCsv | RunFormat::VllmJson) {
        curves.iter().for_each(|curve| say_remarks(&curve.joined));
    }
    match format {
        RunFormat::RequestsCsv | RunFormat::VllmJson => Ok(()),
        RunFormat::Html => console::print(&report::html(&curves)),
        plain => console::print(&report::render_curves(&curves, plain.nearest())),
    }
}

/// What an output without sentences leaves out.
pub(super) fn say_remarks(summary: &Summary) {
    phrases::caveats(summary).iter().for_each(|caveat| console::say(caveat));
    console::say_block(&report::findings_text(&summary.findings));
    if let Some(archive) = &summary.archive {
        console::say(&format!("Archive  {}", archive.path));
        console::say(&format!("SHA-256  {}", archive.sha256));
    }
}

fn print_requests(stored: &Stored, summary: &Summary) -> Result<()> {
    let mut printer = Printer::default();
    stored.each_counted(&mut |index, record| {
        printer.add(&requests::row(&summary.run, summary.points[index].concurrency, &record));
    })?;
    printer.finish()
}

fn print_vllm(stored: &Stored, summary: &Summary) -> Result<()> {
    let mut extras: Vec<vllm::Extras> = summary.points.iter().map(|_| vllm::Extras::default()).collect();
    stored.each_counted(&mut |index, record| extras[index].find_start(&record))?;
    stored.each_counted(&mut |index, record| extras[index].add(&record))?;
    summary
        .points
        .iter()
        .zip(&extras)
        .try_for_each(|(point, extras)| console::print(&vllm::line(summary, point, extras)))
}
