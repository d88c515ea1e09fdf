//! Each field of a row is sent, is plainly no part of a request, or is named.

use serde_json::json;

use crate::dataset::test_support::{
    ALL, assert_refused, first_request, read, select, skips, texts, unused, with_column, with_template,
};

#[test]
fn well_known_layouts_need_no_template_and_leave_nothing_out() {
    for (row, prompt) in [
        (
            json!({"instruction": "Who?", "context": "Ada.", "response": "x", "category": "qa"}),
            "Ada.\n\nWho?",
        ),
        (
            json!({"instruction": "Double it", "input": 21, "reference_answer": "It is forty-two, of course."}),
            "Double it\n\n21",
        ),
        (json!({"instruction": "Who?", "context": "", "response": "x"}), "Who?"),
        (
            json!({"instruction": "Sort", "input": "b a", "output": "a b", "text": "Task: Sort b a: a b"}),
            "Sort\n\nb a",
        ),
        (
            json!({"input": "Who?", "context": "Ada.", "answers": ["x"], "length": 3, "_id": "f0"}),
            "Ada.\n\nWho?",
        ),
        (
            json!({"input": "", "context": "A report.", "dataset": "gov_report", "language": "en"}),
            "A report.",
        ),
        (
            json!({"ID": "c-1", "Body": "Ada has 2.", "Question": "How many?", "Equation": "( 2 )", "Type": "Sum"}),
            "Ada has 2.\n\nHow many?",
        ),
        (
            json!({"question": "Who?", "choices": ["Ada", "Ivo"], "answer": 0, "subject": "law"}),
            "Who?\nA. Ada\nB. Ivo",
        ),
        (json!({"question": "Ada is here. Who?", "context": "Ada is here."}), "Ada is here. Who?"),
        (
            json!({"prompt": "def f():", "entry_point": "f", "test": "assert f()", "canonical_solution": "pass"}),
            "def f():",
        ),
        (
            json!({"text": "Add.", "code": "def add(): 1", "test_list": ["assert add()"], "task_id": 1}),
            "Add.",
        ),
        (
            json!({"custom_id": "1", "method": "POST", "url": "/v1/completions", "body": {"model": "m", "prompt": "Hi"}}),
            "Hi",
        ),
        (
            json!({"prompt": "Hi", "score": 4.5, "is_safe": true, "image": null, "tools": [], "tags": ["a", "b"]}),
            "Hi",
        ),
    ] {
        let dataset = read(row.to_string());
        assert_eq!(texts(&dataset), [prompt], "{row}");
        assert_eq!(unused(&dataset), [""; 0], "{row}");
    }
    assert_eq!(texts(&read("Instruction;Context;Score\nWho?;Ada.;4,5\n")), ["Ada.\n\nWho?"]);
}

#[test]
fn any_other_content_is_named() {
    let long = "The keeper of the lighthouse owns twelve lamps.";
    for (name, value) in [
        ("audio", json!("a.wav")),
        ("video_url", json!({"url": "https://example.org/a"})),
        ("context", json!(long)),
        ("source", json!(long)),
        ("code", json!("x = 1")),
        ("tool_output", json!(long)),
        ("previous_response", json!(long)),
        ("reference", json!(long.repeat(30))),
        ("meta", json!({"id": 1, "context": long})),
        ("numbers", json!("12,45,78,99")),
        ("tools", json!([{"type": "bash_20250124", "name": "bash"}])),
        ("answer_choices", json!(["a", "b"])),
        ("文章", json!(long)),
        ("temperature", json!(0.7)),
        ("max_tokens", json!(-1)),
        ("tools", json!("[{'name': 'printed by Python'}]")),
        ("tool_choice", json!("required")),
        ("response_format", json!("a table of two columns")),
    ] {
        let row = json!({"prompt": "Hi", name: value}).to_string();
        let fields = read(format!("{row}\n{row}\n{{\"prompt\": \"Ho\"}}")).scan.fields.unused();
        assert_eq!(
            fields.iter().map(|field| (field.name.as_str(), field.rows)).collect::<Vec<_>>(),
            [(name, 2)]
        );
    }
    assert_eq!(unused(&read(format!("prompt,notes,id\nHi,{long},7\n"))), ["notes"]);
    assert_eq!(unused(&read(b"question,context\nHi,caf\xe9\n")), ["context"]);
}

