//! Chat with an image.

use super::*;

/// The real replies have other lengths, so only their usage is compared.
#[test]
fn usage_with_an_image_and_without_has_the_captured_keys() {
    let usage = |response: &RawResponse| {
        let mut usage = masked("", &response.last("/usage"));
        usage["completion_tokens"] = json!(0);
        if let Some(tokens) = usage.pointer_mut("/prompt_tokens_details/multimodal_tokens/image") {
            *tokens = json!(0);
        }
        usage
    };
    for (engine, folder) in [(Vllm, "vllm-image"), (LlamaServer, "llama-server-image")] {
        for name in ["chat_image", "chat_no_image"] {
            let capture = format!("{folder}/{name}");
            let simulated = replay(&capture, smolvlm(engine));
            assert_eq!(usage(&simulated), usage(&RawResponse::captured(&capture)), "{capture}");
        }
    }
}

#[test]
fn a_corrupt_image_is_refused_as_in_the_captures() {
    assert_follows("vllm-image/chat_image_error_corrupt", smolvlm(Vllm));
    assert_follows("llama-server-image/chat_image_error_corrupt", smolvlm(LlamaServer));
}

fn smolvlm(engine: Dialect) -> Config {
    Config { model: "smolvlm".to_owned(), ..instant(engine) }
}
