//! Bounds on JSON from servers and files, checked before it is parsed.

/// About the number of values in it, which decides the memory that it takes. Spacing does not change it.
pub(crate) fn weight(json: &[u8]) -> usize {
    let mut weight = 0;
    let mut in_string = false;
    let mut escaped = false;
    for &byte in json {
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = in_string,
            b'"' => in_string = !in_string,
            b',' | b'[' | b'{' if !in_string => weight += 1,
            _ => {}
        }
    }
    weight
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
}
