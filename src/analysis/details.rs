//! What the HTML report shows of a point beyond its summary: whole distributions, and sampled text.

use super::diagnostics::{describe, swallowed_error};
use super::stats::{percentile, sorted};
use super::suspects::SuspectKind;
use super::timing::Timing;
use crate::base::text::shortened;
use crate::model::record::{Failure, Outcome, Record, Text};

const MAX_EXAMPLES_PER_KIND: usize = 3;
const MAX_EXAMPLES: usize = 60;
const MAX_SUSPECT_KINDS: usize = 8;
const MAX_TEXT_BYTES: usize = 2000;
const MAX_NAME_BYTES: usize = 100;

#[derive(Clone, Debug, Default)]
pub(crate) struct Details {
    /// Each holds the percentiles 0 to 100, or nothing if the latency was not measured.
    pub ttft_ms: Vec<f64>,
    pub tpot_ms: Vec<f64>,
    pub e2e_ms: Vec<f64>,
    /// In the order of ending.
    pub examples: Vec<Example>,
}

/// One request, with its texts shortened.
#[derive(Clone, Debug)]
pub(crate) struct Example {
    /// The kind of failure or suspect; absent for an ordinary reply.
    pub kind: Option<String>,
    /// All that an `ok` reply is suspect of.
    pub suspects: Vec<String>,
    /// The error, if it failed or the server swallowed one.
    pub message: Option<String>,
    pub prompt_id: String,
    /// Absent if the archive kept none.
    pub text: Option<Text>,
}

impl Details {
    pub(super) fn add(&mut self, record: &Record) {
        let kind = failure_or_suspect_kind(record).map(|kind| shortened(&kind, MAX_NAME_BYTES));
        if kind.is_none() && !is_ordinary_example(record) {
            return;
        }
        let of_kind = self.examples.iter().filter(|example| example.kind == kind).count();
        if of_kind >= MAX_EXAMPLES_PER_KIND || self.examples.len() >= MAX_EXAMPLES {
            return;
        }
        let short = |text: &str| shortened(text, MAX_TEXT_BYTES);
        self.examples.push(Example {
            kind,
            suspects: suspect_kinds(record),
            message: error_message(record).map(|message| short(&message)),
            prompt_id: shortened(&record.prompt_id, MAX_NAME_BYTES),
            text: record.text.as_ref().map(|text| Text {
                prompt: short(&text.prompt),
                reasoning: short(&text.reasoning),
                answer: short(&text.answer),
            }),
        });
    }

    pub(super) fn with_distributions(self, timings: &[Timing]) -> Self {
        let percentiles = |latency: fn(&Timing) -> Option<f64>| {
            let values = sorted(timings.iter().filter_map(latency));
            (0..=100).filter_map(|percent| percentile(&values, percent.into())).collect()
        };
        Self {
            ttft_ms: percentiles(Timing::ttft_ms),
            tpot_ms: percentiles(Timing::tpot_ms),
            e2e_ms: percentiles(|timing| Some(timing.e2e_ms())),
            ..self
        }
    }
}

fn failure_or_suspect_kind(record: &Record) -> Option<String> {
    match &record.failure {
        Some(Failure { kind, harmony: Some(harmony_kind), .. }) => Some(format!("{kind}: {harmony_kind}")),
        Some(Failure { kind, harmony: None, .. }) => Some(kind.clone()),
        None => match swallowed_error(record) {
            Some(error) => Some(format!("{}: {}", SuspectKind::HarmonySwallowed.name(), error.kind)),
            None => record.suspects.first().cloned(),
        },
    }
}

fn suspect_kinds(record: &Record) -> Vec<String> {
    if record.outcome != Outcome::Ok {
        return Vec::new();
    }
    record.suspects.iter().take(MAX_SUSPECT_KINDS).map(|kind| shortened(kind, MAX_NAME_BYTES)).collect()
}

fn error_message(record: &Record) -> Option<String> {
    match &record.failure {
        Some(failure) => Some(failure.message.clone()),
        None => swallowed_error(record).map(describe),
    }
}

/// An `ok` reply whose text was kept, unless it was graded wrong.
fn is_ordinary_example(record: &Record) -> bool {
    record.outcome == Outcome::Ok && record.text.is_some() && record.score != Some(0.0)
}
