//! Turns a finished request into its record: counts its tokens, checks and grades its text, and samples it.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;
use serde_json::value::RawValue;

use super::FinishedRequest;
use super::id_check::{self, RequestTraits};
use super::marks::{HeldRecord, ReplyGrader};
use super::pooling_check::{PoolingChecker, ProbeInput};
use super::structure_check::StructureRecorder;
use super::text_samples::{SAMPLE_BYTES, TextSampler};
use super::think_template::ThinkTemplate;
use super::token_counts::TokenCounter;
use crate::analysis::harmony_grammar;
use crate::analysis::suspects::{self, Evidence};
use crate::base::json::{MAX_DEPTH, depth};
use crate::base::text::shortened;
use crate::client::{Asked, Exchange, ExchangeOutcome, Reply, Secrets};
use crate::dataset::tokenizer::LocalTokenizer;
use crate::engine;
use crate::model::plan::SaveText;
use crate::model::record::{HarmonyCheck, Outcome, Phase, Record, RunInfo, Text};
use crate::protocol::{FinishReason, OwnFields, Protocol, RequestShape, token_ids, without_image_data};

/// Far above any engine's `usage` or statistics.
const MAX_STATS_BYTES: usize = 64 << 10;
const MAX_GRAMMAR_MESSAGE_BYTES: usize = 600;
const MAX_FINISH_REASON_BYTES: usize = 64;

pub(crate) struct RecordBuilder {
    protocol: Protocol,
    request: RequestTraits,
    context_length: Option<u64>,
    zeroes_input_details: bool,
    structure: StructureRecorder,
    pooling: PoolingChecker,
    /// What the images of `--images` add to a prompt.
    generated_image_tokens: u32,
    think_template: ThinkTemplate,
    shard: u32,
    save_text: SaveText,
    secrets: Secrets,
    counter: TokenCounter,
    grader: ReplyGrader,
    sampler: TextSampler,
}

impl RecordBuilder {
    /// `shape` is as it is sent. That of `run` is redacted, which may have changed a schema.
    pub fn new(
        run: &RunInfo,
        shape: &RequestShape,
        secrets: Secrets,
        tokenizer: Option<Arc<LocalTokenizer>>,
    ) -> Self {
        let plan = &run.plan;
        Self {
            protocol: plan.protocol,
            request: RequestTraits::of(shape),
            context_length: run.server.context_length,
            zeroes_input_details: engine::of(&run.server).zeroes_input_details,
            structure: StructureRecorder::new(plan.protocol, shape, plan.save_text, secrets.clone()),
            pooling: PoolingChecker::new(run, shape),
            generated_image_tokens: run.server.generated_image_tokens(plan),
            think_template: ThinkTemplate::default(),
            shard: plan.shard.as_ref().map_or(0, |sharding| sharding.shard.index),
            save_text: plan.save_text,
            counter: TokenCounter::new(tokenizer),
            grader: ReplyGrader { save_text: plan.save_text, secrets: secrets.clone() },
            sampler: TextSampler::new(plan.save_text, secrets.clone()),
            secrets,
        }
    }

    /// All but what depends on the mark, which running code gives only later.
    pub fn begin(&mut self, mut finished: FinishedRequest) -> HeldRecord {
        if self.protocol.task().is_pooling() {
            return self.begin_pooled(finished);
        }
        let FinishedRequest { meta, exchange: Exchange { reply, .. }, .. } = &mut finished;
        if self.protocol.capabilities().hides_limits
            && reply.used_all_room(meta.max_tokens, self.context_length)
        {
            reply.finish_reason = Some("length".to_owned());
        }
        let ignores_eos = self.request.ignores_eos;
        reply.separate_reasoning(Asked { prompt: &meta.text, max_tokens: meta.max_tokens, ignores_eos });
        let may_be_cut = reply.may_be_cut(meta.max_tokens);
        self.think_template.apply(reply, may_be_cut);
        reply.mark_leading_whitespace();
        let mut record = self.as_observed(&finished);
        let FinishedRequest { meta, exchange, .. } = finished;
        let text = Text {
            prompt: meta.text,
            reasoning: String::from_utf8_lossy(&exchange.reply.reasoning).into_owned(),
            answer: String::from_utf8_lossy(&exchange.reply.answer).into_owned(),
        };
        self.counter.count(&mut record, &text);
        if !exchange.reply.has_several_choices
            && let Some(tokens) = record.reported().generated_tokens()
        {
            record.token_span = exchange.reply.token_progress.span(tokens);
        }
        record.reasoning_is_summary = suspects::is_reasoning_summary(&record, &text);
        self.check(&mut record, &exchange.reply, &meta.own_fields, &text, may_be_cut);
        // A reply that its limit cut may not have reached its answer. One that says `stop` there is graded,
        // since a short answer often fills a small limit exactly.
        let was_cut = record.finish_reason.as_deref().map(FinishReason::of) == Some(FinishReason::Length);
        let key = if record.outcome == Outcome::Ok && !was_cut { meta.answer_key.as_ref() } else { None };
        self.grader.grade(record, text, key)
    }

