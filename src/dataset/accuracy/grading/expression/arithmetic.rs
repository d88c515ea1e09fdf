//! Sums, products, powers, fractions, roots and functions.

use std::f64::consts::{E, PI};

use num_complex::Complex64;

use super::super::is_one_of;
use super::super::tokens::{FUNCTIONS, Token};
use super::super::value::{INFINITY, Scalar, Value};
use super::{MAX_DEPTH, Parser};

const GREEK_VARIABLES: &str = "alpha beta gamma delta epsilon theta lambda mu rho sigma tau phi omega";

impl Parser {
    pub(super) fn sum(&mut self) -> Option<Value> {
        let mut total = self.product()?;
        // The sign is left for `signed` to read.
        while matches!(self.peek(), Some(Token::Symbol('+' | '-' | '±' | '∓'))) {
            total = Value::Scalar(total.into_scalar()?.plus(&self.product()?.into_scalar()?)?);
        }
        Some(total)
    }

    fn product(&mut self) -> Option<Value> {
        let mut product = self.signed()?;
        loop {
            product = match self.take_symbol("*/") {
                Some('*') => multiplied(product, self.signed()?)?,
                Some(_) => combined(product, self.signed()?, |a, b| a / b)?,
                None if self.is_at_implied_factor() => multiplied(product, self.power()?)?,
                None => return Some(product),
            };
        }
    }

    /// A number is never one, so that `18 20` and `H2O` have no value.
    fn is_at_implied_factor(&self) -> bool {
        match self.peek() {
            Some(Token::Variable(_) | Token::Symbol('(' | '{')) => true,
            Some(Token::Command(name)) => !is_one_of(name, "} \\ end{"),
            _ => false,
        }
    }

    fn signed(&mut self) -> Option<Value> {
        let mut is_negative = false;
        while let Some(sign) = self.take_symbol("+-±∓") {
            is_negative ^= sign == '-' || sign == if self.takes_upper_sign { '∓' } else { '±' };
        }
        let value = self.power()?;
        Some(if is_negative { Value::Scalar(value.into_scalar()?.negated()) } else { value })
    }

    fn power(&mut self) -> Option<Value> {
        let mut base = self.atom()?;
        if self.take_symbol("!").is_some() {
            base = Value::Scalar(base.into_scalar()?.map(factorial));
        }
        if self.take_symbol("%").is_some() {
            return Some(Value::Scalar(base.into_scalar()?.hundredth()));
        }
        if self.take_symbol("^").is_none() {
            return Some(base);
        }
        combined(base, self.nested(Self::signed)?, raised)
    }

    /// Every cycle of calls passes through here.
    fn nested(&mut self, parse: fn(&mut Self) -> Option<Value>) -> Option<Value> {
        if self.depth == MAX_DEPTH {
            return None;
        }
        self.depth += 1;
        let value = parse(self);
        self.depth -= 1;
        value
    }

    fn atom(&mut self) -> Option<Value> {
        self.nested(|parser| {
            let token = parser.peek()?.clone();
            parser.at += 1;
            match token {
                Token::Number(value, digits) => Some(Value::Scalar(parser.number(value, digits))),
                Token::Variable(name) => parser.variable(name).map(Value::Scalar),
                Token::Symbol(opening @ ('(' | '[' | '{')) => parser.bracketed(opening),
                Token::Symbol('∅') => Some(Value::Unordered(Vec::new())),
                Token::Symbol('|') => {
                    let inside = parser.sum()?.into_scalar()?;
                    parser.take_symbol("|")?;
                    Some(Value::Scalar(inside.map(|value| value.norm().into())))
                }
                Token::Command(name) if name == "{" => parser.set(),
                Token::Command(name) if name == "begin{" => parser.matrix(),
                Token::Command(name) => parser.command(&name).map(Value::Scalar),
                _ => None,
            }
        })
    }

    /// With the fraction that makes it a mixed number, as in `1 1/2` and `1\frac{1}{2}`.
    fn number(&mut self, value: f64, digits: Option<String>) -> Scalar {
        use Token::{Command, Number, Symbol};
        let is_exponent = self.at >= 2 && self.tokens[self.at - 2] == Symbol('^');
        let fraction = match &self.tokens[self.at..] {
            [Number(above, _), Symbol('/'), Number(below, _), ..] => Some((*above, *below, 3)),
            [
                Command(name),
                Symbol('{'),
                Number(above, _),
                Symbol('}'),
                Symbol('{'),
                Number(below, _),
                Symbol('}'),
                ..,
            ] if name == "frac" => Some((*above, *below, 7)),
            [Command(name), Number(both, Some(digits)), ..] if name == "frac" && digits.len() == 2 => {
                Some(((both / 10.0).floor(), both % 10.0, 2))
            }
            _ => None,
        };
        match fraction {
            Some((above, below, length)) if above < below && value.fract() == 0.0 && !is_exponent => {
                self.at += length;
                Scalar::constant(value + above / below)
            }
            _ => Scalar::written(value, digits),
        }
    }

