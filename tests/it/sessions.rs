//! Agents' sessions: synthetic ones, transcripts and traces.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::{Arc, Barrier};

use serde_json::{Value, json};

use crate::common::mock::{Mock, Request, Responder};
use crate::common::*;

fn turns_by_session(records: &[Value]) -> BTreeMap<String, Vec<u64>> {
    let mut turns: BTreeMap<String, Vec<u64>> = BTreeMap::new();
    for record in records {
        turns.entry(string(&record["session"]).to_owned()).or_default().push(count(&record["turn"]));
    }
    turns
}

#[test]
fn a_synthetic_session_grows_by_its_turn_tokens_behind_a_shared_system_prompt() {
    for endpoint in ["chat", "responses", "messages"] {
        let sim = Sim::start("instant --tool-call-share 0.5 --reply-tokens 30");
        let flags =
            "--input-tokens 1500 --shared-prefix 1000 --tools builtin:coding --turns 5 --turn-tokens 300";
        let run =
            run(&sim.url, &format!("--endpoint {endpoint} {flags} --num-prompts 4 --concurrency 2")).exits(0);
        let records = run.records("measured");
        assert_eq!(turns_by_session(&records).into_values().collect::<Vec<_>>(), [[1, 2, 3, 4, 5]; 4]);
        assert!(records.iter().any(|record| record["tool_calls"].is_number()));
        for record in &records {
            let new_tokens = count(&record["input_tokens"]) - count(&record["reusable_tokens"]);
            assert_within(new_tokens, if record["turn"] == 1 { 500..501 } else { 300..560 });
        }
        let point = run.first_point();
        let sessions = &point["sessions"];
        assert_eq!(
            json!([sessions["finished"], sessions["cacheable_steps"], sessions["cache_misses"]]),
            json!([4, 16, 0])
        );
        assert_eq!(json!([sessions["step_ms"]["n"], sessions["duration_s"]["n"]]), json!([16, 4]));
        assert_eq!(
            array(&sessions["by_context"]).iter().map(|range| count(&range["requests"])).sum::<u64>(),
            20
        );
        let sharing = &point["prefix_sharing"];
        assert_within(number(&sharing["hit_rate"]) - number(&sharing["intended_hit_rate"]), -0.02..0.02);
        assert_no_finding(&point, "warning", "input_mismatch");
        execute_on("verify", &run.archive()).exits(0);
    }
}

#[test]
fn a_session_that_would_overflow_ends_and_is_counted() {
    let sim = Sim::start("instant --context 2100 --reply-tokens 50");
    let run =
        run(&sim.url, "--input-tokens 500 --turn-tokens 400 --turns 10 --max-tokens 100 --num-prompts 3")
            .exits(0);
    let point = run.first_point();
    assert_eq!(json!([point["requests"]["ok"], point["requests"]["failed"]]), json!([12, 0]));
    assert_eq!(json!([point["sessions"]["context_full"], point["sessions"]["finished"]]), json!([3, 0]));
    assert_finding(&point, "note", "context_full");
}

#[test]
fn workers_start_at_different_depths_with_their_history_cached() {
    let sim = Sim::start("--reply-tokens 10");
    let flags = "--input-tokens 300 --turn-tokens 200 --turns 40 --concurrency 4 --max-seconds 1";
    let run = run(&sim.url, flags).exits(0);
    let mut first_turns = BTreeMap::new();
    for record in run.records("measured") {
        first_turns.entry(count(&record["worker"])).or_insert(count(&record["turn"]));
    }
    assert_eq!(first_turns.into_values().collect::<BTreeSet<_>>(), [6, 16, 26, 36].into());
    assert_eq!(run.first_point()["sessions"]["cache_misses"], 0);
}

#[test]
fn a_small_cache_evicts_at_the_number_of_agents_that_it_cannot_hold() {
    // Sessions stay near 4,000 tokens, so 32,768 hold 7 of them and not 9.
    let sim = Sim::start("small-cache --reply-tokens 4 --prefill-tokens-per-s 100000");
    let flags =
        "--input-tokens 4000 --turn-tokens 8 --turns 6 --max-tokens 16 --think-time 0.1 --num-prompts 1x";
    let run = run(&sim.url, &format!("{flags} --concurrency 2,7,9,12")).exits(0);
    let misses = column(&run.points(), "/sessions/cache_misses");
    assert_eq!(array(&misses)[..2], [0, 0]);
    let evicts = finding(&run.json(), "cache_evicts");
    assert_contains(
        string(&evicts["message"]),
        "held the sessions at concurrency 7, and evicted them at concurrency 9",
    );
}

