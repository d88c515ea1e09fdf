//! Turns a dataset, a corpus or a trace into requests that are ready to send.
//!
//! A request is a pure function of the plan, its nonce and the request's key. So every point gets the
//! same prompts, and an archive can give them again.

mod composer;
mod corpus;
mod dialogue;
mod fit;
mod image_files;
mod images;
mod inputs;
mod origin;
mod pooling;
mod prepare;
mod request;
mod row_settings;
pub(crate) mod schedule;
mod synthetic;
mod system_prompts;
mod trace_settings;
mod words;

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use self::composer::{pick, random_index};
use self::dialogue::SessionSetting;
pub(crate) use self::dialogue::{Dialogue, NextTurn, RemainingWaits};
use self::image_files::ImageVarier;
pub(crate) use self::inputs::{Inputs, PromptOptions};
use self::pooling::TextPool;
pub(crate) use self::prepare::Prepared;
pub(crate) use self::request::{PreparedRequest, RequestKey, RequestMeta};
pub(crate) use self::row_settings::TypedFields;
use self::synthetic::SyntheticSource;
use crate::base::clock::micros;
use crate::base::{digest, text};
use crate::dataset::Prompt;
use crate::dataset::trace::{SessionTrace, Trace, TraceRequest};
use crate::model::plan::{Cache, Load, Plan, Point, SaveText, Shard, Share};
use crate::model::record::Phase;
use crate::protocol::{CacheBust, Content, OwnFields, RequestShape, Requirements};
use crate::server::Server;

const SHORT_WARMUP_TOKENS: u32 = 8;
const EXCERPT_BYTES: usize = 1000;
const PROMPT_HASH_DIGITS: usize = 16;
const SESSION_ID_DIGITS: usize = 16;

pub(crate) struct Prompts {
    source: PromptSource,
    /// Of the whole run, even in a shard.
    plan: Plan,
    /// In a shard, the index of each id among the plan's points. Otherwise empty.
    point_indices: HashMap<String, usize>,
    shard: Shard,
    shape: Arc<RequestShape>,
    sessions: Arc<SessionSetting>,
    /// The lowest token limit that the server takes, for warm-ups.
    min_reply_tokens: u32,
    marker_words: Vec<&'static str>,
    /// By prompt, if a dataset has agents' transcripts.
    shared_system_bytes: Vec<usize>,
    /// Empty but for a dataset of embeddings or rerank.
    text_pool: TextPool,
    /// By prompt of a dataset.
    first_image_uses: Vec<bool>,
    image_varier: ImageVarier,
    /// For warm-up prompts, which must be other than the measured ones.
    warmup_sentences: Vec<String>,
}

/// No list in it is empty.
enum PromptSource {
    Dataset(Vec<Prompt>),
    Synthetic(Arc<SyntheticSource>),
    Trace(Arc<SyntheticSource>, Box<Trace>),
    Sessions(Arc<SyntheticSource>, Box<SessionTrace>),
}

impl Prompts {
    fn new(
        source: PromptSource,
        text_pool: TextPool,
        plan: &Plan,
        shard: Option<Shard>,
        server: &Server,
    ) -> Self {
        let point_indices = match shard {
            Some(_) => {
                plan.points.iter().enumerate().map(|(index, point)| (point.id.clone(), index)).collect()
            }
            None => HashMap::new(),
        };
        let shape = Arc::new(plan.request.clone());
        let sessions = SessionSetting {
            protocol: plan.protocol,
            shape: shape.clone(),
            context: plan.session_context(server.info.context_length),
            returns_reasoning: server.info.serves_gpt_oss(),
            synthetic: source.synthetic().cloned(),
        };
        let shared_system_bytes = match &source {
            PromptSource::Dataset(prompts) if plan.workload_options.sessions.are_agents => {
                system_prompts::shared_bytes(prompts)
            }
            _ => Vec::new(),
        };
        let first_image_uses = match &source {
            PromptSource::Dataset(prompts) => images::first_uses(prompts),
            PromptSource::Synthetic(_) | PromptSource::Trace(..) | PromptSource::Sessions(..) => Vec::new(),
        };
        Self {
            source,
            text_pool,
            first_image_uses,
            image_varier: ImageVarier::default(),
            shared_system_bytes,
            plan: plan.clone(),
            point_indices,
            shard: shard.unwrap_or(Shard::ALONE),
            shape,
            sessions: Arc::new(sessions),
            min_reply_tokens: server.min_reply_tokens(),
            marker_words: words::all(),
            warmup_sentences: corpus::built_in(),
        }
    }

