//! Evaluates tokens by recursive descent. This file has lists and relations, and `arithmetic` the rest.

mod arithmetic;

use super::tokens::Token;
use super::value::{INFINITY, Role, Scalar, Value};

/// It bounds the stack. Real answers nest a few levels deep.
const MAX_DEPTH: usize = 24;

/// The value of all of `tokens`, if they have one.
pub(super) fn evaluate(tokens: &[Token]) -> Option<Value> {
    let evaluate_with = |takes_upper_sign| {
        let mut parser = Parser { tokens: tokens.to_vec(), at: 0, depth: 0, takes_upper_sign };
        let mut items = parser.list()?;
        let value = if items.len() == 1 { items.remove(0) } else { Value::Unordered(items) };
        parser.peek().is_none().then_some(value)
    };
    if tokens.contains(&Token::Symbol('±')) {
        return Some(Value::listing(vec![evaluate_with(true)?, evaluate_with(false)?]));
    }
    evaluate_with(true)
}

struct Parser {
    tokens: Vec<Token>,
    at: usize,
    depth: usize,
    /// Whether `±` is plus in this pass.
    takes_upper_sign: bool,
}

/// One side of an equation or an inequality.
struct Side {
    value: Value,
    /// Such as `x`, `x_1` or `f(x)`.
    is_name: bool,
    is_quantity: bool,
}

impl Parser {
    fn peek(&self) -> Option<&Token> {
        self.tokens.get(self.at)
    }

    fn take_symbol(&mut self, symbols: &str) -> Option<char> {
        let &Token::Symbol(symbol) = self.peek()? else {
            return None;
        };
        if !symbols.contains(symbol) {
            return None;
        }
        self.at += 1;
        Some(symbol)
    }

    fn take_command(&mut self, name: &str) -> bool {
        let is_next = matches!(self.peek(), Some(Token::Command(next)) if next == name);
        self.at += usize::from(is_next);
        is_next
    }

    fn list(&mut self) -> Option<Vec<Value>> {
        let mut items = vec![self.relation()?];
        while self.take_symbol(",").is_some() {
            items.push(self.relation()?);
        }
        Some(items)
    }

    fn relation(&mut self) -> Option<Value> {
        let mut sides = vec![self.side()?];
        let mut signs = Vec::new();
        while let Some(sign) = self.take_symbol("=≈<≤>≥") {
            signs.push(sign);
            sides.push(self.side()?);
        }
        if signs.iter().any(|sign| "<≤>≥".contains(*sign)) {
            return interval(sides, signs);
        }
        let mut right = sides.pop()?.value;
        if signs.last() == Some(&'≈') && !sides.last()?.is_name {
            right = Value::Approximation(Box::new([sides.pop()?.value, right]));
        }
        let Some(first) = sides.into_iter().next() else {
            return Some(right);
        };
        // As in `(x, y) = (1, 2)`.
        let Value::Scalar(left) = first.value else {
            return Some(right);
        };
        if left.is_constant() && !first.is_name && is_constant(&right) {
            return Some(right);
        }
        let role = if first.is_name {
            Role::Name
        } else if first.is_quantity && is_constant(&right) {
            Role::Quantity
        } else {
            Role::Unsolved
        };
        Some(Value::Equation { left, right: Box::new(right), role })
    }

    fn side(&mut self) -> Option<Side> {
        let start = self.at;
        let mut parts = vec![self.sum()?];
        while self.take_symbol("∪").is_some() {
            parts.push(self.sum()?);
        }
        let value = if parts.len() == 1 { parts.remove(0) } else { Value::Union(parts) };
        if matches!(&value, Value::Scalar(scalar) if !scalar.is_finite()) {
            return None;
        }
        let tokens = &self.tokens[start..self.at];
        Some(Side { value, is_name: is_name(tokens), is_quantity: is_quantity(tokens) })
    }

    /// What follows an opening bracket: a group, a tuple, an interval or a set.
    fn bracketed(&mut self, opening: char) -> Option<Value> {
        let mut items = self.list()?;
        let closing = self.take_symbol(if opening == '{' { "}" } else { ")]" })?;
        if items.len() == 1 {
            return items.pop();
        }
        Some(if opening == '{' { Value::Unordered(items) } else { Value::Ordered([opening, closing], items) })
    }

    /// What follows `\{`.
    fn set(&mut self) -> Option<Value> {
        if self.take_command("}") {
            return Some(Value::Unordered(Vec::new()));
        }
        let items = self.list()?;
        self.take_command("}").then_some(Value::Unordered(items))
    }

    /// What follows `\begin{pmatrix}`. A single row or column is a tuple.
    fn matrix(&mut self) -> Option<Value> {
        let mut rows = Vec::new();
        while !self.take_command("end{") {
            let mut row = vec![self.sum()?];
            while self.take_symbol("&").is_some() {
                row.push(self.sum()?);
            }
            rows.push(row);
            self.take_command("\\");
        }
        if rows.len() == 1 || rows.iter().all(|row| row.len() == 1) {
            return Some(Value::Ordered(['(', ')'], rows.concat()));
        }
        Some(Value::Ordered(
            ['[', ']'],
            rows.into_iter().map(|row| Value::Ordered(['[', ']'], row)).collect(),
        ))
    }
}

fn is_constant(value: &Value) -> bool {
    if let Value::Scalar(scalar) = value { scalar.is_constant() } else { true }
}

fn is_name(tokens: &[Token]) -> bool {
    match tokens {
        [Token::Variable(_), Token::Symbol('_'), _] => true,
        [Token::Variable(_), Token::Symbol('_'), Token::Symbol('{'), _, Token::Symbol('}')] => true,
        [Token::Variable(_), Token::Symbol('('), _, Token::Symbol(')')] => true,
        [Token::Command(_)] => true,
        _ => tokens.iter().all(|token| matches!(token, Token::Variable(_))),
    }
}

/// A modulus, or a formula in several variables, which one equation could not be solved for.
fn is_quantity(tokens: &[Token]) -> bool {
    let mut variables = tokens.iter().filter(|token| matches!(token, Token::Variable(_)));
    let first = variables.next();
    matches!(tokens, [Token::Symbol('|'), _, Token::Symbol('|')])
        || variables.any(|other| Some(other) != first)
}

/// The interval that `x > 3` or `1 ≤ x < 2` describes.
fn interval(mut sides: Vec<Side>, mut signs: Vec<char>) -> Option<Value> {
    if signs.iter().all(|sign| ">≥".contains(*sign)) {
        sides.reverse();
        signs.reverse();
    } else if !signs.iter().all(|sign| "<≤".contains(*sign)) {
        return None;
    }
    let opening = |sign: char| if "≤≥".contains(sign) { '[' } else { '(' };
    let closing = |sign: char| if "≤≥".contains(sign) { ']' } else { ')' };
    let unbounded = |bound: f64| Value::Scalar(Scalar::constant(bound));
    let (brackets, bounds) = match &sides[..] {
        [low, name, high] if name.is_name => {
            ([opening(signs[0]), closing(signs[1])], vec![low.value.clone(), high.value.clone()])
        }
        [name, high] if name.is_name => {
            (['(', closing(signs[0])], vec![unbounded(-INFINITY), high.value.clone()])
        }
        [low, name] if name.is_name => {
            ([opening(signs[0]), ')'], vec![low.value.clone(), unbounded(INFINITY)])
        }
        _ => return None,
    };
    Some(Value::Ordered(brackets, bounds))
}
