//! Whether the server's count of a prompt has room for its tools, and why replies could not be checked.

use crate::model::record::{CountSource, Outcome, Record, StructureVerdict};

/// Fewer words than this could hide in the error of the estimate.
pub(in crate::analysis) const MIN_TOOL_WORDS: u64 = 20;
/// The pre-flight count, which stands for the chat template's, includes a short prompt.
const PREFLIGHT_PROMPT_TOKENS: u64 = 10;

#[derive(Debug, Default)]
pub(crate) struct ToolTokens {
    /// The `ok` requests whose tools were long enough to tell.
    pub requests: u64,
    pub uncounted: u64,
    pub first_unchecked: Option<String>,
    pub first_broken_before_cut: Option<String>,
}

impl ToolTokens {
    pub(super) fn add_problem(&mut self, record: &Record) {
        let Some(check) = &record.structured else { return };
        let first = match check.verdict {
            StructureVerdict::Unchecked => &mut self.first_unchecked,
            StructureVerdict::CutShort => &mut self.first_broken_before_cut,
            StructureVerdict::Valid | StructureVerdict::Invalid | StructureVerdict::NoCall => return,
        };
        if first.is_none() {
            first.clone_from(&check.problem);
        }
    }

    pub(super) fn add(&mut self, record: &Record, preflight_tokens: Option<u64>) {
        let (Some(tool_words), Some(counted)) = (record.tool_words, record.input_tokens) else { return };
        let is_servers_count =
            record.outcome == Outcome::Ok && record.counts_from == Some(CountSource::Usage);
        if !is_servers_count || tool_words < MIN_TOOL_WORDS {
            return;
        }
        let template = preflight_tokens.unwrap_or(0).saturating_sub(PREFLIGHT_PROMPT_TOKENS);
        // A word takes at least a token. Only half of the tools' are asked for, since templates leave some out.
        let least = template.saturating_add(record.prompt_words.unwrap_or(0)).saturating_add(tool_words / 2);
        self.requests += 1;
        self.uncounted += u64::from(counted < least);
    }
}
