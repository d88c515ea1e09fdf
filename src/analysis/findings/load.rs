//! The load was not what its number suggests, or was too little to judge by.

use statrs::distribution::{Binomial, DiscreteCDF};

use super::{FindingDraft, PointContext, advice};
use crate::analysis::diagnostics::Streaming;
use crate::base::text::counted;
use crate::model::metric::{Latency, Metric, Statistic};

/// Of the streams that would start above the cap if there were none: enough to miss, and the most that still do.
const MIN_EXPECTED_STARTS: f64 = 8.0;
const MAX_SHARE_OF_EXPECTED_STARTS: f64 = 0.2;
/// Workers that are spread evenly have about 0.2.
const MIN_LOCKSTEP_SHARE: f64 = 0.7;

pub(super) fn queueing(context: &PointContext<'_>) -> Option<FindingDraft> {
    let PointContext { run, point, .. } = *context;
    // Workers that pause offer less than their number, and a shard offers only its part.
    if run.plan.has_pauses() || run.plan.shard.is_some() {
        return None;
    }
    let sent_per_round = point.requests.sent.div_ceil(point.rounds.len().max(1) as u64);
    let requests = u64::from(point.closed_concurrency()?).min(sent_per_round);
    // A lone batch waits only for itself.
    if point.workload.is_pooling() && requests == 1 {
        return None;
    }
    // A server runs each input of a batch as a request of its own.
    let mean_inputs = point.pooling.and_then(|pooling| pooling.inputs.checked_div(point.requests.ok));
    let offered = requests * mean_inputs.unwrap_or(1);
    let offered_things = if point.workload.is_pooling() { "inputs" } else { "requests" };
    let too_few_slots = run.server.slots.filter(|&slots| slots > 0 && slots < offered);
    let running = too_few_slots
        .or_else(|| running_by_metrics(context, offered))
        .or_else(|| running_by_timings(context, offered))?;
    let message = format!(
        "The server worked on about {running} of the {offered} {offered_things} at a time. \
         The others waited, and {} includes that.",
        run.plan.main_metrics().latency.title()
    );
    let advice = advice::with_flag(
        "More load only lengthens the queue. Stay at that concurrency, or let the server run more requests at once",
        context.engine().hints.slots,
    );
    Some(FindingDraft::warning(offered as f64 / running as f64, message, advice))
}

/// The requests that ran at once, if the server's gauges show a queue. A brief wait behind other requests'
/// prefill is no queue, so the peak must also stay at or below 90% of what was offered.
fn running_by_metrics(context: &PointContext<'_>, offered: u64) -> Option<u64> {
    let server = context.point.server.as_ref()?;
    let max_running = server.running?.max as u64;
    let waiting = server.waiting?;
    let has_standing_queue = waiting.n >= 3 && waiting.mean >= (offered as f64 / 10.0).max(0.5);
    let is_capped = max_running > 0 && max_running.saturating_mul(10) <= offered * 9;
    (has_standing_queue && is_capped).then_some(max_running)
}

/// The replies that streamed at once, if the timings show a queue. Long prompts also leave few streaming,
/// so TTFT must also hold a wait that prefill cannot explain.
fn running_by_timings(
    &PointContext { point, diagnostics, .. }: &PointContext<'_>,
    offered: u64,
) -> Option<u64> {
    let unqueued_ms = diagnostics.prefill.unqueued_ttft_ms?;
    let wait_ms = point.latencies.ttft_ms?.p50 - unqueued_ms;
    let has_waited = wait_ms >= unqueued_ms.max(point.latencies.e2e_ms?.p50 / 4.0).max(10.0);
    let streaming = diagnostics.streaming.p95 as u64;
    let is_few = streaming > 0 && streaming * 4 <= offered * 3;
    (has_waited && is_few && is_capped(diagnostics.streaming, offered)).then_some(streaming)
}

