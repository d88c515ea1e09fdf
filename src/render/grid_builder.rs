//! Builds a grid a column at a time, and writes the numbers in its cells.

use super::grid::{Grid, GridColumn, label, load_heading};
use crate::analysis::{Latencies, PointSummary};
use crate::base::units::{ABSENT, number};
use crate::model::metric::{Latency, Statistic};

pub(super) const GIB: f64 = (1u64 << 30) as f64;

/// Each row shows one `T`. A column that is empty in every row is left out.
pub(super) struct GridBuilder<'a, T> {
    /// For each row; absent where its point did not measure such a thing.
    sources: Vec<Option<&'a T>>,
    grid: Grid,
}

impl<'a, T> GridBuilder<'a, T> {
    /// The first column has the rows' labels, under `heading`.
    pub fn new(title: &str, heading: &str, rows: impl IntoIterator<Item = (String, Option<&'a T>)>) -> Self {
        let (rows, sources) = rows.into_iter().map(|(label, source)| (vec![label], source)).unzip();
        Self { sources, grid: Grid::new(title.to_owned(), &[("", heading)], rows) }
    }

    /// With one row for each point.
    pub fn by_point(
        title: &str,
        points: &[&'a PointSummary],
        repeated: bool,
        source: fn(&PointSummary) -> Option<&T>,
    ) -> Self {
        let rows = points.iter().map(|&point| (label(point, repeated), source(point)));
        Self::new(title, load_heading(points), rows)
    }

    /// With one row for each part of each point.
    pub fn by_part(
        title: &str,
        points: &[&'a PointSummary],
        repeated: bool,
        parts: fn(&PointSummary) -> &[T],
    ) -> Self {
        let mut rows = Vec::new();
        for &point in points {
            rows.extend(parts(point).iter().map(|part| (label(point, repeated), Some(part))));
        }
        Self::new(title, load_heading(points), rows)
    }

    pub fn sources(&self) -> impl Iterator<Item = &'a T> + use<'_, 'a, T> {
        self.sources.iter().flatten().copied()
    }

    pub fn column(mut self, name: &'static str, detail: &str, cell: impl Fn(&T) -> Option<String>) -> Self {
        let cells: Vec<Option<String>> = self.sources.iter().map(|source| source.and_then(&cell)).collect();
        if cells.iter().all(Option::is_none) {
            return self;
        }
        self.grid.columns.push(GridColumn { name, detail: detail.to_owned() });
        for (row, cell) in self.grid.rows.iter_mut().zip(cells) {
            row.push(cell.unwrap_or_else(|| ABSENT.to_owned()));
        }
        self
    }

    pub fn latency_columns(mut self, columns: &[LatencyColumn], latencies: fn(&T) -> &Latencies) -> Self {
        for column in columns {
            self = self
                .column(column.latency.title(), &column.detail(), |row| amount(column.value(latencies(row))));
        }
        self
    }

    /// For a grid that has its latency columns whether or not any request succeeded.
    pub fn fixed_latency_columns(
        mut self,
        columns: &[LatencyColumn],
        latencies: fn(&T) -> &Latencies,
    ) -> Self {
        for column in columns {
            let cell = |row: &T| Some(number(column.value(latencies(row))));
            self = self.column(column.latency.title(), &column.detail(), cell);
        }
        self
    }

    /// Absent if there is nothing but the labels.
    pub fn finish(self) -> Option<Grid> {
        (self.grid.columns.len() > 1).then_some(self.grid)
    }
}

#[derive(Clone, Copy)]
pub(super) struct LatencyColumn {
    latency: Latency,
    statistic: Statistic,
    is_in_seconds: bool,
}

/// The latencies of a grid whose rows are turns, replicas, shards or windows.
pub(super) const MAIN_LATENCIES: [LatencyColumn; 3] = [
    LatencyColumn::of(Latency::Ttft, Statistic::P50),
    LatencyColumn::of(Latency::Ttft, Statistic::P95),
    LatencyColumn::of(Latency::Tpot, Statistic::P50),
];
pub(super) const POOLING_LATENCIES: [LatencyColumn; 3] = [
    LatencyColumn::of_pooling(Statistic::P50),
    LatencyColumn::of_pooling(Statistic::P95),
    LatencyColumn::of_pooling(Statistic::P99),
];

pub(super) fn main_latencies(is_pooling: bool) -> &'static [LatencyColumn] {
    if is_pooling { &POOLING_LATENCIES } else { &MAIN_LATENCIES }
}

impl LatencyColumn {
    pub const fn of(latency: Latency, statistic: Statistic) -> Self {
        Self { latency, statistic, is_in_seconds: matches!(latency, Latency::E2e) }
    }

    /// Such a request takes milliseconds, where a generation takes seconds.
    const fn of_pooling(statistic: Statistic) -> Self {
        Self { latency: Latency::E2e, statistic, is_in_seconds: false }
    }

    /// Its symbol, and the milliseconds in it.
    fn unit(self) -> (&'static str, f64) {
        if self.is_in_seconds { ("s", 1e3) } else { ("ms", 1.0) }
    }

    fn detail(self) -> String {
        let (symbol, _) = self.unit();
        format!("{} {symbol}", self.statistic)
    }

    fn value(self, latencies: &Latencies) -> Option<f64> {
        let Self { latency, statistic, .. } = self;
        let distribution = latencies.distribution(latency);
        let (_, unit_ms) = self.unit();
        Some(distribution?.statistic(statistic)? / unit_ms)
    }
}

pub(super) fn count(value: impl Into<u64>) -> Option<String> {
    Some(value.into().to_string())
}

/// To three significant digits.
pub(super) fn amount(value: Option<f64>) -> Option<String> {
    value.map(|value| number(Some(value)))
}

pub(super) fn tenths(value: Option<f64>) -> Option<String> {
    value.map(|value| format!("{value:.1}"))
}

/// Without the sign, which is in the heading.
pub(super) fn percent(share: Option<f64>) -> Option<String> {
    tenths(share.map(|share| 100.0 * share))
}
