//! The metrics that are judged, compared and followed over time. `analysis::Measurements` gives their values.

use std::cmp::Ordering;
use std::fmt;

use serde::{Serialize, Serializer};

/// Tables list them in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Metric {
    OutputThroughput,
    /// The texts that are embedded, or the documents that are scored, in a second.
    PooledThroughput,
    InputThroughput,
    RequestThroughput,
    Goodput,
    /// The tokens a second at which one request's prompt is read.
    PrefillSpeed,
    /// The tokens a second at which one request's reply is written.
    GenerationSpeed,
    Latency(Latency, Statistic),
    AcceptanceLength,
    AcceptanceRate,
    SuccessRate,
    FailedRequests,
    HarmonyErrors,
    SuspectReplies,
    /// Of the replies that had tools or a schema to satisfy.
    ValidShare,
    /// The peak of the server's processes.
    ServerMemory,
    /// The peak over all of the server's GPUs.
    GpuMemory,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Latency {
    Ttft,
    /// To the first output that is not reasoning.
    Answer,
    Tpot,
    E2e,
    /// The gap between two chunks, as vLLM measures ITL.
    Itl,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Statistic {
    Mean,
    /// From 1 to 100, and so never NaN.
    Percentile(f64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unit {
    TokensPerSecond,
    InputsPerSecond,
    RequestsPerSecond,
    Milliseconds,
    TokensPerStep,
    /// From 0 to 1.
    Share,
    Count,
    Gibibytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Direction {
    HigherIsBetter,
    LowerIsBetter,
}

/// What more load does to a metric on a server that still has room.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum UnderLoad {
    Improves,
    DoesNotImprove,
}

struct Definition {
    /// For a latency, without its statistic.
    name: &'static str,
    unit: Unit,
    direction: Direction,
    under_load: UnderLoad,
}

impl Metric {
    pub const TTFT_P50: Self = Self::Latency(Latency::Ttft, Statistic::P50);
    pub const TTFT_P95: Self = Self::Latency(Latency::Ttft, Statistic::P95);
    pub const TTFT_P99: Self = Self::Latency(Latency::Ttft, Statistic::P99);
    pub const TPOT_P50: Self = Self::Latency(Latency::Tpot, Statistic::P50);
    pub const TPOT_P95: Self = Self::Latency(Latency::Tpot, Statistic::P95);
    pub const ITL_P50: Self = Self::Latency(Latency::Itl, Statistic::P50);
    pub const ITL_P99: Self = Self::Latency(Latency::Itl, Statistic::P99);
    pub const E2E_P50: Self = Self::Latency(Latency::E2e, Statistic::P50);
    pub const E2E_P95: Self = Self::Latency(Latency::E2e, Statistic::P95);
    pub const E2E_P99: Self = Self::Latency(Latency::E2e, Statistic::P99);

    /// Every metric that is no latency.
    pub const OTHERS: [Self; 16] = [
        Self::OutputThroughput,
        Self::PooledThroughput,
        Self::InputThroughput,
        Self::RequestThroughput,
        Self::Goodput,
        Self::PrefillSpeed,
        Self::GenerationSpeed,
        Self::AcceptanceLength,
        Self::AcceptanceRate,
        Self::SuccessRate,
        Self::FailedRequests,
        Self::HarmonyErrors,
        Self::SuspectReplies,
        Self::ValidShare,
        Self::ServerMemory,
        Self::GpuMemory,
    ];

    /// From the name that it is displayed with, such as `itl_p99`. A latency may also go by its key: `chunk_gap_p99`.
    pub fn named(name: &str) -> Option<Self> {
        if let Some(metric) = Self::OTHERS.into_iter().find(|metric| metric.to_string() == name) {
            return Some(metric);
        }
        let (latency, statistic) = name.rsplit_once('_')?;
        let latency =
            Latency::ALL.into_iter().find(|known| [known.name(), known.key()].contains(&latency))?;
        Some(Self::Latency(latency, Statistic::named(statistic)?))
    }

    fn definition(self) -> Definition {
        use Direction::{HigherIsBetter, LowerIsBetter};
        use UnderLoad::{DoesNotImprove, Improves};
        let (name, unit, direction, under_load) = match self {
            Self::OutputThroughput => {
                ("output_tokens_per_s", Unit::TokensPerSecond, HigherIsBetter, Improves)
            }
            Self::PooledThroughput => ("inputs_per_s", Unit::InputsPerSecond, HigherIsBetter, Improves),
            Self::InputThroughput => ("input_tokens_per_s", Unit::TokensPerSecond, HigherIsBetter, Improves),
            Self::RequestThroughput => ("requests_per_s", Unit::RequestsPerSecond, HigherIsBetter, Improves),
            Self::Goodput => ("goodput_per_s", Unit::RequestsPerSecond, HigherIsBetter, Improves),
            Self::PrefillSpeed => {
                ("prefill_tokens_per_s", Unit::TokensPerSecond, HigherIsBetter, DoesNotImprove)
            }
            Self::GenerationSpeed => {
                ("generation_tokens_per_s", Unit::TokensPerSecond, HigherIsBetter, DoesNotImprove)
            }
            Self::Latency(latency, _) => (latency.name(), Unit::Milliseconds, LowerIsBetter, DoesNotImprove),
            Self::AcceptanceLength => {
                ("acceptance_length", Unit::TokensPerStep, HigherIsBetter, DoesNotImprove)
            }
            Self::AcceptanceRate => ("acceptance_rate", Unit::Share, HigherIsBetter, DoesNotImprove),
            Self::SuccessRate => ("success", Unit::Share, HigherIsBetter, DoesNotImprove),
            Self::FailedRequests => ("failed", Unit::Count, LowerIsBetter, DoesNotImprove),
            Self::HarmonyErrors => ("harmony", Unit::Count, LowerIsBetter, DoesNotImprove),
            Self::SuspectReplies => ("suspect", Unit::Count, LowerIsBetter, DoesNotImprove),
            Self::ValidShare => ("valid", Unit::Share, HigherIsBetter, DoesNotImprove),
            Self::ServerMemory => ("server_memory", Unit::Gibibytes, LowerIsBetter, DoesNotImprove),
            Self::GpuMemory => ("gpu_memory", Unit::Gibibytes, LowerIsBetter, DoesNotImprove),
        };
        Definition { name, unit, direction, under_load }
    }

    pub fn unit(self) -> Unit {
        self.definition().unit
    }

    pub fn direction(self) -> Direction {
        self.definition().direction
    }

    /// Whether more load may cure a missed target.
    pub fn improves_with_load(self) -> bool {
        self.definition().under_load == UnderLoad::Improves
    }

    /// Whether a run of embeddings or rerank can have it, or else one that generates.
    pub fn exists_for(self, is_pooling: bool) -> bool {
        match self {
            Self::PooledThroughput => is_pooling,
            Self::InputThroughput
            | Self::RequestThroughput
            | Self::Goodput
            | Self::Latency(Latency::E2e, _)
            | Self::SuccessRate
            | Self::FailedRequests
            | Self::SuspectReplies
            | Self::ServerMemory
            | Self::GpuMemory => true,
            Self::OutputThroughput
            | Self::PrefillSpeed
            | Self::GenerationSpeed
            | Self::Latency(Latency::Ttft | Latency::Answer | Latency::Tpot | Latency::Itl, _)
            | Self::AcceptanceLength
            | Self::AcceptanceRate
            | Self::HarmonyErrors
            | Self::ValidShare => !is_pooling,
        }
    }

    /// As a table heads it, with its unit.
    pub fn label(self) -> String {
        match self {
            Self::OutputThroughput => "Output tok/s".to_owned(),
            Self::PooledThroughput => "Inputs/s".to_owned(),
            Self::PrefillSpeed => "pp tok/s".to_owned(),
            Self::GenerationSpeed => "tg tok/s".to_owned(),
            Self::Latency(latency, statistic) => format!("{} {statistic} ms", latency.title()),
            Self::AcceptanceLength => "Accept. length".to_owned(),
            Self::AcceptanceRate => "Accept. rate".to_owned(),
            Self::InputThroughput => "Input tok/s".to_owned(),
            Self::RequestThroughput
            | Self::Goodput
            | Self::SuccessRate
            | Self::FailedRequests
            | Self::HarmonyErrors
            | Self::SuspectReplies
            | Self::ValidShare
            | Self::ServerMemory
            | Self::GpuMemory => self.key(),
        }
    }

    /// Its name with the unit where the name does not tell it, as keys of the summary have it: `ttft_p50_ms`.
    pub fn key(self) -> String {
        match self.unit() {
            Unit::Milliseconds => format!("{self}_ms"),
            Unit::Gibibytes => format!("{self}_gib"),
            Unit::TokensPerSecond
            | Unit::InputsPerSecond
            | Unit::RequestsPerSecond
            | Unit::TokensPerStep
            | Unit::Share
            | Unit::Count => self.to_string(),
        }
    }
}

/// The name that `--slo`, `--tolerance` and `compare` use: `ttft_p95`, `output_tokens_per_s`.
impl fmt::Display for Metric {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.definition().name)?;
        if let Self::Latency(_, statistic) = self {
            write!(formatter, "_{statistic}")?;
        }
        Ok(())
    }
}

impl Serialize for Metric {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl Latency {
    pub const ALL: [Self; 5] = [Self::Ttft, Self::Answer, Self::Tpot, Self::E2e, Self::Itl];

    /// As a metric's name starts.
    pub fn name(self) -> &'static str {
        match self {
            Self::Ttft => "ttft",
            Self::Answer => "answer",
            Self::Tpot => "tpot",
            Self::E2e => "e2e",
            Self::Itl => "itl",
        }
    }

    /// As the summary's keys and the CSV's columns start.
    pub fn key(self) -> &'static str {
        match self {
            Self::Itl => "chunk_gap",
            Self::Ttft | Self::Answer | Self::Tpot | Self::E2e => self.name(),
        }
    }

    /// As the result files of `vllm bench serve` name it, if they have it.
    pub fn vllm_name(self) -> Option<&'static str> {
        match self {
            Self::Ttft => Some("ttft"),
            Self::Answer => None,
            Self::Tpot => Some("tpot"),
            Self::E2e => Some("e2el"),
            Self::Itl => Some("itl"),
        }
    }

    /// As tables head it.
    pub fn title(self) -> &'static str {
        match self {
            Self::Ttft => "TTFT",
            Self::Answer => "Answer",
            Self::Tpot => "TPOT",
            Self::E2e => "E2E",
            Self::Itl => "ITL",
        }
    }
}

