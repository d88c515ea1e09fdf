//! Errors of the server's reply parser, such as that for gpt-oss's Harmony format.

use super::errors::KindBreakdown;
use super::server::log_kind;
use super::{FindingDraft, PointContext, advice, out_of};
use crate::analysis::ServerLog;
use crate::analysis::diagnostics::{HarmonyCause, quoted};
use crate::analysis::harmony_count::{LoggedErrors, expects_harmony};
use crate::base::text::counted;

/// The cause to advise on, and a quotation of an error that shows it.
struct LikeliestCause {
    cause: HarmonyCause,
    example: Option<String>,
}

pub(super) fn harmony_errors(context: &PointContext<'_>) -> Option<FindingDraft> {
    let PointContext { point, diagnostics, .. } = *context;
    let log = point.server_log.as_ref();
    let logged = LoggedErrors::of(log, &diagnostics.harmony).total();
    let in_log = format!("The server's log has {} about errors of its reply parser", counted(logged, "line"));
    let (message, cause) = if let Some(in_records) = errors_in_records(context) {
        let LikeliestCause { cause, example } = cause_in_records(context)?;
        let also =
            if logged > 0 { format!(" {in_log}, which add nothing to that count.") } else { String::new() };
        (format!("{in_records}{}{also}", for_example(example)), cause)
    } else if logged > 0 {
        let LikeliestCause { cause, example } = cause_in_log(log?);
        let loss = if point.requests.failed == 0 {
            " No request failed for them, so replies may have lost text unnoticed."
        } else {
            ""
        };
        (format!("{in_log}.{loss}{}", for_example(example)), cause)
    } else {
        return None;
    };
    let weight = diagnostics.harmony.errors.total().max(logged) as f64 / point.requests.sent as f64;
    Some(FindingDraft::warning(weight, message, advice_on(cause, context)))
}

fn errors_in_records(&PointContext { point, diagnostics, .. }: &PointContext<'_>) -> Option<String> {
    let tally = &diagnostics.harmony;
    let KindBreakdown { counts, .. } = KindBreakdown::of(&tally.errors)?;
    let bound = if point.harmony_is_lower_bound { "at least " } else { "" };
    let errors = tally.errors.total();
    if tally.swallowed == 0 {
        return Some(format!(
            "The server's reply parser failed on {bound}{}: {counts}.",
            counted(errors, "request")
        ));
    }
    let hidden = if tally.swallowed == errors { "each".to_owned() } else { tally.swallowed.to_string() };
    Some(format!(
        "There were Harmony errors in {bound}{}: {counts}. The server hid {hidden} of them, which the token ids \
         show.",
        out_of(errors, point.requests.sent, "replies")
    ))
}

fn for_example(example: Option<String>) -> String {
    example.map(|example| format!(" For example: {example}.")).unwrap_or_default()
}

/// A warning if a target rests on the count.
pub(super) fn harmony_lower_bound(context: &PointContext<'_>) -> Option<FindingDraft> {
    let PointContext { point, diagnostics, .. } = *context;
    if !point.harmony_is_lower_bound || point.requests.ok == 0 {
        return None;
    }
    let tally = &diagnostics.harmony;
    let why = if tally.checked_replies > 0 {
        format!(
            "{} came without all their token ids",
            out_of(tally.unchecked_replies, tally.unchecked_replies + tally.checked_replies, "replies")
        )
    } else if tally.unexplained_replies > 0 && context.run.plan.request.has_own_stops() {
        "Replies lost or leaked text, by a stop string or by an error that the server hid".to_owned()
    } else if tally.unexplained_replies > 0 {
        "Replies lost or leaked text without an error".to_owned()
    } else if context.run.plan.request.sends_ignore_eos() {
        "Under --ignore-eos a parser may drop what follows the end of the turn without an error".to_owned()
    } else {
        "This server may hide the errors of its Harmony parser".to_owned()
    };
    let undecided = point.slo.iter().flat_map(|slo| slo.undecided()).next();
    let verdict =
        undecided.map(|target| format!(", and {} has no verdict", target.target())).unwrap_or_default();
    let message = format!("{why}, so the count of Harmony errors is a lower bound{verdict}.");
    Some(FindingDraft::warning(0.0, message, how_to_see_more(context)).note_if(undecided.is_none()))
}

