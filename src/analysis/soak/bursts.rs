//! Requests that went wrong: far more than usual in some windows, or with corrupt replies all along.

use super::Incident;
use crate::analysis::Window;
use crate::analysis::stats::ratio;
use crate::model::metric::Metric;
use crate::model::slo::Slo;

const MIN_IN_BURST: f64 = 5.0;
/// A sound model repeats itself now and then, so a few suspects are no fault of the server.
const MAX_SUSPECT_SHARE: f64 = 0.05;

/// The requests that failed or look corrupt, and all that ended.
fn counts<'a>(windows: impl IntoIterator<Item = &'a Window>) -> (f64, f64) {
    let add = |(bad, ended): (f64, f64), window: &Window| {
        (bad + window.failed as f64 + window.suspect as f64, ended + window.failed as f64 + window.ok as f64)
    };
    windows.into_iter().fold((0.0, 0.0), add)
}

fn bad_share<'a>(windows: impl IntoIterator<Item = &'a Window>) -> f64 {
    let (bad, ended) = counts(windows);
    ratio(bad, ended).unwrap_or(0.0)
}

/// Such replies count as successes, so the default target does not see them. One for `suspect` takes this rule's place.
pub(crate) fn steady_suspects(windows: &[&Window], slos: &[Slo]) -> Option<Incident> {
    let total = |of: fn(&Window) -> u64| windows.iter().map(|&window| of(window) as f64).sum::<f64>();
    let (suspect, ok) = (total(|window| window.suspect), total(|window| window.ok));
    let is_too_many = suspect >= MIN_IN_BURST.max(MAX_SUSPECT_SHARE * ok)
        && slos.iter().all(|slo| slo.metric != Metric::SuspectReplies);
    let first = windows.iter().find(|window| window.suspect > 0).filter(|_| is_too_many)?;
    let message = format!("{suspect} of {ok} replies were empty or looked corrupt.");
    Some(Incident {
        figure: Some("suspect".to_owned()),
        ..Incident::new("suspect_output", first.start_s, None, message)
    })
}

pub(crate) fn bursts(windows: &[Window]) -> Vec<Incident> {
    let overall = bad_share(windows);
    // Leaving out the worst windows understates an even rate, so this only keeps small rises out.
    let mut calmest: Vec<&Window> =
        windows.iter().filter(|window| window.ok > 0 || window.failed > 0).collect();
    calmest.sort_by(|a, b| bad_share([*a]).total_cmp(&bad_share([*b])));
    calmest.truncate((3 * calmest.len()).div_ceil(4).min(calmest.len().saturating_sub(1)));
    let usual = bad_share(calmest.iter().copied());

    // A burst may be spread thinly over neighbouring windows.
    let is_raised = |window: &Window| bad_share([window]) > overall;
    let calm = bad_share(windows.iter().filter(|window| !is_raised(window)));
    let stretches =
        windows.chunk_by(|a, b| is_raised(a) == is_raised(b)).filter(|stretch| is_raised(&stretch[0]));
    let burst = |stretch: &[Window]| {
        let (bad, ended) = counts(stretch);
        let if_spread_evenly = overall * ended;
        // Chance gives as many with a probability below e to the minus this (Chernoff's bound on a Poisson count).
        let surprise = bad * (bad / if_spread_evenly).ln() - bad + if_spread_evenly;
        let is_burst =
            bad >= MIN_IN_BURST.max(4.0 * usual * ended) && surprise >= (500.0 * windows.len() as f64).ln();
        let (first, last) = (stretch.first()?, stretch.last().filter(|_| is_burst)?);
        let what = if stretch.iter().any(|window| window.suspect > 0) {
            "failed or looked corrupt"
        } else {
            "failed"
        };
        let message =
            format!("{bad} of {ended} requests {what}, against {:.1}% at calm times.", 100.0 * calm);
        Some(Incident::new("error_burst", first.start_s, Some(last.start_s + last.duration_s), message))
    };
    stretches.filter_map(burst).collect()
}
