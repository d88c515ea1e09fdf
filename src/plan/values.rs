//! The small languages of flag values: times, lists, counts and pairs.

use serde::{Serialize, Serializer};
use serde_json::{Map, Value};

const YEAR_SECONDS: f64 = 365.0 * 86_400.0;

/// Seconds, from `90`, `0.5`, `90s`, `10m` or `1h 30m`.
pub(crate) fn time_or_zero(text: &str) -> Result<f64, String> {
    let seconds =
        text.trim().parse::<f64>().or_else(|_| humantime::parse_duration(text).map(|t| t.as_secs_f64()));
    match seconds {
        Ok(seconds) if (0.0..=YEAR_SECONDS).contains(&seconds) => Ok(seconds),
        Ok(_) => Err("a time lies between zero and a year".to_owned()),
        Err(_) => Err("write a time as seconds or like 90s, 10m or 2h".to_owned()),
    }
}

pub(crate) fn time(text: &str) -> Result<f64, String> {
    match time_or_zero(text)? {
        seconds if seconds < 0.001 => Err("the shortest time is 1ms".to_owned()),
        seconds => Ok(seconds),
    }
}

/// From 0 to 1, from `5%` or `0.05`.
pub(crate) fn share(text: &str) -> Result<f64, String> {
    let share = fraction(text).filter(|share| (0.0..=1.0).contains(share));
    share.ok_or_else(|| "write a share like 5% or 99%, or from 0 to 1".to_owned())
}

pub(crate) fn moment(text: &str) -> Result<jiff::Timestamp, String> {
    let since_1970 = text.trim_start_matches('@').parse().ok().map(|seconds: f64| (seconds * 1e3) as i64);
    let moment = since_1970.map_or_else(|| text.parse(), jiff::Timestamp::from_millisecond);
    moment.map_err(|_| {
        "write a time with its zone, like 2030-01-31T09:00:00Z, or seconds since 1970".to_owned()
    })
}

/// How much worse a figure may get. A bare 1 or 5 could be meant as a percentage, and would let everything pass.
pub(crate) fn allowance(text: &str) -> Result<f64, String> {
    let most = if text.contains('%') { 100.0 } else { 1.0 };
    let share = fraction(text).filter(|share| (0.0..most).contains(share));
    share.ok_or_else(|| "write a percentage, like 5%, 1% or 100%, or a share below 1".to_owned())
}

fn fraction(text: &str) -> Option<f64> {
    // Through the text, since 99.9 / 100 is not the nearest number to 0.999.
    let decimal = text
        .trim()
        .strip_suffix('%')
        .map_or(text.trim().to_owned(), |percent| format!("{}e-2", percent.trim()));
    decimal.parse().ok()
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

/// How many requests a point sends.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Count {
    Total(u32),
    PerWorker(u32),
}

/// As it is typed.
impl Serialize for Count {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match *self {
            Self::Total(count) => serializer.serialize_u32(count),
            Self::PerWorker(count) => serializer.serialize_str(&format!("{count}x")),
        }
    }
}

impl Count {
    pub fn at(self, concurrency: u32) -> u64 {
        match self {
            Self::Total(count) => count.into(),
            Self::PerWorker(count) => u64::from(count) * u64::from(concurrency),
        }
    }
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
    fn times_are_seconds_or_have_units() {
        for (text, seconds) in [("90", 90.0), ("0.5", 0.5), ("90s", 90.0), ("10m", 600.0), ("1.5h", 5400.0)] {
            assert_eq!(time(text), Ok(seconds), "{text}");
        }
        for text in ["0", "-1", "NaN", "inf", "1e30", "soon", ""] {
            assert!(time(text).is_err(), "{text}");
        }
        assert_eq!(time_or_zero("0"), Ok(0.0));
    }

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
