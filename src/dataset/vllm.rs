//! Picks the ShareGPT prompts that `vllm bench serve` picks, by the rules of its `ShareGPTDataset`.
//!
//! vLLM shuffles the whole file in memory. Here a first pass counts the conversations, which fixes the
//! shuffle, and each later pass collects only those that come next in it.

use std::ops::{ControlFlow, Range};

use rand_mt::Mt;
use serde_json::value::RawValue;

use super::format::{Content, Rows};
use super::json::{self, Object};
use super::layout::sharegpt;
use super::sample::{Lowest, weight};
use super::scan::{Scan, labelled_from};
use super::{Dataset, Message, Prompt, Selection, Source, skipped};
use crate::base::error::{Error, Result};

const MIN_TOKENS: usize = 4;
const MAX_PROMPT_TOKENS: usize = 1024;
const MAX_TOTAL_TOKENS: usize = 2048;

/// A conversation's line, with its prompt and recorded reply or the reason why they cannot be read.
type Candidate = (u64, Result<(Prompt, String), &'static str>);

pub(super) fn sample(
    source: &Source,
    selection: &Selection,
    max_bytes: usize,
    count_tokens: &mut dyn FnMut(&str) -> Result<usize>,
) -> Result<Dataset> {
    check_usable(source, selection)?;
    let (mut scan, conversations) = count_conversations(source)?;
    let ranks = python_ranks(conversations, selection.seed);
    let (mut prompts, mut bytes, mut examined) = (Vec::new(), 0, 0);
    'passes: while examined < conversations {
        // Some will fail the length rules, and spare candidates cost less than another pass.
        let wanted = selection.limit.saturating_mul(3).max(examined * 3).max(256);
        let next = examined..examined.saturating_add(wanted);
        for (line, exchange) in collect(source, &ranks, next, max_bytes / 2)? {
            examined += 1;
            let verdict = match exchange {
                Ok((prompt, reply)) => judge(prompt, &reply, selection.output_overridden, count_tokens)?,
                Err(reason) => Err(reason),
            };
            match verdict {
                Ok(prompt) => {
                    bytes += weight(&prompt);
                    if bytes > max_bytes && !prompts.is_empty() {
                        return Ok(scan.into_dataset(prompts, false));
                    }
                    prompts.push(prompt);
                }
                Err(reason) => skipped::note(&mut scan.skipped, reason, line),
            }
            if prompts.len() == selection.limit {
                break 'passes;
            }
        }
    }
    if prompts.is_empty() {
        return Err(skipped::no_usable_prompt(source, &scan.layout, &scan.skipped));
    }
    Ok(scan.into_dataset(prompts, true))
}

fn check_usable(source: &Source, selection: &Selection) -> Result<()> {
    if selection.column.is_some() {
        let problem = "--sampling vllm always takes a conversation's first turn; leave out --prompt-column";
        return Err(Error::Input(problem.to_owned()));
    }
    if let Source::File(path) = source
        && path.metadata().is_ok_and(|found| !found.is_file() && !found.is_dir())
    {
        return Err(Error::Input(format!(
            "--sampling vllm reads {} more than once, which a pipe does not allow; save it to a file first",
            source.name()
        )));
    }
    Ok(())
}

/// Counts the rows that take part in the shuffle.
fn count_conversations(source: &Source) -> Result<(Scan, usize)> {
    let rows = Rows::open(source, None)?;
    let layout = format!("{}, {}", rows.description(), sharegpt::NAME);
    let mut scan = Scan { layout, rows_read: 0, skipped: Vec::new() };
    let (mut conversations, mut is_sharegpt) = (0, false);
    rows.read(&mut |line, content| {
        scan.rows_read += 1;
        is_sharegpt =
            is_sharegpt || matches!(&content, Content::Object(row) if sharegpt::turns(row).is_some());
        match &content {
            Content::Object(row) if first_two_turns(row).is_some() => conversations += 1,
            Content::Unreadable(reason) => skipped::note(&mut scan.skipped, reason, line),
            _ => skipped::note(&mut scan.skipped, "fewer than the two turns that vLLM asks for", line),
        }
        Ok(ControlFlow::Continue(()))
    })?;
    if !is_sharegpt {
        return Err(Error::Input(format!(
            "--sampling vllm needs ShareGPT conversations, and {} has none; use --sampling shuffled",
            source.name()
        )));
    }
    Ok((scan, conversations))
}

