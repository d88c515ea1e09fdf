//! What the engines log when their Harmony parser fails. All apply to every log, since a gateway may hide its engine.

use super::errors::harmony_kind;

/// vLLM logs this once for a reply that ends inside a header, whether the model or the token limit ended it.
const ENDS_IN_HEADER: &str = "Harmony parser ended in a non-terminal state";
/// TensorRT-LLM logs this for each step of a broken stream. The request's id ends the line.
const FAILED_STEP: &str = "Streaming: Failed to process token batch";
const BEFORE_REQUEST_ID: &str = " for request ";
const OLLAMA: [&str; 2] = [
    "harmony parser: found message start tag in the middle of the content",
    "harmony parser: missing role in header",
];

pub(crate) fn is_harmony_error(line: &str) -> bool {
    let mut patterns = [ENDS_IN_HEADER, FAILED_STEP].into_iter().chain(OLLAMA);
    harmony_kind(line).is_some() || patterns.any(|pattern| line.contains(pattern))
}

/// Whether a healthy reply that the token limit cut may have caused the line too.
pub(crate) fn ends_in_header(line: &str) -> bool {
    line.contains(ENDS_IN_HEADER)
}

/// The request's id, if the line is one that a broken stream repeats at every step.
pub(crate) fn repeating_request(line: &str) -> Option<&str> {
    let (_, rest) = line.split_once(FAILED_STEP)?;
    let (_, id) = rest.split_once(BEFORE_REQUEST_ID)?;
    // A structured log goes on after the message, with fields such as the time.
    id.split('"').next()
}
