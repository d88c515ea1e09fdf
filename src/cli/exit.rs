//! Exit codes. Scripts depend on them.

use std::process::ExitCode;

use super::console;
use crate::base::error::Error;
use crate::base::interrupt::StopSignal;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub(super) enum Exit {
    Done = 0,
    /// A negative verdict, a damaged archive, or no request that succeeded.
    Negative = 1,
    BadInput = 2,
    CouldNotRun = 3,
    NoVerdict = 4,
    Interrupted = 130,
    Terminated = 143,
}

impl Exit {
    /// Writes the error to standard error, and gives its code.
    pub fn report_error(error: &Error) -> Self {
        console::say_wrapped(&format!("error: {error}"));
        match error {
            Error::Damaged(_) => Self::Negative,
            Error::Input(_) => Self::BadInput,
            Error::Server(_) | Error::System(_) => Self::CouldNotRun,
        }
    }

    pub fn report_no_success() -> Self {
        console::say("error: no request succeeded");
        Self::Negative
    }
}

impl From<StopSignal> for Exit {
    fn from(signal: StopSignal) -> Self {
        match signal {
            StopSignal::Interrupt => Self::Interrupted,
            StopSignal::Terminate => Self::Terminated,
        }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}
