//! Looks for corruption in replies, since newer servers swallow parser errors.

use super::swallowed_error;
use crate::model::record::{Outcome, Record, Text};
use crate::protocol::harmony;

const HARMONY_TOKENS: [&str; 8] = [
    "<|start|>",
    "<|channel|>",
    "<|message|>",
    "<|end|>",
    "<|return|>",
    "<|call|>",
    "<|constrain|>",
    "<|reserved_",
];
/// What is left of a Harmony header when its special tokens are dropped and no parser runs.
const STRIPPED_HEADERS: [&str; 3] = ["assistantfinal", "assistantcommentary", "assistantanalysis"];
/// What is left of the first header, whose role is in the prompt.
const STRIPPED_FIRST_HEADER: &str = "analysis";
/// TensorRT-LLM streams commentary as content, wrapped in this and `<|end|>`, on purpose.
const PREAMBLE: &str = "<|channel|>commentary<|message|>";
/// Headers, end tokens and the like are billed but give no text.
const MAX_UNSTREAMED_TOKENS: u64 = 16;
/// The tags, keys or header around a tool call are billed too.
const MAX_WRAPPING_TOKENS_PER_CALL: u64 = 32;
/// The first text of a reasoning model comes with the token after these, at the latest.
const MAX_FIRST_HEADER_TOKENS: u64 = 3;
/// The finish reasons that say that the model ended its reply by itself.
const OWN_ENDINGS: [&str; 4] = ["stop", "tool_calls", "eos", "eos_token"];
/// The shortest run of token 0 that is a sign of corruption.
const TOKEN_ZERO_RUN: &str = "!!!!!!!!";
const MIN_TRAILING_TOKEN_ZEROS: usize = 32;
/// A line of `!` in code is no wider.
const MAX_BANNER_WIDTH: usize = 132;
/// Token 0 of Llama 2 and Mistral, and of Gemma.
const NAMED_TOKEN_ZEROS: [&str; 2] = ["<unk>", "<pad>"];
/// In bytes and in tokens. A healthy answer may start with a few line breaks.
const MIN_WHITESPACE_RUN: usize = 16;
const EXCERPT_LEAD_BYTES: usize = 40;

/// Why a reply looks wrong. A record stores the names, since a later version may have more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SuspectKind {
    /// Its token ids break Harmony's grammar, and the server reported no error.
    HarmonySwallowed,
    /// Harmony's special tokens are in the text.
    LeakedTokens,
    /// Harmony's headers are in the text, without their special tokens.
    LeakedStripped,
    /// A long run of token 0, or of whitespace in place of an answer.
    Degenerate,
    /// The model reasoned and ended its turn, and no answer came.
    LostAnswer,
    /// More tokens were billed than the text can hold.
    SilentDrop,
    Empty,
    /// A call names no tool of the request.
    UnknownTool,
    BadToolJson,
    /// A call's arguments are JSON, and do not fit the tool's schema.
    BadToolArguments,
    MissingToolCall,
    /// A call that the request had ruled out.
    ExtraToolCall,
    /// The answer was to be JSON, and is not.
    BadJson,
    SchemaMismatch,
    /// An input has no vector or score, or several.
    WrongCount,
    WrongDimensions,
    /// A vector or a score is NaN or infinite.
    NotFinite,
    ZeroVector,
    /// Different inputs got the very same vector.
    DuplicateVector,
    /// Different documents all got the same score.
    EqualScores,
}

