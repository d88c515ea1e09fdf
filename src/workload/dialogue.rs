//! The later turns of a conversation, which carry the model's real replies as their history.

use std::collections::VecDeque;
use std::sync::Arc;

use super::{PROMPT_HASH_DIGITS, PreparedRequest, RequestMeta};
use crate::base::digest;
use crate::client::{Asked, Reply};
use crate::protocol::{Content, Message, Protocol, RequestShape};

/// The rest of a conversation. It travels with one turn's request, and makes the next from the reply.
pub(crate) struct Dialogue {
    protocol: Protocol,
    shape: Arc<RequestShape>,
    history: Vec<Message>,
    next_user_text: String,
    further_user_texts: VecDeque<String>,
    /// Of the turn in flight.
    meta: RequestMeta,
}

impl Dialogue {
    /// `None` if the user has nothing more to say.
    pub(super) fn new(
        protocol: Protocol,
        shape: Arc<RequestShape>,
        history: Vec<Message>,
        mut user_texts: VecDeque<String>,
        meta: &RequestMeta,
    ) -> Option<Box<Self>> {
        let next_user_text = user_texts.pop_front()?;
        Some(Box::new(Self {
            protocol,
            shape,
            history,
            next_user_text,
            further_user_texts: user_texts,
            meta: meta.clone(),
        }))
    }

    /// Of the request that it comes with.
    pub fn last_asked(&self) -> Asked<'_> {
        let ignores_eos = self.shape.sends_ignore_eos();
        Asked { prompt: &self.meta.text, max_tokens: self.meta.max_tokens, ignores_eos }
    }

    /// Its cost grows with the history, so it must not run on a load thread.
    pub fn next_turn(self, reply: &Reply) -> PreparedRequest {
        let Self { protocol, shape, mut history, next_user_text: text, further_user_texts, meta } = self;
        // Reasoning is left out of the history, as chat clients leave it out.
        history.push(Message::assistant(String::from_utf8_lossy(&reply.answer).into_owned()));
        history.push(Message::user(text.clone()));

        let content = Content::Messages(history.clone());
        let turn = meta.turn.unwrap_or(1) + 1;
        let meta = RequestMeta {
            prompt_id: format!("{}#{turn}", meta.conversation.as_deref().unwrap_or_default()),
            // It covers the earlier turns too, since many conversations have a turn such as "continue".
            prompt_hash: digest::of_parts([&meta.prompt_hash, &text].into_iter())[..PROMPT_HASH_DIGITS]
                .to_owned(),
            turn: Some(turn),
            prompt_bytes: content.text_bytes(),
            prompt_words: content.text_words(),
            // The last prompt without its reply, which as history is seldom the very tokens that were generated.
            reusable_tokens: reply.reported_usage().input_tokens,
            text,
            ..meta
        };
        // A conversation is meant to hit the prefix cache, so it has no salt.
        let body = protocol.body(&shape, &content, meta.max_tokens, "");
        let dialogue = Self::new(protocol, shape, history, further_user_texts, &meta);
        PreparedRequest { body, meta, due_us: None, replica: None, dialogue }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn each_turn_carries_the_answers_so_far_and_no_reasoning() {
        let shape = Arc::new(RequestShape { limit_field: "max_tokens".into(), ..RequestShape::default() });
        let meta = RequestMeta { conversation: Some("c".into()), turn: Some(1), ..RequestMeta::default() };
        let texts = ["Two".to_owned(), "Three".to_owned()].into();
        let dialogue = Dialogue::new(Protocol::Chat, shape, vec![Message::user("One".into())], texts, &meta);
        let mut reply = Reply::default();
        reply.reasoning = b"Hm".to_vec();
        reply.answer = b"Yes".to_vec();

        let second = dialogue.unwrap().next_turn(&reply);
        let third = second.dialogue.unwrap().next_turn(&reply);
        let mut body: Value = serde_json::from_slice(&third.body).unwrap();
        assert_eq!(json!(Protocol::Chat.prompts_in(&mut body)), json!(["One", "Yes", "Two", "Yes", "Three"]));
        assert_eq!(third.meta.prompt_id, "c#3");
        assert_eq!(third.meta.prompt_words, Some(5));
        assert!(third.dialogue.is_none());
    }
}
