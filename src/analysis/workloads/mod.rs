//! The figures that only some workloads have. Each is absent for the others.

mod accuracy;
mod open_loop;
mod parts;
mod sharing;
mod speeds;
mod turns;

use self::accuracy::AccuracyTally;
pub(crate) use self::accuracy::PairedCounts;
pub use self::accuracy::{Accuracy, AccuracyVerdict, Marks, ReferenceTest};
pub use self::open_loop::OpenLoop;
use self::open_loop::OpenLoopTally;
pub use self::parts::Part;
use self::parts::PartTally;
pub use self::sharing::PrefixSharing;
use self::sharing::SharingTally;
use self::speeds::SpeedTally;
pub use self::speeds::Speeds;
pub use self::turns::Turn;
use self::turns::TurnTally;
use super::outline::Outline;
use super::{PointSummary, Timing};
use crate::model::record::{Record, RunInfo};

pub(super) struct WorkloadTally {
    open_loop: Option<OpenLoopTally>,
    sharing: Option<SharingTally>,
    speeds: Option<SpeedTally>,
    turns: Option<TurnTally>,
    accuracy: Option<AccuracyTally>,
    replicas: Option<PartTally>,
    shards: Option<PartTally>,
}

impl WorkloadTally {
    pub fn new(outline: &Outline, run: &RunInfo) -> Self {
        let (plan, point) = (&run.plan, &outline.point);
        Self {
            open_loop: point.load.is_open().then(OpenLoopTally::default),
            sharing: plan.shares_prefixes().then(SharingTally::default),
            speeds: point.workload.depth.map(|_| SpeedTally::default()),
            turns: plan.workload_options.conversations.map(|_| TurnTally::default()),
            accuracy: plan.goal.accuracy().map(|_| AccuracyTally::default()),
            replicas: (!plan.replicas.is_empty()).then(PartTally::default),
            shards: (!run.shards.is_empty()).then(PartTally::default),
        }
    }

    /// `timing` is absent unless the request is `ok`.
    pub fn add(&mut self, record: &Record, timing: Option<Timing>) {
        self.open_loop.iter_mut().for_each(|tally| tally.add(record, timing));
        self.sharing.iter_mut().for_each(|tally| tally.add(record));
        self.speeds.iter_mut().zip(timing).for_each(|(tally, timing)| tally.add(record, timing));
        self.turns.iter_mut().for_each(|tally| tally.add(record, timing));
        self.accuracy.iter_mut().for_each(|tally| tally.add(record));
        self.replicas.iter_mut().for_each(|tally| tally.add(record.replica, record, timing));
        self.shards.iter_mut().for_each(|tally| tally.add(record.shard, record, timing));
    }

    /// Of the `ok` requests of an open loop, counted from when each was due.
    pub fn timings_from_schedule(&self) -> Option<&[Timing]> {
        self.open_loop.as_ref().map(|tally| tally.timings.as_slice())
    }

    pub fn added_to(&self, point: PointSummary, outline: &Outline, run: &RunInfo) -> PointSummary {
        let from_us = outline.whole_span().map_or(0, |span| span.from_us);
        let [replicas, shards] = [&self.replicas, &self.shards]
            .map(|parts| parts.as_ref().map_or(Vec::new(), |tally| tally.figures(from_us, point.duration_s)));
        PointSummary {
            replicas,
            shards,
            open_loop: self.open_loop.as_ref().map(|tally| tally.figures(outline)),
            prefix_sharing: self.sharing.as_ref().and_then(|tally| tally.figures(&point)),
            speeds: self.speeds.as_ref().and_then(|tally| tally.figures(run.server.overhead)),
            turns: self.turns.as_ref().map(TurnTally::figures).unwrap_or_default(),
            accuracy: self.accuracy.as_ref().map(|tally| tally.figures(run)),
            ..point
        }
    }
}
