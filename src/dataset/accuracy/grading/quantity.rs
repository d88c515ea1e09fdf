//! Reads the value that a statement gives, among its words.

use std::sync::LazyLock;

use regex::Regex;

use super::runs::{CONNECTIVES, Run, between, is_equals_sign, offered, runs};
use super::tokens::Token;
use super::value::Value;
use super::{expression, is_one_of, number_words, pattern, units};

static ANGLE: LazyLock<Regex> = LazyLock::new(|| pattern(r"(sin|cos|tan) ?(\(([0-9.]+)°\)|([0-9.]+)°)"));
static AND_A_HALF: LazyLock<Regex> = LazyLock::new(|| pattern(r"([0-9]) and a half"));
static BELOW_ZERO: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"([0-9][0-9,.]*)( degrees| ?°[CF]?)? below (zero|0)\b"));
static LOSS: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"\bloss of ([0-9])|([0-9][0-9,.]*)( dollars?)? loss\b"));
/// Each makes the number beside it something other than the answer.
static QUALIFIER_BEFORE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?i)\b(than|at least|at most|up to|half of|twice|(is|be) (over|under)|^over|^under) $")
});
static QUALIFIER_AFTER: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?i)^ (or (more|less|fewer|higher|lower)|factorial|is (wrong|incorrect|not))\b")
});
/// Dates, ranges and telephone numbers, which are not sums.
static DIGITS_AND_DASHES: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^[0-9]+(-[0-9]+)+$|^[0-9]+(/[0-9]+){2}$"));

#[derive(Debug)]
pub(super) struct Quantity {
    pub text: String,
    /// `None` for mathematics that cannot be evaluated, and for a bound such as "more than 5".
    value: Option<Value>,
    is_percentage: bool,
    pub unit: Option<String>,
    has_dollar_sign: bool,
    /// It may be meant as another value than it is read as.
    pub is_unclear: bool,
}

impl Quantity {
    /// If `text` is a value and at most a unit, and not a name such as "Apollo 11".
    pub fn alone(text: &str) -> Option<Self> {
        let text = spelled_out(text.trim_end_matches(['.', '!']));
        if DIGITS_AND_DASHES.is_match(&text) {
            return None;
        }
        let runs = runs(&text);
        let (first, last) = (runs.first()?, runs.last()?);
        let are_listed =
            runs.windows(2).all(|pair| is_one_of(between(&text, pair).trim_matches([' ', ',']), "or and"));
        let rest = text[last.span.end..].trim_matches([' ', '°']);
        let is_plural = rest.ends_with('s') && rest.chars().all(char::is_lowercase);
        let is_unit = rest.split(['^', '/']).next().is_some_and(|word| units::known(word.trim()).is_some());
        if first.span.start > 0 || !are_listed || !(rest.is_empty() || is_plural || is_unit) {
            return None;
        }
        Self::of(&text, &runs).filter(|quantity| quantity.value.is_some())
    }

    /// Everything that a stated answer offers. Several values make a list.
    pub fn stated_in(text: &str) -> Option<Self> {
        let text = spelled_out(text);
        Self::of(&text, &offered(&text))
    }

    /// The last result of a sentence, or else its last value, with any that it is listed with.
    pub fn last_in(text: &str) -> Option<Self> {
        let text = spelled_out(text);
        let mut runs = offered(&text);
        if let Some(result) = runs.iter().rposition(|run| run.tokens.iter().any(is_equals_sign)) {
            runs.truncate(result + 1);
        }
        let is_listed =
            |pair: &[Run]| between(&text, pair).split(' ').any(|word| is_one_of(word, CONNECTIVES));
        let is_near = |pair: &[Run]| between(&text, pair).split_whitespace().count() <= 2;
        let listed = runs.windows(2).rev().take_while(|pair| is_listed(pair) && is_near(pair)).count();
        Self::of(&text, &runs[runs.len().saturating_sub(listed + 1)..])
    }

