//! Answers arithmetic questions, so that an accuracy run against the simulator has right answers.

/// The answer to the last question of the form `What is 12 + 7?` in the text.
pub(super) fn answer(text: &str) -> Option<i64> {
    let (_, question) = text.rsplit_once("What is ")?;
    let (expression, _) = question.split_once('?')?;
    let terms: Vec<_> = expression.splitn(4, ' ').collect();
    let [left, operator, right] = terms[..] else { return None };
    // Operands are limited to 32 bits so that no result overflows.
    let left = i64::from(left.parse::<i32>().ok()?);
    let right = i64::from(right.parse::<i32>().ok()?);
    match operator {
        "+" => Some(left + right),
        "-" => Some(left - right),
        "*" => Some(left * right),
        _ => None,
    }
}
