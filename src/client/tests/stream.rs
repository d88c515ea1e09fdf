//! From the events of one stream to its record and its metrics.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::model::record::{CountSource, Outcome};
use crate::testing::*;
use serde_json::{Value, json};

const NONE: [&str; 0] = [];

fn failure_of(reads: Vec<Read>) -> (String, String) {
    let failure = receive(&planned(""), reads).failure.expect("the request fails");
    (failure.kind, failure.message)
}

#[test]
fn role_and_empty_chunks_do_not_start_the_reply() {
    let opening =
        vec![delta(5, json!({"role": "assistant"})), delta(10, json!({"content": "", "reasoning": null}))];
    let reads = [opening, words(&["content"], 2, 200, 10), ending(210, "stop", Some((9, 2)))].concat();
    assert_eq!(receive(&planned(""), reads.clone()).first_event_us, Some(5000));
    assert_eq!(medians(&one_stream("", reads)), [200.0, 200.0, 10.0, 210.0].map(Some));
}

#[test]
fn reasoning_starts_the_reply_under_either_key_or_both() {
    for keys in [&["reasoning"][..], &["reasoning_content"], &["reasoning", "reasoning_content"]] {
        let reads = [
            words(keys, 50, 100, 20),
            words(&["content"], 10, 1100, 20),
            ending(1280, "stop", Some((9, 60))),
        ];
        assert_eq!(receive(&planned(""), reads.concat()).streamed_bytes(), 300);
        let point = one_stream("", reads.concat());
        assert_eq!(medians(&point), [100.0, 1100.0, 20.0, 1280.0].map(Some), "{keys:?}");
        assert_eq!(codes(&point), NONE);
    }
}

#[test]
fn a_reply_of_only_reasoning_has_no_answer() {
    let point =
        one_stream("", [words(&["reasoning"], 32, 30, 3), ending(123, "length", Some((9, 32)))].concat());
    assert_eq!(medians(&point), [Some(30.0), None, Some(3.0), Some(123.0)]);
    assert_eq!(codes(&point), ["no_answer"]);
}

#[test]
fn the_usage_trailer_does_not_extend_the_reply() {
    let reads = [
        words(&["reasoning"], 60, 10, 10),
        words(&["content"], 40, 610, 10),
        ending(1300, "stop", Some((9, 100))),
    ];
    let point = one_stream("", reads.concat());
    assert_eq!((point.output_tokens, medians(&point)[3]), (100, Some(1000.0)));
}

#[test]
fn a_stream_that_stays_open_long_after_its_output_is_remarked_on() {
    let ending_at =
        |at_ms| [words(&["content"], 10, 100, 100), ending(at_ms, "stop", Some((9, 10)))].concat();
    assert_eq!(codes(&one_stream("", ending_at(3000))), ["slow_trailer"]);
    assert_eq!(codes(&one_stream("", ending_at(1300))), NONE);
}

#[test]
fn reasoning_that_was_never_streamed_is_left_out_of_tpot() {
    let usage = json!({"prompt_tokens": 9, "completion_tokens": 511, "completion_tokens_details": {"reasoning_tokens": 500}});
    let trailer = vec![event(1100, json!({"choices": [], "usage": usage}))];
    let point = one_stream(
        "--max-tokens 600",
        [words(&["content"], 11, 1000, 10), trailer, ending(1100, "stop", None)].concat(),
    );
    assert_eq!((point.output_tokens, medians(&point)[2]), (511, Some(10.0)));
    assert_eq!(codes(&point), NONE);
}

#[test]
fn a_chunk_is_not_a_token() {
    let fours =
        (1..=25).map(|index| delta(100 + 40 * index, json!({"content": " one two three four"}))).collect();
    let point = one_stream(
        "",
        [words(&["content"], 1, 100, 0), fours, ending(1100, "stop", Some((9, 101)))].concat(),
    );
    assert_eq!((medians(&point)[2], point.chunk_gap_ms.unwrap().p50), (Some(10.0), 40.0));
    assert_eq!(codes(&point), NONE);
}

#[test]
fn large_chunks_are_coarse() {
    let chunks = [(100, 1), (300, 20), (410, 11)]
        .map(|(at, tokens)| delta(at, json!({"content": " word".repeat(tokens)})));
    assert_eq!(
        codes(&one_stream("", [chunks.into(), ending(410, "stop", Some((9, 32)))].concat())),
        ["coarse_chunks"]
    );
}

