//! What `compare` and `gate` show.

pub(crate) mod compare;
pub(crate) mod gate;
pub(crate) mod junit;
mod leads;
mod words;
