//! Turns a finished request into its record: counts its tokens, checks its text and samples it.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value;
use serde_json::value::RawValue;

use super::FinishedRequest;
use crate::analysis::suspects;
use crate::base::text::shortened;
use crate::client::{ExchangeOutcome, Secrets};
use crate::dataset::tokenizer::LocalTokenizer;
use crate::model::plan::{Plan, SaveText};
use crate::model::record::{Answer, CountSource, Outcome, Phase, Record, Text};
use crate::protocol::Protocol;

const ORDINARY_SAMPLES: u32 = 3;
const SAMPLES_PER_TROUBLE: u32 = 5;
const SAMPLE_BYTES: usize = 2000;
/// About half a million tokens. Three such texts fit in an archive's line even if every byte is escaped.
const WHOLE_TEXT_BYTES: usize = 2 << 20;
/// Far above any engine's `usage` or statistics.
const MAX_STATS_BYTES: usize = 64 << 10;

pub(crate) struct RecordBuilder {
    chat: bool,
    shard: u32,
    save_text: SaveText,
    secrets: Secrets,
    tokenizer: Option<Arc<LocalTokenizer>>,
    /// Over the measured replies that had usage.
    counted_tokens: u64,
    counted_chunks: u64,
    counted_input_tokens: u64,
    counted_prompt_bytes: u64,
    /// By point and by kind of trouble.
    samples_taken: HashMap<(String, String), u32>,
}

impl RecordBuilder {
    pub fn new(plan: &Plan, secrets: Secrets, tokenizer: Option<Arc<LocalTokenizer>>) -> Self {
        Self {
            chat: plan.protocol == Protocol::Chat,
            shard: plan.shard.as_ref().map_or(0, |sharding| sharding.shard.index),
            save_text: plan.save_text,
            secrets,
            tokenizer,
            counted_tokens: 0,
            counted_chunks: 0,
            counted_input_tokens: 0,
            counted_prompt_bytes: 0,
            samples_taken: HashMap::new(),
        }
    }

    pub fn record(&mut self, finished: FinishedRequest) -> Record {
        let FinishedRequest { labels, worker, replica, ticket, scheduled_us, exchange } = finished;
        let reply = exchange.reply;
        let (outcome, failure) = match &exchange.ending {
            ExchangeOutcome::Ok => (Outcome::Ok, None),
            ExchangeOutcome::Failed(fault) => {
                (Outcome::Failed, Some(fault.to_record(self.chat, exchange.status, &self.secrets)))
            }
            ExchangeOutcome::CutOff | ExchangeOutcome::Unsent(_) => (Outcome::CutOff, None),
        };
        let stats = reply
            .server_stats
            .iter()
            .filter_map(|(key, stats)| Some(((*key).to_owned(), self.as_sent(stats)?)));
        let mut record = Record {
            point: labels.point,
            attempt: labels.attempt,
            phase: labels.phase,
            round: labels.round,
            shard: self.shard,
            replica,
            worker,
            prompt_id: shortened(&ticket.prompt_id, SAMPLE_BYTES),
            prompt_hash: ticket.prompt_hash,
            category: ticket.category.map(|name| shortened(&name, SAMPLE_BYTES)),
            conversation: ticket.conversation,
            turn: ticket.turn,
            reusable_tokens: ticket.reusable_tokens,
            asked_input_tokens: ticket.asked_input_tokens,
            max_tokens: ticket.max_tokens,
            scheduled_us,
            sent_us: exchange.sent_us,
            connected_us: exchange.connected_us,
            headers_us: exchange.headers_us,
            first_event_us: reply.first_event_us,
            end_us: exchange.end_us,
            chunk_after_us: reply.chunks.iter().map(|chunk| chunk.at_us - exchange.sent_us).collect(),
            chunk_bytes: reply.chunks.iter().map(|chunk| chunk.bytes).collect(),
            chunk_kinds: reply.chunks.iter().map(|chunk| char::from(chunk.kind as u8)).collect(),
            usage: reply.usage.and_then(|usage| self.as_sent(&usage)),
            server_stats: stats.collect(),
            status: exchange.status,
            finish_reason: reply
                .finish_reason
                .map(|reason| shortened(&self.secrets.redact(&reason), SAMPLE_BYTES)),
            outcome,
            failure,
            ..Record::default()
        };
        let readable = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let text = Text {
            prompt: ticket.text,
            reasoning: readable(&reply.reasoning),
            answer: readable(&reply.answer),
        };
        self.count(&mut record, &text);
        if outcome == Outcome::Ok {
            record.suspects = suspects::suspects(&record, &text, self.chat);
        }
        // A reply that ran into its limit may not have reached its answer.
        if let Some(expected) = ticket
            .expected
            .filter(|_| outcome == Outcome::Ok && record.finish_reason.as_deref() != Some("length"))
        {
            let (given, is_right) = expected.mark(&self.secrets.redact(&text.answer));
            record.score = Some(f64::from(is_right));
            let expected = shortened(&expected.to_string(), SAMPLE_BYTES);
            record.answer = (self.save_text != SaveText::None).then_some(Answer { expected, given });
        }
        record.text = self.sample(&record, &text);
        record
    }

