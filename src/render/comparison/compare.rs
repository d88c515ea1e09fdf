//! What `compare` shows.

use serde_json::{Value, json};

use super::blocks::{self, DocumentScope, MetricRow};
use super::export::{self, POINT_COLUMNS};
use super::presentation::{ComparisonOptions, Presentation};
use super::{crossovers, ranking, wording};
use crate::base::units::ABSENT;
use crate::compare::changes::{ComparisonReport, SideComparison, SideOrigin};
use crate::compare::metric_change::{ChangeOutcome, MetricChange};
use crate::compare::ranking::Ranking;
use crate::render::document::{Block, Medium};
use crate::render::{ComparisonFormat, csv};

const MAX_NAMES_IN_TITLE: usize = 4;

/// The ranking is shown only if the sides are comparable. It always says what was run.
pub(crate) fn render(
    report: &ComparisonReport,
    all_sides: &Ranking,
    format: ComparisonFormat,
    options: &ComparisonOptions,
) -> String {
    let is_comparable = report.comparisons.iter().all(|comparison| comparison.not_comparable.is_empty());
    let ranking = is_comparable.then_some(all_sides);
    let presentation = || presentation(report, all_sides, ranking, options);
    match format {
        ComparisonFormat::Table => presentation().terminal(),
        ComparisonFormat::Markdown => presentation().markdown(),
        ComparisonFormat::Html => presentation().page(),
        ComparisonFormat::Json => options.cleaned_json(json_document(report, ranking)),
        ComparisonFormat::Csv => csv_table(report),
    }
}

fn presentation<'a>(
    report: &ComparisonReport,
    all_sides: &'a Ranking,
    ranking: Option<&'a Ranking>,
    options: &'a ComparisonOptions,
) -> Presentation<'a> {
    let mut details = ranking.map_or_else(|| ranking::cost_tables(all_sides), ranking::details);
    details.extend(report_blocks(report, DocumentScope::Everything));
    details.push(ranking::sources(all_sides));
    let names: Vec<&str> = report.sides.iter().map(|side| side.name.as_str()).collect();
    let reasons = report.comparisons.iter().flat_map(|comparison| &comparison.not_comparable);
    let refusals: Vec<String> = reasons.map(|why| format!("NOT COMPARABLE. {why}")).collect();
    let crossings: Vec<String> = report.comparisons.iter().flat_map(crossovers::sentences).collect();
    let mut answer = ranking.map(ranking::answer).unwrap_or_default();
    // With more sides, each sentence needs the heading of its pair.
    let of_one_pair = if report.comparisons.len() == 1 { crossings } else { Vec::new() };
    let for_a_post =
        refusals.iter().cloned().map(Block::Strong).chain(of_one_pair.iter().cloned().map(Block::Text));
    answer.push(Block::Only(Medium::Markdown, for_a_post.collect()));
    let findings =
        report.comparisons.iter().flat_map(|comparison| &comparison.findings).chain(&report.findings);
    Presentation {
        options,
        default_title: if names.len() > MAX_NAMES_IN_TITLE {
            format!("{} sides compared", names.len())
        } else {
            names.join(" vs ")
        },
        runs: ranking::runs(all_sides),
        is_simulated: report.simulated,
        ranking,
        answer,
        details,
        recap: [refusals, ranking.map(ranking::sentences).unwrap_or_default(), of_one_pair].concat(),
        findings: findings
            .chain(ranking.into_iter().flat_map(|ranking| &ranking.findings))
            .cloned()
            .collect(),
    }
}

/// The ranking's keys stand beside the comparison's, as they do in a matrix's.
fn json_document(report: &ComparisonReport, ranking: Option<&Ranking>) -> String {
    let mut headline = ranking.map_or_else(|| json!({}), |ranking| json!(ranking));
    let conclusions: Vec<String> = report.comparisons.iter().flat_map(crossovers::sentences).collect();
    headline["conclusions"] = json!(conclusions);
    let mut keys = json!(report);
    keys["findings"] = json!(
        report
            .findings
            .iter()
            .chain(ranking.into_iter().flat_map(|ranking| &ranking.findings))
            .collect::<Vec<_>>()
    );
    export::json_document(headline, &keys)
}

/// What the CSV has no room for, as text for a terminal.
pub(crate) fn notes_beside_csv(
    report: &ComparisonReport,
    all_sides: &Ranking,
    options: &ComparisonOptions,
) -> String {
    let mut blocks = Vec::from_iter(report.simulated.then(blocks::simulated_warning));
    blocks.extend(ranking::cost_tables(all_sides));
    blocks.extend(report_blocks(report, DocumentScope::BesideCsv));
    options.for_terminal(blocks)
}

fn report_blocks(report: &ComparisonReport, scope: DocumentScope) -> Vec<Block> {
    // A post has the archives' names and hashes at its end, and a folder means nothing on another machine.
    let names = report.sides.iter().map(|side| (side.letter.clone(), side.name.clone()));
    let mut document = vec![
        Block::only(Medium::Terminal, Block::List(report.sides.iter().map(legend_item).collect())),
        Block::only(Medium::Markdown, Block::List(names.collect())),
    ];
    for (comparison, second) in report.comparisons.iter().zip(&report.sides[1..]) {
        document.extend(comparison_blocks(comparison, &second.letter, scope));
    }
    document.push(Block::Findings(report.findings.clone()));
    document
}

fn legend_item(side: &SideOrigin) -> (String, String) {
    let letter = side.letter.clone();
    let runs = wording::runs(&side.runs);
    let text = if side.name == letter { runs } else { format!("{}: {runs}", side.name) };
    (letter, text)
}

fn comparison_blocks(comparison: &SideComparison, second_letter: &str, scope: DocumentScope) -> Vec<Block> {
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
            document.extend(blocks::tables(&rows, &["A", second_letter, "Change", "95% interval"]));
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
        Some(ends) => wording::interval(ends),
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
