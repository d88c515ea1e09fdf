//! Joins the shards' records, on one clock, into the folder of an ordinary run. No figure is carried over.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use jiff::Timestamp;

use crate::analysis::Journals;
use crate::analysis::{setup, with_later_facts};
use crate::archive::{self, RunFolder, Stored};
use crate::digest;
use crate::error::{Error, Result};
use crate::plan::{Plan, Point, Shard, Sharding};
use crate::record::{Event, MergedShard, Record, RunInfo, Sample, StopReason};
use crate::text::listed;

struct Part<'a> {
    stored: &'a Stored,
    run: RunInfo,
    shard: Shard,
    anchor: Timestamp,
    /// From the earliest shard's anchor to its own.
    offset_us: u64,
}

pub(crate) fn merge(shards: &[Stored], label: Option<&str>, out: &Path) -> Result<RunFolder> {
    let mut parts = shards.iter().map(Part::of).collect::<Result<Vec<_>>>()?;
    parts.sort_by_key(|part| part.shard.index);
    let first = parts.first().ok_or_else(|| Error::Input("name the shards' archives".to_owned()))?;
    parts.windows(2).try_for_each(|pair| check_apart(&pair[0], &pair[1]))?;
    parts.iter().try_for_each(|part| check_same_plan(first, part))?;
    let (mut run, anchor) =
        (first.run.clone(), parts.iter().map(|part| part.anchor).min().unwrap_or_default());
    parts.iter_mut().for_each(|part| part.offset_us = part.anchor.duration_since(anchor).as_micros() as u64);
    run.started = format!("{anchor:.0}");
    run.label = label.map_or(run.label, str::to_owned);
    run.shards = parts.iter().map(Part::described).collect();

    let folder = RunFolder::create(out, &run)?;
    let filled = write_records(&parts, &run.plan, &folder).and_then(|()| {
        let mut journal = folder.journal(archive::EVENTS)?;
        events(&parts, &run.plan, anchor).iter().try_for_each(|event| journal.append(event))?;
        journal.sync()
    });
    // The shards still hold all of it.
    filled.inspect_err(|_| drop(std::fs::remove_dir_all(&folder.path))).map(|()| folder)
}

impl<'a> Part<'a> {
    fn of(stored: &'a Stored) -> Result<Self> {
        let (mut run, path) =
            (with_later_facts(&stored.run, &stored.events), stored.container.path.display());
        let Some(Sharding { shard, whole_points }) = run.plan.shard.take() else {
            return Err(Error::Input(format!(
                "{path} was not run with --shard. To show separate runs together, use `bench-serving report`"
            )));
        };
        run.plan.points = whole_points;
        run.check_stored().map_err(|why| stored.container.damaged(why))?;
        let anchor = stored.events.iter().find_map(|event| match event {
            Event::Anchor { utc } => utc.parse().ok(),
            _ => None,
        });
        let anchor = anchor
            .or(run.started.parse().ok())
            .ok_or_else(|| stored.container.damaged("it has no start time"))?;
        Ok(Self { stored, run, shard, anchor, offset_us: 0 })
    }

    fn shifted(&self, at_us: u64) -> u64 {
        at_us.saturating_add(self.offset_us)
    }

    fn described(&self) -> MergedShard {
        let started = |event: &Event| match event {
            Event::PointStarted { point, at_us, .. } => Some((point.clone(), self.shifted(*at_us))),
            _ => None,
        };
        let container = &self.stored.container;
        MergedShard {
            shard: self.shard,
            host: self.run.host.name.clone(),
            sha256: digest::of_file(&container.path).filter(|_| !container.is_folder()),
            started_us: self.stored.events.iter().filter_map(started).collect(),
        }
    }
}

fn check_apart(a: &Part<'_>, b: &Part<'_>) -> Result<()> {
    if a.shard.index != b.shard.index {
        return Ok(());
    }
    let [first, second] = [a, b].map(|part| part.stored.container.path.display());
    Err(Error::Input(format!(
        "{first} and {second} are both shard {}: name the archives of one run",
        a.shard.index
    )))
}