    pub fn tokens_per_chunk(&self) -> Option<f64> {
        (self.counted_chunks > 0).then(|| self.counted_tokens as f64 / self.counted_chunks as f64)
    }

    fn as_sent(&self, json: &RawValue) -> Option<Value> {
        let json = Some(json.get()).filter(|json| json.len() <= MAX_STATS_BYTES)?;
        let mut value = serde_json::from_str(json).ok()?;
        self.secrets.redact_json(&mut value);
        Some(value)
    }

    fn count(&mut self, record: &mut Record, text: &Text) {
        let chunks = record.chunk_bytes.len() as u64;
        let reported = record.reported();
        // Ollama puts an all-zero usage on every chunk, which is all that a cut-off stream has.
        record.input_tokens = reported.input_tokens.filter(|&tokens| tokens > 0);
        record.output_tokens = reported
            .output_tokens
            .filter(|&tokens| tokens > 0 || (chunks == 0 && record.input_tokens.is_some()));
        if let (Some(input), Some(streamed)) = (record.input_tokens, record.streamed_tokens()) {
            record.counts_from = Some(CountSource::Usage);
            if record.phase == Phase::Measured && record.outcome == Outcome::Ok && chunks > 0 {
                self.counted_tokens += streamed;
                self.counted_chunks += chunks;
                self.counted_input_tokens += input;
                self.counted_prompt_bytes += text.prompt.len() as u64;
            }
        } else if record.phase == Phase::Measured
            && (record.outcome == Outcome::Ok || (record.outcome == Outcome::CutOff && chunks > 0))
        {
            self.estimate(record, text);
        }
    }

    fn estimate(&self, record: &mut Record, text: &Text) {
        let chunks = record.chunk_bytes.len() as u64;
        let asked = record.asked_input_tokens.map(u64::from);
        let by_text = |tokenizer: &LocalTokenizer| {
            let count = |text: &str| tokenizer.count(text).ok().map(|tokens| tokens as u64);
            Some((asked.or_else(|| count(&text.prompt))?, count(&text.reasoning)? + count(&text.answer)?))
        };
        let by_chunks = |tokens_per_chunk: f64| {
            let tokens_per_byte = self.counted_input_tokens as f64 / self.counted_prompt_bytes.max(1) as f64;
            let input = asked.unwrap_or((text.prompt.len() as f64 * tokens_per_byte).round() as u64);
            (input, (chunks as f64 * tokens_per_chunk).round() as u64)
        };
        let estimate =
            (self.tokenizer.as_deref().and_then(by_text).map(|counts| (CountSource::Tokenizer, counts)))
                .or_else(|| Some((CountSource::Chunks, by_chunks(self.tokens_per_chunk()?))))
                .or_else(|| Some((CountSource::StandIn, by_text(&LocalTokenizer::stand_in())?)));
        let Some((source, (input, output))) = estimate else { return };
        record.counts_from = Some(source);
        record.input_tokens.get_or_insert(input);
        // A chunk holds at least one token, and a reply no more than was allowed.
        record.output_tokens.get_or_insert(output.min(record.max_tokens.into()).max(chunks));
    }

    fn sample(&mut self, record: &Record, text: &Text) -> Option<Text> {
        let wrong = "wrong_answer".to_owned();
        let trouble = match &record.failure {
            Some(failure) => Some(failure.harmony.as_ref().unwrap_or(&failure.kind)),
            None => record.suspects.first().or((record.score == Some(0.0)).then_some(&wrong)),
        };
        let limit = match self.save_text {
            SaveText::None => return None,
            SaveText::All => WHOLE_TEXT_BYTES,
            SaveText::Samples if record.phase == Phase::Warmup || record.outcome == Outcome::CutOff => {
                return None;
            }
            SaveText::Samples => {
                let key = (record.point.clone(), trouble.cloned().unwrap_or_default());
                let taken = self.samples_taken.entry(key).or_default();
                if *taken == if trouble.is_some() { SAMPLES_PER_TROUBLE } else { ORDINARY_SAMPLES } {
                    return None;
                }
                *taken += 1;
                SAMPLE_BYTES
            }
        };
        let keep = |text: &str| shortened(&self.secrets.redact(text), limit);
        // A long reply may go wrong only late.
        let keep_reply = |part: &str| match suspects::from_corruption(part)
            .filter(|rest| part.len() - rest.len() > limit / 2)
        {
            Some(rest) if !record.suspects.is_empty() => format!("…{}", keep(rest)),
            _ => keep(part),
        };
        Some(Text {
            prompt: keep(&text.prompt),
            reasoning: keep_reply(&text.reasoning),
            answer: keep_reply(&text.answer),
        })
    }
}
