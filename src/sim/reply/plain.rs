//! What a model without Harmony generates: words, with no control tokens.

use super::script::Script;
use super::{Answer, Outline, TextFlaw};
use crate::sim::tokenizer;
use crate::sim::vocabulary::{CLOSE_CALL, OPEN_CALL, Token};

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

/// The reasoning, and then JSON or tool calls. `None` if the answer is text.
pub(super) fn structured_script(outline: &Outline) -> Option<Script> {
    let pieces = |text| tokenizer::pieces(text).map(token).collect::<Vec<_>>();
    let mut script = Script::new(outline.seed);
    if outline.reasoning_tokens > 0 {
        script = script.text_begins().words(outline.reasoning_tokens);
    }
    match &outline.answer {
        Answer::Text => return None,
        Answer::Json(json) => script = script.tokens(pieces(json)),
        Answer::Calls(calls) => {
            for call in calls {
                let named = script.tokens([OPEN_CALL, token(&call.name)]);
                script = named.text_begins().tokens(pieces(&call.arguments)).tokens([CLOSE_CALL]);
            }
        }
    }
    Some(if outline.ignore_eos { script.endless_words() } else { script })
}

fn token(text: &str) -> Token {
    Token { id: tokenizer::id_of(text), text: text.to_owned().into() }
}
