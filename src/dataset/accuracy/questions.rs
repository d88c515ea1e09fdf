//! Reads the rows of a file of questions or of coding tasks.

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::sync::Arc;

use serde_json::Value;

use super::answers::RowAnswer;
use super::decimals;
use super::{AnswerKey, CodeTask, Question};
use crate::base::digest;
use crate::base::error::{Error, Result};
use crate::base::text::shortened;
use crate::dataset::choices::{self, Choices};
use crate::dataset::fields::{RowFields, unquoted};
use crate::dataset::format::RowReader;
use crate::dataset::images::{self, ImageReader};
use crate::dataset::layout::{Play, RecordedConversation, column, joins};
use crate::dataset::scan::{refuse_placeholder, scan_fields};
use crate::dataset::skipped::{self, SkipReason};
use crate::dataset::{
    DatasetSource, FileScan, MAX_LABEL_BYTES, Prompt, PromptTemplate, RowOptions, row_request,
};
use crate::protocol::Message;

/// `text` is MBPP's.
const QUESTION_NAMES: &[&str] = &["question", "problem", "prompt", "query", "instruction", "input", "text"];
const NO_QUESTION: SkipReason = "no question; name its column with --prompt-column";
/// The memory cap on a file's questions, which are all held because the sample is drawn from all.
const MAX_BYTES: usize = 256 << 20;

/// A row whose answer cannot be read yet, since how the file writes answers shows only in all of them.
struct QuestionRow {
    line: u64,
    prompt: Prompt,
    kind: RowKind,
    solution: Option<String>,
}

enum RowKind {
    Answered(RowAnswer),
    Code(CodeTask),
}

struct QuestionReader<'a> {
    column: Option<&'a str>,
    template: Option<PromptTemplate>,
}

