//! Progress on standard error: a bar on a terminal, plain lines anywhere else.
//!
//! It is drawn on a thread of its own, because a terminal behind a dead ssh connection can block a
//! write for minutes, and the run must go on.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use async_channel::{Receiver, Sender};
use indicatif::{ProgressBar, ProgressStyle};

use super::console;
use crate::analysis::{PointSummary, QueueTrend};
use crate::base::clock::earliest;
use crate::base::error::Result;
use crate::base::notes::Notes;
use crate::base::runtime;
use crate::base::units::{duration, number};
use crate::driver::progress::{LiveStats, Observer};
use crate::model::plan::{GoalKind, Plan, Point};
use crate::model::record::RunInfo;

const PLAIN_LINE_EVERY: Duration = Duration::from_secs(10);
const RATE_WINDOW_S: f64 = 3.0;
const BAR_STEPS: u64 = 1000;
/// Ten come each second, for as long as the terminal is blocked.
const MAX_QUEUED_STATUSES: usize = 100;

enum DisplayUpdate {
    Line(String),
    Status(PointStatus),
    Clear,
}

struct PointStatus {
    point: String,
    /// From 0 to 1.
    share_done: f64,
    text: String,
    /// Whether, without a terminal, it is written as a line now and then.
    is_logged: bool,
}

/// The output tokens that a point had at one tick.
#[derive(Clone, Copy)]
struct TokenTick {
    at_s: f64,
    tokens: f64,
}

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
    recent_ticks: VecDeque<TokenTick>,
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
        let by_count = earliest(self.plan.max_requests(&self.point), self.supply)
            .map(|all| ended / all as f64 / f64::from(turns));
        let by_time = self.plan.max_seconds.map(|cap| live.elapsed_s / cap);
        by_count.into_iter().chain(by_time).fold(0.0, f64::max)
    }

    fn record_tick(&mut self, live: LiveStats) {
        self.recent_ticks.push_back(TokenTick { at_s: live.elapsed_s, tokens: live.output_tokens });
        self.recent_ticks.retain(|tick| tick.at_s >= live.elapsed_s - RATE_WINDOW_S);
    }

    fn recent_tokens_per_s(&self) -> Option<f64> {
        let first = self.recent_ticks.front()?;
        let last = self.recent_ticks.back()?;
        if last.at_s <= first.at_s {
            return None;
        }
        Some(((last.tokens - first.tokens) / (last.at_s - first.at_s)).max(0.0))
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
            self.show(DisplayUpdate::Status(PointStatus { point, share_done: 0.0, text, is_logged: true }));
            return;
        }
        self.record_tick(live);
        let share_done = self.share_done(live);
        let left = match share_done {
            1.0.. => format!("{} in flight", live.in_flight),
            0.0 => "time left unknown".to_owned(),
            _ => format!("{} left", duration(live.elapsed_s * (1.0 - share_done) / share_done)),
        };
        let rate = number(self.recent_tokens_per_s());
        let text = format!("{rate} tok/s, {} ok, {} failed, {left}", live.ok, live.failed);
        self.show(DisplayUpdate::Status(PointStatus {
            point,
            share_done,
            text,
            is_logged: self.logs_status(),
        }));
    }

    fn point_ended(&mut self, summary: Option<&PointSummary>) {
        self.show(DisplayUpdate::Clear);
        let Some(PointSummary { requests, rates, latencies, slo, .. }) = summary else { return };
        let mut line = format!(
            "{}: {} tok/s, TTFT p50 {} ms, {} ok, {} failed",
            self.point_name(),
            number(rates.output_tokens_per_s),
            number(latencies.ttft_ms.map(|ttft| ttft.p50)),
            requests.ok,
            requests.failed
        );
        if let Some(slo) = slo {
            match slo.misses().first() {
                Some(missed) => line.push_str(&format!(", missed {missed}")),
                None if slo.met => line.push_str(", SLOs met"),
                None => line.push_str(", no verdict on the SLOs"),
            }
        }
        if summary.and_then(PointSummary::queue_trend) == Some(QueueTrend::Unclear) {
            line.push_str(", unclear whether the server keeps up");
        }
        self.note(&line);
    }
}

fn draw(updates: &Receiver<DisplayUpdate>) {
    let style = ProgressStyle::with_template("{prefix} {bar:10} {wide_msg}").expect("the template is valid");
    let new_bar = || ProgressBar::new(BAR_STEPS).with_style(style.clone());
    let mut bar: Option<ProgressBar> = None;
    let mut last_line = Instant::now();
    while let Ok(update) = updates.recv_blocking() {
        match update {
            DisplayUpdate::Line(line) => {
                match &bar {
                    Some(bar) => bar.suspend(|| console::say(&line)),
                    None => console::say(&line),
                }
                last_line = Instant::now();
            }
            DisplayUpdate::Status(PointStatus { point, share_done, text, is_logged }) => {
                let bar = bar.get_or_insert_with(new_bar);
                if !bar.is_hidden() {
                    bar.set_prefix(point);
                    bar.set_message(text);
                    bar.set_position((share_done * BAR_STEPS as f64) as u64);
                } else if is_logged && last_line.elapsed() >= PLAIN_LINE_EVERY {
                    console::say(&format!("{point}: {text}"));
                    last_line = Instant::now();
                }
            }
            DisplayUpdate::Clear => {
                if let Some(bar) = bar.take() {
                    bar.finish_and_clear();
                }
            }
        }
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
