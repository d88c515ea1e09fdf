//! The rest of a session. It travels with one turn's request, and makes the next from the reply.

mod conversation;
mod history;
mod start;
mod synthetic_turns;
mod traced;
mod waits;

use std::sync::Arc;

use bytes::Bytes;

use self::conversation::Conversation;
use self::traced::TracedPlay;
pub(crate) use self::waits::RemainingWaits;
use super::synthetic::SyntheticSource;
use super::{PreparedRequest, RequestMeta};
use crate::client::{Asked, Reply};
use crate::model::record::SessionEnd;
use crate::protocol::{Content, Protocol, RequestShape};

pub(crate) struct Dialogue {
    /// Of the turn in flight.
    meta: RequestMeta,
    setting: Arc<SessionSetting>,
    script: Script,
}

enum Script {
    /// Each request has the replies so far as its history.
    Conversation(Conversation),
    /// Each request is as a trace has it, whatever the replies were.
    Traced(TracedPlay),
}

/// What all the sessions of a run have in common.
pub(super) struct SessionSetting {
    pub protocol: Protocol,
    pub shape: Arc<RequestShape>,
    /// The most tokens that a prompt and its reply may have together.
    pub context: Option<u64>,
    /// Whether the model needs its reasoning back until its final answer, as gpt-oss does.
    pub returns_reasoning: bool,
    /// Absent for a dataset.
    pub synthetic: Option<Arc<SyntheticSource>>,
}

/// What follows a reply.
pub(crate) struct NextTurn {
    /// The first request of each. They run at once, and before the next turn.
    pub subagents: Vec<PreparedRequest>,
    pub request: Result<PreparedRequest, SessionEnd>,
}

impl Dialogue {
    /// Of the request that it comes with.
    pub fn last_asked(&self) -> Asked<'_> {
        let ignores_eos = self.setting.shape.sends_ignore_eos();
        Asked { prompt: &self.meta.text, max_tokens: self.meta.max_tokens, ignores_eos }
    }

    /// Its cost grows with the history, so it must not run on a load thread.
    pub fn next_turn(self, reply: &Reply) -> NextTurn {
        let Self { meta, setting, script } = self;
        match script {
            Script::Conversation(conversation) => {
                NextTurn { subagents: Vec::new(), request: conversation.after(reply, meta, &setting) }
            }
            Script::Traced(play) => play.next_turn(&meta, &setting),
        }
    }
}

impl SessionSetting {
    /// A session is meant to hit the prefix cache, so it has no salt.
    fn body(&self, content: &Content, meta: &RequestMeta) -> Bytes {
        self.protocol.body(&self.shape, content, &meta.own_fields, meta.max_tokens, "")
    }

    /// `script` is absent if nothing follows.
    fn request(
        self: &Arc<Self>,
        body: Bytes,
        mut meta: RequestMeta,
        script: Option<Script>,
    ) -> PreparedRequest {
        let dialogue =
            script.map(|script| Box::new(Dialogue { meta: meta.clone(), setting: self.clone(), script }));
        if dialogue.is_none() {
            meta.session_end = Some(SessionEnd::LastTurn);
        }
        PreparedRequest { dialogue, ..PreparedRequest::new(body, meta) }
    }
}

fn turn_id(meta: &RequestMeta, turn: u32) -> String {
    let conversation = meta.conversation.as_deref().unwrap_or_default();
    if turn == 1 { conversation.to_owned() } else { format!("{conversation}#{turn}") }
}
