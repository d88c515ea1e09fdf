//! `compare`.

use std::path::{Path, PathBuf};

use clap::Args;

use super::exit::Exit;
use super::presentation::PresentationArgs;
use super::{console, matrix, signals};
use crate::archive::{self, MatrixFolder};
use crate::base::error::{Error, Result};
use crate::compare::read::{self, ReadOptions};
use crate::compare::{changes, ranking, sides};
use crate::flags::values;
use crate::model::main_metrics::MainMetrics;
use crate::model::metric::Metric;
use crate::model::slo::Slo;
use crate::render::ComparisonFormat;
use crate::render::comparison::compare::{notes_beside_csv, render};

#[derive(Args)]
pub(super) struct CompareArgs {
    /// Archives, result files of `vllm bench serve`, folders of either, or the folder of a matrix. Each side is compared with the first
    #[arg(required = true, value_name = "RUN")]
    runs: Vec<PathBuf>,
    /// A name for a side: once for each, in order
    #[arg(long)]
    label: Vec<String>,
    /// Show changes even where the request parameters differ
    #[arg(long)]
    allow_different: bool,
    /// What to rank by, at the best load that meets the SLOs [default: a matrix's own, else output_tokens_per_s or inputs_per_s]
    #[arg(long, value_name = "METRIC", value_parser = values::objective)]
    objective: Option<Metric>,
    /// Rank only the loads that meet this target; repeatable [default: the runs' own]
    #[arg(long, value_name = "TARGET")]
    slo: Vec<Slo>,
    /// What standard output shows
    #[arg(long, value_enum, default_value_t)]
    format: ComparisonFormat,
    #[command(flatten)]
    presentation: PresentationArgs,
}

pub(super) fn run(arguments: &CompareArgs) -> Result<Exit> {
    signals::watch(Default::default())?;
    if let Some(matrix) = arguments.runs.iter().find_map(|path| archive::matrix_at(path)) {
        return run_on_matrix(matrix, arguments);
    }
    let options = ReadOptions { objective: arguments.objective, slos: &arguments.slo };
    let paths = read::runs_by_path(&arguments.runs, &options, &mut console::say)?;
    let mut sides = sides::sides(paths, &arguments.label, &mut console::say)?;
    let named_runs = sides.iter_mut().map(|side| (&mut side.name, &mut side.runs)).collect();
    let options = arguments.presentation.apply_to(named_runs, "sides")?;
    let report = changes::compare(&sides, arguments.allow_different);
    let is_pooling = sides.iter().flat_map(|side| &side.runs).all(|run| run.info.plan.is_pooling());
    let objective = arguments.objective.unwrap_or(MainMetrics::of(is_pooling).throughput);
    let ranking = ranking::of_sides(sides, objective);
    console::print(&render(&report, &ranking, arguments.format, &options))?;
    if arguments.format == ComparisonFormat::Csv {
        console::say_block(&notes_beside_csv(&report, &ranking, &options));
    }
    Ok(if report.is_complete() { Exit::Done } else { Exit::NoVerdict })
}

fn run_on_matrix(path: &Path, arguments: &CompareArgs) -> Result<Exit> {
    // `matrix/*` names the plan and every configuration's folder.
    let is_part = |other: &PathBuf| other == path || other.parent() == Some(path);
    if !arguments.runs.iter().all(is_part) || !arguments.label.is_empty() {
        return Err(Error::Input(format!(
            "{} is a matrix, which is ranked by itself. To choose or rename sides, name its configurations' folders",
            path.display()
        )));
    }
    let folder = MatrixFolder::open(path)?;
    let ranking = matrix::show(
        &folder,
        arguments.objective,
        &arguments.slo,
        arguments.format,
        &arguments.presentation,
    )?;
    Ok(if ranking.has_measurements() && !ranking.partial { Exit::Done } else { Exit::NoVerdict })
}
