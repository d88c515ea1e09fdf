//! Writes runs' results in the format that was asked for, for every command that has `RunFormat`.

use serde_json::json;

use super::console::{self, BufferedStdout};
use crate::analysis::{self, Analysis, Curve, PointSummary, Summary};
use crate::archive::StoredRun;
use crate::base::error::{Error, Result};
use crate::model::record::RunInfo;
use crate::render::anonymous::{self, Anonymizer};
use crate::render::{self, PageOptions, RunFormat, phrases, requests, vllm};
use crate::session::RunOutcome;

/// What to show.
pub(super) enum Results<'a> {
    /// A run that has just ended. Its files are read again only for a format that needs more than its summary.
    Finished(&'a RunOutcome),
    Stored(Vec<StoredRun>),
}

/// How to show it.
pub(super) struct View {
    pub format: RunFormat,
    pub page: PageOptions,
    pub is_anonymous: bool,
}

/// Stored runs, and the curves that their labels join them into.
struct AnalysedRuns {
    /// In the order of the curves' runs.
    runs: Vec<StoredRun>,
    curves: Vec<Curve>,
}

/// One run's part in a curve.
struct CurvePart<'a> {
    curve: &'a Curve,
    stored: &'a StoredRun,
    summary: &'a Summary,
    /// The run's points under the ids that the curve gives them.
    points: &'a [PointSummary],
}

pub(super) fn show(results: Results<'_>, view: &View) -> Result<()> {
    match view.format {
        RunFormat::Table => {
            console::print(&render::terminal(&view.as_asked(results.summaries()?), &view.page))
        }
        RunFormat::Markdown => {
            console::print(&render::markdown(&view.to_publish(results.summaries()?), &view.page))
        }
        RunFormat::Html => {
            let curves = analysis::like_curves(analyses(&results.stored()?)?);
            console::print(&render::html(&view.to_publish(curves), &view.page))
        }
        RunFormat::PpTg => print_pp_tg(&results.stored()?, view),
        RunFormat::Json => {
            let curves = match results {
                Results::Finished(outcome) => vec![outcome.summary.clone().into()],
                Results::Stored(runs) => analysis::curves(analyses(&runs)?),
            };
            console::print(&render::curves_json(&view.as_asked(curves)))
        }
        RunFormat::Csv => print_csv(&results.by_label(view)?),
        RunFormat::RequestsCsv => print_requests(&results.by_label(view)?, view),
        RunFormat::VllmJson => print_vllm(&results.by_label(view)?),
    }
}

/// For the runs of one command. Its JSON is one summary, as that of any other run, with `archives` for `archive`.
pub(super) fn show_joined(runs: Vec<StoredRun>, view: &View) -> Result<()> {
    if view.format != RunFormat::Json {
        return show(Results::Stored(runs), view);
    }
    let curves = Results::Stored(runs).by_label(view)?.curves;
    let [curve] = curves.as_slice() else { return console::print(&render::curves_json(&curves)) };
    let mut summary = json!(curve.joined);
    summary["archives"] = json!(curve.runs.iter().filter_map(|run| run.archive.as_ref()).collect::<Vec<_>>());
    console::print(&render::json(&summary))
}

/// Writes the caveats, findings, verdict and archive to standard error, for a format that has no room for them.
pub(super) fn print_findings_to_stderr(summary: &Summary) {
    for caveat in phrases::caveats(summary) {
        console::say(&caveat);
    }
    console::say_block(&render::findings_text(&summary.findings));
    for sentence in render::verdict::sentences(summary) {
        console::say(&sentence);
    }
    if let Some(archive) = &summary.archive {
        for line in phrases::archive_lines(&archive.path, Some(&archive.sha256)) {
            console::say(&line);
        }
    }
}

impl View {
    /// For runs that have just ended, which hold their own title and notes.
    pub fn of(format: RunFormat, run: &RunInfo) -> Self {
        Self { format, page: PageOptions::default(), is_anonymous: run.is_anonymous() }
    }

    fn as_asked(&self, curves: Vec<Curve>) -> Vec<Curve> {
        if self.is_anonymous { anonymous::curves(curves) } else { curves }
    }

    /// A run that was made with `--anonymous` stays so in what is meant to be posted.
    fn to_publish(&self, curves: Vec<Curve>) -> Vec<Curve> {
        if anonymous::was_asked_for(&curves) { anonymous::curves(curves) } else { self.as_asked(curves) }
    }
}

fn analyses(runs: &[StoredRun]) -> Result<Vec<Analysis>> {
    runs.iter().map(StoredRun::analysis).collect()
}

