//! What the dataset tests share: scratch files, selections, and views of a loaded dataset.

use std::fmt::Debug;
use std::io::Write;

use flate2::write::GzEncoder;
use serde_json::json;
use tempfile::NamedTempFile;

use super::{Dataset, DatasetSource, Selection, load};
use crate::base::error::{Error, Result};
use crate::model::plan::Sampling;
use crate::model::record::Skipped;

pub(super) const ALL: Selection = Selection {
    turns: None,
    sampling: Sampling::InOrder,
    seed: 0,
    limit: usize::MAX,
    column: None,
    output_overridden: false,
};
pub(super) const SHUFFLED: Selection = Selection { sampling: Sampling::Shuffled, seed: 42, ..ALL };
pub(super) const VLLM: Selection = Selection { sampling: Sampling::Vllm, ..ALL };

/// The file is deleted when its handle is dropped.
pub(super) fn saved(bytes: impl AsRef<[u8]>) -> (NamedTempFile, DatasetSource) {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(bytes.as_ref()).unwrap();
    let source = DatasetSource::File(file.path().to_owned());
    (file, source)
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

pub(super) fn ids(dataset: &Dataset) -> Vec<&str> {
    dataset.prompts.iter().map(|prompt| prompt.id.as_str()).collect()
}

pub(super) fn skips(dataset: &Dataset) -> Vec<String> {
    dataset.skipped.iter().map(Skipped::to_string).collect()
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
