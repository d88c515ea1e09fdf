//! Tool calls and JSON: what the server does not enforce, what could not be checked, and validity against load.

use super::errors::for_example;
use super::sweep::{at_lower_load, worst_of};
use super::{FindingDraft, PointContext, SweepContext, SweepDraft, advice, out_of, percent};
use crate::analysis::PointSummary;
use crate::analysis::diagnostics::MIN_TOOL_WORDS;
use crate::analysis::stats::fisher_p_value;
use crate::analysis::suspects::SuspectKind;
use crate::dataset::TOOL_CALLS_FIELD;
use crate::engine;
use crate::model::record::{Enforced, RunInfo};
use crate::protocol::{OwnField, Protocol, Requirements, ToolChoice};

/// The chance of a false `validity_falls` in a whole sweep.
const SIGNIFICANCE_LEVEL: f64 = 0.01;
/// With fewer replies cut, the others stand for them all.
const MAX_CUT_SHARE: f64 = 0.1;

pub(super) fn validity_falls(&SweepContext { run, points }: &SweepContext<'_>) -> Option<SweepDraft> {
    worst_of(points, |point| fall_from_lower_loads(run, point, points))
}

/// By Fisher's exact test, with the Bonferroni correction for the sweep's comparisons. The lowest load at which it
/// falls weighs most.
fn fall_from_lower_loads(run: &RunInfo, point: &PointSummary, all: &[PointSummary]) -> Option<FindingDraft> {
    let lower: Vec<&PointSummary> =
        at_lower_load(point, all).filter(|other| other.structured.is_some()).collect();
    let by_prompt: Vec<_> = lower.iter().map(|other| &other.validity_by_prompt).collect();
    // A higher load gets further into a dataset, whose later prompts may be harder. Synthetic ones are all alike.
    let [before, after] = if run.plan.is_synthetic() {
        point.validity_by_prompt.whole(&by_prompt)
    } else {
        point.validity_by_prompt.paired_with(&by_prompt)
    };
    let rose = |before, after| {
        fisher_p_value(before, after) < SIGNIFICANCE_LEVEL / (2 * (all.len() - 1).max(1)) as f64
    };
    let highest_lower = &lower.iter().max_by(|a, b| a.load().order(b.load()))?.id;
    let (all_before, all_after) = (before.total() + before.cut, after.total() + after.cut);
    let message = if rose([before.broken, before.total()], [after.broken, after.total()]) {
        format!(
            "Tool calls or JSON broke with load: {} were valid at {}, after {} of {} up to {highest_lower}.",
            out_of(after.valid, after.total(), "replies"),
            point.id,
            before.valid,
            before.total(),
        )
    } else if rose([before.cut, all_before], [after.cut, all_after]) {
        format!(
            "Tool calls or JSON ran on with load: {} reached their limit at {}, after {} of {all_before} up to {highest_lower}.",
            out_of(after.cut, all_after, "replies"),
            point.id,
            before.cut,
        )
    } else {
        return None;
    };
    let advice = "Validity should not depend on the batch, so suspect the engine.";
    let advice = if point.spec_decode.is_some() {
        let flag = engine::of(&run.server).hints.speculation_off;
        advice::with_flag(&format!("{advice} Compare with speculation off at that load"), flag)
    } else {
        advice.to_owned()
    };
    Some(FindingDraft::warning(-point.load().value(), message, advice))
}

pub(super) fn schema_ignored(&SweepContext { run, points }: &SweepContext<'_>) -> Option<SweepDraft> {
    if run.server.enforces.schema != Some(Enforced::No) {
        return None;
    }
    let message = format!(
        "The server does not enforce a schema on {}: its trial replies had nothing of theirs. So validity is the \
         model's own, and the cost of constrained decoding is not in these results.",
        run.plan.protocol.capabilities().title
    );
    let advice = if run.plan.protocol == Protocol::Chat {
        "See whether the server has structured output, and how to turn it on."
    } else {
        "Try --endpoint chat."
    };
    Some(FindingDraft::warning(0.0, message, advice).about(points))
}

pub(super) fn tool_choice_ignored(&SweepContext { run, points }: &SweepContext<'_>) -> Option<SweepDraft> {
    let enforces = run.server.enforces;
    let mut sentences = Vec::new();
    for (enforced, choice) in
        [(enforces.named_call, "a named tool"), (enforces.required_call, "tool_choice required")]
    {
        match enforced {
            Some(Enforced::No) => {
                sentences.push(format!("The server ignores {choice}: its trial replies ended without that call."));
            }
            Some(Enforced::TextFirst) => sentences.push(format!(
                "The server does not start with the call under {choice}: its trial reply was text up to the limit."
            )),
            Some(Enforced::Yes | Enforced::Unknown) | None => {}
        }
    }
    if sentences.is_empty() {
        return None;
    }
    let advice =
        "Whether a call comes is then up to the model, and one that is missing is no fault of the load.";
    Some(FindingDraft::warning(0.0, sentences.join(" "), advice).about(points))
}

