//! Speculative decoding: how much of each draft is accepted, and the tally of it.

use std::iter::once;
use std::time::Duration;

use serde::Serialize;

#[derive(Clone, Debug, Default)]
pub(crate) struct Speculation {
    /// For each draft position, the share of all steps that accept it. It never rises. Empty means off.
    pub(crate) acceptance: Vec<f64>,
    /// Each share is divided by 1 + this x the other running requests.
    pub(crate) load_penalty: f64,
    pub(crate) half_life: Option<Duration>,
    /// Whether vLLM and TensorRT-LLM report each request's figures, which both do only if told to.
    pub(crate) per_request: bool,
}

impl Speculation {
    pub(super) fn draft_length(&self) -> usize {
        self.acceptance.len()
    }

    /// How many drafted tokens a step accepts, given a uniform `draw` from 0 to 1.
    ///
    /// One draw for all positions makes each share unconditional.
    pub(super) fn accepted(&self, draw: f64, running: u32, age: Duration) -> usize {
        let crowding = 1.0 + self.load_penalty * f64::from(running.saturating_sub(1));
        let freshness = self.half_life.map_or(1.0, |half_life| 0.5_f64.powf(age.div_duration_f64(half_life)));
        self.acceptance.iter().take_while(|&share| draw < share * freshness / crowding).count()
    }
}

/// Accepted tokens leave out the one that every step yields anyway.
#[derive(Clone, Default, Serialize)]
pub(super) struct Drafts {
    pub(super) steps: u64,
    pub(super) drafted: u64,
    pub(super) accepted: u64,
    pub(super) accepted_per_position: Vec<u64>,
}

impl Drafts {
    pub(super) fn add_step(&mut self, drafted: usize, accepted: usize) {
        self.steps += 1;
        self.drafted += drafted as u64;
        self.accepted += accepted as u64;
        self.accepted_per_position.resize(drafted, 0);
        self.accepted_per_position[..accepted].iter_mut().for_each(|count| *count += 1);
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.steps += other.steps;
        self.drafted += other.drafted;
        self.accepted += other.accepted;
        let positions = self.accepted_per_position.len().max(other.accepted_per_position.len());
        self.accepted_per_position.resize(positions, 0);
        for (count, more) in self.accepted_per_position.iter_mut().zip(&other.accepted_per_position) {
            *count += more;
        }
    }

    /// At index j, the steps that accepted exactly j tokens.
    pub(super) fn histogram(&self) -> Vec<u64> {
        let at_least = once(&self.steps).chain(&self.accepted_per_position);
        let more = self.accepted_per_position.iter().chain(once(&0));
        at_least.zip(more).map(|(at_least, more)| at_least - more).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tally(speculation: &Speculation, running: u32, age_s: u64) -> Drafts {
        let mut drafts = Drafts::default();
        for step in 0..100 {
            let draw = (f64::from(step) + 0.5) / 100.0;
            drafts.add_step(3, speculation.accepted(draw, running, Duration::from_secs(age_s)));
        }
        drafts
    }

    #[test]
    fn each_position_is_accepted_in_its_share_of_all_steps() {
        let drafts =
            tally(&Speculation { acceptance: vec![0.7, 0.35, 0.15], ..Speculation::default() }, 9, 99);
        assert_eq!((drafts.steps, drafts.drafted, drafts.accepted), (100, 300, 120));
        assert_eq!(drafts.accepted_per_position, [70, 35, 15]);
        assert_eq!(drafts.histogram(), [30, 35, 20, 15]);
    }

    #[test]
    fn load_and_time_wear_acceptance_down() {
        let speculation = Speculation {
            acceptance: vec![0.8, 0.4, 0.2],
            load_penalty: 0.1,
            half_life: Some(Duration::from_secs(30)),
            per_request: false,
        };
        assert_eq!(tally(&speculation, 1, 0).accepted_per_position, [80, 40, 20]);
        assert_eq!(tally(&speculation, 11, 0).accepted_per_position, [40, 20, 10]);
        assert_eq!(tally(&speculation, 1, 60).accepted_per_position, [20, 10, 5]);
    }
}
