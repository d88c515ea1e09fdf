//! This machine was too busy to time the run.

use super::{Facts, Remark, percent};

pub(super) fn client_lag(facts: &Facts<'_>) -> Option<Remark> {
    let (weight, cause) =
        [late_stamps, idle_workers, saturated_thread].into_iter().find_map(|sign| sign(facts))?;
    let advice = "Run the client on cores of its own, with more --threads, or at a lower load. \
                  `bench-serving calibrate` finds the load that this machine can time.";
    Some(Remark::warning(weight, format!("This machine was too busy to time the run: {cause}."), advice))
}

/// The floors keep the ordinary jitter of a shared machine from counting against a very fast server.
fn late_stamps(facts: &Facts<'_>) -> Option<(f64, String)> {
    let (lag, ttft) = (facts.point.client.loop_lag_ms?, facts.point.latencies.ttft_ms?);
    let usually =
        (lag.mean >= 2.0 && lag.mean >= 0.05 * ttft.p50).then_some((lag.mean, "on average", ttft.p50, "p50"));
    let at_worst =
        (lag.p99 >= 20.0 && lag.p99 >= 0.25 * ttft.p99).then_some((lag.p99, "at p99", ttft.p99, "p99"));
    let (lag_ms, when, ttft_ms, which) = usually.or(at_worst)?;
    Some((
        lag_ms / ttft_ms,
        format!("it reacted {lag_ms:.1} ms late {when}, beside a TTFT {which} of {ttft_ms:.1} ms"),
    ))
}

fn idle_workers(facts: &Facts<'_>) -> Option<(f64, String)> {
    let (delay, e2e) = (facts.point.client.send_delay_ms?, facts.point.latencies.e2e_ms?);
    let share =
        Some(delay.mean / (delay.mean + e2e.mean)).filter(|&share| share >= 0.05 && delay.mean >= 0.5)?;
    let cause = format!(
        "workers took {:.1} ms to send their next request, so they offered {} less load",
        delay.mean,
        percent(share)
    );
    Some((share, cause))
}

fn saturated_thread(facts: &Facts<'_>) -> Option<(f64, String)> {
    let share = facts.point.client.busiest_thread_share.filter(|&share| share >= 0.9)?;
    Some((share, format!("one of its threads was busy {} of the time", percent(share.min(1.0)))))
}
