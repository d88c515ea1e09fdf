//! Which replies are checked by their token ids, and where their chunks lie among their tokens.

use serde_json::{Value, json};

use super::captures::{body, replay};
use crate::client::{Exchange, ExchangeOutcome};
use crate::model::record::{Record, RunInfo, TokenSpan};
use crate::testing::*;

const NONE: [&str; 0] = [];
const PROMPT_END: &str = ",200006,173781]";

fn capture(name: &str) -> String {
    String::from_utf8(body(&format!("vllm-harmony-ids/chat_{name}"))).unwrap()
}

#[track_caller]
fn edited(name: &str, from: &str, to: &str) -> String {
    assert!(capture(name).contains(from));
    capture(name).replacen(from, to, 1)
}

fn record_of(run: &RunInfo, body: String) -> Record {
    receive(run, vec![(1, body.into())])
}

fn with_field(name: &str, value: Value) -> RunInfo {
    let mut run = planned("");
    run.plan.request.fields.insert(name.into(), value);
    run
}

fn span(before_first_chunk: u64, after_last_chunk: u64) -> Option<TokenSpan> {
    Some(TokenSpan { before_first_chunk, after_last_chunk })
}

#[test]
fn a_swallowed_error_has_its_position_and_its_context_unless_no_text_is_saved() {
    let error = |flags| record_of(&planned(flags), capture("bad_role")).harmony_check.unwrap().error.unwrap();
    let found = error("");
    assert_eq!((found.message.as_str(), found.position, found.token), ("Unknown role: robot", 17, 200_008));
    assert!(found.context.unwrap().contains("briefly<|end|><|start|>robot<|channel|>final<|message|>Hello"));
    assert_eq!(error("--save-text none").context, None);
}

#[test]
fn an_errors_message_has_none_of_the_models_words_if_no_text_is_saved() {
    for (name, message) in [
        ("bad_role", "Unknown role"),
        ("bad_header", "unexpected tokens remaining in message header"),
        ("zero_once", "Unexpected token 0 while expecting start token 200006"),
    ] {
        let check = record_of(&planned("--save-text none"), capture(name)).harmony_check.unwrap();
        assert_eq!(check.error.unwrap().message, message);
    }
}

/// The role's event, and one for each of the first tokens.
fn first_tokens(body: &str, tokens: usize) -> String {
    body.split_inclusive("\n\n").take(1 + tokens).collect()
}

fn cut_off(run: &RunInfo, body: String) -> Record {
    let exchange = exchanged(run, vec![(1, body.into())]);
    recorded(run, Exchange { outcome: ExchangeOutcome::CutOff, ..exchange })
}

#[test]
fn an_error_in_a_reply_that_failed_or_was_cut_off_counts_once() {
    let run = gpt_oss_on("vllm", "--slo harmony<=0");
    let body = first_tokens(&capture("zero_after_end"), 30);
    for record in [record_of(&run, body.clone()), cut_off(&run, body)] {
        assert_eq!(record.suspects, ["harmony_swallowed", "degenerate"]);
        assert!(record.text.is_some());
        let point = figures(&run, vec![record, record_of(&run, capture("valid"))]);
        assert_eq!(json!(point.harmony), json!({"unexpected_token": 1}));
        assert!(!point.harmony_is_lower_bound);
        assert_eq!(point.requests.suspect, 0);
        assert!(finding(&point, "harmony_errors").advice.contains("`!` is token 0"));
        assert!(point.slo.unwrap().has_miss());
    }
}

#[test]
fn a_healthy_reply_has_no_error_wherever_it_breaks_off() {
    for name in ["valid", "tool_parallel"] {
        let body = capture(name);
        for tokens in 0..body.matches(r#""token_ids":["#).count() {
            let check = cut_off(&planned(""), first_tokens(&body, tokens)).harmony_check;
            assert_eq!(check.unwrap().error, None, "{name} at {tokens}");
        }
    }
}

#[test]
fn a_reply_that_broke_off_unchecked_makes_the_count_a_lower_bound() {
    let run = gpt_oss_on("vllm", "");
    let is_lower_bound =
        |record| figures(&run, vec![record, record_of(&run, capture("valid"))]).harmony_is_lower_bound;
    let without_ids = first_tokens(&capture("valid"), 8).replace("token_ids", "other");
    let error = |message: &str| format!("data: {}\n\n", json!({"error": {"message": message}}));
    assert!(is_lower_bound(cut_off(&run, without_ids.clone())));
    assert!(is_lower_bound(record_of(&run, without_ids.clone())));
    assert!(!is_lower_bound(cut_off(&run, String::new())));
    assert!(!is_lower_bound(record_of(&run, error("The request queue is full."))));
    assert!(!is_lower_bound(record_of(&run, without_ids + &error("Unknown role: robot"))));
}

