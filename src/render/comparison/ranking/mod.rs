//! What a ranking shows: the answer first.

mod sentences;
mod tables;

use std::path::Path;

use serde_json::json;

use super::export;
use super::presentation::{ComparisonOptions, Presentation};
use crate::base::text::counted;
use crate::compare::RunOrigin;
use crate::compare::ranking::{Ranking, Standing, WorkloadRanking};
use crate::model::record::{LaunchStatus, RunInfo};
use crate::model::settings::{self, Settings};
use crate::render::document::{Block, Inline, Medium};
use crate::render::words::as_sentences;
use crate::render::{ComparisonFormat, csv, phrases, provenance};

/// Of the log of a launch that failed. The JSON has more.
const LOG_LINES: usize = 5;
const CSV_HEADER: &str = "configuration status is_best value low high best_point concurrency rate asked_input_tokens \
                          max_tokens depth change_from_best startup_s launches left_out objective simulated \
                          tie ok failed cut_off harmony suspect cost_per_million_output_tokens \
                          cost_per_million_tokens output_tokens_per_s_per_gpu batch_size documents inputs_per_s_per_gpu";

/// `settings` are the matrix's flags.
pub(crate) fn render_matrix(
    ranking: &Ranking,
    settings: &Settings,
    format: ComparisonFormat,
    options: &ComparisonOptions,
) -> String {
    let presentation = || {
        let mut details = details(ranking);
        details.push(sources(ranking));
        let flags = options
            .anonymizer
            .as_ref()
            .map_or_else(|| settings.clone(), |anonymizer| anonymizer.cleaned_settings(settings));
        let command = Block::Preformatted(vec![settings::command_line("matrix", &flags)]);
        details.push(Block::Only(Medium::Markdown, vec![Block::Text("To repeat it:".to_owned()), command]));
        Presentation {
            options,
            default_title: title(ranking, settings),
            runs: runs(ranking),
            is_simulated: ranking.simulated,
            ranking: Some(ranking),
            answer: answer(ranking),
            details,
            recap: sentences(ranking),
            findings: ranking.findings.clone(),
        }
    };
    match format {
        ComparisonFormat::Table => presentation().terminal(),
        ComparisonFormat::Markdown => presentation().markdown(),
        ComparisonFormat::Html => presentation().page(),
        ComparisonFormat::Json => {
            options.cleaned_json(export::json_document(json!({"conclusions": sentences(ranking)}), ranking))
        }
        ComparisonFormat::Csv => csv_table(ranking),
    }
}

/// What the CSV has no room for, as text for a terminal.
pub(crate) fn notes_beside_csv(ranking: &Ranking, options: &ComparisonOptions) -> String {
    let mut blocks = answer(ranking);
    blocks.push(Block::Findings(ranking.findings.clone()));
    options.for_terminal(blocks)
}

/// They hold for each side by itself, even where the sides cannot be ranked.
pub(super) fn cost_tables(ranking: &Ranking) -> Vec<Block> {
    ranking.workloads().flat_map(|one| tables::cost(ranking, one)).collect()
}

pub(super) fn sentences(ranking: &Ranking) -> Vec<String> {
    ranking.workloads().flat_map(|one| sentences::answer(ranking, one)).collect()
}

/// The last of each configuration.
pub(super) fn runs(ranking: &Ranking) -> Vec<&RunInfo> {
    ranking.first.configurations.iter().filter_map(|standing| standing.info.as_ref()).collect()
}

fn title(ranking: &Ranking, settings: &Settings) -> String {
    let standings = &ranking.first.configurations;
    let count = counted(standings.len() as u64, "configuration");
    let mut subjects = standings.iter().filter_map(|one| one.info.as_ref()).map(subject);
    let first = subjects.next().filter(|first| subjects.all(|other| other == *first));
    match settings.get("label").map(settings::as_typed).or(first) {
        Some(name) => format!("{name}: {count} compared"),
        None => format!("{count} compared"),
    }
}

fn subject(run: &RunInfo) -> String {
    format!("{} on {}", run.server.model, phrases::engine(run))
}

pub(super) fn answer(ranking: &Ranking) -> Vec<Block> {
    let mut blocks = Vec::new();
    for one in ranking.workloads() {
        let mut sentences = sentences::answer(ranking, one).into_iter();
        blocks.extend(sentences.next().map(Block::Strong));
        blocks.push(Block::plain_bullets(&sentences.collect::<Vec<_>>()));
    }
    blocks
}