    fn begin_pooled(&mut self, mut finished: FinishedRequest) -> HeldRecord {
        let reply = finished.exchange.decode_pooled();
        let mut record = self.as_observed(&finished);
        if let Some(reply) = &reply {
            self.pooling.check(&mut record, &finished.meta, reply);
        }
        let text = Text { prompt: finished.meta.text, ..Text::default() };
        self.counter.count_pooled(&mut record, &text);
        self.grader.grade(record, text, None)
    }

    pub fn take_probes(&mut self) -> Vec<ProbeInput> {
        self.pooling.take_probes()
    }

    pub fn finish(&mut self, mut held: HeldRecord) -> Record {
        self.grader.mark_code(&mut held);
        let HeldRecord { mut record, text, .. } = held;
        record.text = self.sampler.sample(&record, &text);
        record
    }

    #[cfg(any(test, fuzzing))]
    pub fn record(&mut self, finished: FinishedRequest) -> Record {
        let held = self.begin(finished);
        self.finish(held)
    }

    pub fn tokens_per_chunk(&self) -> Option<f64> {
        self.counter.tokens_per_chunk()
    }

    /// Fills in `structured`, `harmony_check` and `suspects`.
    fn check(
        &mut self,
        record: &mut Record,
        reply: &Reply,
        own_fields: &OwnFields,
        text: &Text,
        may_be_cut: bool,
    ) {
        let mut structure_faults = Vec::new();
        if record.outcome == Outcome::Ok
            && record.phase == Phase::Measured
            && let Some((check, kinds)) = self.structure.check(reply, own_fields, may_be_cut)
        {
            record.structured = Some(check);
            structure_faults = kinds;
        }
        let parses_replies = self.protocol.capabilities().parses_replies;
        let has_own_stops = self.request.has_own_stops;
        let mut evidence = Evidence {
            parses_replies,
            has_own_stops,
            may_be_cut,
            structure_faults: &structure_faults,
            ..Evidence::default()
        };
        if parses_replies && let Some(parsed) = id_check::check(record, reply, self.request) {
            evidence.harmony_ids = &reply.token_ids;
            evidence.has_unknown_channel = parsed.has_unknown_channel;
            evidence.has_header_in_body = parsed.has_header_in_body;
            record.harmony_check = Some(self.redacted_check(parsed.check));
        }
        record.suspects = suspects::suspects(record, text, &evidence);
    }

    fn redacted_check(&self, mut check: HarmonyCheck) -> HarmonyCheck {
        if let Some(error) = &mut check.error {
            if self.save_text == SaveText::None {
                harmony_grammar::remove_text(error);
            }
            error.message = shortened(&self.secrets.redact(&error.message), MAX_GRAMMAR_MESSAGE_BYTES);
            error.context = error.context.as_ref().map(|context| self.secrets.redact(context));
        }
        check
    }

