//! Follows a soak as it runs: a line for each window, and an alert when an incident starts.
//!
//! It reads only each window's new records, so it costs the same in the hundredth hour as in the
//! first. The soak's verdict does not depend on it: that is computed from all the records at the end.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::mpsc;

use super::RunOutcome;
use super::alert_hook::AlertHook;
use super::range_metrics::metrics_between;
use crate::analysis::{self, Incident, IncidentKind, PointSummary, Summary, Window, codes};
use crate::archive::JournalPosition;
use crate::base::error::{Error, Result};
use crate::base::notes::Notes;
use crate::base::runtime;
use crate::driver::progress::{LiveStats, Observer};
use crate::model::metric::Metric;
use crate::model::plan::{Point, SoakPlan};
use crate::model::record::RunInfo;
use crate::model::slo::Slo;
use crate::render::soak::window_line;

/// A counter's fall shows only between two readings, so each window also gets the last reading before it.
const TELEMETRY_OVERLAP_S: f64 = 1.2;
/// Fewer failures may be chance.
const MIN_FAILURES: u64 = 5;
/// An SLO holds for the whole soak, so one or two windows that miss it say little.
const MIN_MISSED_WINDOWS: usize = 3;
/// For how many windows an incident counts as recent.
const RECENT_WINDOWS: usize = 2;
/// A refusal may come this long before the last output, and still be of the same outage: each worker is
/// refused once, often in the very tick of that output.
const REFUSAL_SLACK_S: f64 = 0.5;
/// A refusal is a restart only if output has stopped for this long.
const MIN_RESTART_SILENCE_S: f64 = 0.3;

pub(super) struct SoakMonitor<'a> {
    observer: &'a mut dyn Observer,
    hook: AlertHook,
    soak: SoakPlan,
    run: RunInfo,
    planned_s: f64,
    folder: PathBuf,
    /// How much of the soak had been done before it was resumed.
    offset_s: f64,
    /// The windows that have ended.
    windows: Vec<Window>,
    /// The indices of the windows that drift is judged by.
    steady: Vec<usize>,
    current: WindowStart,
    /// The journals' positions in the last `TELEMETRY_OVERLAP_S`, each with its time in the soak.
    recent_positions: VecDeque<(f64, JournalPosition)>,
    /// The latest tick that brought output.
    last_output: LiveStats,
    /// The latest tick that brought a refused connection.
    last_refusal: LiveStats,
    /// A silence of this length is a stall. Absent until there has been output.
    stall_threshold_s: Option<f64>,
    /// How many windows had ended when each incident was last seen.
    last_seen: HashMap<IncidentKey, usize>,
}

/// The tick at which a window began, and where its records begin.
#[derive(Clone, Copy)]
struct WindowStart {
    tick: LiveStats,
    position: JournalPosition,
}

/// Incidents with the same key are one and the same for alerting.
#[derive(PartialEq, Eq, Hash)]
struct IncidentKey {
    kind: String,
    /// The metric that drifted, or the SLO that was missed.
    metric: Option<String>,
}

impl IncidentKey {
    fn of(incident: &Incident) -> Self {
        Self { kind: incident.kind.clone(), metric: incident.figure.clone() }
    }
}

impl<'a> SoakMonitor<'a> {
    /// `so_far` is the soak up to where it is resumed.
    pub fn new(
        run: &RunInfo,
        soak: &SoakPlan,
        so_far: Option<&Summary>,
        folder: PathBuf,
        hook: AlertHook,
        observer: &'a mut dyn Observer,
    ) -> Self {
        let earlier_result = so_far.and_then(|summary| summary.soak.as_ref());
        let earlier_point = so_far.and_then(|summary| summary.points.first());
        let windows = earlier_point.map(|point| point.windows.clone()).unwrap_or_default();
        let earlier_incidents = earlier_result.iter().flat_map(|result| &result.troubles);
        let planned_s = earlier_result.map(|result| result.planned_s).or(run.plan.max_seconds);
        Self {
            observer,
            hook,
            soak: soak.clone(),
            run: run.clone(),
            planned_s: planned_s.unwrap_or_default(),
            current: WindowStart { tick: LiveStats::default(), position: JournalPosition::end_of(&folder) },
            folder,
            offset_s: earlier_result.map_or(0.0, |result| result.elapsed_s),
            // The first of the earlier windows holds the ramp-up, and the last was cut short.
            steady: (1..windows.len().saturating_sub(1)).collect(),
            windows,
            recent_positions: VecDeque::new(),
            last_output: LiveStats::default(),
            last_refusal: LiveStats::default(),
            stall_threshold_s: None,
            last_seen: earlier_incidents.map(|incident| (IncidentKey::of(incident), 0)).collect(),
        }
    }

    /// Alerts on the incidents that only the final analysis found, and waits for the alert commands.
    pub fn finish(mut self, outcome: &RunOutcome) {
        self.hook.set_run_path(&outcome.path);
        for incident in outcome.summary.soak.iter().flat_map(|result| &result.troubles) {
            let last_seen = self.last_seen.insert(IncidentKey::of(incident), 0);
            if last_seen.is_none() {
                self.hook.raise(incident, self.observer);
            }
        }
        self.hook.wait(self.observer);
    }

