//! Errors in each engine's shape and words.

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use super::Engine::{self, Generic, LlamaServer, Ollama, Openai, Sglang, Trtllm, Vllm};

#[derive(Debug)]
pub(super) struct Refusal {
    cause: Cause,
    message: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Cause {
    Invalid,
    /// The body does not fit the request's schema.
    Schema,
    Overflow {
        prompt_tokens: u32,
        context: u32,
    },
    Unauthorized,
    UnknownModel,
    UnknownRoute,
    RateLimited,
    Internal,
    Unsupported,
    Loading,
}

impl Cause {
    pub(super) fn saying(self, message: impl Into<String>) -> Refusal {
        Refusal { cause: self, message: message.into() }
    }

    fn status(self) -> StatusCode {
        match self {
            Self::Invalid | Self::Schema | Self::Overflow { .. } => StatusCode::BAD_REQUEST,
            Self::Unauthorized => StatusCode::UNAUTHORIZED,
            Self::UnknownModel | Self::UnknownRoute => StatusCode::NOT_FOUND,
            Self::RateLimited => StatusCode::TOO_MANY_REQUESTS,
            Self::Internal => StatusCode::INTERNAL_SERVER_ERROR,
            Self::Unsupported => StatusCode::NOT_IMPLEMENTED,
            Self::Loading => StatusCode::SERVICE_UNAVAILABLE,
        }
    }

    fn type_name(self, engine: Engine) -> &'static str {
        let (python, llama, openai) = match self {
            Self::Invalid | Self::Schema => {
                ("BadRequestError", "invalid_request_error", "invalid_request_error")
            }
            Self::Overflow { .. } => {
                ("BadRequestError", "exceed_context_size_error", "invalid_request_error")
            }
            Self::Unauthorized => ("AuthenticationError", "authentication_error", "invalid_request_error"),
            Self::UnknownModel | Self::UnknownRoute => {
                ("NotFoundError", "not_found_error", "not_found_error")
            }
            Self::RateLimited => ("RateLimitError", "unavailable_error", "rate_limit_error"),
            Self::Internal => ("InternalServerError", "server_error", "api_error"),
            Self::Unsupported => ("NotImplementedError", "not_supported_error", "api_error"),
            Self::Loading => ("ServiceUnavailableError", "unavailable_error", "api_error"),
        };
        match engine {
            Vllm | Trtllm | Sglang => python,
            LlamaServer => llama,
            Ollama | Openai | Generic => openai,
        }
    }

    fn openai_code(self) -> Option<&'static str> {
        match self {
            Self::Overflow { .. } => Some("context_length_exceeded"),
            Self::Unauthorized => Some("invalid_api_key"),
            Self::UnknownModel => Some("model_not_found"),
            Self::RateLimited => Some("rate_limit_exceeded"),
            _ => None,
        }
    }
}

impl Refusal {
    pub(super) fn overflow(engine: Engine, prompt_tokens: u32, context: u32) -> Self {
        let message = match engine {
            Vllm | Openai | Generic => format!(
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
                "The input ({prompt_tokens} tokens) is longer than the model's context length ({context} tokens)."
            ),
            Ollama => "the input length exceeds the context length".to_owned(),
        };
        Cause::Overflow { prompt_tokens, context }.saying(message)
    }

    pub(super) fn unknown_model(engine: Engine, model: &str) -> Self {
        Cause::UnknownModel.saying(match engine {
            Ollama => format!("model '{model}' not found"),
            _ => format!("The model `{model}` does not exist."),
        })
    }

    /// The error under an `error` key, which is also how every stream carries it.
    pub(super) fn nested(&self, engine: Engine) -> Value {
        json!({ "error": self.fields(engine) })
    }

    fn fields(&self, engine: Engine) -> Value {
        let code = match engine {
            Ollama => Value::Null,
            Openai | Generic => json!(self.cause.openai_code()),
            _ => json!(self.cause.status().as_u16()),
        };
        let mut fields = json!({"message": self.message, "type": self.cause.type_name(engine), "code": code});
        match (engine, self.cause) {
            (LlamaServer, Cause::Overflow { prompt_tokens, context }) => {
                fields["n_prompt_tokens"] = json!(prompt_tokens);
                fields["n_ctx"] = json!(context);
            }
            (LlamaServer, _) => {}
            _ => fields["param"] = Value::Null,
        }
        fields
    }

    pub(super) fn response(&self, engine: Engine) -> Response {
        let body = match (engine, self.cause) {
            (Vllm | Trtllm | Sglang, Cause::UnknownRoute) => json!({"detail": "Not Found"}),
            (Vllm | Sglang, Cause::Unauthorized) => json!({"error": "Unauthorized"}),
            (Trtllm, Cause::Schema) => json!({"error": self.message}),
            (Trtllm | Sglang, _) => {
                let mut flat = self.fields(engine);
                flat["object"] = json!("error");
                flat
            }
            _ => self.nested(engine),
        };
        let mut response = (self.cause.status(), json_response(body)).into_response();
        if self.cause == Cause::RateLimited {
            response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
        }
        response
    }
}

pub(super) fn json_response(body: impl ToString) -> Response {
    ([(header::CONTENT_TYPE, "application/json")], body.to_string()).into_response()
}
