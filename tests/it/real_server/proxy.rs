//! Real servers behind nginx.
//!
//! By default nginx asks in HTTP/1.0, and passes a reply that is not chunked on in blocks of a memory page.
//! Ollama's reply is then not chunked, but llama-server's is.

use serde_json::Value;

use super::servers::Server;
use crate::common::*;

/// Enough for several blocks.
const TOKENS: u64 = 96;

fn long_replies_through(proxy: &Server) -> Value {
    let prompts = temp_file("Write a long story about a fox.\n");
    let load = format!("--max-tokens {TOKENS} --num-prompts 2 --warmup 0 --temperature 0");
    let point = proxy.run(&format!("--dataset {} {load}", prompts.path().display())).exits(0).first_point();
    assert_eq!(point["output_tokens"], 2 * TOKENS);
    point
}

#[test]
#[ignore = "needs Ollama and nginx"]
fn buffering_is_noticed_until_the_advice_is_followed() {
    let ollama = Server::ollama();
    let buffered = long_replies_through(&ollama.behind_nginx(""));
    assert_finding(&buffered, "warning", "buffered_stream");
    assert_contains(&buffered["findings"].to_string(), "proxy_buffering off");

    let unbuffered = long_replies_through(&ollama.behind_nginx("proxy_buffering off;"));
    assert_no_finding(&unbuffered, "warning", "buffered_stream");
}

#[test]
#[ignore = "needs llama-server and nginx"]
fn a_proxy_that_passes_each_chunk_on_is_not_accused() {
    let llama = Server::llama("");
    for directives in ["", "proxy_buffering off;"] {
        let point = long_replies_through(&llama.behind_nginx(directives));
        assert_no_finding(&point, "warning", "buffered_stream");
    }
}
