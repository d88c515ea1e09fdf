//! Bounds on JSON from servers and files, checked before it is parsed; and which keys are written.

/// The deepest nesting that serde_json reads.
pub(crate) const MAX_DEPTH: usize = 127;

/// For a key that is left out while it says nothing, so that older summaries still equal their records'.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// About the number of values in it, which decides the memory that it takes. Spacing does not change it.
pub(crate) fn weight(json: &[u8]) -> usize {
    outside_strings(json).filter(|byte| matches!(byte, b',' | b'[' | b'{')).count()
}

/// The most arrays and objects that lie inside each other.
pub(crate) fn depth(json: &[u8]) -> usize {
    let mut depth = 0_usize;
    let mut deepest = 0;
    for byte in outside_strings(json) {
        match byte {
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        deepest = deepest.max(depth);
    }
    deepest
}

fn outside_strings(json: &[u8]) -> impl Iterator<Item = u8> {
    let mut in_string = false;
    let mut escaped = false;
    json.iter().copied().filter(move |&byte| {
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = in_string,
            b'"' => in_string = !in_string,
            _ => {}
        }
        !in_string
    })
}

/// `None` also for JSON of over `max_values`, each of which takes up to 200 bytes once it is parsed.
pub(crate) fn parse_within(json: &[u8], max_values: usize) -> Option<serde_json::Value> {
    if weight(json) > max_values {
        return None;
    }
    serde_json::from_slice(json).ok()
}

#[cfg(test)]
mod tests {
    #[test]
    fn punctuation_in_strings_weighs_nothing() {
        assert_eq!(super::weight(br#"{"a,[": ["\",{", "\\", 1]}"#), 4);
    }

    #[test]
    fn the_deepest_nesting_is_that_of_the_parser() {
        for (depth, is_read) in [(super::MAX_DEPTH, true), (super::MAX_DEPTH + 1, false)] {
            let json = format!(r#"{}"[["{}"#, "[".repeat(depth), "]".repeat(depth));
            assert_eq!(super::depth(json.as_bytes()), depth);
            assert_eq!(super::parse_within(json.as_bytes(), 1000).is_some(), is_read);
        }
    }
}
