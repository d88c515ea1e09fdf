//! Line charts in SVG, which know nothing of benchmarks.
//!
//! Positions are percentages and sizes are pixels, so a chart stretches to any width while its text
//! and markers keep their size.

mod axis;
mod legend;
mod pen;

use maud::{Markup, html};

use self::axis::Axis;
pub(super) use self::axis::Scale;
pub(super) use self::legend::{LegendEntry, legend};
pub(super) use self::pen::{Pen, RAMP_STEPS, ThemeColour, markers};

const MAX_X_STEPS: u32 = 5;
const MAX_Y_STEPS: u32 = 6;
const MAX_STRIP_Y_STEPS: u32 = 3;
/// In percent of the plot. Labels that are closer on both axes touch in a narrow window.
const MIN_LABEL_DISTANCE: f64 = 6.0;

pub(super) struct Chart {
    pub title: String,
    pub x: AxisSpec,
    pub y: AxisSpec,
    pub lines: Vec<ChartLine>,
    /// Shown under it, unless a legend elsewhere serves several charts.
    pub legend: Option<Markup>,
    /// Whether it is a low strip in a stack, with its own legend.
    pub is_strip: bool,
}

/// An axis before it is fitted to its values.
#[derive(Clone)]
pub(super) struct AxisSpec {
    pub title: String,
    scale: Scale,
    extra_values: Vec<f64>,
}

pub(super) struct ChartLine {
    pub name: String,
    pub pen: Pen,
    /// `None` is a gap.
    pub data: Vec<Option<DataPoint>>,
}

#[derive(Default)]
pub(super) struct DataPoint {
    pub x: f64,
    pub y: f64,
    pub marker: Marker,
    /// Without one, the data point only shapes its line.
    pub tooltip: Option<String>,
    /// Written beside it, if there is room.
    pub label: Option<String>,
}

#[derive(Clone, Copy, Default)]
pub(super) enum Marker {
    /// Seen only on hover, or where it has no neighbour to make a line with.
    #[default]
    Quiet,
    Solid,
    Hollow,
}

/// A data point, in percent from the left and from the top of the plot.
struct PlottedPoint<'a> {
    left: f64,
    top: f64,
    data: &'a DataPoint,
}

struct PlottedLine<'a> {
    line: &'a ChartLine,
    /// The parts between its gaps. None is empty.
    segments: Vec<Vec<PlottedPoint<'a>>>,
}

impl AxisSpec {
    pub fn new(title: impl Into<String>, scale: Scale) -> Self {
        Self { title: title.into(), scale, extra_values: Vec::new() }
    }

    /// Makes room for values that are not drawn, so that several charts can share an axis.
    pub fn covering(self, extra_values: Vec<f64>) -> Self {
        Self { extra_values, ..self }
    }

    fn fit(&self, values: impl Iterator<Item = f64>, max_steps: u32) -> Option<Axis> {
        self.scale.fit(values.chain(self.extra_values.iter().copied()), max_steps)
    }

    fn caption(&self, fitted: &Axis) -> String {
        if fitted.is_logarithmic { format!("{}, log scale", self.title) } else { self.title.clone() }
    }
}

impl ChartLine {
    /// Dashed and without markers, to stand beside the line that it qualifies.
    pub fn secondary(mut self) -> Self {
        for point in self.data.iter_mut().flatten() {
            point.marker = Marker::Quiet;
        }
        Self { pen: self.pen.dashed(), ..self }
    }

    pub fn points(&self) -> impl Iterator<Item = &DataPoint> {
        self.data.iter().flatten()
    }
}

impl Chart {
    pub fn new(title: &str, x: AxisSpec, y: AxisSpec, lines: Vec<ChartLine>) -> Self {
        Self { title: title.to_owned(), x, y, lines, legend: None, is_strip: false }
    }

    pub fn with_legend(self, legend: Markup) -> Self {
        Self { legend: Some(legend), ..self }
    }