impl Results<'_> {
    fn stored(self) -> Result<Vec<StoredRun>> {
        match self {
            Self::Finished(outcome) => Ok(vec![StoredRun::open(&outcome.path)?]),
            Self::Stored(runs) => Ok(runs),
        }
    }

    /// Curves that may lack the details which only charts need.
    fn summaries(self) -> Result<Vec<Curve>> {
        match self {
            Self::Finished(outcome) => Ok(vec![outcome.summary.clone().into()]),
            Self::Stored(runs) => Ok(analysis::like_curves(analyses(&runs)?)),
        }
    }

    fn by_label(self, view: &View) -> Result<AnalysedRuns> {
        let mut runs = self.stored()?;
        let curves = analysis::curves(analyses(&runs)?);
        // A curve has all runs of its label, the earliest first, and in the given order if they began together.
        runs.sort_by_cached_key(|StoredRun { run, .. }| {
            (curves.iter().position(|curve| curve.joined.run.label == run.label), run.started.clone())
        });
        Ok(AnalysedRuns { runs, curves: view.as_asked(curves) })
    }
}

impl AnalysedRuns {
    fn print_findings_to_stderr(&self) {
        for curve in &self.curves {
            print_findings_to_stderr(&curve.joined);
        }
    }

    /// One for each run, in the curves' order.
    fn parts(&self) -> Vec<CurvePart<'_>> {
        let parts = self.curves.iter().flat_map(|curve| curve.parts().map(move |part| (curve, part)));
        parts
            .zip(&self.runs)
            .map(|((curve, (summary, points)), stored)| CurvePart { curve, stored, summary, points })
            .collect()
    }
}

fn print_csv(analysed: &AnalysedRuns) -> Result<()> {
    analysed.print_findings_to_stderr();
    console::print(&render::curves_csv(&analysed.curves))
}

fn print_requests(analysed: &AnalysedRuns, view: &View) -> Result<()> {
    analysed.print_findings_to_stderr();
    console::print(&requests::header())?;
    let anonymizer =
        view.is_anonymous.then(|| Anonymizer::of(analysed.runs.iter().map(|stored| &stored.run)));
    for CurvePart { stored, summary, points, .. } in analysed.parts() {
        let mut stdout = BufferedStdout::default();
        stored.each_measured_record(&mut |index, record| {
            stdout.add(&requests::row(&summary.run, &points[index], &record, anonymizer.as_ref()));
        })?;
        stdout.finish()?;
    }
    Ok(())
}

fn print_vllm(analysed: &AnalysedRuns) -> Result<()> {
    analysed.print_findings_to_stderr();
    for CurvePart { curve, stored, summary, points } in analysed.parts() {
        let mut extras: Vec<vllm::VllmExtras> = points.iter().map(|_| vllm::VllmExtras::default()).collect();
        stored.each_measured_record(&mut |index, record| extras[index].find_start(&record))?;
        stored.each_measured_record(&mut |index, record| extras[index].add(&record))?;
        let mut codes_by_point = vllm::codes_by_point(&curve.joined.findings);
        for (point, extras) in points.iter().zip(&extras) {
            let codes = codes_by_point.remove(point.id.as_str()).unwrap_or_default();
            console::print(&vllm::line(summary, point, extras, &codes))?;
        }
    }
    Ok(())
}

fn print_pp_tg(runs: &[StoredRun], view: &View) -> Result<()> {
    for stored in runs {
        if stored.run.plan.points.iter().all(|point| point.workload.depth.is_none()) {
            return Err(Error::Input(format!(
                "{} was run without --depth, so it has no pp and tg: choose another --format",
                stored.container.path.display()
            )));
        }
    }
    console::print(&render::pp_tg_markdown(&view.to_publish(analysis::like_curves(analyses(runs)?))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_part_of_a_curve_has_its_own_archive() {
        let out = tempfile::tempdir().unwrap();
        let flags = ["--simulate", "instant", "--num-prompts", "1", "--out", out.path().to_str().unwrap()];
        let labels_and_starts =
            [("a", "2030-01-02"), ("b", "2030-01-01"), ("a", "2030-01-01"), ("a", "2030-01-02")];
        let runs = labels_and_starts.map(|(label, started)| {
            let archive = crate::run(flags).unwrap().archive.unwrap();
            let mut stored = StoredRun::open(archive.path.as_ref()).unwrap();
            stored.run.label = label.to_owned();
            stored.run.started = started.to_owned();
            stored
        });
        let analysed =
            Results::Stored(runs.into()).by_label(&View::of(RunFormat::Csv, &RunInfo::default())).unwrap();
        let parts = analysed.parts();
        assert_eq!(parts.len(), labels_and_starts.len());
        for part in parts {
            let analysed_path = &part.summary.archive.as_ref().unwrap().path;
            assert_eq!(part.stored.container.path.to_str().unwrap(), analysed_path);
        }
    }
}