#[test]
fn a_reply_that_comes_at_once_has_no_tpot() {
    let text = " word".repeat(32);
    let one_chunk = [vec![delta(500, json!({"content": text}))], ending(500, "stop", Some((9, 32)))].concat();
    let one_read = [words(&["content"], 32, 500, 0), ending(500, "stop", Some((9, 32)))].concat();
    let choice = json!({"message": {"content": text}, "finish_reason": "stop"});
    let whole = json!({"choices": [choice], "usage": {"prompt_tokens": 9, "completion_tokens": 32}});
    let not_streamed = vec![(500, serde_json::to_vec_pretty(&whole).unwrap())];
    let held_back = [
        words(&["content"], 16, 499, 0),
        words(&["content"], 16, 500, 0),
        ending(500, "stop", Some((9, 32))),
    ];
    assert_eq!(medians(&one_stream("", held_back.concat()))[2], None);
    for reads in [one_chunk, one_read, not_streamed] {
        let point = one_stream("", reads);
        assert_eq!(medians(&point), [Some(500.0), Some(500.0), None, Some(500.0)]);
        assert_eq!(codes(&point), ["buffered_stream"]);
    }
}

#[test]
fn the_servers_counts_win_over_what_was_asked() {
    let reply = |tokens, input| {
        [words(&["content"], tokens, 10, 10), ending(510, "stop", Some((input, tokens)))].concat()
    };
    let short = one_stream("--ignore-eos --max-tokens 512", reply(51, 9));
    assert_eq!((short.output_tokens, codes(&short)), (51, vec!["output_shortfall"]));
    assert_eq!(codes(&one_stream("--max-tokens 512", reply(51, 9))), NONE);
    assert_eq!(codes(&one_stream("--max-tokens 32", reply(51, 9))), ["output_overrun"]);

    let long = one_stream("--input-tokens 1024 --max-tokens 51", reply(51, 1091));
    assert_eq!((long.rates.input_tokens_per_s, codes(&long)), (Some(1091.0 / 0.51), vec!["input_mismatch"]));
    assert_eq!(codes(&one_stream("--input-tokens 1024 --max-tokens 51", reply(51, 1024))), NONE);
}

#[test]
fn without_usage_tokens_are_counted_here() {
    let pairs = (0..10).map(|index| delta(10 + 10 * index, json!({"content": " two words"}))).collect();
    let point = one_stream("", [pairs, ending(100, "stop", None)].concat());
    assert_eq!((point.input_tokens, point.output_tokens, point.estimated_share), (3, 20, Some(1.0)));
    assert_eq!(codes(&point), ["estimated_tokens"]);
    let full = [words(&["content"], 16, 10, 10), ending(160, "stop", None)].concat();
    assert_eq!(codes(&one_stream("--ignore-eos --max-tokens 16", full)), ["estimated_tokens"]);
}

#[test]
fn the_last_usage_counts_and_an_all_zero_one_does_not() {
    let with_usage = |at, input, output| {
        event(
            at,
            json!({"choices": [{"text": " word"}], "usage": {"prompt_tokens": input, "completion_tokens": output}}),
        )
    };
    let cumulative =
        [vec![with_usage(10, 9, 1), with_usage(20, 9, 2)], ending(20, "stop", Some((9, 3)))].concat();
    assert_eq!(receive(&planned(""), cumulative).output_tokens, Some(3));
    let zeros = receive(
        &planned(""),
        [vec![with_usage(10, 0, 0), with_usage(20, 0, 0)], ending(20, "stop", None)].concat(),
    );
    assert_eq!((zeros.output_tokens, zeros.counts_from), (Some(2), Some(CountSource::StandIn)));
}

#[test]
fn tool_calls_and_mixed_deltas_are_output() {
    let call = |function: Value| json!({"tool_calls": [{"index": 0, "function": function}]});
    let reads = vec![
        delta(10, json!({"tool_calls": [{"index": 0, "id": "a"}]})),
        delta(20, json!({"reasoning": "Hm", "content": ""})),
        delta(30, json!({"reasoning": ".", "content": "So"})),
        delta(40, call(json!({"name": "look"}))),
        delta(50, call(json!({"arguments": "{}"}))),
    ];
    let record = receive(&planned(""), [reads, ending(50, "tool_calls", Some((9, 5)))].concat());
    assert_eq!((record.chunk_kinds.as_str(), record.chunk_bytes), ("rmtt", vec![2, 3, 4, 2]));
}

