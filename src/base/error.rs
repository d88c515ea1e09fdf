//! Why a command could not do its job.

use std::fmt::Display;
use std::path::Path;

/// An error that ends a command. Each message names the cause and, where there is one, the fix.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A flag or an input file is wrong. No load was sent.
    #[error("{0}")]
    Input(String),
    /// The server is unreachable or refused the pre-flight check.
    #[error("{0}")]
    Server(String),
    /// This machine failed: a full disk, too few file descriptors.
    #[error("{0}")]
    System(String),
    /// An archive or a run folder cannot be read.
    #[error("{0}")]
    Damaged(String),
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub(crate) fn map(mut self, change: impl FnOnce(&str) -> String) -> Self {
        let (Self::Input(message) | Self::Server(message) | Self::System(message) | Self::Damaged(message)) =
            &mut self;
        *message = change(message);
        self
    }

    pub(crate) fn cannot_write(path: &Path, cause: impl Display) -> Self {
        Self::System(format!("cannot write {}: {cause}", path.display()))
    }
}

/// An error and its sources on one line, since libraries keep the useful part at the bottom.
pub(crate) fn with_sources(error: &(dyn std::error::Error + 'static)) -> String {
    let mut text = error.to_string();
    for source in std::iter::successors(error.source(), |cause| cause.source()) {
        let part = source.to_string();
        if !text.contains(&part) {
            text = format!("{text}: {part}");
        }
    }
    text
}
