//! What a round, a window or a steady state delivered, and the rates of that.

use crate::analysis::Rates;
use crate::analysis::stats::ratio;
use crate::analysis::tally::{RoundTally, SpanTally, Tally};
use crate::base::clock::seconds;

#[derive(Clone, Copy, Default)]
pub(super) struct Delivered {
    input_tokens: f64,
    output_tokens: f64,
    requests: f64,
    pooled_inputs: f64,
}

impl Delivered {
    pub fn in_round(round: &RoundTally) -> Self {
        Self {
            input_tokens: round.input_tokens as f64,
            output_tokens: round.output_tokens as f64,
            requests: round.requests.ok as f64,
            pooled_inputs: round.pooled_inputs as f64,
        }
    }

    pub fn in_span(span: &SpanTally) -> Self {
        Self {
            input_tokens: span.input_tokens,
            output_tokens: span.output_tokens,
            requests: span.ended.ok as f64,
            pooled_inputs: span.pooled_inputs as f64,
        }
    }

    pub fn sum(parts: impl Iterator<Item = Self>) -> Self {
        parts.fold(Self::default(), |sum, part| Self {
            input_tokens: sum.input_tokens + part.input_tokens,
            output_tokens: sum.output_tokens + part.output_tokens,
            requests: sum.requests + part.requests,
            pooled_inputs: sum.pooled_inputs + part.pooled_inputs,
        })
    }

    pub fn rates(self, tally: &Tally, duration_us: u64) -> Rates {
        let per_second = |amount: f64| ratio(amount, seconds(duration_us));
        let is_pooling = tally.spans.point.workload.is_pooling();
        Rates {
            input_tokens_per_s: per_second(self.input_tokens),
            output_tokens_per_s: per_second(self.output_tokens).filter(|_| !is_pooling),
            requests_per_s: per_second(self.requests),
            inputs_per_s: per_second(self.pooled_inputs).filter(|_| is_pooling),
        }
    }
}
