//! Finds the silences: the times in which no stream had any output. A long one is a stall.

use std::collections::BTreeMap;

use crate::analysis::spans::Span;

/// A load with pauses cannot tell an idle server from a dead one, until this many requests in a row have failed.
const MIN_FAILURES_OF_OUTAGE: u64 = 5;
const MIN_REFUSALS_OF_OUTAGE: u64 = 2;

/// The resolution of a silence.
const MIN_SLOT_US: u64 = 100_000;
/// Bounds the memory. A day needs under a million slots, and a longer point gets wider ones.
const MAX_SLOTS: u64 = 1 << 20;

/// The requests that failed in some span of time.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct FailureCounts {
    pub failed: u64,
    /// Those of them that could not connect.
    pub refused: u64,
}

impl FailureCounts {
    /// For the failures since the last output: whether the server is down even while no request is in flight.
    pub fn show_outage(self) -> bool {
        self.failed >= MIN_FAILURES_OF_OUTAGE || self.refused >= MIN_REFUSALS_OF_OUTAGE
    }
}

/// Divides the time of sending into slots, and notes which of them had output.
#[derive(Debug, Default)]
pub(in crate::analysis) struct SilenceTracker {
    from_us: u64,
    pub slot_us: u64,
    has_output: Vec<bool>,
    /// By slot, the requests that began less those that ended. Absent if the load never pauses.
    in_flight_changes: Option<Vec<i32>>,
    /// By slot.
    failures: BTreeMap<u64, FailureCounts>,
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
            failures: BTreeMap::new(),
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

    pub fn add_failure(&mut self, at_us: u64, was_refused: bool) {
        let Some(slot) = at_us.saturating_sub(self.from_us).checked_div(self.slot_us) else { return };
        let counts = self.failures.entry(slot).or_default();
        counts.failed += 1;
        counts.refused += u64::from(was_refused);
    }

    /// `span` counts from the first send.
    pub fn failures_in(&self, span: Span) -> FailureCounts {
        let slot_us = self.slot_us.max(1);
        let slots = span.from_us / slot_us..=span.to_us.max(span.from_us) / slot_us;
        let mut total = FailureCounts::default();
        for (_, counts) in self.failures.range(slots) {
            total.failed += counts.failed;
            total.refused += counts.refused;
        }
        total
    }

    /// The silences up to `until_us`, all counted from the first send. The wait for the very first output is a TTFT,
    /// and a time without requests is a pause: neither is a silence, unless failures show an outage.
    pub fn all(&self, until_us: u64, version: u32) -> Vec<Span> {
        let slots = self.has_output.len().min((until_us / self.slot_us.max(1)) as usize);
        let is_busy = self.busy_slots();
        let mut silences = Vec::new();
        let mut first_slot = 0;
        for stretch in self.has_output[..slots].chunk_by(|a, b| a == b) {
            let slots = first_slot..first_slot + stretch.len();
            first_slot = slots.end;
            if stretch[0] {
                continue;
            }
            let busy = self.spans_of(&is_busy[slots.clone()], slots.start);
            let Some(first_busy) = busy.first() else { continue };
            let whole = Span { from_us: first_busy.from_us, to_us: slots.end as u64 * self.slot_us };
            if version >= 4 && self.failures_in(whole).show_outage() {
                silences.push(whole);
            } else if slots.start > 0 {
                silences.extend(busy);
            }
        }
        silences
    }

    /// By slot, whether a request was in flight.
    fn busy_slots(&self) -> Vec<bool> {
        let Some(changes) = &self.in_flight_changes else { return vec![true; self.has_output.len()] };
        let mut in_flight = 0;
        let mut is_busy = Vec::with_capacity(changes.len());
        for &change in changes {
            in_flight += i64::from(change);
            is_busy.push(in_flight > 0);
        }
        is_busy
    }

    /// The unbroken stretches of busy slots. `is_busy` starts at `first_slot`.
    fn spans_of(&self, is_busy: &[bool], first_slot: usize) -> Vec<Span> {
        let mut spans = Vec::new();
        let mut from_us = first_slot as u64 * self.slot_us;
        for stretch in is_busy.chunk_by(|a, b| a == b) {
            let to_us = from_us + stretch.len() as u64 * self.slot_us;
            if stretch[0] {
                spans.push(Span { from_us, to_us });
            }
            from_us = to_us;
        }
        spans
    }
}
