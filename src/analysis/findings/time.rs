//! What changed while a point ran.

use super::{FindingDraft, PointContext, percent};
use crate::analysis::{Window, stall_threshold_s};
use crate::base::clock::seconds;
use crate::model::metric::Metric;
use crate::model::plan::LoadKind;

const MIN_TREND_WINDOWS: usize = 6;
const MIN_DRIFT: f64 = 0.15;
const MIN_WINDOWS_FOR_BURSTS: usize = 4;
const MIN_BURST_FAILURES: u64 = 5;
/// A burst's failure rate over that of the rest of the point.
const MIN_BURST_RATE_RATIO: f64 = 4.0;
const MIN_BURST_Z_SCORE: f64 = 5.0;

/// The means of a metric in the first and the last third of some windows.
pub(super) struct ThirdsTrend {
    pub early: f64,
    pub late: f64,
    third_s: f64,
}

impl ThirdsTrend {
    /// A heuristic: there is a trend only if the two thirds' values do not overlap at all, which noise
    /// and waves of requests seldom bring about.
    pub fn of(windows: &[Window], metric: impl Fn(&Window) -> Option<f64>) -> Option<Self> {
        let values: Vec<f64> = windows.iter().filter_map(metric).collect();
        if values.len() < MIN_TREND_WINDOWS {
            return None;
        }
        let third = values.len().div_ceil(3);
        let early = &values[..third];
        let late = &values[values.len() - third..];
        let all_below = |low: &[f64], high: &[f64]| low.iter().all(|low| high.iter().all(|high| low < high));
        if !all_below(early, late) && !all_below(late, early) {
            return None;
        }
        let mean = |values: &[f64]| values.iter().sum::<f64>() / third as f64;
        Some(Self { early: mean(early), late: mean(late), third_s: windows[0].duration_s * third as f64 })
    }
}

/// The windows that lie between `from_s` and the end of sending, give or take a tenth of a window.
fn sending_windows<'a>(context: &PointContext<'a>, from_s: f64) -> &'a [Window] {
    let to_s = context.diagnostics.sending_s;
    let all = &context.point.windows;
    let later = &all[all.partition_point(|window| window.start_s < from_s)..];
    let ends_in_time =
        |window: &Window| window.start_s + window.duration_s <= to_s + window.duration_s / 10.0;
    &later[..later.partition_point(ends_in_time)]
}

pub(super) fn drift(context: &PointContext<'_>) -> Option<FindingDraft> {
    let point = context.point;
    let is_constant_load = match point.load().kind() {
        LoadKind::Closed | LoadKind::Rate => point.rounds.is_empty(),
        LoadKind::Trace => false,
    };
    if !is_constant_load {
        return None;
    }
    let windows = sending_windows(context, context.diagnostics.sending_s - point.steady.as_ref()?.duration_s);
    // A third must hold several requests of each worker, or it shows only which prompts came when.
    let min_third_s = 2.0 * (point.latencies.e2e_ms?.p50 / 1e3);
    let trend = |metric: Metric| {
        ThirdsTrend::of(windows, |window| window.measurements().value(metric))
            .filter(|trend| trend.third_s >= min_third_s)
    };
    // In an open loop the throughput follows the arrivals.
    if !point.load().is_open()
        && let Some(ThirdsTrend { early, late, .. }) = trend(Metric::OutputThroughput)
    {
        let loss = 1.0 - late / early;
        if loss >= MIN_DRIFT {
            return Some(drift_warning(loss, &format!("Output fell from {early:.0} to {late:.0} tokens/s")));
        }
    }
    let ThirdsTrend { early, late, .. } = trend(Metric::TPOT_P50)?;
    let loss = 1.0 - early / late;
    if loss >= MIN_DRIFT {
        return Some(drift_warning(loss, &format!("TPOT rose from {early:.1} to {late:.1} ms")));
    }
    None
}

fn drift_warning(loss: f64, change: &str) -> FindingDraft {
    let message = format!(
        "{change} between the first and the last third of the steady state, so no one figure describes it."
    );
    let advice =
        "Look for heat, a filling KV cache or other load, and run for longer to see where it settles.";
    FindingDraft::warning(loss, message, advice)
}

