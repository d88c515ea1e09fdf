//! Turns a dataset or a corpus into ready requests.
//!
//! A request is a pure function of the plan, its nonce and the request's place in the run. So every
//! point gets the same prompts, and an archive can give them again.

pub(crate) mod body;
mod corpus;
mod fit;
mod prepare;
mod synthetic;
mod words;

use std::collections::BTreeMap;

use bytes::Bytes;
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

pub(crate) use self::body::Content;
pub(crate) use self::prepare::{Inputs, Prepared};
use self::synthetic::{Synthetic, below, pick};
use crate::dataset::Prompt;
use crate::plan::{ColdBy, Endpoint, Plan, Point, RequestShape, SaveText};
use crate::record::Phase;
use crate::{digest, text};

const SHORT_WARMUP_TOKENS: u32 = 8;
const EXCERPT_BYTES: usize = 1000;

/// A request that only has to be written to a socket.
pub(crate) struct Ready {
    pub body: Bytes,
    pub ticket: Ticket,
}

/// What a request's record says about its prompt.
#[derive(Clone, Debug, Default)]
pub(crate) struct Ticket {
    pub prompt_id: String,
    pub prompt_hash: String,
    pub category: Option<String>,
    pub asked_input_tokens: Option<u32>,
    pub max_tokens: u32,
    /// The prompt without its marker; only the start of a synthetic one, unless all text is saved.
    pub text: String,
}

pub(crate) struct Prompts {
    source: Source,
    shape: RequestShape,
    endpoint: Endpoint,
    nonce: String,
    reuse: bool,
    keep_whole_text: bool,
    marker_words: Vec<&'static str>,
    /// For warm-up prompts, which must be other than the measured ones.
    prose: Vec<String>,
}

enum Source {
    Dataset(Vec<Prompt>),
    /// `added` holds, by input length, the tokens that the server adds.
    Synthetic {
        parts: Synthetic,
        added: BTreeMap<u32, i64>,
    },
}

/// A request's place in the run.
#[derive(Clone, Copy)]
pub(crate) struct Place<'a> {
    pub point: &'a Point,
    pub attempt: u32,
    pub phase: Phase,
    pub index: u64,
}

impl Prompts {
    fn new(source: Source, plan: &Plan) -> Self {
        Self {
            source,
            shape: plan.request.clone(),
            endpoint: plan.endpoint,
            nonce: plan.nonce.clone(),
            reuse: plan.reuse_prompts,
            keep_whole_text: plan.save_text == SaveText::All,
            marker_words: words::all(),
            prose: corpus::built_in(),
        }
    }

    /// How many measured requests there are, if they run out.
    pub fn supply(&self) -> Option<u64> {
        match &self.source {
            Source::Dataset(prompts) if !self.reuse => Some(prompts.len() as u64),
            _ => None,
        }
    }

    pub fn request(&self, place: Place<'_>) -> Ready {
        let Place { point, attempt, phase, index } = place;
        let mut own = self.random(&format!("request {} {attempt} {phase:?} {index}", point.id));
        let salt = format!("{:032x}", own.random::<u128>());
        let (content, mut ticket) = match (&self.source, phase) {
            (_, Phase::Warmup) if point.warmup.is_none() => {
                self.warmup_prose(0, SHORT_WARMUP_TOKENS, place, &mut own)
            }
            (Source::Synthetic { parts, added }, _) => self.synthetic(parts, added, place, &mut own),
            (Source::Dataset(prompts), _) => {
                self.listed(&prompts[(index % prompts.len() as u64) as usize], place, &mut own)
            }
        };
        ticket.prompt_hash = digest::of_bytes(&ticket.text)[..16].to_owned();
        if ticket.asked_input_tokens.is_some() && !self.keep_whole_text {
            ticket.text = text::shortened(&ticket.text, EXCERPT_BYTES);
        }
        Ready { body: body::write(&self.shape, self.endpoint, &content, ticket.max_tokens, &salt), ticket }
    }

    fn random(&self, purpose: &str) -> ChaCha8Rng {
        ChaCha8Rng::from_seed(digest::raw(format!("{} {purpose}", self.nonce)))
    }

    fn is_marked(&self) -> bool {
        self.shape.cold_by == Some(ColdBy::Marker)
    }

    fn marker(&self, own: &mut ChaCha8Rng) -> String {
        let words: Vec<&str> = (0..words::MARKER_WORDS).map(|_| *pick(&self.marker_words, own)).collect();
        format!("[ {} ] ", words.join(" "))
    }

    fn listed(&self, prompt: &Prompt, place: Place<'_>, own: &mut ChaCha8Rng) -> (Content, Ticket) {
        let max_tokens = place.point.workload.max_tokens.or(prompt.reply_tokens).unwrap_or(1);
        let mut content = Content::Messages(prompt.messages.clone());
        let text = content.text().into_owned();
        if place.phase == Phase::Warmup {
            return self.warmup_prose(text.len(), max_tokens, place, own);
        }
        if let Content::Messages(messages) = &mut content
            && self.is_marked()
        {
            messages[0].content.insert_str(0, &self.marker(own));
        }
        let (prompt_id, category) = (prompt.id.clone(), prompt.category.clone());
        (content, Ticket { prompt_id, category, max_tokens, text, ..Ticket::default() })
    }

    fn synthetic(
        &self,
        parts: &Synthetic,
        added: &BTreeMap<u32, i64>,
        place: Place<'_>,
        own: &mut ChaCha8Rng,
    ) -> (Content, Ticket) {
        let (workload, index) = (place.point.workload, place.index);
        let length = workload.input_tokens.unwrap_or(1);
        let tokens = (i64::from(length) - added.get(&length).copied().unwrap_or(0)).max(1) as usize;
        let name = if place.phase == Phase::Warmup { "warmup" } else { "synthetic" };
        let mut body = self.random(&format!("{name} {length} {index}"));
        // Without a marker the opening words belong to the prompt, and so repeat with it.
        let mut opening = self.random(&format!("{name} opening {length} {index}"));
        let composed = parts.compose(tokens, if self.is_marked() { own } else { &mut opening }, &mut body);
        let ticket = Ticket {
            prompt_id: format!("{name}-{index}"),
            asked_input_tokens: Some(length),
            max_tokens: workload.max_tokens.unwrap_or(1),
            text: composed.unmarked,
            ..Ticket::default()
        };
        (composed.content, ticket)
    }

    /// At least one sentence, and about `bytes` in all.
    fn warmup_prose(
        &self,
        bytes: usize,
        max_tokens: u32,
        place: Place<'_>,
        own: &mut ChaCha8Rng,
    ) -> (Content, Ticket) {
        let mut sentences = self.prose.iter().cycle().skip(below(&self.prose, own));
        let mut text = sentences.next().cloned().unwrap_or_default();
        while let Some(sentence) = sentences.next().filter(|sentence| text.len() + sentence.len() < bytes) {
            text.extend([" ", sentence]);
        }
        let content = Content::Text(self.marker(own) + &text);
        (
            content,
            Ticket { prompt_id: format!("warmup-{}", place.index), max_tokens, text, ..Ticket::default() },
        )
    }
}
