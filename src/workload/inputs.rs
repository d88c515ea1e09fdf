//! Reads the user's files, before the server is contacted, so that a bad one is reported at once.

use std::path::PathBuf;

use super::corpus::Corpus;
use super::row_settings::{self, TypedFields};
use super::trace_settings;
use crate::base::error::{Error, Result};
use crate::base::notes::Notes;
use crate::dataset::accuracy::{self, AnswerKey};
use crate::dataset::tokenizer::LocalTokenizer;
use crate::dataset::trace::{self, TimeUnit, TraceFile, TraceOptions};
use crate::dataset::{self, Dataset, DatasetFormat, DatasetSource, DecimalSeparator, RowOptions, Selection};
use crate::model::plan::{Plan, Point, Sampling, Shard, Workload};

const BUILT_IN_PROMPTS: DatasetSource = DatasetSource::BuiltIn(dataset::built_in::PROMPTS);
/// How many prompts a point with only a time cap can draw on before they repeat.
const POOL_WITHOUT_COUNT: u64 = 100_000;

/// What making prompts takes besides the plan.
#[derive(Clone, Default)]
pub(crate) struct PromptOptions {
    /// Each is a path, or a name on the Hub.
    pub dataset: Option<PathBuf>,
    pub trace: Option<PathBuf>,
    pub format: Option<DatasetFormat>,
    pub template: Option<String>,
    pub decimal: Option<DecimalSeparator>,
    pub first_choice: Option<u8>,
    /// For a resumed run of a release that sent no other field of a row.
    pub prompt_alone: bool,
    pub trace_time_unit: Option<TimeUnit>,
    pub trace_block_tokens: Option<u32>,
    /// The first of `--trace-speed`. An open loop has its speeds in its points.
    pub trace_speed: Option<f64>,
    pub typed: TypedFields,
    pub run_code: bool,
    pub shard: Option<Shard>,
    /// Prompts are not fitted to the server's count, since that takes generations.
    pub dry_run: bool,
}

pub(crate) struct Inputs {
    pub(super) tokenizer: Option<LocalTokenizer>,
    pub(super) input: PromptInput,
}

pub(super) enum PromptInput {
    /// With the trace that its text is for, if any.
    Corpus(Box<Corpus>, Option<(TraceFile, DatasetSource)>),
    /// Generated questions have no source.
    Dataset(Dataset, Option<DatasetSource>),
    /// vLLM's sampling counts tokens, which may take the server.
    DatasetToSample(DatasetSource),
}

impl Inputs {
    /// Also gives the plan what the file decides: the limits of replies, and the turns of sessions.
    pub fn read(plan: &mut Plan, options: &PromptOptions, notes: &mut dyn Notes) -> Result<Self> {
        let source = match (&options.dataset, &options.trace) {
            (Some(dataset), _) => Some(DatasetSource::find(dataset, notes)?),
            (None, Some(trace)) => Some(DatasetSource::find_trace(trace, notes)?),
            (None, None) => None,
        };
        let input = match plan.sampling {
            None => {
                let trace = source.map(|source| read_trace(source, plan, options)).transpose()?;
                PromptInput::Corpus(Box::new(Corpus::load(plan.corpus.as_deref())?), trace)
            }
            Some(Sampling::Vllm) if plan.goal.accuracy().is_none() => {
                PromptInput::DatasetToSample(source.unwrap_or(BUILT_IN_PROMPTS))
            }
            Some(_) => read_dataset(source, plan, options)?,
        };
        Ok(Self { tokenizer: plan.tokenizer.as_deref().map(LocalTokenizer::load).transpose()?, input })
    }

    /// Whether replies are graded by running them.
    pub fn has_code_tasks(&self) -> bool {
        match &self.input {
            PromptInput::Dataset(dataset, _) => {
                dataset.prompts.iter().any(|prompt| matches!(prompt.answer_key, Some(AnswerKey::Tests(_))))
            }
            PromptInput::Corpus(..) | PromptInput::DatasetToSample(_) => false,
        }
    }
}

fn read_trace(
    source: DatasetSource,
    plan: &mut Plan,
    options: &PromptOptions,
) -> Result<(TraceFile, DatasetSource)> {
    let how = TraceOptions {
        format: options.format,
        time_unit: options.trace_time_unit,
        block_tokens: options.trace_block_tokens,
        is_closed_loop: !plan.is_open_loop(),
    };
    let mut trace = trace::read(&source, how)?;
    trace_settings::apply(&mut trace, plan, options)?;
    Ok((trace, source))
}

fn read_dataset(
    source: Option<DatasetSource>,
    plan: &mut Plan,
    options: &PromptOptions,
) -> Result<PromptInput> {
    let selection = selection(plan, options);
    let (mut dataset, source) = match plan.goal.accuracy() {
        Some(asked) => (accuracy::load(source.as_ref(), &selection, asked.few_shot as usize)?, source),
        None => {
            let source = source.unwrap_or(BUILT_IN_PROMPTS);
            let dataset = dataset::load(&source, &selection, &mut |_| Ok(0))?;
            if selection.turns > Some(1) && dataset.prompts.iter().all(|prompt| prompt.later_turns.is_empty())
            {
                let skipped: String = dataset.scan.skipped.iter().map(|rows| format!(" {rows}")).collect();
                return Err(Error::Input(format!(
                    "no prompt that was taken from {} has a second turn: leave out --turns, or name a file of \
                     conversations.{skipped}",
                    source.name()
                )));
            }
            (dataset, Some(source))
        }
    };
    row_settings::apply(&mut dataset, plan, &options.typed)?;
    Ok(PromptInput::Dataset(dataset, source))
}

pub(super) fn selection<'a>(plan: &'a Plan, options: &'a PromptOptions) -> Selection<'a> {
    let needed = plan.points.iter().map(|point| rows_needed(plan, point)).max();
    Selection {
        sampling: plan.sampling.unwrap_or(Sampling::InOrder),
        seed: plan.seed,
        limit: usize::try_from(needed.unwrap_or(1)).unwrap_or(usize::MAX),
        rows: RowOptions {
            format: options.format,
            column: plan.prompt_column.as_deref(),
            template: options.template.as_deref(),
            decimal: options.decimal,
            first_choice: options.first_choice.unwrap_or(0),
            prompt_alone: options.prompt_alone,
            task: plan.protocol.task(),
            opens_images: row_settings::images_withheld_as(plan, &options.typed).is_none(),
        },
        output_overridden: options.typed.max_tokens,
        turns: plan.workload_options.conversations.map(|all| all.turns),
    }
}

fn rows_needed(plan: &Plan, point: &Point) -> u64 {
    let Some(requests) = plan.max_requests(point) else { return POOL_WITHOUT_COUNT };
    // The documents of the last query may be the rows after it.
    let Workload { batch_size, documents, .. } = point.workload;
    requests.saturating_mul(batch_size.unwrap_or(1).into()).saturating_add(documents.unwrap_or(0).into())
}
