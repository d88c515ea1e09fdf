//! Requests that failed, look corrupt or were cut off.

use std::cmp::Reverse;

use super::{Facts, Remark, out_of, percent};
use crate::analysis::evidence::{Kinds, harmony_cause};
use crate::base::clock::seconds;
use crate::base::text::{counted, shortened};
use crate::model::record::StopReason;

const EXAMPLE_BYTES: usize = 160;

/// The kinds with their counts, most frequent first; then the first kind, and its example quoted.
struct Breakdown<'a> {
    counts: String,
    commonest: &'a str,
    quoted: String,
}

fn breakdown(kinds: &Kinds) -> Option<Breakdown<'_>> {
    let mut sorted: Vec<_> = kinds.0.iter().collect();
    sorted.sort_by_key(|(_, (count, _))| Reverse(*count));
    let counts: Vec<String> = sorted.iter().map(|(kind, (count, _))| format!("{count} {kind}")).collect();
    let (commonest, (_, example)) = sorted.first()?;
    Some(Breakdown { counts: counts.join(", "), commonest, quoted: quote(example.as_deref()) })
}

fn quote(example: Option<&str>) -> String {
    let example = example.map(|example| shortened(example.trim_end_matches('.'), EXAMPLE_BYTES));
    example.map(|example| format!(" For example: \"{example}\".")).unwrap_or_default()
}

pub(super) fn failures(facts: &Facts<'_>) -> Option<Remark> {
    let Breakdown { counts, commonest, quoted } = breakdown(&facts.evidence.failures)?;
    let requests = facts.point.requests;
    let (ended, stale) = (requests.ok + requests.failed, facts.evidence.stale_connections);
    let share = requests.failed as f64 / ended as f64;
    let mut message =
        format!("{} ({}) failed: {counts}.", out_of(requests.failed, ended, "requests"), percent(share));
    if stale > 0 {
        message += &format!(" {} came on a reused connection before any response.", counted(stale, "reset"));
    }
    // The finding on Harmony errors quotes those.
    if commonest != "harmony" {
        message += &quoted;
    }
    let advice = match commonest {
        "reset" if stale * 2 > requests.failed => {
            "If the server closes connections that it says it keeps, pass --header 'Connection: close'."
        }
        "connect" | "reset" | "truncated" => {
            "Look for a crash in the server's log, and for a limit on connections or time in any proxy before it."
        }
        "timeout" | "stalled" => {
            "The server is overloaded or stuck. Lower the load, or raise the timeouts if it is only slow."
        }
        "harmony" => "Failed requests are in no latency and no throughput.",
        "rate_limited" => "The server turns load away. Lower --concurrency, or raise its limit.",
        "context_overflow" => {
            "Use shorter prompts or a lower --max-tokens, or give the server a longer context."
        }
        _ => {
            "Failed requests are in no latency and no throughput. The server's log should say why they failed."
        }
    };
    Some(Remark::warning(share, message, advice))
}

pub(super) fn harmony_errors(facts: &Facts<'_>) -> Option<Remark> {
    let failed: u64 = facts.evidence.harmony.counts().values().sum();
    let log = facts.point.server_log.as_ref();
    let logged = log.and_then(|log| log.counts.get("harmony").copied()).unwrap_or(0);
    let in_log =
        format!("The server's log has {} about errors of its reply parser.", counted(logged, "line"));
    let (message, cause) = match breakdown(&facts.evidence.harmony) {
        Some(Breakdown { counts, .. }) => {
            let (cause, example) = likeliest_cause(facts)?;
            let bound = if facts.point.harmony_is_lower_bound { "at least " } else { "" };
            let also = if logged > 0 { format!(" {in_log}") } else { String::new() };
            let requests = counted(failed, "request");
            (
                format!(
                    "The server's reply parser failed on {bound}{requests}: {counts}.{}{also}",
                    quote(example)
                ),
                cause,
            )
        }
        None if logged > 0 => {
            let lines =
                log?.lines.iter().filter(|line| line.kind == "harmony").map(|line| line.text.as_str());
            let line = lines.min_by_key(|line| harmony_cause(line) != "token_zero");
            let message = format!(
                "{in_log} No request failed for them, so replies lost text unnoticed.{}",
                quote(line)
            );
            (message, harmony_cause(line.unwrap_or_default()))
        }
        None => return None,
    };
    Some(Remark::warning(
        failed.max(logged) as f64 / facts.point.requests.sent as f64,
        message,
        harmony_advice(cause, facts),
    ))
}

