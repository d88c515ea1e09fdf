//! The short run that a soak is compared with: `--baseline`.

use std::path::Path;

use super::sanitize;
use crate::analysis::setup::{self, Difference};
use crate::analysis::{self, PointSummary, Summary};
use crate::archive;
use crate::base::error::{Error, Result};
use crate::client::Secrets;
use crate::engine;
use crate::model::plan::{Goal, Point, SoakBaseline};
use crate::model::record::RunInfo;

const MAX_SUGGESTED_POINTS: usize = 12;

/// The latest run at `path` that has the soak's point, with only its repeats of that point.
pub(super) fn read(path: &Path, soak_point: &Point) -> Result<Summary> {
    let mut runs = archive::open_all(&[path.to_owned()], &mut |_| {})?;
    runs.sort_by(|a, b| b.run.started.cmp(&a.run.started));
    let mut other_ids = Vec::new();
    for stored in runs {
        let mut summary = stored.summary()?;
        let others = summary.points.extract_if(.., |point| !is_baseline_for(point, soak_point));
        other_ids.extend(others.map(|point| point.id));
        if !summary.points.is_empty() {
            return Ok(summary);
        }
    }
    other_ids.truncate(MAX_SUGGESTED_POINTS);
    Err(Error::Input(format!(
        "--baseline {} has no finished point {}: soak at one of its own ({})",
        path.display(),
        soak_point.id,
        other_ids.join(", ")
    )))
}

fn is_baseline_for(measured: &PointSummary, soak_point: &Point) -> bool {
    measured.load() == soak_point.load
        && measured.concurrency == soak_point.concurrency()
        && measured.workload == soak_point.workload
        && measured.stop_reason.is_complete()
        && measured.requests.ok > 0
}

/// Puts the baseline's metrics into a soak's plan, so that its archive stands alone.
pub(super) fn attach(baseline: Option<&Summary>, run: &mut RunInfo, secrets: &Secrets) {
    let described = baseline.map(|baseline| describe(baseline, run, secrets));
    match &mut run.plan.goal {
        Goal::Soak(soak) => soak.baseline = described,
        Goal::Sweep | Goal::Search(_) | Goal::Accuracy(_) => {}
    }
}

fn describe(baseline: &Summary, soak: &RunInfo, secrets: &Secrets) -> SoakBaseline {
    // An earlier version may have kept a key that this run knows.
    let mut baseline_run = baseline.run.clone();
    sanitize::redact_run(&mut baseline_run, secrets);
    let mut differences: Vec<String> =
        setup::differences(&baseline_run, soak).iter().map(Difference::to_string).collect();
    if asks_for_token_ids(&baseline.run) != asks_for_token_ids(soak) {
        differences
            .push("asking for token ids, without which the TPOT of a short reply reads low".to_owned());
    }
    SoakBaseline {
        name: format!("{} of {}", baseline_run.label, baseline_run.started),
        sha256: baseline.archive.as_ref().map(|archive| archive.sha256.clone()),
        metrics: analysis::mean_baseline_metrics(&baseline.points),
        differences,
    }
}

fn asks_for_token_ids(run: &RunInfo) -> bool {
    let field = engine::of(&run.server).asks_for_token_ids;
    field.and_then(|field| run.plan.request.fields.get(field)).is_some_and(|value| *value == true)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{gpt_oss_on, sweep, ten_seconds};

    #[test]
    fn a_baseline_without_token_ids_is_said_to_differ() {
        let mut soak = gpt_oss_on("vllm", "");
        soak.plan.request.fields.remove("return_token_ids");
        let baseline = sweep(&soak, vec![(ten_seconds(), None)]);
        assert_eq!(describe(&baseline, &soak, &Secrets::default()).differences, [""; 0]);
        soak.plan.request.fields.insert("return_token_ids".into(), true.into());
        assert!(describe(&baseline, &soak, &Secrets::default()).differences[0].contains("token ids"));
    }

    #[test]
    fn a_key_that_the_baseline_kept_is_no_difference_and_is_not_copied() {
        let mut soak = gpt_oss_on("vllm", "");
        soak.label = "hunter22".into();
        soak.plan.request.fields.insert("api_keys".into(), vec!["hunter22"].into());
        let baseline = sweep(&soak, vec![(ten_seconds(), None)]);
        let secrets = Secrets::from_values(vec!["hunter22".into()]);
        sanitize::redact_run(&mut soak, &secrets);
        let described = describe(&baseline, &soak, &secrets);
        assert_eq!(described.differences, [""; 0]);
        assert!(described.name.starts_with("REDACTED"));
    }
}
