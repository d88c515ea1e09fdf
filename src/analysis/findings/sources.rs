//! Sources of telemetry that could not be read, showed nothing of the point, or disturbed it.

use super::server::{HARMONY_STREAMS_ADVICE, may_skip_harmony_streams};
use super::{FindingDraft, PointContext};
use crate::analysis::timeline::Timeline;
use crate::base::text::listed;
use crate::base::units::moment;
use crate::engine::series::{LOG_ALL, Refresh};
use crate::engine::{self, Signal};
use crate::model::record::{LOG_SOURCE, MetricsSource};

const CHECK_PAGE_ADVICE: &str = "Check that this page is up, and quick.";
const KNOWN_PAGES_ADVICE: &str = "Only the pages of engines and of dcgm-exporter are read.";
const NAME_PAGE_ADVICE: &str = "Name the page with --metrics-url to have it read regardless. \
                                If the server is TensorRT-LLM, name /prometheus/metrics: /metrics can stall it.";

pub(super) fn no_metrics(
    &PointContext { run, point, timeline, .. }: &PointContext<'_>,
) -> Option<FindingDraft> {
    let hint = engine::of(&run.server).metrics_hint;
    // An unknown server is scraped in case it has metrics, and need not have any.
    let expects_metrics = hint.is_some() || !run.plan.metrics_urls.is_empty();
    if point.requests.sent == 0 {
        return None;
    }
    let (url, problem) = run
        .metrics
        .iter()
        .filter(|source| {
            expects_metrics || !source.error.as_deref().is_some_and(MetricsSource::may_have_no_page)
        })
        .find_map(|source| Some((&source.url, ScrapeProblem::of(source, timeline)?)))?;
    let has_no_known_series = matches!(problem, ScrapeProblem::Nothing(MetricsSource::NO_KNOWN_SERIES));
    let (message, advice) = match problem {
        ScrapeProblem::Partial(why) => (
            format!("{url} was read for only part of the point ({why}), so its counts are left out."),
            CHECK_PAGE_ADVICE,
        ),
        ScrapeProblem::Nothing(why) => (
            format!(
                "Nothing could be read from {url} ({why}), so the server's metrics lack whatever it holds."
            ),
            if expects_metrics { advice_on_unread_page(why, hint, timeline) } else { NAME_PAGE_ADVICE },
        ),
    };
    let may_be_another_exporter = !run.plan.metrics_urls.is_empty() && has_no_known_series;
    if may_be_another_exporter {
        return Some(FindingDraft::note(
            0.0,
            message,
            format!("{KNOWN_PAGES_ADVICE} If this is the engine's: {advice}"),
        ));
    }
    Some(FindingDraft::note(0.0, message, advice))
}

