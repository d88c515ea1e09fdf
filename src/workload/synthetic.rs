//! Builds prompts of an exact length from parts whose lengths are known.
//!
//! Tokenizers do not merge across the space before a word, so the length of a prompt is the sum of
//! its parts' and no prompt has to be tokenised. A fixed first and last token keep the seams with
//! the chat template the same in every prompt.

use rand::RngExt;
use rand::rngs::ChaCha8Rng;

use super::Content;
use super::words::MARKER_WORDS;

pub(super) const LEAD: &str = ">";
/// The lead and the tail. Where they are longer, the difference counts as added by the server.
const FRAME_TOKENS: usize = 2;
/// How often a passage is followed by the next of its text, which keeps a topic going.
const CONTINUITY: f64 = 0.9;
const TRIES_TO_FIT: usize = 12;

/// Text that starts with a space.
#[derive(Clone, Debug)]
pub(super) struct Part {
    pub text: String,
    pub tokens: usize,
    /// Empty where only the length is known.
    pub ids: Vec<u32>,
}

pub(super) struct Synthetic {
    pub passages: Vec<Part>,
    /// One token each; never empty.
    pub words: Vec<Part>,
    pub tail: &'static str,
    pub as_ids: bool,
}

/// Text that several prompts have in common.
pub(super) struct Stretch {
    pub tokens: usize,
    pub random: ChaCha8Rng,
}

pub(super) struct Composed {
    pub content: Content,
    /// The words after the shared text and the marker, also for a prompt that is sent as ids.
    pub unmarked: String,
}

impl Synthetic {
    /// The shortest prompt that can be built.
    pub fn least_tokens(&self) -> usize {
        1 + self.frame_tokens()
    }

    fn frame_tokens(&self) -> usize {
        if self.as_ids { 0 } else { FRAME_TOKENS }
    }

    /// After what is `shared`, as far as that fits, `marker` draws the opening words and `body` the rest.
    pub fn compose(
        &self,
        tokens: usize,
        shared: Vec<Stretch>,
        marker: &mut ChaCha8Rng,
        body: &mut ChaCha8Rng,
    ) -> Composed {
        let (mut room, mut opening) = (tokens.saturating_sub(self.frame_tokens()), Vec::new());
        for stretch in shared {
            let taken = stretch.tokens.min(room);
            opening.extend(self.start_of(stretch, taken));
            room -= taken;
        }
        let marked = room.min(MARKER_WORDS);
        opening.extend((0..marked).map(|_| pick(&self.words, marker)));
        let rest = self.fill(room - marked, body);
        let words = |parts: &[&Part]| parts.iter().map(|part| part.text.as_str()).collect::<String>();
        let unmarked = words(&rest);
        let content = if self.as_ids {
            Content::Ids(opening.iter().chain(&rest).flat_map(|part| &part.ids).copied().collect())
        } else {
            Content::Text([LEAD, &words(&opening), &unmarked, self.tail].concat())
        };
        Composed { content, unmarked }
    }

    /// It opens with words of its own, so that two stretches part at their first token.
    fn start_of(&self, Stretch { tokens, mut random }: Stretch, mut room: usize) -> Vec<&Part> {
        if room == 0 {
            return Vec::new();
        }
        let mut parts: Vec<&Part> =
            (0..tokens.min(MARKER_WORDS)).map(|_| pick(&self.words, &mut random)).collect();
        parts.extend(self.fill(tokens - parts.len(), &mut random));
        let fitting = parts
            .iter()
            .take_while(|part| room.checked_sub(part.tokens).map(|left| room = left).is_some())
            .count();
        parts.truncate(fitting);
        parts.extend((0..room).map(|_| pick(&self.words, &mut random)));
        parts
    }

    fn fill(&self, mut room: usize, random: &mut ChaCha8Rng) -> Vec<&Part> {
        let mut parts = Vec::new();
        let mut next = None;
        let mut misfits = 0;
        while !self.passages.is_empty() && misfits < TRIES_TO_FIT {
            let index = next
                .filter(|_| random.random_bool(CONTINUITY))
                .unwrap_or_else(|| below(&self.passages, random));
            let passage = &self.passages[index];
            if passage.tokens <= room {
                parts.push(passage);
                room -= passage.tokens;
                next = Some((index + 1) % self.passages.len());
            } else {
                misfits += 1;
                next = None;
            }
        }
        parts.extend((0..room).map(|_| pick(&self.words, random)));
        parts
    }
}

/// Drawn as `u32`, so that 32-bit and 64-bit machines agree.
pub(super) fn below<T>(items: &[T], random: &mut ChaCha8Rng) -> usize {
    random.random_range(0..items.len() as u32) as usize
}

pub(super) fn pick<'a, T>(items: &'a [T], random: &mut ChaCha8Rng) -> &'a T {
    &items[below(items, random)]
}
