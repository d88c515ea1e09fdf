//! What the header of a healthy message and the end of a turn look like in Harmony, gpt-oss's format.

pub(crate) const START: &str = "<|start|>";
pub(crate) const CHANNEL: &str = "<|channel|>";
pub(crate) const CONSTRAIN: &str = "<|constrain|>";
pub(crate) const RECIPIENT: &str = "to=";
pub(crate) const ASSISTANT: &str = "assistant";
pub(crate) const CHANNELS: [&str; 3] = ["analysis", "commentary", "final"];
pub(crate) const RETURN_ID: u32 = 200_002;
pub(crate) const CALL_ID: u32 = 200_012;

pub(crate) fn ends_turn(ids: &[u32]) -> bool {
    matches!(ids.last(), Some(&(RETURN_ID | CALL_ID)))
}

/// Whether more tokens could make a healthy header of this text. A header opens with `<|start|>`, but for a
/// reply's first, whose role is in the prompt.
pub(crate) fn is_unfinished_header(text: &str) -> bool {
    let after_role = match text.strip_prefix(START) {
        Some(role) if ASSISTANT.starts_with(role) => return true,
        Some(role) => role.strip_prefix(ASSISTANT),
        None => Some(text),
    };
    let Some(after_role) = after_role else { return false };
    match after_role.split_once(CHANNEL) {
        Some((recipient, rest)) => is_start_of_recipient(recipient) && is_start_of_channel(rest),
        None => is_start_of_recipient(after_role),
    }
}

/// Of ` to=functions.get_weather`.
fn is_start_of_recipient(text: &str) -> bool {
    let Some(recipient) = text.strip_prefix(' ') else { return text.is_empty() };
    match recipient.strip_prefix(RECIPIENT) {
        Some(name) => is_name(name.trim_end()),
        None => RECIPIENT.starts_with(recipient),
    }
}

/// Of `commentary to=functions.get_weather <|constrain|>json`.
fn is_start_of_channel(text: &str) -> bool {
    let text = text.replacen(CONSTRAIN, " ", 1);
    let Some((channel, rest)) = text.split_once(' ') else {
        return CHANNELS.iter().any(|channel| channel.starts_with(&text));
    };
    let rest = rest.strip_prefix(RECIPIENT).map_or(rest, |named| named.trim_start_matches(is_name_letter));
    CHANNELS.contains(&channel) && is_name(rest.trim())
}

fn is_name(text: &str) -> bool {
    text.chars().all(is_name_letter)
}

fn is_name_letter(letter: char) -> bool {
    letter.is_alphanumeric() || "_.-:/".contains(letter)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_start_of_a_healthy_header_is_unfinished() {
        for header in [
            "<|channel|>|analysis",
            " to|=|functions|.f|<|channel|>|comment|ary| json",
            "<|start|>|assistant|<|channel|>|final| |<|constrain|>|json",
            "<|start|>|assistant|<|channel|>|comment|ary| to|=|functions|.get|_weather| |<|constrain|>|json",
            "<|start|>|assistant| to|=|python|<|channel|>|analysis| code",
        ] {
            let mut text = String::new();
            for token in header.replace("<|", "<#").replace("|>", "#>").split('|') {
                text += &token.replace('#', "|");
                assert!(is_unfinished_header(&text), "{text}");
            }
        }
    }

    #[test]
    fn a_header_that_went_wrong_is_not() {
        for text in [
            "!",
            "Hello from",
            " to be",
            "<|channel|>!",
            "<|channel|>banana",
            "<|channel|>final some extra",
            "<|channel|>final !!!",
            "<|channel|>final<|message|>",
            "<|start|>robot",
            "<|start|>assistant!",
            "<|start|>assistant<|channel|><|return|>",
        ] {
            assert!(!is_unfinished_header(text), "{text}");
        }
    }
}
