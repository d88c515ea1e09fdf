//! Service-level objectives, as `--slo` takes them: `ttft_p95<=2s`, `in8192:success>=99%`.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{Workload, values};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct Slo {
    /// As it was typed, without spaces.
    text: String,
    /// The one input length that it holds for, if not for all.
    pub input_tokens: Option<u32>,
    pub figure: Figure,
    /// In milliseconds for a latency, and from 0 to 1 for a share.
    pub limit: f64,
    /// `<` or `>`, which the limit itself does not meet.
    strict: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Figure {
    Latency(Latency, Statistic),
    Success,
    Failed,
    Harmony,
    Suspect,
    OutputRate,
    InputRate,
    RequestRate,
    Goodput,
    AcceptanceLength,
    AcceptanceRate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Latency {
    Ttft,
    Answer,
    Tpot,
    E2e,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Statistic {
    Mean,
    /// From 0 to 100.
    Percentile(f64),
}

const LATENCIES: [(&str, Latency); 4] =
    [("ttft", Latency::Ttft), ("answer", Latency::Answer), ("tpot", Latency::Tpot), ("e2e", Latency::E2e)];
const OTHERS: [(&str, Figure); 10] = [
    ("success", Figure::Success),
    ("failed", Figure::Failed),
    ("harmony", Figure::Harmony),
    ("suspect", Figure::Suspect),
    ("output_tokens_per_s", Figure::OutputRate),
    ("input_tokens_per_s", Figure::InputRate),
    ("requests_per_s", Figure::RequestRate),
    ("goodput_per_s", Figure::Goodput),
    ("acceptance_length", Figure::AcceptanceLength),
    ("acceptance_rate", Figure::AcceptanceRate),
];

impl Figure {
    /// Whether less is better.
    pub fn is_cost(self) -> bool {
        matches!(self, Self::Latency(..) | Self::Failed | Self::Harmony | Self::Suspect)
    }

    /// Whether more load may cure a miss.
    pub fn grows_with_load(self) -> bool {
        matches!(self, Self::OutputRate | Self::InputRate | Self::RequestRate | Self::Goodput)
    }

    pub fn is_share(self) -> bool {
        matches!(self, Self::Success | Self::AcceptanceRate)
    }

    fn named(name: &str) -> Option<Self> {
        if let Some((_, figure)) = OTHERS.iter().find(|(other, _)| *other == name) {
            return Some(*figure);
        }
        let (latency, statistic) = name.split_once('_')?;
        let statistic = match statistic {
            "mean" => Statistic::Mean,
            "median" => Statistic::Percentile(50.0),
            "max" => Statistic::Percentile(100.0),
            _ => Statistic::Percentile(
                statistic
                    .strip_prefix('p')?
                    .parse()
                    .ok()
                    .filter(|percent| (1.0..=100.0).contains(percent))?,
            ),
        };
        Some(Self::Latency(LATENCIES.iter().find(|(name, _)| *name == latency)?.1, statistic))
    }

    fn limit(self, text: &str) -> Result<f64, String> {
        match self {
            // Seconds where milliseconds were meant would let everything pass.
            Self::Latency(..) if text.parse::<f64>().is_ok() => {
                Err(format!("give the limit a unit, like {text}ms or {text}s"))
            }
            Self::Latency(..) => Ok((values::time_or_zero(text)? * 1e9).round() / 1e6),
            _ if self.is_share() => values::share(text),
            _ => text
                .parse()
                .ok()
                .filter(|limit| (0.0..f64::INFINITY).contains(limit))
                .ok_or("the limit is a number from 0".into()),
        }
    }
}

impl Slo {
    pub fn holds_for(&self, workload: Workload) -> bool {
        self.input_tokens.is_none_or(|tokens| Some(tokens) == workload.input_tokens)
    }

    pub fn is_met_by(&self, value: f64) -> bool {
        let is_better = if self.figure.is_cost() { value < self.limit } else { value > self.limit };
        is_better || (value == self.limit && !self.strict)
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
        let (length, name) =
            subject.split_once(':').map_or((None, subject), |(length, name)| (Some(length), name));
        let tokens = |length: &str| length.strip_prefix("in").and_then(|tokens| tokens.parse().ok());
        let input_tokens = length
            .map(|length| tokens(length).ok_or("an input length is written like in8192:ttft_p95<=5s"))
            .transpose()?;
        let figure = Figure::named(name).ok_or_else(|| {
            let others = OTHERS.map(|(name, _)| name).join(", ");
            format!("the figures are ttft, answer, tpot and e2e with _p50, _p95, _p99.9, _mean, _max and the like; and {others}")
        })?;
        if bound.starts_with('<') != figure.is_cost() {
            return Err(format!(
                "{name} takes {}",
                if figure.is_cost() { "an upper limit, with <=" } else { "a lower limit, with >=" }
            ));
        }
        let strict = !bound[1..].starts_with('=');
        let limit = figure.limit(&bound[if strict { 1 } else { 2 }..])?;
        Ok(Self { text, input_tokens, figure, limit, strict })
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
            ("success>=99.9%", 0.999),
            ("success>=0.5", 0.5),
            ("harmony<=0", 0.0),
            ("in8192:acceptance_length>=2", 2.0),
        ] {
            assert_eq!(text.parse::<Slo>().unwrap().limit, limit, "{text}");
        }
        let at_the_limit = |text: &str| text.parse::<Slo>().unwrap().is_met_by(3.0);
        assert!(at_the_limit("failed<=3") && !at_the_limit("failed<3"));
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
