//! Two optional checks before any load: that the model makes sense, and how long a request takes at the least.

use super::Server;
use crate::base::error::{Error, Result};
use crate::base::notes::Notes;
use crate::base::text::shortened;
use crate::client::{Exchange, ExchangeOutcome};
use crate::dataset::accuracy::arithmetic::smoke_questions;
use crate::model::record::{Overhead, Smoke};
use crate::protocol::{Content, Protocol, RequestShape};

/// Enough for a reasoning model to add two digits. A completion never ends by itself, and needs few.
const CHAT_TOKENS: u64 = 1024;
const COMPLETION_TOKENS: u64 = 12;
const OVERHEAD_TRIALS: usize = 5;

impl Server {
    /// Half of the answers must be right: it is there to catch a server that talks nonsense, not a small model's slip.
    pub fn smoke(&self, notes: &mut dyn Notes) -> Result<Smoke> {
        let mut shape = self.shape.clone();
        shape.fields.retain(|name, _| !["ignore_eos", "min_tokens"].contains(&name.as_str()));
        let is_chat = self.endpoint == Protocol::Chat;
        let tokens = (if is_chat { CHAT_TOKENS } else { COMPLETION_TOKENS })
            .min(self.info.context_length.unwrap_or(u64::MAX) / 2)
            .max(1);
        let (questions, mut right, mut example) = (smoke_questions(), 0, None);
        for question in &questions {
            let prompt =
                if is_chat { question.text.clone() } else { format!("Question: {}\nAnswer:", question.text) };
            let exchange = self.generate(&shape, &Content::Text(prompt), tokens as u32, notes)?;
            let (reply, secrets) = (&exchange.reply, &self.control.connector.access.secrets);
            let said = match &exchange.ending {
                ExchangeOutcome::Failed(fault) => fault.safe_message(secrets),
                _ => secrets.redact(&String::from_utf8_lossy(if reply.answer.is_empty() {
                    &reply.reasoning
                } else {
                    &reply.answer
                })),
            };
            if exchange.ending == ExchangeOutcome::Ok && question.expected.is_mentioned_in(&said) {
                right += 1;
            } else {
                example.get_or_insert_with(|| {
                    format!("To \"{}\" it said \"{}\"", question.text, shortened(said.trim(), 200))
                });
            }
        }
        let asked = questions.len() as u32;
        if 2 * right < asked {
            return Err(Error::Server(format!(
                "the smoke check failed: {right} of {asked} easy sums were right. {}. Check the weights, the chat template and speculation, or pass --no-smoke",
                example.unwrap_or_default()
            )));
        }
        notes.note(&format!("Smoke check: {right} of {asked} easy sums were right."));
        Ok(Smoke { asked, right })
    }

    /// The part of a TTFT that is not prefill: the network, the scheduler and the first step.
    pub fn overhead(&self, notes: &mut dyn Notes) -> Result<Option<Overhead>> {
        // From the cache if there is one: reading even a chat template takes a slow server long.
        let mut shape = RequestShape { cache_bust: None, ..self.shape.clone() };
        shape.fields.remove("cache_prompt");
        let trials =
            (0..OVERHEAD_TRIALS).map(|_| self.generate(&shape, &Content::Text("Hello".to_owned()), 4, notes));
        let trials: Vec<Exchange> = trials.collect::<Result<_>>()?;
        // Measured requests find their connection open, unless the engine closes each.
        let from_us = |trial: &Exchange| {
            trial.connected_us.filter(|_| self.engine.keeps_connections).unwrap_or(trial.sent_us)
        };
        let ttft_ms = |trial: &Exchange| {
            Some(trial.reply.chunks.first()?.at_us.saturating_sub(from_us(trial)) as f64 / 1e3)
        };
        // The quickest, since one that a busy moment had slowed would make every prefill seem faster than it was.
        let timed = trials.iter().filter_map(|trial| Some((ttft_ms(trial)?, trial.reply.counts())));
        let Some((ttft_ms, usage)) = timed.min_by(|a, b| a.0.total_cmp(&b.0)) else { return Ok(None) };
        let input_tokens = usage.input_tokens.map(|all| all.saturating_sub(usage.cached_tokens.unwrap_or(0)));
        Ok(Some(Overhead { ttft_ms, input_tokens }))
    }
}
