//! Measurements as rows of text, for a terminal, Markdown or HTML to lay out.

use crate::analysis::PointSummary;
use crate::base::units::ABSENT;

/// With its unit, or as a range.
const MAX_NUMBER_BYTES: usize = 24;

pub(crate) struct Grid {
    pub title: String,
    pub columns: Vec<GridColumn>,
    pub rows: Vec<Vec<String>>,
}

/// A heading in two parts, such as `TTFT` and `p50 ms`.
pub(crate) struct GridColumn {
    pub name: &'static str,
    pub detail: String,
}

#[derive(Clone, Copy)]
pub(crate) enum Width {
    /// Fits a terminal of 80 columns.
    Narrow,
    Wide,
}

impl Grid {
    /// Each of `headings` is a column's name and its detail.
    pub fn new(title: String, headings: &[(&'static str, &str)], rows: Vec<Vec<String>>) -> Self {
        let columns = headings.iter().map(|&(name, detail)| GridColumn { name, detail: detail.to_owned() });
        Self { title, columns: columns.collect(), rows }
    }

    pub fn titled_after(self, subject: &str) -> Self {
        Self { title: format!("{subject}{}", self.title), ..self }
    }

    /// Whether the column has words, and not only numbers.
    pub fn is_text(&self, column: usize) -> bool {
        let is_words = |cell: &str| cell.starts_with(char::is_alphabetic) || cell.len() > MAX_NUMBER_BYTES;
        self.rows.iter().any(|row| is_words(&row[column]))
    }

    /// Leaves out those in which no row has anything.
    pub fn without_empty_columns(mut self) -> Self {
        for index in (1..self.columns.len()).rev() {
            if self.rows.iter().all(|row| row[index] == ABSENT) {
                self.columns.remove(index);
                self.rows.iter_mut().for_each(|row| drop(row.remove(index)));
            }
        }
        self
    }
}

impl GridColumn {
    pub fn heading(&self) -> String {
        format!("{} {}", self.name, self.detail).trim().to_owned()
    }
}

/// A point's load, and its repeat if there are several.
pub(crate) fn label(point: &PointSummary, repeated: bool) -> String {
    let load = point.load().value().to_string();
    if repeated { format!("{load} #{}", point.repeat) } else { load }
}

/// Of the column that has the points' labels.
pub(super) fn load_heading(points: &[&PointSummary]) -> &'static str {
    points.first().map_or("", |point| point.load().kind().heading())
}
