//! Packs a run's folder into an archive that is named after its own hash.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufWriter};
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;
use jiff::Timestamp;

use super::budget::Budget;
use super::folder::{DRAFT, LOCK, WORKING_FOLDER, hidden_path, sync_folder};
use super::limits::{MAX_LINE_VALUES, MAX_MANIFEST_BYTES};
use super::{EVENTS, FILES, MANIFEST, Manifest, RunFolder, SUMMARY_JSON, TELEMETRY, checksum_file, journal};
use crate::analysis::ArchiveId;
use crate::base::digest;
use crate::base::error::{Error, Result};

const ARCHIVE_DRAFT: &str = "archive.draft";
const CHECKSUM_DRAFT: &str = "checksum.draft";
/// How many digits of its SHA-256 an archive has in its name.
pub(crate) const HASH_DIGITS_IN_NAME: usize = 12;

/// The archive appears whole or not at all, and the folder is removed only after that.
pub(crate) fn seal(folder: &RunFolder) -> Result<ArchiveId> {
    let draft = folder.path.join(ARCHIVE_DRAFT);
    let archive = match write_archive(folder, &draft) {
        Ok(archive) => archive,
        Err(error) => {
            // On a full disk the draft only takes up room.
            let _ = fs::remove_file(&draft);
            return Err(error);
        }
    };
    sync_folder(folder.parent());
    // A folder that cannot be removed holds nothing that the archive lacks.
    let _ = remove_folder(folder);
    Ok(archive)
}

/// Packs the folder into `draft`, and moves that and its checksum file beside the folder.
fn write_archive(folder: &RunFolder, draft: &Path) -> Result<ArchiveId> {
    let cannot_write_draft = |error| Error::cannot_write(draft, error);
    pack(&folder.path, draft).map_err(cannot_write_draft)?;
    let sha256 = digest::of_path(draft).map_err(cannot_write_draft)?;

    let name = format!("{}-{}.tar.gz", folder.stem, &sha256[..HASH_DIGITS_IN_NAME]);
    let path = folder.parent().join(&name);
    folder.write(CHECKSUM_DRAFT, format!("{sha256}  {name}\n").as_bytes())?;
    let cannot_write_archive = |error| Error::cannot_write(&path, error);
    fs::rename(draft, &path).map_err(cannot_write_archive)?;
    fs::rename(folder.path.join(CHECKSUM_DRAFT), checksum_file(&path)).map_err(cannot_write_archive)?;
    Ok(ArchiveId { path: path.display().to_string(), sha256 })
}

/// Files that a user put into the folder stay.
fn remove_folder(folder: &RunFolder) -> io::Result<()> {
    let own_files = [FILES.as_slice(), &[DRAFT, LOCK, WORKING_FOLDER]].concat();
    let is_own = |entry: fs::DirEntry| own_files.iter().any(|&name| entry.file_name() == name);
    if fs::read_dir(&folder.path)?.all(|entry| entry.is_ok_and(is_own)) {
        // Hidden first, in one step, so that nobody finds half a run.
        let hidden = hidden_path(folder.parent(), "sealed");
        fs::rename(&folder.path, &hidden)?;
        return fs::remove_dir_all(&hidden);
    }
    for name in own_files {
        let path = folder.path.join(name);
        if path.exists() {
            fs::remove_file(path)?;
        }
    }
    Ok(())
}

fn pack(folder: &Path, draft: &Path) -> io::Result<()> {
    // Records are mostly digits, on which higher levels take far longer and gain little.
    pack_with(Compression::fast(), folder, draft)?;
    if is_past_budget(folder, Budget::of_file(draft.metadata()?.len()))? {
        // A reader would take it for a decompression bomb.
        pack_with(Compression::none(), folder, draft)?;
    }
    Ok(())
}

fn is_past_budget(folder: &Path, budget: Budget) -> io::Result<bool> {
    let size = |name: &str| folder.join(name).metadata().map(|file| file.len());
    let unpacked_bytes = MAX_MANIFEST_BYTES + FILES.into_iter().map(size).sum::<io::Result<u64>>()?;
    let held_bytes = size(SUMMARY_JSON)?.max(size(EVENTS)?);
    if unpacked_bytes > budget.unpacked_bytes() || held_bytes > budget.held_bytes() {
        return Ok(true);
    }
    let mut series = budget.series();
    if series.has_room_for_any(size(TELEMETRY)?) {
        return Ok(false);
    }
    let mut telemetry = File::open(folder.join(TELEMETRY))?;
    Ok(journal::each_line(&mut telemetry, false, MAX_LINE_VALUES, &mut |sample| series.add(&sample)).is_err())
}

fn pack_with(compression: Compression, folder: &Path, draft: &Path) -> io::Result<()> {
    let mut hashes = BTreeMap::new();
    for name in FILES {
        hashes.insert(name.to_owned(), digest::of_path(&folder.join(name))?);
    }
    let manifest = serde_json::to_string_pretty(&Manifest::of_this_build(hashes))? + "\n";

    let gzip = GzEncoder::new(BufWriter::new(File::create(draft)?), compression);
    let mut tar = tar::Builder::new(gzip);
    let sealed_at = Timestamp::now().as_second().unsigned_abs();
    tar.append_data(&mut tar_header(manifest.len() as u64, sealed_at), MANIFEST, manifest.as_bytes())?;
    for name in FILES {
        let file = File::open(folder.join(name))?;
        tar.append_data(&mut tar_header(file.metadata()?.len(), sealed_at), name, file)?;
    }
    let file = tar.into_inner()?.finish()?.into_inner()?;
    file.sync_all()
}

fn tar_header(size: u64, unix_time_s: u64) -> tar::Header {
    let mut header = tar::Header::new_gnu();
    header.set_size(size);
    header.set_mode(0o644);
    header.set_mtime(unix_time_s);
    header.set_uid(0);
    header.set_gid(0);
    header
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_that_compresses_like_a_bomb_is_stored_so_that_it_can_be_read() {
        let folder = tempfile::tempdir().unwrap();
        let draft = folder.path().join(ARCHIVE_DRAFT);
        for name in FILES {
            fs::write(folder.path().join(name), "").unwrap();
        }
        let budget_with_summary_of = |bytes: u64| {
            File::create(folder.path().join(SUMMARY_JSON)).unwrap().set_len(bytes).unwrap();
            pack(folder.path(), &draft).unwrap();
            Budget::of_file(draft.metadata().unwrap().len())
        };
        assert!(budget_with_summary_of(1 << 20).held_bytes() < 20 << 20);
        assert!(budget_with_summary_of(32 << 20).held_bytes() > 32 << 20);
    }
}