/// One profile may serve many models, so a target on the errors of a parser that does not run is met.
pub(super) fn harmony_not_expected(context: &PointContext<'_>) -> Option<FindingDraft> {
    let PointContext { run, point, diagnostics, .. } = *context;
    let counts_no_error = point.harmony.as_ref().is_some_and(|by_kind| by_kind.is_empty());
    if !run.plan.has_harmony_target() || !counts_no_error || expects_harmony(run, &diagnostics.harmony) {
        return None;
    }
    if !context.engine().hides_harmony_errors {
        return None;
    }
    Some(FindingDraft::note(
        0.0,
        "Neither the model's name nor its replies show that it is gpt-oss, so the harmony target counts only the \
         errors that the server reported.",
        "If it is gpt-oss, serve it under a name that says so: this server may hide its parser's errors.",
    ))
}

fn how_to_see_more(context: &PointContext<'_>) -> String {
    let PointContext { run, point, .. } = *context;
    let engine = context.engine();
    let mut steps = Vec::new();
    match engine.asks_for_token_ids {
        Some(_) if !run.plan.protocol.capabilities().carries_engine_reports => {
            steps.push(
                "Only on --endpoint chat does it send the token ids by which every reply is checked."
                    .to_owned(),
            );
        }
        Some(field) if run.plan.request.fields.contains_key(field) => {
            steps.push(format!("The server, or a gateway before it, does not always honour {field}."));
        }
        Some(_) if run.settings.get("no-token-ids").is_some() => {
            steps.push("Leave out --no-token-ids to have every reply checked.".to_owned());
        }
        Some(field) if !run.server.serves_gpt_oss() => steps.push(format!(
            "Serve gpt-oss under a name that says so, or set a harmony target: {field} is sent only then."
        )),
        Some(field) => {
            steps.push(format!("Every reply is checked once the server takes {field}, which was not sent."))
        }
        None => {}
    }
    if engine.logs_harmony_errors && point.server_log.is_none() {
        steps.push("Pass --server-log FILE to count those that it logs.".to_owned());
    }
    if steps.is_empty() {
        steps.push(
            "A reply that an error damaged may show as suspect: --slo 'suspect<=0' forbids those.".to_owned(),
        );
    }
    steps.join(" ")
}

/// Broken logits can produce every other kind of error too, so any sign of them comes first,
/// unless `--ignore-eos` explains the most frequent one.
fn cause_in_records(context: &PointContext<'_>) -> Option<LikeliestCause> {
    let causes = &context.diagnostics.harmony.causes;
    let (&most_frequent, _) = causes.iter().max_by_key(|(_, seen)| seen.count)?;
    let is_due_to_flag =
        most_frequent == HarmonyCause::PastEndOfTurn && context.run.plan.request.forces_length();
    let has_token_zero = causes.contains_key(&HarmonyCause::TokenZero);
    let cause = if has_token_zero && !is_due_to_flag { HarmonyCause::TokenZero } else { most_frequent };
    Some(LikeliestCause { cause, example: causes[&cause].first_example.clone() })
}

/// The first line with a sign of broken logits, or else the first line.
fn cause_in_log(log: &ServerLog) -> LikeliestCause {
    let lines =
        || log.lines.iter().filter(|line| line.kind == log_kind::HARMONY).map(|line| line.text.as_str());
    let example =
        lines().find(|line| HarmonyCause::of(line) == HarmonyCause::TokenZero).or_else(|| lines().next());
    LikeliestCause {
        cause: example.map_or(HarmonyCause::Other, HarmonyCause::of),
        example: example.map(quoted),
    }
}

fn advice_on(cause: HarmonyCause, context: &PointContext<'_>) -> String {
    match cause {
        HarmonyCause::TokenZero => advice::token_zero(context),
        HarmonyCause::PastEndOfTurn | HarmonyCause::CutInHeader | HarmonyCause::Other
            if context.run.plan.request.forces_length() =>
        {
            "--ignore-eos makes the model write past the end of its turn, which the parser refuses. \
             Drop it, or use --endpoint completions for replies of fixed length."
                .to_owned()
        }
        HarmonyCause::PastEndOfTurn => format!(
            "The model wrote on past the end of its turn. Check the server's stop tokens.{}",
            advice::compare_without_speculation(context)
        ),
        HarmonyCause::CutInHeader => advice::with_flag(
            "A reply ended inside a header. If --max-tokens cut it there, raise that; if the context was full, \
             give the server a longer one",
            context.engine().hints.context_length,
        ),
        HarmonyCause::Other => {
            format!(
                "The model wrote what the server's parser could not read.{}",
                advice::find_the_fault(context)
            )
        }
    }
}
