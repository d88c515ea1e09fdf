//! Settles what rows ask for against the flags and the endpoint. A typed flag wins over a row.

use serde_json::{Map, Value};

use crate::base::error::{Error, Result};
use crate::dataset::{DELAY_FIELD, Dataset, IMAGES_FIELD, Prompt, REASONING_FIELD, TOOL_CALLS_FIELD};
use crate::model::plan::{Conversations, Plan};
use crate::model::record::{ROW_LIMIT_FIELD, UnusedKind};
use crate::protocol::{OwnField, Protocol, Task, ToolChoice};

/// In a log, the user goes to lunch. A worker that did so would offer no load for the rest of its point.
const MAX_AGENT_PAUSE_S: f64 = 300.0;

/// What the flags give every request, and do not leave to a default.
#[derive(Clone, Default)]
pub(crate) struct TypedFields {
    pub max_tokens: bool,
    pub think_s: Option<f64>,
    pub single_pass: bool,
    pub turns: bool,
    pub documents: bool,
    pub images: bool,
    pub own_fields: Vec<OwnField>,
    /// `--tool-choice` without `--tools`, in chat's form.
    pub choice_among_own_tools: Option<Value>,
}

pub(super) fn apply(dataset: &mut Dataset, plan: &mut Plan, typed: &TypedFields) -> Result<()> {
    settle_own_fields(dataset, plan, typed);
    if let Some(choice) = &typed.choice_among_own_tools {
        add_tool_choice(dataset, choice)?;
    }
    settle_limits(dataset, plan, typed);
    settle_pauses(dataset, plan, typed);
    settle_images(dataset, plan, typed);
    settle_documents(dataset, plan, typed);
    Ok(())
}

/// Why the rows' images are not sent, if they are not.
pub(super) fn images_withheld_as(plan: &Plan, typed: &TypedFields) -> Option<UnusedKind> {
    if !plan.protocol.capabilities().takes_messages {
        return Some(UnusedKind::Unsupported);
    }
    typed.images.then_some(UnusedKind::Overruled)
}

fn settle_images(dataset: &mut Dataset, plan: &Plan, typed: &TypedFields) {
    let Some(kind) = images_withheld_as(plan, typed) else {
        // A shuffle also counts the images of rows that it did not open.
        if dataset.prompts.iter().flat_map(Prompt::images).next().is_none() {
            dataset.scan.fields.forget(IMAGES_FIELD);
        }
        return;
    };
    dataset.scan.fields.withhold(IMAGES_FIELD, kind);
    for message in dataset.prompts.iter_mut().flat_map(|prompt| &mut prompt.messages) {
        message.remove_images();
    }
}

fn settle_documents(dataset: &mut Dataset, plan: &mut Plan, typed: &TypedFields) {
    let has_documents = dataset.prompts.iter().any(|prompt| !prompt.documents.is_empty());
    if plan.protocol.task() == Task::Rerank && !typed.documents && has_documents {
        dataset.skip_prompts_without_documents();
        plan.leave_documents_to_rows();
    }
}

/// To the rows that have tools. Servers refuse a choice among none.
fn add_tool_choice(dataset: &mut Dataset, choice: &Value) -> Result<()> {
    dataset.scan.fields.withhold(OwnField::ToolChoice.name(), UnusedKind::Overruled);
    for prompt in dataset.prompts.iter_mut().filter(|prompt| prompt.own_fields.has(OwnField::Tools)) {
        prompt.own_fields.remove(OwnField::ToolChoice);
        prompt.own_fields.add(OwnField::ToolChoice, choice);
        let demanded = Protocol::Chat.requirements(&Map::new(), &prompt.own_fields);
        if let ToolChoice::Named(name) = &demanded.choice
            && demanded.tool_named(name).is_none()
        {
            return Err(Error::Input(format!(
                "row {} has no tool named {name}: give --tool-choice auto or required, or --tools for all rows",
                prompt.id
            )));
        }
    }
    Ok(())
}

fn settle_own_fields(dataset: &mut Dataset, plan: &Plan, typed: &TypedFields) {
    let takes_messages = plan.protocol.capabilities().takes_messages;
    let is_typed = |field: OwnField| typed.own_fields.contains(&field);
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
    plan.workload_options.sessions.are_agents |= dataset.prompts.iter().any(Prompt::has_recorded_steps);
    let max_pause_s = max_pause_s(plan);
    let turns = dataset.prompts.iter_mut().flat_map(|prompt| &mut prompt.later_turns);
    let Some(conversations) = &mut plan.workload_options.conversations else { return };
    if typed.think_s.is_some() {
        dataset.scan.fields.withhold(DELAY_FIELD, UnusedKind::Overruled);
        turns.for_each(|turn| turn.pause_s = None);
        conversations.think_s =
            conversations.think_s.min(plan.workload_options.sessions.max_think_s.unwrap_or(f64::INFINITY));
    } else if dataset.scan.fields.is_sent(DELAY_FIELD) {
        let pauses: Vec<f64> =
            turns.map(|turn| *turn.pause_s.insert(turn.pause_s.unwrap_or(0.0).min(max_pause_s))).collect();
        *conversations = with_recorded_pauses(conversations.turns, &pauses);
    }
}

/// For recorded pauses.
pub(super) fn max_pause_s(plan: &Plan) -> f64 {
    let sessions = &plan.workload_options.sessions;
    sessions.max_think_s.unwrap_or(if sessions.are_agents { MAX_AGENT_PAUSE_S } else { f64::INFINITY })
}

pub(super) fn with_recorded_pauses(turns: u32, pauses: &[f64]) -> Conversations {
    let think_s = pauses.iter().sum::<f64>() / pauses.len().max(1) as f64;
    Conversations { turns, think_s, has_recorded_pauses: true }
}
