//! Picks the ShareGPT prompts that `vllm bench serve` picks, by the rules of its `ShareGPTDataset`.
//!
//! vLLM shuffles the whole file in memory. Here a first pass counts the conversations, which fixes the
//! shuffle, and each later pass collects only those that come next in it.

use std::ops::{ControlFlow, Range};

use rand_mt::Mt;
use serde_json::value::RawValue;

use super::fields::RowFields;
use super::format::RowReader;
use super::layout::sharegpt;
use super::sample::LowestRanked;
use super::scan::{labelled_prompt, scan_fields};
use super::skipped::{self, SkipReason};
use super::{Dataset, DatasetSource, FileScan, Prompt, RowOptions, Selection, json};
use crate::base::error::{Error, Result};
use crate::protocol::Message;

const MIN_TOKENS: usize = 4;
const MAX_PROMPT_TOKENS: usize = 1024;
const MAX_TOTAL_TOKENS: usize = 2048;

/// Some conversations will fail the length rules, and spare ones cost less than another pass.
const OVERSAMPLING: usize = 3;
const MIN_CANDIDATES_PER_PASS: usize = 256;

/// A conversation that has yet to pass the length rules.
struct SampleCandidate {
    line: u64,
    turns: Result<PromptAndReply, SkipReason>,
}

struct PromptAndReply {
    prompt: Prompt,
    reply: String,
}

enum CandidateOutcome {
    Kept(Prompt),
    Skipped(SkipReason),
}

pub(super) fn sample(
    source: &DatasetSource,
    selection: &Selection,
    max_bytes: usize,
    count_tokens: &mut dyn FnMut(&str) -> Result<usize>,
) -> Result<Dataset> {
    check_usable(source, selection)?;
    let (mut scan, conversations) = count_conversations(source, selection.rows)?;
    let ranks = python_ranks(conversations, selection.seed);
    let mut prompts = Vec::new();
    let mut bytes = 0;
    let mut examined = 0;
    while examined < conversations {
        let wanted = selection.limit.max(examined).saturating_mul(OVERSAMPLING).max(MIN_CANDIDATES_PER_PASS);
        let next_ranks = examined..examined.saturating_add(wanted);
        for candidate in read_candidates(source, selection.rows, &ranks, next_ranks, max_bytes / 2)? {
            examined += 1;
            let outcome = match candidate.turns {
                Ok(turns) => apply_length_rules(turns, selection.output_overridden, count_tokens)?,
                Err(reason) => CandidateOutcome::Skipped(reason),
            };
            match outcome {
                CandidateOutcome::Kept(prompt) => {
                    bytes += prompt.estimated_bytes();
                    if bytes > max_bytes && !prompts.is_empty() {
                        return Ok(scan.into_dataset(prompts, false));
                    }
                    prompts.push(prompt);
                    if prompts.len() == selection.limit {
                        return Ok(scan.into_dataset(prompts, true));
                    }
                }
                CandidateOutcome::Skipped(reason) => {
                    skipped::count_row(&mut scan.skipped, reason, candidate.line)
                }
            }
        }
    }
    if prompts.is_empty() {
        return Err(skipped::no_usable_prompt(source, &scan.layout, &scan.skipped));
    }
    Ok(scan.into_dataset(prompts, true))
}

