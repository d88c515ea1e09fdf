//! The figures that are compared.

use serde::{Serialize, Serializer};

use crate::analysis::{Latencies, PointSummary, SpecDecode};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Figure {
    Throughput,
    Prefill,
    Generation,
    TtftP50,
    TtftP95,
    TtftP99,
    TpotP50,
    E2eP50,
    AcceptanceLength,
    AcceptanceRate,
}

impl Figure {
    pub const ALL: [Self; 10] = [
        Self::Throughput,
        Self::Prefill,
        Self::Generation,
        Self::TtftP50,
        Self::TtftP95,
        Self::TtftP99,
        Self::TpotP50,
        Self::E2eP50,
        Self::AcceptanceLength,
        Self::AcceptanceRate,
    ];
    pub const GATED: [Self; 5] =
        [Self::Throughput, Self::TtftP95, Self::TpotP50, Self::AcceptanceLength, Self::AcceptanceRate];

    /// As `--slo` has it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Throughput => "output_tokens_per_s",
            Self::Prefill => "prefill_tokens_per_s",
            Self::Generation => "generation_tokens_per_s",
            Self::TtftP50 => "ttft_p50",
            Self::TtftP95 => "ttft_p95",
            Self::TtftP99 => "ttft_p99",
            Self::TpotP50 => "tpot_p50",
            Self::E2eP50 => "e2e_p50",
            Self::AcceptanceLength => "acceptance_length",
            Self::AcceptanceRate => "acceptance_rate",
        }
    }

    pub fn is_acceptance(self) -> bool {
        matches!(self, Self::AcceptanceLength | Self::AcceptanceRate)
    }

    /// The figure that this one replaces where that is not known: llama-server does not count its
    /// steps, and vLLM's client saves only the 99th percentile unless it is asked for more.
    pub fn stands_in_for(self) -> Option<Self> {
        match self {
            Self::AcceptanceRate => Some(Self::AcceptanceLength),
            Self::TtftP99 => Some(Self::TtftP95),
            _ => None,
        }
    }

    /// Turns the log of a ratio into a loss, which is positive for the worse; and a loss back again.
    pub fn as_loss(self, log_ratio: f64) -> f64 {
        if matches!(self, Self::Throughput | Self::Prefill | Self::Generation) || self.is_acceptance() {
            -log_ratio
        } else {
            log_ratio
        }
    }

    /// The loss of a figure that is worse by this share.
    pub fn loss_of(self, share: f64) -> f64 {
        self.as_loss(self.as_loss(share).max(-1.0).ln_1p())
    }

    pub fn of_point(self, point: &PointSummary) -> Option<f64> {
        match self {
            Self::Throughput => point.rates.output_tokens_per_s,
            Self::Prefill => point.speeds.as_ref()?.prefill_tokens_per_s,
            Self::Generation => point.speeds.as_ref()?.generation_tokens_per_s,
            _ if self.is_acceptance() => self.of_speculation(point.spec_decode.as_ref()?),
            // A wait for a free worker must not hide a slower server.
            _ => self
                .of_latencies(point.open_loop.as_ref().map_or(&point.latencies, |open| &open.from_schedule)),
        }
    }

    pub fn of_speculation(self, spec: &SpecDecode) -> Option<f64> {
        match self {
            Self::AcceptanceLength => spec.acceptance_length,
            Self::AcceptanceRate => spec.acceptance_rate,
            _ => None,
        }
    }

    fn of_latencies(self, latencies: &Latencies) -> Option<f64> {
        match self {
            Self::TtftP50 => Some(latencies.ttft_ms?.p50),
            Self::TtftP95 => Some(latencies.ttft_ms?.p95),
            Self::TtftP99 => Some(latencies.ttft_ms?.p99),
            Self::TpotP50 => Some(latencies.tpot_ms?.p50),
            Self::E2eP50 => Some(latencies.e2e_ms?.p50),
            _ => None,
        }
    }

    /// Absent for a value that has no ratio to another. No accepted draft at all is a real result,
    /// so it counts as one in a thousand.
    pub fn log(self, value: f64) -> Option<f64> {
        let value = if self == Self::AcceptanceRate { value.max(0.001) } else { value };
        Some(value.ln()).filter(|log| log.is_finite())
    }
}

impl Serialize for Figure {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}
