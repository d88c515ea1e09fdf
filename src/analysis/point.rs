//! Turns a point's tally into its figures.

use super::acceptance::Acceptance;
use super::activity::Activity;
use super::outline::Span;
use super::stats::ratio;
use super::tally::{RoundTally, Slice, Tally};
use super::timing::{Timing, latencies};
use super::{
    ClientHealth, Lag, Latencies, PointSummary, Rates, Requests, Round, ServerLog, ServerState, Steady,
    Window,
};
use crate::base::clock::seconds;
use crate::engine;
use crate::model::record::{RunInfo, StopReason};

/// The findings are left for the caller to add.
pub(super) fn figures(tally: &mut Tally, run: &RunInfo) -> PointSummary {
    tally.timings.sort_unstable_by_key(|timing| timing.end_us);
    let mut windows = windows(tally);
    // The last of a soak's is its drain.
    windows.pop_if(|_| run.plan.goal.soak().is_some());
    tally.timings.sort_unstable_by_key(|timing| timing.sent_us);

    tally.evidence.weigh_overlap(&tally.timings, tally.outline.point.load);
    let tally = &*tally;

    let total = |of: fn(&RoundTally) -> u64| tally.rounds.values().map(of).fold(0, u64::saturating_add);
    let requests = Requests {
        sent: total(|round| round.requests.sent),
        ok: total(|round| round.requests.ok),
        failed: total(|round| round.requests.failed),
        cut_off: total(|round| round.requests.cut_off),
        suspect: total(|round| round.requests.suspect),
    };
    let (input_tokens, output_tokens) =
        (total(|round| round.input_tokens), total(|round| round.output_tokens));
    let duration_us = total(|round| round.span.length_us());
    let all = latencies(tally.timings.iter());
    let (point, evidence) = (&tally.outline.point, &tally.evidence);
    let in_rounds = tally.rounds.iter().filter(|_| run.plan.rounds.is_some());
    let chat = run.plan.protocol.capabilities().parses_replies;
    let hides_errors = engine::named(&run.server.engine).is_some_and(|engine| engine.hides_harmony_errors);
    let (duration_s, telemetry) = ((requests.sent > 0).then(|| seconds(duration_us)), &tally.timeline.total);
    let figures = PointSummary {
        id: point.id.clone(),
        concurrency: point.concurrency(),
        rate: point.stored_load().rate,
        trace_speed: point.stored_load().trace_speed,
        repeat: point.repeat,
        workload: point.workload,
        duration_s,
        stop_reason: tally.outline.stop_reason,
        hit_time_cap: tally.outline.stop_reason == StopReason::MaxSeconds,
        mean_in_flight: ratio(tally.busy_us as f64, duration_us as f64),
        requests,
        success_rate: ratio(requests.ok as f64, (requests.ok + requests.failed) as f64),
        failures: evidence.failures.counts(),
        harmony: chat.then(|| evidence.harmony.counts()),
        harmony_is_lower_bound: chat && hides_errors && run.server.serves_gpt_oss(),
        suspects: evidence.suspects.counts(),
        input_tokens,
        output_tokens,
        estimated_share: ratio(evidence.estimated_tokens as f64, output_tokens as f64),
        rates: rates(input_tokens as f64, output_tokens as f64, requests.ok, duration_us),
        latencies: all,
        chunk_gap_ms: tally.gaps.distribution(),
        steady: steady(tally, &all),
        rounds: in_rounds.map(|(&number, tallied)| round(number, tallied, &tally.timings)).collect(),
        windows,
        client: client_health(tally),
        spec_decode: acceptance(tally).of_point(duration_s),
        server: server_state(tally, telemetry),
        resources: telemetry.resources(seconds(duration_us), output_tokens as f64),
        server_log: telemetry
            .server_log()
            .map(|log| ServerLog { lines: tally.timeline.lines.clone(), ..log }),
        slo: None,
        open_loop: None,
        prefix_sharing: None,
        speeds: None,
        turns: Vec::new(),
        replicas: Vec::new(),
        shards: Vec::new(),
        accuracy: None,
        findings: Vec::new(),
    };
    let slo = tally.slos.result(&figures, tally.workload.timings_from_schedule().unwrap_or(&tally.timings));
    tally.workload.added_to(PointSummary { slo, ..figures }, &tally.outline, run)
}

fn acceptance(tally: &Tally) -> Acceptance<'_> {
    Acceptance {
        replies: &tally.drafts,
        metrics: &tally.timeline.total,
        metrics_are_whole: tally.timeline.counts_are_whole(),
        sent: tally.rounds.values().map(|round| round.requests.sent).sum(),
    }
}

/// Counts over only part of a point would pass for all of it.
fn server_state(tally: &Tally, activity: &Activity) -> Option<ServerState> {
    let state = activity.server()?;
    Some(match tally.timeline.counts_are_whole() {
        true => state,
        false => ServerState { preemptions: None, input_tokens: None, output_tokens: None, ..state },
    })
}

