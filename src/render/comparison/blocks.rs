//! The blocks that the documents of `compare` and `gate` share.

use super::wording;
use crate::analysis::setup::Difference;
use crate::base::units::number;
use crate::compare::PointKey;
use crate::model::metric::Metric;
use crate::render::document::Block;
use crate::render::grid::{Grid, GridColumn};

pub(super) const SIMULATED: &str = "SIMULATED: these results are not all those of a real server.";

/// How much of a result a document shows.
#[derive(Clone, Copy)]
pub(super) enum DocumentScope {
    Everything,
    /// Only what the rows of the CSV cannot hold.
    BesideCsv,
}

/// One metric at one point, as a row of a table.
pub(super) struct MetricRow {
    pub key: PointKey,
    pub metric: Metric,
    /// Of each side.
    pub values: [Option<f64>; 2],
    /// The cells that follow the values.
    pub cells: Vec<String>,
}

/// A table for each workload and kind of load. `headings` are those of a row's values and cells.
pub(super) fn tables(rows: &[MetricRow], headings: &[&str]) -> Vec<Block> {
    rows.chunk_by(|a, b| a.key.shares_curve_with(&b.key)).map(|curve| table(curve, headings)).collect()
}

fn table(rows: &[MetricRow], headings: &[&str]) -> Block {
    let mut table_rows = Vec::new();
    let mut previous_key = None;
    for row in rows {
        // Only the first row of a point names its load.
        let load =
            if previous_key == Some(row.key) { String::new() } else { wording::load_cell(row.key.load) };
        previous_key = Some(row.key);
        let mut cells = vec![load, row.metric.label()];
        cells.extend(row.values.map(number));
        cells.extend_from_slice(&row.cells);
        table_rows.push(cells);
    }
    let key = rows[0].key;
    let all_headings = [&[key.load_kind().heading(), "Metric"], headings].concat();
    let columns = all_headings.into_iter().map(|heading| GridColumn { name: "", detail: heading.to_owned() });
    Block::Grid(Grid { title: wording::workload(key.workload), columns: columns.collect(), rows: table_rows })
}

pub(super) fn simulated_warning() -> Block {
    Block::Strong(SIMULATED.to_owned())
}

pub(super) fn setup_differences(differences: &[Difference]) -> Option<Block> {
    if differences.is_empty() {
        return None;
    }
    let texts: Vec<String> = differences.iter().map(Difference::to_string).collect();
    Some(Block::Text(format!("The set-up differs in {}.", texts.join(", "))))
}
