//! A conversation whose turns carry the model's real replies as their history.

use std::collections::VecDeque;
use std::sync::Arc;

use rand::rngs::ChaCha8Rng;

use super::history::{self, History, assistant_message, estimated_tokens, wrapping_tokens};
use super::{Script, SessionSetting, turn_id};
use crate::base::clock::micros;
use crate::base::digest;
use crate::client::Reply;
use crate::dataset::{LaterTurn, TurnInput};
use crate::model::record::SessionEnd;
use crate::protocol::{Message, MessagePart};
use crate::workload::{PROMPT_HASH_DIGITS, PreparedRequest, RequestMeta};

pub(super) struct Conversation {
    history: History,
    /// Those that are yet to be sent.
    turns: VecDeque<LaterTurn>,
    random: ChaCha8Rng,
    /// Of the last prompt: the server's count, or else an estimate that errs high.
    tokens: u64,
    /// While the history holds reasoning: the length of the last prompt that had none of it.
    tokens_before_reasoning: Option<u64>,
}

/// A reply and what follows it.
struct Step {
    reply: Message,
    inputs: Vec<Message>,
    /// Of both, erring high.
    tokens: u64,
}

impl Conversation {
    /// `meta` is that of the opening.
    pub fn new(
        opening: Vec<Message>,
        turns: Vec<LaterTurn>,
        random: ChaCha8Rng,
        meta: &RequestMeta,
        setting: &SessionSetting,
    ) -> Self {
        let estimate = || {
            let own_fields = meta.own_fields.iter().map(|(_, json)| json.len()).sum::<usize>();
            let tools = setting.shape.fields.get("tools").map_or(0, |tools| tools.to_string().len());
            opening.iter().map(estimated_tokens).sum::<u64>() + history::tokens_in_bytes(own_fields + tools)
        };
        let tokens = meta.asked_input_tokens.map_or_else(estimate, u64::from);
        Self {
            history: History::new(opening),
            turns: turns.into(),
            random,
            tokens,
            tokens_before_reasoning: None,
        }
    }

    /// The request of the turn that its history ends with.
    pub fn into_request(self, mut meta: RequestMeta, setting: &Arc<SessionSetting>) -> PreparedRequest {
        meta.prompt_bytes = Some(self.history.bytes);
        meta.prompt_words = Some(self.history.words);
        meta.note_images(self.history.content());
        let body = setting.body(self.history.content(), &meta);
        let script = (!self.turns.is_empty()).then_some(Script::Conversation(self));
        setting.request(body, meta, script)
    }

    pub fn after(
        mut self,
        reply: &Reply,
        mut meta: RequestMeta,
        setting: &Arc<SessionSetting>,
    ) -> Result<PreparedRequest, SessionEnd> {
        let turn = self.turns.pop_front().ok_or(SessionEnd::LastTurn)?;
        let counted = reply.reported_usage().input_tokens.filter(|&tokens| tokens > 0);
        self.tokens = counted.unwrap_or(self.tokens);
        let step = self.step_after(reply, &turn.input, setting);
        if !fits(self.tokens + step.tokens, turn.reply_tokens.unwrap_or(meta.max_tokens), setting) {
            return Err(SessionEnd::ContextFull);
        }
        let unchanged_tokens = self.add(step, &turn, &mut meta);
        // The last prompt without its reply, which as history is seldom the very tokens that were generated.
        meta.reusable_tokens = counted.map(|_| unchanged_tokens);
        Ok(self.into_request(meta, setting))
    }

    /// How many turns could be played without the model, the opening among them, before the context is full.
    pub fn playable_turns(&self, meta: &RequestMeta, setting: &SessionSetting) -> usize {
        let mut tokens = self.tokens;
        let mut reply_tokens = meta.max_tokens;
        let mut still_fits = |turn: &&LaterTurn| {
            tokens += match &turn.input {
                TurnInput::UserText(_) => return false,
                TurnInput::Recorded(step) => {
                    estimated_tokens(&step.reply) + step.inputs.iter().map(estimated_tokens).sum::<u64>()
                }
                TurnInput::Synthetic(new_tokens) => {
                    let wrapping = 2 * wrapping_tokens(&Message::user(String::new()));
                    u64::from(made_up_reply_tokens(reply_tokens, setting)) + u64::from(*new_tokens) + wrapping
                }
            };
            reply_tokens = turn.reply_tokens.unwrap_or(reply_tokens);
            fits(tokens, reply_tokens, setting)
        };
        1 + self.turns.iter().take_while(|turn| still_fits(turn)).count()
    }

    /// Goes past that many of its playable turns, with recorded or made-up replies.
    pub fn skip(&mut self, turns: usize, meta: &mut RequestMeta, setting: &SessionSetting) {
        for turn in self.turns.drain(..turns).collect::<Vec<_>>() {
            let step = match &turn.input {
                TurnInput::Recorded(step) => Step::of_texts(step.reply.clone(), step.inputs.clone()),
                TurnInput::Synthetic(new_tokens) => {
                    let reply_tokens = made_up_reply_tokens(meta.max_tokens, setting);
                    let reply = Message::assistant(self.text(reply_tokens, setting));
                    self.synthetic_step(reply, reply_tokens.into(), *new_tokens, setting)
                }
                TurnInput::UserText(_) => unreachable!("it is not playable"),
            };
            self.add(step, &turn, meta);
            meta.reusable_tokens = None;
        }
    }

