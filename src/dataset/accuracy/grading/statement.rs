//! Finds the places where a reply may state its final answer.

use std::collections::VecDeque;
use std::sync::LazyLock;

use regex::{Match, Regex};

use super::afterthought::{self, Afterthought};
use super::{GSM8K_PREFIX, end_of, pattern, prose, start_of};

/// No more than this is read after a marker.
pub(super) const MAX_STATEMENT_BYTES: usize = 2000;
/// Only the last few are kept, so that a reply which repeats a marker without end is quick to grade.
const MAX_MARKERS: usize = 16;
/// A remark such as "I hope that helps" may follow an answer that has no marker.
const MAX_CLOSING_SENTENCES: usize = 3;

static MARKER: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r#"(?mi)(answers?|antwort|réponse|respuesta|ответ|答案|答え|答|정답)[*_"'} ]{0,4}[:：]"#,
        r"|^[#* ]{0,8}(final )?answer[* \r]{0,4}$|<answer>|答案[是为]|故选",
        r"|(final|correct|best) (option|choice)[* ]{0,4}:",
        r"|(final|correct|(actually|wait|no),? the) answer is(?-u:\b)",
        r"|\\boxed|\\fbox|<\|begin_of_box\|>|#{4,6}",
    ))
});
/// These also open remarks such as "this answer is based on", so they count only without a marker.
static WEAK_MARKER: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"(?i)(answer|(correct|right|best) (option|choice))\*{0,2}",
        r" (is|(would|should|must) be)(?-u:\b)|answer ?=",
    ))
});
/// Before "answer:", this makes it a check, an explanation or a rejected answer.
static REMARK_ON_ANSWER: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"(?i)(check|checking|verify|verifying|confirm|explain|of|for|why) (the|this|my|our|your) $",
        // A bare "in" is what precedes the marker in "incorrect answer is".
        r"|(wrong|incorrect) $|in$",
    ))
});
/// After "answer is", this makes it the start of a remark.
static REMARK_AFTER_IS: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^ (based|not|correct|rounded|given|in) "));
static LETTERED_LINE: LazyLock<Regex> = LazyLock::new(|| pattern(r"^[-* (]*([A-Z])[.):]\** "));
static BETWEEN_BOXES: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^([\s$,;]|\\[() ]|\\q?quad|\\text\{|\}|and|or|[a-z] ?=)*$"));
static BOX_CONTINUES: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^([ $]|\\\))*(or |\\?%|thousand|million|billion|\\sqrt|\\pi|\^)"));
static ONLY_MARKUP: LazyLock<Regex> = LazyLock::new(|| pattern(r"^([\s*_$:：-]|\\[\[\]()]|`+[a-z]*$|`)*$"));

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Source {
    /// After a label such as `Answer:` on the reply's last line.
    LastLabel,
    /// In a box, or after any other marker.
    Marked,
    /// A sentence that nothing marks as the answer.
    Closing,
    /// The first line, which counts only if it is nothing but an answer.
    Opening,
}

#[derive(Debug)]
pub(super) struct Statement {
    pub text: String,
    pub source: Source,
    /// The lines that follow a label's text.
    pub sequel: String,
}

impl Statement {
    fn new(text: String, source: Source) -> Self {
        Self { text, source, sequel: String::new() }
    }
}

pub(super) fn end_of_first_marker(reply: &str) -> Option<usize> {
    let first = markers(reply).next().into_iter().chain(WEAK_MARKER.find(reply));
    first.map(|marker| marker.end()).min()
}

/// The likeliest first. Of two statements that is the later, since a reply may correct itself.
pub(super) fn candidates(reply: &str) -> Vec<Statement> {
    let mut statements = Vec::new();
    // A supposition is an aside only if an answer came before it.
    let first_end = end_of_first_marker(reply).unwrap_or_default();
    let is_meant = |marker: &Match<'_>| {
        let since_first = reply.get(first_end..marker.end()).unwrap_or_default();
        !afterthought::ends_in_supposition(since_first)
    };
    let mut found = last_few(markers(reply));
    let mut weak = last_few(WEAK_MARKER.find_iter(reply));
    found.retain(is_meant);
    weak.retain(is_meant);
    match found.last().or(weak.last()).and_then(|last| afterthought::find(&reply[last.end()..])) {
        Some(Afterthought::Corrected(text)) => return vec![Statement::new(first_line(text), Source::Marked)],
        Some(Afterthought::Withdrawn) => return Vec::new(),
        None => {}
    }
    for (index, marker) in found.iter().enumerate().rev() {
        let rest = &reply[marker.end()..];
        if is_box(marker) {
            statements.push(Statement::new(boxes(reply, &found[..=index]), Source::Marked));
        } else {
            let is_last_label = marker.as_str().ends_with([':', '：']) && !rest.contains('\n');
            let source = if is_last_label { Source::LastLabel } else { Source::Marked };
            statements.push(after_label(marker.as_str(), rest, source));
        }
    }
    for marker in weak.iter().rev() {
        statements.push(Statement::new(first_line(&reply[marker.end()..]), Source::Marked));
    }
    statements.extend(unmarked(reply));
    statements
}

