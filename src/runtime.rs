//! Threads and runtimes.

use std::thread::JoinHandle;

use tokio::runtime::{Builder, Runtime};

use crate::error::{Error, Result};

pub(crate) fn single_threaded() -> Result<Runtime> {
    let runtime = Builder::new_current_thread().enable_all().build();
    runtime.map_err(|error| Error::System(format!("cannot start an event loop: {error}")))
}

pub(crate) fn thread<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>> {
    let thread = std::thread::Builder::new().name(name.to_owned()).spawn(work);
    thread.map_err(|error| Error::System(format!("cannot start the {name} thread: {error}")))
}
