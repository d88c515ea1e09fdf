//! The result of a run, a search, a soak or an accuracy test, and of several runs joined into curves.

use std::slice;

use serde_json::{Value, json};

use super::document::{Block, Document, Inline, Medium, finding_sentence, for_terminal};
use super::grid::{Width, grids};
use super::{Render, phrases, points_csv, provenance, verdict};
use crate::analysis::{Curve, Finding, Summary};
use crate::model::record::{FORMAT_VERSION, RunInfo};

/// More would be a wall of text, which nobody reads.
const MAX_FINDINGS_IN_TERMINAL: usize = 5;

impl Render for Summary {
    fn document(&self) -> Document {
        document(self, slice::from_ref(self), all_grids(self))
    }

    fn json(&self) -> String {
        super::json(self)
    }

    fn csv(&self) -> String {
        points_csv::table([(self, self.points.as_slice())])
    }
}

impl Render for [Curve] {
    fn document(&self) -> Document {
        self.iter().flat_map(|curve| document(&curve.joined, &curve.runs, all_grids(&curve.joined))).collect()
    }

    fn json(&self) -> String {
        let object = |Curve { joined, runs, .. }: &Curve| json!({"label": joined.run.label, "findings": joined.findings, "runs": runs});
        let curves: Vec<Value> = self.iter().map(object).collect();
        super::json(&json!({"format_version": FORMAT_VERSION, "curves": curves}))
    }

    fn csv(&self) -> String {
        points_csv::table(self.iter().flat_map(Curve::parts))
    }
}

/// The grids, with all that has to travel with them. `runs` are those that the summary joins.
///
/// A post is read from its top and a terminal from its bottom, so that is where each has the verdicts.
pub(super) fn document(summary: &Summary, runs: &[Summary], grids: Vec<Block>) -> Document {
    let verdicts: Vec<Vec<String>> = runs.iter().map(verdict::sentences).collect();
    let mut document = vec![opening(summary)];
    for (answer, reasons) in verdicts.iter().filter_map(|sentences| sentences.split_first()) {
        let verdict = vec![Block::Strong(answer.clone()), Block::plain_bullets(reasons)];
        document.push(Block::Only(Medium::Markdown, verdict));
    }
    document.extend(grids);
    document.extend(findings(&summary.findings));
    for sentences in &verdicts {
        document.push(Block::only(Medium::Terminal, Block::plain_bullets(sentences)));
    }
    document.push(Block::only(Medium::Terminal, archives(runs)));
    document.push(Block::Only(Medium::Markdown, sources(runs)));
    document
}

/// The findings as a terminal shows them, for the formats that have no room for sentences.
pub(crate) fn findings_text(all: &[Finding]) -> String {
    for_terminal(&findings(all))
}

fn opening(summary: &Summary) -> Block {
    let mut blocks =
        vec![Block::Heading(phrases::headline(&summary.run)), Block::Text(phrases::setting(&summary.run))];
    blocks.extend(phrases::caveats(summary).into_iter().map(Block::Strong));
    Block::Group(blocks)
}

fn all_grids(summary: &Summary) -> Vec<Block> {
    let blocks = |width| grids(summary, width).into_iter().map(Block::TwoLineGrid).collect();
    vec![
        Block::Only(Medium::Terminal, blocks(Width::Narrow)),
        Block::Only(Medium::Markdown, blocks(Width::Wide)),
    ]
}

/// A terminal has the first few in full, and only the codes of the others.
fn findings(all: &[Finding]) -> [Block; 2] {
    let (first, others) = all.split_at(all.len().min(MAX_FINDINGS_IN_TERMINAL));
    let mut abridged: Vec<Vec<Inline>> = first.iter().map(finding_sentence).collect();
    if !others.is_empty() {
        let code = |finding: &Finding| {
            format!("{} ({})", finding.code, phrases::severity(finding.severity).to_lowercase())
        };
        let codes = others.iter().map(code).collect::<Vec<_>>().join(", ");
        abridged.push(vec![Inline::Plain(format!("Also: {codes}. --format markdown has them in full."))]);
    }
    [
        Block::only(Medium::Terminal, Block::Bullets(abridged)),
        Block::only(Medium::Markdown, Block::Bullets(all.iter().map(finding_sentence).collect())),
    ]
}

fn archives(runs: &[Summary]) -> Block {
    let archives = runs.iter().filter_map(|run| run.archive.as_ref());
    Block::Preformatted(
        archives.flat_map(|archive| phrases::archive_lines(&archive.path, Some(&archive.sha256))).collect(),
    )
}

/// A paragraph of the facts that all the runs share, and then one for each run.
fn sources(runs: &[Summary]) -> Vec<Block> {
    let facts_by_run: Vec<Vec<String>> = runs.iter().map(|summary| fact_sentences(&summary.run)).collect();
    let mut shared = facts_by_run.first().cloned().unwrap_or_default();
    shared.retain(|fact| facts_by_run.iter().all(|facts| facts.contains(fact)));

    let mut blocks = Vec::new();
    if !shared.is_empty() {
        blocks.push(Block::Text(shared.join(" ")));
    }
    for (summary, facts) in runs.iter().zip(facts_by_run) {
        let mut sentences = Vec::new();
        if runs.len() > 1 {
            sentences.extend(loads_sentence(summary));
        }
        sentences.extend(facts.into_iter().filter(|fact| !shared.contains(fact)));
        sentences.push(format!("Measured with {}.", phrases::tool(&summary.run.tool)));
        let mut paragraph = vec![Inline::Plain(sentences.join(" "))];
        if let Some((name, sha256)) = provenance::archive(summary) {
            paragraph.push(Inline::Plain(" Raw archive SHA256: ".to_owned()));
            paragraph.push(Inline::Code(sha256.to_owned()));
            paragraph.push(Inline::Plain(format!(" ({name}).")));
        }
        blocks.push(Block::RichText(paragraph));
    }
    blocks
}

fn fact_sentences(run: &RunInfo) -> Vec<String> {
    provenance::facts_for_a_post(run).into_iter().map(|(name, value)| format!("{name}: {value}.")).collect()
}

/// `Users: 1, 8.`, which says what part of a curve the run measured.
fn loads_sentence(summary: &Summary) -> Option<String> {
    let heading = summary.points.first()?.load().kind().heading();
    let mut loads = Vec::new();
    for point in &summary.points {
        let load = point.load().value().to_string();
        if !loads.contains(&load) {
            loads.push(load);
        }
    }
    Some(format!("{heading}: {}.", loads.join(", ")))
}
