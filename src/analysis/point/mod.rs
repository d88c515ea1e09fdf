//! Turns a point's tally into its summary.

mod delivered;
#[cfg(test)]
mod tests;

use self::delivered::Delivered;
use super::acceptance::AcceptanceSources;
use super::harmony_count::{HarmonyCount, HarmonyEvidence, log_is_whole};
use super::over_time::OverTime;
use super::signal_tally::SignalTally;
use super::spans::Span;
use super::stats::ratio;
use super::tally::{RoundTally, SpanTally, Tally};
use super::timing::{Timing, latencies};
use super::{
    ClientHealth, Lag, Latencies, PointSummary, Rates, Requests, Round, ServerLog, ServerState, Steady,
    Unserved, Window,
};
use crate::base::clock::seconds;
use crate::model::record::{RunInfo, StopReason};

/// The findings are left for the caller to add.
pub(super) fn summarise(tally: &mut Tally, run: &RunInfo) -> (PointSummary, OverTime) {
    // Sorted in place, twice, since a soak has millions of timings.
    tally.timings.sort_unstable_by_key(|timing| timing.end_us);
    let windows = windows(tally);
    tally.timings.sort_unstable_by_key(|timing| timing.sent_us);
    tally.diagnostics.add_overlap(&tally.timings, tally.spans.point.load);
    tally.workload.sort_arrivals();

    let mut point = tally.workload.fill_in(common_summary(tally, run, windows), &tally.spans, run);
    let over_time = OverTime::of(&point, tally, &run.plan);
    if let Some(open_loop) = &mut point.open_loop {
        open_loop.queue = over_time.queue.as_ref().map(|queue| queue.at_end);
    }
    point.unserved = Unserved::of(&point, tally, &over_time);
    point.slo = tally.slos.result(&point, tally);
    if tally.version >= 7 {
        add_lengths_and_cost(&mut point, tally, run);
    }
    (point, over_time)
}

fn add_lengths_and_cost(point: &mut PointSummary, tally: &Tally, run: &RunInfo) {
    point.mean_input_tokens = tally.input_lengths.mean();
    point.mean_output_tokens = tally.output_lengths.mean();
    let Rates { input_tokens_per_s, output_tokens_per_s, inputs_per_s, .. } = point.rates;
    let per_gpu = |rate: Option<f64>| Some(rate? / run.gpu_count()? as f64);
    point.output_tokens_per_s_per_gpu = per_gpu(output_tokens_per_s);
    if let Some(pooling) = &mut point.pooling {
        pooling.inputs_per_s_per_gpu = per_gpu(inputs_per_s);
    }
    point.cost = run.price().and_then(|price| price.cost(output_tokens_per_s, input_tokens_per_s));
}

