//! Reads which choice a statement names, by its letter or by its text.

use std::sync::LazyLock;

use regex::Regex;

use super::quantity::Quantity;
use super::statement::{MAX_STATEMENT_BYTES, Source, Statement};
use super::{Grade, is_one_of, notation, pattern, prose, start_of};

/// Before one of these, "A" or "I" is a choice and not a word, as in "A because it fits".
const WORDS_AFTER_A_CHOICE: &str = "because since as is which and or";
/// After one of these, a letter is a choice and not part of a name such as "vitamin C".
const WORDS_BEFORE_A_CHOICE: &str = "option options choice letter answer is be it's choose pick select \
    with think say both either probably likely clearly definitely so therefore thus hence";

static WORD: LazyLock<Regex> = LazyLock::new(|| pattern(r"[\\\p{Latin}0-9']+"));
/// What stands between two letters that are both offered.
static CONNECTIVE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r#"(?i)^[)\]" ]*[,/&+;或和]?[(\[" ]*$"#,
        r"|\b(or|and|no,|actually,?)( maybe| possibly| perhaps| also)?( option)? \(?$",
    ))
});
/// How a sentence without a marker says that it gives the answer.
static VERDICT: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"\b[A-Z]\)? (is|seems) (the )?(correct|right|best)|(?i:choose|pick|select|go with|going with|选)",
        r"|(?i:\b(is|be|it's|so|therefore|thus|hence),? (option |choice )?)\(?[A-Z]\)?( ?\.?$|[).:] )",
    ))
});
static OPENS_WITH_LETTER: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^((?i:option|choice) )?[(\[]?[A-Za-z]([)\].:]( |$)|$)"));
static REJECTION: LazyLock<Regex> = LazyLock::new(|| pattern(r"^\)? is (wrong|incorrect|not)\b"));

pub(super) fn letter(index: usize) -> char {
    ('A'..='Z').nth(index).unwrap_or('?')
}

pub(super) fn grade(statement: &Statement, right: usize, choices: &[String]) -> Option<Grade> {
    let text = notation::plain(&statement.text);
    let choices: Vec<String> =
        choices.iter().map(|choice| notation::plain(start_of(choice, MAX_STATEMENT_BYTES))).collect();
    let named = named_choices(&text, statement.source, &choices);
    if named.is_empty() {
        return None;
    }
    let letters: Vec<String> = named.iter().map(|index| letter(*index).to_string()).collect();
    Some(Grade { given: Some(letters.join(", ")), is_right: named == [right] })
}

fn named_choices(text: &str, source: Source, choices: &[String]) -> Vec<usize> {
    let comparable = prose::comparable(text);
    // A lone letter is a label even if it is also a choice's text, as with blood groups.
    if let Some(index) = index_of_letter(&comparable).filter(|index| *index < choices.len()) {
        return vec![index];
    }
    if let Some(index) =
        only_match(choices, |choice| !comparable.is_empty() && prose::comparable(choice) == comparable)
    {
        return vec![index];
    }
    let may_have_letters = match source {
        Source::LastLabel | Source::Marked => true,
        Source::Opening => OPENS_WITH_LETTER.is_match(text),
        Source::Closing => VERDICT.is_match(text) || OPENS_WITH_LETTER.is_match(text),
    };
    let named = if may_have_letters { by_letter(text, choices) } else { Vec::new() };
    if !named.is_empty() || source == Source::Opening {
        return named;
    }
    by_text(text, choices).into_iter().collect()
}

