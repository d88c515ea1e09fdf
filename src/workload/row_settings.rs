//! Settles what rows ask for against the flags and the endpoint. A typed flag wins over a row.

use crate::dataset::trace::Trace;
use crate::dataset::{DELAY_FIELD, Dataset, Prompt, REASONING_FIELD, TOOL_CALLS_FIELD};
use crate::model::plan::{Conversations, Plan};
use crate::model::record::{ROW_LIMIT_FIELD, UnusedKind};
use crate::protocol::OwnField;

/// What the flags give every request, and do not leave to a default.
#[derive(Clone, Default)]
pub(crate) struct TypedFields {
    pub max_tokens: bool,
    pub think_time: bool,
    /// The keys of `--extra-body`.
    pub extra_body: Vec<String>,
}

pub(super) fn apply(dataset: &mut Dataset, plan: &mut Plan, typed: &TypedFields) {
    settle_own_fields(dataset, plan, typed);
    settle_limits(dataset, plan, typed);
    settle_pauses(dataset, plan, typed);
}

fn settle_own_fields(dataset: &mut Dataset, plan: &Plan, typed: &TypedFields) {
    let takes_messages = plan.protocol.capabilities().takes_messages;
    let is_typed = |field: OwnField| typed.extra_body.iter().any(|key| key == field.name());
    for field in OwnField::ALL {
        // A row's choice is one among its own tools.
        let is_overruled = is_typed(field) || (field == OwnField::ToolChoice && is_typed(OwnField::Tools));
        if takes_messages && !is_overruled {
            continue;
        }
        let kind = if is_overruled { UnusedKind::Overruled } else { UnusedKind::Unsupported };
        dataset.scan.fields.withhold(field.name(), kind);
        for prompt in &mut dataset.prompts {
            prompt.own_fields.remove(field);
        }
    }
    if !takes_messages {
        for name in [TOOL_CALLS_FIELD, REASONING_FIELD] {
            dataset.scan.fields.withhold(name, UnusedKind::Unsupported);
        }
    }
}

fn settle_limits(dataset: &mut Dataset, plan: &mut Plan, typed: &TypedFields) {
    if typed.max_tokens {
        dataset.scan.fields.withhold(ROW_LIMIT_FIELD, UnusedKind::Overruled);
        for limit in dataset.prompts.iter_mut().flat_map(limits) {
            *limit = None;
        }
    } else if dataset.scan.fields.is_sent(ROW_LIMIT_FIELD) {
        let default = plan.points[0].workload.max_tokens;
        for limit in dataset.prompts.iter_mut().flat_map(limits) {
            *limit = limit.or(default);
        }
        // Rows that only repeat the default do the same work as without it, and keep their points' names.
        if dataset.prompts.iter_mut().flat_map(limits).all(|limit| *limit == default) {
            dataset.scan.fields.forget(ROW_LIMIT_FIELD);
        } else {
            plan.leave_limits_to_rows();
        }
    }
}

fn limits(prompt: &mut Prompt) -> impl Iterator<Item = &mut Option<u32>> {
    let of_later_turns = prompt.later_turns.iter_mut().map(|turn| &mut turn.reply_tokens);
    std::iter::once(&mut prompt.reply_tokens).chain(of_later_turns)
}

fn settle_pauses(dataset: &mut Dataset, plan: &mut Plan, typed: &TypedFields) {
    let turns = dataset.prompts.iter_mut().flat_map(|prompt| &mut prompt.later_turns);
    if typed.think_time {
        dataset.scan.fields.withhold(DELAY_FIELD, UnusedKind::Overruled);
        turns.for_each(|turn| turn.pause_s = None);
    } else if dataset.scan.fields.is_sent(DELAY_FIELD)
        && let Some(conversations) = &mut plan.workload_options.conversations
    {
        let pauses: Vec<f64> = turns.map(|turn| *turn.pause_s.get_or_insert(0.0)).collect();
        *conversations = with_recorded_pauses(conversations.turns, &pauses);
    }
}

/// Makes it a run of conversations if the trace has sessions.
pub(super) fn plan_sessions(trace: &Trace, plan: &mut Plan) {
    let later_turns = trace.calls.iter().map(|request| &request.later_turns);
    let pauses: Vec<f64> = later_turns.clone().flatten().map(|turn| turn.pause_s).collect();
    if !pauses.is_empty() {
        let most_turns = 1 + later_turns.map(Vec::len).max().unwrap_or(0);
        plan.workload_options.conversations = Some(with_recorded_pauses(most_turns as u32, &pauses));
    }
}

fn with_recorded_pauses(turns: u32, pauses: &[f64]) -> Conversations {
    let think_s = pauses.iter().sum::<f64>() / pauses.len().max(1) as f64;
    Conversations { turns, think_s, has_recorded_pauses: true }
}
