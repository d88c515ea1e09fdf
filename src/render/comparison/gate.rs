//! What `gate` shows.

use serde_json::{Value, json};

use super::blocks::{self, DocumentScope, MetricRow};
use super::conclusion::{conclusion, metric_sentence};
use super::export::{self, POINT_COLUMNS};
use super::wording;
use crate::compare::gate::{GateCheck, GateVerdict, JudgedMetric, Judgement, VerdictReason};
use crate::model::metric::Direction;
use crate::render::document::last_screen::with_recap;
use crate::render::document::{self, Block};
use crate::render::{OutputFormat, csv};

pub(crate) fn render(judgement: &Judgement, format: OutputFormat) -> String {
    match format {
        OutputFormat::Table => {
            let verdict = format!(
                "Gate: {}. {}",
                verdict_label(judgement.verdict).to_uppercase(),
                conclusion(judgement)
            );
            let blocks = judgement_blocks(judgement, DocumentScope::Everything);
            document::for_terminal(&with_recap(blocks, &[verdict], &judgement.findings))
        }
        OutputFormat::Markdown => {
            document::as_markdown(&judgement_blocks(judgement, DocumentScope::Everything))
        }
        OutputFormat::Json => {
            let headline = json!({"verdict": judgement.verdict, "conclusion": conclusion(judgement)});
            export::json_document(headline, judgement)
        }
        OutputFormat::Csv => csv_table(judgement),
    }
}

/// What the CSV has no room for, as text for a terminal.
pub(crate) fn notes_beside_csv(judgement: &Judgement) -> String {
    document::for_terminal(&judgement_blocks(judgement, DocumentScope::BesideCsv))
}

fn judgement_blocks(judgement: &Judgement, scope: DocumentScope) -> Vec<Block> {
    let mut document = vec![
        Block::Heading(format!("Gate: {}", verdict_label(judgement.verdict).to_uppercase())),
        Block::Text(conclusion(judgement)),
    ];
    if judgement.simulated {
        document.push(blocks::simulated_warning());
    }
    match scope {
        DocumentScope::Everything => {
            document.push(Block::List(vec![
                ("Candidate".to_owned(), wording::runs(&judgement.candidates)),
                ("Baseline".to_owned(), wording::runs(&judgement.baselines)),
            ]));
            document.push(check_list(judgement));
            let rows: Vec<MetricRow> = judgement.metrics.iter().map(metric_row).collect();
            let headings = ["Baseline", "Candidate", "Change", "Confidence bound", "Limit", "Result"];
            document.extend(blocks::tables(&rows, &headings));
        }
        DocumentScope::BesideCsv => {}
    }
    document.extend(blocks::setup_differences(&judgement.differences));
    document.push(Block::Findings(judgement.findings.clone()));
    document
}

/// The checks that passed share a line, and the message that the conclusion gives is not repeated.
fn check_list(judgement: &Judgement) -> Block {
    let (passed, others): (Vec<&GateCheck>, Vec<&GateCheck>) =
        judgement.checks.iter().partition(|check| check.verdict == GateVerdict::Pass);
    let mut items = Vec::new();
    if !passed.is_empty() {
        let names: Vec<&str> =
            passed.iter().map(|check| check.subject.as_deref().unwrap_or(check.name)).collect();
        items.push((verdict_label(GateVerdict::Pass).to_owned(), names.join(", ")));
    }
    let deciding = others.iter().position(|check| check.verdict == judgement.verdict);
    for (index, check) in others.iter().enumerate() {
        let message = if Some(index) == deciding { "see above" } else { &check.message };
        items.push((verdict_label(check.verdict).to_owned(), format!("{}: {message}", check.name)));
    }
    Block::List(items)
}

fn verdict_label(verdict: GateVerdict) -> &'static str {
    match verdict {
        GateVerdict::Pass => "pass",
        GateVerdict::Undecided => "NO VERDICT",
        GateVerdict::Fail => "FAIL",
    }
}

fn metric_row(judged: &JudgedMetric) -> MetricRow {
    let result = match judged.reason {
        VerdictReason::WithinTolerance => "pass",
        VerdictReason::Worse => "FAIL",
        VerdictReason::TooNoisy | VerdictReason::NoiseUnknown => "unsure",
        VerdictReason::NotMeasured => "missing",
        VerdictReason::NotComparable => "unlike",
    };
    let sign = match judged.metric.direction() {
        Direction::HigherIsBetter => '-',
        Direction::LowerIsBetter => '+',
    };
    let limit = format!("{sign}{}", wording::tolerance(judged.tolerance));
    MetricRow {
        key: judged.key,
        metric: judged.metric,
        values: [judged.baseline, judged.candidate],
        cells: vec![
            wording::change(judged.change),
            wording::change(judged.at_worst),
            limit,
            result.to_owned(),
        ],
    }
}

/// A row for the verdict, then one for each check, then one for each metric at each point.
fn csv_table(judgement: &Judgement) -> String {
    let header = format!(
        "check verdict {POINT_COLUMNS} baseline candidate change at_worst tolerance noise_from simulated message"
    );
    let row = |name: &str, verdict: GateVerdict, judged: Option<&JudgedMetric>, message: &str| {
        let mut cells = vec![json!(name), json!(verdict)];
        cells.extend(export::point_cells(judged.map(|judged| judged.key)));
        cells.extend(judged.map(metric_cells).unwrap_or_default());
        cells.extend([json!(judgement.simulated), json!(message)]);
        Value::Array(cells)
    };
    let mut rows = vec![row("gate", judgement.verdict, None, &conclusion(judgement))];
    for check in &judgement.checks {
        rows.push(row(check.name, check.verdict, None, &check.message));
    }
    for judged in &judgement.metrics {
        rows.push(row(&judged.metric.to_string(), judged.verdict, Some(judged), &metric_sentence(judged)));
    }
    csv::table(&header, rows)
}

fn metric_cells(judged: &JudgedMetric) -> [Value; 6] {
    [
        json!(judged.baseline),
        json!(judged.candidate),
        json!(judged.change),
        json!(judged.at_worst),
        json!(judged.tolerance),
        json!(judged.noise_from),
    ]
}
