//! Fits an axis to its values. Ticks are few and short, since one layout serves every window width.

/// Beyond these a value is no measurement, and it is left out like one that is absent.
const SMALLEST: f64 = 1e-6;
const LARGEST: f64 = 1e15;
/// Values that differ by more than this factor are hard to read on a linear axis.
const WIDE_RATIO: f64 = 20.0;
const MAX_LOAD_TICKS: usize = 8;
/// The share of a load axis that is kept free at each end, so that no marker sits on the frame.
const MARGIN: f64 = 0.04;

#[derive(Clone, Debug)]
pub enum Scale {
    /// From zero.
    Linear,
    /// From zero, with ticks at whole numbers.
    Count,
    /// Logarithmic if the values span a wide range and none is zero; else linear.
    Wide,
    /// Like `Wide`, but a linear one starts just below the least value, to show how values spread.
    Spread,
    /// Logarithmic, with ticks at the values themselves or else at powers of two.
    Log2,
    /// Percentages from 0 to 100.
    Percent,
    /// Seconds, from zero to the last value.
    Time,
    /// Named slots of equal width. Slot `i` holds the values from `i` to `i + 1`.
    Slots(Vec<String>),
}

#[derive(Debug)]
pub struct Axis {
    from: f64,
    to: f64,
    pub is_logarithmic: bool,
    /// Each one's value and label.
    pub ticks: Vec<(f64, String)>,
    /// The values at which a line crosses the chart.
    pub rules: Vec<f64>,
}

impl Scale {
    pub fn can_show(&self, value: f64) -> bool {
        (if matches!(self, Self::Log2) { SMALLEST } else { 0.0 }..=LARGEST).contains(&value)
    }

    /// An axis of at most `steps` steps that holds the values. `None` if it can show none of them.
    pub fn fit(&self, values: impl Iterator<Item = f64>, steps: u32) -> Option<Axis> {
        let mut values: Vec<f64> = values.filter(|&value| self.can_show(value)).collect();
        values.sort_by(f64::total_cmp);
        values.dedup();
        let (&least, &most) = (values.first()?, values.last()?);
        Some(match self {
            Self::Wide | Self::Spread if least >= SMALLEST && most > least * WIDE_RATIO => {
                decades(least, most, steps)
            }
            Self::Spread if most - least > most / 1e3 => spread(least, most, steps),
            Self::Linear | Self::Wide | Self::Spread => linear(most, steps, SMALLEST),
            Self::Count => linear(most, steps, 1.0),
            Self::Percent => {
                linear_by(if steps < 4 { 50.0 } else { 25.0 }, 100.0, |value| format!("{value}%"))
            }
            Self::Log2 => loads(&values),
            Self::Time => time(most, steps),
            Self::Slots(names) => slots(names),
        })
    }
}

impl Axis {
    fn new(from: f64, to: f64, is_logarithmic: bool, ticks: Vec<(f64, String)>) -> Self {
        Self { from, to, is_logarithmic, rules: ticks.iter().map(|tick| tick.0).collect(), ticks }
    }

    /// How far along a value lies, from 0 to 100.
    pub fn percent(&self, value: f64) -> f64 {
        let scaled = |value: f64| if self.is_logarithmic { value.log2() } else { value };
        let share = (scaled(value) - scaled(self.from)) / (scaled(self.to) - scaled(self.from));
        100.0 * share.clamp(0.0, 1.0)
    }
}

/// The leading digits times each power of ten, in rising order, from `SMALLEST` to past `LARGEST`.
fn round_numbers(leading: &[u32]) -> Vec<f64> {
    let of_decade =
        |power| leading.iter().map(move |&digit| (u128::from(digit) * 10u128.pow(power)) as f64 / 1e6);
    (0..=22).flat_map(of_decade).collect()
}