impl SuspectKind {
    /// In the order in which a record lists them.
    const ALL: [Self; 20] = [
        Self::HarmonySwallowed,
        Self::LeakedTokens,
        Self::LeakedStripped,
        Self::Degenerate,
        Self::LostAnswer,
        Self::SilentDrop,
        Self::Empty,
        Self::UnknownTool,
        Self::BadToolJson,
        Self::BadToolArguments,
        Self::MissingToolCall,
        Self::ExtraToolCall,
        Self::BadJson,
        Self::SchemaMismatch,
        Self::WrongCount,
        Self::WrongDimensions,
        Self::NotFinite,
        Self::ZeroVector,
        Self::DuplicateVector,
        Self::EqualScores,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::HarmonySwallowed => "harmony_swallowed",
            Self::LostAnswer => "lost_answer",
            Self::LeakedTokens => "leaked_tokens",
            Self::LeakedStripped => "leaked_stripped",
            Self::Degenerate => "degenerate",
            Self::SilentDrop => "silent_drop",
            Self::Empty => "empty",
            Self::UnknownTool => "unknown_tool",
            Self::BadToolJson => "bad_tool_json",
            Self::BadToolArguments => "bad_tool_arguments",
            Self::MissingToolCall => "missing_tool_call",
            Self::ExtraToolCall => "extra_tool_call",
            Self::BadJson => "bad_json",
            Self::SchemaMismatch => "schema_mismatch",
            Self::WrongCount => "wrong_count",
            Self::WrongDimensions => "wrong_dimensions",
            Self::NotFinite => "not_finite",
            Self::ZeroVector => "zero_vector",
            Self::DuplicateVector => "duplicate_vector",
            Self::EqualScores => "equal_scores",
        }
    }

    /// Whether it is found by holding a reply against its tools or its schema.
    pub fn is_of_structure(self) -> bool {
        matches!(
            self,
            Self::UnknownTool
                | Self::BadToolJson
                | Self::BadToolArguments
                | Self::MissingToolCall
                | Self::ExtraToolCall
                | Self::BadJson
                | Self::SchemaMismatch
        )
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.name() == name)
    }
}

/// What is known of a reply besides its record and its text.
#[derive(Default)]
pub(crate) struct Evidence<'a> {
    /// Markers can leak, and an answer be lost, only where the server parses replies.
    pub parses_replies: bool,
    /// Whether the request had stop strings or stop tokens, which can end a reply anywhere.
    pub has_own_stops: bool,
    /// Whether the token limit may have ended it.
    pub may_be_cut: bool,
    /// Empty unless they were checked against Harmony's grammar.
    pub harmony_ids: &'a [u32],
    pub has_unknown_channel: bool,
    pub has_header_in_body: bool,
    /// What is wrong with its tool calls or its JSON.
    pub structure_faults: &'a [SuspectKind],
}

impl Evidence<'_> {
    fn may_be_ended_early(&self) -> bool {
        self.has_own_stops || self.may_be_cut
    }
}

