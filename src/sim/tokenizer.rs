//! A small tokenizer whose counts can be worked out by eye.
//!
//! A token is up to eight bytes of a word, or any other single character, together with the one
//! space before it. So counts add up when texts are joined at a space.

use std::collections::HashMap;
use std::fmt::Display;

use super::{hash, vocabulary};

const MAX_WORD_BYTES: usize = 8;
/// Ids fit a signed 32-bit integer, as real ones do.
const ID_MASK: u32 = u32::MAX >> 1;
/// `IssuedTokens` forgets all its pieces when it holds this many, which bounds its memory.
const MAX_ISSUED_TOKENS: usize = 1 << 20;

/// BERT's `[CLS]`, which opens the input of an embedding model or a reranker.
pub(super) const CLS_ID: u32 = 101;
/// BERT's `[SEP]`, which ends each of its texts.
pub(super) const SEP_ID: u32 = 102;

/// Splits a text into pieces, each the text of one token.
pub(super) fn pieces(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let (piece, rest) = text.split_at(first_piece_bytes(text)?);
        text = rest;
        Some(piece)
    })
}

/// The length of the first piece, or `None` for an empty text.
fn first_piece_bytes(text: &str) -> Option<usize> {
    let body = match text.strip_prefix(' ') {
        Some(rest) if rest.starts_with(|next: char| !next.is_whitespace()) => rest,
        _ => text,
    };
    let space_bytes = text.len() - body.len();
    let mut word_bytes = 0;
    for character in body.chars() {
        if !character.is_alphanumeric() || word_bytes + character.len_utf8() > MAX_WORD_BYTES {
            break;
        }
        word_bytes += character.len_utf8();
    }
    let body_bytes = if word_bytes > 0 { word_bytes } else { body.chars().next()?.len_utf8() };
    Some(space_bytes + body_bytes)
}

pub(super) fn id_of(piece: &str) -> u32 {
    hash::of_text(piece) as u32 & ID_MASK
}

pub(super) fn encode(text: &str) -> Vec<u32> {
    pieces(text).map(id_of).collect()
}

/// Renders pairs of role and content as a prompt. It adds 14 tokens to a single message from the user.
pub(super) fn apply_chat_template(messages: &[(&str, impl Display)]) -> String {
    let turns = messages.iter().map(|(role, content)| format!("<|{role}|>\n{content}\n"));
    turns.chain(["<|assistant|>\n".to_owned()]).collect()
}

/// The pieces whose ids the tokenize routes have given out. An id is a hash, so decoding needs this table.
#[derive(Default)]
pub(super) struct IssuedTokens(HashMap<u32, Box<str>>);

impl IssuedTokens {
    pub(super) fn encode(&mut self, text: &str) -> Vec<u32> {
        let mut ids = Vec::new();
        for piece in pieces(text) {
            ids.push(self.issue(piece));
        }
        ids
    }

    fn issue(&mut self, piece: &str) -> u32 {
        if self.0.len() >= MAX_ISSUED_TOKENS {
            self.0.clear();
        }
        let mut id = id_of(piece);
        // Linear probing, so that two pieces with one hash still decode to themselves.
        loop {
            let stored: &str = self.0.entry(id).or_insert_with(|| piece.into());
            if stored == piece {
                return id;
            }
            id = (id + 1) & ID_MASK;
        }
    }

    /// An id that was never given out decodes to an ordinary word, which encodes to one token again.
    pub(super) fn decode(&self, ids: &[u32]) -> String {
        let mut text = String::new();
        for id in ids {
            match self.0.get(id) {
                Some(piece) => text.push_str(piece),
                None => text.push_str(&vocabulary::word((*id).into()).text),
            }
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_keep_their_space_and_long_ones_are_split() {
        let split: Vec<_> = pieces("Hi,  extraordinary (東京都)!\n").collect();
        assert_eq!(split, ["Hi", ",", " ", " extraord", "inary", " (", "東京", "都", ")", "!", "\n"]);
    }

    #[test]
    fn counts_add_up_at_spaces() {
        let texts = ["plain words", "trailing ", "(marks!)", "Überraschungsei", "line\n", "🦀"];
        for left in texts {
            for right in texts {
                let joined = encode(&format!("{left} {right}")).len();
                assert_eq!(joined, encode(left).len() + encode(right).len(), "{left:?} {right:?}");
            }
        }
    }

    #[test]
    fn the_template_adds_the_same_number_to_any_message() {
        for content in ["", "word", " spaces around ", "<|"] {
            let prompt = apply_chat_template(&[("user", content.to_owned())]);
            assert_eq!(encode(&prompt).len(), encode(content).len() + 14, "{content:?}");
        }
    }

    #[test]
    fn ids_decode_to_their_text_even_when_hashes_collide() {
        let mut issued = IssuedTokens::default();
        issued.0.insert(id_of(" two"), "other".into());
        let ids = issued.encode("one two, naïve");
        assert_eq!(issued.decode(&ids), "one two, naïve");
        assert_eq!(encode(&issued.decode(&[1, 2, 3])).len(), 3);
    }
}
