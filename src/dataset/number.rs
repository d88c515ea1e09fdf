//! Numbers as spreadsheets write them, with either decimal separator and with their thousands grouped.

use clap::ValueEnum;
use unicode_normalization::UnicodeNormalization;

const MAX_TOKENS: f64 = 16e6;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum DecimalSeparator {
    /// As in 1,234.5
    Point,
    /// As in 1.234,5
    Comma,
}

impl DecimalSeparator {
    pub fn other(self) -> Self {
        match self {
            Self::Point => Self::Comma,
            Self::Comma => Self::Point,
        }
    }

    fn character(self) -> char {
        match self {
            Self::Point => '.',
            Self::Comma => ',',
        }
    }
}

/// Reads a finite number such as `1,234.5`, `1 234`, `1'234`, `472.0` or `1.2E+05`.
pub(super) fn parse(text: &str, decimal: DecimalSeparator) -> Option<f64> {
    let text: String =
        text.nfkc().filter(|letter| !letter.is_whitespace() && !"'’".contains(*letter)).collect();
    let thousands = decimal.other().character();
    let (whole, fraction) = text.split_once(decimal.character()).unwrap_or((&text, ""));
    if fraction.contains(thousands) || !has_valid_groups(whole, thousands) {
        return None;
    }
    let number: f64 = text.replace(thousands, "").replace(',', ".").parse().ok()?;
    if number.is_finite() { Some(number) } else { None }
}

/// A whole number, by the `likelier` separator if that gives one, and else by the other.
pub(super) fn token_count(text: &str, likelier: DecimalSeparator) -> Option<u32> {
    let is_count = |number: &f64| number.fract() == 0.0 && (0.0..=MAX_TOKENS).contains(number);
    let mut meanings = [likelier, likelier.other()].into_iter().filter_map(|decimal| parse(text, decimal));
    meanings.find(is_count).map(|count| count as u32)
}

/// Each group has three digits, except that the first may have fewer unless it is `0`.
fn has_valid_groups(whole: &str, thousands: char) -> bool {
    let Some((first, rest)) = whole.split_once(thousands) else {
        return true;
    };
    first.len() <= 3 && first != "0" && rest.split(thousands).all(|group| group.len() == 3)
}
