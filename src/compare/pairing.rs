//! Pairs two sides' points, and finds how each figure changed.

use super::noise::{self, Noise, Sample};
use super::run::Measurement;
use super::{Figure, PointKey, Run};
use crate::base::text::listed;

/// A point that either side has.
pub(super) struct Pair<'a> {
    pub key: PointKey,
    /// For each side, the repeats of each run that has the point.
    pub sides: [Vec<Vec<&'a Measurement>>; 2],
}

/// One figure at a point that both sides have.
pub(super) struct Row {
    pub key: PointKey,
    pub figure: Figure,
    /// Geometric means.
    pub values: [Option<f64>; 2],
    /// Whether the second side lacks the figure in any repeat.
    pub has_gaps: bool,
    /// Absent if a side lacks the figure, or the point is not comparable.
    pub change: Option<Change>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Change {
    /// Of the second side over the first.
    pub log_ratio: f64,
    pub noise: Option<Noise>,
}

impl<'a> Pair<'a> {
    pub fn is_shared(&self) -> bool {
        self.sides.iter().all(|runs| !runs.is_empty())
    }

    pub fn measurements(&self, side: usize) -> impl Iterator<Item = &'a Measurement> {
        self.sides[side].iter().flatten().copied()
    }

    fn samples(&self, figure: Figure) -> [Sample; 2] {
        let of_run = |run: &Vec<&Measurement>| -> Vec<_> {
            run.iter().filter_map(|repeat| repeat.readings.get(&figure).copied()).collect()
        };
        self.sides.each_ref().map(|runs| runs.iter().map(of_run).filter(|run| !run.is_empty()).collect())
    }

    /// A stand-in is of use only where a side has it and lacks the figure itself.
    fn needs(&self, figure: Figure) -> bool {
        let has = |figure, side| self.measurements(side).any(|repeat| repeat.readings.contains_key(&figure));
        figure.stands_in_for().is_none_or(|better| (0..2).any(|side| has(figure, side) && !has(better, side)))
    }
}

/// In the order of their keys, from the measurements that `counts` accepts.
pub(super) fn pairs<'a>(sides: [&'a [Run]; 2], counts: fn(&Measurement) -> bool) -> Vec<Pair<'a>> {
    let counted = |run: &'a Run| run.points.iter().filter(move |point| counts(point));
    let mut keys: Vec<PointKey> =
        sides.into_iter().flatten().flat_map(counted).map(|point| point.key).collect();
    keys.sort_by(PointKey::order);
    keys.dedup();
    let pair = |key: PointKey| {
        let repeats = |run: &'a Run| counted(run).filter(|point| point.key == key).collect::<Vec<_>>();
        Pair {
            key,
            sides: sides.map(|runs| runs.iter().map(repeats).filter(|run| !run.is_empty()).collect()),
        }
    };
    keys.into_iter().map(pair).collect()
}

/// By point, then by figure.
pub(super) fn rows(
    pairs: &[Pair<'_>],
    figures: &[Figure],
    is_comparable: &dyn Fn(PointKey) -> bool,
) -> Vec<Row> {
    let mut rows: Vec<Row> =
        figures.iter().flat_map(|&figure| rows_of(figure, pairs, is_comparable)).collect();
    rows.sort_by(|a, b| a.key.order(&b.key));
    rows
}

fn rows_of(figure: Figure, pairs: &[Pair<'_>], is_comparable: &dyn Fn(PointKey) -> bool) -> Vec<Row> {
    let wanted = pairs.iter().filter(|pair| pair.is_shared() && pair.needs(figure));
    let samples: Vec<(&Pair<'_>, [Sample; 2])> = wanted.map(|pair| (pair, pair.samples(figure))).collect();
    let has_change = |(pair, sides): &&(&Pair<'_>, [Sample; 2])| {
        is_comparable(pair.key) && !sides.iter().any(Vec::is_empty)
    };
    let changing: Vec<&[Sample; 2]> = samples.iter().filter(has_change).map(|(_, sides)| sides).collect();
    let mut noises = noise::estimate(&changing).into_iter();
    let row = |entry @ (pair, sides): &(&Pair<'_>, [Sample; 2])| Row {
        key: pair.key,
        figure,
        values: sides.each_ref().map(|sample| (!sample.is_empty()).then(|| noise::centre(sample).exp())),
        has_gaps: pair.measurements(1).any(|repeat| !repeat.readings.contains_key(&figure)),
        change: has_change(&entry).then(|| Change {
            log_ratio: noise::centre(&sides[1]) - noise::centre(&sides[0]),
            noise: noises.next().flatten(),
        }),
    };
    samples.iter().map(row).collect()
}

/// The points that only this side has, as words.
pub(super) fn only_in(pairs: &[Pair<'_>], side: usize) -> Option<String> {
    let lone = pairs.iter().filter(|pair| pair.sides[1 - side].is_empty());
    listed(lone.map(|pair| pair.key.to_string()))
}
