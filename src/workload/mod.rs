//! Turns a dataset, a corpus or a trace into ready requests.
//!
//! A request is a pure function of the plan, its nonce and the request's place in the run. So every
//! point gets the same prompts, and an archive can give them again.

mod conversation;
mod corpus;
mod fit;
mod made_up;
mod prepare;
mod schedule;
mod synthetic;
mod words;

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use self::conversation::Sequel;
use self::made_up::MadeUp;
pub(crate) use self::prepare::{Inputs, Prepared, PromptOptions};
use self::synthetic::{below, pick};
use crate::base::clock::{earliest, micros};
use crate::base::{digest, text};
use crate::dataset::Prompt;
use crate::dataset::accuracy::Expected;
use crate::model::plan::{Plan, Point, SaveText, Shard, Share};
use crate::model::record::Phase;
use crate::protocol::{CacheBust, Content, RequestShape, body};

const SHORT_WARMUP_TOKENS: u32 = 8;
const EXCERPT_BYTES: usize = 1000;

/// A request that only has to be written to a socket.
pub(crate) struct PreparedRequest {
    pub body: Bytes,
    pub ticket: RequestMeta,
    /// In an open loop, from the start of the point.
    pub due_us: Option<u64>,
    /// Unless it goes to its worker's own.
    pub replica: Option<usize>,
    pub sequel: Option<Box<Sequel>>,
}

/// What a request's record says about its prompt.
#[derive(Clone, Debug, Default)]
pub(crate) struct RequestMeta {
    pub prompt_id: String,
    pub prompt_hash: String,
    pub category: Option<String>,
    pub conversation: Option<String>,
    pub turn: Option<u32>,
    pub asked_input_tokens: Option<u32>,
    pub reusable_tokens: Option<u64>,
    pub max_tokens: u32,
    pub expected: Option<Expected>,
    /// The prompt without its marker; only the start of a synthetic one, unless all text is saved.
    pub text: String,
}

pub(crate) struct Prompts {
    source: Source,
    /// Of the whole run, even in a shard.
    plan: Plan,
    places: HashMap<String, usize>,
    shard: Shard,
    shape: Arc<RequestShape>,
    marker_words: Vec<&'static str>,
    /// For warm-up prompts, which must be other than the measured ones.
    prose: Vec<String>,
}

enum Source {
    Dataset(Vec<Prompt>),
    MadeUp(MadeUp),
}

/// A request's place in the run.
#[derive(Clone, Copy)]
pub(crate) struct RequestKey<'a> {
    pub point: &'a Point,
    pub attempt: u32,
    pub phase: Phase,
    pub index: u64,
}

impl Prompts {
    fn new(source: Source, plan: &Plan, shard: Option<Shard>) -> Self {
        Self {
            source,
            plan: plan.clone(),
            places: plan
                .points
                .iter()
                .enumerate()
                .filter(|_| shard.is_some())
                .map(|(place, point)| (point.id.clone(), place))
                .collect(),
            shard: shard.unwrap_or(Shard::ALONE),
            shape: Arc::new(plan.request.clone()),
            marker_words: words::all(),
            prose: corpus::built_in(),
        }
    }

