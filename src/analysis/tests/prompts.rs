//! Prompts that the server cut without a word.

use serde_json::json;

use crate::analysis::PointSummary;
use crate::model::record::Record;
use crate::testing::*;

#[derive(Clone, Copy, Debug)]
struct Prompt {
    engine: &'static str,
    context: Option<u64>,
    asked: Option<u32>,
    bytes: u64,
    counted: u64,
}

const CUT: Prompt = Prompt { engine: "ollama", context: Some(1024), asked: None, bytes: 6000, counted: 1024 };

fn sent(Prompt { engine, context, asked, bytes, counted }: Prompt) -> PointSummary {
    let mut run = planned("");
    run.server.engine = engine.into();
    run.server.context_length = context;
    let record = Record {
        asked_input_tokens: asked,
        prompt_bytes: Some(bytes),
        input_tokens: Some(counted),
        usage: Some(json!({"prompt_tokens": counted, "completion_tokens": 10})),
        ..OkRequest { worker: 0, sent_ms: 0, ttft_ms: 10, tpot_ms: 10, tokens: 10 }.record()
    };
    figures(&run, vec![record])
}

#[test]
fn a_prompt_that_was_cut_is_found() {
    for prompt in [
        CUT,
        Prompt { asked: Some(1369), ..CUT },
        Prompt { context: None, ..CUT },
        Prompt { context: Some(2048), bytes: 9500, counted: 1026, ..CUT },
        Prompt { engine: "generic", context: None, bytes: 42_000, counted: 1500, ..CUT },
        Prompt { engine: "generic", context: None, asked: Some(1369), ..CUT },
    ] {
        assert_eq!(codes(&sent(prompt)), ["prompts_truncated"], "{prompt:?}");
    }
}

#[test]
fn a_whole_prompt_is_not_accused() {
    for prompt in [
        Prompt { counted: 990, ..CUT },
        Prompt { context: None, counted: 1369, ..CUT },
        Prompt { context: None, asked: Some(1024), ..CUT },
        Prompt { context: Some(2048), bytes: 4600, counted: 1026, ..CUT },
        Prompt { engine: "vllm", context: None, ..CUT },
        Prompt { engine: "vllm", context: Some(8192), asked: Some(1100), ..CUT },
    ] {
        assert_eq!(message(&sent(prompt), "prompts_truncated"), None, "{prompt:?}");
    }
}

#[test]
fn the_advice_names_the_engines_setting() {
    assert!(finding(&sent(CUT), "prompts_truncated").advice.contains("OLLAMA_CONTEXT_LENGTH"));
}

fn counted(bytes: u64, tokens: u64) -> Record {
    Record {
        prompt_hash: bytes.to_string(),
        prompt_bytes: Some(bytes),
        input_tokens: Some(tokens),
        usage: Some(json!({"prompt_tokens": tokens, "completion_tokens": 10})),
        ..OkRequest { worker: 0, sent_ms: 0, ttft_ms: 10, tpot_ms: 10, tokens: 10 }.record()
    }
}

/// How many of the prompts are said to be cut.
fn cut_count(engine: &str, context: Option<u64>, records: Vec<Record>) -> u64 {
    let mut run = planned("");
    run.server.engine = engine.into();
    run.server.context_length = context;
    let point = figures(&run, records);
    let Some(message) = message(&point, "prompts_truncated") else { return 0 };
    message.split(' ').find_map(|word| word.parse().ok()).unwrap()
}

#[test]
fn dropped_messages_leave_fewer_tokens_than_words() {
    let with_words = |words| vec![Record { prompt_words: Some(words), ..counted(1358, 122) }];
    assert_eq!(cut_count("ollama", Some(256), with_words(340)), 1);
    assert_eq!(cut_count("litellm", None, with_words(340)), 1);
    // Hindi has this many bytes a token.
    assert_eq!(cut_count("ollama", Some(256), with_words(90)), 0);
    // It fits, so a template dropped them.
    assert_eq!(cut_count("ollama", Some(4096), with_words(340)), 0);
    assert_eq!(cut_count("vllm", Some(1024), with_words(340)), 0);
}

#[test]
fn a_later_turn_that_does_not_grow_was_cut() {
    let after_300 = |turn, tokens| {
        let record = Record { turn: Some(turn), reusable_tokens: Some(300), ..counted(1500, tokens) };
        cut_count("generic", None, vec![record])
    };
    assert_eq!(after_300(2, 200), 1);
    assert_eq!(after_300(2, 300), 1);
    assert_eq!(after_300(2, 320), 0);
    assert_eq!(after_300(1, 200), 0);
}

fn tied(bytes: &[u64], tokens: u64) -> Vec<Record> {
    bytes.iter().map(|&bytes| counted(bytes, tokens)).collect()
}

#[test]
fn unlike_prompts_with_the_same_highest_count_were_all_cut() {
    assert_eq!(cut_count("litellm", None, tied(&[1680, 1920, 2160], 256)), 3);
    assert_eq!(cut_count("sglang", Some(4096), tied(&[18_500, 25_000], 4090)), 2);
    assert_eq!(cut_count("generic", None, tied(&[14_000, 18_000, 25_000], 3000)), 3);
    // Only the last has twelve bytes a token.
    assert_eq!(cut_count("generic", None, tied(&[35_000, 36_000], 3000)), 2);
}

#[test]
fn whole_prompts_may_have_the_same_count() {
    let synthetic = tied(&[4000, 5000, 7000], 1024).into_iter();
    let synthetic = synthetic.map(|record| Record { asked_input_tokens: Some(1024), ..record }).collect();
    for (case, context, records) in [
        ("synthetic", None, synthetic),
        ("short", None, tied(&[200, 300, 400], 64)),
        ("one prompt, repeated", None, tied(&[4500, 4502, 4501], 1024)),
        ("two by chance", None, tied(&[2000, 3200, 2000, 3200], 700)),
        ("made to one length", None, tied(&[4200, 4700, 5300], 1053)),
        ("far below the context", Some(8192), tied(&[3000, 4000, 5000], 1024)),
        ("below a longer one", None, [tied(&[3000, 4000, 5000], 1024), tied(&[6000], 1400)].concat()),
    ] {
        assert_eq!(cut_count("generic", context, records), 0, "{case}");
    }
}
