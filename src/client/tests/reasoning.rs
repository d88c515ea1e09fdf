//! Replies that are not plain text: reasoning in its several forms, and tool calls.

use serde_json::{Value, json};

use super::captures::replay;
use crate::analysis::Timing;
use crate::client::{Asked, Reply};
use crate::driver::recorder::{FinishedRequest, RecordBuilder};
use crate::model::record::Record;
use crate::testing::*;
use crate::workload::RequestMeta;

const NONE: [&str; 0] = [];
const ASKED: Asked<'_> = Asked { prompt: "", max_tokens: 100, ignores_eos: false };

/// A chunk for each piece between bars.
fn content(pieces: &str, finish: &str) -> Vec<Read> {
    let chunks: Vec<Read> = pieces
        .split('|')
        .zip(1..)
        .map(|(piece, index)| delta(10 * index, json!({"content": piece})))
        .collect();
    let count = chunks.len() as u64;
    [chunks, ending(10 * count, finish, Some((9, count)))].concat()
}

fn reply_of(pieces: &str, finish: &str) -> Reply {
    exchanged(&planned(""), content(pieces, finish)).reply
}

#[test]
fn reasoning_in_think_tags_is_no_answer() {
    for (pieces, kinds, answer) in [
        ("<think>|Hm|</think>|\n\n|Yes", "rrrrc", "Yes"),
        ("\n<th|ink>Hm</th|ink>Y|es", "rrmc", "Yes"),
        ("[THINK]|Hm|[/THINK]|Yes", "rrrc", "Yes"),
        ("◁|think|▷|Hm|◁/think▷|Yes", "rrrrrc", "Yes"),
        ("<thought>|Hm|</thought>|Yes", "rrrc", "Yes"),
        ("Hm|\n|</think>|Yes", "rrrc", "Yes"),
        ("<think>|Hm|</think>|Use |</think>", "rrrcc", "Use </think>"),
        ("<think>|Hm", "rr", ""),
        ("Write |<think>|Hm|</think>", "cccc", "Write <think>Hm</think>"),
        ("End with `|</think>|`", "ccc", "End with `</think>`"),
        ("Not \"</think>\".|</think>|Yes", "rrc", "Yes"),
        ("Say \"hi\"|</think>|\"hi\"", "rrc", "\"hi\""),
        ("It's\n```\n1\n```\n|</think>|It's 1", "rrc", "It's 1"),
    ] {
        let record = receive(&planned(""), content(pieces, "length"));
        assert_eq!(
            (record.chunk_kinds.as_str(), record.text.unwrap().answer.as_str()),
            (kinds, answer),
            "{pieces}"
        );
        assert_eq!(record.suspects, NONE, "{pieces}");
    }
}

#[test]
fn think_tags_stay_in_a_raw_completion_and_where_the_prompt_has_them() {
    let raw = receive(&planned("--endpoint completions"), content("<think>|Hm|</think>|Yes", "stop"));
    assert_eq!(raw.chunk_kinds, "cccc");
    let mut quoting = reply_of("The tag |</think>| closes it", "stop");
    quoting.separate_reasoning(Asked { prompt: "What is </think>?", ..ASKED });
    assert_eq!(quoting.reasoning, b"");
}

#[test]
fn a_conversations_reply_is_separated_twice_with_the_same_result() {
    let mut reply = reply_of("<think>|Hm", "length");
    reply.separate_reasoning(ASKED);
    reply.separate_reasoning(ASKED);
    assert_eq!((reply.reasoning, reply.answer), (b"<think>Hm".to_vec(), vec![]));
}

#[test]
fn a_quoted_closing_tag_is_part_of_the_answer() {
    for answer in [
        r#"Use text.split("</think>")[1]"#,
        r#"Use re.sub(r".*?</think>\s*", "", text)"#,
        "Use text.split('</think>')",
        "It ends at “</think>”.",
        "Run `grep </think> log`",
        "```xml\n</think>\n```",
    ] {
        assert_eq!(receive(&planned(""), content(answer, "stop")).chunk_kinds, "c", "{answer}");
    }
}

/// The kinds of the last reply's chunks.
fn last_kinds(flags: &str, replies: &[&[Vec<Read>]]) -> String {
    let run = planned(flags);
    let mut builder = RecordBuilder::new(&run, &run.plan.request, Default::default(), None);
    let mut kinds = String::new();
    for reads in replies.concat() {
        let meta = RequestMeta { max_tokens: 4, ..RequestMeta::default() };
        let finished =
            FinishedRequest { meta, exchange: exchanged(&run, reads), ..FinishedRequest::default() };
        kinds = builder.record(finished).chunk_kinds;
    }
    kinds
}

