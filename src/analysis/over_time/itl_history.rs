//! The mean ITL at each time of an open loop's sending. A server that admits every request has no wait, and shows
//! its queue only in this.

use crate::analysis::spans::Span;
use crate::analysis::stats::ratio;
use crate::model::record::Record;

const BINS: u64 = 1024;
/// The first gaps are those of a server that is nearly empty. Fewer than this may all be of one network packet.
const FIRST_GAPS: f64 = 32.0;

pub(in crate::analysis) struct ItlHistory {
    sending: Span,
    bin_us: u64,
    /// By the time at which the gaps ended.
    bins: Vec<Gaps>,
}

#[derive(Clone, Copy, Default)]
struct Gaps {
    count: f64,
    sum_s: f64,
}

impl Gaps {
    fn add(&mut self, other: Self) {
        self.count += other.count;
        self.sum_s += other.sum_s;
    }

    fn mean_s(self) -> Option<f64> {
        ratio(self.sum_s, self.count)
    }
}

impl ItlHistory {
    /// The drain is left out, since the batch empties in it.
    pub fn during(sending: Span) -> Self {
        let bin_us = sending.length_us() / BINS + 1;
        Self { sending, bin_us, bins: vec![Gaps::default(); BINS as usize] }
    }

    pub fn add(&mut self, record: &Record) {
        for pair in record.chunk_after_us.windows(2) {
            let at_us = record.sent_us.saturating_add(pair[1]);
            if self.sending.contains(at_us) {
                let bin = self.bin_at(at_us);
                self.bins[bin].add(Gaps { count: 1.0, sum_s: pair[1].saturating_sub(pair[0]) as f64 / 1e6 });
            }
        }
    }

    fn bin_at(&self, at_us: u64) -> usize {
        (at_us.saturating_sub(self.sending.from_us) / self.bin_us).min(BINS - 1) as usize
    }

    pub(super) fn mean_s(&self, span: Span) -> Option<f64> {
        let mut total = Gaps::default();
        for &gaps in &self.bins[self.bin_at(span.from_us)..=self.bin_at(span.to_us.max(span.from_us))] {
            total.add(gaps);
        }
        total.mean_s()
    }

    pub(super) fn first_mean_s(&self) -> Option<f64> {
        let mut total = Gaps::default();
        for &gaps in &self.bins {
            total.add(gaps);
            if total.count >= FIRST_GAPS {
                break;
            }
        }
        total.mean_s()
    }
}
