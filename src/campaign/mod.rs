//! Measures how often the verdicts are right. A queueing model on a virtual clock writes the records of whole
//! runs, which go through the product's own analysis.
//!
//! `cargo test` runs a few trials of each cell. `CAMPAIGN_TRIALS=200 cargo test --lib campaign -- --nocapture`
//! runs the whole, and prints the rates.

mod client;
mod gate;
mod lengths;
mod matrix;
mod nightly;
mod run;
mod search;
mod server;
mod shapes;
mod soak;
mod tests;
mod trials;
