//! Divides a point's time into windows.

use super::spans::{PointSpans, Span};
use crate::base::clock::micros;
use crate::model::plan::{Goal, MAX_SOAK_WINDOWS};

/// Enough for a chart. A soak has as many as its plan asks for.
const MAX_WINDOWS: u64 = 30;
/// Widths that read well on a time axis.
const WIDTHS_S: [u64; 12] = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600];

/// A point's windows, in order and without holes. It has none if it sent nothing.
#[derive(Default)]
pub(super) struct WindowLayout {
    pub reported: Vec<Span>,
    /// A soak's drain is tallied apart and not reported, so that it cannot pass for a drop in throughput.
    pub drain: Option<Span>,
}

impl WindowLayout {
    pub fn new(spans: &PointSpans, goal: &Goal) -> Self {
        let (Some(whole), Some(sending)) = (spans.whole_span(), spans.sending_span()) else {
            return Self::default();
        };
        match goal {
            Goal::Soak(soak) => {
                // The plan keeps to the limit, but a damaged record's times may not.
                let min_width_us = (sending.length_us() / (2 * MAX_SOAK_WINDOWS)).max(1);
                Self {
                    reported: divide(sending, micros(soak.window_s).max(min_width_us)),
                    drain: Some(Span { from_us: sending.to_us, ..whole }),
                }
            }
            Goal::Sweep | Goal::Search(_) | Goal::Accuracy(_) => {
                Self { reported: divide(whole, default_width_us(whole)), drain: None }
            }
        }
    }

    pub fn all(&self) -> impl Iterator<Item = Span> {
        self.reported.iter().copied().chain(self.drain)
    }
}

fn default_width_us(whole: Span) -> u64 {
    let mut widths_us = WIDTHS_S.into_iter().map(|width_s| width_s * 1_000_000);
    let narrowest = widths_us.find(|width_us| whole.length_us() <= width_us * MAX_WINDOWS);
    narrowest.unwrap_or(whole.length_us().div_ceil(MAX_WINDOWS))
}

/// A remainder of under half a width joins the last window.
fn divide(whole: Span, width_us: u64) -> Vec<Span> {
    let count = (whole.length_us().saturating_add(width_us / 2) / width_us).max(1);
    let edge_us = |index: u64| if index == count { whole.to_us } else { whole.from_us + index * width_us };
    (0..count).map(|index| Span { from_us: edge_us(index), to_us: edge_us(index + 1) }).collect()
}