fn forces_length(facts: &Facts<'_>) -> bool {
    facts.run.plan.request.fields.get("ignore_eos").is_some_and(|forced| *forced == true)
}

/// Broken logits can produce every other kind of error too, so any sign of them comes first,
/// unless the user's own flag explains most of the errors.
fn likeliest_cause<'a>(facts: &Facts<'a>) -> Option<(&'a str, Option<&'a str>)> {
    let causes = &facts.evidence.harmony_causes.0;
    let commonest = causes.iter().max_by_key(|(_, (count, _))| *count)?;
    let by_flag = commonest.0 == "past_the_end" && forces_length(facts);
    let (cause, (_, example)) = causes.get_key_value("token_zero").filter(|_| !by_flag).unwrap_or(commonest);
    Some((cause, example.as_deref()))
}

pub(super) fn harmony_lower_bound(facts: &Facts<'_>) -> Option<Remark> {
    let message =
        "This engine only logs the errors of its Harmony parser, so their count here is a lower bound.";
    let unseen = facts.point.harmony_is_lower_bound && facts.point.server_log.is_none();
    unseen.then(|| Remark::note(0.0, message.to_owned(), "Pass --server-log FILE to count those too."))
}

fn harmony_advice(cause: &str, facts: &Facts<'_>) -> &'static str {
    match cause {
        "token_zero" => {
            "Token 0, which is `!`, suggests a numerical fault in the engine rather than a weak draft. \
             Compare with speculation off."
        }
        _ if forces_length(facts) => {
            "--ignore-eos makes the model write past the end of its turn, which the parser refuses. \
             Drop it, or use --endpoint completions for replies of fixed length."
        }
        "past_the_end" => {
            "The model wrote on past the end of its turn. Check the server's stop tokens, and compare with speculation off."
        }
        "cut_in_header" => "A reply ended inside a header. If --max-tokens cut it there, raise that.",
        _ => "The model wrote what the server's parser could not read. Compare with speculation off.",
    }
}

pub(super) fn suspect_output(facts: &Facts<'_>) -> Option<Remark> {
    let Breakdown { counts, commonest, quoted } = breakdown(&facts.evidence.suspects)?;
    let requests = facts.point.requests;
    let advice = match commonest {
        "degenerate" => {
            "A run of `!` is token 0, which suggests a numerical fault in the engine. Compare with speculation off."
        }
        "leaked_stripped" => {
            "No Harmony parser seems to run on this server. Turn on its reasoning parser for gpt-oss."
        }
        "leaked_tokens" => {
            "The server passed on what its parser could not read. Compare with speculation off."
        }
        "silent_drop" if facts.run.plan.request.exact_output => {
            "Tokens were billed and never streamed, as happens past the end of a turn under --ignore-eos."
        }
        "silent_drop" => {
            "Tokens were billed and never streamed, so TPOT is too low. Look for parser errors in the server's log."
        }
        _ => {
            "Empty replies have no latency. Check the chat template, and that --max-tokens leaves room for text."
        }
    };
    let replies = out_of(requests.suspect, requests.ok, "replies");
    let message = format!("{replies} ended normally but look wrong: {counts}.{quoted}");
    Some(Remark::warning(requests.suspect as f64 / requests.ok as f64, message, advice))
}

pub(super) fn censored_latency(facts: &Facts<'_>) -> Option<Remark> {
    let requests = Some(facts.point.requests).filter(|requests| requests.cut_off > 0)?;
    let message = format!(
        "{} were cut off, the oldest after {:.1} s. They are in no percentile, so the upper ones are lower bounds.",
        out_of(requests.cut_off, requests.sent, "requests"),
        seconds(facts.evidence.longest_cut_off_us),
    );
    let advice = match facts.point.stop_reason {
        StopReason::TotalSeconds => "Raise --total-seconds to let them finish.",
        reason if reason.is_complete() => "Raise --drain-seconds to let them finish.",
        _ => "Run the point again to its end.",
    };
    Some(Remark::warning(requests.cut_off as f64 / requests.sent as f64, message, advice))
}
