//! Splits sentences, and compares answers that are words.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use unicode_normalization::UnicodeNormalization;

use super::{dates, is_one_of, pattern};

static SENTENCE_END: LazyLock<Regex> = LazyLock::new(|| pattern(r"[.!?]\**\s+|。"));
static REMARK: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"(?i),? (because|since|although|assuming|given that|i\.e\.) ",
        r"|, (which|as|where|when|if|not|but not) | [—-] [a-z]{2,} | (explanation|reason|reasoning|note):",
    ))
});
static BRACKETED: LazyLock<Regex> = LazyLock::new(|| pattern(r"([^\s,=+*/-]) +\(([^()]*)\)"));
/// Words, or a sum without variables. Either is an explanation when it follows an answer in brackets.
static EXPLANATION: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(^|[^\\\p{L}])\p{L}{2,}|^([\d\s.+*/=%x-]*=[\d\s.]*|[\d\s.+*/%-]*)$"));
static LEAD_IN: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?i)^(\w+, )?[^,]*\b(is|are|was|were|be|it's) "));
/// As in "He was born in". "Midnight in" has no verb, and "of" may be part of a name.
static UP_TO_PREPOSITION: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^(\p{Lu}\w* )+([a-z]+ )*?[a-z]+(ed|en|orn|s) (in|at|on|by|called|named) "));
static PREDICATE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r" (is|are|was|were) (the|correct|right)\b[^,]*$"));
/// The label of a choice that is listed in the question's own text.
static LABEL: LazyLock<Regex> = LazyLock::new(|| pattern(r"^\(?([A-Z])\) .*"));
static SECOND_THOUGHT: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(Or|No,|Wait,|Actually,?) "));
static REFUSAL: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"(?i)\b(i|we) (cannot|can.t|could not|couldn.t|do not know|don.t know|am unable)",
        r"|\b(not sure|no idea|(not enough|no) information)\b|^n/a\.?$",
    ))
});

/// A sentence that opens with "Or" or "No," stays with the one before, since it may offer a second answer.
pub(super) fn sentences(line: &str) -> Vec<&str> {
    let mut sentences = Vec::new();
    let mut start = 0;
    for end in SENTENCE_END.find_iter(line) {
        let last_word = line[..end.start()].rsplit([' ', '.']).next().unwrap_or_default();
        let is_abbreviation = is_one_of(last_word, "approx ca mr mrs ms dr st rs sq v vs");
        if !is_abbreviation && !SECOND_THOUGHT.is_match(&line[end.end()..]) {
            sentences.push(&line[start..end.end()]);
            start = end.end();
        }
    }
    sentences.push(&line[start..]);
    sentences.retain(|sentence| !sentence.trim().is_empty());
    sentences
}

/// The first sentence, without the reasons that follow its answer.
pub(super) fn without_remarks(text: &str) -> String {
    let sentence = sentences(text).first().copied().unwrap_or_default();
    let clause = REMARK.find(sentence).map_or(sentence, |remark| &sentence[..remark.start()]);
    without_explanations(clause)
}

/// Drops "(9 eggs at $2)". A second answer such as "(or 20)" loses only its brackets.
pub(super) fn without_explanations(text: &str) -> String {
    let replaced = BRACKETED.replace_all(text, |found: &Captures<'_>| {
        let (before, inside) = (&found[1], &found[2]);
        if inside.starts_with("or ") {
            format!("{before} {inside}")
        } else if EXPLANATION.is_match(inside) {
            before.to_owned()
        } else {
            found[0].to_owned()
        }
    });
    replaced.into_owned()
}

pub(super) fn is_refusal(text: &str) -> bool {
    REFUSAL.is_match(text)
}

/// Whether `text` says `answer` and nothing else, apart from a lead-in and reasons.
pub(super) fn says(text: &str, answer: &str) -> bool {
    let answer = comparable(answer);
    if answer.is_empty() {
        return false;
    }
    let clause = without_remarks(text);
    if let Some(opening) = opening_yes_or_no(text).filter(|_| is_one_of(&answer, "yes no")) {
        return opening == answer;
    }
    if comparable(text) == answer || comparable(&clause) == answer {
        return true;
    }
    let shorter = [
        LEAD_IN.replace(&clause, ""),
        UP_TO_PREPOSITION.replace(&clause, ""),
        PREDICATE.replace(&clause, ""),
        LABEL.replace(&clause, "$1"),
    ];
    !has_doubt(&clause) && shorter.iter().any(|form| comparable(form) == answer)
}

/// Whether a sentence denies, hedges or compares what it names.
pub(super) fn has_doubt(text: &str) -> bool {
    let is_doubt = |word| is_one_of(word, "or not never neither wrong incorrect than unlike near");
    text.contains("n't ") || text.split(' ').any(is_doubt)
}

/// The "no" of "No, 91 is 7 times 13".
pub(super) fn opening_yes_or_no(text: &str) -> Option<String> {
    let clause = without_remarks(text);
    let (opening, rest) = clause.split_once([',', ';', ':']).unwrap_or((&clause, ""));
    let opening = comparable(opening);
    let offers_both = is_one_of(&comparable(rest.trim_start().trim_start_matches("or ")), "yes no");
    (is_one_of(&opening, "yes no") && !offers_both).then_some(opening)
}

/// Without case, accents, spacing, an opening article, and the punctuation around an answer.
pub(super) fn comparable(text: &str) -> String {
    let is_accent = |letter: &char| ('\u{300}'..='\u{36f}').contains(letter);
    let lower_case: String =
        text.to_lowercase().replace(['{', '}'], "").nfd().filter(|letter| !is_accent(letter)).collect();
    let lower_case = dates::in_iso_form(&lower_case);
    let bare = lower_case.trim_start_matches([' ', '"', '\'', ':', '*', '_']);
    let bare = bare.trim_end_matches([' ', '"', '\'', ':', '*', '_', '.', '!', ',', '。']);
    let in_brackets = bare.strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
    let bare = in_brackets.filter(|inside| inside.chars().all(char::is_alphabetic)).unwrap_or(bare);
    let bare = ["the ", "an ", "a "].iter().find_map(|article| bare.strip_prefix(article)).unwrap_or(bare);
    let mut joined = String::new();
    for word in bare.split_whitespace() {
        if joined.ends_with(char::is_numeric) && word.starts_with(char::is_numeric) {
            joined.push(' ');
        }
        // A hyphen is spelling among letters, and may be a sign elsewhere.
        let is_compound = word.split('-').all(|part| part.len() > 1 && part.chars().all(char::is_alphabetic));
        joined.extend(word.chars().filter(|letter| !(is_compound && *letter == '-')));
    }
    match joined.as_str() {
        "true" => "yes".to_owned(),
        "false" => "no".to_owned(),
        _ => joined,
    }
}