#[test]
fn several_other_replies_show_that_one_without_tags_was_cut_in_its_reasoning() {
    let closed = |count| vec![content("Hm|</think>|Yes", "stop"); count];
    let cut = |count| vec![content("Hm|Hm", "length"); count];
    let plain = vec![content("Yes", "stop"); 3];
    let parsed = vec![[words(&["reasoning"], 2, 10, 1), ending(20, "length", None)].concat(); 3];
    assert_eq!(last_kinds("", &[&closed(3), &cut(1)]), "rr");
    assert_eq!(last_kinds("", &[&closed(3), &[content("a|b|c|d", "stop")]]), "rrrr");
    assert_eq!(last_kinds("", &[&cut(1)]), "cc");
    assert_eq!(last_kinds("", &[&closed(2), &cut(1)]), "cc");
    assert_eq!(last_kinds("", &[&cut(30), &closed(3), &cut(1)]), "cc");
    assert_eq!(last_kinds("", &[&plain, &closed(3), &cut(1)]), "cc");
    assert_eq!(last_kinds("", &[&parsed, &closed(3), &cut(1)]), "cc");
}

#[test]
fn under_ignore_eos_a_closing_tag_counts_only_if_other_replies_have_it() {
    let closed = |count| vec![content("Hm|</think>|Yes", "length"); count];
    assert_eq!(last_kinds("--ignore-eos", &[&closed(1)]), "ccc");
    assert_eq!(last_kinds("--ignore-eos", &[&closed(3)]), "rrc");
}

#[test]
fn content_may_be_a_list_of_parts() {
    let text = |text| json!({"type": "text", "text": text});
    let lists = [
        json!([{"type": "thinking", "thinking": [text("a"), text("b")]}]),
        json!([{"type": "reasoning", "summary": [{"type": "summary_text", "text": "c"}]}]),
        json!([]),
        json!([{"type": "thinking", "thinking": "d"}, text("X")]),
        json!([text("Y"), {"type": "reference", "reference_ids": [1]}, text("Z")]),
    ];
    let chunks = lists.into_iter().map(|parts| delta(10, json!({"content": parts}))).collect();
    let record = receive(&planned(""), [chunks, ending(10, "stop", Some((9, 7)))].concat());
    let text = record.text.unwrap();
    assert_eq!([record.chunk_kinds, text.reasoning, text.answer], ["rrmc", "abcd", "XYZ"]);
}

#[test]
fn reasoning_that_is_billed_beside_the_completion_is_output() {
    let tokens_and_tpot = |streamed: u64, completion: u64, total: Option<u64>| {
        let details = json!({"reasoning_tokens": 30});
        let usage = json!({"prompt_tokens": 9, "completion_tokens": completion, "total_tokens": total, "completion_tokens_details": details});
        let reads = [
            words(&["reasoning"], streamed, 200 - 5 * streamed, 5),
            words(&["content"], 10, 200, 5),
            vec![event(245, json!({"choices": [], "usage": usage}))],
            ending(245, "stop", None),
        ];
        let point = one_stream("", reads.concat());
        (point.output_tokens, medians(&point)[2])
    };
    for streamed in [30, 0] {
        for (completion, total) in [(10, Some(49)), (10, None), (40, Some(49)), (40, None)] {
            assert_eq!(
                tokens_and_tpot(streamed, completion, total),
                (40, Some(5.0)),
                "{streamed} {completion}"
            );
        }
    }
}

#[test]
fn reasoning_without_an_answer_is_lost_only_if_the_model_ended_it() {
    let suspects = |flags, answer, finish| {
        let reads = [
            words(&["reasoning"], 9, 10, 1),
            content(answer, finish)[..1].to_vec(),
            ending(30, finish, Some((9, 10))),
        ];
        receive(&planned(flags), reads.concat()).suspects
    };
    assert_eq!(suspects("", "", "stop"), ["lost_answer"]);
    assert_eq!(suspects("", "\n\n", "stop"), ["lost_answer"]);
    assert_eq!(suspects("", "", "tool_calls"), ["lost_answer"]);
    assert_eq!(suspects("", "Yes", "stop"), NONE);
    assert_eq!(suspects("", "", "length"), NONE);
    assert_eq!(suspects("", "", "content_filter"), NONE);
    assert_eq!(suspects("--max-tokens 10", "", "stop"), NONE);
}

