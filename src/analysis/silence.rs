//! Finds the longest time in which no stream had any output.

use super::outline::Span;

const SLOT_US: u64 = 100_000;
/// A day takes under a million.
const MOST_SLOTS: u64 = 1 << 20;

#[derive(Debug, Default)]
pub(super) struct Silence {
    from_us: u64,
    slot_us: u64,
    heard: Vec<bool>,
}

impl Silence {
    /// Listens only while requests are being sent: afterwards one straggler is all that is left.
    pub fn during(sending: Span) -> Self {
        let slot_us = SLOT_US.max(sending.length_us() / MOST_SLOTS);
        Self {
            from_us: sending.from_us,
            slot_us,
            heard: vec![false; (sending.length_us() / slot_us) as usize],
        }
    }

    pub fn hear(&mut self, at_us: u64) {
        let slot = at_us.saturating_sub(self.from_us).checked_div(self.slot_us);
        if let Some(heard) = slot.and_then(|slot| self.heard.get_mut(slot as usize)) {
            *heard = true;
        }
    }

    /// Counted from the first send. The wait for the very first output is a TTFT, not a silence.
    pub fn longest(&self) -> Option<Span> {
        let mut next_slot = self.heard.iter().position(|&heard| heard)? as u64;
        let silences = self.heard[next_slot as usize..].split(|&heard| heard).map(|silent| {
            let from = next_slot;
            next_slot += silent.len() as u64 + 1;
            Span { from_us: from * self.slot_us, to_us: (next_slot - 1) * self.slot_us }
        });
        silences.max_by_key(|silence| silence.length_us())
    }
}
