//! Several processes as one run: keeping them in step, and joining their archives. There is no coordinator.

mod folder;
mod timetable;

use std::time::Duration;

use self::folder::Folder;
use self::timetable::Timetable;
use crate::base::digest;
use crate::base::error::Result;
use crate::base::notes::Notes;
use crate::model::plan::{Plan, Point, Shard};

const LOOK_EVERY: Duration = Duration::from_millis(20);

/// Where the shards of a point wait for each other, so that no warm-up lies in another's measurement or counters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Barrier {
    /// The last point's counters have been read.
    Begin,
    Warm,
    /// This point's counters have been read, and the connections are open.
    Ready,
    Done,
}

#[derive(Clone)]
pub(crate) struct ShardOptions {
    pub shard: Shard,
    pub sync_folder: Option<std::path::PathBuf>,
    /// How long a shard may give no sign of life in that folder.
    pub wait_s: Option<f64>,
    pub start_at: Option<jiff::Timestamp>,
    /// Whether the plan's nonce is from `--nonce`, and so must not be replaced by the shared one.
    pub nonce_given: bool,
}

pub(crate) enum ShardSync {
    None,
    Folder(Folder),
    Timetable(Timetable),
}

impl ShardSync {
    /// Also gives the job the nonce that all shards have, and so their prompts.
    pub fn join(options: &ShardOptions, plan: &mut Plan, notes: &mut dyn Notes) -> Result<Self> {
        let shard = options.shard;
        let (company, nonce) = match (&options.sync_folder, options.start_at) {
            (Some(path), _) => {
                let folder = Folder::join(path, shard, plan, options.wait_s)?;
                let nonce = folder.agreed("nonce", &plan.nonce)?;
                (Self::Folder(folder), nonce)
            }
            (_, Some(start)) => (
                Self::Timetable(Timetable::new(start, shard, plan)?),
                digest::of_bytes(start.to_string())[..16].to_owned(),
            ),
            _ => {
                if shard.count > 1 {
                    notes.note("Without --sync or --start-at, this shard does not wait for the others.");
                }
                return Ok(Self::None);
            }
        };
        if !options.nonce_given {
            plan.nonce = nonce;
        }
        Ok(company)
    }

    /// Before any load: the shards must be about to do the same work, which `work` describes.
    pub fn gather(&self, work: &str, must_stop: &dyn Fn() -> bool, notes: &mut dyn Notes) -> Result<()> {
        match self {
            Self::Folder(folder) => folder.gather(work, must_stop, notes),
            _ => Ok(()),
        }
    }

    /// Returns early on `must_stop`. An error says which shard is missing.
    pub fn meet(
        &self,
        point: &Point,
        meeting: Barrier,
        must_stop: &dyn Fn() -> bool,
        notes: &mut dyn Notes,
    ) -> Result<(), String> {
        let until = match self {
            Self::None => None,
            Self::Folder(folder) => folder.meet(point, meeting, must_stop, notes)?,
            Self::Timetable(timetable) => timetable.time_of(point, meeting, notes),
        };
        while let Some(left) =
            until.and_then(|until| Duration::try_from(until.duration_since(jiff::Timestamp::now())).ok())
            && !must_stop()
        {
            std::thread::sleep(left.min(LOOK_EVERY));
        }
        Ok(())
    }
}