    /// The point of the whole run, and this process's share of it.
    pub fn whole<'a>(&'a self, own: &'a Point) -> (&'a Point, Share) {
        let whole = self.places.get(&own.id).map_or(own, |&place| &self.plan.points[place]);
        (whole, self.shard.share_of(whole))
    }

    pub fn warmups(&self, point: &Point) -> u64 {
        let (whole, share) = self.whole(point);
        share.count(whole.warmup_requests() + self.plan.priming_requests(whole))
    }

    /// How many measured requests there are, if they run out.
    pub fn supply(&self, point: &Point) -> Option<u64> {
        let all = match &self.source {
            Source::Dataset(prompts) if !self.plan.reuse_prompts => Some(prompts.len() as u64),
            Source::MadeUp(MadeUp { calls, .. }) if !calls.is_empty() => Some(calls.len() as u64),
            _ => None,
        };
        all.map(|all| self.whole(point).1.count(all))
    }

    /// When each measured request is due, from the start of the point. Empty in a closed loop.
    pub fn schedule(&self, point: &Point) -> impl Iterator<Item = u64> + use<'_> {
        let (whole, share) = self.whole(point);
        self.whole_schedule(whole)
            .zip(0..)
            .filter(move |&(_, index)| share.owns(index))
            .map(|(due_us, _)| due_us)
    }

    fn whole_schedule(&self, point: &Point) -> Box<dyn Iterator<Item = u64> + '_> {
        match (
            point.stored_load().rate.zip(self.plan.workload_options.arrivals),
            point.stored_load().trace_speed,
            &self.source,
        ) {
            (Some((rate, arrivals)), ..) => {
                let by_time = self.plan.max_seconds.map(|cap| (rate * cap).round() as u64);
                let planned = earliest(point.num_prompts.map(|count| count.saturating_sub(1)), by_time)
                    .unwrap_or(u64::MAX);
                Box::new(schedule::at_rate(rate, arrivals, planned, self.plan.seed, point.repeat))
            }
            (_, Some(speed), Source::MadeUp(MadeUp { calls, .. })) => {
                Box::new(calls.iter().map(move |call| micros(call.at_s / speed)))
            }
            _ => Box::new(std::iter::empty()),
        }
    }

    pub fn request(&self, place: RequestKey<'_>) -> PreparedRequest {
        let (point, share) = self.whole(place.point);
        let place @ RequestKey { attempt, phase, index, .. } =
            RequestKey { point, index: share.in_whole(place.index), ..place };
        let mut own = self.random(&format!("request {} {attempt} {phase:?} {index}", point.id));
        let salt = format!("{:032x}", own.random::<u128>());
        let listed = match &self.source {
            Source::Dataset(prompts) => prompts.get((index % prompts.len() as u64) as usize),
            Source::MadeUp(_) => None,
        };
        let is_short = phase == Phase::Warmup && point.warmup.is_none() && index < point.warmup_requests();
        let (content, mut ticket) = match (&self.source, listed) {
            (Source::MadeUp(source), _) if !is_short => self.made_up(source, place, &mut own),
            (_, Some(prompt)) if !is_short => self.listed(prompt, place, &mut own),
            _ => self.warmup_prose(0, SHORT_WARMUP_TOKENS, place, &mut own),
        };
        ticket.prompt_hash = digest::of_bytes(&ticket.text)[..16].to_owned();
        if ticket.asked_input_tokens.is_some() && self.plan.save_text != SaveText::All {
            ticket.text = text::shortened(&ticket.text, EXCERPT_BYTES);
        }
        let body = body::write(&self.shape, self.plan.protocol, &content, ticket.max_tokens, &salt);
        let sequel = match (content, listed) {
            (Content::Messages(history), Some(prompt)) if !prompt.later_turns.is_empty() => {
                let later_turns = prompt.later_turns.clone().into();
                Some(Box::new(Sequel {
                    shape: self.shape.clone(),
                    history,
                    later_turns,
                    ticket: ticket.clone(),
                }))
            }
            _ => None,
        };
        // The first few workers get most arrivals, so those go round the replicas by themselves, as the primers do.
        let goes_round = point.load.is_open() || (phase == Phase::Warmup && index >= point.warmup_requests());
        let replica = goes_round.then(|| (index % self.plan.replica_count()) as usize);
        PreparedRequest { body, ticket, due_us: None, replica, sequel }
    }

    fn random(&self, purpose: &str) -> ChaCha8Rng {
        ChaCha8Rng::from_seed(digest::raw(format!("{} {purpose}", self.plan.nonce)))
    }

    /// It goes by the seed and not the nonce, so that two runs do the same work.
    fn jittered(&self, tokens: u32, purpose: &str, index: u64) -> u32 {
        let Some(share) = self.plan.workload_options.length_jitter else { return tokens };
        let reach = (f64::from(tokens) * share) as u32;
        let mut random =
            ChaCha8Rng::from_seed(digest::raw(format!("jitter {} {purpose} {index}", self.plan.seed)));
        random.random_range(tokens - reach..=tokens.saturating_add(reach))
    }

    fn is_marked(&self) -> bool {
        self.shape.cache_bust == Some(CacheBust::Marker)
    }

    fn marker(&self, own: &mut ChaCha8Rng) -> String {
        let words: Vec<&str> = (0..words::MARKER_WORDS).map(|_| *pick(&self.marker_words, own)).collect();
        format!("[ {} ] ", words.join(" "))
    }

    fn listed(&self, prompt: &Prompt, place: RequestKey<'_>, own: &mut ChaCha8Rng) -> (Content, RequestMeta) {
        let max_tokens = self.jittered(
            place.point.workload.max_tokens.or(prompt.reply_tokens).unwrap_or(1),
            "output",
            place.index,
        );
        let mut content = Content::Messages(prompt.messages.clone());
        let text = content.text().into_owned();
        if place.phase == Phase::Warmup {
            return self.warmup_prose(text.len(), max_tokens, place, own);
        }
        if let Content::Messages(messages) = &mut content
            && self.is_marked()
        {
            messages[0].prepend_text(&self.marker(own));
        }
        let conversation = self.plan.workload_options.conversations.map(|_| prompt.id.clone());
        let ticket = RequestMeta {
            prompt_id: prompt.id.clone(),
            category: prompt.category.clone(),
            turn: conversation.as_ref().map(|_| 1),
            conversation,
            max_tokens,
            expected: prompt.expected.clone(),
            text,
            ..RequestMeta::default()
        };
        (content, ticket)
    }

    /// At least one sentence, and about `bytes` in all.
    fn warmup_prose(
        &self,
        bytes: usize,
        max_tokens: u32,
        place: RequestKey<'_>,
        own: &mut ChaCha8Rng,
    ) -> (Content, RequestMeta) {
        let mut sentences = self.prose.iter().cycle().skip(below(&self.prose, own));
        let mut text = sentences.next().cloned().unwrap_or_default();
        while let Some(sentence) = sentences.next().filter(|sentence| text.len() + sentence.len() < bytes) {
            text.extend([" ", sentence]);
        }
        let content = Content::Text(self.marker(own) + &text);
        (
            content,
            RequestMeta {
                prompt_id: format!("warmup-{}", place.index),
                max_tokens,
                text,
                ..RequestMeta::default()
            },
        )
    }
}
