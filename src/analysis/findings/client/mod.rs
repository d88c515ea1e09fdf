//! This machine was too busy to time the run.

#[cfg(test)]
mod tests;

use super::{FindingDraft, PointContext, out_of, percent};
use crate::analysis::diagnostics::LateReads;
use crate::analysis::{Distribution, Lag, PointSummary};
use crate::model::record::TimeSource;

/// The event loop's lag at p99 that counts when there is no TTFT to compare it with.
const MIN_LAG_WITHOUT_TTFT_MS: f64 = 100.0;
const MIN_IDLE_SHARE: f64 = 0.05;
const MIN_SEND_DELAY_MS: f64 = 0.5;
const MIN_SATURATED_SHARE: f64 = 0.9;
/// Fewer chunks than this move no reported percentile.
const MIN_PILED_UP_SHARE: f64 = 0.01;
/// At p99. Less is the ordinary jitter of a shared machine.
const MIN_PILE_UP_LAG_MS: f64 = 5.0;
/// Chunks pile up only behind a lag of a whole gap, but piling up lengthens the gap that is seen.
const MIN_SHARE_OF_GAP: f64 = 0.75;
const IMAGES_ADVICE: &str = "One thread encodes the images. Send smaller ones, send a dataset's own with --cache keep, or split the load among shards.";

/// One sign that the client was the bottleneck.
struct LagSymptom {
    weight: f64,
    description: String,
}

/// A statistic of the client's lag, beside a latency that it would distort.
struct LagCheck {
    lag_ms: f64,
    lag_name: &'static str,
    /// Keeps the ordinary jitter of a shared machine from counting against a very fast server.
    min_lag_ms: f64,
    latency_ms: f64,
    latency_name: &'static str,
    /// The share of the latency from which the lag matters.
    min_share: f64,
}

pub(super) fn client_lag(
    &PointContext { point, diagnostics, .. }: &PointContext<'_>,
) -> Option<FindingDraft> {
    if let Some(held_back_s) = point.significant_hold_s() {
        let message = format!(
            "This machine could not make or record requests fast enough, so it held back the load for \
             {held_back_s:.1} of {:.1} s.",
            point.duration_s?
        );
        let advice = if point.images.is_some() {
            IMAGES_ADVICE
        } else if point.estimated_share > Some(0.0) {
            "Give the client more cores, or have the server report usage."
        } else {
            "Give the client more cores, or split the load among shards."
        };
        return Some(FindingDraft::warning(1.0, message, advice));
    }
    let (weight, message) = match point.client.time_source {
        Some(TimeSource::Kernel) => with_kernel_times(point, &diagnostics.late_reads)?,
        _ => with_clock_times(point).or_else(|| {
            point.client.time_source.and_then(|_| with_kernel_times(point, &diagnostics.late_reads))
        })?,
    };
    if point.images.is_some() && idle_workers(point).is_some() {
        return Some(FindingDraft::warning(weight, message, IMAGES_ADVICE));
    }
    let advice = "Run the client on cores of its own, with more --threads, or at a lower load. \
                  `bench-serving calibrate` finds the load that this machine can time.";
    Some(FindingDraft::warning(weight, message, advice))
}

/// A late read is then no error in itself.
fn with_kernel_times(point: &PointSummary, late_reads: &LateReads) -> Option<(f64, String)> {
    let symptoms: Vec<LagSymptom> = [
        piled_up_chunks(point),
        first_and_last_chunks(point, late_reads),
        late_writes(point),
        late_arrivals(point),
        idle_workers(point),
    ]
    .into_iter()
    .flatten()
    .collect();
    let weight = symptoms.iter().map(|symptom| symptom.weight).reduce(f64::max)?;
    let descriptions: Vec<&str> = symptoms.iter().map(|symptom| symptom.description.as_str()).collect();
    Some((weight, format!("This machine was too busy to keep up: {}.", descriptions.join("; "))))
}

fn with_clock_times(point: &PointSummary) -> Option<(f64, String)> {
    let symptom =
        event_loop_lag(point).or_else(|| idle_workers(point)).or_else(|| saturated_thread(point))?;
    Some((symptom.weight, format!("This machine was too busy to time the run: {}.", symptom.description)))
}

/// Whether chunks share a time because they were read late, rather than because the server sent them together.
pub(crate) fn has_piled_up_chunks(point: &PointSummary) -> bool {
    piled_up_chunks(point).is_some()
}

fn piled_up_chunks(point: &PointSummary) -> Option<LagSymptom> {
    let share = point.client.shared_time_share.filter(|&share| share >= MIN_PILED_UP_SHARE)?;
    let lag_ms = point.client.loop_lag_ms?.p99;
    // Of a reply that came in one read, only its whole time is known.
    let between_reads_ms = (point.chunk_gap_ms?.mean / (1.0 - share)).min(point.latencies.e2e_ms?.mean);
    if lag_ms < MIN_PILE_UP_LAG_MS.max(MIN_SHARE_OF_GAP * between_reads_ms) {
        return None;
    }
    let description = format!(
        "it read {lag_ms:.1} ms late at p99, so up to {} of the chunks piled up and have a later chunk's time, \
         which bends ITL, and TTFT where a first chunk is among them",
        percent(share)
    );
    Some(LagSymptom { weight: share, description })
}

