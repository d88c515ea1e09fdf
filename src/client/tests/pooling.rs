//! Replies to embeddings and rerank requests: what real servers sent, and what broken ones might.

use std::fs;

use futures_util::{FutureExt, stream};
use http::HeaderMap;
use serde_json::{Value, json};

use crate::client::{Exchange, ExchangeOutcome, Reply, Secrets, StreamProgress, failure};
use crate::driver::recorder::{FinishedRequest, RecordBuilder};
use crate::model::record::{CountSource, Outcome, PoolingRecord, Record};
use crate::protocol::{PooledReply, Protocol, RequestShape, Task, cosine_similarity};
use crate::testing::planned;
use crate::workload::RequestMeta;

/// The status and the body.
fn capture(name: &str) -> (u16, String) {
    let path = format!("{}/tests/captures/{name}.http", env!("CARGO_MANIFEST_DIR"));
    let response = fs::read_to_string(path).unwrap();
    (response[9..12].parse().unwrap(), response.split_once("\r\n\r\n").unwrap().1.to_owned())
}

struct Checker {
    builder: RecordBuilder,
    protocol: Protocol,
}

impl Checker {
    fn new(endpoint: &str, dimensions: Option<u32>, fields: Value) -> Self {
        let mut run = planned(&format!("--endpoint {endpoint}"));
        run.server.dimensions = dimensions;
        let shape = RequestShape { fields: fields.as_object().unwrap().clone(), ..RequestShape::default() };
        Self {
            builder: RecordBuilder::new(&run, &shape, Secrets::default(), None),
            protocol: run.plan.protocol,
        }
    }

    fn record(&mut self, texts: &[&str], body: impl ToString) -> Record {
        let mut reply = Reply::new(self.protocol);
        let reads = stream::iter([Ok((5000, body.to_string().into()))]);
        let read = reply.read_pooled(&HeaderMap::new(), reads, &StreamProgress::default()).now_or_never();
        let outcome = read.unwrap().map_or_else(ExchangeOutcome::Failed, |()| ExchangeOutcome::Ok);
        let meta = RequestMeta {
            pooling: Some(PoolingRecord { inputs: texts.len() as u32, ..PoolingRecord::default() }),
            embedded_texts: texts.iter().map(|&text| text.to_owned()).collect(),
            has_distinct_inputs: true,
            text: texts.join(" "),
            ..RequestMeta::default()
        };
        let exchange = Exchange { reply, outcome, end_us: 5000, ..Exchange::default() };
        self.builder.record(FinishedRequest { meta, exchange, ..FinishedRequest::default() })
    }
}

