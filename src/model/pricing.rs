//! What a server costs and how many GPUs it has, and what a token comes to by those.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize, Serializer};
use serde_json::json;

use super::record::RunInfo;
use super::settings::as_typed;

const PRICE_KEY: &str = "price-per-hour";
const GPUS_KEY: &str = "gpus";
const CURRENCY_SIGNS: [&str; 6] = ["$", "€", "£", "¥", "₹", "₩"];
const MAX_PRICE: f64 = 1e12;

/// Of the whole server, for an hour.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Price {
    pub amount: f64,
    /// A sign, a code of three letters, or nothing.
    pub currency: String,
}

/// What tokens cost at one load, in the currency of `--price-per-hour`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Cost {
    /// Absent for embeddings and rerank.
    pub per_million_output_tokens: Option<f64>,
    /// Input and output together. Absent if the input tokens are not known.
    pub per_million_tokens: Option<f64>,
}

impl Cost {
    /// Of a million of the tokens that `MainMetrics::priced_tokens` names.
    pub(crate) fn main(self) -> f64 {
        self.per_million_output_tokens.or(self.per_million_tokens).unwrap_or(f64::INFINITY)
    }

    /// Absent where there is no output, and so this is the main cost.
    pub(crate) fn of_input_and_output(self) -> Option<f64> {
        self.per_million_tokens.filter(|_| self.per_million_output_tokens.is_some())
    }
}

impl Price {
    /// Embeddings and rerank have no rate of output. Absent where the main cost would be infinite.
    pub fn cost(&self, output_tokens_per_s: Option<f64>, input_tokens_per_s: Option<f64>) -> Option<Cost> {
        let per_million = |tokens_per_s: f64| self.amount / 3600.0 / tokens_per_s * 1e6;
        let input = input_tokens_per_s.filter(|&input| input > 0.0);
        (output_tokens_per_s.or(input)? > 0.0).then(|| Cost {
            per_million_output_tokens: output_tokens_per_s.map(per_million),
            per_million_tokens: input.map(|input| per_million(input + output_tokens_per_s.unwrap_or(0.0))),
        })
    }

    /// `$0.42`, `0.42 EUR` or `0.42`.
    pub fn with_currency(&self, amount: &str) -> String {
        if CURRENCY_SIGNS.contains(&self.currency.as_str()) {
            format!("{}{amount}", self.currency)
        } else {
            format!("{amount} {}", self.currency).trim_end().to_owned()
        }
    }
}

impl FromStr for Price {
    type Err = &'static str;

    fn from_str(typed: &str) -> Result<Self, Self::Err> {
        let fix = "write the price of an hour above 0 with a decimal point, like 2.50 or 2.50EUR";
        let typed = typed.trim();
        if typed.starts_with('.') {
            return Err("a shell takes the $2 of $2.50 for a variable: write 2.50USD, or 0.50 with its zero");
        }
        let digits = typed.trim_matches(|letter: char| !letter.is_ascii_digit() && !"-.".contains(letter));
        let currency = typed.replacen(digits, "", 1).trim().to_uppercase();
        let is_code = currency.len() == 3 && currency.bytes().all(|letter| letter.is_ascii_uppercase());
        if !currency.is_empty() && !is_code && !CURRENCY_SIGNS.contains(&currency.as_str()) {
            return Err(fix);
        }
        let amount = digits.parse().ok().filter(|&amount| amount > 0.0 && amount <= MAX_PRICE).ok_or(fix)?;
        Ok(Self { amount, currency })
    }
}

impl fmt::Display for Price {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cents = format!("{:.2}", self.amount);
        let is_exact = cents.parse() == Ok(self.amount);
        formatter.write_str(&self.with_currency(&if is_exact { cents } else { self.amount.to_string() }))
    }
}

/// A number, unless it has a currency.
impl Serialize for Price {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.currency.is_empty() {
            self.amount.serialize(serializer)
        } else {
            serializer.collect_str(self)
        }
    }
}

impl RunInfo {
    /// Absent for one shard, which has only a part of the server's output.
    pub fn price(&self) -> Option<Price> {
        as_typed(self.settings.get(PRICE_KEY)?).parse().ok().filter(|_| self.plan.shard.is_none())
    }

    /// That of `--gpus`.
    pub fn stated_gpu_count(&self) -> Option<u64> {
        self.settings.get(GPUS_KEY)?.as_u64().filter(|&count| count > 0)
    }

    /// The GPUs that made all of the run's output, if they are known. Those that were found may be only one replica's.
    pub fn gpu_count(&self) -> Option<u64> {
        let found = self.server.gpus.len() as u64;
        let are_all = found > 0 && self.plan.replicas.is_empty() && self.server.excluded_gpus.is_empty();
        self.stated_gpu_count().or(are_all.then_some(found)).filter(|_| self.plan.shard.is_none())
    }

    pub fn set_price(&mut self, price: &Price) {
        self.settings.insert(PRICE_KEY.to_owned(), json!(price));
    }

    pub fn set_gpu_count(&mut self, count: u32) {
        self.settings.insert(GPUS_KEY.to_owned(), json!(count));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::record::Gpu;

    #[test]
    fn a_price_keeps_its_currency() {
        let typed = ["2.5", "$2.5", "2.5 usd", "EUR 2.5", "2.5€", "0.125"];
        let shown = typed.map(|text| text.parse::<Price>().unwrap().to_string());
        assert_eq!(shown, ["2.50", "$2.50", "2.50 USD", "2.50 EUR", "€2.50", "0.125"]);
        for text in ["", "0", "-2", "2,50", ".50", "$.50x", "2.5k", "inf", "NaN", "2/h", "1e99", "$2USD"] {
            assert!(text.parse::<Price>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_million_tokens_cost_the_time_that_they_take() {
        let price: Price = "3.6".parse().unwrap();
        let cost = price.cost(Some(1000.0), Some(3000.0)).unwrap();
        assert_eq!((cost.per_million_output_tokens, cost.per_million_tokens), (Some(1.0), Some(0.25)));
        assert_eq!(price.cost(Some(1000.0), None).unwrap().per_million_tokens, None);
        assert_eq!(price.cost(Some(0.0), Some(3000.0)), None);
    }

    #[test]
    fn gpus_that_may_be_only_some_are_not_counted() {
        let mut run = RunInfo::default();
        assert_eq!(run.gpu_count(), None);
        run.server.gpus = vec![Gpu::default(); 2];
        assert_eq!(run.gpu_count(), Some(2));
        run.plan.replicas = vec![String::new(); 2];
        assert_eq!(run.gpu_count(), None);
        run.set_gpu_count(4);
        assert_eq!(run.gpu_count(), Some(4));
    }
}
