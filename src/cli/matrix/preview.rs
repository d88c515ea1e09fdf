//! What a matrix would do.

use super::launches::missing_launches;
use crate::archive::MatrixFolder;
use crate::base::error::Result;
use crate::driver::progress::Silent;
use crate::flags::{self, MatrixSpec, RunOptions};
use crate::render::matrix_preview::{LaunchPreview, MatrixPreview};
use crate::session;

/// `earlier` is the folder of a matrix that is being resumed.
pub(super) fn of(
    spec: &MatrixSpec,
    earlier: Option<&MatrixFolder>,
    total_seconds: Option<f64>,
) -> Result<MatrixPreview> {
    let missing = earlier
        .map_or_else(|| Ok(spec.plan.all_launches()), |folder| missing_launches(&spec.plan, folder))?;
    let mut launches = Vec::new();
    let mut longest_seconds = 0.0;
    for launch in missing {
        let run = flags::resolve(RunOptions { dry_run: true, ..spec.options_of(launch) })?;
        let redacted = |command: &String| run.access_options.secrets.redact(command);
        let longest_load_seconds = run.plan.longest_seconds();
        longest_seconds +=
            longest_load_seconds + run.launch.as_ref().map_or(0.0, |launch| launch.ready_within_s);
        launches.push(LaunchPreview {
            configuration: spec.plan.configurations[launch.configuration].name.clone(),
            command: run.launch.as_ref().map(|launch| redacted(&launch.command)),
            stop: run.launch.as_ref().and_then(|launch| launch.stop.as_ref()).map(redacted),
            points: run.plan.points.iter().map(|point| point.id.clone()).collect(),
            longest_load_seconds,
        });
        if launches.len() == 1 {
            session::check_inputs(run, &mut Silent)?;
        }
    }
    Ok(MatrixPreview {
        dry_run: true,
        configurations: spec.plan.configurations.clone(),
        launches,
        longest_seconds: longest_seconds.min(total_seconds.unwrap_or(f64::INFINITY)),
    })
}
