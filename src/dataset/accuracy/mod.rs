//! Questions with known answers: reading them, asking them, and marking the replies.

pub(crate) mod arithmetic;
mod marking;
mod questions;

use std::collections::BTreeMap;

use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;
use rand::seq::SliceRandom;

pub(crate) use self::marking::Expected;
use crate::base::error::{Error, Result};
use crate::dataset::fields::Pass;
use crate::dataset::{Dataset, Prompt, Selection, Source};
use crate::model::plan::Sampling;
use crate::protocol::Message;

#[derive(Clone, Debug)]
pub(crate) struct Question {
    pub id: String,
    pub category: Option<String>,
    /// With its choices, if it has any.
    pub text: String,
    pub expected: Expected,
    /// How the answer is found, for when it serves as an example.
    pub working: Option<String>,
}

impl Question {
    pub fn asked(&self) -> String {
        format!("{}\n\n{}", self.text, self.expected.instruction())
    }

    fn as_example(&self) -> [Message; 2] {
        let working = self.working.as_ref().map(|working| format!("{working}\n")).unwrap_or_default();
        [Message::user(self.asked()), Message::assistant(format!("{working}Answer: {}", self.expected))]
    }
}

/// Without a file, the built-in arithmetic. `examples` of the questions are shown with their answers, and are never asked.
pub(crate) fn load(source: Option<&Source>, selection: &Selection<'_>, examples: usize) -> Result<Dataset> {
    let (mut questions, pass) = match source {
        Some(source) => questions::read(source, selection.column)?,
        None => {
            let questions = arithmetic::questions();
            let rows_read = questions.len() as u64;
            (
                questions,
                Pass { format: "generated".to_owned(), rows_read, read_to_end: true, skipped: Vec::new() },
            )
        }
    };
    if selection.sampling != Sampling::InOrder {
        questions = spread(questions, selection.seed);
    }
    let Some(asked) = questions.len().checked_sub(examples).filter(|&asked| asked > 0) else {
        return Err(Error::Input(format!(
            "--few-shot {examples} leaves none of the {} questions to ask",
            questions.len()
        )));
    };
    // From the end, so that the sample is the same with and without examples.
    let shown: Vec<Message> = questions.split_off(asked).iter().flat_map(Question::as_example).collect();
    let prompt = |question: Question| Prompt {
        messages: shown.iter().cloned().chain([Message::user(question.asked())]).collect(),
        id: question.id,
        category: question.category,
        expected: Some(question.expected),
        ..Prompt::default()
    };
    let Pass { format, rows_read, read_to_end, skipped } = pass;
    let prompts = questions.into_iter().take(selection.limit).map(prompt).collect();
    Ok(Dataset { prompts, layout: format!("{format}, questions"), rows_read, read_to_end, skipped })
}

/// Shuffled so that any start of it has each category in the share that the whole has.
fn spread(questions: Vec<Question>, seed: u64) -> Vec<Question> {
    let (mut random, mut categories) = (ChaCha8Rng::seed_from_u64(seed), BTreeMap::<_, Vec<_>>::new());
    questions
        .into_iter()
        .for_each(|question| categories.entry(question.category.clone()).or_default().push(question));
    let mut placed = Vec::new();
    for mut alike in categories.into_values() {
        alike.shuffle(&mut random);
        let count = alike.len() as f64;
        placed.extend(
            alike.into_iter().enumerate().map(|(index, question)| ((index as f64 + 0.5) / count, question)),
        );
    }
    placed.sort_by(|a, b| a.0.total_cmp(&b.0));
    placed.into_iter().map(|(_, question)| question).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn loaded(file: &str, limit: usize, examples: usize) -> Result<Dataset> {
        let path = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&path, file).unwrap();
        let selection = Selection {
            sampling: Sampling::Shuffled,
            seed: 0,
            limit,
            column: None,
            output_overridden: false,
            turns: None,
        };
        load(Some(&Source::File(path.path().into())), &selection, examples)
    }

    #[test]
    fn each_kind_of_file_gives_its_kind_of_answer() {
        let (number, second) = (Expected::Number(1200.0), Expected::Choice { letter: 'B', of: 3 });
        for (file, expected) in [
            (r##"{"question": "Q", "answer": "So 2*600=<<2*600=1200>>1200\n#### 1,200"}"##, &number),
            ("Problem;Answer\nQ;1200\n", &number),
            (r#"{"question": "Q", "options": ["x", "y", "z"], "answer": "B", "answer_index": 1}"#, &second),
            (r#"[{"question": "Q", "choices": ["1", "2", "3"], "answer": 1}]"#, &second),
            (r#"{"question": "Q", "choices": {"text": ["x", "y", "z"]}, "answerKey": "b"}"#, &second),
            ("question,A,B,C,answer\nQ,x,y,z,y\n", &second),
            ("question,options,answer\nQ,\"[\"\"x\"\", \"\"y\"\", \"\"z\"\"]\",(B)\n", &second),
            (r#"{"prompt": "Q", "target": "Paris"}"#, &Expected::Exact("Paris".into())),
        ] {
            assert_eq!(loaded(file, 9, 0).unwrap().prompts[0].expected.as_ref(), Some(expected), "{file}");
        }
        assert!(
            loaded(r#"{"question": "Q", "options": [2, 5, 7], "answer": "2"}"#, 9, 0)
                .unwrap_err()
                .to_string()
                .contains("give its letter")
        );
        assert!(loaded(r#"{"question": "Q"}"#, 9, 0).unwrap_err().to_string().contains("no answer"));
    }

    #[test]
    fn a_sample_is_spread_over_the_categories_and_never_holds_an_example() {
        let row = |index: usize| format!("q{index},{index},{}\n", if index < 75 { "law" } else { "maths" });
        let file = format!("question,answer,category\n{}", (0..100).map(row).collect::<String>());
        let sample = loaded(&file, 8, 2).unwrap().prompts;
        assert_eq!(sample.iter().filter(|prompt| prompt.category.as_deref() == Some("maths")).count(), 2);
        let all = loaded(&file, 100, 2).unwrap().prompts;
        let shown = &all[0].messages[..4];
        assert!(all.len() == 98 && all.iter().all(|prompt| !shown.contains(&prompt.messages[4])));
    }
}