#[test]
fn a_load_that_already_evicts_is_never_said_to_be_held() {
    // A third of the steps miss at the first point, and all at the second.
    let mock = Mock::measuring(|number, _, responder| {
        let cached = if number < 30 && number % 3 > 0 { 1000 } else { 0 };
        let usage = json!({"prompt_tokens": 1000, "completion_tokens": 1, "prompt_tokens_details": {"cached_tokens": cached}});
        responder.begin_stream()?;
        let event =
            json!({"choices": [{"delta": {"content": "Hi"}, "finish_reason": "stop"}], "usage": usage});
        responder.chunk(&format!("data: {event}\n\ndata: [DONE]\n\n"))?;
        responder.end_stream()
    });
    let file = rows_file([json!({"turns": vec!["Go on"; 30]})]);
    let flags = format!("--dataset {} --turns 30 --num-prompts 1x --concurrency 1,2", file.path().display());
    let evicts = finding(&run(&mock.url, &flags).exits(0).json(), "cache_evicts");
    assert_contains(string(&evicts["message"]), "It lost some at concurrency 1 too");
}

#[test]
fn a_count_of_sessions_plays_them_whole_under_any_time_cap() {
    let sim = Sim::start("instant --reply-tokens 5");
    let point = run(&sim.url, "--input-tokens 100 --turns 20 --num-prompts 1 --max-seconds 1h")
        .exits(0)
        .first_point();
    assert_eq!(json!([point["requests"]["ok"], point["sessions"]["duration_s"]["n"]]), json!([20, 1]));
}

#[test]
fn a_session_that_fails_to_start_midway_is_load_that_was_not_served() {
    let mock = Mock::start(|request, responder| {
        if request.body["messages"].as_array().is_some_and(|messages| messages.len() > 10) {
            return responder.respond(500, "too deep");
        }
        responder.respond_normally(request)
    });
    let flags =
        "--input-tokens 100 --tokenizer o200k_base --turns 40 --think-time 1 --concurrency 4 --max-seconds 1";
    let point = run(&mock.url, &format!("{flags} --slo success>=99%")).exits(0).first_point();
    assert_eq!(json!([point["unserved"]["failed_starts"], point["slo"]["met"]]), json!([3, false]));
    assert_finding(&point, "warning", "unserved");
    // None of the new sessions can end in the time.
    assert_eq!(point["sessions"]["duration_s"], Value::Null);
    assert_finding(&point, "note", "sessions_untimed");
}

#[test]
fn the_coding_agent_is_scaled_to_the_context_and_search_counts_its_agents() {
    let sim = Sim::start("instant --context 20000");
    let flags =
        "--profile coding-agent --think-time 0.01 --concurrency 1..2 --max-seconds 1 --slo ttft_p50<=10s";
    let search = execute(&format!("search --base-url {} {flags}", sim.url)).exits(0);
    let search = search.stderr_has("scaled to 10.0%").stdout_has("That is 2 agents at once");
    let records = search.records("measured");
    assert!(
        records
            .iter()
            .all(|record| record["outcome"] == "ok" && string(&record["point"]).starts_with("in5700-"))
    );
    let pauses: BTreeSet<u64> = records.iter().filter_map(|record| record["pause_us"].as_u64()).collect();
    assert!(pauses.len() > 3, "{pauses:?}");
}

