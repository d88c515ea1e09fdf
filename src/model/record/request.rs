//! One line of `requests.jsonl`.

use crate::base::json::is_default;
use crate::protocol::{Ending, Usage};
use std::collections::BTreeMap;

use serde::de::{self, DeserializeOwned};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use super::StructureCheck;
use super::run::MAX_NAME_BYTES;

/// The recorder keeps far less of a server's own JSON than this.
const MAX_SERVER_JSON_BYTES: usize = 2 << 20;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Record {
    pub point: String,
    pub attempt: u32,
    pub phase: Phase,
    pub round: u32,
    pub shard: u32,
    pub replica: u32,
    pub worker: u32,

    pub prompt_id: String,
    /// Of the prompt without its cache marker, so it is equal across points.
    pub prompt_hash: String,
    pub category: Option<String>,
    pub conversation: Option<String>,
    pub turn: Option<u32>,
    /// Of one playing of a conversation, with its subagents. It is the value of `--session-header`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub subagent: bool,
    /// The pause that was planned between the reply before it and this turn.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pause_us: Option<u64>,
    /// Why no turn follows an `ok` one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session_end: Option<SessionEnd>,
    pub asked_input_tokens: Option<u32>,
    /// The tokens at the prompt's start that the workload had sent before, on purpose.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reusable_tokens: Option<u64>,
    pub max_tokens: u32,
    /// The bytes of text in the whole prompt, with any history. Absent for token ids.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prompt_bytes: Option<u64>,
    /// The words of that text, between white space.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prompt_words: Option<u64>,
    /// The words in the JSON of the tools that came with this prompt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool_words: Option<u64>,
    /// The SHA-256 of each image that was sent, with any history.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image_bytes: Option<ImageBytes>,
    /// Present for embeddings and rerank, whose whole reply is one chunk.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pooling: Option<PoolingRecord>,

    /// When the request was due: in a closed loop, when its worker became free.
    pub scheduled_us: u64,
    pub sent_us: u64,
    /// Absent when an open connection was reused.
    pub connected_us: Option<u64>,
    /// When its last bytes were handed to the kernel. Absent where `time_source` is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub written_us: Option<u64>,
    pub headers_us: Option<u64>,
    pub first_event_us: Option<u64>,
    pub end_us: u64,
    /// Of the response's times. Absent without a response, and from releases that had only the clock.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_source: Option<TimeSource>,
    /// Whether the first output chunk was read late enough to have the time of what followed it. Likewise the last.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub first_read_late: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub last_read_late: bool,
    /// Each output chunk's arrival, counted from `sent_us`.
    pub chunk_after_us: Vec<u64>,
    pub chunk_bytes: Vec<u32>,
    /// One letter a chunk: see [`ChunkKind`].
    pub chunk_kinds: String,
    /// Present if the server's events told how many tokens each one carried.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token_span: Option<TokenSpan>,
    /// Whether far more reasoning was billed than its text can hold.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub reasoning_is_summary: bool,
    /// Absent if the reply called no tool.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool_calls: Option<u32>,

    pub input_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    pub counts_from: Option<CountSource>,
    /// The server's last `usage`, as sent.
    #[serde(default, deserialize_with = "bounded")]
    pub usage: Option<Value>,
    /// The server's own timings and statistics, as sent, under their own keys.
    #[serde(default, deserialize_with = "bounded")]
    pub server_stats: BTreeMap<String, Value>,

    pub status: Option<u16>,
    pub finish_reason: Option<String>,
    pub outcome: Outcome,
    pub failure: Option<Failure>,
    #[serde(default, deserialize_with = "bounded")]
    pub suspects: Vec<String>,
    /// Present only if the reply's token ids were all streamed, as far as it got, and so could be checked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub harmony_check: Option<HarmonyCheck>,
    /// Present if the request was measured, ended normally, and had tools or a schema.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub structured: Option<StructureCheck>,
    /// 1 for a right answer and 0 for a wrong one; absent if it was not graded.
    pub score: Option<f64>,
    /// Whether it is wrong for holding no answer that could be read, or no code.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unreadable: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub answer: Option<Answer>,
    pub text: Option<Text>,
}

/// Of all of a request's images.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ImageBytes {
    pub sent: u64,
    /// Before any was varied.
    pub original: u64,
}

