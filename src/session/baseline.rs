//! The short run that a soak is held against.

use std::collections::BTreeMap;
use std::path::Path;

use crate::analysis::setup::{self, Difference};
use crate::analysis::{self, PointSummary, Summary};
use crate::archive;
use crate::base::error::{Error, Result};
use crate::model::plan::{Point, SoakBaseline};
use crate::model::record::RunInfo;

/// The latest run at `path` that has the soak's point, with only its repeats of that point.
pub(super) fn read(path: &Path, soaked: &Point) -> Result<Summary> {
    let is_alike = |point: &PointSummary| {
        (point.load(), point.concurrency, point.workload)
            == (soaked.load, soaked.concurrency(), soaked.workload)
            && point.stop_reason.is_complete()
            && point.requests.ok > 0
    };
    let mut runs = archive::open_all(&[path.to_owned()], &mut |_| {})?;
    runs.sort_by(|a, b| b.run.started.cmp(&a.run.started));
    let mut others = Vec::new();
    for stored in runs {
        let mut summary = stored.summary()?;
        others.extend(summary.points.extract_if(.., |point| !is_alike(point)).map(|point| point.id));
        if !summary.points.is_empty() {
            return Ok(summary);
        }
    }
    others.truncate(12);
    let (path, others) = (path.display(), others.join(", "));
    Err(Error::Input(format!(
        "--baseline {path} has no finished point {}: soak at one of its own ({others})",
        soaked.id
    )))
}

/// Repeats are averaged, since it is their level that the soak is held against.
pub(super) fn describe(short: &Summary, soak: &RunInfo) -> SoakBaseline {
    let mut values: BTreeMap<String, Vec<f64>> = BTreeMap::new();
    for (name, value) in short.points.iter().flat_map(analysis::baseline_figures) {
        values.entry(name).or_default().push(value);
    }
    SoakBaseline {
        name: format!("{} of {}", short.run.label, short.run.started),
        sha256: short.archive.as_ref().map(|archive| archive.sha256.clone()),
        metrics: values
            .into_iter()
            .map(|(name, all)| (name, all.iter().sum::<f64>() / all.len() as f64))
            .collect(),
        differences: setup::differences(&short.run, soak).iter().map(Difference::to_string).collect(),
    }
}
