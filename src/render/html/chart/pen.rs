//! How lines are told apart: by colour and, for those who cannot rely on it, by marker and dashes.

use maud::{Markup, html};

/// The style sheet's classes `c0`, `c1`, ...
const COLOURS: usize = 7;
/// The style sheet's classes `r0`, `r1`, ..., which make a sequential colour ramp.
pub const RAMP_STEPS: usize = 8;
/// Outlines around the origin: circle, square, triangle, diamond, inverted triangle, cross, bar, pillar.
const SHAPES: [&str; 8] = [
    "M-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0z",
    "M-3.5-3.5h7v7h-7z",
    "M0-4.8L4.6 3.4h-9.2z",
    "M0-5L5 0 0 5-5 0z",
    "M0 4.8L4.6-3.4h-9.2z",
    "M-1.7-5h3.4v3.3h3.3v3.4h-3.3v3.3h-3.4v-3.3h-3.3v-3.4h3.3z",
    "M-5-2.2h10v4.4h-10z",
    "M-2.2-5h4.4v10h-4.4z",
];

/// For a line that is not one of the page's series.
#[derive(Clone, Copy)]
pub enum ThemeColour {
    Ink,
    Muted,
    Bad,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Pen {
    colour: String,
    shape: usize,
    is_dashed: bool,
}

impl Pen {
    /// For things in no order, such as workloads.
    pub fn nth(index: usize) -> Self {
        Self { colour: format!("c{}", index % COLOURS), shape: index % SHAPES.len(), is_dashed: false }
    }

    /// For one of `count` things in order, such as loads.
    pub fn ranked(index: usize, count: usize) -> Self {
        let step = index * (RAMP_STEPS - 1) / count.saturating_sub(1).max(1);
        Self { colour: format!("r{step}"), ..Self::nth(index) }
    }

    pub fn themed(colour: ThemeColour) -> Self {
        let class = match colour {
            ThemeColour::Ink => "ink",
            ThemeColour::Muted => "muted",
            ThemeColour::Bad => "bad",
        };
        Self { colour: class.to_owned(), ..Self::nth(0) }
    }

    pub fn dashed(self) -> Self {
        Self { is_dashed: true, ..self }
    }

    pub(super) fn class(&self) -> String {
        format!("{}{}", self.colour, if self.is_dashed { " dashed" } else { "" })
    }

    pub(super) fn marker(&self) -> String {
        format!("#m{}", self.shape)
    }
}

/// The marker of a data point that has no shape of its own.
pub(super) const DOT: &str = "#dot";

/// The markers that all charts refer to. A page needs them once.
pub fn markers() -> Markup {
    html! {
        svg.markers aria-hidden="true" { defs {
            @for (index, shape) in SHAPES.iter().enumerate() { path id={ "m" (index) } d=(shape) {} }
            circle id="dot" r="2" {}
        } }
    }
}
