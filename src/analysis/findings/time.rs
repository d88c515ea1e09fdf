//! What changed while a point ran.

use super::{FindingDraft, PointContext};
use crate::analysis::{Incident, MIN_STALL_S};
use crate::base::clock::seconds;
use crate::base::units::{moment, number};
use crate::model::metric::Metric;
use crate::model::plan::Sampling;

fn warning(incident: &Incident, weight: f64, advice: &str) -> Option<FindingDraft> {
    let message = format!("{} It began at {}.", incident.message, moment(incident.began_s?));
    Some(FindingDraft::warning(weight, message, advice))
}

fn is_about_acceptance(incident: &Incident) -> bool {
    let keys = [Metric::AcceptanceLength, Metric::AcceptanceRate].map(Metric::key);
    incident.figure.as_ref().is_some_and(|key| keys.contains(key))
}

fn drift_warning(context: &PointContext<'_>, incident: &Incident, advice: &str) -> Option<FindingDraft> {
    let drift =
        context.over_time.drift.iter().find(|drift| incident.figure.as_ref() == Some(&drift.figure))?;
    let is_in_file_order = context.run.plan.sampling.is_some_and(|sampling| sampling != Sampling::Shuffled);
    let order = if is_in_file_order { " --sampling shuffled rules out the prompts' order." } else { "" };
    warning(incident, drift.change.abs(), &format!("{advice}{order}"))
}

pub(super) fn drift(context: &PointContext<'_>) -> Option<FindingDraft> {
    let incident =
        context.over_time.drift_incidents.iter().find(|incident| !is_about_acceptance(incident))?;
    drift_warning(context, incident, "Look for heat, a filling KV cache, a leak or other load.")
}

pub(super) fn acceptance_falls(context: &PointContext<'_>) -> Option<FindingDraft> {
    let incident = context.over_time.drift_incidents.iter().find(|incident| is_about_acceptance(incident))?;
    drift_warning(context, incident, "See whether a restart cures it.")
}

/// Quotes the longest outage, which may be a restart.
pub(super) fn stall(&PointContext { over_time, .. }: &PointContext<'_>) -> Option<FindingDraft> {
    let outages = over_time.outages.silences.iter().zip(&over_time.outages.incidents);
    let (silence, incident) = outages.max_by_key(|(silence, _)| silence.length_us())?;
    let length_s = seconds(silence.length_us());
    if length_s < MIN_STALL_S {
        return None;
    }
    warning(
        incident,
        length_s,
        "See what the server's log says at that time: errors, a compilation or a swap.",
    )
}

pub(super) fn error_burst(&PointContext { over_time, .. }: &PointContext<'_>) -> Option<FindingDraft> {
    let bursts = &over_time.bursts;
    warning(bursts.first()?, bursts.len() as f64, "See what the server's log says at that time.")
}

pub(super) fn client_paused(&PointContext { over_time, .. }: &PointContext<'_>) -> Option<FindingDraft> {
    let first = over_time.outages.client_pauses.first()?;
    let paused_s = over_time.outages.client_paused_s();
    let message = format!(
        "This machine stood still for {} s in all, first at {}. The latencies of that time may not be the server's.",
        number(Some(paused_s)),
        moment(seconds(first.from_us))
    );
    let advice = "Look for a stopped process, swapping or a CPU quota on the client.";
    Some(FindingDraft::warning(paused_s, message, advice))
}

#[cfg(test)]
mod tests {
    use rand::rngs::ChaCha8Rng;
    use rand::{RngExt, SeedableRng};

    use crate::analysis::{PointSummary, Severity};
    use crate::model::record::Record;
    use crate::testing::{OkRequest, failed, message, planned, sweep};

    const MINUTE_MS: u64 = 60_000;

    struct ReplyShape {
        ttft_ms: u64,
        tpot_ms: u64,
        tokens: u64,
    }

