//! Assertions that show what they found when they fail.

use std::fmt::Debug;
use std::ops::RangeBounds;

use serde_json::Value;

use super::finding_codes;

#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in: {text}");
}

#[track_caller]
pub fn assert_lacks(text: &str, part: &str) {
    assert!(!text.contains(part), "{part:?} is in: {text}");
}

#[track_caller]
pub fn assert_within<T: PartialOrd + Debug>(value: T, range: impl RangeBounds<T> + Debug) {
    assert!(range.contains(&value), "{value:?} is not within {range:?}");
}

/// `of` is a summary or a point.
#[track_caller]
pub fn assert_finding(of: &Value, severity: &str, code: &str) {
    let codes = finding_codes(of, severity);
    assert!(codes.iter().any(|found| found == code), "no {severity} {code} in {codes:?}");
}

/// `of` is a summary or a point.
#[track_caller]
pub fn assert_no_finding(of: &Value, severity: &str, code: &str) {
    let codes = finding_codes(of, severity);
    assert!(codes.iter().all(|found| found != code), "the {severity} {code} is in {}", of["findings"]);
}
