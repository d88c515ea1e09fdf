//! How far a change can be trusted. Everything here is about the logs of figures, where a ratio is a
//! difference, and where a fast point and a slow one have noise of one size.
//!
//! A measurement is its side's true value, plus the luck of its run (a night's machine, a start of
//! the server), plus the luck of its repeat. More repeats average out only the last.

use serde::Serialize;
use statrs::distribution::{ContinuousCDF, FisherSnedecor, StudentsT};

use super::run::Reading;

/// Points and sides share their noise, unless one looks noisier by more than chance makes it this often.
const NOISIER: f64 = 0.05;
/// Taking a point for quieter than the others cries wolf if it is wrong, and so needs far more evidence.
const QUIETER: f64 = 0.001;
/// With fewer, Student's t is so wide that a second baseline run would let a halved throughput by.
pub(super) const MIN_FREEDOM_OF_RUNS: f64 = 3.0;
/// 0.01%. Measurements that agree exactly are still no finer than their clocks.
const MIN_ERROR: f64 = 1e-4;

/// A variance, and the degrees of freedom that it rests on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Spread {
    pub variance: f64,
    pub freedom: f64,
}

/// The best that there was, from the least to the most that it sees.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum NoiseSource {
    WithinRun,
    Repeats,
    Runs,
}

/// One side's readings of one figure at one point: the repeats of each run. None is empty.
pub(super) type Sample = Vec<Vec<Reading>>;

/// The noise of a difference between two sides.
#[derive(Clone, Copy, Debug)]
pub(super) struct Noise {
    pub source: NoiseSource,
    pub freedom: f64,
    pub sides: [SideNoise; 2],
}

#[derive(Clone, Copy, Debug)]
pub(super) struct SideNoise {
    pub run_variance: f64,
    pub repeat_variance: f64,
    pub runs: f64,
    /// In each run; their harmonic mean.
    pub repeats: f64,
}

impl Spread {
    pub const UNKNOWN: Self = Self { variance: 0.0, freedom: 0.0 };

    pub(super) fn of(values: &[f64]) -> Self {
        if values.len() < 2 {
            return Self::UNKNOWN;
        }
        let (centre, freedom) = (mean(values.iter().copied()), values.len() as f64 - 1.0);
        Self { variance: values.iter().map(|value| (value - centre).powi(2)).sum::<f64>() / freedom, freedom }
    }

    fn is_known(self) -> bool {
        self.freedom > 0.0
    }

    fn pooled(all: impl IntoIterator<Item = Self>) -> Self {
        let (squares, freedom) = all.into_iter().fold((0.0, 0.0), |(squares, freedom), one| {
            (squares + one.variance * one.freedom, freedom + one.freedom)
        });
        if freedom > 0.0 { Self { variance: squares / freedom, freedom } } else { Self::UNKNOWN }
    }

    /// Fisher's F test.
    fn exceeds(self, other: Self, chance: f64) -> bool {
        let ratio = (self.variance + MIN_ERROR.powi(2)) / (other.variance + MIN_ERROR.powi(2));
        ratio > 1.0 && FisherSnedecor::new(self.freedom, other.freedom).is_ok_and(|f| f.sf(ratio) < chance)
    }
}

impl Noise {
    pub fn standard_error(&self) -> f64 {
        let of_side =
            |side: &SideNoise| (side.run_variance + side.repeat_variance / side.repeats) / side.runs;
        self.sides.iter().map(of_side).sum::<f64>().sqrt().max(MIN_ERROR)
    }

    /// What noise alone exceeds, in one direction, with this chance.
    pub fn margin(&self, chance: f64) -> f64 {
        let t = StudentsT::new(0.0, 1.0, self.freedom.min(1000.0)).expect("known noise has some freedom");
        t.inverse_cdf(1.0 - chance) * self.standard_error()
    }
}

pub(super) fn mean(values: impl Iterator<Item = f64>) -> f64 {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    sum / count
}

fn run_means(sample: &Sample) -> Vec<f64> {
    sample.iter().map(|run| mean(run.iter().map(|reading| reading.log))).collect()
}

/// Each run weighs the same, however many repeats it has.
pub(super) fn centre(sample: &Sample) -> f64 {
    mean(run_means(sample).into_iter())
}

