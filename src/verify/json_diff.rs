//! Compares a stored JSON value with a recomputed one, leaf by leaf.

use serde_json::{Map, Value, json};

use super::Mismatch;
use crate::base::text::shortened;

const MAX_LISTED_MISMATCHES: usize = 20;
const MAX_SHOWN_BYTES: usize = 200;
/// Far below any printed digit, and above what two platforms' arithmetic can differ by.
const RELATIVE_TOLERANCE: f64 = 1e-9;
/// The ends of the paths at which a summary has sentences.
const PROSE_PATH_ENDS: [&str; 3] = [".message", "partial_reason", "soak.reason"];

/// Which build wrote the stored value. Another may know more keys, and word its sentences differently.
#[derive(Clone, Copy, Debug)]
pub(super) enum WrittenBy {
    ThisBuild,
    AnotherBuild,
}

pub(super) struct JsonDiff {
    written_by: WrittenBy,
    pub agreeing: u64,
    pub differing: u64,
    /// How many of the differing values are under keys that another build has and this one has not.
    pub unknown_keys: u64,
    /// Another build's sentences that have other words but the same numbers. They do not count as differing.
    pub reworded: u64,
    /// The first few of the differing values.
    pub mismatches: Vec<Mismatch>,
}

impl JsonDiff {
    pub fn of(stored: &Value, recomputed: &Value, written_by: WrittenBy) -> Self {
        let mut diff = Self {
            written_by,
            agreeing: 0,
            differing: 0,
            unknown_keys: 0,
            reworded: 0,
            mismatches: Vec::new(),
        };
        diff.compare("", stored, recomputed);
        diff
    }

    fn compare(&mut self, path: &str, stored: &Value, recomputed: &Value) {
        match (stored, recomputed) {
            (Value::Object(stored), Value::Object(recomputed)) => {
                self.compare_objects(path, stored, recomputed);
            }
            (Value::Array(stored), Value::Array(recomputed)) if stored.len() == recomputed.len() => {
                self.compare_arrays(path, stored, recomputed);
            }
            _ if stored == recomputed || are_close(stored, recomputed) => self.agreeing += 1,
            _ if self.is_rewording(path, stored, recomputed) => self.reworded += 1,
            _ => self.add_mismatch(path, stored, recomputed),
        }
    }

    fn compare_objects(&mut self, path: &str, stored: &Map<String, Value>, recomputed: &Map<String, Value>) {
        for (key, recomputed_value) in recomputed {
            let path = path_of_key(path, key);
            match stored.get(key) {
                Some(stored_value) => self.compare(&path, stored_value, recomputed_value),
                // A key that a later build added hides nothing while it is empty.
                None if is_empty(recomputed_value) => {}
                None => self.add_mismatch(&path, &Value::Null, recomputed_value),
            }
        }
        for (key, stored_value) in stored.iter().filter(|(key, _)| !recomputed.contains_key(*key)) {
            match self.written_by {
                WrittenBy::ThisBuild => {}
                WrittenBy::AnotherBuild => self.unknown_keys += 1,
            }
            self.add_mismatch(&path_of_key(path, key), stored_value, &Value::Null);
        }
    }

    fn compare_arrays(&mut self, path: &str, stored: &[Value], recomputed: &[Value]) {
        for (index, (stored, recomputed)) in stored.iter().zip(recomputed).enumerate() {
            let path = match recomputed["id"].as_str() {
                Some(id) => format!("{path}[{id}]"),
                None => format!("{path}[{index}]"),
            };
            self.compare(&path, stored, recomputed);
        }
    }

    fn is_rewording(&self, path: &str, stored: &Value, recomputed: &Value) -> bool {
        let (Value::String(stored), Value::String(recomputed)) = (stored, recomputed) else { return false };
        match self.written_by {
            WrittenBy::ThisBuild => false,
            WrittenBy::AnotherBuild => {
                let is_prose = PROSE_PATH_ENDS.iter().any(|end| path.ends_with(end));
                is_prose && digit_runs(stored).eq(digit_runs(recomputed))
            }
        }
    }