    fn step_after(&mut self, reply: &Reply, input: &TurnInput, setting: &SessionSetting) -> Step {
        let reasoning = (setting.returns_reasoning && !reply.reasoning.is_empty())
            .then(|| String::from_utf8_lossy(&reply.reasoning).into_owned());
        // The user's next words answer no call, and servers refuse a call without a result.
        let calls = match input {
            TurnInput::UserText(_) => Vec::new(),
            TurnInput::Recorded(_) | TurnInput::Synthetic(_) => self.history.usable_calls(reply),
        };
        let real = assistant_message(reply.content().into_owned(), calls, reasoning.clone());
        let has_all_output = reply.reasoning.is_empty() || real.reasoning().next().is_some();
        let real_tokens = match reply.reported_usage().output_tokens {
            Some(generated) if has_all_output => generated,
            Some(generated) => generated.min(estimated_tokens(&real)),
            None => estimated_tokens(&real),
        };
        let with_real = |real: Message, inputs: Vec<Message>| {
            let tokens =
                real_tokens + wrapping_tokens(&real) + inputs.iter().map(estimated_tokens).sum::<u64>();
            Step { reply: real, inputs, tokens }
        };
        match input {
            TurnInput::UserText(text) => with_real(real, vec![Message::user(text.clone())]),
            TurnInput::Synthetic(new_tokens) => self.synthetic_step(real, real_tokens, *new_tokens, setting),
            TurnInput::Recorded(step) => match history::following_real_reply(step, &real) {
                Some(inputs) => with_real(real, inputs),
                None => {
                    let mut recorded = step.reply.clone();
                    if recorded.reasoning().next().is_none() {
                        recorded.parts.extend(reasoning.map(MessagePart::Reasoning));
                    }
                    Step::of_texts(recorded, step.inputs.clone())
                }
            },
        }
    }

    /// The new tokens are shared among the results of the reply's calls, or else are the user's.
    fn synthetic_step(
        &mut self,
        reply: Message,
        reply_tokens: u64,
        new_tokens: u32,
        setting: &SessionSetting,
    ) -> Step {
        let calls = reply.tool_calls().count() as u32;
        let mut inputs = Vec::new();
        for (call, index) in reply.tool_calls().zip(0..) {
            let share = (new_tokens + index) / calls;
            inputs.push(Message::tool_result(call.id.clone(), self.text(share, setting)));
        }
        if inputs.is_empty() {
            inputs.push(Message::user(self.text(new_tokens, setting)));
        }
        let wrapping = wrapping_tokens(&reply) + inputs.iter().map(wrapping_tokens).sum::<u64>();
        Step { reply, inputs, tokens: reply_tokens + u64::from(new_tokens) + wrapping }
    }

    fn text(&mut self, tokens: u32, setting: &SessionSetting) -> String {
        let source = setting.synthetic.as_ref().expect("only synthetic prompts have synthetic turns");
        source.composer.text(tokens, &mut self.random)
    }

    /// Makes `meta` that of the new turn. Gives how many tokens at the last prompt's start are still the same.
    fn add(&mut self, Step { reply, inputs, tokens }: Step, turn: &LaterTurn, meta: &mut RequestMeta) -> u64 {
        let mut unchanged_tokens = self.tokens;
        let is_final_answer = reply.tool_calls().next().is_none();
        let has_reasoning = reply.reasoning().next().is_some();
        self.history.push(reply);
        if is_final_answer && (has_reasoning || self.tokens_before_reasoning.is_some()) {
            self.history.drop_reasoning();
            unchanged_tokens =
                self.tokens_before_reasoning.take().map_or(self.tokens, |before| before.min(self.tokens));
        } else if has_reasoning {
            self.tokens_before_reasoning.get_or_insert(self.tokens);
        }
        self.tokens += tokens;

        let text = inputs.iter().map(Message::text).collect::<Vec<_>>().join("\n\n");
        inputs.into_iter().for_each(|input| self.history.push(input));
        let number = meta.turn.unwrap_or(1) + 1;
        // It covers the earlier turns too, since many conversations have a turn such as "continue".
        meta.prompt_hash =
            digest::of_parts([&meta.prompt_hash, &text].into_iter())[..PROMPT_HASH_DIGITS].to_owned();
        meta.prompt_id = turn_id(meta, number);
        meta.turn = Some(number);
        meta.asked_input_tokens = None;
        meta.max_tokens = turn.reply_tokens.unwrap_or(meta.max_tokens);
        meta.pause_us = turn.pause_s.map(micros);
        meta.text = text;
        unchanged_tokens
    }
}

impl Step {
    fn of_texts(reply: Message, inputs: Vec<Message>) -> Self {
        let tokens = estimated_tokens(&reply) + inputs.iter().map(estimated_tokens).sum::<u64>();
        Self { reply, inputs, tokens }
    }
}

fn fits(prompt_tokens: u64, reply_tokens: u32, setting: &SessionSetting) -> bool {
    setting.context.is_none_or(|context| prompt_tokens + u64::from(reply_tokens) <= context)
}

/// Unless it is forced, a reply ends somewhere before its limit.
fn made_up_reply_tokens(limit: u32, setting: &SessionSetting) -> u32 {
    if setting.shape.forces_length() { limit } else { limit.div_ceil(2) }
}
