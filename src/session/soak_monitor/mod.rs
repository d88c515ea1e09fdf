//! Follows a soak as it runs: a line for each window, and an alert when an incident starts.

mod alerted;
mod silence_watch;
mod watcher;

use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::JoinHandle;

use self::alerted::Alerted;
use self::watcher::{Update, Watcher};
use super::RunOutcome;
use super::alert_hook::AlertHook;
use crate::analysis::{Incident, PointSummary, Summary};
use crate::base::error::Result;
use crate::base::notes::Notes;
use crate::base::runtime;
use crate::driver::progress::{LiveStats, Observer};
use crate::model::plan::Point;

pub(super) struct SoakMonitor<'a> {
    observer: &'a mut dyn Observer,
    hook: AlertHook,
    alerted: Alerted,
    /// Those that were raised while the soak ran.
    live_alerts: Vec<Incident>,
    /// Absent once the point has ended.
    watcher: Option<WatcherThread>,
    updates: Receiver<Update>,
}

/// Judging a long soak takes seconds, so it has a thread of low priority, which does not disturb the load.
struct WatcherThread {
    ticks: Sender<LiveStats>,
    thread: JoinHandle<()>,
}

impl<'a> SoakMonitor<'a> {
    /// `so_far` is the soak up to where it is resumed.
    pub fn start(
        so_far: Option<&Summary>,
        folder: PathBuf,
        hook: AlertHook,
        observer: &'a mut dyn Observer,
    ) -> Result<Self> {
        let mut alerted = Alerted::default();
        if let Some(earlier) = so_far.and_then(|summary| summary.soak.as_ref()) {
            for incident in &earlier.troubles {
                alerted.insert(incident, earlier.elapsed_s);
            }
        }
        let (ticks, new_ticks) = mpsc::channel();
        let (new_updates, updates) = mpsc::channel();
        let thread = runtime::background_thread("soak-watcher", move || {
            if let Err(error) = Watcher::follow(folder, &new_ticks, &new_updates) {
                let line = format!("No more lines or alerts will come until the soak has ended: {error}");
                let _ = new_updates.send(Update::Line(line));
            }
        })?;
        let watcher = Some(WatcherThread { ticks, thread });
        Ok(Self { observer, hook, alerted, live_alerts: Vec::new(), watcher, updates })
    }

    /// Alerts on the incidents that only the final analysis found, and waits for the alert commands.
    pub fn finish(mut self, outcome: &RunOutcome) {
        self.hook.set_run_path(&outcome.path);
        if let Some(soak) = &outcome.summary.soak {
            for alert in &self.live_alerts {
                if !soak.troubles.iter().any(|incident| incident.bears_out(alert)) {
                    let subject = alert.figure.as_ref().unwrap_or(&alert.kind);
                    self.observer.note(&format!(
                        "The alert on {subject} is withdrawn: the whole soak does not bear it out."
                    ));
                }
            }
            for incident in &soak.troubles {
                if self.alerted.insert(incident, soak.elapsed_s) {
                    self.hook.raise(incident, self.observer);
                }
            }
        }
        self.hook.wait(self.observer);
    }

    fn show_updates(&mut self) {
        for update in self.updates.try_iter() {
            match update {
                Update::Line(line) => self.observer.note(&line),
                Update::Incident { incident, elapsed_s } => {
                    if self.alerted.insert(&incident, elapsed_s) {
                        self.hook.raise(&incident, self.observer);
                        self.live_alerts.push(incident);
                    }
                }
            }
        }
    }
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
        if let Some(watcher) = &self.watcher
            && !live.warming_up
        {
            // A watcher that has stopped has said why.
            let _ = watcher.ticks.send(live);
        }
        self.show_updates();
    }

    fn point_ended(&mut self, metrics: Option<&PointSummary>) {
        if let Some(WatcherThread { ticks, thread }) = self.watcher.take() {
            drop(ticks);
            if thread.join().is_err() {
                self.observer
                    .note("The soak's live view crashed; please report this. The verdict does not need it.");
            }
        }
        self.show_updates();
        self.observer.point_ended(metrics);
    }
}
