//! Each point's latencies in full, as cumulative distribution functions.

use maud::{Markup, html};

use super::by_point::{PointGroup, groups};
use super::chart::{AxisSpec, Chart, DataPoint, Marker, Scale, gallery};
use super::left_out;
use super::series::MAIN_LATENCIES;
use crate::base::units;
use crate::model::metric::Latency;
use crate::render::campaign::{SeriesPoint, WorkloadSeries, count_points};
use crate::render::words::abbreviation;

/// A tooltip on each of the 101 percentiles would make the page several times as large.
const PERCENTILES_WITH_TOOLTIPS: [usize; 9] = [0, 10, 25, 50, 75, 90, 95, 99, 100];

pub(super) fn section(all: &[WorkloadSeries<'_>]) -> Option<Markup> {
    let groups = groups(&all.iter().collect::<Vec<_>>(), all.len() > 1);
    let charts_of = |group| gallery(MAIN_LATENCIES.map(|latency| chart(group, &groups, latency)));
    let drawn: Vec<_> = groups.iter().filter_map(|group| Some((group, charts_of(group)?))).collect();
    if drawn.is_empty() {
        return None;
    }
    Some(html! {
        p.hint {
            "Over the requests that succeeded. A steep curve is a consistent latency. "
            "The marker is the median, and is hollow if the point has a warning or is unfinished."
        }
        @for (group, charts) in drawn {
            @if let Some(title) = group.title { h3 { (title) } }
            (group.legend(|point| point.summary.latencies.e2e_ms.is_some()))
            (charts)
        }
        (left_out(groups.iter().flat_map(PointGroup::points).count(), count_points(all), "points"))
    })
}

fn chart(group: &PointGroup<'_>, all_groups: &[PointGroup<'_>], latency: Latency) -> Chart {
    // Groups of one workload share an axis, since they are there to be compared.
    let comparable = all_groups.iter().filter(|other| other.workload == group.workload);
    let shared_values =
        comparable.flat_map(PointGroup::points).flat_map(|point| percentiles_ms(point, latency));
    let name = abbreviation(latency);
    let x = AxisSpec::new(format!("{name}, ms"), Scale::Spread).covering(shared_values.copied().collect());
    let y = AxisSpec::new("requests at or below", Scale::Percent);
    Chart::new(&name, x, y, group.lines(|point| data(point, latency)))
}

/// The percentiles from 0 to 100, or nothing if they were not kept.
fn percentiles_ms<'a>(point: &SeriesPoint<'a>, latency: Latency) -> &'a [f64] {
    let Some(details) = point.details else { return &[] };
    match latency {
        Latency::Ttft => &details.ttft_ms,
        Latency::Tpot => &details.tpot_ms,
        Latency::E2e => &details.e2e_ms,
        Latency::Answer | Latency::Itl => &[],
    }
}

fn data(point: &SeriesPoint<'_>, latency: Latency) -> Vec<Option<DataPoint>> {
    let at_percentile = |(percent, &ms): (usize, &f64)| {
        let y = percent as f64;
        if !PERCENTILES_WITH_TOOLTIPS.contains(&percent) {
            return DataPoint { x: ms, y, ..DataPoint::default() };
        }
        let name = match percent {
            0 => "least".to_owned(),
            100 => "most".to_owned(),
            _ => format!("p{percent}"),
        };
        let marked = point.data_point(ms, y, &format!("{name} {}", units::latency(ms)));
        if percent == 50 { marked } else { DataPoint { marker: Marker::Quiet, ..marked } }
    };
    percentiles_ms(point, latency).iter().enumerate().map(at_percentile).map(Some).collect()
}
