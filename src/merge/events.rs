//! Merges the shards' events into those of one run.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::ShardRun;
use crate::base::clock::earliest;
use crate::base::text::listed;
use crate::model::plan::Plan;
use crate::model::record::{ClientStats, Event, StopReason};

/// What the shards' events say of one point. Times are on the merged clock.
#[derive(Default)]
struct MergedPoint {
    /// When the first shard started it.
    started_us: Option<u64>,
    shards_started: usize,
    /// When the first shard stopped sending, since from then on the load is not whole.
    sending_stopped_us: Option<u64>,
    /// One for each shard that ended it.
    ends: Vec<ShardPointEnd>,
    unsent: u64,
    /// Any shard's pause is one of the whole load.
    client_pauses: Vec<Event>,
    /// Those of the shard that lagged most.
    client_stats: Option<ClientStats>,
    similarities: Vec<Option<f64>>,
}

struct ShardPointEnd {
    at_us: u64,
    stop_reason: StopReason,
    records: Option<u64>,
}

/// There must be at least one shard.
pub(super) fn merged(shards: &[ShardRun<'_>], plan: &Plan, anchor: Timestamp) -> Vec<Event> {
    let mut points = BTreeMap::new();
    for shard in shards {
        for event in &shard.stored.events {
            add_event(&mut points, event, shard);
        }
    }
    let mut events = vec![Event::Anchor { utc: format!("{anchor:.6}") }];
    for point in &plan.points {
        if let Some(merged) = points.remove(point.id.as_str()) {
            let expected_shards = shards[0].shard.share_of(point).shards as usize;
            events.extend(merged.into_events(&point.id, expected_shards));
        }
    }
    events.push(run_ended(shards));
    events
}

fn run_ended(shards: &[ShardRun<'_>]) -> Event {
    let mut reasons = Vec::new();
    for index in 0..shards[0].shard.count {
        if !shards.iter().any(|shard| shard.shard.index == index) {
            reasons.push(format!("shard {index} is missing"));
        }
    }
    let mut end_us = 0;
    for shard in shards {
        let mut why_unfinished = Some("its process was killed, or still runs");
        for event in &shard.stored.events {
            if let Event::RunEnded { at_us, cut_short } = event {
                end_us = end_us.max(shard.on_merged_clock(*at_us));
                why_unfinished = cut_short.as_deref();
            }
        }
        if let Some(why) = why_unfinished {
            reasons.push(format!("shard {} did not finish ({why})", shard.shard.index));
        }
    }
    Event::RunEnded { at_us: end_us, cut_short: listed(reasons.into_iter()) }
}

fn add_event<'a>(points: &mut BTreeMap<&'a str, MergedPoint>, event: &'a Event, shard: &ShardRun<'_>) {
    match event {
        Event::PointStarted { point, at_us, .. } => {
            let merged = points.entry(point).or_default();
            merged.started_us = earliest(merged.started_us, Some(shard.on_merged_clock(*at_us)));
            merged.shards_started += 1;
        }
        Event::SendingStopped { point, at_us, .. } => {
            let merged = points.entry(point).or_default();
            merged.sending_stopped_us =
                earliest(merged.sending_stopped_us, Some(shard.on_merged_clock(*at_us)));
        }
        Event::Backlog { point, unsent, .. } => {
            let merged = points.entry(point).or_default();
            merged.unsent = merged.unsent.saturating_add(*unsent);
        }
        Event::ClientPaused { point, attempt, from_us, to_us } => {
            points.entry(point).or_default().client_pauses.push(Event::ClientPaused {
                point: point.clone(),
                attempt: *attempt,
                from_us: shard.on_merged_clock(*from_us),
                to_us: shard.on_merged_clock(*to_us),
            });
        }
        Event::ClientStats { point, stats, .. } => {
            let merged = points.entry(point).or_default();
            if merged.client_stats.as_ref().is_none_or(|worst| stats.lag_mean_us >= worst.lag_mean_us) {
                merged.client_stats = Some(stats.clone());
            }
        }
        Event::EmbeddedAlone { point, similarities, .. } => {
            points.entry(point).or_default().similarities.extend(similarities);
        }
        Event::PointEnded { point, at_us, stop_reason, records, .. } => {
            points.entry(point).or_default().ends.push(ShardPointEnd {
                at_us: shard.on_merged_clock(*at_us),
                stop_reason: *stop_reason,
                records: *records,
            });
        }
        Event::Anchor { .. }
        | Event::Resumed(_)
        | Event::DatasetHashed { .. }
        | Event::Probe { .. }
        | Event::Signal { .. }
        | Event::RunEnded { .. }
        | Event::Unknown => {}
    }
}

impl MergedPoint {
    fn into_events(self, id: &str, expected_shards: usize) -> Vec<Event> {
        let point = || id.to_owned();
        // A sharded run cannot be resumed.
        let attempt = 1;
        let ended = Event::PointEnded {
            point: point(),
            attempt,
            at_us: self.ends.iter().map(|end| end.at_us).max().or(self.started_us).unwrap_or(0),
            stop_reason: self.stop_reason(expected_shards),
            records: self.record_count(),
        };
        let mut events = Vec::new();
        if let Some(at_us) = self.started_us {
            events.push(Event::PointStarted { point: point(), attempt, at_us });
        }
        events.extend(self.client_pauses);
        if let Some(at_us) = self.sending_stopped_us {
            events.push(Event::SendingStopped { point: point(), attempt, round: 1, at_us });
        }
        if self.unsent > 0 {
            events.push(Event::Backlog { point: point(), attempt, unsent: self.unsent });
        }
        if let Some(stats) = self.client_stats {
            events.push(Event::ClientStats { point: point(), attempt, stats });
        }
        if !self.similarities.is_empty() {
            events.push(Event::EmbeddedAlone { point: point(), attempt, similarities: self.similarities });
        }
        events.push(ended);
        events
    }

    /// The worst of the shards' reasons: an incomplete point is worse than a capped one, and that is worse
    /// than one that sent all its prompts.
    fn stop_reason(&self, expected_shards: usize) -> StopReason {
        if self.ends.len() < expected_shards {
            return StopReason::MissingShard;
        }
        let severity = |reason: &StopReason| (!reason.is_complete(), *reason != StopReason::NumPrompts);
        self.ends.iter().map(|end| end.stop_reason).max_by_key(severity).unwrap_or(StopReason::MissingShard)
    }

    /// Known only if every shard that started the point also ended it with a count.
    fn record_count(&self) -> Option<u64> {
        if self.ends.len() != self.shards_started {
            return None;
        }
        self.ends.iter().try_fold(0_u64, |sum, end| sum.checked_add(end.records?))
    }
}
