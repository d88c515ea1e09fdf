//! Keeps the shards of one run in step, without a coordinator: through a shared folder, or by the wall clock.

mod folder;
mod schedule;

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;

use self::folder::SyncFolder;
use self::schedule::BarrierSchedule;
use crate::base::digest;
use crate::base::error::Result;
use crate::base::notes::Notes;
use crate::model::plan::{Plan, Point, Shard};

const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// The length of a nonce that is derived from `--start-at`.
const NONCE_DIGITS: usize = 16;

/// Where the shards of a point wait for each other, so that no shard's warm-up falls into another's
/// measurement, or into the server's counters for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Barrier {
    /// Before the warm-up. The previous point's counters have been read.
    Begin,
    /// After the warm-up.
    Warm,
    /// Before the measurement. This point's counters have been read, and the connections are open.
    Ready,
    /// After the measurement.
    Done,
}

#[derive(Clone)]
pub(crate) struct ShardOptions {
    pub shard: Shard,
    pub sync_folder: Option<PathBuf>,
    /// How long another shard's heartbeat may be missing from that folder.
    pub wait_s: Option<f64>,
    pub start_at: Option<Timestamp>,
    /// Whether the plan's nonce is from `--nonce`, and so must not be replaced by the shared one.
    pub nonce_given: bool,
}

pub(crate) enum ShardSync {
    /// This process waits for no other.
    None,
    /// `--sync`
    Folder(SyncFolder),
    /// `--start-at`
    Schedule(BarrierSchedule),
}

impl ShardSync {
    /// Also gives the plan the nonce that all shards share, so that they draw on the same prompts.
    pub fn join(options: &ShardOptions, plan: &mut Plan, notes: &mut dyn Notes) -> Result<Self> {
        let shard = options.shard;
        let (sync, shared_nonce) = if let Some(path) = &options.sync_folder {
            let folder = SyncFolder::join(path, shard, plan, options.wait_s)?;
            let nonce = folder.agree_on_nonce(&plan.nonce)?;
            (Self::Folder(folder), nonce)
        } else if let Some(start) = options.start_at {
            let nonce = digest::of_bytes(start.to_string())[..NONCE_DIGITS].to_owned();
            (Self::Schedule(BarrierSchedule::new(start, shard, plan)?), nonce)
        } else {
            if shard.count > 1 {
                notes.note("Without --sync or --start-at, this shard does not wait for the others.");
            }
            return Ok(Self::None);
        };
        if !options.nonce_given {
            plan.nonce = shared_nonce;
        }
        Ok(sync)
    }

    /// For points that got other ids after the shards had joined.
    pub fn rename_points(&mut self, before: &[Point], after: &[Point]) {
        match self {
            Self::None => {}
            Self::Folder(folder) => folder.rename_points(before, after),
            Self::Schedule(schedule) => schedule.rename_points(before, after),
        }
    }

    pub fn is_synchronised(&self) -> bool {
        match self {
            Self::Folder(_) | Self::Schedule(_) => true,
            Self::None => false,
        }
    }

    /// Before any load: waits until all shards are set up, and checks that they have the same `workload_hash`.
    pub fn rendezvous(
        &self,
        workload_hash: &str,
        must_stop: &dyn Fn() -> bool,
        notes: &mut dyn Notes,
    ) -> Result<()> {
        match self {
            Self::Folder(folder) => folder.rendezvous(workload_hash, must_stop, notes),
            // Without a folder, the shards cannot see each other.
            Self::None | Self::Schedule(_) => Ok(()),
        }
    }

    /// Waits at a barrier of a point, or until `must_stop`. An error says which shard is missing.
    pub fn wait_at_barrier(
        &self,
        point: &Point,
        barrier: Barrier,
        must_stop: &dyn Fn() -> bool,
        notes: &mut dyn Notes,
    ) -> Result<(), String> {
        let release_time = match self {
            Self::None => None,
            Self::Folder(folder) => folder.wait_at(point, barrier, must_stop, notes)?,
            Self::Schedule(schedule) => schedule.release_time(point, barrier, notes),
        };
        if let Some(time) = release_time {
            sleep_until(time, must_stop);
        }
        Ok(())
    }
}

fn sleep_until(time: Timestamp, must_stop: &dyn Fn() -> bool) {
    // The conversion fails once the time has passed.
    while let Ok(left) = Duration::try_from(time.duration_since(Timestamp::now()))
        && !must_stop()
    {
        std::thread::sleep(left.min(POLL_INTERVAL));
    }
}

fn rename_keys<T>(by_id: &mut HashMap<String, T>, before: &[Point], after: &[Point]) {
    let renamed =
        before.iter().zip(after).filter_map(|(old, new)| Some((new.id.clone(), by_id.remove(&old.id)?)));
    *by_id = renamed.collect();
}
