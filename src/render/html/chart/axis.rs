//! Fits an axis to its values. Ticks are few and short, since one layout serves every window width.

/// Beyond these a value is no measurement, and it is left out like one that is absent.
const MIN_VALUE: f64 = 1e-6;
const MAX_VALUE: f64 = 1e15;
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
    pub ticks: Vec<Tick>,
    pub gridlines: Vec<f64>,
}

#[derive(Debug)]
pub struct Tick {
    pub value: f64,
    pub label: String,
}

impl Tick {
    fn at(value: f64) -> Self {
        Self { value, label: label(value) }
    }
}

impl Scale {
    pub fn can_show(&self, value: f64) -> bool {
        let min = match self {
            Self::Log2 => MIN_VALUE,
            Self::Linear
            | Self::Count
            | Self::Wide
            | Self::Spread
            | Self::Percent
            | Self::Time
            | Self::Slots(_) => 0.0,
        };
        (min..=MAX_VALUE).contains(&value)
    }

    /// An axis of at most `steps` steps that holds the values. `None` if it can show none of them.
    pub fn fit(&self, values: impl Iterator<Item = f64>, steps: u32) -> Option<Axis> {
        let mut values: Vec<f64> = values.filter(|&value| self.can_show(value)).collect();
        values.sort_by(f64::total_cmp);
        values.dedup();
        let (&min, &max) = (values.first()?, values.last()?);
        Some(match self {
            Self::Wide | Self::Spread if min >= MIN_VALUE && max > min * WIDE_RATIO => {
                decades(min, max, steps)
            }
            Self::Spread if max - min > max / 1e3 => spread(min, max, steps),
            Self::Linear | Self::Wide | Self::Spread => from_zero(max, steps, MIN_VALUE),
            Self::Count => from_zero(max, steps, 1.0),
            Self::Percent => {
                from_zero_by(if steps < 4 { 50.0 } else { 25.0 }, 100.0, |value| format!("{value}%"))
            }
            Self::Log2 => loads(&values),
            Self::Time => time(max, steps),
            Self::Slots(names) => slots(names),
        })
    }
}

impl Axis {
    fn linear(from: f64, to: f64, ticks: Vec<Tick>) -> Self {
        let gridlines = ticks.iter().map(|tick| tick.value).collect();
        Self { from, to, is_logarithmic: false, ticks, gridlines }
    }

    fn logarithmic(from: f64, to: f64, ticks: Vec<Tick>) -> Self {
        Self { is_logarithmic: true, ..Self::linear(from, to, ticks) }
    }

    /// How far along a value lies, from 0 to 100.
    pub fn percent(&self, value: f64) -> f64 {
        let scaled = |value: f64| if self.is_logarithmic { value.log2() } else { value };
        let share = (scaled(value) - scaled(self.from)) / (scaled(self.to) - scaled(self.from));
        100.0 * share.clamp(0.0, 1.0)
    }
}

/// The leading digits times each power of ten, in rising order, from `MIN_VALUE` to past `MAX_VALUE`.
fn round_numbers(leading: &[u32]) -> Vec<f64> {
    let of_decade =
        |power| leading.iter().map(move |&digit| (u128::from(digit) * 10u128.pow(power)) as f64 / 1e6);
    (0..=22).flat_map(of_decade).collect()
}

fn from_zero(max: f64, steps: u32, min_step: f64) -> Axis {
    let max = if max > 0.0 { max } else { 1.0 };
    let fits = |step: &f64| *step >= min_step && step * f64::from(steps) >= max;
    let step = round_numbers(&[1, 2, 5]).into_iter().find(fits).unwrap_or(max);
    from_zero_by(step, (max / step).ceil().max(1.0) * step, label)
}

/// A linear axis that need not start at zero.
fn spread(min: f64, max: f64, steps: u32) -> Axis {
    let fits = |step: &f64| (max / step).ceil() - (min / step).floor() <= f64::from(steps);
    let step = round_numbers(&[1, 2, 5]).into_iter().find(fits).unwrap_or(max);
    let first = (min / step).floor() as u32;
    let last = (max / step).ceil() as u32;
    let ticks = (first..=last).map(|index| Tick::at(f64::from(index) * step));
    Axis::linear(f64::from(first) * step, f64::from(last) * step, ticks.collect())
}

