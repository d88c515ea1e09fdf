//! Finds the Pythons of this machine, and the files that each needs in the sandbox.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde::Deserialize;

use super::bubblewrap::on_path;

const SYSTEM_PYTHON: &str = "/usr/bin/python3";
/// Sees through a pyenv shim or a virtual environment. Before 3.9, the usual `list[int]` is an error.
const DESCRIBE: &str = "
import json, os, sys
assert sys.version_info >= (3, 9)
executable = os.path.realpath(getattr(sys, '_base_executable', sys.executable))
prefixes = {sys.base_prefix, os.path.realpath(sys.base_prefix)}
libraries = {os.path.join(prefix, name) for prefix in prefixes for name in ('lib', sys.platlibdir)}
print(json.dumps({
    'version': '%d.%d.%d' % sys.version_info[:3],
    'executable': executable,
    'libraries': sorted(filter(os.path.isdir, libraries)),
}))
";

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub(super) struct Python {
    pub version: String,
    pub executable: PathBuf,
    /// Not the whole prefix, which could be a home folder.
    pub libraries: Vec<PathBuf>,
}

impl Python {
    /// The one on PATH, then the system's.
    pub fn find_all() -> Result<Vec<Self>, String> {
        let commands = on_path("python3").into_iter().chain([PathBuf::from(SYSTEM_PYTHON)]);
        let mut found: Vec<Self> = commands.filter_map(|command| Self::describe(&command)).collect();
        found.dedup();
        if found.is_empty() {
            return Err(format!(
                "neither python3 on PATH nor {SYSTEM_PYTHON} is a working Python 3.9 or later. Install one, as \
                 with `apt install python3`"
            ));
        }
        Ok(found)
    }

    fn describe(command: &Path) -> Option<Self> {
        let output = Command::new(command).args(["-I", "-c", DESCRIBE]).stdin(Stdio::null()).output().ok()?;
        let printed = String::from_utf8_lossy(&output.stdout);
        serde_json::from_str(printed.lines().last()?).ok()
    }
}
