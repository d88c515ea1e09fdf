//! Barriers for shards that share only a start time. Each barrier opens at a fixed wall time, which
//! gives each point as long as it can possibly take.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};

use super::Barrier;
use crate::base::error::{Error, Result};
use crate::base::notes::Notes;
use crate::base::units::duration;
use crate::model::plan::{Plan, Point, Shard};

/// Before and after each measurement: time to read the server's counters, and to open the connections.
const PAUSE_S: f64 = 2.0;
/// A start that is later than this gets a note.
const MAX_SILENT_LATENESS_S: f64 = 0.25;
/// A wait that is longer than this gets a note.
const MAX_SILENT_WAIT_S: f64 = 10.0;

pub(crate) struct BarrierSchedule {
    start: Timestamp,
    points: HashMap<String, PointSlot>,
    /// The longest that a measurement can take. Only shard 0 has it and waits for a point's end, since
    /// only it reads the server's counters.
    max_measurement_s: Option<f64>,
}

/// In seconds from the start of the schedule.
struct PointSlot {
    /// Absent for the first point, which warms up before the start.
    warmup_start_s: Option<f64>,
    measurement_start_s: f64,
}

impl BarrierSchedule {
    pub(super) fn new(start: Timestamp, shard: Shard, plan: &Plan) -> Result<Self> {
        if start.duration_since(Timestamp::now()).abs() > SignedDuration::from_hours(24) {
            return Err(Error::Input(format!(
                "--start-at {start} is over a day from now: check its date and zone"
            )));
        }
        let max_measurement_s =
            plan.max_seconds.map(|cap| cap + plan.drain_seconds.min(plan.request_timeout));
        let mut points = HashMap::new();
        let mut warmup_start_s = None;
        for point in &plan.points {
            let measurement_start_s = match warmup_start_s {
                Some(start_s) => start_s + plan.warmup_seconds(point) + PAUSE_S,
                None => 0.0,
            };
            points.insert(point.id.clone(), PointSlot { warmup_start_s, measurement_start_s });
            warmup_start_s = Some(measurement_start_s + max_measurement_s.unwrap_or(0.0) + PAUSE_S);
        }
        let reads_counters = shard.index == 0;
        Ok(Self { start, points, max_measurement_s: if reads_counters { max_measurement_s } else { None } })
    }

    pub(super) fn rename_points(&mut self, before: &[Point], after: &[Point]) {
        super::rename_keys(&mut self.points, before, after);
    }

    /// When the barrier opens. Absent if this shard does not wait at it.
    pub(super) fn release_time(
        &self,
        point: &Point,
        barrier: Barrier,
        notes: &mut dyn Notes,
    ) -> Option<Timestamp> {
        let slot = self.points.get(&point.id)?;
        let offset_s = match barrier {
            Barrier::Begin => slot.warmup_start_s?,
            Barrier::Warm => slot.measurement_start_s - PAUSE_S,
            Barrier::Ready => slot.measurement_start_s,
            Barrier::Done => slot.measurement_start_s + self.max_measurement_s?,
        };
        let time = self.start.checked_add(SignedDuration::try_from_secs_f64(offset_s).ok()?).ok()?;
        let wait_s = time.duration_since(Timestamp::now()).as_secs_f64();
        if barrier == Barrier::Ready && -wait_s > MAX_SILENT_LATENESS_S {
            notes.note(&format!("{}: this shard is {} late, and starts now.", point.id, duration(-wait_s)));
        } else if wait_s > MAX_SILENT_WAIT_S {
            notes.note(&format!("{}: waiting {} for the timetable.", point.id, duration(wait_s)));
        }
        Some(time)
    }
}
