//! Tests that have no one module of the analysis as their subject.

mod findings;
mod workloads;
