//! Error responses, in each engine's JSON shape and wording.

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use super::Dialect::{self, Generic, LlamaServer, Ollama, Openai, Sglang, Tei, Trtllm, Vllm};
use super::json::json_response;
use super::request::GenerationEndpoint;

#[derive(Debug)]
pub(super) struct ApiError {
    kind: ApiErrorKind,
    message: String,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum ApiErrorKind {
    Invalid,
    /// The body does not fit the request's schema.
    Schema,
    /// The schema for the reply cannot be compiled.
    Grammar,
    ContextOverflow {
        prompt_tokens: u32,
        context: u32,
    },
    Unauthorized,
    UnknownModel,
    UnknownRoute,
    /// Of `previous_response_id`.
    UnknownResponse,
    RateLimited,
    Internal,
    Unsupported,
    Loading,
}

impl ApiErrorKind {
    pub(super) fn with_message(self, message: impl Into<String>) -> ApiError {
        ApiError { kind: self, message: message.into() }
    }

    fn status(self, engine: Dialect) -> StatusCode {
        match self {
            Self::Schema | Self::ContextOverflow { .. } if engine == Tei => StatusCode::UNPROCESSABLE_ENTITY,
            Self::Invalid | Self::Schema | Self::Grammar | Self::ContextOverflow { .. } => {
                StatusCode::BAD_REQUEST
            }
            Self::Unauthorized => StatusCode::UNAUTHORIZED,
            Self::UnknownModel | Self::UnknownRoute | Self::UnknownResponse => StatusCode::NOT_FOUND,
            Self::RateLimited => StatusCode::TOO_MANY_REQUESTS,
            Self::Internal => StatusCode::INTERNAL_SERVER_ERROR,
            Self::Unsupported => StatusCode::NOT_IMPLEMENTED,
            Self::Loading => StatusCode::SERVICE_UNAVAILABLE,
        }
    }

    /// The error's `type` on the engines that are written in Python.
    fn python_type(self) -> &'static str {
        match self {
            Self::Invalid | Self::Schema | Self::Grammar | Self::ContextOverflow { .. } => "BadRequestError",
            Self::Unauthorized => "AuthenticationError",
            Self::UnknownModel | Self::UnknownRoute => "NotFoundError",
            Self::UnknownResponse => "invalid_request_error",
            Self::RateLimited => "RateLimitError",
            Self::Internal => "InternalServerError",
            Self::Unsupported => "NotImplementedError",
            Self::Loading => "ServiceUnavailableError",
        }
    }

    fn vllm_param(self) -> Option<&'static str> {
        match self {
            Self::ContextOverflow { .. } => Some("input_tokens"),
            Self::UnknownModel => Some("model"),
            Self::UnknownResponse => Some("response_id"),
            _ => None,
        }
    }

    fn llama_server_type(self) -> &'static str {
        match self {
            Self::Invalid | Self::Schema | Self::Grammar => "invalid_request_error",
            Self::ContextOverflow { .. } => "exceed_context_size_error",
            Self::Unauthorized => "authentication_error",
            Self::UnknownModel | Self::UnknownRoute | Self::UnknownResponse => "not_found_error",
            Self::RateLimited | Self::Loading => "unavailable_error",
            Self::Internal => "server_error",
            Self::Unsupported => "not_supported_error",
        }
    }

    fn tei_type(self) -> &'static str {
        match self {
            // It has no other error with the status 400.
            Self::Invalid => "Empty",
            Self::RateLimited => "Overloaded",
            Self::Loading => "Unhealthy",
            Self::Internal => "Backend",
            _ => "Validation",
        }
    }

    fn openai_type(self) -> &'static str {
        match self {
            Self::Invalid
            | Self::Schema
            | Self::Grammar
            | Self::ContextOverflow { .. }
            | Self::Unauthorized => "invalid_request_error",
            Self::UnknownModel | Self::UnknownRoute | Self::UnknownResponse => "not_found_error",
            Self::RateLimited => "rate_limit_error",
            Self::Internal | Self::Unsupported | Self::Loading => "api_error",
        }
    }

    fn openai_code(self) -> Option<&'static str> {
        match self {
            Self::ContextOverflow { .. } => Some("context_length_exceeded"),
            Self::Unauthorized => Some("invalid_api_key"),
            Self::UnknownModel => Some("model_not_found"),
            Self::RateLimited => Some("rate_limit_exceeded"),
            Self::Invalid
            | Self::Schema
            | Self::Grammar
            | Self::UnknownRoute
            | Self::UnknownResponse
            | Self::Internal
            | Self::Unsupported
            | Self::Loading => None,
        }
    }
}

