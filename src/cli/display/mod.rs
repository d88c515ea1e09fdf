//! Progress on standard error: a live view on a terminal, plain lines anywhere else.
//!
//! It is drawn on a thread of its own, because a terminal behind a dead ssh connection can block a
//! write for minutes, and the run must go on.

mod history;
mod screen;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::JoinHandle;

use async_channel::Sender;

use self::history::{History, Interval};
use self::screen::{DisplayUpdate, FinishedPoint, PointStatus, draw};
use crate::analysis::{PointSummary, QueueTrend};
use crate::base::clock::earliest;
use crate::base::error::Result;
use crate::base::notes::Notes;
use crate::base::runtime;
use crate::base::units::{duration, number};
use crate::driver::progress::{LiveStats, Observer};
use crate::model::plan::{GoalKind, Plan, Point};
use crate::model::record::RunInfo;

const RATE_WINDOW_S: f64 = 3.0;
/// Ten come each second, for as long as the terminal is blocked.
const MAX_QUEUED_STATUSES: usize = 100;

pub(super) struct ProgressDisplay {
    updates: Sender<DisplayUpdate>,
    thread: JoinHandle<()>,
    /// Set once the run has started, and so has something to seal.
    pub measuring: Arc<AtomicBool>,
    plan: Plan,
    /// How many prompts there are, if a point ends when they run out.
    supply: Option<u64>,
    /// By id, each point's place in the plan, from 1.
    places: HashMap<String, usize>,
    point: Point,
    /// Of the current point.
    recent_ticks: VecDeque<LiveStats>,
    history: History,
}

impl ProgressDisplay {
    pub fn start() -> Result<Self> {
        let (updates, received) = async_channel::unbounded();
        Ok(Self {
            updates,
            thread: runtime::thread("display", move || draw(&received))?,
            measuring: Arc::default(),
            plan: Plan::default(),
            supply: None,
            places: HashMap::new(),
            point: Point::default(),
            recent_ticks: VecDeque::new(),
            history: History::default(),
        })
    }

    /// Waits until all is written, so that the result comes after it.
    pub fn finish(self) {
        drop(self.updates);
        // If the thread has panicked, only the progress is lost.
        let _ = self.thread.join();
    }

    fn show(&self, update: DisplayUpdate) {
        let is_status = matches!(update, DisplayUpdate::Status(_));
        if is_status && self.updates.len() >= MAX_QUEUED_STATUSES {
            return;
        }
        let _ = self.updates.try_send(update);
    }

    fn point_name(&self) -> String {
        let goal = self.plan.goal.kind();
        match goal {
            GoalKind::Sweep | GoalKind::Accuracy => {
                let place = self.places.get(&self.point.id).unwrap_or(&1);
                format!("[{place}/{}] {}", self.plan.points.len(), self.point.id)
            }
            GoalKind::Search | GoalKind::Soak => format!("[{}] {}", goal.command(), self.point.id),
        }
    }

    fn logs_status(&self) -> bool {
        match self.plan.goal.kind() {
            // It writes a line of its own for each window.
            GoalKind::Soak => false,
            GoalKind::Sweep | GoalKind::Search | GoalKind::Accuracy => true,
        }
    }

    /// By whichever cap is nearer.
    fn share_done(&self, live: LiveStats) -> f64 {
        let turns = self.plan.workload_options.conversations.map_or(1, |conversations| conversations.turns);
        let ended = (live.ok + live.failed) as f64;
        let supply =
            self.supply.map(|prompts| prompts.div_ceil(self.point.workload.batch_size.unwrap_or(1).into()));
        let by_count = earliest(self.plan.max_requests(&self.point), supply)
            .map(|all| ended / all as f64 / f64::from(turns));
        let by_time = self.plan.max_seconds.map(|cap| live.elapsed_s / cap);
        by_count.into_iter().chain(by_time).fold(0.0, f64::max)
    }

