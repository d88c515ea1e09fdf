//! Finds the fields of a row that have content and are not sent, and counts them over a file.
//!
//! Answers, ids and labels are told by their names. Any field that is in doubt is reported.

use std::collections::BTreeMap;

use serde_json::Value;

use super::fields::{RowField, RowFields, same_letters};
use super::number::{self, DecimalSeparator};
use super::row_request::LIMIT_NAMES;
use crate::base::text::{printable, shortened};
use crate::model::record::{UnusedField, UnusedKind};

/// The last words of the names of what a model or a judge said, of any length.
const ANSWER_WORDS: &str = "answer answers solution solutions response responses reply output outputs completion \
    completions target targets reference rationale explanation chosen rejected correct gold truth expected equation \
    test tests moderation usage";
/// Such names that the last word does not give away.
const ANSWER_NAMES: [&str; 5] =
    ["answer_key", "cot_content", "all_classes", "question_concat", "finish_reason"];
/// The words that may come before them. After any other, as in `tool_output`, the field may be an input.
const ANSWER_QUALIFIERS: &str = "model assistant gpt ai generated canonical final ground true best sample incorrect \
    wrong openai human ideal desired";
/// GPQA's files have some seventy columns with these words or starts, which hold the notes of a question's reviewers.
const REVIEW_WORDS: &str = "validator validators ev nev canary";
const REVIEW_STARTS: [&str; 6] =
    ["Pre-Revision", "Extra Revised", "Writer's", "Question Writer", "Self-reported", "Majority Non-Expert"];
/// Under `reference`, a longer text is likelier a document than an answer.
const MAX_REFERENCE_BYTES: usize = 1000;
const ID_WORDS: &str = "id ids uid uuid idx index hash";
/// The last words of the names of labels. A long text under such a name is content all the same.
const LABEL_WORDS: &str = "label labels category categories subcategory subject topic cluster domain subdomain tag \
    tags type kind class source src origin dataset subset split language lang locale country difficulty level length \
    model version license licence author annotator status timestamp date time created at turn metadata meta ip agent";
/// Settings that change what a server does. Any other number is taken for a label.
const SETTING_NAMES: [&str; 18] = [
    "temperature",
    "top_p",
    "top_k",
    "min_p",
    "seed",
    "n",
    "stop",
    "frequency_penalty",
    "presence_penalty",
    "repetition_penalty",
    "logit_bias",
    "logprobs",
    "top_logprobs",
    "reasoning_effort",
    "parallel_tool_calls",
    "ignore_eos",
    "min_tokens",
    "delay",
];
const MEDIA_WORDS: &str = "image images img picture photo audio audios video videos";
/// What tables have in place of a missing value.
const MISSING_VALUES: [&str; 5] = ["nan", "null", "none", "n/a", "na"];
const MAX_LABEL_WORDS: usize = 5;
const MAX_LABEL_BYTES: usize = 100;
const MAX_LABELS: usize = 20;
const MAX_SHORT_BYTES: usize = 20;
const MAX_NAME_BYTES: usize = 100;
/// Rows may each have keys of their own.
const MAX_COUNTED_FIELDS: usize = 100;

/// Over the rows that gave a prompt.
#[derive(Debug, Default)]
pub(crate) struct FieldTally {
    /// The rows that send each field besides their prompt.
    sent: BTreeMap<&'static str, u64>,
    unused: Vec<UnusedField>,
}

impl FieldTally {
    /// `is_sent` says whether the request already holds a text.
    pub(super) fn add(&mut self, row: &RowFields<'_>, is_sent: &dyn Fn(&str) -> bool) {
        for name in row.sent.take() {
            *self.sent.entry(name).or_default() += 1;
        }
        let mut unused = unused_fields(row, is_sent);
        unused.extend(row.unused_within.take());
        // Several messages of one row may have the same key.
        unused.sort_by(|a, b| a.0.cmp(&b.0).then(b.1.cmp(&a.1)));
        unused.dedup_by(|later, first| later.0 == first.0);
        for (name, kind) in unused {
            let reason = row.image_problem.get().filter(|_| kind == UnusedKind::Media).map(str::to_owned);
            self.add_unused(UnusedField {
                name: printable(&shortened(&name, MAX_NAME_BYTES)),
                rows: 1,
                kind,
                reason,
            });
        }
    }

    fn add_unused(&mut self, new: UnusedField) {
        if let Some(field) = self.unused.iter_mut().find(|field| field.name == new.name) {
            field.rows += new.rows;
            field.kind = field.kind.max(new.kind);
            field.reason = field.reason.take().or(new.reason);
        } else if self.unused.len() < MAX_COUNTED_FIELDS {
            self.unused.push(new);
        }
    }

    pub fn is_sent(&self, name: &str) -> bool {
        self.sent.contains_key(name)
    }

    /// For a field that the rows give and the run cannot send after all.
    pub fn withhold(&mut self, name: &str, kind: UnusedKind) {
        if let Some(rows) = self.sent.remove(name) {
            self.unused.push(UnusedField { name: name.to_owned(), rows, kind, reason: None });
        }
    }