/// A TTFT that only varies also leaves few streaming. But then the workers do not wait for each other, so the number
/// that are streaming is binomial, and often passes its usual top. Under a cap it does not.
fn is_capped(streaming: Streaming, workers: u64) -> bool {
    let Ok(others) = Binomial::new(streaming.mean / workers as f64, workers - 1) else { return false };
    let expected = streaming.starts as f64 * others.sf(streaming.p95 as u64 - 1);
    expected >= MIN_EXPECTED_STARTS
        && streaming.starts_above_p95 as f64 <= MAX_SHARE_OF_EXPECTED_STARTS * expected
}

pub(super) fn single_wave(&PointContext { point, .. }: &PointContext<'_>) -> Option<FindingDraft> {
    let concurrency = u64::from(point.closed_concurrency()?);
    let sent = point.requests.sent / point.rounds.len().max(1) as u64;
    if concurrency == 1 || sent == 0 || sent >= 2 * concurrency {
        return None;
    }
    let has_rounds = !point.rounds.is_empty();
    let each = if has_rounds { " a round" } else { "" };
    let message = format!(
        "{}{each} at concurrency {concurrency}: the results are those of one burst, not of a sustained load.",
        counted(sent, "request")
    );
    let advice = "For a sustained load, use --num-prompts 4x or more, or a longer --max-seconds.";
    // Fixed rounds are bursts on purpose, and so are the points of a --depth run.
    let is_intended = has_rounds || point.speeds.is_some();
    Some(FindingDraft::warning(concurrency as f64 / sent as f64, message, advice).note_if(is_intended))
}

pub(super) fn lockstep(context: &PointContext<'_>) -> Option<FindingDraft> {
    // Fixed rounds are bursts on purpose.
    // A pooled reply has no first token that a burst could delay.
    if !context.point.rounds.is_empty() || context.run.plan.is_pooling() {
        return None;
    }
    let share = context.diagnostics.bunched_share.filter(|&share| share >= MIN_LOCKSTEP_SHARE)?;
    let message = "The requests moved in lockstep, since their replies took equally long, so prompts arrived in bursts.";
    let has_jitter = context.run.plan.workload_options.length_jitter.is_some();
    let remedy = if has_jitter { "A larger --length-jitter" } else { "--length-jitter" };
    let advice = format!(
        "Real users are spread out, and on a busy server they see a lower TTFT. {remedy} spreads them out."
    );
    Some(FindingDraft::note(share, message, advice))
}

pub(super) fn few_samples(&PointContext { point, .. }: &PointContext<'_>) -> Option<FindingDraft> {
    // A --depth run is read by its means over repeats, so only an SLO would use a percentile.
    if point.speeds.is_some() && point.slo.is_none() {
        return None;
    }
    let samples = point.latencies.first_output_ms()?.n;
    let unsupported = match samples {
        ..10 => "p90, p95 and p99 are",
        10..20 => "p95 and p99 are",
        20..100 => "p99 is",
        100.. => return None,
    };
    let message =
        format!("With {} measured, {unsupported} little more than the maximum.", counted(samples, "request"));
    let mut targets = point.slo.iter().flat_map(|slo| &slo.targets);
    let affects_slo = targets.any(|judged| needs_more_samples(judged.target.metric, samples));
    let lead_in = if affects_slo { "An SLO rests on one of them, and " } else { "" };
    let advice = format!("{lead_in}p95 needs 20 requests and p99 needs 100.");
    Some(FindingDraft::warning(1.0 / samples as f64, message, advice).note_if(!affects_slo))
}

/// Whether it is a percentile with less than one sample above it.
fn needs_more_samples(metric: Metric, samples: u64) -> bool {
    let Metric::Latency(latency, Statistic::Percentile(percent)) = metric else { return false };
    // Each request has many ITLs.
    latency != Latency::Itl && percent < 100.0 && samples as f64 * (100.0 - percent) < 100.0
}

#[cfg(test)]
mod tests {
    use rand::rngs::ChaCha8Rng;
    use rand::{RngExt, SeedableRng};

