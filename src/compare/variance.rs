//! Means and sample variances.

/// An estimate of a variance.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Variance {
    pub value: f64,
    /// Its degrees of freedom.
    pub df: f64,
}

impl Variance {
    /// It has no weight when it is pooled with others.
    pub const UNKNOWN: Self = Self { value: 0.0, df: 0.0 };

    /// The unbiased sample variance.
    pub fn of(values: &[f64]) -> Self {
        if values.len() < 2 {
            return Self::UNKNOWN;
        }
        let mean = mean(values.iter().copied());
        let sum_of_squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
        let df = values.len() as f64 - 1.0;
        Self { value: sum_of_squares / df, df }
    }

    /// The pooled variance: their mean, weighted by degrees of freedom.
    pub fn pooled(parts: impl IntoIterator<Item = Self>) -> Self {
        let mut sum_of_squares = 0.0;
        let mut df = 0.0;
        for part in parts {
            sum_of_squares += part.value * part.df;
            df += part.df;
        }
        if df > 0.0 { Self { value: sum_of_squares / df, df } } else { Self::UNKNOWN }
    }

    pub fn is_known(self) -> bool {
        self.df > 0.0
    }
}

/// NaN without any value.
pub(super) fn mean(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut sum = 0.0;
    let mut count = 0.0;
    for value in values {
        sum += value;
        count += 1.0;
    }
    sum / count
}
