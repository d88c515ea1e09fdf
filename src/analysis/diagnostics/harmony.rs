//! The Harmony errors that a point's records show, and how many replies could have hidden one.

use std::collections::BTreeMap;

use super::kinds::{KindCounts, Occurrences, failure_kind, is_suspect_of, swallowed_error};
use crate::analysis::suspects::{SuspectKind, stopped_before_answer};
use crate::base::text::shortened;
use crate::model::record::{GrammarError, Outcome, Record};

/// The ids of `<|return|>`, `<|end|>`, `<|call|>` and `<|endoftext|>` in gpt-oss's vocabulary.
const END_TOKEN_IDS: [&str; 4] = ["200002", "200007", "200012", "199999"];
const MAX_MESSAGE_BYTES: usize = 160;
const MAX_CONTEXT_BYTES: usize = 400;
/// What a parser's error leaves in a reply that ends normally.
const SIGNS_OF_ERRORS: [SuspectKind; 4] = [
    SuspectKind::LeakedTokens,
    SuspectKind::LeakedStripped,
    SuspectKind::LostAnswer,
    SuspectKind::SilentDrop,
];

#[derive(Debug, Default)]
pub(in crate::analysis) struct HarmonyTally {
    /// Those that the server reported, and those that it swallowed.
    pub errors: KindCounts,
    /// The same errors by what they point to. An example is a phrase with its own quotation marks.
    pub causes: BTreeMap<HarmonyCause, Occurrences>,
    pub swallowed: u64,
    /// The replies whose token ids were checked, as far as they got.
    pub checked_replies: u64,
    /// The other replies that could hide an error.
    pub unchecked_replies: u64,
    /// The unchecked replies that lost or leaked text, or stopped before their answer.
    pub unexplained_replies: u64,
    /// Whether a reply's text had Harmony's markers, whatever the model is called.
    pub saw_markers: bool,
    /// The healthy replies that the token limit may have cut in a header.
    pub maybe_cut_in_header: u64,
}

impl HarmonyTally {
    pub fn add(&mut self, record: &Record) {
        if let Some(error) = swallowed_error(record) {
            self.swallowed += 1;
            self.add_error(&error.kind, HarmonyCause::of_swallowed(error, record), describe(error));
        } else if let Some(failure) = &record.failure
            && let Some(kind) = &failure.harmony
        {
            let cause = HarmonyCause::of_record(&failure.message, record);
            self.add_error(kind, cause, quoted(&failure.message));
        }
        if record.outcome == Outcome::Ok {
            self.add_reply(record);
        } else if record.harmony_check.is_some() {
            self.checked_replies += 1;
        } else if could_hide_error(record) {
            self.unchecked_replies += 1;
        }
    }

    fn add_error(&mut self, kind: &str, cause: HarmonyCause, example: String) {
        self.errors.add(kind, || None);
        self.causes.entry(cause).or_default().add(|| Some(example));
    }

    fn add_reply(&mut self, record: &Record) {
        if let Some(check) = &record.harmony_check {
            self.checked_replies += 1;
            self.maybe_cut_in_header += u64::from(check.cut_in_header);
            return;
        }
        self.unchecked_replies += 1;
        // Where the request has stop strings this is not suspect, but a parser's error looks the same.
        if stopped_before_answer(record)
            || SIGNS_OF_ERRORS.into_iter().any(|kind| is_suspect_of(record, kind))
        {
            self.unexplained_replies += 1;
        }
        self.saw_markers |= is_suspect_of(record, SuspectKind::LeakedTokens)
            || is_suspect_of(record, SuspectKind::LeakedStripped);
        // The header itself may come as one chunk of content.
        if record.may_be_cut() && record.suspects.is_empty() && record.answer_chunks() <= 1 {
            self.maybe_cut_in_header += 1;
        }
    }
}

/// For a request that failed or was cut off: whether the model had begun, and no Harmony error is known.
fn could_hide_error(record: &Record) -> bool {
    let Some(failure) = &record.failure else { return record.first_event_us.is_some() };
    let is_refusal =
        [failure_kind::RATE_LIMITED, failure_kind::CONTEXT_OVERFLOW].contains(&failure.kind.as_str());
    let was_refused_at_once = is_refusal && record.chunk_bytes.is_empty();
    record.first_event_us.is_some() && failure.harmony.is_none() && !was_refused_at_once
}

pub(in crate::analysis) fn quoted(message: &str) -> String {
    format!("\"{}\"", shortened(message.trim_end_matches('.'), MAX_MESSAGE_BYTES))
}

/// `"Unknown role: robot" at token 17, in "<|start|>robot<|channel|>final<|message|>"`.
pub(in crate::analysis) fn describe(error: &GrammarError) -> String {
    let place = format!("{} at token {}", quoted(&error.message), error.position);
    match &error.context {
        Some(context) => format!("{place}, in \"{}\"", shortened(context, MAX_CONTEXT_BYTES)),
        None => place,
    }
}

/// What an error of the Harmony parser points to. Of two that are equally frequent, the later is reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::analysis) enum HarmonyCause {
    /// By the token limit or by the model: the error's text does not tell.
    CutInHeader,
    Other,
    PastEndOfTurn,
    /// Token 0 is `!`, and it is what broken logits pick.
    TokenZero,
}

impl HarmonyCause {
    pub fn of(message: &str) -> Self {
        let token = message.split_once("Unexpected token ").and_then(|(_, rest)| rest.split(' ').next());
        // llama-server quotes the text from where its parser stopped.
        let unparsed = message.split_once(" at pos ").and_then(|(_, rest)| rest.split_once(": "));
        let stops_at_token_zero = unparsed.is_some_and(|(_, text)| text.starts_with('!'));
        if token == Some("0") || message.contains("!!!") || stops_at_token_zero {
            Self::TokenZero
        } else if token.is_some_and(|token| END_TOKEN_IDS.contains(&token)) {
            Self::PastEndOfTurn
        } else if message.contains("Unexpected EOS") {
            Self::CutInHeader
        } else {
            Self::Other
        }
    }

    fn of_record(message: &str, record: &Record) -> Self {
        if is_suspect_of(record, SuspectKind::Degenerate) { Self::TokenZero } else { Self::of(message) }
    }

    fn of_swallowed(error: &GrammarError, record: &Record) -> Self {
        match Self::of_record(&error.message, record) {
            _ if error.token == 0 => Self::TokenZero,
            // The check of the ids gives no error for a reply that the limit cut.
            Self::CutInHeader => Self::Other,
            cause => cause,
        }
    }
}
