//! Checks an archive against its hashes, and its figures against its records.

mod figures;
mod hashes;
pub(crate) mod render;

use std::path::Path;

use serde::Serialize;
use serde_json::Value;

use crate::analysis::{ANALYSIS_VERSION, Curve, Finding, Severity};
use crate::archive::{Container, Contents, Form, StoredRun};
use crate::base::digest;
use crate::base::error::{Error, Result};

#[derive(Debug, Serialize)]
pub(crate) struct Verification {
    pub path: String,
    /// Absent for a folder.
    pub sha256: Option<String>,
    pub verdict: Verdict,
    pub checks: Vec<Check>,
    /// Those that this build's rules raise, whatever the archive says. Absent if its records cannot be read.
    pub warnings: Option<Vec<Finding>>,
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
    let warnings = match check_inside(container, &mut checks) {
        Ok(findings) => {
            Some(findings.into_iter().filter(|finding| finding.severity == Severity::Warning).collect())
        }
        Err(Error::Damaged(why)) => {
            checks.push(Check::new("contents", Status::Failed, why));
            None
        }
        Err(error) => return Err(error),
    };
    let verdict = |check: &Check| match check.status {
        Status::Ok | Status::Skipped => Verdict::Verified,
        Status::Outdated => Verdict::Outdated,
        Status::Undecided => Verdict::Undecided,
        Status::Failed => Verdict::Failed,
    };
    let verdict = checks.iter().map(verdict).max().unwrap_or(Verdict::Undecided);
    Ok(Verification { path: path.display().to_string(), sha256, verdict, checks, warnings })
}

/// Gives the findings that this build's rules raise.
fn check_inside(container: Container, checks: &mut Vec<Check>) -> Result<Vec<Finding>> {
    if container.form == Form::Unfinished {
        let summary = StoredRun::unchecked(container)?.summary()?;
        let message =
            "the run is not sealed, so it has no hashes and no figures yet. Its records can be read";
        checks.push(Check::new("files", Status::Undecided, message));
        return Ok(summary.findings);
    }
    let contents = Contents::of(&container)?;
    checks.push(hashes::of_files(&contents));
    let stored = StoredRun::unchecked(container)?;
    let today = Curve::from(stored.analysis_as(ANALYSIS_VERSION)?);
    checks.extend(figures::check(&stored, &contents.manifest, &today)?);
    Ok(today.joined.findings)
}
