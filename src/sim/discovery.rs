//! The routes by which an engine describes itself, and its tokenize routes.

use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use super::Engine::{Generic, LlamaServer, Ollama, Sglang, Trtllm, Vllm};
use super::refusal::{Cause, Refusal, json_response};
use super::request::Fields;
use super::server::Server;

pub(super) fn get(server: &Server, path: &str) -> Result<Response, Refusal> {
    let config = &server.config;
    let version = config.engine.version();
    Ok(json_response(match (config.engine, path) {
        (_, "/v1/models") => models(server),
        (Vllm | Trtllm | Sglang | Generic, "/health") => return Ok(().into_response()),
        (LlamaServer, "/health") => json!({"status": "ok"}),
        (Vllm | Trtllm, "/version") | (Ollama, "/api/version") => json!({"version": version}),
        (LlamaServer, "/props") => json!({
            "default_generation_settings": {"n_ctx": config.context},
            "total_slots": config.slots,
            "model_alias": config.model,
            "build_info": version,
        }),
        (Sglang, "/server_info" | "/get_server_info") => json!({
            "version": version,
            "served_model_name": config.model,
            "context_length": config.context,
            "max_running_requests": config.slots,
        }),
        (Ollama, "/") => return Ok("Ollama is running".into_response()),
        (Ollama, "/api/ps") => {
            json!({"models": [{"name": config.model, "model": config.model, "context_length": config.context}]})
        }
        _ => return Err(not_found()),
    }))
}

fn models(server: &Server) -> Value {
    let config = &server.config;
    let mut list = json!({"object": "list", "data": [{
        "id": config.model,
        "object": "model",
        "created": server.started_unix.as_secs(),
        "owned_by": config.engine.owned_by(),
    }]});
    match config.engine {
        Vllm | Sglang => {
            list["data"][0]["root"] = json!(config.model);
            list["data"][0]["max_model_len"] = json!(config.context);
        }
        LlamaServer => {
            list["data"][0]["meta"] = json!({"n_ctx": config.context, "n_ctx_train": config.context});
            list["models"] = json!([{"name": config.model, "model": config.model}]);
        }
        _ => {}
    }
    list
}

pub(super) fn post(server: &Server, path: &str, body: &[u8]) -> Result<Response, Refusal> {
    let config = &server.config;
    let fields = || Fields::parse(body);
    let encode = |text: &str| server.vocabulary().encode(text);
    let decode = || Ok(server.vocabulary().decode(&fields()?.require::<Vec<u32>>("tokens")?));
    Ok(json_response(match (config.engine, path) {
        (Vllm | Sglang, "/tokenize") | (Sglang, "/v1/tokenize") | (Trtllm, "/_internal/tokenize") => {
            let fields = fields()?;
            let tokens = if config.engine == Vllm && fields.get::<Value>("messages")?.is_some() {
                encode(&fields.chat_prompt()?)
            } else {
                encode(fields.require("prompt")?)
            };
            json!({"count": tokens.len(), "max_model_len": config.context, "tokens": tokens})
        }
        // Given `prompt` instead of `content`, it answers with no tokens rather than an error.
        (LlamaServer, "/tokenize") => json!({"tokens": encode(fields()?.get("content")?.unwrap_or(""))}),
        (LlamaServer, "/apply-template") => json!({"prompt": fields()?.chat_prompt()?}),
        (Vllm, "/detokenize") => json!({"prompt": decode()?}),
        (LlamaServer, "/detokenize") => json!({"content": decode()?}),
        (Sglang, "/detokenize" | "/v1/detokenize") => json!({"text": decode()?}),
        _ => return Err(not_found()),
    }))
}

pub(super) fn not_found() -> Refusal {
    Cause::UnknownRoute.saying("File Not Found")
}
