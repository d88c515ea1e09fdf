//! A trace's times, as programs and spreadsheets write them.
//!
//! `5,125` and `10/05/2024` each have two meanings. One meaning holds for a whole file, so every time is
//! read both ways, and the choice is made after the last row.

use std::cmp::Ordering;
use std::ops::Range;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

use crate::dataset::number::{self, DecimalSeparator};
use crate::dataset::skipped::SkipReason;

const UNREADABLE: SkipReason =
    "a time that is no number and no date with seconds; if a spreadsheet shortened it, use the original file";
/// A spreadsheet's numbers for the days of 2009 to 2064.
const SPREADSHEET_DAYS: Range<f64> = 40_000.0..60_000.0;
const MILLISECONDS_PER_DAY: f64 = 86_400e3;
const UNAMBIGUOUS_DATES: [&str; 6] =
    ["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d %b %Y", "%d-%b-%Y", "%b %d. %Y"];
const MONTH_FIRST: &str = "%m/%d/%Y";
const DAY_FIRST: &str = "%d/%m/%Y";
const TIMES_OF_DAY: [&str; 2] = ["%H:%M:%S%.f", "%I:%M:%S%.f %p"];

/// What a time means when it is a number and not a date.
#[derive(Clone, Copy)]
pub(super) enum NumericTime {
    /// In a unit that is settled after the last row.
    AsWritten,
    /// For a column of dates, which a spreadsheet may have saved as its own count of days.
    SpreadsheetDaysOrAsWritten,
}

/// One time by each of its two meanings: a number as it is written, or a date in seconds.
#[derive(Default)]
struct AmbiguousTime {
    likelier: Option<f64>,
    alternative: Option<f64>,
}

#[derive(Default)]
pub(super) struct TraceTimes {
    times: Vec<AmbiguousTime>,
    has_dates: bool,
}

impl TraceTimes {
    /// `decimal` is the likelier of the two separators.
    pub fn add(
        &mut self,
        text: &str,
        unit: NumericTime,
        decimal: DecimalSeparator,
    ) -> Result<(), SkipReason> {
        let numeric = AmbiguousTime::of_number(text, unit, decimal);
        let is_date = numeric.is_none();
        let time = numeric.unwrap_or_else(|| AmbiguousTime::of_date(text));
        if time.likelier.is_none() && time.alternative.is_none() {
            return Err(UNREADABLE);
        }
        self.times.push(time);
        self.has_dates |= is_date;
        Ok(())
    }

    /// For a row that has no time.
    pub fn add_none(&mut self) {
        self.times.push(AmbiguousTime::default());
    }

    pub fn has_dates(&self) -> bool {
        self.has_dates
    }

    /// Each time by the meaning that holds for the file, or `None` if it has no such meaning.
    pub fn values(&self) -> impl Iterator<Item = Option<f64>> {
        let is_alternative = self.alternative_fits_better();
        self.times.iter().map(move |time| if is_alternative { time.alternative } else { time.likelier })
    }

    /// A heuristic: the meaning that reads more times wins. If both read as many dates, the shorter trace
    /// wins, since taking days for months spreads them out.
    fn alternative_fits_better(&self) -> bool {
        let likelier = || self.times.iter().filter_map(|time| time.likelier);
        let alternative = || self.times.iter().filter_map(|time| time.alternative);
        match alternative().count().cmp(&likelier().count()) {
            Ordering::Greater => true,
            Ordering::Equal => self.has_dates && span(alternative()) < span(likelier()),
            Ordering::Less => false,
        }
    }
}

fn span(seconds: impl Iterator<Item = f64> + Clone) -> f64 {
    seconds.clone().fold(f64::MIN, f64::max) - seconds.fold(f64::MAX, f64::min)
}

impl AmbiguousTime {
    /// `None` if the text is not a number with either decimal separator.
    fn of_number(text: &str, unit: NumericTime, decimal: DecimalSeparator) -> Option<Self> {
        let likelier = number::parse(text, decimal);
        let alternative = number::parse(text, decimal.other());
        let either = likelier.or(alternative)?;
        Some(match unit {
            NumericTime::AsWritten => Self { likelier, alternative },
            NumericTime::SpreadsheetDaysOrAsWritten => {
                Self { likelier: spreadsheet_seconds(either), alternative: Some(either) }
            }
        })
    }

    fn of_date(text: &str) -> Self {
        Self { likelier: date_seconds(text, MONTH_FIRST), alternative: date_seconds(text, DAY_FIRST) }
    }
}

fn spreadsheet_seconds(days: f64) -> Option<f64> {
    if !SPREADSHEET_DAYS.contains(&days) {
        return None;
    }
    // A spreadsheet's days are exact only to the millisecond.
    Some((days * MILLISECONDS_PER_DAY).round() / 1e3)
}

/// `slashed_date` is the format for a date such as `10/05/2024`.
fn date_seconds(text: &str, slashed_date: &str) -> Option<f64> {
    // Seconds from a recent origin are small enough for an `f64` to keep the microseconds.
    const ORIGIN: DateTime = DateTime::constant(2023, 1, 1, 0, 0, 0, 0);
    let datetime = match text.parse::<Timestamp>() {
        Ok(moment) => Offset::UTC.to_datetime(moment),
        Err(_) => datetime_without_zone(text, slashed_date)?,
    };
    Some(datetime.duration_since(ORIGIN).as_secs_f64())
}

fn datetime_without_zone(text: &str, slashed_date: &str) -> Option<DateTime> {
    // Besides a decimal comma, this changes the comma of `Nov 16, 2023`, which is why its format has a point.
    let text = text.replacen('T', " ", 1).replace(',', ".");
    for date in UNAMBIGUOUS_DATES.into_iter().chain([slashed_date]) {
        for time_of_day in TIMES_OF_DAY {
            if let Ok(datetime) = DateTime::strptime(format!("{date} {time_of_day}"), &text) {
                return Some(datetime);
            }
        }
    }
    None
}
