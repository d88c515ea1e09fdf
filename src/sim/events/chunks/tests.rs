use serde_json::{Value, json};

use crate::sim::Config;
use crate::sim::Dialect::{self, LlamaServer, Ollama, Openai, Sglang, Trtllm, Vllm};
use crate::sim::test_client::*;

#[test]
fn every_engine_streams_as_many_words_as_it_bills() {
    for engine in generating_dialects() {
        let simulator = start(instant(engine));
        let response = simulator.post(CHAT, &chat(json!({})));
        assert!(response.ends_with_done(), "{engine:?}: {response:?}");
        assert!(response.is_complete, "{engine:?}: {response:?}");
        assert_eq!(word_count(&response.delta_text("content")), 12);
        // Ollama has the role in the event of each word, and in that of the finish reason.
        let roles = if engine == Ollama { 13 } else { 1 };
        assert_eq!(response.all("/choices/0/delta/role"), vec!["assistant"; roles]);
        assert_eq!(response.all("/choices/0/finish_reason"), ["stop"]);
        assert_eq!(response.last("/usage/prompt_tokens"), 16);
        assert_eq!(response.last("/usage/completion_tokens"), 12);

        let response = simulator.post(COMPLETIONS, &completion(json!("Once upon"), json!({"max_tokens": 3})));
        assert_eq!(response.words_per_chunk(), [1, 1, 1], "{engine:?}");
        assert_eq!(response.all("/choices/0/finish_reason"), ["length"]);
        let template_tokens = if engine == Ollama { 14 } else { 0 };
        assert_eq!(response.last("/usage/total_tokens"), 5 + template_tokens);
    }
}

#[test]
fn reasoning_comes_under_each_engines_keys() {
    for (engine, model, reasoning_words, reasoning_content_words) in [
        (Vllm, "sim", 4, 0),
        (Ollama, "sim", 4, 0),
        (LlamaServer, "sim", 0, 4),
        (Sglang, "sim", 0, 4),
        (Trtllm, "sim", 0, 4),
        (Trtllm, "gpt-oss-20b", 4, 4),
        (Openai, "sim", 0, 0),
    ] {
        let config =
            Config { model: model.to_owned(), reasoning_tokens: 4, stream_interval: 5, ..instant(engine) };
        let response = start(config).post(CHAT, &chat(json!({})));
        let words_under = |key| word_count(&response.delta_text(key));
        assert_eq!(words_under("reasoning"), reasoning_words, "{engine:?}");
        assert_eq!(words_under("reasoning_content"), reasoning_content_words, "{engine:?}");
        assert_eq!(words_under("content"), 12);
        let harmony_tokens = if model == "sim" { 0 } else { 10 };
        assert_eq!(response.last("/usage/completion_tokens"), 16 + harmony_tokens);
    }
}

#[test]
fn ollama_streams_the_reasoning_of_a_completion_as_empty_text() {
    let simulator = start(Config { reasoning_tokens: 4, ..instant(Ollama) });
    let response = simulator.post(COMPLETIONS, &completion(json!("Hi"), json!({})));
    assert_eq!(response.all("/choices/0/text")[..4], [""; 4]);
    assert_eq!(response.words_per_chunk(), [1; 12]);
    assert_eq!(response.last("/usage/completion_tokens"), 16);
}

#[test]
fn finish_and_usage_sit_where_the_engine_puts_them() {
    let events = |engine| {
        let body = completion(json!("Hi"), json!({"max_tokens": 2}));
        start(instant(engine)).post(COMPLETIONS, &body).events()
    };
    let vllm = events(Vllm);
    assert_eq!(vllm.len(), 3);
    assert_eq!(vllm[1]["choices"][0]["finish_reason"], "length");
    assert_eq!(vllm[2]["choices"], json!([]));

    let llama = events(LlamaServer);
    assert_eq!(llama.len(), 3);
    assert_eq!(llama[2]["choices"][0]["finish_reason"], "length");
    assert_eq!(llama[2]["usage"]["completion_tokens"], 2);
    assert_eq!(llama[2]["timings"]["predicted_n"], 2);

    let totals: Vec<_> = events(Ollama).iter().map(|event| event["usage"]["total_tokens"].clone()).collect();
    assert_eq!(totals, [0, 0, 0, 17]);
}