#[test]
fn an_error_inside_a_200_fails_the_request() {
    for error in [
        "data: {\"error\":{\"message\":\"out of memory\",\"code\":500}}\n\ndata: [DONE]\n\n",
        "data: {\"error\":\"out of memory\"}\n\n",
        "data: {\"object\":\"error\",\"message\":\"out of memory\",\"code\":500}\n\n",
        "error: {\"code\":500,\"message\":\"out of memory\"}\n\n",
        "event: error\ndata: out of memory\n\n",
        "{\"error\":{\"message\":\"out of memory\"}}",
    ] {
        let reads = [words(&["content"], 5, 10, 10), vec![(60, error.into())]].concat();
        assert_eq!(failure_of(reads.clone()), ("stream_error".into(), "out of memory".into()), "{error}");
        let point = one_stream("", reads);
        assert_eq!((point.requests.failed, point.output_tokens, medians(&point)), (1, 0, [None; 4]));
    }
}

#[test]
fn a_plain_body_inside_a_200_fails_the_request() {
    for body in ["{\n  \"error\": {\n    \"message\": \"no\"\n  }\n}\n", "{\"detail\":\"no\"}"] {
        assert_eq!(failure_of(vec![(5, body.into())]), ("stream_error".into(), "no".into()));
    }
    assert_eq!(failure_of(vec![(5, "<html>Sign in</html>".into())]).0, "malformed");
}

#[test]
fn a_stream_that_just_ends_is_truncated() {
    for last in [&b""[..], b"data: {\"choices\":[{\"delta\":{\"content\":\"\xf0\x9f"] {
        assert_eq!(
            failure_of([words(&["content"], 10, 10, 10), vec![(200, last.into())]].concat()).0,
            "truncated"
        );
    }
    assert_eq!(failure_of(Vec::new()).0, "truncated");
}

#[test]
fn a_finish_reason_or_done_is_enough_unless_the_reason_is_bad() {
    let finish = |reason| event(30, json!({"choices": [{"delta": {}, "finish_reason": reason}]}));
    for last in [finish("stop"), finish("repetition"), (30, "data: [DONE]".into())] {
        assert_eq!(
            receive(&planned(""), [words(&["content"], 2, 10, 10), vec![last]].concat()).outcome,
            Outcome::Ok
        );
    }
    for reason in ["abort", "error", "cancelled", "timeout"] {
        assert_eq!(
            failure_of([words(&["content"], 2, 10, 10), ending(30, reason, Some((9, 2)))].concat()).0,
            "aborted"
        );
    }
}

#[test]
fn the_first_finish_reason_holds() {
    let finish = |reason| ending(30, reason, Some((9, 2)))[..2].to_vec();
    let reads = [words(&["content"], 2, 10, 10), finish("stop"), ending(30, "cancelled", Some((9, 2)))];
    let record = receive(&planned(""), reads.concat());
    assert_eq!((record.outcome, record.finish_reason.as_deref()), (Outcome::Ok, Some("stop")));
}

#[test]
fn an_error_event_fails_the_request_even_without_data() {
    const NO_MESSAGE: &str = "the server sent an error event with no message";
    for (error, message) in [
        ("event: error\n\n", NO_MESSAGE),
        ("event:error\r\ndata:\r\n\r\n", NO_MESSAGE),
        ("event: error\n: the worker died\n\n", "the worker died"),
        (": an earlier ping\n\nevent: error\n\n", NO_MESSAGE),
        ("event: error\n", "[DONE]"),
    ] {
        let reads = [words(&["content"], 5, 10, 10), vec![(60, format!("{error}data: [DONE]\n\n").into())]];
        assert_eq!(failure_of(reads.concat()), ("stream_error".into(), message.into()), "{error}");
    }
}

#[test]
fn done_alone_is_no_reply() {
    let done = (20, b"data: [DONE]\n\n".to_vec());
    let no_tokens = event(10, json!({"choices": [], "usage": {"prompt_tokens": 0, "completion_tokens": 0}}));
    for before in [vec![], vec![delta(10, json!({"role": "assistant"}))], vec![no_tokens]] {
        assert_eq!(failure_of([before, vec![done.clone()]].concat()).0, "truncated");
    }
}

