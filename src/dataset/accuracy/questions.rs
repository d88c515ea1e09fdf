//! Reads questions in the layouts of GSM8K, MMLU and MMLU-Pro, or any with a question and an answer.

use std::collections::HashSet;
use std::ops::ControlFlow;

use serde_json::Value;

use super::grading::GSM8K_PREFIX;
use super::numbers::plain_number;
use super::{Expected, Question};
use crate::base::error::Result;
use crate::base::text::shortened;
use crate::dataset::fields::{self, FieldScan, RowFields, scan_fields};
use crate::dataset::format::RowReader;
use crate::dataset::skipped::{self, SkipReason};
use crate::dataset::{DatasetSource, MAX_LABEL_BYTES};

const QUESTION_NAMES: [&str; 5] = ["question", "problem", "prompt", "query", "input"];
const ANSWER_NAMES: [&str; 6] = ["answer", "answer_key", "answer_index", "target", "expected", "label"];
const LETTERS: &str = "ABCDEFGHIJKLMNOPQRSTUVWXYZ";
/// The memory cap on a file's questions, which are all held because the sample is drawn from all.
const MAX_BYTES: usize = 256 << 20;
const QUESTION_OVERHEAD_BYTES: usize = 200;

/// `column` is `--prompt-column`.
pub(super) fn read(source: &DatasetSource, column: Option<&str>) -> Result<(Vec<Question>, FieldScan)> {
    let names = column.map_or(QUESTION_NAMES.to_vec(), |column| vec![column]);
    let mut questions = Vec::new();
    let mut ids = HashSet::new();
    let mut bytes = 0;
    let scan = scan_fields(RowReader::open_with_fields(source, &names)?, |row, line| {
        let mut question = question(row, &names, line)?;
        // Ids must be unique, since a comparison pairs the answers of two runs by them.
        while ids.contains(&question.id) {
            question.id += &format!("/{}", questions.len() + 1);
        }
        ids.insert(question.id.clone());
        bytes +=
            QUESTION_OVERHEAD_BYTES + question.text.len() + question.solution.as_ref().map_or(0, String::len);
        questions.push(question);
        Ok(if bytes > MAX_BYTES { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    })?;
    if questions.is_empty() {
        return Err(skipped::nothing_usable(source, &scan.format, "question to ask", &scan.skipped));
    }
    Ok((questions, scan))
}

fn question(row: &RowFields<'_>, names: &[&str], line: u64) -> Result<Question, SkipReason> {
    let mut text =
        row.text(names).ok_or("no question; name its column with --prompt-column")?.trim().to_owned();
    let answer = row.text(&ANSWER_NAMES).ok_or("no answer, target or label")?;
    let mut solution = row.text(&["cot_content", "solution", "explanation"]);
    let choices = choices(row)?;
    let expected = if !choices.is_empty() {
        for (letter, choice) in LETTERS.chars().zip(&choices) {
            text += &format!("\n{letter}. {choice}");
        }
        let is_json_number = row.get(&ANSWER_NAMES).is_some_and(|answer| answer.is_number());
        let index = choice_index(&answer, is_json_number, &choices)?;
        Expected::Choice {
            letter: LETTERS.chars().nth(index).ok_or("over 26 choices")?,
            choices: choices.len(),
        }
    } else if let Some((steps, result)) = answer.rsplit_once(GSM8K_PREFIX) {
        solution = Some(without_calculator_notes(steps));
        number_or_exact(result)
    } else {
        number_or_exact(&answer)
    };
    let label = |names: &[&str]| row.text(names).map(|label| shortened(label.trim(), MAX_LABEL_BYTES));
    Ok(Question {
        id: label(&["id", "question_id", "uid"]).unwrap_or_else(|| line.to_string()),
        category: label(&["category", "subject"]),
        text,
        expected,
        solution,
    })
}

fn number_or_exact(answer: &str) -> Expected {
    let answer = answer.trim();
    match plain_number(answer) {
        Some(number) => Expected::Number(number),
        None => Expected::Exact(answer.to_owned()),
    }
}

/// From a list, the `text` list of an object, or the columns A, B and so on. Empty for an open question.
fn choices(row: &RowFields<'_>) -> Result<Vec<String>, SkipReason> {
    let listed = match row.get(&["options", "choices"]) {
        None => return Ok(LETTERS.chars().map_while(|letter| row.text(&[&letter.to_string()])).collect()),
        Some(Value::String(cell)) => serde_json::from_str(&cell).unwrap_or_default(),
        Some(listed) => listed,
    };
    let items = listed.as_array().or(listed["text"].as_array()).ok_or("choices that are no JSON list")?;
    Ok(items.iter().cloned().map(fields::unquoted).collect())
}

/// The choice that `answer` names by its letter, its index from 0, or its text.
fn choice_index(answer: &str, is_json_number: bool, choices: &[String]) -> Result<usize, SkipReason> {
    let answer = answer.trim();
    let by_letter = letter_index(answer);
    let by_position = by_letter.or(answer.parse().ok()).filter(|&index| index < choices.len());
    let by_text = choices.iter().position(|choice| choice.trim() == answer);
    // A string of digits can be an index or a choice's text. A letter or a JSON number is a position.
    let could_be_either = by_letter.is_none() && !is_json_number;
    match (by_position, by_text) {
        (Some(index), Some(other)) if index != other && could_be_either => {
            Err("an answer that is one choice's text and another's place; give its letter")
        }
        (Some(index), _) | (None, Some(index)) => Ok(index),
        (None, None) => Err("an answer that is none of the choices"),
    }
}

/// 1 for `B`, `b` or `(B).`
fn letter_index(answer: &str) -> Option<usize> {
    let letter = answer.trim_matches(['(', ')', '.']).to_uppercase();
    if letter.len() == 1 { LETTERS.find(&letter) } else { None }
}

/// GSM8K has `<<48/2=24>>` before each result.
fn without_calculator_notes(steps: &str) -> String {
    let kept = steps.split("<<").map(|part| part.split_once(">>").map_or(part, |(_, rest)| rest));
    kept.collect::<String>().trim().to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dataset::accuracy;
    use crate::dataset::test_support::{SHUFFLED, assert_refused, saved};

    fn questions(file: &str) -> Result<Vec<Question>> {
        let (_file, source) = saved(file);
        read(&source, None).map(|(questions, _)| questions)
    }

    #[test]
    fn each_kind_of_file_gives_its_kind_of_answer() {
        let number = Expected::Number(1200.0);
        let second = Expected::Choice { letter: 'B', choices: 3 };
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
            let (_file, source) = saved(file);
            let dataset = accuracy::load(Some(&source), &SHUFFLED, 0).unwrap();
            assert_eq!(dataset.prompts[0].expected.as_ref(), Some(expected), "{file}");
        }
    }

    #[test]
    fn a_missing_or_ambiguous_answer_is_refused() {
        assert_refused(
            questions(r#"{"question": "Q", "options": [2, 5, 7], "answer": "2"}"#),
            "give its letter",
        );
        assert_refused(questions(r#"{"question": "Q"}"#), "no answer");
    }
}
