//! What changed while a point ran.

use super::{Facts, Remark, percent};
use crate::analysis::{Window, ordinary_silence_s};
use crate::base::clock::seconds;

const MIN_WINDOWS: usize = 6;
const CLEAR_DRIFT: f64 = 0.15;
const MIN_IN_BURST: u64 = 5;

/// The means of a figure in the first and the last third of some windows.
pub(super) struct Trend {
    pub early: f64,
    pub late: f64,
    third_s: f64,
}

/// Only if the two thirds do not overlap at all, which noise and waves of requests seldom manage.
pub(super) fn trend(windows: &[Window], figure: impl Fn(&Window) -> Option<f64>) -> Option<Trend> {
    let values: Vec<f64> = windows.iter().filter_map(figure).collect();
    let third = Some(values.len().div_ceil(3)).filter(|_| values.len() >= MIN_WINDOWS)?;
    let (early, late) = (&values[..third], &values[values.len() - third..]);
    let all_below = |low: &[f64], high: &[f64]| low.iter().all(|low| high.iter().all(|high| low < high));
    let mean = |values: &[f64]| values.iter().sum::<f64>() / third as f64;
    let third_s = windows[0].duration_s * third as f64;
    (all_below(early, late) || all_below(late, early)).then(|| Trend {
        early: mean(early),
        late: mean(late),
        third_s,
    })
}

/// The windows that lie between `from_s` and the end of sending.
fn windows_from<'a>(facts: &Facts<'a>, from_s: f64) -> &'a [Window] {
    let (windows, to_s) = (&facts.point.windows, facts.evidence.sending_s);
    let later = &windows[windows.partition_point(|window| window.start_s < from_s)..];
    &later[..later
        .partition_point(|window| window.start_s + window.duration_s <= to_s + window.duration_s / 10.0)]
}

pub(super) fn drift(facts: &Facts<'_>) -> Option<Remark> {
    let steady = facts
        .point
        .steady
        .as_ref()
        .filter(|_| facts.point.rounds.is_empty() && facts.point.trace_speed.is_none())?;
    let windows = windows_from(facts, facts.evidence.sending_s - steady.duration_s);
    // A third must hold several requests of each worker, or it shows only which prompts came when.
    let typical_s = facts.point.latencies.e2e_ms?.p50 / 1e3;
    let clear = |figure: fn(&Window) -> Option<f64>| {
        trend(windows, figure).filter(|trend| trend.third_s >= 2.0 * typical_s)
    };
    // In an open loop the output follows the arrivals.
    let throughput = clear(|window| window.rates.output_tokens_per_s)
        .filter(|_| facts.point.open_loop.is_none())
        .map(|Trend { early, late, .. }| {
            (1.0 - late / early, format!("Output fell from {early:.0} to {late:.0} tokens/s"))
        });
    let tpot = clear(|window| Some(window.latencies.tpot_ms?.p50)).map(|Trend { early, late, .. }| {
        (1.0 - early / late, format!("TPOT rose from {early:.1} to {late:.1} ms"))
    });
    let (loss, change) = throughput.into_iter().chain(tpot).find(|(loss, _)| *loss >= CLEAR_DRIFT)?;
    let message = format!(
        "{change} between the first and the last third of the steady state, so no one figure describes it."
    );
    Some(Remark::warning(
        loss,
        message,
        "Look for heat, a filling KV cache or other load, and run for longer to see where it settles.",
    ))
}

pub(super) fn stall(facts: &Facts<'_>) -> Option<Remark> {
    let (evidence, point) = (facts.evidence, facts.point);
    let silence = evidence.silence.all().max_by_key(|silence| silence.length_us())?;
    let ordinary_s =
        ordinary_silence_s(point, point.latencies.ttft_ms?.p50 * evidence.longest_prompt_ratio())?;
    let length_s = Some(seconds(silence.length_us())).filter(|&length_s| length_s >= ordinary_s)?;
    let message = format!(
        "No stream had any output for {length_s:.1} s, from {:.1} s into the point.",
        seconds(silence.from_us)
    );
    Some(Remark::warning(
        length_s,
        message,
        "See what the server's log says at that time: a compilation, a swap or a restart.",
    ))
}

pub(super) fn error_burst(facts: &Facts<'_>) -> Option<Remark> {
    // Requests that hung fail together when the drain ends, whenever they were sent.
    let windows = Some(windows_from(facts, 0.0)).filter(|windows| windows.len() >= 4)?;
    let totals = |windows: &[Window]| {
        windows
            .iter()
            .fold((0, 0), |(failed, all), window| (failed + window.failed, all + window.failed + window.ok))
    };
    let (all_failed, all) = totals(windows);
    let stretches = (1..=windows.len() / 3).flat_map(|length| windows.windows(length));
    let excess = |stretch: &[Window]| {
        let (failed, ended) = totals(stretch);
        let usual = (all_failed - failed) as f64 / (all - ended).max(1) as f64;
        let overall = ended as f64 * all_failed as f64 / all as f64;
        // Five standard deviations above what the point's failures would give if they were spread evenly.
        let deviations = (failed as f64 - overall) / (overall * (1.0 - ended as f64 / all as f64)).sqrt();
        let is_burst =
            failed >= MIN_IN_BURST && failed as f64 >= 4.0 * usual * ended as f64 && deviations >= 5.0;
        is_burst.then_some((deviations, failed, usual))
    };
    let (stretch, (deviations, failed, usual)) = stretches
        .filter_map(|stretch| Some((stretch, excess(stretch)?)))
        .max_by(|a, b| a.1.0.total_cmp(&b.1.0))?;
    let (from_s, length_s) =
        (stretch[0].start_s, stretch.iter().map(|window| window.duration_s).sum::<f64>());
    let message = format!(
        "{failed} of the failures came between {from_s:.0} and {:.0} s into the point. At other times {} of the requests failed.",
        from_s + length_s,
        percent(usual)
    );
    Some(Remark::warning(deviations, message, "See what the server's log says at that time."))
}
