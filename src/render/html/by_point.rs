//! Charts with a line for each point, in groups small enough to read.

use maud::Markup;

use super::chart::{Key, Line, Mark, Pen, RAMP_STEPS, legend};
use super::series::{MAX_CHARTED, Point, Series};

const MAX_GROUPS: usize = 6;

pub(super) struct Group<'a> {
    pub title: Option<&'a str>,
    /// Absent if its points are of several series.
    pub workload: Option<&'a str>,
    members: Vec<Member<'a>>,
}

struct Member<'a> {
    point: &'a Point<'a>,
    series: &'a str,
    /// Its name in the legend.
    key: String,
    pen: Pen,
}

/// One group of all, if each series is a single point; else one for each series.
pub(super) fn groups<'a>(all: &[&'a Series<'a>], has_title: bool) -> Vec<Group<'a>> {
    if all.iter().all(|series| series.points.len() == 1) {
        let member = |series: &&'a Series<'a>| {
            let point = &series.points[0];
            Member {
                point,
                series: &series.name,
                key: format!("{}, {}", series.name, point.name),
                pen: series.pen.clone(),
            }
        };
        return vec![Group {
            title: None,
            workload: None,
            members: all.iter().take(MAX_CHARTED).map(member).collect(),
        }];
    }
    let group = |series: &&'a Series<'a>| {
        let points = series.sample(RAMP_STEPS);
        let member = |(index, point): (usize, &&'a Point<'a>)| Member {
            point,
            series: &series.name,
            key: point.name.clone(),
            pen: Pen::ranked(index, points.len()),
        };
        Group {
            title: has_title.then_some(&series.name),
            workload: Some(&series.workload),
            members: points.iter().enumerate().map(member).collect(),
        }
    };
    all.iter().take(MAX_GROUPS).map(group).collect()
}

impl<'a> Group<'a> {
    pub fn points(&self) -> impl Iterator<Item = &'a Point<'a>> {
        self.members.iter().map(|member| member.point)
    }

    pub fn lines(&self, marks: impl Fn(&Point<'_>) -> Vec<Option<Mark>>) -> Vec<Line> {
        let line = |member: &Member<'_>| Line {
            name: member.series.to_owned(),
            pen: member.pen.clone(),
            marks: marks(member.point),
        };
        self.members.iter().map(line).collect()
    }

    /// Of the points that `is_drawn`.
    pub fn legend(&self, is_drawn: impl Fn(&Point<'_>) -> bool) -> Markup {
        let key = |member: &Member<'_>| {
            let warned = (!member.point.warnings.is_empty()).then_some(" ⚠");
            let sign = if member.point.is_finished() { warned.unwrap_or_default() } else { ", unfinished" };
            Key::marked(&format!("{}{sign}", member.key), member.pen.clone())
        };
        legend(self.members.iter().filter(|member| is_drawn(member.point)).map(key))
    }
}