#[test]
fn a_call_that_the_limit_cut_is_healthy_whatever_the_finish_reason() {
    for reason in [r#""tool_calls""#, r#""stop""#] {
        let with_ids = edited("tool_limit_26", r#""length""#, reason);
        for body in [with_ids.replace("token_ids", "other"), with_ids.clone()] {
            let record = record_of(&planned("--max-tokens 26"), body);
            assert_eq!(record.suspects, NONE, "{reason}");
            assert_eq!(record.text.unwrap().answer, "", "{reason}");
        }
        let short_of_the_limit = record_of(&planned("--max-tokens 27"), with_ids);
        assert_eq!(short_of_the_limit.suspects, ["harmony_swallowed", "leaked_tokens"], "{reason}");
    }
}

#[test]
fn a_turn_that_ends_with_the_last_token_allowed_was_not_cut() {
    let tokens = record_of(&planned(""), capture("bad_channel")).output_tokens.unwrap();
    let record = record_of(&planned(&format!("--max-tokens {tokens}")), capture("bad_channel"));
    assert_eq!(record.suspects, ["lost_answer"]);
}

#[test]
fn ids_that_are_not_all_of_one_harmony_reply_are_not_checked() {
    for (why, body) in [
        ("a gateway lost <|start|>", edited("valid", r#","token_ids":[200006]"#, "")),
        ("more ids than tokens", edited("valid", "[200006]", "[200006,200006]")),
        ("no usage", edited("valid", r#""usage""#, r#""other""#)),
        ("ids in another shape", capture("valid").replace(r#""token_ids":["#, r#""token_ids":[{},"#)),
        ("another vocabulary", edited("no_header", PROMPT_END, ",151644,77091,198]")),
        ("a continued message", edited("no_header", PROMPT_END, ",200005,17196,200008]")),
        ("two choices", capture("two_choices")),
        ("ids withheld with the reasoning", capture("no_reasoning")),
    ] {
        assert_eq!(record_of(&planned(""), body).harmony_check, None, "{why}");
    }
}

#[test]
fn without_the_prompts_ids_the_replys_own_must_show_the_vocabulary() {
    let no_echo = |name| edited(name, "prompt_token_ids", "other");
    let is_checked = |run: &RunInfo, body| record_of(run, body).harmony_check.is_some();
    for name in ["valid", "limit_in_reasoning", "no_header", "zero_from_start"] {
        assert!(is_checked(&planned(""), no_echo(name)), "{name}");
    }
    assert!(!is_checked(&planned(""), no_echo("no_header").replace("[200002]", "[151645]")));
    assert!(!is_checked(&with_field("continue_final_message", json!(true)), no_echo("no_header")));
}

#[test]
fn a_reply_whose_end_token_is_left_out_is_checked() {
    let record = record_of(&planned(""), edited("valid", "[200002]", "[]"));
    assert_eq!(record.harmony_check.unwrap().error, None);
}

#[test]
fn the_users_own_stops_are_no_fault_of_the_reply() {
    let run = with_field("stop", json!(["final"]));
    for name in ["stop_in_answer", "stop_in_reasoning", "stop_token_id"] {
        assert_eq!(record_of(&run, capture(name)).suspects, NONE, "{name}");
    }
    // vLLM does send this one's header as the answer.
    assert_eq!(record_of(&run, capture("stop_in_header")).suspects, ["leaked_tokens"]);
    assert_eq!(record_of(&run, capture("bad_channel")).suspects, ["lost_answer"]);
}

#[test]
fn only_a_real_stop_excuses_a_missing_answer() {
    let body = capture("bad_channel").replace("token_ids", "other");
    let suspects = |name, value| record_of(&with_field(name, value), body.clone()).suspects;
    assert_eq!(suspects("stop", json!("END")), NONE);
    assert_eq!(suspects("stop_token_ids", json!([0])), NONE);
    for no_stop in [json!(null), json!(""), json!([]), json!([""])] {
        assert_eq!(suspects("stop", no_stop.clone()), ["lost_answer"], "{no_stop}");
    }
}

#[test]
fn a_header_that_the_limit_cut_is_no_answer_with_ids_or_without() {
    for name in [
        "limit_in_first_header",
        "limit_14",
        "limit_in_second_header",
        "tool_limit_20",
        "tool_limit_24",
        "tool_limit_26",
    ] {
        let with_ids = record_of(&planned(""), capture(name));
        let without_ids = record_of(&planned(""), capture(name).replace("token_ids", "other"));
        assert!(with_ids.harmony_check.as_ref().unwrap().cut_in_header, "{name}");
        for record in [with_ids, without_ids] {
            assert_eq!(record.suspects, NONE, "{name}");
            assert_eq!(record.chunk_kinds.replace('r', ""), "", "{name}");
            assert_eq!(record.text.unwrap().answer, "", "{name}");
        }
    }
    assert_eq!(replay("vllm-harmony-ids/chat_limit_03").suspects, NONE);
}

#[test]
fn text_that_shares_a_chunk_with_a_cut_header_is_kept() {
    let record =
        |last| receive(&planned(""), [vec![delta(10, last)], ending(10, "length", Some((9, 9)))].concat());
    assert_eq!(record(json!({"reasoning": "Hm.", "content": "<|start|>assistant"})).chunk_kinds, "r");
    let preamble = record(json!({"content": "Wait.<|start|>assistant to"}));
    assert_eq!((preamble.chunk_kinds.as_str(), preamble.text.unwrap().answer.as_str()), ("c", "Wait."));
}

/// As SGLang's source has it; no such server was run.
fn with_all_ids_at_the_end(ids: &[u32]) -> Record {
    let sglext = json!({"output_ids": [ids], "spec_tokens_details": 1});
    let mut last = ending(30, "stop", Some((9, ids.len() as u64)));
    last.insert(1, event(30, json!({"choices": [], "sglext": sglext})));
    receive(&planned(""), [words(&["content"], 2, 10, 10), last].concat())
}

#[test]
fn ids_that_come_in_one_last_event_are_checked_and_not_stored() {
    let record = with_all_ids_at_the_end(&[200_005, 17_196, 200_008, 5, 5, 200_007, 0, 200_002]);
    assert_eq!(record.harmony_check.unwrap().error.unwrap().position, 6);
    assert_eq!(record.server_stats["sglext"], json!({"spec_tokens_details": 1}));
    assert_eq!(record.token_span, None);
}

#[test]
fn a_message_on_an_unknown_channel_is_dropped_even_if_an_answer_follows() {
    let unknown = [200_005, 33_218, 200_008, 5, 200_007];
    let answer = [200_006, 173_781, 200_005, 17_196, 200_008, 5, 5, 200_002];
    assert_eq!(with_all_ids_at_the_end(&[&unknown[..], &answer].concat()).suspects, ["silent_drop"]);
}

#[test]
fn ids_or_running_usage_show_the_tokens_before_and_after_the_text() {
    for (name, expected) in [
        ("vllm-harmony-ids/chat_valid", span(3, 1)),
        ("vllm-harmony-ids/chat_bad_role", span(3, 15)),
        ("vllm-harmony-ids/chat_continuous_usage_no_ids", span(3, 1)),
        ("vllm/chat_stream_continuous_usage", span(0, 0)),
        ("vllm/chat_stream_multibyte", span(2, 0)),
        ("vllm-harmony-ids/chat_two_choices", None),
        ("vllm-harmony/chat_valid", None),
        ("vllm/chat_stream", None),
        ("litellm-harmony/chat_valid", None),
    ] {
        assert_eq!(replay(name).token_span, expected, "{name}");
    }
}

#[test]
fn all_tokens_of_the_first_chunk_came_by_its_time() {
    let step = |at, ids| event(at, json!({"choices": [{"delta": {"content": "a"}, "token_ids": ids}]}));
    let reads = [vec![step(10, [1, 2, 3]), step(20, [4, 5, 6])], ending(20, "length", Some((9, 6)))];
    assert_eq!(receive(&planned(""), reads.concat()).token_span, span(2, 0));
}

#[test]
fn empty_events_count_as_tokens_only_if_the_usage_agrees() {
    let span_if_billed = |tokens| {
        let empty = (1..=50).map(|at| event(at, json!({"choices": [{"text": ""}]}))).collect();
        let reads = [empty, words(&["content"], 10, 51, 1), ending(61, "stop", Some((9, tokens)))];
        receive(&planned("--endpoint completions"), reads.concat()).token_span
    };
    assert_eq!([60, 61, 10, 90].map(span_if_billed), [span(50, 0), span(50, 1), None, None]);
}

#[test]
fn a_usage_that_never_grows_shows_no_span() {
    let usage = json!({"prompt_tokens": 9, "completion_tokens": 8});
    let step = |at| event(at, json!({"choices": [{"text": "a"}], "usage": usage}));
    assert_eq!(
        receive(&planned(""), [vec![step(10), step(20)], ending(20, "stop", None)].concat()).token_span,
        None
    );
}

#[test]
fn a_header_inside_the_answer_is_leaked_and_no_harmony_error() {
    let record =
        with_all_ids_at_the_end(&[200_005, 17_196, 200_008, 5, 200_005, 35_644, 200_008, 5, 200_002]);
    assert_eq!(record.suspects, ["leaked_tokens"]);
}
