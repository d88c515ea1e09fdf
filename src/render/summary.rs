//! The result of a run, a search, a soak or an accuracy test in a terminal, and of several such runs.

use serde_json::{Value, json};

use super::campaign::{Campaign, PageOptions, WorkloadSeries, takeaways};
use super::document::last_screen::{Ending, findings_block};
use super::document::{Block, Document, for_terminal};
use super::grid::Width;
use super::{cost, phrases, point_grid, points_csv, pp_tg, server_grids, slo, soak, workload_grids};
use crate::analysis::{Curve, Finding, Summary};
use crate::model::record::FORMAT_VERSION;

/// With more archives, their lines would push the answer off the last screen.
const MAX_ARCHIVES_AT_END: usize = 1;

pub(crate) fn terminal(curves: &[Curve], options: &PageOptions) -> String {
    let campaign = Campaign::new(curves, options);
    let mut document = Document::new();
    let mut findings = Vec::new();
    for section in &campaign.sections {
        for named in &section.curves {
            let kind = if curves.len() > 1 { format!("{}. ", section.title()) } else { String::new() };
            document.push(opening(&named.curve.joined, &kind, &named.distinction));
            for series in section.series.iter().filter(|series| series.is_of(named.curve)) {
                document.extend(grids(series));
            }
            document.extend(grids_of_run(&named.curve.joined));
            if curves.len() > 1 {
                document.push(findings_block(&named.curve.joined.findings));
            }
            findings.extend(named.curve.joined.findings.iter().cloned());
        }
    }
    let archives = campaign.runs().filter_map(|run| run.archive.as_ref());
    let mut footer: Vec<String> =
        archives.flat_map(|archive| phrases::archive_lines(&archive.path, Some(&archive.sha256))).collect();
    if campaign.runs().count() > MAX_ARCHIVES_AT_END {
        document.push(Block::Preformatted(std::mem::take(&mut footer)));
    }
    let all = takeaways::for_terminal(&campaign);
    let ending = Ending {
        caveats: campaign.caveats(),
        findings: &findings,
        are_findings_shown: curves.len() > 1,
        answer: all.iter().flat_map(takeaways::Takeaway::lines).collect(),
        brief_answer: all.iter().map(takeaways::Takeaway::brief_line).collect(),
        footer,
    };
    for_terminal(&ending.after(document))
}

/// A single run is shown as it was when it ended, and not as a list of one curve.
pub(crate) fn curves_json(curves: &[Curve]) -> String {
    if let [curve] = curves
        && let [summary] = curve.runs.as_slice()
    {
        return super::json(summary);
    }
    let object = |Curve { joined, runs, .. }: &Curve| json!({"label": joined.run.label, "findings": joined.findings, "runs": runs});
    let curves: Vec<Value> = curves.iter().map(object).collect();
    super::json(&json!({"format_version": FORMAT_VERSION, "curves": curves}))
}

pub(crate) fn curves_csv(curves: &[Curve]) -> String {
    points_csv::table(curves.iter().flat_map(Curve::parts))
}

/// The findings as a terminal shows them, for the formats that have no room for sentences.
pub(crate) fn findings_text(all: &[Finding]) -> String {
    for_terminal(&[findings_block(all)])
}

fn opening(summary: &Summary, kind: &str, distinction: &str) -> Block {
    let heading = format!("{kind}{}{distinction}", phrases::headline(&summary.run));
    let mut blocks = vec![Block::Heading(heading), Block::Text(phrases::setting(&summary.run))];
    blocks.extend(phrases::caveats(summary).into_iter().map(Block::Strong));
    Block::Group(blocks)
}

fn grids(series: &WorkloadSeries<'_>) -> Vec<Block> {
    let (points, repeated) = (series.summaries(), series.has_repeats());
    let quiet_state = server_grids::quiet_state(&points);
    let mut main = Vec::from_iter(
        point_grid::grid(&series.workload, &points, repeated, Width::Narrow).map(Block::TwoLineGrid),
    );
    let mut more = slo::grids(&points, repeated);
    let basis = cost::basis(series.run());
    more.extend(basis.and_then(|basis| cost::grid(&points, repeated, &basis)));
    more.extend(workload_grids::all(&points, repeated));
    more.extend(server_grids::of_speculation(&points, repeated, Width::Narrow));
    match quiet_state {
        Some(line) => main.push(Block::Text(line)),
        None => more.extend(server_grids::state(&points, repeated)),
    }
    more.extend(server_grids::resources(&points, repeated, Width::Narrow));
    [Block::Group(main)].into_iter().chain(more.into_iter().map(Block::TwoLineGrid)).collect()
}

fn grids_of_run(summary: &Summary) -> impl Iterator<Item = Block> {
    let grids = soak::window_grid(summary).into_iter().chain(soak::grids(summary));
    grids.chain(pp_tg::grid(summary, Width::Narrow)).map(Block::TwoLineGrid)
}
