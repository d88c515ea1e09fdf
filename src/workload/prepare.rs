//! Reads the prompts' files, chooses a tokenizer, and makes the run's source of requests.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use super::corpus::Corpus;
use super::fit::{self, TokenSource};
use super::synthetic::SyntheticSource;
use super::{PromptSource, Prompts};
use crate::base::error::{Error, Result};
use crate::base::notes::Notes;
use crate::base::{digest, text, units};
use crate::dataset::tokenizer::LocalTokenizer;
use crate::dataset::trace::{self, Trace, TraceRequest};
use crate::dataset::{self, Dataset, Selection, accuracy};
use crate::model::plan::{Goal, Plan, Sampling, Shard};
use crate::model::record::{DatasetInfo, TokenizerInfo};
use crate::server::Server;

const BUILT_IN_PROMPTS: &str = include_str!("../../datasets/prompts.jsonl");
/// How many prompts a point with only a time cap can draw on before they repeat.
const POOL_WITHOUT_COUNT: u64 = 100_000;
/// Shows whether two tokenizers are the same.
const SAMPLE: &str = "Tokenizers disagree about unusual words, such as zugzwang.";

/// What making prompts takes besides the plan.
#[derive(Clone, Default)]
pub(crate) struct PromptOptions {
    pub dataset: Option<PathBuf>,
    pub trace: Option<PathBuf>,
    /// Whether `--max-tokens` was given, and is not just the default.
    pub max_tokens_given: bool,
    pub shard: Option<Shard>,
    /// Prompts are not fitted to the server's count, since that takes generations.
    pub dry_run: bool,
}

/// The user's files. They are read before the server is contacted, so that a bad one is reported at once.
pub(crate) struct Inputs {
    tokenizer: Option<LocalTokenizer>,
    input: PromptInput,
}

enum PromptInput {
    /// With the trace that its text is for, if any.
    Corpus(Box<Corpus>, Option<Trace>),
    Dataset(Dataset),
    /// vLLM's sampling counts tokens, which may take the server.
    DatasetToSample,
}

pub(crate) struct Prepared {
    pub prompts: Prompts,
    pub dataset: DatasetInfo,
    pub tokenizer_info: Option<TokenizerInfo>,
    /// The model's tokenizer, if it runs here.
    pub tokenizer: Option<Arc<LocalTokenizer>>,
}

impl Inputs {
    pub fn read(plan: &Plan, options: &PromptOptions) -> Result<Self> {
        let input = match plan.sampling {
            None => {
                let trace = options
                    .trace
                    .clone()
                    .map(|path| trace::read(&dataset::DatasetSource::File(path)))
                    .transpose()?;
                PromptInput::Corpus(Box::new(Corpus::load(plan.corpus.as_deref())?), trace)
            }
            Some(Sampling::Vllm) => PromptInput::DatasetToSample,
            Some(sampling) => PromptInput::Dataset(load_dataset(plan, options, sampling, &mut |_| Ok(0))?),
        };
        Ok(Self { tokenizer: plan.tokenizer.as_deref().map(LocalTokenizer::load).transpose()?, input })
    }

    /// Also fills in the plan's `request`, since whether prompts go as token ids is known only now.
    pub fn prepare(
        self,
        plan: &mut Plan,
        options: &PromptOptions,
        server: &Server,
        notes: &mut dyn Notes,
    ) -> Result<Prepared> {
        let is_given = self.tokenizer.is_some();
        let tokenizer = self
            .tokenizer
            .or_else(|| LocalTokenizer::for_model(&server.info, server.engine.hosts_openai_models));
        let counter = |notes: &mut dyn Notes| choose_counter(tokenizer.as_ref(), is_given, server, notes);
        let mut tokenizer_info =
            tokenizer.as_ref().map(|local| describe(TokenSource::Local(local), is_given));
        let (source, dataset) = match self.input {
            PromptInput::Dataset(dataset) => from_dataset(dataset, plan, notes),
            PromptInput::DatasetToSample => {
                let counter = counter(notes)?;
                tokenizer_info = Some(describe(counter, is_given));
                let dataset = load_dataset(plan, options, Sampling::Vllm, &mut |text| count(counter, text))?;
                from_dataset(dataset, plan, notes)
            }
            PromptInput::Corpus(corpus, trace) => {
                let trace = trace.map(|trace| from_trace(trace, plan, options, server, notes)).transpose()?;
                let (synthetic, info) =
                    from_corpus(&corpus, counter(notes)?, is_given, plan, options, server, notes)?;
                tokenizer_info = Some(info);
                match trace {
                    Some((rows, info)) => (PromptSource::Trace(synthetic, rows), info),
                    None => (PromptSource::Synthetic(synthetic), corpus.info),
                }
            }
        };
        plan.request = server.shape.clone();
        plan.request.token_ids = source.sends_token_ids();
        let prompts = Prompts::new(source, plan, options.shard, server.min_reply_tokens());
        Ok(Prepared { prompts, dataset, tokenizer_info, tokenizer: tokenizer.map(Arc::new) })
    }
}

