//! Weka's traces of coding agents: a session in each row, with its requests, their blocks and its subagents.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Number;

use crate::base::error::Result;
use crate::base::text::shortened;
use crate::dataset::fields::RowFields;
use crate::dataset::skipped::{self, SkipReason};
use crate::dataset::{DatasetSource, FileScan, MAX_LABEL_BYTES};

pub(super) const NAME: &str = "Weka";
const USUAL_BLOCK_TOKENS: u32 = 64;
const MAX_REQUEST_TOKENS: f64 = 16e6;
/// Each level is a task that waits for the next.
const MAX_SUBAGENT_DEPTH: usize = 8;

pub(crate) struct SessionTrace {
    /// Never empty.
    pub sessions: Vec<TracedSession>,
    pub scan: FileScan,
}

pub(crate) struct TracedSession {
    pub id: String,
    pub line: u64,
    pub block_tokens: u32,
    /// Whether equal hashes mean equal blocks in other sessions too.
    pub shares_blocks: bool,
    pub main: Arc<TracedAgent>,
}

/// The main agent of a session, or a subagent.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct TracedAgent {
    /// Never empty.
    pub steps: Vec<TracedStep>,
    /// Whether later steps were left out, since they do not fit the context.
    pub outgrows_context: bool,
}

/// Its blocks are stored as a change to those of the step before, which takes a hundredth of the memory.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct TracedStep {
    pub input_tokens: u32,
    pub output_tokens: u32,
    pub kept_blocks: usize,
    pub new_blocks: Box<[u64]>,
    /// The blocks at its start that any earlier request of the file began with.
    pub known_blocks: usize,
    /// After the reply before it, and that reply's subagents.
    pub pause_s: f64,
    /// They start together once it is answered, and the next step waits for them all.
    pub subagents: Vec<Arc<TracedAgent>>,
}

/// A request, or a subagent with its own. A data frame makes whole numbers floats, and fills in nulls.
#[derive(Deserialize)]
struct Entry {
    t: Option<f64>,
    #[serde(rename = "in")]
    input: Option<f64>,
    #[serde(rename = "out")]
    output: Option<f64>,
    hash_ids: Option<Vec<Number>>,
    api_time: Option<f64>,
    think_time: Option<f64>,
    duration_ms: Option<f64>,
    requests: Option<Vec<Entry>>,
}

#[derive(Default)]
pub(super) struct SessionReader {
    pub sessions: Vec<TracedSession>,
    /// Over the sessions that share their blocks.
    shared_prefixes: HashSet<u64>,
}

pub(super) fn is_session(row: &RowFields<'_>) -> bool {
    row.first(&["requests"]).is_some_and(|field| field.structure().is_some())
}

impl SessionReader {
    pub fn add(
        &mut self,
        row: &RowFields<'_>,
        line: u64,
        block_tokens: Option<u32>,
    ) -> Result<(), SkipReason> {
        let list =
            row.take(&["requests"]).and_then(|field| field.structure()).ok_or("no list of requests")?;
        let entries: Vec<Entry> =
            serde_json::from_str(list.get()).map_err(|_| "requests that are not in Weka's form")?;
        let own_block_tokens = match row.take_text(&["block_size"]) {
            Some(text) => text.parse().ok().and_then(token_count).filter(|&tokens| tokens > 0),
            None => Some(USUAL_BLOCK_TOKENS),
        };
        let block_tokens =
            block_tokens.or(own_block_tokens).ok_or("a block_size that is no count of tokens")?;
        let shares_blocks = row.take_text(&["hash_id_scope"]).as_deref() == Some("global");
        // The hashes already cover the tools and the system prompt, and the others only sum up the requests.
        for name in ["tool_tokens", "system_tokens", "models", "totals"] {
            row.take(&[name]);
        }
        let mut own_prefixes = HashSet::new();
        let known_prefixes = if shares_blocks { &mut self.shared_prefixes } else { &mut own_prefixes };
        let main = agent(entries, known_prefixes, 0)?.ok_or("a session without a request of its own")?;
        let id = row
            .take_text(&["id"])
            .map_or_else(|| format!("line-{line}"), |id| shortened(&id, MAX_LABEL_BYTES));
        self.sessions.push(TracedSession { id, line, block_tokens, shares_blocks, main: Arc::new(main) });
        Ok(())
    }
}

fn token_count(number: f64) -> Option<u32> {
    ((0.0..=MAX_REQUEST_TOKENS).contains(&number) && number.fract() == 0.0).then_some(number as u32)
}

