//! The page of `compare` and `matrix`: the answer, a line for each configuration in each chart, and the tables.

use maud::{Markup, html};

use super::chart::{
    self, AxisSpec, Chart, ChartLine, DataPoint, LegendEntry, Marker, Pen, Scale, ThemeColour, gallery,
    legend,
};
use super::left_out;
use super::{blocks, document, top};
use crate::compare::ranking::{RankedPoint, Ranking, SlosMet, Standing, WorkloadRanking};
use crate::render::comparison::wording;
use crate::render::document::Block;
use crate::render::words::{self, amount};

/// More lines cannot be told apart.
const MAX_CHARTED: usize = 8;
const PARETO_FRONT: &str = "Pareto front";

/// What stands above the charts.
pub(in crate::render) struct PageOpening {
    pub title: String,
    pub facts: Vec<(String, String)>,
    pub caveats: Vec<String>,
    pub notes: Vec<Block>,
    pub answer: Vec<Block>,
}

pub(in crate::render) fn comparison_page(
    opening: &PageOpening,
    ranking: Option<&Ranking>,
    details: &[Block],
) -> String {
    let PageOpening { title, facts, caveats, notes, answer } = opening;
    let title = words::passage(title);
    let body = html! {
        (chart::markers())
        main {
            header { (top::title(&title, facts, caveats, notes)) (blocks::lay_out(answer)) }
            @if let Some(ranking) = ranking { @for one in ranking.workloads() { (charts(ranking, one)) } }
            div #details { h2 { "Details" } (blocks::lay_out(details)) }
        }
    };
    document::document(&title, body)
}

fn charts(ranking: &Ranking, one: &WorkloadRanking) -> Markup {
    let mut standings = one.best_first(ranking.objective);
    standings.retain(|standing| !standing.points.is_empty());
    let measured = standings.len();
    standings.truncate(MAX_CHARTED);
    let charts = [
        pareto_chart(&standings, one),
        by_load(&standings, "Output throughput", AxisSpec::new("tokens/s", Scale::Linear), |point| {
            point.output_tokens_per_s
        }),
        by_load(&standings, "Throughput", AxisSpec::new("inputs/s", Scale::Linear), |point| {
            point.inputs_per_s
        }),
        by_load(&standings, "End-to-end latency", AxisSpec::new("p95, ms", Scale::Wide), |point| {
            point.e2e_p95_ms
        }),
        by_load(&standings, "Time to first token", AxisSpec::new("p95, ms", Scale::Wide), |point| {
            point.ttft_p95_ms
        }),
        by_load(&standings, "Time per output token", AxisSpec::new("p50, ms", Scale::Wide), |point| {
            point.tpot_p50_ms
        }),
        acceptance_chart(&standings),
    ];
    let (Some(workload), Some(gallery)) = (one.workload, gallery(charts)) else { return html! {} };
    let mut entries: Vec<LegendEntry> = standings
        .iter()
        .enumerate()
        .map(|(index, standing)| LegendEntry::marked(&words::name(&standing.name), Pen::nth(index)))
        .collect();
    if !workload.is_pooling() {
        entries.push(LegendEntry::line(PARETO_FRONT, front_pen()));
    }
    if standings.iter().flat_map(|standing| &standing.points).any(is_flagged) {
        let name = "missed an SLO, or failed more than others".to_owned();
        entries.push(LegendEntry { name, pen: Pen::themed(ThemeColour::Muted), marker: Marker::Hollow });
    }
    html! {
        section {
            h2 { (wording::workload(workload)) }
            (legend(entries))
            (gallery)
            (left_out(MAX_CHARTED, measured, "configurations"))
        }
    }
}

fn is_flagged(point: &RankedPoint) -> bool {
    point.slos_met != SlosMet::Always || point.more_failures.is_some()
}

fn front_pen() -> Pen {
    Pen::themed(ThemeColour::Muted).dashed()
}

/// `position` gives a point's place, and the text for its tooltip.
fn lines(
    standings: &[&Standing],
    position: impl Fn(&RankedPoint) -> Option<(f64, f64, String)>,
) -> Vec<ChartLine> {
    let line = |(index, standing): (usize, &&Standing)| {
        let name = words::name(&standing.name);
        let data_point = |point: &RankedPoint| {
            let (x, y, text) = position(point)?;
            let marker = if is_flagged(point) { Marker::Hollow } else { Marker::Solid };
            Some(DataPoint {
                x,
                y,
                marker,
                tooltip: Some(format!("{}: {text}", wording::load(point.key.load))),
                label: None,
            })
        };
        ChartLine { name, pen: Pen::nth(index), data: standing.points.iter().map(data_point).collect() }
    };
    standings.iter().enumerate().map(line).collect()
}

fn pareto_chart(standings: &[&Standing], one: &WorkloadRanking) -> Chart {
    let speeds = |point: &RankedPoint| point.tokens_per_s_per_user.zip(point.output_tokens_per_s);
    let on_front =
        one.configurations.iter().flat_map(|standing| &standing.points).filter(|point| point.on_pareto_front);
    let mut front: Vec<(f64, f64)> = on_front.filter_map(speeds).collect();
    front.sort_by(|a, b| a.0.total_cmp(&b.0));
    let data = front.into_iter().map(|(x, y)| Some(DataPoint { x, y, ..DataPoint::default() })).collect();
    let mut all = lines(standings, |point| {
        let (per_user, total) = speeds(point)?;
        Some((per_user, total, format!("{} tokens/s per user, {} in all", amount(per_user), amount(total))))
    });
    all.push(ChartLine { name: PARETO_FRONT.to_owned(), pen: front_pen(), data });
    let x = AxisSpec::new("Tokens/s per user", Scale::Linear);
    Chart::new("Total throughput against speed per user", x, AxisSpec::new("tokens/s", Scale::Linear), all)
}

fn by_load(
    standings: &[&Standing],
    title: &str,
    y: AxisSpec,
    value: fn(&RankedPoint) -> Option<f64>,
) -> Chart {
    let kind =
        standings.iter().flat_map(|standing| &standing.points).next().map(|point| point.key.load_kind());
    let lines = lines(standings, |point| {
        let is_unlimited = point.key.load.concurrency.is_none() && !point.key.load.load().is_open();
        // Loads of another kind cannot share the axis.
        let value = value(point).filter(|_| Some(point.key.load_kind()) == kind && !is_unlimited)?;
        Some((point.key.load.load().value(), value, format!("{} ({})", amount(value), y.title)))
    });
    Chart::new(title, AxisSpec::new(super::by_load::load_title(kind), Scale::Log2), y, lines)
}

/// Each at its best load, or else at its lowest.
fn acceptance_chart(standings: &[&Standing]) -> Chart {
    let mut lines = Vec::new();
    for (index, standing) in standings.iter().enumerate() {
        let Some(point) = standing.best_point().or(standing.points.first()) else { continue };
        let data_point = |(share, position): (&f64, u32)| {
            let tooltip = format!(
                "position {position} at {}: {}%",
                wording::load(point.key.load),
                amount(100.0 * share)
            );
            Some(DataPoint {
                x: position.into(),
                y: 100.0 * share,
                marker: Marker::Solid,
                tooltip: Some(tooltip),
                label: None,
            })
        };
        let data = point.acceptance_by_position.iter().zip(1..).map(data_point).collect();
        lines.push(ChartLine { name: words::name(&standing.name), pen: Pen::nth(index), data });
    }
    Chart::new(
        "Acceptance by position",
        AxisSpec::new("Draft position", Scale::Count),
        AxisSpec::new("% of steps, at the best load", Scale::Percent),
        lines,
    )
}
