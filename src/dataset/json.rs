//! Looks into JSON one level at a time, so that text which is not needed is never unescaped or copied.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::skipped::SkipReason;

/// An object whose values are valid JSON but still unparsed.
#[derive(Deserialize)]
pub(super) struct JsonObject<'a>(#[serde(borrow)] BTreeMap<String, &'a RawValue>);

impl<'a> JsonObject<'a> {
    pub fn of(value: &'a RawValue) -> Option<Self> {
        serde_json::from_str(value.get()).ok()
    }

    /// The value of `key` in any letter case, the exact spelling first.
    pub fn get(&self, key: &str) -> Option<&'a RawValue> {
        if let Some(value) = self.0.get(key) {
            return Some(value);
        }
        self.0.iter().find(|(name, _)| same_name(name, key)).map(|(_, value)| *value)
    }

    pub fn into_fields(self) -> impl Iterator<Item = (String, &'a RawValue)> {
        self.0.into_iter()
    }
}

/// Whether two keys or column names differ only in letter case and surrounding space.
pub(super) fn same_name(one: &str, other: &str) -> bool {
    let folded = |name| str::trim(name).chars().flat_map(char::to_lowercase);
    folded(one).eq(folded(other))
}

/// The value at the start of `bytes`, and how many bytes it takes.
pub(super) fn leading_value<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> serde_json::Result<(T, usize)> {
    let mut values = serde_json::Deserializer::from_slice(bytes).into_iter();
    // Where there is only white space, the second parse supplies the error.
    let value = values.next().unwrap_or_else(|| serde_json::from_slice(bytes))?;
    Ok((value, values.byte_offset()))
}

pub(super) fn is_array(value: &RawValue) -> bool {
    value.get().starts_with('[')
}

pub(super) fn is_structure(value: &RawValue) -> bool {
    value.get().starts_with(['[', '{'])
}

/// The items of an array, each parsed only when it is asked for. `None` if the value is not an array.
pub(super) fn items(array: &RawValue) -> Option<impl Iterator<Item = &RawValue>> {
    let mut rest = array.get().strip_prefix('[')?.as_bytes();
    Some(std::iter::from_fn(move || {
        let (item, length) = leading_value(rest).ok()?;
        rest = rest[length..].trim_ascii_start().strip_prefix(b",").unwrap_or_default();
        Some(item)
    }))
}

/// The text of a string, or why there is none.
pub(super) fn text(value: &RawValue) -> Result<String, SkipReason> {
    if !value.get().starts_with('"') {
        return Err("something other than text where the prompt should be");
    }
    serde_json::from_str(value.get()).map_err(|_| "half of a character in a \\u escape")
}
