//! The server did other work than was asked, or its work had to be estimated.

use super::{FindingDraft, PointContext, advice, out_of, percent};
use crate::analysis::PointSummary;
use crate::analysis::diagnostics::{CutPrompts, CutReplies, Diagnostics, LengthMismatches};
use crate::analysis::stats::ratio;
use crate::engine::Support;
use crate::model::plan::Cache;
use crate::model::record::CountSource;
use crate::protocol::CacheBust;
use crate::protocol::Task;

/// A smaller share of the tokens is worth a note and no more.
const MIN_WARNING_SHARE: f64 = 0.01;
/// The share of the prompt tokens that came from the cache.
const MIN_UNINTENDED_HIT_RATE: f64 = 0.02;

struct MismatchSummary {
    /// `2 of 8 replies had 51 tokens on average where 512 were asked`.
    sentence: String,
    /// The error, as a share of the tokens of all `ok` requests.
    share: f64,
}

impl MismatchSummary {
    fn of(mismatches: LengthMismatches, point: &PointSummary, plural: &str) -> Option<Self> {
        let LengthMismatches { requests, asked_tokens, found_tokens, absolute_error } = mismatches;
        let mean_asked = ratio(asked_tokens, requests as f64)?;
        let mean_found = (found_tokens / requests as f64 * 10.0).round() / 10.0;
        let sentence = format!(
            "{} had {mean_found} tokens on average where {mean_asked:.0} were asked",
            out_of(requests, point.requests.ok, plural)
        );
        Some(Self { sentence, share: absolute_error / (mean_asked * point.requests.ok as f64) })
    }
}

fn weighted_by_share(share: f64, message: String, advice: &str) -> FindingDraft {
    FindingDraft::warning(share, message, advice).note_if(share < MIN_WARNING_SHARE)
}

pub(super) fn prompts_truncated(context: &PointContext<'_>) -> Option<FindingDraft> {
    let CutPrompts { requests, max_tokens, max_asked_tokens, max_bytes } =
        context.diagnostics.truncation.cut_prompts();
    if requests == 0 {
        return None;
    }
    let sent = match (max_asked_tokens, max_bytes) {
        (Some(tokens), _) => format!(", where up to {tokens} were sent"),
        (None, Some(bytes)) => format!(", for up to {bytes} bytes of text"),
        (None, None) => String::new(),
    };
    let ok = context.point.requests.ok;
    if context.run.plan.is_pooling() {
        let limit = context.run.server.context_length.map(|tokens| format!(" to its {tokens} tokens"));
        let message = format!(
            "In {}, the server seems to have cut an input{} without an error. The results are those of the \
             shorter inputs.",
            out_of(requests, ok, "requests"),
            limit.unwrap_or_default()
        );
        let advice =
            format!("Use shorter inputs, or a model with a longer context.{}", advice::marker(context.run));
        return Some(FindingDraft::warning(requests as f64 / ok as f64, message, advice));
    }
    let message = format!(
        "The server seems to have cut {} without an error: it counted at most {max_tokens} tokens{sent}. \
         The results are those of the shorter prompts.",
        out_of(requests, ok, "prompts")
    );
    let advice = advice::longer_context(context, "Use shorter prompts");
    Some(FindingDraft::warning(requests as f64 / ok as f64, message, advice))
}

pub(super) fn input_mismatch(context: &PointContext<'_>) -> Option<FindingDraft> {
    let mismatches = context.diagnostics.input_mismatches;
    // No tokenizer is to blame for prompts that were cut.
    if context.diagnostics.truncation.cut_prompts().requests >= mismatches.requests {
        return None;
    }
    // `query_counted_once` says why.
    if context.run.server.counts_query_once {
        return None;
    }
    let counted = if context.run.plan.is_pooling() { "requests" } else { "prompts" };
    let MismatchSummary { sentence, share } = MismatchSummary::of(mismatches, context.point, counted)?;
    let advice = if mismatches.found_tokens < mismatches.asked_tokens {
        "Name the model's own tokenizer with --tokenizer, and check that the server does not truncate prompts."
    } else {
        "Name the model's own tokenizer with --tokenizer. The server may also add tokens of its own."
    };
    Some(weighted_by_share(share, format!("{sentence}. Rates use the server's count."), advice))
}

