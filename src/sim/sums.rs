//! The one thing that the simulated model knows: what two numbers make.

/// The result of the last `What is 12 + 7?` in the text.
pub(super) fn asked_in(text: &str) -> Option<i64> {
    let (sum, _) = text.rsplit_once("What is ")?.1.split_once('?')?;
    let [a, sign, b] = sum.splitn(4, ' ').collect::<Vec<_>>()[..] else { return None };
    let (a, b) = (i64::from(a.parse::<i32>().ok()?), i64::from(b.parse::<i32>().ok()?));
    match sign {
        "+" => Some(a + b),
        "-" => Some(a - b),
        "*" => Some(a * b),
        _ => None,
    }
}
