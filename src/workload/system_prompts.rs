//! Keeps a transcript out of the cache, but for the start of its system prompt that other agents really share.

use crate::dataset::Prompt;
use crate::protocol::{Message, MessagePart, Role};

/// For each prompt, the bytes at the start of its system prompt that another has too. A lone one shares them all.
pub(super) fn shared_bytes(prompts: &[Prompt]) -> Vec<usize> {
    let texts: Vec<&str> =
        prompts.iter().map(|prompt| system_text(&prompt.messages).unwrap_or_default()).collect();
    if let [only] = texts[..] {
        return vec![only.len()];
    }
    let mut order: Vec<usize> = (0..texts.len()).collect();
    order.sort_unstable_by_key(|&index| texts[index]);
    let mut shared = vec![0; texts.len()];
    for pair in order.windows(2) {
        let common = texts[pair[0]].bytes().zip(texts[pair[1]].bytes()).take_while(|(a, b)| a == b).count();
        for &index in pair {
            shared[index] = shared[index].max(common);
        }
    }
    shared
}

/// The point's marker goes before what is shared, and the session's behind it.
pub(super) fn mark(messages: &mut [Message], shared_bytes: usize, of_point: &str, of_session: &str) {
    let has_system_prompt = system_text(messages).is_some();
    match messages {
        [Message { parts, .. }, next, ..] if has_system_prompt => {
            let Some(MessagePart::Text(text)) = parts.first_mut() else { return };
            if shared_bytes < text.len() {
                text.insert_str(text.floor_char_boundary(shared_bytes), of_session);
            } else {
                next.prepend_text(of_session);
            }
            text.insert_str(0, of_point);
        }
        _ => messages[0].prepend_text(of_session),
    }
}

fn system_text(messages: &[Message]) -> Option<&str> {
    let first = messages.first().filter(|first| matches!(first.role, Role::System | Role::Developer))?;
    match first.parts.first()? {
        MessagePart::Text(text) => Some(text),
        _ => None,
    }
}
