//! Tries whether the server enforces a schema and a choice of tool, since some take the field and ignore it.

use serde_json::{Value, json};

use super::Server;
use crate::base::error::Result;
use crate::base::notes::Notes;
use crate::client::{Asked, ExchangeOutcome, Reply};
use crate::model::record::{Enforced, Enforcement};
use crate::protocol::{Content, JsonFormat, OwnField, OwnFields, Requirements, ToolChoice, merge_fields};

/// Left to itself, a model answers this in a few words, with no call and no JSON.
const PROMPT: &str = "Say hello.";
/// No model writes it unless the schema makes it.
const TRIAL_KEY: &str = "zq_trial";
const TRIAL_TOOL: &str = "record_note";
/// Room for a reasoning model to get to its answer.
const REPLY_TOKENS: u64 = 256;
/// A server that corrupts some replies is not one that ignores the field.
const TRIES: usize = 2;

impl Server {
    /// Tries only what some of these requests demand.
    pub fn enforcement(
        &self,
        demands: impl Iterator<Item = Requirements>,
        notes: &mut dyn Notes,
    ) -> Result<Enforcement> {
        let mut found = Enforcement::default();
        // Without a chat template, the trial's prompt would mean nothing.
        if !self.access().protocol.capabilities().takes_messages {
            return Ok(found);
        }
        for demanded in demands {
            if found.schema.is_none() && matches!(demanded.format, Some(JsonFormat::Schema(_))) {
                found.schema = Some(self.trial(&schema_fields(), notes, enforces_schema)?);
            }
            let (result, choice, wanted) = match demanded.choice {
                ToolChoice::Required => (&mut found.required_call, json!("required"), None),
                ToolChoice::Named(_) => {
                    let choice = json!({"type": "function", "function": {"name": TRIAL_TOOL}});
                    (&mut found.named_call, choice, Some(TRIAL_TOOL))
                }
                ToolChoice::Auto | ToolChoice::None => continue,
            };
            if result.is_none() {
                *result = Some(self.trial(&tool_fields(&choice), notes, |reply, is_cut| {
                    enforces_call(reply, is_cut, wanted)
                })?);
            }
        }
        Ok(found)
    }

    /// `judge` gets the reply, and whether the limit may have cut it.
    fn trial(
        &self,
        fields: &OwnFields,
        notes: &mut dyn Notes,
        judge: impl Fn(&Reply, bool) -> Enforced,
    ) -> Result<Enforced> {
        let mut shape = self.shape.unconstrained();
        merge_fields(&mut shape.fields, &self.access().protocol.translated(fields));
        let max_tokens = REPLY_TOKENS.min(self.info.context_length.unwrap_or(u64::MAX) / 2).max(1) as u32;
        for _ in 0..TRIES {
            let mut exchange = self.generate(&shape, &Content::Text(PROMPT.to_owned()), max_tokens, notes)?;
            if exchange.outcome != ExchangeOutcome::Ok {
                return Ok(Enforced::Unknown);
            }
            exchange.reply.separate_reasoning(Asked { prompt: PROMPT, max_tokens, ignores_eos: false });
            let result = judge(&exchange.reply, exchange.reply.may_be_cut(max_tokens));
            if result != Enforced::No {
                return Ok(result);
            }
        }
        Ok(Enforced::No)
    }
}

fn trial_schema() -> Value {
    json!({
        "type": "object",
        "properties": {TRIAL_KEY: {"type": "boolean"}},
        "required": [TRIAL_KEY],
        "additionalProperties": false,
    })
}

fn schema_fields() -> OwnFields {
    let format = json!({"name": "trial", "strict": true, "schema": trial_schema()});
    let mut fields = OwnFields::default();
    fields.add(OwnField::ResponseFormat, &json!({"type": "json_schema", "json_schema": format}));
    fields
}

fn tool_fields(choice: &Value) -> OwnFields {
    let tool =
        |name: &str| json!({"type": "function", "function": {"name": name, "parameters": trial_schema()}});
    let mut fields = OwnFields::default();
    fields.add(OwnField::Tools, &json!([tool("read_note"), tool(TRIAL_TOOL)]));
    fields.add(OwnField::ToolChoice, choice);
    fields
}

fn enforces_schema(reply: &Reply, _is_cut: bool) -> Enforced {
    let content = reply.content();
    if content.contains(TRIAL_KEY) {
        Enforced::Yes
    } else if content.trim().len() <= TRIAL_KEY.len() && !content.contains(char::is_alphabetic) {
        Enforced::Unknown
    } else {
        Enforced::No
    }
}

/// `wanted` is absent if any tool will do.
fn enforces_call(reply: &Reply, is_cut: bool, wanted: Option<&str>) -> Enforced {
    match reply.tool_calls.to_vec().first() {
        Some(call) if wanted.is_none_or(|name| call.name.starts_with(name)) => Enforced::Yes,
        Some(_) => Enforced::No,
        None if reply.content().trim().is_empty() => Enforced::Unknown,
        None if is_cut => Enforced::TextFirst,
        None => Enforced::No,
    }
}
