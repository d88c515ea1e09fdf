//! `--tolerance`: how much worse a metric may get.

use std::str::FromStr;

use crate::base::parse;
use crate::compare::metrics;
use crate::model::metric::{Metric, Unit};

const DEFAULT_TOLERANCE: f64 = 0.05;

/// `5%`, or `ttft_p95=10%`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Tolerance {
    /// Absent for the general tolerance.
    pub(super) metric: Option<Metric>,
    share: f64,
}

/// The metric's own tolerance, or else that of the metric that it stands in for, or else the general one.
/// Of two for the same metric, the later wins.
pub(super) fn share_for(metric: Metric, given: &[Tolerance]) -> f64 {
    let latest = |wanted: Option<Metric>| given.iter().rfind(|tolerance| tolerance.metric == wanted);
    latest(Some(metric))
        .or_else(|| latest(Some(metrics::stands_in_for(metric)?)))
        .or_else(|| latest(Some(Metric::OutputThroughput)).filter(|_| metric == Metric::PooledThroughput))
        .or_else(|| latest(None))
        .map_or(DEFAULT_TOLERANCE, |tolerance| tolerance.share)
}

impl FromStr for Tolerance {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.split_once('=') {
            Some((name, share)) => {
                Ok(Self { metric: Some(gated_metric(name)?), share: parse::allowance(share)? })
            }
            None => Ok(Self { metric: None, share: parse::allowance(text)? }),
        }
    }
}

fn gated_metric(name: &str) -> Result<Metric, String> {
    let name = name.trim().to_lowercase();
    if name == "throughput" {
        return Ok(Metric::OutputThroughput);
    }
    let Some(metric) = Metric::named(&name) else {
        let others = Metric::OTHERS.into_iter().filter(|&metric| takes_tolerance(metric));
        let others: Vec<String> = others.map(|metric| metric.to_string()).collect();
        return Err(format!(
            "the metrics are ttft, answer, tpot, itl and e2e with a statistic, like ttft_p95, itl_p99.9 or e2e_mean; \
             and {}",
            others.join(", ")
        ));
    };
    if !takes_tolerance(metric) {
        let limit = if metric == Metric::SuccessRate { ">=99%" } else { "<=0" };
        return Err(format!(
            "the gate tests {metric} against the baseline by its count, and not as a share: to limit it, give \
             --slo '{metric}{limit}'"
        ));
    }
    Ok(metric)
}

/// A count is often 0, of which no share can be taken.
fn takes_tolerance(metric: Metric) -> bool {
    metric.unit() != Unit::Count && metric != Metric::SuccessRate
}
