//! Questions with known answers: reading them, asking them, and grading the replies.

mod answers;
pub(crate) mod arithmetic;
mod code;
mod decimals;
mod grading;
mod questions;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;
use rand::seq::SliceRandom;

pub(crate) use self::code::CodeTask;
pub(crate) use self::grading::{Expected, Grade, without_reasoning};
use crate::base::error::{Error, Result};
use crate::dataset::{Dataset, DatasetSource, FileScan, Prompt, Selection};
use crate::model::plan::Sampling;
use crate::protocol::{Message, MessagePart};

/// What a reply is graded by.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum AnswerKey {
    Answer(Arc<Expected>),
    /// The reply's code has to pass them.
    Tests(Arc<CodeTask>),
}

#[derive(Clone, Debug)]
struct Question {
    /// Its last message is the question as it is sent, with the instruction on how to answer.
    prompt: Prompt,
    /// What is shown as the reply if it is a few-shot example. Absent for a task without a solution.
    model_reply: Option<String>,
}

impl Question {
    /// The last message of `prompt` is the question with its choices. `solution` is how the answer is found.
    fn with_answer(mut prompt: Prompt, expected: Expected, solution: Option<String>) -> Self {
        let parts = &mut prompt.messages.last_mut().expect("a prompt has a message").parts;
        match parts.last_mut() {
            Some(MessagePart::Text(text)) => *text = format!("{text}\n\n{}", expected.instruction()),
            _ => parts.push(MessagePart::Text(expected.instruction().to_string())),
        }
        let model_reply = match solution {
            Some(solution) => format!("{solution}\nAnswer: {expected}"),
            None => format!("Answer: {expected}"),
        };
        prompt.answer_key = Some(AnswerKey::Answer(Arc::new(expected)));
        Self { prompt, model_reply: Some(model_reply) }
    }

    fn into_example(mut self) -> Option<[Message; 2]> {
        Some([self.prompt.messages.pop()?, Message::assistant(self.model_reply?)])
    }

    /// The examples go behind any system prompt.
    fn into_prompt(mut self, examples: &[Message]) -> Prompt {
        let last = self.prompt.messages.len() - 1;
        self.prompt.messages.splice(last..last, examples.iter().cloned());
        self.prompt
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
        Some(source) => questions::read(source, selection.rows)?,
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
    let examples = questions.split_off(questions.len() - few_shot).into_iter().map(Question::into_example);
    let Some(examples) = examples.collect::<Option<Vec<_>>>() else {
        return Err(Error::Input("--few-shot needs tasks with their solutions: leave it out".to_owned()));
    };
    let asked = questions.into_iter().take(selection.limit);
    let prompts = asked.map(|question| question.into_prompt(examples.as_flattened())).collect();
    Ok(Dataset { prompts, scan })
}

fn generated() -> (Vec<Question>, FileScan) {
    let questions: Vec<Question> = arithmetic::questions().into_iter().map(Question::from).collect();
    let scan =
        FileScan { rows_read: questions.len() as u64, ..FileScan::new("generated, questions".to_owned()) };
    (questions, scan)
}

/// Shuffles so that the first `n` questions, for any `n`, are a stratified sample with proportional
/// allocation (Cochran, Sampling Techniques, 1977): each category has the share that it has in the whole.
fn stratified_shuffle(questions: Vec<Question>, seed: u64) -> Vec<Question> {
    let mut categories = BTreeMap::<_, Vec<_>>::new();
    for question in questions {
        categories.entry(question.prompt.category.clone()).or_default().push(question);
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
