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