/// The first letter that names a choice, and any that are offered with it.
fn by_letter(text: &str, choices: &[String]) -> Vec<usize> {
    let bare = text.trim_end_matches('.');
    let run_together: Option<Vec<usize>> = bare.split_inclusive(|_| true).map(index_of_letter).collect();
    if let Some(indices) = run_together
        && !bare.contains(char::is_lowercase)
        && indices.iter().all(|index| *index < choices.len())
    {
        return indices;
    }
    let mut letters = WORD.find_iter(text).filter_map(|word| {
        let index = index_of_letter(word.as_str().trim_matches('\''))?;
        let after = &text[word.end()..];
        (!is_english_word(word.as_str(), after) && !REJECTION.is_match(after)).then_some((index, word))
    });
    let label = letters.find(|(_, word)| is_label(word.as_str(), &text[..word.start()], &text[word.end()..]));
    let Some((first, label)) = label else {
        return Vec::new();
    };
    // A label followed by another choice's text names both.
    let description = text[label.end()..].trim_start_matches([' ', ')', ']', '.', ':', '-', ',']);
    let mut named = vec![first];
    if let Some(described) = by_text(description, choices) {
        named.push(described);
    } else {
        let mut previous_end = label.end();
        for (index, word) in letters {
            if index < choices.len()
                && is_also_offered(&text[previous_end..word.start()], &text[word.end()..])
            {
                named.push(index);
                previous_end = word.end();
            }
        }
    }
    named.sort_unstable();
    named.dedup();
    named
}

/// `gap` is what stands between a letter and the one named before it.
fn is_also_offered(gap: &str, after: &str) -> bool {
    let is_in_reason = prose::without_remarks(gap).trim().len() + " ()".len() < gap.trim().len();
    let in_brackets = gap.rsplit_once('(').filter(|(_, inside)| !inside.contains(')'));
    let is_in_aside =
        in_brackets.is_some_and(|(_, inside)| !inside.starts_with("or ") && !after.starts_with(')'));
    !is_in_reason && !is_in_aside && CONNECTIVE.is_match(gap)
}

fn is_english_word(word: &str, after: &str) -> bool {
    let next = after.strip_prefix(' ').and_then(|rest| rest.split(' ').next()).unwrap_or_default();
    is_one_of(word, "a i") && next.starts_with(char::is_lowercase) && !is_one_of(next, WORDS_AFTER_A_CHOICE)
}

fn is_label(word: &str, before: &str, after: &str) -> bool {
    let before_bracket = before.trim_end_matches([' ', '(', '[', '"']);
    let previous = before_bracket.rsplit(' ').next().unwrap_or_default();
    if is_one_of(previous, "not neither nor isn't") || before_bracket.ends_with("not option") {
        return false;
    }
    if after.trim_start().starts_with(['=', '^', '_', '\\', '<', '>', '≈']) {
        return false;
    }
    if before_bracket.is_empty() || before.ends_with(['(', '[']) && after.starts_with([')', ']']) {
        return true;
    }
    if word.starts_with(char::is_lowercase) {
        return is_one_of(previous, "option choice letter");
    }
    let follows_punctuation = before_bracket.ends_with([',', ':', '.']) || !previous.is_ascii();
    follows_punctuation || is_one_of(previous, WORDS_BEFORE_A_CHOICE) || after.starts_with(')')
}

fn by_text(text: &str, choices: &[String]) -> Option<usize> {
    let in_brackets = text.trim_end_matches('.').strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
    let by_words = |text: &str| only_match(choices, |choice| prose::says(text, choice));
    by_words(text).or_else(|| by_words(in_brackets?)).or_else(|| {
        let given = Quantity::alone(text)?;
        only_match(choices, |choice| Quantity::alone(choice).is_some_and(|choice| choice.equals(&given)))
    })
}

fn only_match(choices: &[String], is_match: impl Fn(&str) -> bool) -> Option<usize> {
    let mut matching = (0..choices.len()).filter(|index| is_match(&choices[*index]));
    let first = matching.next()?;
    matching.next().is_none().then_some(first)
}

fn index_of_letter(word: &str) -> Option<usize> {
    match word.as_bytes() {
        [letter] if letter.is_ascii_alphabetic() => Some(usize::from(letter.to_ascii_uppercase() - b'A')),
        _ => None,
    }
}
