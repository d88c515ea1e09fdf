//! What a row gives an embeddings or a rerank request: one text, and further inputs or documents.

use serde_json::Value;

use super::fields::{PYTHON_LIST, RowFields};
use super::layout::RecordedConversation;
use super::skipped::SkipReason;
use super::{DOCUMENTS_FIELD, images};
use crate::model::record::{ROW_LIMIT_FIELD, UnusedKind};
use crate::protocol::{Message, Role, Task};

/// The first group of which a row has any field gives its documents.
const DOCUMENT_NAMES: [&[&str]; 14] = [
    &["documents"],
    &["texts"],
    &["passages"],
    &["docs"],
    &["contexts"],
    &["ctxs"],
    &["candidates"],
    &["positive", "negative"],
    &["pos", "neg"],
    &["positive_passages", "negative_passages"],
    &["positive_ctxs", "negative_ctxs", "hard_negative_ctxs"],
    &["document"],
    &["passage"],
    &["context"],
];
/// Of a document that is an object. `passage_text` is MS MARCO's.
const TEXT_KEYS: [&str; 4] = ["text", "passage_text", "content", "contents"];
/// The ends of the URLs in a batch file.
const POOLING_PATHS: [&str; 2] = ["embeddings", "rerank"];
/// Numbers that would otherwise pass for labels.
const SETTING_NAMES: [&str; 3] = ["dimensions", "top_n", "truncate_prompt_tokens"];

/// Leaves `conversation` one message of text, and returns the prompt's documents.
pub(super) fn reduce(
    conversation: &mut RecordedConversation,
    row: &RowFields<'_>,
    task: Task,
) -> Result<Vec<String>, SkipReason> {
    let RecordedConversation { opening, later_turns, mut further_inputs, .. } = std::mem::take(conversation);
    let last_by_user = opening.iter().rfind(|message| message.role == Role::User);
    let text = last_by_user.map(Message::text).filter(|text| !text.trim().is_empty());
    conversation.opening = vec![Message::user(text.ok_or("a user's message without text")?.into_owned())];
    if opening.iter().any(images::are_in) {
        row.note_unused("a message's image".to_owned(), UnusedKind::Media);
    }
    if opening.len() > 1 || !later_turns.is_empty() {
        row.note_unused("a conversation's other messages".to_owned(), UnusedKind::Content);
    }
    // A layout notes what it would send with a conversation.
    if row.sent.borrow().contains(&ROW_LIMIT_FIELD) {
        row.note_unused(ROW_LIMIT_FIELD.to_owned(), UnusedKind::Setting);
    }
    row.sent.borrow_mut().retain(|name| *name == "title");
    note_request_fields(row);
    if task == Task::Rerank {
        further_inputs.extend(documents(row)?);
        if !further_inputs.is_empty() {
            row.note_sent(DOCUMENTS_FIELD);
        }
    }
    Ok(further_inputs)
}

pub(super) fn names_documents(name: &str) -> bool {
    DOCUMENT_NAMES.iter().any(|names| names.contains(&name))
}

fn note_request_fields(row: &RowFields<'_>) {
    if row.text(&["url"]).is_some_and(|url| POOLING_PATHS.iter().any(|path| url.ends_with(path))) {
        row.take(&["url"]);
    }
    for field in SETTING_NAMES.iter().filter_map(|name| row.take(&[name])) {
        row.note_unused(field.name.to_string(), UnusedKind::Setting);
    }
}

/// A field that is not in a known form is left alone, so that it is reported as unused.
fn documents(row: &RowFields<'_>) -> Result<Vec<String>, SkipReason> {
    let mut documents = Vec::new();
    for names in DOCUMENT_NAMES {
        for field in names.iter().filter_map(|name| row.first(&[name])).filter(|field| !field.is_used()) {
            if field.is_python_list() {
                return Err(PYTHON_LIST);
            }
            let Some(texts) = field.parsed_structure().or_else(|| field.value()).as_ref().and_then(texts_in)
            else {
                continue;
            };
            field.mark_used();
            documents.extend(texts.into_iter().filter(|text| !text.trim().is_empty()));
        }
        if !documents.is_empty() {
            break;
        }
    }
    Ok(documents)
}

fn texts_in(value: &Value) -> Option<Vec<String>> {
    match value {
        Value::Null => Some(Vec::new()),
        Value::String(text) => Some(vec![text.clone()]),
        Value::Array(items) => {
            // A list of numbers alone holds ids or scores.
            let has_text = items.iter().any(Value::is_string);
            let of_item = |item: &Value| match item {
                Value::Number(number) if has_text => Some(vec![number.to_string()]),
                _ => texts_in(item),
            };
            Some(items.iter().map(of_item).collect::<Option<Vec<_>>>()?.concat())
        }
        Value::Object(fields) => {
            match (TEXT_KEYS.iter().find_map(|key| fields.get(*key))?, &value["title"]) {
                (Value::String(text), Value::String(title)) => Some(vec![titled(title, text)]),
                (texts, _) => texts_in(texts),
            }
        }
        Value::Bool(_) | Value::Number(_) => None,
    }
}

