//! How often a comparison and the gate may be wrong.

/// The family-wise error rate: the chance that any interval of a comparison misses. The Bonferroni
/// correction (Dunn, 1961) shares it among them. A table has dozens, and at 5% each, equal runs would show
/// a change more often than not.
pub(super) const FAMILY_ALPHA: f64 = 0.05;
/// The chance that noise alone fails an unchanged build. The Bonferroni correction (Dunn, 1961) shares it
/// among all metrics and points.
pub(super) const FALSE_FAIL_RATE: f64 = 0.01;
/// The chance that a metric which is worse by just the tolerance passes.
pub(super) const FALSE_PASS_RATE: f64 = 0.1;