    /// The point of the whole run, and this process's share of it.
    pub fn whole<'a>(&'a self, own: &'a Point) -> (&'a Point, Share) {
        let whole = self.point_indices.get(&own.id).map_or(own, |&index| &self.plan.points[index]);
        (whole, self.shard.share_of(whole))
    }

    /// What each different kind of measured request demands of its reply.
    pub fn requirements(&self) -> impl Iterator<Item = Requirements> {
        let own_fields: HashSet<&OwnFields> = match &self.source {
            PromptSource::Dataset(prompts) => prompts.iter().map(|prompt| &prompt.own_fields).collect(),
            PromptSource::Synthetic(_) | PromptSource::Trace(..) | PromptSource::Sessions(..) => {
                [OwnFields::NONE].into()
            }
        };
        own_fields.into_iter().map(|own| self.plan.protocol.requirements(&self.shape.fields, own))
    }

    pub fn warmup_count(&self, point: &Point) -> u64 {
        let (whole, share) = self.whole(point);
        share.count(whole.warmup_requests() + self.plan.priming_requests(whole))
    }

    /// How many measured requests there are, if they run out.
    pub fn supply(&self, point: &Point) -> Option<u64> {
        let in_all = match &self.source {
            _ if self.plan.reuse_prompts => return None,
            PromptSource::Dataset(_) if self.plan.is_pooling() => self.text_pool.requests(point),
            PromptSource::Dataset(prompts) => prompts.len(),
            PromptSource::Synthetic(_) => return None,
            PromptSource::Trace(_, trace) => trace.calls.len(),
            PromptSource::Sessions(_, trace) => trace.sessions.len(),
        };
        let (_, share) = self.whole(point);
        Some(share.count(in_all as u64))
    }

    /// When each measured request is due, from the start of the schedule. Empty in a closed loop.
    pub fn schedule(&self, point: &Point) -> impl Iterator<Item = u64> + use<'_> {
        let (whole, share) = self.whole(point);
        let numbered = self.whole_schedule(whole).zip(0..);
        numbered.filter(move |&(_, index)| share.owns(index)).map(|(due_us, _)| due_us)
    }

    fn whole_schedule(&self, point: &Point) -> Box<dyn Iterator<Item = u64> + '_> {
        match point.load {
            Load::Closed(_) => Box::new(std::iter::empty()),
            Load::Rate(rate) => Box::new(schedule::of_point(&self.plan, point, rate)),
            Load::Trace(speed) => {
                Box::new(self.source.trace_rows().iter().map(move |row| micros(row.at_s / speed)))
            }
        }
    }

    /// `own_key` counts within this shard.
    pub fn request(&self, own_key: RequestKey<'_>) -> PreparedRequest {
        let (point, share) = self.whole(own_key.point);
        let key = RequestKey { point, index: share.in_whole(own_key.index), ..own_key };
        let RequestKey { attempt, phase, index, .. } = key;
        let mut unique = self.random(&format!("request {} {attempt} {phase:?} {index}", point.id));
        let salt = format!("{:032x}", unique.random::<u128>());
        let session = self.session_id(key).unwrap_or_else(|| salt[..SESSION_ID_DIGITS].to_owned());
        let request = match &self.source {
            PromptSource::Sessions(_, trace) if phase == Phase::Measured => {
                self.start_traced_session(trace, key, session, &mut unique)
            }
            _ => self.prompt_request(key, session, &salt, &mut unique),
        };
        // The first few workers get most arrivals, so a worker's default replica would not spread those evenly.
        let takes_turns = point.load.is_open() || key.is_priming();
        let replica = takes_turns.then(|| (index % self.plan.replica_count()) as usize);
        PreparedRequest { replica, ..request }
    }

    fn prompt_request(
        &self,
        key: RequestKey<'_>,
        session: String,
        salt: &str,
        unique: &mut ChaCha8Rng,
    ) -> PreparedRequest {
        let (content, mut meta) = self.content(key, unique);
        // Rows may differ only in their images.
        let hashed = content.images().fold(Cow::from(&meta.text), |text, image| text + image.sha256.as_str());
        meta.prompt_hash = digest::of_bytes(&*hashed)[..PROMPT_HASH_DIGITS].to_owned();
        let content = self.with_images(content, key, unique);
        meta.session = session;
        meta.own_fields = self.own_fields(key).clone();
        meta.tool_words = meta.own_fields.tool_words();
        if meta.asked_input_tokens.is_some() && self.plan.save_text != SaveText::All {
            meta.text = text::shortened(&meta.text, EXCERPT_BYTES);
        }
        // A warm-up has one turn.
        if self.plan.workload_options.conversations.is_some() && key.phase == Phase::Measured {
            return self.start_conversation(key, content, meta, unique);
        }
        meta.prompt_bytes = content.text_bytes();
        meta.prompt_words = content.text_words();
        meta.note_images(&content);
        let body = self.plan.protocol.body(&self.shape, &content, &meta.own_fields, meta.max_tokens, salt);
        PreparedRequest::new(body, meta)
    }

    /// For a row of a trace that names its session, so that a router sees that session's rows as one.
    fn session_id(&self, key: RequestKey<'_>) -> Option<String> {
        let row =
            self.source.trace_rows().get(key.index as usize).filter(|_| key.phase == Phase::Measured)?;
        let purpose = format!("session {} {} {}", key.point.id, key.attempt, row.session.as_ref()?);
        Some(format!("{:016x}", self.random(&purpose).random::<u64>()))
    }

    fn content(&self, key: RequestKey<'_>, unique: &mut ChaCha8Rng) -> (Content, RequestMeta) {
        if self.plan.is_pooling() {
            return self.pooling_content(key, unique);
        }
        if key.is_short_warmup() {
            return self.warmup_prose(0, SHORT_WARMUP_TOKENS.max(self.min_reply_tokens), key, unique);
        }
        match &self.source {
            PromptSource::Dataset(prompts) => {
                self.dataset_prompt(nth_repeating(prompts, key.index), key, unique)
            }
            PromptSource::Synthetic(source) => {
                self.compose(source, self.outline_of_planned_length(source, key), key, unique)
            }
            PromptSource::Trace(source, trace) => {
                let row = nth_repeating(&trace.calls, key.index);
                let outline = self.outline_of_trace_row(row, trace.block_tokens, key);
                self.compose(source, outline, key, unique)
            }
            // Only warm-ups come here, and they must not put the trace's blocks into the cache.
            PromptSource::Sessions(source, trace) => {
                let first = &nth_repeating(&trace.sessions, key.index).main.steps[0];
                let (input_tokens, output_tokens) = (first.input_tokens, first.output_tokens);
                let row = TraceRequest { input_tokens, output_tokens, ..TraceRequest::default() };
                self.compose(source, self.outline_of_trace_row(&row, 1, key), key, unique)
            }
        }
    }

    /// A warm-up has none, since it is not the row's prompt.
    fn own_fields(&self, key: RequestKey<'_>) -> &OwnFields {
        match &self.source {
            PromptSource::Dataset(prompts) if key.phase == Phase::Measured => {
                &nth_repeating(prompts, key.index).own_fields
            }
            _ => OwnFields::NONE,
        }
    }

    fn random(&self, purpose: &str) -> ChaCha8Rng {
        ChaCha8Rng::from_seed(digest::raw(format!("{} {purpose}", self.plan.nonce)))
    }

    /// It goes by the seed and not the nonce, so that two runs do the same work.
    fn jittered(&self, tokens: u32, purpose: &str, index: u64) -> u32 {
        let Some(share) = self.plan.workload_options.length_jitter else { return tokens };
        let spread = (f64::from(tokens) * share) as u32;
        let mut random =
            ChaCha8Rng::from_seed(digest::raw(format!("jitter {} {purpose} {index}", self.plan.seed)));
        random.random_range(tokens - spread..=tokens.saturating_add(spread))
    }

    fn is_cold(&self) -> bool {
        self.plan.cache == Cache::Cold
    }

    fn has_marker(&self) -> bool {
        self.shape.cache_bust == Some(CacheBust::Marker)
    }

    fn marker(&self, unique: &mut ChaCha8Rng) -> String {
        let words: Vec<&str> = (0..words::MARKER_WORDS).map(|_| *pick(&self.marker_words, unique)).collect();
        format!("[ {} ] ", words.join(" "))
    }

    fn dataset_prompt(
        &self,
        prompt: &Prompt,
        key: RequestKey<'_>,
        unique: &mut ChaCha8Rng,
    ) -> (Content, RequestMeta) {
        let limit = key.point.workload.max_tokens.or(prompt.reply_tokens).unwrap_or(1);
        let max_tokens = self.jittered(limit, "output", key.index);
        let mut content = Content::Messages(prompt.messages.clone());
        let text = content.text().into_owned();
        if key.phase == Phase::Warmup {
            return self.warmup_prose(text.len(), max_tokens, key, unique);
        }
        if let Content::Messages(messages) = &mut content
            && self.has_marker()
        {
            let marker = self.marker(unique);
            if prompt.has_recorded_steps() {
                let of_point =
                    self.marker(&mut self.random(&format!("system {} {}", key.point.id, key.attempt)));
                let shared_bytes = *nth_repeating(&self.shared_system_bytes, key.index);
                system_prompts::mark(messages, shared_bytes, &of_point, &marker);
            } else {
                messages[0].prepend_text(&marker);
            }
        }
        let meta = RequestMeta {
            prompt_id: prompt.id.clone(),
            category: prompt.category.clone(),
            max_tokens,
            answer_key: prompt.answer_key.clone(),
            text,
            ..RequestMeta::default()
        };
        (content, meta)
    }

    /// At least one sentence, and about `bytes` in all.
    fn warmup_prose(
        &self,
        bytes: usize,
        max_tokens: u32,
        key: RequestKey<'_>,
        unique: &mut ChaCha8Rng,
    ) -> (Content, RequestMeta) {
        let first = random_index(&self.warmup_sentences, unique);
        let mut text = self.warmup_sentences[first].clone();
        for sentence in self.warmup_sentences.iter().cycle().skip(first + 1) {
            if text.len() + sentence.len() >= bytes {
                break;
            }
            text.push(' ');
            text.push_str(sentence);
        }
        let content = Content::Text(self.marker(unique) + &text);
        let meta = RequestMeta {
            prompt_id: format!("warmup-{}", key.index),
            max_tokens,
            text,
            ..RequestMeta::default()
        };
        (content, meta)
    }
}

impl PromptSource {
    fn trace_rows(&self) -> &[TraceRequest] {
        match self {
            Self::Trace(_, trace) => &trace.calls,
            Self::Dataset(_) | Self::Synthetic(_) | Self::Sessions(..) => &[],
        }
    }

    fn synthetic(&self) -> Option<&Arc<SyntheticSource>> {
        match self {
            Self::Synthetic(source) | Self::Trace(source, _) | Self::Sessions(source, _) => Some(source),
            Self::Dataset(_) => None,
        }
    }
}

/// Past its end the list starts again.
fn nth_repeating<T>(items: &[T], index: u64) -> &T {
    &items[(index % items.len() as u64) as usize]
}