#[test]
fn usage_can_be_continuous_or_absent() {
    let options = json!({"include_usage": true, "continuous_usage_stats": true});
    let body = chat(json!({"max_tokens": 2, "stream_options": options}));
    assert_eq!(start(instant(Vllm)).post(CHAT, &body).all("/usage/completion_tokens"), [0, 1, 2, 2]);

    let response = start(Config { usage: false, ..instant(Vllm) }).post(CHAT, &body);
    assert!(response.ends_with_done());
    assert!(response.all("/usage").is_empty());
}

/// Where an engine's stream reports a request's speculation metrics.
struct DraftReportCase {
    engine: Dialect,
    pointer: &'static str,
    drafted_key: &'static str,
    accepted_key: &'static str,
    histogram_key: Option<&'static str>,
    /// Whether it reports them without being configured or asked to.
    is_on_by_default: bool,
    /// The request fields that ask for them.
    opt_in_fields: Value,
}

fn draft_report_cases() -> [DraftReportCase; 4] {
    [
        DraftReportCase {
            engine: Vllm,
            pointer: "/metrics/speculative_decoding",
            drafted_key: "num_draft_tokens",
            accepted_key: "num_accepted_draft_tokens",
            histogram_key: Some("acceptance_histogram"),
            is_on_by_default: false,
            opt_in_fields: json!({}),
        },
        DraftReportCase {
            engine: Trtllm,
            pointer: "/choices/0/speculative_decoding",
            drafted_key: "total_draft_tokens",
            accepted_key: "total_accepted_draft_tokens",
            histogram_key: Some("acceptance_histogram"),
            is_on_by_default: false,
            opt_in_fields: json!({}),
        },
        DraftReportCase {
            engine: Sglang,
            pointer: "/sglext/spec_tokens_details",
            drafted_key: "spec_num_proposed_drafts",
            accepted_key: "spec_num_correct_drafts",
            histogram_key: Some("spec_correct_drafts_histogram"),
            is_on_by_default: false,
            opt_in_fields: json!({"return_spec_tokens_details": true}),
        },
        DraftReportCase {
            engine: LlamaServer,
            pointer: "/timings",
            drafted_key: "draft_n",
            accepted_key: "draft_n_accepted",
            histogram_key: None,
            is_on_by_default: true,
            opt_in_fields: json!({}),
        },
    ]
}

fn sum(values: &Value) -> u64 {
    values.as_array().unwrap().iter().map(|value| value.as_u64().unwrap()).sum()
}

#[test]
fn the_speculation_metrics_of_a_request_equal_the_truth() {
    for case in draft_report_cases() {
        let engine = case.engine;
        let mut config = speculating(engine);
        let by_default = start(config.clone()).post(CHAT, &chat(json!({})));
        assert_eq!(!by_default.all(case.pointer).is_empty(), case.is_on_by_default, "{engine:?}");

        config.speculation.per_request = true;
        let simulator = start(config);
        let metrics = simulator.post(CHAT, &chat(case.opt_in_fields)).last(case.pointer);
        let truth = simulator.truth();
        assert!(sum(&truth["accepted_per_position"]) > 0, "{engine:?}");
        assert_eq!(metrics[case.drafted_key], truth["drafted"], "{engine:?}");
        assert_eq!(metrics[case.accepted_key], truth["accepted"], "{engine:?}");
        if let Some(key) = case.histogram_key {
            assert_eq!(sum(&metrics[key]), truth["steps"], "{engine:?}");
        }
    }
}
