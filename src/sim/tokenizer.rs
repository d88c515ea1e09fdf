//! A small tokenizer whose counts can be worked out by eye.
//!
//! A token is up to eight bytes of a word, or any other single character, together with the one
//! space before it. So counts add up when texts are joined at a space.

use std::collections::HashMap;

use super::{hash, reply};

const WORD_BYTES: usize = 8;
/// Ids fit a signed 32-bit integer, as real ones do.
const ID_MASK: u32 = u32::MAX >> 1;
const REMEMBERED_PIECES: usize = 1 << 20;

pub(super) fn pieces(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let (piece, rest) = text.split_at(first_piece_bytes(text)?);
        text = rest;
        Some(piece)
    })
}

fn first_piece_bytes(text: &str) -> Option<usize> {
    let body = text.strip_prefix(' ').filter(|rest| rest.starts_with(|next: char| !next.is_whitespace()));
    let body = body.unwrap_or(text);
    let word_bytes = body
        .char_indices()
        .map(|(start, character)| (start + character.len_utf8(), character))
        .take_while(|&(end, character)| end <= WORD_BYTES && character.is_alphanumeric())
        .last()
        .map(|(end, _)| end);
    let body_bytes = word_bytes.or_else(|| body.chars().next().map(char::len_utf8))?;
    Some(text.len() - body.len() + body_bytes)
}

fn id_of(piece: &str) -> u32 {
    hash::of_text(piece) as u32 & ID_MASK
}

pub(super) fn encode(text: &str) -> Vec<u32> {
    pieces(text).map(id_of).collect()
}

/// The chat template. It adds 14 tokens to a single message from the user.
pub(super) fn chat_prompt(messages: &[(&str, String)]) -> String {
    let turns = messages.iter().map(|(role, content)| format!("<|{role}|>\n{content}\n"));
    turns.chain(["<|assistant|>\n".to_owned()]).collect()
}

/// The pieces whose ids the tokenize routes have given out. An id is a hash, so only this can undo it.
#[derive(Default)]
pub(super) struct Vocabulary(HashMap<u32, Box<str>>);

impl Vocabulary {
    pub(super) fn encode(&mut self, text: &str) -> Vec<u32> {
        pieces(text).map(|piece| self.remember(piece)).collect()
    }

    fn remember(&mut self, piece: &str) -> u32 {
        if self.0.len() >= REMEMBERED_PIECES {
            self.0.clear();
        }
        let mut id = id_of(piece);
        // Two pieces with one hash must still decode to themselves.
        while **self.0.entry(id).or_insert_with(|| piece.into()) != *piece {
            id = (id + 1) & ID_MASK;
        }
        id
    }

    /// An id that was never given out reads as an ordinary word, which is one token again.
    pub(super) fn decode(&self, ids: &[u32]) -> String {
        let mut text = String::new();
        for id in ids {
            match self.0.get(id) {
                Some(piece) => text.push_str(piece),
                None => text.extend([" ", reply::word((*id).into())]),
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
            let prompt = chat_prompt(&[("user", content.to_owned())]);
            assert_eq!(encode(&prompt).len(), encode(content).len() + 14, "{content:?}");
        }
    }

    #[test]
    fn ids_decode_to_their_text_even_when_hashes_collide() {
        let mut vocabulary = Vocabulary::default();
        vocabulary.0.insert(id_of(" two"), "other".into());
        let ids = vocabulary.encode("one two, naïve");
        assert_eq!(vocabulary.decode(&ids), "one two, naïve");
        assert_eq!(encode(&vocabulary.decode(&[1, 2, 3])).len(), 3);
    }
}
