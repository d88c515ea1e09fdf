//! Reads a running soak's new records, and judges it at the end of each window and in each long silence.

use std::path::PathBuf;
use std::sync::mpsc::{Receiver, Sender};
use std::time::Duration;

use super::silence_watch::SilenceWatch;
use crate::analysis::{Incident, LiveSoak, MIN_STALL_S, PointSummary, SoakSoFar, StallThreshold, Window};
use crate::archive::{JournalPosition, StoredRun};
use crate::base::clock::seconds;
use crate::base::error::Result;
use crate::driver::progress::LiveStats;
use crate::render::soak::window_line;

/// The recorder is given this long, this many times, to write the requests that have ended.
const RECORDER_POLL: Duration = Duration::from_millis(30);
const MAX_RECORDER_POLLS: usize = 30;
/// A pause of the client is on record this long after it has ended.
const PAUSE_RECORDED_US: u64 = 500_000;
/// Until a request has been answered, nothing tells how long a silence is normal.
const MIN_STALL_BEFORE_ANSWER_S: f64 = 30.0;

pub(super) enum Update {
    Line(String),
    /// It may have been reported before.
    Incident {
        incident: Incident,
        elapsed_s: f64,
    },
}

pub(super) struct Watcher<'a> {
    folder: PathBuf,
    updates: &'a Sender<Update>,
    soak: LiveSoak,
    planned_s: f64,
    /// How far the journals have been read.
    position: JournalPosition,
    recorded_until_us: u64,
    latest: LiveStats,
    not_before_us: u64,
    silence: SilenceWatch,
    /// The start of the silence that `stall_threshold` is for.
    judged_silence_us: Option<u64>,
    stall_threshold: Option<StallThreshold>,
    /// The tick at which the current window began, and its number.
    window_start: (LiveStats, usize),
    /// The windows that have ended and have no line yet: each one's number, and its chunks a second.
    unshown: Vec<(usize, f64)>,
}

impl<'a> Watcher<'a> {
    /// Returns when there are no more ticks.
    pub fn follow(folder: PathBuf, ticks: &Receiver<LiveStats>, updates: &'a Sender<Update>) -> Result<()> {
        let Some((first, first_send_us)) = ticks.iter().find_map(|tick| Some((tick, tick.first_send_us?)))
        else {
            return Ok(());
        };
        let mut watcher = Self::start(folder, first_send_us, updates)?;
        watcher.add(first);
        for tick in ticks {
            watcher.add(tick);
            // Judging may take longer than a tick, and must not fall ever further behind.
            ticks.try_iter().for_each(|tick| watcher.add(tick));
            watcher.check()?;
        }
        Ok(())
    }

    fn start(folder: PathBuf, first_send_us: u64, updates: &'a Sender<Update>) -> Result<Self> {
        let position = JournalPosition::end_of(&folder);
        let stored = StoredRun::open(&folder)?.restricted_to(JournalPosition::MIN..position);
        let soak = LiveSoak::start(&stored.run, &stored.events, &stored, first_send_us)?;
        let start = LiveStats { at_us: first_send_us, ..LiveStats::default() };
        Ok(Self {
            folder,
            updates,
            planned_s: stored.run.plan.max_seconds.unwrap_or_default(),
            position,
            recorded_until_us: first_send_us,
            latest: start,
            not_before_us: 0,
            silence: SilenceWatch::new(stored.run.plan.has_pauses()),
            judged_silence_us: None,
            stall_threshold: None,
            window_start: (start, soak.windows_ended_by(first_send_us)),
            unshown: Vec::new(),
            soak,
        })
    }

    fn add(&mut self, tick: LiveStats) {
        if tick.follows_pause(self.latest) {
            self.not_before_us = tick.at_us + PAUSE_RECORDED_US;
        }
        self.latest = tick;
        self.silence.add(tick);
        let (start, number) = self.window_start;
        let ended = self.soak.windows_ended_by(tick.at_us);
        if ended > number {
            let chunks_per_s = (tick.chunks - start.chunks) as f64 / seconds(tick.at_us - start.at_us);
            self.unshown.extend((number..ended).map(|number| (number, chunks_per_s)));
            self.window_start = (tick, ended);
        }
    }

    fn check(&mut self) -> Result<()> {
        if self.latest.at_us < self.not_before_us {
            return Ok(());
        }
        let elapsed_s = self.soak.elapsed_s(self.latest.at_us);
        // In the drain one straggler may be all that is in flight.
        let silence = if elapsed_s < self.planned_s { self.silence.silence(elapsed_s) } else { None };
        let may_be_stall = silence.as_ref().is_some_and(|silence| silence.length_s >= MIN_STALL_S);
        let needs_threshold = may_be_stall && self.judged_silence_us != self.silence.silent_since_us;
        let mut incidents = Vec::new();
        if needs_threshold || !self.unshown.is_empty() {
            let SoakSoFar { point, alerts, stall_threshold } = self.judge()?;
            self.show_windows(&point);
            self.stall_threshold = stall_threshold;
            self.judged_silence_us = self.silence.silent_since_us;
            incidents = alerts;
        }
        let min_stall_s = match self.stall_threshold {
            Some(threshold) => threshold.with_longer_prompt(self.latest.longest_prompt_ratio).seconds(),
            None => MIN_STALL_BEFORE_ANSWER_S,
        };
        incidents.extend(silence.and_then(|silence| silence.incident(Some(min_stall_s))));
        for incident in incidents {
            self.send(Update::Incident { incident, elapsed_s });
        }
        Ok(())
    }

    fn judge(&mut self) -> Result<SoakSoFar> {
        let tick = self.latest;
        for _ in 0..MAX_RECORDER_POLLS {
            let end = JournalPosition::end_of(&self.folder);
            let stored = StoredRun::open(&self.folder)?.restricted_to(self.position..end);
            self.soak.add(&stored.events, &stored)?;
            self.position = end;
            if self.soak.ended_requests >= tick.ok + tick.failed {
                self.recorded_until_us = tick.oldest_send_us.unwrap_or(tick.at_us);
                break;
            }
            std::thread::sleep(RECORDER_POLL);
        }
        Ok(self.soak.judge(tick.at_us, self.recorded_until_us))
    }

    fn show_windows(&mut self, point: &PointSummary) {
        let misses = point.slo.as_ref().map(|slo| slo.measured_misses()).unwrap_or_default();
        for (number, chunks_per_s) in std::mem::take(&mut self.unshown) {
            let mut window: Window = point.windows[number].clone();
            // The replies in flight have no record yet, so the tokens are estimated from the chunks.
            window.rates.output_tokens_per_s = match point.tokens_per_chunk() {
                _ if point.workload.is_pooling() => None,
                Some(tokens_per_chunk) => Some(tokens_per_chunk * chunks_per_s),
                None if chunks_per_s == 0.0 => Some(0.0),
                None => None,
            };
            self.send(Update::Line(window_line(&window, self.planned_s, &misses)));
        }
    }

    fn send(&self, update: Update) {
        // The monitor outlives this thread.
        let _ = self.updates.send(update);
    }
}
