//! Service-level objectives, as `--slo` takes them: `ttft_p95<=2s`, `in8192:success>=99%`.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::metric::{Direction, Metric, Unit};
use super::plan::Workload;
use crate::base::parse;

/// Besides these, a target may name any latency with any statistic.
const OTHER_METRICS: [Metric; 12] = [
    Metric::SuccessRate,
    Metric::FailedRequests,
    Metric::HarmonyErrors,
    Metric::SuspectReplies,
    Metric::ValidShare,
    Metric::OutputThroughput,
    Metric::PooledThroughput,
    Metric::InputThroughput,
    Metric::RequestThroughput,
    Metric::Goodput,
    Metric::AcceptanceLength,
    Metric::AcceptanceRate,
];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct Slo {
    /// As it was typed, without spaces.
    text: String,
    /// The one input length that it applies to, if not to all.
    pub input_tokens: Option<u32>,
    pub metric: Metric,
    /// In the metric's unit.
    pub limit: f64,
    /// `<` or `>`, which the limit itself does not meet.
    strict: bool,
}

impl Slo {
    pub fn applies_to(&self, workload: Workload) -> bool {
        self.input_tokens.is_none_or(|tokens| Some(tokens) == workload.input_tokens)
    }

    pub fn limits_failures(&self) -> bool {
        matches!(self.metric, Metric::SuccessRate | Metric::FailedRequests)
    }

    pub fn is_met_by(&self, value: f64) -> bool {
        if value == self.limit {
            return !self.strict;
        }
        match self.metric.direction() {
            Direction::LowerIsBetter => value < self.limit,
            Direction::HigherIsBetter => value > self.limit,
        }
    }
}

impl FromStr for Slo {
    type Err = String;

    fn from_str(typed: &str) -> Result<Self, String> {
        let text =
            typed.split_whitespace().collect::<String>().to_lowercase().replace('≤', "<=").replace('≥', ">=");
        // Without quotes the shell takes all from the sign on for a redirection.
        let at = text.find(['<', '>']).ok_or("write it in quotes, like 'ttft_p95<=2s' or 'success>=99%'")?;
        if text.matches(['<', '>']).count() > 1 {
            return Err("give each target an --slo of its own".to_owned());
        }
        let (subject, bound) = text.split_at(at);
        let (input_tokens, name) = match subject.split_once(':') {
            Some((length, name)) => (Some(parse_input_length(length)?), name),
            None => (None, subject),
        };
        let metric = parse_metric(name)?;
        let (sign, expected) = match metric.direction() {
            Direction::LowerIsBetter => ('<', "an upper limit, with <="),
            Direction::HigherIsBetter => ('>', "a lower limit, with >="),
        };
        let Some(after_sign) = bound.strip_prefix(sign) else {
            return Err(format!("{name} takes {expected}"));
        };
        let strict = !after_sign.starts_with('=');
        let limit = parse_limit(metric.unit(), after_sign.strip_prefix('=').unwrap_or(after_sign))?;
        Ok(Self { text, input_tokens, metric, limit, strict })
    }
}

fn parse_input_length(text: &str) -> Result<u32, &'static str> {
    let tokens = text.strip_prefix("in").and_then(parse::tokens);
    tokens.ok_or("an input length is written like in8192:ttft_p95<=5s")
}

fn parse_metric(name: &str) -> Result<Metric, String> {
    if let Some(metric) = Metric::named(name)
        && (matches!(metric, Metric::Latency(..)) || OTHER_METRICS.contains(&metric))
    {
        return Ok(metric);
    }
    let others = OTHER_METRICS.map(|metric| metric.to_string()).join(", ");
    Err(format!(
        "the metrics are ttft, answer, tpot, itl and e2e with _p50, _p95, _p99.9, _mean, _max and the like; and {others}"
    ))
}

fn parse_limit(unit: Unit, text: &str) -> Result<f64, String> {
    match unit {
        // Seconds where milliseconds were meant would let everything pass.
        Unit::Milliseconds if text.parse::<f64>().is_ok() => {
            Err(format!("give the limit a unit, like {text}ms or {text}s"))
        }
        Unit::Milliseconds => Ok((parse::time_or_zero(text)? * 1e9).round() / 1e6),
        Unit::Share => parse::share(text),
        Unit::TokensPerSecond
        | Unit::InputsPerSecond
        | Unit::RequestsPerSecond
        | Unit::TokensPerStep
        | Unit::Count
        | Unit::Gibibytes => {
            let limit = text.parse().ok().filter(|limit| (0.0..f64::INFINITY).contains(limit));
            limit.ok_or_else(|| "the limit is a number from 0".to_owned())
        }
    }
}

impl fmt::Display for Slo {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.text)
    }
}

impl TryFrom<String> for Slo {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Slo> for String {
    fn from(slo: Slo) -> Self {
        slo.text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limits_get_the_summarys_units() {
        for (text, limit) in [
            ("ttft_p95<=2s", 2000.0),
            ("TPOT_p99.9 ≤ 80 ms", 80.0),
            ("e2e_max<1.1s", 1100.0),
            ("itl_p99<=50ms", 50.0),
            ("chunk_gap_mean<=50ms", 50.0),
            ("success>=99.9%", 0.999),
            ("success>=0.5", 0.5),
            ("harmony<=0", 0.0),
            ("in8192:acceptance_length>=2", 2.0),
        ] {
            assert_eq!(text.parse::<Slo>().unwrap().limit, limit, "{text}");
        }
        let at_the_limit = |text: &str| text.parse::<Slo>().unwrap().is_met_by(3.0);
        assert!(at_the_limit("failed<=3"));
        assert!(!at_the_limit("failed<3"));
    }

    #[test]
    fn mistakes_name_their_fix() {
        for (text, fix) in [
            ("ttft_p95", "in quotes"),
            ("tpot_p95<=80", "80ms or 80s"),
            ("ttft<=2s", "_p95"),
            ("ttft_p101<=2s", "_p95"),
            ("ttft_p95>=2s", "upper limit"),
            ("success>=99", "99%"),
            ("8192:ttft_p95<=2s", "in8192:"),
            ("requests_per_s>=NaN", "a number"),
            ("failed<", "a number"),
        ] {
            assert!(text.parse::<Slo>().unwrap_err().contains(fix), "{text}");
        }
    }
}
