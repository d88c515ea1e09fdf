//! Finds the metrics that got worse during a soak: by more than is allowed, and by more than their noise.
//!
//! The change-point test is this project's own heuristic, and has no published source. It compares the mean
//! of the first windows with the mean of each later stretch of 2, 4, 8... windows, in standard errors of
//! that difference. Its constants are tuned, not derived: the test `noise_alone_seldom_fails_a_soak...`
//! measures its false alarms and its power, under independent normal noise only.

use super::{Drift, Incident, IncidentKind};
use crate::analysis::Window;
use crate::analysis::stats::{mean, percentile, sorted};
use crate::base::units::number;
use crate::model::metric::{Direction, Metric, Unit};
use crate::model::plan::SoakPlan;

/// Two windows for the start, and two to compare with it.
pub(crate) const MIN_JUDGED_WINDOWS: usize = 4;

/// The start is the first fifth of the planned windows, within the next two bounds.
const PLANNED_WINDOWS_PER_START_WINDOW: f64 = 5.0;
/// One odd window must not set the start.
const MIN_START_WINDOWS: usize = 2;
/// A longer start would take in a slow slide.
const MAX_START_WINDOWS: usize = 10;
/// One bad window is no drift, and one good window no recovery.
const MIN_STRETCH_WINDOWS: usize = 2;

/// By how many standard errors a stretch must be worse. It is high because many stretches and metrics are tried.
const MARGIN_STANDARD_ERRORS: f64 = 4.0;
/// Over the number of windows, this widens the margin while the noise is estimated from few, as Student's t would.
const SMALL_SAMPLE_CORRECTION: f64 = 24.0;
/// An end that is worse by this many standard errors does not fail a soak, but keeps it from passing.
const UNSETTLED_STANDARD_ERRORS: f64 = 3.0;

/// A window is bad if it is worse by over half of the allowed change: nearer to the limit than to the start.
const BAD_WINDOW_DIVISOR: f64 = 2.0;
/// A window within a tenth of the allowed change is as good as the start, however small the noise is.
const UNCHANGED_WINDOW_DIVISOR: f64 = 10.0;

/// The largest tenth of the differences between windows is trimmed, so that a step does not pass for noise.
const TRIMMED_ONE_IN: usize = 10;
/// For normal noise, the trimmed mean absolute difference is this many standard deviations of one window.
const TRIMMED_DIFFERENCE_PER_STD: f64 = 0.93;

/// A metric that a soak checks for drift.
struct TrackedMetric {
    metric: Metric,
    /// How a sentence about it starts.
    subject: &'static str,
    /// In the metric's unit. A smaller change is within the client's own jitter, or too small to matter.
    min_change: f64,
    /// It is read only in windows that lack this metric, which tells the same better.
    fallback_for: Option<Metric>,
}

const TRACKED_METRICS: [TrackedMetric; 7] = [
    TrackedMetric::new(Metric::OutputThroughput, "Output"),
    TrackedMetric { min_change: 10.0, ..TrackedMetric::new(Metric::TTFT_P50, "Median TTFT") },
    TrackedMetric { min_change: 0.2, ..TrackedMetric::new(Metric::TPOT_P50, "Median TPOT") },
    TrackedMetric::new(Metric::AcceptanceLength, "Acceptance"),
    TrackedMetric {
        fallback_for: Some(Metric::AcceptanceLength),
        ..TrackedMetric::new(Metric::AcceptanceRate, "The acceptance rate")
    },
    TrackedMetric { min_change: 0.05, ..TrackedMetric::new(Metric::ServerMemory, "The server's memory") },
    TrackedMetric { min_change: 0.05, ..TrackedMetric::new(Metric::GpuMemory, "GPU memory") },
];

/// A loss of speed shows in either of these.
const SPEED_METRICS: [Metric; 2] = [Metric::OutputThroughput, Metric::TPOT_P50];

/// How each metric moved, and an incident for each that drifted. `steady` may be the windows so far:
/// the plan sets the length of the start, so a live alert agrees with the verdict.
pub(crate) fn drifts(steady: &[&Window], plan: &SoakPlan, planned_s: f64) -> (Vec<Drift>, Vec<Incident>) {
    let start_windows = ((planned_s / plan.window_s / PLANNED_WINDOWS_PER_START_WINDOW) as usize)
        .clamp(MIN_START_WINDOWS, MAX_START_WINDOWS);
    let mut drifts = Vec::new();
    let mut incidents = Vec::new();
    for tracked in &TRACKED_METRICS {
        let Some(series) = MetricSeries::new(tracked, steady) else { continue };
        let Some(test) = DriftTest::new(&series, start_windows, plan.max_drift) else { continue };
        let incident = test.incident();
        drifts.push(test.drift(incident.is_some()));
        incidents.extend(incident);
    }
    (drifts, incidents)
}

