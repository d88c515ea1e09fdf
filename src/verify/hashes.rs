//! The archive's own hash, and each file's.

use std::io::ErrorKind;
use std::path::Path;

use super::{Check, Status};
use crate::archive::{Container, Contents, Form, checksum_file};
use crate::base::text;

const NAME: &str = "archive";

/// Against all that claims to know it: the user, the checksum file and the archive's own name.
pub(super) fn of_archive(container: &Container, sha256: Option<&str>, published: Option<&str>) -> Check {
    let Some(sha256) = sha256.filter(|_| container.form == Form::TarGz) else {
        let status = if published.is_some() { Status::Undecided } else { Status::Skipped };
        return Check::new(NAME, status, "only the .tar.gz as it was sealed has the run's hash");
    };
    let claims = [
        ("--sha256", published.map(str::to_owned)),
        ("its .sha256 file", in_checksum_file(&container.path)),
        ("its name", in_name(&container.path)),
    ];
    let claims = claims.into_iter().filter_map(|(source, claim)| Some((source, claim?.to_lowercase())));
    let (right, wrong): (Vec<_>, Vec<_>) = claims.partition(|(_, claim)| sha256.starts_with(claim));
    if !wrong.is_empty() {
        let said: Vec<String> =
            wrong.iter().map(|(source, claim)| format!("{source} says {claim}")).collect();
        return Check::new(
            NAME,
            Status::Failed,
            format!("its SHA-256 does not match: {}", said.join(", and ")),
        );
    }
    if right.is_empty() {
        return Check::new(
            NAME,
            Status::Skipped,
            "there is no hash to compare with: give the published one with --sha256",
        );
    }
    let sources: Vec<&str> = right.iter().map(|(source, _)| *source).collect();
    Check::new(NAME, Status::Ok, format!("its SHA-256 agrees with {}", sources.join(" and ")))
}

pub(super) fn of_files(contents: &Contents) -> Check {
    if contents.faults.is_empty() {
        return Check::new(
            "files",
            Status::Ok,
            format!("all {} have the manifest's SHA-256", contents.manifest.files.len()),
        );
    }
    let faults: Vec<String> =
        contents.faults.iter().take(20).map(|(name, fault)| format!("{name} {fault}")).collect();
    Check::new("files", Status::Failed, faults.join("; "))
}

fn is_hex(word: &str, digits: usize) -> bool {
    word.len() == digits && word.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// As `sha256sum`, `shasum --tag` or PowerShell writes it.
fn in_checksum_file(archive: &Path) -> Option<String> {
    let listing = match text::read_file(&checksum_file(archive)) {
        Err(error) if error.kind() == ErrorKind::NotFound => return None,
        listing => listing.unwrap_or_default(),
    };
    Some(
        listing
            .split_whitespace()
            .find(|word| is_hex(word, 64))
            .unwrap_or("nothing that is a hash")
            .to_owned(),
    )
}

fn in_name(archive: &Path) -> Option<String> {
    let (stem, start) = archive.file_name()?.to_str()?.strip_suffix(".tar.gz")?.rsplit_once('-')?;
    // Another name may end in twelve digits too, such as those of a time.
    (is_hex(start, 12) && stem.get(15..17) == Some("Z-")).then(|| start.to_owned())
}
