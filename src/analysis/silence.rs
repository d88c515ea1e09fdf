//! Finds the times in which no stream had any output.

use super::PointSummary;
use super::outline::Span;

pub(crate) const SHORTEST_STALL_S: f64 = 3.0;
const SLOT_US: u64 = 100_000;
/// A day takes under a million.
const MOST_SLOTS: u64 = 1 << 20;

#[derive(Debug, Default)]
pub(super) struct Silence {
    from_us: u64,
    pub slot_us: u64,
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
    pub fn all(&self) -> impl Iterator<Item = Span> {
        let first = self.heard.iter().position(|&heard| heard).unwrap_or(self.heard.len());
        let mut next_slot = first as u64;
        self.heard[first..].split(|&heard| heard).map(move |silent| {
            let from = next_slot;
            next_slot += silent.len() as u64 + 1;
            Span { from_us: from * self.slot_us, to_us: (next_slot - 1) * self.slot_us }
        })
    }
}

/// A silence is a stall from this length on. Reading one long prompt silences every stream on some engines.
pub(crate) fn ordinary_silence_s(point: &PointSummary, longest_prefill_ms: f64) -> Option<f64> {
    Some(((3.0 * longest_prefill_ms).max(20.0 * point.chunk_gap_ms?.p50) / 1e3).max(SHORTEST_STALL_S))
}