    /// For a field that turns out to change nothing.
    pub fn forget(&mut self, name: &str) {
        self.sent.remove(name);
    }

    pub fn sent(&self) -> Vec<String> {
        self.sent.keys().map(|&name| name.to_owned()).collect()
    }

    pub fn unused(&self) -> Vec<UnusedField> {
        self.unused.clone()
    }
}

pub(super) fn unused_fields(
    row: &RowFields<'_>,
    is_sent: &dyn Fn(&str) -> bool,
) -> Vec<(String, UnusedKind)> {
    let unread = row.all().filter(|field| !field.is_used() && !field.is_empty());
    unread.filter_map(|field| Some((field.name.to_string(), kind_of(field, is_sent)?))).collect()
}

/// `None` if nothing is lost without the field.
fn kind_of(field: &RowField<'_>, is_sent: &dyn Fn(&str) -> bool) -> Option<UnusedKind> {
    let words = name_words(&field.name);
    let ends_in = |list: &str| words.last().is_some_and(|last| is_among(last, list));
    let is_named = |names: &[&str]| names.iter().any(|name| same_letters(&field.name, name));
    let is_qualified =
        words.iter().all(|word| is_among(word, ANSWER_WORDS) || is_among(word, ANSWER_QUALIFIERS));
    let is_document =
        is_named(&["reference"]) && field.string().is_ok_and(|text| text.len() > MAX_REFERENCE_BYTES);
    let is_answer = (ends_in(ANSWER_WORDS) && is_qualified && !is_document) || is_named(&ANSWER_NAMES);
    let is_review = words.iter().any(|word| is_among(word, REVIEW_WORDS))
        || REVIEW_STARTS.iter().any(|start| field.name.starts_with(start));
    if is_answer || ends_in(ID_WORDS) || is_review {
        return None;
    }
    // What cannot be decoded is content too.
    let Some(value) = field.parsed_structure().or_else(|| field.value()) else {
        return Some(UnusedKind::Content);
    };
    // The one setting whose default is true.
    let forbids_parallel_calls = value == false && is_named(&["parallel_tool_calls"]);
    if !has_content(&value) && !forbids_parallel_calls {
        return None;
    }
    if is_named(&SETTING_NAMES) || is_named(LIMIT_NAMES) {
        return Some(UnusedKind::Setting);
    }
    if ends_in(LABEL_WORDS) && is_label_sized(&value) {
        return None;
    }
    if words.iter().any(|word| is_among(word, MEDIA_WORDS)) && value != 0 && value != "0" {
        return Some(UnusedKind::Media);
    }
    match &value {
        Value::Null | Value::Bool(_) | Value::Number(_) => None,
        Value::Array(_) | Value::Object(_) => Some(UnusedKind::Content),
        Value::String(text) => text_kind(text.trim(), is_sent),
    }
}

fn text_kind(text: &str, is_sent: &dyn Fn(&str) -> bool) -> Option<UnusedKind> {
    let is_number = !text.contains(' ')
        && [DecimalSeparator::Point, DecimalSeparator::Comma]
            .into_iter()
            .any(|decimal| number::parse(text, decimal).is_some());
    let is_boolean = text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false");
    if is_number || is_boolean || is_sent(text) {
        return None;
    }
    let is_short = text.len() <= MAX_SHORT_BYTES && text.split_whitespace().count() <= 2;
    Some(if is_short { UnusedKind::Short } else { UnusedKind::Content })
}

pub(super) fn has_content(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => false,
        Value::Bool(true) | Value::Number(_) => true,
        Value::String(text) => {
            let text = text.trim();
            !text.is_empty() && !MISSING_VALUES.iter().any(|missing| text.eq_ignore_ascii_case(missing))
        }
        Value::Array(items) => items.iter().any(has_content),
        Value::Object(fields) => fields.values().any(has_content),
    }
}

fn is_label_sized(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(_) | Value::Number(_) => true,
        Value::String(text) => {
            text.len() <= MAX_LABEL_BYTES && text.split_whitespace().count() <= MAX_LABEL_WORDS
        }
        Value::Array(items) => items.len() <= MAX_LABELS && items.iter().all(is_label_sized),
        Value::Object(fields) => fields.len() <= MAX_LABELS && fields.values().all(is_label_sized),
    }
}

fn is_among(word: &str, list: &str) -> bool {
    list.split_ascii_whitespace().any(|listed| listed == word)
}

/// The words of `modelAnswer` or `model_answer_2` in lower case, without numbers and single letters.
fn name_words(name: &str) -> Vec<String> {
    let mut spaced = String::with_capacity(name.len());
    let mut after_lower_case = false;
    for letter in name.chars() {
        if after_lower_case && letter.is_uppercase() {
            spaced.push(' ');
        }
        spaced.push(if letter.is_alphabetic() { letter } else { ' ' });
        after_lower_case = letter.is_lowercase();
    }
    spaced.split(' ').filter(|word| word.len() > 1).map(str::to_lowercase).collect()
}