    /// An incident about a metric, such as a drift or a missed SLO, alerts once. A disruption, such as a
    /// stall, alerts again after a window without it, and the windows that it touches are not steady.
    fn report(&mut self, incident: &Incident) {
        let is_disruption = incident.figure.is_none();
        if is_disruption {
            let ended_before = |window: &Window| {
                incident.began_s.is_some_and(|began_s| window.start_s + window.duration_s <= began_s)
            };
            self.steady.retain(|&index| ended_before(&self.windows[index]));
        }
        let ended_windows = self.windows.len();
        let is_new = match self.last_seen.insert(IncidentKey::of(incident), ended_windows) {
            None => true,
            Some(last_seen) => is_disruption && last_seen + 1 < ended_windows,
        };
        if is_new {
            self.hook.raise(incident, self.observer);
        }
    }

    fn recently_saw_any(&self, kinds: &[IncidentKind]) -> bool {
        kinds.iter().any(|&kind| {
            let last_seen = self.last_seen.get(&IncidentKey { kind: kind.name().to_owned(), metric: None });
            last_seen.is_some_and(|last_seen| last_seen + RECENT_WINDOWS >= self.windows.len())
        })
    }

    /// Looks for a restart or a stall at every tick, since neither should wait for its window's end.
    fn check_liveness(&mut self, live: LiveStats) {
        if live.is_alive_since(self.last_output, self.run.plan.has_pauses()) {
            self.last_output = live;
        }
        if live.unreachable > self.last_refusal.unreachable {
            self.last_refusal = live;
        }
        if live.chunks > 0 && self.stall_threshold_s.is_none() {
            // Until a window has ended, the wait for the first output is the only measure of a prefill.
            self.stall_threshold_s = Some((3.0 * live.elapsed_s).max(analysis::MIN_STALL_S));
        }

        let began_s = self.offset_s + self.last_output.elapsed_s;
        let silent_s = self.silent_s(live);
        let was_refused = self.last_refusal.unreachable > 0
            && self.last_refusal.elapsed_s + REFUSAL_SLACK_S >= self.last_output.elapsed_s;
        if was_refused && silent_s >= MIN_RESTART_SILENCE_S {
            let message = "The server refuses connections.".to_owned();
            self.report(&Incident::new(IncidentKind::Restart, began_s, None, message));
        } else if self.stall_threshold_s.is_some_and(|threshold_s| silent_s >= threshold_s) {
            let message = format!("No stream has had any output for {silent_s:.0} s.");
            self.report(&Incident::new(IncidentKind::Stall, began_s, None, message));
        }
    }

    fn silent_s(&self, live: LiveStats) -> f64 {
        live.elapsed_s - self.last_output.elapsed_s
    }

    fn close_window(&mut self, live: LiveStats, end: JournalPosition) -> Result<()> {
        let next_position = match self.recent_positions.front() {
            Some(&(_, earlier)) => end.with_telemetry_of(earlier),
            None => end,
        };
        let start = self.current;
        self.current = WindowStart { tick: live, position: next_position };

        let metrics = self.read_metrics(start.position..end)?;
        let start_s = self.offset_s + start.tick.elapsed_s;
        let duration_s = live.elapsed_s - start.tick.elapsed_s;
        let window = Window::live(start_s, duration_s, live.chunks - start.tick.chunks, metrics.as_ref());
        self.observer.note(&window_line(&window, self.planned_s));
        if let Some(metrics) = &metrics {
            self.raise_stall_threshold(metrics);
            self.check_counters(metrics, start_s);
        }
        self.windows.push(window);
        self.check_error_burst(start_s);

        let is_disrupted =
            self.recently_saw_any(&[IncidentKind::Restart, IncidentKind::Stall, IncidentKind::ErrorBurst]);
        let had_ramped_up = start.tick.ok >= u64::from(self.run.plan.max_warm_workers());
        if had_ramped_up && !is_disrupted {
            self.steady.push(self.windows.len() - 1);
        }
        let mut incidents = self.steady_state_incidents(live);
        if !is_disrupted {
            incidents.extend(self.success_rate_miss(live));
        }
        for incident in &incidents {
            self.report(incident);
        }
        Ok(())
    }

    /// Reads on a thread of low priority, so as not to disturb the load.
    fn read_metrics(&self, range: Range<JournalPosition>) -> Result<Option<PointSummary>> {
        let (sender, receiver) = mpsc::channel();
        let folder = self.folder.clone();
        let point = self.run.plan.points[0].clone();
        runtime::background_thread("window", move || {
            let _ = sender.send(metrics_between(&folder, &point, range));
        })?;
        receiver.recv().unwrap_or_else(|_| Err(Error::System("the reader crashed".to_owned())))
    }