impl ApiError {
    pub(super) fn context_overflow(engine: Dialect, prompt_tokens: u32, context: u32) -> Self {
        let message = match engine {
            Vllm => format!(
                "This model's maximum context length is {context} tokens. However, your prompt contains at \
                 least {prompt_tokens} input tokens, which exceeds this limit even without any output tokens. \
                 Please reduce the length of the input prompt. (parameter=input_tokens, value={prompt_tokens})"
            ),
            Openai | Generic => format!(
                "This model's maximum context length is {context} tokens. However, your request needs at \
                 least {prompt_tokens} tokens. Please reduce the length of the input prompt."
            ),
            Trtllm => {
                format!("The prompt length ({prompt_tokens}) should not exceed max_num_tokens ({context})")
            }
            LlamaServer => format!(
                "request ({prompt_tokens} tokens) exceeds the available context size ({context} tokens), \
                 try increasing it"
            ),
            Sglang => format!(
                "The input ({prompt_tokens} tokens) is longer than the model's context length \
                 ({context} tokens)."
            ),
            Tei => format!(
                "Input validation error: `inputs` must have less than {context} tokens. Given: {prompt_tokens}"
            ),
            Ollama => "the input length exceeds the context length".to_owned(),
        };
        ApiErrorKind::ContextOverflow { prompt_tokens, context }.with_message(message)
    }

    pub(super) fn unknown_model(engine: Dialect, model: &str, served: &str) -> Self {
        let message = match engine {
            Ollama => format!("model '{model}' not found"),
            Vllm => format!("The model `{model}` does not exist. Valid aliases: {served}."),
            Trtllm | LlamaServer | Sglang | Openai | Generic | Tei => {
                format!("The model `{model}` does not exist.")
            }
        };
        ApiErrorKind::UnknownModel.with_message(message)
    }

    pub(super) fn unknown_schema_type(engine: Dialect, name: &str) -> Self {
        let message = match engine {
            LlamaServer => format!(
                "Unable to generate parser for this template. Automatic parser generation failed: JSON schema \
                 conversion failed:\nUnrecognized schema: {}",
                json!({"type": name})
            ),
            Vllm | Trtllm | Sglang | Ollama | Openai | Generic | Tei => {
                format!("Grammar error: Invalid type: {name}")
            }
        };
        ApiErrorKind::Grammar.with_message(message)
    }

    pub(super) fn unknown_route() -> Self {
        ApiErrorKind::UnknownRoute.with_message("File Not Found")
    }

    pub(super) fn rate_limited() -> Self {
        ApiErrorKind::RateLimited.with_message("Too many requests. Try again later.")
    }

    pub(super) fn rejected() -> Self {
        ApiErrorKind::Invalid.with_message("The simulator rejected this request.")
    }

    pub(super) fn engine_failed() -> Self {
        ApiErrorKind::Internal.with_message("The simulated engine failed.")
    }

    pub(super) fn response(&self, engine: Dialect, path: &str) -> Response {
        let endpoint = GenerationEndpoint::at(engine, path);
        if let (Vllm, ApiErrorKind::Grammar, Some(GenerationEndpoint::Chat)) = (engine, self.kind, endpoint) {
            // It compiles the schema after it has sent the 200 status.
            let events = format!("data: {}\n\ndata: [DONE]\n\n", self.nested_body(engine));
            return ([(header::CONTENT_TYPE, engine.stream_content_type())], events).into_response();
        }
        let status = self.kind.status(engine);
        if let (Tei, ApiErrorKind::UnknownRoute | ApiErrorKind::Unauthorized) = (engine, self.kind) {
            return status.into_response();
        }
        let mut response = (status, json_response(self.body(engine, path))).into_response();
        if status == StatusCode::TOO_MANY_REQUESTS {
            response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
        }
        response
    }