fn load_dataset(
    plan: &Plan,
    options: &PromptOptions,
    sampling: Sampling,
    count: &mut dyn FnMut(&str) -> Result<usize>,
) -> Result<Dataset> {
    let needed = plan.points.iter().map(|point| plan.max_requests(point).unwrap_or(POOL_WITHOUT_COUNT)).max();
    let selection = Selection {
        sampling,
        seed: plan.seed,
        limit: usize::try_from(needed.unwrap_or(1)).unwrap_or(usize::MAX),
        column: plan.prompt_column.as_deref(),
        output_overridden: options.max_tokens_given,
        turns: plan.workload_options.conversations.map(|all| all.turns),
    };
    if let Some(asked) = plan.goal.accuracy() {
        return accuracy::load(
            options.dataset.clone().map(dataset::DatasetSource::File).as_ref(),
            &selection,
            asked.few_shot as usize,
        );
    }
    let source = options
        .dataset
        .clone()
        .map_or(dataset::DatasetSource::BuiltIn(BUILT_IN_PROMPTS), dataset::DatasetSource::File);
    let dataset = dataset::load(&source, &selection, count)?;
    if selection.turns > Some(1) && dataset.prompts.iter().all(|prompt| prompt.later_turns.is_empty()) {
        let name = source.name();
        return Err(Error::Input(format!(
            "no prompt that was taken from {name} has a second turn: leave out --turns, or name a file of conversations"
        )));
    }
    Ok(dataset)
}

fn from_trace(
    trace: Trace,
    plan: &Plan,
    options: &PromptOptions,
    server: &Server,
    notes: &mut dyn Notes,
) -> Result<(Vec<TraceRequest>, DatasetInfo)> {
    let source = dataset::DatasetSource::File(options.trace.clone().unwrap_or_default());
    let limits = plan.points.iter().map(|point| point.workload.max_tokens.unwrap_or(u32::MAX));
    let Trace { calls: rows, layout, pass } =
        trace.within(server.info.context_length, limits.max(), &source)?;
    let name = source.name();
    let length = units::duration(rows.last().map_or(0.0, |last| last.at_s));
    notes.note(&format!(
        "{name}: {} over {length}; read as {layout}.",
        text::counted(rows.len() as u64, "request")
    ));
    for skipped in &pass.skipped {
        notes.note(&format!("{name}: {skipped}"));
    }
    let described = rows
        .iter()
        .map(|row| format!("{} {} {} {:?}", row.at_s, row.input_tokens, row.output_tokens, row.blocks));
    let info = DatasetInfo {
        name,
        layout,
        sha256: None,
        prompts_sha256: Some(digest::of_parts(described)),
        prompts: Some(rows.len() as u64),
        rows_read: Some(pass.rows_read),
        read_to_end: Some(pass.read_to_end),
        skipped: pass.skipped,
    };
    Ok((rows, info))
}

fn from_dataset(dataset: Dataset, plan: &Plan, notes: &mut dyn Notes) -> (PromptSource, DatasetInfo) {
    let available = dataset.prompts.len() as u64;
    let asks_questions = match plan.goal {
        Goal::Accuracy(_) => true,
        Goal::Sweep | Goal::Search(_) | Goal::Soak(_) => false,
    };
    let built_in = if asks_questions { "built-in arithmetic" } else { "built-in prompts" };
    let name = plan.dataset.clone().unwrap_or_else(|| built_in.to_owned());
    if plan.dataset.is_some() {
        notes.note(&format!(
            "{name}: {} taken; read as {}.",
            text::counted(available, "prompt"),
            dataset.layout
        ));
    }
    for skipped in &dataset.skipped {
        notes.note(&format!("{name}: {skipped}"));
    }
    if plan.points.iter().filter_map(|point| plan.max_requests(point)).any(|wanted| wanted > available)
        && !asks_questions
    {
        let then = if plan.reuse_prompts { "they repeat" } else { "the run ends" };
        notes.note(&format!("{name}: after {}, {then}.", text::counted(available, "prompt")));
    }
    let info = DatasetInfo {
        name,
        layout: dataset.layout,
        sha256: (plan.dataset.is_none() && !asks_questions).then(|| digest::of_bytes(BUILT_IN_PROMPTS)),
        prompts_sha256: Some(digest::of_parts(dataset.prompts.iter().flat_map(|prompt| {
            prompt
                .messages
                .iter()
                .map(|message| message.text().into_owned())
                .chain(prompt.later_turns.iter().cloned())
        }))),
        prompts: Some(available),
        rows_read: Some(dataset.rows_read),
        read_to_end: Some(dataset.read_to_end),
        skipped: dataset.skipped,
    };
    (PromptSource::Dataset(dataset.prompts), info)
}

