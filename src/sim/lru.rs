//! A set of bounded size that evicts its least recently used key, in constant time.

use std::collections::HashMap;

/// The node that closes the ring: after the newest key, and before the oldest. It has no key.
const ANCHOR: u32 = 0;

#[derive(Clone, Copy, Default)]
struct Node {
    key: u64,
    older: u32,
    newer: u32,
}

pub(super) struct LruSet {
    capacity: u32,
    /// Each key's place in `ring`.
    places: HashMap<u64, u32>,
    ring: Vec<Node>,
}

impl LruSet {
    pub(super) fn new(capacity: u32) -> Self {
        Self { capacity, places: HashMap::new(), ring: vec![Node::default()] }
    }

    pub(super) fn contains(&self, key: u64) -> bool {
        self.places.contains_key(&key)
    }

    /// Makes the key the most recently used one, and adds it if it is new.
    pub(super) fn touch(&mut self, key: u64) {
        if self.capacity == 0 {
            return;
        }
        let place = match self.places.get(&key) {
            Some(&place) => self.unlink(place),
            None => {
                let place = self.free_place();
                self.places.insert(key, place);
                place
            }
        };
        let newest = std::mem::replace(&mut self.node(ANCHOR).older, place);
        self.node(newest).newer = place;
        *self.node(place) = Node { key, older: newest, newer: ANCHOR };
    }

    fn free_place(&mut self) -> u32 {
        if self.places.len() < self.capacity as usize {
            self.ring.push(Node::default());
            return self.ring.len() as u32 - 1;
        }
        let oldest = self.node(ANCHOR).newer;
        let evicted = self.node(oldest).key;
        self.places.remove(&evicted);
        self.unlink(oldest)
    }

    fn unlink(&mut self, place: u32) -> u32 {
        let Node { older, newer, .. } = *self.node(place);
        self.node(older).newer = newer;
        self.node(newer).older = older;
        place
    }

    fn node(&mut self, place: u32) -> &mut Node {
        &mut self.ring[place as usize]
    }
}
