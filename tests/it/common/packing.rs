//! Unpacks, edits and repacks archives, as a forger or another tool would.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use serde_json::Value;
use sha2::{Digest, Sha256};

/// Each file's name and contents.
pub type Files = Vec<(String, String)>;

pub fn contents_of<'a>(files: &'a Files, name: &str) -> &'a str {
    let (_, contents) = files.iter().find(|(found, _)| found == name).unwrap();
    contents
}

/// Creates the folder if it is missing.
pub fn write_files(files: &[(String, String)], folder: &Path) {
    std::fs::create_dir_all(folder).unwrap();
    for (name, contents) in files {
        std::fs::write(folder.join(name), contents).unwrap();
    }
}

pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

pub fn unpack(archive: &Path) -> Files {
    let mut tar = tar::Archive::new(flate2::read::GzDecoder::new(File::open(archive).unwrap()));
    let entries = tar.entries().unwrap().map(Result::unwrap);
    entries
        .map(|entry| (entry.path().unwrap().display().to_string(), std::io::read_to_string(entry).unwrap()))
        .collect()
}

pub fn tar(files: &Files) -> Vec<u8> {
    let mut tar = tar::Builder::new(Vec::new());
    for (name, contents) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(contents.len() as u64);
        tar.append_data(&mut header, name, contents.as_bytes()).unwrap();
    }
    tar.into_inner().unwrap()
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub fn edit(files: &mut Files, name: &str, change: impl FnOnce(&str) -> String) {
    let (_, contents) = files.iter_mut().find(|(found, _)| found == name).unwrap();
    let changed = change(contents);
    assert_ne!(*contents, changed, "the edit of {name} changes nothing");
    *contents = changed;
}

pub fn edit_json(files: &mut Files, name: &str, change: impl FnOnce(&mut Value)) {
    edit(files, name, |text| {
        let mut value = serde_json::from_str(text).unwrap();
        change(&mut value);
        value.to_string()
    });
}

/// Packs the files, the first of which is the manifest, and redoes every hash: in the manifest, in the
/// archive's name and in its checksum file.
pub fn reseal(mut files: Files, folder: &Path) -> PathBuf {
    let mut manifest: Value = serde_json::from_str(&files[0].1).unwrap();
    manifest["files"] = files[1..].iter().map(|(name, contents)| (name.clone(), sha256(contents))).collect();
    files[0].1 = manifest.to_string();
    let packed = gzip(&tar(&files));
    let hash = sha256(&packed);
    let name = format!("20260102T030405Z-resealed-{}.tar.gz", &hash[..12]);
    std::fs::write(folder.join(format!("{name}.sha256")), format!("{hash}  {name}\n")).unwrap();
    std::fs::write(folder.join(&name), packed).unwrap();
    folder.join(name)
}
