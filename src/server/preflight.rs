//! The few small generations that show a request will be accepted, and how the server counts it.

use std::time::Duration;

use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::discover::{quoted_list, refused_key};
use super::{RequestOptions, Server, shape};
use crate::base::error::{Error, Result};
use crate::base::notes::Notes;
use crate::base::urls;
use crate::client::failure::RequestError;
use crate::client::{Exchange, ExchangeOutcome, FailureKind};
use crate::model::plan::Plan;
use crate::model::record::ServerInfo;
use crate::protocol::{Content, RequestShape};

const PROMPT: &str = "Count from one to ten.";
const REPLY_TOKENS: u32 = 8;
/// A server that fails some requests is still worth measuring, so one failure does not end the run.
const TRIES: u32 = 4;
/// Long enough for Ollama, which loads the model inside the first request. A long prompt gets the request timeout.
const PREFLIGHT_SECONDS: f64 = 600.0;
const LONG_PROMPT_BYTES: usize = 16 << 10;
const HEALTH_CHECK_SECONDS: f64 = 15.0;

impl Server {
    pub(super) fn preflight(
        &mut self,
        plan: &Plan,
        options: &RequestOptions,
        notes: &mut dyn Notes,
    ) -> Result<()> {
        notes.note(&format!("Checking {} on {}.", self.info.model, self.access().target));
        let exchange = loop {
            let exchange =
                self.generate(&self.shape, &Content::Text(PROMPT.to_owned()), REPLY_TOKENS, notes)?;
            let ExchangeOutcome::Failed(error) = &exchange.outcome else { break exchange };
            match shape::adapt(&mut self.shape, &error.message, self.engine, options) {
                Some(change) => notes.note(&change),
                // The URL, the key and the model are right; how often replies break is for the run to show.
                None if is_reply_error(error, &exchange) => break exchange,
                None => return Err(self.preflight_error(error, exchange.status)),
            }
        };
        self.info.preflight_input_tokens =
            exchange.reply.reported_usage().input_tokens.filter(|&count| count > 0);
        if !self.listed.is_empty() && !self.lists_the_model() {
            notes.note(&format!(
                "The server answers for `{}`, but it lists {}.",
                self.info.model,
                quoted_list(&self.listed)
            ));
        }
        // Ollama knows its context length only once a request has loaded the model.
        if self.info.context_length.is_none() {
            (self.engine.describe)(&|route| self.control.optional_json(route), &mut self.info);
        }
        check_context(plan, &self.info)
    }

    /// The prompt's length as the server's `usage` gives it, if it does.
    pub fn input_tokens(&self, content: &Content, notes: &mut dyn Notes) -> Result<Option<u64>> {
        let exchange = self.generate(&self.shape, content, 1, notes)?;
        match &exchange.outcome {
            ExchangeOutcome::Failed(error) if !is_reply_error(error, &exchange) => {
                Err(self.preflight_error(error, exchange.status))
            }
            _ => Ok(exchange.reply.reported_usage().input_tokens),
        }
    }

    /// Why the server no longer generates, if so. Its front end may well outlive its engine, so a GET cannot tell.
    pub fn outage(&self, cancel: &CancellationToken) -> Option<String> {
        let url = self.access().generation_url();
        let body =
            self.access().protocol.body(&self.shape, &Content::Text(PROMPT.to_owned()), 1, "pre-flight");
        let mut why = None;
        for attempt in 0..TRIES {
            std::thread::sleep(Duration::from_millis(250) * attempt);
            let exchange =
                self.control.generate(url.clone(), body.clone(), Some(HEALTH_CHECK_SECONDS), cancel);
            match &exchange.outcome {
                ExchangeOutcome::Failed(error)
                    if error.kind != FailureKind::RateLimited && !is_reply_error(error, &exchange) =>
                {
                    why = Some(error.redacted_message(&self.access().secrets));
                }
                _ => return None,
            }
        }
        why
    }

    /// The ids that the engine's tokenize route gives each text; `None` if it has no working one.
    pub fn tokenize(&self, texts: &[String], special: bool) -> Option<Vec<Vec<u32>>> {
        let tokenize = self.engine.tokenize?;
        let url = self.access().target.root(tokenize.route);
        let bodies = texts.iter().map(|text| (tokenize.body)(&self.info.model, text, special));
        let pages = self.control.post_all(&url, bodies).ok()?;
        let ids = |mut answer: Value| {
            let key = if answer["tokens"].is_null() { "token_ids" } else { "tokens" };
            serde_json::from_value::<Vec<u32>>(answer.get_mut(key)?.take()).ok().filter(|ids| !ids.is_empty())
        };
        pages.iter().map(|page| ids(page.json())).collect()
    }