    fn variable(&mut self, name: char) -> Option<Scalar> {
        if self.take_symbol("_").is_some() {
            let start = self.at;
            self.argument()?;
            let subscript =
                self.tokens[start..self.at].iter().filter(|token| !matches!(token, Token::Symbol('{' | '}')));
            return Some(Scalar::variable(&format!("{name}{:?}", subscript.collect::<Vec<_>>())));
        }
        Some(match name {
            'e' => Scalar::constant(E),
            'i' => Scalar::constant(Complex64::I),
            _ => Scalar::variable(&name.to_string()),
        })
    }

    fn command(&mut self, name: &str) -> Option<Scalar> {
        match name {
            "pi" => Some(Scalar::constant(PI)),
            "infty" => Some(Scalar::constant(INFINITY)),
            "frac" => Some(self.argument()?.combine(&self.argument()?, |a, b| a / b)),
            "binom" => Some(self.argument()?.combine(&self.argument()?, binomial)),
            "sqrt" if self.take_symbol("[").is_some() => {
                let degree = self.bracketed('[')?.into_scalar()?;
                Some(self.atom()?.into_scalar()?.combine(&degree, root))
            }
            "sqrt" | "surd" => Some(self.atom()?.into_scalar()?.map(|value| root(value, 2.0.into()))),
            "log" if self.take_symbol("_").is_some() => {
                let base = self.argument()?;
                Some(self.operand()?.combine(&base, |value, base| value.ln() / base.ln()))
            }
            _ if is_one_of(name, FUNCTIONS) => self.function(name),
            _ if is_one_of(name, GREEK_VARIABLES) => Some(Scalar::variable(name)),
            _ => None,
        }
    }

    /// Without braces, LaTeX takes one digit as an argument, as in `\frac12`.
    fn argument(&mut self) -> Option<Scalar> {
        let Some(Token::Number(_, Some(digits))) = self.peek().cloned() else {
            return self.atom()?.into_scalar();
        };
        let (first, rest) = digits.split_at_checked(1)?;
        if rest.is_empty() {
            self.at += 1;
        } else {
            self.tokens[self.at] = Token::Number(rest.parse().ok()?, Some(rest.to_owned()));
        }
        Some(Scalar::constant(first.parse::<f64>().ok()?))
    }

    fn function(&mut self, name: &str) -> Option<Scalar> {
        let exponent = if self.take_symbol("^").is_some() { self.argument()? } else { Scalar::constant(1.0) };
        let function: fn(Complex64) -> Complex64 = match name {
            "sin" => Complex64::sin,
            "cos" => Complex64::cos,
            "tan" => Complex64::tan,
            "cot" => |value| value.tan().inv(),
            "sec" => |value| value.cos().inv(),
            "csc" => |value| value.sin().inv(),
            "arcsin" => Complex64::asin,
            "arccos" => Complex64::acos,
            "arctan" => Complex64::atan,
            "ln" => Complex64::ln,
            "log" => Complex64::log10,
            "exp" => Complex64::exp,
            _ => return None,
        };
        Some(self.operand()?.map(function).combine(&exponent, raised))
    }

    /// The `(x)` of `sin(x)`, or the `2x` of `sin 2x`.
    fn operand(&mut self) -> Option<Scalar> {
        if matches!(self.peek(), Some(Token::Symbol('(' | '{'))) {
            return self.atom()?.into_scalar();
        }
        let mut operand = self.power()?;
        while matches!(self.peek(), Some(Token::Variable(_))) {
            operand = combined(operand, self.power()?, |a, b| a * b)?;
        }
        operand.into_scalar()
    }
}

fn combined(a: Value, b: Value, function: fn(Complex64, Complex64) -> Complex64) -> Option<Value> {
    Some(Value::Scalar(a.into_scalar()?.combine(&b.into_scalar()?, function)))
}

/// A factor before a tuple or a matrix multiplies each entry.
fn multiplied(factor: Value, value: Value) -> Option<Value> {
    let Value::Ordered(brackets, entries) = value else {
        return combined(factor, value, |a, b| a * b);
    };
    let entries = entries.into_iter().map(|entry| multiplied(factor.clone(), entry));
    Some(Value::Ordered(brackets, entries.collect::<Option<_>>()?))
}

/// Real powers avoid the rounding of the complex logarithm.
fn raised(base: Complex64, exponent: Complex64) -> Complex64 {
    let has_real_result = base.re >= 0.0 || exponent.re.fract() == 0.0;
    if base.im == 0.0 && exponent.im == 0.0 && has_real_result {
        return base.re.powf(exponent.re).into();
    }
    // Adding zero turns an imaginary part of -0 into 0, which picks the principal value.
    (base + Complex64::ZERO).powc(exponent)
}

/// An odd root of a negative number is the real one.
fn root(value: Complex64, degree: Complex64) -> Complex64 {
    if value.im == 0.0 && value.re < 0.0 && degree.re % 2.0 == 1.0 {
        return -raised(-value, degree.inv());
    }
    raised(value, degree.inv())
}

/// Not a number, unless `value` is a whole number whose factorial fits in floating point.
fn factorial(value: Complex64) -> Complex64 {
    if value.im != 0.0 || value.re.fract() != 0.0 || !(0.0..=170.0).contains(&value.re) {
        return f64::NAN.into();
    }
    (1..=value.re as u32).map(f64::from).product::<f64>().into()
}

fn binomial(all: Complex64, chosen: Complex64) -> Complex64 {
    (factorial(all).re / factorial(chosen).re / factorial(all - chosen).re).into()
}
