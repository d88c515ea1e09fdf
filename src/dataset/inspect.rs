//! Describes a whole dataset in one pass, keeping a hash and two lengths of each prompt.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::ControlFlow;

use serde::Serialize;

use super::images::MARK;
use super::scan::scan;
use super::{DatasetSource, Prompt, RowOptions};
use crate::base::error::Result;
use crate::base::text::{printable, shortened};
use crate::model::record::{HubOrigin, Skipped, UnusedField};
use crate::protocol::Message;

const MAX_PREVIEW_BYTES: usize = 200;

/// What `dataset inspect` reports. All its text is safe to print.
#[derive(Debug, Serialize)]
pub(crate) struct Inspection {
    pub file: String,
    pub layout: String,
    pub rows: u64,
    pub prompts: usize,
    pub distinct_prompts: usize,
    /// The largest first.
    pub categories: Vec<CategoryCount>,
    pub characters: Lengths,
    pub tokenizer: String,
    pub tokens: Lengths,
    pub skipped: Vec<Skipped>,
    pub first_prompts: Vec<PromptPreview>,
    /// What rows send besides their prompt.
    pub sent_fields: Vec<String>,
    pub unused_fields: Vec<UnusedField>,
    /// The prompts whose rows have later turns, which only `--turns` sends.
    pub conversations: u64,
    /// In all prompts. No length covers them.
    pub images: usize,
    pub image_bytes: usize,
    pub hub: Option<HubOrigin>,
}

#[derive(Debug, Serialize)]
pub(crate) struct CategoryCount {
    pub name: String,
    pub prompts: u64,
}

/// The distribution of prompt lengths. A length covers all of a prompt's messages and tools, without a chat template.
#[derive(Debug, Serialize)]
pub(crate) struct Lengths {
    pub min: usize,
    pub mean: f64,
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
    pub max: usize,
    pub total: usize,
}

#[derive(Debug, Serialize)]
pub(crate) struct PromptPreview {
    pub id: String,
    pub category: Option<String>,
    pub messages: usize,
    /// The start of the last message, behind `<image>` for each image of the prompt.
    pub text: String,
}

/// Previews the first `max_previews` prompts. `tokenizer` is the name of what `count_tokens` uses.
pub(crate) fn inspect(
    source: &DatasetSource,
    options: RowOptions<'_>,
    max_previews: usize,
    tokenizer: &str,
    count_tokens: &mut dyn FnMut(&str) -> Result<usize>,
) -> Result<Inspection> {
    let mut characters = Vec::new();
    let mut tokens = Vec::new();
    let mut hashes = HashSet::new();
    let mut categories = BTreeMap::new();
    let mut first_prompts = Vec::new();
    let mut conversations = 0;
    let (mut images, mut image_bytes) = (0, 0);
    let scan = scan(source, options, None, |prompt| {
        conversations += u64::from(prompt.has_unplayed_turns);
        images += prompt.images().count();
        image_bytes += prompt.images().map(|image| image.bytes.len()).sum::<usize>();
        let mut prompt_characters = 0;
        let mut prompt_tokens = 0;
        for text in prompt.sent_texts() {
            prompt_characters += text.chars().count();
            prompt_tokens += count_tokens(&text)?;
        }
        characters.push(prompt_characters);
        tokens.push(prompt_tokens);
        hashes.insert(messages_hash(&prompt));
        if let Some(name) = &prompt.category {
            *categories.entry(printable(name)).or_insert(0) += 1;
        }
        if first_prompts.len() < max_previews {
            first_prompts.push(PromptPreview::of(&prompt));
        }
        Ok(ControlFlow::Continue(()))
    })?;
    let mut categories: Vec<_> =
        categories.into_iter().map(|(name, prompts)| CategoryCount { name, prompts }).collect();
    categories.sort_by_key(|category| Reverse(category.prompts));
    Ok(Inspection {
        file: source.name(),
        layout: scan.layout,
        rows: scan.rows_read,
        prompts: characters.len(),
        distinct_prompts: hashes.len(),
        categories,
        characters: Lengths::of(characters),
        tokenizer: printable(tokenizer),
        tokens: Lengths::of(tokens),
        skipped: scan.skipped,
        first_prompts,
        sent_fields: scan.fields.sent(),
        unused_fields: scan.fields.unused(),
        conversations,
        images,
        image_bytes,
        hub: source.hub_origin(),
    })
}

fn messages_hash(prompt: &Prompt) -> u64 {
    let mut hasher = DefaultHasher::new();
    (&prompt.messages, &prompt.own_fields, &prompt.documents).hash(&mut hasher);
    hasher.finish()
}

impl Lengths {
    /// `lengths` is not empty, since a scan without a prompt fails.
    fn of(mut lengths: Vec<usize>) -> Self {
        lengths.sort_unstable();
        let last = lengths.len() - 1;
        // Linear interpolation, NumPy's default (type 7 of Hyndman and Fan, 1996). It is done in whole
        // hundredths so that the result has no floating-point error to print.
        let percentile = |percent: usize| {
            let below = last * percent / 100;
            let hundredths = last * percent % 100;
            let low = lengths[below];
            let high = lengths[last.min(below + 1)];
            (low * 100 + (high - low) * hundredths) as f64 / 100.0
        };
        let total = lengths.iter().sum();
        Self {
            min: lengths[0],
            mean: total as f64 / lengths.len() as f64,
            p50: percentile(50),
            p90: percentile(90),
            p99: percentile(99),
            max: lengths[last],
            total,
        }
    }
}

impl PromptPreview {
    fn of(prompt: &Prompt) -> Self {
        let last = prompt.messages.last().map(Message::text).unwrap_or_default();
        let last = format!("{MARK} ").repeat(prompt.images().count()) + &last;
        Self {
            id: printable(&prompt.id),
            category: prompt.category.as_deref().map(printable),
            messages: prompt.messages.len(),
            text: printable(&shortened(&last, MAX_PREVIEW_BYTES)),
        }
    }
}
