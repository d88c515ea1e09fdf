//! The metrics that are checked for drift, each as a series over the blocks of steady windows.

use super::steady_windows::SteadyWindows;
use super::workload_effect::{self, BlockWorkload, ExplainedMean};
use crate::analysis::stats::{mean, percentile, sorted};
use crate::analysis::tally::Tally;
use crate::analysis::{PointSummary, Window};
use crate::base::units::number;
use crate::model::metric::{Direction, Metric, Unit};
use crate::model::plan::Plan;

/// The largest tenth of the differences between blocks is trimmed, so that a step does not pass for noise.
const TRIMMED_ONE_IN: usize = 10;
/// For normal noise, the trimmed mean absolute difference is this many standard deviations of one block.
const TRIMMED_DIFFERENCE_PER_STD: f64 = 0.93;

pub(super) struct TrackedMetric {
    pub metric: Metric,
    /// How a sentence about it starts.
    subject: &'static str,
    /// In the metric's unit. A smaller change is within the client's own jitter, or too small to matter.
    pub min_change: f64,
    /// It is read only in windows that lack this metric, which tells the same better.
    fallback_for: Option<Metric>,
    depends_on: Dependence,
}

/// How a metric depends on the workload.
#[derive(Clone, Copy)]
enum Dependence {
    /// On nothing that the client could allow for.
    Nothing,
    /// In an open loop it only follows the arrivals, and is not checked.
    Throughput,
    Latency(fn(&BlockWorkload) -> Option<ExplainedMean>),
}

const TRACKED_METRICS: [TrackedMetric; 9] = [
    TrackedMetric {
        depends_on: Dependence::Throughput,
        ..TrackedMetric::new(Metric::OutputThroughput, "Output")
    },
    TrackedMetric {
        min_change: 10.0,
        depends_on: Dependence::Latency(|block| block.ttft),
        ..TrackedMetric::new(Metric::TTFT_P50, "Median TTFT")
    },
    TrackedMetric {
        depends_on: Dependence::Throughput,
        ..TrackedMetric::new(Metric::PooledThroughput, "Throughput")
    },
    TrackedMetric {
        min_change: 2.0,
        fallback_for: Some(Metric::TTFT_P50),
        depends_on: Dependence::Latency(|block| block.ttft),
        ..TrackedMetric::new(Metric::E2E_P50, "Median E2E latency")
    },
    TrackedMetric {
        min_change: 0.2,
        depends_on: Dependence::Latency(|block| block.tpot),
        ..TrackedMetric::new(Metric::TPOT_P50, "Median TPOT")
    },
    TrackedMetric::new(Metric::AcceptanceLength, "Acceptance"),
    TrackedMetric {
        fallback_for: Some(Metric::AcceptanceLength),
        ..TrackedMetric::new(Metric::AcceptanceRate, "The acceptance rate")
    },
    TrackedMetric { min_change: 0.05, ..TrackedMetric::new(Metric::ServerMemory, "The server's memory") },
    TrackedMetric { min_change: 0.05, ..TrackedMetric::new(Metric::GpuMemory, "GPU memory") },
];

/// A metric in one block, or its mean over several. It is negated where higher is better, so more is always worse.
#[derive(Clone, Copy, Default)]
pub(super) struct Level {
    /// As the windows show it.
    pub shown: f64,
    /// As it would have been with the same work in every block. For a latency it is the mean, which unlike the median
    /// stays the same when workers leave lockstep and the same wait is shared more evenly.
    pub adjusted: f64,
    /// What was taken off for that.
    pub by_workload: f64,
}

pub(super) struct Block {
    pub start_s: f64,
    pub end_s: f64,
    pub level: Level,
}

/// One metric over the blocks that have it.
pub(super) struct MetricSeries {
    pub tracked: &'static TrackedMetric,
    pub blocks: Vec<Block>,
    pub is_adjusted: bool,
    /// Whether the last two blocks or more lack the metric.
    pub ends_early: bool,
}

pub(super) fn all(
    point: &PointSummary,
    tally: &Tally,
    plan: &Plan,
    steady: &SteadyWindows,
) -> Vec<MetricSeries> {
    let mut workloads = Vec::new();
    if tally.version >= 4 {
        let think_ms = plan.workload_options.conversations.map_or(0.0, |turns| turns.think_s * 1e3);
        workloads = workload_effect::by_block(point, tally, steady, think_ms);
    }
    let mut all = Vec::new();
    for tracked in &TRACKED_METRICS {
        let follows_arrivals = matches!(tracked.depends_on, Dependence::Throughput) && point.load().is_open();
        // Over a short point, memory grows as caches and allocators warm up.
        let is_warming_up = tracked.metric.unit() == Unit::Gibibytes && plan.goal.soak().is_none();
        if (tally.version >= 4 && follows_arrivals) || is_warming_up {
            continue;
        }
        let mut blocks = Vec::new();
        let mut missing_at_end = 0;
        for (index, window_indices) in steady.blocks().enumerate() {
            let windows: Vec<&Window> = window_indices.iter().map(|&index| &point.windows[index]).collect();
            missing_at_end += 1;
            if let Some(shown) = tracked.signed_mean(&windows) {
                let level = tracked.level(shown, index, &workloads);
                blocks.push(Block {
                    start_s: windows[0].start_s,
                    end_s: windows[windows.len() - 1].end_s(),
                    level,
                });
                missing_at_end = 0;
            }
        }
        let is_adjusted = !workloads.is_empty() && !matches!(tracked.depends_on, Dependence::Nothing);
        all.push(MetricSeries {
            tracked,
            blocks,
            is_adjusted,
            ends_early: tally.version >= 4 && missing_at_end >= 2,
        });
    }
    all
}

