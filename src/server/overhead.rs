//! The part of a TTFT that is not prefill: the network, the scheduler and the first step.

use super::Server;
use crate::base::error::Result;
use crate::base::notes::Notes;
use crate::client::Exchange;
use crate::model::record::Overhead;
use crate::protocol::{Content, RequestShape};

const TRIALS: usize = 5;
const REPLY_TOKENS: u32 = 4;

impl Server {
    /// The quickest of a few tiny requests: one that a busy moment had slowed would make every prefill seem faster.
    pub(super) fn overhead(&self, notes: &mut dyn Notes) -> Result<Option<Overhead>> {
        // From the cache if there is one, since reading even a chat template takes a slow server long.
        let mut shape = RequestShape { cache_bust: None, ..self.shape.clone() };
        shape.fields.remove("cache_prompt");
        let mut trials = Vec::new();
        for _ in 0..TRIALS {
            let exchange = self.probe(&shape, &Content::Text("Hello".to_owned()), REPLY_TOKENS, notes)?;
            trials.extend(self.overhead_of(&exchange));
        }
        Ok(trials.into_iter().min_by(|a, b| a.ttft_ms.total_cmp(&b.ttft_ms)))
    }

    fn overhead_of(&self, exchange: &Exchange) -> Option<Overhead> {
        // Measured requests find their connection open, unless the engine closes each.
        let from_us = match exchange.connected_us {
            Some(connected_us) if self.engine.keeps_connections => connected_us,
            _ => exchange.sent_us,
        };
        let usage = exchange.reply.reported_usage();
        Some(Overhead {
            ttft_ms: exchange.reply.chunks.first()?.at_us.saturating_sub(from_us) as f64 / 1e3,
            input_tokens: usage.input_tokens.map(|all| all.saturating_sub(usage.cached_tokens.unwrap_or(0))),
        })
    }
}