fn check_same_plan(first: &Part<'_>, other: &Part<'_>) -> Result<()> {
    let mut differences = setup::differences(&first.run, &other.run);
    differences.retain(|one| one.aspect == setup::Aspect::Work || one.what == "model");
    let [a, b] = [first, other].map(|part| part.run.plan.common_to_shards());
    let of_plan =
        a.iter().chain(&b).filter(|(key, _)| a.get(*key) != b.get(*key)).map(|(key, _)| key.clone());
    let of_plan: std::collections::BTreeSet<String> = of_plan.collect();
    let all = differences.iter().map(ToString::to_string).chain(of_plan);
    let counts = (first.shard.count != other.shard.count).then(|| "the number of shards".to_owned());
    let [a, b] = [first, other].map(|part| part.stored.container.path.display());
    listed(counts.into_iter().chain(all)).map_or(Ok(()), |all| {
        Err(Error::Input(format!(
            "{a} and {b} are shards of different plans: they differ in {all}. Name the archives of one run"
        )))
    })
}

fn write_records(parts: &[Part<'_>], plan: &Plan, folder: &RunFolder) -> Result<()> {
    let (mut requests, mut telemetry) =
        (folder.journal(archive::REQUESTS)?, folder.journal(archive::TELEMETRY)?);
    let points: HashMap<&str, &Point> = plan.points.iter().map(|point| (point.id.as_str(), point)).collect();
    for part in parts {
        // A journal keeps its first error, and `sync` gives it.
        part.stored.each_record(&mut |record| {
            let share = points.get(record.point.as_str()).map(|point| part.shard.share_of(point));
            let worker = share.map_or(record.worker, |share| share.in_whole(record.worker.into()) as u32);
            let _ = requests.append(&Record { worker, ..record.later_by(part.offset_us) });
        })?;
        part.stored.each_sample(&mut |sample| {
            drop(telemetry.append(&Sample { at_us: part.shifted(sample.at_us), ..sample }))
        })?;
    }
    requests.sync().and(telemetry.sync())
}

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
    vitals: Option<crate::record::ClientVitals>,
}

fn events(parts: &[Part<'_>], plan: &Plan, anchor: Timestamp) -> Vec<Event> {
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
        courses.remove(point.id.as_str()).map_or(Vec::new(), |course| course.events(&point.id, expected))
    };
    let of_points: Vec<Event> = plan.points.iter().flat_map(of_point).collect();
    let ended = Event::RunEnded { at_us: end_us, cut_short: listed(reasons.into_iter()) };
    [vec![Event::Anchor { utc: format!("{anchor:.6}") }], of_points, vec![ended]].concat()
}

fn note<'a>(courses: &mut BTreeMap<&'a str, Course>, event: &'a Event, part: &Part<'_>) {
    let earlier = |known: Option<u64>, at_us: &u64| crate::clock::earliest(known, Some(part.shifted(*at_us)));
    match event {
        Event::PointStarted { point, at_us, .. } => {
            let course = courses.entry(point).or_default();
            (course.started_us, course.shards_started) =
                (earlier(course.started_us, at_us), course.shards_started + 1);
        }
        Event::SendingStopped { point, at_us, .. } => {
            let course = courses.entry(point).or_default();
            course.sending_stopped_us = earlier(course.sending_stopped_us, at_us);
        }
        Event::Backlog { point, unsent, .. } => {
            let course = courses.entry(point).or_default();
            course.unsent = course.unsent.saturating_add(*unsent);
        }
        Event::ClientVitals { point, vitals, .. } => {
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
            self.vitals.map(|vitals| Event::ClientVitals { point: point(), attempt, vitals }),
            Some(ended),
        ]
        .into_iter()
        .flatten()
        .collect()
    }
}