#[test]
fn a_garbled_or_huge_event_is_malformed() {
    let huge = [&b"data: "[..], &vec![b'a'; 17 << 20]].concat();
    for garbled in [&b"data: nonsense\n\n"[..], b"data: {\"choices\":[\n\n", b"data: \"\xff\"\n\n", &huge] {
        let reads = [words(&["content"], 2, 10, 10), vec![(30, garbled.into())], ending(40, "stop", None)];
        assert_eq!(failure_of(reads.concat()).0, "malformed");
    }
}

#[test]
fn a_marker_split_over_two_deltas_is_still_leaked() {
    let halves = vec![delta(10, json!({"content": "<|chan"})), delta(20, json!({"content": "nel|>!!!"}))];
    let point = one_stream("", [halves, ending(20, "stop", Some((9, 4)))].concat());
    assert_eq!((point.requests.ok, point.requests.suspect, point.suspects["leaked_tokens"]), (1, 1, 1));
}

#[test]
fn a_thousand_of_token_zero_count_and_are_degenerate() {
    let bangs = (0..1000).map(|index| delta(10 + index, json!({"content": "!"}))).collect();
    let point = one_stream("--max-tokens 1000", [bangs, ending(1010, "length", Some((9, 1000)))].concat());
    assert_eq!(
        (point.output_tokens, point.suspects["degenerate"], codes(&point)),
        (1000, 1, vec!["suspect_output"])
    );
}

#[test]
fn harmony_errors_get_their_kind_and_likely_cause() {
    for (flags, message, kind, advice) in [
        ("", "Unexpected token 0 while expecting start token 200006", "unexpected_token", "numerical fault"),
        (
            "--ignore-eos",
            "Unexpected token 200002 while expecting start token 200006",
            "unexpected_token",
            "--ignore-eos",
        ),
        ("", "Unknown role: assistant<|end|>!!!<|end|><|start|>!!", "unknown_role", "speculation off"),
        ("", "Unexpected EOS while waiting for message header to complete", "eos_in_header", "--max-tokens"),
    ] {
        let point = one_stream(flags, vec![event(10, json!({"error": {"message": message}}))]);
        assert_eq!((point.failures["harmony"], point.harmony.as_ref().unwrap()[kind]), (1, 1));
        let finding = point.findings.iter().find(|finding| finding.code == "harmony_errors").unwrap();
        assert!(finding.advice.contains(advice), "{finding:?}");
        assert!(finding.message.contains(message), "{finding:?}");
    }
    assert_eq!(one_stream("--endpoint completions", ending(10, "stop", None)).harmony, None);
}

#[test]
fn token_zero_is_blamed_even_among_commoner_errors() {
    let run = planned("");
    let failing = |token| {
        let message = format!("Unexpected token {token} while expecting start token 200006");
        receive(&run, vec![event(10, json!({"error": {"message": message}}))])
    };
    let point = figures(&run, [200002, 200002, 0].map(failing).into());
    let finding = point.findings.iter().find(|finding| finding.code == "harmony_errors").unwrap();
    assert!(finding.advice.contains("numerical fault"), "{finding:?}");
    assert!(finding.message.contains("token 0 "), "{finding:?}");
}

#[test]
fn a_late_leak_is_quoted_where_it_happens() {
    let leak = vec![delta(700, json!({"reasoning": "<|start|>"})), delta(710, json!({"content": "Fine."}))];
    let reads = [words(&["reasoning"], 600, 10, 1), leak, ending(710, "stop", Some((9, 602)))].concat();
    assert!(one_stream("--max-tokens 700", reads).findings[0].message.contains("word<|start|>"));
}

