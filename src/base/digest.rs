//! SHA-256, by the TLS library, whose assembly is several times as fast on processors without SHA instructions.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use aws_lc_rs::digest::{Context, SHA256, digest};

pub(crate) fn raw(bytes: impl AsRef<[u8]>) -> [u8; 32] {
    digest(&SHA256, bytes.as_ref()).as_ref().try_into().expect("SHA-256 has 32 bytes")
}

/// In lower-case hex, as are the others.
pub(crate) fn of_bytes(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(raw(bytes))
}

/// Of the parts, each followed by a zero byte.
pub(crate) fn of_parts(parts: impl Iterator<Item = impl AsRef<[u8]>>) -> String {
    let mut hasher = Context::new(&SHA256);
    for part in parts {
        hasher.update(part.as_ref());
        hasher.update(&[0]);
    }
    hex::encode(hasher.finish())
}

pub(crate) fn of_path(path: &Path) -> io::Result<String> {
    of_reader(&mut File::open(path)?)
}

pub(crate) fn of_reader(file: &mut dyn Read) -> io::Result<String> {
    let mut hasher = Context::new(&SHA256);
    let mut buffer = vec![0; 1 << 16];
    loop {
        match file.read(&mut buffer) {
            Ok(0) => return Ok(hex::encode(hasher.finish())),
            Ok(length) => hasher.update(&buffer[..length]),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
}

/// `None` for what cannot be read again, such as a pipe.
pub(crate) fn of_file(path: &Path) -> Option<String> {
    if path.is_file() { of_path(path).ok() } else { None }
}
