//! What `compare` shows.

use serde_json::{Value, json};

use super::leads;
use super::words::{self, KEY_COLUMNS, Line};
use crate::base::units::ABSENT;
use crate::compare::changes::{Compared, Comparison, Comparisons, Named, Outcome};
use crate::render::document::{self, Block};
use crate::render::{Format, csv};

pub(crate) fn render(all: &Comparisons, format: Format) -> String {
    match format {
        Format::Table => document::for_terminal(&blocks(all, true)),
        Format::Markdown => document::as_markdown(&blocks(all, true)),
        Format::Json => {
            let sentences: Vec<String> = all.comparisons.iter().flat_map(leads::sentences).collect();
            words::json(json!({"conclusions": sentences}), all)
        }
        Format::Csv => rows(all),
    }
}

/// What CSV has no room for.
pub(crate) fn remarks(all: &Comparisons) -> String {
    document::for_terminal(&blocks(all, false))
}

fn blocks(all: &Comparisons, with_grids: bool) -> Vec<Block> {
    let legend = |side: &Named| {
        let (letter, runs) = (side.letter.to_string(), words::origins(&side.runs));
        let text = if side.name == letter { runs } else { format!("{}: {runs}", side.name) };
        (letter, text)
    };
    let mut blocks = vec![Block::List(all.sides.iter().map(legend).collect())];
    blocks.extend(words::simulated(all.simulated));
    for (comparison, side) in all.comparisons.iter().zip(&all.sides[1..]) {
        blocks.push(Block::Heading(format!("{} against {}", comparison.first, comparison.second)));
        blocks.extend(
            comparison.not_comparable.iter().map(|why| Block::Strong(format!("NOT COMPARABLE. {why}"))),
        );
        blocks.extend(leads::sentences(comparison).into_iter().map(Block::Text));
        blocks.extend(comparison.answers.iter().map(|answers| {
            match answers.has_changed(0.05 / comparison.answers.len() as f64) {
                true => Block::Strong(answers.sentence()),
                false => Block::Text(format!("{} That is no change beyond chance.", answers.sentence())),
            }
        }));
        blocks.extend(words::differences(&comparison.differences));
        if with_grids {
            let lines: Vec<Line> = comparison.changes.iter().map(line).collect();
            blocks.extend(words::grids(&lines, &["A", &side.letter.to_string(), "Change", "95% interval"]));
        }
        blocks.push(Block::Findings(comparison.findings.clone()));
    }
    blocks.push(Block::Findings(all.findings.clone()));
    blocks
}

fn line(one: &Compared) -> Line {
    let change = words::change(one.change);
    let change = match one.outcome {
        Outcome::Better => format!("{change} better"),
        Outcome::Worse => format!("{change} worse"),
        Outcome::NoChange => "no change".to_owned(),
        Outcome::NoiseUnknown => format!("{change} ?"),
        Outcome::NotMeasured | Outcome::NotComparable => change,
    };
    let interval = one.interval.map(|ends| ends.map(|end| words::change(Some(end))).join(" to "));
    let cells = vec![change, interval.unwrap_or_else(|| ABSENT.to_owned())];
    Line { key: one.key, figure: one.figure, values: [one.first, one.second], cells }
}

fn rows(all: &Comparisons) -> String {
    let row = |comparison: &Comparison, one: &Compared| -> Value {
        let [low, high] = [0, 1].map(|end| one.interval.map(|ends| ends[end]));
        let figures =
            json!([one.figure, one.first, one.second, one.change, low, high, one.noise_from, one.outcome]);
        let sides = [json!(comparison.first), json!(comparison.second)].into_iter();
        let figures = figures.as_array().into_iter().flatten().cloned();
        sides.chain(words::key_cells(Some(one.key))).chain(figures).chain([json!(all.simulated)]).collect()
    };
    let header = format!(
        "first_side second_side {KEY_COLUMNS} figure first second change low high noise_from outcome simulated"
    );
    let each = all
        .comparisons
        .iter()
        .flat_map(|comparison| comparison.changes.iter().map(move |one| (comparison, one)));
    csv::table(&header, each.map(|(comparison, one)| row(comparison, one)))
}
