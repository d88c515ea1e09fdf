//! Shows before any load that a request will be accepted, and gives up the defaults that are not.

use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::advice::or_longer_context;
use super::discover::quoted_list;
use super::probe::{PROMPT, first_vector, refusal};
use super::{Server, shape};
use crate::base::error::{Error, Result};
use crate::base::notes::Notes;
use crate::client::{Exchange, ExchangeOutcome, FailureKind};
use crate::engine::Engine;
use crate::model::plan::{Plan, Workload};
use crate::model::record::ServerInfo;
use crate::protocol::{Content, RequestShape};

const REPLY_TOKENS: u32 = 8;
const STARTING_PAUSE_US: u64 = 1_000_000;

impl Server {
    /// `ready_by_us` is when `--wait-ready` runs out.
    pub(super) fn preflight(
        &mut self,
        plan: &mut Plan,
        ready_by_us: u64,
        notes: &mut dyn Notes,
    ) -> Result<()> {
        notes.note(&format!("Checking {} on {}.", self.info.model, self.access().target));
        let mut exchange = self.first_accepted(ready_by_us, notes)?;
        self.info.dimensions = first_vector(&mut exchange).map(|vector| vector.dimensions() as u32);
        self.info.preflight_input_tokens =
            exchange.reply.reported_usage().input_tokens.filter(|&count| count > 0);
        if self.lists_only_other_models() {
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
        fit_context(plan, self.engine, &self.info, notes)
    }

    /// Its reply may be broken: the URL, the key and the model are right, and the rest is for the run to show.
    fn first_accepted(&mut self, ready_by_us: u64, notes: &mut dyn Notes) -> Result<Exchange> {
        loop {
            let exchange = self.short_probe(&self.shape, notes)?;
            let Some(error) = refusal(&exchange) else { return Ok(exchange) };
            if let Some(change) =
                shape::adapt(&mut self.shape, &error.message, self.engine, &self.options.request)
            {
                notes.note(&change);
                continue;
            }
            // A gateway lists its models while the engine behind it is still loading.
            let may_be_starting = matches!(exchange.status, Some(502..=504));
            let left_us = ready_by_us.saturating_sub(self.control.connector.clock.now_us());
            if may_be_starting && left_us > 0 {
                let pause_us = exchange.retry_after_us.unwrap_or(0).max(STARTING_PAUSE_US);
                self.pause(pause_us.min(left_us), &CancellationToken::new());
                continue;
            }
            if error.kind == FailureKind::Http4xx
                && let Some(accepted) = self.try_without_reporting_fields(notes)?
            {
                return Ok(accepted);
            }
            return Err(self.preflight_error(error, exchange.status));
        }
    }

    /// For a gateway that refuses unknown fields without naming them. The shape changes only if that helps.
    fn try_without_reporting_fields(&mut self, notes: &mut dyn Notes) -> Result<Option<Exchange>> {
        let mut plainer = self.shape.clone();
        let changes = shape::drop_reporting_fields(&mut plainer, self.engine, &self.options.request);
        if changes.is_empty() {
            return Ok(None);
        }
        let exchange = self.short_probe(&plainer, notes)?;
        if exchange.outcome != ExchangeOutcome::Ok {
            return Ok(None);
        }
        self.shape = plainer;
        for change in changes {
            notes.note(&change);
        }
        Ok(Some(exchange))
    }

    fn short_probe(&self, shape: &RequestShape, notes: &mut dyn Notes) -> Result<Exchange> {
        self.probe(shape, &Content::Text(PROMPT.to_owned()), REPLY_TOKENS, notes)
    }

    /// The ids that the engine's tokenize route gives each text; `None` if it has no working one.
    pub fn tokenize(&self, texts: &[String], special: bool) -> Option<Vec<Vec<u32>>> {
        let tokenize = self.engine.tokenize?;
        let url = self.access().target.root(tokenize.route);
        let bodies = texts.iter().map(|text| (tokenize.body)(&self.info.model, text, special));
        let pages = self.control.post_all(&url, bodies).ok()?;
        pages.iter().map(|page| ids_in(&page.json()).filter(|ids| !ids.is_empty())).collect()
    }

    pub(super) fn lists_only_other_models(&self) -> bool {
        let is_ours = |name: &String| {
            name == &self.info.model || name.strip_suffix(":latest") == Some(&self.info.model)
        };
        !self.listed.is_empty() && !self.listed.iter().any(is_ours)
    }
}

/// TEI has a list for each text, with an object for each token.
fn ids_in(answer: &Value) -> Option<Vec<u32>> {
    let tokens =
        [&answer["tokens"], &answer["token_ids"], &answer[0]].into_iter().find_map(Value::as_array)?;
    let id = |token: &Value| token.get("id").unwrap_or(token).as_u64()?.try_into().ok();
    tokens.iter().map(id).collect()
}

pub(super) fn fit_context(
    plan: &mut Plan,
    engine: &Engine,
    server: &ServerInfo,
    notes: &mut dyn Notes,
) -> Result<()> {
    // `--max-context` may be longer than a context that is yet to be learnt.
    let may_learn_context = server.context_length.is_none()
        && server.preflight_input_tokens.is_none()
        && engine.truncates_prompts;
    if !may_learn_context && let Some(scale) = plan.scale_to_context(server.context_length) {
        let context = plan.session_context(server.context_length).unwrap_or_default();
        notes.note(&format!(
            "The prompts are scaled to {:.1}% of their lengths, for a context of {context} tokens.",
            100.0 * scale
        ));
    }
    if may_learn_context { Ok(()) } else { check_context(plan, engine, server) }
}

/// Servers cut a reply short at the context's end and call it `length`, which would pass for a faster run.
pub(super) fn check_context(plan: &Plan, engine: &Engine, server: &ServerInfo) -> Result<()> {
    let Some(context) = plan.session_context(server.context_length) else { return Ok(()) };
    let image_tokens = u64::from(server.generated_image_tokens(plan));
    for workload in plan.points.iter().map(|point| point.workload) {
        let longest = |tokens: u32| {
            (f64::from(tokens) * (1.0 + plan.workload_options.length_jitter.unwrap_or(0.0))) as u64
        };
        let needed = workload.input_tokens.map_or(1, longest)
            + workload.max_tokens.map_or(0, longest)
            + u64::from(workload.depth.unwrap_or(0))
            + image_tokens;
        let is_left_to_rows = workload.max_tokens.is_none() && !workload.is_pooling();
        if needed <= context || is_left_to_rows {
            continue;
        }
        let asked = asked_lengths(plan, workload, image_tokens, needed);
        if Some(context) != server.context_length {
            return Err(Error::Input(format!(
                "{asked}, but --max-context is {context}. Ask for less, or raise that"
            )));
        }
        return Err(Error::Input(format!(
            "{asked}, but the server's context length is {context}. Ask for less{}",
            or_longer_context(engine)
        )));
    }
    Ok(())
}

fn asked_lengths(plan: &Plan, workload: Workload, image_tokens: u64, needed: u64) -> String {
    let jitter = if plan.workload_options.length_jitter.is_some() { " with their jitter" } else { "" };
    let images = if image_tokens > 0 { format!("images of {image_tokens} tokens, ") } else { String::new() };
    let depth = workload.depth.map(|depth| format!("--depth {depth}, ")).unwrap_or_default();
    match (workload.input_tokens, workload.max_tokens) {
        (Some(input), Some(output)) => {
            format!(
                "{images}{depth}--input-tokens {input} and --max-tokens {output} need {needed} tokens{jitter}"
            )
        }
        (None, Some(output)) => {
            format!(
                "{images}--max-tokens is {output}, by default or as given, which leaves no room for a prompt"
            )
        }
        (_, None) => format!("--input-tokens asks for inputs of {needed} tokens{jitter}"),
    }
}
