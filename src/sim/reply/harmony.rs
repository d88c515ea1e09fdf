//! What gpt-oss generates: messages in the Harmony format, well-formed or not.

use rand::{Rng, RngExt};

use super::answer::PlannedCall;
use super::script::HarmonyError::{EosInHeader, HeaderLeftover, UnexpectedToken, UnknownRole};
use super::script::Script;
use super::{Answer, Outline, TextFlaw};
use crate::sim::vocabulary::{
    self, ANALYSIS, ASSISTANT, CALL, CHANNEL, COMMENTARY, CONSTRAIN_JSON, END, EXTRA_WORDS, FINAL, MESSAGE,
    RETURN, SPELLED_CHANNEL, START, TO_FUNCTIONS, Token, UNKNOWN_CHANNEL, UNKNOWN_ROLE, ZERO,
};

/// The tokens before a reply's first text. The prompt ends with `<|start|>assistant`, so they lack the role.
pub(super) const FIRST_HEADER_TOKENS: u32 = 3;
/// The lowest token limit at which every error of [`HarmonyCase`] shows.
pub(in crate::sim) const MIN_TOKENS_FOR_CASE: u32 = 16;
/// How many words come before token 0 takes over in the reasoning.
const WORDS_BEFORE_ZEROS: u32 = 3;

/// A way in which a gpt-oss reply goes wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[value(rename_all = "snake_case")]
pub(crate) enum HarmonyCase {
    ZeroFromStart,
    ZeroAfterEnd,
    ZeroOnce,
    BadRole,
    BadHeader,
    EosInHeader,
    NoHeader,
    // The Harmony library accepts the rest.
    BadChannel,
    ThirdMessage,
}

impl HarmonyCase {
    const ERRORS: [Self; 7] = [
        Self::ZeroFromStart,
        Self::ZeroAfterEnd,
        Self::ZeroOnce,
        Self::BadRole,
        Self::BadHeader,
        Self::EosInHeader,
        Self::NoHeader,
    ];

    /// One of `chosen` or, if that is empty, one of those that the Harmony library rejects.
    pub(super) fn draw(chosen: &[Self], rng: &mut impl Rng) -> Self {
        let cases = if chosen.is_empty() { &Self::ERRORS } else { chosen };
        cases[rng.random_range(0..cases.len())]
    }

    /// The reasoning and the answer are shortened, so that the limit does not end the reply before its fault.
    fn script_within_limit(self, outline: &Outline) -> Script {
        let framing = match self.script(outline.seed, 0, 0).len() {
            u32::MAX => 0,
            tokens => tokens,
        };
        let room = outline.limit.saturating_sub(framing).max(2);
        let reasoning = outline.reasoning_tokens.clamp(1, room.div_ceil(2));
        self.script(outline.seed, reasoning, outline.answer_tokens.min(room - reasoning))
    }

    fn script(self, seed: u64, reasoning: u32, answer: u32) -> Script {
        let empty = || Script::new(seed);
        let reasoned = || empty().tokens(header(ANALYSIS)).words(reasoning).tokens([END]);
        let next_message = || reasoned().tokens([START, ASSISTANT]);
        let up_to_answer = match self {
            Self::ZeroFromStart => return empty().goes_wrong(EosInHeader).endless_zeros(),
            Self::ZeroAfterEnd => return reasoned().goes_wrong(UnexpectedToken).endless_zeros(),
            Self::EosInHeader => {
                return next_message().tokens([CHANNEL]).goes_wrong(EosInHeader).tokens([RETURN]);
            }
            Self::ZeroOnce => {
                reasoned().goes_wrong(UnexpectedToken).tokens([ZERO, START, ASSISTANT]).tokens(header(FINAL))
            }
            Self::BadRole => reasoned()
                .tokens([START])
                .goes_wrong(UnknownRole)
                .tokens([UNKNOWN_ROLE])
                .tokens(header(FINAL)),
            Self::BadHeader => {
                let named = next_message().tokens([CHANNEL, FINAL]);
                named.goes_wrong(HeaderLeftover).tokens(EXTRA_WORDS).tokens([MESSAGE])
            }
            Self::NoHeader => empty().goes_wrong(EosInHeader),
            Self::BadChannel => next_message().tokens(header(UNKNOWN_CHANNEL)),
            Self::ThirdMessage => {
                let answered = next_message().tokens(header(FINAL)).words(answer);
                return answered
                    .tokens([END, START, ASSISTANT])
                    .tokens(header(ANALYSIS))
                    .words(2)
                    .tokens([RETURN]);
            }
        };
        up_to_answer.words(answer).tokens([RETURN])
    }
}

