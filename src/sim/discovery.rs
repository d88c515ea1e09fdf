//! The routes by which an engine describes itself, and its tokenize routes.

use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use super::Dialect::{Generic, LlamaServer, Ollama, Openai, Sglang, Tei, Trtllm, Vllm};
use super::api_error::ApiError;
use super::conversation::Conversation;
use super::json::{JsonFields, json_response};
use super::state::SimState;
use super::tei;

pub(super) fn get(state: &SimState, path: &str) -> Result<Response, ApiError> {
    let config = &state.config;
    let version = config.engine.version();
    let body = match (config.engine, path) {
        (Tei, "/info") => tei::info(config),
        (Tei, "/v1/models") => return Err(ApiError::unknown_route()),
        (_, "/v1/models") => models(state),
        (Vllm | Trtllm | Sglang | Generic | Tei, "/health") => return Ok(().into_response()),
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
        (Ollama, "/api/ps") => json!({
            "models": [{"name": config.model, "model": config.model, "context_length": config.context}],
        }),
        (Vllm | Trtllm | LlamaServer | Sglang | Ollama | Openai | Generic | Tei, _) => {
            return Err(ApiError::unknown_route());
        }
    };
    Ok(json_response(body))
}

fn models(state: &SimState) -> Value {
    let config = &state.config;
    let mut list = json!({"object": "list", "data": [{
        "id": config.model,
        "object": "model",
        "created": state.started_unix.as_secs(),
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
        Trtllm | Ollama | Openai | Generic | Tei => {}
    }
    list
}

pub(super) fn post(state: &SimState, path: &str, body: &[u8]) -> Result<Response, ApiError> {
    let response = match (state.config.engine, path) {
        (Vllm, "/tokenize") => {
            let fields = JsonFields::parse(body)?;
            if fields.get::<Value>("messages")?.is_some() {
                tokens_with_count(state, &Conversation::of_chat(Vllm, &fields)?.prompt())
            } else {
                tokens_with_count(state, fields.require("prompt")?)
            }
        }
        (Sglang, "/tokenize" | "/v1/tokenize") | (Trtllm, "/_internal/tokenize") => {
            tokens_with_count(state, JsonFields::parse(body)?.require("prompt")?)
        }
        (LlamaServer, "/tokenize") => {
            let fields = JsonFields::parse(body)?;
            // Given `prompt` instead of `content`, llama-server answers with no tokens rather than an error.
            let text = fields.get("content")?.unwrap_or("");
            json!({"tokens": state.issued_tokens().encode(text)})
        }
        (LlamaServer, "/apply-template") => {
            json!({"prompt": Conversation::of_chat(LlamaServer, &JsonFields::parse(body)?)?.prompt()})
        }
        (Tei, "/tokenize") => tei::tokenize(&JsonFields::parse(body)?)?,
        (Vllm, "/detokenize") => json!({"prompt": detokenize(state, body)?}),
        (LlamaServer, "/detokenize") => json!({"content": detokenize(state, body)?}),
        (Sglang, "/detokenize" | "/v1/detokenize") => json!({"text": detokenize(state, body)?}),
        (Vllm | Trtllm | LlamaServer | Sglang | Ollama | Openai | Generic | Tei, _) => {
            return Err(ApiError::unknown_route());
        }
    };
    Ok(json_response(response))
}

fn tokens_with_count(state: &SimState, text: &str) -> Value {
    let tokens = state.issued_tokens().encode(text);
    json!({"count": tokens.len(), "max_model_len": state.config.context, "tokens": tokens})
}

fn detokenize(state: &SimState, body: &[u8]) -> Result<String, ApiError> {
    let ids: Vec<u32> = JsonFields::parse(body)?.require("tokens")?;
    Ok(state.issued_tokens().decode(&ids))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sim::test_client::*;

    #[test]
    fn each_engine_has_only_its_own_discovery_routes() {
        let routes = ["/version", "/props", "/server_info", "/api/version"];
        for (engine, owner, own_route) in [
            (Vllm, "vllm", "/version"),
            (Trtllm, "tensorrt_llm", "/version"),
            (LlamaServer, "llamacpp", "/props"),
            (Sglang, "sglang", "/server_info"),
            (Ollama, "library", "/api/version"),
            (Generic, "simulator", ""),
        ] {
            let simulator = start(instant(engine));
            assert_eq!(simulator.get("/v1/models").json()["data"][0]["owned_by"], owner);
            for route in routes {
                let expected = if route == own_route { 200 } else { 404 };
                assert_eq!(simulator.get(route).status, expected, "{engine:?} {route}");
            }
        }
    }

    #[test]
    fn the_tokenize_routes_agree_with_usage() {
        let vllm = start(instant(Vllm));
        assert_eq!(vllm.post("/tokenize", &chat(json!({}))).json()["count"], 16);
        let tokens = vllm.post("/tokenize", &json!({"prompt": "Grüße, world"})).json();
        assert_eq!(vllm.post("/detokenize", &tokens).json()["prompt"], "Grüße, world");
        assert_eq!(vllm.post("/tokenize", &json!({"content": "Hi"})).status, 400);

        let llama = start(instant(LlamaServer));
        let prompt = &llama.post("/apply-template", &chat(json!({}))).json()["prompt"];
        let token_count = |body| llama.post("/tokenize", &body).json()["tokens"].as_array().unwrap().len();
        assert_eq!(token_count(json!({"content": prompt})), 16);
        assert_eq!(token_count(json!({"prompt": prompt})), 0);
    }
}
