//! Acceptance of drafted tokens, by load and by position in the draft.

use maud::{Markup, html};

use super::by_load::LoadCharts;
use super::by_point::{PointGroup, groups};
use super::chart::{AxisSpec, Chart, DataPoint, Scale, gallery};
use super::left_out;
use crate::model::metric::Metric;
use crate::render::campaign::{SeriesPoint, WorkloadSeries};
use crate::render::words::{self, amount};

const MAX_POSITIONS: usize = 16;

pub(super) fn section(all: &[WorkloadSeries<'_>]) -> Option<Markup> {
    let with_positions: Vec<&WorkloadSeries<'_>> =
        all.iter().filter(|series| series.points.iter().any(has_positions)).collect();
    let groups = groups(&with_positions, all.len() > 1);
    let shown_points = || groups.iter().flat_map(PointGroup::points);
    let positions = shown_points().map(|point| rates_by_position(point).len()).max().unwrap_or(0);

    let mut charts = by_load(all);
    charts.extend(groups.iter().map(|group| by_position(group, positions.min(MAX_POSITIONS))));
    let charts = gallery(charts)?;
    let all_points = with_positions.iter().map(|series| series.points.len()).sum();
    Some(html! {
        (charts)
        (left_out(shown_points().count(), all_points, "points by position"))
        (left_out(MAX_POSITIONS, positions, "positions"))
    })
}

fn by_load(all: &[WorkloadSeries<'_>]) -> Vec<Chart> {
    let Some(mut by_load) = LoadCharts::of(all) else { return Vec::new() };
    by_load.retain_series(|point| point.summary.spec_decode.is_some());

    let y = AxisSpec::new("of drafted tokens", Scale::Percent);
    let rate = by_load.metric_chart("Acceptance rate", Metric::AcceptanceRate, y, "% accepted");

    let unit = words::unit(Metric::AcceptanceLength);
    let y = AxisSpec::new(unit, Scale::Linear);
    let length = by_load.metric_chart("Acceptance length", Metric::AcceptanceLength, y, &format!(" {unit}"));

    vec![rate.with_legend(by_load.legend(None)), length.with_legend(by_load.legend(None))]
}

fn rates_by_position<'a>(point: &SeriesPoint<'a>) -> &'a [f64] {
    point.summary.spec_decode.as_ref().and_then(|spec| spec.per_position.as_deref()).unwrap_or_default()
}

fn has_positions(point: &SeriesPoint<'_>) -> bool {
    !rates_by_position(point).is_empty()
}

fn by_position(group: &PointGroup<'_>, positions: usize) -> Chart {
    let names = (1..=positions).map(|position| position.to_string()).collect();
    let x = AxisSpec::new("Position in the draft", Scale::Slots(names));
    let y_title = match group.title {
        Some(title) => format!("of all steps; {title}"),
        None => "of all steps".to_owned(),
    };
    Chart::new(
        "Acceptance by position",
        x,
        AxisSpec::new(y_title, Scale::Percent),
        group.lines(position_data),
    )
    .with_legend(group.legend(has_positions))
}

fn position_data(point: &SeriesPoint<'_>) -> Vec<Option<DataPoint>> {
    let at_position = |(index, rate): (usize, &f64)| {
        let percent = 100.0 * rate;
        let text = format!("position {}: {}%", index + 1, amount(percent));
        Some(point.data_point(index as f64 + 0.5, percent, &text))
    };
    rates_by_position(point).iter().take(MAX_POSITIONS).enumerate().map(at_position).collect()
}
