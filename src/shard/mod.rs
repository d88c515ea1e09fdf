//! Several processes as one run: keeping them in step, and joining their archives. There is no coordinator.

mod events;
mod folder;
mod merge;
mod timetable;

use std::time::Duration;

use self::folder::Folder;
pub(crate) use self::merge::merge;
use self::timetable::Timetable;
use crate::digest;
use crate::error::Result;
use crate::plan::{Job, Point};
use crate::progress::Observer;

const LOOK_EVERY: Duration = Duration::from_millis(20);

/// Where the shards of a point wait for each other, so that no warm-up lies in another's measurement or counters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Meeting {
    /// The last point's counters have been read.
    Begin,
    Warm,
    /// This point's counters have been read, and the connections are open.
    Ready,
    Done,
}

pub(crate) enum Company {
    None,
    Folder(Folder),
    Timetable(Timetable),
}

impl Company {
    /// Also gives the job the nonce that all shards have, and so their prompts.
    pub fn join(job: &mut Job, observer: &mut dyn Observer) -> Result<Self> {
        let (options, plan) = (&job.options, &mut job.plan);
        let Some(shard) = options.shard.filter(|_| !options.dry_run) else { return Ok(Self::None) };
        let (company, nonce) = match (&options.sync, options.start_at) {
            (Some(path), _) => {
                let folder = Folder::join(path, shard, plan, options.shard_wait)?;
                let nonce = folder.agreed("nonce", &plan.nonce)?;
                (Self::Folder(folder), nonce)
            }
            (_, Some(start)) => (
                Self::Timetable(Timetable::new(start, shard, plan)?),
                digest::of_bytes(start.to_string())[..16].to_owned(),
            ),
            _ => {
                if shard.count > 1 {
                    observer.note("Without --sync or --start-at, this shard does not wait for the others.");
                }
                return Ok(Self::None);
            }
        };
        plan.nonce = options.nonce.clone().unwrap_or(nonce);
        Ok(company)
    }

    /// Before any load: the shards must be about to do the same work, which `work` describes.
    pub fn gather(
        &self,
        work: &str,
        must_stop: &dyn Fn() -> bool,
        observer: &mut dyn Observer,
    ) -> Result<()> {
        match self {
            Self::Folder(folder) => folder.gather(work, must_stop, observer),
            _ => Ok(()),
        }
    }

    /// Returns early on `must_stop`. An error says which shard is missing.
    pub fn meet(
        &self,
        point: &Point,
        meeting: Meeting,
        must_stop: &dyn Fn() -> bool,
        observer: &mut dyn Observer,
    ) -> Result<(), String> {
        let until = match self {
            Self::None => None,
            Self::Folder(folder) => folder.meet(point, meeting, must_stop, observer)?,
            Self::Timetable(timetable) => timetable.time_of(point, meeting, observer),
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
