//! `--smoke`: a few easy questions before any load, to catch a server that talks nonsense.

use super::Server;
use super::probe::refusal;
use crate::base::error::{Error, Result};
use crate::base::notes::Notes;
use crate::base::text::shortened;
use crate::client::{Exchange, ExchangeOutcome};
use crate::dataset::accuracy::arithmetic::smoke_questions;
use crate::model::record::Smoke;
use crate::protocol::Content;

/// Enough for a reasoning model to add two digits.
const CHAT_TOKENS: u64 = 1024;
/// A raw completion never ends by itself, and needs few.
const COMPLETION_TOKENS: u64 = 12;

impl Server {
    /// Half of the answers must be right, which lets a small model's slip pass.
    pub(super) fn smoke(&self, notes: &mut dyn Notes) -> Result<Smoke> {
        let shape = self.shape.unconstrained();
        let takes_messages = self.access().protocol.capabilities().takes_messages;
        let is_raw = !takes_messages && self.engine.has_raw_completions;
        let wanted_tokens = if is_raw { COMPLETION_TOKENS } else { CHAT_TOKENS };
        let max_tokens = wanted_tokens.min(self.info.context_length.unwrap_or(u64::MAX) / 2).max(1);

        let questions = smoke_questions();
        let mut misses = Vec::new();
        for question in &questions {
            let prompt = if takes_messages {
                question.text.clone()
            } else {
                format!("Question: {}\nAnswer:", question.text)
            };
            let exchange = self.generate(&shape, &Content::Text(prompt), max_tokens as u32, notes)?;
            let is_right = question.expected.is_mentioned_in(&self.text_of(&exchange));
            if exchange.outcome != ExchangeOutcome::Ok || !is_right {
                misses.push((question.text.as_str(), exchange));
            }
        }
        let asked = questions.len() as u32;
        let right = asked - misses.len() as u32;
        if 2 * right < asked {
            return Err(self.smoke_error(Smoke { asked, right }, &misses));
        }
        notes.note(&format!("Smoke check: {right} of {asked} arithmetic questions were right."));
        Ok(Smoke { asked, right })
    }

    /// `misses` has each question that was not answered rightly, and is not empty.
    fn smoke_error(&self, Smoke { asked, right }: Smoke, misses: &[(&str, Exchange)]) -> Error {
        let answered = misses.iter().find(|(_, exchange)| refusal(exchange).is_none());
        let (question, exchange) = answered.unwrap_or(&misses[0]);
        // Requests that were all turned away say nothing about the model.
        if let Some(error) = refusal(exchange) {
            return self.preflight_error(error, exchange.status);
        }
        let said = shortened(self.text_of(exchange).trim(), 200);
        let is_chat = self.access().protocol.capabilities().takes_messages;
        let template = if is_chat { ", the chat template" } else { "" };
        Error::Server(format!(
            "the smoke check failed: {right} of {asked} arithmetic questions were right. To \"{question}\" it said \"{said}\". \
             Check the weights{template} and any speculation, or pass --no-smoke"
        ))
    }

    /// The error, or else the answer, or else the reasoning; without secrets.
    fn text_of(&self, exchange: &Exchange) -> String {
        let secrets = &self.access().secrets;
        if let ExchangeOutcome::Failed(error) = &exchange.outcome {
            return error.redacted_message(secrets);
        }
        let reply = &exchange.reply;
        let text = if reply.answer.is_empty() { &reply.reasoning } else { &reply.answer };
        secrets.redact(&String::from_utf8_lossy(text))
    }
}
