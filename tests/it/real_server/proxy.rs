//! llama-server behind nginx, which by default passes a stream on in blocks of a memory page.

use super::servers::Server;
use crate::common::*;

const LOAD: &str = "--input-tokens 8 --max-tokens 96 --num-prompts 2 --warmup 0 --temperature 0";

#[test]
#[ignore = "needs llama-server and nginx"]
fn buffering_is_noticed() {
    let llama = Server::llama("");
    let point = llama.behind_nginx("").run(LOAD).exits(0).first_point();
    assert_finding(&point, "warning", "buffered_stream");
    assert_contains(&point["findings"].to_string(), "proxy_buffering off");
}

#[test]
#[ignore = "needs llama-server and nginx"]
fn a_proxy_that_does_not_buffer_is_not_accused() {
    let llama = Server::llama("");
    let point = llama.behind_nginx("proxy_buffering off;").run(LOAD).exits(0).first_point();
    assert_eq!(point["output_tokens"], 2 * 96);
    assert_no_finding(&point, "warning", "buffered_stream");
}
