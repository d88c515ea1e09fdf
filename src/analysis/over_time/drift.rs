//! Finds the metrics that got worse during a point: by more than is allowed, by more than their noise, and by more
//! than the workload explains.
//!
//! The change-point test is this project's own heuristic, and has no published source. It compares the mean
//! of the first blocks of windows with the mean of each later stretch of 2, 4, 8... blocks, in standard errors of
//! that difference. Its constants are tuned, not derived: the campaign measures its false alarms and its power.

use super::drift_series::{Block, Level, MetricSeries};
use super::{Drift, Incident, IncidentKind};
use crate::model::metric::Metric;

/// Two for the start, and two to compare with it.
pub(crate) const MIN_JUDGED_WINDOWS: usize = 4;

/// The start is the first fifth of the planned blocks, within the next two bounds.
const PLANNED_BLOCKS_PER_START_BLOCK: f64 = 5.0;
/// One odd block must not set the start.
const MIN_START_BLOCKS: usize = 2;
/// A longer start would take in a slow slide.
const MAX_START_BLOCKS: usize = 10;
/// One bad block is no drift, and one good block no recovery.
const MIN_STRETCH_BLOCKS: usize = 2;

/// By how many standard errors a stretch must be worse. It is high because many stretches and metrics are tried.
const MARGIN_STANDARD_ERRORS: f64 = 4.0;
/// Over the number of blocks, this widens the margin while the noise is estimated from few, as Student's t would.
const SMALL_SAMPLE_CORRECTION: f64 = 24.0;
/// An end that is worse by this many standard errors does not fail a soak, but keeps it from passing.
const UNSETTLED_STANDARD_ERRORS: f64 = 3.0;
/// The workload's effect is an estimate from a linear model, and may be larger by this share.
const WORKLOAD_EFFECT_ERROR: f64 = 0.5;

/// A block is bad if it is worse by over half of the allowed change: nearer to the limit than to the start.
const BAD_BLOCK_DIVISOR: f64 = 2.0;
/// A block within a tenth of the allowed change is as good as the start, however small the noise is.
const UNCHANGED_BLOCK_DIVISOR: f64 = 10.0;

/// A loss of speed shows in either of these.
const SPEED_METRICS: [Metric; 4] =
    [Metric::OutputThroughput, Metric::TPOT_P50, Metric::PooledThroughput, Metric::E2E_P50];

#[derive(Clone, Copy)]
pub(in crate::analysis) struct Sensitivity {
    pub max_drift: f64,
    pub planned_blocks: f64,
}

impl Sensitivity {
    pub fn start_blocks(self) -> usize {
        ((self.planned_blocks / PLANNED_BLOCKS_PER_START_BLOCK) as usize)
            .clamp(MIN_START_BLOCKS, MAX_START_BLOCKS)
    }
}

/// How each metric moved, and an incident for each that drifted.
pub(super) fn find(all: &[MetricSeries], sensitivity: Sensitivity) -> (Vec<Drift>, Vec<Incident>) {
    let mut drifts = Vec::new();
    let mut incidents = Vec::new();
    for series in all.iter().filter(|series| series.blocks.len() >= MIN_JUDGED_WINDOWS) {
        let Some(test) = DriftTest::new(series, sensitivity) else { continue };
        let incident = test.incident();
        drifts.push(test.drift(incident.is_some()));
        incidents.extend(incident);
    }
    (drifts, incidents)
}

/// The largest loss of speed that the noise could have hidden in every metric of speed.
pub(crate) fn hidden_loss(drifts: &[Drift]) -> Option<f64> {
    let detectable = |metric: Metric| {
        let key = metric.key();
        drifts.iter().find(|drift| drift.figure == key).map(|drift| drift.detectable)
    };
    // An open loop whose replies have one token has only its TTFT.
    SPEED_METRICS.into_iter().filter_map(detectable).min_by(f64::total_cmp).or(detectable(Metric::TTFT_P50))
}

/// Tests a series against the mean of its first blocks.
#[derive(Clone, Copy)]
struct DriftTest<'a> {
    series: &'a MetricSeries,
    /// The standard deviation of one block's value.
    noise: f64,
    start_blocks: usize,
    /// The mean of those blocks.
    start: Level,
    /// By how much the metric may get worse, in its unit.
    allowed: f64,
}

/// Neighbouring blocks that are clearly worse than the start.
struct BadStretch {
    last_block: usize,
    shown: f64,
}

impl<'a> DriftTest<'a> {
    /// A lasting change within the first blocks would pass for part of the start, so the start ends before it.
    fn new(series: &'a MetricSeries, sensitivity: Sensitivity) -> Option<Self> {
        let noise = series.noise();
        let with_start = |blocks: usize| Self::with_start(series, noise, blocks, sensitivity.max_drift);
        let start_blocks = sensitivity.start_blocks().min(series.blocks.len() / 2);
        let planned = with_start(start_blocks)?;
        let shorter = (1..start_blocks).filter_map(with_start);
        let scored = shorter.filter_map(|test| Some((test.early_change_score(start_blocks)?, test)));
        let clearest = scored.max_by(|(a, _), (b, _)| a.total_cmp(b));
        Some(clearest.map_or(planned, |(_, test)| test))
    }

    /// `None` for a start of zero, from which no relative change is defined.
    fn with_start(series: &'a MetricSeries, noise: f64, start_blocks: usize, max_drift: f64) -> Option<Self> {
        let start = Level::mean_of(&series.blocks[..start_blocks]);
        if !start.shown.is_normal() {
            return None;
        }
        let allowed = (max_drift * start.shown.abs()).max(series.tracked.min_change);
        Some(Self { series, noise, start_blocks, start, allowed })
    }