/// The conversations whose ranks are `wanted`, in that order, or as many of the first as fit `max_bytes`.
fn collect(
    source: &Source,
    ranks: &[usize],
    wanted: Range<usize>,
    max_bytes: usize,
) -> Result<Vec<Candidate>> {
    let mut lowest = Lowest::new(wanted.len(), max_bytes);
    let (mut row_number, mut conversations) = (0, 0);
    Rows::open(source, None)?.read(&mut |line, content| {
        row_number += 1;
        if let Content::Object(row) = &content
            && let Some(turns) = first_two_turns(row)
        {
            if let Some(rank) = ranks.get(conversations).filter(|rank| wanted.contains(rank)) {
                let exchange = exchange(row, turns, row_number);
                let bytes = exchange.as_ref().map_or(0, |(prompt, reply)| weight(prompt) + reply.len());
                lowest.offer(*rank, bytes, (line, exchange));
            }
            conversations += 1;
        }
        Ok(ControlFlow::Continue(()))
    })?;
    if conversations != ranks.len() {
        return Err(Error::Input(format!("{} changed while it was being read; try again", source.name())));
    }
    Ok(lowest.into_sorted())
}

fn first_two_turns<'a>(row: &Object<'a>) -> Option<[&'a RawValue; 2]> {
    let mut turns = json::items(sharegpt::turns(row)?)?;
    Some([turns.next()?, turns.next()?])
}

/// vLLM takes the first turn as the prompt whoever spoke it.
fn exchange(row: &Object, turns: [&RawValue; 2], row_number: u64) -> Result<(Prompt, String), &'static str> {
    let [prompt, reply] = turns.map(|turn| {
        json::text(Object::of(turn).and_then(|turn| sharegpt::words(&turn)).ok_or("a turn without text")?)
    });
    Ok((labelled_from(row, vec![Message::user(prompt?)], row_number), reply?))
}

/// Applies vLLM's length rules; the inner error names the one that the conversation fails.
fn judge(
    prompt: Prompt,
    reply: &str,
    output_overridden: bool,
    count_tokens: &mut dyn FnMut(&str) -> Result<usize>,
) -> Result<Result<Prompt, &'static str>> {
    let prompt_tokens = count_tokens(&prompt.messages[0].text())?;
    if prompt_tokens < MIN_TOKENS {
        return Ok(Err("a prompt under vLLM's minimum of 4 tokens"));
    }
    if prompt_tokens > MAX_PROMPT_TOKENS {
        return Ok(Err("a prompt over vLLM's maximum of 1,024 tokens"));
    }
    if output_overridden {
        return Ok(Ok(prompt));
    }
    let reply_tokens = count_tokens(reply)?;
    if reply_tokens < MIN_TOKENS {
        return Ok(Err("a reply under vLLM's minimum of 4 tokens"));
    }
    if prompt_tokens + reply_tokens > MAX_TOTAL_TOKENS {
        return Ok(Err("a prompt and reply over vLLM's maximum of 2,048 tokens"));
    }
    Ok(Ok(Prompt { reply_tokens: Some(reply_tokens as u32), ..prompt }))
}

/// Where each of `count` items stands after Python's `random.seed(seed)` and `random.shuffle`.
pub(super) fn python_ranks(count: usize, seed: u64) -> Vec<usize> {
    // Python seeds with the number's 32-bit words, lowest first, and no more of them than it needs.
    let words = [seed as u32, (seed >> 32) as u32];
    let mut twister = Mt::new_with_key(words.into_iter().take(if words[1] == 0 { 1 } else { 2 }));
    let mut order: Vec<usize> = (0..count).collect();
    for last in (1..count).rev() {
        order.swap(last, python_below(&mut twister, last as u32 + 1) as usize);
    }
    let mut ranks = vec![0; count];
    for (rank, item) in order.into_iter().enumerate() {
        ranks[item] = rank;
    }
    ranks
}

/// Python draws as many bits as `bound` has, until the number is below it.
fn python_below(twister: &mut Mt, bound: u32) -> u32 {
    loop {
        let drawn = twister.next_u32() >> bound.leading_zeros();
        if drawn < bound {
            return drawn;
        }
    }
}