/// For the tools of a flag, which the pre-flight request had too.
pub(super) fn common_tools_ignored(&SweepContext { run, points }: &SweepContext<'_>) -> Option<SweepDraft> {
    let fields = &run.plan.request.fields;
    let words = fields.get(OwnField::Tools.name())?.to_string().split_ascii_whitespace().count() as u64;
    let counted = run.server.preflight_input_tokens?;
    let may_be_left_out = Requirements::of(fields).choice == ToolChoice::None;
    if words < MIN_TOOL_WORDS || counted >= words || may_be_left_out {
        return None;
    }
    let message =
        format!("The server counted {counted} prompt tokens, too few to have read tools of {words} words.");
    let advice = "The model's chat template may leave tools out. Serve a template that has them.";
    Some(FindingDraft::warning(0.0, message, advice).about(points))
}

pub(super) fn tools_missing(&SweepContext { run, points }: &SweepContext<'_>) -> Option<SweepDraft> {
    let name = OwnField::Tools.name();
    if !run.dataset.sent(TOOL_CALLS_FIELD)
        || run.dataset.sent(name)
        || run.plan.request.fields.contains_key(name)
    {
        return None;
    }
    let message = "The transcripts have tool calls, and no tools. So their prompts are shorter than the agent's were, \
                   and no call is checked.";
    Some(FindingDraft::note(0.0, message, "Give the agent's tools with --tools.").about(points))
}

pub(super) fn replies_cut_short(context: &PointContext<'_>) -> Option<FindingDraft> {
    let counts = context.point.structured?;
    if counts.cut_short == 0 {
        return None;
    }
    let all = counts.cut_short + counts.checked;
    let mut message = format!(
        "A limit cut {} with tools or a schema, so they are not in the valid share.",
        out_of(counts.cut_short, all, "replies")
    );
    let other_limit = advice::other_limit(context, context.diagnostics.endings.cut);
    let mut advice = if context.run.plan.request.forces_length() {
        "Under --ignore-eos every reply runs to its limit: leave it out to have them checked.".to_owned()
    } else {
        other_limit.unwrap_or_else(|| "Raise --max-tokens if they need more room.".to_owned())
    };
    if counts.broken_before_cut > 0 {
        let example = for_example(context.diagnostics.tools.first_broken_before_cut.as_deref());
        message += &format!(" {} had gone wrong before the cut.{example}", counts.broken_before_cut);
        advice += " More room would not mend those, so they are suspect, and misses of a target for `valid`.";
    }
    let share = counts.cut_short as f64 / all as f64;
    let is_minor = share < MAX_CUT_SHARE && counts.broken_before_cut == 0;
    Some(FindingDraft::warning(share, message, advice).note_if(is_minor))
}

pub(super) fn replies_unchecked(context: &PointContext<'_>) -> Option<FindingDraft> {
    let counts = context.point.structured?;
    if counts.unchecked > 0 {
        let share = counts.unchecked as f64 / (counts.unchecked + counts.checked) as f64;
        let message = format!(
            "{} of the calls and JSON replies could not be held against their schema.{}",
            percent(share),
            for_example(context.diagnostics.tools.first_unchecked.as_deref())
        );
        let advice = "Mend the schema. A $ref must lie within it, since nothing is fetched.";
        return Some(FindingDraft::warning(share, message, advice));
    }
    if counts.no_call == 0 || counts.checked > 0 {
        return None;
    }
    let message = "No reply called a tool, so no call was checked.";
    Some(FindingDraft::note(0.0, message, "--tool-choice required asks for a call in every reply."))
}

/// For `suspect_output`.
pub(super) fn advice_on(kind: SuspectKind, context: &PointContext<'_>) -> String {
    let enforces = context.run.server.enforces;
    let is_lax = |enforced| matches!(enforced, Some(Enforced::No | Enforced::TextFirst));
    let speculation = advice::compare_without_speculation(context);
    match kind {
        SuspectKind::BadJson | SuspectKind::SchemaMismatch if is_lax(enforces.schema) => {
            "The server does not enforce the schema, so these are the model's own.".to_owned()
        }
        SuspectKind::BadJson | SuspectKind::SchemaMismatch if enforces.schema == Some(Enforced::Yes) => {
            format!(
                "The server enforced a schema in its trial, so this is its fault, or a keyword that its grammar lacks.{speculation}"
            )
        }
        SuspectKind::BadJson | SuspectKind::SchemaMismatch => {
            format!("A server that enforces the schema lets no such reply through.{speculation}")
        }
        SuspectKind::MissingToolCall if is_lax(enforces.named_call) || is_lax(enforces.required_call) => {
            "The server does not enforce the choice of tool, so the model was free to answer otherwise."
                .to_owned()
        }
        SuspectKind::MissingToolCall => {
            let sentence = "Check that the server's tool parser fits the model";
            format!("{}{speculation}", advice::with_flag(sentence, context.engine().hints.tool_calls))
        }
        _ => format!(
            "Many engines leave a call's form to the model, so some may be its own. If they are rarer at a lower load, \
             the engine is at fault.{speculation}"
        ),
    }
}
