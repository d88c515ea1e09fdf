//! Makes one run's events of its shards' events.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::Part;
use crate::base::clock::earliest;
use crate::base::text::listed;
use crate::model::plan::{Plan, Point};
use crate::model::record::{ClientStats, Event, StopReason};

/// What the shards' events say of one point.
#[derive(Default)]
struct Course {
    started_us: Option<u64>,
    /// The load is no longer whole once the first shard stops sending.
    sending_stopped_us: Option<u64>,
    ended: Vec<(u64, StopReason, Option<u64>)>,
    shards_started: usize,
    unsent: u64,
    /// Of the shard that lagged most.
    vitals: Option<ClientStats>,
}

pub(super) fn joined(parts: &[Part<'_>], plan: &Plan, anchor: Timestamp) -> Vec<Event> {
    let (mut courses, mut end_us) = (BTreeMap::<&str, Course>::new(), 0);
    let mut reasons: Vec<String> = Vec::new();
    let missing =
        (0..parts[0].shard.count).filter(|&index| parts.iter().all(|part| part.shard.index != index));
    reasons.extend(missing.map(|index| format!("shard {index} is missing")));
    for part in parts {
        let mut ending = Some("its process was killed, or still runs");
        for event in &part.stored.events {
            match event {
                Event::RunEnded { at_us, cut_short } => {
                    (end_us, ending) = (end_us.max(part.shifted(*at_us)), cut_short.as_deref())
                }
                _ => note(&mut courses, event, part),
            }
        }
        reasons.extend(ending.map(|why| format!("shard {} did not finish ({why})", part.shard.index)));
    }
    let of_point = |point: &Point| {
        let expected = parts[0].shard.share_of(point).shards as usize;
        courses
            .remove(point.id.as_str())
            .map_or(Vec::new(), |next_point| next_point.events(&point.id, expected))
    };
    let of_points: Vec<Event> = plan.points.iter().flat_map(of_point).collect();
    let ended = Event::RunEnded { at_us: end_us, cut_short: listed(reasons.into_iter()) };
    [vec![Event::Anchor { utc: format!("{anchor:.6}") }], of_points, vec![ended]].concat()
}

fn note<'a>(courses: &mut BTreeMap<&'a str, Course>, event: &'a Event, part: &Part<'_>) {
    let earlier = |known: Option<u64>, at_us: &u64| earliest(known, Some(part.shifted(*at_us)));
    match event {
        Event::PointStarted { point, at_us, .. } => {
            let next_point = courses.entry(point).or_default();
            (next_point.started_us, next_point.shards_started) =
                (earlier(next_point.started_us, at_us), next_point.shards_started + 1);
        }
        Event::SendingStopped { point, at_us, .. } => {
            let next_point = courses.entry(point).or_default();
            next_point.sending_stopped_us = earlier(next_point.sending_stopped_us, at_us);
        }
        Event::Backlog { point, unsent, .. } => {
            let next_point = courses.entry(point).or_default();
            next_point.unsent = next_point.unsent.saturating_add(*unsent);
        }
        Event::ClientStats { point, vitals, .. } => {
            let known = &mut courses.entry(point).or_default().vitals;
            *known = known.take().into_iter().chain([vitals.clone()]).max_by_key(|vitals| vitals.lag_mean_us);
        }
        Event::PointEnded { point, at_us, stop_reason, records, .. } => {
            courses.entry(point).or_default().ended.push((part.shifted(*at_us), *stop_reason, *records));
        }
        _ => {}
    }
}

impl Course {
    fn events(self, id: &str, expected_shards: usize) -> Vec<Event> {
        let (point, attempt) = (|| id.to_owned(), 1);
        let gravity = |reason: &StopReason| (!reason.is_complete(), *reason != StopReason::NumPrompts);
        let gravest = self.ended.iter().map(|(_, reason, _)| *reason).max_by_key(gravity);
        let ended = Event::PointEnded {
            point: point(),
            attempt,
            at_us: self.ended.iter().map(|(at_us, ..)| *at_us).max().or(self.started_us).unwrap_or(0),
            stop_reason: gravest
                .filter(|_| self.ended.len() >= expected_shards)
                .unwrap_or(StopReason::MissingShard),
            records: self
                .ended
                .iter()
                .try_fold(0_u64, |sum, (.., records)| sum.checked_add((*records)?))
                .filter(|_| self.ended.len() == self.shards_started),
        };
        [
            self.started_us.map(|at_us| Event::PointStarted { point: point(), attempt, at_us }),
            self.sending_stopped_us.map(|at_us| Event::SendingStopped {
                point: point(),
                attempt,
                round: 1,
                at_us,
            }),
            (self.unsent > 0).then(|| Event::Backlog { point: point(), attempt, unsent: self.unsent }),
            self.vitals.map(|vitals| Event::ClientStats { point: point(), attempt, vitals }),
            Some(ended),
        ]
        .into_iter()
        .flatten()
        .collect()
    }
}
