//! What `compare` and `gate` show. Text is left unescaped here, for each format to escape.

mod blocks;
pub(crate) mod compare;
mod conclusion;
mod crossovers;
mod export;
pub(crate) mod gate;
pub(crate) mod junit;
pub(crate) mod presentation;
pub(crate) mod ranking;
pub(super) mod wording;