    fn record_tick(&mut self, live: LiveStats) {
        let previous = self.recent_ticks.back().copied().unwrap_or_default();
        self.history.add(Interval::between(previous, live));
        self.recent_ticks.push_back(live);
        self.recent_ticks.retain(|tick| tick.elapsed_s >= live.elapsed_s - RATE_WINDOW_S);
    }

    fn recent_throughput(&self) -> Option<f64> {
        let first = self.recent_ticks.front()?;
        let last = self.recent_ticks.back()?;
        if last.elapsed_s <= first.elapsed_s {
            return None;
        }
        Some(((last.delivered() - first.delivered()) / (last.elapsed_s - first.elapsed_s)).max(0.0))
    }
}

impl Notes for ProgressDisplay {
    fn note(&mut self, text: &str) {
        self.show(DisplayUpdate::Line(text.to_owned()));
    }
}

impl Observer for ProgressDisplay {
    fn run_started(&mut self, run: &RunInfo) {
        self.measuring.store(true, SeqCst);
        self.plan = run.plan.clone();
        self.history = History::default();
        self.show(DisplayUpdate::RunStarted);
        self.supply =
            if run.plan.reuse_prompts || run.plan.shard.is_some() { None } else { run.dataset.prompts };
        self.places = run.plan.points.iter().map(|point| point.id.clone()).zip(1..).collect();
    }

    fn point_started(&mut self, point: &Point) {
        self.point = point.clone();
        self.recent_ticks.clear();
    }

    fn tick(&mut self, live: LiveStats) {
        let point = self.point_name();
        if live.warming_up {
            let text = format!("warming up, {} done", live.ok + live.failed);
            self.show(DisplayUpdate::Status(PointStatus {
                point,
                share_done: 0.0,
                text,
                is_logged: true,
                charts: self.history.lines(self.plan.main_metrics()),
            }));
            return;
        }
        self.record_tick(live);
        let share_done = self.share_done(live);
        let left = match share_done {
            1.0.. => format!("{} in flight", live.in_flight),
            0.0 => "time left unknown".to_owned(),
            _ => format!("{} left", duration(live.elapsed_s * (1.0 - share_done) / share_done)),
        };
        let rate = number(self.recent_throughput());
        let unit = self.plan.main_metrics().unit;
        let text = format!("{rate} {unit}, {} ok, {} failed, {left}", live.ok, live.failed);
        self.show(DisplayUpdate::Status(PointStatus {
            point,
            share_done,
            text,
            is_logged: self.logs_status(),
            charts: self.history.lines(self.plan.main_metrics()),
        }));
    }

    fn point_ended(&mut self, summary: Option<&PointSummary>) {
        match summary {
            Some(summary) => self.show(DisplayUpdate::Finished(finished_point(&self.point_name(), summary))),
            None => self.show(DisplayUpdate::Clear),
        }
    }
}

fn finished_point(name: &str, summary: &PointSummary) -> FinishedPoint {
    let PointSummary { requests, rates, latencies, slo, .. } = summary;
    let mut remarks = Vec::new();
    remarks.extend(slo.as_ref().map(|slo| match slo.misses().first() {
        Some(missed) => format!("missed {missed}"),
        None if slo.met => "SLOs met".to_owned(),
        None => "no verdict on the SLOs".to_owned(),
    }));
    if summary.queue_trend() == Some(QueueTrend::Unclear) {
        remarks.push("unclear whether the server keeps up".to_owned());
    }
    FinishedPoint {
        name: name.to_owned(),
        main: summary.main_metrics(),
        throughput: number(rates.main()),
        p50_ms: number(latencies.first_output_ms().map(|latency| latency.p50)),
        p95_ms: number(latencies.first_output_ms().map(|latency| latency.p95)),
        requests: *requests,
        remarks,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_blocked_terminal_loses_statuses_and_no_lines() {
        let (updates, unread) = async_channel::unbounded();
        let mut display = ProgressDisplay { updates, ..ProgressDisplay::start().unwrap() };
        for _ in 0..1000 {
            display.tick(LiveStats::default());
        }
        display.note("kept");
        assert_eq!(unread.len(), MAX_QUEUED_STATUSES + 1);
    }
}
