//! Agents' transcripts, in each of the forms that they are recorded in.

use serde_json::{Value, json};

use crate::dataset::test_support::{ALL, first_request, read, select, texts, unused, with_format};
use crate::dataset::{DatasetFormat, Selection};

fn sent(row: &Value) -> Value {
    first_request(&read(row.to_string()))["messages"].take()
}

fn call(id: &str, city: &str) -> Value {
    let arguments = json!({"city": city}).to_string();
    json!({"id": id, "type": "function", "function": {"name": "weather", "arguments": arguments}})
}

/// A question, one call and its result, as chat has them.
fn exchange(id: &str) -> Value {
    json!([
        {"role": "user", "content": "Rain in Oslo?"},
        {"role": "assistant", "content": "", "tool_calls": [call(id, "Oslo")]},
        {"role": "tool", "content": "Yes", "tool_call_id": id},
    ])
}

#[test]
fn a_transcript_is_sent_up_to_its_last_result() {
    let whole = json!([
        {"role": "system", "content": "Use tools."},
        {"role": "user", "content": "Rain?", "name": "ada"},
        {"role": "assistant", "content": "Wait.", "reasoning_content": "Ask twice.",
         "tool_calls": [call("a", "Oslo"), call("b", "Rome")]},
        {"role": "tool", "content": "No", "tool_call_id": "b", "name": "weather"},
        {"role": "tool", "content": "Yes", "tool_call_id": "a"},
    ]);
    assert_eq!(sent(&json!({"messages": whole})), whole);
    let mut with_reply = whole.clone();
    with_reply.as_array_mut().unwrap().push(json!({"role": "assistant", "content": "In Oslo."}));
    assert_eq!(sent(&json!({"messages": with_reply})), whole);
    assert_eq!(sent(&json!({"messages": whole.to_string()})), whole);
    let cell = whole.to_string().replace('"', "\"\"");
    assert_eq!(first_request(&read(format!("id,messages\n1,\"{cell}\"\n")))["messages"], whole);
}

#[test]
fn every_recorded_form_gives_the_same_request() {
    let user = json!({"role": "user", "content": "Rain in Oslo?"});
    let oslo = json!({"city": "Oslo"});
    let with_ids = [
        json!({"messages": [user,
            {"role": "assistant", "content": [{"type": "tool_use", "id": "c1", "name": "weather", "input": oslo}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "Yes"}]}]}),
        json!({"input": [user,
            {"type": "function_call", "call_id": "c1", "name": "weather", "arguments": oslo.to_string()},
            {"type": "function_call_output", "call_id": "c1", "output": "Yes"}]}),
        json!({"conversation": exchange("c1")}),
    ];
    for row in with_ids {
        assert_eq!(sent(&row), exchange("c1"), "{row}");
    }
    let bare_call = json!({"name": "weather", "arguments": oslo});
    let without_ids = [
        json!({"messages": [user, {"role": "assistant", "content": null, "function_call": bare_call},
            {"role": "function", "content": "Yes"}]}),
        json!({"conversations": [{"from": "human", "value": "Rain in Oslo?"},
            {"from": "function_call", "value": bare_call.to_string()},
            {"from": "observation", "value": "Yes"}, {"from": "gpt", "value": "It rains."}]}),
    ];
    for row in without_ids {
        assert_eq!(sent(&row), exchange("call00001"), "{row}");
    }
}

