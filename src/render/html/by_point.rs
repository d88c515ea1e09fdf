//! Charts with a line for each point, in groups small enough to read.

use maud::Markup;

use super::chart::{ChartLine, DataPoint, LegendEntry, Pen, RAMP_STEPS, legend};
use super::series::MAX_CHARTED;
use crate::render::campaign::{SeriesPoint, WorkloadSeries};

const MAX_GROUPS: usize = 6;

/// The points that share a chart.
pub(super) struct PointGroup<'a> {
    pub title: Option<&'a str>,
    /// Absent if its points are of several series.
    pub workload: Option<&'a str>,
    members: Vec<GroupMember<'a>>,
}

struct GroupMember<'a> {
    point: &'a SeriesPoint<'a>,
    series_name: &'a str,
    legend_name: String,
    pen: Pen,
}

/// One group of all, if each series is a single point; else one for each series.
pub(super) fn groups<'a>(all: &[&'a WorkloadSeries<'a>], has_titles: bool) -> Vec<PointGroup<'a>> {
    if all.iter().all(|series| series.points.len() == 1) {
        return vec![PointGroup::of_single_points(all)];
    }
    all.iter().take(MAX_GROUPS).map(|series| PointGroup::of_series(series, has_titles)).collect()
}

impl<'a> PointGroup<'a> {
    fn of_single_points(all: &[&'a WorkloadSeries<'a>]) -> Self {
        let member = |series: &&'a WorkloadSeries<'a>| {
            let point = &series.points[0];
            GroupMember {
                point,
                series_name: &series.name,
                legend_name: format!("{}, {}", series.name, point.name),
                pen: series.pen(),
            }
        };
        Self { title: None, workload: None, members: all.iter().take(MAX_CHARTED).map(member).collect() }
    }

    fn of_series(series: &'a WorkloadSeries<'a>, has_title: bool) -> Self {
        let points = series.downsample(RAMP_STEPS);
        let member = |(index, point): (usize, &&'a SeriesPoint<'a>)| GroupMember {
            point,
            series_name: &series.name,
            legend_name: point.name.clone(),
            pen: Pen::ranked(index, points.len()),
        };
        Self {
            title: has_title.then_some(&series.name),
            workload: Some(&series.workload),
            members: points.iter().enumerate().map(member).collect(),
        }
    }

    pub fn points(&self) -> impl Iterator<Item = &'a SeriesPoint<'a>> {
        self.members.iter().map(|member| member.point)
    }

    pub fn lines(&self, data_of: impl Fn(&SeriesPoint<'_>) -> Vec<Option<DataPoint>>) -> Vec<ChartLine> {
        let line = |member: &GroupMember<'_>| ChartLine {
            name: member.series_name.to_owned(),
            pen: member.pen.clone(),
            data: data_of(member.point),
        };
        self.members.iter().map(line).collect()
    }

    pub fn legend(&self, is_drawn: impl Fn(&SeriesPoint<'_>) -> bool) -> Markup {
        legend(self.members.iter().filter(|member| is_drawn(member.point)).map(GroupMember::legend_entry))
    }
}

impl GroupMember<'_> {
    fn legend_entry(&self) -> LegendEntry {
        let flag = if !self.point.is_finished() {
            ", unfinished"
        } else if !self.point.warnings.is_empty() {
            " ⚠"
        } else {
            ""
        };
        LegendEntry::marked(&format!("{}{flag}", self.legend_name), self.pen.clone())
    }
}
