//! What the engines' error messages mean. All apply to every server, since a gateway may hide its engine.

/// Errors of the Harmony parser, first match first. They quote model output, so they are tested
/// before any other pattern.
const HARMONY: [(&str, &str); 16] = [
    ("while expecting start token", "unexpected_token"),
    ("Unknown role: ", "unknown_role"),
    ("message header did not contain a role", "missing_role"),
    ("channel marker present but no channel value found in header", "missing_channel"),
    ("unexpected tokens remaining in message header", "header_leftover"),
    ("Unexpected EOS while waiting for message header to complete", "eos_in_header"),
    ("could not decode header", "decode"),
    ("Invalid token for decoding: ", "decode"),
    ("Could not decode tokens: ", "decode"),
    ("does not match the expected peg-native format", "format_mismatch"),
    ("Failed to parse input at pos ", "format_mismatch"),
    ("error parsing tool call: raw='", "tool_call_json"),
    ("Failed to parse reasoning content", "reasoning_parser"),
    ("HarmonyError", "other"),
    ("Harmony parsing failed", "other"),
    ("Failed to parse harmony", "other"),
];

/// A vocabulary that fails to load is raised as a `HarmonyError` too, but nothing was parsed.
const HARMONY_SETUP: [&str; 8] = [
    "vocab file",
    "hash mismatch for remote file",
    "TIKTOKEN_ENCODINGS_BASE",
    "unknown encoding name",
    "failed to create CoreBPE",
    "failed to extend encoding",
    "an underlying IO error occurred while",
    "formatting token",
];

const CONTEXT_OVERFLOW: [&str; 13] = [
    "maximum context length",
    "maximum model length",
    "'max_completion_tokens' is too large",
    "should not exceed max_num_tokens",
    "exceeds the available context size",
    "exceed_context_size_error",
    "larger than the max context size",
    "Context size has been exceeded",
    "is longer than the model's context length",
    "exceeds the maximum allowed length",
    "the prompt is longer than the context length",
    "the input length exceeds the context length",
    "context_length_exceeded",
];

/// Said with another status than 429.
const QUEUE_FULL: [&str; 1] = ["maximum pending requests exceeded"];

/// The kind of Harmony parser error that a message reports, if any.
pub(crate) fn harmony_kind(message: &str) -> Option<&'static str> {
    let &(_, kind) = HARMONY.iter().find(|(pattern, _)| message.contains(pattern))?;
    if kind == "other" && contains_any(message, &HARMONY_SETUP) {
        return None;
    }
    Some(kind)
}

pub(crate) fn is_context_overflow(message: &str) -> bool {
    contains_any(message, &CONTEXT_OVERFLOW)
}

pub(crate) fn is_queue_full(message: &str) -> bool {
    contains_any(message, &QUEUE_FULL)
}

fn contains_any(message: &str, patterns: &[&str]) -> bool {
    patterns.iter().any(|pattern| message.contains(pattern))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn errors_that_only_mention_harmony_are_not_parse_errors() {
        for message in [
            "HarmonyError: error downloading or loading vocab file",
            "reasoning_effort 'none' is not supported by Harmony",
            "unknown role: critic",
        ] {
            assert_eq!(harmony_kind(message), None, "{message}");
        }
    }
}