fn rates(input_tokens: f64, output_tokens: f64, ok: u64, duration_us: u64) -> Rates {
    let per_second = |amount: f64| ratio(amount, seconds(duration_us));
    Rates {
        input_tokens_per_s: per_second(input_tokens),
        output_tokens_per_s: per_second(output_tokens),
        requests_per_s: per_second(ok as f64),
    }
}

fn client_health(tally: &Tally) -> ClientHealth {
    let vitals = tally.outline.vitals.as_ref();
    let share = |cpu_us: u64| ratio(cpu_us as f64, vitals?.watched_us as f64);
    ClientHealth {
        loop_lag_ms: vitals.map(|vitals| {
            let [mean, p99, max] =
                [vitals.lag_mean_us, vitals.lag_p99_us, vitals.lag_max_us].map(|us| us as f64 / 1e3);
            Lag { n: vitals.lag_samples, mean, p99, max }
        }),
        send_delay_ms: tally.send_delays.distribution(),
        first_wave_ms: tally.first_wave_us.map(|us| us as f64 / 1e3),
        cpu_cores: vitals.and_then(|vitals| share(vitals.process_cpu_us)),
        busiest_thread_share: vitals.and_then(|vitals| share(*vitals.thread_cpu_us.iter().max()?)),
    }
}

/// `timings` are in the order of sending.
fn sent_within(timings: &[Timing], span: Span) -> &[Timing] {
    let from = &timings[timings.partition_point(|timing| timing.sent_us < span.from_us)..];
    &from[..from.partition_point(|timing| timing.sent_us <= span.to_us)]
}

fn round(number: u32, tallied: &RoundTally, timings: &[Timing]) -> Round {
    let &RoundTally { span, requests, input_tokens, output_tokens, .. } = tallied;
    // What was sent at the very end belongs to the next round.
    let sending = Span { to_us: span.to_us.saturating_sub(1), ..span };
    Round {
        round: number,
        duration_s: seconds(span.length_us()),
        requests,
        input_tokens,
        output_tokens,
        rates: rates(input_tokens as f64, output_tokens as f64, requests.ok, span.length_us()),
        latencies: latencies(sent_within(timings, sending).iter()),
    }
}

fn steady(tally: &Tally, all: &Latencies) -> Option<Steady> {
    let slices: Vec<Slice> = tally.rounds.values().filter_map(|round| round.steady).collect();
    let shortest_ms = slices.iter().map(|slice| slice.span.length_us()).min()? as f64 / 1e3;
    let duration_us = slices.iter().map(|slice| slice.span.length_us()).fold(0, u64::saturating_add);
    let input_tokens = slices.iter().map(|slice| slice.input_tokens).sum();
    let output_tokens = slices.iter().map(|slice| slice.output_tokens).sum();
    let ok = slices.iter().map(|slice| slice.ended.ok).sum();
    // A sliver of time holds whatever happened to fall into it, and gives no rate.
    let long_enough = all.e2e_ms.is_none_or(|e2e| shortest_ms >= e2e.p50 / 2.0);
    Some(Steady {
        duration_s: seconds(duration_us),
        rates: if long_enough {
            rates(input_tokens, output_tokens, ok, duration_us)
        } else {
            Rates::default()
        },
        latencies: latencies(slices.iter().flat_map(|slice| sent_within(&tally.timings, slice.span))),
        chunk_gap_ms: tally.steady_gaps.distribution(),
    })
}

/// The tally's timings are in the order of ending.
fn windows(tally: &Tally) -> Vec<Window> {
    let origin_us = tally.windows.first().map_or(0, |window| window.span.from_us);
    let mut later = tally.timings.as_slice();
    let window = |(index, slice): (usize, &Slice)| {
        let (activity, duration_s) = (&tally.timeline.windows[index].1, seconds(slice.span.length_us()));
        let ended;
        (ended, later) = later.split_at(later.partition_point(|timing| timing.end_us <= slice.span.to_us));
        Window {
            start_s: seconds(slice.span.from_us - origin_us),
            duration_s,
            ok: slice.ended.ok,
            failed: slice.ended.failed,
            suspect: slice.ended.suspect,
            rates: rates(slice.input_tokens, slice.output_tokens, slice.ended.ok, slice.span.length_us()),
            latencies: latencies(ended.iter()),
            spec_decode: acceptance(tally).of_window(
                tally.window_drafts[index].as_ref(),
                activity,
                duration_s,
            ),
            server: server_state(tally, activity),
            resources: activity.resources(duration_s, slice.output_tokens),
            server_log: activity.server_log(),
        }
    };
    tally.windows.iter().enumerate().map(window).collect()
}
