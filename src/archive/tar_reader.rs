//! Streams the files of a tar that may come from anyone. It refuses a tar in which `tar x` would find
//! other files than are read here.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::ops::ControlFlow;
use std::path::Path;

use flate2::bufread::MultiGzDecoder;
use tar::{EntryType, PaxExtensions};

use super::budget::{Budget, past_budget};
use super::{BUFFER_BYTES, EVENTS, limits};

/// Takes a file's name, without its folders, and its contents.
pub(super) type FileVisitor<'a> = dyn FnMut(&str, &mut dyn Read) -> io::Result<ControlFlow<()>> + 'a;

pub(super) fn each_file(path: &Path, is_gzipped: bool, visit: &mut FileVisitor<'_>) -> io::Result<()> {
    let file = File::open(path)?;
    let budget = Budget::of_file(file.metadata()?.len());
    let mut bytes_left = budget.unpacked_bytes();
    let file = BufReader::with_capacity(BUFFER_BYTES, file);
    let bytes: Box<dyn Read> = if is_gzipped { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) };
    let mut tar = tar::Archive::new(bytes);
    let mut next_path = None;
    // Raw, because the library would read an extension into memory whatever its size.
    for (index, entry) in tar.entries()?.raw(true).enumerate() {
        let mut entry = match entry {
            Ok(entry) => entry,
            Err(_) if index == 0 => return Err(io::Error::other("it is not a tar file")),
            Err(error) => return Err(error),
        };
        if index >= limits::MAX_TAR_ENTRIES {
            let message = format!("it has over {} entries, the limit", limits::MAX_TAR_ENTRIES);
            return Err(io::Error::other(message));
        }
        if entry.size() > bytes_left {
            return Err(io::Error::other("it unpacks to far more than real records would, past the limit"));
        }
        bytes_left -= entry.size();

        let kind = entry.header().entry_type();
        if matches!(kind, EntryType::GNULongName | EntryType::XHeader | EntryType::XGlobalHeader) {
            if let Some(path) = path_in_extension(kind, &mut entry)? {
                next_path = Some(path);
            }
            continue;
        }
        let name = file_name(&next_path.take().unwrap_or_else(|| entry.path_bytes().into_owned()))?;
        // An archive that was packed again may have gained a folder, and on macOS a `._` file beside each file.
        if (kind.is_dir() && entry.size() == 0) || (kind.is_file() && name.starts_with("._")) {
            continue;
        }
        if !kind.is_file() {
            return Err(limits::not_a_plain_file(&name));
        }
        limits::check_file_size(&name, entry.size())?;
        if name == EVENTS && entry.size() > budget.held_bytes() {
            return Err(past_budget("events"));
        }
        if visit(&name, &mut entry)?.is_break() {
            return Ok(());
        }
    }
    check_only_padding(tar.into_inner().take(bytes_left))
}

fn file_name(path: &[u8]) -> io::Result<String> {
    let mut components = path.split(|&byte| byte == b'/');
    if components.clone().any(|component| component == b"..") {
        return Err(io::Error::other("an entry's path leads out of its folder"));
    }
    Ok(String::from_utf8_lossy(components.next_back().unwrap_or_default()).into_owned())
}

/// `tar -i` would unpack whatever follows the end. Reading it all also checks gzip's own checksum.
fn check_only_padding(tail: impl Read) -> io::Result<()> {
    for byte in BufReader::new(tail).bytes() {
        if byte? != 0 {
            return Err(io::Error::other("there is data after its end"));
        }
    }
    Ok(())
}

/// The path that a GNU or pax extension gives the next entry, if it gives one.
fn path_in_extension(kind: EntryType, entry: &mut dyn Read) -> io::Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    entry.take(limits::MAX_TAR_EXTENSION_BYTES).read_to_end(&mut bytes)?;
    if bytes.len() as u64 == limits::MAX_TAR_EXTENSION_BYTES {
        return Err(io::Error::other("an entry's name or attributes are past their limit"));
    }
    if kind == EntryType::GNULongName {
        return Ok(Some(until_nul(&bytes)));
    }
    let mut path = None;
    for attribute in PaxExtensions::new(&bytes) {
        let attribute = attribute?;
        let key = attribute.key_bytes();
        if key == b"path" && kind == EntryType::XHeader {
            path = Some(until_nul(attribute.value_bytes()));
        } else if key == b"path" || key == b"size" || key.starts_with(b"GNU.sparse") {
            return Err(io::Error::other("an entry's attributes change its contents"));
        }
    }
    Ok(path)
}

fn until_nul(bytes: &[u8]) -> Vec<u8> {
    bytes.iter().copied().take_while(|&byte| byte != 0).collect()
}
