//! How many of the replies that had tools or a schema to satisfy did so.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::stats::ratio;
use crate::base::json::is_default;
use crate::model::record::{Record, StructureVerdict};

/// Enough to tell whether validity depends on the load.
const MAX_PAIRED_PROMPTS: usize = 20_000;

/// Of the `ok` replies to requests with tools or a schema.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Structured {
    /// Those that called a tool, had to, or were to be JSON; and that no limit cut.
    pub checked: u64,
    pub valid: u64,
    /// Those that a limit ended. They are not in `checked`.
    pub cut_short: u64,
    /// valid / checked.
    pub valid_share: Option<f64>,
    /// Those of `cut_short` that no ending could have made valid. They are suspect.
    #[serde(default, skip_serializing_if = "is_default")]
    pub broken_before_cut: u64,
    /// Those that answered in text, as they were free to.
    #[serde(default, skip_serializing_if = "is_default")]
    pub no_call: u64,
    /// Those whose schema could not be used, and that had no other fault.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unchecked: u64,
}

impl Structured {
    pub(super) fn count(counts: &mut Option<Self>, record: &Record) {
        let Some(check) = &record.structured else { return };
        let counts = counts.get_or_insert_default();
        match check.verdict {
            StructureVerdict::Valid => {
                counts.checked += 1;
                counts.valid += 1;
            }
            StructureVerdict::Invalid => counts.checked += 1,
            StructureVerdict::CutShort => {
                counts.cut_short += 1;
                counts.broken_before_cut += u64::from(check.problem.is_some());
            }
            StructureVerdict::NoCall => counts.no_call += 1,
            StructureVerdict::Unchecked => counts.unchecked += 1,
        }
        counts.valid_share = ratio(counts.valid as f64, counts.checked as f64);
    }

    /// Those that are suspect for it.
    pub(crate) fn broken(self) -> u64 {
        self.checked.saturating_sub(self.valid).saturating_add(self.broken_before_cut)
    }

    /// As verdicts take it: a corrupt reply must not vanish by running on to its limit, and a few replies cannot
    /// stand for a majority that was cut.
    pub(crate) fn judged_share(self) -> Option<f64> {
        let unknown = self.cut_short.saturating_sub(self.broken_before_cut);
        if unknown > self.checked.saturating_add(self.broken_before_cut) {
            return None;
        }
        ratio(self.valid as f64, self.checked as f64 + self.broken_before_cut as f64)
    }
}

/// The replies that were sound and those that were broken, whether or not a limit then cut them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct ValidityCounts {
    pub valid: u64,
    pub broken: u64,
    /// Those that were sound as far as they got. They are not in the total.
    pub cut: u64,
}

/// By the prompt's hash, so that two loads can be compared on the prompts that both had.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ValidityByPrompt(HashMap<String, ValidityCounts>);

impl ValidityCounts {
    pub fn total(self) -> u64 {
        self.valid + self.broken
    }

    fn plus(self, other: Self) -> Self {
        Self {
            valid: self.valid + other.valid,
            broken: self.broken + other.broken,
            cut: self.cut + other.cut,
        }
    }
}

impl ValidityByPrompt {
    pub(super) fn add(&mut self, record: &Record) {
        let Some(check) = &record.structured else { return };
        let mut one = ValidityCounts::default();
        match check.verdict {
            StructureVerdict::Valid => one.valid = 1,
            StructureVerdict::Invalid => one.broken = 1,
            StructureVerdict::CutShort if check.problem.is_some() => one.broken = 1,
            StructureVerdict::CutShort => one.cut = 1,
            StructureVerdict::NoCall | StructureVerdict::Unchecked => return,
        }
        if self.0.len() < MAX_PAIRED_PROMPTS || self.0.contains_key(&record.prompt_hash) {
            let counts = self.0.entry(record.prompt_hash.clone()).or_default();
            *counts = counts.plus(one);
        }
    }

    /// The counts of `others` together and its own, on the prompts that they have in common.
    pub(super) fn paired_with(&self, others: &[&Self]) -> [ValidityCounts; 2] {
        let mut paired = [ValidityCounts::default(); 2];
        for (hash, &own) in &self.0 {
            let theirs =
                others.iter().filter_map(|other| other.0.get(hash).copied()).reduce(ValidityCounts::plus);
            if let Some(theirs) = theirs {
                paired = [paired[0].plus(theirs), paired[1].plus(own)];
            }
        }
        paired
    }

    /// Likewise on all their prompts.
    pub(super) fn whole(&self, others: &[&Self]) -> [ValidityCounts; 2] {
        let sum = |all: &[&Self]| {
            all.iter()
                .flat_map(|one| one.0.values().copied())
                .fold(ValidityCounts::default(), ValidityCounts::plus)
        };
        [sum(others), sum(&[self])]
    }
}
