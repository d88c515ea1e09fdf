//! An agent of a trace. Each prompt is made of its blocks, so it shares with earlier ones just what the real one did.

use std::sync::Arc;

use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;

use super::{NextTurn, Script, SessionSetting, turn_id};
use crate::base::clock::micros;
use crate::base::digest;
use crate::dataset::trace::TracedAgent;
use crate::model::record::SessionEnd;
use crate::workload::composer::SharedSegment;
use crate::workload::{PROMPT_HASH_DIGITS, PreparedRequest, RequestMeta};

pub(super) struct TracedPlay {
    agent: Arc<TracedAgent>,
    /// The index of the step in flight.
    step: usize,
    /// Of that step.
    blocks: Vec<u64>,
    /// For the text that no hash covers.
    random: ChaCha8Rng,
    session: TracedSessionPlay,
}

/// What a session's main agent and its subagents have in common.
#[derive(Clone, Copy)]
pub(super) struct TracedSessionPlay {
    pub block_tokens: u32,
    /// With a hash, it decides a block's text.
    pub block_seed: [u8; 32],
    pub max_tokens: Option<u32>,
    /// The blocks of the steps that were left out were then never sent.
    pub began_midway: bool,
}

impl TracedPlay {
    pub fn at(agent: Arc<TracedAgent>, step: usize, session: TracedSessionPlay, random: ChaCha8Rng) -> Self {
        let mut play = Self { agent, step: 0, blocks: Vec::new(), random, session };
        (0..=step).for_each(|earlier| play.go_to(earlier));
        play
    }

    fn go_to(&mut self, index: usize) {
        let step = &self.agent.steps[index];
        self.blocks.truncate(step.kept_blocks);
        self.blocks.extend(&step.new_blocks);
        self.step = index;
    }

    /// `meta` has the ids of the session and of the agent.
    pub fn into_request(mut self, meta: &RequestMeta, setting: &Arc<SessionSetting>) -> PreparedRequest {
        let source = setting.synthetic.as_ref().expect("a trace has synthetic text");
        let step = &self.agent.steps[self.step];
        let TracedSessionPlay { block_tokens, block_seed, max_tokens, began_midway } = self.session;
        let own_tokens = source.own_tokens(step.input_tokens);
        let segment = |&hash: &u64| {
            let mut random = ChaCha8Rng::from_seed(block_seed);
            random.set_stream(hash);
            SharedSegment { tokens: block_tokens as usize, random }
        };
        let shared =
            self.blocks.iter().take(own_tokens.div_ceil(block_tokens as usize)).map(segment).collect();
        let mut body = ChaCha8Rng::from_rng(&mut self.random);
        let prompt = source.composer.compose(own_tokens, shared, &mut self.random, &mut body);

        let turn = self.step as u32 + 1;
        let prompt_id = turn_id(meta, turn);
        let known_blocks = if began_midway { step.kept_blocks } else { step.known_blocks };
        let known_tokens = known_blocks as u64 * u64::from(block_tokens);
        let meta = RequestMeta {
            prompt_hash: digest::of_bytes(&prompt_id)[..PROMPT_HASH_DIGITS].to_owned(),
            prompt_id,
            turn: Some(turn),
            asked_input_tokens: Some(step.input_tokens),
            reusable_tokens: Some(known_tokens.min(step.input_tokens.into())),
            max_tokens: step.output_tokens.min(max_tokens.unwrap_or(u32::MAX)),
            pause_us: (turn > 1).then(|| micros(step.pause_s)),
            prompt_bytes: prompt.content.text_bytes(),
            prompt_words: prompt.content.text_words(),
            text: prompt.unmarked,
            ..meta.clone()
        };
        let body = setting.body(&prompt.content, &meta);
        setting.request(body, meta, Some(Script::Traced(self)))
    }

    pub fn next_turn(mut self, meta: &RequestMeta, setting: &Arc<SessionSetting>) -> NextTurn {
        let mut subagents = Vec::new();
        for (agent, number) in self.agent.steps[self.step].subagents.iter().zip(1..) {
            let random = ChaCha8Rng::from_rng(&mut self.random);
            let play = Self::at(agent.clone(), 0, self.session, random);
            let conversation = Some(format!("{}/{number}", meta.prompt_id));
            subagents.push(
                play.into_request(&RequestMeta { conversation, is_subagent: true, ..meta.clone() }, setting),
            );
        }
        let request = if self.step + 1 < self.agent.steps.len() {
            self.go_to(self.step + 1);
            Ok(self.into_request(meta, setting))
        } else if self.agent.outgrows_context {
            Err(SessionEnd::ContextFull)
        } else {
            Err(SessionEnd::LastTurn)
        };
        NextTurn { subagents, request }
    }
}
