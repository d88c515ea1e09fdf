//! Which side has the higher throughput at which loads.

use serde::Serialize;

use super::changes::{Compared, Outcome};
use super::{Figure, Load};
use crate::model::plan::Workload;

/// The points of one workload that both sides have, by rising load.
#[derive(Debug, Serialize)]
pub(crate) struct Curve {
    pub workload: Workload,
    pub spans: Vec<Span>,
    /// The last load at which one side leads, and the first at which the other does.
    pub crossings: Vec<[Load; 2]>,
}

/// Neighbouring loads with one outcome.
#[derive(Debug, Serialize)]
pub(crate) struct Span {
    pub from: Load,
    pub to: Load,
    /// For the second side.
    pub outcome: Outcome,
}

pub(super) fn curves(changes: &[Compared]) -> Vec<Curve> {
    let throughputs: Vec<&Compared> = changes.iter().filter(|one| one.figure == Figure::Throughput).collect();
    let curve = |points: &[&Compared]| {
        let span = |same: &[&Compared]| Span {
            from: same[0].key.load,
            to: same[same.len() - 1].key.load,
            outcome: same[0].outcome,
        };
        let spans: Vec<Span> = points.chunk_by(|a, b| a.outcome == b.outcome).map(span).collect();
        let led: Vec<&Span> =
            spans.iter().filter(|span| matches!(span.outcome, Outcome::Better | Outcome::Worse)).collect();
        let changing = led.windows(2).filter(|pair| pair[0].outcome != pair[1].outcome);
        let crossings = changing.map(|pair| [pair[0].to, pair[1].from]).collect();
        Curve { workload: points[0].key.workload, spans, crossings }
    };
    throughputs.chunk_by(|a, b| a.key.shares_curve_with(&b.key)).map(curve).collect()
}