#[test]
fn a_named_column_is_sent_alone() {
    let dataset =
        select(r#"{"question": "Who?", "context": "Ada is here."}"#, &with_column("question")).unwrap();
    assert_eq!((texts(&dataset), unused(&dataset)), (vec!["Who?".to_owned()], vec!["context".to_owned()]));
}

#[test]
fn a_rows_system_prompt_tools_schema_and_limit_are_sent() {
    let tools = json!([{"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}]);
    let format = json!({"type": "json_schema", "json_schema": {"name": "n", "schema": {}}});
    let expected = json!({
        "messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}],
        "tools": tools, "tool_choice": "required", "response_format": format, "max_tokens": 7,
    });
    let of_messages_api = json!([{"name": "f", "input_schema": {"type": "object"}}]);
    for row in [
        expected.clone(),
        json!({"custom_id": "1", "body": expected}),
        json!({"custom_id": "1", "params": expected}),
        json!({"instructions": "Be brief.", "input": "Hi", "tool_choice": "required", "max_output_tokens": 7,
               "tools": [{"type": "function", "function": {"name": "f", "description": null, "parameters": {"type": "object"}}}],
               "response_format": {"type": "json_schema", "name": "n", "schema": {}}}),
        json!({"system_prompt": "Be brief.", "query": "Hi", "tools": tools.to_string(), "tool_choice": "required",
               "response_format": format.to_string(), "output_tokens": "7"}),
        json!({"system": [{"type": "text", "text": "Be brief."}], "prompt": "Hi", "tools": of_messages_api,
               "tool_choice": {"type": "any"}, "response_format": format, "max_completion_tokens": 7.0}),
    ] {
        let dataset = read(row.to_string());
        assert_eq!(first_request(&dataset), expected, "{row}");
        assert_eq!(unused(&dataset), [""; 0], "{row}");
    }
}

#[test]
fn bfcls_functions_become_tools_with_json_types() {
    let schema = |object, number, array| {
        json!({"type": object, "properties": {
            "type": {"type": number}, "sides": {"type": array, "items": {"type": number}}, "note": {},
        }})
    };
    let mut written = schema("dict", "float", "tuple");
    written["properties"]["note"]["type"] = json!("any");
    let row = json!({
        "question": [[{"role": "user", "content": "Area?"}]],
        "function": [{"name": "area", "description": "Of a shape.", "parameters": written}],
    });
    let function = json!({"name": "area", "description": "Of a shape.", "parameters": schema("object", "number", "array")});
    let request = first_request(&read(row.to_string()));
    assert_eq!(request["tools"], json!([{"type": "function", "function": function}]));
    assert_eq!(request["messages"], json!([{"role": "user", "content": "Area?"}]));
}

#[test]
fn a_template_joins_any_fields() {
    let row =
        r#"{"文章": "Ada", "Q 1": "Who?", "n": 3, "meta": {"title": "T"}, "docs": ["a", "b"], "none": null}"#;
    for (template, prompt) in [
        (r"{文章}\n\n{q_1}", "Ada\n\nWho?"),
        ("{n} {meta.title} {docs.1} {docs}{none}", "3 T b a\nb"),
        (r#"As {"a": {"b": 1}} in \boxed{}: {n}"#, r#"As {"a": {"b": 1}} in \boxed{}: 3"#),
        (r"{{n}} is {n} \\n \times", r"{n} is 3 \n \times"),
    ] {
        assert_eq!(texts(&select(row, &with_template(template)).unwrap()), [prompt]);
    }
    assert_eq!(unused(&select(row, &with_template("{文章} {Q 1} {n}")).unwrap()), ["docs"]);
    assert_eq!(
        unused(&select(row, &with_template("{文章} {Q 1} {n} {docs.0}!")).unwrap()),
        ["docs: its other parts"]
    );
    assert_eq!(texts(&select("a,b\nx,{b}\n", &with_template("{b}{a}")).unwrap()), ["{b}x"]);
    assert_refused(select(row, &with_template("{n} {contxt}")), "no field \"contxt\"");
    assert_refused(select("Hello\n", &with_template("{n}")), "--prompt-template names");
}

#[test]
fn placeholders_are_skipped_with_the_reason() {
    let dataset = read(
        "{\"turns\": [\"FULL BENCHMARK DATA SHOULD BE FETCHED FROM THE SOURCE\"]}\n{\"turns\": [\"Hi\"]}",
    );
    assert_eq!(texts(&dataset), ["Hi"]);
    assert!(skips(&dataset)[0].contains("SPEED-Bench"));
}

#[test]
fn a_limit_may_be_written_as_a_spreadsheet_writes_it() {
    for limit in ["1000", "1000.0", "1,000", "1.000", "1 000", "1.0E+03", "１０００", "1000,00"] {
        let dataset = read(format!("prompt;max_tokens\nHi;{limit}\n"));
        assert_eq!(dataset.prompts[0].reply_tokens, Some(1000), "{limit}");
    }
}

#[test]
fn xlams_bare_parameters_become_a_schema() {
    let tools = json!([{"name": "f", "parameters": {"city": {"type": "str, optional"}, "days": {"type": "List[int]"}}}]);
    let request = first_request(&read(json!({"query": "Hi", "tools": tools.to_string()}).to_string()));
    let schema =
        json!({"type": "object", "properties": {"city": {"type": "string"}, "days": {"type": "array"}}});
    assert_eq!(request["tools"][0]["function"]["parameters"], schema);
}

#[test]
fn rows_that_mean_more_than_separate_chats_say_so() {
    let session = r#"{"session_id": "s", "text": "Hi"}"#;
    assert_eq!(unused(&read(session)), [""; 0]);
    assert_eq!(unused(&read(format!("{session}\n{session}"))), ["session_id"]);
    assert_eq!(unused(&read(r#"{"url": "/v1/embeddings", "body": {"input": "Hi"}}"#)), ["url"]);
}

#[test]
fn a_list_as_python_prints_it_is_never_sent_as_a_prompt() {
    for file in ["prompt,id\n\"[{'role': 'user', 'content': 'Hi'}]\",1\n", "turns,id\n\"['a', 'b']\",1\n"] {
        assert_refused(select(file, &ALL), "as Python prints it");
    }
    assert_eq!(texts(&read("prompt,id\n\"['b', 'a']\",1\n")), ["['b', 'a']"]);
}