#[test]
fn parallel_tool_calls_are_healthy() {
    for name in [
        "vllm-tools/chat_tool_parallel_auto",
        "llama-server-tools/chat_tool_parallel_auto",
        "vllm-harmony-ids/chat_tool_parallel",
    ] {
        let Record { tool_calls, suspects, .. } = replay(name);
        assert_eq!((tool_calls, suspects), (Some(2), vec![]), "{name}");
    }
}

#[test]
fn calls_are_told_apart_by_index_or_id() {
    let count = |keys: [Value; 2]| {
        let chunks = keys.map(|mut call| {
            call["function"] = json!({"name": "f"});
            delta(10, json!({"tool_calls": [call]}))
        });
        receive(&planned(""), [chunks.into(), ending(10, "tool_calls", None)].concat()).tool_calls
    };
    assert_eq!(count([json!({"index": 0}), json!({"index": 1})]), Some(2));
    assert_eq!(count([json!({"index": 0, "id": "a"}), json!({"index": 0, "id": "b"})]), Some(2));
    assert_eq!(count([json!({}), json!({})]), Some(2));
    assert_eq!(count([json!({"index": 0, "id": "a"}), json!({"index": 0, "id": ""})]), Some(1));
    assert_eq!(count([json!({"id": "a"}), json!({"id": "a"})]), Some(1));
}

fn record_of(deltas: &[Value], finish: &str) -> Record {
    let chunks = deltas.iter().zip(1..).map(|(fields, index)| delta(10 * index, fields.clone())).collect();
    let count = deltas.len() as u64;
    receive(&planned(""), [chunks, ending(10 * count, finish, Some((9, count)))].concat())
}

#[test]
fn reasoning_under_other_keys_counts_once() {
    let details = |text| json!([{"type": "reasoning.text", "text": text}]);
    let summary = json!([{"type": "reasoning.summary", "summary": "b"}]);
    let encrypted = json!([{"type": "reasoning.encrypted", "data": "x"}]);
    for deltas in [
        [json!({"reasoning_text": "a"}), json!({"reasoning_text": "b"})],
        [json!({"reasoning_details": details("a")}), json!({"reasoning_details": summary})],
        [json!({"reasoning": "a", "reasoning_details": details("a")}), json!({"reasoning": "b"})],
        [json!({"reasoning": "ab"}), json!({"reasoning_details": details("ab")})],
        [json!({"reasoning_details": encrypted}), json!({"reasoning": "ab"})],
        [json!({"reasoning_details": {"a": 1}, "reasoning_text": 1}), json!({"reasoning": "ab"})],
    ] {
        assert_eq!(record_of(&deltas, "length").text.unwrap().reasoning, "ab", "{deltas:?}");
    }
}

#[test]
fn whitespace_before_the_answer_is_a_first_token_and_no_answer() {
    let [blank, thought, word] =
        [json!({"content": "\n"}), json!({"reasoning": "Hm"}), json!({"content": "Yes"})];
    let both = json!({"reasoning": "Hm", "content": " "});
    for (deltas, kinds, answer_ms) in [
        ([&blank, &thought, &thought], "wrr", None),
        ([&blank, &thought, &word], "wrc", Some(30.0)),
        ([&both, &blank, &word], "rwc", Some(30.0)),
        ([&word, &blank, &word], "ccc", Some(10.0)),
    ] {
        let record = record_of(&deltas.map(Value::clone), "length");
        let timing = Timing::of(&record).unwrap();
        assert_eq!(record.chunk_kinds, kinds);
        assert_eq!((timing.ttft_ms(), timing.answer_ms()), (Some(10.0), answer_ms), "{kinds}");
    }
}

#[test]
fn a_chat_reply_of_whitespace_is_suspect_unless_it_was_cut_early() {
    let suspects = |flags, count, finish| {
        receive(&planned(flags), content(&vec!["\n"; count].join("|"), finish)).suspects
    };
    assert_eq!(suspects("", 100, "length"), ["degenerate"]);
    assert_eq!(suspects("", 2, "stop"), ["empty"]);
    assert_eq!(suspects("", 2, "length"), NONE);
    assert_eq!(suspects("--endpoint completions", 100, "length"), NONE);
}
