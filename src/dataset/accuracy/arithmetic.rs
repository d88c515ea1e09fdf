//! Generated questions, so that accuracy can be checked with no download.

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use super::{Expected, Question};

const EACH: u32 = 50;

/// Its name, its sign, and the greatest of each operand.
const CATEGORIES: [(&str, char, [u32; 2]); 4] = [
    ("small sums", '+', [20, 20]),
    ("sums", '+', [999, 999]),
    ("differences", '-', [999, 999]),
    ("products", '*', [99, 12]),
];

fn question(id: String, category: &str, sign: char, [a, b]: [u32; 2]) -> Question {
    let (a, b) = if sign == '-' { (a.max(b), a.min(b)) } else { (a, b) };
    let result = match sign {
        '+' => a + b,
        '-' => a - b,
        _ => a * b,
    };
    Question {
        id,
        category: Some(category.to_owned()),
        text: format!("What is {a} {sign} {b}?"),
        expected: Expected::Number(result.into()),
        working: Some(format!("{a} {sign} {b} = {result}")),
    }
}

/// Always the same 200, all different.
pub(super) fn questions() -> Vec<Question> {
    let (mut random, mut all) = (ChaCha8Rng::seed_from_u64(0), smoke_questions());
    for (category, sign, greatest) in CATEGORIES {
        while all.iter().filter(|one| one.category.as_deref() == Some(category)).count() < EACH as usize {
            let next = question(
                (all.len() + 1).to_string(),
                category,
                sign,
                greatest.map(|most| random.random_range(2..=most)),
            );
            if all.iter().all(|earlier| earlier.text != next.text) {
                all.push(next);
            }
        }
    }
    all
}

/// The easiest of them, which the smallest model gets right.
pub(crate) fn smoke_questions() -> Vec<Question> {
    let operands = [[2, 2], [3, 4], [5, 5], [7, 2]].into_iter().zip(1..);
    operands
        .map(|(operands, number): (_, u32)| question(number.to_string(), CATEGORIES[0].0, '+', operands))
        .collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_set_never_changes() {
        let all = super::questions();
        let texts = crate::base::digest::of_parts(
            all.iter().map(|question| format!("{}{}", question.text, question.expected)),
        );
        insta::assert_snapshot!(format!("{} {} {}: {texts}", all.len(), all[199].text, all[199].expected));
    }
}
