//! Follows a soak as it runs: a line for each window, and an alert when a trouble starts.
//!
//! It reads only each window's new records, so it costs the same in the hundredth hour as in the
//! first. The verdict does not rest on it, but on all the records.

use std::collections::{HashMap, VecDeque};
use std::path::PathBuf;
use std::sync::mpsc;

use super::alarm::Alarm;
use super::{RunOutcome, part};
use crate::analysis::{self, Incident, PointSummary, Summary, Window};
use crate::archive::Position;
use crate::base::error::{Error, Result};
use crate::base::notes::Notes;
use crate::base::runtime;
use crate::driver::progress::{LiveStats, Observer};
use crate::model::metric::Metric;
use crate::model::plan::{Point, SoakPlan};
use crate::model::record::RunInfo;
use crate::model::slo::Slo;
use crate::render::soak::window_line;

/// A counter's fall shows only between two readings, so each window also gets the last one before it.
const TELEMETRY_OVERLAP_S: f64 = 1.2;
/// Fewer failures may be chance.
const MIN_FAILURES: u64 = 5;

pub(super) struct Watch<'a> {
    observer: &'a mut dyn Observer,
    alarm: Alarm,
    plan: SoakPlan,
    run: RunInfo,
    planned_s: f64,
    folder: PathBuf,
    /// How much of the soak had been done before it was resumed.
    offset_s: f64,
    windows: Vec<Window>,
    /// The windows among them that drift is judged by.
    steady: Vec<usize>,
    /// The tick at which the current window began, and where its records begin.
    opened: (LiveStats, Position),
    recent: VecDeque<(f64, Position)>,
    /// The latest tick that brought output.
    heard: LiveStats,
    /// The latest tick that brought a refused connection.
    refused: LiveStats,
    ordinary_silence_s: Option<f64>,
    /// By kind and figure: the number of the window in which that trouble was last seen.
    seen: HashMap<(String, Option<String>), usize>,
}

impl<'a> Watch<'a> {
    /// `before` is the soak up to where it is resumed.
    pub fn new(
        run: &RunInfo,
        plan: &SoakPlan,
        before: Option<&Summary>,
        folder: PathBuf,
        alarm: Alarm,
        observer: &'a mut dyn Observer,
    ) -> Self {
        let (soak, point) =
            (before.and_then(|before| before.soak.as_ref()), before.and_then(|before| before.points.first()));
        let windows = point.map(|point| point.windows.clone()).unwrap_or_default();
        let known = soak
            .iter()
            .flat_map(|soak| &soak.troubles)
            .map(|trouble| ((trouble.kind.clone(), trouble.figure.clone()), 0));
        Self {
            observer,
            alarm,
            plan: plan.clone(),
            run: run.clone(),
            planned_s: soak.map(|soak| soak.planned_s).or(run.plan.max_seconds).unwrap_or_default(),
            opened: (LiveStats::default(), Position::of(&folder)),
            folder,
            offset_s: soak.map_or(0.0, |soak| soak.elapsed_s),
            steady: (1..windows.len().saturating_sub(1)).collect(),
            windows,
            recent: VecDeque::new(),
            heard: LiveStats::default(),
            refused: LiveStats::default(),
            ordinary_silence_s: None,
            seen: known.collect(),
        }
    }

    /// Also tells of what only the whole record shows.
    pub fn finish(mut self, finished: &RunOutcome) {
        self.alarm.moved_to(&finished.path);
        for trouble in finished.summary.soak.iter().flat_map(|soak| &soak.troubles) {
            if self.seen.insert((trouble.kind.clone(), trouble.figure.clone()), 0).is_none() {
                self.alarm.raise(trouble, self.observer);
            }
        }
        self.alarm.wait(self.observer);
    }

