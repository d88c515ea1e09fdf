//! Follows working that is set out after a label, as in "Answer: She has 18. She eats 4. So 14 remain."

use std::sync::LazyLock;

use regex::Regex;

use super::quantity::Quantity;
use super::statement::Statement;
use super::{notation, pattern, prose};

/// A sentence or a calculation, as against a value with its unit.
static STEP: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^\p{L}+,? \p{L}{2,}[ ,:]|^[0-9].*=| (is|are|was|were) "));
static CONCLUSION: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"(?i)^(so|therefore|thus|hence|finally|altogether|in (total|all)|the answer is",
        r"|(that|this) (leaves|gives|makes))\b",
    ))
});
static COMMENTARY: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?i)^[#( ]*(explanation|reason|note|check|verif|to (check|verify)|this is because|if )")
});

/// The last sentence with a number, if the statement opens with a step and goes on. It is in plain notation.
pub(super) fn last_step(statement: &Statement) -> Option<String> {
    let lines = statement.text.lines().chain(statement.sequel.lines());
    let mut sentences = lines.flat_map(prose::sentences).map(notation::plain);
    let first = sentences.next()?;
    if prose::is_refusal(&first) || !STEP.is_match(&prose::without_remarks(&first)) {
        return None;
    }
    let steps = sentences.take_while(|sentence| !COMMENTARY.is_match(sentence));
    steps.filter(|sentence| sentence.contains(char::is_numeric)).last()
}

/// `first` is the first step's value. `None` if the last step may be either the result or a reason for `first`.
pub(super) fn result(first: Quantity, last_step: &str) -> Option<Quantity> {
    let clause = prose::without_remarks(last_step);
    if CONCLUSION.is_match(&clause) {
        return Quantity::stated_in(&clause);
    }
    let last = Quantity::last_in(&clause)?;
    first.equals(&last).then_some(first)
}
