//! Reads the `Retry-After` header of a refusal.

use http::HeaderMap;
use http::header::{DATE, RETRY_AFTER};
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

use crate::base::clock::micros;

/// HTTP's date, and the two obsolete forms that a client must also read. All are in UTC.
const DATE_FORMATS: [&str; 3] =
    ["%a, %d %b %Y %H:%M:%S GMT", "%A, %d-%b-%y %H:%M:%S GMT", "%a %b %e %H:%M:%S %Y"];

/// OpenAI and Azure send these, which are finer than `Retry-After`.
const MILLISECOND_HEADERS: [&str; 2] = ["retry-after-ms", "x-ms-retry-after-ms"];

/// `None` without a header that can be read. A date counts from the response's own, since the server's clock
/// need not agree with `now`.
pub(super) fn wait_us(headers: &HeaderMap, now: Timestamp) -> Option<u64> {
    let text = |name: &str| Some(headers.get(name)?.to_str().ok()?.trim());
    if let Some(ms) = MILLISECOND_HEADERS.into_iter().find_map(|name| non_negative(text(name)?)) {
        return Some(micros(ms / 1e3));
    }
    let value = text(RETRY_AFTER.as_str())?;
    if let Some(seconds) = non_negative(value) {
        return Some(micros(seconds));
    }
    let sent_at = text(DATE.as_str()).and_then(date).unwrap_or(now);
    Some(micros(date(value)?.duration_since(sent_at).as_secs_f64().max(0.0)))
}

fn non_negative(text: &str) -> Option<f64> {
    text.parse().ok().filter(|number: &f64| number.is_finite() && *number >= 0.0)
}

fn date(text: &str) -> Option<Timestamp> {
    let civil = DATE_FORMATS.into_iter().find_map(|format| DateTime::strptime(format, text).ok())?;
    Offset::UTC.to_timestamp(civil).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wait_ms(headers: &[(&str, &str)]) -> Option<u64> {
        let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
        wait_us(&headers.collect(), "1994-11-06T08:49:30Z".parse().unwrap()).map(|us| us / 1000)
    }

    #[test]
    fn seconds_and_every_form_of_date_are_read() {
        for (value, expected_ms) in [
            ("120", 120_000),
            ("0.5", 500),
            ("Sun, 06 Nov 1994 08:49:37 GMT", 7000),
            ("Sunday, 06-Nov-94 08:49:37 GMT", 7000),
            ("Sun Nov  6 08:49:37 1994", 7000),
            ("Sun, 06 Nov 1994 08:00:00 GMT", 0),
            ("1e300", u64::MAX / 1000),
        ] {
            assert_eq!(wait_ms(&[("retry-after", value)]), Some(expected_ms), "{value}");
        }
    }

    #[test]
    fn a_date_counts_from_the_servers_own_clock() {
        let headers =
            [("retry-after", "Mon, 07 Nov 1994 00:00:02 GMT"), ("date", "Mon, 07 Nov 1994 00:00:00 GMT")];
        assert_eq!(wait_ms(&headers), Some(2000));
    }

    #[test]
    fn milliseconds_come_before_seconds() {
        assert_eq!(wait_ms(&[("retry-after-ms", "250"), ("retry-after", "1")]), Some(250));
        assert_eq!(wait_ms(&[("x-ms-retry-after-ms", "250")]), Some(250));
        assert_eq!(wait_ms(&[("retry-after-ms", "soon"), ("retry-after", "1")]), Some(1000));
    }

    #[test]
    fn anything_else_asks_for_no_wait() {
        for value in ["", "soon", "-1", "NaN", "inf"] {
            assert_eq!(wait_ms(&[("retry-after", value)]), None, "{value}");
        }
    }
}
