//! Builds prompts of an exact length from passages whose lengths are known.
//!
//! Tokenizers do not merge across the space before a word, so the length of a prompt is the sum of
//! its passages' and no prompt has to be tokenised. A fixed first and last token keep the seams with
//! the chat template the same in every prompt.

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use super::words::MARKER_WORDS;
use crate::protocol::{Content, Message, Role};

pub(super) const LEAD: &str = ">";
/// Of `LEAD` and the tail. Where they take more, the difference counts as added by the server.
const FRAME_TOKENS: usize = 2;
/// How often a passage is followed by the next of its text, which keeps a topic going.
const CONTINUITY: f64 = 0.9;
const TRIES_TO_FIT: usize = 12;

/// Text that starts with a space.
#[derive(Clone, Debug)]
pub(super) struct Passage {
    pub text: String,
    pub tokens: usize,
    /// Empty where only the length is known.
    pub ids: Vec<u32>,
}

pub(super) struct Composer {
    pub passages: Vec<Passage>,
    /// One token each; never empty.
    pub words: Vec<Passage>,
    pub tail: &'static str,
    pub as_ids: bool,
    /// Whether the shared text is a system prompt, and not the start of the user's message.
    pub shares_system_prompt: bool,
}

/// Text that several prompts have in common.
pub(super) struct SharedSegment {
    pub tokens: usize,
    pub random: ChaCha8Rng,
}

pub(super) struct ComposedPrompt {
    pub content: Content,
    /// The words after the shared text and the marker, also for a prompt that is sent as ids.
    pub unmarked: String,
}

impl Composer {
    /// The shortest prompt that can be built.
    pub fn min_tokens(&self) -> usize {
        1 + self.frame_tokens()
    }

    fn frame_tokens(&self) -> usize {
        if self.as_ids { 0 } else { FRAME_TOKENS }
    }

    /// The prompt starts with as much of `shared` as fits. `marker` draws the next few words, and `body` the rest.
    pub fn compose(
        &self,
        tokens: usize,
        shared: Vec<SharedSegment>,
        marker: &mut ChaCha8Rng,
        body: &mut ChaCha8Rng,
    ) -> ComposedPrompt {
        let mut room = tokens.saturating_sub(self.frame_tokens());
        let mut opening = Vec::new();
        for segment in shared {
            let taken = segment.tokens.min(room);
            opening.extend(self.start_of(segment, taken));
            room -= taken;
        }
        let shared_passages = opening.len();
        let marked = room.min(MARKER_WORDS);
        opening.extend((0..marked).map(|_| pick(&self.words, marker)));
        let rest = self.fill(room - marked, body);
        let words =
            |passages: &[&Passage]| passages.iter().map(|passage| passage.text.as_str()).collect::<String>();
        let unmarked = words(&rest);
        let content = if self.as_ids {
            Content::Ids(opening.iter().chain(&rest).flat_map(|passage| &passage.ids).copied().collect())
        } else if self.shares_system_prompt && shared_passages > 0 {
            let (shared, marker) = opening.split_at(shared_passages);
            Content::Messages(vec![
                Message::new(Role::System, [LEAD, &words(shared)].concat()),
                Message::user([LEAD, &words(marker), &unmarked, self.tail].concat()),
            ])
        } else {
            Content::Text([LEAD, &words(&opening), &unmarked, self.tail].concat())
        };
        ComposedPrompt { content, unmarked }
    }

    /// Text that no prompt shares, for a later turn.
    pub fn text(&self, tokens: u32, random: &mut ChaCha8Rng) -> String {
        let mut body = ChaCha8Rng::from_rng(random);
        self.compose(tokens as usize, Vec::new(), random, &mut body).content.text().into_owned()
    }

    /// The first `room` tokens of a segment. It opens with words of its own, so that two segments differ from their first token.
    fn start_of(
        &self,
        SharedSegment { tokens, mut random }: SharedSegment,
        mut room: usize,
    ) -> Vec<&Passage> {
        if room == 0 {
            return Vec::new();
        }
        let mut passages: Vec<&Passage> =
            (0..tokens.min(MARKER_WORDS)).map(|_| pick(&self.words, &mut random)).collect();
        passages.extend(self.fill(tokens - passages.len(), &mut random));
        let mut fitting = 0;
        while let Some(passage) = passages.get(fitting)
            && passage.tokens <= room
        {
            room -= passage.tokens;
            fitting += 1;
        }
        passages.truncate(fitting);
        passages.extend((0..room).map(|_| pick(&self.words, &mut random)));
        passages
    }

    fn fill(&self, mut room: usize, random: &mut ChaCha8Rng) -> Vec<&Passage> {
        let mut passages = Vec::new();
        let mut next = None;
        let mut misfits = 0;
        while !self.passages.is_empty() && misfits < TRIES_TO_FIT {
            let continues = next.is_some() && random.random_bool(CONTINUITY);
            let index = match next {
                Some(index) if continues => index,
                _ => random_index(&self.passages, random),
            };
            let passage = &self.passages[index];
            if passage.tokens <= room {
                passages.push(passage);
                room -= passage.tokens;
                next = Some((index + 1) % self.passages.len());
            } else {
                misfits += 1;
                next = None;
            }
        }
        passages.extend((0..room).map(|_| pick(&self.words, random)));
        passages
    }
}

/// Drawn as `u32`, so that 32-bit and 64-bit machines agree.
pub(super) fn random_index<T>(items: &[T], random: &mut ChaCha8Rng) -> usize {
    random.random_range(0..items.len() as u32) as usize
}

pub(super) fn pick<'a, T>(items: &'a [T], random: &mut ChaCha8Rng) -> &'a T {
    &items[random_index(items, random)]
}
