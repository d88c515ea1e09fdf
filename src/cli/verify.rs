//! `verify`.

use std::path::PathBuf;

use clap::Args;

use super::console;
use super::exit::Exit;
use crate::archive;
use crate::base::error::{Error, Result};
use crate::render::{self, OutputFormat};
use crate::verify::{ArchiveVerdict, verify};

#[derive(Args)]
pub(super) struct VerifyArgs {
    /// Archives, or folders of them
    #[arg(required = true, value_name = "ARCHIVE")]
    archives: Vec<PathBuf>,
    /// The hash that was published with the results, or at least its first 12 digits
    #[arg(long, value_name = "HASH", value_parser = hash)]
    sha256: Option<String>,
    /// What standard output shows
    #[arg(long, value_enum, default_value_t)]
    format: OutputFormat,
}

fn hash(text: &str) -> Result<String, &'static str> {
    let digits = text.trim().trim_start_matches("sha256:");
    let is_hash = (12..=64).contains(&digits.len()) && digits.bytes().all(|byte| byte.is_ascii_hexdigit());
    if !is_hash {
        return Err("write 12 to 64 hexadecimal digits");
    }
    Ok(digits.to_owned())
}

pub(super) fn run(arguments: &VerifyArgs) -> Result<Exit> {
    let paths = archive::find(&arguments.archives)?;
    archive::note_unfinished(&arguments.archives, &mut console::say);
    if paths.len() > 1 && arguments.sha256.is_some() {
        return Err(Error::Input(format!(
            "--sha256 is the hash of one archive, and there are {}: name one",
            paths.len()
        )));
    }
    let verifications =
        paths.iter().map(|path| verify(path, arguments.sha256.as_deref())).collect::<Result<Vec<_>>>()?;
    console::print(&render::render(verifications.as_slice(), arguments.format))?;
    Ok(match verifications.iter().map(|verification| verification.verdict).max() {
        Some(ArchiveVerdict::Failed) => Exit::Negative,
        Some(ArchiveVerdict::Undecided) => Exit::NoVerdict,
        Some(ArchiveVerdict::Verified | ArchiveVerdict::Outdated) | None => Exit::Done,
    })
}