/// Reasons, and then calls the tool that the last user message names, or else answers. It serves gpt-oss.
fn obedient_agent(request: &Request, responder: &mut Responder<'_>) -> io::Result<()> {
    if request.is_get() {
        return responder.respond(200, r#"{"data":[{"id":"gpt-oss"}]}"#);
    }
    let messages = array(&request.body["messages"]);
    let last = string(&messages.last().unwrap()["content"]);
    let mut delta =
        json!({"reasoning_content": format!("thought {}", messages.len()), "content": "real answer"});
    if let Some((_, name)) = last.split_once("call ") {
        let call = json!({"index": 0, "id": format!("real{}", messages.len()), "function": {"name": name, "arguments": "{}"}});
        delta = json!({"reasoning_content": delta["reasoning_content"], "tool_calls": [call]});
    }
    let usage = json!({"prompt_tokens": 100 * messages.len(), "completion_tokens": 5});
    responder.begin_stream()?;
    responder.chunk(&format!(
        "data: {}\n\n",
        json!({"choices": [{"delta": delta, "finish_reason": "stop"}], "usage": usage})
    ))?;
    responder.end_stream()
}

fn outline(message: &Value) -> String {
    let texts = [
        &message["content"],
        &message["tool_calls"][0]["id"],
        &message["tool_call_id"],
        &message["reasoning_content"],
    ];
    texts
        .iter()
        .filter_map(|text| text.as_str())
        .filter(|text| !text.is_empty())
        .collect::<Vec<_>>()
        .join("|")
}

#[test]
fn a_transcript_is_played_with_its_recorded_results_and_reasoning_goes_back_until_the_answer() {
    let call = |id: &str, name: &str| json!({"role": "assistant", "tool_calls": [{"id": id, "function": {"name": name, "arguments": "{}"}}], "timestamp": 1.7e9});
    let file = rows_file([json!({"tools": [{"name": "look"}, {"name": "read"}], "messages": [
        {"role": "user", "content": "call look"},
        call("a", "look"),
        {"role": "tool", "tool_call_id": "a", "content": "now call look", "timestamp": 1.7e9 + 0.125},
        call("b", "read"),
        {"role": "tool", "tool_call_id": "b", "content": "text"},
        {"role": "assistant", "content": "recorded answer"},
        {"role": "user", "content": "thanks"},
    ]})]);
    let mock = Mock::start(obedient_agent);
    let flags = format!(
        "--dataset {} --turns 9 --num-prompts 1 --cache keep --session-header X-Session",
        file.path().display()
    );
    let run = run(&mock.url, &flags).exits(0);
    let requests = mock.measured();
    let outlines =
        |index: usize| array(&requests[index].body["messages"]).iter().map(outline).collect::<Vec<_>>();
    // The second reply calls another tool than the recorded one, whose result would not fit it.
    assert_eq!(outlines(2), ["call look", "real1|thought 1", "now call look|real1", "b|thought 3", "text|b"]);
    assert_eq!(
        outlines(3),
        ["call look", "real1", "now call look|real1", "b", "text|b", "real answer", "thanks"]
    );
    let records = run.records("measured");
    assert_eq!(column(&records[1..], "/reusable_tokens"), json!([100, 300, 100]));
    assert_eq!(column(&records[1..], "/pause_us"), json!([125_000, 0, 0]));
    for request in &requests {
        assert_contains(&request.head, &format!("x-session: {}\r\n", string(&records[0]["session"])));
    }
}

fn weka_request(blocks: &[u64], think_time: f64) -> Value {
    json!({"type": "n", "t": 0, "in": 64 * blocks.len() + 30, "out": 12, "hash_ids": blocks, "think_time": think_time})
}

fn weka_session(id: &str) -> Value {
    let subagent = |first: u64| {
        let requests = [weka_request(&[first, 50], 0.0), weka_request(&[first, 50, 51, 52], 0.0)];
        json!({"type": "subagent", "t": 1, "duration_ms": 100_000, "requests": requests})
    };
    let requests = [
        weka_request(&[1, 2, 3], 0.0),
        subagent(10),
        subagent(20),
        weka_request(&[1, 2, 3, 4, 5], 100.01),
        weka_request(&[1, 2, 9, 4, 5, 6], 0.0),
    ];
    json!({"id": id, "block_size": 64, "hash_id_scope": "local", "requests": requests})
}

#[test]
fn a_weka_trace_shares_just_its_blocks_and_only_within_a_session() {
    let file = rows_file([weka_session("a"), weka_session("b")]);
    let sim = Sim::start("instant");
    let run = run(&sim.url, &format!("--trace {} --concurrency 2", file.path().display())).exits(0);
    let mut records = run.records("measured");
    records.retain(|record| string(&record["prompt_id"]).starts_with('b'));
    records.sort_by_key(|record| string(&record["prompt_id"]).to_owned());
    assert_eq!(column(&records, "/prompt_id"), json!(["b", "b#2", "b#3", "b/1", "b/1#2", "b/2", "b/2#2"]));
    assert_eq!(column(&records, "/input_tokens"), json!([222, 350, 414, 158, 286, 158, 286]));
    assert_eq!(column(&records, "/reusable_tokens"), json!([0, 192, 128, 0, 128, 0, 128]));
    assert_eq!(
        column(&records, "/usage/prompt_tokens_details/cached_tokens"),
        column(&records, "/reusable_tokens")
    );
    assert_eq!(records[1]["pause_us"], 10_000);
    let point = run.first_point();
    assert_eq!(
        json!([point["id"], point["sessions"]["finished"], point["output_tokens"]]),
        json!(["c2", 2, 14 * 12])
    );
}

#[test]
fn subagents_run_at_once_and_their_parent_waits_for_them() {
    let file = rows_file([weka_session("a")]);
    let both_subagents = Arc::new(Barrier::new(2));
    let mock = Mock::measuring(move |number, request, responder| {
        if (1..=2).contains(&number) {
            both_subagents.wait();
        }
        responder.respond_normally(request)
    });
    let flags = format!("--trace {} --tokenizer o200k_base --request-timeout 20", file.path().display());
    let records = run(&mock.url, &flags).exits(0).records("measured");
    let by_subagent: Vec<bool> = records.iter().map(|record| record["subagent"] == true).collect();
    assert_eq!(by_subagent, [false, true, true, true, true, false, false]);
    assert!(records.iter().all(|record| record["outcome"] == "ok"));
}

#[test]
fn a_folder_of_sessions_can_be_searched_and_a_trace_of_arrivals_cannot() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("a.json"), format!("{:#}", weka_session("a"))).unwrap();
    let search = "search --simulate instant --concurrency 1..2 --num-prompts 2x --slo success>=99% --max-context 400 --format json --trace";
    let found = execute_on(search, folder.path()).exits(0);
    assert_eq!(found.json()["capacity"]["concurrency"], 2);
    assert_eq!(found.first_point()["sessions"]["context_full"], 2);
    let arrivals = rows_file([json!({"timestamp": 0, "input_length": 50, "output_length": 5})]);
    execute_on(search, arrivals.path()).exits(2).stderr_has("arrivals and no sessions");
}

