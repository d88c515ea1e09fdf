//! Finds the answer in a reply, and marks it. The reasoning before it is never marked.

use std::fmt;

use crate::base::text::shortened;

/// What follows the last of these is the reply's answer.
const MARKS: [&str; 4] = ["answer:", "answer**:", "####", "\\boxed{"];
/// It also opens remarks such as "this answer is based on", so it counts only without the others.
const WEAK_MARK: &str = "answer is";
/// After these, a capital "A" or "I" is no word.
const AFTER_A_LETTER: [&str; 6] = ["because", "since", "as", "is", "which", "and"];
const GIVEN_BYTES: usize = 100;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Expected {
    Number(f64),
    Choice { letter: char, of: usize },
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

    /// What the reply gave, if anything, and whether that is right.
    pub fn mark(&self, reply: &str) -> (Option<String>, bool) {
        // A server without a reasoning parser leaves the reasoning in the content.
        let reply = reply.rsplit("</think>").next().and_then(|rest| rest.split("<think>").next());
        let reply = reply.unwrap_or_default().trim();
        let mut statements = statements(reply).into_iter();
        let (given, is_right) = match self {
            Self::Number(expected) => {
                // In `Answer: 3 + 4 = 7`, the answer is what follows the last equals sign.
                let in_statement = |line: &str| numbers(line.rsplit('=').next()?).next();
                let given = statements.find_map(in_statement).or_else(|| numbers(reply).last());
                (
                    given.map(|given| given.to_string()),
                    given.is_some_and(|given| (given - expected).abs() <= 1e-9 * expected.abs()),
                )
            }
            Self::Choice { letter, of } => {
                let given =
                    statements.find_map(|line| choice(line, *of, true)).or_else(|| choice(reply, *of, false));
                (given.map(String::from), given == Some(*letter))
            }
            Self::Exact(expected) => {
                let given = statements.next().unwrap_or(reply);
                (Some(given.trim().to_owned()), normalised(given) == normalised(expected))
            }
        };
        (given.map(|given| shortened(&given, GIVEN_BYTES)), is_right)
    }

    /// Whether the number is anywhere in the text, which is all that a smoke check asks.
    pub fn is_mentioned_in(&self, text: &str) -> bool {
        numbers(text).any(|number| *self == Self::Number(number))
    }
}

/// The lines that may state the answer, the likeliest first. A later one goes first, since a reply may correct itself.
fn statements(reply: &str) -> Vec<&str> {
    let lower = reply.to_ascii_lowercase();
    let after = |marks: &[&str]| {
        let last_few = marks.iter().flat_map(|mark| lower.rmatch_indices(mark).take(8));
        let mut found: Vec<(usize, &str)> = last_few.collect();
        found.sort_unstable_by(|a, b| b.cmp(a));
        found.into_iter().filter_map(|(at, mark)| {
            let line = reply[at + mark.len()..].lines().find(|line| line.contains(char::is_alphanumeric))?;
            // In Markdown, four hashes before words make a heading.
            (mark != "####" || line.matches(char::is_alphabetic).count() <= 1).then_some(line)
        })
    };
    after(&MARKS).chain(after(&[WEAK_MARK])).collect()
}

/// All of the text as one number, such as `-1,200.5`.
pub(super) fn plain_number(text: &str) -> Option<f64> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_digit() || b"-,.$/".contains(&byte));
    Some(numbers(text).collect::<Vec<_>>()).filter(|all| is_plain && all.len() == 1)?.pop()
}