    fn of(text: &str, runs: &[Run]) -> Option<Self> {
        let (first, last) = (runs.first()?, runs.last()?);
        let mut span = first.span.start..last.span.end;
        let qualifier_before = QUALIFIER_BEFORE.find(&text[..span.start]);
        let qualifier_after = QUALIFIER_AFTER.find(&text[span.end..]);
        span.start -= qualifier_before.map_or(0, |found| found.len());
        span.end += qualifier_after.map_or(0, |found| found.len());
        let is_range = runs.windows(2).any(|pair| between(text, pair).trim() == "to");
        let is_percentage = runs.len() == 1 && last.tokens.last() == Some(&Token::Symbol('%'));
        let value = if is_range || qualifier_before.or(qualifier_after).is_some() {
            None
        } else if let [only] = runs {
            value_of(&only.tokens)
        } else {
            value_of_several(runs)
        };
        // A question may ask for the size of a loss, or for a number of dozens.
        let is_unclear = text[..span.start].ends_with("loss ")
            || text[span.clone()].contains("dozen")
            || runs.windows(2).any(|pair| are_unrelated(between(text, pair)));
        let unit = last.word_after.clone();
        Some(Self {
            text: text[span].to_owned(),
            value,
            is_percentage,
            unit,
            has_dollar_sign: false,
            is_unclear,
        })
    }

    /// Plain notation has no `$`, so it is looked for in the text as it was `written`.
    pub fn noting_dollar_sign(self, written: &str) -> Self {
        let has_dollar_sign =
            written.contains(&format!("${}", self.text)) && written.matches('$').count() == 1;
        Self { has_dollar_sign, ..self }
    }

    fn rules_out_unit_of(&self, other: &Self) -> bool {
        let unit = other.unit.as_deref().and_then(units::known);
        if self.is_percentage {
            return !other.is_percentage && (unit.is_some() || other.has_dollar_sign);
        }
        self.has_dollar_sign && matches!(unit, Some("cent" | "eur"))
    }

    /// `other` is the right answer.
    pub fn equals(&self, other: &Self) -> bool {
        let (Some(own), Some(others)) = (&self.value, &other.value) else {
            return false;
        };
        if let (Some(a), Some(b)) = (&self.unit, &other.unit)
            && !units::are_same(a, b)
        {
            return false;
        }
        if self.rules_out_unit_of(other) || other.rules_out_unit_of(self) {
            return false;
        }
        // 25% is 0.25, and it also answers a question that asks for the percentage, 25.
        let as_percentage =
            |value: &Value| value.clone().into_scalar().map(|scalar| Value::Scalar(scalar.hundredth()));
        // A whole number is a count or the percentage itself, so 5000% is not 50.
        let is_whole_as_percentage = self.is_percentage && other.text.parse::<i64>().is_ok();
        !is_whole_as_percentage && own.answers(others)
            || match (self.is_percentage, other.is_percentage) {
                (true, false) => as_percentage(others).is_some_and(|others| own.equals(&others)),
                (false, true) => as_percentage(own).is_some_and(|own| own.equals(others)),
                _ => false,
            }
    }
}

/// Whether the words between two values make them neither a list, nor alternatives, nor one measure.
fn are_unrelated(gap: &str) -> bool {
    let words: Vec<&str> = gap.split([' ', ',']).filter(|word| !word.is_empty()).collect();
    let is_listed = matches!(words[..], [_, last] if is_one_of(last, CONNECTIVES));
    let is_weighed = words.iter().any(|word| is_one_of(word, "or no so maybe otherwise than"));
    words.len() > 1 && !is_listed && !is_weighed
}

fn spelled_out(text: &str) -> String {
    let text = number_words::in_digits(text);
    let text = BELOW_ZERO.replace_all(&text, "-$1");
    let text = LOSS.replace_all(&text, "loss -$1$2");
    let text = AND_A_HALF.replace_all(&text, "$1 1/2");
    ANGLE.replace_all(&text, r"$1($3$4\pi/180)").into_owned()
}

/// A calculation that cannot be evaluated, such as the end of `9 eggs * 2 = 18`, still has its result.
fn value_of(tokens: &[Token]) -> Option<Value> {
    expression::evaluate(tokens).or_else(|| {
        let equals_sign = tokens.iter().rposition(is_equals_sign)?;
        expression::evaluate(&tokens[equals_sign + 1..])
    })
}

fn value_of_several(runs: &[Run]) -> Option<Value> {
    let values = runs.iter().map(|run| value_of(&run.tokens)).collect::<Option<_>>()?;
    let is_inequality =
        |run: &Run| run.tokens.iter().any(|token| matches!(token, Token::Symbol('<' | '≤' | '>' | '≥')));
    if runs.iter().all(is_inequality) {
        return runs[1..].iter().all(|run| run.word_before == "or").then_some(Value::Union(values));
    }
    // "5 feet 5 inches" does not say 5 twice.
    let named_units: Vec<&String> = runs.iter().filter_map(|run| run.word_after.as_ref()).collect();
    let has_one_unit = named_units.iter().all(|unit| units::are_same(unit, named_units[0]));
    Some(if has_one_unit { Value::listing(values) } else { Value::Unordered(values) })
}
