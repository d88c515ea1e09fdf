//! Checks the archive's own hash, and each file's.

use std::io::ErrorKind;
use std::path::Path;

use super::{ArchiveCheck, CheckStatus};
use crate::archive::{BadFile, Container, Contents, HASH_DIGITS_IN_NAME, checksum_file};
use crate::base::text;

const ARCHIVE_CHECK: &str = "archive";
pub(super) const FILES_CHECK: &str = "files";
const MAX_LISTED_FILES: usize = 20;
const SHA256_DIGITS: usize = 64;

/// What some source says that the archive's hash is, or starts with.
struct HashClaim {
    source: &'static str,
    hash: String,
}

/// Compares `sha256` with every claim: the user's, the checksum file's and that of the archive's own name.
pub(super) fn check_archive(
    container: &Container,
    sha256: Option<&str>,
    published: Option<&str>,
) -> ArchiveCheck {
    let sha256 = match sha256 {
        Some(sha256) if container.is_gzipped() => sha256,
        _ => {
            let status = if published.is_some() { CheckStatus::Undecided } else { CheckStatus::Skipped };
            return ArchiveCheck::new(
                ARCHIVE_CHECK,
                status,
                "only the .tar.gz as it was sealed has the run's hash",
            );
        }
    };
    let claims = claims(&container.path, published);
    if claims.is_empty() {
        let message = "there is no hash to compare with: give the published one with --sha256";
        return ArchiveCheck::new(ARCHIVE_CHECK, CheckStatus::Skipped, message);
    }
    let wrong: Vec<String> = claims
        .iter()
        .filter(|claim| !sha256.starts_with(&claim.hash))
        .map(|claim| format!("{} says {}", claim.source, claim.hash))
        .collect();
    if !wrong.is_empty() {
        let message = format!("its SHA-256 does not match: {}", wrong.join(", and "));
        return ArchiveCheck::new(ARCHIVE_CHECK, CheckStatus::Failed, message);
    }
    let sources: Vec<&str> = claims.iter().map(|claim| claim.source).collect();
    ArchiveCheck::new(
        ARCHIVE_CHECK,
        CheckStatus::Ok,
        format!("its SHA-256 agrees with {}", sources.join(" and ")),
    )
}

pub(super) fn check_files(contents: &Contents) -> ArchiveCheck {
    if contents.bad_files.is_empty() {
        let message = format!("all {} have the manifest's SHA-256", contents.manifest.files.len());
        return ArchiveCheck::new(FILES_CHECK, CheckStatus::Ok, message);
    }
    let listed = contents.bad_files.iter().take(MAX_LISTED_FILES);
    let problems: Vec<String> = listed.map(|BadFile { name, problem }| format!("{name} {problem}")).collect();
    ArchiveCheck::new(FILES_CHECK, CheckStatus::Failed, problems.join("; "))
}

fn claims(archive: &Path, published: Option<&str>) -> Vec<HashClaim> {
    let sources = [
        ("--sha256", published.map(str::to_owned)),
        ("its .sha256 file", hash_in_checksum_file(archive)),
        ("its name", hash_in_name(archive)),
    ];
    let mut claims = Vec::new();
    for (source, hash) in sources {
        if let Some(hash) = hash {
            claims.push(HashClaim { source, hash: hash.to_lowercase() });
        }
    }
    claims
}

/// Reads it as `sha256sum`, `shasum --tag` or PowerShell writes it. A file without a hash matches no archive.
fn hash_in_checksum_file(archive: &Path) -> Option<String> {
    let listing = match text::read_file(&checksum_file(archive)) {
        Ok(listing) => listing,
        Err(error) if error.kind() == ErrorKind::NotFound => return None,
        Err(_) => String::new(),
    };
    let hash = listing.split_whitespace().find(|word| is_hex(word, SHA256_DIGITS));
    Some(hash.unwrap_or("nothing that is a hash").to_owned())
}

/// From a name such as `20261225T154241Z-label-dd5cbaefe275.tar.gz`.
fn hash_in_name(archive: &Path) -> Option<String> {
    let (stem, hash) = archive.file_name()?.to_str()?.strip_suffix(".tar.gz")?.rsplit_once('-')?;
    // A name that a user chose may end in twelve digits too, such as those of a date and time.
    let starts_with_time = stem.get(15..17) == Some("Z-");
    if starts_with_time && is_hex(hash, HASH_DIGITS_IN_NAME) { Some(hash.to_owned()) } else { None }
}

fn is_hex(word: &str, digits: usize) -> bool {
    word.len() == digits && word.bytes().all(|byte| byte.is_ascii_hexdigit())
}
