//! Typed flags, a profile and a stored run become one checked `RunSpec`. Nothing below this layer sees them.
//!
//! `options` declares the flags, `model::flag_policy` says what each one means, `layering` gathers them from
//! their sources, and `resolve` checks them and fills in the defaults.

mod checks;
mod commands;
mod goal;
mod images;
mod json_files;
mod layering;
mod matrix;
mod mistakes;
pub(crate) mod notes;
mod options;
mod placeholders;
mod points;
mod pooling;
mod profile;
mod resolve;
mod secrets;
mod serve;
mod settings;
mod shard;
mod stored_flags;
#[cfg(test)]
mod tests;
pub(crate) mod values;
mod variables;
mod workload;

pub(crate) use self::commands::{adapt_command, adapt_to_matrix};
pub(crate) use self::layering::{parse, parse_as, parse_matrix};
pub(crate) use self::matrix::{MatrixSpec, resolve_matrix};
pub(crate) use self::mistakes::{describe_mistake, doubtful_lengths};
pub(crate) use self::options::RunOptions;
pub(crate) use self::resolve::resolve;
pub(crate) use self::serve::{at_concurrency, launched_concurrencies};