impl Statistic {
    pub const P50: Self = Self::Percentile(50.0);
    pub const P95: Self = Self::Percentile(95.0);
    pub const P99: Self = Self::Percentile(99.0);

    /// From `mean`, `median`, `max`, `p95` or `p99.9`.
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "mean" => Some(Self::Mean),
            "median" => Some(Self::P50),
            "max" => Some(Self::Percentile(100.0)),
            _ => {
                let percent = name.strip_prefix('p')?.parse().ok()?;
                (1.0..=100.0).contains(&percent).then_some(Self::Percentile(percent))
            }
        }
    }

    fn sort_key(self) -> f64 {
        match self {
            Self::Mean => 0.0,
            Self::Percentile(percent) => percent,
        }
    }
}

impl fmt::Display for Statistic {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Mean => formatter.write_str("mean"),
            Self::Percentile(100.0) => formatter.write_str("max"),
            Self::Percentile(percent) => write!(formatter, "p{percent}"),
        }
    }
}

impl Eq for Statistic {}

impl Ord for Statistic {
    fn cmp(&self, other: &Self) -> Ordering {
        self.sort_key().total_cmp(&other.sort_key())
    }
}

impl PartialOrd for Statistic {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_metric_is_found_by_its_name() {
        let latencies = Latency::ALL.map(|latency| Metric::Latency(latency, Statistic::Percentile(99.9)));
        for metric in Metric::OTHERS.into_iter().chain(latencies) {
            assert_eq!(Metric::named(&metric.to_string()), Some(metric));
        }
        assert_eq!(Metric::named("e2e_max").unwrap().to_string(), "e2e_max");
        assert_eq!(Metric::named("chunk_gap_p99").unwrap().to_string(), "itl_p99");
        for name in ["itl", "itl_p101", "gap_p99", "success_p50"] {
            assert_eq!(Metric::named(name), None);
        }
    }

    #[test]
    fn a_key_is_the_name_with_a_unit_that_the_name_lacks() {
        let metrics = [Metric::TTFT_P95, Metric::OutputThroughput, Metric::GpuMemory];
        assert_eq!(
            metrics.map(|metric| metric.to_string()),
            ["ttft_p95", "output_tokens_per_s", "gpu_memory"]
        );
        assert_eq!(metrics.map(Metric::key), ["ttft_p95_ms", "output_tokens_per_s", "gpu_memory_gib"]);
    }
}