    use crate::model::record::Record;
    use crate::testing::{ClosedLoop, OkRequest, codes, figures, message, planned};

    /// A server that serves a closed loop in order, each request in 50 + 200 ms.
    struct SlottedServer {
        slots: u32,
        workers: u32,
        requests: u32,
    }

    impl SlottedServer {
        fn records(self) -> Vec<Record> {
            let start_ms = |index: u32| u64::from(index / self.slots) * 250;
            let request = |index: u32| {
                let sent_ms = index.checked_sub(self.workers).map_or(0, |earlier| start_ms(earlier) + 250);
                let ttft_ms = start_ms(index) - sent_ms + 50;
                OkRequest { worker: index % self.workers, sent_ms, ttft_ms, tpot_ms: 10, tokens: 21 }.record()
            };
            (0..self.requests).map(request).collect()
        }
    }

    #[test]
    fn four_slots_behind_32_workers_queue() {
        let with_slots = |slots| {
            figures(
                &planned("--concurrency 32"),
                SlottedServer { slots, workers: 32, requests: 128 }.records(),
            )
        };
        assert!(message(&with_slots(4), "queueing").unwrap().contains("about 4 of the 32"));
        assert_eq!(message(&with_slots(32), "queueing"), None);
    }

    #[test]
    fn a_ttft_that_only_varies_is_not_a_queue() {
        for seed in 0..20 {
            let mut random = ChaCha8Rng::seed_from_u64(seed);
            let mut records = Vec::new();
            for worker in 0..32 {
                let mut sent_ms = 0;
                while sent_ms < 12_000 {
                    let ttft_ms = (600.0 * random.random_range(-1.0..1.0_f64).exp()) as u64;
                    records.push(OkRequest { worker, sent_ms, ttft_ms, tpot_ms: 100, tokens: 5 }.record());
                    sent_ms += ttft_ms + 400;
                }
            }
            assert_eq!(message(&figures(&planned("--concurrency 32"), records), "queueing"), None, "{seed}");
        }
    }

    #[test]
    fn long_prompts_are_not_a_queue() {
        let load =
            ClosedLoop { workers: 8, each: 10, stagger_ms: 130, ttft_ms: 1000, tpot_ms: 5, tokens: 10 };
        let short_prompt = OkRequest { worker: 0, sent_ms: 0, ttft_ms: 20, tpot_ms: 5, tokens: 10 };
        let mut uneven = load.records();
        uneven[0] = Record { input_tokens: Some(2), ..short_prompt.record() };
        for records in [load.records(), uneven] {
            assert_eq!(message(&figures(&planned("--concurrency 8"), records), "queueing"), None);
        }
    }

    #[test]
    fn known_slots_name_the_queue_however_short() {
        let with_known_slots = |slots: u32| {
            let mut run = planned("--concurrency 5");
            run.server.slots = Some(slots.into());
            figures(&run, SlottedServer { slots, workers: 5, requests: 20 }.records())
        };
        assert!(message(&with_known_slots(4), "queueing").unwrap().contains("about 4 of the 5"));
        assert_eq!(message(&with_known_slots(5), "queueing"), None);
    }

    #[test]
    fn workers_that_send_together_are_in_lockstep() {
        let staggered_by = |stagger_ms| {
            let load = ClosedLoop { workers: 8, each: 5, stagger_ms, ttft_ms: 50, tpot_ms: 10, tokens: 76 };
            figures(&planned("--concurrency 8"), load.records())
        };
        assert_eq!(codes(&staggered_by(1)), ["lockstep"]);
        assert_eq!(codes(&staggered_by(100)), [""; 0]);
    }

    #[test]
    fn p99_needs_a_hundred_requests() {
        let has_few_samples = |each| {
            let load = ClosedLoop { workers: 1, each, stagger_ms: 0, ttft_ms: 5, tpot_ms: 5, tokens: 2 };
            message(&figures(&planned(""), load.records()), "few_samples").is_some()
        };
        assert!(has_few_samples(99));
        assert!(!has_few_samples(100));
    }
}
