//! What the prompts' file held, and the run did not send or may have misread.

use super::{FindingDraft, PointContext, SweepContext, SweepDraft, advice, out_of};
use crate::base::text::counted;
use crate::engine;
use crate::model::plan::Sampling;
use crate::model::record::{RunInfo, UnusedField, UnusedKind};

const MAX_LISTED_REASONS: usize = 5;
/// With more of its rows left out, the rest may not stand for a file.
const MAX_SKIPPED_SHARE: f64 = 0.1;

pub(super) fn skipped_rows(&SweepContext { run, points }: &SweepContext<'_>) -> Option<SweepDraft> {
    let by_reason = &run.dataset.skipped;
    let skipped_rows = by_reason.iter().map(|skipped| skipped.rows).fold(0, u64::saturating_add);
    // vLLM's sampling is meant to leave out rows.
    if skipped_rows == 0 || run.plan.sampling == Some(Sampling::Vllm) {
        return None;
    }
    let reasons: Vec<String> = by_reason
        .iter()
        .take(MAX_LISTED_REASONS)
        .map(|skipped| format!("{} ({})", skipped.reason, counted(skipped.rows, "row")))
        .collect();
    let rows_read = run.dataset.rows_read?;
    let rows = out_of(skipped_rows, rows_read, "rows of the file");
    let message = format!("{rows} were left out: {}.", reasons.join("; "));
    // An archive stores a reason only as text.
    let has_overlong_rows = by_reason.iter().any(|skipped| skipped.reason.contains("context length"));
    let draft = if has_overlong_rows {
        let flag = engine::of(&run.server).hints.context_length;
        let advice =
            advice::with_flag("The load is lighter than the file's. Give the server a longer context", flag);
        FindingDraft::warning(0.0, message, advice)
    } else {
        let are_few = skipped_rows as f64 <= MAX_SKIPPED_SHARE * rows_read as f64;
        FindingDraft::warning(0.0, message, "The results are of the other rows.").note_if(are_few)
    };
    Some(draft.about(points))
}

pub(super) fn unused_fields(&SweepContext { run, points }: &SweepContext<'_>) -> Option<SweepDraft> {
    let fields = &run.dataset.unused_fields;
    let message = format!("The file has fields that were not sent: {}.", UnusedField::list(fields)?);
    let mut kinds: Vec<UnusedKind> = fields.iter().map(|field| field.kind).collect();
    kinds.sort_by(|a, b| b.cmp(a));
    let mut advice: Vec<&str> = kinds.iter().map(|&kind| advice_on(kind, run)).collect();
    advice.dedup();
    let has_chosen_fields = run.plan.prompt_column.is_some() || run.settings.contains_key("prompt-template");
    let is_minor = kinds.iter().all(|kind| match kind {
        UnusedKind::Overruled | UnusedKind::Short | UnusedKind::Provider => true,
        UnusedKind::Time => run.settings.contains_key("think-time"),
        UnusedKind::Content | UnusedKind::Media => has_chosen_fields,
        UnusedKind::Setting | UnusedKind::Session | UnusedKind::Unsupported => false,
    });
    Some(FindingDraft::warning(0.0, message, advice.join(" ")).note_if(is_minor).about(points))
}

fn advice_on(kind: UnusedKind, run: &RunInfo) -> &'static str {
    match kind {
        _ if run.plan.workload_options.trace.is_some() => {
            "Of a trace, only times, lengths and blocks are replayed."
        }
        UnusedKind::Content | UnusedKind::Short => {
            "If a field belongs in the prompt, join it with --prompt-template, like '{context}\\n\\n{question}'."
        }
        UnusedKind::Media => "These requests are lighter than the file's.",
        UnusedKind::Session => "Each row was sent by itself. For --turns, list a session's turns in one row.",
        UnusedKind::Unsupported => "--endpoint chat sends tools, their calls, schemas and images.",
        UnusedKind::Setting => "--temperature and --extra-body give a setting to every request.",
        UnusedKind::Time => {
            "A wait needs a date and time, or a count from 1970, on the reply and on what follows it."
        }
        UnusedKind::Provider => "No other server could read or run what is a provider's own.",
        UnusedKind::Overruled => "Without the flag, each row's own value is sent.",
    }
}

pub(super) fn trace_unclear(&SweepContext { run, points }: &SweepContext<'_>) -> Option<SweepDraft> {
    let doubts = &run.dataset.trace_doubts;
    if doubts.is_empty() {
        return None;
    }
    let message = format!("The trace may mean another load than was sent: {}.", doubts.join("; "));
    Some(
        FindingDraft::warning(0.0, message, "Check the results against what you know of the traffic.")
            .about(points),
    )
}

pub(super) fn tools_ignored(context: &PointContext<'_>) -> Option<FindingDraft> {
    let tools = &context.diagnostics.tools;
    if tools.uncounted * 2 <= tools.requests {
        return None;
    }
    let message = format!(
        "In {}, the server counted too few prompt tokens to have read the tools.",
        out_of(tools.uncounted, tools.requests, "requests with tools")
    );
    let advice = "The model's chat template may leave tools out, which makes the load lighter than the file's. \
                  Serve a template that has them.";
    Some(FindingDraft::warning(tools.uncounted as f64, message, advice))
}