    pub(super) fn generate(
        &self,
        shape: &RequestShape,
        content: &Content,
        max_tokens: u32,
        notes: &mut dyn Notes,
    ) -> Result<Exchange> {
        let access = self.access();
        let url = access.generation_url();
        let body = access.protocol.body(shape, content, max_tokens, "pre-flight");
        let max_wait_s = (body.len() <= LONG_PROMPT_BYTES).then_some(PREFLIGHT_SECONDS);
        let mut tries_left = TRIES;
        loop {
            let exchange =
                self.control.generate(url.clone(), body.clone(), max_wait_s, &CancellationToken::new());
            self.control.check_time()?;
            let error = match &exchange.outcome {
                ExchangeOutcome::Unsent(why) => {
                    return Err(Error::System(format!("cannot open a connection: {why}")));
                }
                ExchangeOutcome::Failed(error) => error,
                ExchangeOutcome::Ok | ExchangeOutcome::CutOff => return Ok(exchange),
            };
            // A timeout takes long, so it uses up two tries.
            tries_left = tries_left.saturating_sub(if error.kind == FailureKind::Timeout { 2 } else { 1 });
            if tries_left == 0 {
                return Ok(exchange);
            }
            if error.kind == FailureKind::Timeout {
                notes.note(&format!("A pre-flight request failed ({}); trying again.", error.message));
            }
            let pause_ms = if error.kind == FailureKind::RateLimited { 1000 } else { 20 };
            std::thread::sleep(Duration::from_millis(pause_ms));
        }
    }

    fn lists_the_model(&self) -> bool {
        self.listed
            .iter()
            .any(|name| name == &self.info.model || name.strip_suffix(":latest") == Some(&self.info.model))
    }

    fn preflight_error(&self, error: &RequestError, status: Option<u16>) -> Error {
        let access = self.access();
        let url = urls::redacted(&access.generation_url());
        let fix = match status {
            Some(401 | 403) => return refused_key(access, error),
            _ if error.kind == FailureKind::ContextOverflow => {
                "Lower --input-tokens or --max-tokens, or start the server with a longer context".to_owned()
            }
            Some(400..=499) if !self.listed.is_empty() && !self.lists_the_model() => {
                format!("The server lists {}: use that as --model", quoted_list(&self.listed))
            }
            Some(300..=399 | 404 | 405) => "Check --base-url, --endpoint and --model".to_owned(),
            _ if error.message.contains("chat template") => {
                "For a base model, use --endpoint completions".to_owned()
            }
            Some(400..=499) => {
                "See the request with --dry-run; --engine generic sends the plainest one".to_owned()
            }
            Some(502..=504) => "Pass --wait-ready 10m if it is still starting, or see its log".to_owned(),
            Some(200) if error.kind == FailureKind::Malformed => {
                "Check that --base-url is an OpenAI API".to_owned()
            }
            _ => "See the server's log".to_owned(),
        };
        let why = error.redacted_message(&access.secrets);
        Error::Server(format!("the pre-flight request to {url} failed: {}. {fix}", why.trim_end_matches('.')))
    }
}

/// Whether the request was taken, and only the reply went wrong.
fn is_reply_error(error: &RequestError, exchange: &Exchange) -> bool {
    let streamed = exchange.reply.first_event_us.is_some();
    match error.kind {
        FailureKind::Harmony(_) | FailureKind::Aborted | FailureKind::Stalled => true,
        FailureKind::Truncated | FailureKind::Reset => streamed,
        _ => !exchange.reply.chunks.is_empty(),
    }
}

/// Servers cut a reply short at the context's end and call it `length`, which would pass for a faster run.
pub(super) fn check_context(plan: &Plan, server: &ServerInfo) -> Result<()> {
    let Some(context) = server.context_length else { return Ok(()) };
    for workload in plan.points.iter().map(|point| point.workload) {
        let Some(output) = workload.max_tokens else { continue };
        let longest = |tokens: u32| {
            (f64::from(tokens) * (1.0 + plan.workload_options.length_jitter.unwrap_or(0.0))) as u64
        };
        let needed = workload.input_tokens.map_or(1, longest)
            + longest(output)
            + u64::from(workload.depth.unwrap_or(0));
        if needed > context {
            let asked = match workload.input_tokens {
                Some(input) => {
                    let depth = workload.depth.map(|depth| format!("--depth {depth}, ")).unwrap_or_default();
                    let jitter =
                        if plan.workload_options.length_jitter.is_some() { " with their jitter" } else { "" };
                    format!(
                        "{depth}--input-tokens {input} and --max-tokens {output} need {needed} tokens{jitter}"
                    )
                }
                None => format!(
                    "--max-tokens is {output}, by default or as given, which leaves no room for a prompt"
                ),
            };
            return Err(Error::Input(format!(
                "{asked}, but the server's context length is {context}. \
                 Ask for less, or start the server with a longer context"
            )));
        }
    }
    Ok(())
}