pub(super) fn read(source: &DatasetSource, options: RowOptions<'_>) -> Result<(Vec<Question>, FileScan)> {
    let reader =
        QuestionReader { column: options.column, template: options.template.map(PromptTemplate::parse) };
    let file = RowReader::open_with_fields(source, options, QUESTION_NAMES)?;
    let separator = file.separator();
    let mut images = ImageReader::new(source);
    let mut rows = Vec::new();
    let mut bytes = 0;
    let mut scan = scan_fields(file, |fields, line, scan| {
        let row = reader.row(fields, line, &mut images)?;
        scan.fields.add(fields, &|text| row.prompt.quotes(text));
        bytes += row.prompt.estimated_bytes() + row.solution.as_ref().map_or(0, String::len);
        rows.push(row);
        Ok(if bytes > MAX_BYTES { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    })?;
    scan.layout += ", questions";
    let mut answers: Vec<(u64, &mut RowAnswer)> = rows.iter_mut().filter_map(QuestionRow::answer).collect();
    let remark = decimals::settle(&mut answers, separator, options.decimal)
        .map_err(|problem| Error::Input(format!("{}, {problem}", source.name())))?;
    scan.layout.extend(remark);

    let mut questions = Vec::new();
    let mut ids = HashSet::new();
    for mut row in rows {
        // Ids must be unique, since a comparison pairs the answers of two runs by them.
        while ids.contains(&row.prompt.id) {
            row.prompt.id += &format!("/{}", questions.len() + 1);
        }
        let line = row.line;
        match row.into_question(options.first_choice.into()) {
            Ok(question) => {
                ids.insert(question.prompt.id.clone());
                questions.push(question);
            }
            Err(reason) => skipped::count_row(&mut scan.skipped, reason, line),
        }
    }
    if questions.is_empty() {
        return Err(skipped::nothing_usable(source, &scan.layout, "question to ask", &scan.skipped));
    }
    Ok((questions, scan))
}

impl QuestionReader<'_> {
    fn row(&self, fields: &RowFields<'_>, line: u64, images: &mut ImageReader) -> Result<QuestionRow, &str> {
        let mut text = self.question(fields)?;
        let mut id_names = vec!["id", "question_id", "uid"];
        let mut answer_hash = None;
        let (kind, solution) = if let Some(task) = code_task(&text, fields)? {
            text = task.question();
            id_names.push("task_id");
            // MBPP's tests are in the question.
            answer_hash = Some(digest::raw(fields.text(&["test"]).unwrap_or_default()));
            (RowKind::Code(task), fields.take_text(&["canonical_solution", "code"]))
        } else {
            let has_placed_choices = choices::are_used(fields);
            let choices = Choices::take(fields)?;
            text = text.trim().to_owned();
            if let Some(choices) = &choices
                && !has_placed_choices
            {
                text = format!("{text}\n{}", choices.lettered());
            }
            let mut answer = RowAnswer::take(fields, choices)?;
            let solution = answer.take_steps();
            let solution =
                solution.or_else(|| fields.text(&["cot_content", "solution", "explanation", "rationale"]));
            (RowKind::Answered(answer), solution)
        };
        let label =
            |names: &[&str]| fields.take_text(names).map(|label| shortened(label.trim(), MAX_LABEL_BYTES));
        let mut asked = RecordedConversation { opening: vec![Message::user(text)], ..Default::default() };
        // Without its image a question would be graded as wrong, so none is optional.
        let slots = images::place(&mut asked, fields, Play::OneRequest)?;
        images.fill(&mut asked.opening, &slots.references)?;
        let mut prompt = Prompt {
            id: label(&id_names).unwrap_or_else(|| line.to_string()),
            category: label(&["category", "subject"]),
            messages: asked.opening,
            answer_hash,
            ..Prompt::default()
        };
        refuse_placeholder(&prompt)?;
        // The length of some other model's reply would cut this one's answer short.
        row_request::add_to(&mut prompt, fields, row_request::MAX_NAMES);
        Ok(QuestionRow { line, prompt, kind, solution })
    }

    /// With the passage that it asks about, and without its choices.
    fn question(&self, fields: &RowFields<'_>) -> Result<String, &str> {
        if let Some(template) = &self.template {
            return template.fill(fields);
        }
        if let Some(column) = self.column {
            return fields.take_text(&[column]).ok_or(NO_QUESTION);
        }
        // LongBench has rows with nothing but a passage.
        let field = fields.take(QUESTION_NAMES).or(fields.named("input")).ok_or(NO_QUESTION)?;
        let own_text = if field.is_empty() { String::new() } else { field.text().ok_or(NO_QUESTION)? };
        let text = joins::joined(&field.name, own_text, fields);
        if text.trim().is_empty() { Err(NO_QUESTION) } else { Ok(text) }
    }
}

/// `None` unless the row has tests, as HumanEval's and MBPP's have.
fn code_task(text: &str, fields: &RowFields<'_>) -> Result<Option<CodeTask>, SkipReason> {
    if let (Some(entry_point), Some(test)) = (fields.text(&["entry_point"]), fields.text(&["test"])) {
        fields.take(&["entry_point"]);
        return Ok(Some(CodeTask::human_eval(text.to_owned(), test, entry_point)));
    }
    let Some(tests) = fields.first(&["test_list"]) else { return Ok(None) };
    let texts = |list: Value| match list {
        Value::Array(items) => items.into_iter().map(unquoted).collect(),
        _ => Vec::new(),
    };
    let tests: Vec<String> = tests.parsed_structure().map(texts).unwrap_or_default();
    if tests.is_empty() {
        return Err("a test_list that is no JSON list of tests");
    }
    let imports = fields.first(&["test_imports"]).and_then(|field| field.parsed_structure());
    let mut setup = imports.map(texts).unwrap_or_default();
    setup.extend(fields.text(&["test_setup_code"]));
    column::pass_over_code_answers(fields);
    Ok(Some(CodeTask::mbpp(text.trim().to_owned(), setup.join("\n"), tests)))
}

impl QuestionRow {
    fn answer(&mut self) -> Option<(u64, &mut RowAnswer)> {
        match &mut self.kind {
            RowKind::Answered(answer) => Some((self.line, answer)),
            RowKind::Code(_) => None,
        }
    }

    /// `first_place` is the number by which the file means a question's first choice.
    fn into_question(self, first_place: usize) -> Result<Question, SkipReason> {
        let Self { mut prompt, kind, solution, .. } = self;
        if let RowKind::Answered(answer) = &kind {
            prompt.answer_hash = Some(digest::raw(answer.identity(first_place)));
        }
        Ok(match kind {
            RowKind::Answered(answer) => {
                Question::with_answer(prompt, answer.into_expected(first_place)?, solution)
            }
            RowKind::Code(task) => Question {
                model_reply: solution.map(|code| task.example_reply(&code)),
                prompt: Prompt { answer_key: Some(AnswerKey::Tests(Arc::new(task))), ..prompt },
            },
        })
    }
}
