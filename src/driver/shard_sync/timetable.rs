//! Shards that share only a start time. Each point gets as long as it can possibly take.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};

use super::Barrier;
use crate::base::error::{Error, Result};
use crate::base::notes::Notes;
use crate::base::units::duration;
use crate::model::plan::{Plan, Point, Shard};

/// For reading the counters, and for opening the connections.
const PAUSE_S: f64 = 2.0;
const LATE_S: f64 = 0.25;

pub(crate) struct Timetable {
    start: Timestamp,
    /// By point: the seconds from the start at which its warm-up and its measurement begin.
    times_s: HashMap<String, (Option<f64>, f64)>,
    /// Only the shard that reads the counters needs to wait for a point's end.
    longest_s: Option<f64>,
}

impl Timetable {
    pub(super) fn new(start: Timestamp, shard: Shard, plan: &Plan) -> Result<Self> {
        if start.duration_since(Timestamp::now()).abs() > SignedDuration::from_hours(24) {
            return Err(Error::Input(format!(
                "--start-at {start} is over a day from now: check its date and zone"
            )));
        }
        let longest_s = plan.max_seconds.map(|cap| cap + plan.drain_seconds.min(plan.request_timeout));
        let (mut times_s, mut free_s) = (HashMap::new(), None);
        for point in &plan.points {
            let ready_s = free_s.map_or(0.0, |free_s| free_s + plan.warmup_seconds(point) + PAUSE_S);
            times_s.insert(point.id.clone(), (free_s, ready_s));
            free_s = Some(ready_s + longest_s.unwrap_or(0.0) + PAUSE_S);
        }
        Ok(Self { start, times_s, longest_s: longest_s.filter(|_| shard.index == 0) })
    }

    pub(super) fn time_of(
        &self,
        point: &Point,
        meeting: Barrier,
        notes: &mut dyn Notes,
    ) -> Option<Timestamp> {
        let &(begin_s, ready_s) = self.times_s.get(&point.id)?;
        let at_s = match meeting {
            Barrier::Begin => begin_s?,
            Barrier::Warm => ready_s - PAUSE_S,
            Barrier::Ready => ready_s,
            Barrier::Done => ready_s + self.longest_s?,
        };
        let at = self.start.checked_add(SignedDuration::try_from_secs_f64(at_s).ok()?).ok()?;
        let early_s = at.duration_since(Timestamp::now()).as_secs_f64();
        if meeting == Barrier::Ready && early_s < -LATE_S {
            notes.note(&format!("{}: this shard is {} late, and starts now.", point.id, duration(-early_s)));
        } else if early_s > 10.0 {
            notes.note(&format!("{}: waiting {} for the timetable.", point.id, duration(early_s)));
        }
        Some(at)
    }
}
