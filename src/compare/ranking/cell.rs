//! One configuration at one load, and how it differs from others.

use super::launch_noise::{self, LaunchNoise, LaunchValue};
use super::{Change, Configuration, RankedPoint, RankingRules, SlosMet, Tie};
use crate::compare::lengths::{LengthKind, MeanLengths, TokenTotals};
use crate::compare::metric_change::ChangeOutcome;
use crate::compare::noise::{self, SideSample, critical_t};
use crate::compare::run::MeasuredPoint;
use crate::compare::variance::mean;
use crate::compare::{ComparedRun, PointKey, metrics};
use crate::model::metric::{Latency, Metric};

/// Less than this, however sure, hardly moves a figure.
const MAX_EXTRA_LOST_SHARE: f64 = 0.01;

pub(super) struct Cell {
    /// Its index.
    pub configuration: usize,
    pub point: RankedPoint,
    /// Of the objective. Absent unless it was measured every time.
    pub log: Option<f64>,
    sample: SideSample,
    lengths: Option<MeanLengths>,
    noise: Option<LaunchNoise>,
}

/// The cells of the configurations that finished this point.
pub(super) fn cells_at(key: PointKey, configurations: &[Configuration], rules: &RankingRules) -> Vec<Cell> {
    let mut cells = Vec::new();
    let mut launches = Vec::new();
    let has_point = |run: &&ComparedRun| !repeats_at(key, run).is_empty();
    let starts: Vec<&str> = configurations
        .iter()
        .flat_map(|one| &one.runs)
        .filter(has_point)
        .map(|run| run.info.started.as_str())
        .collect();
    for (index, configuration) in configurations.iter().enumerate() {
        let runs: Vec<&ComparedRun> = configuration.runs.iter().filter(has_point).collect();
        if runs.is_empty() {
            continue;
        }
        let mut cell =
            Cell::new(index, key, &runs.iter().map(|run| repeats_at(key, run)).collect::<Vec<_>>(), rules);
        cell.add_cost(&runs);
        if cell.point.slos_met == SlosMet::Always
            && configuration.runs.iter().any(|run| skipped_after_miss(key, run))
        {
            cell.point.slos_met = SlosMet::Sometimes;
        }
        if cell.log.is_some() {
            let value = |(run, log): (&&ComparedRun, f64)| LaunchValue {
                place: rank_among(&starts, &run.info.started),
                log,
            };
            launches.push(runs.iter().zip(noise::run_means(&cell.sample)).map(value).collect());
        }
        cells.push(cell);
    }
    for (cell, noise) in
        cells.iter_mut().filter(|cell| cell.log.is_some()).zip(launch_noise::of_each(&launches))
    {
        cell.noise = noise;
    }
    cells
}

fn repeats_at(key: PointKey, run: &ComparedRun) -> Vec<&MeasuredPoint> {
    run.points.iter().filter(|point| point.key == key && point.is_complete).collect()
}

/// Whether `--stop-on-miss` left out a measurement of this point, which then counts as a miss too.
fn skipped_after_miss(key: PointKey, run: &ComparedRun) -> bool {
    let plan = &run.info.plan;
    let planned =
        plan.points.iter().filter(|point| point.stored_load() == key.load && point.workload == key.workload);
    plan.stop_on_miss && !run.is_partial() && planned.count() > repeats_at(key, run).len()
}

/// Equal values share the mean of their ranks.
fn rank_among(all: &[&str], own: &str) -> f64 {
    let earlier = all.iter().filter(|&&other| other < own).count();
    let equal = all.iter().filter(|&&other| other == own).count();
    earlier as f64 + equal as f64 / 2.0
}