/// The names of the suspect kinds that apply. A failed reply is judged only by the text and ids that it has,
/// and one that was cut off only if its ids show an error.
pub(crate) fn suspects(record: &Record, text: &Text, evidence: &Evidence<'_>) -> Vec<String> {
    let has_swallowed_error = swallowed_error(record).is_some();
    if record.outcome == Outcome::CutOff && !has_swallowed_error {
        return Vec::new();
    }
    let is_ok = record.outcome == Outcome::Ok;
    let parses_replies = evidence.parses_replies;
    let answer = without_preambles(&text.answer);
    let parts = [answer.as_str(), text.reasoning.as_str()];
    // A reply may quote a marker that its prompt asked about.
    let is_leaked =
        |marker: &str| parts.iter().any(|part| part.contains(marker)) && !text.prompt.contains(marker);
    let starts_with_header = answer.strip_prefix(STRIPPED_FIRST_HEADER).is_some_and(starts_like_a_sentence);
    let is_lost_answer = is_ok && has_lost_answer(record, text, evidence);
    let has_dropped_message = evidence.has_unknown_channel && !is_lost_answer;
    let is_silent_drop =
        is_ok && parses_replies && (has_dropped_message || has_unstreamed_tokens(record, text));
    // A raw completion of random tokens may well be whitespace.
    let is_blank = parses_replies && !text.answer.is_empty() && text.answer.trim_ascii().is_empty();
    let is_whitespace_run = is_blank
        && text.answer.len() >= MIN_WHITESPACE_RUN
        && record.streamed_tokens() >= Some(MIN_WHITESPACE_RUN as u64);
    let ended_blank = is_blank && !is_whitespace_run && !is_lost_answer && !evidence.may_be_ended_early();
    let applies = |kind: &SuspectKind| match kind {
        SuspectKind::HarmonySwallowed => has_swallowed_error,
        SuspectKind::LeakedTokens => {
            let has_merged_messages = evidence.has_header_in_body && !text.prompt.contains(harmony::CHANNEL);
            parses_replies && (has_merged_messages || HARMONY_TOKENS.into_iter().any(is_leaked))
        }
        SuspectKind::LeakedStripped => {
            parses_replies && (starts_with_header || STRIPPED_HEADERS.into_iter().any(is_leaked))
        }
        SuspectKind::Degenerate => {
            // Ollama ends a stream once a token has come 31 times in a row.
            let broke_off_in_run = !is_ok && parts.iter().any(|part| part.ends_with(TOKEN_ZERO_RUN));
            broke_off_in_run
                || parts.into_iter().any(is_degenerate)
                || parts.into_iter().any(|part| has_named_token_zero_run(part, &text.prompt))
                || has_token_zero_run(evidence.harmony_ids)
                || is_whitespace_run
        }
        SuspectKind::LostAnswer => is_lost_answer,
        SuspectKind::SilentDrop => is_silent_drop,
        SuspectKind::Empty => is_ok && !is_silent_drop && (ended_blank || is_empty(record, evidence)),
        of_structure => evidence.structure_faults.contains(of_structure),
    };
    SuspectKind::ALL.into_iter().filter(applies).map(|kind| kind.name().to_owned()).collect()
}

fn has_lost_answer(record: &Record, text: &Text, evidence: &Evidence<'_>) -> bool {
    evidence.parses_replies
        && text.answer.trim().is_empty()
        && reasoned_and_stopped(record)
        && (!evidence.may_be_ended_early() || harmony::ends_turn(evidence.harmony_ids))
}

/// How a lost answer looks in a record, whether or not the build that wrote it called it suspect.
pub(crate) fn stopped_before_answer(record: &Record) -> bool {
    record.answer_chunks() == 0 && reasoned_and_stopped(record) && !record.may_be_cut()
}

/// Whether it has reasoning, and a finish reason that tells of no limit or filter.
fn reasoned_and_stopped(record: &Record) -> bool {
    let has_reasoning = record.streamed_reasoning() || record.hidden_reasoning_tokens() > 0;
    has_reasoning && record.finish_reason.as_deref().is_some_and(|reason| OWN_ENDINGS.contains(&reason))
}

fn is_empty(record: &Record, evidence: &Evidence<'_>) -> bool {
    let is_within_first_header = match &record.harmony_check {
        Some(check) => check.error.is_none(),
        None => record.output_tokens.is_some_and(|tokens| (1..=MAX_FIRST_HEADER_TOKENS).contains(&tokens)),
    };
    let was_cut_before_text = evidence.parses_replies && evidence.may_be_cut && is_within_first_header;
    record.chunk_bytes.is_empty() && record.hidden_reasoning_tokens() == 0 && !was_cut_before_text
}

/// Healthy text has longer tokens for a row of `!`.
fn has_token_zero_run(ids: &[u32]) -> bool {
    ids.split(|&id| id != 0).any(|run| run.len() >= TOKEN_ZERO_RUN.len())
}