fn linear(most: f64, steps: u32, finest: f64) -> Axis {
    let most = if most > 0.0 { most } else { 1.0 };
    let fits = |step: &f64| *step >= finest && step * f64::from(steps) >= most;
    let step = round_numbers(&[1, 2, 5]).into_iter().find(fits).unwrap_or(most);
    linear_by(step, (most / step).ceil().max(1.0) * step, label)
}

fn spread(least: f64, most: f64, steps: u32) -> Axis {
    let fits = |step: &f64| (most / step).ceil() - (least / step).floor() <= f64::from(steps);
    let step = round_numbers(&[1, 2, 5]).into_iter().find(fits).unwrap_or(most);
    let (first, last) = ((least / step).floor() as u32, (most / step).ceil() as u32);
    let ticks = (first..=last).map(|index| f64::from(index) * step).map(|value| (value, label(value)));
    Axis::new(f64::from(first) * step, f64::from(last) * step, false, ticks.collect())
}

fn linear_by(step: f64, to: f64, label: impl Fn(f64) -> String) -> Axis {
    let values = (0..=(to / step + 1e-9) as u32).map(|index| f64::from(index) * step);
    Axis::new(0.0, to, false, values.map(|value| (value, label(value))).collect())
}

fn decades(least: f64, most: f64, steps: u32) -> Axis {
    let around = |leading: &[u32]| {
        let all = round_numbers(leading);
        let first = all.iter().rposition(|&value| value <= least).unwrap_or(0);
        let last = all.iter().position(|&value| value >= most).unwrap_or(all.len() - 1);
        all[first..=last].to_vec()
    };
    let (fine, most_ticks) = (around(&[1, 2, 5]), steps as usize + 2);
    let values = [fine, around(&[1, 3])].into_iter().find(|values| values.len() <= most_ticks);
    let values = values.unwrap_or_else(|| around(&[1]));
    let ticks = values.iter().step_by(values.len().div_ceil(most_ticks)).map(|&value| (value, label(value)));
    Axis::new(values[0], values[values.len() - 1], true, ticks.collect())
}

/// `values` are sorted, distinct, and at least one.
fn loads(values: &[f64]) -> Axis {
    let with_ticks = |ticks: &[f64], step: usize| {
        let (least, most) = (ticks[0], ticks[ticks.len() - 1]);
        let margin = (most / least).max(2.0).powf(MARGIN);
        let ticks = ticks.iter().step_by(step).map(|&value| (value, label(value))).collect();
        Axis::new(least / margin, most * margin, true, ticks)
    };
    let own = with_ticks(values, 1);
    let room = 90.0 / MAX_LOAD_TICKS as f64;
    if values.windows(2).all(|pair| own.percent(pair[1]) - own.percent(pair[0]) >= room) {
        return own;
    }
    let (first, last) = (values[0].log2().floor() as i32, values[values.len() - 1].log2().ceil() as i32);
    let powers: Vec<f64> = (first..=last).map(|power| f64::from(power).exp2()).collect();
    with_ticks(&powers, powers.len().div_ceil(MAX_LOAD_TICKS))
}

fn time(most: f64, steps: u32) -> Axis {
    let (unit_s, unit) = match most {
        ..=180.0 => (1.0, "s"),
        ..=10_800.0 => (60.0, "min"),
        _ => (3600.0, "h"),
    };
    let to = most.max(SMALLEST);
    let fits = |step: &f64| step * unit_s * f64::from(steps + 1) > to;
    let step = round_numbers(&[1, 2, 5]).into_iter().find(fits).unwrap_or(to);
    linear_by(step * unit_s, to, |seconds| format!("{} {unit}", label(seconds / unit_s)))
}

fn slots(names: &[String]) -> Axis {
    let ticks = names.iter().enumerate().map(|(index, name)| (index as f64 + 0.5, name.clone()));
    let rules = (0..=names.len()).map(|index| index as f64).collect();
    Axis { rules, ..Axis::new(0.0, names.len().max(1) as f64, false, ticks.collect()) }
}