/// The largest loss of speed that the noise could have hidden in every metric of speed.
pub(crate) fn hidden_loss(drifts: &[Drift]) -> Option<f64> {
    let keys = SPEED_METRICS.map(Metric::key);
    let of_speed = drifts.iter().filter(|drift| keys.contains(&drift.figure));
    of_speed.map(|drift| drift.detectable).min_by(f64::total_cmp)
}

impl TrackedMetric {
    const fn new(metric: Metric, subject: &'static str) -> Self {
        Self { metric, subject, min_change: 0.0, fallback_for: None }
    }

    /// Negated where higher is better, so that more is always worse.
    fn signed_value(&self, window: &Window) -> Option<f64> {
        let measurements = window.measurements();
        if self.fallback_for.is_some_and(|preferred| measurements.value(preferred).is_some()) {
            return None;
        }
        let value = measurements.value(self.metric)?;
        Some(match self.metric.direction() {
            Direction::LowerIsBetter => value,
            Direction::HigherIsBetter => -value,
        })
    }

    /// `start` and `worst` are negated where higher is better, as `signed_value` gives them.
    fn message(&self, start: f64, worst: f64) -> String {
        let verb = match self.metric.direction() {
            Direction::LowerIsBetter => "rose",
            Direction::HigherIsBetter => "fell",
        };
        let unit = match self.metric.unit() {
            Unit::TokensPerSecond => " tokens/s",
            Unit::RequestsPerSecond => " requests/s",
            Unit::Milliseconds => " ms",
            Unit::TokensPerStep => " tokens a step",
            Unit::Gibibytes => " GiB",
            Unit::Share | Unit::Count => "",
        };
        let percent = 100.0 * (worst / start - 1.0).abs();
        let from = number(Some(start.abs()));
        let to = number(Some(worst.abs()));
        format!("{} {verb} by {percent:.0}%, from {from} to {to}{unit}.", self.subject)
    }
}

/// One metric over the steady windows that have it.
struct MetricSeries<'a> {
    tracked: &'a TrackedMetric,
    windows: Vec<&'a Window>,
    /// By window, signed so that more is worse.
    values: Vec<f64>,
    /// The standard deviation of one window's value.
    noise: f64,
}

impl<'a> MetricSeries<'a> {
    /// `None` if too few windows have the metric.
    fn new(tracked: &'a TrackedMetric, steady: &[&'a Window]) -> Option<Self> {
        let (windows, values): (Vec<_>, Vec<_>) =
            steady.iter().filter_map(|&window| Some((window, tracked.signed_value(window)?))).unzip();
        if values.len() < MIN_JUDGED_WINDOWS {
            return None;
        }
        Some(Self { tracked, noise: noise(&values), windows, values })
    }
}

/// Estimates one value's standard deviation from successive differences (von Neumann, Kent, Bellinson
/// and Hart, 1941), which a trend hardly inflates. This robust variant is the project's own: it subtracts the
/// median difference, which is the trend, and takes a trimmed mean of absolute values instead of squares.
fn noise(values: &[f64]) -> f64 {
    let differences = sorted(values.windows(2).map(|pair| pair[1] - pair[0]));
    let trend = percentile(&differences, 50.0).unwrap_or(0.0);
    let deviations = sorted(differences.iter().map(|difference| (difference - trend).abs()));
    let kept = deviations.len() - deviations.len().div_ceil(TRIMMED_ONE_IN);
    mean(&deviations[..kept]) / TRIMMED_DIFFERENCE_PER_STD
}

/// Tests a series against the mean of its first windows.
#[derive(Clone, Copy)]
struct DriftTest<'a> {
    series: &'a MetricSeries<'a>,
    start_windows: usize,
    /// The mean of those windows.
    start: f64,
    /// By how much the metric may get worse, in its unit.
    allowed: f64,
}

/// Neighbouring windows that are clearly worse than the start.
struct BadStretch {
    last_window: usize,
    mean: f64,
}

impl<'a> DriftTest<'a> {
    /// A lasting change within the first windows would pass for part of the start, so the start ends before it.
    fn new(series: &'a MetricSeries<'a>, start_windows: usize, max_drift: f64) -> Option<Self> {
        let start_windows = start_windows.min(series.values.len() / 2);
        let planned = Self::with_start(series, start_windows, max_drift)?;
        let shorter = (1..start_windows).filter_map(|count| Self::with_start(series, count, max_drift));
        let scored = shorter.filter_map(|test| Some((test.early_change_score(start_windows)?, test)));
        let clearest = scored.max_by(|(a, _), (b, _)| a.total_cmp(b));
        Some(clearest.map_or(planned, |(_, test)| test))
    }

