//! Chooses a tokenizer, and makes the run's source of requests.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::corpus::Corpus;
use super::fit::{self, TokenSource};
use super::inputs::{self, Inputs, PromptInput, PromptOptions};
use super::pooling::{TextPool, message_text};
use super::synthetic::SyntheticSource;
use super::{PromptSource, Prompts, origin};
use crate::base::digest;
use crate::base::error::{Error, Result};
use crate::base::notes::Notes;
use crate::dataset::tokenizer::LocalTokenizer;
use crate::dataset::trace::TraceFile;
use crate::dataset::{self, DatasetSource, Prompt};
use crate::model::metric::Metric;
use crate::model::plan::Plan;
use crate::model::record::{DatasetInfo, TokenizerInfo};
use crate::protocol::Content;
use crate::server::Server;

/// Shows whether two tokenizers are the same.
const SAMPLE: &str = "Tokenizers disagree about unusual words, such as zugzwang.";
/// The longest are counted first.
const MAX_COUNTED_TEXTS: usize = 2000;
const MAX_TEXTS_SENT_ALONE: usize = 16;

pub(crate) struct Prepared {
    pub prompts: Prompts,
    pub dataset: DatasetInfo,
    pub tokenizer_info: Option<TokenizerInfo>,
    /// The model's tokenizer, if it runs here.
    pub tokenizer: Option<Arc<LocalTokenizer>>,
}

impl Inputs {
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
            PromptInput::Dataset(dataset, source) => {
                for prompt in &dataset.prompts {
                    server.check_own_fields(&prompt.own_fields)?;
                }
                let info = origin::of_dataset(&dataset, source.as_ref(), plan, notes);
                (PromptSource::Dataset(dataset.prompts), info)
            }
            PromptInput::DatasetToSample(source) => {
                let counter = counter(notes)?;
                tokenizer_info = Some(describe(counter, is_given));
                let selection = inputs::selection(plan, options);
                let dataset = dataset::load(&source, &selection, &mut |text| count(counter, text))?;
                let info = origin::of_dataset(&dataset, Some(&source), plan, notes);
                (PromptSource::Dataset(dataset.prompts), info)
            }
            PromptInput::Corpus(corpus, trace) => {
                let trace = trace
                    .map(|(trace, source)| fitting_part(trace, &source, plan, server, notes))
                    .transpose()?;
                let (synthetic, info) =
                    from_corpus(&corpus, counter(notes)?, is_given, plan, options, server, notes)?;
                tokenizer_info = Some(info);
                let synthetic = Arc::new(synthetic);
                match trace {
                    Some((TraceFile::Requests(trace), info)) => {
                        (PromptSource::Trace(synthetic, Box::new(trace)), info)
                    }
                    Some((TraceFile::Sessions(trace), info)) => {
                        (PromptSource::Sessions(synthetic, Box::new(trace)), info)
                    }
                    None => (PromptSource::Synthetic(synthetic), corpus.info),
                }
            }
        };
        plan.request = server.shape.clone();
        plan.request.token_ids = source.synthetic().is_some_and(|source| source.composer.as_ids);
        let mut text_pool = TextPool::default();
        if let PromptSource::Dataset(rows) = &source
            && plan.is_pooling()
        {
            text_pool = TextPool::new(rows, plan.protocol.task());
            if !options.dry_run {
                text_pool.counted_tokens = count_long_texts(rows, tokenizer.as_ref(), server, notes);
            }
        }
        let prompts = Prompts::new(source, text_pool, plan, options.shard, server);
        check_requirements(&prompts, plan, options)?;
        Ok(Prepared { prompts, dataset, tokenizer_info, tokenizer: tokenizer.map(Arc::new) })
    }
}

/// In a batch's one count an input that was cut hardly shows, so those that may not fit are counted beforehand.
/// Empty if nothing can count them, or the server would refuse such an input.
fn count_long_texts(
    rows: &[Prompt],
    tokenizer: Option<&LocalTokenizer>,
    server: &Server,
    notes: &mut dyn Notes,
) -> HashMap<[u8; 32], u64> {
    let is_needed = tokenizer.is_some() || server.engine.truncates_prompts;
    let Some(context) = server.info.context_length.filter(|_| is_needed) else { return HashMap::new() };
    let mut texts = Vec::new();
    for row in rows {
        let all = std::iter::once(message_text(row)).chain(row.documents.iter().cloned());
        // A token has at least a byte, and with more words than the context a text needs no count.
        texts.extend(all.filter(|text| {
            text.len() as u64 > context && text.split_ascii_whitespace().count() as u64 <= context
        }));
    }
    texts.sort_by_key(|text| Reverse(text.len()));
    texts.truncate(MAX_COUNTED_TEXTS);
    let counts: Option<Vec<usize>> = match tokenizer {
        Some(local) => texts.iter().map(|text| local.count(text).ok()).collect(),
        None => {
            let by_route = server.tokenize(&texts, false).map(|all| all.iter().map(Vec::len).collect());
            by_route.or_else(|| count_by_usage(&texts, server, notes))
        }
    };
    texts
        .iter()
        .zip(counts.unwrap_or_default())
        .map(|(text, tokens)| (digest::raw(text), tokens as u64))
        .collect()
}

/// Of the first few. One that is cut counts as long as the context.
fn count_by_usage(texts: &[String], server: &Server, notes: &mut dyn Notes) -> Option<Vec<usize>> {
    let count = |text: &String| server.input_tokens(&Content::Text(text.clone()), notes).ok().flatten();
    texts.iter().take(MAX_TEXTS_SENT_ALONE).map(count).map(|tokens| Some(tokens? as usize)).collect()
}

/// Refuses flags that need tools or a schema where no request has any.
fn check_requirements(prompts: &Prompts, plan: &Plan, options: &PromptOptions) -> Result<()> {
    if options.typed.choice_among_own_tools.is_some()
        && prompts.requirements().all(|one| one.tools.is_empty())
    {
        return Err(Error::Input(
            "--tool-choice needs tools: give --tools, or a --dataset whose rows have them".into(),
        ));
    }
    if let Some(slo) = plan.slos.iter().find(|slo| slo.metric == Metric::ValidShare)
        && prompts.requirements().all(|one| one.is_empty())
    {
        return Err(Error::Input(format!(
            "--slo {slo} has nothing to check: give --tools, --json-schema, or a --dataset whose rows have them"
        )));
    }
    Ok(())
}

/// The rows that fit the server's context.
fn fitting_part(
    trace: TraceFile,
    source: &DatasetSource,
    plan: &Plan,
    server: &Server,
    notes: &mut dyn Notes,
) -> Result<(TraceFile, DatasetInfo)> {
    let limits = plan.points.iter().map(|point| point.workload.max_tokens.unwrap_or(u32::MAX));
    let max_tokens = limits.max();
    let context = plan.session_context(server.info.context_length);
    Ok(match trace {
        TraceFile::Requests(trace) => {
            let trace = trace.within(context, max_tokens, source)?;
            let info = origin::of_trace(&trace, source, notes);
            (TraceFile::Requests(trace), info)
        }
        TraceFile::Sessions(trace) => {
            let trace = trace.within(context, max_tokens, source)?;
            let info = origin::of_sessions(&trace, source, notes);
            (TraceFile::Sessions(trace), info)
        }
    })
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

/// Counts special tokens too, as vLLM does when it filters a dataset by length.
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
