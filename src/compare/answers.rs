//! Pairs the two sides' answers question by question, which sees a far smaller loss than their scores would.

use std::collections::BTreeMap;

use serde::Serialize;

use super::PointKey;
use super::pairing::Pair;
use crate::analysis::PairedCounts;

/// At one point. A question that a side answered several times counts by its share of right answers.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Answers {
    pub point: String,
    #[serde(skip)]
    pub key: PointKey,
    #[serde(flatten)]
    pub discord: PairedCounts,
    /// The scores over the paired questions, in percent.
    pub first: f64,
    pub second: f64,
    /// The 95% interval of the second less the first.
    pub interval: [f64; 2],
    /// Questions that the first side got right, and for which the second has no mark.
    pub unmarked: u64,
}

pub(super) fn paired(pairs: &[Pair<'_>]) -> Vec<Answers> {
    pairs.iter().filter_map(of_pair).collect()
}

/// Whether both sides asked questions there, whatever came of them.
pub(super) fn were_asked(pair: &Pair<'_>) -> bool {
    (0..2).all(|side| pair.measurements(side).any(|one| one.accuracy.is_some()))
}

fn of_pair(pair: &Pair<'_>) -> Option<Answers> {
    let [first, second] = [0, 1].map(|side| scores(pair, side));
    let both: Vec<[f64; 2]> =
        first.iter().filter_map(|(id, &before)| Some([before, *second.get(id)?])).collect();
    let count = Some(both.len() as f64).filter(|&count| count > 0.0)?;
    let [before, after] =
        [0, 1].map(|side| 100.0 * both.iter().map(|scores| scores[side]).sum::<f64>() / count);
    // Half an answer each way keeps the interval from vanishing where none changed (Agresti and Min).
    let squares = both.iter().map(|[a, b]| (100.0 * (b - a) - (after - before)).powi(2)).sum::<f64>()
        + 100.0_f64.powi(2);
    let reach = 1.96 * squares.sqrt() / count;
    let changed = |is_it: fn(&&[f64; 2]) -> bool| both.iter().filter(is_it).count() as u64;
    let without_mark = |side| {
        pair.measurements(side)
            .filter_map(|one| one.accuracy.as_ref())
            .map(|all| all.marks.failed + all.marks.cut_short)
            .max()
    };
    let lacking =
        first.iter().filter(|(id, score)| **score > 0.5 && !second.contains_key(*id)).count() as u64;
    Some(Answers {
        point: pair.key.to_string(),
        key: pair.key,
        discord: PairedCounts {
            paired: both.len() as u64,
            lost: changed(|[a, b]| b < a),
            gained: changed(|[a, b]| b > a),
        },
        first: before,
        second: after,
        interval: [after - before - reach, after - before + reach],
        // A smaller sample lacks questions too, and those it never asked.
        unmarked: lacking.min(without_mark(1).unwrap_or(0)),
    })
}

fn scores<'a>(pair: &Pair<'a>, side: usize) -> BTreeMap<&'a str, f64> {
    let mut marks: BTreeMap<&str, (f64, f64)> = BTreeMap::new();
    for accuracy in pair.measurements(side).filter_map(|one| one.accuracy.as_ref()) {
        for (id, score) in
            accuracy.right_ids.iter().map(|id| (id, 1.0)).chain(accuracy.wrong_ids.iter().map(|id| (id, 0.0)))
        {
            let (right, all) = marks.entry(id).or_default();
            (*right, *all) = (*right + score, *all + 1.0);
        }
    }
    marks.into_iter().map(|(id, (right, all))| (id, right / all)).collect()
}

impl Answers {
    pub fn sentence(&self) -> String {
        let (Self { point, first, second, interval: [low, high], .. }, PairedCounts { paired, lost, gained }) =
            (self, self.discord);
        let unmarked = if self.unmarked > 0 {
            format!(" {} more that were right now have no mark.", self.unmarked)
        } else {
            String::new()
        };
        format!(
            "At {point}, on {paired} paired questions, accuracy is {first:.1}% against {second:.1}%: {lost} were lost and {gained} gained, \
             a change of {low:+.1} to {high:+.1} points.{unmarked}"
        )
    }

    /// Whether it changed either way, beyond a `chance` of luck.
    pub fn has_changed(&self, chance: f64) -> bool {
        let reversed = PairedCounts { lost: self.discord.gained, gained: self.discord.lost, ..self.discord };
        self.discord.chance_of_loss().min(reversed.chance_of_loss()) < chance / 2.0
    }
}