impl Cell {
    /// `runs` has each run's repeats.
    fn new(configuration: usize, key: PointKey, runs: &[Vec<&MeasuredPoint>], rules: &RankingRules) -> Self {
        let repeats = || runs.iter().flatten();
        let sample_of = |metric: Metric| -> SideSample {
            let observed = |run: &Vec<&MeasuredPoint>| {
                run.iter().filter_map(|repeat| repeat.observations.get(&metric).copied()).collect::<Vec<_>>()
            };
            runs.iter().map(observed).filter(|run| !run.is_empty()).collect()
        };
        let value = |metric: Metric| noise::grand_mean(&sample_of(metric)).map(f64::exp);
        let total = |count: fn(&MeasuredPoint) -> Option<u64>| {
            repeats().filter_map(|repeat| count(repeat)).reduce(u64::saturating_add)
        };
        let sample = sample_of(rules.objective);
        // A launch without the figure, such as one in which everything failed, must not just drop out of the mean.
        let log = noise::grand_mean(&sample).filter(|_| repeats().all(|repeat| repeat.has(rules.objective)));
        let of_pooling = |metric: Metric| value(metric).filter(|_| key.workload.is_pooling());
        let tpot_p50_ms = value(Metric::TPOT_P50);
        let point = RankedPoint {
            key,
            launches: runs.len(),
            value: log.map(f64::exp),
            interval: None,
            slos_met: slos_met(&repeats().copied().collect::<Vec<_>>(), rules),
            output_tokens_per_s: value(Metric::OutputThroughput),
            tokens_per_s_per_user: tpot_p50_ms.map(|ms| 1e3 / ms),
            ttft_p95_ms: value(Metric::TTFT_P95),
            tpot_p50_ms,
            acceptance_length: value(Metric::AcceptanceLength),
            acceptance_rate: value(Metric::AcceptanceRate),
            acceptance_by_position: mean_by_position(
                &repeats().map(|repeat| repeat.acceptance_by_position.as_slice()).collect::<Vec<_>>(),
            ),
            ok: total(|repeat| Some(repeat.ok)).unwrap_or(0),
            failed: total(|repeat| repeat.failed),
            cut_off: total(|repeat| Some(repeat.cut_off)).unwrap_or(0),
            harmony: total(|repeat| repeat.harmony),
            suspect: total(|repeat| repeat.suspect),
            more_failures: None,
            on_pareto_front: false,
            output_tokens_per_s_per_gpu: None,
            cost: None,
            inputs_per_s: value(Metric::PooledThroughput),
            input_tokens_per_s: of_pooling(Metric::InputThroughput),
            e2e_p95_ms: of_pooling(Metric::E2E_P95),
            inputs_per_s_per_gpu: None,
        };
        let lengths = TokenTotals::sum(repeats().map(|repeat| repeat.tokens)).mean_lengths();
        Self { configuration, point, log, sample, lengths, noise: None }
    }

    /// From the mean throughput, so that the two agree. Absent unless all its runs have one price, or as many GPUs.
    fn add_cost(&mut self, runs: &[&ComparedRun]) {
        let Some(first) = runs.first() else { return };
        let gpus =
            first.info.gpu_count().filter(|&gpus| runs.iter().all(|run| run.info.gpu_count() == Some(gpus)));
        let per_gpu = |rate: Option<f64>| Some(rate? / gpus? as f64);
        self.point.output_tokens_per_s_per_gpu = per_gpu(self.point.output_tokens_per_s);
        self.point.inputs_per_s_per_gpu = per_gpu(self.point.inputs_per_s);
        let price = first
            .info
            .price()
            .filter(|price| runs.iter().all(|run| run.info.price().as_ref() == Some(price)));
        let output = self.point.output_tokens_per_s;
        let by_lengths = self.lengths.filter(|mean| mean.reply > 0.0).zip(output);
        let input = by_lengths
            .map(|(mean, output)| output * mean.prompt / mean.reply)
            .or(self.point.input_tokens_per_s);
        self.point.cost = price.and_then(|price| price.cost(output, input));
    }

    /// Lower is better, and one without a value is worst.
    pub fn loss(&self, objective: Metric) -> f64 {
        self.log.map_or(f64::INFINITY, |log| metrics::as_loss(objective, log))
    }

    /// What else than speed may have given it a better figure than `other`.
    pub fn head_start(&self, other: &Self, objective: Metric) -> Option<Tie> {
        if self.loss(objective) >= other.loss(objective) {
            return None;
        }
        if self.lost_share(objective) - other.lost_share(objective) >= MAX_EXTRA_LOST_SHARE {
            return Some(Tie::LeaderLosesRequests);
        }
        let is_per_reply = matches!(
            objective,
            Metric::RequestThroughput | Metric::Goodput | Metric::Latency(Latency::E2e | Latency::Answer, _)
        );
        let (own, others) = (self.lengths?.reply, other.lengths?.reply);
        (is_per_reply && own < others && !LengthKind::Reply.are_similar(own, others))
            .then_some(Tie::LeaderRepliesShorter)
    }

