//! A request that is ready to send, what its record will say of it, and which request of the run it is.

use bytes::Bytes;

use super::Dialogue;
use crate::dataset::accuracy::AnswerKey;
use crate::model::plan::Point;
use crate::model::record::{ImageBytes, Phase, PoolingRecord, SessionEnd};
use crate::protocol::{Content, OwnFields};

/// A request that only has to be written to a socket.
pub(crate) struct PreparedRequest {
    pub body: Bytes,
    pub meta: RequestMeta,
    /// In an open loop, from the start of the schedule.
    pub due_us: Option<u64>,
    /// Absent if it goes to the default replica of the worker that takes it.
    pub replica: Option<usize>,
    /// Present if something may follow its reply.
    pub dialogue: Option<Box<Dialogue>>,
    /// Whether it is sent unmeasured, for a session that is measured from its next turn on.
    pub is_lead_in: bool,
}

impl PreparedRequest {
    pub(super) fn new(body: Bytes, meta: RequestMeta) -> Self {
        Self { body, meta, due_us: None, replica: None, dialogue: None, is_lead_in: false }
    }
}

/// What a request's record says about its prompt.
#[derive(Clone, Debug, Default)]
pub(crate) struct RequestMeta {
    pub prompt_id: String,
    pub prompt_hash: String,
    pub category: Option<String>,
    pub conversation: Option<String>,
    pub turn: Option<u32>,
    /// Every request has one. That of a conversation is the same in all its turns.
    pub session: String,
    pub is_subagent: bool,
    /// For a later turn, the pause after the reply before it, unless it is that of --think-time.
    pub pause_us: Option<u64>,
    pub session_end: Option<SessionEnd>,
    pub own_fields: OwnFields,
    pub asked_input_tokens: Option<u32>,
    pub reusable_tokens: Option<u64>,
    pub max_tokens: u32,
    pub answer_key: Option<AnswerKey>,
    pub prompt_bytes: Option<u64>,
    pub prompt_words: Option<u64>,
    pub tool_words: Option<u64>,
    /// The hash of each.
    pub images: Vec<String>,
    pub image_bytes: Option<ImageBytes>,
    pub pooling: Option<PoolingRecord>,
    /// As they were sent, to check an embeddings reply against.
    pub embedded_texts: Vec<String>,
    /// Whether two of a rerank request's documents differ.
    pub has_distinct_inputs: bool,
    /// The prompt without its marker; only the start of a synthetic one, unless all text is saved.
    pub text: String,
}

impl RequestMeta {
    pub(super) fn note_images(&mut self, content: &Content) {
        self.images = content.images().map(|image| image.sha256.clone()).collect();
        self.image_bytes = (!self.images.is_empty()).then(|| ImageBytes {
            sent: content.images().map(|image| image.bytes.len() as u64).sum(),
            original: content.images().map(|image| image.original_bytes as u64).sum(),
        });
    }
}

/// Which request of the run it is.
#[derive(Clone, Copy)]
pub(crate) struct RequestKey<'a> {
    pub point: &'a Point,
    pub attempt: u32,
    pub phase: Phase,
    pub index: u64,
}

impl RequestKey<'_> {
    /// Whether it is one of the requests at the warm-up's end that fill the prefix cache.
    pub(super) fn is_priming(&self) -> bool {
        self.phase == Phase::Warmup && self.index >= self.point.warmup_requests()
    }

    /// Without `--warmup`, each worker sends one short request.
    pub(super) fn is_short_warmup(&self) -> bool {
        self.phase == Phase::Warmup && self.point.warmup.is_none() && !self.is_priming()
    }
}
