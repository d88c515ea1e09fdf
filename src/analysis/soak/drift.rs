//! Figures that got worse than they began: by more than is allowed, and by more than their own noise.

use std::collections::BTreeMap;

use super::{BaselineDelta, Drift, Incident, MIN_JUDGED_WINDOWS};
use crate::analysis::stats::{percentile, ratio, sorted};
use crate::analysis::{Latencies, PointSummary, Rates, Window};
use crate::base::units::number;
use crate::model::plan::{SoakBaseline, SoakPlan};

const GIB: f64 = (1u64 << 30) as f64;

struct Followed {
    key: &'static str,
    name: &'static str,
    unit: &'static str,
    /// 1 if more is worse, else -1.
    worse: f64,
    /// A smaller change is within the client's own jitter, or matters to nobody.
    least: f64,
    of: fn(&Window) -> Option<f64>,
}

const fn falling(
    key: &'static str,
    name: &'static str,
    unit: &'static str,
    of: fn(&Window) -> Option<f64>,
) -> Followed {
    Followed { key, name, unit, worse: -1.0, least: 0.0, of }
}

const fn rising(
    key: &'static str,
    name: &'static str,
    (least, unit): (f64, &'static str),
    of: fn(&Window) -> Option<f64>,
) -> Followed {
    Followed { key, name, unit, worse: 1.0, least, of }
}

const FOLLOWED: [Followed; 7] = [
    falling("output_tokens_per_s", "Output", " tokens/s", |of| of.rates.output_tokens_per_s),
    rising("ttft_p50_ms", "Median TTFT", (10.0, " ms"), |of| Some(of.latencies.ttft_ms?.p50)),
    rising("tpot_p50_ms", "Median TPOT", (0.2, " ms"), |of| Some(of.latencies.tpot_ms?.p50)),
    falling("acceptance_length", "Acceptance", " tokens a step", |of| {
        of.spec_decode.as_ref()?.acceptance_length
    }),
    falling("acceptance_rate", "The acceptance rate", "", |of| {
        of.spec_decode.as_ref().filter(|spec| spec.acceptance_length.is_none())?.acceptance_rate
    }),
    rising("server_memory_gib", "The server's memory", (0.05, " GiB"), |of| {
        Some(of.resources.as_ref()?.process_memory_peak_bytes? as f64 / GIB)
    }),
    rising("gpu_memory_gib", "GPU memory", (0.05, " GiB"), |of| {
        Some(of.resources.as_ref()?.gpu_memory_peak_bytes? as f64 / GIB)
    }),
];

/// A figure over the steady windows that have it, signed so that more is worse.
struct Course<'a> {
    figure: &'a Followed,
    windows: Vec<&'a Window>,
    values: Vec<f64>,
    /// How many of the first values make the start.
    opening: usize,
    start: f64,
    /// The standard deviation of one window.
    noise: f64,
}

