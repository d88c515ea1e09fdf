//! What the dataset tests share: scratch files, selections, and views of a loaded dataset.

use std::fmt::Debug;
use std::io::Write;

use flate2::write::GzEncoder;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::{Dataset, DatasetFormat, DatasetSource, RowOptions, Selection, load};
use crate::base::error::{Error, Result};
use crate::model::plan::Sampling;
use crate::model::record::Skipped;
use crate::protocol::{Content, Protocol, RequestShape};

pub(super) const ALL: Selection = Selection {
    turns: None,
    sampling: Sampling::InOrder,
    seed: 0,
    limit: usize::MAX,
    rows: RowOptions::NONE,
    output_overridden: false,
};
pub(super) const SHUFFLED: Selection = Selection { sampling: Sampling::Shuffled, seed: 42, ..ALL };
pub(super) const VLLM: Selection = Selection { sampling: Sampling::Vllm, ..ALL };

pub(super) fn with_column(name: &str) -> Selection<'_> {
    Selection { rows: RowOptions { column: Some(name), ..RowOptions::NONE }, ..ALL }
}

pub(super) fn with_template(text: &str) -> Selection<'_> {
    Selection { rows: RowOptions { template: Some(text), ..RowOptions::NONE }, ..ALL }
}

pub(super) fn with_format(format: DatasetFormat) -> Selection<'static> {
    Selection { rows: RowOptions { format: Some(format), ..RowOptions::NONE }, ..ALL }
}

/// The file is deleted when its handle is dropped.
pub(super) fn saved(bytes: impl AsRef<[u8]>) -> (NamedTempFile, DatasetSource) {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(bytes.as_ref()).unwrap();
    let source = DatasetSource::File(file.path().to_owned());
    (file, source)
}

/// One of the files that `scripts/parquet_fixtures.py` writes.
pub(super) fn parquet_fixture(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/tests/parquet/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

pub(super) fn count_words(text: &str) -> Result<usize> {
    Ok(text.split_whitespace().count())
}

pub(super) fn select(bytes: impl AsRef<[u8]>, selection: &Selection) -> Result<Dataset> {
    let (_file, source) = saved(bytes);
    load(&source, selection, &mut count_words)
}

#[track_caller]
pub(super) fn read(bytes: impl AsRef<[u8]>) -> Dataset {
    select(bytes, &ALL).unwrap()
}

#[track_caller]
pub(super) fn assert_refused(outcome: Result<impl Debug>, expected: &str) {
    match outcome {
        Err(Error::Input(message)) => {
            assert!(message.contains(expected), "{expected:?} is not in: {message}")
        }
        other => panic!("expected a refusal with {expected:?}, got {other:?}"),
    }
}

/// The last message of each prompt.
pub(super) fn texts(dataset: &Dataset) -> Vec<String> {
    dataset.prompts.iter().map(|prompt| prompt.messages.last().unwrap().text().into_owned()).collect()
}

/// The chat request of the first prompt, with 0 for a limit that the row does not give.
pub(super) fn first_request(dataset: &Dataset) -> Value {
    let prompt = &dataset.prompts[0];
    let shape = RequestShape { limit_field: "max_tokens".into(), ..RequestShape::default() };
    let content = Content::Messages(prompt.messages.clone());
    let body =
        Protocol::Chat.body(&shape, &content, &prompt.own_fields, prompt.reply_tokens.unwrap_or(0), "");
    serde_json::from_slice(&body).unwrap()
}

pub(super) fn unused(dataset: &Dataset) -> Vec<String> {
    let mut names: Vec<String> = dataset.scan.fields.unused().into_iter().map(|field| field.name).collect();
    names.sort();
    names
}

pub(super) fn ids(dataset: &Dataset) -> Vec<&str> {
    dataset.prompts.iter().map(|prompt| prompt.id.as_str()).collect()
}

pub(super) fn skips(dataset: &Dataset) -> Vec<String> {
    dataset.scan.skipped.iter().map(Skipped::to_string).collect()
}

pub(super) fn gzipped(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

/// ShareGPT with one conversation a line, ids from 0, and turns of the given numbers of words.
pub(super) fn conversations(turn_lengths: impl IntoIterator<Item = Vec<usize>>) -> String {
    let mut file = String::new();
    for (id, lengths) in turn_lengths.into_iter().enumerate() {
        let turns: Vec<_> =
            lengths.iter().map(|&words| json!({"from": "gpt", "value": "w ".repeat(words)})).collect();
        file += &format!("{}\n", json!({"id": id, "conversations": turns}));
    }
    file
}