/// How much of a page is missing, and why.
enum ScrapeProblem<'a> {
    Partial(&'a str),
    Nothing(&'a str),
}

impl<'a> ScrapeProblem<'a> {
    /// `None` if the source was read from the start of the point to its end.
    fn of(source: &'a MetricsSource, timeline: &'a Timeline) -> Option<Self> {
        let Some(state) = timeline.sources.get(&source.url) else {
            return Some(Self::Nothing(source.error.as_deref().unwrap_or("no answer in time")));
        };
        let error = state.error.as_deref();
        if !state.has_series {
            return Some(Self::Nothing(error.unwrap_or(MetricsSource::NO_KNOWN_SERIES)));
        }
        if state.bracketed {
            return None;
        }
        Some(Self::Partial(error.unwrap_or("it was failing or slow as the point began or ended")))
    }
}

/// The engine's `hint` is about metrics that are off, which is not why a page is forbidden or never answers.
fn advice_on_unread_page(why: &str, hint: Option<&'static str>, timeline: &Timeline) -> &'static str {
    if matches!(why, "HTTP 401" | "HTTP 403") {
        return "Give --metrics-url an address that allows it, with a login in the URL if it needs one.";
    }
    let has_engine_counters = timeline.sources.values().any(|source| source.has_engine_counters);
    match hint {
        Some(hint) if !has_engine_counters && !why.starts_with("no answer") => hint,
        _ => CHECK_PAGE_ADVICE,
    }
}

pub(super) fn slow_metrics(&PointContext { timeline, .. }: &PointContext<'_>) -> Option<FindingDraft> {
    let (url, source) = timeline.sources.iter().find(|(_, source)| source.blocked_ms > 0)?;
    let blocked_s = source.blocked_ms as f64 / 1e3;
    let message = format!(
        "Reading {url} took {blocked_s:.1} s under load. TensorRT-LLM can stop streaming for that time, \
         which would be in this point's latency and throughput."
    );
    let advice =
        "Set return_perf_metrics: true in its options and read /prometheus/metrics, or pass --no-telemetry.";
    Some(FindingDraft::warning(blocked_s, message, advice))
}

pub(super) fn stale_metrics(context: &PointContext<'_>) -> Option<FindingDraft> {
    if !context.timeline.is_frozen() || context.point.requests.ok == 0 {
        return None;
    }
    let (url, _) = context.timeline.refreshed_by(Refresh::RequestEnd).find(|(_, source)| source.bracketed)?;
    let message =
        format!("Nothing on {url} changed during the point, so its counts and gauges are left out.");
    let advice = if may_skip_harmony_streams(context) {
        HARMONY_STREAMS_ADVICE
    } else {
        "Check that it is the page of the server that got the load."
    };
    Some(FindingDraft::note(0.0, message, advice))
}

pub(super) fn stale_gpu_metrics(&PointContext { timeline, .. }: &PointContext<'_>) -> Option<FindingDraft> {
    let (url, _) =
        timeline.refreshed_by(Refresh::GpuExporter).find(|(_, source)| source.freshness.is_stale())?;
    let message = format!(
        "The values on {url} changed less than twice during the point, so GPU power, utilisation and energy are left out."
    );
    let advice =
        "dcgm-exporter collects every 30 s by default: start it with -c 1000, or make the point longer.";
    Some(FindingDraft::note(0.0, message, advice))
}

pub(super) fn server_pid_gone(&PointContext { timeline, .. }: &PointContext<'_>) -> Option<FindingDraft> {
    let message = format!(
        "The process of --server-pid was gone from {} on, so the server's memory is of the time before.",
        moment(timeline.process_gone_s?)
    );
    let advice = "To follow a server through its restarts, give the id of the process that restarts it.";
    Some(FindingDraft::warning(0.0, message, advice))
}

pub(super) fn gpus_excluded(&PointContext { run, .. }: &PointContext<'_>) -> Option<FindingDraft> {
    let indices = listed(run.server.excluded_gpus.iter().map(u32::to_string))?;
    let message = format!(
        "The client's own CUDA_VISIBLE_DEVICES leaves out GPU {indices}, which the server may use too. \
         The GPU metrics are of the others only."
    );
    Some(FindingDraft::note(0.0, message, "Give --server-pid, or unset that variable for the client."))
}

pub(super) fn quiet_log(&PointContext { point, timeline, .. }: &PointContext<'_>) -> Option<FindingDraft> {
    let mut logs = timeline.sources.iter().filter(|(name, _)| name.starts_with(LOG_SOURCE));
    if let Some(why) = logs.find_map(|(_, log)| log.error.as_deref()) {
        let message =
            format!("The server's log was not read throughout ({why}), so its counts may be too low.");
        return Some(FindingDraft::note(0.0, message, "Check the file that --server-log names."));
    }
    if timeline.total.gained(Signal::LogLines(LOG_ALL.0))? > 0.0 || point.requests.sent == 0 {
        return None;
    }
    let message =
        "The server's log gained no line at all, so its counts of 0 may only mean that it is not written to.";
    let advice =
        "Check that --server-log names the file that gets both of the server's output streams, unbuffered.";
    Some(FindingDraft::note(0.0, message, advice))
}