fn embeddings(vectors: &[&str]) -> String {
    let item = |(index, vector)| format!(r#"{{"index":{index},"embedding":{vector}}}"#);
    let data: Vec<String> = vectors.iter().enumerate().map(item).collect();
    format!(r#"{{"data":[{}],"usage":{{"prompt_tokens":9}}}}"#, data.join(","))
}

#[test]
fn both_engines_captured_replies_are_healthy_and_have_their_counts() {
    for engine in ["vllm", "llama-server"] {
        for (endpoint, name, texts, fields, tokens) in [
            ("embeddings", "embeddings_one", &["a"][..], json!({}), 6),
            ("embeddings", "embeddings_batch_base64", &["a", "b"], json!({}), 9),
            ("rerank", "rerank", &["a", "b", "c"], json!({}), 46),
            ("rerank", "rerank_top_n", &["a", "b", "c"], json!({"top_n": 1}), 46),
        ] {
            let (_, body) = capture(&format!("{engine}-{endpoint}/{name}"));
            let record = Checker::new(endpoint, Some(384), fields).record(texts, body);
            assert_eq!((record.outcome, &record.suspects), (Outcome::Ok, &vec![]), "{engine} {name}");
            assert_eq!((record.input_tokens, record.output_tokens), (Some(tokens), None), "{engine} {name}");
            assert_eq!(record.pooled_inputs() as usize, texts.len());
            assert_eq!(record.pooling.unwrap().dimensions, (endpoint == "embeddings").then_some(384));
        }
    }
}

#[test]
fn a_captured_input_that_is_too_long_is_an_overflow() {
    for engine in ["vllm", "llama-server"] {
        for endpoint in ["embeddings", "rerank"] {
            let (status, body) = capture(&format!("{engine}-{endpoint}/{endpoint}_error_too_long"));
            assert_eq!(failure::reported(Some(status), &body).kind.name(), "context_overflow");
        }
    }
}

#[test]
fn one_text_has_the_same_vector_as_numbers_and_as_base64_and_another_text_has_not() {
    let vectors = |name: &str| -> Vec<Vec<f32>> {
        let reply = PooledReply::decode(Task::Embed, &capture(name).1.into()).unwrap();
        reply.vectors.iter().map(|(_, vector)| vector.values().collect()).collect()
    };
    let alone = vectors("vllm-embeddings/embeddings_one");
    let batch = vectors("vllm-embeddings/embeddings_batch_base64");
    assert!(cosine_similarity(&alone[0], &batch[0]).unwrap() > 0.9999);
    assert!(cosine_similarity(&alone[0], &batch[1]).unwrap() < 0.5);
    assert_eq!(cosine_similarity(&alone[0], &batch[0][1..]), None);
}

#[test]
fn llama_servers_ignoring_of_dimensions_is_found() {
    let (_, body) = capture("llama-server-embeddings/embeddings_dimensions");
    let record = Checker::new("embeddings", Some(384), json!({"dimensions": 8})).record(&["Hi"], body);
    assert_eq!(record.suspects, ["wrong_dimensions"]);
}

#[test]
fn each_fault_of_a_vector_is_found_in_a_short_list_and_in_a_long_one() {
    for zeros in [0, 300] {
        let list = |start: &str| format!("[{start}{}]", ",0.0".repeat(zeros));
        for (second, expected) in [
            ("0.25,1e-3", &[][..]),
            ("0.25", &["wrong_dimensions"]),
            ("0.25,null", &["not_finite"]),
            ("0.25,NaN", &["not_finite"]),
            ("0.25,-Infinity", &["not_finite"]),
            (r#"0.25,"NaN""#, &["not_finite"]),
            ("0,-0.0e0", &["zero_vector"]),
            ("0.5,0.5", &["duplicate_vector"]),
        ] {
            let body = embeddings(&[&list("0.5,0.5"), &list(second)]);
            let record =
                Checker::new("embeddings", Some(2 + zeros as u32), json!({})).record(&["a", "b"], body);
            assert_eq!(record.suspects, expected, "{second}");
        }
    }
}

#[test]
fn base64_is_checked_too() {
    // 1.0, then NaN and 0.0.
    for (second, expected) in [(r#""AADAfw==""#, "not_finite"), (r#""AAAAAA==""#, "zero_vector")] {
        let body = embeddings(&[r#""AACAPw==""#, second]);
        assert_eq!(
            Checker::new("embeddings", Some(1), json!({})).record(&["a", "b"], body).suspects,
            [expected]
        );
    }
}

#[test]
fn an_input_without_a_result_is_not_counted() {
    let mut checker = Checker::new("embeddings", Some(1), json!({}));
    let record = checker.record(&["a", "b", "c"], embeddings(&["[1]"]));
    assert_eq!((record.pooled_inputs(), record.suspects), (1, vec!["wrong_count".to_owned()]));
    let twice = json!({"data": [{"index": 0, "embedding": [2]}, {"index": 0, "embedding": [3]}]});
    assert_eq!(checker.record(&["d", "e"], twice).suspects, ["wrong_count"]);
}

#[test]
fn one_vector_for_two_requests_is_suspect_unless_a_tokenizer_may_see_one_text() {
    let long = "word ".repeat(50);
    for (first, second, is_suspect) in [
        ("A fox", "A dog", true),
        ("狐", "犬", true),
        ("A fox", "A fox", false),
        ("Café au lait!", "cafe  AU lait?", false),
        (&format!("{long}fox"), &format!("{long}dog"), false),
    ] {
        let mut checker = Checker::new("embeddings", Some(1), json!({}));
        assert!(checker.record(&[first], embeddings(&["[1]"])).suspects.is_empty());
        assert_eq!(
            !checker.record(&[second], embeddings(&["[1]"])).suspects.is_empty(),
            is_suspect,
            "{second}"
        );
    }
}

#[test]
fn scores_are_read_in_each_dialect_and_checked() {
    let results = |key: &str, scores: [Value; 4]| {
        Value::from_iter(
            scores.into_iter().enumerate().map(|(index, score)| json!({"index": index, key: score})),
        )
    };
    let healthy = [3, 1, 2, 0].map(Value::from);
    for (body, expected) in [
        (results("score", healthy.clone()), &[][..]),
        (json!({"data": results("relevance_score", healthy)}), &[]),
        (results("score", [json!(1), json!(2), json!(3), Value::Null]), &["not_finite"]),
        (json!({"results": results("relevance_score", [0.5; 4].map(Value::from))}), &["equal_scores"]),
    ] {
        assert_eq!(
            Checker::new("rerank", None, json!({})).record(&["a", "b", "c", "d"], &body).suspects,
            expected,
            "{body}"
        );
    }
}

#[test]
fn tokens_are_the_servers_total_or_else_marked_as_estimated() {
    let mut checker = Checker::new("rerank", None, json!({}));
    let results = json!([{"index": 0, "relevance_score": 1}]);
    let record = checker.record(&["one two"], json!({"results": results, "usage": {"total_tokens": 7}}));
    assert_eq!((record.input_tokens, record.counts_from), (Some(7), Some(CountSource::Usage)));
    let record = checker.record(&["one two"], json!({"results": results}));
    assert_eq!((record.input_tokens, record.counts_from), (Some(2), Some(CountSource::StandIn)));
}

#[test]
fn a_body_without_results_fails_its_request() {
    for (body, kind) in [
        ("<html>", "malformed"),
        ("{}", "malformed"),
        (r#"{"data":[{"embedding":[[1],[2]]}]}"#, "malformed"),
        (r#"{"data":[{"embedding":"no base64"}]}"#, "malformed"),
        (r#"{"data":[{"embedding":[1,"#, "truncated"),
        (r#"{"error":{"message":"Model is overloaded"}}"#, "rate_limited"),
    ] {
        // A short one fails as it is read, and a long one when it is recorded.
        for padding in [0, 2000] {
            let record =
                Checker::new("embeddings", None, json!({})).record(&["a"], " ".repeat(padding) + body);
            assert_eq!(record.failure.as_ref().unwrap().kind, kind, "{body}");
            assert_eq!((record.pooled_inputs(), record.chunk_after_us.len()), (0, 0));
        }
    }
}
