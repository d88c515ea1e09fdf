//! The answer of a comparison, in sentences: who leads where, and where speculation pays.

use super::words;
use crate::base::units::number;
use crate::compare::changes::{Comparison, Outcome, Which};
use crate::compare::leads::{Curve, Span};
use crate::compare::{Figure, PointKey};

pub(super) fn sentences(comparison: &Comparison) -> Vec<String> {
    let has_answer = |curve: &&Curve| {
        curve
            .spans
            .iter()
            .any(|span| matches!(span.outcome, Outcome::Better | Outcome::Worse | Outcome::NoChange))
    };
    let of_curve = |curve: &Curve| {
        let which = match comparison.curves.len() {
            1 => String::new(),
            _ => format!(" ({})", words::workload(curve.workload).to_lowercase()),
        };
        let speculation = comparison.speculation_in.map(|side| speculation(comparison, curve, side));
        format!(
            "In output throughput{which}, {}{}",
            leads(comparison, curve),
            speculation.unwrap_or_default()
        )
    };
    comparison.curves.iter().filter(has_answer).map(of_curve).collect()
}

fn leads(Comparison { first, second, .. }: &Comparison, curve: &Curve) -> String {
    let clauses = clauses(curve, |span, place| match span.outcome {
        Outcome::Better => format!("{second} leads {place}"),
        Outcome::Worse => format!("{first} leads {place}"),
        Outcome::NoChange => format!("neither leads beyond noise {place}"),
        _ => format!("nothing can be said {place}"),
    });
    let crossings: Vec<String> =
        curve.crossings.iter().map(|[from, to]| format!("between {from} and {to}")).collect();
    match crossings.is_empty() {
        true => format!("{clauses}."),
        false => format!("{clauses}. The curves cross {}.", crossings.join(", and ")),
    }
}

fn speculation(comparison: &Comparison, curve: &Curve, side: Which) -> String {
    let (name, paying) = match side {
        Which::First => (&comparison.first, Outcome::Worse),
        Which::Second => (&comparison.second, Outcome::Better),
    };
    let clauses = clauses(curve, |span, place| {
        let verb = match span.outcome {
            outcome if outcome == paying => "pays",
            Outcome::Better | Outcome::Worse => "costs",
            Outcome::NoChange => "makes no clear difference",
            _ => "cannot be judged",
        };
        format!("{verb} {place}{}", acceptance(comparison, curve, span).unwrap_or_default())
    });
    format!(" Speculation, which only {name} reports, {clauses}.")
}

/// At the two ends of the span.
fn acceptance(comparison: &Comparison, curve: &Curve, span: &Span) -> Option<String> {
    let [(figure, from), (_, to)] = [span.from, span.to].map(|load| {
        let here = |key: PointKey| key.load == load && key.workload == curve.workload;
        let row = comparison.changes.iter().find(|row| row.figure.is_acceptance() && here(row.key));
        (row.map(|row| row.figure), number(row.and_then(|row| row.first.or(row.second))))
    });
    let name = if figure? == Figure::AcceptanceLength { "length" } else { "rate" };
    Some(if from == to {
        format!(" (acceptance {name} {from})")
    } else {
        format!(" (acceptance {name} {from} to {to})")
    })
}

fn clauses(curve: &Curve, clause: impl Fn(&Span, String) -> String) -> String {
    let last = curve.spans.len() - 1;
    let place = |index: usize, Span { from, to, outcome }: &Span| match index {
        _ if from == to => format!("at {from}"),
        0 if last == 0 && matches!(outcome, Outcome::Better | Outcome::Worse) => "at every load".to_owned(),
        0 if last == 0 => "at any load".to_owned(),
        0 => format!("up to {to}"),
        _ if index == last => format!("from {from}"),
        _ => format!("from {from} to {to}"),
    };
    let all = curve.spans.iter().enumerate().map(|(index, span)| clause(span, place(index, span)));
    all.collect::<Vec<_>>().join("; ")
}
