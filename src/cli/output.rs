//! Writes runs' results in the format that was asked for, for every command that has `RunFormat`.

use serde_json::json;

use super::console::{self, BufferedStdout};
use crate::analysis::{self, Curve, PointSummary, Summary};
use crate::archive::StoredRun;
use crate::base::error::{Error, Result};
use crate::render::{self, OutputFormat, RunFormat, phrases, pp_tg, requests, vllm};
use crate::session::RunOutcome;

/// What to show.
pub(super) enum Results<'a> {
    /// A run that has just ended. Its files are read again only for a format that needs more than its summary.
    Finished(&'a RunOutcome),
    Stored(Vec<StoredRun>),
}

/// Stored runs, and the curves that they are joined into.
struct AnalysedRuns {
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

pub(super) fn show(results: Results<'_>, format: RunFormat) -> Result<()> {
    match format {
        RunFormat::Table => print_summaries(results, OutputFormat::Table),
        RunFormat::Markdown => print_summaries(results, OutputFormat::Markdown),
        RunFormat::Json => print_summaries(results, OutputFormat::Json),
        RunFormat::Csv => print_csv(&results.analyse()?),
        RunFormat::RequestsCsv => print_requests(&results.analyse()?),
        RunFormat::VllmJson => print_vllm(&results.analyse()?),
        RunFormat::PpTg => print_pp_tg(&results.analyse()?),
        RunFormat::Html => console::print(&render::html(&results.analyse()?.curves)),
    }
}

/// For the runs of one command. Its JSON is one summary, as that of any other run, with `archives` for `archive`.
pub(super) fn show_joined(runs: Vec<StoredRun>, format: RunFormat) -> Result<()> {
    if format != RunFormat::Json {
        return show(Results::Stored(runs), format);
    }
    let curves = Results::Stored(runs).analyse()?.curves;
    let [curve] = curves.as_slice() else {
        return console::print(&render::render_curves(&curves, OutputFormat::Json));
    };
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

impl Results<'_> {
    fn analyse(self) -> Result<AnalysedRuns> {
        let runs = match self {
            Self::Finished(outcome) => vec![StoredRun::open(&outcome.path)?],
            Self::Stored(runs) => runs,
        };
        let curves = analysis::curves(runs.iter().map(StoredRun::analysis).collect::<Result<_>>()?);
        Ok(AnalysedRuns { runs, curves })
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
        let mut parts = Vec::new();
        for curve in &self.curves {
            // A curve has all runs of its label, the earliest first, and in the given order if they began together.
            let mut runs: Vec<&StoredRun> =
                self.runs.iter().filter(|stored| stored.run.label == curve.joined.run.label).collect();
            runs.sort_by_key(|stored| &stored.run.started);
            assert_eq!(runs.len(), curve.runs.len(), "a curve has all runs of its label");
            for (stored, (summary, points)) in runs.into_iter().zip(curve.parts()) {
                parts.push(CurvePart { curve, stored, summary, points });
            }
        }
        parts
    }
}

fn print_summaries(results: Results<'_>, format: OutputFormat) -> Result<()> {
    let text = match results {
        Results::Finished(outcome) => render::render(&outcome.summary, format),
        Results::Stored(_) => render::render_curves(&results.analyse()?.curves, format),
    };
    console::print(&text)
}

fn print_csv(analysed: &AnalysedRuns) -> Result<()> {
    analysed.print_findings_to_stderr();
    console::print(&render::render_curves(&analysed.curves, OutputFormat::Csv))
}

fn print_requests(analysed: &AnalysedRuns) -> Result<()> {
    analysed.print_findings_to_stderr();
    console::print(&requests::header())?;
    for CurvePart { stored, points, .. } in analysed.parts() {
        let mut stdout = BufferedStdout::default();
        stored.each_measured_record(&mut |index, record| {
            stdout.add(&requests::row(&stored.run, &points[index], &record));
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

fn print_pp_tg(analysed: &AnalysedRuns) -> Result<()> {
    for stored in &analysed.runs {
        if stored.run.plan.points.iter().all(|point| point.workload.depth.is_none()) {
            return Err(Error::Input(format!(
                "{} was run without --depth, so it has no pp and tg: choose another --format",
                stored.container.path.display()
            )));
        }
    }
    console::print(&pp_tg::render(&analysed.curves))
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
        let analysed = Results::Stored(runs.into()).analyse().unwrap();
        let parts = analysed.parts();
        assert_eq!(parts.len(), labels_and_starts.len());
        for part in parts {
            let analysed_path = &part.summary.archive.as_ref().unwrap().path;
            assert_eq!(part.stored.container.path.to_str().unwrap(), analysed_path);
        }
    }
}
