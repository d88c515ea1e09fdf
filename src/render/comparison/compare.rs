//! What `compare` shows.

use serde_json::{Value, json};

use super::blocks::{self, DocumentScope, MetricRow};
use super::export::{self, POINT_COLUMNS};
use super::{crossovers, wording};
use crate::base::units::ABSENT;
use crate::compare::changes::{ChangeOutcome, ComparisonReport, MetricChange, SideComparison, SideOrigin};
use crate::render::document::{self, Block};
use crate::render::{OutputFormat, csv};

pub(crate) fn render(report: &ComparisonReport, format: OutputFormat) -> String {
    match format {
        OutputFormat::Table => document::for_terminal(&report_blocks(report, DocumentScope::Everything)),
        OutputFormat::Markdown => document::as_markdown(&report_blocks(report, DocumentScope::Everything)),
        OutputFormat::Json => {
            let conclusions: Vec<String> =
                report.comparisons.iter().flat_map(crossovers::sentences).collect();
            export::json_document(json!({"conclusions": conclusions}), report)
        }
        OutputFormat::Csv => csv_table(report),
    }
}

/// What the CSV has no room for, as text for a terminal.
pub(crate) fn notes_beside_csv(report: &ComparisonReport) -> String {
    document::for_terminal(&report_blocks(report, DocumentScope::BesideCsv))
}

fn report_blocks(report: &ComparisonReport, scope: DocumentScope) -> Vec<Block> {
    let mut document = vec![Block::List(report.sides.iter().map(legend_item).collect())];
    if report.simulated {
        document.push(blocks::simulated_warning());
    }
    for (comparison, second) in report.comparisons.iter().zip(&report.sides[1..]) {
        document.extend(comparison_blocks(comparison, second.letter, scope));
    }
    document.push(Block::Findings(report.findings.clone()));
    document
}

fn legend_item(side: &SideOrigin) -> (String, String) {
    let letter = side.letter.to_string();
    let runs = wording::runs(&side.runs);
    let text = if side.name == letter { runs } else { format!("{}: {runs}", side.name) };
    (letter, text)
}

fn comparison_blocks(comparison: &SideComparison, second_letter: char, scope: DocumentScope) -> Vec<Block> {
    let mut document = vec![Block::Heading(format!("{} against {}", comparison.first, comparison.second))];
    for why in &comparison.not_comparable {
        document.push(Block::Strong(format!("NOT COMPARABLE. {why}")));
    }
    document.extend(crossovers::sentences(comparison).into_iter().map(Block::Text));
    for accuracy in &comparison.accuracy {
        if comparison.is_significant(accuracy) {
            document.push(Block::Strong(accuracy.sentence()));
        } else {
            document.push(Block::Text(format!(
                "{} {}",
                accuracy.sentence(),
                accuracy.within_chance_sentence()
            )));
        }
    }
    document.extend(blocks::setup_differences(&comparison.differences));
    match scope {
        DocumentScope::Everything => {
            let rows: Vec<MetricRow> = comparison.changes.iter().map(metric_row).collect();
            document
                .extend(blocks::tables(&rows, &["A", &second_letter.to_string(), "Change", "95% interval"]));
        }
        DocumentScope::BesideCsv => {}
    }
    document.push(Block::Findings(comparison.findings.clone()));
    document
}

fn metric_row(change: &MetricChange) -> MetricRow {
    let percent = wording::change(change.change);
    let outcome = match change.outcome {
        ChangeOutcome::Better => format!("{percent} better"),
        ChangeOutcome::Worse => format!("{percent} worse"),
        ChangeOutcome::NoChange => "no change".to_owned(),
        ChangeOutcome::Inconclusive => "inconclusive".to_owned(),
        ChangeOutcome::NoiseUnknown => format!("{percent} ?"),
        ChangeOutcome::NotMeasured | ChangeOutcome::NotComparable => percent,
    };
    let interval = match change.interval {
        Some(ends) => ends.map(|end| wording::change(Some(end))).join(" to "),
        None => ABSENT.to_owned(),
    };
    MetricRow {
        key: change.key,
        metric: change.metric,
        values: [change.first, change.second],
        cells: vec![outcome, interval],
    }
}

fn csv_table(report: &ComparisonReport) -> String {
    let header = format!(
        "first_side second_side {POINT_COLUMNS} figure first second change low high noise_from outcome simulated"
    );
    let mut rows = Vec::new();
    for comparison in &report.comparisons {
        for change in &comparison.changes {
            let mut cells = vec![json!(comparison.first), json!(comparison.second)];
            cells.extend(export::point_cells(Some(change.key)));
            cells.extend([
                json!(change.metric),
                json!(change.first),
                json!(change.second),
                json!(change.change),
                json!(change.interval.map(|[low, _]| low)),
                json!(change.interval.map(|[_, high]| high)),
                json!(change.noise_from),
                json!(change.outcome),
                json!(report.simulated),
            ]);
            rows.push(Value::Array(cells));
        }
    }
    csv::table(&header, rows)
}