    fn add_mismatch(&mut self, path: &str, stored: &Value, recomputed: &Value) {
        self.differing += 1;
        if self.mismatches.len() < MAX_LISTED_MISMATCHES {
            let at = if path.is_empty() { "the whole".to_owned() } else { shortened(path, MAX_SHOWN_BYTES) };
            self.mismatches.push(Mismatch { at, stored: abridged(stored), recomputed: abridged(recomputed) });
        }
    }
}

fn path_of_key(parent: &str, key: &str) -> String {
    if parent.is_empty() { key.to_owned() } else { format!("{parent}.{}", shortened(key, MAX_SHOWN_BYTES)) }
}

fn is_empty(value: &Value) -> bool {
    [Value::Null, json!(""), json!([]), json!({})].contains(value)
}

fn digit_runs(sentence: &str) -> impl Iterator<Item = &str> {
    sentence.split(|letter: char| !letter.is_ascii_digit()).filter(|run| !run.is_empty())
}

fn are_close(a: &Value, b: &Value) -> bool {
    let (Some(a), Some(b)) = (a.as_f64(), b.as_f64()) else { return false };
    (a - b).abs() <= RELATIVE_TOLERANCE * a.abs().max(b.abs())
}

/// A value that is short enough to show.
fn abridged(value: &Value) -> Value {
    let value = item_names(value).unwrap_or_else(|| value.clone());
    let text = value.to_string();
    if text.len() > MAX_SHOWN_BYTES { shortened(&text, MAX_SHOWN_BYTES).into() } else { value }
}

/// The codes of a list of findings, or the ids of a list of points.
fn item_names(list: &Value) -> Option<Value> {
    let name = |item: &Value| item.get("code").or(item.get("id"))?.as_str().map(Value::from);
    list.as_array()?.iter().map(name).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mismatched_paths(stored: Value, recomputed: Value, written_by: WrittenBy) -> Vec<String> {
        let diff = JsonDiff::of(&stored, &recomputed, written_by);
        diff.mismatches.into_iter().map(|mismatch| mismatch.at).collect()
    }

    #[test]
    fn numbers_may_differ_by_rounding_only() {
        let stored = json!({"points": [{"id": "c8", "near": 1.000_000_000_001, "far": 1.000_001}]});
        let recomputed = json!({"points": [{"id": "c8", "near": 1.0, "far": 1.0}]});
        assert_eq!(mismatched_paths(stored, recomputed, WrittenBy::ThisBuild), ["points[c8].far"]);
    }

    #[test]
    fn a_key_may_be_missing_only_while_it_is_empty() {
        let recomputed = json!({"none": null, "list": [], "zero": 0});
        assert_eq!(mismatched_paths(json!({}), recomputed, WrittenBy::AnotherBuild), ["zero"]);
    }

    #[test]
    fn only_another_build_can_have_unknown_keys() {
        let unknown_keys = |written_by| JsonDiff::of(&json!({"new": 1}), &json!({}), written_by).unknown_keys;
        assert_eq!(unknown_keys(WrittenBy::AnotherBuild), 1);
        assert_eq!(unknown_keys(WrittenBy::ThisBuild), 0);
    }

    #[test]
    fn another_build_may_reword_a_sentence_but_not_change_its_numbers() {
        let differing = |key: &str, sentence: &str, written_by| {
            JsonDiff::of(&json!({key: sentence}), &json!({key: "shard 2 is missing"}), written_by).differing
        };
        assert_eq!(differing("partial_reason", "there is no shard 2", WrittenBy::AnotherBuild), 0);
        assert_eq!(differing("partial_reason", "there is no shard 2", WrittenBy::ThisBuild), 1);
        assert_eq!(differing("partial_reason", "shard 3 is missing", WrittenBy::AnotherBuild), 1);
        assert_eq!(differing("label", "there is no shard 2", WrittenBy::AnotherBuild), 1);
    }
}
