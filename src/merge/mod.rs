//! Joins the shards' records, on one clock, into the folder of an ordinary run. No metric is carried over.

mod events;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;

use jiff::Timestamp;

use crate::analysis::setup::{self, Aspect};
use crate::analysis::{Journals, apply_events};
use crate::archive::{self, RunFolder, StoredRun};
use crate::base::digest;
use crate::base::error::{Error, Result};
use crate::base::text::listed;
use crate::model::flag_policy::SetupFact;
use crate::model::plan::{Plan, Point, Shard, Sharding};
use crate::model::record::{Event, MergedShard, Record, RunInfo, Sample};

/// The stored run of one shard.
struct ShardRun<'a> {
    stored: &'a StoredRun,
    /// With the points of the whole run, not this shard's share of them.
    run: RunInfo,
    shard: Shard,
    /// Whether it ran with `--sync` or `--start-at`.
    synchronised: bool,
    /// The wall time at which its own clock read zero.
    anchor: Timestamp,
    /// From the earliest shard's anchor to its own.
    offset_us: u64,
}

pub(crate) fn merge(stored: &[StoredRun], label: Option<&str>, out: &Path) -> Result<RunFolder> {
    let mut shards = stored.iter().map(ShardRun::of).collect::<Result<Vec<_>>>()?;
    shards.sort_by_key(|shard| shard.shard.index);
    check_one_run(&shards)?;

    let anchor = shards.iter().map(|shard| shard.anchor).min().unwrap_or_default();
    for shard in &mut shards {
        shard.offset_us = shard.anchor.duration_since(anchor).as_micros() as u64;
    }
    let mut run = shards[0].run.clone();
    run.started = format!("{anchor:.0}");
    run.shards = shards.iter().map(ShardRun::describe).collect();
    if let Some(label) = label {
        run.label = label.to_owned();
    }

    let folder = RunFolder::create(out, &run)?;
    if let Err(error) = write_journals(&shards, &run.plan, anchor, &folder) {
        // Nothing is lost, since the shards still hold all of it.
        let _ = std::fs::remove_dir_all(&folder.path);
        return Err(error);
    }
    Ok(folder)
}

impl<'a> ShardRun<'a> {
    fn of(stored: &'a StoredRun) -> Result<Self> {
        let mut run = apply_events(&stored.run, &stored.events);
        let Some(Sharding { shard, synchronised, whole_points }) = run.plan.shard.take() else {
            return Err(Error::Input(format!(
                "{} was not run with --shard. To show separate runs together, use `bench-serving report`",
                stored.container.path.display()
            )));
        };
        run.plan.points = whole_points;
        run.check_stored().map_err(|why| stored.container.damaged(why))?;
        let exact_anchor = stored.events.iter().find_map(|event| match event {
            Event::Anchor { utc } => utc.parse().ok(),
            _ => None,
        });
        let Some(anchor) = exact_anchor.or(run.started.parse().ok()) else {
            return Err(stored.container.damaged("it has no start time"));
        };
        Ok(Self { stored, run, shard, synchronised, anchor, offset_us: 0 })
    }

    fn path(&self) -> std::path::Display<'_> {
        self.stored.container.path.display()
    }

    fn on_merged_clock(&self, at_us: u64) -> u64 {
        at_us.saturating_add(self.offset_us)
    }

    fn describe(&self) -> MergedShard {
        let mut started_us = BTreeMap::new();
        for event in &self.stored.events {
            if let Event::PointStarted { point, at_us, .. } = event {
                started_us.insert(point.clone(), self.on_merged_clock(*at_us));
            }
        }
        let container = &self.stored.container;
        let sha256 = if container.is_folder() { None } else { digest::of_file(&container.path) };
        MergedShard { shard: self.shard, host: self.run.host.name.clone(), sha256, started_us }
    }
}

/// The shards must be sorted by their index.
fn check_one_run(shards: &[ShardRun<'_>]) -> Result<()> {
    let Some(first) = shards.first() else {
        return Err(Error::Input("name the shards' archives".to_owned()));
    };
    for (a, b) in shards.iter().zip(&shards[1..]) {
        if a.shard.index == b.shard.index {
            return Err(Error::Input(format!(
                "{} and {} are both shard {}: name the archives of one run",
                a.path(),
                b.path(),
                a.shard.index
            )));
        }
    }
    for other in shards {
        check_same_run(first, other)?;
    }
    Ok(())
}

fn check_same_run(a: &ShardRun<'_>, b: &ShardRun<'_>) -> Result<()> {
    let what = if let Some(differences) = listed(plan_differences(a, b).into_iter()) {
        format!("different plans: they differ in {differences}")
    } else if a.synchronised && b.synchronised && a.run.plan.nonce != b.run.plan.nonce {
        "two runs, with another --sync or --start-at each".to_owned()
    } else {
        return Ok(());
    };
    let message = format!("{} and {} are shards of {what}. Name the archives of one run", a.path(), b.path());
    Err(Error::Input(message))
}

/// Names whatever makes the work of two shards differ.
fn plan_differences(a: &ShardRun<'_>, b: &ShardRun<'_>) -> Vec<String> {
    let mut found = Vec::new();
    if a.shard.count != b.shard.count {
        found.push("the number of shards".to_owned());
    }
    for difference in setup::differences(&a.run, &b.run) {
        if difference.aspect == Aspect::Work || difference.fact == Some(SetupFact::Model) {
            found.push(difference.to_string());
        }
    }
    let [plan_a, plan_b] = [a, b].map(|shard| shard.run.plan.common_to_shards());
    let keys: BTreeSet<&String> = plan_a.keys().chain(plan_b.keys()).collect();
    found.extend(keys.into_iter().filter(|&key| plan_a.get(key) != plan_b.get(key)).cloned());
    found
}

fn write_journals(shards: &[ShardRun<'_>], plan: &Plan, anchor: Timestamp, folder: &RunFolder) -> Result<()> {
    write_records_and_samples(shards, plan, folder)?;
    let mut journal = folder.journal(archive::EVENTS)?;
    for event in events::merged(shards, plan, anchor) {
        journal.append(&event)?;
    }
    journal.sync()
}

fn write_records_and_samples(shards: &[ShardRun<'_>], plan: &Plan, folder: &RunFolder) -> Result<()> {
    let mut requests = folder.journal(archive::REQUESTS)?;
    let mut telemetry = folder.journal(archive::TELEMETRY)?;
    let points: HashMap<&str, &Point> = plan.points.iter().map(|point| (point.id.as_str(), point)).collect();
    // An error in `append` is not lost: a journal keeps its first error, and `sync` gives it.
    for shard in shards {
        shard.stored.each_record(&mut |record| {
            let worker = match points.get(record.point.as_str()) {
                Some(point) => shard.shard.share_of(point).in_whole(record.worker.into()) as u32,
                None => record.worker,
            };
            let _ = requests.append(&Record { worker, ..record.later_by(shard.offset_us) });
        })?;
        shard.stored.each_sample(&mut |sample| {
            let _ = telemetry.append(&Sample { at_us: shard.on_merged_clock(sample.at_us), ..sample });
        })?;
    }
    requests.sync()?;
    telemetry.sync()
}
