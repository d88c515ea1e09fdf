//! Ctrl-C and SIGTERM seal what was measured. A lost terminal changes nothing.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use tokio::signal::unix::{SignalKind, signal};

use super::exit::Exit;
use crate::base::error::{Error, Result};
use crate::base::interrupt::{Interrupt, StopSignal};
use crate::base::runtime;

/// `timeout` and process managers send one signal twice, to the process and to its group.
const SAME_SIGNAL_WITHIN: Duration = Duration::from_secs(1);

/// Until `measuring` is set there is nothing to seal, and a signal ends the process at once.
/// So does a second one, which leaves the run's folder.
pub(super) fn watch(measuring: Arc<AtomicBool>) -> Result<Interrupt> {
    let event_loop = runtime::single_threaded()?;
    let listen = |kind| {
        let _inside = event_loop.enter();
        signal(kind).map_err(|error| Error::System(format!("cannot listen for signals: {error}")))
    };
    let mut interrupts = listen(SignalKind::interrupt())?;
    let mut terminations = listen(SignalKind::terminate())?;
    // Once listened for, a signal no longer ends the process, even with nobody listening.
    let _hangups = listen(SignalKind::hangup())?;
    // A file size limit then fails the write, as a full disk does.
    let _size_limits = listen(SignalKind::from_raw(libc::SIGXFSZ))?;

    let interrupt = Interrupt::default();
    let raised = interrupt.clone();
    let relay = async move {
        let mut first: Option<Instant> = None;
        loop {
            let signal = tokio::select! {
                _ = interrupts.recv() => StopSignal::Interrupt,
                _ = terminations.recv() => StopSignal::Terminate,
            };
            let first_at = *first.get_or_insert_with(Instant::now);
            if !measuring.load(SeqCst) || first_at.elapsed() > SAME_SIGNAL_WITHIN {
                std::process::exit(Exit::from(signal) as i32);
            }
            raised.raise(signal);
        }
    };
    runtime::thread("signals", move || event_loop.block_on(relay))?;
    Ok(interrupt)
}