/// As BEIR and MTEB join them.
pub(super) fn titled(title: &str, text: &str) -> String {
    format!("{title} {text}").trim().to_owned()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::dataset::test_support::{ALL, assert_refused, ids, read, select, texts, unused};
    use crate::dataset::{Dataset, RowOptions, Selection};
    use crate::protocol::{Message, Task};

    fn selection(task: Task) -> Selection<'static> {
        Selection { rows: RowOptions { task, ..RowOptions::NONE }, ..ALL }
    }

    /// The first prompt's message and documents.
    fn inputs(dataset: &Dataset) -> Vec<String> {
        assert_eq!(dataset.prompts[0].messages, [Message::user(texts(dataset).remove(0))]);
        dataset.prompts[0].texts().map(String::from).collect()
    }

    #[test]
    fn corpora_are_read_for_both_tasks() {
        let batch = json!({"custom_id": "r", "method": "POST", "url": "/v1/embeddings",
            "body": {"model": "m", "input": ["a", " ", "b"]}});
        for (file, expected) in [
            ("One line\nAnother\n", &["One line"][..]),
            (r#"{"sentence": "a"}"#, &["a"]),
            (r#"{"title": "Cats", "text": "They purr."}"#, &["Cats They purr."]),
            (r#"{"title": "", "text": "They purr."}"#, &["They purr."]),
            ("id;Content\n1;a, b\n", &["a, b"]),
            ("id,texts\n1,\"[\"\"a\"\", \"\"b\"\"]\"\n", &["a", "b"]),
            (&batch.to_string(), &["a", "b"]),
        ] {
            for task in [Task::Embed, Task::Rerank] {
                let dataset = select(file, &selection(task)).unwrap();
                assert_eq!(inputs(&dataset), expected, "{file}");
                assert_eq!(unused(&dataset), [""; 0], "{file}");
            }
        }
        assert_eq!(ids(&select(r#"{"_id": "d7", "text": "a"}"#, &selection(Task::Embed)).unwrap()), ["d7"]);
    }

    #[test]
    fn generation_knows_no_corpus() {
        assert_refused(select(r#"{"sentence": "a"}"#, &ALL), "no known prompt key");
        assert_eq!(texts(&read(r#"{"title": "Cats", "text": "They purr."}"#)), ["They purr."]);
    }

    #[test]
    fn what_only_generation_takes_is_named() {
        let row = json!({"question": "Why?", "context": "It rains.", "choices": ["x", "y"], "system": "Be brief.",
            "max_tokens": 5, "dimensions": 64, "image": "missing.png"});
        let dataset = select(row.to_string(), &selection(Task::Embed)).unwrap();
        assert_eq!(inputs(&dataset), ["Why?"]);
        assert_eq!(dataset.prompts[0].reply_tokens, None);
        assert_eq!(unused(&dataset), ["choices", "context", "dimensions", "image", "max_tokens", "system"]);

        let row = json!({"conversations": [{"from": "system", "value": "Be brief."},
            {"from": "human", "value": [{"type": "image", "image": "missing.png"}, {"text": "Why?"}]}]});
        let dataset = select(row.to_string(), &selection(Task::Embed)).unwrap();
        assert_eq!(inputs(&dataset), ["Why?"]);
        assert_eq!(unused(&dataset), ["a conversation's other messages", "a message's image"]);
        assert_eq!(dataset.scan.fields.sent(), [""; 0]);
    }

    #[test]
    fn a_querys_documents_are_found_in_each_layout() {
        for file in [
            r#"{"query": "q", "documents": ["a", "", "b c"]}"#,
            r#"{"query": "q", "texts": [{"text": "a"}, {"text": "b c"}]}"#,
            r#"{"query": "q", "passages": {"is_selected": [0, 1], "passage_text": ["a", "b c"]}}"#,
            r#"{"question": "q", "ctxs": [{"text": "a"}, {"title": "b", "text": "c"}]}"#,
            r#"{"query": "q", "negative": ["b c"], "positive": "a"}"#,
            "query,docs\nq,\"[\"\"a\"\", \"\"b c\"\"]\"\n",
        ] {
            let dataset = select(file, &selection(Task::Rerank)).unwrap();
            assert_eq!(inputs(&dataset), ["q", "a", "b c"], "{file}");
            assert_eq!(dataset.scan.fields.sent(), ["documents"], "{file}");
            assert_eq!(unused(&dataset), [""; 0], "{file}");
        }
        let rerank = |file: &str| select(file, &selection(Task::Rerank));
        assert_eq!(inputs(&rerank("query\tpassage\nq\ta\n").unwrap()), ["q", "a"]);
        assert_eq!(unused(&rerank(r#"{"query": "q", "docs": [3, 4]}"#).unwrap()), ["docs"]);
        assert_refused(rerank("query,docs\nq,\"['a', 'b']\"\n"), "as Python prints it");
    }
}
