//! Takes the long lists of numbers out of a JSON text. A parser would spend far longer on them than on all the rest.

use bytes::Bytes;
use memchr::memchr2;
use serde::Deserialize;

/// A shorter list is no vector, or is cheap anyway.
const MIN_LIST_BYTES: usize = 256;

pub(super) struct NumberLists {
    /// The text, with a [`Placeholder`] for each list.
    pub rest: Bytes,
    /// What stood between the brackets of each.
    lists: Vec<Bytes>,
}

#[derive(Deserialize)]
struct Placeholder {
    number_list: usize,
}

impl NumberLists {
    pub fn split_off(json: &Bytes) -> Self {
        let (mut rest, mut lists) = (Vec::new(), Vec::new());
        let (mut copied, mut at) = (0, 0);
        while let Some(found) = memchr2(b'"', b'[', &json[at..]) {
            at += found + 1;
            if json[at - 1] == b'"' {
                at += string_length(&json[at..]);
            } else if let Some(length) = list_length(&json[at..]) {
                rest.extend_from_slice(&json[copied..at - 1]);
                rest.extend_from_slice(format!(r#"{{"number_list":{}}}"#, lists.len()).as_bytes());
                lists.push(json.slice(at..at + length));
                at += length + 1;
                copied = at;
            }
        }
        if lists.is_empty() {
            return Self { rest: json.clone(), lists };
        }
        rest.extend_from_slice(&json[copied..]);
        Self { rest: rest.into(), lists }
    }

    /// The numbers that a value of `rest` stands for, if it is a placeholder.
    pub fn behind(&self, value: &str) -> Option<Bytes> {
        let Placeholder { number_list } =
            serde_json::from_str(value.starts_with('{').then_some(value)?).ok()?;
        self.lists.get(number_list).cloned()
    }
}

/// From behind the opening quote to behind the closing one.
fn string_length(json: &[u8]) -> usize {
    let mut at = 0;
    while let Some(found) = json.get(at..).and_then(|rest| memchr2(b'"', b'\\', rest)) {
        at += found + 1;
        if json[at - 1] == b'"' {
            return at;
        }
        at += 1;
    }
    json.len()
}

/// From behind the opening bracket to the closing one. `None` unless it is long, and has only numbers' characters.
fn list_length(json: &[u8]) -> Option<usize> {
    if !matches!(json.trim_ascii_start().first()?, b'-' | b'0'..=b'9') {
        return None;
    }
    // Up to the next bracket of either kind, so that no byte is searched twice.
    let list = &json[..memchr2(b']', b'[', json)?];
    // Without a branch for each byte, the compiler checks many at once.
    let is_numeric = |byte: u8| (b'+'..=b'9').contains(&byte) | (byte | 0x20 == b'e') | (byte <= b' ');
    let are_numbers = list.iter().fold(true, |so_far, &byte| so_far & is_numeric(byte));
    (are_numbers && list.len() >= MIN_LIST_BYTES && json[list.len()] == b']').then_some(list.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_long_lists_of_numbers_outside_strings_are_taken_out() {
        let numbers = ["-0.25e-3"; 40].join(", ");
        let json = format!(r#"{{"a\\":"\"[{numbers}]","b":[[{numbers}],[1,2],[{numbers},null]]}}"#);
        let split = NumberLists::split_off(&json.clone().into());
        assert_eq!(split.rest, json.replace(&format!("[[{numbers}]"), r#"[{"number_list":0}"#));
        assert_eq!(split.behind(r#"{"number_list":0}"#).unwrap(), numbers);
        assert_eq!(split.behind("[1,2]"), None);
    }

    #[test]
    fn a_text_that_breaks_off_anywhere_stays_invalid() {
        let json = format!(r#"{{"a":"\\","b":[{}]}}"#, ["0.5"; 100].join(","));
        for end in 0..json.len() {
            let rest = NumberLists::split_off(&Bytes::copy_from_slice(&json.as_bytes()[..end])).rest;
            assert!(serde_json::from_slice::<serde_json::Value>(&rest).is_err(), "{end}");
        }
    }
}
