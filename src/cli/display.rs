//! Progress on standard error: a bar on a terminal, plain lines anywhere else.
//!
//! It is drawn on a thread of its own, because a terminal behind a dead ssh connection can block a
//! write for minutes, and the run must go on.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

use super::console;
use crate::analysis::{PointSummary, with_value};
use crate::base::error::Result;
use crate::base::notes::Notes;
use crate::base::runtime;
use crate::base::units::{duration, number};
use crate::driver::progress::{LiveStats, Observer};
use crate::model::plan::{GoalKind, Plan, Point};
use crate::model::record::RunInfo;

const PLAIN_LINE_EVERY: Duration = Duration::from_secs(10);
const RATE_OVER_SECONDS: f64 = 3.0;
const BAR_STEPS: u64 = 1000;

enum Update {
    Line(String),
    /// Without a terminal it becomes a line now and then, unless progress `is_told_otherwise`.
    Status {
        point: String,
        done: f64,
        text: String,
        is_told_otherwise: bool,
    },
    Clear,
}

pub(super) struct Display {
    updates: Sender<Update>,
    painter: JoinHandle<()>,
    pub measuring: Arc<AtomicBool>,
    plan: Plan,
    point: Point,
    /// Seconds and output tokens at the latest ticks.
    recent: VecDeque<(f64, f64)>,
}

impl Display {
    pub fn start() -> Result<Self> {
        let (updates, received) = mpsc::channel();
        let painter = runtime::thread("display", move || paint(&received))?;
        let (plan, recent) = (Plan::default(), VecDeque::new());
        Ok(Self { updates, painter, measuring: Arc::default(), plan, point: Point::default(), recent })
    }

    /// Waits until all is written, so that the result comes after it.
    pub fn finish(self) {
        drop(self.updates);
        // A painter that has crashed costs only the progress.
        let _ = self.painter.join();
    }

    fn show(&self, update: Update) {
        let _ = self.updates.send(update);
    }

    fn point_name(&self) -> String {
        let place = 1 + self.plan.points.iter().take_while(|other| other.id != self.point.id).count();
        match self.plan.goal.kind() {
            GoalKind::Sweep | GoalKind::Accuracy => {
                format!("[{place}/{}] {}", self.plan.points.len(), self.point.id)
            }
            mode => format!("[{}] {}", mode.command(), self.point.id),
        }
    }

    fn recent_rate(&mut self, live: LiveStats) -> Option<f64> {
        self.recent.push_back((live.elapsed_s, live.output_tokens));
        self.recent.retain(|&(at_s, _)| at_s >= live.elapsed_s - RATE_OVER_SECONDS);
        let &(since_s, tokens_before) = self.recent.front().filter(|(at_s, _)| *at_s < live.elapsed_s)?;
        Some(((live.output_tokens - tokens_before) / (live.elapsed_s - since_s)).max(0.0))
    }
}

impl Notes for Display {
    fn note(&mut self, text: &str) {
        self.show(Update::Line(text.to_owned()));
    }
}

impl Observer for Display {
    fn run_started(&mut self, run: &RunInfo) {
        self.measuring.store(true, SeqCst);
        self.plan = run.plan.clone();
    }

    fn point_started(&mut self, point: &Point) {
        self.point = point.clone();
        self.recent.clear();
    }

    fn tick(&mut self, live: LiveStats) {
        let point = self.point_name();
        if live.warming_up {
            let text = format!("warming up, {} done", live.ok + live.failed);
            return self.show(Update::Status { point, done: 0.0, text, is_told_otherwise: false });
        }
        let turns = self.plan.workload_options.conversations.map_or(1, |conversations| conversations.turns);
        let by_count = self
            .plan
            .max_requests(&self.point)
            .map(|all| (live.ok + live.failed) as f64 / all as f64 / f64::from(turns));
        let by_time = self.plan.max_seconds.map(|cap| live.elapsed_s / cap);
        let done = by_count.into_iter().chain(by_time).fold(0.0, f64::max);
        let left = match done {
            1.0.. => format!("{} in flight", live.in_flight),
            0.0 => "time left unknown".to_owned(),
            _ => format!("{} left", duration(live.elapsed_s * (1.0 - done) / done)),
        };
        let rate = number(self.recent_rate(live));
        let text = format!("{rate} tok/s, {} ok, {} failed, {left}", live.ok, live.failed);
        self.show(Update::Status { point, done, text, is_told_otherwise: self.plan.goal.soak().is_some() });
    }

    fn point_ended(&mut self, figures: Option<&PointSummary>) {
        self.show(Update::Clear);
        let Some(PointSummary { requests, rates, latencies, slo, .. }) = figures else { return };
        let (rate, ttft) =
            (number(rates.output_tokens_per_s), number(latencies.ttft_ms.map(|ttft| ttft.p50)));
        let (point, ok, failed) = (self.point_name(), requests.ok, requests.failed);
        let verdict = slo.as_ref().map(|slo| {
            slo.missed()
                .next()
                .map_or_else(|| ", SLOs met".to_owned(), |missed| format!(", missed {}", with_value(missed)))
        });
        self.note(&format!(
            "{point}: {rate} tok/s, TTFT p50 {ttft} ms, {ok} ok, {failed} failed{}",
            verdict.unwrap_or_default()
        ));
    }
}

fn paint(updates: &Receiver<Update>) {
    let style = ProgressStyle::with_template("{prefix} {bar:10} {wide_msg}").expect("the template is valid");
    let new_bar = || ProgressBar::new(BAR_STEPS).with_style(style.clone());
    let (mut bar, mut last_line) = (None, Instant::now());
    for update in updates {
        match update {
            Update::Line(line) => {
                match &bar {
                    Some(bar) => ProgressBar::suspend(bar, || console::say(&line)),
                    None => console::say(&line),
                }
                last_line = Instant::now();
            }
            Update::Status { point, done, text, is_told_otherwise } => {
                let bar = bar.get_or_insert_with(new_bar);
                if !bar.is_hidden() {
                    bar.set_prefix(point);
                    bar.set_message(text);
                    bar.set_position((done * BAR_STEPS as f64) as u64);
                } else if last_line.elapsed() >= PLAIN_LINE_EVERY && !is_told_otherwise {
                    console::say(&format!("{point}: {text}"));
                    last_line = Instant::now();
                }
            }
            Update::Clear => bar.take().iter().for_each(ProgressBar::finish_and_clear),
        }
    }
}
