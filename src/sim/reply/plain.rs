//! What a model without Harmony generates: words, with no control tokens.

use super::script::Script;
use super::{Outline, TextFlaw};
use crate::sim::tokenizer;
use crate::sim::vocabulary::Token;

/// A script of `tokens` tokens or more.
pub(super) fn script(outline: &Outline, flaw: Option<TextFlaw>, tokens: u32) -> Script {
    let empty = Script::new(outline.seed);
    let opening = match flaw {
        Some(TextFlaw::Degenerate) => return empty.endless_zeros(),
        Some(TextFlaw::LeakedStripped) => vec![token("assistantfinal")],
        Some(TextFlaw::LeakedTokens) if tokens == 1 => vec![token("<|channel|>")],
        // Split in two, so that only a client that looks across chunks finds it.
        Some(TextFlaw::LeakedTokens) => vec![token("<|chan"), token("nel|>")],
        None | Some(TextFlaw::NoText | TextFlaw::Empty | TextFlaw::Harmony(_)) => Vec::new(),
    };
    let script = empty.tokens(opening);
    let Some(number) = outline.arithmetic_answer else { return script.endless_words() };
    let words = (tokens - 1).saturating_sub(script.len());
    script.words(words).tokens([token(&format!(" {number}"))])
}

fn token(text: &str) -> Token {
    Token { id: tokenizer::id_of(text), text: text.to_owned().into() }
}
