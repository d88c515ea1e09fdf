//! The later turns of a conversation, which carry the model's real replies as their history.

use std::collections::VecDeque;
use std::sync::Arc;

use super::{Content, PreparedRequest, RequestMeta, body};
use crate::base::digest;
use crate::client::Reply;
use crate::protocol::{Message, Protocol, RequestShape};

/// What is left of a conversation after the request that it comes with.
pub(crate) struct Sequel {
    pub(super) shape: Arc<RequestShape>,
    pub(super) history: Vec<Message>,
    pub(super) later_turns: VecDeque<String>,
    pub(super) ticket: RequestMeta,
}

impl Sequel {
    /// Reasoning is left out of the history, as chat clients leave it out.
    pub fn after(mut self: Box<Self>, reply: &Reply) -> Option<PreparedRequest> {
        let text = self.later_turns.pop_front()?;
        let answer = String::from_utf8_lossy(&reply.answer).into_owned();
        self.history.extend([Message::assistant(answer), Message::user(text.clone())]);

        let (counts, turn) = (reply.counts(), self.ticket.turn.unwrap_or(1) + 1);
        self.ticket = RequestMeta {
            prompt_id: format!("{}#{turn}", self.ticket.conversation.as_deref().unwrap_or_default()),
            // Of the whole way there, since many conversations have a turn such as "continue".
            prompt_hash: digest::of_parts([&self.ticket.prompt_hash, &text].into_iter())[..16].to_owned(),
            turn: Some(turn),
            // Not the reply, which as history is seldom the very tokens that were generated.
            reusable_tokens: counts.input_tokens,
            text,
            ..self.ticket
        };
        let body = body::write(
            &self.shape,
            Protocol::Chat,
            &Content::Messages(self.history.clone()),
            self.ticket.max_tokens,
            "",
        );
        Some(PreparedRequest {
            body,
            ticket: self.ticket.clone(),
            due_us: None,
            replica: None,
            sequel: Some(self),
        })
    }
}