/// `steady` may be the windows so far: the start is settled by the plan, so a live alert agrees with the verdict.
pub(crate) fn drifts(steady: &[&Window], plan: &SoakPlan, planned_s: f64) -> (Vec<Drift>, Vec<Incident>) {
    let opening = ((planned_s / plan.window_s / 5.0) as usize).clamp(2, 10);
    let (mut all, mut troubles) = (Vec::new(), Vec::new());
    for course in FOLLOWED.iter().filter_map(|figure| Course::of(figure, steady, opening)) {
        let course = course.before_an_early_fall(plan);
        let allowed = course.allowed(plan);
        let trouble = course.trouble(allowed);
        let end = mean(&course.values[course.values.len() - course.opening..]);
        let is_suspect = end - course.start > allowed.max(3.0 * course.error(course.opening));
        all.push(Drift {
            figure: course.figure.key.to_owned(),
            start: course.start.abs(),
            end: end.abs(),
            change: end / course.start - 1.0,
            detectable: course.margin(course.opening) / course.start.abs(),
            is_unsettled: is_suspect && trouble.is_none(),
        });
        troubles.extend(trouble);
    }
    (all, troubles)
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

impl<'a> Course<'a> {
    fn of(figure: &'a Followed, steady: &[&'a Window], opening: usize) -> Option<Self> {
        let measured =
            steady.iter().filter_map(|&window| Some((window, (figure.of)(window)? * figure.worse)));
        let (windows, values): (Vec<_>, Vec<_>) = measured.unzip();
        let opening = Some(opening.min(values.len() / 2)).filter(|_| values.len() >= MIN_JUDGED_WINDOWS)?;
        let start = Some(mean(&values[..opening])).filter(|start| start.is_normal())?;
        Some(Self { figure, noise: noise(&values), windows, values, opening, start })
    }

    fn allowed(&self, plan: &SoakPlan) -> f64 {
        (plan.max_drift * self.start.abs()).max(self.figure.least)
    }

    /// A lasting fall within the opening would pass for part of the start, so the start ends before it.
    fn before_an_early_fall(self, plan: &SoakPlan) -> Self {
        let shortened = |opening: usize| Self {
            opening,
            start: mean(&self.values[..opening]),
            windows: self.windows.clone(),
            values: self.values.clone(),
            ..self
        };
        let clearness = |early: &Self| {
            let (later, allowed) = (&self.values[early.opening..], early.allowed(plan));
            let (fall, margin) = (mean(later) - early.start, early.margin(later.len()));
            let is_early = mean(&self.values[early.opening..self.opening]) - early.start > allowed / 2.0;
            (is_early && early.start.is_normal() && fall > allowed.max(margin))
                .then(|| fall * (early.opening as f64).sqrt())
        };
        let falls = (1..self.opening).map(shortened).filter_map(|early| Some((clearness(&early)?, early)));
        falls.max_by(|a, b| a.0.total_cmp(&b.0)).map_or(self, |(_, early)| early)
    }

    /// Of the difference between the start and the mean of `count` later windows.
    fn error(&self, count: usize) -> f64 {
        self.noise * (1.0 / self.opening as f64 + 1.0 / count as f64).sqrt()
    }

    /// Four standard errors, since many stretches and figures are tried, and more while the noise is known from few windows.
    fn margin(&self, count: usize) -> f64 {
        (4.0 + 24.0 / self.values.len() as f64) * self.error(count)
    }

    /// Stretches of two windows, four, eight and so on are tried: short ones find a step, and long ones a slide under noise.
    fn trouble(&self, allowed: f64) -> Option<Incident> {
        let later = &self.values[self.opening..];
        let lengths = std::iter::successors(Some(2), |length| Some(2 * length))
            .take_while(|&length| length <= later.len());
        let stretches = lengths.flat_map(|length| later.windows(length).enumerate());
        // A single bad window is a hiccup, so most of a stretch has to be bad too.
        let clearly_worse = stretches.filter(|(_, stretch)| {
            let bad = stretch.iter().filter(|&value| value - self.start > allowed / 2.0).count();
            mean(stretch) - self.start > allowed.max(self.margin(stretch.len())) && 2 * bad > stretch.len()
        });
        let found: Vec<(usize, f64)> = clearly_worse
            .map(|(from, stretch)| (self.opening + from + stretch.len(), mean(stretch)))
            .collect();
        let first_end = found.iter().map(|&(end, _)| end).min()?;
        let worst = found.iter().map(|&(_, level)| level).fold(f64::MIN, f64::max);

        let is_ordinary = |value: &f64| value - self.start <= self.noise.max(allowed / 10.0);
        let began = self.values[..first_end - 1].iter().rposition(is_ordinary).map_or(0, |last| last + 1);
        let has_recovered =
            self.values[self.values.len() - 2..].iter().all(|value| value - self.start <= allowed / 2.0);
        let last_bad = self
            .values
            .iter()
            .rposition(|value| value - self.start > allowed / 2.0)
            .filter(|_| has_recovered);
        let ended_s = last_bad.map(|last| self.windows[last].start_s + self.windows[last].duration_s);

        let Followed { key, name, unit, worse, .. } = self.figure;
        let (way, percent) =
            (if *worse > 0.0 { "rose" } else { "fell" }, 100.0 * (worst / self.start - 1.0).abs());
        let (from, to) = (number(Some(self.start.abs())), number(Some(worst.abs())));
        let message = format!("{name} {way} by {percent:.0}%, from {from} to {to}{unit}.");
        Some(Incident {
            figure: Some((*key).to_owned()),
            ..Incident::new("drift", self.windows[began].start_s, ended_s, message)
        })
    }
}

/// From the steps between neighbours, less their usual size and their largest few, so that neither
/// a slide nor a jump passes for noise.
fn noise(values: &[f64]) -> f64 {
    let steps = sorted(values.windows(2).map(|pair| pair[1] - pair[0]));
    let usual = percentile(&steps, 50.0).unwrap_or(0.0);
    let surprises = sorted(steps.iter().map(|step| (step - usual).abs()));
    // For normal noise, the mean of all but the largest tenth is 0.93 of a window's deviation.
    mean(&surprises[..surprises.len() - surprises.len().div_ceil(10)]) / 0.93
}

/// Of the steady state where there is one, since a short run's start and end weigh more than a soak's.
pub(crate) fn baseline_figures(point: &PointSummary) -> BTreeMap<String, f64> {
    let steady = point
        .steady
        .as_ref()
        .filter(|steady| steady.rates.output_tokens_per_s.is_some() && steady.latencies.ttft_ms.is_some());
    let (rates, latencies): (Rates, Latencies) =
        steady.map_or((point.rates, point.latencies), |steady| (steady.rates, steady.latencies));
    let figures = [
        ("output_tokens_per_s", rates.output_tokens_per_s),
        ("ttft_p50_ms", latencies.ttft_ms.map(|ttft| ttft.p50)),
        ("ttft_p95_ms", latencies.ttft_ms.map(|ttft| ttft.p95)),
        ("tpot_p50_ms", latencies.tpot_ms.map(|tpot| tpot.p50)),
        ("acceptance_length", point.spec_decode.as_ref().and_then(|spec| spec.acceptance_length)),
    ];
    figures.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
}

pub(super) fn distances(baseline: &SoakBaseline, point: &PointSummary) -> Vec<BaselineDelta> {
    let own = baseline_figures(point);
    let distance = |(figure, &baseline): (&String, &f64)| {
        let soak = own.get(figure).copied();
        BaselineDelta {
            figure: figure.clone(),
            baseline,
            soak,
            change: soak.and_then(|soak| ratio(soak - baseline, baseline)),
        }
    };
    baseline.metrics.iter().map(distance).collect()
}
