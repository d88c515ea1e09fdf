//! Line charts in SVG, which know nothing of benchmarks.
//!
//! Places are percentages and sizes are pixels, so a chart stretches to any width while its text
//! and markers keep their size.

mod axis;
mod legend;
mod pen;

use maud::{Markup, html};

use self::axis::Axis;
pub(super) use self::axis::Scale;
pub(super) use self::legend::{Key, legend};
pub(super) use self::pen::{Pen, RAMP_STEPS, markers};

pub(super) struct Chart {
    pub title: String,
    /// What the vertical axis measures.
    pub unit: String,
    pub y: Scale,
    pub x_title: String,
    pub x: Scale,
    /// More values for each axis to hold, so that several charts can share one.
    pub x_also: Vec<f64>,
    pub y_also: Vec<f64>,
    pub lines: Vec<Line>,
    /// Shown under it, unless a legend elsewhere serves several charts.
    pub legend: Option<Markup>,
    /// Whether it is a low strip in a stack, with its own legend.
    pub is_strip: bool,
}

pub(super) struct Line {
    pub name: String,
    pub pen: Pen,
    /// `None` is a gap.
    pub marks: Vec<Option<Mark>>,
}

#[derive(Default)]
pub(super) struct Mark {
    pub x: f64,
    pub y: f64,
    pub marker: Marker,
    /// Shown on hover. Without one, the mark only shapes its line.
    pub tip: Option<String>,
    /// Written beside it, if there is room.
    pub label: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Marker {
    /// Seen only on hover, or where it has no neighbour to make a line with.
    #[default]
    Quiet,
    Solid,
    Hollow,
}

/// A mark, in percent from the left and from the top.
struct Placed<'a> {
    left: f64,
    top: f64,
    mark: &'a Mark,
}

/// A part of a line between its gaps.
type Stretch<'a> = Vec<Placed<'a>>;

impl Line {
    /// Dashed and without markers, to stand beside the line that it qualifies.
    pub fn secondary(self) -> Self {
        let quiet = |mark: Option<Mark>| mark.map(|mark| Mark { marker: Marker::Quiet, ..mark });
        Self { pen: self.pen.dashed(), marks: self.marks.into_iter().map(quiet).collect(), ..self }
    }
}

impl Chart {
    pub fn new(title: &str, (unit, y): (&str, Scale), (x_title, x): (&str, Scale), lines: Vec<Line>) -> Self {
        let [title, unit, x_title] = [title, unit, x_title].map(str::to_owned);
        Self {
            title,
            unit,
            y,
            x_title,
            x,
            x_also: Vec::new(),
            y_also: Vec::new(),
            lines,
            legend: None,
            is_strip: false,
        }
    }

    /// `None` if there is nothing to draw.
    pub fn draw(&self) -> Option<Markup> {
        let marks =
            || self.lines.iter().flat_map(|line| line.marks.iter().filter_map(|mark| self.shown(mark)));
        marks().next()?;
        let heights = marks().map(|mark| mark.y).chain(self.y_also.iter().copied());
        let y = self.y.fit(heights, if self.is_strip { 3 } else { 6 })?;
        let x = self.x.fit(marks().map(|mark| mark.x).chain(self.x_also.iter().copied()), 5)?;
        let lines = self.lines.iter().map(|line| (line, self.stretches(line, &x, &y)));
        let lines: Vec<_> = lines.filter(|(_, stretches)| !stretches.is_empty()).collect();
        let noted = |title: &str, axis: &Axis| match axis.is_logarithmic {
            true => format!("{title}, log scale"),
            false => title.to_owned(),
        };
        Some(html! {
            figure.chart.strip[self.is_strip] {
                figcaption {
                    b { (self.title) } " " span { (noted(&self.unit, &y)) }
                    @if self.is_strip && self.lines.len() > 1 {
                        (legend(lines.iter().map(|(line, _)| Key::line(&line.name, line.pen.clone()))))
                    }
                }
                .plot tabindex="0" role="img" aria-label={ (self.title) ", by " (self.x_title) } { svg {
                    (frame(&x, &y))
                    @for (line, stretches) in &lines { (trace(line, stretches)) }
                    (labels(&lines))
                } }
                .x-title { (noted(&self.x_title, &x)) }
                @if let Some(legend) = &self.legend { (legend) }
            }
        })
    }

    fn shown<'a>(&self, mark: &'a Option<Mark>) -> Option<&'a Mark> {
        mark.as_ref().filter(|mark| self.x.can_show(mark.x) && self.y.can_show(mark.y))
    }

    fn stretches<'a>(&self, line: &'a Line, x: &Axis, y: &Axis) -> Vec<Stretch<'a>> {
        let place = |mark: &'a Mark| Placed { left: x.percent(mark.x), top: 100.0 - y.percent(mark.y), mark };
        let parts = line.marks.split(|mark| self.shown(mark).is_none()).filter(|part| !part.is_empty());
        parts.map(|part| part.iter().flatten().map(place).collect()).collect()
    }
}

