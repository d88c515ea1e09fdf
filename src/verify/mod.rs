//! Checks an archive against its hashes, and its figures against its records.

mod figures;
mod hashes;

use std::path::Path;

use serde::Serialize;
use serde_json::Value;

use crate::archive::{Container, Contents, Form, Stored};
use crate::digest;
use crate::error::{Error, Result};

#[derive(Debug, Serialize)]
pub(crate) struct Verification {
    pub path: String,
    /// Absent for a folder.
    pub sha256: Option<String>,
    pub verdict: Verdict,
    pub checks: Vec<Check>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Verdict {
    Verified,
    /// Its figures are what its own version made of its records, and some were since corrected.
    Outdated,
    Undecided,
    Failed,
}

#[derive(Debug, Serialize)]
pub(crate) struct Check {
    pub name: &'static str,
    pub status: Status,
    pub message: String,
    /// The first few.
    pub differences: Vec<Mismatch>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Status {
    Ok,
    Skipped,
    Outdated,
    Undecided,
    Failed,
}

#[derive(Debug, Serialize)]
pub(crate) struct Mismatch {
    pub at: String,
    pub stored: Value,
    pub recomputed: Value,
}

impl Check {
    fn new(name: &'static str, status: Status, message: impl Into<String>) -> Self {
        Self { name, status, message: message.into(), differences: Vec::new() }
    }
}

/// `published` is a hash that came another way than the archive did.
pub(crate) fn verify(path: &Path, published: Option<&str>) -> Result<Verification> {
    let container = Container::open(path)?;
    let unreadable = |error| Error::System(format!("cannot read {}: {error}", path.display()));
    let sha256 = (!container.is_folder()).then(|| digest::of_path(path)).transpose().map_err(unreadable)?;
    let mut checks = vec![hashes::of_archive(&container, sha256.as_deref(), published)];
    match check_inside(container, &mut checks) {
        Err(Error::Damaged(why)) => checks.push(Check::new("contents", Status::Failed, why)),
        other => other?,
    }
    let verdict = |check: &Check| match check.status {
        Status::Ok | Status::Skipped => Verdict::Verified,
        Status::Outdated => Verdict::Outdated,
        Status::Undecided => Verdict::Undecided,
        Status::Failed => Verdict::Failed,
    };
    let verdict = checks.iter().map(verdict).max().unwrap_or(Verdict::Undecided);
    Ok(Verification { path: path.display().to_string(), sha256, verdict, checks })
}

fn check_inside(container: Container, checks: &mut Vec<Check>) -> Result<()> {
    if container.form == Form::Unfinished {
        Stored::unchecked(container)?.summary()?;
        let message =
            "the run is not sealed, so it has no hashes and no figures yet. Its records can be read";
        checks.push(Check::new("files", Status::Undecided, message));
        return Ok(());
    }
    let contents = Contents::of(&container)?;
    checks.push(hashes::of_files(&contents));
    checks.extend(figures::check(&Stored::unchecked(container)?, &contents.manifest)?);
    Ok(())
}
