//! Advice names this engine's flag, and no cause that the run rules out.

use crate::model::record::{Record, Text};
use crate::render::{self, OutputFormat};
use crate::testing::*;

fn reply() -> Record {
    OkRequest { worker: 0, sent_ms: 1000, ttft_ms: 10, tpot_ms: 10, tokens: 10 }.record()
}

fn advice(engine: &str, record: Record, code: &str) -> String {
    finding(&figures(&gpt_oss_on(engine, ""), vec![record]), code).advice.clone()
}

#[test]
fn speculation_is_blamed_only_where_it_may_be_on() {
    let with_pages = |pages: &[String]| {
        let records = ten_seconds().into_iter().map(|record| suspect("degenerate", record)).collect();
        let point = observed_in(&gpt_oss_on("vllm", ""), records, scrapes("a", pages));
        finding(&point, "suspect_output").advice.clone()
    };
    let speculating = with_pages(&[vllm(0, 0, 0, &[0]), vllm(0, 100, 100, &[80])]);
    assert!(speculating.contains("Compare with speculation off (leave out --speculative-config)"));
    let plain = with_pages(&[0, 1000].map(|count| format!("vllm:generation_tokens_total {count}")));
    assert!(!plain.contains("specul"), "{plain}");
    for engine in ["llama-server", "ollama"] {
        assert!(!advice(engine, suspect("degenerate", reply()), "suspect_output").contains("specul"));
    }
    assert!(
        advice("generic", suspect("degenerate", reply()), "suspect_output")
            .contains("If the server speculates")
    );
}

#[test]
fn token_zero_in_a_failed_reply_is_not_blamed_on_a_crash() {
    let advice = advice("generic", failed("truncated", suspect("degenerate", reply())), "failures");
    assert!(advice.contains("token 0"), "{advice}");
    assert!(!advice.contains("crash"), "{advice}");
}

#[test]
fn a_stream_that_ollama_ends_has_ollamas_reasons() {
    assert!(advice("ollama", failed("truncated", reply()), "failures").contains("tool call"));
    assert!(advice("vllm", failed("truncated", reply()), "failures").contains("crash"));
}

#[test]
fn a_whole_header_in_the_content_means_that_no_parser_runs() {
    let leaking = |answer: &str| {
        let text = Some(Text { answer: answer.into(), ..Text::default() });
        advice("llama-server", Record { text, ..suspect("leaked_tokens", reply()) }, "suspect_output")
    };
    assert!(leaking("<|channel|>analysis<|message|>The user").contains("--reasoning-format"));
    assert!(leaking("Hello.<|return|>").contains("could not read"));
}

#[test]
fn a_lost_answer_is_not_blamed_on_the_limit() {
    let lost = Record { chunk_kinds: "r".repeat(10), ..suspect("lost_answer", reply()) };
    let point = figures(&gpt_oss_on("vllm", ""), vec![checked(lost)]);
    assert_eq!(codes(&point), ["suspect_output"]);
    assert!(!point.findings[0].advice.contains("--max-tokens"));
}

#[test]
fn an_unknown_kind_of_suspect_gets_no_other_kinds_advice() {
    assert!(advice("vllm", suspect("from_the_future", reply()), "suspect_output").contains("later release"));
}

#[test]
fn a_length_that_was_not_forced_is_headed_up_to() {
    let mut run = planned("--input-tokens 100 --max-tokens 10");
    let table =
        |run: &_| render::render_summary(&sweep(run, vec![(vec![reply()], None)]), OutputFormat::Table);
    assert!(table(&run).contains(", OSL 10"));
    run.plan.request.fields.shift_remove("ignore_eos");
    assert!(table(&run).contains(", OSL up to 10"));
}

#[test]
fn a_prefill_speed_that_assumes_a_cache_has_a_warning() {
    let run = planned("--input-tokens 20 --max-tokens 10 --depth 80 --cache keep");
    let point = figures(&run, vec![Record { reusable_tokens: Some(80), ..reply() }]);
    assert_eq!(finding(&point, "prefix_cache_misses").severity, crate::analysis::Severity::Warning);
}
