//! `gate`.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use clap::Args;

use super::exit::Exit;
use super::{console, signals};
use crate::base::error::{Error, Result};
use crate::compare::ComparedRun;
use crate::compare::gate::{self, GateInput, GateRules, GateVerdict, Judgement, Tolerance};
use crate::compare::select::{self, GatePaths, Integrity};
use crate::model::slo::Slo;
use crate::render::OutputFormat;
use crate::render::comparison::gate::{notes_beside_csv, render};
use crate::render::comparison::junit::junit;
use crate::verify::{self, CheckStatus};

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
    /// How much worse a metric may get: 5% (the default) for all, or ttft_p95=10% for one, which may be any metric,
    /// like itl_p99; repeatable
    #[arg(long, value_name = "[METRIC=]SHARE", value_delimiter = ',', requires = "baseline")]
    tolerance: Vec<Tolerance>,
    /// How many points of accuracy may be lost, on the questions that both sides answered
    #[arg(long, value_name = "POINTS", default_value_t = 3.0, requires = "baseline", value_parser = parse_score_points)]
    accuracy_tolerance: f64,
    /// A target that every point must meet, like 'ttft_p95<=2s'; repeatable. Default: the candidate's own
    #[arg(long, value_name = "TARGET")]
    slo: Vec<Slo>,
    /// Do not enforce the SLOs that the candidate was run with
    #[arg(long, conflicts_with = "slo", requires = "baseline")]
    no_slo: bool,
    /// Judge the metrics even if the request parameters, the model or the hardware differ
    #[arg(long, requires = "baseline")]
    allow_different: bool,
    /// Also write the result as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// What standard output shows
    #[arg(long, value_enum, default_value_t)]
    format: OutputFormat,
}

fn parse_score_points(text: &str) -> Result<f64, String> {
    match text.trim().trim_end_matches('%').parse() {
        Ok(points) if (0.0..=100.0).contains(&points) => Ok(points),
        _ => Err("give points of the score from 0 to 100, like 3".to_owned()),
    }
}

pub(super) fn run(arguments: &GateArgs) -> Result<Exit> {
    signals::watch(Default::default())?;
    let replaces_slos = arguments.no_slo || !arguments.slo.is_empty();
    let rules = GateRules {
        tolerances: arguments.tolerance.clone(),
        slos: replaces_slos.then(|| arguments.slo.clone()),
        allow_different: arguments.allow_different,
        accuracy_tolerance: arguments.accuracy_tolerance,
    };
    let paths = GatePaths {
        candidates: &arguments.candidates,
        baselines: &arguments.baseline,
        max_baselines: arguments.last.map(|count| count as usize),
    };
    let gate_input = select::gate_input(&paths, &rules, verify_archive)?;
    check_flags(arguments, &gate_input)?;
    let judgement = gate::judge(gate_input, &rules);
    write_outputs(arguments, &judgement)?;
    Ok(match judgement.verdict {
        GateVerdict::Pass => Exit::Done,
        GateVerdict::Fail => Exit::Negative,
        GateVerdict::Undecided => Exit::NoVerdict,
    })
}

fn verify_archive(path: &Path) -> Result<Integrity> {
    let verification = verify::verify(path, None)?;
    let first_with = |status: CheckStatus| verification.checks.iter().find(|check| check.status == status);
    if let Some(check) = first_with(CheckStatus::Failed) {
        return Ok(Integrity::Damaged(check.message.clone()));
    }
    if let Some(check) = first_with(CheckStatus::Undecided) {
        return Ok(Integrity::Unverifiable(check.message.clone()));
    }
    Ok(Integrity::Intact)
}

/// Refuses flags that leave nothing to judge, since such a gate would pass everything.
fn check_flags(arguments: &GateArgs, gate_input: &GateInput) -> Result<()> {
    let runs = &gate_input.candidates;
    if arguments.baseline.is_empty() && runs.iter().any(|run| run.info.plan.slos.is_empty()) {
        return Err(Error::Input("there is nothing to judge by: give --baseline, --slo or both".to_owned()));
    }
    // An SLO's point may be in an archive that is damaged, or in the part of a run that is missing.
    if !gate_input.integrity_problems.is_empty() || runs.iter().any(ComparedRun::is_partial) {
        return Ok(());
    }
    for slo in &arguments.slo {
        let mut points = runs.iter().flat_map(|run| &run.points);
        if !points.any(|point| slo.applies_to(point.key.workload)) {
            return Err(Error::Input(format!(
                "--slo '{slo}' holds for no point of the candidate: name one of its --input-tokens, or no length"
            )));
        }
    }
    Ok(())
}

/// Tries every output before it gives the first error, so that one that fails does not cost the others.
fn write_outputs(arguments: &GateArgs, judgement: &Judgement) -> Result<()> {
    let mut results = vec![console::print(&render(judgement, arguments.format))];
    if let Some(path) = &arguments.junit {
        results.push(write_junit(path, judgement).map_err(|error| Error::cannot_write(path, error)));
    }
    if let Some(path) = step_summary_path() {
        let explain = |error| Error::cannot_write(&path, format!("{error} (it is $GITHUB_STEP_SUMMARY)"));
        results.push(append_markdown(&path, judgement).map_err(explain));
    }
    if arguments.format == OutputFormat::Csv {
        console::say_block(&notes_beside_csv(judgement));
    }
    results.into_iter().collect()
}

fn write_junit(path: &Path, judgement: &Judgement) -> io::Result<()> {
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder)?;
    }
    fs::write(path, junit(judgement))
}

/// The file whose Markdown GitHub Actions shows on the page of a job.
fn step_summary_path() -> Option<PathBuf> {
    std::env::var_os("GITHUB_STEP_SUMMARY").filter(|path| !path.is_empty()).map(PathBuf::from)
}

fn append_markdown(path: &Path, judgement: &Judgement) -> io::Result<()> {
    let mut file = File::options().append(true).create(true).open(path)?;
    writeln!(file, "\n{}", render(judgement, OutputFormat::Markdown))
}
