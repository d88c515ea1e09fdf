//! `matrix`.

mod launches;
mod preview;

use std::sync::atomic::Ordering::SeqCst;

use self::launches::Launches;
use super::display::ProgressDisplay;
use super::exit::Exit;
use super::presentation::PresentationArgs;
use super::{console, signals};
use crate::archive::MatrixFolder;
use crate::base::error::{Error, Result};
use crate::base::text::shell_quoted;
use crate::compare::ranking::{self, Ranking};
use crate::compare::read::{self, ReadOptions};
use crate::flags::{self, MatrixSpec, RunOptions, values};
use crate::model::metric::Metric;
use crate::model::settings::{as_flags, as_typed, commands_in, prompt_files_in};
use crate::model::slo::Slo;
use crate::render::comparison::ranking::{notes_beside_csv, render_matrix};
use crate::render::{self, ComparisonFormat};
use crate::session::changed_flags;

pub(super) fn run(options: &RunOptions) -> Result<Exit> {
    let typed_format = options.format.unwrap_or_default();
    let Some(format) = typed_format.for_comparison() else {
        return Err(Error::Input(
            "matrix takes --format table, markdown, json, csv or html. `report` has the others".to_owned(),
        ));
    };
    let mut spec = flags::resolve_matrix(options)?;
    let earlier = options.resume.as_deref().map(MatrixFolder::open).transpose()?;
    if let Some(earlier) = &earlier {
        continue_from(earlier, &mut spec)?;
    }
    // It also reads the prompts, so that a mistake in them leaves no folder behind.
    let preview = preview::of(&spec, earlier.as_ref(), options.total_seconds)?;
    if options.dry_run {
        console::print(&render::render(&preview, typed_format.nearest()))?;
        return Ok(Exit::Done);
    }
    let folder = match earlier {
        Some(_) => MatrixFolder::take_over(&spec.folder, spec.plan.clone())?,
        None => MatrixFolder::create(&spec.folder, spec.plan.clone())?,
    };

    let mut display = ProgressDisplay::start()?;
    let interrupt = signals::watch(display.measuring.clone())?;
    display.measuring.store(true, SeqCst);
    let launches = Launches {
        spec: &spec,
        folder: &folder,
        total_seconds: options.total_seconds,
        interrupt: &interrupt,
    };
    let ended = launches.make_missing(&mut display);
    display.finish();
    console::say_block("\n");
    let shown = show(&folder, None, &[], format, &PresentationArgs::anonymous_if(options.anonymous));
    if let Ok(ranking) = &shown {
        say_next_step(&folder, ranking, format);
    }
    let exit = match ended.and(shown) {
        Err(error) => Exit::report_error(&error),
        Ok(ranking) if ranking.has_measurements() => Exit::Done,
        Ok(_) => Exit::report_error(&Error::Server("no configuration was measured".to_owned())),
    };
    Ok(interrupt.signal().map_or(exit, Exit::from))
}

fn continue_from(earlier: &MatrixFolder, spec: &mut MatrixSpec) -> Result<()> {
    let mut changed = changed_flags(&earlier.plan.settings, &spec.plan.settings);
    if changed.is_empty() && earlier.plan.configurations != spec.plan.configurations {
        changed.push("its configurations".to_owned());
    }
    if !changed.is_empty() {
        return Err(Error::Input(format!(
            "--resume finishes the stored matrix, and cannot change {}. Give what it had, or start a new matrix",
            changed.join(", ")
        )));
    }
    spec.plan.nonce.clone_from(&earlier.plan.nonce);
    spec.folder.clone_from(&earlier.path);
    Ok(())
}

/// Ranks what the folder holds, so that `matrix` and `compare` cannot differ.
pub(super) fn show(
    folder: &MatrixFolder,
    objective: Option<Metric>,
    slos: &[Slo],
    format: ComparisonFormat,
    presentation: &PresentationArgs,
) -> Result<Ranking> {
    let stored = || {
        values::objective(&folder.plan.objective).map_err(|fix| {
            Error::Input(format!("the matrix's objective is unknown: with --objective, {fix}"))
        })
    };
    let objective = objective.map_or_else(stored, Ok)?;
    let mut configurations = read::configurations(folder, &ReadOptions { objective: Some(objective), slos })?;
    let named_runs = configurations.iter_mut().map(|one| (&mut one.name, &mut one.runs)).collect();
    let mut options = presentation.apply_to(named_runs, "configurations")?;
    let settings = &folder.plan.settings;
    let mut runs = configurations.iter().flat_map(|one| &one.runs);
    options.page.title = options.page.title.or_else(|| settings.get("title").map(as_typed));
    options.page.notes = options.page.notes.or_else(|| runs.find_map(|run| run.info.notes.clone()));
    let ranking = ranking::of_matrix(&configurations, objective);
    console::print(&render_matrix(&ranking, settings, format, &options))?;
    if format == ComparisonFormat::Csv {
        console::say_block(&notes_beside_csv(&ranking, &options));
    }
    Ok(ranking)
}

fn say_next_step(folder: &MatrixFolder, ranking: &Ranking, format: ComparisonFormat) {
    let path = shell_quoted(&folder.path.to_string_lossy());
    if ranking.partial {
        let mut flags = commands_in(&folder.plan.settings);
        // Until there is an archive, no hash vouches for a stored path.
        flags.extend(prompt_files_in(&folder.plan.settings));
        console::say(&format!("To finish it: bench-serving matrix --resume {path} {}", as_flags(&flags)));
    } else if format == ComparisonFormat::Table && ranking.has_measurements() {
        console::say(&format!("For charts: bench-serving compare {path} --format html > matrix.html"));
    } else {
        console::say(&format!("Its files are in {path}"));
    }
}
