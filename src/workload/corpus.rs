//! The natural text that synthetic prompts and warm-up prompts are cut from.

use std::path::Path;

use crate::base::error::{Error, Result};
use crate::base::{digest, text};
use crate::model::record::DatasetInfo;

const BUILT_IN: &str = include_str!("../../datasets/corpus.txt");
const MAX_SENTENCE_BYTES: usize = 400;
/// About two million tokens; the rest of a longer text is not used.
const MAX_SENTENCES: usize = 100_000;

pub(crate) struct Corpus {
    /// Empty for `--corpus random`.
    pub sentences: Vec<String>,
    pub info: DatasetInfo,
}

impl Corpus {
    pub fn load(spec: Option<&str>) -> Result<Self> {
        let info = |name: &str, sha256: Option<String>| DatasetInfo {
            name: name.to_owned(),
            layout: "synthetic".to_owned(),
            sha256,
            ..DatasetInfo::default()
        };
        let Some(spec) = spec else {
            return Ok(Self {
                sentences: built_in(),
                info: info("built-in prose", Some(digest::of_bytes(BUILT_IN))),
            });
        };
        if spec == "random" {
            return Ok(Self { sentences: Vec::new(), info: info("random words", None) });
        }
        let refuse = |why: String| Error::Input(format!("--corpus {spec}: {why}"));
        let source = text::read_file(Path::new(spec)).map_err(|error| refuse(error.to_string()))?;
        let sentences = sentences(&source.replace("\r\n", "\n"));
        if sentences.is_empty() {
            return Err(refuse("the file holds no text".to_owned()));
        }
        Ok(Self { sentences, info: info(spec, digest::of_file(Path::new(spec))) })
    }
}

pub(super) fn built_in() -> Vec<String> {
    sentences(BUILT_IN)
}

fn sentences(source: &str) -> Vec<String> {
    let mut sentences = Vec::new();
    let mut start = 0;
    let mut previous = ' ';
    for (at, letter) in source.char_indices() {
        if ends_sentence(previous, letter) {
            let end = at + letter.len_utf8();
            sentences.push(&source[start..end]);
            start = end;
        }
        previous = letter;
    }
    sentences.push(&source[start..]);
    let pieces = sentences.into_iter().flat_map(|sentence| text::pieces(sentence, MAX_SENTENCE_BYTES));
    pieces.map(str::trim).filter(|piece| !piece.is_empty()).take(MAX_SENTENCES).map(str::to_owned).collect()
}

fn ends_sentence(previous: char, letter: char) -> bool {
    let ends_paragraph = previous == '\n' && letter == '\n';
    ends_paragraph || (".?!".contains(previous) && letter.is_whitespace()) || "。？！".contains(letter)
}

#[cfg(test)]
mod tests {
    #[test]
    fn text_is_cut_at_sentences_and_paragraphs() {
        let cut = super::sentences("Title\n\nPi is 3.14. Is it?\nYes! 好。很好");
        assert_eq!(cut, ["Title", "Pi is 3.14.", "Is it?", "Yes!", "好。", "很好"]);
    }
}