/// `None` if it has no request.
fn agent(
    entries: Vec<Entry>,
    known_prefixes: &mut HashSet<u64>,
    depth: usize,
) -> Result<Option<TracedAgent>, SkipReason> {
    if depth > MAX_SUBAGENT_DEPTH {
        return Err("subagents that are nested over 8 deep");
    }
    let mut steps: Vec<TracedStep> = Vec::new();
    let mut subagents = Vec::new();
    let mut last_blocks = Vec::new();
    let mut last_end_s = None;
    let mut subagents_s: f64 = 0.0;
    for mut entry in entries {
        if let Some(own) = entry.requests.take().filter(|own| !own.is_empty() || entry.input.is_none()) {
            subagents_s = subagents_s.max(entry.duration_ms.map_or_else(|| span_s(&own), |ms| ms / 1e3));
            subagents.extend(agent(own, known_prefixes, depth + 1)?.map(Arc::new));
            continue;
        }
        let length =
            |number: Option<f64>| number.and_then(token_count).ok_or("a length that is no count of tokens");
        let (input_tokens, output_tokens) = (length(entry.input)?, length(entry.output)?);
        if input_tokens == 0 {
            continue;
        }
        if let Some(last) = steps.last_mut() {
            last.subagents.append(&mut subagents);
        }
        let blocks = block_hashes(entry.hash_ids.unwrap_or_default())?;
        let kept_blocks = blocks.iter().zip(&last_blocks).take_while(|(now, before)| now == before).count();
        // The recorded wait includes the subagents' work, which is now measured.
        let wait_s = entry.think_time.or_else(|| Some(entry.t? - last_end_s?)).unwrap_or(0.0);
        steps.push(TracedStep {
            input_tokens,
            output_tokens: output_tokens.max(1),
            kept_blocks,
            new_blocks: blocks[kept_blocks..].into(),
            known_blocks: count_known(&blocks, kept_blocks, known_prefixes),
            pause_s: (wait_s - std::mem::take(&mut subagents_s)).max(0.0),
            subagents: Vec::new(),
        });
        last_blocks = blocks;
        last_end_s = entry.t.map(|sent_s| sent_s + entry.api_time.unwrap_or(0.0));
    }
    let Some(last) = steps.last_mut() else { return Ok(None) };
    last.subagents.append(&mut subagents);
    Ok(Some(TracedAgent { steps, outgrows_context: false }))
}

fn span_s(entries: &[Entry]) -> f64 {
    let end_s = |entry: &Entry| Some(entry.t? + entry.api_time.unwrap_or(0.0));
    let span_s = || Some(end_s(entries.last()?)? - entries.first()?.t?);
    span_s().unwrap_or(0.0)
}

fn block_hashes(ids: Vec<Number>) -> Result<Vec<u64>, SkipReason> {
    let whole = |id: &Number| {
        let from_float = || id.as_f64().filter(|id| id.fract() == 0.0).map(|id| id as i64);
        id.as_u64().or_else(|| Some(id.as_i64().or_else(from_float)?.cast_unsigned()))
    };
    ids.iter().map(whole).collect::<Option<_>>().ok_or("hash_ids that are no list of whole numbers")
}

/// A cache reuses a block only behind the same blocks. The first `kept` are known already.
fn count_known(blocks: &[u64], kept: usize, known_prefixes: &mut HashSet<u64>) -> usize {
    let mut prefix = DefaultHasher::new();
    let mut known = kept;
    for (index, block) in blocks.iter().enumerate() {
        block.hash(&mut prefix);
        if index >= kept && !known_prefixes.insert(prefix.finish()) {
            known += 1;
        }
    }
    known
}

impl TracedAgent {
    /// Its own and those of its subagents.
    pub fn each_step(&self, visit: &mut dyn FnMut(&TracedStep)) {
        for step in &self.steps {
            visit(step);
            step.subagents.iter().for_each(|subagent| subagent.each_step(visit));
        }
    }

    fn change_pauses(&mut self, change: &dyn Fn(f64) -> f64) {
        for step in &mut self.steps {
            step.pause_s = change(step.pause_s);
            step.subagents.iter_mut().for_each(|subagent| Arc::make_mut(subagent).change_pauses(change));
        }
    }

    /// Ends it before its first step that does not fit, which may leave it without any.
    fn keep_fitting(&mut self, fits: &dyn Fn(&TracedStep) -> bool) {
        if let Some(first_misfit) = self.steps.iter().position(|step| !fits(step)) {
            self.steps.truncate(first_misfit);
            self.outgrows_context = true;
        }
        for step in &mut self.steps {
            step.subagents.iter_mut().for_each(|subagent| Arc::make_mut(subagent).keep_fitting(fits));
            self.outgrows_context |= step.subagents.iter().any(|subagent| subagent.outgrows_context);
            step.subagents.retain(|subagent| !subagent.steps.is_empty());
        }
    }
}

impl SessionTrace {
    pub fn change_pauses(&mut self, change: &dyn Fn(f64) -> f64) {
        self.sessions.iter_mut().for_each(|session| Arc::make_mut(&mut session.main).change_pauses(change));
    }

    pub fn keep_turns(&mut self, turns: usize) {
        self.sessions.iter_mut().for_each(|session| Arc::make_mut(&mut session.main).steps.truncate(turns));
    }

    /// Ends each session where it would outgrow the context, once its replies are cut to `max_tokens`.
    pub fn within(
        mut self,
        context: Option<u64>,
        max_tokens: Option<u32>,
        source: &DatasetSource,
    ) -> Result<Self> {
        let Some(context) = context else { return Ok(self) };
        let fits = |step: &TracedStep| {
            u64::from(step.input_tokens) + u64::from(step.output_tokens.min(max_tokens.unwrap_or(u32::MAX)))
                <= context
        };
        self.sessions.iter_mut().for_each(|session| Arc::make_mut(&mut session.main).keep_fitting(&fits));
        for session in self.sessions.extract_if(.., |session| session.main.steps.is_empty()) {
            skipped::count_row(&mut self.scan.skipped, &super::beyond_context(context), session.line);
        }
        if self.sessions.is_empty() {
            return Err(skipped::nothing_usable(
                source,
                &self.scan.layout,
                "row to replay",
                &self.scan.skipped,
            ));
        }
        Ok(self)
    }
}
