//! Acceptance of drafted tokens, by load and by position in the draft.

use maud::{Markup, html};

use super::by_load::Sweep;
use super::by_point::{Group, groups};
use super::chart::{Chart, Mark, Scale, gallery};
use super::series::{Point, Series};
use super::words::{amount, left_out};

const MAX_POSITIONS: usize = 16;

pub(super) fn section(all: &[Series<'_>]) -> Option<Markup> {
    let (by_position, omissions) = by_position(all);
    let charts = gallery(by_load(all).into_iter().flatten().chain(by_position))?;
    Some(html! { (charts) (omissions) })
}

fn by_load(all: &[Series<'_>]) -> Option<[Chart; 2]> {
    let sweep = Sweep::of(all)?.only(|point| point.figures.spec_decode.is_some());
    let rate = sweep.chart("Acceptance rate", ("of drafted tokens", Scale::Percent), |point| {
        let percent = 100.0 * point.figures.spec_decode.as_ref()?.acceptance_rate?;
        Some((percent, format!("{}% accepted", amount(percent))))
    });
    let length = sweep.chart("Acceptance length", ("tokens a step", Scale::Linear), |point| {
        let length = point.figures.spec_decode.as_ref()?.acceptance_length?;
        Some((length, format!("{} tokens a step", amount(length))))
    });
    Some([rate, length].map(|chart| Chart { legend: Some(sweep.legend([])), ..chart }))
}

fn positions<'a>(point: &Point<'a>) -> &'a [f64] {
    point.figures.spec_decode.as_ref().and_then(|spec| spec.per_position.as_deref()).unwrap_or_default()
}

/// The charts, and the words on what they leave out.
fn by_position(all: &[Series<'_>]) -> (Vec<Chart>, Markup) {
    let drafts = |series: &&Series<'_>| series.points.iter().any(|point| !positions(point).is_empty());
    let drafting: Vec<&Series<'_>> = all.iter().filter(drafts).collect();
    let groups = groups(&drafting, all.len() > 1);
    let points = || groups.iter().flat_map(Group::points);
    let longest = points().map(|point| positions(point).len()).max().unwrap_or(0);
    let names: Vec<String> = (1..=longest.min(MAX_POSITIONS)).map(|position| position.to_string()).collect();
    let chart = |group: &Group<'_>| {
        let x = ("Position in the draft", Scale::Slots(names.clone()));
        let unit =
            group.title.map_or_else(|| "of all steps".to_owned(), |title| format!("of all steps; {title}"));
        let chart = Chart::new("Acceptance by position", (&unit, Scale::Percent), x, group.lines(marks));
        Chart { legend: Some(group.legend(|point| !positions(point).is_empty())), ..chart }
    };
    let all_points = drafting.iter().map(|series| series.points.len()).sum();
    let omissions = html! {
        (left_out(points().count(), all_points, "points by position"))
        (left_out(MAX_POSITIONS, longest, "positions"))
    };
    (groups.iter().map(chart).collect(), omissions)
}

fn marks(point: &Point<'_>) -> Vec<Option<Mark>> {
    let mark = |(index, share): (usize, &f64)| {
        let y = 100.0 * share;
        let tip = point.tip(&format!("position {}: {}%", index + 1, amount(y)));
        Some(Mark { x: index as f64 + 0.5, y, marker: point.marker(), tip: Some(tip), label: None })
    };
    positions(point).iter().take(MAX_POSITIONS).enumerate().map(mark).collect()
}