    /// Learns from a window how long a silence may be without being a stall.
    fn raise_stall_threshold(&mut self, metrics: &PointSummary) {
        // The latencies of a stall would raise the threshold above the next one.
        if self.recently_saw_any(&[IncidentKind::Restart, IncidentKind::Stall]) {
            return;
        }
        if let Some(ttft) = metrics.latencies.ttft_ms
            && let Some(silence_s) = analysis::stall_threshold_s(metrics, ttft.p50.max(ttft.max / 2.0))
        {
            self.stall_threshold_s = Some(self.stall_threshold_s.unwrap_or(silence_s).max(silence_s));
        }
    }

    fn check_counters(&mut self, metrics: &PointSummary, window_start_s: f64) {
        if metrics.findings.iter().any(|finding| finding.code == codes::COUNTER_RESET) {
            let message = "The server's counters fell.".to_owned();
            self.report(&Incident::new(IncidentKind::Restart, window_start_s, None, message));
        }
    }

    fn check_error_burst(&mut self, window_start_s: f64) {
        let Some(burst) = analysis::bursts(&self.windows).pop() else { return };
        let reaches_this_window = burst.ended_s.is_some_and(|ended_s| ended_s > window_start_s);
        // A restart explains its own failures.
        if reaches_this_window && !self.recently_saw_any(&[IncidentKind::Restart]) {
            self.report(&burst);
        }
    }

    /// Drift, suspect output and missed SLOs, as the steady windows show them.
    fn steady_state_incidents(&self, live: LiveStats) -> Vec<Incident> {
        let steady: Vec<&Window> = self.steady.iter().map(|&index| &self.windows[index]).collect();
        let slos = &self.run.plan.slos;
        let mut incidents = Vec::new();
        // A silence that still lasts may turn out to be a stall, which must not be taken for drift.
        let is_silent = self.silent_s(live) > self.soak.window_s / 10.0;
        if !is_silent {
            let (_, drifting) = analysis::drifts(&steady, &self.soak, self.planned_s);
            incidents.extend(drifting);
        }
        incidents.extend(analysis::persistent_suspects(&steady, slos));
        incidents.extend(slos.iter().filter_map(|slo| lasting_miss(&steady, slo)));
        incidents
    }

    /// Judges the success rate over all requests of this attempt, not window by window.
    fn success_rate_miss(&self, live: LiveStats) -> Option<Incident> {
        if live.failed < MIN_FAILURES {
            return None;
        }
        let ended = live.ok + live.failed;
        let success_rate = live.ok as f64 / ended as f64;
        let is_missed = |slo: &&Slo| slo.metric == Metric::SuccessRate && !slo.is_met_by(success_rate);
        let slo = self.run.plan.slos.iter().find(is_missed)?;
        let first_failing = self.windows.iter().find(|window| window.failed > 0)?;
        let message = format!("So far {} of {ended} requests failed, which misses {slo}.", live.failed);
        Some(slo_incident(slo, first_failing.start_s, message))
    }
}

/// An SLO that the last few steady windows all missed. The success rate is left to `success_rate_miss`.
fn lasting_miss(steady: &[&Window], slo: &Slo) -> Option<Incident> {
    if slo.metric == Metric::SuccessRate {
        return None;
    }
    let missed = steady.iter().rev().take_while(|window| analysis::misses(window, slo)).count();
    if missed < MIN_MISSED_WINDOWS {
        return None;
    }
    let began_s = steady[steady.len() - missed].start_s;
    Some(slo_incident(slo, began_s, format!("The last {missed} windows missed {slo}.")))
}

fn slo_incident(slo: &Slo, began_s: f64, message: String) -> Incident {
    Incident { figure: Some(slo.to_string()), ..Incident::new(IncidentKind::Slo, began_s, None, message) }
}

impl Notes for SoakMonitor<'_> {
    fn note(&mut self, text: &str) {
        self.observer.note(text);
    }
}

impl Observer for SoakMonitor<'_> {
    fn point_started(&mut self, point: &Point) {
        self.observer.point_started(point);
    }

    fn tick(&mut self, live: LiveStats) {
        self.observer.tick(live);
        self.hook.reap(self.observer);
        let now_s = self.offset_s + live.elapsed_s;
        let window_start_s = self.offset_s + self.current.tick.elapsed_s;
        let is_draining = window_start_s >= self.planned_s;
        if live.warming_up || is_draining {
            return;
        }
        let position = JournalPosition::end_of(&self.folder);
        self.recent_positions.push_back((now_s, position));
        self.recent_positions.retain(|&(then_s, _)| now_s - then_s <= TELEMETRY_OVERLAP_S);
        if now_s < self.planned_s {
            self.check_liveness(live);
        }
        let window_index = |at_s: f64| (at_s / self.soak.window_s) as u64;
        if window_index(now_s) > window_index(window_start_s)
            && let Err(error) = self.close_window(live, position)
        {
            self.observer.note(&format!("Cannot show this window: {error}"));
        }
    }

    fn point_ended(&mut self, metrics: Option<&PointSummary>) {
        self.observer.point_ended(metrics);
    }
}
