//! Runs the binary in a scratch folder, against the simulator or a scripted server.

mod assertions;
pub mod cpu;
mod json;
pub mod mock;
pub mod packing;
mod runner;
mod sim;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use assertions::*;
pub use json::*;
pub use runner::*;
pub use rustix::process::Signal;
pub use sim::*;
use tempfile::NamedTempFile;

/// Far longer than any test needs; it turns a hang into a failure.
const WAIT_TIMEOUT: Duration = Duration::from_secs(120);

pub fn wait_until(what: &str, mut done: impl FnMut() -> bool) {
    let started = Instant::now();
    while !done() {
        assert!(started.elapsed() < WAIT_TIMEOUT, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub fn temp_file(contents: impl AsRef<[u8]>) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, contents).unwrap();
    file
}

/// A path in `tests/archives`, which holds what earlier builds wrote.
pub fn kept(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/archives").join(name)
}

/// A JSON Lines file.
pub fn rows_file(rows: impl IntoIterator<Item = serde_json::Value>) -> NamedTempFile {
    temp_file(rows.into_iter().map(|row| format!("{row}\n")).collect::<String>())
}
