//! Each point's latencies in full, as cumulative curves.

use maud::{Markup, html};

use super::by_point::{Group, groups};
use super::chart::{Chart, Mark, Marker, Scale, gallery};
use super::series::{Point, Series, count_points};
use super::words::{left_out, time};
use crate::analysis::Details;

type Latency = (&'static str, fn(&Details) -> &[f64]);

const LATENCIES: [Latency; 3] =
    [("TTFT", |of| &of.ttft_ms), ("TPOT", |of| &of.tpot_ms), ("E2E", |of| &of.e2e_ms)];
/// A tip on each of the 101 percentiles would make the page several times as large.
const WITH_TIPS: [usize; 9] = [0, 10, 25, 50, 75, 90, 95, 99, 100];

pub(super) fn section(all: &[Series<'_>]) -> Option<Markup> {
    let groups = groups(&all.iter().collect::<Vec<_>>(), all.len() > 1);

    let chart = |group: &Group<'_>, (name, of): Latency| {
        let lines =
            group.lines(|point| point.details.map(|details| marks(point, of(details))).unwrap_or_default());
        // Groups of one workload share an axis, since they are there to be compared.
        let alike = groups.iter().filter(|other| other.workload == group.workload).flat_map(Group::points);
        Chart {
            x_also: alike.filter_map(|point| point.details).flat_map(of).copied().collect(),
            ..Chart::new(
                name,
                ("requests at or below", Scale::Percent),
                (&format!("{name}, ms"), Scale::Spread),
                lines,
            )
        }
    };
    let charts = |group| gallery(LATENCIES.map(|latency| chart(group, latency)));
    let drawn: Vec<_> = groups.iter().filter_map(|group| Some((group, charts(group)?))).collect();
    (!drawn.is_empty()).then(|| {
        html! {
            p.hint {
                "Over the requests that succeeded. A steep curve is a consistent latency. "
                "The marker is the median, and is hollow if the point has a warning or is unfinished."
            }
            @for (group, charts) in drawn {
                @if let Some(title) = group.title { h3 { (title) } }
                (group.legend(|point| point.figures.latencies.e2e_ms.is_some()))
                (charts)
            }
            (left_out(groups.iter().flat_map(Group::points).count(), count_points(all), "points"))
        }
    })
}

fn marks(point: &Point<'_>, percentiles: &[f64]) -> Vec<Option<Mark>> {
    let mark = |(percent, &ms): (usize, &f64)| {
        let name = match percent {
            0 => "least".to_owned(),
            100 => "most".to_owned(),
            _ => format!("p{percent}"),
        };
        let tip = WITH_TIPS.contains(&percent).then(|| point.tip(&format!("{name} {}", time(ms))));
        let marker = if percent == 50 { point.marker() } else { Marker::Quiet };
        Some(Mark { x: ms, y: percent as f64, marker, tip, label: None })
    };
    percentiles.iter().enumerate().map(mark).collect()
}
