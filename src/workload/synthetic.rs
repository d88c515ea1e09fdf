//! Requests with synthetic text: of a fixed length, behind a shared prefix, or as a trace has them.

use std::collections::BTreeMap;

use rand::rngs::ChaCha8Rng;

use super::composer::{Composer, SharedSegment};
use super::{Prompts, RequestKey, RequestMeta};
use crate::dataset::trace::TraceRequest;
use crate::model::plan::{Cache, Point};
use crate::model::record::Phase;
use crate::protocol::Content;

pub(super) struct SyntheticSource {
    pub composer: Composer,
    /// By prompt length, the tokens that the server adds, as for its chat template.
    pub added_tokens: BTreeMap<u32, i64>,
}

/// A synthetic request before it has any text.
pub(super) struct RequestOutline {
    meta: RequestMeta,
    shared: Vec<SharedSegment>,
}

impl SyntheticSource {
    /// What is left of `length` for our own text. A length that was not tried goes by the nearest that was.
    pub fn own_tokens(&self, length: u32) -> usize {
        let nearest = self.added_tokens.iter().min_by_key(|(tried, _)| tried.abs_diff(length));
        (i64::from(length) - nearest.map_or(0, |(_, added)| *added)).max(1) as usize
    }
}

/// In a trace, `--max-tokens` only shortens replies.
fn capped(output_tokens: u32, point: &Point) -> u32 {
    output_tokens.min(point.workload.max_tokens.unwrap_or(u32::MAX))
}

pub(super) fn id_prefix(phase: Phase) -> &'static str {
    match phase {
        Phase::Warmup => "warmup",
        Phase::Measured => "synthetic",
    }
}

impl Prompts {
    /// `unique` is the generator that no other request has.
    pub(super) fn compose(
        &self,
        source: &SyntheticSource,
        outline: RequestOutline,
        key: RequestKey<'_>,
        unique: &mut ChaCha8Rng,
    ) -> (Content, RequestMeta) {
        let RequestOutline { mut meta, shared } = outline;
        let RequestKey { point, phase, index, .. } = key;
        let prefix = id_prefix(phase);
        let length = meta.asked_input_tokens.unwrap_or(1);
        let mut body = self.random(&format!("{prefix} {length} {index}"));
        // Without a marker the opening words belong to the prompt, and so repeat with it.
        let mut repeating = self.random(&format!("{prefix} opening {length} {index}"));
        let is_always_new = self.has_marker()
            || point.workload.depth.is_some()
            || self.plan.workload_options.shared_prefix.is_some();
        let opening = if is_always_new { unique } else { &mut repeating };
        let composed = source.composer.compose(source.own_tokens(length), shared, opening, &mut body);
        meta.text = composed.unmarked;
        (composed.content, meta)
    }

    pub(super) fn outline_of_planned_length(
        &self,
        source: &SyntheticSource,
        key: RequestKey<'_>,
    ) -> RequestOutline {
        let RequestKey { point, phase, index, .. } = key;
        let workload = point.workload;
        let input_tokens = self.jittered(workload.input_tokens.unwrap_or(1), "input", index);
        let mut meta = RequestMeta {
            prompt_id: format!("{}-{index}", id_prefix(phase)),
            asked_input_tokens: Some(workload.depth.unwrap_or(0) + input_tokens),
            max_tokens: self.jittered(workload.max_tokens.unwrap_or(1), "output", index),
            ..RequestMeta::default()
        };
        let Some(prefix) = self.plan.prefix_of(point) else {
            return RequestOutline { meta, shared: Vec::new() };
        };
        let number = match phase {
            Phase::Measured => {
                meta.reusable_tokens = Some(prefix.tokens.into());
                index
            }
            // The requests after the ordinary warm-ups put each prefix into each replica's cache.
            Phase::Warmup if key.is_priming() => {
                meta.max_tokens = self.min_reply_tokens;
                (index - point.warmup_requests()) / self.plan.replica_count()
            }
            Phase::Warmup => return RequestOutline { meta, shared: Vec::new() },
        };
        let name = format!("prefix {}", number % u64::from(prefix.groups));
        let mut tokens = prefix.tokens;
        // The tools and the template come before a system prompt, and are a part of what is shared.
        if source.composer.shares_system_prompt {
            let length = workload.input_tokens.unwrap_or(1);
            tokens = tokens.saturating_sub(length.saturating_sub(source.own_tokens(length) as u32)).max(1);
        }
        RequestOutline { meta, shared: vec![self.segment(tokens, &name, key)] }
    }

    pub(super) fn outline_of_trace_row(
        &self,
        row: &TraceRequest,
        block_tokens: u32,
        key: RequestKey<'_>,
    ) -> RequestOutline {
        // A warm-up must not put the trace's blocks into the cache.
        let blocks = if key.phase == Phase::Warmup { &[][..] } else { &row.blocks };
        let meta = RequestMeta {
            prompt_id: format!("line-{}", row.line),
            asked_input_tokens: Some(row.input_tokens),
            max_tokens: capped(row.output_tokens, key.point),
            reusable_tokens: (!blocks.is_empty()).then_some(row.reusable_tokens.into()),
            ..RequestMeta::default()
        };
        let shared =
            blocks.iter().map(|hash| self.segment(block_tokens, &format!("block {hash}"), key)).collect();
        RequestOutline { meta, shared }
    }

    /// In a cold run it is shared only within one attempt at one point.
    fn segment(&self, tokens: u32, name: &str, key: RequestKey<'_>) -> SharedSegment {
        let scope = match self.plan.cache {
            Cache::Cold => format!("{} {}", key.point.id, key.attempt),
            Cache::Keep => String::new(),
        };
        SharedSegment { tokens: tokens as usize, random: self.random(&format!("{name} of {tokens} {scope}")) }
    }
}