fn numbers(text: &str) -> impl Iterator<Item = f64> + use<> {
    // LaTeX has its own ways to write thousands, and a currency may stand between the sign and the digits.
    let text = text
        .replace("{,}", ",")
        .replace("\\,", ",")
        .replace(",\\!", ",")
        .replace("}{", "/")
        .replace(['$', '\\'], "")
        .replace("dfrac{", "")
        .replace("frac{", "")
        .replace(['\u{a0}', '\u{202f}', '\u{2009}'], " ")
        .replace('−', "-")
        .into_bytes();
    let mut at = 0;
    std::iter::from_fn(move || {
        let digits_at = |from: usize| text.iter().skip(from).take_while(|byte| byte.is_ascii_digit()).count();
        let first = at + text[at..].iter().position(u8::is_ascii_digit)?;
        // In `.5` the point is part of the number, and in `done.5` it is not.
        let is_bare_fraction = matches!(&text[at..first], [b'.'] if at == 0)
            || matches!(&text[at..first], [.., b' ' | b'-' | b'{' | b':' | b'(' | b'=' | b'*', b'.']);
        let start = first - usize::from(is_bare_fraction);
        at = start + digits_at(start);
        let may_be_grouped = (1..=3).contains(&(at - start));
        while may_be_grouped && matches!(text.get(at), Some(b',' | b' ')) && digits_at(at + 1) == 3 {
            at += 4;
        }
        if text.get(at) == Some(&b'.') && digits_at(at + 1) > 0 {
            at += 1 + digits_at(at + 1);
        }
        let parsed =
            |digits: &[u8]| String::from_utf8_lossy(digits).replace([',', ' '], "").parse::<f64>().ok();
        let mut number = parsed(&text[start..at])?;
        if text.get(at) == Some(&b'/') && digits_at(at + 1) > 0 {
            let end = at + 1 + digits_at(at + 1);
            (number, at) = (number / parsed(&text[at + 1..end])?, end);
        }
        // In `10-3` the dash is no sign.
        let is_negative = matches!(&text[..start], [b'-'])
            || matches!(&text[..start], [.., before, b'-'] if !before.is_ascii_alphanumeric() && *before != b')');
        Some(if is_negative { -number } else { number })
    })
}

/// A capital that stands alone. Outside a statement it must open the reply, and not as a word such as "A" or "I".
fn choice(text: &str, of: usize, is_stated: bool) -> Option<char> {
    let words = text
        .split(|letter: char| letter.is_whitespace() || "{}*$".contains(letter))
        .filter(|word| !word.is_empty());
    let words: Vec<&str> = words.take(if is_stated { 12 } else { 2 }).collect();
    let letter = |(index, word): (usize, &&str)| {
        let bare = word.trim_matches(|letter: char| !letter.is_alphanumeric());
        let starts_a_phrase = |next: &&str| {
            next.starts_with(char::is_lowercase) && !(is_stated && AFTER_A_LETTER.contains(next))
        };
        let is_set_off = bare.len() < word.len()
            || !words.get(index + 1).is_some_and(|next| starts_a_phrase(next) || !is_stated);
        let only = bare.chars().next().filter(|_| bare.len() == 1)?;
        let could_be_a_word = !is_stated || "AI".contains(only) || only.is_lowercase();
        let only = only.to_ascii_uppercase();
        (('A'..='Z').take(of).any(|letter| letter == only) && (is_set_off || !could_be_a_word))
            .then_some(only)
    };
    words.iter().enumerate().take(if is_stated { usize::MAX } else { 1 }).find_map(letter)
}

/// Without case, spacing, and the marks that stand around an answer.
fn normalised(text: &str) -> String {
    let text = text.replace("\\text{", "");
    let bare = text.trim_matches(|letter: char| letter.is_whitespace() || "*\"'`.!:${}".contains(letter));
    bare.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn marks(expected: &Expected, right: &[&str], wrong: &[&str]) {
        right
            .iter()
            .for_each(|reply| assert!(expected.mark(reply).1, "{reply} gave {:?}", expected.mark(reply).0));
        wrong.iter().for_each(|reply| assert!(!expected.mark(reply).1, "{reply}"));
    }

    #[test]
    fn a_number_is_marked_by_the_last_statement_or_else_the_last_number() {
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
        marks(&Expected::Number(1200.0), &right, &wrong);
        marks(
            &Expected::Number(0.5),
            &["Answer: .5", ".5", "Answer: 1/2", "\\boxed{\\dfrac{1}{2}}"],
            &["Answer: 5", "It is done.5"],
        );
        assert_eq!([".5", "1/2"].map(plain_number), [Some(0.5); 2]);
        marks(&Expected::Number(-3.0), &["Answer: −3", "Answer: -$3", "-3"], &["10-3"]);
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
        marks(
            &Expected::Choice { letter: 'C', of: 10 },
            &right,
            &["C is wrong. Answer: B", "Cats", "Vitamin C"],
        );
        marks(
            &Expected::Choice { letter: 'A', of: 4 },
            &["Answer: A", "Answer: A. Paris", "Answer: A - Paris", "Answer: A because it fits"],
            &["A good guess is B", "The answer is a bit unclear"],
        );
    }

    #[test]
    fn exact_answers_ignore_case_and_framing() {
        marks(
            &Expected::Exact("New York".into()),
            &[
                "new  york.",
                "So:\nAnswer: **New York**\nI hope this answer is helpful.",
                "\\boxed{\\text{New York}}",
                "The answer is: New York!",
            ],
            &["Answer: New York City", "Not New York"],
        );
    }
}
