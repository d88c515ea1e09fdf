//! Finds the answer in a reply, and grades it. The reasoning before it is never graded.

use std::fmt;

use super::numbers::numbers;
use crate::base::text::shortened;

/// What precedes the answer in GSM8K's solutions.
pub(super) const GSM8K_PREFIX: &str = "####";
/// What follows the last of these is the reply's answer.
const ANSWER_PREFIXES: [&str; 4] = ["answer:", "answer**:", GSM8K_PREFIX, "\\boxed{"];
/// It also opens remarks such as "this answer is based on", so it counts only without the others.
const WEAK_ANSWER_PREFIX: &str = "answer is";
/// Only the last few are tried, so that a reply which repeats a prefix without end is quick to grade.
const MAX_MATCHES_PER_PREFIX: usize = 8;
/// Before one of these, "A" or "I" is a choice and not a word, as in "A because it fits".
const WORDS_AFTER_A_CHOICE: [&str; 6] = ["because", "since", "as", "is", "which", "and"];
/// How far into a stated answer a choice is looked for.
const MAX_WORDS_SEARCHED: usize = 12;
const RELATIVE_TOLERANCE: f64 = 1e-9;
/// The answer that a reply gave is stored in the request's record.
const MAX_GIVEN_BYTES: usize = 100;

/// The right answer to a question.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Expected {
    Number(f64),
    Choice { letter: char, choices: usize },
    Exact(String),
}

impl fmt::Display for Expected {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => write!(formatter, "{number}"),
            Self::Choice { letter, .. } => write!(formatter, "{letter}"),
            Self::Exact(text) => formatter.write_str(text),
        }
    }
}

impl Expected {
    pub(super) fn instruction(&self) -> &'static str {
        match self {
            Self::Number(_) => "Work it out, and end with a line that has \"Answer:\" and only the number.",
            Self::Choice { .. } => {
                "Work it out, and end with a line that has \"Answer:\" and only the letter of your choice."
            }
            Self::Exact(_) => "End with a line that has \"Answer:\" and only the answer.",
        }
    }

    /// The answer that the reply gave, if any, and whether it is right.
    pub fn grade(&self, reply: &str) -> (Option<String>, bool) {
        let reply = without_reasoning(reply);
        let (given, is_right) = match self {
            Self::Number(expected) => {
                let given = given_number(reply);
                let is_close = |given: f64| (given - expected).abs() <= RELATIVE_TOLERANCE * expected.abs();
                (given.map(|given| given.to_string()), given.is_some_and(is_close))
            }
            Self::Choice { letter, choices } => {
                let given = given_choice(reply, *choices);
                (given.map(String::from), given == Some(*letter))
            }
            Self::Exact(expected) => {
                let given = stated_answers(reply).first().copied().unwrap_or(reply);
                (Some(given.trim().to_owned()), normalised(given) == normalised(expected))
            }
        };
        (given.map(|given| shortened(&given, MAX_GIVEN_BYTES)), is_right)
    }

    /// Whether the number is anywhere in the text, which is all that a smoke check asks.
    pub fn is_mentioned_in(&self, text: &str) -> bool {
        numbers(text).any(|number| *self == Self::Number(number))
    }
}

/// A server without a reasoning parser leaves the reasoning in the content.
fn without_reasoning(reply: &str) -> &str {
    let after_closed = reply.rsplit_once("</think>").map_or(reply, |(_, after)| after);
    let before_unclosed = after_closed.split_once("<think>").map_or(after_closed, |(before, _)| before);
    before_unclosed.trim()
}

/// The lines that may state the answer, the likeliest first.
fn stated_answers(reply: &str) -> Vec<&str> {
    let mut lines = lines_after(&ANSWER_PREFIXES, reply);
    lines.extend(lines_after(&[WEAK_ANSWER_PREFIX], reply));
    lines
}

/// The line after each of `prefixes`, in any letter case. The last comes first, since a reply may correct
/// itself.
fn lines_after<'a>(prefixes: &[&str], reply: &'a str) -> Vec<&'a str> {
    let lower_case = reply.to_ascii_lowercase();
    let mut found = Vec::new();
    for prefix in prefixes {
        found.extend(lower_case.rmatch_indices(prefix).take(MAX_MATCHES_PER_PREFIX));
    }
    found.sort_unstable_by(|a, b| b.cmp(a));
    let mut lines = Vec::new();
    for (at, prefix) in found {
        let rest = &reply[at + prefix.len()..];
        let Some(line) = rest.lines().find(|line| line.contains(char::is_alphanumeric)) else {
            continue;
        };
        // In Markdown, four hashes before words make a heading.
        let is_heading = prefix == GSM8K_PREFIX && line.matches(char::is_alphabetic).count() > 1;
        if !is_heading {
            lines.push(line);
        }
    }
    lines
}

/// The stated number, or else the reply's last.
fn given_number(reply: &str) -> Option<f64> {
    // In `Answer: 3 + 4 = 7`, the answer is what follows the last equals sign.
    let stated_number = |line: &str| numbers(line.rsplit('=').next()?).next();
    stated_answers(reply).into_iter().find_map(stated_number).or_else(|| numbers(reply).last())
}

/// The stated choice, or else the one that opens the reply.
fn given_choice(reply: &str, choices: usize) -> Option<char> {
    let stated = stated_answers(reply).into_iter().find_map(|line| stated_choice(line, choices));
    stated.or_else(|| opening_choice(reply, choices))
}

