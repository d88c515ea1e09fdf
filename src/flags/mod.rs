//! Typed flags, a profile and a stored run become one checked `RunSpec`. Nothing below this layer sees them.

mod commands;
mod earlier;
mod job;
mod options;
mod profile;
mod secrets;
mod settings;
mod shard;
pub(crate) mod values;
mod workload;

pub(crate) use self::earlier::StoredFlags;
pub(crate) use self::job::resolve;
pub(crate) use self::options::RunOptions;
pub(crate) use self::profile::{parse, parse_as, without_stray_values};
