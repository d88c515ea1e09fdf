//! Finds the stretches of mathematics among the words of a statement.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::tokens::{self, Placed, Token};
use super::{is_one_of, pattern, units};

/// The number after one of these is a circumstance, as in "$18 in 3 days" and "the 3 farms have 260".
const BEFORE_A_CIRCUMSTANCE: &str =
    "the in after for per on each every from of at with by during within across over all";
pub(super) const CONNECTIVES: &str = "or and to 或 和";

static NEGATION: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?i)(\bnot|n't|\bnot be|rather than|instead of) $"));
static REJECTION: LazyLock<Regex> = LazyLock::new(|| pattern(r"^ is (wrong|incorrect)\b"));
/// What precedes the 3 of "On day 3, she read 18" and of "It takes 18 minutes to travel 3 miles".
static SETTING: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?i)^(on|after|by|during) [a-z]+ $|\b(takes?|took|needs?) [0-9.,]+( [a-z]+){1,2} to [a-z]+ $")
});

/// A stretch of mathematics between words.
pub(super) struct Run {
    pub span: Range<usize>,
    pub tokens: Vec<Token>,
    pub word_before: String,
    pub word_after: Option<String>,
}

pub(super) fn between<'a>(text: &'a str, pair: &[Run]) -> &'a str {
    text.get(pair[0].span.end..pair[1].span.start).unwrap_or_default()
}

pub(super) fn is_equals_sign(token: &Token) -> bool {
    matches!(token, Token::Symbol('=' | '≈'))
}

/// The runs that may be the answer: not those that are denied, steps of a calculation, or circumstances.
pub(super) fn offered(text: &str) -> Vec<Run> {
    let mut runs = runs(text);
    runs.retain(|run| !NEGATION.is_match(&text[..run.span.start]) && !is_one_of(&run.word_before, "step"));
    let is_rejected = |run: &Run| REJECTION.is_match(&text[run.span.end..]);
    if !runs.iter().all(is_rejected) {
        runs.retain(|run| !is_rejected(run));
    }
    let is_numeric =
        |run: &Run| run.tokens.iter().any(|token| matches!(token, Token::Number(..) | Token::Command(_)));
    // A lone letter in a sentence is a name, as in "the value of x is 5".
    if runs.iter().any(is_numeric) {
        runs.retain(is_numeric);
    }
    let ends_calculation = |run: &Run| {
        matches!(run.tokens.first(), Some(Token::Symbol('=' | '≈' | '+' | '-' | '*' | '/')))
            && run.tokens.iter().any(is_equals_sign)
    };
    if let Some(result) = runs.iter().rposition(ends_calculation) {
        runs.drain(..result);
    }
    let is_circumstance = |run: &Run| {
        let after = &text[run.span.end..];
        if after.starts_with(" of them") || after.starts_with(" of which") {
            return true;
        }
        let is_total = text[..run.span.start].ends_with("total of ");
        (is_one_of(&run.word_before, BEFORE_A_CIRCUMSTANCE) || SETTING.is_match(&text[..run.span.start]))
            && !is_total
            && !run.tokens.iter().any(is_equals_sign)
    };
    let has_alternative = runs.iter().any(|run| is_one_of(&run.word_before, CONNECTIVES));
    if !has_alternative && !runs.iter().all(is_circumstance) {
        runs.retain(|run| !is_circumstance(run));
    }
    runs
}

pub(super) fn runs(text: &str) -> Vec<Run> {
    let placed = tokens::split(text);
    let word_at = |index: Option<usize>| match &placed.get(index?)?.token {
        Token::Word(word) => Some(word.clone()),
        _ => None,
    };
    let mut runs = Vec::new();
    let mut start = 0;
    for stretch in placed.split(|placed| matches!(placed.token, Token::Word(_))) {
        let inner = without_punctuation(stretch);
        let has_operand =
            inner.iter().any(|placed| !matches!(placed.token, Token::Symbol(symbol) if symbol != '∅'));
        if let (Some(first), Some(last), true) = (inner.first(), inner.last(), has_operand) {
            runs.push(Run {
                span: first.span.start..last.span.end,
                tokens: inner.iter().map(|placed| placed.token.clone()).collect(),
                word_before: word_at(usize::checked_sub(start, 1)).unwrap_or_default(),
                word_after: word_at(Some(start + stretch.len())).filter(|word| could_be_unit(word)),
            });
        }
        start += stretch.len() + 1;
    }
    runs
}

fn could_be_unit(word: &str) -> bool {
    units::known(word).is_some() || word.len() > 3 && word.ends_with('s')
}

/// Without the commas, brackets and emphasis of the sentence around it.
fn without_punctuation(mut stretch: &[Placed]) -> &[Placed] {
    let count = |stretch: &[Placed], symbols: &str| {
        stretch.iter().filter(|placed| is_symbol(placed, symbols)).count()
    };
    let mut unclosed = count(stretch, "([{") as isize - count(stretch, ")]}") as isize;
    while let [first, rest @ ..] = stretch {
        if is_symbol(first, ")]}") {
            unclosed += 1;
        } else if unclosed > 0 && is_symbol(first, "([{") {
            unclosed -= 1;
        } else if !is_symbol(first, ",_") {
            break;
        }
        stretch = rest;
    }
    while let [rest @ .., last] = stretch {
        if unclosed < 0 && is_symbol(last, ")]}") {
            unclosed += 1;
        } else if !is_symbol(last, ",([{*/_-") {
            break;
        }
        stretch = rest;
    }
    // The closing star of `*18*` has gone, and no product opens with one.
    match stretch {
        [first, rest @ ..] if is_symbol(first, "*") && count(rest, "=") == 0 => rest,
        _ => stretch,
    }
}

fn is_symbol(placed: &Placed, symbols: &str) -> bool {
    matches!(placed.token, Token::Symbol(symbol) if symbols.contains(symbol))
}
