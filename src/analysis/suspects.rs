//! Looks for corruption in replies that ended normally, since newer servers swallow parser errors.

use crate::model::record::{Record, Text};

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
/// The shortest run of token 0 that is a sign of corruption.
const TOKEN_ZERO_RUN: &str = "!!!!!!!!";
const MIN_TRAILING_TOKEN_ZEROS: usize = 32;
/// A line of `!` in code is no wider.
const MAX_BANNER_WIDTH: usize = 132;
const EXCERPT_LEAD_BYTES: usize = 40;

/// Why a reply that ended normally looks wrong. A record stores the names, since a later version may have
/// more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum SuspectKind {
    /// Harmony's special tokens are in the text.
    LeakedTokens,
    /// Harmony's headers are in the text, without their special tokens.
    LeakedStripped,
    /// A long run of token 0.
    Degenerate,
    /// More tokens were billed than the text can hold.
    SilentDrop,
    Empty,
}

impl SuspectKind {
    /// In the order in which a record lists them.
    const ALL: [Self; 5] =
        [Self::LeakedTokens, Self::LeakedStripped, Self::Degenerate, Self::SilentDrop, Self::Empty];

    pub fn name(self) -> &'static str {
        match self {
            Self::LeakedTokens => "leaked_tokens",
            Self::LeakedStripped => "leaked_stripped",
            Self::Degenerate => "degenerate",
            Self::SilentDrop => "silent_drop",
            Self::Empty => "empty",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.name() == name)
    }
}

/// The names of the suspect kinds that apply to an `ok` request. Text can leak or be dropped only where
/// the server `parses_replies`.
pub(crate) fn suspects(record: &Record, text: &Text, parses_replies: bool) -> Vec<String> {
    let answer = without_preambles(&text.answer);
    let parts = [answer.as_str(), text.reasoning.as_str()];
    // A reply may quote a marker that its prompt asked about.
    let is_leaked =
        |marker: &str| parts.iter().any(|part| part.contains(marker)) && !text.prompt.contains(marker);
    let starts_with_header = answer.strip_prefix(STRIPPED_FIRST_HEADER).is_some_and(starts_like_a_sentence);
    let is_silent_drop = parses_replies && has_unstreamed_tokens(record, text);
    let is_empty = record.chunk_bytes.is_empty() && record.hidden_reasoning_tokens() == 0;
    let applies = |kind: &SuspectKind| match kind {
        SuspectKind::LeakedTokens => parses_replies && HARMONY_TOKENS.into_iter().any(is_leaked),
        SuspectKind::LeakedStripped => {
            parses_replies && (starts_with_header || STRIPPED_HEADERS.into_iter().any(is_leaked))
        }
        SuspectKind::Degenerate => parts.into_iter().any(is_degenerate),
        SuspectKind::SilentDrop => is_silent_drop,
        SuspectKind::Empty => is_empty && !is_silent_drop,
    };
    SuspectKind::ALL.into_iter().filter(applies).map(|kind| kind.name().to_owned()).collect()
}

/// The text from just before its first sign of corruption, if it has one.
pub(crate) fn excerpt_from_corruption(text: &str) -> Option<&str> {
    if text.starts_with(STRIPPED_FIRST_HEADER) {
        return Some(text);
    }
    let signs = HARMONY_TOKENS.into_iter().chain(STRIPPED_HEADERS).chain([TOKEN_ZERO_RUN]);
    let first = signs.filter_map(|sign| text.find(sign)).min()?;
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
    let by_text = max_tokens_in(&text.answer) + max_tokens_in(&text.reasoning);
    let by_chunks = record.chunk_bytes.len() as u64;
    record.streamed_tokens().unwrap_or(0) > by_text.max(by_chunks) + MAX_UNSTREAMED_TOKENS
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
            is_parsed,
        )
    }

    #[test]
    fn corrupt_replies_are_suspect() {
        for (answer, billed_tokens, expected) in [
            ("<|channel|>!!!", 4, "leaked_tokens"),
            ("analysisThe user asks.assistantfinalHi", 9, "leaked_stripped"),
            ("analysisWe need to", 9, "leaked_stripped"),
            (&"!".repeat(1000), 1000, "degenerate"),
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
