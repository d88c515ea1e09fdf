//! Judges each figure at each point against its tolerance.

use serde::Serialize;

use super::tolerance::{self, Tolerance};
use super::{FALSE_FAILS, FALSE_PASSES, Verdict};
use crate::compare::pairing::Row;
use crate::compare::settle::{self, Doubt, Settle};
use crate::compare::{Figure, NoiseSource, PointKey};

/// Changes are shares of the baseline: -0.1 is 10% less.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Judged {
    pub point: String,
    #[serde(flatten)]
    pub key: PointKey,
    pub figure: Figure,
    pub baseline: Option<f64>,
    pub candidate: Option<f64>,
    pub change: Option<f64>,
    /// The one-sided 90% bound of the change, on the side of the worse.
    pub at_worst: Option<f64>,
    pub tolerance: f64,
    pub noise_from: Option<NoiseSource>,
    pub verdict: Verdict,
    pub reason: Reason,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Reason {
    WithinTolerance,
    Worse,
    TooNoisy,
    NoiseUnknown,
    NotMeasured,
    NotComparable,
}

/// Whether there is nothing here that could have got worse: replies of one token have no TPOT, and a
/// server without speculation has no acceptance. A figure with a tolerance of its own is expected.
pub(super) fn does_not_apply(row: &Row, tolerances: &[Tolerance]) -> bool {
    let is_expected = tolerances.iter().any(|one| one.figure == Some(row.figure));
    match row.values {
        [None, None] => !is_expected && (row.figure == Figure::TpotP50 || row.figure.is_acceptance()),
        [None, Some(_)] => !is_expected && row.figure.is_acceptance(),
        [Some(_), _] => false,
    }
}

pub(super) fn judge(rows: &[Row], tolerances: &[Tolerance]) -> Vec<Judged> {
    let tests = rows.iter().filter(|row| row.change.is_some()).count() as f64;
    let judge = |row: &Row| {
        let doubt = doubt(row, tolerances);
        let worst_loss = doubt.and_then(|doubt| Some(doubt.loss + doubt.noise?.margin(FALSE_PASSES)));
        let reason = match doubt {
            None if row.values.contains(&None) => Reason::NotMeasured,
            None => Reason::NotComparable,
            Some(Doubt { loss, allowed, noise: Some(noise), .. })
                if loss > allowed && loss > noise.margin(FALSE_FAILS / tests) =>
            {
                Reason::Worse
            }
            Some(_) if row.has_gaps => Reason::NotMeasured,
            Some(Doubt { allowed, .. }) => match worst_loss {
                None => Reason::NoiseUnknown,
                Some(worst) if worst <= allowed => Reason::WithinTolerance,
                Some(_) => Reason::TooNoisy,
            },
        };
        Judged {
            point: row.key.to_string(),
            key: row.key,
            figure: row.figure,
            baseline: row.values[0],
            candidate: row.values[1],
            change: row.change.map(|change| change.log_ratio.exp_m1()),
            at_worst: worst_loss.map(|loss| row.figure.as_loss(loss).exp_m1()),
            tolerance: tolerance::of(row.figure, tolerances),
            noise_from: doubt.and_then(|doubt| Some(doubt.noise?.source)),
            verdict: match reason {
                Reason::WithinTolerance => Verdict::Pass,
                Reason::Worse => Verdict::Fail,
                _ => Verdict::Undecided,
            },
            reason,
        }
    };
    rows.iter().map(judge).collect()
}

/// Absent unless noise is what keeps a figure from its verdict.
pub(super) fn advise(rows: &[Row], judged: &[Judged], tolerances: &[Tolerance]) -> Option<Settle> {
    let is_noisy = judged.iter().any(|one| matches!(one.reason, Reason::TooNoisy | Reason::NoiseUnknown));
    is_noisy
        .then(|| settle::advise(&rows.iter().filter_map(|row| doubt(row, tolerances)).collect::<Vec<_>>()))
}

fn doubt(row: &Row, tolerances: &[Tolerance]) -> Option<Doubt> {
    let (figure, change) = (row.figure, row.change?);
    let allowed = figure.loss_of(tolerance::of(figure, tolerances));
    Some(Doubt { figure, loss: figure.as_loss(change.log_ratio), allowed, noise: change.noise })
}