fn unmarked(reply: &str) -> Vec<Statement> {
    let mut statements = Vec::new();
    let mut lines: Vec<&str> = end_of(reply, MAX_STATEMENT_BYTES).lines().collect();
    lines.retain(|line| !ONLY_MARKUP.is_match(line));
    // A reply that goes through the choices one by one has not chosen the first or the last of them.
    let goes_through_choices = lines.iter().filter(|line| LETTERED_LINE.is_match(line)).count() > 1;
    if goes_through_choices {
        lines.retain(|line| !LETTERED_LINE.is_match(line));
    }
    let opening = first_line(reply);
    let opens_with_first_choice = LETTERED_LINE.captures(&opening).is_some_and(|found| &found[1] == "A");
    let opens_column_of_numbers = reply.lines().nth(1).is_some_and(|line| line.starts_with(char::is_numeric));
    if !(goes_through_choices && opens_with_first_choice || opens_column_of_numbers) {
        statements.push(Statement::new(opening, Source::Opening));
    }
    let sentences: Vec<&str> = lines.into_iter().flat_map(prose::sentences).collect();
    for sentence in sentences.into_iter().rev().take(MAX_CLOSING_SENTENCES) {
        statements.push(Statement::new(sentence.to_owned(), Source::Closing));
    }
    statements
}

fn markers(reply: &str) -> impl Iterator<Item = Match<'_>> {
    MARKER.find_iter(reply).filter(|marker| {
        if marker.as_str().starts_with(GSM8K_PREFIX) && marker.as_str().ends_with('#') {
            return !is_heading(&reply[marker.end()..]);
        }
        let is_remark = marker.as_str().ends_with("is") && REMARK_AFTER_IS.is_match(&reply[marker.end()..]);
        !is_remark && !REMARK_ON_ANSWER.is_match(end_of(&reply[..marker.start()], 20))
    })
}

/// In Markdown, four hashes before words make a heading, which more lines follow.
fn is_heading(after_hashes: &str) -> bool {
    let line = start_of(after_hashes, 200).split_once('\n');
    line.is_some_and(|(line, _)| line.matches(char::is_alphabetic).count() > 1)
}

fn last_few<'a>(markers: impl Iterator<Item = Match<'a>>) -> Vec<Match<'a>> {
    let mut last = VecDeque::new();
    for marker in markers {
        if last.len() == MAX_MARKERS {
            last.pop_front();
        }
        last.push_back(marker);
    }
    last.into()
}

fn is_box(marker: &Match<'_>) -> bool {
    marker.as_str().starts_with('\\')
}

/// The box that the last of `markers` opens, with any that it is listed with, as in `\boxed{2} or \boxed{3}`.
fn boxes(reply: &str, markers: &[Match<'_>]) -> String {
    let mut span: Option<(usize, usize)> = None;
    for marker in markers.iter().rev().take_while(|marker| is_box(marker)) {
        let end = marker.end() + box_length(&reply[marker.end()..]);
        let Some((next_start, last_end)) = span else {
            span = Some((marker.start(), end));
            continue;
        };
        let gap = reply.get(end..next_start).filter(|gap| gap.len() < 40);
        let has_connective = |gap: &str| [",", "and", "or"].iter().any(|word| gap.contains(word));
        if !gap.is_some_and(|gap| BETWEEN_BOXES.is_match(gap) && has_connective(gap)) {
            break;
        }
        span = Some((marker.start(), last_end));
    }
    let (start, end) = span.unwrap_or_default();
    if BOX_CONTINUES.is_match(start_of(&reply[end..], 40)) {
        return first_line(&reply[start..]);
    }
    start_of(&reply[start..end], MAX_STATEMENT_BYTES).replace('\n', " ")
}

/// Up to the closing brace, or without braces to the end of the line.
fn box_length(after_command: &str) -> usize {
    let text = start_of(after_command, MAX_STATEMENT_BYTES);
    if text.trim_start().starts_with('{') {
        let mut depth = 0;
        for (at, brace) in text.match_indices(['{', '}']) {
            depth += if brace == "{" { 1 } else { -1 };
            if depth == 0 {
                return at + 1;
            }
        }
    }
    text.find('\n').unwrap_or(text.len())
}

fn after_label(label: &str, rest: &str, source: Source) -> Statement {
    let rest = start_of(rest, MAX_STATEMENT_BYTES);
    if label.contains('"') {
        match serde_json::Deserializer::from_str(rest).into_iter().next() {
            Some(Ok(serde_json::Value::String(text))) => return Statement::new(text, source),
            Some(Ok(serde_json::Value::Null)) => return Statement::new(String::new(), source),
            Some(Ok(other)) => return Statement::new(other.to_string().replace(',', ", "), source),
            _ => {}
        }
    }
    let end = ["</answer>", "<|end_of_box|>"].iter().filter_map(|tag| rest.find(tag)).min();
    let rest = &rest[..end.unwrap_or(rest.len())];
    let text = first_line(rest);
    let sequel = rest.split_once(&text).map_or("", |(_, sequel)| sequel).to_owned();
    Statement { text, source, sequel }
}

/// The first line that says something, or the block of lines that it opens.
fn first_line(text: &str) -> String {
    let lines: Vec<&str> = start_of(text, MAX_STATEMENT_BYTES).lines().map(str::trim).collect();
    let says_something =
        |line: &&str| !ONLY_MARKUP.is_match(line) && !line.trim_end_matches('*').ends_with(':');
    let Some(first) = lines.iter().position(says_something) else {
        return String::new();
    };
    let block: Vec<&str> = lines[first..].iter().copied().take_while(says_something).collect();
    if block[0].contains("\\begin{") {
        let last = block.iter().position(|line| line.contains("\\end{")).unwrap_or(0);
        return block[..=last].join(" ");
    }
    if first == 0 {
        return block[0].to_owned();
    }
    let bullets: Vec<&str> = block.iter().map_while(|line| bullet(line)).collect();
    if !bullets.is_empty() {
        return bullets.join(", ");
    }
    if block.iter().all(|line| line.chars().all(char::is_alphanumeric)) {
        return block.join(", ");
    }
    block[0].to_owned()
}

fn bullet(line: &str) -> Option<&str> {
    ["- ", "* ", "• "].iter().find_map(|bullet| line.trim_start().strip_prefix(bullet))
}
