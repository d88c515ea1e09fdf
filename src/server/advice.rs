//! Words a refused pre-flight request, with a fix that the run has not already ruled out.

use super::discover::{quoted_list, refused_key};
use super::{Server, shape};
use crate::base::error::Error;
use crate::base::urls;
use crate::client::failure::RequestError;
use crate::client::{Access, FailureKind};
use crate::engine::Engine;
use crate::protocol::{Protocol, Task, without_image_data};

fn failed(which: &str, why: &str, fix: &str) -> Error {
    Error::Server(format!("the pre-flight request {which} failed: {}. {fix}", why.trim_end_matches('.')))
}

impl Server {
    pub(super) fn preflight_error(&self, error: &RequestError, status: Option<u16>) -> Error {
        let access = self.access();
        if matches!(status, Some(401 | 403)) {
            return refused_key(access, error);
        }
        let url = urls::redacted(&access.generation_url());
        let why = error.redacted_message(&access.secrets);
        let fix = self.fix_for_cause(error).unwrap_or_else(|| self.fix_for_status(error, status));
        failed(&format!("to {url}"), &why, &fix)
    }

    /// For a server that has taken the same request without images.
    pub(super) fn image_error(&self, images: &str, error: &RequestError, status: Option<u16>) -> Error {
        let why = without_image_data(&error.redacted_message(&self.access().secrets));
        let fix = match error.kind {
            FailureKind::ContextOverflow => {
                format!("Send fewer or smaller images{}", or_longer_context(self.engine))
            }
            FailureKind::Timeout => {
                "If it is only slow, raise --idle-timeout and --request-timeout".to_owned()
            }
            _ if status == Some(413) => {
                "Send smaller images, or raise the limit on a request's size in the server or its proxy"
                    .to_owned()
            }
            _ => {
                let flags = self.engine.hints.images.map(|flags| format!(" ({flags})")).unwrap_or_default();
                format!("Check that the server and its model take such images, and this many{flags}")
            }
        };
        failed(&format!("with {images}"), &why, &fix)
    }

    /// For a server that has taken a request of one input.
    pub(super) fn batch_error(&self, error: &RequestError, inputs: u32) -> Error {
        let why = error.redacted_message(&self.access().secrets);
        let flag = if self.access().protocol.task() == Task::Rerank { "--documents" } else { "--batch-size" };
        let limit = if self.engine.has_tei_routes { "--max-client-batch-size" } else { "limit" };
        failed(
            &format!("with {inputs} inputs"),
            &why,
            &format!("Lower {flag}, or raise the server's {limit}"),
        )
    }

    /// `None` unless the failure's kind or its words tell the cause.
    fn fix_for_cause(&self, error: &RequestError) -> Option<String> {
        let is_chat = self.access().protocol.capabilities().takes_messages;
        let is_pooling = self.access().protocol.task().is_pooling();
        let says = |words: &str| error.message.contains(words);
        let fix = match error.kind {
            // A probe asks for next to no output, so the prompt alone is too long.
            FailureKind::ContextOverflow if says("batch size") => {
                "Lower --input-tokens, or raise the server's --ubatch-size"
            }
            FailureKind::ContextOverflow => {
                return Some(format!("Lower --input-tokens{}", or_longer_context(self.engine)));
            }
            FailureKind::RateLimited => {
                "It turns requests away before any load: wait until its other clients are done, or check the key's quota"
            }
            FailureKind::Timeout => {
                "If it is only slow, raise --idle-timeout and --request-timeout; else see its log"
            }
            _ if error.is_compressed_reply() => compression_fix(self.access()),
            _ if !is_pooling && (self.engine.has_tei_routes || says("logits computation")) => {
                "It generates nothing: use --endpoint embeddings or rerank"
            }
            _ if is_pooling => return None,
            _ if is_chat && (says("chat template") || says("not a chat model")) => {
                "For a base model, use --endpoint completions"
            }
            _ if !is_chat && says("is a chat model") => "Use --endpoint chat",
            _ => return None,
        };
        Some(fix.to_owned())
    }

    fn fix_for_status(&self, error: &RequestError, status: Option<u16>) -> String {
        let protocol = self.access().protocol;
        let is_chat = protocol.capabilities().takes_messages;
        let is_newer_protocol = is_chat && protocol != Protocol::Chat;
        let fix = match status {
            Some(413) => {
                "Lower --input-tokens, or raise the limit on a request's size in the server or its proxy"
            }
            Some(400..=499) if self.lists_only_other_models() => {
                return format!("The server lists {}: use that as --model", quoted_list(&self.listed));
            }
            Some(404 | 405 | 501) if protocol.task().is_pooling() && !self.listed.is_empty() => {
                let flags = self.engine.hints.pooling.map(|flags| format!(" ({flags})")).unwrap_or_default();
                let name = protocol.capabilities().name;
                return format!("Check --endpoint, and that the server has a model for {name}{flags}");
            }
            Some(404 | 405 | 501) if !is_chat && !self.listed.is_empty() => {
                "It may have no completions endpoint: try --endpoint chat"
            }
            Some(404 | 405 | 501) if is_newer_protocol && !self.listed.is_empty() => {
                return format!("It may have no {} API: try --endpoint chat", protocol.capabilities().title);
            }
            Some(404 | 405) if !self.listed.is_empty() => "It lists the model, so check --endpoint",
            Some(300..=399 | 404 | 405) => "Check --base-url, --endpoint and --model",
            Some(400..=499) if self.shape.fields.contains_key("tools") && error.message.contains("tool") => {
                return match self.engine.hints.tool_calls {
                    Some(flags) => format!("Check the tools, and that the server takes them ({flags})"),
                    None => "Check the tools, and that the server and its model take them".to_owned(),
                };
            }
            Some(400..=499) if !self.options.request.extra_body.is_empty() => {
                "See the request with --dry-run, and check --extra-body"
            }
            Some(400..=499) if shape::has_engine_fields(&self.shape, &self.options.request) => {
                "See the request with --dry-run; --engine generic sends the plainest one"
            }
            Some(400..=499) => "See the request with --dry-run",
            Some(502..=504) if self.options.wait_ready_s.is_some() => {
                "It did not come up within --wait-ready: see its log"
            }
            Some(502..=504) => "Pass --wait-ready 10m if it is still starting, or see its log",
            Some(200) if error.kind == FailureKind::Malformed => "Check that --base-url is an OpenAI API",
            _ => "See the server's log",
        };
        fix.to_owned()
    }
}

/// The end of a sentence that advises shorter requests.
pub(super) fn or_longer_context(engine: &Engine) -> String {
    match engine.hints.context_length {
        Some(setting) => format!(", or start the server with a longer context ({setting})"),
        None => ", or use a server with a longer context".to_owned(),
    }
}

pub(super) fn compression_fix(access: &Access) -> &'static str {
    if access.allows_compression() {
        "Leave out --header Accept-Encoding"
    } else {
        "Accept-Encoding: identity was ignored: turn off compression in the server or its proxy"
    }
}
