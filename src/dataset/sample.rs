//! In-order and shuffled sampling, in bounded memory.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use rand::rngs::ChaCha8Rng;
use rand::{Rng, SeedableRng};

use super::scan::scan;
use super::{Dataset, Prompt, Selection, Source};
use crate::base::error::Result;

pub(super) const MAX_KEPT_BYTES: usize = 128 << 20;

/// Roughly the memory that a prompt takes. The overheads are fixed so that every machine keeps the same
/// prompts, and they stop millions of tiny ones from slipping under the cap.
pub(super) fn weight(prompt: &Prompt) -> usize {
    let labels = prompt.id.len() + prompt.category.as_ref().map_or(0, String::len);
    let messages: usize = prompt.messages.iter().map(|message| 100 + message.text().len()).sum();
    200 + labels + messages + prompt.later_turns.iter().map(|turn| 100 + turn.len()).sum::<usize>()
}

pub(super) fn in_order(source: &Source, selection: &Selection, max_bytes: usize) -> Result<Dataset> {
    let (mut prompts, mut bytes, mut stopped) = (Vec::new(), 0, false);
    let scan = scan(source, selection.column, selection.turns, |prompt| {
        bytes += weight(&prompt);
        if bytes <= max_bytes || prompts.is_empty() {
            prompts.push(prompt);
        }
        stopped = bytes > max_bytes || prompts.len() == selection.limit;
        Ok(if stopped { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    })?;
    Ok(scan.into_dataset(prompts, !stopped))
}

/// Gives each prompt a random rank and keeps the lowest. Ranks do not depend on the limit, so a larger
/// sample starts with the smaller one.
pub(super) fn shuffled(source: &Source, selection: &Selection, max_bytes: usize) -> Result<Dataset> {
    let mut random = ChaCha8Rng::seed_from_u64(selection.seed);
    let mut lowest = Lowest::new(selection.limit, max_bytes);
    let mut seen = 0;
    let scan = scan(source, selection.column, selection.turns, |prompt| {
        seen += 1;
        lowest.offer((random.next_u64(), seen), weight(&prompt), prompt);
        Ok(ControlFlow::Continue(()))
    })?;
    let prompts = lowest.into_sorted();
    let complete = prompts.len() == selection.limit.min(seen);
    Ok(scan.into_dataset(prompts, complete))
}

/// The items of lowest rank that fit a count and a weight; at least one, however heavy.
pub(super) struct Lowest<Rank, Item> {
    items: BTreeMap<Rank, (usize, Item)>,
    limit: usize,
    bytes: usize,
    max_bytes: usize,
    /// Nothing above this may enter even if it fits, or the sample would favour short prompts.
    lowest_dropped: Option<Rank>,
}

impl<Rank: Ord, Item> Lowest<Rank, Item> {
    pub fn new(limit: usize, max_bytes: usize) -> Self {
        Self { items: BTreeMap::new(), limit, bytes: 0, max_bytes, lowest_dropped: None }
    }

    /// No two items may have the same rank.
    pub fn offer(&mut self, rank: Rank, bytes: usize, item: Item) {
        if self.lowest_dropped.as_ref().is_some_and(|dropped| rank > *dropped) {
            return;
        }
        self.items.insert(rank, (bytes, item));
        self.bytes += bytes;
        while self.items.len() > 1
            && (self.items.len() > self.limit || self.bytes > self.max_bytes)
            && let Some((rank, (bytes, _))) = self.items.pop_last()
        {
            self.bytes -= bytes;
            self.lowest_dropped = Some(rank);
        }
    }

    pub fn into_sorted(self) -> Vec<Item> {
        self.items.into_values().map(|(_, item)| item).collect()
    }
}