fn at(percent: f64) -> String {
    format!("{percent:.1}%")
}

fn frame(x: &Axis, y: &Axis) -> Markup {
    html! {
        g.rules {
            @for left in x.rules.iter().map(|&value| at(x.percent(value))) {
                line x1=(left) x2=(left) y2="100%" {}
            }
            @for top in y.rules.iter().map(|&value| at(100.0 - y.percent(value))) {
                line y1=(top) y2=(top) x2="100%" {}
            }
            line.base y1="100%" y2="100%" x2="100%" {}
        }
        g.x-ticks {
            @for (value, label) in &x.ticks { text x=(at(x.percent(*value))) y="100%" dy="17" { (label) } }
        }
        g.y-ticks {
            @for (value, label) in &y.ticks {
                text x="-7" y=(at(100.0 - y.percent(*value))) dy="4" { (label) }
            }
        }
    }
}

fn trace(line: &Line, stretches: &[Stretch<'_>]) -> Markup {
    let path = |stretch: &Stretch<'_>| {
        let corners: Vec<String> = stretch.iter().map(|at| format!("{:.1} {:.1}", at.left, at.top)).collect();
        format!("M{}", corners.join(" "))
    };
    html! {
        g class={ "trace " (line.pen.class()) } data-name=(line.name) {
            svg viewBox="0 0 100 100" preserveAspectRatio="none" {
                path d=(stretches.iter().map(path).collect::<String>()) {}
            }
            @for stretch in stretches { @for Placed { left, top, mark } in stretch {
                @let (shape, class) = match mark.marker {
                    Marker::Quiet => (pen::DOT.to_owned(), (stretch.len() > 1).then_some("quiet")),
                    Marker::Solid => (line.pen.marker(), None),
                    Marker::Hollow => (line.pen.marker(), Some("hollow")),
                };
                @if let Some(tip) = &mark.tip {
                    use href=(shape) class=[class] x=(at(*left)) y=(at(*top)) data-tip=(tip) {}
                }
            } }
        }
    }
}

/// The outermost line's labels go above it and the others' below, so that none lands on a neighbour.
/// Those that would touch an earlier one in a narrow window are left out.
fn labels(lines: &[(&Line, Vec<Stretch<'_>>)]) -> Markup {
    let reach = |stretches: &[Stretch<'_>]| {
        stretches.iter().flatten().map(|at| at.left - at.top).fold(f64::MIN, f64::max)
    };
    let outermost = lines.iter().max_by(|a, b| reach(&a.1).total_cmp(&reach(&b.1)));
    let mut written: Vec<(&Placed<'_>, &Line, bool)> = Vec::new();
    for (line, stretches) in lines {
        let is_below = outermost.is_some_and(|(outer, _)| outer.pen != line.pen);
        for at in stretches.iter().flatten().filter(|at| at.mark.label.is_some()) {
            let touches =
                |other: &Placed<'_>| (other.left - at.left).abs().max((other.top - at.top).abs()) < 6.0;
            if !written.iter().any(|&(other, _, other_is_below)| other_is_below == is_below && touches(other))
            {
                written.push((at, line, is_below));
            }
        }
    }
    html! {
        @for (Placed { left, top, mark }, line, is_below) in written {
            @let side = if is_below { "below" } else { "above" };
            text class={ "label " (side) " " (line.pen.class()) } x=(at(*left)) y=(at(*top)) {
                (mark.label.as_deref().unwrap_or_default())
            }
        }
    }
}

/// The charts that have data, side by side where there is room. `None` if none has.
pub(super) fn gallery(charts: impl IntoIterator<Item = Chart>) -> Option<Markup> {
    let drawn: Vec<Markup> = charts.into_iter().filter_map(|chart| chart.draw()).collect();
    let in_threes = drawn.len().is_multiple_of(3);
    (!drawn.is_empty()).then(|| html! { .gallery.threes[in_threes] { @for chart in drawn { (chart) } } })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn drawn(heights: &[Option<f64>]) -> Option<String> {
        let mark = |(x, y): (usize, &Option<f64>)| Some(Mark { x: x as f64, y: (*y)?, ..Mark::default() });
        let line = Line {
            name: "a".into(),
            pen: Pen::nth(0),
            marks: heights.iter().enumerate().map(mark).collect(),
        };
        Chart::new("", ("", Scale::Percent), ("", Scale::Count), vec![line]).draw().map(Markup::into_string)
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
