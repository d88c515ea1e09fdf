//! Gives a date one spelling, whichever order it was written in.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::pattern;

const MONTHS: [&str; 12] =
    ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];

static DAY_FIRST: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"\b([0-9]{1,2})(?:st|nd|rd|th)? (?:of )?([a-z]{3,9}),? ([0-9]{4})\b"));
static MONTH_FIRST: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"\b([a-z]{3,9}) ([0-9]{1,2})(?:st|nd|rd|th)?,? ([0-9]{4})\b"));

/// Turns `4 july 1776` and `july 4th, 1776` into `1776-07-04`.
pub(super) fn in_iso_form(lower_case: &str) -> String {
    let rewrite = |found: &Captures<'_>, day: usize, month: usize| match MONTHS
        .iter()
        .position(|name| found[month].starts_with(name))
    {
        Some(index) => format!("{}-{:02}-{:0>2}", &found[3], index + 1, &found[day]),
        None => found[0].to_owned(),
    };
    let text = DAY_FIRST.replace_all(lower_case, |found: &Captures<'_>| rewrite(found, 1, 2));
    MONTH_FIRST.replace_all(&text, |found: &Captures<'_>| rewrite(found, 2, 1)).into_owned()
}
