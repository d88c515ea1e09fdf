//! Times, shares and token counts as people type them. Each error says how to write one.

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

/// How much worse a metric may get. A bare 1 or 5 could be meant as a percentage, and would let everything pass.
pub(crate) fn allowance(text: &str) -> Result<f64, String> {
    let most = if text.contains('%') { 100.0 } else { 1.0 };
    let share = fraction(text).filter(|share| (0.0..most).contains(share));
    share.ok_or_else(|| "write a percentage, like 5%, 1% or 100%, or a share below 1".to_owned())
}

/// From `8192`, `8k`, `1.5K` or `1m`. A k is 1,024 tokens, as in a model's context length.
pub(crate) fn tokens(text: &str) -> Option<u32> {
    let text = text.trim().to_lowercase();
    let (amount, unit) = match (text.strip_suffix('k'), text.strip_suffix('m')) {
        (Some(amount), _) => (amount, 1024.0),
        (_, Some(amount)) => (amount, 1024.0 * 1024.0),
        (None, None) => return text.parse().ok(),
    };
    let tokens = amount.parse::<f64>().ok()? * unit;
    (tokens.fract() == 0.0 && (0.0..=u32::MAX.into()).contains(&tokens)).then_some(tokens as u32)
}

fn fraction(text: &str) -> Option<f64> {
    // Through the text, since 99.9 / 100 is not the nearest number to 0.999.
    let decimal = text
        .trim()
        .strip_suffix('%')
        .map_or(text.trim().to_owned(), |percent| format!("{}e-2", percent.trim()));
    decimal.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_k_is_1024_tokens() {
        let typed = ["100", "8k", "8K", "1.5k", "1m", "0.3k", "-1k", "k", "nank", "5000m", "1.5"];
        let read: Vec<u32> = typed.into_iter().filter_map(tokens).collect();
        assert_eq!(read, [100, 8192, 8192, 1536, 1 << 20]);
    }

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
}
