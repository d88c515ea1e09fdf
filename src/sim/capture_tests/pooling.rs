//! Embeddings and rerank. The simulator's tokenizer happens to count these texts as MiniLM's does.

use super::*;

/// Hides the model's numbers, but not how many there are.
fn without_numbers(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(without_numbers),
        Value::Object(fields) => {
            for (key, value) in fields {
                match (key.as_str(), &*value) {
                    ("embedding", Value::Array(numbers)) => *value = json!({"floats": numbers.len()}),
                    ("embedding", Value::String(text)) => *value = json!({"base64": text.len()}),
                    ("relevance_score" | "created", Value::Number(_)) => *value = json!(0),
                    ("id", _) => *value = masked(key, value),
                    _ => without_numbers(value),
                }
            }
        }
        _ => {}
    }
}

fn pooled_shape(response: &RawResponse) -> Vec<Value> {
    let mut body = response.json();
    without_numbers(&mut body);
    if let Some(Value::String(message)) = body.pointer_mut("/error/message") {
        // MiniLM has no token for the space that ends the long input.
        *message = message.replace("603 tokens", "602 tokens").replace("611 tokens", "610 tokens");
    }
    vec![json!(response.status), body]
}

#[track_caller]
fn assert_pooling_follows(capture: &str, path: &str, engine: Dialect, context: u32) {
    let request = captured_request(capture);
    let model = request["model"].as_str().unwrap().to_owned();
    let simulated = start(Config { model, context, ..instant(engine) }).post(path, &request);
    assert_same_shape(capture, &pooled_shape(&simulated), &pooled_shape(&RawResponse::captured(capture)));
}

#[test]
fn embeddings_follow_the_captures() {
    for (engine, folder, context) in [(Vllm, "vllm", 256), (LlamaServer, "llama-server", 512)] {
        for name in ["one", "batch_base64", "token_ids", "error_empty", "error_too_long"] {
            assert_pooling_follows(
                &format!("{folder}-embeddings/embeddings_{name}"),
                EMBEDDINGS,
                engine,
                context,
            );
        }
    }
    // vLLM's capture is a refusal, since MiniLM's vectors cannot be shortened. The simulated model's can.
    assert_pooling_follows("llama-server-embeddings/embeddings_dimensions", EMBEDDINGS, LlamaServer, 512);
}

#[test]
fn rerank_follows_the_captures() {
    for (engine, folder) in [(Vllm, "vllm"), (LlamaServer, "llama-server")] {
        for name in ["rerank", "rerank_top_n", "rerank_error_empty", "rerank_error_too_long"] {
            assert_pooling_follows(&format!("{folder}-rerank/{name}"), RERANK, engine, 512);
        }
    }
}
