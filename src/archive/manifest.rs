//! What an archive says that it holds, and what it does hold.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::limits::MAX_JSON_VALUES;
use super::{Container, FILES, MANIFEST, MAX_PARSE_ERROR_BYTES};
use crate::analysis::ANALYSIS_VERSION;
use crate::base::error::{Error, Result};
use crate::base::text::shortened;
use crate::base::{digest, json};
use crate::model::record::{FORMAT_VERSION, Tool};

const SOURCE_HASH: &str = env!("BENCH_SERVING_SOURCE_HASH");
const MAX_SHOWN_NAME_BYTES: usize = 100;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Manifest {
    pub format_version: u32,
    pub analysis_version: u32,
    /// The build that sealed it, which for a resumed run need not be the one that began it.
    pub tool: Option<Tool>,
    /// Tells apart two builds of one version and commit. Archives of the first release have none.
    pub source_hash: Option<String>,
    /// Each file's SHA-256.
    pub files: BTreeMap<String, String>,
}

impl Manifest {
    pub(super) fn of_this_build(files: BTreeMap<String, String>) -> Self {
        Self {
            format_version: FORMAT_VERSION,
            analysis_version: ANALYSIS_VERSION,
            tool: Some(Tool::this()),
            source_hash: Some(SOURCE_HASH.to_owned()),
            files,
        }
    }

    /// Only if this very build sealed an archive must its findings, wording and page be this build's too.
    pub fn is_of_this_build(&self) -> bool {
        self.analysis_version == ANALYSIS_VERSION
            && self.tool == Some(Tool::this())
            && self.source_hash.as_deref() == Some(SOURCE_HASH)
    }
}

/// A sealed run's files, checked against its manifest.
pub(crate) struct Contents {
    pub manifest: Manifest,
    pub bad_files: Vec<BadFile>,
}

/// A file that is not as the manifest says.
pub(crate) struct BadFile {
    pub name: String,
    /// The rest of a sentence that starts with the name.
    pub problem: &'static str,
}

impl Contents {
    /// Hashes every file.
    pub fn of(container: &Container) -> Result<Self> {
        let manifest: Manifest = read_versioned(container, MANIFEST)?;
        let hashes = hash_files(container)?;
        let names: BTreeSet<&str> =
            hashes.keys().chain(manifest.files.keys()).map(String::as_str).chain(FILES).collect();
        let mut bad_files = Vec::new();
        for name in names {
            let problem = match (manifest.files.get(name), hashes.get(name)) {
                (_, None) => "is missing",
                (None, Some(_)) => "is not in the manifest",
                (Some(_), Some(_)) if !FILES.contains(&name) => "is no file of this format",
                (Some(listed), Some(hash)) if listed.eq_ignore_ascii_case(hash) => continue,
                (Some(_), Some(_)) => "does not have the manifest's SHA-256",
            };
            bad_files.push(BadFile { name: shortened(name, MAX_SHOWN_NAME_BYTES), problem });
        }
        Ok(Self { manifest, bad_files })
    }
}

/// The SHA-256 of each file but the manifest.
fn hash_files(container: &Container) -> Result<BTreeMap<String, String>> {
    let mut hashes = BTreeMap::new();
    container.each_file(&FILES, &mut |name, file| {
        let earlier = hashes.insert(name.to_owned(), digest::of_reader(file)?);
        // Unpacking would keep the second of two files with one name, and a streaming reader sees the first.
        if earlier.is_some() {
            return Err(io::Error::other(format!("it holds {name} twice")));
        }
        Ok(())
    })?;
    hashes.remove(MANIFEST);
    Ok(hashes)
}

/// Reads a JSON file. Its `format_version` is read first, so that a later format is not taken for damage.
pub(super) fn read_versioned<T: DeserializeOwned>(container: &Container, name: &str) -> Result<T> {
    #[derive(Deserialize)]
    struct Versioned {
        format_version: u32,
    }

    let bytes = container.read(name)?;
    if json::weight(&bytes) > MAX_JSON_VALUES {
        return Err(container.damaged(format!("{name} has over {MAX_JSON_VALUES} values, the limit")));
    }
    let unparsable = |error: serde_json::Error| {
        container.damaged(format!("{name}: {}", shortened(&error.to_string(), MAX_PARSE_ERROR_BYTES)))
    };
    let Versioned { format_version } = serde_json::from_slice(&bytes).map_err(unparsable)?;
    if format_version > FORMAT_VERSION {
        return Err(Error::Input(format!(
            "{} has format {format_version}, and this version reads up to {FORMAT_VERSION}: upgrade bench-serving",
            container.path.display()
        )));
    }
    serde_json::from_slice(&bytes).map_err(unparsable)
}
