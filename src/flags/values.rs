//! The small languages of flag values: times, lists, counts and pairs.

use serde_json::{Map, Value};

use crate::model::plan::Count;

pub(crate) fn moment(text: &str) -> Result<jiff::Timestamp, String> {
    let since_1970 = text.trim_start_matches('@').parse().ok().map(|seconds: f64| (seconds * 1e3) as i64);
    let moment = since_1970.map_or_else(|| text.parse(), jiff::Timestamp::from_millisecond);
    moment.map_err(|_| {
        "write a time with its zone, like 2030-01-31T09:00:00Z, or seconds since 1970".to_owned()
    })
}

/// Whole numbers from 1, as one argument gave them.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct List(pub Vec<u32>);

pub(crate) fn list(text: &str) -> Result<List, String> {
    let items = text.split([',', ' ']).filter(|item| !item.is_empty());
    let numbers: Option<Vec<u32>> =
        items.map(|item| item.parse().ok().filter(|&number| number > 0)).collect();
    match numbers {
        Some(numbers) if !numbers.is_empty() => Ok(List(numbers)),
        _ if text.contains("..") => {
            Err("list the numbers, like 1,2,4; a range is for `bench-serving search`".to_owned())
        }
        _ => Err("write whole numbers from 1, like 1,2,4".to_owned()),
    }
}

/// Like a list, and 0 is allowed.
pub(crate) fn list_from_zero(text: &str) -> Result<List, String> {
    let numbers: Option<Vec<u32>> =
        text.split([',', ' ']).filter(|item| !item.is_empty()).map(|item| item.parse().ok()).collect();
    numbers
        .filter(|all| !all.is_empty())
        .map(List)
        .ok_or_else(|| "write whole numbers, like 0,4096,16000".to_owned())
}

pub(crate) fn positive(text: &str) -> Result<f64, String> {
    let number =
        text.trim().trim_end_matches('x').parse().ok().filter(|number| (1e-3..=1e6).contains(number));
    number.ok_or_else(|| "write a number from 0.001 to 1000000".to_owned())
}

/// Rates or speeds, as one argument gave them.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Paces(pub Vec<f64>);

pub(crate) fn paces(text: &str) -> Result<Paces, String> {
    match text.split([',', ' ']).filter(|item| !item.is_empty()).map(positive).collect() {
        Ok(numbers) if !text.trim_matches([',', ' ']).is_empty() => Ok(Paces(numbers)),
        _ if text.trim() == "inf" => {
            Err("without a rate the load is a closed loop: give only --concurrency".to_owned())
        }
        _ if text.contains("..") => {
            Err("list the numbers, like 0.5,1,2; a range is for `bench-serving search`".to_owned())
        }
        _ => Err("write numbers from 0.001, like 0.5,1,2".to_owned()),
    }
}

pub(crate) fn pace_range(text: &str) -> Result<Paces, String> {
    paces(&text.replace("..", ",")).map_err(|_| "write a range of rates, like 0.5..50".to_owned())
}

/// A published score, in percent.
pub(crate) fn score(text: &str) -> Result<f64, String> {
    // 0.9 would be taken for under one percent, which everything passes.
    let is_clear =
        |percent: &f64| *percent <= 100.0 && (*percent > 1.0 || (*percent > 0.0 && text.ends_with('%')));
    text.trim_end_matches('%')
        .trim()
        .parse()
        .ok()
        .filter(is_clear)
        .ok_or_else(|| "write the score in percent, like 90.3".to_owned())
}

/// The two ends of `1..256`. A single number is the upper one.
pub(crate) fn range(text: &str) -> Result<List, String> {
    list(&text.replace("..=", ",").replace("..", ",").replace('-', ","))
        .ok()
        .filter(|_| !text.trim().starts_with('-') && !text.trim().ends_with(['.', '-']))
        .ok_or_else(|| "write a range of whole numbers from 1, like 1..256".to_owned())
}

pub(crate) fn count_or_zero(text: &str) -> Result<Count, String> {
    let count = match text.trim().strip_suffix(['x', 'X']) {
        Some(each) => each.parse().map(Count::PerWorker),
        None => text.trim().parse().map(Count::Total),
    };
    count.map_err(|_| "write a number of requests, or like 4x for four per worker".to_owned())
}

pub(crate) fn count(text: &str) -> Result<Count, String> {
    match count_or_zero(text)? {
        count if count.at(1) == 0 => Err("a point needs at least one request".to_owned()),
        count => Ok(count),
    }
}

pub(crate) fn pair(text: &str) -> Result<(String, String), String> {
    match text.split_once('=') {
        Some((key, value)) if !key.trim().is_empty() => Ok((key.trim().to_owned(), value.to_owned())),
        _ => Err("write KEY=VALUE, like gpu=H100".to_owned()),
    }
}

pub(crate) fn json_object(text: &str) -> Result<Map<String, Value>, String> {
    serde_json::from_str(text)
        .map_err(|error| format!(r#"write a JSON object, like '{{"top_p":0.9}}' ({error})"#))
}

pub(crate) fn temperature(text: &str) -> Result<f64, String> {
    let value = text.parse::<f64>().ok().filter(|value| value.is_finite() && *value >= 0.0);
    value.ok_or_else(|| "write a number from 0, like 0.7".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_take_commas_or_spaces() {
        for text in ["1,2,4", "1 2 4", "1, 2, 4,"] {
            assert_eq!(list(text), Ok(List(vec![1, 2, 4])));
        }
        for text in ["", "0", "1,two", "1.5"] {
            assert!(list(text).is_err(), "{text}");
        }
    }

    #[test]
    fn counts_may_be_per_worker() {
        assert_eq!(count("4x").unwrap().at(8), 32);
        assert_eq!(count("4").unwrap().at(8), 4);
        assert!(count("0x").is_err());
    }
}
