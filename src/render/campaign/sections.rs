//! What the section of one kind of run says, besides its charts.

use std::cmp::Reverse;

use super::takeaways::abridged;
use super::{NamedCurve, Section, WorkloadSeries};
use crate::analysis::{Finding, Severity};
use crate::base::text::{counted, distinct};
use crate::render::document::Block;
use crate::render::grid::{Grid, Width};
use crate::render::{phrases, point_grid, pp_tg, server_grids, soak, verdict, words, workload_grids};

const MAX_SETTINGS: usize = 8;
const MAX_FINDINGS: usize = 60;
const MAX_ROWS: usize = 1000;

/// How the runs were made.
pub(in crate::render) fn settings(section: &Section<'_>) -> Vec<Block> {
    let line = |named: &NamedCurve<'_>| {
        words::passage(&format!("{}{}.", owner(section, named), phrases::setting(&named.curve.joined.run)))
    };
    distinct(section.curves.iter().map(line)).into_iter().take(MAX_SETTINGS).map(Block::Text).collect()
}

/// In full, where the takeaways have only a part.
fn verdicts(section: &Section<'_>) -> Vec<Block> {
    let mut blocks = Vec::new();
    for named in &section.curves {
        let sentences: Vec<String> = named.curve.runs.iter().flat_map(verdict::sentences).collect();
        if abridged(&sentences) != sentences {
            blocks.push(Block::Strong(format!("{}{}", owner(section, named), sentences[0])));
            blocks.push(Block::plain_bullets(&sentences[1..]));
        }
    }
    blocks
}

/// `name: `, where the section has several curves.
fn owner(section: &Section<'_>, named: &NamedCurve<'_>) -> String {
    let has_others = section.curves.iter().any(|other| other.name != named.name);
    if has_others { format!("{}: ", named.name) } else { String::new() }
}

pub(in crate::render) fn tables(section: &Section<'_>) -> Vec<Block> {
    let mut budget = RowBudget::new(MAX_ROWS);
    let mut blocks = Vec::new();
    for series in &section.series {
        let (points, repeated) = (series.summaries(), series.has_repeats());
        let main = point_grid::grid(&series.full_name, &points, repeated, Width::Wide);
        blocks.extend(main.and_then(|grid| budget.take(with_flags(grid, series))));
        let mut more = workload_grids::all(&points, repeated);
        more.extend(server_grids::of_speculation(&points, repeated, Width::Wide));
        let subject = if section.series.len() > 1 { format!("{}: ", series.name) } else { String::new() };
        blocks.extend(more.into_iter().filter_map(|grid| budget.take(grid.titled_after(&subject))));
        let state =
            server_grids::state(&points, repeated).and_then(|grid| budget.take(grid.titled_after(&subject)));
        blocks.extend(
            state.map(|state| Block::Folded("The server's queue and KV cache".to_owned(), vec![state])),
        );
    }
    for named in &section.curves {
        let (summary, subject) = (&named.curve.joined, owner(section, named));
        let grids = pp_tg::grid(summary, Width::Wide).into_iter().chain(soak::grids(summary));
        blocks.extend(grids.filter_map(|grid| budget.take(grid.titled_after(&subject))));
        let windows = soak::window_grid(summary).and_then(|grid| budget.take(grid.titled_after(&subject)));
        blocks.extend(windows.map(|windows| Block::Folded("The soak's windows".to_owned(), vec![windows])));
    }
    blocks.extend(budget.left_out());
    blocks
}

fn with_flags(mut main: Grid, series: &WorkloadSeries<'_>) -> Grid {
    let mut row = 0;
    for point in &series.points {
        if point.is_flagged()
            && let Some(label) = main.rows.get_mut(row).and_then(|cells| cells.first_mut())
        {
            label.insert_str(0, "⚠ ");
        }
        // A point's row is followed by one for each of its rounds.
        row += 1 + point.summary.rounds.len();
    }
    main
}

/// The findings without their advice, which is for whoever runs the benchmark and stands at the page's end.
pub(in crate::render) fn caveats(section: &Section<'_>) -> Vec<Block> {
    let all = findings(section);
    let without_advice =
        all.iter().take(MAX_FINDINGS).map(|finding| Finding { advice: String::new(), ..finding.clone() });
    let (warnings, notes): (Vec<Finding>, Vec<Finding>) =
        without_advice.partition(|finding| finding.severity == Severity::Warning);
    let mut blocks = verdicts(section);
    blocks.push(Block::Findings(warnings));
    if !notes.is_empty() {
        let caption = format!("{} on these results", counted(notes.len() as u64, "note"));
        blocks.push(Block::Folded(caption, vec![Block::Findings(notes)]));
    }
    blocks.extend(words::left_out(MAX_FINDINGS, all.len(), "findings").map(Block::Text));
    blocks
}

/// Warnings first.
pub(super) fn findings(section: &Section<'_>) -> Vec<Finding> {
    let mut all = Vec::new();
    for named in &section.curves {
        let subject = owner(section, named);
        let with_subject = |finding: &Finding| Finding {
            message: format!("{subject}{}", finding.message),
            ..finding.clone()
        };
        all.extend(named.curve.joined.findings.iter().map(with_subject));
    }
    all.sort_by_key(|finding| Reverse(finding.severity));
    all
}

/// Keeps the tables of a huge sweep small.
pub(super) struct RowBudget {
    limit: usize,
    offered: usize,
}

impl RowBudget {
    pub fn new(limit: usize) -> Self {
        Self { limit, offered: 0 }
    }

    /// Absent if no row is left for it.
    pub fn take(&mut self, mut grid: Grid) -> Option<Block> {
        let room = self.limit.saturating_sub(self.offered);
        self.offered += grid.rows.len();
        grid.rows.truncate(room);
        (!grid.rows.is_empty()).then_some(Block::Grid(grid))
    }

    pub fn left_out(&self) -> Option<Block> {
        words::left_out(self.limit, self.offered, "rows").map(Block::Text)
    }
}
