//! Measures the passages of synthetic prompts, and what the server adds to them.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;

use super::composer::{Composer, LEAD, Passage, SharedSegment};
use super::pooling::QUERY_TOKENS;
use super::words;
use crate::base::error::{Error, Result};
use crate::base::notes::Notes;
use crate::dataset::tokenizer::LocalTokenizer;
use crate::model::plan::Plan;
use crate::protocol::{Content, OwnField, PoolingInputs, Task};
use crate::server::Server;

const WORDS_PER_GROUP: usize = 16;
const SHORT_PROBE_TOKENS: usize = 16;
/// The longest prompt that is sent to measure passages. A plan with only shorter prompts may be for a server with a
/// context as short, and gets shorter ones.
const SAFE_PROBE_TOKENS: usize = 400;
const CORRECTIONS: usize = 3;

/// Whatever can tell how many tokens a text has.
#[derive(Clone, Copy)]
pub(super) enum TokenSource<'a> {
    Local(&'a LocalTokenizer),
    /// The engine's tokenize route.
    Route(&'a Server),
    /// The `usage` of tiny generations.
    Usage(&'a Server),
}

impl TokenSource<'_> {
    fn count_all(self, texts: &[String], notes: &mut dyn Notes) -> Result<Vec<(usize, Vec<u32>)>> {
        let with_count = |ids: Vec<u32>| (ids.len(), ids);
        let lost = |what: &str| {
            Error::Server(format!("the server stopped {what}. Name a tokenizer with --tokenizer"))
        };
        match self {
            Self::Local(tokenizer) => {
                texts.iter().map(|text| tokenizer.encode(text).map(with_count)).collect()
            }
            Self::Route(server) => Ok(server
                .tokenize(texts, false)
                .ok_or_else(|| lost("tokenizing"))?
                .into_iter()
                .map(with_count)
                .collect()),
            Self::Usage(server) => texts
                .iter()
                .map(|text| {
                    let count = server.input_tokens(&Content::Text(text.clone()), notes)?;
                    Ok((count.ok_or_else(|| lost("reporting usage"))? as usize, Vec::new()))
                })
                .collect(),
        }
    }

    /// Each text is measured behind the lead, as it will stand: alone, some tokenizers add a prefix.
    fn measure(self, texts: Vec<String>, notes: &mut dyn Notes) -> Result<Vec<Passage>> {
        let behind_lead: Vec<String> = std::iter::once("")
            .chain(texts.iter().map(String::as_str))
            .map(|text| [LEAD, text].concat())
            .collect();
        let mut counts = self.count_all(&behind_lead, notes)?.into_iter();
        let lead = counts.next().map_or(0, |(tokens, _)| tokens);
        let passage = |(text, (tokens, ids)): (String, (usize, Vec<u32>))| Passage {
            text,
            tokens: tokens.saturating_sub(lead),
            ids: ids.into_iter().skip(lead).collect(),
        };
        Ok(texts.into_iter().zip(counts).map(passage).filter(|passage| passage.tokens > 0).collect())
    }

    /// The sentences, grouped into as many passages as this counter can afford to measure.
    fn passages(self, sentences: &[String], longest: usize) -> Vec<String> {
        let (max_passages, sizes): (usize, &[usize]) = match self {
            Self::Local(_) => (usize::MAX, &[1]),
            Self::Route(_) => (2000, &[1]),
            Self::Usage(_) if longest < SAFE_PROBE_TOKENS => (24, &[1]),
            Self::Usage(_) => (24, &[1, 1, 3, 8]),
        };
        let mut passages = Vec::new();
        let mut rest = sentences;
        for &size in sizes.iter().cycle() {
            if rest.is_empty() || passages.len() == max_passages {
                break;
            }
            let (taken, after) = rest.split_at(size.min(rest.len()));
            passages.push(format!(" {}", taken.join(" ")));
            rest = after;
        }
        passages
    }

    /// Words are measured in groups, to save calls; a group with a longer word in it is dropped.
    fn single_token_words(self, longest: usize, notes: &mut dyn Notes) -> Result<Vec<Passage>> {
        let all = words::all();
        let small_context = matches!(self, Self::Usage(_)) && longest < SAFE_PROBE_TOKENS;
        let group_sizes =
            if small_context { vec![WORDS_PER_GROUP] } else { vec![all.len(), WORDS_PER_GROUP] };
        for group_size in group_sizes {
            let groups = all.chunks(group_size).map(|group| format!(" {}", group.join(" "))).collect();
            let mut groups = self.measure(groups, notes)?;
            groups.retain(|group| group.tokens == group.text.split_whitespace().count());
            if !groups.is_empty() {
                return Ok(groups.iter().flat_map(split_words).collect());
            }
        }
        // With ids, any token will do. As text, lengths will be a little off, and a finding will say so.
        let some = self.measure(vec![format!(" {}", all[..4 * WORDS_PER_GROUP].join(" "))], notes)?;
        let words: Vec<Passage> =
            some.iter().flat_map(|group| split_words(group).take(group.tokens)).collect();
        if words.is_empty() {
            let fix = "Name the model's tokenizer with --tokenizer";
            return Err(Error::Input(format!(
                "the server's token count does not grow with the prompt. {fix}"
            )));
        }
        Ok(words)
    }
}

fn split_words(group: &Passage) -> impl Iterator<Item = Passage> {
    group.text.split_whitespace().enumerate().map(|(index, word)| Passage {
        text: format!(" {word}"),
        tokens: 1,
        ids: group.ids.get(index).copied().into_iter().collect(),
    })
}

/// The prompt lengths to fit. A trace has too many to try each, so one stands for them.
fn lengths(plan: &Plan) -> impl Iterator<Item = u32> {
    plan.points.iter().map(|point| point.workload.prompt_tokens().unwrap_or(SAFE_PROBE_TOKENS as u32))
}

pub(super) fn composer(
    sentences: &[String],
    counter: TokenSource<'_>,
    plan: &Plan,
    server: &Server,
    notes: &mut dyn Notes,
) -> Result<Composer> {
    // A pooling model's context is often short.
    let longest = if plan.is_pooling() { 0 } else { lengths(plan).max().unwrap_or(0) as usize };
    Ok(Composer {
        words: counter.single_token_words(longest, notes)?,
        passages: counter.measure(counter.passages(sentences, longest), notes)?,
        tail: if plan.protocol.capabilities().takes_messages { " Continue" } else { " The" },
        // A conversation's history holds replies, which come as text.
        as_ids: server.shape.token_ids
            && !matches!(counter, TokenSource::Usage(_))
            && plan.workload_options.conversations.is_none(),
        shares_system_prompt: plan.workload_options.conversations.is_some()
            && plan.workload_options.shared_prefix.is_some(),
    })
}

/// By input length, the tokens that the server counts beyond ours; empty if it reports no usage.
///
/// Each length is tried once for real, which also shows that it fits the server's context.
pub(super) fn added_tokens(
    composer: &mut Composer,
    plan: &Plan,
    server: &Server,
    notes: &mut dyn Notes,
) -> Result<BTreeMap<u32, i64>> {
    let mut short = template_overhead(composer, SHORT_PROBE_TOKENS, server, notes);
    if let Err(error) = &short
        && composer.as_ids
    {
        notes.note(&format!("Sending text, since token ids did not work: {error}."));
        composer.as_ids = false;
        short = template_overhead(composer, SHORT_PROBE_TOKENS, server, notes);
    }
    let mut by_length = BTreeMap::new();
    let (Some(usual_added), Some(_)) = (short?, server.info.preflight_input_tokens) else {
        notes.note(
            "The pre-flight replies had no usage, so the tokens that the server adds to a prompt cannot be allowed for.",
        );
        return Ok(by_length);
    };
    for length in lengths(plan) {
        if let Entry::Vacant(entry) = by_length.entry(length) {
            entry.insert(added_at(length, usual_added, composer, server, notes)?);
        }
    }
    Ok(by_length)
}

fn added_at(
    length: u32,
    usual_added: i64,
    composer: &Composer,
    server: &Server,
    notes: &mut dyn Notes,
) -> Result<i64> {
    let min_tokens = composer.min_tokens() as i64;
    if i64::from(length) - usual_added < min_tokens {
        let has_tools = server.shape.fields.contains_key(OwnField::Tools.name());
        let included = match server.access().protocol.task() {
            Task::Rerank => ", with the query",
            Task::Generate if has_tools => ", with the tools",
            Task::Generate | Task::Embed => "",
        };
        let can_skip_template = server.access().protocol.capabilities().takes_messages
            && server.engine.has_raw_completions
            && !has_tools;
        let or_completions = if can_skip_template { ", or use --endpoint completions" } else { "" };
        return Err(Error::Input(format!(
            "--input-tokens {length} is too short: the server adds {usual_added} tokens to every prompt{included}. \
             Ask for at least {}{or_completions}",
            usual_added + min_tokens
        )));
    }
    let mut added = usual_added;
    for _ in 0..CORRECTIONS {
        match template_overhead(composer, (i64::from(length) - added) as usize, server, notes)? {
            // A count this far off is a truncated prompt or a wrong tokenizer. Chasing it would hide that.
            Some(found) if (found - usual_added).abs() > i64::from(length) / 4 => return Ok(usual_added),
            Some(found) if found != added && i64::from(length) - found >= min_tokens => added = found,
            _ => break,
        }
    }
    Ok(added)
}

fn template_overhead(
    composer: &Composer,
    tokens: usize,
    server: &Server,
    notes: &mut dyn Notes,
) -> Result<Option<i64>> {
    // Its own fresh words, so that it leaves nothing in the cache that a measured prompt could use.
    let random = || ChaCha8Rng::seed_from_u64(rand::random());
    let system_prompt = composer.shares_system_prompt.then(|| SharedSegment { tokens: 1, random: random() });
    let probe = composer.compose(tokens, system_prompt.into_iter().collect(), &mut random(), &mut random());
    let content = if server.access().protocol.task() == Task::Rerank {
        let query = Some(composer.text(QUERY_TOKENS, &mut random()));
        Content::Inputs(PoolingInputs { query, texts: vec![probe.content.into_text()] })
    } else {
        probe.content
    };
    Ok(server.input_tokens(&content, notes)?.map(|counted| counted as i64 - tokens as i64))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::driver::progress::Silent;
    use crate::workload::corpus;

    #[test]
    fn composed_prompts_have_exactly_the_asked_length() {
        for name in ["o200k_harmony", "r50k_base"] {
            let tokenizer = LocalTokenizer::embedded(name).unwrap();
            let counter = TokenSource::Local(&tokenizer);
            let mut composer = Composer {
                words: counter.single_token_words(8192, &mut Silent).unwrap(),
                passages: counter.measure(counter.passages(&corpus::built_in(), 8192), &mut Silent).unwrap(),
                tail: " Continue",
                as_ids: false,
                shares_system_prompt: false,
            };
            for (seed, tokens) in (3..80).chain([1024, 8192]).enumerate() {
                let compose = |composer: &Composer| {
                    let random = || ChaCha8Rng::seed_from_u64(seed as u64);
                    composer.compose(tokens, Vec::new(), &mut random(), &mut random()).content
                };
                composer.as_ids = false;
                assert_eq!(tokenizer.count(&compose(&composer).text()).unwrap(), tokens, "{name}");
                composer.as_ids = true;
                assert!(matches!(compose(&composer), Content::Ids(ids) if ids.len() == tokens), "{name}");
            }
        }
    }
}
