//! Usage that differs from what was streamed.

use serde_json::{Value, json};

use crate::testing::*;

/// This reasoning, and then 10 words of answer 5 ms apart.
fn billed(reasoning: Vec<Read>, usage: Value) -> Vec<Read> {
    let usage = vec![event(245, json!({"choices": [], "usage": usage}))];
    [reasoning, words(&["content"], 10, 200, 5), usage, ending(245, "stop", None)].concat()
}

fn thoughts() -> Vec<Read> {
    words(&["reasoning"], 30, 50, 5)
}

#[test]
fn reasoning_that_only_the_total_has_is_output() {
    for reasoning in [thoughts(), vec![]] {
        let usage = json!({"prompt_tokens": 9, "completion_tokens": 10, "total_tokens": 49});
        let point = one_stream("", billed(reasoning, usage));
        assert_eq!((point.output_tokens, medians(&point)[2]), (40, Some(5.0)));
        assert_eq!(codes(&point), [""; 0]);
    }
}

#[test]
fn a_record_that_left_the_total_out_keeps_its_tpot() {
    let usage = json!({"prompt_tokens": 9, "completion_tokens": 10, "total_tokens": 49});
    let mut record = receive(&planned(""), billed(vec![], usage));
    record.output_tokens = Some(10);
    assert_eq!(medians(&figures(&planned(""), vec![record]))[2], Some(5.0));
}

#[test]
fn cached_tokens_that_only_the_total_has_are_no_output() {
    let cached = json!({"cached_tokens": 30});
    let usage = json!({"prompt_tokens": 9, "completion_tokens": 10, "total_tokens": 49, "prompt_tokens_details": cached});
    assert_eq!(one_stream("", billed(vec![], usage)).output_tokens, 10);
}

#[test]
fn far_more_chunks_than_tokens_are_warned_of_and_the_count_stays() {
    let point = |tokens: u64| {
        one_stream("", billed(thoughts(), json!({"prompt_tokens": 9, "completion_tokens": tokens})))
    };
    for tokens in [1, 10] {
        assert_eq!(codes(&point(tokens)), ["undercounted_tokens"]);
        assert_eq!(point(tokens).output_tokens, tokens);
    }
    assert_eq!(codes(&point(37)), [""; 0]);
}

fn summarized(completion_tokens: u64) -> Vec<Read> {
    let details = json!({"reasoning_tokens": 80});
    let usage = json!({"prompt_tokens": 9, "completion_tokens": completion_tokens, "completion_tokens_details": details});
    billed(vec![delta(100, json!({"reasoning": "I think briefly."}))], usage)
}

#[test]
fn a_summary_of_reasoning_is_healthy_and_has_no_tpot() {
    let point = one_stream("--max-tokens 500", summarized(90));
    assert_eq!(codes(&point), ["summarized_reasoning"]);
    assert_eq!(medians(&point)[2], None);
}

#[test]
fn a_summary_does_not_excuse_a_dropped_answer() {
    assert_eq!(receive(&planned("--max-tokens 500"), summarized(200)).suspects, ["silent_drop"]);
}
