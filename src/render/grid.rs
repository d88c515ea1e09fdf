//! Measurements as rows of text, for a terminal, Markdown or HTML to lay out.

use std::collections::HashMap;

use super::{phrases, point_grid, pp_tg, server_grids, slo, soak, workload_grids};
use crate::analysis::{PointSummary, Summary};
use crate::model::plan::Workload;

pub(crate) struct Grid {
    pub title: String,
    pub columns: Vec<GridColumn>,
    pub rows: Vec<Vec<String>>,
}

/// A heading in two parts, such as `TTFT` and `p50 ms`.
pub(crate) struct GridColumn {
    pub name: &'static str,
    pub detail: String,
}

#[derive(Clone, Copy)]
pub(crate) enum Width {
    /// Fits a terminal of 80 columns.
    Narrow,
    Wide,
}

impl Grid {
    /// Each of `headings` is a column's name and its detail.
    pub fn new(title: String, headings: &[(&'static str, &str)], rows: Vec<Vec<String>>) -> Self {
        let columns = headings.iter().map(|&(name, detail)| GridColumn { name, detail: detail.to_owned() });
        Self { title, columns: columns.collect(), rows }
    }
}

impl GridColumn {
    pub fn heading(&self) -> String {
        format!("{} {}", self.name, self.detail).trim().to_owned()
    }
}

/// Each workload's main grid and those that add to it, and then the grids of the whole run.
pub(crate) fn grids(summary: &Summary, width: Width) -> Vec<Grid> {
    let repeated = summary.run.plan.points.iter().any(|point| point.repeat > 1);
    let mut grids = Vec::new();
    for (workload, mut points) in by_workload(&summary.points) {
        points.sort_by(|a, b| a.load().order(b.load()).then(a.repeat.cmp(&b.repeat)));
        grids.extend(point_grid::grid(&phrases::workload(&summary.run, workload), &points, repeated, width));
        grids.extend(slo::grids(&points, repeated));
        grids.extend(workload_grids::all(&points, repeated));
        grids.extend(server_grids::all(&points, repeated, width));
    }
    grids.extend(soak::grids(summary));
    grids.extend(pp_tg::grid(summary, width));
    grids
}

/// In the order in which the workloads first appear.
fn by_workload(points: &[PointSummary]) -> Vec<(Workload, Vec<&PointSummary>)> {
    let mut groups = Vec::new();
    let mut indices = HashMap::new();
    for point in points {
        let index = *indices.entry(point.workload).or_insert(groups.len());
        if index == groups.len() {
            groups.push((point.workload, Vec::new()));
        }
        groups[index].1.push(point);
    }
    groups
}

/// A point's load, and its repeat if there are several.
pub(crate) fn label(point: &PointSummary, repeated: bool) -> String {
    let load = point.load().value().to_string();
    if repeated { format!("{load} #{}", point.repeat) } else { load }
}

/// Of the column that has the points' labels.
pub(super) fn load_heading(points: &[&PointSummary]) -> &'static str {
    points.first().map_or("", |point| point.load().kind().heading())
}
