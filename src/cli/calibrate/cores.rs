//! Keeps the simulator and the client on separate cores. Left alone, the scheduler moves two
//! processes that wake each other onto one core, and each then times the other's work.

#[cfg(target_os = "linux")]
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// The cores that this thread was allowed. Threads and processes inherit those of their starter.
pub(super) struct CoreAffinity {
    #[cfg(target_os = "linux")]
    allowed: Vec<usize>,
}

#[cfg(target_os = "linux")]
impl CoreAffinity {
    pub fn allowed() -> Self {
        let set = sched_getaffinity(None).unwrap_or_default();
        Self { allowed: (0..CpuSet::MAX_CPU).filter(|&core| set.is_set(core)).collect() }
    }

    /// Starts something on the last core, and leaves this thread on the others.
    pub fn start_apart<T>(&self, start: impl FnOnce() -> T) -> T {
        let [others @ .., last] = self.allowed.as_slice() else { return start() };
        if others.is_empty() {
            return start();
        }
        move_to(&[*last]);
        let started = start();
        move_to(others);
        started
    }
}

#[cfg(target_os = "linux")]
fn move_to(cores: &[usize]) {
    let mut set = CpuSet::new();
    for &core in cores {
        set.set(core);
    }
    // If it is refused, the timing errors come out larger, never smaller.
    let _ = sched_setaffinity(None, &set);
}

#[cfg(not(target_os = "linux"))]
impl CoreAffinity {
    pub fn allowed() -> Self {
        Self {}
    }

    pub fn start_apart<T>(&self, start: impl FnOnce() -> T) -> T {
        start()
    }
}
