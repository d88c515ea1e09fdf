//! Mathematical values, and when two of them are equal.

use num_complex::Complex64;

/// A formula is compared by its values at this many fixed points.
const POINTS: usize = 4;
/// It allows for the rounding of floating-point arithmetic, and for nothing else.
const RELATIVE_TOLERANCE: f64 = 1e-12;
/// A rounded decimal needs this many decimal places, and as many significant digits.
const MIN_ROUNDED_DIGITS: usize = 2;
/// Stands for infinity, so that a result which overflows is not taken for it.
pub(super) const INFINITY: f64 = f64::MAX;

/// A number or a formula.
#[derive(Clone, Debug)]
pub(super) struct Scalar {
    samples: [Complex64; POINTS],
    /// Without sign or separators, if it was written as one number.
    digits: Option<String>,
}

#[derive(Clone, Debug)]
pub(super) enum Value {
    Scalar(Scalar),
    /// A tuple, an interval or a matrix, with its brackets.
    Ordered([char; 2], Vec<Value>),
    /// A set, or a list without brackets.
    Unordered(Vec<Value>),
    Union(Vec<Value>),
    Equation {
        left: Scalar,
        right: Box<Value>,
        role: Role,
    },
    /// Both sides of `1/3 ≈ 0.3`.
    Approximation(Box<[Value; 2]>),
}

/// What the left side of an equation is.
#[derive(Clone, Copy, Debug)]
pub(super) enum Role {
    /// As in `x = 5`.
    Name,
    /// As in `m + n = 5` and `|z| = 5`. A question may ask for it.
    Quantity,
    /// As in `2x = 5`, which has yet to be solved.
    Unsolved,
}

impl Scalar {
    pub fn constant(value: impl Into<Complex64>) -> Self {
        Self { samples: [value.into(); POINTS], digits: None }
    }

    pub fn written(value: f64, digits: Option<String>) -> Self {
        Self { digits, ..Self::constant(value) }
    }

    /// Each name has its own values. One is negative, which tells `|x|` from `x`.
    pub fn variable(name: &str) -> Self {
        let seed = name.bytes().fold(0, |seed, byte| (seed * 131 + usize::from(byte)) % 100_003);
        let samples = std::array::from_fn(|point| {
            let size = 0.5 + ((seed * POINTS + point) as f64).sin().abs() * 2.0;
            Complex64::from(if point == 0 { -size } else { size })
        });
        Self { samples, digits: None }
    }

    pub fn map(&self, function: impl Fn(Complex64) -> Complex64) -> Self {
        Self { samples: self.samples.map(function), digits: None }
    }

    pub fn combine(&self, other: &Self, function: impl Fn(Complex64, Complex64) -> Complex64) -> Self {
        let samples = std::array::from_fn(|point| function(self.samples[point], other.samples[point]));
        Self { samples, digits: None }
    }

    /// `None` if one term is too small to show in the sum, as in `2^{100} - 1`.
    pub fn plus(&self, other: &Self) -> Option<Self> {
        let sum = self.combine(other, |a, b| a + b);
        let is_lost = |term: &Self, rest: &Self| {
            let has_no_effect = sum.samples.iter().zip(&rest.samples).all(|(a, b)| is_close(*a, *b));
            has_no_effect && term.samples[0] != Complex64::ZERO
        };
        (!is_lost(self, other) && !is_lost(other, self)).then_some(sum)
    }

    /// Subtracting avoids an imaginary part of -0, whose square root has the other sign.
    pub fn negated(self) -> Self {
        Self { samples: self.samples.map(|sample| Complex64::ZERO - sample), ..self }
    }

    pub fn is_constant(&self) -> bool {
        self.samples.iter().all(|sample| is_close(*sample, self.samples[0]))
    }

    pub fn is_finite(&self) -> bool {
        self.samples.iter().all(|sample| sample.is_finite())
    }

    /// Moves the decimal point of a percentage.
    pub fn hundredth(&self) -> Self {
        let digits = self.digits.as_ref().map(|digits| {
            let (whole, decimals) = digits.split_once('.').unwrap_or((digits, ""));
            let padded = format!("00{whole}");
            let (whole, moved) = padded.split_at(padded.len() - 2);
            format!("{whole}.{moved}{decimals}")
        });
        Self { digits, ..self.map(|sample| sample / 100.0) }
    }

    fn equals(&self, other: &Self) -> bool {
        // Floating point cannot tell long integers apart.
        if let (Some(own), Some(others)) = (self.integer_digits(), other.integer_digits()) {
            return own == others && self.samples == other.samples;
        }
        let are_close = self.samples.iter().zip(&other.samples).all(|(a, b)| is_close(*a, *b));
        are_close || self.is_rounding_of(other) || other.is_rounding_of(self)
    }

