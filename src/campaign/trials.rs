//! How many trials a cell gets, and the rates that come of them.

use std::fmt;

use statrs::distribution::{Binomial, DiscreteCDF};

/// With this many trials a rate is held to its target as it is.
const FULL_TRIALS: u64 = 200;
/// With fewer, it misses only if a rate at the target would give such a count less often than this.
const QUICK_SIGNIFICANCE: f64 = 0.001;

/// `CAMPAIGN_TRIALS`, or else the few that `cargo test` has time for.
pub(super) fn count(quick: u64) -> u64 {
    std::env::var("CAMPAIGN_TRIALS").map_or(quick, |text| text.parse().expect("CAMPAIGN_TRIALS is a number"))
}

/// All of them, or else the few that `cargo test` has time for.
pub(super) fn cells<T>(all: Vec<T>) -> impl Iterator<Item = T> {
    let step = if std::env::var_os("CAMPAIGN_TRIALS").is_some() { 1 } else { 5 };
    all.into_iter().step_by(step)
}

/// How often something happened.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Rate {
    pub hits: u64,
    pub trials: u64,
}

impl Rate {
    pub fn add(&mut self, happened: bool) {
        self.hits += u64::from(happened);
        self.trials += 1;
    }

    pub fn add_all(&mut self, other: Self) {
        self.hits += other.hits;
        self.trials += other.trials;
    }

    pub fn is_at_most(self, target: f64) -> bool {
        if self.hits as f64 <= target * self.trials as f64 + 1e-9 {
            return true;
        }
        let by_chance = Binomial::new(target, self.trials).unwrap().sf(self.hits - 1);
        self.trials < FULL_TRIALS && by_chance >= QUICK_SIGNIFICANCE
    }

    pub fn is_at_least(self, target: f64) -> bool {
        Self { hits: self.trials - self.hits, ..self }.is_at_most(1.0 - target)
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:.1}%", 100.0 * self.hits as f64 / self.trials as f64)
    }
}

/// Starts a Markdown table whose first column is text, and whose others are numbers.
pub(super) fn print_heading(columns: &[&str]) {
    println!("\n| {} |\n|---|{}", columns.join(" | "), "--:|".repeat(columns.len() - 1));
}

pub(super) fn print_row(name: impl fmt::Display, rates: &[Rate]) {
    let cells: Vec<String> = rates.iter().map(Rate::to_string).collect();
    println!("| {name} | {} |", cells.join(" | "));
}