    /// A request that was cut off counts towards throughput, but is in no latency.
    fn lost_share(&self, objective: Metric) -> f64 {
        let RankedPoint { ok, failed, suspect, cut_off, .. } = self.point;
        let cut_off = if matches!(objective, Metric::Latency(..)) { cut_off as f64 } else { 0.0 };
        let unanswered = failed.unwrap_or(0) as f64 + cut_off;
        (unanswered + suspect.unwrap_or(0) as f64) / (unanswered + ok as f64)
    }

    /// Whether either has a head start on the other.
    pub fn is_uneven_with(&self, other: &Self, objective: Metric) -> bool {
        self.head_start(other, objective).or(other.head_start(self, objective)).is_some()
    }

    /// `tail_alpha` is the chance that it misses at one given end, here and below.
    pub fn interval(&self, objective: Metric, tail_alpha: f64) -> Option<[f64; 2]> {
        let (log, variance) = (self.log?, self.noise?.whole);
        let margin =
            critical_t(variance.df, tail_alpha) * variance.value.sqrt().max(metrics::resolution(objective));
        Some([(log - margin).exp(), (log + margin).exp()])
    }

    /// Absent if either has no value.
    pub fn change_from(&self, base: &Self, rules: &RankingRules, tail_alpha: f64) -> Option<Change> {
        let by_launches = weighted_change(&[(1.0, self), (-1.0, base)], rules.objective, tail_alpha)?;
        if by_launches.interval.is_some() || rules.is_matrix {
            return Some(by_launches);
        }
        let resolution = metrics::resolution(rules.objective);
        let within_runs = noise::estimate(&[[base.sample.clone(), self.sample.clone()]], resolution)[0];
        Some(change(
            rules.objective,
            self.log? - base.log?,
            within_runs.map(|noise| noise.margin(tail_alpha)),
        ))
    }
}

/// Of a weighted sum of the cells' logs, with the noise of their launches. No cell may come twice.
pub(super) fn weighted_change(terms: &[(f64, &Cell)], objective: Metric, tail_alpha: f64) -> Option<Change> {
    let log_ratio = terms.iter().map(|(weight, cell)| Some(weight * cell.log?)).sum::<Option<f64>>()?;
    let noises: Option<Vec<(f64, LaunchNoise)>> =
        terms.iter().map(|&(weight, cell)| Some((weight, cell.noise?))).collect();
    let margin = noises.map(|noises| {
        let variance: f64 = noises.iter().map(|(weight, noise)| weight.powi(2) * noise.relative.value).sum();
        let df = noises.iter().map(|(_, noise)| noise.relative.df).fold(f64::INFINITY, f64::min);
        let bias: f64 = noises.iter().map(|(weight, noise)| weight * noise.bias).sum();
        critical_t(df, tail_alpha) * variance.sqrt().max(metrics::resolution(objective)) + bias.abs()
    });
    Some(change(objective, log_ratio, margin))
}

fn change(objective: Metric, log_ratio: f64, margin: Option<f64>) -> Change {
    Change {
        change: log_ratio.exp_m1(),
        interval: margin.map(|margin| [log_ratio - margin, log_ratio + margin].map(f64::exp_m1)),
        outcome: margin
            .map_or(ChangeOutcome::NoiseUnknown, |margin| ChangeOutcome::of(objective, log_ratio, margin)),
    }
}

fn slos_met(repeats: &[&MeasuredPoint], rules: &RankingRules) -> SlosMet {
    let has_slos = rules.slos.iter().any(|slo| slo.applies_to(repeats[0].key.workload));
    let met =
        repeats.iter().filter(|repeat| !has_slos || repeat.slo.as_ref().is_some_and(|slo| slo.met)).count();
    match met {
        0 => SlosMet::Never,
        _ if met == repeats.len() => SlosMet::Always,
        _ => SlosMet::Sometimes,
    }
}

fn mean_by_position(all: &[&[f64]]) -> Vec<f64> {
    let reported = || all.iter().filter(|shares| !shares.is_empty());
    let positions = reported().map(|shares| shares.len()).max().unwrap_or(0);
    (0..positions)
        .map(|position| mean(reported().map(|shares| shares.get(position).copied().unwrap_or(0.0))))
        .collect()
}
