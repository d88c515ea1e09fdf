//! `gate`.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use clap::Args;

use super::exit::Exit;
use super::{console, signals};
use crate::base::error::{Error, Result};
use crate::compare::gate::{self, Evidence, Judgement, Rules, Tolerance, Verdict};
use crate::compare::select;
use crate::model::slo::Slo;
use crate::render::Format;
use crate::render::comparison::gate::{remarks, render};
use crate::render::comparison::junit::junit;

#[derive(Args)]
pub(super) struct GateArgs {
    /// The archives to judge, or a folder of them
    #[arg(required = true, value_name = "CANDIDATE")]
    candidates: Vec<PathBuf>,
    /// An archive to judge against, or a folder of them; repeatable
    #[arg(long, value_name = "PATH")]
    baseline: Vec<PathBuf>,
    /// Use only the N baselines that started last
    #[arg(long, value_name = "N", requires = "baseline", value_parser = clap::value_parser!(u32).range(1..))]
    last: Option<u32>,
    /// How much worse a figure may get: 5% (the default) for all, or ttft_p95=10% for one; repeatable
    #[arg(long, value_name = "[FIGURE=]SHARE", value_delimiter = ',', requires = "baseline")]
    tolerance: Vec<Tolerance>,
    /// How many points of accuracy may be lost, on the questions that both sides answered
    #[arg(long, value_name = "POINTS", default_value_t = 3.0, requires = "baseline", value_parser = points)]
    accuracy_tolerance: f64,
    /// A target that every point must meet, like 'ttft_p95<=2s'; repeatable. Default: the candidate's own
    #[arg(long, value_name = "TARGET")]
    slo: Vec<Slo>,
    /// Do not enforce the SLOs that the candidate was run with
    #[arg(long, conflicts_with = "slo", requires = "baseline")]
    no_slo: bool,
    /// Judge the figures even if the work, the model or the hardware differs
    #[arg(long, requires = "baseline")]
    allow_different: bool,
    /// Also write the result as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// What standard output shows
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

fn points(text: &str) -> Result<f64, String> {
    let points = text.trim().trim_end_matches('%').parse().ok();
    points
        .filter(|points| (0.0..=100.0).contains(points))
        .ok_or("give points of the score from 0 to 100, like 3".to_owned())
}

pub(super) fn run(arguments: &GateArgs) -> Result<Exit> {
    signals::watch(Default::default())?;
    let rules = Rules {
        tolerances: arguments.tolerance.clone(),
        slos: (arguments.no_slo || !arguments.slo.is_empty()).then(|| arguments.slo.clone()),
        allow_different: arguments.allow_different,
        accuracy_tolerance: arguments.accuracy_tolerance,
    };
    let last = arguments.last.map(|count| count as usize);
    let evidence = select::evidence(&arguments.candidates, &arguments.baseline, last, &rules)?;
    check_flags(arguments, &evidence)?;
    let judgement = gate::judge(evidence, &rules);

    // Each is tried, so that one that cannot be written does not cost the others.
    let written = [
        console::print(&render(&judgement, arguments.format)),
        arguments.junit.as_deref().map_or(Ok(()), |path| write_junit(path, &judgement)),
        add_to_step_summary(&judgement),
    ];
    if arguments.format == Format::Csv {
        console::say_block(&remarks(&judgement));
    }
    written.into_iter().collect::<Result<()>>()?;
    Ok(match judgement.verdict {
        Verdict::Pass => Exit::Done,
        Verdict::Fail => Exit::Negative,
        Verdict::Undecided => Exit::NoVerdict,
    })
}

/// A gate that asks nothing would pass everything.
fn check_flags(arguments: &GateArgs, evidence: &Evidence) -> Result<()> {
    let runs = &evidence.candidates;
    if arguments.baseline.is_empty() && runs.iter().any(|run| run.info.plan.slos.is_empty()) {
        return Err(Error::Input("there is nothing to judge by: give --baseline, --slo or both".to_owned()));
    }
    // The point may be in an archive that is damaged, or in the part of a run that is missing.
    let is_all_there = evidence.unsound.is_empty() && runs.iter().all(|run| run.partial.is_none());
    let holds =
        |slo: &Slo| runs.iter().flat_map(|run| &run.points).any(|point| slo.applies_to(point.key.workload));
    match arguments.slo.iter().find(|slo| is_all_there && !holds(slo)) {
        Some(slo) => Err(Error::Input(format!(
            "--slo '{slo}' holds for no point of the candidate: name one of its --input-tokens, or no length"
        ))),
        None => Ok(()),
    }
}

fn write_junit(path: &Path, judgement: &Judgement) -> Result<()> {
    let folder = path.parent().map_or(Ok(()), fs::create_dir_all);
    folder.and_then(|()| fs::write(path, junit(judgement))).map_err(|error| Error::cannot_write(path, error))
}

fn add_to_step_summary(judgement: &Judgement) -> Result<()> {
    let Some(path) = std::env::var_os("GITHUB_STEP_SUMMARY").filter(|path| !path.is_empty()) else {
        return Ok(());
    };
    let file = File::options().append(true).create(true).open(&path);
    file.and_then(|mut file| writeln!(file, "\n{}", render(judgement, Format::Markdown))).map_err(|error| {
        Error::cannot_write(Path::new(&path), format!("{error} (it is $GITHUB_STEP_SUMMARY)"))
    })
}