/// For one figure, at each point. It is absent where nothing shows the noise.
pub(super) fn estimate(points: &[&[Sample; 2]]) -> Vec<Option<Noise>> {
    let spreads = |of: fn(&Sample) -> Spread| -> Vec<[Spread; 2]> {
        points.iter().map(|sides| sides.each_ref().map(of)).collect()
    };
    let of_runs = spreads(|sample| Spread::of(&run_means(sample)));
    let of_repeats = spreads(|sample| {
        let logs = |run: &Vec<Reading>| run.iter().map(|reading| reading.log).collect::<Vec<_>>();
        Spread::pooled(sample.iter().map(|run| Spread::of(&logs(run))))
    });
    let within = spreads(|sample| Spread::pooled(sample.iter().flatten().map(|reading| reading.within)));
    // A bad night is bad at every point, so more points are no more evidence about nights.
    let runs_freedom = of_runs.iter().map(|[a, b]| a.freedom + b.freedom).fold(0.0, f64::max);

    let at_point = |(index, sample): (usize, &&[Sample; 2])| {
        let (runs, repeats) = (shared(&of_runs, index), shared(&of_repeats, index));
        // A search repeats only its edge, which is too little to speak for the other points.
        let has_repeats =
            Spread::pooled(of_repeats[index]).is_known() || repeats[0].freedom >= MIN_FREEDOM_OF_RUNS;
        let (source, repeats) = match (runs[0].is_known(), has_repeats) {
            (true, _) => (NoiseSource::Runs, repeats),
            (false, true) => (NoiseSource::Repeats, repeats),
            // Too short a point cannot borrow: a longer one's stretches say nothing of its few requests.
            (false, false) if !Spread::pooled(within[index]).is_known() => return None,
            (false, false) => (NoiseSource::WithinRun, shared(&within, index)),
        };
        let least = |[a, b]: [Spread; 2]| a.freedom.min(b.freedom);
        let freedom = match source {
            NoiseSource::Runs => least(runs).min(runs_freedom).max(MIN_FREEDOM_OF_RUNS),
            _ => least(repeats),
        };
        Some(Noise { source, freedom, sides: split(sample, runs, repeats) })
    };
    points.iter().enumerate().map(at_point).collect()
}

/// Each side's spread at one point, pooled over the points with like noise, and with the other side
/// unless it is the noisier. A side with a single run or repeat so takes the other's.
fn shared(points: &[[Spread; 2]], index: usize) -> [Spread; 2] {
    let alike = pooled_with_alike(points, index, Spread::pooled);
    let overall = [0, 1].map(|side| Spread::pooled(points.iter().map(|sides| sides[side])));
    [0, 1].map(|side| {
        let is_noisier = |sides: [Spread; 2]| sides[side].exceeds(sides[1 - side], NOISIER);
        let here = if is_noisier(alike) { alike[side] } else { Spread::pooled(alike) };
        // A few repeats of a noisy side may agree by luck, and pass for those of the quiet one.
        let alone = is_noisier(overall).then(|| pooled_with_alike(points, index, |sides| sides[side])[side]);
        alone.filter(|alone| alone.variance > here.variance).unwrap_or(here)
    })
}

fn pooled_with_alike(
    points: &[[Spread; 2]],
    index: usize,
    by: impl Fn([Spread; 2]) -> Spread,
) -> [Spread; 2] {
    let own = by(points[index]);
    let is_alike = |other: Spread| !own.exceeds(other, NOISIER) && !other.exceeds(own, QUIETER);
    let alike: Vec<&[Spread; 2]> = points.iter().filter(|sides| is_alike(by(**sides))).collect();
    [0, 1].map(|side| Spread::pooled(alike.iter().map(|sides| sides[side])))
}

/// Runs' means differ partly by the luck of their repeats. What that leaves is the runs' own.
fn split(sample: &[Sample; 2], of_runs: [Spread; 2], of_repeats: [Spread; 2]) -> [SideNoise; 2] {
    let repeats = sample.each_ref().map(|runs| 1.0 / mean(runs.iter().map(|run| 1.0 / run.len() as f64)));
    let explained = Spread::pooled([0, 1].map(|side| Spread {
        variance: of_repeats[side].variance / repeats[side],
        freedom: sample[side].len() as f64 - 1.0,
    }));
    [0, 1].map(|side| SideNoise {
        run_variance: (of_runs[side].variance - explained.variance).max(0.0),
        repeat_variance: of_repeats[side].variance,
        runs: sample[side].len() as f64,
        repeats: repeats[side],
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample(runs: &[&[f64]]) -> Sample {
        runs.iter()
            .map(|run| run.iter().map(|&log| Reading { log, within: Spread::UNKNOWN }).collect())
            .collect()
    }

    #[test]
    fn repeats_give_students_interval() {
        let sides = [sample(&[&[1.0, 2.0, 3.0]]), sample(&[&[2.0, 4.0, 6.0]])];
        let noise = estimate(&[&sides])[0].unwrap();
        // A pooled variance of 2.5, and 2.776445 from a table of t at 4 degrees of freedom.
        assert!((noise.margin(0.025) - 2.776445 * (2.5_f64 * 2.0 / 3.0).sqrt()).abs() < 1e-5);
    }

    #[test]
    fn one_run_against_several_gives_a_prediction_interval() {
        let nights = sample(&[&[1.0, 1.0], &[2.0, 2.0], &[3.0, 3.0], &[4.0, 4.0], &[5.0, 5.0]]);
        let noise = estimate(&[&[nights, sample(&[&[3.0; 50]])]])[0].unwrap();
        assert_eq!((noise.source, noise.freedom), (NoiseSource::Runs, 4.0));
        assert!((noise.standard_error() - (2.5_f64 * (1.0 + 1.0 / 5.0)).sqrt()).abs() < 1e-9);
    }
}
