//! Numbers, metrics and untrusted text as a page and its Markdown write them.

use std::fmt;

use crate::base::text::shortened;
use crate::base::units::number;
use crate::model::metric::{Latency, Metric, Unit};

const MAX_NAME_BYTES: usize = 100;
const MAX_PASSAGE_BYTES: usize = 16_000;

/// For a name that the page repeats, such as a label.
pub(super) fn name(text: &str) -> String {
    shortened(text, MAX_NAME_BYTES)
}

/// For any other text from an archive.
pub(super) fn passage(text: &str) -> String {
    shortened(text, MAX_PASSAGE_BYTES)
}

/// A value that is not finite is written as absent.
pub(super) fn amount(value: f64) -> String {
    number(value.is_finite().then_some(value))
}

/// `TTFT`.
pub(super) fn abbreviation(latency: Latency) -> String {
    latency.name().to_uppercase()
}

/// The unit of [`in_page_unit`]'s values.
pub(super) fn unit(metric: Metric) -> &'static str {
    match metric.unit() {
        Unit::TokensPerSecond => "tokens/s",
        Unit::InputsPerSecond => "inputs/s",
        Unit::RequestsPerSecond => "requests/s",
        Unit::Milliseconds => "ms",
        Unit::TokensPerStep => "tokens",
        Unit::Share => "%",
        Unit::Count => "",
        Unit::Gibibytes => "GiB",
    }
}

/// The page shows a share in percent, and any other metric in its own unit.
pub(super) fn in_page_unit(metric: Metric, value: f64) -> f64 {
    match metric.unit() {
        Unit::Share => 100.0 * value,
        Unit::TokensPerSecond
        | Unit::InputsPerSecond
        | Unit::RequestsPerSecond
        | Unit::Milliseconds
        | Unit::TokensPerStep
        | Unit::Count
        | Unit::Gibibytes => value,
    }
}

/// The least and the greatest of some values, as text.
pub(super) struct ValueRange {
    min: String,
    max: String,
}

impl ValueRange {
    /// `None` if no value is finite.
    pub fn of(values: impl Iterator<Item = f64>, write: impl Fn(f64) -> String) -> Option<Self> {
        let values: Vec<f64> = values.filter(|value| value.is_finite()).collect();
        let min = write(values.iter().copied().reduce(f64::min)?);
        let max = write(values.iter().copied().reduce(f64::max)?);
        Some(Self { min, max })
    }

    /// Whether both ends read the same.
    pub fn is_single(&self) -> bool {
        self.min == self.max
    }
}

/// `500 ms`, `13.0–13.4 ms`, `900 ms–1.20 s`.
impl fmt::Display for ValueRange {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { min, max } = self;
        if self.is_single() {
            return formatter.write_str(max);
        }
        let without_shared_unit = max.rfind(' ').and_then(|space| min.strip_suffix(&max[space..]));
        write!(formatter, "{}–{max}", without_shared_unit.unwrap_or(min))
    }
}

/// `a`, `a and b`, `a, b and c`.
pub(super) fn joined_with_and(parts: &[String]) -> String {
    match parts {
        [] => String::new(),
        [only] => only.clone(),
        [others @ .., last] => format!("{} and {last}", others.join(", ")),
    }
}

/// `Model: tiny.` for each.
pub(super) fn as_sentences(facts: &[(String, String)]) -> Vec<String> {
    facts.iter().map(|(name, value)| format!("{name}: {value}.")).collect()
}

/// Joins the sentences that are present. `None` if none is.
pub(super) fn paragraph(sentences: impl IntoIterator<Item = Option<String>>) -> Option<String> {
    sentences.into_iter().flatten().reduce(|earlier, next| format!("{earlier} {next}"))
}

pub(super) fn saturating_sum(counts: impl Iterator<Item = u64>) -> u64 {
    counts.fold(0, u64::saturating_add)
}

/// Says what a page leaves out to stay small, if it does.
pub(super) fn left_out(shown: usize, all: usize, things: &str) -> Option<String> {
    (shown < all).then(|| {
        format!("To keep the page small, this shows {shown} of {all} {things}. The archive has them all.")
    })
}

/// With its cents, and to three significant digits however small it is.
pub(super) fn money(amount: f64) -> String {
    if (1.0..100.0).contains(&amount) {
        return format!("{amount:.2}");
    }
    if amount >= 0.1 || amount <= 0.0 {
        return number(Some(amount));
    }
    let decimals = (2.0 - amount.log10().floor()).min(12.0) as usize;
    format!("{amount:.decimals$}")
}

/// Rounded down, so that one broken reply in thousands does not read as none.
pub(super) fn valid_percent(share: f64) -> String {
    format!("{:.1}", (share * 1e3 + 1e-9).floor() / 10.0)
}

/// Puts a capital at the start of words of this program's own.
pub(super) fn capitalised(mut text: String) -> String {
    if let Some(first) = text.get_mut(..1) {
        first.make_ascii_uppercase();
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::units::latency;

    #[test]
    fn a_small_cost_is_not_rounded_to_nothing() {
        assert_eq!(
            [12.34, 0.4567, 0.04567, 0.000_045_67].map(money),
            ["12.34", "0.457", "0.0457", "0.0000457"]
        );
    }

    #[test]
    fn a_range_repeats_only_units_that_differ() {
        let range = |values_ms: [f64; 2]| ValueRange::of(values_ms.into_iter(), latency).unwrap().to_string();
        assert_eq!(range([13.4, 13.0]), "13.0–13.4 ms");
        assert_eq!(range([900.0, 1200.0]), "900 ms–1.20 s");
        assert_eq!(range([500.1, 500.2]), "500 ms");
    }
}