/// A text about padding may show a few, and a reply may repeat its prompt's.
fn has_named_token_zero_run(text: &str, prompt: &str) -> bool {
    NAMED_TOKEN_ZEROS.into_iter().filter(|token| text.contains(token)).any(|token| {
        let short_run = token.repeat(TOKEN_ZERO_RUN.len());
        let has_nothing_else = text.starts_with(&short_run) && text.trim_start_matches(token).is_empty();
        let has_long_run = text.contains(&token.repeat(MIN_TRAILING_TOKEN_ZEROS));
        (has_nothing_else || has_long_run) && !prompt.contains(&short_run)
    })
}

/// The text from just before its first sign of corruption, if it has one.
pub(crate) fn excerpt_from_corruption(text: &str) -> Option<&str> {
    if text.starts_with(STRIPPED_FIRST_HEADER) {
        return Some(text);
    }
    let signs = HARMONY_TOKENS.into_iter().chain(STRIPPED_HEADERS).chain([TOKEN_ZERO_RUN]);
    let named_runs = NAMED_TOKEN_ZEROS.map(|token| token.repeat(TOKEN_ZERO_RUN.len()));
    let named_runs_at = named_runs.iter().filter_map(|run| text.find(run));
    let first = signs.filter_map(|sign| text.find(sign)).chain(named_runs_at).min()?;
    Some(&text[text.floor_char_boundary(first.saturating_sub(EXCERPT_LEAD_BYTES))..])
}

/// True for `The user`, and false for `Result = 1`, the rest of an identifier such as `analysisResult`.
fn starts_like_a_sentence(text: &str) -> bool {
    let after_word = text.trim_start_matches(|letter: char| letter.is_alphabetic() || letter == '\'');
    let starts_with_word = after_word.len() < text.len();
    let continues_as_prose = after_word
        .trim_start_matches([',', ':'])
        .strip_prefix(' ')
        .is_some_and(|rest| !rest.starts_with(['=', '(', ':', '{']));
    starts_with_word && continues_as_prose
}

fn has_unstreamed_tokens(record: &Record, text: &Text) -> bool {
    let allowed =
        MAX_UNSTREAMED_TOKENS + MAX_WRAPPING_TOKENS_PER_CALL * u64::from(record.tool_calls.unwrap_or(0));
    let in_reasoning = if record.reasoning_is_summary {
        record.billed_reasoning_tokens()
    } else {
        max_tokens_in(&text.reasoning)
    };
    let by_text = max_tokens_in(&text.answer) + in_reasoning;
    let by_chunks = record.chunk_bytes.len() as u64;
    record.streamed_tokens().unwrap_or(0) > by_text.max(by_chunks) + allowed
}

/// Hosted models stream a summary of their reasoning, and bill all of it.
pub(crate) fn is_reasoning_summary(record: &Record, text: &Text) -> bool {
    let billed = record.billed_reasoning_tokens();
    let chunks = (record.chunk_kinds.len() - record.answer_chunks()) as u64;
    // The text is measured last, since that costs the most.
    !text.reasoning.is_empty()
        && billed > chunks + MAX_UNSTREAMED_TOKENS
        && billed > max_tokens_in(&text.reasoning) + MAX_UNSTREAMED_TOKENS
}

/// A generous bound: a token for every two Latin letters of a word, and for every other byte.
fn max_tokens_in(text: &str) -> u64 {
    let continues_word = |before: &u8, next: &u8| {
        next.is_ascii_alphabetic() && (before.is_ascii_alphabetic() || *before == b' ')
    };
    let tokens_in = |piece: &[u8]| match piece {
        // The space before a word is part of its first token.
        [b' ', word @ ..] if !word.is_empty() => word.len().div_ceil(2) as u64,
        _ => piece.len().div_ceil(2) as u64,
    };
    text.as_bytes().chunk_by(continues_word).map(tokens_in).sum()
}

fn without_preambles(answer: &str) -> String {
    let mut pieces = answer.split(PREAMBLE);
    let mut kept = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        kept += &piece.replacen("<|end|>", " ", 1);
    }
    kept
}

