//! The charts of the metrics that only some workloads have.

use maud::{Markup, html};

use super::by_load::LoadCharts;
use super::by_point::{PointGroup, groups};
use super::chart::{
    AxisSpec, Chart, ChartLine, DataPoint, LegendEntry, Marker, Pen, Scale, ThemeColour, gallery, legend,
};
use super::series::MAX_CHARTED;
use crate::analysis::{Accuracy, ContextRange, Distribution, PointSummary, Turn};
use crate::base::units;
use crate::model::metric::{Latency, Metric};
use crate::render::campaign::{NamedCurve, Section, SeriesPoint, WorkloadSeries};
use crate::render::pp_tg;
use crate::render::words::{self, abbreviation, amount};

/// With more turns, the axis has round ticks instead of one for each.
const MAX_NAMED_TURNS: u32 = 12;

fn gallery_by_load(
    all: &[WorkloadSeries<'_>],
    charts_of: fn(&LoadCharts<'_>) -> Vec<Chart>,
) -> Option<Markup> {
    let by_load = LoadCharts::of(all)?;
    let charts = gallery(charts_of(&by_load))?;
    Some(html! { (by_load.legend(None)) (charts) })
}

pub(super) fn open_loop(all: &[WorkloadSeries<'_>]) -> Option<Markup> {
    gallery_by_load(all, open_loop_charts)
}

fn open_loop_charts(by_load: &LoadCharts<'_>) -> Vec<Chart> {
    let mut charts =
        vec![p95_chart(by_load, "Wait before sending", |point| point.summary.open_loop.as_ref()?.wait_ms)];
    for latency in [Latency::Ttft, Latency::E2e] {
        charts.push(p95_chart(by_load, &format!("{} from the schedule", abbreviation(latency)), |point| {
            if point.summary.open_loop.is_some() { point.latency_from_schedule(latency) } else { None }
        }));
    }
    charts
}

fn p95_chart(
    by_load: &LoadCharts<'_>,
    title: &str,
    distribution_of: impl Fn(&SeriesPoint<'_>) -> Option<Distribution>,
) -> Chart {
    by_load.chart(title, AxisSpec::new("p95, ms", Scale::Wide), |point| {
        let Distribution { p50, p95, .. } = distribution_of(point)?;
        Some((p95, format!("p50 {} · p95 {}", units::latency(p50), units::latency(p95))))
    })
}

pub(super) fn validity(all: &[WorkloadSeries<'_>]) -> Option<Markup> {
    gallery_by_load(all, validity_charts)
}

fn validity_charts(by_load: &LoadCharts<'_>) -> Vec<Chart> {
    vec![by_load.chart("Valid calls and JSON", AxisSpec::new("of those checked", Scale::Percent), |point| {
        let counts = point.summary.structured?;
        Some((100.0 * counts.valid_share?, format!("{} of {}", counts.valid, counts.checked)))
    })]
}

pub(super) fn sharing(all: &[WorkloadSeries<'_>]) -> Option<Markup> {
    gallery_by_load(all, cache_hit_charts)
}

fn cache_hit_charts(by_load: &LoadCharts<'_>) -> Vec<Chart> {
    let y = AxisSpec::new("of prompt tokens", Scale::Percent);
    let measured = by_load.chart("Cache hits", y.clone(), |point| {
        let sharing = point.summary.prefix_sharing.as_ref()?;
        let percent = 100.0 * sharing.hit_rate?;
        let intended_percent = 100.0 * sharing.intended_hit_rate;
        Some((percent, format!("{}%, of {}% intended", amount(percent), amount(intended_percent))))
    });
    let intended = by_load.chart("Intended cache hits", y, |point| {
        let percent = 100.0 * point.summary.prefix_sharing.as_ref()?.intended_hit_rate;
        Some((percent, format!("{}%", amount(percent))))
    });
    vec![measured, intended]
}

pub(super) fn accuracy(all: &[WorkloadSeries<'_>]) -> Option<Markup> {
    gallery_by_load(all, |by_load| vec![accuracy_chart(by_load)])
}

fn accuracy_chart(by_load: &LoadCharts<'_>) -> Chart {
    let chart_of = |name: &str, percent_of: fn(&Accuracy) -> Option<f64>| {
        by_load.chart("Right answers", AxisSpec::new("of those graded", Scale::Percent), |point| {
            let percent = percent_of(point.summary.accuracy.as_ref()?)?;
            Some((percent, format!("{name}: {percent:.1}%")))
        })
    };
    let score = chart_of("right", |accuracy| accuracy.marks.percent);
    let lower_ends = chart_of("lower end of the interval", |accuracy| Some(accuracy.interval?[0])).lines;
    let upper_ends = chart_of("upper end of the interval", |accuracy| Some(accuracy.interval?[1])).lines;
    let thresholds = chart_of("least score that passes", |accuracy| Some(accuracy.test?.threshold)).lines;

    let threshold_pen = Pen::themed(ThemeColour::Bad);
    let mut entries = vec![LegendEntry::line("95% interval", Pen::themed(ThemeColour::Muted).dashed())];
    if thresholds.iter().any(|line| line.points().next().is_some()) {
        entries.push(LegendEntry::line("least score that passes", threshold_pen.clone().dashed()));
    }
    let thresholds = thresholds.into_iter().map(|line| ChartLine { pen: threshold_pen.clone(), ..line });
    let secondary = lower_ends.into_iter().chain(upper_ends).chain(thresholds).map(ChartLine::secondary);
    Chart { lines: secondary.chain(score.lines).collect(), ..score }.with_legend(legend(entries))
}

pub(super) fn turns(all: &[WorkloadSeries<'_>]) -> Option<Markup> {
    let with_turns: Vec<&WorkloadSeries<'_>> = all
        .iter()
        .filter(|series| series.points.iter().any(|point| !point.summary.turns.is_empty()))
        .collect();
    let turns = with_turns.iter().flat_map(|series| &series.points).flat_map(|point| &point.summary.turns);
    let last_turn = turns.map(|turn| turn.turn).max()?;
    let mut charts = Vec::new();
    for group in groups(&with_turns, all.len() > 1) {
        charts.push(ttft_by_context(&group));
        charts.push(by_turn(&group, last_turn, "TTFT by turn", "p50, ms", |turn| {
            Some(turn.latencies.ttft_ms?.p50)
        }));
        charts.push(by_turn(&group, last_turn, "Prompt by turn", "tokens", |turn| turn.mean_input_tokens));
    }
    gallery(charts)
}

fn ttft_by_context(group: &PointGroup<'_>) -> Chart {
    let lines = group.lines(|point| {
        let at_length = |range: &ContextRange| {
            let Distribution { p50, p95, .. } = range.latencies.ttft_ms?;
            let text = format!(
                "up to {} tokens: p50 {} · p95 {}",
                range.up_to_tokens,
                units::latency(p50),
                units::latency(p95)
            );
            Some(point.data_point(range.mean_input_tokens, p50, &text))
        };
        point.summary.sessions.iter().flat_map(|sessions| &sessions.by_context).map(at_length).collect()
    });
    let x = AxisSpec::new("Prompt, tokens", Scale::Linear);
    Chart::new(&title_in(group, "TTFT by context length"), x, AxisSpec::new("p50, ms", Scale::Linear), lines)
        .with_legend(group.legend(|_| true))
}

fn title_in(group: &PointGroup<'_>, title: &str) -> String {
    match group.title {
        Some(owner) => format!("{title}, {owner}"),
        None => title.to_owned(),
    }
}

fn by_turn(
    group: &PointGroup<'_>,
    last_turn: u32,
    title: &str,
    unit: &str,
    value_of: fn(&Turn) -> Option<f64>,
) -> Chart {
    let has_slots = last_turn <= MAX_NAMED_TURNS;
    let scale = if has_slots {
        Scale::Slots((1..=last_turn).map(|turn| turn.to_string()).collect())
    } else {
        Scale::Count
    };
    // Turn 1 lies in the middle of the slot from 0 to 1.
    let x_offset = if has_slots { -0.5 } else { 0.0 };
    let lines = group.lines(|point| {
        let at_turn = |turn: &Turn| {
            let value = value_of(turn)?;
            let text = format!("turn {}: {} ({unit})", turn.turn, amount(value));
            Some(point.data_point(f64::from(turn.turn) + x_offset, value, &text))
        };
        point.summary.turns.iter().map(at_turn).collect()
    });
    Chart::new(
        &title_in(group, title),
        AxisSpec::new("Turn", scale),
        AxisSpec::new(unit, Scale::Linear),
        lines,
    )
    .with_legend(group.legend(|_| true))
}

pub(super) fn depth(section: &Section<'_>) -> Option<Markup> {
    gallery([
        depth_chart(&section.curves, "Prefill speed", Metric::PrefillSpeed),
        depth_chart(&section.curves, "Generation speed", Metric::GenerationSpeed),
    ])
}

fn depth_chart(curves: &[NamedCurve<'_>], title: &str, metric: Metric) -> Chart {
    let lines = lines_by_depth(curves, metric);
    let legend = legend(lines.iter().map(|line| LegendEntry::marked(&line.name, line.pen.clone())));
    let x = AxisSpec::new("Context depth, tokens", Scale::Linear);
    Chart::new(title, x, AxisSpec::new(words::unit(metric), Scale::Linear), lines).with_legend(legend)
}

/// A line of means over the repeats for each label, pair of lengths and load that has several depths.
fn lines_by_depth(curves: &[NamedCurve<'_>], metric: Metric) -> Vec<ChartLine> {
    let mut lines: Vec<ChartLine> = Vec::new();
    for NamedCurve { curve, name: label, .. } in curves {
        let mut repeats_by_point = pp_tg::repeats(&curve.joined);
        repeats_by_point.sort_by_key(|repeats| repeats[0].workload.depth);
        for repeats in repeats_by_point {
            let workload = repeats[0].workload;
            let name = format!(
                "{label}, pp{} tg{}, {}",
                workload.input_tokens.unwrap_or(0),
                workload.max_tokens.unwrap_or(0),
                repeats[0].load()
            );
            let point = mean_at_depth(&repeats, metric);
            match lines.iter_mut().find(|line| line.name == name) {
                Some(line) => line.data.push(point),
                None => lines.push(ChartLine { name, pen: Pen::nth(lines.len()), data: vec![point] }),
            }
        }
    }
    lines.into_iter().filter(|line| line.data.len() > 1).take(MAX_CHARTED).collect()
}

fn mean_at_depth(repeats: &[&PointSummary], metric: Metric) -> Option<DataPoint> {
    let Distribution { mean, std, .. } =
        Distribution::of(repeats.iter().filter_map(|point| point.measurements().value(metric)))?;
    let depth = repeats[0].workload.depth.unwrap_or(0);
    let tooltip = format!("depth {depth}\n{} ± {} {}", amount(mean), amount(std), words::unit(metric));
    Some(DataPoint { x: depth.into(), y: mean, marker: Marker::Solid, tooltip: Some(tooltip), label: None })
}