    /// A drift or a missed target is told once. The others are told again after a window without them.
    fn notice(&mut self, trouble: &Incident) {
        if trouble.figure.is_none() {
            let ends_s = |window: &Window| window.start_s + window.duration_s;
            self.steady.retain(|&index| Some(ends_s(&self.windows[index])) <= trouble.began_s);
        }
        let last_seen = self.seen.insert((trouble.kind.clone(), trouble.figure.clone()), self.windows.len());
        if last_seen.is_none_or(|last| trouble.figure.is_none() && last + 1 < self.windows.len()) {
            self.alarm.raise(trouble, self.observer);
        }
    }

    fn was_lately_seen(&self, kind: &str) -> bool {
        self.seen.get(&(kind.to_owned(), None)).is_some_and(|last| last + 2 >= self.windows.len())
    }

    fn listen(&mut self, live: LiveStats) {
        if live.is_alive_since(self.heard, self.run.plan.has_pauses()) {
            self.heard = live;
        }
        if live.unreachable > self.refused.unreachable {
            self.refused = live;
        }
        if live.chunks > 0 {
            // Until a window has told more, the wait for the first output is the only measure of a prefill.
            self.ordinary_silence_s.get_or_insert((3.0 * live.elapsed_s).max(analysis::SHORTEST_STALL_S));
        }
        let (began_s, silent_s) =
            (self.offset_s + self.heard.elapsed_s, live.elapsed_s - self.heard.elapsed_s);
        // Each worker is refused once, often in the very tick of the last output.
        let was_refused =
            self.refused.unreachable > 0 && self.refused.elapsed_s + 0.5 >= self.heard.elapsed_s;
        if was_refused && silent_s >= 0.3 {
            self.notice(&Incident::new(
                "restart",
                began_s,
                None,
                "The server refuses connections.".to_owned(),
            ));
        } else if self.ordinary_silence_s.is_some_and(|ordinary_s| silent_s >= ordinary_s) {
            self.notice(&Incident::new(
                "stall",
                began_s,
                None,
                format!("No stream has had any output for {silent_s:.0} s."),
            ));
        }
    }

    fn close_window(&mut self, live: LiveStats, now: Position) -> Result<()> {
        let overlap = self.recent.front().map_or(now, |&(_, earlier)| now.with_telemetry_of(earlier));
        let (opened, from) = std::mem::replace(&mut self.opened, (live, overlap));
        let figures = self.figures(from, now)?;
        let chunks = live.chunks - opened.chunks;
        let window = Window::live(
            self.offset_s + opened.elapsed_s,
            live.elapsed_s - opened.elapsed_s,
            chunks,
            figures.as_ref(),
        );
        self.observer.note(&window_line(&window, self.planned_s));
        let silence_s = figures.as_ref().and_then(|figures| {
            let ttft = figures.latencies.ttft_ms?;
            analysis::ordinary_silence_s(figures, ttft.p50.max(ttft.max / 2.0))
        });
        // A stall must not teach that stalls are ordinary.
        if !["restart", "stall"].into_iter().any(|kind| self.was_lately_seen(kind)) {
            self.ordinary_silence_s = silence_s.into_iter().chain(self.ordinary_silence_s).reduce(f64::max);
        }

        if figures.iter().flat_map(|figures| &figures.findings).any(|finding| finding.code == "counter_reset")
        {
            self.notice(&Incident::new(
                "restart",
                window.start_s,
                None,
                "The server's counters fell.".to_owned(),
            ));
        }
        let start_s = window.start_s;
        self.windows.push(window);
        let burst = analysis::bursts(&self.windows).pop().filter(|burst| burst.ended_s > Some(start_s));
        if let Some(burst) = burst.filter(|_| !self.was_lately_seen("restart")) {
            self.notice(&burst);
        }
        let is_troubled =
            ["restart", "stall", "error_burst"].into_iter().any(|kind| self.was_lately_seen(kind));
        if opened.ok >= u64::from(self.run.plan.max_warm_workers()) && !is_troubled {
            self.steady.push(self.windows.len() - 1);
        }
        let steady: Vec<&Window> = self.steady.iter().map(|&index| &self.windows[index]).collect();
        // A silence that goes on may yet turn out to be a stall.
        let is_silent = live.elapsed_s - self.heard.elapsed_s > self.plan.window_s / 10.0;
        let mut troubles =
            if is_silent { Vec::new() } else { analysis::drifts(&steady, &self.plan, self.planned_s).1 };
        troubles.extend(analysis::steady_suspects(&steady, &self.run.plan.slos));
        troubles.extend(self.run.plan.slos.iter().filter_map(|slo| lasting_miss(&steady, slo)));
        troubles.extend(self.steady_failures(live).filter(|_| !is_troubled));
        troubles.iter().for_each(|trouble| self.notice(trouble));
        Ok(())
    }