fn header(channel: Token) -> [Token; FIRST_HEADER_TOKENS as usize] {
    [CHANNEL, channel, MESSAGE]
}

pub(super) fn script(outline: &Outline, flaw: Option<TextFlaw>) -> Script {
    let empty = Script::new(outline.seed);
    let answer_opening_with = |opening: &[Token]| {
        Script::new(outline.seed)
            .tokens(header(FINAL))
            .tokens(opening)
            .words(outline.answer_tokens)
            .tokens([RETURN])
    };
    match flaw {
        None | Some(TextFlaw::NoText) => healthy(outline),
        Some(TextFlaw::Harmony(case)) => case.script_within_limit(outline),
        Some(TextFlaw::Degenerate) => {
            empty.tokens(header(ANALYSIS)).words(WORDS_BEFORE_ZEROS).endless_zeros()
        }
        Some(TextFlaw::LeakedTokens) => answer_opening_with(&SPELLED_CHANNEL),
        Some(TextFlaw::LeakedStripped) => answer_opening_with(&[ASSISTANT, FINAL]),
        Some(TextFlaw::Empty) => empty.tokens(header(FINAL)).tokens([RETURN]),
    }
}

/// It is well-formed unless `ignore_eos` makes it run past its end.
fn healthy(outline: &Outline) -> Script {
    let mut script = Script::new(outline.seed);
    if outline.reasoning_tokens > 0 {
        let reasoned = script.tokens(header(ANALYSIS)).text_begins().words(outline.reasoning_tokens);
        script = reasoned.tokens([END, START, ASSISTANT]);
    }
    let (script, stop) = match &outline.answer {
        Answer::Text => (with_text(script, outline), RETURN),
        Answer::Json(json) => (with_json(script.tokens([CHANNEL, FINAL]), json), RETURN),
        Answer::Calls(calls) => (with_calls(script, calls), CALL),
    };
    if !outline.ignore_eos {
        return script.tokens([stop]);
    }
    let last = if outline.is_eos_banned { END } else { stop };
    script.tokens([last]).goes_wrong(UnexpectedToken).endless_words()
}

fn with_text(script: Script, outline: &Outline) -> Script {
    let script = script.tokens(header(FINAL));
    let words = outline.answer_tokens.max(outline.min_tokens.saturating_sub(script.len()));
    match outline.arithmetic_answer {
        Some(number) => script.words(words - 1).tokens(vocabulary::spelled_number(number)),
        None => script.words(words),
    }
}

/// Ends the header that `script` has begun.
fn with_json(script: Script, json: &str) -> Script {
    script.tokens(CONSTRAIN_JSON).tokens([MESSAGE]).text_begins().tokens(vocabulary::spelled(json))
}

fn with_calls(mut script: Script, calls: &[PlannedCall]) -> Script {
    for (index, call) in calls.iter().enumerate() {
        if index > 0 {
            script = script.tokens([END, START, ASSISTANT]);
        }
        let addressed = script.tokens([CHANNEL]).tokens(COMMENTARY).tokens(TO_FUNCTIONS);
        script = with_json(addressed.tokens(vocabulary::spelled(&call.name)), &call.arguments);
    }
    script
}
