mod fields;
mod transcripts;

use crate::dataset::test_support::{ALL, assert_refused, ids, read, select, skips, texts, with_column};
use crate::protocol::{Message, MessagePart, Role};

#[test]
fn sharegpt_gives_the_users_first_turn_behind_any_system_prompt() {
    let dataset = read(
        r#"[
        {"id": "a", "conversations": [{"from": "human", "value": "one"}, {"from": "gpt", "value": "x"}]},
        {"id": "b", "conversations": [{"from": "gpt", "value": "x"}, {"from": "human", "value": "two"},
                                      {"from": "gpt", "value": "x"}]},
        {"id": "c", "conversations": [{"from": "system", "value": "x"}, {"from": "user", "value": "three"},
                                      {"from": "chatgpt", "value": "x"}]},
        {"id": "d", "conversations": []},
        {"id": "e", "conversations": [{"from": "gpt", "value": "x"}]},
        {"id": "f", "conversations": [null]}
        ]"#,
    );
    assert_eq!(texts(&dataset), ["one", "two", "three"]);
    assert_eq!(ids(&dataset), ["a", "b", "c"]);
    assert_eq!(dataset.prompts.iter().map(|prompt| prompt.messages.len()).collect::<Vec<_>>(), [1, 1, 2]);
    assert_eq!(dataset.scan.layout, "JSON array, ShareGPT");
    assert_eq!(dataset.scan.rows_read, 6);
    assert!(dataset.scan.read_to_end);
    assert_eq!(
        skips(&dataset),
        [
            "Skipped the row on line 7: an empty conversation.",
            "Skipped 2 rows, the first on line 8: no turn with text by human or user."
        ]
    );
}

#[test]
fn sharegpt_passes_over_blank_turns_and_keeps_the_text_as_it_is() {
    let row =
        r#"{"Conversations": [{"from": "human", "value": " \n"}, {"From": "Human", "Value": " \u00e9\n"}]}"#;
    assert_eq!(texts(&read(row)), [" é\n"]);
}

#[test]
fn messages_end_at_the_last_user_message() {
    let row = serde_json::json!({"custom_id": "r1", "body": {"messages": [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": "Hello"},
        {"role": "User", "content": [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]},
        {"role": "assistant", "content": null},
    ]}});
    let dataset = read(row.to_string());
    assert_eq!(
        dataset.prompts[0].messages,
        [
            Message::new(Role::System, "Be brief.".into()),
            Message::user("Hi".into()),
            Message::assistant("Hello".into()),
            Message {
                parts: ["a", "b"].map(|text| MessagePart::Text(text.into())).into(),
                ..Message::user(String::new())
            }
        ]
    );
    assert_eq!(texts(&dataset), ["a\nb"]);
    assert_eq!(ids(&dataset), ["r1"]);
    assert_eq!(dataset.scan.layout, "JSON Lines, OpenAI messages");
}

#[test]
fn messages_that_cannot_be_sent_as_they_are_get_skipped() {
    let dataset = read(
        r#"{"messages": [{"role": "user", "content": [{"type": "input_audio", "input_audio": {}}]}]}
        {"messages": [{"role": "critic", "content": "4"}, {"role": "user", "content": "So?"}]}
        {"messages": [{"role": "system", "content": "Be brief."}]}
        {"messages": [{"role": "user", "content": "Fine"}]}"#,
    );
    assert_eq!(texts(&dataset), ["Fine"]);
    assert_eq!(ids(&dataset), ["4"]);
    assert_eq!(
        skips(&dataset),
        [
            "Skipped the row on line 1: audio, video or another part that is neither text nor an image.",
            "Skipped the row on line 2: a role other than system, developer, user, assistant and tool.",
            "Skipped the row on line 3: no user message."
        ]
    );
}

#[test]
fn a_column_holds_text_turns_or_messages() {
    for value in
        [r#""Hi""#, r#"["Hi", "More"]"#, r#"[{"content": "Hi"}]"#, r#"[{"role": "user", "content": "Hi"}]"#]
    {
        let dataset = read(format!(r#"{{"question_id": 81, "category": "chat", "turns": {value}}}"#));
        assert_eq!(texts(&dataset), ["Hi"]);
        assert_eq!(ids(&dataset), ["81"]);
        assert_eq!(dataset.prompts[0].category.as_deref(), Some("chat"));
    }
}

#[test]
fn the_choice_between_columns_is_stated_and_holds_for_every_row() {
    let rows = "{\"text\": \"t1\", \"prompt\": \"p1\"}\n{\"text\": \"t2\"}";
    let dataset = read(rows);
    assert_eq!(texts(&dataset), ["p1"]);
    assert_eq!(dataset.scan.layout, r#"JSON Lines, column "prompt" (not "text"; see --prompt-column)"#);
    assert_eq!(texts(&select(rows, &with_column("TEXT")).unwrap()), ["t1", "t2"]);
}

#[test]
fn an_unknown_column_is_refused_until_it_is_named() {
    for file in ["{\"n\": 1, \"Frage\": \"Wie?\"}", "n,Frage\n1,Wie?\n"] {
        assert_refused(select(file, &ALL), "Frage");
        assert_refused(select(file, &with_column("other")), "--prompt-column names");
        assert_eq!(texts(&select(file, &with_column("frage")).unwrap()), ["Wie?"]);
    }
    assert_refused(select("Hello\n", &with_column("prompt")), "no header row");
}
