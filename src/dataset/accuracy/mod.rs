//! Questions with known answers: reading them, asking them, and grading the replies.

pub(crate) mod arithmetic;
mod grading;
mod numbers;
mod questions;

use std::collections::BTreeMap;

use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;
use rand::seq::SliceRandom;

pub(crate) use self::grading::Expected;
use crate::base::error::{Error, Result};
use crate::dataset::fields::FieldScan;
use crate::dataset::{Dataset, DatasetSource, Prompt, Selection};
use crate::model::plan::Sampling;
use crate::protocol::Message;

#[derive(Clone, Debug)]
pub(crate) struct Question {
    pub id: String,
    pub category: Option<String>,
    /// With its choices, if it has any.
    pub text: String,
    pub expected: Expected,
    /// How the answer is found, which is shown if the question is a few-shot example.
    pub solution: Option<String>,
}

impl Question {
    /// The question as it is sent, with the instruction on how to answer.
    pub fn asked(&self) -> String {
        format!("{}\n\n{}", self.text, self.expected.instruction())
    }

    fn as_example(&self) -> [Message; 2] {
        let answer = match &self.solution {
            Some(solution) => format!("{solution}\nAnswer: {}", self.expected),
            None => format!("Answer: {}", self.expected),
        };
        [Message::user(self.asked()), Message::assistant(answer)]
    }

    fn into_prompt(self, examples: &[Message]) -> Prompt {
        Prompt {
            messages: examples.iter().cloned().chain([Message::user(self.asked())]).collect(),
            id: self.id,
            category: self.category,
            expected: Some(self.expected),
            ..Prompt::default()
        }
    }
}

/// Reads the questions of `source`, or without one generates the built-in arithmetic. `few_shot` of them
/// precede every prompt with their answers, and are never asked.
pub(crate) fn load(
    source: Option<&DatasetSource>,
    selection: &Selection<'_>,
    few_shot: usize,
) -> Result<Dataset> {
    let (questions, scan) = match source {
        Some(source) => questions::read(source, selection.column)?,
        None => generated(),
    };
    let mut questions = match selection.sampling {
        Sampling::InOrder => questions,
        Sampling::Shuffled | Sampling::Vllm => stratified_shuffle(questions, selection.seed),
    };
    if few_shot >= questions.len() {
        let count = questions.len();
        return Err(Error::Input(format!(
            "--few-shot {few_shot} leaves none of the {count} questions to ask"
        )));
    }
    // The examples come from the end, so that the sample is the same with and without them.
    let examples: Vec<Message> =
        questions.split_off(questions.len() - few_shot).iter().flat_map(Question::as_example).collect();
    let asked = questions.into_iter().take(selection.limit);
    let prompts = asked.map(|question| question.into_prompt(&examples)).collect();
    let FieldScan { format, rows_read, read_to_end, skipped } = scan;
    Ok(Dataset { prompts, layout: format!("{format}, questions"), rows_read, read_to_end, skipped })
}

fn generated() -> (Vec<Question>, FieldScan) {
    let questions = arithmetic::questions();
    let rows_read = questions.len() as u64;
    (
        questions,
        FieldScan { format: "generated".to_owned(), rows_read, read_to_end: true, skipped: Vec::new() },
    )
}

/// Shuffles so that the first `n` questions, for any `n`, are a stratified sample with proportional
/// allocation (Cochran, Sampling Techniques, 1977): each category has the share that it has in the whole.
fn stratified_shuffle(questions: Vec<Question>, seed: u64) -> Vec<Question> {
    let mut categories = BTreeMap::<_, Vec<_>>::new();
    for question in questions {
        categories.entry(question.category.clone()).or_default().push(question);
    }
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let mut placed = Vec::new();
    for mut category in categories.into_values() {
        category.shuffle(&mut random);
        let count = category.len() as f64;
        placed.reserve(category.len());
        for (index, question) in category.into_iter().enumerate() {
            // Each category is spaced evenly between 0 and 1.
            placed.push(((index as f64 + 0.5) / count, question));
        }
    }
    placed.sort_by(|(a, _), (b, _)| a.total_cmp(b));
    placed.into_iter().map(|(_, question)| question).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dataset::test_support::{SHUFFLED, saved};

    #[test]
    fn a_sample_is_spread_over_the_categories_and_never_holds_an_example() {
        let row = |index: usize| format!("q{index},{index},{}\n", if index < 75 { "law" } else { "maths" });
        let (_file, source) =
            saved(format!("question,answer,category\n{}", (0..100).map(row).collect::<String>()));
        let few_shot = 2;
        let sample =
            load(Some(&source), &Selection { seed: 0, limit: 8, ..SHUFFLED }, few_shot).unwrap().prompts;
        assert_eq!(sample.iter().filter(|prompt| prompt.category.as_deref() == Some("maths")).count(), 2);
        let all =
            load(Some(&source), &Selection { seed: 0, limit: 100, ..SHUFFLED }, few_shot).unwrap().prompts;
        assert_eq!(all.len(), 98);
        let examples = &all[0].messages[..4];
        for prompt in &all {
            assert!(!examples.contains(&prompt.messages[4]), "{}", prompt.id);
        }
    }
}