    /// `None` for a start of zero, from which no relative change is defined.
    fn with_start(series: &'a MetricSeries<'a>, start_windows: usize, max_drift: f64) -> Option<Self> {
        let start = mean(&series.values[..start_windows]);
        if !start.is_normal() {
            return None;
        }
        let allowed = (max_drift * start.abs()).max(series.tracked.min_change);
        Some(Self { series, start_windows, start, allowed })
    }

    /// How clearly the metric got worse for good right after this start, and within the planned one; `None`
    /// if it did not. The change is weighed by the root of the start's length, as a z-score would be.
    fn early_change_score(&self, planned_start_windows: usize) -> Option<f64> {
        let later = self.later_values();
        let rest_of_planned_start = &self.series.values[self.start_windows..planned_start_windows];
        if !self.is_bad(mean(rest_of_planned_start)) || !self.is_clearly_worse(later) {
            return None;
        }
        Some((mean(later) - self.start) * (self.start_windows as f64).sqrt())
    }

    fn later_values(&self) -> &'a [f64] {
        &self.series.values[self.start_windows..]
    }

    /// Of the difference between two independent means: the start, and that of `count` later windows.
    fn standard_error(&self, count: usize) -> f64 {
        self.series.noise * (1.0 / self.start_windows as f64 + 1.0 / count as f64).sqrt()
    }

    /// The least change in the mean of `count` windows that is not put down to noise.
    fn margin(&self, count: usize) -> f64 {
        let correction = SMALL_SAMPLE_CORRECTION / self.series.values.len() as f64;
        (MARGIN_STANDARD_ERRORS + correction) * self.standard_error(count)
    }

    fn is_clearly_worse(&self, values: &[f64]) -> bool {
        mean(values) - self.start > self.allowed.max(self.margin(values.len()))
    }

    fn is_bad(&self, value: f64) -> bool {
        value - self.start > self.allowed / BAD_WINDOW_DIVISOR
    }

    fn is_unchanged(&self, value: f64) -> bool {
        value - self.start <= self.series.noise.max(self.allowed / UNCHANGED_WINDOW_DIVISOR)
    }

    /// Their lengths double: short stretches find a step, and long ones a slide under noise.
    fn bad_stretches(&self) -> Vec<BadStretch> {
        let later = self.later_values();
        let mut found = Vec::new();
        let mut length = MIN_STRETCH_WINDOWS;
        while length <= later.len() {
            for (offset, stretch) in later.windows(length).enumerate() {
                // One outlier can carry a mean, so most of the windows must be bad too.
                let bad_windows = stretch.iter().filter(|&&value| self.is_bad(value)).count();
                if self.is_clearly_worse(stretch) && 2 * bad_windows > length {
                    let last_window = self.start_windows + offset + length - 1;
                    found.push(BadStretch { last_window, mean: mean(stretch) });
                }
            }
            length *= 2;
        }
        found
    }

    fn incident(&self) -> Option<Incident> {
        let MetricSeries { tracked, windows, values, .. } = self.series;
        let stretches = self.bad_stretches();
        let detected_at = stretches.iter().map(|stretch| stretch.last_window).min()?;
        let worst = stretches.iter().map(|stretch| stretch.mean).fold(f64::MIN, f64::max);
        let last_unchanged = values[..detected_at].iter().rposition(|&value| self.is_unchanged(value));
        let began_s = windows[last_unchanged.map_or(0, |index| index + 1)].start_s;
        let message = tracked.message(self.start, worst);
        Some(Incident {
            figure: Some(tracked.metric.key()),
            ..Incident::new(IncidentKind::Drift, began_s, self.recovered_s(), message)
        })
    }

    /// The end of the last bad window, if enough good ones follow it.
    fn recovered_s(&self) -> Option<f64> {
        let MetricSeries { windows, values, .. } = self.series;
        let last_bad = values.iter().rposition(|&value| self.is_bad(value))?;
        let good_windows = values.len() - 1 - last_bad;
        (good_windows >= MIN_STRETCH_WINDOWS).then(|| windows[last_bad].end_s())
    }

    fn drift(&self, has_incident: bool) -> Drift {
        let values = &self.series.values;
        let end = mean(&values[values.len() - self.start_windows..]);
        let unsettled_margin = UNSETTLED_STANDARD_ERRORS * self.standard_error(self.start_windows);
        let ends_worse = end - self.start > self.allowed.max(unsettled_margin);
        Drift {
            figure: self.series.tracked.metric.key(),
            start: self.start.abs(),
            end: end.abs(),
            change: end / self.start - 1.0,
            detectable: self.margin(self.start_windows) / self.start.abs(),
            is_unsettled: ends_worse && !has_incident,
        }
    }
}
