//! An open loop whose arrivals had to wait.

use super::{FindingDraft, PointContext};
use crate::analysis::QueueTrend;
use crate::base::text::counted;
use crate::base::units::{latency, moment};

const MIN_BACKLOG_WAIT_MS: f64 = 50.0;

pub(super) fn backlog(&PointContext { point, .. }: &PointContext<'_>) -> Option<FindingDraft> {
    let open_loop = point.open_loop.as_ref()?;
    let wait_ms = open_loop.wait_ms?.p95;
    let ttft_ms = point.latencies.ttft_ms.map_or(0.0, |ttft| ttft.p95);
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

pub(super) fn overload(&PointContext { over_time, .. }: &PointContext<'_>) -> Option<FindingDraft> {
    let queue = over_time.queue.as_ref()?;
    let growth_ms = queue.at_end.growth_ms;
    if let Some(incident) = &queue.incident {
        let message = format!("{} It began at {}.", incident.message, moment(incident.began_s?));
        let advice = match incident.ended_s {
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
