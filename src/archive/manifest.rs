//! What an archive says that it holds, and what it does hold.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Container, FILES, MANIFEST, limits};
use crate::analysis::ANALYSIS_VERSION;
use crate::base::error::{Error, Result};
use crate::base::text::shortened;
use crate::base::{digest, json};
use crate::model::record::{FORMAT_VERSION, Tool};

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Manifest {
    pub format_version: u32,
    pub analysis_version: u32,
    /// The build that sealed it, which for a resumed run need not be the one that began it.
    pub tool: Option<Tool>,
    /// Of that build's source. Absent in the archives of the first release.
    pub source_hash: Option<String>,
    /// Each file's SHA-256.
    pub files: BTreeMap<String, String>,
}

const SOURCE_HASH: &str = env!("BENCH_SERVING_SOURCE_HASH");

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

    /// Only then must its findings, its wording and its page be what this build makes of the records.
    pub fn is_of_this_build(&self) -> bool {
        self.analysis_version == ANALYSIS_VERSION
            && self.tool == Some(Tool::this())
            && self.source_hash.as_deref() == Some(SOURCE_HASH)
    }
}

pub(crate) struct Contents {
    pub manifest: Manifest,
    /// Each file that is not as the manifest says, and what is wrong with it.
    pub faults: Vec<(String, &'static str)>,
}

impl Contents {
    /// Hashes every file.
    pub fn of(container: &Container) -> Result<Self> {
        let manifest: Manifest = read_versioned(container, MANIFEST)?;
        let mut found = BTreeMap::new();
        container.each_file(&FILES, &mut |name, file| match found
            .insert(name.to_owned(), digest::of_reader(file)?)
        {
            // Unpacking would keep the second, and a reader who streams sees the first.
            Some(_) => Err(io::Error::other(format!("it holds {name} twice"))),
            None => Ok(()),
        })?;
        found.remove(MANIFEST);

        let names: BTreeSet<&str> =
            found.keys().chain(manifest.files.keys()).map(String::as_str).chain(FILES).collect();
        let fault = |name: &str| match (manifest.files.get(name), found.get(name)) {
            (_, None) => Some("is missing"),
            (None, _) => Some("is not in the manifest"),
            _ if !FILES.contains(&name) => Some("is no file of this format"),
            (Some(listed), Some(hash)) if !listed.eq_ignore_ascii_case(hash) => {
                Some("does not have the manifest's SHA-256")
            }
            _ => None,
        };
        let faults =
            names.into_iter().filter_map(|name| Some((shortened(name, 100), fault(name)?))).collect();
        Ok(Self { manifest, faults })
    }
}

/// A later format is told from damage before anything else of the file is parsed.
pub(super) fn read_versioned<T: DeserializeOwned>(container: &Container, name: &str) -> Result<T> {
    #[derive(Deserialize)]
    struct Versioned {
        format_version: u32,
    }
    let json = container.read(name)?;
    if json::weight(&json) > limits::JSON_VALUES {
        return Err(container.damaged(format!("{name} has over {} values, the limit", limits::JSON_VALUES)));
    }
    let unreadable = |error: serde_json::Error| {
        container.damaged(format!("{name}: {}", shortened(&error.to_string(), 300)))
    };
    let Versioned { format_version } = serde_json::from_slice(&json).map_err(unreadable)?;
    if format_version > FORMAT_VERSION {
        return Err(Error::Input(format!(
            "{} has format {format_version}, and this version reads up to {FORMAT_VERSION}: upgrade bench-serving",
            container.path.display()
        )));
    }
    serde_json::from_slice(&json).map_err(unreadable)
}
