//! Which prompts and replies the archive keeps, and how much of each.

use std::collections::HashMap;

use crate::analysis::{suspects, swallowed_error};
use crate::base::text::shortened;
use crate::client::Secrets;
use crate::model::plan::SaveText;
use crate::model::record::{Outcome, Phase, Record, Text};

/// For each point.
const ORDINARY_SAMPLES: u32 = 3;
const SAMPLES_PER_PROBLEM: u32 = 5;
pub(super) const SAMPLE_BYTES: usize = 2000;
/// About half a million tokens. Three such texts fit in an archive's line even if every byte is escaped.
const WHOLE_TEXT_BYTES: usize = 2 << 20;

pub(super) struct TextSampler {
    save_text: SaveText,
    secrets: Secrets,
    /// By point and by kind of problem.
    taken: HashMap<(String, Option<String>), u32>,
}

impl TextSampler {
    pub fn new(save_text: SaveText, secrets: Secrets) -> Self {
        Self { save_text, secrets, taken: HashMap::new() }
    }

    pub fn sample(&mut self, record: &Record, text: &Text) -> Option<Text> {
        let max_bytes = match self.save_text {
            SaveText::None => return None,
            SaveText::All => WHOLE_TEXT_BYTES,
            SaveText::Samples => {
                self.reserve_sample(record)?;
                SAMPLE_BYTES
            }
        };
        let keep = |text: &str| shortened(&self.secrets.redact(text), max_bytes);
        let keep_reply = |part: &str| {
            // A long reply may go wrong only late, and the sample must show where.
            if !record.suspects.is_empty()
                && let Some(rest) = suspects::excerpt_from_corruption(part)
                && part.len() - rest.len() > max_bytes / 2
            {
                return format!("…{}", keep(rest));
            }
            keep(part)
        };
        Some(Text {
            prompt: keep(&text.prompt),
            reasoning: keep_reply(&text.reasoning),
            answer: keep_reply(&text.answer),
        })
    }

    /// `None` if this record is not to be a sample.
    fn reserve_sample(&mut self, record: &Record) -> Option<()> {
        let problem = problem(record);
        if record.phase == Phase::Warmup || (record.outcome == Outcome::CutOff && problem.is_none()) {
            return None;
        }
        let max_samples = if problem.is_some() { SAMPLES_PER_PROBLEM } else { ORDINARY_SAMPLES };
        let taken = self.taken.entry((record.point.clone(), problem.map(str::to_owned))).or_default();
        if *taken == max_samples {
            return None;
        }
        *taken += 1;
        Some(())
    }
}

fn problem(record: &Record) -> Option<&str> {
    if let Some(failure) = &record.failure {
        return Some(failure.harmony.as_ref().unwrap_or(&failure.kind));
    }
    if let Some(error) = swallowed_error(record) {
        return Some(&error.kind);
    }
    if let Some(suspect) = record.suspects.first() {
        return Some(suspect);
    }
    if record.structured.as_ref().is_some_and(|check| check.problem.is_some()) {
        return Some("structure");
    }
    if record.unreadable {
        return Some("unreadable_answer");
    }
    (record.score == Some(0.0)).then_some("wrong_answer")
}
