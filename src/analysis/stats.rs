//! Distributions.

use hdrhistogram::Histogram;

use super::Distribution;

/// `None` for a zero or missing denominator, so that nothing unmeasured becomes 0 or NaN.
pub(crate) fn ratio(numerator: f64, denominator: f64) -> Option<f64> {
    (denominator > 0.0).then(|| numerator / denominator)
}

pub(crate) fn sorted(values: impl Iterator<Item = f64>) -> Vec<f64> {
    let mut sorted: Vec<f64> = values.collect();
    sorted.sort_unstable_by(f64::total_cmp);
    sorted
}

/// Interpolated linearly, as NumPy does.
pub(crate) fn percentile(sorted: &[f64], percent: f64) -> Option<f64> {
    let rank = percent * sorted.len().checked_sub(1)? as f64 / 100.0;
    let (below, above) = (sorted[rank.floor() as usize], sorted[rank.ceil() as usize]);
    Some(below + (above - below) * rank.fract())
}

impl Distribution {
    /// Exact. `None` if there are no values.
    pub(crate) fn of(values: impl Iterator<Item = f64>) -> Option<Self> {
        let sorted = sorted(values);
        let (&min, &max, n) = (sorted.first()?, sorted.last()?, sorted.len() as f64);
        let mean = sorted.iter().sum::<f64>() / n;
        let variance = sorted.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / n;
        let [p50, p90, p95, p99] =
            [50.0, 90.0, 95.0, 99.0].map(|percent| percentile(&sorted, percent).unwrap_or(max));
        Some(Self { n: n as u64, mean, std: variance.sqrt(), min, p50, p90, p95, p99, max })
    }
}

/// Gaps between moments, which are too many to keep. Percentiles are within 0.1%; the rest is exact.
pub(super) struct Gaps {
    histogram: Histogram<u64>,
    sum_us: u128,
    sum_of_squares: u128,
    min_us: u64,
    max_us: u64,
}

impl Default for Gaps {
    fn default() -> Self {
        let histogram = Histogram::new(3).expect("three significant digits are allowed");
        Self { histogram, sum_us: 0, sum_of_squares: 0, min_us: u64::MAX, max_us: 0 }
    }
}

impl Gaps {
    /// Longer than any request may take; it keeps the sums of a damaged record from overflowing.
    const LONGEST_US: u64 = 1 << 45;

    pub fn add_between(&mut self, arrivals_us: &[u64]) {
        for pair in arrivals_us.windows(2) {
            let gap_us = pair[1].saturating_sub(pair[0]).min(Self::LONGEST_US);
            self.histogram.record(gap_us).expect("the histogram grows to fit");
            self.sum_us += u128::from(gap_us);
            self.sum_of_squares += u128::from(gap_us).pow(2);
            (self.min_us, self.max_us) = (self.min_us.min(gap_us), self.max_us.max(gap_us));
        }
    }

    pub fn distribution(&self) -> Option<Distribution> {
        let n = self.histogram.len();
        let mean_us = ratio(self.sum_us as f64, n as f64)?;
        let variance = (self.sum_of_squares as f64 / n as f64 - mean_us.powi(2)).max(0.0);
        // The histogram gives a bucket's upper edge, which may lie above every value.
        let [p50, p90, p95, p99] = [0.5, 0.9, 0.95, 0.99]
            .map(|quantile| self.histogram.value_at_quantile(quantile).min(self.max_us) as f64 / 1e3);
        let (min, max) = (self.min_us as f64 / 1e3, self.max_us as f64 / 1e3);
        Some(Distribution {
            n,
            mean: mean_us / 1e3,
            std: variance.sqrt() / 1e3,
            min,
            p50,
            p90,
            p95,
            p99,
            max,
        })
    }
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
        let mut gaps = Gaps::default();
        gaps.add_between(&[5]);
        assert_eq!(gaps.distribution(), None);
    }

    #[test]
    fn gaps_keep_their_exact_mean_and_extremes() {
        let mut gaps = Gaps::default();
        gaps.add_between(&[0, 10_000, 20_000, 30_000, 3_630_001]);
        let found = gaps.distribution().unwrap();
        assert_eq!((found.n, found.min, found.mean, found.max), (4, 10.0, 907.50025, 3600.001));
        assert!((10.0..=10.01).contains(&found.p50) && found.p99 == found.max);
    }
}
