//! Joins the shards' records, on one clock, into the folder of an ordinary run. No figure is carried over.

mod events;

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use jiff::Timestamp;

use crate::analysis::{Journals, apply_events, setup};
use crate::archive::{self, RunFolder, StoredRun};
use crate::base::digest;
use crate::base::error::{Error, Result};
use crate::base::text::listed;
use crate::model::plan::{Plan, Point, Shard, Sharding};
use crate::model::record::{Event, MergedShard, Record, RunInfo, Sample};

pub(super) struct Part<'a> {
    pub stored: &'a StoredRun,
    run: RunInfo,
    pub shard: Shard,
    in_step: bool,
    anchor: Timestamp,
    /// From the earliest shard's anchor to its own.
    offset_us: u64,
}

pub(crate) fn merge(shards: &[StoredRun], label: Option<&str>, out: &Path) -> Result<RunFolder> {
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
        events::joined(&parts, &run.plan, anchor).iter().try_for_each(|event| journal.append(event))?;
        journal.sync()
    });
    // The shards still hold all of it.
    filled.inspect_err(|_| drop(std::fs::remove_dir_all(&folder.path))).map(|()| folder)
}

impl<'a> Part<'a> {
    fn of(stored: &'a StoredRun) -> Result<Self> {
        let (mut run, path) = (apply_events(&stored.run, &stored.events), stored.container.path.display());
        let Some(Sharding { shard, synchronised: in_step, whole_points }) = run.plan.shard.take() else {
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
        Ok(Self { stored, run, shard, in_step, anchor, offset_us: 0 })
    }

    pub fn shifted(&self, at_us: u64) -> u64 {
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
    let [path, other_path] = [first, other].map(|part| part.stored.container.path.display());
    let mut differences = setup::differences(&first.run, &other.run);
    differences.retain(|one| one.aspect == setup::Aspect::Work || one.what == "model");
    let [a, b] = [first, other].map(|part| part.run.plan.common_to_shards());
    let of_plan =
        a.iter().chain(&b).filter(|(key, _)| a.get(*key) != b.get(*key)).map(|(key, _)| key.clone());
    let of_plan: BTreeSet<String> = of_plan.collect();
    let all = differences.iter().map(ToString::to_string).chain(of_plan);
    let counts = (first.shard.count != other.shard.count).then(|| "the number of shards".to_owned());
    let what = match listed(counts.into_iter().chain(all)) {
        Some(all) => format!("different plans: they differ in {all}"),
        None if first.in_step && other.in_step && first.run.plan.nonce != other.run.plan.nonce => {
            "two runs, with another --sync or --start-at each".to_owned()
        }
        None => return Ok(()),
    };
    Err(Error::Input(format!("{path} and {other_path} are shards of {what}. Name the archives of one run")))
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
