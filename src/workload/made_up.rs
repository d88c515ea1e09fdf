//! Requests with synthetic text: of a fixed length, behind a shared prefix, or as a trace has them.

use std::collections::BTreeMap;

use rand::rngs::ChaCha8Rng;

use super::synthetic::{Stretch, Synthetic};
use super::{Content, Prompts, RequestKey, RequestMeta};
use crate::dataset::trace::{BLOCK_TOKENS, Call};
use crate::model::plan::Cache;
use crate::model::record::Phase;

pub(super) struct MadeUp {
    pub parts: Synthetic,
    /// By prompt length, the tokens that the server adds.
    pub added: BTreeMap<u32, i64>,
    /// Empty unless a trace is replayed.
    pub calls: Vec<Call>,
}

impl MadeUp {
    /// What is left of `length` for our own text. A length that was not tried goes by the nearest that was.
    fn room(&self, length: u32) -> usize {
        let nearest = self.added.iter().min_by_key(|(tried, _)| tried.abs_diff(length));
        (i64::from(length) - nearest.map_or(0, |(_, added)| *added)).max(1) as usize
    }
}

impl Prompts {
    pub(super) fn made_up(
        &self,
        source: &MadeUp,
        place: RequestKey<'_>,
        own: &mut ChaCha8Rng,
    ) -> (Content, RequestMeta) {
        let RequestKey { point, phase, index, .. } = place;
        let name = if phase == Phase::Warmup { "warmup" } else { "synthetic" };
        let (mut ticket, shared) = match source.calls.get(index as usize % source.calls.len().max(1)) {
            Some(call) => self.replayed(call, place),
            None => self.of_planned_length(place, format!("{name}-{index}")),
        };
        let length = ticket.asked_input_tokens.unwrap_or(1);
        let mut body = self.random(&format!("{name} {length} {index}"));
        // Without a marker the opening words belong to the prompt, and so repeat with it.
        let mut opening = self.random(&format!("{name} opening {length} {index}"));
        let is_always_new = self.is_marked()
            || point.workload.depth.is_some()
            || self.plan.workload_options.shared_prefix.is_some();
        let composed = source.parts.compose(
            source.room(length),
            shared,
            if is_always_new { own } else { &mut opening },
            &mut body,
        );
        ticket.text = composed.unmarked;
        (composed.content, ticket)
    }

    fn of_planned_length(&self, place: RequestKey<'_>, prompt_id: String) -> (RequestMeta, Vec<Stretch>) {
        let workload = place.point.workload;
        let length = workload.depth.unwrap_or(0)
            + self.jittered(workload.input_tokens.unwrap_or(1), "input", place.index);
        // The end of the warm-up puts each prefix into the cache.
        let primed = place
            .index
            .checked_sub(place.point.warmup_requests())
            .map(|primer| primer / self.plan.replica_count());
        let number = if place.phase == Phase::Warmup { primed } else { Some(place.index) };
        let prefix = self.plan.prefix_of(place.point).zip(number);
        let is_primer = prefix.is_some() && place.phase == Phase::Warmup;
        let ticket = RequestMeta {
            prompt_id,
            asked_input_tokens: Some(length),
            max_tokens: if is_primer {
                1
            } else {
                self.jittered(workload.max_tokens.unwrap_or(1), "output", place.index)
            },
            reusable_tokens: prefix.map(|(prefix, _)| prefix.tokens.into()).filter(|_| !is_primer),
            ..RequestMeta::default()
        };
        let stretch = prefix.map(|(prefix, number)| {
            self.stretch(prefix.tokens, &format!("prefix {}", number % u64::from(prefix.groups)), place)
        });
        (ticket, stretch.into_iter().collect())
    }

    fn replayed(&self, call: &Call, place: RequestKey<'_>) -> (RequestMeta, Vec<Stretch>) {
        let blocks = if place.phase == Phase::Warmup { &[][..] } else { &call.blocks };
        let ticket = RequestMeta {
            prompt_id: format!("line-{}", call.line),
            asked_input_tokens: Some(call.input_tokens),
            max_tokens: call.output_tokens.min(place.point.workload.max_tokens.unwrap_or(u32::MAX)),
            reusable_tokens: (!blocks.is_empty()).then_some(call.reusable_tokens.into()),
            ..RequestMeta::default()
        };
        (
            ticket,
            blocks.iter().map(|hash| self.stretch(BLOCK_TOKENS, &format!("block {hash}"), place)).collect(),
        )
    }

    /// In a cold run it is shared only within one attempt at one point.
    fn stretch(&self, tokens: u32, name: &str, place: RequestKey<'_>) -> Stretch {
        let scope = if self.plan.cache == Cache::Cold {
            format!("{} {}", place.point.id, place.attempt)
        } else {
            String::new()
        };
        Stretch { tokens: tokens as usize, random: self.random(&format!("{name} of {tokens} {scope}")) }
    }
}