fn first_and_last_chunks(point: &PointSummary, late_reads: &LateReads) -> Option<LagSymptom> {
    let ttft = point.latencies.ttft_ms?;
    let has_long_lag =
        point.client.loop_lag_ms.is_some_and(|lag| LagCheck::at_p99(lag, ttft.p50, "", 0.25).matters());
    let high_ttft = late_reads.high_ttft + if has_long_lag { late_reads.without_pace } else { 0 };
    let mut clauses = Vec::new();
    for (count, latencies) in [(high_ttft, "TTFT"), (late_reads.high_e2e, "TPOT and E2E")] {
        if count as f64 >= MIN_PILED_UP_SHARE * ttft.n as f64 {
            clauses.push(format!("{latencies} may be too high in {}", out_of(count, ttft.n, "replies")));
        }
    }
    let description = format!(
        "{}, whose first or last chunk was read together with what followed it",
        clauses.join(", and ")
    );
    let weight = high_ttft.max(late_reads.high_e2e) as f64 / ttft.n as f64;
    (!clauses.is_empty()).then_some(LagSymptom { weight, description })
}

/// A connect or a large body takes several turns of the event loop, and TTFT includes them.
fn late_writes(point: &PointSummary) -> Option<LagSymptom> {
    let check = against_first_output(own_part(point.client.upload_ms?, point)?, point)?;
    let description = format!(
        "it took {:.1} ms {} to write a request, which is part of the {} of {:.1} ms",
        check.lag_ms, check.lag_name, check.latency_name, check.latency_ms
    );
    Some(LagSymptom { weight: check.lag_ms / check.latency_ms, description })
}

fn late_arrivals(point: &PointSummary) -> Option<LagSymptom> {
    let check = against_first_output(own_part(point.open_loop.as_ref()?.wait_ms?, point)?, point)?;
    let description = format!(
        "it sent {:.1} ms after the schedule {}, which the latencies from the schedule include",
        check.lag_ms, check.lag_name
    );
    Some(LagSymptom { weight: check.lag_ms / check.latency_ms, description })
}

/// As much of a delay as the event loop's lag explains. The rest is the network's or the server's.
fn own_part(delay_ms: Distribution, point: &PointSummary) -> Option<Lag> {
    let lag = point.client.loop_lag_ms?;
    Some(Lag { mean: lag.mean.min(delay_ms.mean), p99: lag.p99.min(delay_ms.p99), ..lag })
}

/// The first check by which the lag matters.
fn against_first_output(lag: Lag, point: &PointSummary) -> Option<LagCheck> {
    let latency = point.latencies.first_output_ms()?;
    let [p50_name, p99_name] =
        if point.pooling.is_some() { ["E2E p50", "E2E p99"] } else { ["TTFT p50", "TTFT p99"] };
    let mean = LagCheck {
        lag_ms: lag.mean,
        lag_name: "on average",
        min_lag_ms: 2.0,
        latency_ms: latency.p50,
        latency_name: p50_name,
        min_share: 0.05,
    };
    [mean, LagCheck::at_p99(lag, latency.p99, p99_name, 0.25)].into_iter().find(LagCheck::matters)
}

impl LagCheck {
    fn at_p99(lag: Lag, latency_ms: f64, latency_name: &'static str, min_share: f64) -> Self {
        Self { lag_ms: lag.p99, lag_name: "at p99", min_lag_ms: 20.0, latency_ms, latency_name, min_share }
    }

    fn matters(&self) -> bool {
        self.lag_ms >= (self.min_share * self.latency_ms).max(self.min_lag_ms)
    }
}

fn event_loop_lag(point: &PointSummary) -> Option<LagSymptom> {
    let lag = point.client.loop_lag_ms?;
    if point.latencies.first_output_ms().is_none() {
        if lag.p99 < MIN_LAG_WITHOUT_TTFT_MS {
            return None;
        }
        return Some(LagSymptom {
            weight: 1.0,
            description: format!("its event-loop lag was {:.0} ms at p99", lag.p99),
        });
    }
    let against_itl = point.chunk_gap_ms.map(|itl| LagCheck::at_p99(lag, itl.p99, "ITL p99", 0.5));
    let LagCheck { lag_ms, lag_name, latency_ms, latency_name, .. } =
        against_first_output(lag, point).or(against_itl.filter(LagCheck::matters))?;
    Some(LagSymptom {
        weight: lag_ms / latency_ms,
        description: format!(
            "its event-loop lag was {lag_ms:.1} ms {lag_name}, where {latency_name} was {latency_ms:.1} ms"
        ),
    })
}

fn idle_workers(point: &PointSummary) -> Option<LagSymptom> {
    let delay_ms = point.client.send_delay_ms?.mean;
    let e2e_ms = point.latencies.e2e_ms?.mean;
    // A step has its pause too.
    let step_ms = point.sessions.as_ref().and_then(|sessions| sessions.step_ms).map_or(0.0, |step| step.mean);
    let idle_share = delay_ms / (delay_ms + e2e_ms.max(step_ms));
    if delay_ms < MIN_SEND_DELAY_MS || idle_share < MIN_IDLE_SHARE {
        return None;
    }
    let description = format!(
        "it took {delay_ms:.1} ms to send each next request, so it offered {} less load",
        percent(idle_share)
    );
    Some(LagSymptom { weight: idle_share, description })
}

fn saturated_thread(point: &PointSummary) -> Option<LagSymptom> {
    let busy_share = point.client.busiest_thread_share.filter(|&share| share >= MIN_SATURATED_SHARE)?;
    let description = format!("one of its threads was busy {} of the time", percent(busy_share.min(1.0)));
    Some(LagSymptom { weight: busy_share, description })
}
