//! A section for each of the figures that only some workloads have.

use maud::{Markup, html};

use super::by_load::Sweep;
use super::by_point::groups;
use super::chart::{Chart, Key, Line, Mark, Marker, Pen, Scale, gallery, legend};
use super::series::{MAX_CHARTED, Point, Series};
use super::tables::table;
use super::words::{self, amount, time};
use crate::analysis::{Accuracy, Curve, Distribution, PointSummary, Turn};
use crate::render::grid::{Grid, Width};
use crate::render::{pp_tg, workload_grids};

const MAX_ROWS: usize = 400;
const MAX_NAMED_TURNS: u32 = 12;

fn titled(mut grid: Grid, owner: Option<&str>) -> Markup {
    let all = grid.rows.len();
    grid.rows.truncate(MAX_ROWS);
    html! {
        h4 { @if let Some(owner) = owner { (words::name(owner)) ": " } (words::passage(&grid.title)) }
        .tables { div { (table(&grid)) } }
        (words::left_out(MAX_ROWS, all, "rows"))
    }
}

/// The charts, and under them each series' grid.
fn section(
    all: &[Series<'_>],
    charts: Option<Markup>,
    grid: fn(&[&PointSummary], bool) -> Option<Grid>,
) -> Option<Markup> {
    let of_series = |series: &Series<'_>| {
        let points: Vec<&PointSummary> = series.points.iter().map(|point| point.figures).collect();
        Some(titled(
            grid(&points, points.iter().any(|point| point.repeat > 1))?,
            (all.len() > 1).then_some(&series.name),
        ))
    };
    let grids: Vec<Markup> = all.iter().take(MAX_CHARTED).filter_map(of_series).collect();
    (!grids.is_empty())
        .then(|| html! { @if let Some(charts) = charts { (charts) } @for grid in grids { (grid) } })
}

fn by_load<const N: usize>(all: &[Series<'_>], charts: impl Fn(&Sweep<'_>) -> [Chart; N]) -> Option<Markup> {
    let sweep = Sweep::of(all)?;
    let drawn = gallery(charts(&sweep))?;
    Some(html! { (sweep.legend([])) (drawn) })
}

