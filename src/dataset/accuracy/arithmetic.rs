//! Generated questions, so that accuracy can be checked with no download.

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use super::{Expected, Question};
use crate::dataset::Prompt;
use crate::protocol::Message;

const QUESTIONS_PER_CATEGORY: usize = 50;
const MIN_OPERAND: u32 = 2;

pub(crate) struct Sum {
    id: usize,
    category: &'static str,
    pub text: String,
    pub expected: Expected,
    solution: String,
}

impl From<Sum> for Question {
    fn from(sum: Sum) -> Self {
        let prompt = Prompt {
            id: sum.id.to_string(),
            category: Some(sum.category.to_owned()),
            messages: vec![Message::user(sum.text)],
            ..Prompt::default()
        };
        Self::with_answer(prompt, sum.expected, Some(sum.solution))
    }
}

#[derive(Clone, Copy)]
enum ArithmeticOperation {
    Add,
    Subtract,
    Multiply,
}

struct ArithmeticCategory {
    name: &'static str,
    operation: ArithmeticOperation,
    max_operands: [u32; 2],
}

const SMALL_SUMS: ArithmeticCategory =
    ArithmeticCategory { name: "small sums", operation: ArithmeticOperation::Add, max_operands: [20, 20] };

const CATEGORIES: [ArithmeticCategory; 4] = [
    SMALL_SUMS,
    ArithmeticCategory { name: "sums", operation: ArithmeticOperation::Add, max_operands: [999, 999] },
    ArithmeticCategory {
        name: "differences",
        operation: ArithmeticOperation::Subtract,
        max_operands: [999, 999],
    },
    ArithmeticCategory { name: "products", operation: ArithmeticOperation::Multiply, max_operands: [99, 12] },
];

impl ArithmeticCategory {
    fn question(&self, id: usize, [a, b]: [u32; 2]) -> Sum {
        let (expression, result) = match self.operation {
            ArithmeticOperation::Add => (format!("{a} + {b}"), a + b),
            ArithmeticOperation::Subtract => (format!("{} - {}", a.max(b), a.min(b)), a.abs_diff(b)),
            ArithmeticOperation::Multiply => (format!("{a} * {b}"), a * b),
        };
        Sum {
            id,
            category: self.name,
            text: format!("What is {expression}?"),
            expected: Expected::number(result.into()),
            solution: format!("{expression} = {result}"),
        }
    }

    fn count_in(&self, questions: &[Sum]) -> usize {
        questions.iter().filter(|question| question.category == self.name).count()
    }
}

/// Always the same 200, all different.
pub(super) fn questions() -> Vec<Sum> {
    let mut random = ChaCha8Rng::seed_from_u64(0);
    let mut all = smoke_questions();
    for category in CATEGORIES {
        let [max_first, max_second] = category.max_operands;
        while category.count_in(&all) < QUESTIONS_PER_CATEGORY {
            let first = random.random_range(MIN_OPERAND..=max_first);
            let second = random.random_range(MIN_OPERAND..=max_second);
            let next = category.question(all.len() + 1, [first, second]);
            if all.iter().all(|earlier| earlier.text != next.text) {
                all.push(next);
            }
        }
    }
    all
}

/// The easiest of the questions, which the smallest model gets right.
pub(crate) fn smoke_questions() -> Vec<Sum> {
    let operands = [[2, 2], [3, 4], [5, 5], [7, 2]];
    (1..).zip(operands).map(|(id, operands)| SMALL_SUMS.question(id, operands)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::digest;

    #[test]
    fn the_set_never_changes() {
        let all = questions();
        let texts =
            digest::of_parts(all.iter().map(|question| format!("{}{}", question.text, question.expected)));
        insta::assert_snapshot!(format!("{} {} {}: {texts}", all.len(), all[199].text, all[199].expected));
    }
}
