//! Answers as spreadsheets save them, such as `1.234,5`. One decimal separator holds for a whole file.

use super::answers::RowAnswer;
use crate::dataset::number::{self, DecimalSeparator};

/// A number with no more around it than a sign, a currency or a unit.
struct NumericAnswer<'a> {
    before: &'a str,
    digits: &'a str,
    after: &'a str,
    with_point: Option<f64>,
    with_comma: Option<f64>,
}

/// Rewrites the numbers with a decimal point and no groups, and gives a remark if the file has decimal commas.
/// `answers` are with their lines. `separator` is that of a table's cells; JSON is taken as it is written.
pub(super) fn settle(
    answers: &mut [(u64, &mut RowAnswer)],
    separator: Option<u8>,
    given: Option<DecimalSeparator>,
) -> Result<Option<&'static str>, String> {
    let mut texts: Vec<(u64, &mut String)> = Vec::new();
    for (line, answer) in answers {
        if let RowAnswer::Open(alternatives) = answer {
            texts.extend(alternatives.iter_mut().map(|text| (*line, text)));
        }
    }
    if separator.is_some() {
        for (line, text) in &mut texts {
            put_sign_first(text).map_err(|problem| format!("line {line}: {problem}"))?;
        }
    }
    let decimal = match (given, separator) {
        (Some(given), _) => given,
        (None, Some(separator)) => shown_by(&texts, separator)?,
        (None, None) => return Ok(None),
    };
    for (_, text) in texts {
        if let Some(plain) = NumericAnswer::of(text).and_then(|answer| answer.rewritten(decimal)) {
            *text = plain;
        }
    }
    Ok((decimal == DecimalSeparator::Comma).then_some(", decimal commas"))
}

/// Accounting formats write a negative number as `5.25-` or `(5.25)`.
fn put_sign_first(text: &mut String) -> Result<(), String> {
    let is_bare_number =
        |digits: &str| NumericAnswer::of(digits).is_some_and(|number| number.digits == digits);
    if let Some(digits) = text.strip_suffix('-').or(text.strip_prefix('−'))
        && is_bare_number(digits)
    {
        *text = format!("-{digits}");
    }
    // With a comma and no currency it may be a pair, such as (3,4).
    if let Some(digits) =
        text.trim_start_matches(['$', '€', '£']).strip_prefix('(').and_then(|rest| rest.strip_suffix(')'))
        && (!digits.contains([',', ' ']) || !text.starts_with('('))
        && is_bare_number(digits)
    {
        return Err(format!("the answer {text} may be negative; write it as -{digits} or {digits}"));
    }
    Ok(())
}

fn shown_by(texts: &[(u64, &mut String)], separator: u8) -> Result<DecimalSeparator, String> {
    let numeric: Vec<_> =
        texts.iter().filter_map(|(line, text)| Some((*line, NumericAnswer::of(text)?))).collect();
    let needs_comma = numeric.iter().find(|(_, answer)| answer.with_point.is_none());
    let needs_point = numeric.iter().any(|(_, answer)| answer.with_comma.is_none());
    let takes_either = numeric.iter().find(|(_, answer)| {
        answer.with_point.zip(answer.with_comma).is_some_and(|(point, comma)| point != comma)
    });
    // Spreadsheets separate cells with semicolons where the comma is the decimal separator.
    let has_semicolons = separator == b';';
    let unclear = match (needs_comma, needs_point) {
        (Some(_), false) if has_semicolons => {
            return Ok(DecimalSeparator::Comma);
        }
        // Beside `0.5`, an answer such as `1,2` is a list.
        (Some(_), true) if !has_semicolons => None,
        (Some(answer), _) => Some(answer),
        (None, false) if has_semicolons => takes_either,
        (None, _) => None,
    };
    match unclear {
        None => Ok(DecimalSeparator::Point),
        Some((line, answer)) => Err(format!(
            "line {line}: the answer {} has two meanings; pass --decimal-separator comma if the file writes 1.234,5, \
             or point if it writes 1,234.5",
            answer.digits
        )),
    }
}

impl<'a> NumericAnswer<'a> {
    fn of(text: &'a str) -> Option<Self> {
        let start = text.find(|letter: char| letter.is_ascii_digit())?;
        let end = text.rfind(|letter: char| letter.is_ascii_digit())? + 1;
        let (before, digits, after) = (&text[..start], &text[start..end], &text[end..]);
        let is_plain_around = before.chars().all(|letter| "+-−$€£¥ ".contains(letter))
            && !after.contains(['(', ')', '[', ']', '{', '}', '\\']);
        // `1 200` is a number, and `1 2 3` is a list.
        let has_whole_groups = digits
            .split(char::is_whitespace)
            .skip(1)
            .all(|group| group.bytes().take_while(u8::is_ascii_digit).count() == 3);
        let with_point = number::parse(digits, DecimalSeparator::Point);
        let with_comma = number::parse(digits, DecimalSeparator::Comma);
        let is_number = is_plain_around && has_whole_groups && with_point.or(with_comma).is_some();
        is_number.then_some(Self { before, digits, after, with_point, with_comma })
    }

    /// `None` if it needs no rewriting, or is no number with this separator.
    fn rewritten(&self, decimal: DecimalSeparator) -> Option<String> {
        let (value, needs_no_change) = match decimal {
            DecimalSeparator::Point => (self.with_point?, ".,"),
            DecimalSeparator::Comma => (self.with_comma?, ""),
        };
        if self.digits.chars().all(|letter| letter.is_ascii_digit() || needs_no_change.contains(letter)) {
            return None;
        }
        Some(format!("{}{value}{}", self.before, self.after))
    }
}
