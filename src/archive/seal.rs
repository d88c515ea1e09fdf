//! Packs a run's folder into an archive that is named after its own hash.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufWriter, Read};
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde::{Deserialize, Serialize};

use super::folder::sync_folder;
use super::{EVENTS, MANIFEST, PLAN, REPORT, REQUESTS, RunFolder, SUMMARY_CSV, SUMMARY_JSON, TELEMETRY};
use crate::analysis::{ANALYSIS_VERSION, ArchiveId};
use crate::digest;
use crate::error::{Error, Result};
use crate::record::FORMAT_VERSION;

/// The large files come last, so that a reader who streams finds the small ones at once.
const FILES: [&str; 7] = [PLAN, EVENTS, SUMMARY_JSON, SUMMARY_CSV, REPORT, TELEMETRY, REQUESTS];

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Manifest {
    pub format_version: u32,
    pub analysis_version: u32,
    /// Each file's SHA-256.
    pub files: BTreeMap<String, String>,
}

/// The folder is removed only once the archive is safely in its place.
pub(crate) fn seal(folder: &RunFolder) -> Result<ArchiveId> {
    let draft = folder.path.join("archive.draft");
    let packed = pack(&folder.path, &draft).and_then(|()| digest::of_path(&draft));
    let sha256 = packed.map_err(|error| {
        // On a full disk the half-written draft only takes up room.
        let _ = fs::remove_file(&draft);
        Error::cannot_write(&draft, error)
    })?;

    let parent = folder.path.parent().unwrap_or(Path::new("."));
    let name = format!("{}-{}.tar.gz", folder.stem, &sha256[..12]);
    let path = parent.join(&name);
    folder.write("archive.sha256", format!("{sha256}  {name}\n").as_bytes())?;
    fs::rename(folder.path.join("archive.sha256"), parent.join(format!("{name}.sha256")))
        .and_then(|()| fs::rename(&draft, &path))
        .map_err(|error| Error::cannot_write(&path, error))?;
    sync_folder(parent);
    // A folder that will not go away holds nothing that the archive lacks.
    let _ = fs::remove_dir_all(&folder.path);
    Ok(ArchiveId { path: path.display().to_string(), sha256 })
}

fn pack(folder: &Path, draft: &Path) -> io::Result<()> {
    let hash = |name: &str| Ok((name.to_owned(), digest::of_path(&folder.join(name))?));
    let files = FILES.into_iter().map(hash).collect::<io::Result<_>>()?;
    let manifest = Manifest { format_version: FORMAT_VERSION, analysis_version: ANALYSIS_VERSION, files };
    let manifest = serde_json::to_string_pretty(&manifest)? + "\n";

    // Records are mostly digits, on which higher levels take far longer and gain little.
    let mut tar =
        tar::Builder::new(GzEncoder::new(BufWriter::new(File::create(draft)?), Compression::fast()));
    let sealed_at = jiff::Timestamp::now().as_second().unsigned_abs();
    let mut append = |name: &str, size: u64, contents: &mut dyn Read| {
        let mut header = tar::Header::new_gnu();
        header.set_size(size);
        header.set_mode(0o644);
        header.set_mtime(sealed_at);
        header.set_uid(0);
        header.set_gid(0);
        tar.append_data(&mut header, name, contents)
    };
    append(MANIFEST, manifest.len() as u64, &mut manifest.as_bytes())?;
    for name in FILES {
        let mut file = File::open(folder.join(name))?;
        append(name, file.metadata()?.len(), &mut file)?;
    }
    tar.into_inner()?.finish()?.into_inner()?.sync_all()
}
