//! Threads, their locks and runtimes.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;

use tokio::runtime::{Builder, Runtime};

use crate::base::error::{Error, Result};

/// A low priority that still gets a tenth of a core which the server would otherwise fill.
#[cfg(target_os = "linux")]
const BACKGROUND_NICENESS: i32 = 10;

pub(crate) fn single_threaded() -> Result<Runtime> {
    with_idle_hook(|| {})
}

/// A single-threaded runtime that calls `on_idle` each time before it waits.
pub(crate) fn with_idle_hook(on_idle: fn()) -> Result<Runtime> {
    let runtime = Builder::new_current_thread().enable_all().on_thread_park(on_idle).build();
    runtime.map_err(|error| Error::System(format!("cannot start an event loop: {error}")))
}

/// A thread that gives way to those that read the clock, should they share a core.
pub(crate) fn background_thread(name: &str, work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    thread(name, || {
        // Only Linux has a priority for each thread. Without one the run is timed a little less well.
        #[cfg(target_os = "linux")]
        let _ = rustix::process::nice(BACKGROUND_NICENESS);
        work();
    })
}

pub(crate) fn thread<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>> {
    let thread = std::thread::Builder::new().name(name.to_owned()).spawn(work);
    thread.map_err(|error| Error::System(format!("cannot start the {name} thread: {error}")))
}

/// One thread's panic must not keep the others from saving what was measured.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
