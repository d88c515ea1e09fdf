//! `--smoke`: a few easy questions before any load, to catch a server that talks nonsense.

use super::Server;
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
        let mut shape = self.shape.clone();
        shape.fields.retain(|name, _| !["ignore_eos", "min_tokens"].contains(&name.as_str()));
        let takes_messages = self.access().protocol.capabilities().takes_messages;
        let wanted_tokens = if takes_messages { CHAT_TOKENS } else { COMPLETION_TOKENS };
        let max_tokens = wanted_tokens.min(self.info.context_length.unwrap_or(u64::MAX) / 2).max(1);

        let questions = smoke_questions();
        let mut right = 0;
        let mut first_wrong = None;
        for question in &questions {
            let prompt = if takes_messages {
                question.text.clone()
            } else {
                format!("Question: {}\nAnswer:", question.text)
            };
            let exchange = self.generate(&shape, &Content::Text(prompt), max_tokens as u32, notes)?;
            let said = self.text_of(&exchange);
            if exchange.outcome == ExchangeOutcome::Ok && question.expected.is_mentioned_in(&said) {
                right += 1;
            } else if first_wrong.is_none() {
                first_wrong =
                    Some(format!("To \"{}\" it said \"{}\"", question.text, shortened(said.trim(), 200)));
            }
        }
        let asked = questions.len() as u32;
        if 2 * right < asked {
            return Err(Error::Server(format!(
                "the smoke check failed: {right} of {asked} easy sums were right. {}. Check the weights, the chat template and speculation, or pass --no-smoke",
                first_wrong.unwrap_or_default()
            )));
        }
        notes.note(&format!("Smoke check: {right} of {asked} easy sums were right."));
        Ok(Smoke { asked, right })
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
