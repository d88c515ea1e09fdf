//! Tells what a reply does to its answer afterwards: it may correct it, withdraw it, or only muse on it.

use std::sync::LazyLock;

use regex::Regex;

use super::{end_of, pattern};

static RETRACTION: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"(?i)[.!?\n][\s*(]*((but|oh|wait|no|hmm|actually|sorry)[,.!:—\- ]+)*",
        r"(oops|whoops|correction:|scratch that|wait,? no[,.!]",
        r"|i (made an? (mistake|error)|was wrong|mis(counted|read|calculated))",
        r"|(that|this)(.s| is| was) (wrong|incorrect|not (right|correct))[,.!:\n])",
    ))
});
static DOUBT: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?i)[.!?\n][\s*(]*(but )?(wait|actually|hmm|on second thought)(?-u:\b)"));
static CORRECTION: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"(?i)(answer (is|(would|should|must) be)",
        r"|(?-u:\b)(it|that|result|total) (should be|is actually))[ :]",
    ))
});
static SUPPOSITION: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?i)(?-u:\b)if [^.\n]*(answer|result|total| it) would be[^.\n]{0,20}$"));
static CONFIRMATION: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(correct|right|fine|the same|unchanged)"));

pub(super) enum Afterthought<'a> {
    /// With the text that opens with the new answer.
    Corrected(&'a str),
    Withdrawn,
}

/// `sequel` is the reply from its last marker on.
pub(super) fn find(sequel: &str) -> Option<Afterthought<'_>> {
    let retraction = RETRACTION.find_iter(sequel).last();
    let rest = &sequel[retraction.or_else(|| DOUBT.find(sequel))?.end()..];
    let Some(correction) = CORRECTION.find_iter(rest).last() else {
        return retraction.map(|_| Afterthought::Withdrawn);
    };
    let (before, after) = rest.split_at(correction.end());
    if retraction.is_none() && CONFIRMATION.is_match(after) {
        return None;
    }
    // "Wait, if the lambs count, the answer would be 260" leaves two answers standing.
    if retraction.is_none() && ends_in_supposition(before) {
        return Some(Afterthought::Withdrawn);
    }
    Some(Afterthought::Corrected(after))
}

/// As in "If they meant weekly, the answer would be".
pub(super) fn ends_in_supposition(text: &str) -> bool {
    SUPPOSITION.is_match(end_of(text, 200))
}
