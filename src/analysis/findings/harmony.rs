//! Errors of the server's reply parser, such as that for gpt-oss's Harmony format.

use super::errors::{KindBreakdown, for_example};
use super::server::log_kind;
use super::{FindingDraft, PointContext};
use crate::analysis::ServerLog;
use crate::analysis::diagnostics::HarmonyCause;
use crate::base::text::counted;
use crate::model::record::RunInfo;

/// The cause to advise on, and an error message that shows it.
struct LikeliestCause<'a> {
    cause: HarmonyCause,
    example: Option<&'a str>,
}

pub(super) fn harmony_errors(context: &PointContext<'_>) -> Option<FindingDraft> {
    let PointContext { run, point, diagnostics, .. } = *context;
    let failed: u64 = diagnostics.harmony.counts().values().sum();
    let log = point.server_log.as_ref();
    let logged = log.and_then(|log| log.counts.get(log_kind::HARMONY).copied()).unwrap_or(0);
    let in_log =
        format!("The server's log has {} about errors of its reply parser.", counted(logged, "line"));
    let draft = |message: String, cause| {
        let weight = failed.max(logged) as f64 / point.requests.sent as f64;
        FindingDraft::warning(weight, message, advice(cause, run))
    };

    if let Some(KindBreakdown { counts, .. }) = KindBreakdown::of(&diagnostics.harmony) {
        let LikeliestCause { cause, example } = cause_of_failures(context)?;
        let bound = if point.harmony_is_lower_bound { "at least " } else { "" };
        let requests = counted(failed, "request");
        let mut message = format!(
            "The server's reply parser failed on {bound}{requests}: {counts}.{}",
            for_example(example)
        );
        if logged > 0 {
            message += &format!(" {in_log}");
        }
        return Some(draft(message, cause));
    }
    if logged == 0 {
        return None;
    }
    let LikeliestCause { cause, example } = cause_in_log(log?);
    let message = format!(
        "{in_log} No request failed for them, so replies lost text unnoticed.{}",
        for_example(example)
    );
    Some(draft(message, cause))
}

pub(super) fn harmony_lower_bound(&PointContext { point, .. }: &PointContext<'_>) -> Option<FindingDraft> {
    if !point.harmony_is_lower_bound || point.server_log.is_some() {
        return None;
    }
    let message =
        "This engine only logs the errors of its Harmony parser, so their count here is a lower bound.";
    Some(FindingDraft::note(0.0, message, "Pass --server-log FILE to count those too."))
}

fn sends_ignore_eos(run: &RunInfo) -> bool {
    run.plan.request.fields.get("ignore_eos").is_some_and(|value| *value == true)
}

/// Broken logits can produce every other kind of error too, so any sign of them comes first,
/// unless `--ignore-eos` explains the most frequent one.
fn cause_of_failures<'a>(context: &PointContext<'a>) -> Option<LikeliestCause<'a>> {
    let causes = &context.diagnostics.harmony_causes;
    let (&most_frequent, _) = causes.iter().max_by_key(|(_, seen)| seen.count)?;
    let is_due_to_flag = most_frequent == HarmonyCause::PastEndOfTurn && sends_ignore_eos(context.run);
    let has_token_zero = causes.contains_key(&HarmonyCause::TokenZero);
    let cause = if has_token_zero && !is_due_to_flag { HarmonyCause::TokenZero } else { most_frequent };
    Some(LikeliestCause { cause, example: causes[&cause].first_example.as_deref() })
}

/// The first line with a sign of broken logits, or else the first line.
fn cause_in_log(log: &ServerLog) -> LikeliestCause<'_> {
    let lines =
        || log.lines.iter().filter(|line| line.kind == log_kind::HARMONY).map(|line| line.text.as_str());
    let example =
        lines().find(|line| HarmonyCause::of(line) == HarmonyCause::TokenZero).or_else(|| lines().next());
    LikeliestCause { cause: example.map_or(HarmonyCause::Other, HarmonyCause::of), example }
}

fn advice(cause: HarmonyCause, run: &RunInfo) -> &'static str {
    match cause {
        HarmonyCause::TokenZero => {
            "Token 0, which is `!`, suggests a numerical fault in the engine rather than a weak draft. \
             Compare with speculation off."
        }
        HarmonyCause::PastEndOfTurn | HarmonyCause::CutInHeader | HarmonyCause::Other
            if sends_ignore_eos(run) =>
        {
            "--ignore-eos makes the model write past the end of its turn, which the parser refuses. \
             Drop it, or use --endpoint completions for replies of fixed length."
        }
        HarmonyCause::PastEndOfTurn => {
            "The model wrote on past the end of its turn. \
             Check the server's stop tokens, and compare with speculation off."
        }
        HarmonyCause::CutInHeader => {
            "A reply ended inside a header. If --max-tokens cut it there, raise that."
        }
        HarmonyCause::Other => {
            "The model wrote what the server's parser could not read. Compare with speculation off."
        }
    }
}
