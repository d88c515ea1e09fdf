//! What the engines' error messages mean. All apply to every server, since a gateway may hide its engine.

use crate::protocol::Role;

/// Errors of the Harmony parser, first match first. They quote model output, so they are tested
/// before any other pattern.
const HARMONY: [(&str, &str); 16] = [
    ("while expecting start token", "unexpected_token"),
    (UNKNOWN_ROLE, "unknown_role"),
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

/// In lower case, like the lists below. Each is a phrase, since some validators quote the whole prompt.
const CONTEXT_OVERFLOW: &[&str] = &[
    // vLLM. For gpt-oss, older releases report only the room that the prompt leaves.
    "maximum context length",
    "maximum model length",
    "'max_completion_tokens' is too large",
    "cannot be greater than max_model_len",
    "max_tokens must be at least 1, got",
    // TensorRT-LLM
    "should not exceed max_num_tokens",
    "should not exceed max_seq_len",
    "`default_max_tokens` (",
    "is greater than `max_seq_len`",
    "exceeds maximum input length",
    // llama-server
    "exceeds the available context size",
    "exceed_context_size_error",
    "larger than the max context size",
    "context size has been exceeded",
    "is too large to process",
    // SGLang
    "is longer than the model's context length",
    "exceeds the maximum allowed length",
    // Ollama
    "the prompt is longer than the context length",
    "the input length exceeds the context length",
    // TGI and TEI
    "`max_new_tokens` must be <=",
    "`inputs` must have less than",
    // LM Studio
    "is greater than the context length",
    "loaded with context length of only",
    "cannot truncate prompt with n_keep",
    "reached context length of",
    // Hosted APIs and LiteLLM
    "context_length_exceeded",
    "contextwindowexceedederror",
    "exceeds the context window",
    "exceed context limit",
    "maximum context limit",
    "input tokens exceed the configured limit",
    "exceeds the maximum number of tokens allowed",
    "prompt is too long",
    "input is too long",
    "maximum prompt length",
    "reduce the length of the messages",
];

/// Said with another status than 429, or inside a stream.
const QUEUE_FULL: &[&str] = &[
    // vLLM
    "the engine is currently busy",
    "prefill token backlog limit",
    // SGLang
    "queue is full",
    "aborted by a higher priority request",
    "request waiting timeout reached",
    // llama-server
    "no slot available",
    // Ollama
    "maximum pending requests exceeded",
    // TGI
    "model is overloaded",
    // Dynamo
    "all workers are busy",
    "total request limit reached",
    // Triton
    "exceeds maximum queue size",
    // Ray Serve
    "request dropped due to backpressure",
    // Hosted APIs and LiteLLM
    "server is overloaded",
    "currently overloaded",
    "temporarily overloaded",
    "overloaded_error",
    "rate_limit_error",
    "rate_limit_exceeded",
    "ratelimiterror",
];

/// OpenAI's code for an account that has no credit left.
pub(crate) const QUOTA_CODE: &str = "insufficient_quota";

/// Often said with 429, though less load does not help.
const OUT_OF_QUOTA: &[&str] = &[
    QUOTA_CODE,
    "exceeded your current quota",
    "insufficient balance",
    "insufficient credits",
    "credit balance is too low",
    "budget has been exceeded",
];

const UNKNOWN_ROLE: &str = "Unknown role: ";
/// Roles of other chat formats, which a dataset's messages may have.
const OTHER_CHAT_ROLES: [&str; 7] = ["function", "ipython", "observation", "human", "gpt", "model", "bot"];

/// OpenAI's reasoning models refuse a request whose token limit leaves no room for an answer.
const LIMIT_TOO_LOW: &[&str] = &["could not finish the message", "integer below minimum value"];

/// The kind of Harmony parser error that a message reports, if any.
pub(crate) fn harmony_kind(message: &str) -> Option<&'static str> {
    let &(_, kind) = HARMONY.iter().find(|(pattern, _)| message.contains(pattern))?;
    if kind == "other" && contains_any(message, &HARMONY_SETUP) {
        return None;
    }
    // The parser knows these roles, so it is a chat template that does not.
    if message.split_once(UNKNOWN_ROLE).is_some_and(|(_, role)| Role::named(role).is_some()) {
        return None;
    }
    Some(kind)
}

/// Whether a refusal in the Harmony parser's words is about a role in the request, and not in the reply.
pub(crate) fn refuses_chat_role(message: &str) -> bool {
    let Some((_, rest)) = message.split_once(UNKNOWN_ROLE) else { return false };
    let sentence_end = rest.split(". ").next().unwrap_or(rest);
    let role = sentence_end.trim_matches(['\'', '"', '`', '.']);
    Role::named(role).is_some() || OTHER_CHAT_ROLES.contains(&role)
}

pub(crate) fn is_out_of_quota(message: &str) -> bool {
    contains_any(&message.to_lowercase(), OUT_OF_QUOTA)
}

pub(crate) fn is_context_overflow(message: &str) -> bool {
    contains_any(&message.to_lowercase(), CONTEXT_OVERFLOW)
}

pub(crate) fn is_queue_full(message: &str) -> bool {
    contains_any(&message.to_lowercase(), QUEUE_FULL)
}

pub(crate) fn is_limit_too_low(message: &str) -> bool {
    contains_any(&message.to_lowercase(), LIMIT_TOO_LOW)
}

/// Whether the parser fails this way when a token limit cuts a healthy reply inside a header.
pub(crate) fn may_be_cut_header(harmony_kind: &str) -> bool {
    matches!(harmony_kind, "eos_in_header" | "format_mismatch")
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
