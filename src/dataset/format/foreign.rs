//! Refuses files that are given by mistake, and would otherwise be sent to the server line by line.

use super::first_line;
use crate::base::error::Result;
use crate::dataset::reader::TextReader;

const UNPACK: &str = "this is compressed with something other than gzip; unpack it first";
const EXPORT: &str = "this is an Arrow file or a database; export the prompts as Parquet, JSON Lines or CSV";

/// Where a tar header has its signature.
const TAR_MAGIC_OFFSET: usize = 257;

/// The bytes with which a kind of file starts, and what to tell the user.
const SIGNATURES: &[(&[u8], &str)] = &[
    (b"PK\x03\x04", "this is a zip archive or an Excel workbook; unpack it, or save the sheet as CSV UTF-8"),
    (b"\xd0\xcf\x11\xe0", "this is an old Excel or Word file; save it as CSV UTF-8 or as plain text"),
    (b"\x28\xb5\x2f\xfd", UNPACK),
    (b"\xfd7zXZ\0", UNPACK),
    (b"BZh91AY", UNPACK),
    (b"7z\xbc\xaf", UNPACK),
    (b"\x1f\x8b", "this was gzipped twice; unpack it once"),
    (b"ARROW1\0", EXPORT),
    (b"\xff\xff\xff\xff", EXPORT),
    (b"SQLite format 3\0", EXPORT),
    (b"%PDF-", "this is a PDF; save the prompts as plain text"),
    (b"{\\rtf", "this is rich text; save it as plain text"),
    (
        b"version https://git-lfs",
        "this is a Git LFS pointer, not the data; run `git lfs pull`, or download the file itself",
    ),
];

pub(super) fn refuse(reader: &TextReader) -> Result<()> {
    match problem(reader.pending(), reader.at_end()) {
        Some(problem) => Err(reader.error(problem)),
        None => Ok(()),
    }
}

pub(super) fn refuse_binary(reader: &TextReader) -> Result<()> {
    if is_binary(reader.pending()) { refuse(reader) } else { Ok(()) }
}

fn problem(head: &[u8], is_whole_file: bool) -> Option<&'static str> {
    if let Some((_, problem)) = SIGNATURES.iter().find(|(signature, _)| head.starts_with(signature)) {
        return Some(problem);
    }
    if head
        .get(TAR_MAGIC_OFFSET..)
        .is_some_and(|rest| rest.starts_with(b"ustar\0") || rest.starts_with(b"ustar  \0"))
    {
        return Some("this is a tar archive; unpack it first");
    }
    if is_binary(head) {
        return Some(
            "this is binary data, or UTF-16 without a byte-order mark; save the prompts as UTF-8 text",
        );
    }
    let Some(first) = first_line(head) else {
        return if is_whole_file { Some("the file is empty") } else { None };
    };
    let first = first.to_ascii_lowercase();
    if [&b"<!doctype html"[..], b"<html", b"<?xml"].iter().any(|tag| first.starts_with(tag)) {
        return Some(
            "this is an HTML or XML page, perhaps an error page that a download saved; \
             download the raw file (on Hugging Face, the address with /resolve/ in place of /blob/)",
        );
    }
    if first.strip_prefix(b"```").is_some_and(|language| language.iter().all(u8::is_ascii_alphanumeric)) {
        return Some(
            "this starts with a Markdown code fence; remove the lines with ``` around the data, or if each line is a prompt pass --dataset-format text",
        );
    }
    None
}

/// A heuristic: about a tenth of compressed or random bytes are control codes, and text has a stray few.
fn is_binary(head: &[u8]) -> bool {
    let controls = head.iter().filter(|byte| **byte < b' ' && !b"\t\n\x0c\x1b".contains(byte)).count();
    controls > 2 && controls * 25 > head.len()
}

#[cfg(test)]
mod tests {
    use crate::dataset::test_support::{ALL, assert_refused, select};

    #[test]
    fn other_kinds_of_file_are_named() {
        for (bytes, expected) in [
            (&b"PK\x03\x04"[..], "Excel"),
            (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
            (b"\n<!DOCTYPE html>\n<title>404</title>", "HTML"),
            (b"H\0e\0l\0l\0o\0", "binary data, or UTF-16"),
            (b"```json\n[]\n```", "code fence"),
        ] {
            assert_refused(select(bytes, &ALL), expected);
        }
    }
}
