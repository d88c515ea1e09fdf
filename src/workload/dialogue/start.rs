//! A session's first request: its opening, or for a worker that starts midway the turn before its first measured one.

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use super::RemainingWaits;
use super::conversation::Conversation;
use super::traced::{TracedPlay, TracedSessionPlay};
use crate::dataset::trace::{SessionTrace, TraceTurn};
use crate::dataset::{LaterTurn, TurnInput};
use crate::model::plan::{Cache, Load, Point};
use crate::model::record::Phase;
use crate::protocol::Content;
use crate::workload::{PreparedRequest, PromptSource, Prompts, RequestKey, RequestMeta, nth_repeating};

/// Enough to hold the rare long pauses.
const SAMPLED_SESSIONS: u64 = 256;

impl Prompts {
    pub(in crate::workload) fn start_conversation(
        &self,
        key: RequestKey<'_>,
        opening: Content,
        mut meta: RequestMeta,
        unique: &mut ChaCha8Rng,
    ) -> PreparedRequest {
        meta.conversation = Some(meta.prompt_id.clone());
        meta.turn = Some(1);
        let opening = opening.messages().into_owned();
        let random = ChaCha8Rng::from_rng(unique);
        let mut conversation =
            Conversation::new(opening, self.later_turns(key), random, &meta, &self.sessions);
        let lead_in = self.lead_in_turn(key, || conversation.playable_turns(&meta, &self.sessions));
        conversation.skip(lead_in.unwrap_or(0), &mut meta, &self.sessions);
        PreparedRequest { is_lead_in: lead_in.is_some(), ..conversation.into_request(meta, &self.sessions) }
    }

    pub(in crate::workload) fn start_traced_session(
        &self,
        trace: &SessionTrace,
        key: RequestKey<'_>,
        session_id: String,
        unique: &mut ChaCha8Rng,
    ) -> PreparedRequest {
        let session = nth_repeating(&trace.sessions, key.index);
        let pass = key.index / trace.sessions.len() as u64;
        let block_owner =
            if session.shares_blocks { format!("pass {pass}") } else { format!("session {}", key.index) };
        let block_scope = match self.plan.cache {
            Cache::Cold => format!("{} {}", key.point.id, key.attempt),
            Cache::Keep => String::new(),
        };
        let lead_in = self.lead_in_turn(key, || session.main.steps.len());
        let play = TracedSessionPlay {
            block_tokens: session.block_tokens,
            block_seed: self.random(&format!("blocks of {block_owner} {block_scope}")).random(),
            max_tokens: key.point.workload.max_tokens,
            began_midway: lead_in.is_some(),
        };
        let meta = RequestMeta {
            conversation: Some(session.id.clone()),
            session: session_id,
            ..RequestMeta::default()
        };
        let play =
            TracedPlay::at(session.main.clone(), lead_in.unwrap_or(0), play, ChaCha8Rng::from_rng(unique));
        PreparedRequest { is_lead_in: lead_in.is_some(), ..play.into_request(&meta, &self.sessions) }
    }

    /// From 0, the turn that is sent unmeasured, so that the server has the history cached as it would have had. The
    /// workers' first measured turns are spread evenly over a session. `None` for one that is measured from its start.
    fn lead_in_turn(&self, key: RequestKey<'_>, turns: impl FnOnce() -> usize) -> Option<usize> {
        let workers = key.point.workers();
        if !self.plan.starts_midway(key.point) || key.index >= workers.into() {
            return None;
        }
        let share = (key.index as f64 + 0.5) / f64::from(workers);
        ((share * turns() as f64) as usize).checked_sub(1)
    }

    /// By the pauses of the point's first sessions.
    pub fn remaining_waits(&self, point: &Point) -> RemainingWaits {
        let think_s = self.plan.workload_options.conversations.map_or(0.0, |all| all.think_s);
        let mut pauses_s = Vec::new();
        for index in 0..SAMPLED_SESSIONS {
            if let PromptSource::Sessions(_, trace) = &self.source {
                let steps = &nth_repeating(&trace.sessions, index).main.steps;
                pauses_s.extend(steps.iter().skip(1).map(|step| step.pause_s));
            } else {
                let turns = self.later_turns(RequestKey { point, attempt: 1, phase: Phase::Measured, index });
                pauses_s.extend(turns.iter().map(|turn| turn.pause_s.unwrap_or(think_s)));
            }
        }
        RemainingWaits::of(pauses_s)
    }

    fn later_turns(&self, key: RequestKey<'_>) -> Vec<LaterTurn> {
        let mut turns = match &self.source {
            PromptSource::Dataset(prompts) => nth_repeating(prompts, key.index).later_turns.clone(),
            PromptSource::Synthetic(_) => return self.synthetic_turns(key),
            PromptSource::Trace(_, trace) => {
                let turns = &nth_repeating(&trace.calls, key.index).later_turns;
                turns.iter().map(|turn| turn_of_trace(turn, key)).collect()
            }
            PromptSource::Sessions(..) => Vec::new(),
        };
        for limit in turns.iter_mut().filter_map(|turn| turn.reply_tokens.as_mut()) {
            *limit = self.jittered(*limit, "output", key.index);
        }
        turns
    }
}

fn turn_of_trace(turn: &TraceTurn, key: RequestKey<'_>) -> LaterTurn {
    let speed = match key.point.load {
        Load::Trace(speed) => speed,
        Load::Closed(_) | Load::Rate(_) => 1.0,
    };
    LaterTurn {
        input: TurnInput::Synthetic(turn.input_tokens),
        pause_s: Some(turn.pause_s / speed),
        reply_tokens: Some(turn.output_tokens.min(key.point.workload.max_tokens.unwrap_or(u32::MAX))),
    }
}
