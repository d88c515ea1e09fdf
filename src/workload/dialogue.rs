//! The later turns of a conversation, which carry the model's real replies as their history.

use std::collections::VecDeque;
use std::sync::Arc;

use super::{PROMPT_HASH_DIGITS, PreparedRequest, RequestMeta};
use crate::base::clock::micros;
use crate::base::digest;
use crate::client::{Asked, Reply};
use crate::dataset::LaterTurn;
use crate::protocol::{Content, Message, OwnFields, Protocol, RequestShape};

/// The rest of a conversation. It travels with one turn's request, and makes the next from the reply.
pub(crate) struct Dialogue {
    request: DialogueRequest,
    history: Vec<Message>,
    next_turn: LaterTurn,
    further_turns: VecDeque<LaterTurn>,
    /// Of the turn in flight.
    meta: RequestMeta,
}

/// What all of a conversation's requests have in common.
pub(super) struct DialogueRequest {
    pub protocol: Protocol,
    pub shape: Arc<RequestShape>,
    pub own_fields: OwnFields,
}

impl Dialogue {
    /// `None` if the user has nothing more to say.
    pub(super) fn new(
        request: DialogueRequest,
        history: Vec<Message>,
        mut turns: VecDeque<LaterTurn>,
        meta: &RequestMeta,
    ) -> Option<Box<Self>> {
        let next_turn = turns.pop_front()?;
        Some(Box::new(Self { request, history, next_turn, further_turns: turns, meta: meta.clone() }))
    }

    /// Of the request that it comes with.
    pub fn last_asked(&self) -> Asked<'_> {
        let ignores_eos = self.request.shape.sends_ignore_eos();
        Asked { prompt: &self.meta.text, max_tokens: self.meta.max_tokens, ignores_eos }
    }

    /// Its cost grows with the history, so it must not run on a load thread.
    pub fn next_turn(self, reply: &Reply) -> PreparedRequest {
        let Self { request, mut history, next_turn, further_turns, meta } = self;
        let LaterTurn { text, pause_s, reply_tokens } = next_turn;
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
            asked_input_tokens: None,
            max_tokens: reply_tokens.unwrap_or(meta.max_tokens),
            prompt_bytes: content.text_bytes(),
            prompt_words: content.text_words(),
            // The last prompt without its reply, which as history is seldom the very tokens that were generated.
            reusable_tokens: reply.reported_usage().input_tokens,
            text,
            ..meta
        };
        // A conversation is meant to hit the prefix cache, so it has no salt.
        let body = request.protocol.body(&request.shape, &content, &request.own_fields, meta.max_tokens, "");
        let dialogue = Self::new(request, history, further_turns, &meta);
        PreparedRequest { body, meta, due_us: None, pause_us: pause_s.map(micros), replica: None, dialogue }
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
        let texts = ["Two", "Three"].map(|text| LaterTurn::of(text.to_owned())).into();
        let request = DialogueRequest { protocol: Protocol::Chat, shape, own_fields: OwnFields::default() };
        let dialogue = Dialogue::new(request, vec![Message::user("One".into())], texts, &meta);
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
