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
    let lag = facts.point.client.loop_lag_ms?;
    let Some(ttft) = facts.point.latencies.ttft_ms else {
        return (lag.p99 >= 100.0).then(|| (1.0, format!("it reacted {:.0} ms late at p99", lag.p99)));
    };
    let gap_ms = facts.point.chunk_gap_ms.map_or(f64::INFINITY, |gap| gap.p99);
    // The lag, its floor, the figure, and the share of that at which the lag matters.
    let comparisons = [
        (lag.mean, "on average", 2.0, ttft.p50, "TTFT p50", 0.05),
        (lag.p99, "at p99", 20.0, ttft.p99, "TTFT p99", 0.25),
        (lag.p99, "at p99", 20.0, gap_ms, "chunk gap p99", 0.5),
    ];
    let (lag_ms, when, _, figure_ms, figure, _) = comparisons
        .into_iter()
        .find(|&(lag_ms, _, floor_ms, figure_ms, _, share)| lag_ms >= (share * figure_ms).max(floor_ms))?;
    Some((
        lag_ms / figure_ms,
        format!("it reacted {lag_ms:.1} ms late {when}, beside a {figure} of {figure_ms:.1} ms"),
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