impl TrackedMetric {
    const fn new(metric: Metric, subject: &'static str) -> Self {
        Self { metric, subject, min_change: 0.0, fallback_for: None, depends_on: Dependence::Nothing }
    }

    /// Negated where higher is better. Absent if none of the windows has the metric.
    fn signed_mean(&self, windows: &[&Window]) -> Option<f64> {
        let mut values = Vec::new();
        for measurements in windows.iter().map(|window| window.measurements()) {
            if self.fallback_for.is_none_or(|preferred| measurements.value(preferred).is_none()) {
                values.extend(measurements.value(self.metric));
            }
        }
        if values.is_empty() {
            return None;
        }
        Some(match self.metric.direction() {
            Direction::LowerIsBetter => mean(&values),
            Direction::HigherIsBetter => -mean(&values),
        })
    }

    fn level(&self, shown: f64, block: usize, workloads: &[BlockWorkload]) -> Level {
        self.adjusted_level(shown, block, workloads).unwrap_or(Level {
            shown,
            adjusted: shown,
            by_workload: 0.0,
        })
    }

    fn adjusted_level(&self, shown: f64, block: usize, workloads: &[BlockWorkload]) -> Option<Level> {
        let workload = workloads.get(block)?;
        match self.depends_on {
            Dependence::Nothing => None,
            Dependence::Latency(of_block) => {
                let ExplainedMean { mean, by_workload } = of_block(workload)?;
                Some(Level { shown, adjusted: mean - by_workload, by_workload })
            }
            Dependence::Throughput => {
                let at_first = workloads.iter().find_map(|workload| workload.expected_ms_per_token)?;
                let heavier = workload.expected_ms_per_token? / at_first;
                if !heavier.is_normal() || heavier < 0.0 {
                    return None;
                }
                Some(Level { shown, adjusted: shown * heavier, by_workload: shown - shown * heavier })
            }
        }
    }

    /// `start` and `worst` are negated where higher is better.
    pub fn message(&self, start: f64, worst: f64) -> String {
        let verb = match self.metric.direction() {
            Direction::LowerIsBetter => "rose",
            Direction::HigherIsBetter => "fell",
        };
        let unit = match self.metric.unit() {
            Unit::TokensPerSecond => " tokens/s",
            Unit::InputsPerSecond => " inputs/s",
            Unit::RequestsPerSecond => " requests/s",
            Unit::Milliseconds => " ms",
            Unit::TokensPerStep => " tokens",
            Unit::Gibibytes => " GiB",
            Unit::Share | Unit::Count => "",
        };
        let percent = 100.0 * (worst / start - 1.0).abs();
        let from = number(Some(start.abs()));
        let to = number(Some(worst.abs()));
        format!("{} {verb} by {percent:.0}%, from {from} to {to}{unit}.", self.subject)
    }
}

impl MetricSeries {
    /// The side of a level that must stand out from its own noise. Throughput is counted chunk by chunk, and so is
    /// steadier than its adjustment, which goes by the requests that ended.
    pub fn judged(&self, level: Level) -> f64 {
        match self.tracked.depends_on {
            Dependence::Latency(_) => level.adjusted,
            Dependence::Nothing | Dependence::Throughput => level.shown,
        }
    }

    /// Estimates one block's standard deviation from successive differences (von Neumann, Kent, Bellinson
    /// and Hart, 1941), which a trend hardly inflates. This robust variant is the project's own: it subtracts the
    /// median difference, which is the trend, and takes a trimmed mean of absolute values instead of squares.
    pub fn noise(&self) -> f64 {
        let step = |pair: &[Block]| self.judged(pair[1].level) - self.judged(pair[0].level);
        let differences = sorted(self.blocks.windows(2).map(step));
        let trend = percentile(&differences, 50.0).unwrap_or(0.0);
        let deviations = sorted(differences.iter().map(|difference| (difference - trend).abs()));
        let kept = deviations.len() - deviations.len().div_ceil(TRIMMED_ONE_IN);
        mean(&deviations[..kept]) / TRIMMED_DIFFERENCE_PER_STD
    }
}

impl Level {
    pub fn mean_of(blocks: &[Block]) -> Self {
        let mean = |side: fn(Self) -> f64| {
            blocks.iter().map(|block| side(block.level)).sum::<f64>() / blocks.len() as f64
        };
        Self {
            shown: mean(|level| level.shown),
            adjusted: mean(|level| level.adjusted),
            by_workload: mean(|level| level.by_workload),
        }
    }

    pub fn minus(self, other: Self) -> Self {
        Self {
            shown: self.shown - other.shown,
            adjusted: self.adjusted - other.adjusted,
            by_workload: self.by_workload - other.by_workload,
        }
    }
}