    /// `None` if there is nothing to draw.
    pub fn draw(&self) -> Option<Markup> {
        let shown: Vec<&DataPoint> =
            self.lines.iter().flat_map(ChartLine::points).filter(|point| self.can_show(point)).collect();
        if shown.is_empty() {
            return None;
        }
        let max_y_steps = if self.is_strip { MAX_STRIP_Y_STEPS } else { MAX_Y_STEPS };
        let x = self.x.fit(shown.iter().map(|point| point.x), MAX_X_STEPS)?;
        let y = self.y.fit(shown.iter().map(|point| point.y), max_y_steps)?;
        let mut lines: Vec<PlottedLine<'_>> = self.lines.iter().map(|line| self.plot(line, &x, &y)).collect();
        lines.retain(|plotted| !plotted.segments.is_empty());
        Some(html! {
            figure.chart.strip[self.is_strip] {
                figcaption {
                    b { (self.title) } " " span { (self.y.caption(&y)) }
                    @if self.is_strip && self.lines.len() > 1 {
                        (legend(lines.iter().map(PlottedLine::legend_entry)))
                    }
                }
                .plot tabindex="0" role="img" aria-label={ (self.title) ", by " (self.x.title) } { svg {
                    (frame(&x, &y))
                    @for line in &lines { (line.draw()) }
                    (labels(&lines))
                } }
                .x-title { (self.x.caption(&x)) }
                @if let Some(legend) = &self.legend { (legend) }
            }
        })
    }

    fn can_show(&self, point: &DataPoint) -> bool {
        self.x.scale.can_show(point.x) && self.y.scale.can_show(point.y)
    }

    fn plot<'a>(&self, line: &'a ChartLine, x: &Axis, y: &Axis) -> PlottedLine<'a> {
        let is_gap = |point: &Option<DataPoint>| point.as_ref().is_none_or(|point| !self.can_show(point));
        let position = |data: &'a DataPoint| PlottedPoint {
            left: x.percent(data.x),
            top: 100.0 - y.percent(data.y),
            data,
        };
        let parts = line.data.split(is_gap).filter(|part| !part.is_empty());
        PlottedLine {
            line,
            segments: parts.map(|part| part.iter().flatten().map(position).collect()).collect(),
        }
    }
}

impl<'a> PlottedLine<'a> {
    fn points(&self) -> impl Iterator<Item = &PlottedPoint<'a>> {
        self.segments.iter().flatten()
    }

    fn legend_entry(&self) -> LegendEntry {
        LegendEntry::line(&self.line.name, self.line.pen.clone())
    }

    /// How far it gets towards the top right corner.
    fn reach(&self) -> f64 {
        self.points().map(|point| point.left - point.top).fold(f64::MIN, f64::max)
    }

    fn draw(&self) -> Markup {
        let pen = &self.line.pen;
        let mut path = String::new();
        for segment in &self.segments {
            let corners: Vec<String> =
                segment.iter().map(|point| format!("{:.1} {:.1}", point.left, point.top)).collect();
            path += &format!("M{}", corners.join(" "));
        }
        html! {
            g class={ "trace " (pen.class()) } data-name=(self.line.name) {
                svg viewBox="0 0 100 100" preserveAspectRatio="none" { path d=(path) {} }
                @for segment in &self.segments { @for PlottedPoint { left, top, data } in segment {
                    @let (shape, class) = match data.marker {
                        Marker::Quiet if segment.len() > 1 => (pen::DOT.to_owned(), Some("quiet")),
                        Marker::Quiet => (pen::DOT.to_owned(), None),
                        Marker::Solid => (pen.marker(), None),
                        Marker::Hollow => (pen.marker(), Some("hollow")),
                    };
                    @if let Some(tooltip) = &data.tooltip {
                        use href=(shape) class=[class] x=(coordinate(*left)) y=(coordinate(*top))
                            data-tip=(tooltip) {}
                    }
                } }
            }
        }
    }
}