fn from_corpus(
    corpus: &Corpus,
    counter: TokenSource<'_>,
    is_given: bool,
    plan: &Plan,
    options: &PromptOptions,
    server: &Server,
    notes: &mut dyn Notes,
) -> Result<(SyntheticSource, TokenizerInfo)> {
    let stand_in = LocalTokenizer::stand_in();
    let mut info = describe(counter, is_given);
    if options.dry_run {
        notes.note("A dry run generates nothing, so this prompt is not yet fitted to the server's count.");
        let counter =
            if matches!(counter, TokenSource::Usage(_)) { TokenSource::Local(&stand_in) } else { counter };
        let mut composer = fit::composer(&corpus.sentences, counter, plan, server, notes)?;
        composer.as_ids &= info.source != "usage";
        return Ok((SyntheticSource { composer, added_tokens: BTreeMap::new() }, info));
    }
    if matches!(counter, TokenSource::Usage(_)) {
        if server.info.preflight_input_tokens.is_none() {
            return Err(no_tokenizer("--input-tokens"));
        }
        notes.note(
            "No tokenizer is at hand: fitting prompts to the server's usage with a few dozen small requests.",
        );
    }
    let mut composer = fit::composer(&corpus.sentences, counter, plan, server, notes)?;
    info.added_tokens = fit::added_tokens(&mut composer, plan, server, notes)?;
    Ok((SyntheticSource { composer, added_tokens: info.added_tokens.clone() }, info))
}

/// The user's tokenizer, else the server's, else an embedded one, else the server's usage.
fn choose_counter<'a>(
    local: Option<&'a LocalTokenizer>,
    is_given: bool,
    server: &'a Server,
    notes: &mut dyn Notes,
) -> Result<TokenSource<'a>> {
    let theirs = server.tokenize(&[SAMPLE.to_owned()], false).and_then(|mut all| all.pop());
    Ok(match (local, theirs) {
        (Some(local), theirs) if is_given => {
            let ours = local.encode(SAMPLE)?;
            if theirs.is_some_and(|theirs| !theirs.ends_with(&ours)) {
                notes
                    .note(&format!("--tokenizer {} is not the server's: it gives other tokens.", local.name));
            }
            TokenSource::Local(local)
        }
        (_, Some(_)) => TokenSource::Route(server),
        (Some(local), None) => TokenSource::Local(local),
        (None, None) => TokenSource::Usage(server),
    })
}

fn describe(counter: TokenSource<'_>, is_given: bool) -> TokenizerInfo {
    let (source, local) = match counter {
        TokenSource::Local(local) => (if is_given { "flag" } else { "embedded" }, Some(local)),
        TokenSource::Route(_) => ("server", None),
        TokenSource::Usage(_) => ("usage", None),
    };
    TokenizerInfo {
        source: source.to_owned(),
        name: local.map(|local| local.name.clone()),
        sha256: local.and_then(|local| local.sha256.clone()),
        added_tokens: BTreeMap::new(),
    }
}

/// As vLLM's sampling counts.
fn count(counter: TokenSource<'_>, text: &str) -> Result<usize> {
    match counter {
        TokenSource::Local(local) => local.count_with_special_tokens(text),
        TokenSource::Route(_) if text.is_empty() => Ok(0),
        TokenSource::Route(server) => {
            match server.tokenize(&[text.to_owned()], true).and_then(|mut all| all.pop()) {
                Some(ids) => Ok(ids.len()),
                None => Err(no_tokenizer("--sampling vllm")),
            }
        }
        TokenSource::Usage(_) => Err(no_tokenizer("--sampling vllm")),
    }
}

fn no_tokenizer(flag: &str) -> Error {
    Error::Input(format!(
        "{flag} needs to count tokens, and this server offers no way to. Name the model's tokenizer with \
         --tokenizer: a tokenizer.json, its folder, a Hugging Face id or a tiktoken name"
    ))
}