/// Token 0 is `!`, and it is what broken logits pick. Such a run seldom ends, unlike a banner in code.
fn is_degenerate(text: &str) -> bool {
    let trailing = text.len() - text.trim_end_matches('!').len();
    let has_nothing_else = trailing == text.len() && trailing >= TOKEN_ZERO_RUN.len();
    let mut runs = text.as_bytes().split(|&byte| byte != b'!');
    has_nothing_else || trailing >= MIN_TRAILING_TOKEN_ZEROS || runs.any(|run| run.len() > MAX_BANNER_WIDTH)
}

#[cfg(test)]
mod tests {
    use super::*;

    struct ReplyCase<'a> {
        prompt: &'a str,
        answer: &'a str,
        billed_tokens: u64,
        is_parsed: bool,
    }

    const CHAT: ReplyCase<'_> = ReplyCase { prompt: "", answer: "", billed_tokens: 5, is_parsed: true };
    const COMPLETION: ReplyCase<'_> = ReplyCase { is_parsed: false, ..CHAT };

    fn kinds(ReplyCase { prompt, answer, billed_tokens, is_parsed }: ReplyCase<'_>) -> Vec<String> {
        let chunk_bytes = if answer.is_empty() { vec![] } else { vec![answer.len() as u32] };
        let record = Record { output_tokens: Some(billed_tokens), chunk_bytes, ..Record::default() };
        suspects(
            &record,
            &Text { prompt: prompt.into(), answer: answer.into(), ..Text::default() },
            &Evidence { parses_replies: is_parsed, ..Evidence::default() },
        )
    }

    #[test]
    fn corrupt_replies_are_suspect() {
        for (answer, billed_tokens, expected) in [
            ("<|channel|>!!!", 4, "leaked_tokens"),
            ("analysisThe user asks.assistantfinalHi", 9, "leaked_stripped"),
            ("analysisWe need to", 9, "leaked_stripped"),
            (&"!".repeat(1000), 1000, "degenerate"),
            (&format!("Sure{}", "<unk>".repeat(40)), 41, "degenerate"),
            (&"<pad>".repeat(8), 8, "degenerate"),
            ("Hi", 200, "silent_drop"),
            (&" word".repeat(50), 256, "silent_drop"),
            ("", 200, "silent_drop"),
            ("", 1, "empty"),
        ] {
            assert_eq!(kinds(ReplyCase { answer, billed_tokens, ..CHAT }), [expected], "{answer}");
        }
        let answer = &format!("Sure{}", "!".repeat(40));
        assert_eq!(kinds(ReplyCase { answer, billed_tokens: 41, ..COMPLETION }), ["degenerate"]);
    }

    #[test]
    fn lookalikes_are_not() {
        let banner = format!("{0}\n! Fortran\n{0}\nend", "!".repeat(80));
        for case in [
            ReplyCase { answer: "Wow!!!", ..CHAT },
            ReplyCase { answer: &"-".repeat(80), ..CHAT },
            ReplyCase { answer: &format!("Padded: Hi{}", "<pad>".repeat(10)), ..CHAT },
            ReplyCase { prompt: &"<pad>".repeat(40), answer: &"<pad>".repeat(40), ..CHAT },
            ReplyCase { answer: &banner, ..CHAT },
            ReplyCase { answer: "analysis of the data shows", ..CHAT },
            ReplyCase { answer: "analysisResult = run()", ..CHAT },
            ReplyCase { answer: "<|channel|>commentary<|message|>Let me look.<|end|>Here it is.", ..CHAT },
            ReplyCase { answer: &"1 2 a🦀".repeat(20), billed_tokens: 160, ..CHAT },
            ReplyCase { prompt: "What does <|end|> do?", answer: "<|end|> closes a message.", ..CHAT },
            ReplyCase { answer: "<|channel|>final<|message|>Hi", ..COMPLETION },
        ] {
            let answer = case.answer;
            assert_eq!(kinds(case), [""; 0], "{answer}");
        }
    }
}
