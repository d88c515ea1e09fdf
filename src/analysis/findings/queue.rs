//! An open loop whose arrivals had to wait.

use super::{FindingDraft, PointContext};
use crate::analysis::QueueTrend;
use crate::base::text::counted;
use crate::base::units::{latency, moment};

const MIN_BACKLOG_WAIT_MS: f64 = 50.0;

pub(super) fn backlog(&PointContext { point, .. }: &PointContext<'_>) -> Option<FindingDraft> {
    let open_loop = point.open_loop.as_ref()?;
    let wait_ms = open_loop.wait_ms?.p95;
    let ttft_ms = point.latencies.first_output_ms().map_or(0.0, |ttft| ttft.p95);
    if wait_ms < MIN_BACKLOG_WAIT_MS.max(ttft_ms / 4.0) && open_loop.unsent == 0 {
        return None;
    }
    let unsent = match open_loop.unsent {
        0 => String::new(),
        count => format!(", and {} never got sent", counted(count, "arrival")),
    };
    let message = format!(
        "Requests waited {} at p95 before they were sent{unsent}. \
         Only the latencies from the schedule include that.",
        latency(wait_ms)
    );
    let advice = match point.concurrency {
        _ if point.significant_hold_s().is_some() => "This machine held them back: see client_lag.",
        Some(_) => "They waited for the cap: lower the rate, or raise --concurrency if the server has room.",
        None => {
            "This machine fell behind, or 4096 requests were in flight: \
             give a higher --concurrency, or lower the rate."
        }
    };
    // Bursts of arrivals queue at any cap, also below the server's capacity.
    let is_expected =
        point.concurrency.is_some() && point.queue_trend().is_some_and(|trend| trend != QueueTrend::Growing);
    Some(FindingDraft::warning(wait_ms, message, advice).note_if(is_expected))
}

pub(super) fn overload(&PointContext { point, over_time, .. }: &PointContext<'_>) -> Option<FindingDraft> {
    let queue = over_time.queue.as_ref()?;
    let growth_ms = queue.at_end.growth_ms;
    if let Some(incident) = &queue.incident {
        let message = format!("{} It began at {}.", incident.message, moment(incident.began_s?));
        let advice = match incident.ended_s {
            _ if point.significant_hold_s().is_some() => "This says nothing of the server: see client_lag.",
            Some(_) => "It caught up later. See what else the server did at that time.",
            None => "A longer point would show still higher latencies. Lower the rate.",
        };
        return Some(FindingDraft::warning(growth_ms, message, advice));
    }
    if queue.at_end.trend != QueueTrend::Unclear {
        return None;
    }
    let message = if queue.is_too_short {
        "The point was too short to show whether the server keeps up with this rate.".to_owned()
    } else {
        format!(
            "The arrivals' latency grew by {}. That may be a burst of them, or a rate that the server cannot hold.",
            latency(growth_ms)
        )
    };
    Some(FindingDraft::note(growth_ms, message, "A longer point would tell."))
}

#[cfg(test)]
mod tests {
    use rand::rngs::ChaCha8Rng;
    use rand::{RngExt, SeedableRng};

    use crate::analysis::QueueTrend;
    use crate::testing::{OkRequest, planned, sweep};

    /// Of arrivals that come evenly for a minute. `ttfts_ms` has one for each.
    fn trend(ttfts_ms: Vec<u64>) -> QueueTrend {
        let count = ttfts_ms.len() as u64;
        let request = |(index, ttft_ms): (u64, u64)| {
            OkRequest {
                worker: index as u32,
                sent_ms: index * 60_000 / count,
                ttft_ms,
                tpot_ms: 10,
                tokens: 6,
            }
            .record()
        };
        let run = planned(&format!("--rate {} --arrivals constant --max-seconds 60", count as f64 / 60.0));
        let records = (0..).zip(ttfts_ms).map(request).collect();
        sweep(&run, vec![(records, Some(60_000))]).points[0].queue_trend().unwrap()
    }

    /// A server with one slot, which serves ten a second and always takes the newest request.
    fn newest_first(count: u64) -> Vec<u64> {
        let due_ms = |index: u64| index * 60_000 / count;
        let mut ttfts_ms = vec![0; count as usize];
        let mut waiting = Vec::new();
        let mut next = 0;
        let mut now_ms = 0;
        while next < count || !waiting.is_empty() {
            if waiting.is_empty() {
                now_ms = due_ms(next).max(now_ms);
            }
            while next < count && due_ms(next) <= now_ms {
                waiting.push(next);
                next += 1;
            }
            let newest = waiting.pop().unwrap();
            ttfts_ms[newest as usize] = now_ms + 50 - due_ms(newest);
            now_ms += 100;
        }
        ttfts_ms
    }

    #[test]
    fn a_server_that_takes_the_newest_first_still_has_a_growing_queue() {
        assert_eq!(trend(newest_first(540)), QueueTrend::Steady);
        for count in [690, 1200, 2400] {
            assert_eq!(trend(newest_first(count)), QueueTrend::Growing, "{count}");
        }
    }

    #[test]
    fn a_ttft_that_only_varies_is_no_queue() {
        for seed in 0..20 {
            let mut random = ChaCha8Rng::seed_from_u64(seed);
            let mut varying = |median_ms: f64| -> Vec<u64> {
                (0..300).map(|_| (median_ms * random.random_range(-1.0..1.0_f64).exp()) as u64).collect()
            };
            assert_eq!(trend(varying(600.0)), QueueTrend::Steady, "{seed}");
            assert_ne!(trend(varying(5000.0)), QueueTrend::Growing, "{seed}");
        }
    }
}