/// What every point has, whatever its SLOs and its workload.
fn common_summary(tally: &Tally, run: &RunInfo, windows: Vec<Window>) -> PointSummary {
    let Tally { spans, diagnostics, timeline, .. } = tally;
    let requests = requests(tally);
    let input_tokens = sum_over_rounds(tally, |round| round.input_tokens);
    let output_tokens = sum_over_rounds(tally, |round| round.output_tokens);
    let main_tokens = if spans.point.workload.is_pooling() { input_tokens } else { output_tokens };
    let duration_us = sum_over_rounds(tally, |round| round.span.length_us());
    let duration_s = (requests.sent > 0).then(|| seconds(duration_us));
    let latencies = latencies(tally.timings.iter());
    let server_log =
        timeline.total.server_log().map(|log| ServerLog { lines: timeline.lines.clone(), ..log });
    let evidence = HarmonyEvidence {
        tally: &diagnostics.harmony,
        log: server_log.as_ref(),
        log_is_whole: log_is_whole(timeline),
        sent: requests.sent,
    };
    let harmony = HarmonyCount::of(run, evidence, tally.version);
    PointSummary {
        id: spans.point.id.clone(),
        concurrency: spans.point.concurrency(),
        rate: spans.point.stored_load().rate,
        trace_speed: spans.point.stored_load().trace_speed,
        repeat: spans.point.repeat,
        workload: spans.point.workload,
        duration_s,
        stop_reason: spans.stop_reason,
        hit_time_cap: spans.stop_reason == StopReason::MaxSeconds,
        mean_in_flight: ratio(tally.busy_us as f64, duration_us as f64),
        requests,
        unserved: None,
        success_rate: ratio(requests.ok as f64, (requests.ok + requests.failed) as f64),
        failures: diagnostics.failures.counts(),
        harmony: harmony.by_kind,
        harmony_is_lower_bound: harmony.is_lower_bound,
        suspects: diagnostics.suspects.counts(),
        finish_reasons: if tally.version >= 6 {
            diagnostics.endings.reasons.counts()
        } else {
            Default::default()
        },
        structured: tally.structured,
        validity_by_prompt: tally.validity_by_prompt.clone(),
        input_tokens,
        output_tokens,
        mean_input_tokens: None,
        mean_output_tokens: None,
        output_tokens_per_s_per_gpu: None,
        cost: None,
        estimated_share: ratio(diagnostics.estimated_tokens as f64, main_tokens as f64),
        rates: Delivered::sum(tally.rounds.values().map(Delivered::in_round)).rates(tally, duration_us),
        latencies,
        chunk_gap_ms: tally.itl.distribution(),
        steady: steady(tally, &latencies),
        rounds: if run.plan.rounds.is_some() { rounds(tally) } else { Vec::new() },
        windows,
        client: client_health(tally),
        spec_decode: acceptance_sources(tally).of_point(duration_s),
        server: server_state(tally, &timeline.total),
        resources: timeline.total.resources(seconds(duration_us), output_tokens as f64),
        server_log,
        slo: None,
        open_loop: None,
        prefix_sharing: None,
        speeds: None,
        turns: Vec::new(),
        sessions: None,
        replicas: Vec::new(),
        shards: Vec::new(),
        accuracy: None,
        pooling: None,
        images: None,
        findings: Vec::new(),
    }
}

fn sum_over_rounds(tally: &Tally, amount: fn(&RoundTally) -> u64) -> u64 {
    tally.rounds.values().map(amount).fold(0, u64::saturating_add)
}

fn requests(tally: &Tally) -> Requests {
    Requests {
        sent: sum_over_rounds(tally, |round| round.requests.sent),
        ok: sum_over_rounds(tally, |round| round.requests.ok),
        failed: sum_over_rounds(tally, |round| round.requests.failed),
        cut_off: sum_over_rounds(tally, |round| round.requests.cut_off),
        suspect: sum_over_rounds(tally, |round| round.requests.suspect),
    }
}

fn acceptance_sources(tally: &Tally) -> AcceptanceSources<'_> {
    AcceptanceSources {
        replies: &tally.drafts,
        signals: &tally.timeline.total,
        counters_are_complete: tally.timeline.counters_are_complete(),
        sent: sum_over_rounds(tally, |round| round.requests.sent),
    }
}

fn server_state(tally: &Tally, signals: &SignalTally) -> Option<ServerState> {
    let state = signals.server_state()?;
    if tally.timeline.counters_are_complete() {
        return Some(state);
    }
    // Counts over only part of a point would pass for all of it.
    Some(ServerState { preemptions: None, input_tokens: None, output_tokens: None, ..state })
}

fn client_health(tally: &Tally) -> ClientHealth {
    let millis = |us: u64| us as f64 / 1e3;
    let mut health = ClientHealth {
        send_delay_ms: tally.send_delays.distribution(),
        first_wave_ms: tally.first_wave_us.map(millis),
        time_source: tally.time_source,
        upload_ms: tally.uploads.distribution(),
        // Archives from before `time_source` have no such key to verify against.
        shared_time_share: tally.time_source.and(tally.itl.share_of_zeros()),
        ..ClientHealth::default()
    };
    if let Some(stats) = &tally.spans.client_stats {
        let cores = |cpu_us: u64| ratio(cpu_us as f64, stats.watched_us as f64);
        let was_sampled = stats.lag_samples > 0 || tally.version < 3;
        health.loop_lag_ms = was_sampled.then_some(Lag {
            n: stats.lag_samples,
            mean: millis(stats.lag_mean_us),
            p99: millis(stats.lag_p99_us),
            max: millis(stats.lag_max_us),
        });
        health.held_back_s = stats.held_back_us.map(seconds);
        health.cpu_cores = cores(stats.process_cpu_us);
        health.busiest_thread_share = stats.thread_cpu_us.iter().copied().max().and_then(cores);
    }
    health
}

