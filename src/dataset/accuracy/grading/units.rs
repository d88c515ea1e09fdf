//! The spellings of common units. Units are compared, never converted.

use super::is_one_of;

/// Each entry is one unit. A plural in `s` needs no spelling of its own.
const UNITS: [&str; 32] = [
    "mm millimeter millimetre",
    "cm centimeter centimetre",
    "m meter metre",
    "km kilometer kilometre",
    "inch inches",
    "ft foot feet",
    "yd yard",
    "mi mile",
    "mg milligram",
    "g gram",
    "kg kilogram",
    "lb pound",
    "oz ounce",
    "ml milliliter millilitre",
    "l liter litre",
    "ms millisecond",
    "s sec second",
    "min minute",
    "h hr hour",
    "day",
    "week",
    "month",
    "yr year",
    "mph",
    "usd dollar",
    "eur euro",
    "cent",
    "j joule",
    "kj kilojoule",
    "hz hertz",
    "am",
    "pm",
];

/// The unit's first spelling.
pub(super) fn known(word: &str) -> Option<&'static str> {
    let find = |word: &str| UNITS.iter().find(|spellings| is_one_of(word, spellings));
    let spellings = find(word).or_else(|| find(word.strip_suffix('s')?))?;
    spellings.split(' ').next()
}

pub(super) fn are_same(a: &str, b: &str) -> bool {
    match (known(a), known(b)) {
        (None, None) => a.trim_end_matches('s').eq_ignore_ascii_case(b.trim_end_matches('s')),
        (a, b) => a == b,
    }
}
