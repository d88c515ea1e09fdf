//! Acceptance of drafted tokens, by load and by position in the draft.

use maud::{Markup, html};

use super::by_load::Sweep;
use super::by_point::{Group, groups};
use super::chart::{Chart, Mark, Scale, gallery};
use super::series::{Point, Series};
use super::words::{amount, left_out};

const MOST_POSITIONS: usize = 16;

pub(super) fn section(all: &[Series<'_>]) -> Option<Markup> {
    let parts = [by_load(all), by_position(all)];
    parts.iter().any(Option::is_some).then(|| html! { @for part in parts.into_iter().flatten() { (part) } })
}

fn by_load(all: &[Series<'_>]) -> Option<Markup> {
    let sweep = Sweep::of(all)?.only(|point| point.figures.spec_decode.is_some());
    let rate = sweep.chart("Acceptance rate", ("of drafted tokens", Scale::Percent), |point| {
        let percent = 100.0 * point.figures.spec_decode.as_ref()?.acceptance_rate?;
        Some((percent, format!("{}% accepted", amount(percent))))
    });
    let length = sweep.chart("Acceptance length", ("tokens a step", Scale::Linear), |point| {
        let length = point.figures.spec_decode.as_ref()?.acceptance_length?;
        Some((length, format!("{} tokens a step", amount(length))))
    });
    let charts = gallery([rate, length])?;
    Some(html! { (sweep.legend([])) (charts) })
}

fn positions<'a>(point: &Point<'a>) -> &'a [f64] {
    point.figures.spec_decode.as_ref().and_then(|spec| spec.per_position.as_deref()).unwrap_or_default()
}

fn by_position(all: &[Series<'_>]) -> Option<Markup> {
    let drafts = |series: &&Series<'_>| series.points.iter().any(|point| !positions(point).is_empty());
    let drafting: Vec<&Series<'_>> = all.iter().filter(drafts).collect();
    let groups = groups(&drafting, all.len() > 1);
    let points = || groups.iter().flat_map(Group::points);
    let longest = points().map(|point| positions(point).len()).max()?;
    let names: Vec<String> = (1..=longest.min(MOST_POSITIONS)).map(|position| position.to_string()).collect();
    let chart = |group: &Group<'_>| {
        let x = ("Position in the draft", Scale::Slots(names.clone()));
        Chart::new("Acceptance by position", ("of all steps", Scale::Percent), x, group.lines(marks)).draw()
    };
    Some(html! {
        .gallery { @for group in &groups { @if let Some(chart) = chart(group) { div { (group.heading()) (chart) } } } }
        (left_out(points().count(), drafting.iter().map(|series| series.points.len()).sum(), "points"))
        (left_out(MOST_POSITIONS, longest, "positions"))
    })
}

fn marks(point: &Point<'_>) -> Vec<Option<Mark>> {
    let mark = |(index, share): (usize, &f64)| {
        let y = 100.0 * share;
        let tip = point.tip(&format!("position {}: {}%", index + 1, amount(y)));
        Some(Mark { x: index as f64 + 0.5, y, marker: point.marker(), tip: Some(tip), label: None })
    };
    positions(point).iter().take(MOST_POSITIONS).enumerate().map(mark).collect()
}
