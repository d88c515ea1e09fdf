//! The body of a reply to rerank.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::PoolingReply;
use super::request::{PoolingEndpoint, RerankOptions};
use crate::sim::Dialect::Vllm;
use crate::sim::InjectedFault::{EqualScores, NotFinite, WrongCount};
use crate::sim::hash;
use crate::sim::tokenizer::SEP_ID;

pub(super) fn body(reply: &PoolingReply, options: &RerankOptions) -> String {
    let config = &reply.state.config;
    let is_tei = reply.request.endpoint == PoolingEndpoint::TeiRerank;
    let results = ranking(reply, options.top_n).into_iter().map(|(index, logit)| {
        let text = options.documents.as_ref().map(|documents| &documents[index]);
        let score = 1.0 / (1.0 + (-logit).exp());
        match text {
            None if is_tei => json!({"index": index, "score": score}),
            Some(text) if is_tei => json!({"index": index, "text": text, "score": score}),
            None => json!({"index": index, "relevance_score": logit}),
            Some(text) => {
                json!({"index": index, "document": {"text": text, "multi_modal": null}, "relevance_score": logit})
            }
        }
    });
    let results: Value = results.collect();
    if is_tei {
        return results.to_string();
    }
    let mut body = match config.engine {
        Vllm => json!({"id": format!("score-{}", reply.number), "model": config.model}),
        _ => json!({"model": config.model, "object": "list"}),
    };
    if config.usage {
        let tokens = reply.request.tokens();
        body["usage"] = json!({"prompt_tokens": tokens, "total_tokens": tokens});
    }
    body["results"] = results;
    body.to_string()
}

/// The best documents' indexes and logits, in order.
fn ranking(reply: &PoolingReply, top_n: usize) -> Vec<(usize, f64)> {
    let logits = reply.request.inputs.iter().map(|pair| match reply.fault {
        Some(EqualScores) => 0.5,
        _ => logit(reply.state.config.seed, pair),
    });
    let mut ranking: Vec<_> = logits.enumerate().collect();
    ranking.sort_by(|left, right| right.1.total_cmp(&left.1));
    ranking.truncate(top_n);
    let last = ranking.len() - 1;
    match reply.fault {
        Some(WrongCount) => ranking.truncate(last),
        Some(NotFinite) => ranking[last].1 = f64::NAN,
        _ => {}
    }
    ranking
}

/// From -8 to 8, and higher the more of the query's tokens the document has. A hash breaks ties.
fn logit(seed: u64, pair: &[u32]) -> f64 {
    let mut texts = pair[1..].split(|&token| token == SEP_ID);
    let query = texts.next().unwrap_or_default();
    let document: HashSet<_> = texts.flatten().collect();
    let found = query.iter().filter(|token| document.contains(token)).count();
    let share = (found as f64 + hash::fraction(hash::of_tokens(seed, pair))) / (query.len() + 1) as f64;
    16.0 * share - 8.0
}
