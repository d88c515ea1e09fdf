//! The archive, the method and the provenance of each run. What all runs have in common is said once.

use super::{Campaign, Machines, definitions, method};
use crate::analysis::{Curve, Summary};
use crate::render::document::{Block, Inline};
use crate::render::{provenance, words};

pub(super) const MAX_RUNS: usize = 24;
const MAX_FACTS: usize = 100;

/// Names with their values.
type FactList = Vec<(String, String)>;

/// `Archive 2, soak`, with the label if it says anything.
pub(super) fn run_name(index: usize, summary: &Summary) -> String {
    let run = &summary.run;
    let label =
        if run.label == run.server.model { String::new() } else { format!(", {}", words::name(&run.label)) };
    format!("Archive {}, {}{label}", index + 1, run.plan.run_kind().name().to_lowercase())
}

pub(super) fn archives(campaign: &Campaign<'_>) -> Vec<Block> {
    let item = |(index, summary): (usize, &Summary)| {
        let mut parts = vec![Inline::Strong(format!("{}.", run_name(index, summary)))];
        parts.extend(hash(summary));
        parts
    };
    let items: Vec<Vec<Inline>> = campaign.runs().enumerate().map(item).collect();
    if items.is_empty() { Vec::new() } else { vec![Block::Bullets(items)] }
}

fn hash(summary: &Summary) -> Vec<Inline> {
    match provenance::archive(summary) {
        Some((name, sha256)) => vec![
            Inline::Plain(" Raw archive SHA256: ".to_owned()),
            Inline::Code(sha256.to_owned()),
            Inline::Plain(format!(" ({name}).")),
        ],
        None => vec![Inline::Plain(
            " It was not yet sealed when this was written, so its hash is not here.".to_owned(),
        )],
    }
}

pub(super) fn method(campaign: &Campaign<'_>) -> Vec<Block> {
    let mut blocks = by_run(campaign, method::statements);
    if !blocks.is_empty() {
        blocks.push(Block::Subheading("Definitions".to_owned()));
        blocks.push(Block::Facts(definitions::glossary(campaign)));
    }
    blocks
}

pub(super) fn provenance(campaign: &Campaign<'_>, machines: Machines) -> Vec<Block> {
    by_run(campaign, |summary| match machines {
        Machines::Named => provenance::facts(&summary.run),
        Machines::Omitted => provenance::facts_for_a_post(&summary.run),
    })
}

fn by_run(campaign: &Campaign<'_>, facts_of: impl Fn(&Summary) -> FactList) -> Vec<Block> {
    let mut facts_by_run: Vec<FactList> = campaign.runs().take(MAX_RUNS).map(facts_of).collect();
    let Some(longest_list) = facts_by_run.iter().map(Vec::len).max() else { return Vec::new() };
    for facts in &mut facts_by_run {
        facts.truncate(MAX_FACTS);
    }
    let mut common = facts_by_run[0].clone();
    common.retain(|fact| facts_by_run.iter().all(|facts| facts.contains(fact)));
    let mut blocks = vec![Block::Facts(common.clone())];
    for (index, (summary, mut facts)) in campaign.runs().zip(facts_by_run).enumerate() {
        facts.retain(|fact| !common.contains(fact));
        if !facts.is_empty() {
            blocks.extend([Block::Subheading(run_name(index, summary)), Block::Facts(facts)]);
        }
    }
    blocks.extend(words::left_out(MAX_FACTS, longest_list, "facts").map(Block::Text));
    blocks.extend(words::left_out(MAX_RUNS, campaign.runs().count(), "runs").map(Block::Text));
    blocks
}

/// A paragraph for each run, under a table that is pasted by itself.
pub(super) fn for_a_post(curve: &Curve) -> Vec<Block> {
    let paragraph = |summary: &Summary| {
        let facts = provenance::facts_for_a_post(&summary.run);
        let sentences = words::as_sentences(&facts);
        Block::RichText([Inline::Plain(sentences.join(" "))].into_iter().chain(hash(summary)).collect())
    };
    curve.runs.iter().map(paragraph).collect()
}