fn coordinate(percent: f64) -> String {
    format!("{percent:.1}%")
}

fn frame(x: &Axis, y: &Axis) -> Markup {
    let left = |value: f64| coordinate(x.percent(value));
    let top = |value: f64| coordinate(100.0 - y.percent(value));
    html! {
        g.rules {
            @for &value in &x.gridlines { line x1=(left(value)) x2=(left(value)) y2="100%" {} }
            @for &value in &y.gridlines { line y1=(top(value)) y2=(top(value)) x2="100%" {} }
            line.base y1="100%" y2="100%" x2="100%" {}
        }
        g.x-ticks { @for tick in &x.ticks { text x=(left(tick.value)) y="100%" dy="17" { (tick.label) } } }
        g.y-ticks { @for tick in &y.ticks { text x="-7" y=(top(tick.value)) dy="4" { (tick.label) } } }
    }
}

struct PlottedLabel<'a> {
    text: &'a str,
    left: f64,
    top: f64,
    pen: &'a Pen,
    is_below: bool,
}

impl PlottedLabel<'_> {
    fn touches(&self, other: &Self) -> bool {
        let distance = (other.left - self.left).abs().max((other.top - self.top).abs());
        other.is_below == self.is_below && distance < MIN_LABEL_DISTANCE
    }
}

/// The outermost line's labels go above it and the others' below, so that none lands on a neighbour.
/// Those that would touch an earlier one are left out.
fn labels(lines: &[PlottedLine<'_>]) -> Markup {
    let outermost = lines.iter().max_by(|a, b| a.reach().total_cmp(&b.reach()));
    let mut kept: Vec<PlottedLabel<'_>> = Vec::new();
    for plotted in lines {
        let pen = &plotted.line.pen;
        let is_below = outermost.is_some_and(|outermost| outermost.line.pen != *pen);
        for &PlottedPoint { left, top, data } in plotted.points() {
            let Some(text) = &data.label else { continue };
            let label = PlottedLabel { text, left, top, pen, is_below };
            if !kept.iter().any(|earlier| label.touches(earlier)) {
                kept.push(label);
            }
        }
    }
    html! {
        @for PlottedLabel { text, left, top, pen, is_below } in kept {
            @let side = if is_below { "below" } else { "above" };
            text class={ "label " (side) " " (pen.class()) } x=(coordinate(left)) y=(coordinate(top)) { (text) }
        }
    }
}

/// The charts that have data, side by side where there is room. `None` if none has.
pub(super) fn gallery(charts: impl IntoIterator<Item = Chart>) -> Option<Markup> {
    let drawn: Vec<Markup> = charts.into_iter().filter_map(|chart| chart.draw()).collect();
    if drawn.is_empty() {
        return None;
    }
    Some(html! { .gallery.threes[drawn.len().is_multiple_of(3)] { @for chart in &drawn { (chart) } } })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn drawn(heights: &[Option<f64>]) -> Option<String> {
        let point =
            |(x, y): (usize, &Option<f64>)| Some(DataPoint { x: x as f64, y: (*y)?, ..DataPoint::default() });
        let data = heights.iter().enumerate().map(point).collect();
        let line = ChartLine { name: "a".into(), pen: Pen::nth(0), data };
        let chart =
            Chart::new("", AxisSpec::new("", Scale::Count), AxisSpec::new("", Scale::Percent), vec![line]);
        chart.draw().map(Markup::into_string)
    }

    #[test]
    fn what_was_not_measured_is_a_gap() {
        let chart = drawn(&[Some(50.0), Some(75.0), None, Some(f64::NAN), Some(100.0), Some(0.0)]).unwrap();
        assert!(chart.contains(r#"d="M0.0 50.0 20.0 25.0M80.0 0.0 100.0 100.0""#), "{chart}");
    }

    #[test]
    fn a_chart_without_values_is_left_out() {
        assert_eq!(drawn(&[None, Some(f64::INFINITY)]), None);
    }
}