/// The first letter of a choice that is not a word of a phrase, as "I" is in "I think C".
fn stated_choice(line: &str, choices: usize) -> Option<char> {
    let starts_phrase =
        |word: &&str| word.starts_with(char::is_lowercase) && !WORDS_AFTER_A_CHOICE.contains(word);
    let words: Vec<&str> = words(line).take(MAX_WORDS_SEARCHED).collect();
    for (index, word) in words.iter().enumerate() {
        let Some(letter) = choice_letter(word, choices) else {
            continue;
        };
        let could_be_a_word = "AI".contains(letter) || letter.is_lowercase();
        let has_punctuation = word.len() > 1;
        if !could_be_a_word || has_punctuation || !words.get(index + 1).is_some_and(starts_phrase) {
            return Some(letter.to_ascii_uppercase());
        }
    }
    None
}

/// A letter that is the whole reply, or that opens it with punctuation as in `C) Paris`.
fn opening_choice(reply: &str, choices: usize) -> Option<char> {
    let mut words = words(reply);
    let first = words.next()?;
    let letter = choice_letter(first, choices)?;
    let has_punctuation = first.len() > 1;
    let is_whole_reply = words.next().is_none();
    if has_punctuation || is_whole_reply { Some(letter.to_ascii_uppercase()) } else { None }
}

/// Splits at white space, and at the markup of LaTeX and Markdown.
fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| letter.is_whitespace() || "{}*$".contains(letter))
        .filter(|word| !word.is_empty())
}

/// The letter in its own case, if `word` without its punctuation is the letter of one of the choices.
fn choice_letter(word: &str, choices: usize) -> Option<char> {
    let &[byte] = word.trim_matches(|letter: char| !letter.is_alphanumeric()).as_bytes() else {
        return None;
    };
    let is_a_choice = (b'A'..=b'Z').take(choices).any(|choice| choice.eq_ignore_ascii_case(&byte));
    if is_a_choice { Some(char::from(byte)) } else { None }
}

/// Without case, spacing, and the punctuation and markup around an answer.
fn normalised(text: &str) -> String {
    let text = text.replace("\\text{", "");
    let bare = text.trim_matches(|letter: char| letter.is_whitespace() || "*\"'`.!:${}".contains(letter));
    bare.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn assert_right(expected: &Expected, replies: &[&str]) {
        for reply in replies {
            let (given, is_right) = expected.grade(reply);
            assert!(is_right, "{reply} gave {given:?}");
        }
    }

    #[track_caller]
    fn assert_wrong(expected: &Expected, replies: &[&str]) {
        for reply in replies {
            let (_, is_right) = expected.grade(reply);
            assert!(!is_right, "{reply}");
        }
    }

    #[test]
    fn a_number_is_graded_by_the_last_statement_or_else_the_last_number() {
        let right = [
            "Answer: 1200",
            "**Answer:** $1,200.00 in 3 days",
            "**Answer**:\n\n1200",
            "The answer is 5. No, wait.\n#### 1200",
            "so \\boxed{1{,}200}. I hope that this answer is helpful.",
            "Answer: 2 * 600 = 1200",
            "From 1500-300 we get 1200.",
            "<think>Answer: 7</think>It is 1200",
            "Answer: 1 200\n\nThis answer is based on 16 eggs.",
            "#### Step 1: eggs\n#### Step 2: money\nShe makes 1200",
        ];
        let wrong = [
            "1200 is too much. Answer: 120",
            "Answer: -1200",
            "Answer: 12000",
            "Answer: 1200.5",
            "<think>Answer: 1200</think>No idea",
            "!!!",
            "<think>maybe 1200",
            "Answer: 1200/7",
            "",
        ];
        assert_right(&Expected::Number(1200.0), &right);
        assert_wrong(&Expected::Number(1200.0), &wrong);
    }

    #[test]
    fn a_number_may_be_a_fraction_or_negative() {
        let half = Expected::Number(0.5);
        assert_right(&half, &["Answer: .5", ".5", "Answer: 1/2", "\\boxed{\\dfrac{1}{2}}"]);
        assert_wrong(&half, &["Answer: 5", "It is done.5"]);
        let negative = Expected::Number(-3.0);
        assert_right(&negative, &["Answer: −3", "Answer: -$3", "-3"]);
        assert_wrong(&negative, &["10-3"]);
    }

    #[test]
    fn a_choice_is_a_letter_and_never_a_word() {
        let right = [
            "Answer: C",
            "The answer is (C).",
            "**Answer: c**",
            "\\boxed{\\text{C}}",
            "C",
            "C) Paris",
            "Answer: I think C is right",
            "Answer: C\n\nNote: the answer is not B.",
        ];
        let third = Expected::Choice { letter: 'C', choices: 10 };
        assert_right(&third, &right);
        assert_wrong(&third, &["C is wrong. Answer: B", "Cats", "Vitamin C"]);
        let first = Expected::Choice { letter: 'A', choices: 4 };
        assert_right(
            &first,
            &["Answer: A", "Answer: A. Paris", "Answer: A - Paris", "Answer: A because it fits"],
        );
        assert_wrong(&first, &["A good guess is B", "The answer is a bit unclear"]);
    }

    #[test]
    fn exact_answers_ignore_case_and_framing() {
        let expected = Expected::Exact("New York".into());
        let right = [
            "new  york.",
            "So:\nAnswer: **New York**\nI hope this answer is helpful.",
            "\\boxed{\\text{New York}}",
            "The answer is: New York!",
        ];
        assert_right(&expected, &right);
        assert_wrong(&expected, &["Answer: New York City", "Not New York"]);
    }
}
