//! Takes archives apart and puts them together again, as a forger or another tool would.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use serde_json::Value;
use sha2::{Digest, Sha256};

pub type Files = Vec<(String, String)>;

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
    let contents = &mut files.iter_mut().find(|file| file.0 == name).unwrap().1;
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

/// With every hash redone: the manifest's, the name's and the checksum file's.
pub fn reseal(mut files: Files, folder: &Path) -> PathBuf {
    let mut manifest: Value = serde_json::from_str(&files[0].1).unwrap();
    manifest["files"] = files[1..].iter().map(|(name, contents)| (name.clone(), sha256(contents))).collect();
    files[0].1 = manifest.to_string();
    let packed = gzip(&tar(&files));
    let (hash, name) =
        (sha256(&packed), format!("20260102T030405Z-resealed-{}.tar.gz", &sha256(&packed)[..12]));
    std::fs::write(folder.join(format!("{name}.sha256")), format!("{hash}  {name}\n")).unwrap();
    std::fs::write(folder.join(&name), packed).unwrap();
    folder.join(name)
}