/// Tokens are counted here without special ones, and where no tokenizer was at hand as one for each word.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct PoolingRecord {
    /// The texts to embed, or the documents.
    pub inputs: u32,
    /// Those without a result, unless `top_n` explains that.
    #[serde(default)]
    pub unanswered: u32,
    /// Of the first vector.
    pub dimensions: Option<u32>,
    /// The fewest tokens that the texts or the documents can have together, and the query.
    pub min_tokens: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub min_query_tokens: u64,
    /// With the query and any marker.
    pub min_tokens_of_longest: u64,
}

impl PoolingRecord {
    /// As the model reads them: the query with each document.
    pub fn min_tokens_read(self) -> u64 {
        self.min_tokens.saturating_add(self.min_query_tokens.saturating_mul(self.inputs.into()))
    }

    pub fn min_tokens_sent(self) -> u64 {
        self.min_tokens.saturating_add(self.min_query_tokens)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum SessionEnd {
    /// The next turn would not have fitted the context.
    ContextFull,
    #[serde(other)]
    LastTurn,
}

/// Where the times of a response come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum TimeSource {
    /// When the kernel received the bytes, however late they were read.
    Kernel,
    /// Of a point: some of its requests had the one, and some the other.
    Mixed,
    /// When the bytes were read. A request has this if any of its reads had no time from the kernel.
    #[serde(other)]
    Clock,
}

impl TimeSource {
    /// Of both together.
    pub(crate) fn and(self, other: Self) -> Self {
        if self == other { self } else { Self::Mixed }
    }
}

/// Where the output chunks lie among the generated tokens. Headers and the wrapping of a call give no text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct TokenSpan {
    /// The tokens that had come by the first output chunk, less that chunk's last one.
    pub before_first_chunk: u64,
    /// The tokens of the events after the last output chunk.
    pub after_last_chunk: u64,
}

/// A reply's token ids against Harmony's grammar.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct HarmonyCheck {
    /// The first violation, if any.
    pub error: Option<GrammarError>,
    /// Whether it was cut inside a healthy header, which is no error.
    pub cut_in_header: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct GrammarError {
    /// As `Failure::harmony` names it.
    pub kind: String,
    /// What is wrong, such as `Unknown role: robot`. With `--save-text none`, without the model's words.
    pub message: String,
    /// The index of the token at which it shows, from 0.
    pub position: u64,
    pub token: u32,
    /// The tokens around it, as text. Absent with `--save-text none`.
    pub context: Option<String>,
}