    fn integer_digits(&self) -> Option<&str> {
        self.digits
            .as_deref()
            .filter(|digits| !digits.contains('.'))
            .map(|digits| digits.trim_start_matches('0'))
    }

    /// Only a value that cannot be written out in six decimal places may be rounded.
    fn is_rounding_of(&self, exact: &Self) -> bool {
        let Some((whole, decimals)) = self.digits.as_ref().and_then(|digits| digits.split_once('.')) else {
            return false;
        };
        let significant_digits = format!("{whole}{decimals}").trim_start_matches('0').len();
        if decimals.len().min(significant_digits) < MIN_ROUNDED_DIGITS || !exact.is_constant() {
            return false;
        }
        let millionths = exact.samples[0] * 1e6;
        let can_be_written_out = is_close(millionths, millionths.re.round().into());
        let half_of_last_place = 0.5 / 10f64.powi(decimals.len() as i32);
        !can_be_written_out && (self.samples[0] - exact.samples[0]).norm() <= half_of_last_place
    }
}

fn is_close(a: Complex64, b: Complex64) -> bool {
    (a - b).norm() <= RELATIVE_TOLERANCE * a.norm().max(b.norm())
}

impl Value {
    pub fn into_scalar(self) -> Option<Scalar> {
        if let Self::Scalar(scalar) = self { Some(scalar) } else { None }
    }

    /// The one value that all of `items` are, or else the list of the different ones.
    pub fn listing(items: Vec<Self>) -> Self {
        let mut different: Vec<Self> = Vec::new();
        for item in items.into_iter().flat_map(Self::into_items) {
            if !different.iter().any(|other| other.equals(&item)) {
                different.push(item);
            }
        }
        if different.len() == 1 { different.remove(0) } else { Self::Unordered(different) }
    }

    fn into_items(self) -> Vec<Self> {
        if let Self::Unordered(items) = self { items } else { vec![self] }
    }

    /// Unlike `equals` it has a direction: `x + y = 5` answers 5, but 5 does not answer the line `x + y = 5`.
    pub fn answers(&self, expected: &Self) -> bool {
        match (self, expected) {
            (Self::Equation { right, role: Role::Quantity, .. }, Self::Scalar(_)) => right.equals(expected),
            _ => self.equals(expected),
        }
    }

    pub fn equals(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Scalar(a), Self::Scalar(b)) => a.equals(b),
            (Self::Approximation(sides), value) | (value, Self::Approximation(sides)) => {
                sides.iter().any(|side| side.equals(value))
            }
            (
                Self::Equation { left: a, right: a_right, .. },
                Self::Equation { left: b, right: b_right, .. },
            ) => a.equals(b) && a_right.equals(b_right) || self.is_multiple_of(other),
            (Self::Equation { right, role: Role::Name, .. }, value)
            | (value, Self::Equation { right, role: Role::Name, .. }) => right.equals(value),
            (Self::Ordered(a_brackets, a), Self::Ordered(b_brackets, b)) => {
                a_brackets == b_brackets && are_equal_in_order(a, b)
            }
            (Self::Ordered(['(', ')'] | ['[', ']'], a), Self::Unordered(b))
            | (Self::Unordered(b), Self::Ordered(['(', ')'] | ['[', ']'], a)) => are_equal_in_order(a, b),
            (Self::Unordered(a), Self::Unordered(b)) | (Self::Union(a), Self::Union(b)) => {
                are_equal_in_any_order(a, b)
            }
            (Self::Unordered(items), value) | (value, Self::Unordered(items)) => {
                matches!(&items[..], [only] if only.equals(value))
            }
            _ => false,
        }
    }

    /// Whether two equations are the same once their terms are moved to one side and scaled.
    fn is_multiple_of(&self, other: &Self) -> bool {
        let (Some(own), Some(others)) = (self.difference_of_sides(), other.difference_of_sides()) else {
            return false;
        };
        let ratio = own.combine(&others, |a, b| a / b);
        !own.is_constant() && ratio.is_constant()
    }

    fn difference_of_sides(&self) -> Option<Scalar> {
        let Self::Equation { left, right, .. } = self else {
            return None;
        };
        Some(left.combine(&right.clone().into_scalar()?, |a, b| a - b))
    }
}

fn are_equal_in_order(a: &[Value], b: &[Value]) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.equals(b))
}

fn are_equal_in_any_order(a: &[Value], b: &[Value]) -> bool {
    let mut unmatched: Vec<&Value> = b.iter().collect();
    for item in a {
        let Some(position) = unmatched.iter().position(|other| item.equals(other)) else {
            return false;
        };
        unmatched.swap_remove(position);
    }
    unmatched.is_empty()
}
