//! An SLO's result in words.

use super::{SloResult, SloTarget};
use crate::base::units;
use crate::model::metric::{Metric, Unit};

/// Keeps a share such as 0.29, which binary holds as a little less, from being rounded down a whole step.
const SHARE_EPSILON: f64 = 1e-9;

impl SloResult {
    /// All that it missed, each as the object of "it missed".
    pub(crate) fn misses(&self) -> Vec<String> {
        self.misses_as(target_with_value)
    }

    /// Like `misses`, with how far each value lies beyond its limit.
    pub(crate) fn misses_with_margins(&self) -> Vec<String> {
        self.misses_as(|missed| target_with_value(missed) + &margin(missed).unwrap_or_default())
    }

    fn misses_as(&self, describe: fn(&SloTarget) -> String) -> Vec<String> {
        let mut misses: Vec<String> = self.missed().map(describe).collect();
        if self.queue_grew {
            misses.push("the rate (its queue grew)".to_owned());
        }
        misses
    }

    /// Those of the targets, but for any whose figure is yet to be measured.
    pub(crate) fn measured_misses(&self) -> Vec<String> {
        self.missed().filter(|missed| missed.is_measured()).map(target_with_value).collect()
    }
}

/// The target and what was measured, such as `ttft_p95<=2s (2.41 s)`.
pub(crate) fn target_with_value(target: &SloTarget) -> String {
    let unit = target.target.metric.unit();
    let value = match target.value {
        Some(value) if target.is_lower_bound => format!("{value} seen, a lower bound"),
        Some(value) if target.counted_as_misses > 0 && target.target.limits_failures() => {
            format!("{}, counting {} unserved", format_value(value, unit), target.counted_as_misses)
        }
        Some(value) if target.counted_as_misses > 0 && target.target.metric == Metric::ValidShare => {
            format!(
                "{}, counting {} that were broken when cut",
                format_value(value, unit),
                target.counted_as_misses
            )
        }
        Some(value) => format_value(value, unit),
        None if target.counted_as_misses > 0 => {
            format!("{} failed or gave no value", target.counted_as_misses)
        }
        None => "not measured".to_owned(),
    };
    format!("{} ({value})", target.target)
}

/// Why a target that is undecided is so, as a clause.
pub(crate) fn why_undecided(target: &SloTarget) -> String {
    format!("{} cannot be judged, since this server may hide errors", target_with_value(target))
}

/// ` by 410 ms`. Absent if no value was measured.
fn margin(missed: &SloTarget) -> Option<String> {
    let distance = (missed.value? - missed.target.limit).abs();
    let at_least = if missed.is_lower_bound { "at least " } else { "" };
    let amount = match missed.target.metric.unit() {
        Unit::Share => format!("{} points", units::number(Some(100.0 * distance))),
        unit => format_value(distance, unit),
    };
    (distance > 0.0).then(|| format!(" by {at_least}{amount}"))
}

fn format_value(value: f64, unit: Unit) -> String {
    match unit {
        Unit::Milliseconds => units::latency(value),
        // Rounded down, so that a miss never reads as the limit.
        Unit::Share => format!("{}%", (value * 1e4 + SHARE_EPSILON).floor() / 100.0),
        Unit::Count => value.to_string(),
        Unit::TokensPerSecond
        | Unit::InputsPerSecond
        | Unit::RequestsPerSecond
        | Unit::TokensPerStep
        | Unit::Gibibytes => units::number(Some(value)),
    }
}
