//! Splits a plain statement into numbers, symbols and words, and tells variables from words and units.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::{is_one_of, number_words, pattern, units};

pub(super) const FUNCTIONS: &str = "sin cos tan cot sec csc arcsin arccos arctan ln log exp";

static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"^(?<whole>[1-9][0-9]{0,2}([, '_][0-9]{3})+|[1-9][0-9]?(,[0-9]{2})+,[0-9]{3}|[0-9]*)",
        r"(\.(?<fixed>[0-9]*)\\(overline|bar)\{(?<recurring>[0-9]+)\}|(?<decimals>\.[0-9]+))?",
        r"(?<exponent>[eE][+-]?[0-9]+)?",
    ))
});
static COMMAND: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^\\((begin|end)\{[a-z]+\}(\{[lcr]+\})?|[a-zA-Z]+|.)"));
static LETTERS: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^(square root of|divided by|[a-zA-Z]+('[a-z]+)?|\p{L})"));
/// The `^2` of `cm^2` and the `/s` of `m/s`.
static REST_OF_UNIT: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^( ?\^\{?-?[123]\}?| ?/ ?[a-zA-Z]+|-[a-z]{2,})*"));

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Token {
    /// With its digits, if they are exactly its value.
    Number(f64, Option<String>),
    Variable(char),
    /// Without its backslash.
    Command(String),
    Symbol(char),
    /// Also punctuation that is not mathematics.
    Word(String),
}

#[derive(Clone, Debug)]
pub(super) struct Placed {
    pub token: Token,
    pub span: Range<usize>,
}

pub(super) fn split(text: &str) -> Vec<Placed> {
    let mut placed: Vec<Placed> = Vec::new();
    let mut at = 0;
    while let Some(letter) = text[at..].chars().next() {
        let (before, rest) = text.split_at(at);
        let previous = placed.last().map(|last| &last.token);
        let (tokens, length) = if let Some((number, length)) = number(before, rest) {
            (vec![number], length)
        } else if let Some(command) = COMMAND.find(rest) {
            let name = command.as_str()[1..].split_inclusive('{').next().unwrap_or_default();
            (vec![Token::Command(name.to_owned())], command.len())
        } else if let Some(word) = LETTERS.find(rest) {
            let after = &rest[word.len()..];
            match mathematics(word.as_str(), before, after, previous) {
                Some(tokens) => (tokens, word.len()),
                None => {
                    let rest_of_unit = REST_OF_UNIT.find(after).map_or(0, |found| found.len());
                    (vec![Token::Word(word.as_str().to_owned())], word.len() + rest_of_unit)
                }
            }
        } else {
            (symbol(letter, before, &rest[letter.len_utf8()..]).into_iter().collect(), letter.len_utf8())
        };
        placed.extend(tokens.into_iter().map(|token| Placed { token, span: at..at + length }));
        at += length;
    }
    placed
}

fn number(before: &str, rest: &str) -> Option<(Token, usize)> {
    // In `done.5` and `1.2.3` the point does not open a number.
    let opens_decimals =
        rest.starts_with('.') && !before.ends_with(|c: char| c.is_alphanumeric() || c == '.');
    if !opens_decimals && !rest.starts_with(starts_number) {
        return None;
    }
    let mut found = NUMBER.captures(rest)?;
    // In `1,2345` and `(1,200)` the comma separates two numbers.
    let after = &rest[found[0].len()..];
    let is_pair =
        before.ends_with(['(', '[']) && after.starts_with([')', ']']) && found[0].matches(',').count() == 1;
    if is_pair || after.starts_with(starts_number) {
        found = NUMBER.captures(rest.split([',', ' ', '\'', '_']).next()?)?;
    }
    let part = |name| found.name(name).map_or("", |part| part.as_str());
    let whole = part("whole").replace([',', ' ', '\'', '_'], "");
    if !part("recurring").is_empty() {
        let expanded = format!("{whole}.{}{}", part("fixed"), part("recurring").repeat(20));
        return Some((Token::Number(expanded.parse().ok()?, None), found[0].len()));
    }
    let digits = whole + part("decimals");
    let value = format!("{digits}{}", part("exponent")).parse().ok()?;
    Some((Token::Number(value, part("exponent").is_empty().then_some(digits)), found[0].len()))
}

fn starts_number(letter: char) -> bool {
    letter.is_ascii_digit()
}

fn symbol(letter: char, before: &str, after: &str) -> Option<Token> {
    let is_between_digits =
        before.trim_end().ends_with(starts_number) && after.trim_start().starts_with(starts_number);
    match letter {
        ' ' | '°' | '~' | '"' => None,
        ':' | '.' if is_between_digits => Some(Token::Symbol(letter)),
        '!' if before.ends_with(starts_number) && after.starts_with([')', '/', '}']) => {
            Some(Token::Symbol('!'))
        }
        ';' => Some(Token::Symbol(',')),
        '∈' => Some(Token::Symbol('=')),
        _ if "+-*/^_=<>≤≥≈≠±∓()[]{}|,%&∪∅".contains(letter) => Some(Token::Symbol(letter)),
        _ => Some(Token::Word(letter.to_string())),
    }
}

/// The tokens that `word` stands for, unless it is prose or a unit.
fn mathematics(word: &str, before: &str, after: &str, previous: Option<&Token>) -> Option<Vec<Token>> {
    let follows_number = matches!(previous, Some(Token::Number(..)));
    let precedes_number = after.trim_start().starts_with(|next: char| starts_number(next) || next == '\\');
    let is_suffix =
        before.ends_with(starts_number) && !is_in_formula(before.trim_end_matches(starts_number), after);
    let times = |factor| Some(vec![Token::Symbol('*'), Token::Number(factor, None)]);
    let symbol = |symbol| Some(vec![Token::Symbol(symbol)]);
    let command = |name: &str| Some(vec![Token::Command(name.to_owned())]);
    if let Some(scale) = number_words::scale(word).filter(|_| follows_number) {
        return times(scale);
    }
    match word.to_lowercase().as_str() {
        "k" if is_suffix => times(1e3),
        "m" if is_suffix && word == "M" => times(1e6),
        "minus" | "negative" | "负" if precedes_number => symbol('-'),
        "plus" if precedes_number => symbol('+'),
        "times" | "x" if follows_number && precedes_number => symbol('*'),
        "over" | "divided by" if follows_number && precedes_number => symbol('/'),
        "squared" if follows_number => Some(vec![Token::Symbol('^'), Token::Number(2.0, None)]),
        "cubed" if follows_number => Some(vec![Token::Symbol('^'), Token::Number(3.0, None)]),
        "percent" => symbol('%'),
        "equals" => symbol('='),
        "degree" | "degrees" => Some(Vec::new()),
        "u" if before.ends_with([')', ']', ' ']) && after.trim_start().starts_with(['(', '[']) => symbol('∪'),
        "pi" => command("pi"),
        "inf" | "infinity" => command("infty"),
        "sqrt" | "square root of" => command("surd"),
        _ if follows_number && is_unit(word, before, after) => None,
        _ if is_one_of(word, FUNCTIONS) => command(word),
        _ if are_variables(word, before, after) => Some(word.chars().map(Token::Variable).collect()),
        _ => None,
    }
}

fn is_unit(word: &str, before: &str, after: &str) -> bool {
    let is_attached = before.ends_with(starts_number);
    if word.len() > 1 {
        return units::known(word).is_some() || is_one_of(word, "st nd rd th");
    }
    let is_symbol = units::known(word).is_some() || "CFKNVW".contains(word);
    let is_term = after.trim_start().starts_with(['+', '-'])
        || is_attached && is_in_formula(before.trim_end_matches(starts_number), "");
    is_symbol && !is_term
}

fn are_variables(word: &str, before: &str, after: &str) -> bool {
    if !word.is_ascii() || word.len() > 3 {
        return false;
    }
    if word.len() == 1 {
        let next_word = after.strip_prefix(' ').unwrap_or_default();
        let is_english = "aAI".contains(word) && next_word.starts_with(char::is_alphanumeric);
        return !is_english || before.ends_with(starts_number);
    }
    let touches_formula = before.ends_with(|last: char| starts_number(last) || last == '{');
    touches_formula || is_in_formula(before, after) || word.chars().all(|letter| "xyz".contains(letter))
}

fn is_in_formula(before: &str, after: &str) -> bool {
    let follows_operator = before.trim_end().ends_with(['+', '^']) || before.ends_with(" - ");
    follows_operator || after.trim_start().starts_with(['+', '^'])
}
