//! What a worker has in flight, for the live view of a soak.

use std::sync::Mutex;

use crate::base::clock::earliest;
use crate::base::runtime::lock;

#[derive(Default)]
pub(super) struct InFlight(Mutex<InFlightState>);

/// Of one worker, or of all.
#[derive(Clone, Copy, Default)]
pub(super) struct InFlightState {
    pub oldest_send_us: Option<u64>,
    longest_body_bytes: usize,
    longest_answered_bytes: usize,
}

impl InFlight {
    pub fn state(&self) -> InFlightState {
        *lock(&self.0)
    }

    pub fn start(&self, at_us: u64, body_bytes: usize) {
        let mut state = lock(&self.0);
        state.oldest_send_us = Some(at_us);
        state.longest_body_bytes = body_bytes;
    }

    pub fn end(&self, was_answered: bool) {
        let mut state = lock(&self.0);
        let body_bytes = std::mem::take(&mut state.longest_body_bytes);
        state.oldest_send_us = None;
        if was_answered {
            state.longest_answered_bytes = state.longest_answered_bytes.max(body_bytes);
        }
    }
}

impl InFlightState {
    pub fn and(self, other: Self) -> Self {
        Self {
            oldest_send_us: earliest(self.oldest_send_us, other.oldest_send_us),
            longest_body_bytes: self.longest_body_bytes.max(other.longest_body_bytes),
            longest_answered_bytes: self.longest_answered_bytes.max(other.longest_answered_bytes),
        }
    }

    pub fn longest_prompt_ratio(self) -> f64 {
        self.longest_body_bytes as f64 / self.longest_answered_bytes.max(1) as f64
    }
}
