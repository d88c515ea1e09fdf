//! A trace's times, as programs and spreadsheets write them.
//!
//! `5,125` and `10/05/2024` each have two meanings. One holds for a whole file, so each time is read both ways first.

use jiff::Timestamp;
use jiff::civil::DateTime;

pub(super) const UNLIKE: &str = "a time that is written unlike most others";
const UNREADABLE: &str =
    "a time that is no number and no date with seconds; if a spreadsheet shortened it, use the original file";
/// A spreadsheet's numbers for the days of 2009 to 2064.
const LIKELY_DAYS: std::ops::Range<f64> = 40_000.0..60_000.0;
const PLAIN_DATES: [&str; 6] = ["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d %b %Y", "%d-%b-%Y", "%b %d. %Y"];
const SLASHED_DATES: [&str; 2] = ["%m/%d/%Y", "%d/%m/%Y"];
const CLOCKS: [&str; 2] = ["%H:%M:%S%.f", "%I:%M:%S%.f %p"];

#[derive(Default)]
pub(super) struct Times {
    /// Each in seconds: in the likelier way, and in the other.
    readings: Vec<[Option<f64>; 2]>,
    has_dates: bool,
}

impl Times {
    /// `unit_s` is that of a number, unless the column is one of dates, which a spreadsheet may write as days.
    pub fn add(
        &mut self,
        text: &str,
        unit_s: f64,
        has_decimal_commas: bool,
        may_be_days: bool,
    ) -> Result<(), &'static str> {
        let numbers = [has_decimal_commas, !has_decimal_commas].map(|commas| number(text, commas));
        let readings = match numbers[0].or(numbers[1]) {
            // Those days are exact only to the millisecond.
            Some(count) if may_be_days => {
                [LIKELY_DAYS.contains(&count).then(|| (count * 86_400e3).round() / 1e3), Some(count)]
            }
            Some(_) => numbers.map(|count| Some(count? * unit_s)),
            None => SLASHED_DATES.map(|slashed| date_seconds(text, slashed)),
        };
        let readings = Some(readings.map(|at_s| at_s.filter(|at_s| at_s.abs() < 1e12)))
            .filter(|both| *both != [None; 2]);
        self.readings.push(readings.ok_or(UNREADABLE)?);
        self.has_dates |= numbers == [None; 2];
        Ok(())
    }

    /// In the way that reads the most of them; and of two ways to read dates, in the one that keeps them closer.
    pub fn seconds(&self) -> impl Iterator<Item = Option<f64>> {
        let all = |way: usize| self.readings.iter().filter_map(move |both| both[way]);
        let span = |way| all(way).fold(f64::MIN, f64::max) - all(way).fold(f64::MAX, f64::min);
        let (usual, other) = (all(0).count(), all(1).count());
        let way = usize::from(other > usual || (other == usual && self.has_dates && span(1) < span(0)));
        self.readings.iter().map(move |both| both[way])
    }
}

/// Like `1,234.5`, `1 234`, `472.0` or `1.2E+05`; with decimal commas, `1.234,5`.
pub(super) fn number(text: &str, has_decimal_commas: bool) -> Option<f64> {
    let text: String =
        text.chars().filter(|letter| !letter.is_whitespace() && !"'’".contains(*letter)).collect();
    let (group, point) = if has_decimal_commas { ('.', ',') } else { (',', '.') };
    let (whole, fraction) = text.split_once(point).unwrap_or((&text, ""));
    let fits = |(index, digits): (usize, &str)| {
        digits.len() == 3 || (index == 0 && digits.len() < 3 && digits != "0")
    };
    if fraction.contains(group) || (whole.contains(group) && !whole.split(group).enumerate().all(fits)) {
        return None;
    }
    text.replace(group, "").replace(',', ".").parse().ok().filter(|number: &f64| number.is_finite())
}

fn date_seconds(text: &str, slashed: &str) -> Option<f64> {
    // A near origin keeps the microseconds.
    const ORIGIN: DateTime = DateTime::constant(2023, 1, 1, 0, 0, 0, 0);
    let zoned = text.parse::<Timestamp>().ok().map(|moment| jiff::tz::Offset::UTC.to_datetime(moment));
    let plain = || {
        let text = text.replacen('T', " ", 1).replace(',', ".");
        let mut forms = PLAIN_DATES
            .into_iter()
            .chain([slashed])
            .flat_map(|date| CLOCKS.map(|clock| format!("{date} {clock}")));
        forms.find_map(|form| DateTime::strptime(form, &text).ok())
    };
    Some(zoned.or_else(plain)?.duration_since(ORIGIN).as_secs_f64())
}
