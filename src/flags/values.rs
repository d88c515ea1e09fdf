//! Parsers for flag values: lists, ranges, times, counts and pairs.

use http::HeaderName;
use regex::Regex;
use serde::{Serialize, Serializer};
use serde_json::{Map, Value};

use crate::base::parse;
use crate::dataset::PromptTemplate;
use crate::model::metric::{Metric, Unit};
use crate::model::plan::Count;

const SEPARATORS: [char; 2] = [',', ' '];
const PAIR_SEPARATORS: [char; 2] = [':', '/'];

/// The numbers of one argument, like `1,2,4`. A flag may have several such arguments.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct NumberList<T>(pub Vec<T>);

/// The numbers of all of a flag's arguments.
pub(crate) fn flatten<T: Copy>(lists: &[NumberList<T>]) -> Vec<T> {
    lists.iter().flat_map(|list| list.0.iter().copied()).collect()
}

/// Absent if there is no item, or if one cannot be parsed.
fn list<T>(text: &str, parse_item: impl Fn(&str) -> Option<T>) -> Option<NumberList<T>> {
    let items = text.split(SEPARATORS).filter(|item| !item.is_empty());
    let numbers: Vec<T> = items.map(parse_item).collect::<Option<_>>()?;
    if numbers.is_empty() { None } else { Some(NumberList(numbers)) }
}

/// Whole numbers from 1.
pub(crate) fn integers(text: &str) -> Result<NumberList<u32>, String> {
    match list(text, |item| item.parse().ok().filter(|&number| number > 0)) {
        Some(numbers) => Ok(numbers),
        None if text.contains("..") => {
            Err("list the numbers, like 1,2,4; a range is for `bench-serving search`".to_owned())
        }
        None => Err("write whole numbers from 1, like 1,2,4".to_owned()),
    }
}

/// A number of tokens, from 1.
pub(super) fn length(text: &str) -> Result<u32, String> {
    let tokens = parse::tokens(text).filter(|&tokens| tokens > 0);
    tokens.ok_or_else(|| "write a whole number of tokens from 1, like 500 or 8k".to_owned())
}

pub(super) fn length_up_to<const MAX: u32>(text: &str) -> Result<u32, String> {
    match length(text)? {
        tokens if tokens > MAX => Err(format!("the limit is {MAX} tokens")),
        tokens => Ok(tokens),
    }
}

pub(super) fn lengths(text: &str) -> Result<NumberList<u32>, String> {
    match list(text, |item| length(item).ok()) {
        Some(numbers) => Ok(numbers),
        None if text.contains(PAIR_SEPARATORS) => {
            Err("pairs of input and output lengths go to --lengths, like 1k:8k,8k:1k".to_owned())
        }
        None => Err("write whole numbers of tokens from 1, like 500,1k,8k".to_owned()),
    }
}

pub(super) fn depths(text: &str) -> Result<NumberList<u32>, String> {
    list(text, parse::tokens).ok_or_else(|| "write whole numbers of tokens, like 0,4k,16000".to_owned())
}

/// An ISL and the OSL that goes with it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct LengthPair {
    pub input_tokens: u32,
    pub max_tokens: u32,
}

/// As it is typed.
impl Serialize for LengthPair {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{}:{}", self.input_tokens, self.max_tokens))
    }
}

pub(super) fn length_pairs(text: &str) -> Result<NumberList<LengthPair>, String> {
    let pair = |item: &str| {
        let (input, output) = item.split_once(PAIR_SEPARATORS)?;
        Some(LengthPair { input_tokens: length(input).ok()?, max_tokens: length(output).ok()? })
    };
    list(text, pair).ok_or_else(|| "write pairs of input and output tokens, like 1k:8k,8k:1k".to_owned())
}

/// The two ends of `1..256`. A single number is the upper one.
pub(super) fn integer_range(text: &str) -> Result<NumberList<u32>, String> {
    let lacks_an_end = text.trim().starts_with('-') || text.trim().ends_with(['.', '-']);
    match integers(&text.replace("..=", ",").replace("..", ",").replace('-', ",")) {
        Ok(ends) if !lacks_an_end => Ok(ends),
        _ => Err("write a range of whole numbers from 1, like 1..256".to_owned()),
    }
}

pub(super) fn positive(text: &str) -> Result<f64, String> {
    match text.trim().trim_end_matches('x').parse() {
        Ok(number) if (1e-3..=1e6).contains(&number) => Ok(number),
        _ => Err("write a number from 0.001 to 1000000".to_owned()),
    }
}

/// Request rates, or a trace's speeds.
pub(super) fn rates(text: &str) -> Result<NumberList<f64>, String> {
    match list(text, |item| positive(item).ok()) {
        Some(numbers) => Ok(numbers),
        None if text.trim() == "inf" => {
            Err("without a rate the load is a closed loop: give only --concurrency".to_owned())
        }
        None if text.contains("..") => {
            Err("list the numbers, like 0.5,1,2; a range is for `bench-serving search`".to_owned())
        }
        None => Err("write numbers from 0.001, like 0.5,1,2".to_owned()),
    }
}

pub(super) fn rate_range(text: &str) -> Result<NumberList<f64>, String> {
    rates(&text.replace("..", ",")).map_err(|_| "write a range of rates, like 0.5..50".to_owned())
}

