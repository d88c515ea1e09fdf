//! Tests that have no one module of the analysis as their subject.

mod advice;
mod backoff;
mod delivery;
mod endings;
mod findings;
mod harmony;
mod prompts;
mod validity;
mod workloads;
