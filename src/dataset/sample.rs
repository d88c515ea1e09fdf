//! In-order and shuffled sampling, in bounded memory.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::ControlFlow;

use rand::rngs::ChaCha8Rng;
use rand::{Rng, SeedableRng};

use super::scan::{scan, scan_wanted};
use super::{Dataset, DatasetSource, Selection};
use crate::base::error::Result;

/// The memory cap on the prompts of one sample.
pub(super) const MAX_KEPT_BYTES: usize = 128 << 20;

pub(super) fn in_order(source: &DatasetSource, selection: &Selection, max_bytes: usize) -> Result<Dataset> {
    let mut prompts = Vec::new();
    let mut bytes = 0;
    let mut stopped = false;
    let scan = scan(source, selection.rows, selection.turns, |prompt| {
        bytes += prompt.estimated_bytes();
        if bytes <= max_bytes || prompts.is_empty() {
            prompts.push(prompt);
        }
        stopped = bytes > max_bytes || prompts.len() == selection.limit;
        Ok(if stopped { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    })?;
    Ok(scan.into_dataset(prompts, !stopped))
}

/// Bottom-k sampling: gives each prompt a random rank and keeps the lowest. Ranks do not depend on the
/// limit, so a larger sample starts with the smaller one.
pub(super) fn shuffled(source: &DatasetSource, selection: &Selection, max_bytes: usize) -> Result<Dataset> {
    let mut random = ChaCha8Rng::seed_from_u64(selection.seed);
    let lowest = RefCell::new(LowestRanked::new(selection.limit, max_bytes));
    // The prompt's position breaks ties.
    let rank = Cell::new((0, 0_u64));
    let draw_rank = || {
        rank.set((random.next_u64(), rank.get().1 + 1));
        lowest.borrow().admits(&rank.get())
    };
    let scan = scan_wanted(source, selection.rows, selection.turns, draw_rank, |prompt| {
        lowest.borrow_mut().offer(rank.get(), prompt.estimated_bytes(), prompt);
        Ok(ControlFlow::Continue(()))
    })?;
    let lowest = lowest.into_inner();
    let has_all = lowest.lowest_dropped.is_none();
    let prompts = lowest.into_sorted();
    let complete = has_all || prompts.len() == selection.limit;
    Ok(scan.into_dataset(prompts, complete))
}

/// The items of lowest rank, up to a count and a total size. It keeps at least one, however large.
pub(super) struct LowestRanked<Rank, Item> {
    /// Each item with its size in bytes.
    items: BTreeMap<Rank, (usize, Item)>,
    limit: usize,
    bytes: usize,
    max_bytes: usize,
    /// Nothing above this may enter even if it fits, or the sample would favour short prompts.
    lowest_dropped: Option<Rank>,
}

impl<Rank: Ord, Item> LowestRanked<Rank, Item> {
    pub fn new(limit: usize, max_bytes: usize) -> Self {
        Self { items: BTreeMap::new(), limit, bytes: 0, max_bytes, lowest_dropped: None }
    }

    fn admits(&self, rank: &Rank) -> bool {
        self.lowest_dropped.as_ref().is_none_or(|dropped| rank < dropped)
    }

    /// No two items may have the same rank.
    pub fn offer(&mut self, rank: Rank, bytes: usize, item: Item) {
        if !self.admits(&rank) {
            return;
        }
        self.items.insert(rank, (bytes, item));
        self.bytes += bytes;
        while self.items.len() > 1 && (self.items.len() > self.limit || self.bytes > self.max_bytes) {
            let (rank, (bytes, _)) = self.items.pop_last().expect("there is more than one item");
            self.bytes -= bytes;
            self.lowest_dropped = Some(rank);
        }
    }

    pub fn into_sorted(self) -> Vec<Item> {
        self.items.into_values().map(|(_, item)| item).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dataset::test_support::{ALL, SHUFFLED, select, texts};

    fn numbers(count: usize) -> String {
        (1..=count).map(|number| format!("{number}\n")).collect()
    }

    #[test]
    fn in_order_stops_reading_at_the_limit() {
        let dataset =
            select(r#"[{"prompt": "a"}, {}, {"prompt": "b"}, {"prom"#, &Selection { limit: 2, ..ALL })
                .unwrap();
        assert_eq!(texts(&dataset), ["a", "b"]);
        assert_eq!(dataset.scan.rows_read, 3);
        assert!(!dataset.scan.read_to_end);
    }

    #[test]
    fn a_shuffle_is_the_same_everywhere_and_whatever_the_limit() {
        let golden = ["20", "6", "18", "16", "10", "5", "7", "3"];
        for limit in 1..=golden.len() {
            let dataset = select(numbers(20), &Selection { limit, ..SHUFFLED }).unwrap();
            assert_eq!(texts(&dataset), golden[..limit]);
            assert_eq!(dataset.scan.rows_read, 20);
            assert!(dataset.scan.read_to_end);
        }
        let whole = select(numbers(20), &SHUFFLED).unwrap();
        assert_eq!(texts(&whole)[..8], golden);
        assert_eq!(whole.prompts.len(), 20);
        assert_ne!(select(numbers(20), &Selection { seed: 43, ..SHUFFLED }).unwrap().prompts, whole.prompts);
    }
}
