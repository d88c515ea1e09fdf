//! Turns the kernel's receive times, which are on the wall clock, into times on the run's monotonic clock.

use std::time::{SystemTime, UNIX_EPOCH};

use crate::base::clock::Clock;

/// Both clocks tick at one rate, so their difference changes only when the wall clock is set.
const MAX_OFFSET_JITTER_US: u64 = 20;
const MAX_READING_US: u64 = 5;
const READING_TRIES: u32 = 3;

#[cfg(test)]
thread_local! {
    /// Sets this thread's wall clock, since a test may not set the machine's.
    pub(super) static STEP_US: std::cell::Cell<i64> = const { std::cell::Cell::new(0) };
}

/// Both clocks at one moment.
#[derive(Clone, Copy, Debug)]
pub(super) struct ClockPair {
    pub run_us: u64,
    /// Since 1970.
    pub wall_us: i64,
}

impl ClockPair {
    /// It tries again if the thread was interrupted between the two, which would look like a step.
    pub fn now(clock: Clock) -> Self {
        let mut tries = 0;
        loop {
            let before_us = clock.now_us();
            let wall = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
            let run_us = clock.now_us();
            tries += 1;
            if run_us - before_us <= MAX_READING_US || tries == READING_TRIES {
                let wall_us = wall.as_micros() as i64;
                #[cfg(test)]
                let wall_us = wall_us + STEP_US.get();
                return Self { run_us, wall_us };
            }
        }
    }

    fn offset_us(self) -> i64 {
        self.wall_us - self.run_us as i64
    }
}

/// What one read returned, besides its bytes.
#[derive(Clone, Copy)]
pub(super) struct ReadStamp {
    /// When the kernel received the last of them, since 1970. Absent where the system does not tell.
    pub received_us: Option<i64>,
    /// Whether nothing was left in the socket.
    pub is_drained: bool,
}

/// For the reads of one socket.
pub(super) struct ArrivalClock {
    offset_us: i64,
    /// Whether bytes that are still in the socket may have come before the wall clock was set.
    may_predate_step: bool,
}

impl ArrivalClock {
    pub fn new(now: ClockPair) -> Self {
        Self { offset_us: now.offset_us(), may_predate_step: false }
    }

    /// When the bytes arrived, on the run's clock. `None` if the kernel gave no time, or one that a step may have bent.
    pub fn arrival_us(&mut self, stamp: ReadStamp, now: ClockPair) -> Option<u64> {
        let has_stepped = now.offset_us().abs_diff(self.offset_us) > MAX_OFFSET_JITTER_US;
        let is_in_doubt = has_stepped || self.may_predate_step;
        self.offset_us = now.offset_us();
        self.may_predate_step = is_in_doubt && !stamp.is_drained;
        if is_in_doubt {
            return None;
        }
        let age_us = u64::try_from(now.wall_us - stamp.received_us?).ok()?;
        now.run_us.checked_sub(age_us)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START_US: i64 = 1_800_000_000_000_000;

    fn at(run_us: u64, step_us: i64) -> ClockPair {
        ClockPair { run_us, wall_us: START_US + run_us as i64 + step_us }
    }

    fn received(run_us: u64, step_us: i64, is_drained: bool) -> ReadStamp {
        ReadStamp { received_us: Some(at(run_us, step_us).wall_us), is_drained }
    }

    #[test]
    fn a_late_read_gets_the_time_of_arrival() {
        let mut clock = ArrivalClock::new(at(0, 0));
        assert_eq!(clock.arrival_us(received(1000, 0, true), at(9000, 0)), Some(1000));
        assert_eq!(clock.arrival_us(ReadStamp { received_us: None, is_drained: true }, at(9500, 0)), None);
    }

    #[test]
    fn a_step_of_the_wall_clock_gives_no_time_and_never_a_wrong_one() {
        for step_us in [100, -100, 3000, -3000, 3_600_000_000, -3_600_000_000] {
            // The bytes may have come before the step or after it.
            for step_at_arrival_us in [0, step_us] {
                let mut clock = ArrivalClock::new(at(0, 0));
                assert_eq!(
                    clock.arrival_us(received(5000, step_at_arrival_us, false), at(9000, step_us)),
                    None
                );
                assert_eq!(
                    clock.arrival_us(received(5000, step_at_arrival_us, true), at(9100, step_us)),
                    None
                );
                assert_eq!(
                    clock.arrival_us(received(12_000, step_us, true), at(15_000, step_us)),
                    Some(12_000)
                );
            }
        }
    }
}