fn from_zero_by(step: f64, to: f64, label: impl Fn(f64) -> String) -> Axis {
    let values = (0..=(to / step + 1e-9) as u32).map(|index| f64::from(index) * step);
    Axis::linear(0.0, to, values.map(|value| Tick { value, label: label(value) }).collect())
}

/// A logarithmic axis with the finest round ticks that fit.
fn decades(min: f64, max: f64, steps: u32) -> Axis {
    let around = |leading: &[u32]| {
        let all = round_numbers(leading);
        let first = all.iter().rposition(|&value| value <= min).unwrap_or(0);
        let last = all.iter().position(|&value| value >= max).unwrap_or(all.len() - 1);
        all[first..=last].to_vec()
    };
    let max_ticks = steps as usize + 2;
    let values = [around(&[1, 2, 5]), around(&[1, 3])]
        .into_iter()
        .find(|values| values.len() <= max_ticks)
        .unwrap_or_else(|| around(&[1]));
    let ticks = values.iter().step_by(values.len().div_ceil(max_ticks)).copied().map(Tick::at);
    Axis::logarithmic(values[0], values[values.len() - 1], ticks.collect())
}

/// A logarithmic axis with ticks at `values` if they are far enough apart, or else at powers of two.
/// `values` are sorted, distinct, and at least one.
fn loads(values: &[f64]) -> Axis {
    let with_ticks = |ticks: &[f64], step: usize| {
        let (min, max) = (ticks[0], ticks[ticks.len() - 1]);
        let margin = (max / min).max(2.0).powf(MARGIN);
        let ticks = ticks.iter().step_by(step).copied().map(Tick::at).collect();
        Axis::logarithmic(min / margin, max * margin, ticks)
    };
    let at_values = with_ticks(values, 1);
    let min_distance = 90.0 / MAX_LOAD_TICKS as f64;
    if values.windows(2).all(|pair| at_values.percent(pair[1]) - at_values.percent(pair[0]) >= min_distance) {
        return at_values;
    }
    let first = values[0].log2().floor() as i32;
    let last = values[values.len() - 1].log2().ceil() as i32;
    let powers: Vec<f64> = (first..=last).map(|power| f64::from(power).exp2()).collect();
    with_ticks(&powers, powers.len().div_ceil(MAX_LOAD_TICKS))
}

fn time(max: f64, steps: u32) -> Axis {
    let (unit_s, unit) = match max {
        ..=180.0 => (1.0, "s"),
        ..=10_800.0 => (60.0, "min"),
        _ => (3600.0, "h"),
    };
    let to = max.max(MIN_VALUE);
    let fits = |step: &f64| step * unit_s * f64::from(steps + 1) > to;
    let step = round_numbers(&[1, 2, 5]).into_iter().find(fits).unwrap_or(to);
    from_zero_by(step * unit_s, to, |seconds| format!("{} {unit}", label(seconds / unit_s)))
}

fn slots(names: &[String]) -> Axis {
    let ticks =
        names.iter().enumerate().map(|(index, name)| Tick { value: index as f64 + 0.5, label: name.clone() });
    let gridlines = (0..=names.len()).map(|index| index as f64).collect();
    Axis { gridlines, ..Axis::linear(0.0, names.len().max(1) as f64, ticks.collect()) }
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
        ticks.into_iter().map(|tick| tick.label).collect::<Vec<_>>().join(", ")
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
    fn any_values_give_few_ticks_and_finite_positions() {
        let extremes =
            [f64::NAN, f64::INFINITY, -1.0, 0.0, 5e-324, MIN_VALUE, 1.0, MAX_VALUE, u64::MAX as f64];
        for scale in [
            Scale::Linear,
            Scale::Count,
            Scale::Wide,
            Scale::Spread,
            Scale::Log2,
            Scale::Percent,
            Scale::Time,
        ] {
            for pair in extremes.iter().flat_map(|&first| extremes.map(|second| [first, second])) {
                let Some(axis) = scale.fit(pair.into_iter(), 5) else { continue };
                assert!((1..=9).contains(&axis.ticks.len()), "{scale:?} {pair:?} {axis:?}");
                let mut shown = pair.into_iter().filter(|&value| scale.can_show(value));
                assert!(shown.all(|value| axis.percent(value).is_finite()), "{scale:?} {pair:?}");
            }
        }
    }
}