    fn body(&self, engine: Dialect, path: &str) -> Value {
        let is_messages = GenerationEndpoint::at(engine, path) == Some(GenerationEndpoint::Messages);
        match (engine, self.kind) {
            (Vllm | Trtllm | Sglang, ApiErrorKind::UnknownRoute) => json!({"detail": "Not Found"}),
            (Vllm | Sglang, ApiErrorKind::Unauthorized) => json!({"error": "Unauthorized"}),
            (Trtllm, ApiErrorKind::Schema) => json!({"error": self.message}),
            (Vllm, ApiErrorKind::Schema) => self.nested_body(engine),
            (Vllm | Sglang | Ollama | Generic, _) if is_messages => self.messages_body(engine),
            (Trtllm | Sglang, _) => self.flat_body(engine),
            (Vllm | LlamaServer | Ollama | Openai | Generic, _) => self.nested_body(engine),
            (Tei, _) if path.starts_with("/v1/") => self.fields(engine),
            (Tei, kind) => json!({"error": self.message, "error_type": kind.tei_type()}),
        }
    }

    /// The error's fields under an `error` key. An error event in a chat stream has this shape on every engine.
    pub(super) fn nested_body(&self, engine: Dialect) -> Value {
        json!({ "error": self.fields(engine) })
    }

    /// Anthropic's shape.
    pub(super) fn messages_body(&self, engine: Dialect) -> Value {
        json!({"type": "error", "error": {"type": self.fields(engine)["type"], "message": self.message}})
    }

    fn flat_body(&self, engine: Dialect) -> Value {
        let mut body = self.fields(engine);
        body["object"] = json!("error");
        body
    }

    pub(super) fn fields(&self, engine: Dialect) -> Value {
        let Self { kind, message } = self;
        let status = kind.status(engine).as_u16();
        match engine {
            Vllm => {
                json!({"message": message, "type": kind.python_type(), "code": status, "param": kind.vllm_param()})
            }
            Trtllm | Sglang => {
                json!({"message": message, "type": kind.python_type(), "code": status, "param": null})
            }
            LlamaServer => {
                let mut fields =
                    json!({"message": message, "type": kind.llama_server_type(), "code": status});
                if let ApiErrorKind::ContextOverflow { prompt_tokens, context } = kind {
                    fields["n_prompt_tokens"] = json!(prompt_tokens);
                    fields["n_ctx"] = json!(context);
                }
                fields
            }
            Ollama => json!({"message": message, "type": kind.openai_type(), "code": null, "param": null}),
            Tei => json!({"message": message, "code": status, "type": kind.tei_type()}),
            Openai | Generic => {
                let code = kind.openai_code();
                json!({"message": message, "type": kind.openai_type(), "code": code, "param": null})
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sim::test_client::*;
    use crate::sim::{Config, InjectedFault};

    #[test]
    fn an_overflow_has_each_engines_shape_and_words() {
        for (engine, pointer, phrase) in [
            (Vllm, "/error/message", "maximum context length is 10"),
            (Trtllm, "/message", "should not exceed max_num_tokens"),
            (LlamaServer, "/error/type", "exceed_context_size_error"),
            (Sglang, "/message", "is longer than the model's context length"),
            (Openai, "/error/code", "context_length_exceeded"),
        ] {
            let simulator = start(Config { context: 10, ..instant(engine) });
            let response = simulator.post(CHAT, &chat(json!({})));
            assert_eq!(response.status, 400);
            let body = response.json();
            let text = body.pointer(pointer).unwrap().as_str().unwrap();
            assert!(text.contains(phrase), "{response:?}");
            assert_eq!(simulator.truth()["refused"], 1);
        }
    }

    #[test]
    fn ollama_overflows_only_as_a_fault() {
        let config = Config { context: 10, ..instant(Ollama) };
        let cut = start(config.clone()).post(CHAT, &chat(json!({})));
        assert_eq!(cut.last("/usage/prompt_tokens"), 10);
        assert_eq!(cut.last("/usage/completion_tokens"), 12);

        let faults = vec![(InjectedFault::ContextOverflow, 1.0)];
        let refused = start(Config { faults, ..config }).post(CHAT, &chat(json!({})));
        assert_eq!(refused.status, 400);
        assert_eq!(refused.json()["error"]["message"], "the input length exceeds the context length");
    }
}
