//! A request to end the run early and seal what it has measured.

use std::sync::{Arc, OnceLock};

use tokio_util::sync::CancellationToken;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StopSignal {
    Interrupt,
    Terminate,
}

impl StopSignal {
    pub fn name(self) -> &'static str {
        match self {
            Self::Interrupt => "SIGINT",
            Self::Terminate => "SIGTERM",
        }
    }
}

#[derive(Clone, Default)]
pub(crate) struct Interrupt {
    token: CancellationToken,
    signal: Arc<OnceLock<StopSignal>>,
}

impl Interrupt {
    pub fn raise(&self, signal: StopSignal) {
        self.signal.get_or_init(|| signal);
        self.token.cancel();
    }

    pub fn signal(&self) -> Option<StopSignal> {
        self.signal.get().copied()
    }

    pub fn is_raised(&self) -> bool {
        self.signal().is_some()
    }

    /// Cancelled by the interrupt. Cancelling it does not raise one.
    pub fn token(&self) -> CancellationToken {
        self.token.child_token()
    }
}