pub(super) fn output_shortfall(context: &PointContext<'_>) -> Option<FindingDraft> {
    let plan = &context.run.plan;
    if !plan.request.wants_exact_output() {
        return None;
    }
    let MismatchSummary { sentence, share } =
        MismatchSummary::of(context.diagnostics.output_shortfalls, context.point, "replies")?;
    let Diagnostics { endings, output_shortfalls, .. } = context.diagnostics;
    // Every reply of a forced length is cut, so only the short ones tell.
    let short = CutReplies { count: output_shortfalls.requests, ..endings.cut };
    let other_limit = advice::other_limit(context, short);
    let advice = if let Some(advice) = &other_limit {
        advice
    } else if plan.request.forces_length() {
        "The server does not honour ignore_eos here, or its context ran out. Compare only runs with like \
         lengths."
    } else if context.engine().takes_ignore_eos(context.run.plan.protocol) == Support::No {
        "This engine cannot force a reply's length. Compare only runs with like lengths, \
         or pass --no-ignore-eos for natural ones."
    } else {
        "ignore_eos was not sent to this server. \
         Pass --ignore-eos if it takes that, or --no-ignore-eos for natural lengths."
    };
    Some(weighted_by_share(share, format!("{sentence}."), advice))
}

pub(super) fn output_overrun(context: &PointContext<'_>) -> Option<FindingDraft> {
    let MismatchSummary { sentence, share } =
        MismatchSummary::of(context.diagnostics.output_overruns, context.point, "replies")?;
    let advice = format!(
        "The server does not keep to {}, or leaves reasoning out of that limit. \
         If it reads another field, name its engine with --engine.",
        context.run.plan.request.limit_field
    );
    Some(weighted_by_share(share, format!("{sentence} at most."), &advice))
}

pub(super) fn estimated_tokens(context: &PointContext<'_>) -> Option<FindingDraft> {
    let share = context.point.estimated_share.filter(|&share| share > 0.0)?;
    let how = match context.diagnostics.estimated_by? {
        CountSource::Tokenizer | CountSource::Usage => "with the tokenizer",
        CountSource::Chunks => "from their chunks",
        CountSource::StandIn => "with o200k_base, which may not be the model's tokenizer",
    };
    let (why, advice) = if context.diagnostics.estimated_ok_requests == 0 {
        (
            "cut-off requests get no usage",
            "Let them finish, so that every reply ends with the server's own count.",
        )
    } else if context.diagnostics.estimated_by == Some(CountSource::Tokenizer) {
        (
            "the server sent no usage for them",
            "Have the server report usage, which counts its special tokens too.",
        )
    } else {
        (
            "the server sent no usage for them",
            "Have the server report usage, or name the model's tokenizer with --tokenizer.",
        )
    };
    let tokens = if context.run.plan.is_pooling() { "input" } else { "output" };
    let mut message =
        format!("{} of the {tokens} tokens were counted here {how}, since {why}.", percent(share));
    if context.point.images.is_some() {
        message += " The prompts of those requests were counted without their images.";
    }
    Some(weighted_by_share(share, message, advice))
}

pub(super) fn prefix_cache_hits(context: &PointContext<'_>) -> Option<FindingDraft> {
    let plan = &context.run.plan;
    let hit_rate = unintended_hit_rate(context).filter(|&rate| rate >= MIN_UNINTENDED_HIT_RATE)?;
    let share = percent(hit_rate);
    match plan.cache {
        Cache::Cold => {
            let message = format!(
                "{share} of the prompt tokens came from the prefix cache, beyond the chat template, \
                 in a run that was meant to be cold, so {} is too low.",
                plan.main_metrics().latency.title()
            );
            let advice = match plan.request.cache_bust {
                Some(CacheBust::Marker) | None if context.run.settings.get("nonce").is_some() => {
                    "An earlier run with this --nonce may have sent the same prompts. Leave it out."
                        .to_owned()
                }
                Some(CacheBust::Marker) | None => advice::with_flag(
                    "Start the server with its prefix cache off",
                    context.engine().hints.prefix_cache_off,
                ),
                Some(CacheBust::CacheSalt | CacheBust::CachePrompt) => {
                    "The server ignores its cache switch. Pass --engine generic to mark each prompt instead."
                        .to_owned()
                }
            };
            Some(FindingDraft::warning(hit_rate, message, advice))
        }
        Cache::Keep if plan.workload_options.trace.is_some() => {
            let message = format!(
                "{share} of the prompt tokens came from the cache beyond what the trace shares: \
                 an earlier point had sent them."
            );
            let advice = "Leave out --cache keep. A cold run keeps the trace's own sharing.";
            Some(FindingDraft::warning(hit_rate, message, advice))
        }
        Cache::Keep => None,
    }
}

