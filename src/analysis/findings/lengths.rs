//! The server did other work than was asked, or its work had to be estimated.

use super::{Facts, Remark, out_of, percent};
use crate::analysis::evidence::Deviations;
use crate::analysis::stats::ratio;
use crate::model::plan::Cache;
use crate::model::record::CountSource;
use crate::protocol::CacheBust;

/// A smaller share of the tokens is worth a note and no more.
const SLIGHT: f64 = 0.01;

/// `2 of 8 replies had 51 tokens on average where 512 were asked`, and their share of all tokens.
fn deviation(deviations: Deviations, facts: &Facts<'_>, plural: &str) -> Option<(String, f64)> {
    let Deviations { requests, asked, found, distance } = deviations;
    let (asked, ok) = (ratio(asked, requests as f64)?, facts.point.requests.ok);
    let mean = (found / requests as f64 * 10.0).round() / 10.0;
    let sentence =
        format!("{} had {mean} tokens on average where {asked:.0} were asked", out_of(requests, ok, plural));
    Some((sentence, distance / (asked * ok as f64)))
}

pub(super) fn input_mismatch(facts: &Facts<'_>) -> Option<Remark> {
    let (sentence, share) = deviation(facts.evidence.inputs_off, facts, "prompts")?;
    let advice = "Name the model's own tokenizer with --tokenizer, and check that the server does not truncate prompts.";
    Some(
        Remark::warning(share, format!("{sentence}. Rates use the server's count."), advice)
            .unless(share < SLIGHT),
    )
}

pub(super) fn output_shortfall(facts: &Facts<'_>) -> Option<Remark> {
    let request = Some(&facts.run.plan.request).filter(|request| request.exact_output)?;
    let (sentence, share) = deviation(facts.evidence.outputs_short, facts, "replies")?;
    let advice = if request.fields.contains_key("ignore_eos") {
        "The server does not honour ignore_eos here, or its context ran out. Compare only runs with like lengths."
    } else {
        "ignore_eos was not sent to this server. Pass --ignore-eos if it takes that, or --no-ignore-eos for natural lengths."
    };
    Some(Remark::warning(share, format!("{sentence}."), advice).unless(share < SLIGHT))
}

pub(super) fn output_overrun(facts: &Facts<'_>) -> Option<Remark> {
    let (sentence, share) = deviation(facts.evidence.outputs_over, facts, "replies")?;
    let advice =
        format!("The server does not keep to {}. Check --engine.", facts.run.plan.request.limit_field);
    Some(Remark::warning(share, format!("{sentence} at most."), advice).unless(share < SLIGHT))
}

pub(super) fn estimated_tokens(facts: &Facts<'_>) -> Option<Remark> {
    let share = facts.point.estimated_share.filter(|&share| share > 0.0)?;
    let how = match facts.evidence.estimated_by? {
        CountSource::Tokenizer | CountSource::Usage => "with the tokenizer",
        CountSource::Chunks => "from their chunks",
        CountSource::StandIn => "with o200k_base, which may not be the model's tokenizer",
    };
    let (why, advice) = match facts.evidence.estimated_ok {
        0 => (
            "cut-off requests get no usage",
            "Raise --drain-seconds, so that every reply ends with the server's own count.",
        ),
        _ => (
            "the server sent no usage for them",
            "Have the server report usage, or name the model's tokenizer with --tokenizer.",
        ),
    };
    let message = format!("{} of the output tokens were counted here {how}, since {why}.", percent(share));
    Some(Remark::warning(share, message, advice).unless(share < SLIGHT))
}

pub(super) fn prefix_cache_hits(facts: &Facts<'_>) -> Option<Remark> {
    let share_of = |tokens: u64| ratio(tokens as f64, facts.point.input_tokens as f64);
    let share = if facts.evidence.reports_cached_tokens {
        share_of(facts.evidence.cached_tokens.saturating_sub(facts.evidence.reusable_tokens))?
    } else {
        let intended = facts.point.prefix_sharing.as_ref().map_or(0.0, |sharing| sharing.intended_hit_rate);
        let templates = facts.run.server.preflight_input_tokens?.saturating_mul(facts.point.requests.sent);
        facts.point.server.as_ref()?.prefix_cache_hit_rate?
            - share_of(templates)?
            - intended
            - if facts.point.turns.is_empty() { 0.0 } else { share_of(facts.point.output_tokens)? }
    };
    if facts.run.plan.cache == Cache::Keep && facts.run.plan.workload_options.trace.is_some() && share >= 0.02
    {
        let message = format!(
            "{} of the prompt tokens came from the cache beyond what the trace shares: an earlier point had sent them.",
            percent(share)
        );
        return Some(Remark::warning(
            share,
            message,
            "Leave out --cache keep. A cold run keeps the trace's own sharing.",
        ));
    }
    if facts.run.plan.cache != Cache::Cold || share < 0.02 {
        return None;
    }
    let message = format!(
        "{} of the prompt tokens came from the prefix cache, beyond the chat template, in a run that was meant to be cold, so TTFT is too low.",
        percent(share)
    );
    let advice = match facts.run.plan.request.cache_bust {
        Some(CacheBust::Marker) | None => {
            "Start the server with its prefix cache off, and do not reuse a --nonce."
        }
        Some(_) => "The server ignores its cache switch. Pass --engine generic to mark each prompt instead.",
    };
    Some(Remark::warning(share, message, advice))
}