    /// A closed loop that sends for a minute. `reply_at` gets the time of sending, in milliseconds.
    fn one_minute(workers: u32, mut reply_at: impl FnMut(u64) -> ReplyShape) -> Vec<Record> {
        let mut records = Vec::new();
        for worker in 0..workers {
            let mut sent_ms = u64::from(worker) * 130;
            while sent_ms < MINUTE_MS {
                let ReplyShape { ttft_ms, tpot_ms, tokens } = reply_at(sent_ms);
                records.push(OkRequest { worker, sent_ms, ttft_ms, tpot_ms, tokens }.record());
                sent_ms += ttft_ms + (tokens - 1) * tpot_ms;
            }
        }
        records
    }

    fn summarise(workers: u32, records: Vec<Record>) -> PointSummary {
        sweep(&planned(&format!("--concurrency {workers}")), vec![(records, Some(MINUTE_MS))])
            .points
            .remove(0)
    }

    #[test]
    fn a_server_that_slows_down_drifts_and_one_that_speeds_up_does_not() {
        let drift = |tpot_at: fn(u64) -> u64| {
            let records =
                one_minute(4, |sent_ms| ReplyShape { ttft_ms: 50, tpot_ms: tpot_at(sent_ms), tokens: 20 });
            message(&summarise(4, records), "drift").map(str::to_owned)
        };
        assert!(drift(|sent_ms| 20 + sent_ms / 5000).unwrap().starts_with("Output fell by"));
        assert_eq!(drift(|sent_ms| 20 + sent_ms / 30_000), None);
        assert_eq!(drift(|sent_ms| 32 - sent_ms / 5000), None);
    }

    #[test]
    fn a_silence_of_all_streams_is_a_stall_with_its_time() {
        let stall = |frozen_workers: u32| {
            let mut records = one_minute(2, |_| ReplyShape { ttft_ms: 50, tpot_ms: 50, tokens: 20 });
            records.retain(|record| {
                record.worker >= frozen_workers || !(20_000_000..25_000_000).contains(&record.sent_us)
            });
            message(&summarise(2, records), "stall").map(str::to_owned)
        };
        assert_eq!(stall(2).unwrap(), "No stream had any output for 4.80 s. It began at 0:20.");
        // The other worker still had output.
        assert_eq!(stall(1), None);
    }

    #[test]
    fn the_prefill_of_a_long_prompt_is_no_stall() {
        let stall = |input_tokens: u64| {
            let ttft_ms = |sent_ms| if sent_ms == 20_000 { 5000 } else { 50 };
            let mut records =
                one_minute(1, |sent_ms| ReplyShape { ttft_ms: ttft_ms(sent_ms), tpot_ms: 50, tokens: 20 });
            records[20].input_tokens = Some(input_tokens);
            message(&summarise(1, records), "stall").is_some()
        };
        assert!(!stall(10_000));
        // It is the only prompt of its length, and yet the others show that it should have been quick.
        assert!(stall(200));
    }

    #[test]
    fn failures_that_come_together_are_a_burst() {
        let burst = |fails: fn(usize, &Record) -> bool| {
            let mut records = one_minute(4, |_| ReplyShape { ttft_ms: 50, tpot_ms: 10, tokens: 20 });
            for (index, record) in records.iter_mut().enumerate() {
                if fails(index, record) {
                    *record = failed("http_5xx", record.clone());
                }
            }
            message(&summarise(4, records), "error_burst").map(str::to_owned)
        };
        let together = burst(|_, record| (31_000_000..34_000_000).contains(&record.end_us));
        assert!(together.unwrap().ends_with("It began at 0:30."));
        assert_eq!(burst(|index, _| index % 17 == 0), None);
    }

    #[test]
    fn healthy_noise_raises_no_warning_on_any_seed() {
        for seed in 0..60 {
            let mut random = ChaCha8Rng::seed_from_u64(seed);
            let workers = [1, 2, 8][seed as usize % 3];
            let records = one_minute(workers, |_| ReplyShape {
                ttft_ms: random.random_range(30..300),
                tpot_ms: random.random_range(27..34),
                tokens: random.random_range(5..200),
            });
            let findings = summarise(workers, records).findings;
            assert!(
                findings.iter().all(|finding| finding.severity == Severity::Note),
                "{seed}: {findings:?}"
            );
        }
    }
}
