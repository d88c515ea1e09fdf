//! Finds the times in which no stream had any output.

use super::PointSummary;
use super::outline::Span;

pub(crate) const SHORTEST_STALL_S: f64 = 3.0;
const SLOT_US: u64 = 100_000;
/// A day takes under a million.
const MAX_SLOTS: u64 = 1 << 20;

#[derive(Debug, Default)]
pub(super) struct Silence {
    from_us: u64,
    pub slot_us: u64,
    heard: Vec<bool>,
    /// For a load that has pauses: by slot, the requests that began less those that ended.
    asked: Option<Vec<i32>>,
}

impl Silence {
    /// Listens only while requests are being sent: afterwards one straggler is all that is left.
    pub fn during(sending: Span, has_pauses: bool) -> Self {
        let slot_us = SLOT_US.max(sending.length_us() / MAX_SLOTS);
        let slots = (sending.length_us() / slot_us) as usize;
        Self {
            from_us: sending.from_us,
            slot_us,
            heard: vec![false; slots],
            asked: has_pauses.then(|| vec![0; slots + 1]),
        }
    }

    /// A request was in flight during that time.
    pub fn expect(&mut self, from_us: u64, to_us: u64) {
        let Some(asked) = &mut self.asked else { return };
        for (at_us, next, change) in [(from_us, 0, 1), (to_us, 1, -1)] {
            let slot =
                (at_us.saturating_sub(self.from_us) / self.slot_us + next).min(self.heard.len() as u64);
            asked[slot as usize] += change;
        }
    }

    pub fn hear(&mut self, at_us: u64) {
        let slot = at_us.saturating_sub(self.from_us).checked_div(self.slot_us);
        if let Some(heard) = slot.and_then(|slot| self.heard.get_mut(slot as usize)) {
            *heard = true;
        }
    }

    /// Counted from the first send. The wait for the very first output is a TTFT, and a time
    /// without requests a pause: neither is a silence.
    pub fn all(&self) -> impl Iterator<Item = Span> {
        let first = self.heard.iter().position(|&heard| heard).unwrap_or(self.heard.len());
        let (mut silences, mut in_flight): (Vec<Span>, i64) = (Vec::new(), 0);
        for (slot, &heard) in self.heard.iter().enumerate() {
            in_flight += self.asked.as_ref().map_or(0, |asked| i64::from(asked[slot]));
            let (from_us, to_us) = (slot as u64 * self.slot_us, (slot as u64 + 1) * self.slot_us);
            match silences.last_mut() {
                _ if slot < first || heard || (self.asked.is_some() && in_flight <= 0) => {}
                Some(last) if last.to_us == from_us => last.to_us = to_us,
                _ => silences.push(Span { from_us, to_us }),
            }
        }
        silences.into_iter()
    }
}

/// A silence is a stall from this length on. Reading one long prompt silences every stream on some engines.
pub(crate) fn ordinary_silence_s(point: &PointSummary, longest_prefill_ms: f64) -> Option<f64> {
    Some(((3.0 * longest_prefill_ms).max(20.0 * point.chunk_gap_ms?.p50) / 1e3).max(SHORTEST_STALL_S))
}