#[test]
fn a_result_that_is_not_text_is_sent_as_its_json() {
    let mut messages = exchange("c1");
    messages[2]["content"] = json!({"mm": [3, 4]});
    assert_eq!(sent(&json!({"messages": messages}))[2]["content"], r#"{"mm":[3,4]}"#);
}

#[test]
fn what_a_message_holds_besides_is_named() {
    let row = json!({"messages": [
        {"role": "user", "content": "What is this?", "images": ["cat.png"], "message_id": "m1", "weight": 0},
    ]});
    assert_eq!(unused(&read(row.to_string())), ["messages[].images"]);
}

#[test]
fn turns_play_a_transcript_from_its_first_request() {
    let row = json!({"messages": exchange("c1")}).to_string();
    let dataset = select(row, &Selection { turns: Some(2), ..ALL }).unwrap();
    assert_eq!(first_request(&dataset)["messages"], json!([exchange("c1")[0]]));
    assert_eq!(dataset.prompts[0].later_turns.len(), 1);
}

#[test]
fn a_conversation_in_sharegpts_layout_is_sent_whole_if_the_format_says_so() {
    let row = r#"{"conversations": [{"from": "human", "value": "a"}, {"from": "gpt", "value": "b"}, {"from": "human", "value": "c"}]}"#;
    assert!(read(row).prompts[0].has_unplayed_turns);
    let whole = select(row, &with_format(DatasetFormat::Messages)).unwrap();
    assert_eq!((whole.prompts[0].messages.len(), texts(&whole)), (3, vec!["c".to_owned()]));
}

#[test]
fn later_turns_keep_their_own_pauses_and_limits() {
    let aiperf = r#"{"session_id": "s", "turns": [{"text": "a", "output_length": 5}, {"text": "b", "delay": 1500, "output_length": 7}]}"#;
    let prompt = select(aiperf, &Selection { turns: Some(9), ..ALL }).unwrap().prompts.remove(0);
    let later = &prompt.later_turns[0];
    assert_eq!((prompt.reply_tokens, later.user_text().unwrap()), (Some(5), "b"));
    assert_eq!((later.pause_s, later.reply_tokens), (Some(1.5), Some(7)));

    let turn = |text| json!([{"role": "user", "content": text}]);
    let bfcl = json!({"question": [turn("a"), turn("b")]}).to_string();
    let dataset = select(bfcl, &Selection { turns: Some(9), ..ALL }).unwrap();
    assert_eq!(
        (texts(&dataset)[0].as_str(), dataset.prompts[0].later_turns[0].user_text().unwrap()),
        ("a", "b")
    );
}

#[test]
fn results_keep_the_ids_that_swe_agent_lists() {
    let result = |id: &str| json!({"role": "tool", "content": id, "tool_call_ids": [id]});
    let calls =
        json!({"role": "assistant", "content": "", "tool_calls": [call("a", "Oslo"), call("b", "Rome")]});
    let messages = sent(&json!({"messages": [exchange("")[0], calls, result("b"), result("a")]}));
    assert_eq!([&messages[2]["tool_call_id"], &messages[3]["tool_call_id"]], ["b", "a"]);
}

#[test]
fn a_reasoning_item_joins_the_call_that_follows_it() {
    let mut expected = exchange("c1");
    let row = json!({"input": [expected[0],
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Look it up."}]},
        {"type": "function_call", "call_id": "c1", "name": "weather", "arguments": {"city": "Oslo"}},
        {"type": "function_call_output", "call_id": "c1", "output": "Yes"}]});
    expected[1]["reasoning_content"] = json!("Look it up.");
    assert_eq!(sent(&row), expected);
}

#[test]
fn messages_that_are_not_sent_and_are_no_replies_are_named() {
    let [user, system] = ["user", "system"].map(|role| json!({"role": role, "content": "x"}));
    let played = Selection { turns: Some(9), ..ALL };
    for list in ["messages", "conversations"] {
        let dataset = select(json!({list: [system, user, system, user]}).to_string(), &played).unwrap();
        assert_eq!(dataset.prompts[0].messages.len(), 2);
        assert_eq!(unused(&dataset), [format!("{list}: a later system message")]);
    }
    for last in [json!({"role": "critic"}), json!({"role": "assistant", "content": "It is", "prefix": true})]
    {
        let dataset = read(json!({"messages": [user, last]}).to_string());
        assert_eq!(unused(&dataset), ["messages: a last message that is no reply"]);
    }
}

#[test]
fn what_only_a_provider_can_read_is_named_and_the_rest_is_sent() {
    let tools = json!([{"type": "function", "name": "patch"}, {"type": "web_search"}]);
    let responses = json!({"tools": tools, "parallel_tool_calls": false, "input": [
        {"role": "user", "content": "Mend it"},
        {"type": "web_search_call", "id": "w"},
        {"type": "custom_tool_call", "call_id": "c", "name": "patch", "input": "+ a"},
        {"type": "custom_tool_call_output", "call_id": "c", "output": "done"},
    ]});
    let call = json!({"type": "tool_use", "id": "c", "name": "patch", "input": {"input": "+ a"}});
    let messages = json!({"tools": tools, "tool_choice": {"type": "auto", "disable_parallel_tool_use": true}, "messages": [
        {"role": "user", "content": "Mend it"},
        {"role": "assistant", "content": [{"type": "redacted_thinking", "data": "x"}, {"type": "web_search_tool_result"}, call]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": "done"}]},
    ]});
    for row in [responses, messages] {
        let dataset = read(row.to_string());
        let request = first_request(&dataset);
        assert_eq!(request["tools"], json!([{"type": "function", "function": {"name": "patch"}}]));
        assert_eq!(request["messages"][1]["tool_calls"][0]["function"]["arguments"], r#"{"input":"+ a"}"#);
        assert_eq!(request["messages"][2]["content"], "done");
        let named = format!("{:?}", unused(&dataset));
        for name in ["a provider's own", "only its provider can read", "parallel_tool"] {
            assert!(named.contains(name), "{named}");
        }
    }
}

#[test]
fn a_timestamp_that_gives_no_wait_is_named() {
    let with_times = |times: [Value; 2]| {
        let mut messages = exchange("c1");
        for (index, time) in [1, 2].into_iter().zip(times) {
            messages[index]["created_at"] = time;
        }
        select(json!({"messages": messages}).to_string(), &Selection { turns: Some(2), ..ALL }).unwrap()
    };
    let dated = with_times([json!(1.7e9), json!(1.7e9 + 0.5)]);
    assert_eq!(dated.prompts[0].later_turns[0].pause_s, Some(0.5));
    for times in [[json!(1), json!(300)], [Value::Null, json!(1.7e9)]] {
        assert!(format!("{:?}", unused(&with_times(times))).contains("gives no wait"));
    }
}
