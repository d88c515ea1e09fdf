//! Finds the silences: the times in which no stream had any output. A long one is a stall.

use super::PointSummary;
use super::spans::Span;

/// A shorter silence is never a stall. Like the next two, it is a heuristic.
pub(crate) const MIN_STALL_S: f64 = 3.0;
/// On some engines the prefill of one long prompt silences every stream, so a stall must outlast several.
const MIN_PREFILLS_IN_STALL: f64 = 3.0;
/// A slow server is not a stalled one, so a stall must outlast many of its median ITLs.
const MIN_ITLS_IN_STALL: f64 = 20.0;

/// The resolution of a silence.
const MIN_SLOT_US: u64 = 100_000;
/// Bounds the memory. A day needs under a million slots, and a longer point gets wider ones.
const MAX_SLOTS: u64 = 1 << 20;

/// Divides the time of sending into slots, and notes which of them had output.
#[derive(Debug, Default)]
pub(super) struct SilenceTracker {
    from_us: u64,
    pub slot_us: u64,
    has_output: Vec<bool>,
    /// By slot, the requests that began less those that ended. Absent if the load never pauses.
    in_flight_changes: Option<Vec<i32>>,
}

impl SilenceTracker {
    /// The drain is left out, since one straggler may be all that is in flight then.
    pub fn during(sending: Span, has_pauses: bool) -> Self {
        let slot_us = MIN_SLOT_US.max(sending.length_us() / MAX_SLOTS);
        let slots = (sending.length_us() / slot_us) as usize;
        Self {
            from_us: sending.from_us,
            slot_us,
            has_output: vec![false; slots],
            in_flight_changes: has_pauses.then(|| vec![0; slots + 1]),
        }
    }

    /// Notes that a request was in flight.
    pub fn expect(&mut self, from_us: u64, to_us: u64) {
        let Some(changes) = &mut self.in_flight_changes else { return };
        let slot_of = |at_us: u64| at_us.saturating_sub(self.from_us) / self.slot_us;
        let past_the_end = self.has_output.len() as u64;
        changes[slot_of(from_us).min(past_the_end) as usize] += 1;
        changes[(slot_of(to_us) + 1).min(past_the_end) as usize] -= 1;
    }

    /// Notes that a chunk arrived.
    pub fn add_chunk(&mut self, at_us: u64) {
        if let Some(slot) = at_us.saturating_sub(self.from_us).checked_div(self.slot_us)
            && let Some(has_output) = self.has_output.get_mut(slot as usize)
        {
            *has_output = true;
        }
    }

    /// The silences, counted from the first send. The wait for the very first output is a TTFT, and a
    /// time without requests is a pause: neither is a silence.
    pub fn all(&self) -> impl Iterator<Item = Span> {
        let mut silences: Vec<Span> = Vec::new();
        let mut output_has_begun = false;
        let mut in_flight = 0;
        for (slot, &has_output) in self.has_output.iter().enumerate() {
            output_has_begun |= has_output;
            let mut is_pause = false;
            if let Some(changes) = &self.in_flight_changes {
                in_flight += i64::from(changes[slot]);
                is_pause = in_flight <= 0;
            }
            if has_output || is_pause || !output_has_begun {
                continue;
            }
            let from_us = slot as u64 * self.slot_us;
            let to_us = from_us + self.slot_us;
            match silences.last_mut() {
                Some(last) if last.to_us == from_us => last.to_us = to_us,
                _ => silences.push(Span { from_us, to_us }),
            }
        }
        silences.into_iter()
    }
}

/// The length from which a silence is a stall. `None` for a point without an ITL.
pub(crate) fn stall_threshold_s(point: &PointSummary, max_prefill_ms: f64) -> Option<f64> {
    let by_prefill_ms = MIN_PREFILLS_IN_STALL * max_prefill_ms;
    let by_itl_ms = MIN_ITLS_IN_STALL * point.chunk_gap_ms?.p50;
    Some((by_prefill_ms.max(by_itl_ms) / 1e3).max(MIN_STALL_S))
}