pub(super) fn replicas(all: &[Series<'_>]) -> Option<Markup> {
    section(all, None, workload_grids::replicas)
}

pub(super) fn shards(all: &[Series<'_>]) -> Option<Markup> {
    section(all, None, workload_grids::shards)
}

pub(super) fn open_loop(all: &[Series<'_>]) -> Option<Markup> {
    let p95 = |sweep: &Sweep<'_>, title: &str, of: fn(&Point<'_>) -> Option<Distribution>| {
        sweep.chart(title, ("p95, ms", Scale::Wide), |point| {
            of(point).map(|of| (of.p95, format!("p50 {} · p95 {}", time(of.p50), time(of.p95))))
        })
    };
    let charts = by_load(all, |sweep| {
        [
            p95(sweep, "Wait before sending", |point| point.figures.open_loop.as_ref()?.wait_ms),
            p95(sweep, "TTFT from the schedule", |point| {
                point.figures.open_loop.as_ref()?.from_schedule.ttft_ms
            }),
            p95(sweep, "E2E from the schedule", |point| {
                point.figures.open_loop.as_ref()?.from_schedule.e2e_ms
            }),
        ]
    });
    section(all, charts, workload_grids::open_loop)
}

pub(super) fn sharing(all: &[Series<'_>]) -> Option<Markup> {
    let charts = by_load(all, |sweep| {
        [
            sweep.chart("Cache hits", ("of prompt tokens", Scale::Percent), |point| {
                let sharing = point.figures.prefix_sharing.as_ref()?;
                let percent = 100.0 * sharing.hit_rate?;
                Some((
                    percent,
                    format!(
                        "{}%, of {}% intended",
                        amount(percent),
                        amount(100.0 * sharing.intended_hit_rate)
                    ),
                ))
            }),
            sweep.chart("Intended cache hits", ("of prompt tokens", Scale::Percent), |point| {
                let percent = 100.0 * point.figures.prefix_sharing.as_ref()?.intended_hit_rate;
                Some((percent, format!("{}%", amount(percent))))
            }),
        ]
    });
    section(all, charts, workload_grids::sharing)
}

fn right_answers(sweep: &Sweep<'_>) -> Chart {
    let of = |name: &str, percent: fn(&Accuracy) -> Option<f64>| {
        sweep.chart("Right answers", ("of those marked", Scale::Percent), |point| {
            let percent = percent(point.figures.accuracy.as_ref()?)?;
            Some((percent, format!("{name}: {percent:.1}%")))
        })
    };
    let score = of("right", |accuracy| accuracy.marks.percent);
    let lows = of("lower end of the interval", |accuracy| Some(accuracy.interval?[0])).lines;
    let highs = of("upper end of the interval", |accuracy| Some(accuracy.interval?[1])).lines;
    let thresholds = of("least score that passes", |accuracy| Some(accuracy.test?.threshold)).lines;

    let has_threshold = thresholds.iter().flat_map(|line| &line.marks).any(Option::is_some);
    let keys = [
        Some(Key::line("95% interval", Pen::named("muted").dashed())),
        has_threshold.then(|| Key::line("least score that passes", Pen::named("bad").dashed())),
    ];
    let thresholds = thresholds.into_iter().map(|line| Line { pen: Pen::named("bad"), ..line });
    let around = lows.into_iter().chain(highs).chain(thresholds).map(Line::secondary);
    Chart {
        lines: around.chain(score.lines).collect(),
        legend: Some(legend(keys.into_iter().flatten())),
        ..score
    }
}

pub(super) fn accuracy(all: &[Series<'_>]) -> Option<Markup> {
    let charts = by_load(all, |sweep| [right_answers(sweep)]);
    let (scores, categories) =
        (section(all, charts, workload_grids::accuracy)?, section(all, None, workload_grids::by_category));
    Some(html! { (scores) @if let Some(categories) = categories { (categories) } })
}

pub(super) fn turns(all: &[Series<'_>]) -> Option<Markup> {
    let talking: Vec<&Series<'_>> = all
        .iter()
        .filter(|series| series.points.iter().any(|point| !point.figures.turns.is_empty()))
        .collect();
    type Of = fn(&Turn) -> Option<f64>;
    let figures: [(&str, &str, Of); 2] = [
        ("TTFT by turn", "p50, ms", |turn| Some(turn.latencies.ttft_ms?.p50)),
        ("Prompt by turn", "tokens", |turn| turn.mean_input_tokens),
    ];
    let turns = talking.iter().flat_map(|series| &series.points).flat_map(|point| &point.figures.turns);
    let (scale, to_middle) = match turns.map(|turn| turn.turn).max()? {
        last @ ..=MAX_NAMED_TURNS => (Scale::Slots((1..=last).map(|turn| turn.to_string()).collect()), -0.5),
        _ => (Scale::Count, 0.0),
    };
    let charts = groups(&talking, all.len() > 1).into_iter().flat_map(|group| {
        figures.map(|(title, unit, of)| {
            let lines = group.lines(|point| {
                let mark = |turn: &Turn| {
                    let (y, marker) = (of(turn)?, point.marker());
                    Some(Mark {
                        x: f64::from(turn.turn) + to_middle,
                        y,
                        marker,
                        tip: Some(point.tip(&format!("turn {}: {} ({unit})", turn.turn, amount(y)))),
                        label: None,
                    })
                };
                point.figures.turns.iter().map(mark).collect()
            });
            let title = group.title.map_or(title.to_owned(), |owner| format!("{title}, {owner}"));
            Chart {
                legend: Some(group.legend(|_| true)),
                ..Chart::new(&title, (unit, Scale::Linear), ("Turn", scale.clone()), lines)
            }
        })
    });
    section(all, gallery(charts), workload_grids::turns)
}

pub(super) fn depth(curves: &[Curve]) -> Option<Markup> {
    let grids = curves.iter().take(MAX_CHARTED).filter_map(|curve| {
        Some(titled(
            pp_tg::grid(&curve.joined, Width::Wide)?,
            (curves.len() > 1).then_some(&curve.joined.run.label),
        ))
    });
    let grids: Vec<Markup> = grids.collect();
    let charts = [("Prefill speed", pp_tg::PREFILL), ("Generation speed", pp_tg::GENERATION)].map(
        |(title, figure)| {
            let lines = by_depth(curves, figure);
            let legend = Some(legend(lines.iter().map(|line| Key::marked(&line.name, line.pen.clone()))));
            Chart {
                legend,
                ..Chart::new(
                    title,
                    ("tokens/s", Scale::Linear),
                    ("Context depth, tokens", Scale::Linear),
                    lines,
                )
            }
        },
    );
    (!grids.is_empty())
        .then(|| html! { @if let Some(charts) = gallery(charts) { (charts) } @for grid in grids { (grid) } })
}

/// A line of means over the repeats for each label, pair of lengths and load that has several depths.
fn by_depth(curves: &[Curve], figure: fn(&PointSummary) -> Option<f64>) -> Vec<Line> {
    let mut lines: Vec<Line> = Vec::new();
    for curve in curves {
        let mut groups = pp_tg::repeats(&curve.joined);
        groups.sort_by_key(|group| group[0].workload.depth);
        for group in groups {
            let (asked, label) = (group[0].workload, words::name(&curve.joined.run.label));
            let name = format!(
                "{label}, pp{} tg{}, {}",
                asked.input_tokens.unwrap_or(0),
                asked.max_tokens.unwrap_or(0),
                group[0].load()
            );
            let depth = asked.depth.unwrap_or(0);
            let mark = Distribution::of(group.iter().filter_map(|point| figure(point))).map(|all| Mark {
                x: depth.into(),
                y: all.mean,
                marker: Marker::Solid,
                tip: Some(format!("depth {depth}\n{} ± {} tokens/s", amount(all.mean), amount(all.std))),
                label: None,
            });
            match lines.iter().position(|line| line.name == name) {
                Some(place) => lines[place].marks.push(mark),
                None => lines.push(Line { name, pen: Pen::nth(lines.len()), marks: vec![mark] }),
            }
        }
    }
    lines.into_iter().filter(|line| line.marks.len() > 1).take(MAX_CHARTED).collect()
}