pub(super) fn stall(&PointContext { point, diagnostics, .. }: &PointContext<'_>) -> Option<FindingDraft> {
    let silence = diagnostics.silence.all().max_by_key(|silence| silence.length_us())?;
    let length_s = seconds(silence.length_us());
    let max_prefill_ms = point.latencies.ttft_ms?.p50 * diagnostics.max_to_mean_prompt_ratio();
    if length_s < stall_threshold_s(point, max_prefill_ms)? {
        return None;
    }
    let message = format!(
        "No stream had any output for {length_s:.1} s, from {:.1} s into the point.",
        seconds(silence.from_us)
    );
    let advice = "See what the server's log says at that time: a compilation, a swap or a restart.";
    Some(FindingDraft::warning(length_s, message, advice))
}

/// Of the requests that ended in some windows.
#[derive(Clone, Copy)]
struct WindowFailures {
    failed: u64,
    ended: u64,
}

impl WindowFailures {
    fn of(windows: &[Window]) -> Self {
        Self {
            failed: windows.iter().map(|window| window.failed).sum(),
            ended: windows.iter().map(|window| window.failed + window.ok).sum(),
        }
    }
}

/// Consecutive windows with far more than their share of a point's failures.
struct FailureBurst<'a> {
    windows: &'a [Window],
    failed: u64,
    failure_rate_elsewhere: f64,
    z_score: f64,
}

impl<'a> FailureBurst<'a> {
    fn of(windows: &'a [Window], total: WindowFailures) -> Option<Self> {
        let WindowFailures { failed, ended } = WindowFailures::of(windows);
        let failure_rate_elsewhere = (total.failed - failed) as f64 / (total.ended - ended).max(1) as f64;
        // The normal approximation to the binomial, if each failure were equally likely to be any request.
        let expected = ended as f64 * total.failed as f64 / total.ended as f64;
        let variance = expected * (1.0 - ended as f64 / total.ended as f64);
        let z_score = (failed as f64 - expected) / variance.sqrt();
        let is_burst = failed >= MIN_BURST_FAILURES
            && failed as f64 >= MIN_BURST_RATE_RATIO * failure_rate_elsewhere * ended as f64
            && z_score >= MIN_BURST_Z_SCORE;
        is_burst.then_some(Self { windows, failed, failure_rate_elsewhere, z_score })
    }
}

/// A scan statistic (Naus, 1965): of all runs of windows up to a third of the point long, the one with the
/// highest z-score.
pub(super) fn error_burst(context: &PointContext<'_>) -> Option<FindingDraft> {
    // The drain is left out: requests that hung fail together at its end, whenever they were sent.
    let windows = sending_windows(context, 0.0);
    if windows.len() < MIN_WINDOWS_FOR_BURSTS {
        return None;
    }
    let total = WindowFailures::of(windows);
    let burst = (1..=windows.len() / 3)
        .flat_map(|length| windows.windows(length))
        .filter_map(|candidate| FailureBurst::of(candidate, total))
        .max_by(|a, b| a.z_score.total_cmp(&b.z_score))?;
    let from_s = burst.windows[0].start_s;
    let to_s = from_s + burst.windows.iter().map(|window| window.duration_s).sum::<f64>();
    let message = format!(
        "{} of the failures came between {from_s:.0} and {to_s:.0} s into the point. \
         At other times {} of the requests failed.",
        burst.failed,
        percent(burst.failure_rate_elsewhere)
    );
    Some(FindingDraft::warning(burst.z_score, message, "See what the server's log says at that time."))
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
        assert!(drift(|sent_ms| 20 + sent_ms / 5000).unwrap().starts_with("Output fell from"));
        assert_eq!(drift(|sent_ms| 20 + sent_ms / 30_000), None);
        assert_eq!(drift(|sent_ms| 32 - sent_ms / 5000), None);
    }

    #[test]
    fn a_silence_of_all_streams_is_a_stall_with_its_time() {
        let stall = |frozen_workers: u32, max_input_tokens: u64| {
            let mut records = one_minute(2, |_| ReplyShape { ttft_ms: 50, tpot_ms: 50, tokens: 20 });
            records.retain(|record| {
                record.worker >= frozen_workers || !(20_000_000..25_000_000).contains(&record.sent_us)
            });
            records[25].input_tokens = Some(max_input_tokens);
            message(&summarise(2, records), "stall").map(str::to_owned)
        };
        assert_eq!(stall(2, 100).unwrap(), "No stream had any output for 4.8 s, from 20.2 s into the point.");
        // The other worker still had output.
        assert_eq!(stall(1, 100), None);
        // The prefill of so long a prompt explains the silence.
        assert_eq!(stall(2, 10_000), None);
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
        assert!(together.unwrap().contains("between 30 and 35 s"));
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
