//! The value of each metric, read in one way from a point, its steady part or a window.

use super::{
    Distribution, Latencies, PointSummary, Rates, Resources, SpecDecode, Speeds, Structured, Window,
};
use crate::model::metric::{Latency, Metric, Statistic};

const GIB: f64 = (1u64 << 30) as f64;

/// What was measured over one span of time. What that kind of span does not keep is absent.
#[derive(Clone, Copy)]
pub(crate) struct Measurements<'a> {
    ok: u64,
    failed: u64,
    suspect: u64,
    harmony_errors: Option<u64>,
    structured: Option<Structured>,
    rates: Rates,
    goodput_per_s: Option<f64>,
    latencies: Latencies,
    itl_ms: Option<Distribution>,
    speeds: Option<&'a Speeds>,
    spec_decode: Option<&'a SpecDecode>,
    resources: Option<&'a Resources>,
}

impl PointSummary {
    pub(crate) fn measurements(&self) -> Measurements<'_> {
        Measurements {
            ok: self.requests.ok,
            failed: self.requests.failed,
            suspect: self.requests.suspect,
            harmony_errors: self.harmony.as_ref().map(|by_kind| by_kind.values().sum()),
            structured: self.structured,
            rates: self.rates,
            goodput_per_s: self.slo.as_ref().and_then(|slo| slo.goodput_per_s),
            latencies: self.latencies,
            itl_ms: self.chunk_gap_ms,
            speeds: self.speeds.as_ref(),
            spec_decode: self.spec_decode.as_ref(),
            resources: self.resources.as_ref(),
        }
    }

    /// In an open loop its latencies count from when each request was due, so that a wait for a free
    /// worker cannot hide a slower server.
    pub(crate) fn measurements_from_schedule(&self) -> Measurements<'_> {
        match &self.open_loop {
            Some(open_loop) => Measurements { latencies: open_loop.from_schedule, ..self.measurements() },
            None => self.measurements(),
        }
    }

    /// With the throughput and latencies of its steady part, if it has one.
    pub(crate) fn steady_measurements(&self) -> Option<Measurements<'_>> {
        let steady = self.steady.as_ref()?;
        Some(Measurements {
            rates: steady.rates,
            latencies: steady.latencies,
            itl_ms: steady.chunk_gap_ms,
            ..self.measurements()
        })
    }
}

impl Window {
    pub(crate) fn measurements(&self) -> Measurements<'_> {
        Measurements {
            ok: self.ok,
            failed: self.failed,
            suspect: self.suspect,
            harmony_errors: None,
            structured: self.structured,
            rates: self.rates,
            goodput_per_s: None,
            latencies: self.latencies,
            itl_ms: None,
            speeds: None,
            spec_decode: self.spec_decode.as_ref(),
            resources: self.resources.as_ref(),
        }
    }
}

impl Measurements<'_> {
    /// As if that many more requests had failed.
    pub fn with_unserved(self, requests: u64) -> Self {
        Self { failed: self.failed.saturating_add(requests), ..self }
    }

    /// In the metric's unit; absent if it was not measured.
    pub fn value(&self, metric: Metric) -> Option<f64> {
        let ended = self.ok.saturating_add(self.failed);
        // With no request that ended, a count of zero says nothing.
        let of_ended = |count: u64| (ended > 0).then_some(count as f64);
        match metric {
            Metric::OutputThroughput => self.rates.output_tokens_per_s,
            Metric::PooledThroughput => self.rates.inputs_per_s,
            Metric::InputThroughput => self.rates.input_tokens_per_s,
            Metric::RequestThroughput => self.rates.requests_per_s,
            Metric::Goodput => self.goodput_per_s,
            Metric::PrefillSpeed => self.speeds?.prefill_tokens_per_s,
            Metric::GenerationSpeed => self.speeds?.generation_tokens_per_s,
            Metric::Latency(latency, statistic) => self.distribution(latency)?.statistic(statistic),
            Metric::AcceptanceLength => self.spec_decode?.acceptance_length,
            Metric::AcceptanceRate => self.spec_decode?.acceptance_rate,
            Metric::SuccessRate => Some(of_ended(self.ok)? / ended as f64),
            Metric::FailedRequests => of_ended(self.failed),
            Metric::HarmonyErrors => of_ended(self.harmony_errors?),
            Metric::SuspectReplies => of_ended(self.suspect),
            Metric::ValidShare => self.structured?.judged_share(),
            Metric::ServerMemory => Some(self.resources?.process_memory_peak_bytes? as f64 / GIB),
            Metric::GpuMemory => Some(self.resources?.gpu_memory_peak_bytes? as f64 / GIB),
        }
    }

    pub fn distribution(&self, latency: Latency) -> Option<Distribution> {
        match latency {
            Latency::Itl => self.itl_ms,
            Latency::Ttft | Latency::Answer | Latency::Tpot | Latency::E2e => {
                self.latencies.distribution(latency)
            }
        }
    }
}

impl Latencies {
    /// TTFT, or for embeddings and rerank E2E. A generation has both or neither.
    pub(crate) fn first_output_ms(&self) -> Option<Distribution> {
        self.ttft_ms.or(self.e2e_ms)
    }

    pub(crate) fn distribution(&self, latency: Latency) -> Option<Distribution> {
        match latency {
            Latency::Ttft => self.ttft_ms,
            Latency::Answer => self.answer_ms,
            Latency::Tpot => self.tpot_ms,
            Latency::E2e => self.e2e_ms,
            // It is over chunks, and these are over requests.
            Latency::Itl => None,
        }
    }
}

impl Distribution {
    /// Absent for a percentile that the summary does not keep.
    pub(crate) fn statistic(&self, statistic: Statistic) -> Option<f64> {
        match statistic {
            Statistic::Mean => Some(self.mean),
            Statistic::Percentile(50.0) => Some(self.p50),
            Statistic::Percentile(90.0) => Some(self.p90),
            Statistic::Percentile(95.0) => Some(self.p95),
            Statistic::Percentile(99.0) => Some(self.p99),
            Statistic::Percentile(100.0) => Some(self.max),
            Statistic::Percentile(_) => None,
        }
    }
}
