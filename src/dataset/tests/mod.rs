mod download;
mod formats;
mod layouts;
mod sampling;
mod traces;

use std::io::Write;

use flate2::write::GzEncoder;
use tempfile::NamedTempFile;

use super::*;

const ALL: Selection = Selection {
    turns: None,
    sampling: Sampling::InOrder,
    seed: 0,
    limit: usize::MAX,
    column: None,
    output_overridden: false,
};

fn saved(bytes: impl AsRef<[u8]>) -> (NamedTempFile, Source) {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(bytes.as_ref()).unwrap();
    let source = Source::File(file.path().to_owned());
    (file, source)
}

fn count_words(text: &str) -> Result<usize> {
    Ok(text.split_whitespace().count())
}

fn select(bytes: impl AsRef<[u8]>, selection: &Selection) -> Result<Dataset> {
    let (_file, source) = saved(bytes);
    load(&source, selection, &mut count_words)
}

#[track_caller]
fn read(bytes: impl AsRef<[u8]>) -> Dataset {
    select(bytes, &ALL).unwrap()
}

#[track_caller]
fn assert_refused(outcome: Result<Dataset>, expected: &str) {
    match outcome {
        Err(Error::Input(message)) => {
            assert!(message.contains(expected), "{expected:?} is not in: {message}")
        }
        other => panic!("expected a refusal with {expected:?}, got {other:?}"),
    }
}

/// The last message of each prompt.
fn texts(dataset: &Dataset) -> Vec<&str> {
    dataset.prompts.iter().map(|prompt| prompt.messages.last().unwrap().text().leak() as &str).collect()
}

fn ids(dataset: &Dataset) -> Vec<&str> {
    dataset.prompts.iter().map(|prompt| prompt.id.as_str()).collect()
}

fn skips(dataset: &Dataset) -> Vec<String> {
    dataset.skipped.iter().map(Skipped::to_string).collect()
}

fn gzipped(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}
