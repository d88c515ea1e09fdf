//! Throughput and latency since the run began, as two lines of bars. They are estimates, and no result uses them.

use crate::base::units::{latency, moment, number};
use crate::driver::progress::LiveStats;
use crate::model::main_metrics::MainMetrics;

/// With its labels, a line fits 60 columns.
const MAX_BARS: usize = 30;
const NAME_WIDTH: usize = 9;
const FIRST_BAR_S: f64 = 0.5;
const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

#[derive(Clone, Copy, Default)]
pub(super) struct Interval {
    seconds: f64,
    delivered: f64,
    ttft_sum_us: u64,
    ttft_count: u64,
}

/// When it is full, neighbouring bars are joined, so that it always covers the whole run.
pub(super) struct History {
    bars: Vec<Interval>,
    bar_s: f64,
    /// The bar that is not yet long enough to show.
    open: Interval,
}

impl Interval {
    pub fn between(earlier: LiveStats, later: LiveStats) -> Self {
        Self {
            seconds: (later.elapsed_s - earlier.elapsed_s).max(0.0),
            delivered: later.delivered() - earlier.delivered(),
            ttft_sum_us: later.ttft_sum_us.saturating_sub(earlier.ttft_sum_us),
            ttft_count: later.ttft_count.saturating_sub(earlier.ttft_count),
        }
    }

    fn and(self, other: Self) -> Self {
        Self {
            seconds: self.seconds + other.seconds,
            delivered: self.delivered + other.delivered,
            ttft_sum_us: self.ttft_sum_us + other.ttft_sum_us,
            ttft_count: self.ttft_count + other.ttft_count,
        }
    }

    fn throughput(&self) -> Option<f64> {
        Some((self.delivered / self.seconds).max(0.0))
    }

    /// Of the requests that ended in it.
    fn mean_ttft_ms(&self) -> Option<f64> {
        (self.ttft_count > 0).then(|| self.ttft_sum_us as f64 / self.ttft_count as f64 / 1e3)
    }
}

impl Default for History {
    fn default() -> Self {
        Self { bars: Vec::new(), bar_s: FIRST_BAR_S, open: Interval::default() }
    }
}

impl History {
    pub fn add(&mut self, interval: Interval) {
        self.open = self.open.and(interval);
        if self.open.seconds < self.bar_s {
            return;
        }
        self.bars.push(std::mem::take(&mut self.open));
        if self.bars.len() == MAX_BARS {
            self.bars = self.bars.chunks(2).map(|pair| pair[0].and(pair[1])).collect();
            self.bar_s *= 2.0;
        }
    }

    /// Empty until there is a bar.
    pub fn lines(&self, main: &MainMetrics) -> Vec<String> {
        if self.bars.is_empty() {
            return Vec::new();
        }
        let seconds: f64 = self.bars.iter().map(|bar| bar.seconds).sum();
        // A longer name would not fit.
        let name = if main.title.len() > NAME_WIDTH { "Rate" } else { main.title };
        vec![
            format!("Over the {} of load so far:", moment(seconds)),
            self.line(name, Interval::throughput, |rate| format!("{} {}", number(Some(rate)), main.unit)),
            self.line(&format!("Mean {}", main.latency.title()), Interval::mean_ttft_ms, latency),
        ]
    }

    /// The bars start at zero, and one without a value is blank.
    fn line(&self, name: &str, value: fn(&Interval) -> Option<f64>, write: impl Fn(f64) -> String) -> String {
        let peak = self.bars.iter().filter_map(value).reduce(f64::max);
        let bar = |interval: &Interval| match value(interval).zip(peak) {
            Some((value, peak)) => BARS[(value / peak * (BARS.len() - 1) as f64).round() as usize],
            None => ' ',
        };
        let bars: String = self.bars.iter().map(bar).collect();
        format!(
            "{name:NAME_WIDTH$} {bars:MAX_BARS$} {}",
            peak.map(|peak| format!("peak {}", write(peak))).unwrap_or_default()
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn second(delivered: f64, ttft_ms: Option<u64>) -> Interval {
        Interval {
            seconds: 1.0,
            delivered,
            ttft_sum_us: ttft_ms.unwrap_or(0) * 1000,
            ttft_count: ttft_ms.is_some().into(),
        }
    }

    #[test]
    fn bars_start_at_zero_and_a_ttft_that_was_not_seen_is_blank() {
        let mut history = History::default();
        for interval in [second(0.0, None), second(300.0, Some(100)), second(700.0, Some(700))] {
            history.add(interval);
        }
        let lines = history.lines(&MainMetrics::OF_GENERATION);
        assert!(lines[1].starts_with("Output    ▁▄█ ") && lines[1].ends_with("peak 700 tok/s"), "{lines:?}");
        assert!(lines[2].starts_with("Mean TTFT  ▂█ ") && lines[2].ends_with("peak 700 ms"), "{lines:?}");
    }

    #[test]
    fn a_day_fits_the_same_line() {
        let mut history = History::default();
        for _ in 0..86_400 {
            history.add(second(12_345.0, Some(50)));
        }
        let lines = history.lines(&MainMetrics::OF_GENERATION);
        assert!(lines.iter().all(|line| line.chars().count() < 60), "{lines:?}");
        assert!(lines[0].starts_with("Over the 23:") && lines[1].ends_with("peak 12345 tok/s"), "{lines:?}");
    }
}