pub(super) fn details(ranking: &Ranking) -> Vec<Block> {
    let mut blocks = Vec::new();
    for one in ranking.workloads() {
        blocks.extend(tables::standings(ranking, one));
        blocks.extend(tables::cost(ranking, one));
        blocks.extend(tables::best_by_load(ranking, one));
        blocks.push(Block::plain_bullets(
            &one.variables.iter().map(|effect| sentences::variable(ranking, effect)).collect::<Vec<_>>(),
        ));
        blocks.extend(one.speculation.iter().map(|effect| tables::speculation(ranking, effect)));
        blocks.push(Block::Only(Medium::Markdown, tables::all_points(ranking, one).into_iter().collect()));
    }
    blocks.extend(ranking.first.configurations.iter().filter_map(failure_log));
    blocks.push(Block::Findings(ranking.findings.clone()));
    blocks
}

fn failure_log(standing: &Standing) -> Option<Block> {
    let failure = standing.failed_launches.iter().rfind(|failure| !failure.log.is_empty())?;
    let when = if failure.status == LaunchStatus::Died { "died" } else { "failed to start" };
    let lines =
        failure.log[failure.log.len().saturating_sub(LOG_LINES)..].iter().map(|line| format!("  {line}"));
    Some(Block::Group(vec![
        Block::Text(format!("The end of the log of {}, when it {when}:", standing.name)),
        Block::Preformatted(lines.collect()),
    ]))
}

/// For a post: what all configurations share, and then each one's own facts, command and hashes.
pub(super) fn sources(ranking: &Ranking) -> Block {
    let standings = &ranking.first.configurations;
    let facts: Vec<Vec<String>> =
        standings.iter().map(|one| one.info.as_ref().map(fact_sentences).unwrap_or_default()).collect();
    let known = || facts.iter().filter(|own| !own.is_empty());
    let mut shared = known().next().cloned().unwrap_or_default();
    shared.retain(|fact| known().all(|own| own.contains(fact)));

    let mut blocks = vec![Block::Heading("What was run".to_owned()), Block::Text(shared.join(" "))];
    for (standing, mut own) in standings.iter().zip(facts.clone()) {
        own.retain(|fact| !shared.contains(fact));
        blocks.push(Block::RichText(vec![
            Inline::Strong(standing.name.clone()),
            Inline::Plain(format!(" {}", own.join(" ")).trim_end().to_owned()),
        ]));
        blocks.push(Block::Preformatted(standing.command.iter().cloned().collect()));
        let file = |run: &RunOrigin| {
            let name = Path::new(&run.path).file_name().unwrap_or_default().to_string_lossy();
            let mut parts = vec![Inline::Plain(name.into_owned())];
            if let Some(sha256) = &run.sha256 {
                parts.extend([Inline::Plain(", SHA-256 ".to_owned()), Inline::Code(sha256.clone())]);
            }
            parts
        };
        blocks.push(Block::Bullets(standing.runs.iter().map(file).collect()));
    }
    Block::Only(Medium::Markdown, blocks)
}

fn fact_sentences(run: &RunInfo) -> Vec<String> {
    // A result file says no more.
    if run.plan.points.is_empty() {
        return vec![format!("Engine: {}.", phrases::engine(run)), format!("Model: {}.", run.server.model)];
    }
    // The command has a line of its own, and the table has the start-up times.
    let mut facts = provenance::facts_for_a_post(&RunInfo { launch: None, ..run.clone() });
    facts.retain(|(name, _)| name != "Started");
    as_sentences(&facts)
}

fn csv_table(ranking: &Ranking) -> String {
    let row = |(one, standing): (&WorkloadRanking, &Standing)| {
        let mut cells = vec![
            json!(standing.name),
            json!(standing.status),
            json!(one.best.contains(&standing.name)),
            json!(standing.value),
            json!(standing.interval.map(|[low, _]| low)),
            json!(standing.interval.map(|[_, high]| high)),
        ];
        cells.extend(export::point_cells(standing.best_load));
        cells.extend([
            json!(standing.against_best.map(|change| change.change)),
            json!(standing.startup_s),
            json!(standing.runs.len()),
            json!(standing.left_out),
            json!(ranking.objective),
            json!(ranking.simulated),
        ]);
        cells.push(json!(standing.tie));
        let point = json!(standing.best_point());
        cells.extend(["ok", "failed", "cut_off", "harmony", "suspect"].map(|count| point[count].clone()));
        cells.extend(
            ["per_million_output_tokens", "per_million_tokens"].map(|key| point["cost"][key].clone()),
        );
        cells.push(point["output_tokens_per_s_per_gpu"].clone());
        let workload = json!(standing.best_load.map(|key| key.workload));
        cells.extend(
            [&workload["batch_size"], &workload["documents"], &point["inputs_per_s_per_gpu"]]
                .map(Clone::clone),
        );
        json!(cells)
    };
    csv::table(
        CSV_HEADER,
        ranking
            .workloads()
            .flat_map(|one| one.configurations.iter().map(move |standing| (one, standing)))
            .map(row),
    )
}
