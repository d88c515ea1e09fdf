//! Finds bursts of bad requests, which failed or look corrupt.

use super::{Incident, IncidentKind};
use crate::analysis::Window;
use crate::analysis::stats::ratio;

/// Fewer are no incident, however unlikely they are.
const MIN_BAD_REQUESTS: f64 = 5.0;
/// A burst has this many times the typical share of bad requests. A heuristic: in a busy soak even a
/// slight rise is beyond chance.
const MIN_BURST_FACTOR: f64 = 4.0;
/// The aim is that chance alone gives a burst in at most one of this many points.
const POINTS_PER_FALSE_ALARM: f64 = 500.0;

#[derive(Clone, Copy, Default)]
struct BadRequests {
    bad: f64,
    ended: f64,
}

impl BadRequests {
    fn of<'a>(windows: impl IntoIterator<Item = &'a Window>) -> Self {
        let mut counts = Self::default();
        for window in windows {
            counts.bad = counts.bad + window.failed as f64 + window.suspect as f64;
            counts.ended = counts.ended + window.failed as f64 + window.ok as f64;
        }
        counts
    }
}

fn bad_share<'a>(windows: impl IntoIterator<Item = &'a Window>) -> f64 {
    let BadRequests { bad, ended } = BadRequests::of(windows);
    ratio(bad, ended).unwrap_or(0.0)
}

/// The stretches of neighbouring windows that have far more bad requests than the point as a whole.
pub(super) fn find(windows: &[Window]) -> Vec<Incident> {
    let overall_share = bad_share(windows);
    let typical_share = typical_bad_share(windows);
    let is_elevated = |window: &Window| bad_share([window]) > overall_share;
    let calm_share = bad_share(windows.iter().filter(|window| !is_elevated(window)));
    // A Bonferroni correction, since a burst could start in any window.
    let min_exponent = (POINTS_PER_FALSE_ALARM * windows.len() as f64).ln();

    let mut bursts = Vec::new();
    for stretch in windows.chunk_by(|a, b| is_elevated(a) == is_elevated(b)) {
        let BadRequests { bad, ended } = BadRequests::of(stretch);
        let is_burst = is_elevated(&stretch[0])
            && bad >= MIN_BAD_REQUESTS.max(MIN_BURST_FACTOR * typical_share * ended)
            && chernoff_exponent(bad, overall_share * ended) >= min_exponent;
        if is_burst {
            bursts.push(burst_incident(stretch, calm_share));
        }
    }
    bursts
}

/// Over the best three quarters of the windows, and never the worst one. That understates an even
/// rate, so it serves only to keep small rises out, and not as the expected value.
fn typical_bad_share(windows: &[Window]) -> f64 {
    let mut best: Vec<&Window> = windows.iter().filter(|window| window.ok > 0 || window.failed > 0).collect();
    best.sort_by(|&a, &b| bad_share([a]).total_cmp(&bad_share([b])));
    best.truncate((3 * best.len()).div_ceil(4).min(best.len().saturating_sub(1)));
    bad_share(best)
}

/// The Chernoff bound on a Poisson variable's upper tail: it reaches `count` with a probability of at
/// most e to the minus this (Mitzenmacher and Upfal, Probability and Computing, chapter 5).
fn chernoff_exponent(count: f64, expected: f64) -> f64 {
    count * (count / expected).ln() - count + expected
}

fn burst_incident(stretch: &[Window], calm_share: f64) -> Incident {
    let BadRequests { bad, ended } = BadRequests::of(stretch);
    let has_suspects = stretch.iter().any(|window| window.suspect > 0);
    let what = if has_suspects { "failed or looked corrupt" } else { "failed" };
    let message =
        format!("{bad} of {ended} requests {what}, against {:.1}% at calm times.", 100.0 * calm_share);
    Incident::new(IncidentKind::ErrorBurst, stretch[0].start_s, stretch.last().map(Window::end_s), message)
}
