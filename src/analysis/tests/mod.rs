//! Situations with a known right answer, on made-up timestamps.

mod counters;
mod curves;
mod run;
mod slos;
mod soaks;
mod workloads;