/// A published score, in percent.
pub(super) fn score(text: &str) -> Result<f64, String> {
    // A bare 0.9 probably means 90%. Taken for 0.9%, it would let every model pass.
    let floor = if text.ends_with('%') { 0.0 } else { 1.0 };
    match text.trim_end_matches('%').trim().parse() {
        Ok(percent) if percent > floor && percent <= 100.0 => Ok(percent),
        _ => Err("write the score in percent, like 90.3".to_owned()),
    }
}

pub(super) fn timestamp(text: &str) -> Result<jiff::Timestamp, String> {
    let timestamp = match text.trim_start_matches('@').parse::<f64>() {
        Ok(unix_seconds) => jiff::Timestamp::from_millisecond((unix_seconds * 1e3) as i64),
        Err(_) => text.parse(),
    };
    timestamp.map_err(|_| {
        "write a time with its zone, like 2030-01-31T09:00:00Z, or seconds since 1970".to_owned()
    })
}

pub(super) fn count_or_zero(text: &str) -> Result<Count, String> {
    let count = match text.trim().strip_suffix(['x', 'X']) {
        Some(each) => each.parse().map(Count::PerWorker),
        None => text.trim().parse().map(Count::Total),
    };
    count.map_err(|_| "write a number of requests, or like 4x for four times the concurrency".to_owned())
}

pub(super) fn count(text: &str) -> Result<Count, String> {
    match count_or_zero(text)? {
        count if count.at(1) == 0 => Err("a point needs at least one request".to_owned()),
        count => Ok(count),
    }
}

pub(super) fn counts(text: &str) -> Result<NumberList<Count>, String> {
    let thousands = Regex::new(r"^[12],\d{3}$|,0\d\d\b").expect("the pattern is valid");
    if thousands.is_match(text) {
        return Err(
            "write a thousand without its comma, or a number for each load with spaces between".to_owned()
        );
    }
    let items = text.split(SEPARATORS).filter(|item| !item.is_empty());
    let counts: Vec<Count> = items.map(count).collect::<Result<_, _>>()?;
    if counts.is_empty() { Ok(NumberList(vec![count(text)?])) } else { Ok(NumberList(counts)) }
}

pub(super) fn pair(text: &str) -> Result<(String, String), String> {
    match text.split_once('=') {
        Some((key, value)) if !key.trim().is_empty() => Ok((key.trim().to_owned(), value.to_owned())),
        _ => Err("write KEY=VALUE, like gpu=H100".to_owned()),
    }
}

pub(super) fn header_name(text: &str) -> Result<String, String> {
    let is_taken = |name: &HeaderName| {
        name.as_str().starts_with("content-")
            || ["host", "authorization", "connection", "transfer-encoding", "x-api-key"]
                .contains(&name.as_str())
    };
    match HeaderName::try_from(text.trim().trim_end_matches(':')) {
        Ok(name) if !is_taken(&name) => Ok(name.to_string()),
        Ok(_) => Err("that header has a meaning of its own: name another, like X-Session-ID".to_owned()),
        Err(_) => Err("write only a header's name, like X-Session-ID".to_owned()),
    }
}

pub(super) fn json_object(text: &str) -> Result<Map<String, Value>, String> {
    let fix = r#"write a JSON object, like '{"top_p":0.9}'"#;
    // Parsed as any value, since serde would quote one of another type, and it may be a key.
    match serde_json::from_str(text) {
        Ok(Value::Object(fields)) => Ok(fields),
        Ok(_) => Err(fix.to_owned()),
        Err(error) => Err(format!("{fix} ({error})")),
    }
}

pub(crate) fn objective(text: &str) -> Result<Metric, String> {
    match Metric::named(text.trim_end_matches("_ms")) {
        Some(metric) if metric.unit() == Unit::Count || metric == Metric::SuccessRate => {
            Err("failures are always looked at, and --slo limits them: rank by a speed, a latency or memory"
                .to_owned())
        }
        Some(metric) => Ok(metric),
        None => Err(
            "name a metric, such as output_tokens_per_s, requests_per_s, goodput_per_s, ttft_p95 or tpot_p50"
                .to_owned(),
        ),
    }
}

pub(super) fn temperature(text: &str) -> Result<f64, String> {
    let value = text.parse::<f64>().ok().filter(|value| value.is_finite() && *value >= 0.0);
    value.ok_or_else(|| "write a number from 0, like 0.7".to_owned())
}

pub(crate) fn prompt_template(text: &str) -> Result<String, String> {
    let python_field = Regex::new(r"(^|[^{])\{[\w ]+(\[|![rsa]\}|:\S*\})").expect("the pattern is valid");
    if python_field.is_match(text) {
        return Err("it has a field as Python formats it: write {name}, or {docs.0.text} for a part of one"
            .to_owned());
    }
    if PromptTemplate::parse(text).field_names().next().is_none() {
        return Err(
            "it names no field of a row: write each in braces, like '{context}\\n\\n{question}'".to_owned()
        );
    }
    Ok(text.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_take_commas_or_spaces() {
        for text in ["1,2,4", "1 2 4", "1, 2, 4,"] {
            assert_eq!(integers(text), Ok(NumberList(vec![1, 2, 4])));
        }
        for text in ["", "0", "1,two", "1.5"] {
            assert!(integers(text).is_err(), "{text}");
        }
    }

    #[test]
    fn counts_may_be_per_worker() {
        assert_eq!(count("4x").unwrap().at(8), 32);
        assert_eq!(count("4").unwrap().at(8), 4);
        assert!(count("0x").is_err());
    }
}
