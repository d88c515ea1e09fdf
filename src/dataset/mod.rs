//! Reads prompts from a file without ever holding the whole of it.
//!
//! `reader` turns a source into text, a `format` splits the text into rows, a `layout` finds the prompt in
//! a JSON row, and `sample` or `vllm` chooses among the prompts.

pub(crate) mod accuracy;
mod download;
mod fields;
mod format;
pub(crate) mod hub;
pub(crate) mod inspect;
mod json;
mod layout;
mod reader;
mod sample;
mod scan;
mod skipped;
#[cfg(test)]
mod test_support;
#[cfg(test)]
mod tests;
pub(crate) mod tokenizer;
pub(crate) mod trace;
mod vllm;

use std::path::PathBuf;

use crate::base::error::{Error, Result};
use crate::base::text::printable;
use crate::dataset::accuracy::Expected;
use crate::model::plan::Sampling;
use crate::model::record::Skipped;
use crate::protocol::Message;

/// Ids and categories are cut to this length, since they are copied into every request's record.
const MAX_LABEL_BYTES: usize = 200;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Prompt {
    /// The row's own id, else its number, counted from 1.
    pub id: String,
    pub category: Option<String>,
    /// Never empty, and ends with a user message.
    pub messages: Vec<Message>,
    /// The length of the recorded reply. Only vLLM's sampling sets it, unless the length is overridden.
    pub reply_tokens: Option<u32>,
    /// What the user says after each reply, if conversations are played.
    pub later_turns: Vec<String>,
    /// The right answer, in an accuracy run.
    pub expected: Option<Expected>,
}

#[derive(Clone, Debug)]
pub(crate) enum DatasetSource {
    /// JSON Lines that are embedded in the binary.
    BuiltIn(&'static str),
    File(PathBuf),
}

impl DatasetSource {
    pub fn name(&self) -> String {
        match self {
            Self::BuiltIn(_) => "the built-in dataset".to_owned(),
            Self::File(path) => printable(&path.to_string_lossy()),
        }
    }
}

pub(crate) struct Selection<'a> {
    pub sampling: Sampling,
    pub seed: u64,
    /// The most prompts to keep.
    pub limit: usize,
    /// `--prompt-column`.
    pub column: Option<&'a str>,
    /// The user set the output length, so vLLM's sampling does not filter on the recorded reply.
    pub output_overridden: bool,
    /// `--turns`. With it, a prompt ends at a conversation's first user message; without it, at the last.
    pub turns: Option<u32>,
}

#[derive(Debug)]
pub(crate) struct Dataset {
    /// Never empty.
    pub prompts: Vec<Prompt>,
    /// The file's format and where its rows keep the prompt, in words for the user.
    pub layout: String,
    /// Rows with and without a prompt; blank lines and headers are not rows.
    pub rows_read: u64,
    /// False if reading stopped at the limit, or if the memory cap left prompts out.
    pub read_to_end: bool,
    pub skipped: Vec<Skipped>,
}

/// Chooses prompts from `source`. Only [`Sampling::Vllm`] calls `count_tokens`, and to agree with vLLM the
/// count must include the special tokens that the tokenizer adds by default.
pub(crate) fn load(
    source: &DatasetSource,
    selection: &Selection,
    count_tokens: &mut dyn FnMut(&str) -> Result<usize>,
) -> Result<Dataset> {
    if selection.limit == 0 {
        return Err(Error::Input("at least one prompt must be asked for".to_owned()));
    }
    match selection.sampling {
        Sampling::InOrder => sample::in_order(source, selection, sample::MAX_KEPT_BYTES),
        Sampling::Shuffled => sample::shuffled(source, selection, sample::MAX_KEPT_BYTES),
        Sampling::Vllm => vllm::sample(source, selection, sample::MAX_KEPT_BYTES, count_tokens),
    }
}
