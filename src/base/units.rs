//! Numbers, latencies and durations as people read them.

pub(crate) const ABSENT: &str = "-";

pub(crate) fn or_absent(text: Option<String>) -> String {
    text.unwrap_or_else(|| ABSENT.to_owned())
}

/// At least three significant digits, and no more decimals than those take.
pub(crate) fn number(value: Option<f64>) -> String {
    match value {
        None => ABSENT.to_owned(),
        Some(0.0) => "0".to_owned(),
        Some(value) if value >= 99.95 => format!("{value:.0}"),
        Some(value) if value >= 9.995 => format!("{value:.1}"),
        Some(value) if value >= 0.9995 => format!("{value:.2}"),
        Some(value) => format!("{value:.3}"),
    }
}

/// `439 ms`, `1.56 s`.
pub(crate) fn latency(ms: f64) -> String {
    let amount = |value: f64| if value.is_finite() { number(Some(value)) } else { ABSENT.to_owned() };
    if ms < 999.5 { format!("{} ms", amount(ms)) } else { format!("{} s", amount(ms / 1e3)) }
}

/// A time since the start, to the second: `0:45`, `12:05`, `2:03:10`.
pub(crate) fn moment(seconds: f64) -> String {
    match seconds.round() as u64 {
        whole @ ..3600 => format!("{}:{:02}", whole / 60, whole % 60),
        whole => format!("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60),
    }
}

/// `45s`, `12m 5s`, `2h 3m`.
pub(crate) fn duration(seconds: f64) -> String {
    let whole = seconds.ceil() as u64;
    let (large, small) = match whole {
        ..60 => return format!("{whole}s"),
        60..3600 => ((whole / 60, 'm'), (whole % 60, 's')),
        3600.. => ((whole.div_ceil(60) / 60, 'h'), (whole.div_ceil(60) % 60, 'm')),
    };
    if small.0 == 0 {
        format!("{}{}", large.0, large.1)
    } else {
        format!("{}{} {}{}", large.0, large.1, small.0, small.1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_keep_three_digits_and_absence() {
        let shown =
            [None, Some(0.0), Some(0.0421), Some(5.126), Some(9.999), Some(99.96), Some(12345.6)].map(number);
        assert_eq!(shown, ["-", "0", "0.042", "5.13", "10.0", "100", "12346"]);
    }

    #[test]
    fn durations_round_up() {
        assert_eq!([0.2, 60.0, 725.0, 7321.0].map(duration), ["1s", "1m", "12m 5s", "2h 3m"]);
    }
}
