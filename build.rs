//! Stamps the binary with a hash of its source, and with its commit where that is known.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::path::Path;
use std::process::Command;

fn git(arguments: &[&str]) -> Option<String> {
    let output = Command::new("git").args(arguments).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

/// `cargo package` leaves the commit in this file, since the crate has no repository.
fn packaged_commit() -> Option<String> {
    let info = std::fs::read_to_string(".cargo_vcs_info.json").ok()?;
    Some(info.split_once("\"sha1\"")?.1.split('"').nth(1)?.to_owned())
}

fn checked_out_commit() -> Option<String> {
    // Without this check, a copy inside another repository would take that one's commit.
    if !Path::new(".git").exists() {
        return None;
    }
    println!("cargo::rerun-if-changed={}", git(&["rev-parse", "--git-path", "logs/HEAD"])?);
    let edited = !git(&["status", "--porcelain", "--", "src", "Cargo.toml", "Cargo.lock"])?.is_empty();
    Some(git(&["rev-parse", "HEAD"])? + if edited { "-dirty" } else { "" })
}

fn hash_tree(path: &Path, hasher: &mut DefaultHasher) -> io::Result<()> {
    if !path.is_dir() {
        std::fs::read(path)?.hash(hasher);
        return Ok(());
    }
    let mut children =
        std::fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    children.sort();
    for child in children {
        // Editors leave hidden files and dangling links beside the source.
        if child.is_dir() || (child.is_file() && !is_hidden(&child)) {
            hash_tree(&child, hasher)?;
        }
    }
    Ok(())
}

fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=src");
    // A version and a commit do not tell builds apart: a checkout may be edited, and a copy has no commit.
    let mut source = DefaultHasher::new();
    hash_tree(Path::new("src"), &mut source)?;
    println!("cargo::rustc-env=BENCH_SERVING_SOURCE_HASH={:016x}", source.finish());
    if let Some(commit) = packaged_commit().or_else(checked_out_commit) {
        println!("cargo::rustc-env=BENCH_SERVING_GIT_SHA={commit}");
    }
    Ok(())
}
