//! Where a run was made: the machine, its GPUs, the checkout and the CI job.

use serde::{Deserialize, Serialize};

/// The client's machine.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Host {
    pub name: Option<String>,
    pub os: String,
    pub kernel: Option<String>,
    pub arch: String,
    pub cpu: Option<String>,
    /// The cores that this process may use.
    pub cores: Option<usize>,
    pub memory_bytes: Option<u64>,
    #[serde(default)]
    pub gpus: Vec<Gpu>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Gpu {
    pub name: String,
    pub driver: Option<String>,
    pub memory_bytes: Option<u64>,
    pub power_limit_w: Option<f64>,
}

impl Gpu {
    /// `2 x NVIDIA H100, NVIDIA L4`.
    pub fn names(gpus: &[Self]) -> Option<String> {
        let mut names: Vec<&str> = gpus.iter().map(|gpu| gpu.name.as_str()).collect();
        names.sort_unstable();
        let counted = |same: &[&str]| match same {
            [one] => (*one).to_owned(),
            _ => format!("{} x {}", same.len(), same[0]),
        };
        if names.is_empty() {
            return None;
        }
        Some(names.chunk_by(|a, b| a == b).map(counted).collect::<Vec<_>>().join(", "))
    }
}

/// The git repository that the working folder lies in.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Checkout {
    pub commit: String,
    pub branch: Option<String>,
    /// Whether tracked files had uncommitted changes.
    pub dirty: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct CiJob {
    pub system: String,
    pub id: String,
    pub name: Option<String>,
    pub url: Option<String>,
}
