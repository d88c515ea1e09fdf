//! Settles a trace's sessions against the flags: how they are paced, how many turns they have, and their pauses.

use super::PromptOptions;
use super::row_settings::{max_pause_s, with_recorded_pauses};
use crate::base::error::{Error, Result};
use crate::dataset::trace::{SessionTrace, Trace, TraceFile};
use crate::model::plan::{Conversations, Plan};

pub(super) fn apply(trace: &mut TraceFile, plan: &mut Plan, options: &PromptOptions) -> Result<()> {
    // Without a typed --turns, there are no conversations yet.
    let max_turns = plan.workload_options.conversations.map_or(usize::MAX, |all| all.turns as usize);
    match trace {
        TraceFile::Requests(trace) => settle_requests(trace, max_turns, plan, options)?,
        TraceFile::Sessions(trace) => settle_sessions(trace, max_turns, plan, options)?,
    }
    // As with a dataset, sessions come again until a cap is reached. Without a cap, the trace runs to its end.
    let has_cap = plan.max_seconds.is_some() || plan.points.iter().any(|point| point.num_prompts.is_some());
    plan.reuse_prompts = !plan.is_open_loop() && has_cap && !options.typed.single_pass;
    Ok(())
}

fn settle_requests(
    trace: &mut Trace,
    max_turns: usize,
    plan: &mut Plan,
    options: &PromptOptions,
) -> Result<()> {
    // Without --turns this stays an open loop, as it was released, so that its archives remain baselines.
    if options.typed.turns && trace.untimed_sessions >= trace.calls.len() {
        close_loop(plan)?;
    }
    if trace.untimed_sessions > 1 && plan.is_open_loop() {
        trace.doubts.push(format!(
            "{} sessions have no timestamp, and are all due at the start, so SLOs count their wait for --concurrency: \
             --turns N plays them as a closed loop",
            trace.untimed_sessions
        ));
    }
    if trace.calls.iter().all(|request| request.later_turns.is_empty()) {
        return refuse_flags_of_sessions(plan, options);
    }
    let planned_pause = planned_pause(plan, options);
    let mut pauses = Vec::new();
    for request in &mut trace.calls {
        request.later_turns.truncate(max_turns - 1);
        for turn in &mut request.later_turns {
            turn.pause_s = planned_pause(turn.pause_s);
            pauses.push(turn.pause_s);
        }
    }
    let most_turns = 1 + trace.calls.iter().map(|request| request.later_turns.len()).max().unwrap_or(0);
    plan.workload_options.conversations = Some(conversations(most_turns, &pauses, options));
    Ok(())
}

fn refuse_flags_of_sessions(plan: &Plan, options: &PromptOptions) -> Result<()> {
    let why = if !plan.is_open_loop() {
        "the trace has arrivals and no sessions, so it is an open loop: use `run`, with one --concurrency as a cap or none, \
         and --trace-speed for its load"
    } else if plan.workload_options.conversations.is_some() || options.typed.think_s.is_some() {
        "the trace has no sessions: leave out --turns and --think-time"
    } else {
        return Ok(());
    };
    Err(Error::Input(why.to_owned()))
}

fn settle_sessions(
    trace: &mut SessionTrace,
    max_turns: usize,
    plan: &mut Plan,
    options: &PromptOptions,
) -> Result<()> {
    close_loop(plan)?;
    trace.keep_turns(max_turns);
    trace.change_pauses(&planned_pause(plan, options));
    let agents = || trace.sessions.iter().map(|session| &session.main);
    let pauses: Vec<f64> = agents().flat_map(|main| &main.steps[1..]).map(|step| step.pause_s).collect();
    let most_turns = agents().map(|main| main.steps.len()).max().unwrap_or(1);
    plan.workload_options.conversations = Some(conversations(most_turns, &pauses, options));
    Ok(())
}

fn close_loop(plan: &mut Plan) -> Result<()> {
    if !plan.is_open_loop() {
        return Ok(());
    }
    if plan.points.iter().any(|point| point.load != plan.points[0].load) {
        return Err(Error::Input(
            "the trace has sessions and no arrivals, so --concurrency sets its load: give one --trace-speed, or none".into(),
        ));
    }
    plan.close_loop();
    plan.workload_options.sessions.are_agents = true;
    Ok(())
}

/// From a recorded one.
fn planned_pause(plan: &Plan, options: &PromptOptions) -> impl Fn(f64) -> f64 + use<> {
    let speed = if plan.is_open_loop() { 1.0 } else { options.trace_speed.unwrap_or(1.0) };
    let (typed_s, max_s) = (options.typed.think_s, max_pause_s(plan));
    move |recorded_s| typed_s.unwrap_or(recorded_s.min(max_s) / speed)
}

fn conversations(most_turns: usize, pauses: &[f64], options: &PromptOptions) -> Conversations {
    let recorded = with_recorded_pauses(most_turns as u32, pauses);
    match options.typed.think_s {
        Some(think_s) => Conversations { think_s, has_recorded_pauses: false, ..recorded },
        None => recorded,
    }
}
