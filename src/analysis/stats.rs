//! Means, percentiles and distributions.

use hdrhistogram::Histogram;
use statrs::function::factorial::ln_binomial;

use super::Distribution;

/// `None` unless the denominator is positive, so that nothing unmeasured becomes 0 or NaN.
pub(crate) fn ratio(numerator: f64, denominator: f64) -> Option<f64> {
    (denominator > 0.0).then(|| numerator / denominator)
}

/// To the nearest count.
pub(super) fn rounded(value: f64) -> u64 {
    value.round() as u64
}

/// NaN if there are no values.
pub(super) fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

pub(crate) fn sorted(values: impl Iterator<Item = f64>) -> Vec<f64> {
    let mut sorted: Vec<f64> = values.collect();
    sorted.sort_unstable_by(f64::total_cmp);
    sorted
}

/// By linear interpolation between the closest ranks: NumPy's default, and type 7 of Hyndman and Fan (1996).
pub(crate) fn percentile(sorted: &[f64], percent: f64) -> Option<f64> {
    let last_index = sorted.len().checked_sub(1)?;
    let rank = percent * last_index as f64 / 100.0;
    let below = sorted[rank.floor() as usize];
    let above = sorted[rank.ceil() as usize];
    Some(below + (above - below) * rank.fract())
}

impl Distribution {
    /// Exact. `None` if there are no values.
    pub(crate) fn of(values: impl Iterator<Item = f64>) -> Option<Self> {
        let sorted = sorted(values);
        let mean = mean(&sorted);
        let variance = sorted.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / sorted.len() as f64;
        Some(Self {
            n: sorted.len() as u64,
            mean,
            std: variance.sqrt(),
            min: *sorted.first()?,
            p50: percentile(&sorted, 50.0)?,
            p90: percentile(&sorted, 90.0)?,
            p95: percentile(&sorted, 95.0)?,
            p99: percentile(&sorted, 99.0)?,
            max: *sorted.last()?,
        })
    }
}

/// Keeps a histogram's percentiles within 0.1%.
const SIGNIFICANT_DIGITS: u8 = 3;
/// Longer than any request may take. It keeps the sums of a damaged record from overflowing.
const MAX_INTERVAL_US: u64 = 1 << 45;

/// Intervals that are too many to keep, such as ITLs. Their percentiles come from Gil Tene's
/// HdrHistogram, and the rest is exact.
#[derive(Clone)]
pub(super) struct IntervalHistogram {
    histogram: Histogram<u64>,
    sum_us: u128,
    sum_of_squares: u128,
    min_us: u64,
    max_us: u64,
}

impl Default for IntervalHistogram {
    fn default() -> Self {
        let histogram = Histogram::new(SIGNIFICANT_DIGITS).expect("three significant digits are allowed");
        Self { histogram, sum_us: 0, sum_of_squares: 0, min_us: u64::MAX, max_us: 0 }
    }
}

impl IntervalHistogram {
    /// Adds the interval from each time to the next.
    pub fn add_between(&mut self, times_us: &[u64]) {
        for pair in times_us.windows(2) {
            let interval_us = pair[1].saturating_sub(pair[0]).min(MAX_INTERVAL_US);
            self.histogram.record(interval_us).expect("the histogram grows to fit");
            self.sum_us += u128::from(interval_us);
            self.sum_of_squares += u128::from(interval_us).pow(2);
            self.min_us = self.min_us.min(interval_us);
            self.max_us = self.max_us.max(interval_us);
        }
    }

    pub fn len(&self) -> u64 {
        self.histogram.len()
    }

    pub fn share_of_zeros(&self) -> Option<f64> {
        ratio(self.histogram.count_at(0) as f64, self.len() as f64)
    }

    pub fn quantile_ms(&self, quantile: f64) -> f64 {
        // The histogram gives a bucket's upper edge, which may lie above every value.
        self.histogram.value_at_quantile(quantile).min(self.max_us) as f64 / 1e3
    }

    /// In milliseconds.
    pub fn distribution(&self) -> Option<Distribution> {
        let n = self.histogram.len();
        let mean_us = ratio(self.sum_us as f64, n as f64)?;
        let variance = (self.sum_of_squares as f64 / n as f64 - mean_us.powi(2)).max(0.0);
        Some(Distribution {
            n,
            mean: mean_us / 1e3,
            std: variance.sqrt() / 1e3,
            min: self.min_us as f64 / 1e3,
            p50: self.quantile_ms(0.5),
            p90: self.quantile_ms(0.9),
            p95: self.quantile_ms(0.95),
            p99: self.quantile_ms(0.99),
            max: self.max_us as f64 / 1e3,
        })
    }
}

/// One-sided, by Fisher's exact test: the chance that at equal rates `second` has as many of the events as it does, or
/// more. Each side is its events and its trials.
pub(super) fn fisher_p_value(first: [u64; 2], second: [u64; 2]) -> f64 {
    let [events, trials] = [first[0] + second[0], first[1] + second[1]];
    if second[0] == 0 || first[1] == 0 {
        return 1.0;
    }
    let ln_chance = |in_second: u64| {
        ln_binomial(events, in_second) + ln_binomial(trials - events, second[1] - in_second)
            - ln_binomial(trials, second[1])
    };
    (second[0]..=events.min(second[1])).map(|in_second| ln_chance(in_second).exp()).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_numpys() {
        let found = Distribution::of([40.0, 10.0, 30.0, 20.0, 100.0].into_iter()).unwrap();
        // numpy.percentile([10, 20, 30, 40, 100], [50, 90, 95, 99]), then numpy.std.
        let expected = [30.0, 76.0, 88.0, 97.6, 31.622776601683793];
        for (found, expected) in
            [found.p50, found.p90, found.p95, found.p99, found.std].into_iter().zip(expected)
        {
            assert!((found - expected).abs() < 1e-9, "{found} is not {expected}");
        }
    }

    #[test]
    fn nothing_has_no_distribution() {
        assert_eq!(Distribution::of(std::iter::empty()), None);
        let mut intervals = IntervalHistogram::default();
        intervals.add_between(&[5]);
        assert_eq!(intervals.distribution(), None);
    }

    #[test]
    fn intervals_keep_their_exact_mean_and_extremes() {
        let mut intervals = IntervalHistogram::default();
        intervals.add_between(&[0, 10_000, 20_000, 30_000, 3_630_001]);
        let found = intervals.distribution().unwrap();
        assert_eq!(found.n, 4);
        assert_eq!(found.min, 10.0);
        assert_eq!(found.mean, 907.50025);
        assert_eq!(found.max, 3600.001);
        assert!((10.0..=10.01).contains(&found.p50));
        assert_eq!(found.p99, found.max);
    }
}
