//! Reads prompts from a file without ever holding the whole of it.
//!
//! `reader` turns a source into text, a `format` splits the text into rows, a `layout` finds the prompt in
//! a row, and `sample` or `vllm` chooses among the prompts.

pub(crate) mod accuracy;
pub(crate) mod built_in;
mod choices;
mod download;
mod fields;
mod format;
pub(crate) mod hub;
mod images;
pub(crate) mod inspect;
mod json;
mod layout;
mod number;
mod pooling;
mod prompt;
mod reader;
mod row_request;
mod sample;
mod scan;
mod skipped;
mod source;
#[cfg(test)]
mod test_support;
#[cfg(test)]
mod tests;
pub(crate) mod tokenizer;
pub(crate) mod tools;
pub(crate) mod trace;
mod unused;
mod vllm;

pub(crate) use self::format::DatasetFormat;
pub(crate) use self::layout::template::PromptTemplate;
pub(crate) use self::number::DecimalSeparator;
pub(crate) use self::prompt::{LaterTurn, Prompt, RecordedStep, TurnInput};
pub(crate) use self::source::DatasetSource;
use self::unused::FieldTally;
use crate::base::error::{Error, Result};
use crate::model::plan::Sampling;
use crate::model::record::Skipped;
use crate::protocol::Task;

/// Ids and categories are cut to this length, since they are copied into every request's record.
const MAX_LABEL_BYTES: usize = 200;
/// The names under which what a row sends besides its prompt is reported, whatever the row calls it.
pub(crate) const TOOL_CALLS_FIELD: &str = "tool_calls";
pub(crate) const REASONING_FIELD: &str = "reasoning";
pub(crate) const IMAGES_FIELD: &str = "images";
const DOCUMENTS_FIELD: &str = "documents";
pub(crate) const DELAY_FIELD: &str = "delay";

/// The flags that say how to read a file's rows.
#[derive(Clone, Copy)]
pub(crate) struct RowOptions<'a> {
    pub format: Option<DatasetFormat>,
    pub column: Option<&'a str>,
    pub template: Option<&'a str>,
    /// Of the answers in a table.
    pub decimal: Option<DecimalSeparator>,
    /// The number by which an answer means a question's first choice.
    pub first_choice: u8,
    /// To finish a run of a release that sent no other field of a row, and no tool calls.
    pub prompt_alone: bool,
    pub task: Task,
    /// False if the images will be left out. Their slots then stay empty.
    pub opens_images: bool,
}

impl RowOptions<'_> {
    pub const NONE: Self = Self {
        format: None,
        column: None,
        template: None,
        decimal: None,
        first_choice: 0,
        prompt_alone: false,
        task: Task::Generate,
        opens_images: true,
    };
}

pub(crate) struct Selection<'a> {
    pub sampling: Sampling,
    pub seed: u64,
    /// The most prompts to keep.
    pub limit: usize,
    pub rows: RowOptions<'a>,
    /// The user set the output length, so vLLM's sampling does not filter on the recorded reply.
    pub output_overridden: bool,
    /// `--turns`. With it, a prompt ends at a conversation's first user message; without it, at the last.
    pub turns: Option<u32>,
}

#[derive(Debug)]
pub(crate) struct Dataset {
    /// Never empty.
    pub prompts: Vec<Prompt>,
    pub scan: FileScan,
}

impl Dataset {
    /// For a rerank run in which other rows have some.
    pub fn skip_prompts_without_documents(&mut self) {
        for prompt in self.prompts.extract_if(.., |prompt| prompt.documents.is_empty()) {
            skipped::count_row(&mut self.scan.skipped, "a query without documents", prompt.line);
        }
    }
}

/// What a pass over a file found, apart from the rows.
#[derive(Debug)]
pub(crate) struct FileScan {
    /// The file's format and where its rows keep the prompt, in words for the user.
    pub layout: String,
    /// Rows with and without a prompt; blank lines and headers are not rows.
    pub rows_read: u64,
    /// False if reading stopped at the limit, or if the memory cap left prompts out.
    pub read_to_end: bool,
    pub skipped: Vec<Skipped>,
    pub fields: FieldTally,
}

impl FileScan {
    fn new(layout: String) -> Self {
        Self { layout, rows_read: 0, read_to_end: true, skipped: Vec::new(), fields: FieldTally::default() }
    }

    fn into_dataset(self, prompts: Vec<Prompt>, read_to_end: bool) -> Dataset {
        Dataset { prompts, scan: Self { read_to_end, ..self } }
    }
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
