//! Makes the later turns of conversations on a thread of its own.
//!
//! Hashing and serialising a long history on a load thread would delay the reads of its other streams.

use std::sync::mpsc;

use tokio::sync::oneshot;

use crate::base::error::Result;
use crate::base::runtime;
use crate::client::Reply;
use crate::workload::{Dialogue, NextTurn};

/// The thread ends when the last clone is dropped.
#[derive(Clone)]
pub(super) struct TurnBuilder(mpsc::Sender<TurnJob>);

struct TurnJob {
    dialogue: Box<Dialogue>,
    reply: Reply,
    done: oneshot::Sender<(Reply, NextTurn)>,
}

impl TurnBuilder {
    pub fn start() -> Result<Self> {
        let (sender, jobs) = mpsc::channel();
        runtime::background_thread("turns", move || {
            for TurnJob { dialogue, mut reply, done } in jobs {
                reply.separate_reasoning(dialogue.last_asked());
                let next = dialogue.next_turn(&reply);
                // The worker is gone only if the run is.
                let _ = done.send((reply, next));
            }
        })?;
        Ok(Self(sender))
    }

    /// The reply is lent, not copied, and comes back with what follows it. `None` if the thread has crashed.
    pub async fn next_turn(&self, dialogue: Box<Dialogue>, reply: Reply) -> Option<(Reply, NextTurn)> {
        let (done, built) = oneshot::channel();
        self.0.send(TurnJob { dialogue, reply, done }).ok()?;
        built.await.ok()
    }
}