/// Parsed JSON takes up to fifty times the memory of its text.
fn bounded<'de, D: Deserializer<'de>, T: DeserializeOwned>(deserializer: D) -> Result<T, D::Error> {
    let json = <&RawValue>::deserialize(deserializer)?.get();
    if json.len() > MAX_SERVER_JSON_BYTES {
        return Err(de::Error::custom("a field is past its limit of 2 MiB"));
    }
    serde_json::from_str(json).map_err(de::Error::custom)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Phase {
    Warmup,
    #[default]
    Measured,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Outcome {
    #[default]
    Ok,
    Failed,
    CutOff,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Failure {
    pub kind: String,
    /// Which parser error, when the kind is `harmony`.
    pub harmony: Option<String>,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum CountSource {
    /// The server's own count. All others are estimates.
    Usage,
    /// The text, counted with the model's tokenizer.
    Tokenizer,
    /// The chunks, at the tokens per chunk of the replies that had usage.
    Chunks,
    /// The text, counted with o200k_base, which is probably not the model's tokenizer.
    StandIn,
}

/// What a score was given for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Answer {
    pub expected: String,
    /// Absent if the reply held none.
    pub given: Option<String>,
}

/// A sample of what was asked and answered.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Text {
    pub prompt: String,
    pub reasoning: String,
    pub answer: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum ChunkKind {
    Content = b'c',
    Reasoning = b'r',
    ToolCall = b't',
    /// Reasoning and the start of the answer in one chunk.
    Mixed = b'm',
    /// Content before the answer that is only whitespace.
    Whitespace = b'w',
    /// The whole reply of embeddings or rerank.
    Pooled = b'p',
}

impl ChunkKind {
    /// For a letter of `chunk_kinds`.
    pub fn is_answer(letter: u8) -> bool {
        [Self::Reasoning, Self::Whitespace, Self::Pooled].iter().all(|&kind| letter != kind as u8)
    }
}

impl Record {
    /// Kinds become keys of the summary, and are copied into its findings and tables.
    pub fn check_stored(&self) -> Result<(), String> {
        let mut kinds: Vec<&String> = self.suspects.iter().collect();
        if let Some(failure) = &self.failure {
            kinds.push(&failure.kind);
            kinds.extend(&failure.harmony);
        }
        if let Some(HarmonyCheck { error: Some(error), .. }) = &self.harmony_check {
            kinds.push(&error.kind);
        }
        if kinds.iter().any(|kind| kind.len() > MAX_NAME_BYTES) {
            return Err(format!("a kind of failure or suspect is past the limit of {MAX_NAME_BYTES} bytes"));
        }
        Ok(())
    }

    /// The same record on a clock that started `offset_us` earlier.
    pub fn later_by(mut self, offset_us: u64) -> Self {
        let always = [&mut self.scheduled_us, &mut self.sent_us, &mut self.end_us];
        let sometimes =
            [&mut self.connected_us, &mut self.written_us, &mut self.headers_us, &mut self.first_event_us];
        for at_us in always.into_iter().chain(sometimes.into_iter().flatten()) {
            *at_us = at_us.saturating_add(offset_us);
        }
        self
    }

    pub fn reported(&self) -> Usage {
        Usage::of(self.usage.as_ref(), self.server_stats.get("timings"))
    }

    /// Whether the token limit or the context may have ended it.
    pub fn may_be_cut(&self) -> bool {
        let Self { output_tokens, max_tokens, .. } = *self;
        Ending { finish_reason: self.finish_reason.as_deref(), output_tokens, max_tokens, token_ids: &[] }
            .may_be_cut()
    }

    /// How many prompts its input tokens are of: the inputs of a batch, or else one.
    pub fn prompt_count(&self) -> u32 {
        self.pooling.map_or(1, |pooling| pooling.inputs)
    }

    /// The inputs of an `ok` embeddings or rerank request that count towards throughput. Zero for any other.
    pub fn pooled_inputs(&self) -> u32 {
        match self.pooling {
            Some(pooling) if self.outcome == Outcome::Ok => pooling.inputs.saturating_sub(pooling.unanswered),
            Some(_) | None => 0,
        }
    }

    /// From when it was due until it was sent.
    pub fn wait_us(&self) -> u64 {
        self.sent_us.saturating_sub(self.scheduled_us)
    }

    /// From its last output, or its sending if it had none, until its end.
    pub fn silent_at_end_us(&self) -> u64 {
        let age_us = self.end_us.saturating_sub(self.sent_us);
        age_us.saturating_sub(self.chunk_after_us.last().copied().unwrap_or(0))
    }

    /// Reasoning that was billed but never streamed, as hosted reasoning models do.
    pub fn hidden_reasoning_tokens(&self) -> u64 {
        if self.streamed_reasoning() { 0 } else { self.billed_reasoning_tokens() }
    }

    /// As the usage names them, or else those that only its total has.
    pub fn billed_reasoning_tokens(&self) -> u64 {
        let usage = self.reported();
        if usage.reasoning_includes_calls && self.tool_calls.is_some() {
            return 0;
        }
        let named = usage.reasoning_tokens.unwrap_or(0);
        if named > 0 {
            return named;
        }
        let (Some(generated), Some(completion)) = (usage.generated_tokens(), usage.output_tokens) else {
            return 0;
        };
        // Earlier releases left those out of `output_tokens`.
        let is_counted =
            self.counts_from == Some(CountSource::Usage) && self.output_tokens == Some(generated);
        if is_counted { generated - completion } else { 0 }
    }

    /// The chunks with a part of the answer.
    pub fn answer_chunks(&self) -> usize {
        self.chunk_kinds.bytes().filter(|&kind| ChunkKind::is_answer(kind)).count()
    }

    pub fn streamed_reasoning(&self) -> bool {
        self.chunk_kinds
            .bytes()
            .any(|kind| kind == ChunkKind::Reasoning as u8 || kind == ChunkKind::Mixed as u8)
    }

    /// The output tokens that the chunks carried.
    pub fn streamed_tokens(&self) -> Option<u64> {
        Some(self.output_tokens?.saturating_sub(self.hidden_reasoning_tokens()))
    }

    pub fn streamed_bytes(&self) -> u64 {
        self.chunk_bytes.iter().map(|&bytes| u64::from(bytes)).sum()
    }
}
