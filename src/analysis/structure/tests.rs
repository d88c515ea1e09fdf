use serde_json::{Value, json};

use super::*;

const WHOLE: StructuredReply<'_> = StructuredReply {
    content: "",
    calls: &[],
    claims_call: false,
    is_cut: false,
    may_be_cut: false,
    is_forced_on: false,
};
const CUT: StructuredReply<'_> = StructuredReply { is_cut: true, may_be_cut: true, ..WHOLE };
const PARIS: &str = r#"{"city": "Paris"}"#;

fn city_schema() -> Value {
    json!({"type": "object", "properties": {"city": {"enum": ["Paris"]}}, "required": ["city"], "additionalProperties": false})
}

fn with_tools(more: Value) -> Value {
    let mut fields = json!({"tools": [{"name": "weather", "parameters": city_schema()}, {"name": "time"}]});
    fields.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    fields
}

fn with_schema(schema: Value) -> Value {
    json!({"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}})
}

/// The verdict, and then each kind of fault.
fn checked(fields: &Value, reply: StructuredReply<'_>, calls: &[(&str, &str)]) -> String {
    let call = |&(name, arguments): &(&str, &str)| ToolCall {
        id: "c".into(),
        name: name.into(),
        arguments: arguments.into(),
    };
    let calls: Vec<ToolCall> = calls.iter().map(call).collect();
    let demanded = Requirements::of(fields.as_object().unwrap());
    let result =
        StructureChecker::default().check(&demanded, StructuredReply { calls: &calls, ..reply }).unwrap();
    let mut words = vec![json!(result.verdict).as_str().unwrap().to_owned()];
    words.extend(result.faults.iter().map(|fault| fault.kind.name().to_owned()));
    words.join(" ")
}

#[test]
fn every_call_is_held_against_its_own_tool() {
    for (calls, expected) in [
        (&[("weather", PARIS)][..], "valid"),
        (&[("weather", PARIS), ("time", "{}"), ("time", "")], "valid"),
        (&[("weather<|channel|>commentary", PARIS)], "invalid unknown_tool"),
        (&[("", PARIS)], "invalid unknown_tool"),
        (&[("weather", "")], "invalid bad_tool_json"),
        (&[("weather", r#"{"city": "Paris"}{"city": "Paris"}"#)], "invalid bad_tool_json"),
        (&[("weather", r#"{"city": "Rome"}"#)], "invalid bad_tool_arguments"),
        (&[("time", r#""{}""#)], "invalid bad_tool_arguments"),
        (&[("weather", PARIS), ("weather", "{}"), ("time", "{")], "invalid bad_tool_arguments bad_tool_json"),
    ] {
        assert_eq!(checked(&with_tools(json!({})), WHOLE, calls), expected, "{calls:?}");
    }
}

#[test]
fn the_choice_of_tool_decides_which_calls_must_and_may_come() {
    let named = json!({"tool_choice": {"type": "function", "function": {"name": "weather"}}});
    let text = StructuredReply { content: "Sunny.", ..WHOLE };
    let both = [("weather", PARIS), ("time", "{}")];
    for (choice, calls, expected) in [
        (json!({}), &[][..], "no_call"),
        (json!({"tool_choice": "none"}), &[], "no_call"),
        (json!({"tool_choice": "none"}), &both[..1], "invalid extra_tool_call"),
        (json!({"tool_choice": "required"}), &[], "invalid missing_tool_call"),
        (named.clone(), &both[..1], "valid"),
        (named.clone(), &both[1..], "invalid missing_tool_call"),
        (named, &both, "invalid extra_tool_call"),
        (json!({"parallel_tool_calls": false}), &both, "invalid extra_tool_call"),
    ] {
        assert_eq!(checked(&with_tools(choice.clone()), text, calls), expected, "{choice} {calls:?}");
    }
}

#[test]
fn a_call_that_the_server_lost_is_missing_though_none_was_required() {
    let unparsed = r#"<tool_call>{"name": "weather", "arguments": {"city": Paris}}</tool_call>"#;
    for reply in [
        WHOLE,
        StructuredReply { content: "Let me look.", claims_call: true, ..WHOLE },
        StructuredReply { content: unparsed, ..WHOLE },
    ] {
        assert_eq!(
            checked(&with_tools(json!({})), reply, &[]),
            "invalid missing_tool_call",
            "{}",
            reply.content
        );
    }
}

#[test]
fn an_answer_is_all_json_and_fits_its_schema() {
    for (content, expected) in [
        (" {\"city\": \"Paris\"}\n", "valid"),
        ("", "invalid bad_json"),
        ("```json\n{\"city\": \"Paris\"}\n```", "invalid bad_json"),
        ("{\"city\": \"Paris\"} Enjoy!", "invalid bad_json"),
        ("{{\"city\": \"Paris\"}", "invalid bad_json"),
        ("{\"city\": \"Paris\", \"more\": 1}", "invalid schema_mismatch"),
    ] {
        assert_eq!(
            checked(&with_schema(city_schema()), StructuredReply { content, ..WHOLE }, &[]),
            expected,
            "{content}"
        );
    }
    let any_object = json!({"response_format": {"type": "json_object"}});
    assert_eq!(
        checked(&any_object, StructuredReply { content: "[]", ..WHOLE }, &[]),
        "invalid schema_mismatch"
    );
    // With tools too, the schema is for the final answer.
    assert_eq!(checked(&with_tools(any_object), WHOLE, &[("time", "{}")]), "valid");
}

#[test]
fn a_cut_reply_keeps_only_the_faults_that_came_before_the_cut() {
    let schema = with_schema(city_schema());
    let answer = |reply, content| checked(&schema, StructuredReply { content, ..reply }, &[]);
    assert_eq!(answer(CUT, r#"{"city": "Pa"#), "cut_short");
    assert_eq!(answer(CUT, r#"{"city" "city" "ci"#), "cut_short bad_json");
    assert_eq!(
        answer(StructuredReply { is_forced_on: true, ..CUT }, r#"{"city": "Paris"} And"#),
        "cut_short"
    );
    // A gateway may say `stop` at the limit.
    let at_limit = StructuredReply { may_be_cut: true, ..WHOLE };
    assert_eq!(answer(at_limit, r#"{"city": "Pa"#), "cut_short");
    assert_eq!(answer(at_limit, PARIS), "valid");

    let tools = with_tools(json!({"tool_choice": "required"}));
    assert_eq!(checked(&tools, CUT, &[]), "cut_short");
    assert_eq!(checked(&tools, CUT, &[("weather", r#"{"city": "Pa"}"#)]), "cut_short");
    assert_eq!(checked(&tools, CUT, &[("weather", PARIS), ("wea", "")]), "cut_short");
    assert_eq!(checked(&tools, CUT, &[("weather", "{"), ("weather", "{")]), "cut_short bad_tool_json");
}

#[test]
fn a_schema_that_cannot_be_used_vouches_for_nothing() {
    let reply = |content| StructuredReply { content, ..WHOLE };
    for schema in [
        json!({"type": "banana"}),
        json!({"$ref": "http://127.0.0.1:1/a.json"}),
        json!({"$ref": "file:///a.json"}),
    ] {
        assert_eq!(checked(&with_schema(schema.clone()), reply("{}"), &[]), "unchecked", "{schema}");
        assert_eq!(checked(&with_schema(schema), reply("{"), &[]), "invalid bad_json");
    }
}

#[test]
fn references_are_followed_and_a_loop_of_them_ends() {
    let tree = json!({"type": "object", "additionalProperties": {"$ref": "#"}});
    let answer = |schema: &Value, content| {
        checked(&with_schema(schema.clone()), StructuredReply { content, ..WHOLE }, &[])
    };
    assert_eq!(answer(&tree, r#"{"a": {"b": {}}}"#), "valid");
    assert_eq!(answer(&tree, r#"{"a": {"b": 1}}"#), "invalid schema_mismatch");
    let endless =
        json!({"$defs": {"a": {"allOf": [{"$ref": "#/$defs/a"}]}}, "$ref": "#/$defs/a", "type": "object"});
    assert_eq!(answer(&endless, "1"), "invalid schema_mismatch");
}

#[test]
fn a_call_left_in_the_text_is_found_in_each_familys_form() {
    let verdict = |content| checked(&with_tools(json!({})), StructuredReply { content, ..WHOLE }, &[]);
    for content in [
        r#" {"name": "weather", "parameters": {"city": "Paris"}}"#,
        r#"[weather(city="Paris")]"#,
        r#"<minimax:tool_call><invoke name="weather">"#,
        "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>weather",
    ] {
        assert_eq!(verdict(content), "invalid missing_tool_call", "{content}");
    }
    for content in [r#"{"weather": "fine"}"#, r#"I could call weather(city) with "arguments"."#] {
        assert_eq!(verdict(content), "no_call", "{content}");
    }
}
