//! Speculative decoding: how much of each draft is accepted, and the tally of it.

use std::iter::once;
use std::time::Duration;

use serde::Serialize;

#[derive(Clone, Debug, Default)]
pub(crate) struct Speculation {
    /// For each draft position, the share of all steps that accept it. No share exceeds the one before it.
    /// Empty means no speculation.
    pub(crate) acceptance: Vec<f64>,
    /// Each share is divided by `1 + load_penalty * other running requests`.
    pub(crate) load_penalty: f64,
    /// Each share halves this often, counted from the server's first draft.
    pub(crate) half_life: Option<Duration>,
    /// Whether vLLM and TensorRT-LLM report each request's speculation metrics, which is opt-in on both.
    pub(crate) per_request: bool,
}

impl Speculation {
    pub(super) fn draft_length(&self) -> usize {
        self.acceptance.len()
    }

    /// How many drafted tokens a step accepts, given a uniform `draw` from 0 to 1.
    ///
    /// One draw serves all positions, so that each share is of all steps, and not only of those that
    /// accepted the position before.
    pub(super) fn accepted_tokens(&self, draw: f64, running: u32, since_first_draft: Duration) -> usize {
        let load_divisor = 1.0 + self.load_penalty * f64::from(running.saturating_sub(1));
        let decay = self
            .half_life
            .map_or(1.0, |half_life| 0.5_f64.powf(since_first_draft.div_duration_f64(half_life)));
        self.acceptance.iter().take_while(|&share| draw < share * decay / load_divisor).count()
    }
}

/// Counts of speculative steps. Accepted tokens exclude the bonus token, which every step yields anyway.
#[derive(Clone, Default, Serialize)]
pub(super) struct DraftTally {
    pub(super) steps: u64,
    pub(super) drafted: u64,
    pub(super) accepted: u64,
    pub(super) accepted_per_position: Vec<u64>,
}

impl DraftTally {
    pub(super) fn add_step(&mut self, drafted: usize, accepted: usize) {
        self.steps += 1;
        self.drafted += drafted as u64;
        self.accepted += accepted as u64;
        self.accepted_per_position.resize(drafted, 0);
        for count in &mut self.accepted_per_position[..accepted] {
            *count += 1;
        }
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.steps += other.steps;
        self.drafted += other.drafted;
        self.accepted += other.accepted;
        let positions = self.accepted_per_position.len().max(other.accepted_per_position.len());
        self.accepted_per_position.resize(positions, 0);
        for (count, other_count) in self.accepted_per_position.iter_mut().zip(&other.accepted_per_position) {
            *count += other_count;
        }
    }

    /// At index j, the steps that accepted exactly j tokens.
    pub(super) fn histogram(&self) -> Vec<u64> {
        let at_least = once(&self.steps).chain(&self.accepted_per_position);
        let more_than = self.accepted_per_position.iter().chain(once(&0));
        at_least.zip(more_than).map(|(at_least, more_than)| at_least - more_than).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct DraftConditions {
        running: u32,
        since_first_draft_s: u64,
    }

    /// The tally of 100 steps whose draws are spread evenly from 0 to 1.
    fn tally(speculation: &Speculation, conditions: DraftConditions) -> DraftTally {
        let since_first_draft = Duration::from_secs(conditions.since_first_draft_s);
        let mut drafts = DraftTally::default();
        for step in 0..100 {
            let draw = (f64::from(step) + 0.5) / 100.0;
            drafts.add_step(3, speculation.accepted_tokens(draw, conditions.running, since_first_draft));
        }
        drafts
    }

    #[test]
    fn each_position_is_accepted_in_its_share_of_all_steps() {
        let speculation = Speculation { acceptance: vec![0.7, 0.35, 0.15], ..Speculation::default() };
        let drafts = tally(&speculation, DraftConditions { running: 9, since_first_draft_s: 99 });
        assert_eq!(drafts.steps, 100);
        assert_eq!(drafts.drafted, 300);
        assert_eq!(drafts.accepted, 120);
        assert_eq!(drafts.accepted_per_position, [70, 35, 15]);
        assert_eq!(drafts.histogram(), [30, 35, 20, 15]);
    }

    #[test]
    fn acceptance_falls_with_load_and_time() {
        let speculation = Speculation {
            acceptance: vec![0.8, 0.4, 0.2],
            load_penalty: 0.1,
            half_life: Some(Duration::from_secs(30)),
            per_request: false,
        };
        let alone = tally(&speculation, DraftConditions { running: 1, since_first_draft_s: 0 });
        assert_eq!(alone.accepted_per_position, [80, 40, 20]);
        let under_load = tally(&speculation, DraftConditions { running: 11, since_first_draft_s: 0 });
        assert_eq!(under_load.accepted_per_position, [40, 20, 10]);
        let later = tally(&speculation, DraftConditions { running: 1, since_first_draft_s: 60 });
        assert_eq!(later.accepted_per_position, [20, 10, 5]);
    }
}
