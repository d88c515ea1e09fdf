//! Reads questions in the layouts of GSM8K, MMLU and MMLU-Pro, or any with a question and an answer.

use std::collections::HashSet;
use std::ops::ControlFlow;

use serde_json::Value;

use super::marking::plain_number;
use super::{Expected, Question};
use crate::base::error::{Error, Result};
use crate::base::text::shortened;
use crate::dataset::Source;
use crate::dataset::fields::{Fields, Pass, each_row};

const QUESTION_NAMES: [&str; 5] = ["question", "problem", "prompt", "query", "input"];
const ANSWER_NAMES: [&str; 6] = ["answer", "answer_key", "answer_index", "target", "expected", "label"];
const LETTERS: &str = "ABCDEFGHIJKLMNOPQRSTUVWXYZ";
/// A sample is drawn from all of them, so all are held.
const MAX_BYTES: usize = 256 << 20;
const LABEL_BYTES: usize = 200;

pub(super) fn read(source: &Source, column: Option<&str>) -> Result<(Vec<Question>, Pass)> {
    let names = column.map_or(QUESTION_NAMES.to_vec(), |column| vec![column]);
    let (mut questions, mut ids, mut bytes) = (Vec::new(), HashSet::new(), 0);
    let pass = each_row(source, &names, |row, line, _| {
        let mut question = question(row, &names, line)?;
        // Runs are paired by it.
        while !ids.insert(question.id.clone()) {
            question.id += &format!("/{}", questions.len() + 1);
        }
        bytes += 200 + question.text.len() + question.working.as_ref().map_or(0, String::len);
        questions.push(question);
        Ok(if bytes > MAX_BYTES { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    })?;
    if questions.is_empty() {
        let reasons: String = pass.skipped.iter().map(|skipped| format!(" {skipped}")).collect();
        return Err(Error::Input(format!(
            "{} ({}) has no question to ask.{reasons}",
            source.name(),
            pass.format
        )));
    }
    Ok((questions, pass))
}

fn question(row: &Fields<'_>, names: &[&str], line: u64) -> Result<Question, &'static str> {
    let mut text =
        row.text(names).ok_or("no question; name its column with --prompt-column")?.trim().to_owned();
    let answer = row.text(&ANSWER_NAMES).ok_or("no answer, target or label")?;
    let mut working = row.text(&["cot_content", "solution", "explanation"]);
    let choices = choices(row)?;
    let expected = if choices.is_empty() {
        let (steps, result) = answer
            .rsplit_once("####")
            .map_or((None, answer.trim()), |(steps, result)| (Some(steps), result.trim()));
        working = steps.map(without_calculator_notes).or(working);
        plain_number(result).map_or_else(|| Expected::Exact(result.to_owned()), Expected::Number)
    } else {
        text.extend(LETTERS.chars().zip(&choices).map(|(letter, choice)| format!("\n{letter}. {choice}")));
        let is_index = row.get(&ANSWER_NAMES).is_some_and(|answer| answer.is_number());
        let letter = LETTERS.chars().nth(chosen(&answer, is_index, &choices)?);
        Expected::Choice { letter: letter.ok_or("over 26 choices")?, of: choices.len() }
    };
    let label = |names: &[&str]| row.text(names).map(|label| shortened(label.trim(), LABEL_BYTES));
    Ok(Question {
        id: label(&["id", "question_id", "uid"]).unwrap_or_else(|| line.to_string()),
        category: label(&["category", "subject"]),
        text,
        expected,
        working,
    })
}

fn choices(row: &Fields<'_>) -> Result<Vec<String>, &'static str> {
    let listed = match row.get(&["options", "choices"]) {
        None => return Ok(LETTERS.chars().map_while(|letter| row.text(&[&letter.to_string()])).collect()),
        Some(Value::String(cell)) => serde_json::from_str(&cell).unwrap_or_default(),
        Some(listed) => listed,
    };
    let items = listed.as_array().or(listed["text"].as_array()).ok_or("choices that are no JSON list")?;
    Ok(items.iter().map(|item| item.as_str().map_or_else(|| item.to_string(), str::to_owned)).collect())
}

/// By its letter, its place from 0, or its own words.
fn chosen(answer: &str, is_index: bool, choices: &[String]) -> Result<usize, &'static str> {
    let bare = answer.trim().trim_matches(['(', ')', '.']).to_uppercase();
    let by_letter = LETTERS.find(&bare).filter(|_| bare.len() == 1);
    let by_place = by_letter.or(answer.trim().parse().ok()).filter(|&place| place < choices.len());
    match (by_place, choices.iter().position(|choice| choice.trim() == answer.trim())) {
        (Some(place), Some(other)) if place != other && by_letter.is_none() && !is_index => {
            Err("an answer that is one choice's text and another's place; give its letter")
        }
        (by_place, by_text) => by_place.or(by_text).ok_or("an answer that is none of the choices"),
    }
}

/// GSM8K has `<<48/2=24>>` before each result.
fn without_calculator_notes(steps: &str) -> String {
    steps
        .split("<<")
        .map(|part| part.split_once(">>").map_or(part, |(_, rest)| rest))
        .collect::<String>()
        .trim()
        .to_owned()
}