/// `0.25`, `1024`, `20k`.
fn label(value: f64) -> String {
    let (scaled, suffix) = match value {
        1e9.. => return format!("{value:.0e}"),
        1e6.. if value % 1e5 == 0.0 => (value / 1e6, "M"),
        1e4.. if value % 1e3 == 0.0 => (value / 1e3, "k"),
        _ => (value, ""),
    };
    format!("{}{suffix}", format!("{scaled:.6}").trim_end_matches('0').trim_end_matches('.'))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(scale: Scale, values: &[f64]) -> String {
        let ticks = scale.fit(values.iter().copied(), 5).unwrap().ticks;
        ticks.into_iter().map(|tick| tick.1).collect::<Vec<_>>().join(", ")
    }

    #[test]
    fn linear_axes_start_at_zero_and_end_at_a_round_number() {
        assert_eq!(labels(Scale::Linear, &[310.0, 870.0]), "0, 200, 400, 600, 800, 1000");
        assert_eq!(labels(Scale::Linear, &[0.29]), "0, 0.1, 0.2, 0.3");
        assert_eq!(labels(Scale::Linear, &[41_000.0]), "0, 10k, 20k, 30k, 40k, 50k");
        assert_eq!(labels(Scale::Count, &[0.0, 2.0]), "0, 1, 2");
    }

    #[test]
    fn only_a_wide_range_without_zero_is_logarithmic() {
        assert_eq!(labels(Scale::Wide, &[12.0, 2500.0]), "10, 30, 100, 300, 1000, 3000");
        assert_eq!(labels(Scale::Wide, &[12.0, 25.0]), "0, 5, 10, 15, 20, 25");
        assert_eq!(labels(Scale::Wide, &[0.0, 12.0, 2500.0]), "0, 500, 1000, 1500, 2000, 2500");
    }

    #[test]
    fn a_spread_fills_its_axis() {
        assert_eq!(labels(Scale::Spread, &[342.0, 371.0]), "340, 350, 360, 370, 380");
    }

    #[test]
    fn each_doubling_of_the_load_takes_the_same_room() {
        let axis = Scale::Log2.fit([1.0, 64.0].into_iter(), 5).unwrap();
        assert!((axis.percent(8.0) - 50.0).abs() < 1e-9);
        assert_eq!(labels(Scale::Log2, &[10.0, 50.0, 100.0]), "10, 50, 100");
        assert_eq!(labels(Scale::Log2, &[3.0, 30.0, 31.0]), "2, 4, 8, 16, 32");
    }

    #[test]
    fn long_times_are_in_minutes_or_hours() {
        assert_eq!(labels(Scale::Time, &[81.0]), "0 s, 20 s, 40 s, 60 s, 80 s");
        assert_eq!(labels(Scale::Time, &[1800.0]), "0 min, 10 min, 20 min, 30 min");
        assert_eq!(labels(Scale::Time, &[14_400.0]), "0 h, 1 h, 2 h, 3 h, 4 h");
    }

    #[test]
    fn any_values_give_few_ticks_and_finite_places() {
        let odd = [f64::NAN, f64::INFINITY, -1.0, 0.0, 5e-324, SMALLEST, 1.0, LARGEST, u64::MAX as f64];
        for scale in [
            Scale::Linear,
            Scale::Count,
            Scale::Wide,
            Scale::Spread,
            Scale::Log2,
            Scale::Percent,
            Scale::Time,
        ] {
            for pair in odd.iter().flat_map(|&first| odd.map(|second| [first, second])) {
                let Some(axis) = scale.fit(pair.into_iter(), 5) else { continue };
                assert!((1..=9).contains(&axis.ticks.len()), "{scale:?} {pair:?} {axis:?}");
                let mut shown = pair.into_iter().filter(|&value| scale.can_show(value));
                assert!(shown.all(|value| axis.percent(value).is_finite()), "{scale:?} {pair:?}");
            }
        }
    }
}
