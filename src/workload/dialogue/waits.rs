//! What is left of an agent's pause at a random moment. Long pauses hold most agents, so it can far exceed the mean.

pub(crate) struct RemainingWaits {
    /// Rising.
    pauses_s: Vec<f64>,
}

impl RemainingWaits {
    pub(super) fn of(mut pauses_s: Vec<f64>) -> Self {
        pauses_s.sort_unstable_by(f64::total_cmp);
        Self { pauses_s }
    }

    /// The wait that this share of the pausing agents is within: the pauses, cut to it, sum to that share of them all.
    pub fn quantile_s(&self, share: f64) -> f64 {
        let mut left_s = share * self.pauses_s.iter().sum::<f64>();
        for (index, &pause_s) in self.pauses_s.iter().enumerate() {
            let wait_s = left_s / (self.pauses_s.len() - index) as f64;
            if wait_s <= pause_s {
                return wait_s;
            }
            left_s -= pause_s;
        }
        self.pauses_s.last().copied().unwrap_or(0.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_pause_holds_agents_in_proportion_to_its_length() {
        assert_eq!(RemainingWaits::of(vec![4.0; 3]).quantile_s(0.25), 1.0);
        let waits = RemainingWaits::of(vec![97.0, 1.0, 1.0, 1.0]);
        assert_eq!([0.02, 0.5, 1.0].map(|share| waits.quantile_s(share)), [0.5, 47.0, 97.0]);
        assert_eq!(RemainingWaits::of(Vec::new()).quantile_s(0.5), 0.0);
    }
}
