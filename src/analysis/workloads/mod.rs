//! The parts of a point's summary that only some workloads have. Each is absent for the others.

mod accuracy;
mod images;
mod open_loop;
mod parts;
mod pooling;
mod reference_test;
mod sessions;
mod sharing;
mod speeds;
mod turns;

use self::accuracy::AccuracyTally;
pub(crate) use self::accuracy::PairedCounts;
pub use self::accuracy::{Accuracy, Marks};
use self::images::ImageTally;
pub use self::images::Images;
pub use self::open_loop::OpenLoop;
use self::open_loop::OpenLoopTally;
pub use self::parts::Part;
use self::parts::PartTally;
pub(super) use self::pooling::MIN_PROBE_SIMILARITY;
pub use self::pooling::Pooling;
pub use self::reference_test::{AccuracyVerdict, ReferenceTest};
use self::sessions::SessionTally;
pub use self::sessions::{ContextRange, Sessions};
pub use self::sharing::PrefixSharing;
use self::sharing::SharingTally;
use self::speeds::SpeedTally;
pub use self::speeds::Speeds;
pub use self::turns::Turn;
use self::turns::TurnTally;
use super::over_time::{Arrival, ItlHistory};
use super::spans::PointSpans;
use super::{PointSummary, Timing};
use crate::model::plan::Goal;
use crate::model::record::{Record, RunInfo};

pub(super) struct WorkloadTally {
    open_loop: Option<OpenLoopTally>,
    sharing: Option<SharingTally>,
    speeds: Option<SpeedTally>,
    turns: Option<TurnTally>,
    sessions: SessionTally,
    accuracy: Option<AccuracyTally>,
    pooling: Option<Pooling>,
    images: ImageTally,
    replicas: Option<PartTally>,
    shards: Option<PartTally>,
}

impl WorkloadTally {
    pub fn new(spans: &PointSpans, run: &RunInfo, version: u32) -> Self {
        let plan = &run.plan;
        let point = &spans.point;
        Self {
            open_loop: point.load.is_open().then(|| OpenLoopTally::new(spans)),
            sharing: plan.shares_prefixes().then(SharingTally::default),
            speeds: point.workload.depth.is_some().then(SpeedTally::default),
            turns: plan.workload_options.conversations.is_some().then(TurnTally::default),
            sessions: SessionTally::default(),
            accuracy: match plan.goal {
                Goal::Accuracy(accuracy) => Some(AccuracyTally::new(accuracy, version)),
                Goal::Sweep | Goal::Search(_) | Goal::Soak(_) => None,
            },
            pooling: point.workload.is_pooling().then(Pooling::default),
            images: ImageTally::default(),
            replicas: (!plan.replicas.is_empty()).then(PartTally::default),
            shards: (!run.shards.is_empty()).then(PartTally::default),
        }
    }

    /// `timing` is absent unless the request is `ok`.
    pub fn add(&mut self, record: &Record, timing: Option<Timing>) {
        if let Some(open_loop) = &mut self.open_loop {
            open_loop.add(record, timing);
        }
        if let Some(sharing) = &mut self.sharing {
            sharing.add(record);
        }
        if let Some(speeds) = &mut self.speeds
            && let Some(timing) = timing
        {
            speeds.add(record, timing);
        }
        if let Some(turns) = &mut self.turns {
            turns.add(record, timing);
        }
        self.sessions.add(record, timing);
        if let Some(accuracy) = &mut self.accuracy {
            accuracy.add(record);
        }
        if let Some(pooling) = &mut self.pooling {
            pooling.add(record);
        }
        self.images.add(record);
        if let Some(replicas) = &mut self.replicas {
            replicas.add(record.replica, record, timing);
        }
        if let Some(shards) = &mut self.shards {
            shards.add(record.shard, record, timing);
        }
    }

    /// Of the `ok` requests of an open loop, counted from when each was due.
    pub fn timings_from_schedule(&self) -> Option<&[Timing]> {
        self.open_loop.as_ref().map(|tally| tally.timings.as_slice())
    }

    pub fn sort_arrivals(&mut self) {
        if let Some(open_loop) = &mut self.open_loop {
            open_loop.arrivals.sort_by_key(|arrival| arrival.due_us);
        }
    }

    /// Those of an open loop that were answered, and the ITL at their times.
    pub fn arrivals(&self) -> Option<(&[Arrival], &ItlHistory)> {
        self.open_loop.as_ref().map(|tally| (tally.arrivals.as_slice(), &tally.itl))
    }

    /// The mean, which is 1 without conversations.
    pub fn turns_per_conversation(&self) -> f64 {
        self.turns.as_ref().and_then(TurnTally::per_conversation).unwrap_or(1.0)
    }

    /// Fills in the parts of `point` that its workload has.
    pub fn fill_in(&self, point: PointSummary, spans: &PointSpans, run: &RunInfo) -> PointSummary {
        let start_us = spans.whole_span().map_or(0, |span| span.from_us);
        let parts = |tally: &PartTally| tally.summary(start_us, point.duration_s);
        PointSummary {
            replicas: self.replicas.as_ref().map(parts).unwrap_or_default(),
            shards: self.shards.as_ref().map(parts).unwrap_or_default(),
            open_loop: self.open_loop.as_ref().map(|tally| tally.summary(spans)),
            prefix_sharing: self.sharing.as_ref().and_then(|tally| tally.summary(&point)),
            speeds: self.speeds.as_ref().and_then(|tally| tally.summary(run.server.overhead)),
            turns: self.turns.as_ref().map(TurnTally::summary).unwrap_or_default(),
            sessions: self.sessions.summary(),
            accuracy: self.accuracy.as_ref().map(|tally| tally.summary(run)),
            pooling: self.pooling.map(|pooling| pooling.with_probes(spans)),
            images: self.images.summary(run),
            ..point
        }
    }
}
