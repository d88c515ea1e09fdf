//! The throughput and the latency that a result is summed up by. Embeddings and rerank have no output and no TTFT.

use super::metric::{Latency, Metric, Statistic};

#[derive(Debug, PartialEq)]
pub(crate) struct MainMetrics {
    pub throughput: Metric,
    /// The time until anything of the reply is there.
    pub latency: Latency,
    /// The throughput at the start of a sentence, and over a column.
    pub title: &'static str,
    /// The throughput within a sentence.
    pub name: &'static str,
    pub unit: &'static str,
    /// What the throughput counts, after "most".
    pub delivered: &'static str,
    /// What a cost is given for a million of.
    pub priced_tokens: &'static str,
    /// The same under a column's heading.
    pub priced_tokens_in_short: &'static str,
}

impl MainMetrics {
    pub const OF_GENERATION: Self = Self {
        throughput: Metric::OutputThroughput,
        latency: Latency::Ttft,
        title: "Output",
        name: "output throughput",
        unit: "tok/s",
        delivered: "output",
        priced_tokens: "output tokens",
        priced_tokens_in_short: "output",
    };
    pub const OF_POOLING: Self = Self {
        throughput: Metric::PooledThroughput,
        latency: Latency::E2e,
        title: "Throughput",
        name: "throughput",
        unit: "inputs/s",
        delivered: "inputs",
        priced_tokens: "tokens",
        priced_tokens_in_short: "tokens",
    };

    pub fn of(is_pooling: bool) -> &'static Self {
        if is_pooling { &Self::OF_POOLING } else { &Self::OF_GENERATION }
    }

    pub fn latency_p50(&self) -> Metric {
        Metric::Latency(self.latency, Statistic::P50)
    }

    pub fn latency_p95(&self) -> Metric {
        Metric::Latency(self.latency, Statistic::P95)
    }
}