    /// The fields that need no look at the reply's text.
    fn as_observed(&self, finished: &FinishedRequest) -> Record {
        let FinishedRequest { labels, meta, exchange, .. } = finished;
        let reply = &exchange.reply;
        let (outcome, failure) = match &exchange.outcome {
            ExchangeOutcome::Ok => (Outcome::Ok, None),
            ExchangeOutcome::Failed(error) => {
                let mut failure = error.to_record(self.protocol, exchange.status, &self.secrets);
                if !meta.images.is_empty() {
                    failure.message = without_image_data(&failure.message);
                }
                (Outcome::Failed, Some(failure))
            }
            ExchangeOutcome::CutOff | ExchangeOutcome::Unsent(_) => (Outcome::CutOff, None),
        };
        let stats = reply
            .server_stats
            .iter()
            .filter_map(|(key, stats)| Some(((*key).to_owned(), self.redacted_stats(stats)?)));
        let image_tokens = if meta.images.is_empty() { 0 } else { self.generated_image_tokens };
        Record {
            point: labels.point.clone(),
            attempt: labels.attempt,
            phase: labels.phase,
            round: labels.round,
            shard: self.shard,
            replica: finished.replica,
            worker: finished.worker,
            prompt_id: self.redacted_name(&meta.prompt_id),
            prompt_hash: meta.prompt_hash.clone(),
            category: meta.category.as_ref().map(|name| self.redacted_name(name)),
            conversation: meta.conversation.as_ref().map(|id| self.redacted_name(id)),
            turn: meta.turn,
            session: meta.conversation.as_ref().map(|_| meta.session.clone()),
            subagent: meta.is_subagent,
            pause_us: meta.pause_us,
            session_end: meta.session_end.filter(|_| outcome == Outcome::Ok),
            reusable_tokens: meta.reusable_tokens,
            asked_input_tokens: meta.asked_input_tokens.map(|tokens| tokens.saturating_add(image_tokens)),
            max_tokens: meta.max_tokens,
            prompt_bytes: meta.prompt_bytes,
            prompt_words: meta.prompt_words,
            tool_words: meta.tool_words,
            images: meta.images.clone(),
            image_bytes: meta.image_bytes,
            pooling: meta.pooling,
            scheduled_us: finished.scheduled_us,
            sent_us: exchange.sent_us,
            connected_us: exchange.connected_us,
            written_us: exchange.written_us,
            headers_us: exchange.headers_us,
            first_event_us: reply.first_event_us,
            end_us: exchange.end_us,
            time_source: exchange.time_source,
            first_read_late: exchange.first_read_late,
            last_read_late: exchange.last_read_late,
            chunk_after_us: reply.chunks.iter().map(|chunk| chunk.at_us - exchange.sent_us).collect(),
            chunk_bytes: reply.chunks.iter().map(|chunk| chunk.bytes).collect(),
            chunk_kinds: reply.chunks.iter().map(|chunk| char::from(chunk.kind as u8)).collect(),
            tool_calls: Some(reply.tool_calls.count()).filter(|&calls| calls > 0),
            usage: reply.usage.as_ref().and_then(|usage| self.stored_usage(usage)),
            server_stats: stats.collect(),
            status: exchange.status,
            finish_reason: reply
                .finish_reason
                .as_ref()
                .map(|reason| shortened(&self.secrets.redact(reason), MAX_FINISH_REASON_BYTES)),
            outcome,
            failure,
            ..Record::default()
        }
    }

    fn redacted_name(&self, name: &str) -> String {
        shortened(&self.secrets.redact_name(name), SAMPLE_BYTES)
    }

    /// Without the token ids that SGLang lists among them, which would put every reply's text in the archive.
    fn stored_usage(&self, usage: &RawValue) -> Option<Value> {
        const DETAILS: &str = "input_tokens_details";
        let mut usage = self.redacted_json(usage)?;
        if self.zeroes_input_details && usage[DETAILS]["cached_tokens"] == 0 {
            usage.as_object_mut()?.remove(DETAILS);
        }
        Some(usage)
    }

    fn redacted_stats(&self, stats: &RawValue) -> Option<Value> {
        if !stats.get().contains(token_ids::SGLANG_IDS_KEY) {
            return self.redacted_json(stats);
        }
        let mut fields: BTreeMap<String, &RawValue> = serde_json::from_str(stats.get()).ok()?;
        fields.remove(token_ids::SGLANG_IDS_KEY);
        self.redacted_json(&serde_json::value::to_raw_value(&fields).ok()?)
    }

    fn redacted_json(&self, json: &RawValue) -> Option<Value> {
        // A record has statistics one level down, under their keys.
        if json.get().len() > MAX_STATS_BYTES || depth(json.get().as_bytes()) >= MAX_DEPTH {
            return None;
        }
        let mut value = serde_json::from_str(json.get()).ok()?;
        self.secrets.redact_json(&mut value);
        Some(value)
    }
}