fn check_usable(source: &DatasetSource, selection: &Selection) -> Result<()> {
    if selection.rows.column.is_some() || selection.rows.template.is_some() {
        let problem = "--sampling vllm always takes a conversation's first turn; leave out --prompt-column and \
                       --prompt-template";
        return Err(Error::Input(problem.to_owned()));
    }
    if let DatasetSource::File(path) = source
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
fn count_conversations(source: &DatasetSource, options: RowOptions<'_>) -> Result<(FileScan, usize)> {
    const TOO_FEW_TURNS: SkipReason = "fewer than the two turns that vLLM asks for";
    let rows = RowReader::open(source, options)?;
    let mut conversations = 0;
    let mut is_sharegpt = false;
    let mut scan = scan_fields(rows, |row, _, scan| {
        is_sharegpt |= sharegpt::turns_field(row).is_some();
        first_two_turns(row).ok_or(TOO_FEW_TURNS)?;
        conversations += 1;
        scan.fields.add(row, &|_| false);
        Ok(ControlFlow::Continue(()))
    })?;
    scan.layout = format!("{}, {}", scan.layout, sharegpt::NAME);
    if !is_sharegpt {
        return Err(Error::Input(format!(
            "--sampling vllm needs ShareGPT conversations, and {} has none; use --sampling shuffled",
            source.name()
        )));
    }
    Ok((scan, conversations))
}

/// The conversations whose ranks are `wanted`, in that order, or as many of the first as fit `max_bytes`.
fn read_candidates(
    source: &DatasetSource,
    options: RowOptions<'_>,
    ranks: &[usize],
    wanted: Range<usize>,
    max_bytes: usize,
) -> Result<Vec<SampleCandidate>> {
    let mut lowest = LowestRanked::new(wanted.len(), max_bytes);
    let mut row_number = 0;
    let mut conversations = 0;
    RowReader::open(source, options)?.read(&mut |line, content| {
        row_number += 1;
        if let Ok(row) = &RowFields::of(content)
            && let Some(turns) = first_two_turns(row)
        {
            if let Some(&rank) = ranks.get(conversations)
                && wanted.contains(&rank)
            {
                let turns = prompt_and_reply(row, turns, row_number);
                let bytes =
                    turns.as_ref().map_or(0, |turns| turns.prompt.estimated_bytes() + turns.reply.len());
                lowest.offer(rank, bytes, SampleCandidate { line, turns });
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

fn first_two_turns<'r>(row: &'r RowFields<'_>) -> Option<[&'r RawValue; 2]> {
    let field = sharegpt::turns_field(row)?;
    field.mark_used();
    let mut turns = json::items(field.json()?)?;
    Some([turns.next()?, turns.next()?])
}

/// vLLM takes the first turn as the prompt whoever spoke it.
fn prompt_and_reply(
    row: &RowFields<'_>,
    [first, second]: [&RawValue; 2],
    row_number: u64,
) -> Result<PromptAndReply, SkipReason> {
    let messages = vec![Message::user(turn_text(first)?)];
    Ok(PromptAndReply { prompt: labelled_prompt(row, messages, row_number), reply: turn_text(second)? })
}

fn turn_text(turn: &RawValue) -> Result<String, SkipReason> {
    const NO_TEXT: SkipReason = "a turn without text";
    let turn = RowFields::of_object(turn).ok_or(NO_TEXT)?;
    turn.first(&["value", "content"]).or(turn.named("value")).ok_or(NO_TEXT)?.string()
}

fn apply_length_rules(
    PromptAndReply { prompt, reply }: PromptAndReply,
    output_overridden: bool,
    count_tokens: &mut dyn FnMut(&str) -> Result<usize>,
) -> Result<CandidateOutcome> {
    let prompt_tokens = count_tokens(&prompt.messages[0].text())?;
    if prompt_tokens < MIN_TOKENS {
        return Ok(CandidateOutcome::Skipped("a prompt under vLLM's minimum of 4 tokens"));
    }
    if prompt_tokens > MAX_PROMPT_TOKENS {
        return Ok(CandidateOutcome::Skipped("a prompt over vLLM's maximum of 1,024 tokens"));
    }
    if output_overridden {
        return Ok(CandidateOutcome::Kept(prompt));
    }
    let reply_tokens = count_tokens(&reply)?;
    if reply_tokens < MIN_TOKENS {
        return Ok(CandidateOutcome::Skipped("a reply under vLLM's minimum of 4 tokens"));
    }
    if prompt_tokens + reply_tokens > MAX_TOTAL_TOKENS {
        return Ok(CandidateOutcome::Skipped("a prompt and reply over vLLM's maximum of 2,048 tokens"));
    }
    Ok(CandidateOutcome::Kept(Prompt { reply_tokens: Some(reply_tokens as u32), ..prompt }))
}

/// Where each of `count` items stands after Python's `random.seed(seed)` and `random.shuffle`.
fn python_ranks(count: usize, seed: u64) -> Vec<usize> {
    // Python seeds with the number's 32-bit words, lowest first, and no more of them than it needs.
    let words = [seed as u32, (seed >> 32) as u32];
    let needed = if words[1] == 0 { 1 } else { 2 };
    let mut twister = Mt::new_with_key(words.into_iter().take(needed));
    // The Fisher-Yates shuffle (Knuth, The Art of Computer Programming, volume 2, 3.4.2, algorithm P).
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dataset::test_support::{VLLM, assert_refused, conversations, ids, select};

    /// The expected values are from CPython 3.11: `random.seed(seed); random.shuffle(list(range(count)))`.
    #[test]
    fn the_vllm_shuffle_is_pythons() {
        for (seed, order) in [
            (0, ["7", "8", "1", "5", "3", "4", "2", "0", "9", "6"]),
            (42, ["7", "3", "2", "8", "5", "6", "9", "4", "0", "1"]),
            ((1 << 40) + 7, ["0", "5", "2", "3", "6", "1", "8", "4", "7", "9"]),
        ] {
            let dataset = select(conversations(vec![vec![4, 4]; 10]), &Selection { seed, ..VLLM }).unwrap();
            assert_eq!(ids(&dataset), order);
        }
        let ranks = python_ranks(94_145, 0);
        assert_eq!([35774, 9897, 49889, 90736, 23354].map(|item| ranks[item]), [0, 1, 2, 3, 4]);
    }

    #[test]
    fn vllm_sampling_reads_again_when_few_conversations_pass() {
        let file = conversations((0..1000).map(|row| vec![if row % 100 == 0 { 4 } else { 1 }, 4]));
        let dataset = select(file, &Selection { seed: 3, limit: 8, ..VLLM }).unwrap();
        assert_eq!(ids(&dataset), ["500", "100", "0", "200", "400", "900", "700", "800"]);
    }

    #[test]
    fn vllm_sampling_applies_its_length_rules() {
        let turns = [&[9][..], &[3, 9], &[4, 4], &[9, 3], &[1025, 9], &[1024, 1024], &[1024, 1025]];
        let file = conversations(turns.map(<[usize]>::to_vec));
        let select_with =
            |output_overridden| select(&file, &Selection { output_overridden, ..VLLM }).unwrap();
        let ids_and_reply_tokens = |dataset: &Dataset| {
            let mut picked: Vec<(u32, _)> = dataset
                .prompts
                .iter()
                .map(|prompt| (prompt.id.parse().unwrap(), prompt.reply_tokens))
                .collect();
            picked.sort();
            picked
        };
        let recorded = select_with(false);
        assert_eq!(ids_and_reply_tokens(&recorded), [(2, Some(4)), (5, Some(1024))]);
        assert_eq!(recorded.scan.skipped.len(), 5);
        let overridden = select_with(true);
        assert_eq!(ids_and_reply_tokens(&overridden), [(2, None), (3, None), (5, None), (6, None)]);
        assert_eq!(overridden.scan.skipped.len(), 3);
    }

    #[test]
    fn vllm_sampling_says_why_it_has_nothing() {
        assert_refused(select("Hello\n", &VLLM), "needs ShareGPT conversations");
        assert_refused(select(conversations([vec![1, 9]]), &VLLM), "minimum of 4 tokens");
    }
}
