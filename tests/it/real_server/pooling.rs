//! all-MiniLM-L6-v2 and ms-marco-MiniLM-L6-v2. The counts are those that both engines' captures have.

use serde_json::json;

use super::servers::Server;
use crate::common::*;

const READY: &str = "--wait-ready 60";

fn assert_exact_lengths(url: &str, flags: &str) {
    let run = run(url, &format!("{READY} {flags} 1,4 --input-tokens 24,200 --concurrency 2 --num-prompts 4"))
        .exits(0);
    assert_eq!(column(&run.points(), "/input_tokens"), json!([4 * 24, 16 * 24, 4 * 200, 16 * 200]));
    assert_eq!(column(&run.points(), "/estimated_share"), json!([0.0, 0.0, 0.0, 0.0]));
    assert_eq!(column(&run.points(), "/requests/suspect"), json!([0, 0, 0, 0]));
    for code in ["input_mismatch", "prompts_truncated", "unstable_vectors", "foreign_traffic"] {
        assert_no_finding(&run.json(), "warning", code);
    }
}

pub fn assert_embeddings(url: &str) {
    let file = temp_file(format!("A fox runs.\nHi\n{}\n", "fox ".repeat(600)));
    let flags = format!(
        "{READY} --endpoint embeddings --dataset {} --batch-size 2 --single-pass",
        file.path().display()
    );
    let point = run(url, &flags).first_point();
    assert_eq!(json!([point["input_tokens"], point["failures"]]), json!([9, {"context_overflow": 1}]));
    assert_eq!(json!([point["pooling"]["dimensions"], point["pooling"]["probes"]]), json!([384, 1]));
    assert_within(number(&point["pooling"]["probe_similarity"]), 0.999..);
    assert_exact_lengths(url, "--endpoint embeddings --batch-size");
}

pub fn assert_rerank(url: &str) {
    let query = "What is the capital of France?";
    let file = rows_file([
        json!({"query": query, "documents": ["A fox runs.", "Paris is the capital of France.", "Rome is in Italy."]}),
        json!({"query": query, "documents": ["fox ".repeat(600)]}),
    ]);
    let point =
        run(url, &format!("{READY} --endpoint rerank --dataset {} --single-pass", file.path().display()))
            .first_point();
    assert_eq!(json!([point["input_tokens"], point["failures"]]), json!([46, {"context_overflow": 1}]));
    assert_exact_lengths(url, "--endpoint rerank --documents");
}

#[test]
#[ignore = "needs llama-server"]
fn embeddings_have_the_servers_counts_and_an_overlong_input_overflows() {
    assert_embeddings(&Server::from_script("embeddings", "").url);
}

#[test]
#[ignore = "needs llama-server"]
fn rerank_has_the_servers_counts_and_an_overlong_document_overflows() {
    assert_rerank(&Server::from_script("rerank", "").url);
}