    /// How clearly the metric got worse for good right after this start, and within the planned one; `None`
    /// if it did not. The change is weighed by the root of the start's length, as a z-score would be.
    fn early_change_score(&self, planned_start_blocks: usize) -> Option<f64> {
        let later = self.later_blocks();
        let rest_of_planned_start = &self.series.blocks[self.start_blocks..planned_start_blocks];
        if !self.is_bad(Level::mean_of(rest_of_planned_start)) || !self.is_clearly_worse(later) {
            return None;
        }
        Some(self.loss(Level::mean_of(later)) * (self.start_blocks as f64).sqrt())
    }

    fn later_blocks(&self) -> &'a [Block] {
        &self.series.blocks[self.start_blocks..]
    }

    /// The change since the start, with the workload given the benefit of the doubt.
    fn change(&self, level: Level) -> Level {
        let change = level.minus(self.start);
        Level { adjusted: change.adjusted - WORKLOAD_EFFECT_ERROR * change.by_workload.max(0.0), ..change }
    }

    /// How much worse than the start it is, both as it is shown and at equal work.
    fn loss(&self, level: Level) -> f64 {
        let change = self.change(level);
        change.shown.min(change.adjusted)
    }

    fn is_worse_beyond(&self, level: Level, margin: f64) -> bool {
        self.loss(level) > self.allowed && self.series.judged(self.change(level)) > margin
    }

    /// Of the difference between two independent means: the start, and that of `count` later blocks.
    fn standard_error(&self, count: usize) -> f64 {
        self.noise * (1.0 / self.start_blocks as f64 + 1.0 / count as f64).sqrt()
    }

    /// The least change in the mean of `count` blocks that is not put down to noise.
    fn margin(&self, count: usize) -> f64 {
        let correction = SMALL_SAMPLE_CORRECTION / self.series.blocks.len() as f64;
        (MARGIN_STANDARD_ERRORS + correction) * self.standard_error(count)
    }

    fn is_clearly_worse(&self, blocks: &[Block]) -> bool {
        self.is_worse_beyond(Level::mean_of(blocks), self.margin(blocks.len()))
    }

    fn is_bad(&self, level: Level) -> bool {
        self.loss(level) > self.allowed / BAD_BLOCK_DIVISOR
    }

    fn is_unchanged(&self, level: Level) -> bool {
        self.loss(level) <= self.noise.max(self.allowed / UNCHANGED_BLOCK_DIVISOR)
    }

    /// Their lengths double: short stretches find a step, and long ones a slide under noise.
    fn bad_stretches(&self) -> Vec<BadStretch> {
        let later = self.later_blocks();
        let mut found = Vec::new();
        let mut length = MIN_STRETCH_BLOCKS;
        while length <= later.len() {
            for (offset, stretch) in later.windows(length).enumerate() {
                // One outlier can carry a mean, so most of the blocks must be bad too.
                let bad_blocks = stretch.iter().filter(|block| self.is_bad(block.level)).count();
                if 2 * bad_blocks > length && self.is_clearly_worse(stretch) {
                    let last_block = self.start_blocks + offset + length - 1;
                    found.push(BadStretch { last_block, shown: Level::mean_of(stretch).shown });
                }
            }
            length *= 2;
        }
        found
    }

    fn incident(&self) -> Option<Incident> {
        let MetricSeries { tracked, blocks, .. } = self.series;
        let stretches = self.bad_stretches();
        let detected_at = stretches.iter().map(|stretch| stretch.last_block).min()?;
        let worst = stretches.iter().map(|stretch| stretch.shown).fold(f64::MIN, f64::max);
        let last_unchanged = blocks[..detected_at].iter().rposition(|block| self.is_unchanged(block.level));
        let began_s = blocks[last_unchanged.map_or(0, |index| index + 1)].start_s;
        let message = tracked.message(self.start.shown, worst);
        Some(Incident {
            figure: Some(tracked.metric.key()),
            ..Incident::new(IncidentKind::Drift, began_s, self.recovered_s(), message)
        })
    }

    /// The end of the last bad block, if enough good ones follow it.
    fn recovered_s(&self) -> Option<f64> {
        let blocks = &self.series.blocks;
        let last_bad = blocks.iter().rposition(|block| self.is_bad(block.level))?;
        let good_blocks = blocks.len() - 1 - last_bad;
        (good_blocks >= MIN_STRETCH_BLOCKS).then(|| blocks[last_bad].end_s)
    }

    fn drift(&self, has_incident: bool) -> Drift {
        let MetricSeries { tracked, blocks, is_adjusted, ends_early } = self.series;
        let end = Level::mean_of(&blocks[blocks.len() - self.start_blocks..]);
        let unsettled_margin = UNSETTLED_STANDARD_ERRORS * self.standard_error(self.start_blocks);
        let start = self.start.shown;
        Drift {
            figure: tracked.metric.key(),
            start: start.abs(),
            end: end.shown.abs(),
            change: end.shown / start - 1.0,
            detectable: self.margin(self.start_blocks) / start.abs(),
            is_unsettled: !has_incident && self.is_worse_beyond(end, unsettled_margin),
            by_workload: is_adjusted.then(|| (end.shown - start - end.minus(self.start).adjusted) / start),
            last_seen_s: ends_early.then(|| blocks[blocks.len() - 1].end_s),
        }
    }
}