#[test]
fn mistakes_with_sessions_name_their_fix() {
    for (flags, fix) in [
        ("--turn-tokens 5", "--input-tokens and --turns"),
        ("--max-context 5000", "give --turns too"),
        ("--input-tokens 500 --turns 2 --max-context 600", "--max-context is 600"),
        ("--input-tokens 500 --turns 2 --depth 100", "leave out --depth"),
        ("--session-header Host", "a meaning of its own"),
        ("--session-header a --header A:1", "both set a"),
    ] {
        execute(&format!("run --simulate instant {flags}")).exits(2).stderr_has(fix);
    }
}

#[test]
fn a_session_whose_subagent_failed_has_failed() {
    let file = rows_file([weka_session("a")]);
    let mock = Mock::measuring(|number, request, responder| match number {
        1 => responder.respond(500, "no"),
        _ => responder.respond_normally(request),
    });
    let flags = format!("--trace {} --tokenizer o200k_base", file.path().display());
    let sessions = run(&mock.url, &flags).exits(0).first_point()["sessions"].clone();
    assert_eq!(
        json!([sessions["failed"], sessions["finished"], sessions["duration_s"]]),
        json!([1, 0, null])
    );
}

#[test]
fn transcripts_share_what_their_system_prompts_have_in_common_and_only_within_a_point() {
    let row = |own: &str| {
        json!({"messages": [
            {"role": "system", "content": "common ".repeat(400) + &own.repeat(400)},
            {"role": "user", "content": "Look"},
            {"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": "look", "arguments": "{}"}}]},
            {"role": "tool", "tool_call_id": "a", "content": "seen"},
        ]})
    };
    let file = rows_file([row("river "), row("stone ")]);
    let sim = Sim::start("instant --reply-tokens 5");
    let flags = format!("--dataset {} --turns 2 --num-prompts 3 --repeats 2", file.path().display());
    let run = run(&sim.url, &flags).exits(0);
    let first_turns = run.records("measured").into_iter().filter(|record| record["turn"] == 1);
    let cached =
        |record: Value| (number(&record["usage"]["prompt_tokens_details"]["cached_tokens"]) / 400.0).round();
    assert_eq!(first_turns.map(cached).collect::<Vec<_>>(), [0.0, 1.0, 1.0, 0.0, 1.0, 1.0]);
    assert_finding(&run.json(), "note", "no_waits");
}

#[test]
fn sessions_without_arrivals_are_a_closed_loop_with_turns() {
    let row = |id: &str| json!({"session_id": id, "input_length": 50, "output_length": 5});
    let file = rows_file([row("a"), row("a"), row("b"), row("b")]);
    let sim = Sim::start("instant");
    let flags = format!("--trace {} --endpoint chat --concurrency 2", file.path().display());
    let open = run(&sim.url, &flags).exits(0).json();
    assert_contains(string(&finding(&open, "trace_unclear")["message"]), "--turns N");
    let closed = run(&sim.url, &format!("{flags} --turns 9 --num-prompts 3")).exits(0);
    let point = closed.first_point();
    assert_eq!(
        json!([point["id"], point["sessions"]["finished"], point["requests"]["ok"]]),
        json!(["c2", 3, 6])
    );
    assert_no_finding(&closed.json(), "warning", "trace_unclear");
}