/// `timings` are in the order of sending.
fn sent_within(timings: &[Timing], span: Span) -> &[Timing] {
    let from_start = &timings[timings.partition_point(|timing| timing.sent_us < span.from_us)..];
    &from_start[..from_start.partition_point(|timing| timing.sent_us <= span.to_us)]
}

fn rounds(tally: &Tally) -> Vec<Round> {
    let mut rounds = Vec::new();
    for (&number, round) in &tally.rounds {
        let &RoundTally { span, requests, input_tokens, output_tokens, .. } = round;
        // What was sent at the very end belongs to the next round.
        let sending = Span { to_us: span.to_us.saturating_sub(1), ..span };
        rounds.push(Round {
            round: number,
            duration_s: seconds(span.length_us()),
            requests,
            input_tokens,
            output_tokens,
            rates: Delivered::in_round(round).rates(tally, span.length_us()),
            latencies: latencies(sent_within(&tally.timings, sending).iter()),
        });
    }
    rounds
}

/// The steady states of all the rounds together.
fn steady(tally: &Tally, whole_point: &Latencies) -> Option<Steady> {
    let parts: Vec<SpanTally> = tally.rounds.values().filter_map(|round| round.steady).collect();
    let shortest_ms = parts.iter().map(|part| part.span.length_us()).min()? as f64 / 1e3;
    let duration_us = parts.iter().map(|part| part.span.length_us()).fold(0, u64::saturating_add);
    // What arrives in less than half of a typical request's time is a matter of chance, and gives no rate.
    let is_long_enough = whole_point.e2e_ms.is_none_or(|e2e| shortest_ms >= e2e.p50 / 2.0);
    Some(Steady {
        duration_s: seconds(duration_us),
        rates: if is_long_enough {
            Delivered::sum(parts.iter().map(Delivered::in_span)).rates(tally, duration_us)
        } else {
            Rates::default()
        },
        latencies: latencies(parts.iter().flat_map(|part| sent_within(&tally.timings, part.span))),
        chunk_gap_ms: tally.steady_itl.distribution(),
    })
}

/// The tally's timings must be in the order of ending.
fn windows(tally: &Tally) -> Vec<Window> {
    let origin_us = tally.windows.first().map_or(0, |window| window.span.from_us);
    let acceptance = acceptance_sources(tally);
    let mut later = tally.timings.as_slice();
    let mut windows = Vec::new();
    for (index, window) in tally.windows[..tally.reported_windows].iter().enumerate() {
        let &SpanTally { span, output_tokens, ended, harmony_swallowed, structured, .. } = window;
        let (_, signals) = &tally.timeline.windows[index];
        let duration_s = seconds(span.length_us());
        let (timings, rest) = later.split_at(later.partition_point(|timing| timing.end_us <= span.to_us));
        later = rest;
        windows.push(Window {
            start_s: seconds(span.from_us - origin_us),
            duration_s,
            ok: ended.ok,
            failed: ended.failed,
            suspect: ended.suspect,
            harmony_swallowed,
            structured,
            rates: Delivered::in_span(window).rates(tally, span.length_us()),
            latencies: latencies(timings.iter()),
            spec_decode: acceptance.of_window(tally.window_drafts[index].as_ref(), signals, duration_s),
            server: server_state(tally, signals),
            resources: signals.resources(duration_s, output_tokens),
            server_log: signals.server_log(),
        });
    }
    windows
}
