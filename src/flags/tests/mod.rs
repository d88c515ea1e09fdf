//! Holds the table in `model::flag_policy` to the flags and to what they really do.

mod policy;
mod unlike;
