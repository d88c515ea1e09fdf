//! Rewrites English number words in digits.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::pattern;

const BELOW_TWENTY: &str = "zero one two three four five six seven eight nine ten eleven twelve thirteen \
                            fourteen fifteen sixteen seventeen eighteen nineteen";
const TENS: &str = "twenty thirty forty fifty sixty seventy eighty ninety";
/// From thirds up.
const PARTS: &str = "third fourth fifth sixth seventh eighth ninth tenth";

static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
    let small = format!("{BELOW_TWENTY} {TENS}").replace(' ', "|");
    let parts = PARTS.replace(' ', "|");
    let next = format!("[ -]({small})|[ -](hundred|thousand|million|billion)( and ({small}))?");
    pattern(&format!(r"(?i)\b(?<whole>({small})({next})*)([ -](?<part>half|halve|quarter|{parts})s?)?\b"))
});
/// "One" is a pronoun here.
static PRONOUN: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)\b(no|this|that|each|which|the|any) one\b"));

/// A text that has digits is left alone, since its number words are then rarely the answer.
pub(super) fn in_digits(text: &str) -> String {
    if text.contains(|letter: char| letter.is_ascii_digit()) {
        return text.to_owned();
    }
    let text = PRONOUN.replace_all(text, "$1");
    let replaced = NUMBER.replace_all(&text, |found: &Captures<'_>| {
        let whole = whole_number(&found["whole"].to_lowercase());
        match found.name("part") {
            Some(part) => format!("{whole}/{}", denominator(&part.as_str().to_lowercase())),
            None => whole.to_string(),
        }
    });
    replaced.into_owned()
}

pub(super) fn scale(word: &str) -> Option<f64> {
    match word.to_lowercase().as_str() {
        "thousandth" | "thousandths" => Some(1e-3),
        "hundredth" | "hundredths" => Some(0.01),
        "tenth" | "tenths" => Some(0.1),
        "dozen" | "dozens" => Some(12.0),
        "hundred" => Some(100.0),
        "thousand" => Some(1e3),
        "万" => Some(1e4),
        "lakh" | "lakhs" => Some(1e5),
        "million" => Some(1e6),
        "crore" | "crores" => Some(1e7),
        "亿" => Some(1e8),
        "billion" | "bn" => Some(1e9),
        "trillion" => Some(1e12),
        _ => None,
    }
}

fn whole_number(words: &str) -> f64 {
    let mut total = 0.0;
    let mut below_thousand = 0.0;
    for word in words.split([' ', '-']) {
        if let Some(number) = position(word, BELOW_TWENTY) {
            below_thousand += number;
        } else if let Some(position) = position(word, TENS) {
            below_thousand += 20.0 + 10.0 * position;
        } else if word == "hundred" {
            below_thousand *= 100.0;
        } else if let Some(scale) = scale(word) {
            total += below_thousand * scale;
            below_thousand = 0.0;
        }
    }
    total + below_thousand
}

fn denominator(part: &str) -> f64 {
    match position(part, PARTS) {
        Some(position) => position + 3.0,
        None if part == "quarter" => 4.0,
        None => 2.0,
    }
}

fn position(word: &str, list: &str) -> Option<f64> {
    list.split(' ').position(|listed| listed == word).map(|position| position as f64)
}