fn clean_stream() -> Vec<Read> {
    let texts = ["Héllo", " 🦀", "\n\ndata: no", "\u{feff}", " 世界"];
    let chunks =
        texts.iter().zip(1..).map(|(text, index)| delta(10 * index, json!({"content": text}))).collect();
    [vec![delta(5, json!({"role": "assistant"}))], chunks, ending(60, "stop", Some((9, 7)))].concat()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn spelling_and_splitting_never_change_the_record(
        line_end in prop::sample::select(vec!["\n", "\r\n", "\r"]),
        field in prop::sample::select(vec!["data: ", "data:", ": ping\ndata: ", ":\n\nid: 7\nevent: message\ndata:"]),
        byte_order_mark: bool,
        trailing_space: bool,
        piece_lengths in prop::collection::vec(1..60usize, 1..20),
    ) {
        let mut lengths = piece_lengths.into_iter().cycle();
        let mut reads = Vec::new();
        for (index, (at_ms, bytes)) in clean_stream().into_iter().enumerate() {
            let data = str::from_utf8(&bytes).unwrap().strip_prefix("data: ").unwrap().trim_end();
            let mark = if byte_order_mark && index == 0 { "\u{feff}" } else { "" };
            let text = format!("{mark}{field}{data}{}\n\n", if trailing_space { " " } else { "" }).replace('\n', line_end);
            let mut rest = text.as_bytes();
            while let Some(piece) = rest.split_off(..lengths.next().unwrap().min(rest.len())).filter(|piece| !piece.is_empty()) {
                reads.push((at_ms, piece.to_vec()));
            }
        }
        let run = planned("");
        prop_assert_eq!(receive(&run, reads), receive(&run, clean_stream()));
    }

    /// Only events that end in bare line feeds are recognised by their bytes; the others are all parsed in full.
    #[test]
    fn recognising_an_event_by_its_bytes_gives_what_parsing_gives(events in prop::collection::vec((
        prop::sample::select(vec![
            r#"{"choices":[{"delta":{"content":"@"}}]}"#,
            r#"{"choices":[{"delta":{"content":"@"}}]}"#,
            r#"{"choices":[{"delta":{"reasoning":"@","content":""}}]} "#,
            r#"{"choices":[{"delta":{"reasoning":"@","reasoning_content":"a"}}]}"#,
            r#"{"choices":[{"delta":{"reasoning":"a","content":"@"}}]}"#,
            r#"{"choices":[{"delta":{"content":"@"},"token_ids":%}]}"#,
            r#"{"choices":[{"delta":{"content":"@"},"token_ids":%}]}"#,
            r#"{"choices":[{"token_ids":%,"delta":{"content":"@"}}]}"#,
            r#"{"choices":[{"delta":{"content":[{"type":"thinking","text":"@"}]}}]}"#,
            r#"{"id":"@","choices":[{"text":"a"}]}"#,
            r#"{"choices":[{"text":"@","finish_reason":"stop"}],"usage":{"prompt_tokens":3,"completion_tokens":9}}"#,
            r#"{"choices":[{"text":"@"}],"usage":{"prompt_tokens":3,"completion_tokens":4}}"#,
        ]),
        prop::sample::select(vec!["a", "a", " b c", "", "🦀", r"\n", r#"\""#, r#"x","role":"y"#, r#"a"}}],"error":[{"m":{"":""#]),
        prop::sample::select(vec!["[1]", "[1]", "[20,3]", "[ 4 ]", "[]", "null", "[-1]", "[[1]]", "[01]"]),
    ), 1..12)) {
        let spelt = |end: &str| {
            let event = |(index, (template, text, ids)): (usize, &(&str, &str, &str))| (index as u64 + 1, format!("data: {}{end}", template.replace('@', text).replace('%', ids)).into());
            [events.iter().enumerate().map(event).collect(), vec![(20, "data: [DONE]\n\n".into())]].concat()
        };
        let mut run = planned("--save-text all");
        run.plan.points[0].workload.input_tokens = Some(3);
        prop_assert_eq!(receive(&run, spelt("\n\n")), receive(&run, spelt("\r\n\r\n")));
        let ids = |end| exchanged(&run, spelt(end)).reply.token_ids;
        prop_assert_eq!(ids("\n\n"), ids("\r\n\r\n"));
    }

    #[test]
    fn no_bytes_can_crash_the_client(pieces in prop::collection::vec(prop::sample::select(vec![
        &b"data:"[..], b"error:", b"event:", b"\n", b"\r", b" ", b":", b"\xef\xbb\xbf", b"\xff", b"{", b"}", b"\"", b"\0",
    ]), 0..24)) {
        let record = receive(&planned(""), pieces.into_iter().map(|piece| (1, piece.to_vec())).collect());
        prop_assert_eq!(record.outcome, Outcome::Failed);
    }
}
