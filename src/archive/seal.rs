//! Packs a run's folder into an archive that is named after its own hash.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read};
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;

use super::folder::{DRAFT, LOCK, WORKING_FOLDER, hidden_in, sync_folder};
use super::{FILES, MANIFEST, Manifest, RunFolder, checksum_file};
use crate::analysis::ArchiveId;
use crate::base::digest;
use crate::base::error::{Error, Result};

const ARCHIVE_DRAFT: &str = "archive.draft";
const CHECKSUM_DRAFT: &str = "checksum.draft";

/// The archive appears whole or not at all, and the folder goes only after that.
pub(crate) fn seal(folder: &RunFolder) -> Result<ArchiveId> {
    let draft = folder.path.join(ARCHIVE_DRAFT);
    let place = || {
        let packed = pack(&folder.path, &draft).and_then(|()| digest::of_path(&draft));
        let sha256 = packed.map_err(|error| Error::cannot_write(&draft, error))?;
        let name = format!("{}-{}.tar.gz", folder.stem, &sha256[..12]);
        let path = folder.parent().join(&name);
        folder.write(CHECKSUM_DRAFT, format!("{sha256}  {name}\n").as_bytes())?;
        fs::rename(&draft, &path)
            .and_then(|()| fs::rename(folder.path.join(CHECKSUM_DRAFT), checksum_file(&path)))
            .map_err(|error| Error::cannot_write(&path, error))?;
        Ok(ArchiveId { path: path.display().to_string(), sha256 })
    };
    // On a full disk the draft only takes up room.
    let archive = place().inspect_err(|_| drop(fs::remove_file(&draft)))?;
    sync_folder(folder.parent());
    // A folder that will not go away holds nothing that the archive lacks.
    let _ = remove(folder);
    Ok(archive)
}

/// It leaves in one step, so that nobody finds half a run. Files that a user put there stay.
fn remove(folder: &RunFolder) -> io::Result<()> {
    let ours = || FILES.into_iter().chain([DRAFT, LOCK, WORKING_FOLDER]);
    let is_ours = |entry: io::Result<fs::DirEntry>| {
        entry.is_ok_and(|entry| ours().any(|name| entry.file_name() == name))
    };
    if fs::read_dir(&folder.path)?.all(is_ours) {
        let leaving = hidden_in(folder.parent(), "sealed");
        return fs::rename(&folder.path, &leaving).and_then(|()| fs::remove_dir_all(&leaving));
    }
    ours().map(|name| folder.path.join(name)).filter(|path| path.exists()).try_for_each(fs::remove_file)
}

fn pack(folder: &Path, draft: &Path) -> io::Result<()> {
    let hash = |name: &str| Ok((name.to_owned(), digest::of_path(&folder.join(name))?));
    let files = FILES.into_iter().map(hash).collect::<io::Result<_>>()?;
    let manifest = Manifest::of_this_build(files);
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
