//! Describes a whole dataset in one pass, keeping a hash and two lengths of each prompt.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::ControlFlow;

use serde::Serialize;

use super::scan::scan;
use super::{Prompt, Skipped, Source};
use crate::base::error::Result;
use crate::base::text::{printable, shortened};

const PREVIEW_BYTES: usize = 200;

/// All its text is safe to print.
#[derive(Debug, Serialize)]
pub(crate) struct Inspection {
    pub file: String,
    pub layout: String,
    pub rows: u64,
    pub prompts: usize,
    pub distinct_prompts: usize,
    /// The largest first.
    pub categories: Vec<Category>,
    pub characters: Lengths,
    pub tokenizer: String,
    pub tokens: Lengths,
    pub skipped: Vec<Skipped>,
    pub first_prompts: Vec<Preview>,
}

#[derive(Debug, Serialize)]
pub(crate) struct Category {
    pub name: String,
    pub prompts: u64,
}

/// Of the contents of all of a prompt's messages, without a chat template.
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
pub(crate) struct Preview {
    pub id: String,
    pub category: Option<String>,
    pub messages: usize,
    /// The start of the last message.
    pub text: String,
}

pub(crate) fn inspect(
    source: &Source,
    column: Option<&str>,
    show: usize,
    tokenizer: &str,
    count_tokens: &mut dyn FnMut(&str) -> Result<usize>,
) -> Result<Inspection> {
    let (mut characters, mut tokens, mut first_prompts) = (Vec::new(), Vec::new(), Vec::new());
    let (mut hashes, mut categories) = (HashSet::new(), BTreeMap::new());
    let scan = scan(source, column, None, |prompt| {
        let contents = || prompt.messages.iter().map(|message| message.text());
        characters.push(contents().map(|text| text.chars().count()).sum());
        tokens.push(contents().map(|text| count_tokens(&text)).sum::<Result<usize>>()?);
        hashes.insert(hash(&prompt));
        if let Some(name) = &prompt.category {
            *categories.entry(printable(name)).or_insert(0) += 1;
        }
        if first_prompts.len() < show {
            first_prompts.push(Preview::of(&prompt));
        }
        Ok(ControlFlow::Continue(()))
    })?;
    let mut categories: Vec<_> =
        categories.into_iter().map(|(name, prompts)| Category { name, prompts }).collect();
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
    })
}

fn hash(prompt: &Prompt) -> u64 {
    let mut hasher = DefaultHasher::new();
    for message in &prompt.messages {
        message.hash(&mut hasher);
    }
    hasher.finish()
}

impl Lengths {
    /// `lengths` is not empty, since a scan without a prompt fails.
    fn of(mut lengths: Vec<usize>) -> Self {
        lengths.sort_unstable();
        let last = lengths.len() - 1;
        // Interpolated as NumPy does, in whole hundredths so that the result has no rounding dust.
        let percentile = |percent: usize| {
            let (below, hundredths) = (last * percent / 100, last * percent % 100);
            let (low, high) = (lengths[below], lengths[last.min(below + 1)]);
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

impl Preview {
    fn of(prompt: &Prompt) -> Self {
        let last = prompt.messages.last().map(|message| message.text()).unwrap_or_default();
        let last = last.as_str();
        Self {
            id: printable(&prompt.id),
            category: prompt.category.as_deref().map(printable),
            messages: prompt.messages.len(),
            text: printable(&shortened(last, PREVIEW_BYTES)),
        }
    }
}