    fn steady_failures(&self, live: LiveStats) -> Option<Incident> {
        let success = live.ok as f64 / (live.ok + live.failed) as f64;
        let slo = self
            .run
            .plan
            .slos
            .iter()
            .find(|slo| slo.metric == Metric::SuccessRate && !slo.is_met_by(success))?;
        let began_s = self
            .windows
            .iter()
            .find(|window| window.failed > 0)
            .filter(|_| live.failed >= MIN_FAILURES)?
            .start_s;
        let message = format!(
            "So far {} of {} requests failed, which misses {slo}.",
            live.failed,
            live.ok + live.failed
        );
        Some(Incident { figure: Some(slo.to_string()), ..Incident::new("slo", began_s, None, message) })
    }

    /// On a thread that gives way to the load.
    fn figures(&self, from: Position, to: Position) -> Result<Option<PointSummary>> {
        let ((sender, receiver), folder, point) =
            (mpsc::channel(), self.folder.clone(), self.run.plan.points[0].clone());
        runtime::background_thread("window", move || {
            drop(sender.send(part::figures(&folder, &point, from..to)))
        })?;
        receiver.recv().unwrap_or_else(|_| Err(Error::System("the reader crashed".to_owned())))
    }
}

/// A target holds for the whole soak, so one window that misses it says little. Failures have a rule of their own.
fn lasting_miss(steady: &[&Window], slo: &Slo) -> Option<Incident> {
    let missing = steady.iter().rev().take_while(|window| analysis::misses(window, slo)).count();
    let first =
        steady.get(steady.len() - missing).filter(|_| missing >= 3 && slo.metric != Metric::SuccessRate)?;
    let message = format!("The last {missing} windows missed {slo}.");
    Some(Incident { figure: Some(slo.to_string()), ..Incident::new("slo", first.start_s, None, message) })
}

impl Notes for Watch<'_> {
    fn note(&mut self, text: &str) {
        self.observer.note(text);
    }
}

impl Observer for Watch<'_> {
    fn point_started(&mut self, point: &Point) {
        self.observer.point_started(point);
    }

    fn tick(&mut self, live: LiveStats) {
        self.observer.tick(live);
        self.alarm.reap(self.observer);
        let at_s = self.offset_s + live.elapsed_s;
        let window_of = |at_s: f64| (at_s / self.plan.window_s) as u64;
        let opened_s = self.offset_s + self.opened.0.elapsed_s;
        let has_ended = window_of(at_s) > window_of(opened_s);
        // What follows the last window is the drain.
        if live.warming_up || opened_s >= self.planned_s {
            return;
        }
        let now = Position::of(&self.folder);
        self.recent.push_back((at_s, now));
        self.recent.retain(|&(then_s, _)| at_s - then_s <= TELEMETRY_OVERLAP_S);
        if at_s < self.planned_s {
            self.listen(live);
        }
        if has_ended && let Err(error) = self.close_window(live, now) {
            self.observer.note(&format!("Cannot show this window: {error}"));
        }
    }

    fn point_ended(&mut self, figures: Option<&PointSummary>) {
        self.observer.point_ended(figures);
    }
}
