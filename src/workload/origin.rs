//! Describes the file that the prompts came from, for the archive and for the user.

use std::borrow::Cow;

use crate::base::notes::Notes;
use crate::base::text::counted;
use crate::base::{digest, units};
use crate::dataset::trace::{SessionTrace, Trace, TraceRequest, TracedSession};
use crate::dataset::{Dataset, DatasetSource, FileScan, Prompt};
use crate::model::plan::Plan;
use crate::model::record::{DatasetInfo, ROW_LIMIT_FIELD, UnusedField};
use crate::protocol::Task;

pub(super) fn of_trace(trace: &Trace, source: &DatasetSource, notes: &mut dyn Notes) -> DatasetInfo {
    let name = source.name();
    let later_turns: usize = trace.calls.iter().map(|request| request.later_turns.len()).sum();
    let requests = counted((trace.calls.len() + later_turns) as u64, "request");
    let length = units::duration(trace.calls.last().map_or(0.0, |last| last.at_s));
    notes.note(&format!("{name}: {requests} over {length}; read as {}.", trace.scan.layout));
    for doubt in &trace.doubts {
        notes.note(&format!("{name}: {doubt}."));
    }
    DatasetInfo {
        prompts_sha256: Some(digest::of_parts(trace.calls.iter().map(described))),
        prompts: Some(trace.calls.len() as u64),
        trace_units: trace.unusual_units.clone(),
        trace_doubts: trace.doubts.clone(),
        ..of_scan(name, &trace.scan, Some(source), notes)
    }
}

pub(super) fn of_sessions(
    trace: &SessionTrace,
    source: &DatasetSource,
    notes: &mut dyn Notes,
) -> DatasetInfo {
    let name = source.name();
    let mut requests = 0;
    trace.sessions.iter().for_each(|session| session.main.each_step(&mut |_| requests += 1));
    let sessions = trace.sessions.len() as u64;
    notes.note(&format!(
        "{name}: {} in {}; read as {}.",
        counted(requests, "request"),
        counted(sessions, "session"),
        trace.scan.layout
    ));
    let outgrowing = trace.sessions.iter().filter(|session| session.main.outgrows_context).count() as u64;
    if outgrowing > 0 {
        notes.note(&format!("{name}: {outgrowing} of them would outgrow the context, and end there."));
    }
    DatasetInfo {
        prompts_sha256: Some(digest::of_parts(trace.sessions.iter().map(described_session))),
        prompts: Some(sessions),
        ..of_scan(name, &trace.scan, Some(source), notes)
    }
}

/// Archives hold a hash of this text.
fn described_session(session: &TracedSession) -> String {
    let mut text = format!("{} {}", session.block_tokens, session.shares_blocks);
    session.main.each_step(&mut |step| {
        let lengths =
            [step.input_tokens as usize, step.output_tokens as usize, step.kept_blocks, step.subagents.len()];
        text += &format!(", {} {lengths:?} {:?}", step.pause_s, step.new_blocks);
    });
    text
}

/// Likewise.
fn described(row: &TraceRequest) -> String {
    let mut text = format!("{} {} {} {:?}", row.at_s, row.input_tokens, row.output_tokens, row.blocks);
    for turn in &row.later_turns {
        text += &format!(", {} {} {}", turn.pause_s, turn.input_tokens, turn.output_tokens);
    }
    text
}

pub(super) fn of_dataset(
    Dataset { prompts, scan }: &Dataset,
    source: Option<&DatasetSource>,
    plan: &Plan,
    notes: &mut dyn Notes,
) -> DatasetInfo {
    let available = prompts.len() as u64;
    let name = match source {
        None => "built-in arithmetic".to_owned(),
        Some(DatasetSource::BuiltIn(_)) => {
            plan.dataset.clone().unwrap_or_else(|| "built-in prompts".to_owned())
        }
        Some(DatasetSource::File(_) | DatasetSource::Folder(..)) => plan.dataset.clone().unwrap_or_default(),
        Some(hub @ DatasetSource::Hub(_)) => hub.name(),
    };
    let sent = scan.fields.sent();
    if plan.dataset.is_some() {
        let also = if sent.is_empty() { String::new() } else { format!(", with {}", sent.join(", ")) };
        notes.note(&format!(
            "{name}: {} taken; read as {}{also}.",
            counted(available, "prompt"),
            scan.layout
        ));
    }
    let unplayed = prompts.iter().filter(|prompt| prompt.has_unplayed_turns).count() as u64;
    if unplayed > 0 {
        notes.note(&format!(
            "{name}: the later turns of {} are sent only with --turns.",
            counted(unplayed, "row")
        ));
    }
    let texts = available + prompts.iter().map(|prompt| prompt.documents.len() as u64).sum::<u64>();
    let runs_out =
        plan.points.iter().any(|point| match (plan.max_requests(point), point.workload.batch_size) {
            (Some(requests), Some(batch_size)) => requests.saturating_mul(batch_size.into()) > texts,
            (requests, _) => requests > Some(available),
        });
    if runs_out && plan.goal.accuracy().is_none() {
        let then = if plan.reuse_prompts { "they repeat" } else { "the run ends" };
        notes.note(&format!("{name}: after {}, {then}.", counted(available, "prompt")));
    }
    if plan.protocol.task() == Task::Rerank && texts == available {
        notes.note(&format!("{name}: no row has documents, so each row is a query for the rows after it."));
    }
    let has_row_limits = scan.fields.is_sent(ROW_LIMIT_FIELD);
    let parts =
        prompts.iter().flat_map(|prompt| prompt.texts().chain(has_row_limits.then(|| limits(prompt))));
    DatasetInfo {
        prompts_sha256: Some(digest::of_parts(parts.map(Cow::into_owned))),
        answers_sha256: prompts[0]
            .answer_hash
            .map(|_| digest::of_parts(prompts.iter().filter_map(|prompt| prompt.answer_hash))),
        prompts: Some(available),
        sent_fields: Some(sent),
        unplayed_conversations: (unplayed > 0).then_some(unplayed),
        ..of_scan(name, scan, source, notes)
    }
}

fn limits(prompt: &Prompt) -> Cow<'_, str> {
    let later = prompt.later_turns.iter().map(|turn| turn.reply_tokens);
    let all: Vec<u32> = std::iter::once(prompt.reply_tokens).chain(later).flatten().collect();
    format!("{all:?}").into()
}

fn of_scan(
    name: String,
    scan: &FileScan,
    source: Option<&DatasetSource>,
    notes: &mut dyn Notes,
) -> DatasetInfo {
    for skipped in &scan.skipped {
        notes.note(&format!("{name}: {skipped}"));
    }
    let unused_fields = scan.fields.unused();
    if let Some(fields) = UnusedField::list(&unused_fields) {
        notes.note(&format!("{name}: not sent: {fields}."));
    }
    DatasetInfo {
        name,
        layout: scan.layout.clone(),
        sha256: source.and_then(DatasetSource::known_sha256),
        rows_read: Some(scan.rows_read),
        read_to_end: Some(scan.read_to_end),
        skipped: scan.skipped.clone(),
        unused_fields,
        hub: source.and_then(DatasetSource::hub_origin),
        ..DatasetInfo::default()
    }
}
