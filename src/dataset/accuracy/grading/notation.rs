//! Takes the markup off a statement, and gives each symbol one spelling.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use unicode_normalization::UnicodeNormalization;

use super::pattern;

/// Commands whose argument is only styled.
const WRAPPERS: &str = "boxed fbox text textbf textit textrm texttt textnormal mathrm mathbf mathit mathsf \
                        boldsymbol bm mbox operatorname underline emph";
const SUPERSCRIPTS: &str = "⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁺ⁿ";

static TAG: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"<[|｜][^<>]{1,40}[|｜]>|</?(answer|final_answer|b|strong|em|p|code|u|br)>"));
static IN_ANGLE_BRACKETS: LazyLock<Regex> = LazyLock::new(|| pattern(r"<([A-Z]|[0-9.]+)>"));
static ROW_SPACING: LazyLock<Regex> = LazyLock::new(|| pattern(r"\\\\\[[0-9.]+(pt|mm|ex|em)\]"));
static COMMAND: LazyLock<Regex> = LazyLock::new(|| pattern(r" ?\\left\b\.?|\\[a-zA-Z]+|\\."));
static THOUSANDS_SEPARATOR: LazyLock<Regex> = LazyLock::new(|| pattern(r"\{,\}|,\\! ?"));
static POWER_IN_STARS: LazyLock<Regex> = LazyLock::new(|| pattern(r"([\d)]|\b[a-z])\*\*([\d(])"));
static EMPHASIS: LazyLock<Regex> = LazyLock::new(|| pattern(r"\*{2,}|__|^[\s*_:>]+|[*_]+\.?\s*$"));
/// Only inside a formula is it certain that "!" is not an exclamation mark.
static FACTORIAL: LazyLock<Regex> = LazyLock::new(|| pattern(r"([0-9]+)! ?([}$]|\\\))"));
static FOOTNOTE: LazyLock<Regex> = LazyLock::new(|| pattern(r"([0-9.]) \[[0-9]\]\.?$"));
static DEGREES: LazyLock<Regex> = LazyLock::new(|| pattern(r"\^ ?(\{ ?° ?\}|°)"));

pub(super) fn plain(text: &str) -> String {
    let text = TAG.replace_all(text, " ");
    let text = IN_ANGLE_BRACKETS.replace_all(&text, "($1)");
    let text = ROW_SPACING.replace_all(&text, r"\\");
    let text = FOOTNOTE.replace(&text, "$1");
    let text = FACTORIAL.replace_all(&text, "($1!)$2");
    let text = without_wrappers(&without_unicode_forms(&text));
    let text = THOUSANDS_SEPARATOR.replace_all(&text, ",");
    let text = COMMAND.replace_all(&text, |found: &Captures<'_>| spelling_of_command(&found[0]).to_owned());
    let text = DEGREES.replace_all(&text, "°");
    let text = POWER_IN_STARS.replace_all(&text, "$1^$2");
    let text = EMPHASIS.replace_all(&text, "").replace(['$', '`'], "");
    let text = text.replace("<=", "≤").replace(">=", "≥").replace("+/-", "±");
    let text = text.replace("a.m.", "am").replace("p.m.", "pm");
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Unicode's NFKC, except that it would turn 2² into 22 and 1½ into 11/2.
fn without_unicode_forms(text: &str) -> String {
    let mut plain = String::new();
    let mut letters = text.chars().peekable();
    while let Some(letter) = letters.next() {
        match letter {
            _ if SUPERSCRIPTS.contains(letter) => {
                let mut exponent = String::from(letter);
                exponent.extend(std::iter::from_fn(|| letters.next_if(|next| SUPERSCRIPTS.contains(*next))));
                plain += &format!("^{{{}}}", exponent.nfkc());
            }
            '¼'..='¾' | '⅐'..='⅞' => plain += &format!(" {}", letter.nfkc()),
            '−' | '–' | '‐' | '‑' => plain.push('-'),
            '×' | '·' | '⋅' => plain.push('*'),
            '÷' | '∕' => plain.push('/'),
            '‘' | '’' => plain.push('\''),
            '“' | '”' | '«' | '»' | '「' | '」' => plain.push('"'),
            '【' | '⟨' => plain.push('('),
            '】' | '⟩' => plain.push(')'),
            '、' => plain += ", ",
            'π' => plain += "\\pi ",
            'θ' => plain += "\\theta ",
            '∞' => plain += "\\infty ",
            '√' => plain += "\\surd ",
            '∛' => plain += "\\sqrt[3]",
            '€' | '£' | '¥' | '₹' | '\u{200b}' | '\u{feff}' | '✅' | '✓' | '✔' | '\u{fe0f}' => {}
            _ => plain.push(letter),
        }
    }
    plain.nfkc().collect::<String>().replace('−', "-").replace('⁄', "/")
}

/// Turns `5\text{cm}` into `5 cm `.
fn without_wrappers(text: &str) -> String {
    let mut plain = String::new();
    let mut open_braces = Vec::new();
    for letter in text.chars() {
        if letter == '{' {
            let before_name = plain.trim_end().trim_end_matches(|letter: char| letter.is_ascii_alphabetic());
            let name = plain[before_name.len()..].trim_end();
            let is_wrapper = before_name.ends_with('\\') && super::is_one_of(name, WRAPPERS);
            open_braces.push(is_wrapper);
            if is_wrapper {
                plain.truncate(before_name.len() - 1);
            }
            plain.push(if is_wrapper { ' ' } else { '{' });
        } else if letter == '}' && open_braces.pop() == Some(true) {
            plain.push(' ');
        } else {
            plain.push(letter);
        }
    }
    plain
}

fn spelling_of_command(command: &str) -> &str {
    match command.trim_start() {
        "\\left" | "\\left." | "\\right" | "\\big" | "\\Big" | "\\bigl" | "\\bigr" | "\\!" | "\\$" => "",
        "\\(" | "\\)" | "\\[" | "\\]" | "\\displaystyle" | "\\boxed" | "\\fbox" | "\\euro" | "\\pounds" => "",
        "\\," | "\\;" | "\\:" | "\\ " | "\\quad" | "\\qquad" => " ",
        "\\dfrac" | "\\tfrac" | "\\cfrac" => "\\frac",
        "\\times" | "\\cdot" => "*",
        "\\dbinom" | "\\tbinom" => "\\binom",
        "\\div" => "/",
        "\\over" => "}/{",
        "\\%" => "%",
        "\\circ" | "\\degree" => "°",
        "\\pm" => "±",
        "\\mp" => "∓",
        "\\le" | "\\leq" | "\\leqslant" => "≤",
        "\\ge" | "\\geq" | "\\geqslant" => "≥",
        "\\lt" => "<",
        "\\gt" => ">",
        "\\ne" | "\\neq" => "≠",
        "\\approx" => "≈",
        "\\in" => "∈",
        "\\cup" => "∪",
        "\\emptyset" | "\\varnothing" => "∅",
        "\\langle" => "(",
        "\\rangle" => ")",
        "\\lvert" | "\\rvert" => "|",
        "\\ldots" | "\\dots" | "\\cdots" => "...",
        other => other,
    }
}
