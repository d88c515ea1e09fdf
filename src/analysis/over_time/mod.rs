//! What happened while a point ran. Each kind of incident has one detector here, which a run's findings, a soak's
//! verdict and its alerts all use.

mod arrivals;
mod bursts;
mod drift;
mod drift_series;
mod incident;
mod itl_history;
mod least_squares;
mod outages;
mod queue;
pub(super) mod silence;
mod steady_windows;
mod workload_effect;

pub(super) use self::arrivals::Arrival;
use self::drift::Sensitivity;
pub(crate) use self::drift::{MIN_JUDGED_WINDOWS, hidden_loss};
pub(crate) use self::incident::IncidentKind;
pub use self::incident::{Drift, Incident};
pub(super) use self::itl_history::ItlHistory;
use self::outages::Outages;
pub(super) use self::outages::with_shutdown;
pub(crate) use self::outages::{MIN_STALL_S, Silence, StallThreshold};
use self::queue::QueueHistory;
pub use self::queue::{Queue, QueueTrend};
pub(crate) use self::silence::FailureCounts;
use self::steady_windows::SteadyWindows;
use super::PointSummary;
use super::tally::Tally;
use crate::model::plan::{Goal, LoadKind, Plan};

/// A short point has no `--max-drift`, and warns only of a larger change than a soak's default.
const MAX_DRIFT_OF_SHORT_POINT: f64 = 0.15;
/// With fewer, the noise is known too roughly to warn or to alert by.
const MIN_BLOCKS_FOR_WARNING: usize = 6;

pub(super) struct OverTime {
    pub outages: Outages,
    pub bursts: Vec<Incident>,
    /// Only in an open loop.
    pub queue: Option<QueueHistory>,
    pub steady: SteadyWindows,
    pub drift: Vec<Drift>,
    pub drift_incidents: Vec<Incident>,
    /// Whether there are enough blocks for the start to stay as it is, and for the noise to be about known.
    pub is_drift_settled: bool,
}

impl OverTime {
    /// The tally's timings must be in the order of sending.
    pub fn of(point: &PointSummary, tally: &Tally, plan: &Plan) -> Self {
        let outages = outages::find(point, tally);
        let sending_windows = steady_windows::while_sending(point, tally);
        let mut bursts = bursts::find(sending_windows);
        // A restart explains the requests that fail during it.
        bursts.retain(|burst| {
            !outages.incidents.iter().any(|outage| outage.is(IncidentKind::Restart) && outage.overlaps(burst))
        });
        // An outage or a burst explains its own dip in speed, so drift is judged without their windows.
        let steady = SteadyWindows::of(point, tally, plan, &outages, &bursts);
        let mut over_time = Self {
            queue: QueueHistory::of(point, tally, plan, outages.client_fault_s()),
            outages,
            bursts,
            steady,
            drift: Vec::new(),
            drift_incidents: Vec::new(),
            is_drift_settled: false,
        };
        let steady = &over_time.steady;
        if let Some(sensitivity) = sensitivity(point, plan, steady) {
            let series = drift_series::all(point, tally, plan, steady);
            (over_time.drift, over_time.drift_incidents) = drift::find(&series, sensitivity);
            over_time.is_drift_settled =
                steady.block_count() >= MIN_BLOCKS_FOR_WARNING.max(2 * sensitivity.start_blocks());
        }
        over_time
    }
}

/// `None` for a point whose drift is not judged.
fn sensitivity(point: &PointSummary, plan: &Plan, steady: &SteadyWindows) -> Option<Sensitivity> {
    match &plan.goal {
        Goal::Soak(soak) => {
            // The plan sets the length of the start, so that it is the same for an alert and for the verdict.
            let planned_windows = plan.max_seconds.unwrap_or_default() / soak.window_s;
            let planned_blocks = planned_windows / steady.windows_per_block as f64;
            Some(Sensitivity { max_drift: soak.max_drift, planned_blocks })
        }
        Goal::Sweep | Goal::Search(_) | Goal::Accuracy(_) => {
            let is_constant_load = match point.load().kind() {
                LoadKind::Closed | LoadKind::Rate => point.rounds.is_empty(),
                LoadKind::Trace => false,
            };
            if !is_constant_load || steady.block_count() < MIN_BLOCKS_FOR_WARNING {
                return None;
            }
            let planned_blocks = steady.block_count() as f64;
            Some(Sensitivity { max_drift: MAX_DRIFT_OF_SHORT_POINT, planned_blocks })
        }
    }
}
