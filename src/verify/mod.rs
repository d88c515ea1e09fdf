//! Checks an archive against its hashes, and its metrics against its records.

mod derived;
mod hashes;
mod json_diff;
mod render;

use std::path::Path;

use serde::Serialize;
use serde_json::Value;

use crate::analysis::{ANALYSIS_VERSION, Curve, Finding, Severity, Summary};
use crate::archive::{Container, Contents, StoredRun};
use crate::base::digest;
use crate::base::error::{Error, Result};

#[derive(Debug, Serialize)]
pub(crate) struct Verification {
    pub path: String,
    /// Absent for a folder.
    pub sha256: Option<String>,
    pub verdict: ArchiveVerdict,
    pub checks: Vec<ArchiveCheck>,
    /// Those that this build's rules raise, whatever the archive says. Absent if its records cannot be read.
    pub warnings: Option<Vec<Finding>>,
}

/// From the best to the worst. An archive gets the worst that any of its checks gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ArchiveVerdict {
    Verified,
    /// Its metrics are what its own analysis version makes of its records, but a later version corrects some.
    Outdated,
    Undecided,
    Failed,
}

#[derive(Debug, Serialize)]
pub(crate) struct ArchiveCheck {
    pub name: &'static str,
    pub status: CheckStatus,
    pub message: String,
    /// The first few values that differ.
    pub differences: Vec<Mismatch>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum CheckStatus {
    Ok,
    Skipped,
    Outdated,
    Undecided,
    Failed,
}

#[derive(Debug, Serialize)]
pub(crate) struct Mismatch {
    /// The path of the value in its file, such as `points[c8].requests.ok`.
    pub at: String,
    pub stored: Value,
    pub recomputed: Value,
}

impl ArchiveCheck {
    fn new(name: &'static str, status: CheckStatus, message: impl Into<String>) -> Self {
        Self { name, status, message: message.into(), differences: Vec::new() }
    }
}

impl CheckStatus {
    fn verdict(self) -> ArchiveVerdict {
        match self {
            Self::Ok | Self::Skipped => ArchiveVerdict::Verified,
            Self::Outdated => ArchiveVerdict::Outdated,
            Self::Undecided => ArchiveVerdict::Undecided,
            Self::Failed => ArchiveVerdict::Failed,
        }
    }
}

/// `published` is the archive's hash, as the user has it from another source than the archive.
pub(crate) fn verify(path: &Path, published: Option<&str>) -> Result<Verification> {
    let container = Container::open(path)?;
    let unreadable = |error| Error::System(format!("cannot read {}: {error}", path.display()));
    let sha256 = if container.is_folder() { None } else { Some(digest::of_path(path).map_err(unreadable)?) };
    let mut verification = Verification {
        path: path.display().to_string(),
        checks: vec![hashes::check_archive(&container, sha256.as_deref(), published)],
        sha256,
        verdict: ArchiveVerdict::Undecided,
        warnings: None,
    };
    match verification.check_contents(container) {
        Ok(()) => {}
        Err(Error::Damaged(why)) => {
            verification.checks.push(ArchiveCheck::new("contents", CheckStatus::Failed, why))
        }
        Err(error) => return Err(error),
    }
    if let Some(worst) = verification.checks.iter().map(|check| check.status.verdict()).max() {
        verification.verdict = worst;
    }
    Ok(verification)
}

impl Verification {
    /// Adds the checks and the warnings one by one, so that those before an error are kept.
    fn check_contents(&mut self, container: Container) -> Result<()> {
        if !container.is_sealed() {
            self.warnings = Some(warnings(&StoredRun::unchecked(container)?.summary()?));
            let message =
                "the run is not sealed, so it has no hashes and no metrics yet. Its records can be read";
            self.checks.push(ArchiveCheck::new(hashes::FILES_CHECK, CheckStatus::Undecided, message));
            return Ok(());
        }
        let contents = Contents::of(&container)?;
        self.checks.push(hashes::check_files(&contents));
        let stored = StoredRun::unchecked(container)?;
        let today = Curve::from(stored.analysis_as(ANALYSIS_VERSION)?);
        self.warnings = Some(warnings(&today.joined));
        self.checks.extend(derived::check(&stored, &contents.manifest, &today)?);
        Ok(())
    }
}

fn warnings(summary: &Summary) -> Vec<Finding> {
    summary.findings.iter().filter(|finding| finding.severity == Severity::Warning).cloned().collect()
}

#[cfg(test)]
mod tests {
    use std::fs::{self, File};

    use flate2::read::GzDecoder;

    use super::*;
    use crate::archive::SUMMARY_CSV;

    #[test]
    fn warnings_are_listed_although_a_derived_file_is_missing() {
        let name = "tests/archives/20261225T154241Z-example-dd5cbaefe275.tar.gz";
        let archive = Path::new(env!("CARGO_MANIFEST_DIR")).join(name);
        let folder = tempfile::tempdir().unwrap();
        tar::Archive::new(GzDecoder::new(File::open(&archive).unwrap())).unpack(&folder).unwrap();
        fs::remove_file(folder.path().join(SUMMARY_CSV)).unwrap();

        let intact = verify(&archive, None).unwrap();
        let damaged = verify(folder.path(), None).unwrap();
        assert_eq!(intact.verdict, ArchiveVerdict::Verified);
        assert_eq!(damaged.verdict, ArchiveVerdict::Failed);
        assert!(damaged.warnings.is_some());
        assert_eq!(damaged.warnings, intact.warnings);
    }
}
