//! Figures and foreign text as the page writes them.

use maud::{Markup, html};

use crate::base::text::{is_control, shortened};
pub(super) use crate::base::units::latency as time;
use crate::base::units::number;

/// For a name that the page repeats, such as a label.
pub(super) fn name(text: &str) -> String {
    shortened(text, 100)
}

/// For any other text from an archive.
pub(super) fn passage(text: &str) -> String {
    shortened(text, 4000)
}

/// Spells out the characters that are invisible, or that reorder the text around them.
pub(super) fn without_controls(text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\n' | '\t' => plain.push(character),
            _ if is_control(character) => plain.extend(character.escape_unicode()),
            '\u{61c}' | '\u{200b}' | '\u{200e}'..='\u{200f}' | '\u{feff}' => {
                plain.extend(character.escape_unicode())
            }
            _ => plain.push(character),
        }
    }
    plain
}

pub(super) fn amount(value: f64) -> String {
    number(Some(value).filter(|value| value.is_finite()))
}

/// The least and the greatest, or one figure if they read the same. `None` if there are none.
pub(super) fn range(values: impl Iterator<Item = f64>, write: impl Fn(f64) -> String) -> Option<String> {
    let values: Vec<f64> = values.filter(|value| value.is_finite()).collect();
    let least = write(values.iter().copied().reduce(f64::min)?);
    let most = write(values.iter().copied().reduce(f64::max)?);
    // A unit that both have is written once.
    let shared_unit = most.rfind(' ').and_then(|space| least.strip_suffix(&most[space..]));
    Some(if least == most { most } else { format!("{}–{most}", shared_unit.unwrap_or(&least)) })
}

/// `a`, `a and b`, `a, b and c`.
pub(super) fn listed(parts: &[String]) -> String {
    match parts {
        [] => String::new(),
        [only] => only.clone(),
        [others @ .., last] => format!("{} and {last}", others.join(", ")),
    }
}

pub(super) fn total(counts: impl Iterator<Item = u64>) -> u64 {
    counts.fold(0, u64::saturating_add)
}

/// Says what the page leaves out to stay small, if it does.
pub(super) fn left_out(shown: usize, all: usize, things: &str) -> Markup {
    html! {
        @if shown < all {
            p.left-out {
                "To keep the page small, this shows " (shown) " of " (all) " " (things) ". "
                "The archive has them all."
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_repeats_only_units_that_differ() {
        let ranges =
            [[13.4, 13.0], [900.0, 1200.0], [500.1, 500.2]].map(|ms| range(ms.into_iter(), time).unwrap());
        assert_eq!(ranges, ["13.0–13.4 ms", "900 ms–1.20 s", "500 ms"]);
    }
}
