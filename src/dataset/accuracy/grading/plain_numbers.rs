//! Finds numbers written in digits. It decides which instruction a question gets, and stored runs hash their
//! prompts, so what `plain_number` accepts must not change.

/// The number that is all of `text`, such as `-1,200.5`.
pub(super) fn plain_number(text: &str) -> Option<f64> {
    if !text.bytes().all(|byte| byte.is_ascii_digit() || b"-,.$/".contains(&byte)) {
        return None;
    }
    match numbers(text).collect::<Vec<_>>()[..] {
        [only] => Some(only),
        _ => None,
    }
}

/// Each number in `text`. A fraction such as `1/2` is one number.
pub(super) fn numbers(text: &str) -> impl Iterator<Item = f64> + use<> {
    NumberScanner { text: without_markup(text).into_bytes(), at: 0 }
}

/// Rewrites LaTeX's thousands and fractions and Unicode's spaces and minus in ASCII. It drops `$`, which
/// may stand between a sign and its digits.
fn without_markup(text: &str) -> String {
    text.replace("{,}", ",")
        .replace("\\,", ",")
        .replace(",\\!", ",")
        .replace("}{", "/")
        .replace(['$', '\\'], "")
        .replace("dfrac{", "")
        .replace("frac{", "")
        .replace(['\u{a0}', '\u{202f}', '\u{2009}'], " ")
        .replace('−', "-")
}

struct NumberScanner {
    text: Vec<u8>,
    /// Where the previous number ended.
    at: usize,
}

impl Iterator for NumberScanner {
    type Item = f64;

    fn next(&mut self) -> Option<f64> {
        let start = self.next_start()?;
        self.at = self.decimal_end(start);
        let mut number = self.parse(start, self.at)?;
        if let Some(end) = self.end_of_digits_after(b'/', self.at) {
            number /= self.parse(self.at + 1, end)?;
            self.at = end;
        }
        Some(if self.has_minus_sign(start) { -number } else { number })
    }
}

impl NumberScanner {
    fn next_start(&self) -> Option<usize> {
        let first_digit = self.at + self.text[self.at..].iter().position(u8::is_ascii_digit)?;
        // In `.5` the point is part of the number, and in `done.5` it is not.
        let starts_with_point = match self.text[self.at..first_digit] {
            [b'.'] => self.at == 0,
            [.., before, b'.'] => b" -{:(=*".contains(&before),
            _ => false,
        };
        Some(if starts_with_point { first_digit - 1 } else { first_digit })
    }

    /// The end of the digits from `start` on, with their groups of thousands and their decimals.
    fn decimal_end(&self, start: usize) -> usize {
        let leading_digits = self.digits_at(start);
        let mut end = start + leading_digits;
        if (1..=3).contains(&leading_digits) {
            while matches!(self.text.get(end), Some(b',' | b' ')) && self.digits_at(end + 1) == 3 {
                end += 4;
            }
        }
        self.end_of_digits_after(b'.', end).unwrap_or(end)
    }

    /// If `symbol` is at `at` and digits follow it, where they end.
    fn end_of_digits_after(&self, symbol: u8, at: usize) -> Option<usize> {
        if self.text.get(at) != Some(&symbol) {
            return None;
        }
        match self.digits_at(at + 1) {
            0 => None,
            digits => Some(at + 1 + digits),
        }
    }

    /// In `10-3` and `(10)-3` the dash is not a sign.
    fn has_minus_sign(&self, start: usize) -> bool {
        match self.text[..start] {
            [b'-'] => true,
            [.., before, b'-'] => !before.is_ascii_alphanumeric() && before != b')',
            _ => false,
        }
    }

    fn digits_at(&self, at: usize) -> usize {
        self.text.iter().skip(at).take_while(|byte| byte.is_ascii_digit()).count()
    }

    fn parse(&self, start: usize, end: usize) -> Option<f64> {
        String::from_utf8_lossy(&self.text[start..end]).replace([',', ' '], "").parse().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plain_number_may_be_a_fraction() {
        assert_eq!(plain_number(".5"), Some(0.5));
        assert_eq!(plain_number("1/2"), Some(0.5));
    }
}
