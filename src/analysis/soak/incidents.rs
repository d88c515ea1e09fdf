//! What fails a soak. Its verdict and its alerts both come from here.

use super::before_version_4;
use crate::analysis::over_time::{MIN_JUDGED_WINDOWS, OverTime};
use crate::analysis::slo::Doubts;
use crate::analysis::stats::ratio;
use crate::analysis::tally::Tally;
use crate::analysis::{
    Incident, IncidentKind, PointSummary, QueueTrend, SloTarget, Structured, Unserved, Window,
    target_with_value,
};
use crate::model::metric::Metric;
use crate::model::plan::Plan;

/// Fewer suspect replies, or a smaller share, may be the model's own doing.
const MIN_SUSPECT_REPLIES: f64 = 5.0;
const MAX_SUSPECT_SHARE: f64 = 0.05;
/// The rest of a running soak may have this many times the requests that its rate so far suggests.
const MAX_RATE_TO_COME: f64 = 1.1;
/// So large that only a target which allows no miss at all can be missed for good.
const UNKNOWN_SPEED_UP: f64 = 1e9;

/// A soak as far as it has run.
#[derive(Clone, Copy)]
pub(super) struct Evidence<'a> {
    pub plan: &'a Plan,
    pub point: &'a PointSummary,
    pub tally: &'a Tally,
    pub over_time: &'a OverTime,
}

/// How much of the soak is judged.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    /// More is to come, so only what the rest cannot make good counts.
    Running,
    Ended,
}

impl Evidence<'_> {
    /// In the order in which they began.
    pub fn incidents(self, stage: Stage) -> Vec<Incident> {
        let OverTime { outages, bursts, drift_incidents, is_drift_settled, .. } = self.over_time;
        let mut incidents: Vec<Incident> = outages.incidents.iter().chain(bursts).cloned().collect();
        if stage == Stage::Ended || *is_drift_settled {
            incidents.extend(drift_incidents.iter().cloned());
        }
        incidents.extend(self.overload(stage));
        incidents.extend(self.persistent_suspects(stage));
        for (index, missed) in self.missed_targets() {
            if self.is_miss_certain(index, stage) {
                incidents.push(self.slo_incident(index, missed, stage));
            }
        }
        incidents.sort_by(|a, b| a.began_s.unwrap_or(0.0).total_cmp(&b.began_s.unwrap_or(0.0)));
        incidents
    }

    /// Each with its index among all the targets.
    pub fn missed_targets(&self) -> impl Iterator<Item = (usize, &SloTarget)> {
        let targets = self.point.slo.iter().flat_map(|slo| &slo.targets);
        targets.enumerate().filter(|(_, target)| target.is_missed())
    }

    /// The most requests that are yet to come, over those so far.
    fn share_to_come(self, stage: Stage) -> f64 {
        if stage == Stage::Ended {
            return 0.0;
        }
        let planned_s = self.plan.max_seconds.unwrap_or_default();
        let by_time = (planned_s / self.tally.sending_s()).max(1.0) - 1.0;
        let speed_up = if self.point.load().is_open() { 1.0 } else { self.possible_speed_up() };
        MAX_RATE_TO_COME * (1.0 + speed_up * by_time) - 1.0
    }

    /// Slow requests lower a closed loop's rate, so the rest may go at that of the best window.
    fn possible_speed_up(self) -> f64 {
        let windows = &self.point.windows;
        if windows.len() < MIN_JUDGED_WINDOWS {
            return UNKNOWN_SPEED_UP;
        }
        let requests = self.point.requests;
        let offered = requests.ok + requests.failed + self.point.unserved.map_or(0, Unserved::total);
        let best_per_s = windows.iter().filter_map(|window| window.rates.requests_per_s).fold(0.0, f64::max);
        ratio(best_per_s * self.tally.sending_s(), offered as f64).unwrap_or(1.0).max(1.0)
    }

    fn overload(self, stage: Stage) -> Option<Incident> {
        let queue = self.over_time.queue.as_ref()?;
        let incident = queue.incident.as_ref()?;
        if stage == Stage::Running && !queue.was_long {
            return None;
        }
        // An outage explains the queue that it leaves, unless the server never catches up.
        let follows_outage = self.over_time.outages.incidents.iter().any(|outage| outage.overlaps(incident));
        let is_lasting = stage == Stage::Ended && queue.at_end.trend == QueueTrend::Growing;
        (!follows_outage || is_lasting).then(|| incident.clone())
    }

    /// Corrupt replies that are spread evenly make no burst. A target for `suspect` replaces this rule.
    fn persistent_suspects(self, stage: Stage) -> Option<Incident> {
        if self.plan.slos.iter().any(|slo| slo.metric == Metric::SuspectReplies) {
            return None;
        }
        let all = &self.point.windows;
        let mut windows: Vec<&Window> =
            self.over_time.steady.indices.iter().map(|&index| &all[index]).collect();
        // A soak whose replies are all empty has no steady window, and must still fail for them.
        if windows.is_empty() {
            windows = all.iter().collect();
        }
        // A target for `valid` says how many of those may be invalid.
        let judges_validity = self.plan.slos.iter().any(|slo| slo.metric == Metric::ValidShare);
        let suspects_in = |window: &Window| {
            let invalid = window.structured.filter(|_| judges_validity).map_or(0, Structured::broken);
            window.suspect.saturating_sub(invalid)
        };
        let suspect: f64 = windows.iter().map(|window| suspects_in(window) as f64).sum();
        let ok: f64 = windows.iter().map(|window| window.ok as f64).sum();
        let ok_by_the_end = ok * (1.0 + self.share_to_come(stage));
        if suspect < MIN_SUSPECT_REPLIES.max(MAX_SUSPECT_SHARE * ok_by_the_end) {
            return None;
        }
        let first = windows.iter().find(|window| suspects_in(window) > 0)?;
        let message = format!("{suspect} of {ok} replies were empty or looked corrupt.");
        Some(Incident {
            figure: Some(Metric::SuspectReplies.key()),
            ..Incident::new(IncidentKind::SuspectOutput, first.start_s, None, message)
        })
    }

    fn is_miss_certain(self, index: usize, stage: Stage) -> bool {
        let doubts = Doubts {
            share_to_come: self.share_to_come(stage),
            client_paused_s: self.over_time.outages.client_fault_s(),
            steady_windows: &self.over_time.steady.indices,
        };
        self.tally.version < 4 || self.tally.slos.is_miss_certain(index, self.point, self.tally, doubts)
    }

    fn slo_incident(self, index: usize, missed: &SloTarget, stage: Stage) -> Incident {
        let began_s = if self.tally.version >= 4 {
            self.tally.slos.first_miss_s(index, self.point)
        } else {
            before_version_4::first_miss_s(&self.point.windows, missed)
        };
        let target = target_with_value(missed);
        let message = match stage {
            Stage::Running => {
                format!("So far the soak has missed {target}, by more than the rest can make good.")
            }
            Stage::Ended => format!("The soak missed {target}."),
        };
        Incident {
            kind: IncidentKind::Slo.name().to_owned(),
            figure: Some(missed.target()),
            began_s,
            ended_s: None,
            message,
        }
    }
}