/// The share of prompt tokens that was cached though neither the chat template nor the workload repeats it.
/// By the replies' own counts, or else by the server's metrics.
fn unintended_hit_rate(&PointContext { run, point, diagnostics, .. }: &PointContext<'_>) -> Option<f64> {
    // Transcripts share their tools and their system prompt, whose length is not known.
    if run.plan.workload_options.sessions.are_agents && !run.plan.is_synthetic() {
        return None;
    }
    let share_of_input = |tokens: u64| ratio(tokens as f64, point.input_tokens as f64);
    if diagnostics.reports_cached_tokens {
        return share_of_input(
            diagnostics.cached_beyond_template.saturating_sub(diagnostics.reusable_tokens),
        );
    }
    let hit_rate = point.server.as_ref()?.prefix_cache_hit_rate?;
    // The documents of a rerank request share their query, whose length is not known.
    if run.plan.protocol.task() == Task::Rerank {
        return None;
    }
    let prompts = point.pooling.map_or(point.requests.sent, |pooling| pooling.inputs);
    let templates = share_of_input(run.server.preflight_input_tokens?.saturating_mul(prompts))?;
    let intended = point.prefix_sharing.as_ref().map_or(0.0, |sharing| sharing.intended_hit_rate);
    // A conversation sends each reply back as history, which the server may have cached.
    let replies = if point.turns.is_empty() { 0.0 } else { share_of_input(point.output_tokens)? };
    Some(hit_rate - templates - intended - replies)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::analysis::Severity;
    use crate::model::record::{CountSource, Record};
    use crate::testing::{ClosedLoop, OkRequest, codes, figures, planned};

    #[test]
    fn cache_hits_beyond_the_template_spoil_only_a_cold_run() {
        let has_hits = |flags, cached_tokens: u64| {
            let mut run = planned(flags);
            run.server.preflight_input_tokens = Some(30);
            let usage = json!({
                "prompt_tokens": 100,
                "completion_tokens": 10,
                "prompt_tokens_details": {"cached_tokens": cached_tokens},
            });
            let request = OkRequest { worker: 0, sent_ms: 0, ttft_ms: 10, tpot_ms: 10, tokens: 10 };
            let record = Record { usage: Some(usage), ..request.record() };
            codes(&figures(&run, vec![record])) == ["prefix_cache_hits"]
        };
        assert!(has_hits("", 96));
        assert!(!has_hits("", 24));
        assert!(!has_hits("--cache keep", 96));
    }

    #[test]
    fn a_slight_estimate_is_only_a_note() {
        let severity = |tokens| {
            let load =
                ClosedLoop { workers: 1, each: 10, stagger_ms: 0, ttft_ms: 10, tpot_ms: 1, tokens: 100 };
            let estimated = OkRequest { worker: 0, sent_ms: 2000, ttft_ms: 10, tpot_ms: 1, tokens };
            let mut records = load.records();
            records.push(Record {
                counts_from: Some(CountSource::Chunks),
                usage: None,
                ..estimated.record()
            });
            let findings = figures(&planned(""), records).findings;
            findings.iter().find(|finding| finding.code == "estimated_tokens").unwrap().severity
        };
        assert_eq!(severity(5), Severity::Note);
        assert_eq!(severity(50), Severity::Warning);
    }
}
