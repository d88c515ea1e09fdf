//! Replies that ended normally and look wrong.

use super::errors::{KindBreakdown, for_example};
use super::{FindingDraft, PointContext, advice, out_of, structure};
use crate::analysis::suspects::SuspectKind;

/// How a healthy reply of gpt-oss starts.
const FIRST_HEADER: &str = "<|channel|>analysis<|message|>";

pub(super) fn suspect_output(context: &PointContext<'_>) -> Option<FindingDraft> {
    let KindBreakdown { counts, most_frequent, example } = KindBreakdown::of(&context.diagnostics.suspects)?;
    let requests = context.point.requests;
    let replies = out_of(requests.suspect, requests.ok, "replies");
    let message = format!("{replies} ended normally but look wrong: {counts}.{}", for_example(example));
    let advice = match SuspectKind::named(most_frequent) {
        Some(kind) => advice_on(kind, example, context),
        None => "A later release of bench-serving found that kind, and can explain it.".to_owned(),
    };
    Some(FindingDraft::warning(requests.suspect as f64 / requests.ok as f64, message, advice))
}

fn advice_on(kind: SuspectKind, example: Option<&str>, context: &PointContext<'_>) -> String {
    let next_step = advice::find_the_fault(context);
    let is_forced = context.run.plan.request.forces_length();
    match kind {
        SuspectKind::Degenerate if example.is_some_and(|text| text.contains("!!")) => advice::token_zero(context),
        SuspectKind::Degenerate => format!(
            "`!` is token 0, as `<unk>` or `<pad>` is for other models. A long run of it, or of whitespace, \
             suggests a numerical fault in the engine.{next_step}"
        ),
        SuspectKind::LeakedStripped => parser_is_off(context),
        // With a parser, reasoning would have come apart from the content.
        SuspectKind::LeakedTokens
            if !context.diagnostics.saw_reasoning && example.is_some_and(|text| text.starts_with(FIRST_HEADER)) =>
        {
            parser_is_off(context)
        }
        SuspectKind::LeakedTokens if !context.diagnostics.saw_reasoning && example.is_none() => {
            "The server runs no Harmony parser, or passed on what its parser could not read. \
             --save-text samples keeps the text that tells which."
                .to_owned()
        }
        SuspectKind::LeakedTokens => format!("The server passed on what its parser could not read.{next_step}"),
        SuspectKind::HarmonySwallowed => {
            "The server hid these Harmony errors, and may have dropped text for them. They count as successes: \
             --slo 'harmony<=0' forbids them."
                .to_owned()
        }
        SuspectKind::LostAnswer => format!(
            "They ended after their reasoning, short of the token limit: the model broke off, or the server's \
             parser dropped the answer.{next_step}"
        ),
        SuspectKind::SilentDrop if is_forced => {
            "Tokens were billed and never streamed, as happens past the end of a turn under --ignore-eos."
                .to_owned()
        }
        SuspectKind::SilentDrop => {
            "Tokens were billed and never streamed, so TPOT may be too low. Look for parser errors in the \
             server's log."
                .to_owned()
        }
        SuspectKind::UnknownTool
        | SuspectKind::BadToolJson
        | SuspectKind::BadToolArguments
        | SuspectKind::MissingToolCall
        | SuspectKind::ExtraToolCall
        | SuspectKind::BadJson
        | SuspectKind::SchemaMismatch => structure::advice_on(kind, context),
        SuspectKind::WrongCount => {
            "Each input must have one result. Those without one are not in the inputs a second. Check the server's \
             limit on a batch, and any proxy."
                .to_owned()
        }
        SuspectKind::WrongDimensions if context.run.plan.request.fields.contains_key("dimensions") => {
            "The vectors have other dimensions than were asked for. Not every server or model takes `dimensions`."
                .to_owned()
        }
        SuspectKind::WrongDimensions => {
            "The vectors have other dimensions than that of the pre-flight request. Several models may serve this name."
                .to_owned()
        }
        SuspectKind::NotFinite | SuspectKind::ZeroVector => {
            "That suggests a numerical fault, such as an overflow in 16 bits. Try the server with 32-bit floats."
                .to_owned()
        }
        SuspectKind::DuplicateVector | SuspectKind::EqualScores => {
            "Different inputs got the same result. The server may mix up a batch or a cache, or the model may not \
             know their script."
                .to_owned()
        }
        SuspectKind::Empty if context.diagnostics.unanswered.empty_at_limit.count > 0 => {
            let other_limit = advice::other_limit(context, context.diagnostics.unanswered.empty_at_limit);
            let fix = other_limit.as_deref().unwrap_or("The token limit is too low for any text: raise --max-tokens.");
            format!("Empty replies have no latency. {fix}")
        }
        SuspectKind::Empty => {
            "Empty replies have no latency. They ended short of the token limit: check the chat template, and \
             look for parser errors in the server's log."
                .to_owned()
        }
    }
}

fn parser_is_off(context: &PointContext<'_>) -> String {
    advice::with_flag(
        "No Harmony parser seems to run on this server. Turn on its reasoning parser for gpt-oss",
        context.engine().hints.reasoning_parser,
    )
}
