//! Decides whether the model answers with text, with JSON or with tool calls.

use serde_json::{Value, json};

use crate::sim::conversation::{JsonFormat, OutputRules, Tool, ToolChoice};
use crate::sim::fault::FaultScope;
use crate::sim::{InjectedFault, hash, schema};

/// One reply with calls in so many has two of them.
const PARALLEL_ODDS: u64 = 5;

#[derive(Clone, Debug)]
pub(in crate::sim) enum Answer {
    Text,
    Json(String),
    /// At least one.
    Calls(Vec<PlannedCall>),
}

#[derive(Clone, Debug)]
pub(in crate::sim) struct PlannedCall {
    pub(super) name: String,
    pub(super) arguments: String,
}

impl Answer {
    /// Under `auto`, `call_share` of all seeds give a call.
    pub(super) fn new(rules: &OutputRules, call_share: f64, seed: u64) -> Self {
        let draw = |purpose: &str| hash::mix(seed, hash::of_text(purpose));
        let any_call = |purpose| {
            let tool = &rules.tools[(draw(purpose) % rules.tools.len() as u64) as usize];
            PlannedCall::new(tool, draw(purpose))
        };
        let wants_call = ((draw("whether to call") % 1_000_000) as f64) < call_share * 1e6;
        let is_free_to_call = match &rules.tool_choice {
            ToolChoice::Named(name) => {
                let named = rules.tool(name).expect("checked with the request");
                return Self::Calls(vec![PlannedCall::new(named, seed)]);
            }
            ToolChoice::None => false,
            ToolChoice::Auto => wants_call && !rules.tools.is_empty(),
            ToolChoice::Required => true,
        };
        if is_free_to_call {
            let mut calls = vec![any_call("first call")];
            if rules.allows_parallel_calls && draw("whether to call twice").is_multiple_of(PARALLEL_ODDS) {
                calls.push(any_call("second call"));
            }
            return Self::Calls(calls);
        }
        let value = match &rules.json_format {
            None => return Self::Text,
            Some(JsonFormat::Schema(schema)) => schema::instance(schema, seed),
            Some(JsonFormat::AnyObject) => schema::instance(&json!({"required": ["answer"]}), seed),
        };
        Self::Json(json_text(&value))
    }

    pub(super) fn fault_scope(&self) -> FaultScope {
        match self {
            Self::Text => FaultScope::AnyReply,
            Self::Json(_) => FaultScope::Json,
            Self::Calls(_) => FaultScope::ToolCalls,
        }
    }

    /// `None` if the fault cannot spoil this answer. Of several calls, the last is spoiled.
    pub(super) fn spoiled(&self, fault: InjectedFault, rules: &OutputRules) -> Option<Self> {
        match (self, fault, &rules.json_format) {
            (Self::Json(json), InjectedFault::BadJson, _) => Some(Self::Json(unparsable(json))),
            (Self::Json(json), InjectedFault::SchemaMismatch, Some(JsonFormat::Schema(schema))) => {
                mismatched(json, schema).map(Self::Json)
            }
            (Self::Calls(_), InjectedFault::MissingToolCall, _) => {
                (rules.tool_choice != ToolChoice::Auto).then_some(Self::Text)
            }
            (Self::Calls(calls), _, _) => {
                let (last, earlier) = calls.split_last()?;
                Some(Self::Calls([earlier, &[last.clone().spoiled(fault, rules)?]].concat()))
            }
            (Self::Text | Self::Json(_), _, _) => None,
        }
    }

    pub(super) fn tool_names(&self) -> Vec<String> {
        match self {
            Self::Calls(calls) => calls.iter().map(|call| call.name.clone()).collect(),
            Self::Text | Self::Json(_) => Vec::new(),
        }
    }
}

impl PlannedCall {
    fn new(tool: &Tool, seed: u64) -> Self {
        Self { name: tool.name.clone(), arguments: json_text(&schema::instance(&tool.parameters, seed)) }
    }

    fn spoiled(mut self, fault: InjectedFault, rules: &OutputRules) -> Option<Self> {
        match fault {
            InjectedFault::BadToolJson => self.arguments = unparsable(&self.arguments),
            InjectedFault::BadToolArguments => {
                self.arguments = mismatched(&self.arguments, &rules.tool(&self.name)?.parameters)?;
            }
            InjectedFault::UnknownTool => {
                while rules.tool(&self.name).is_some() {
                    self.name.push_str("_v2");
                }
            }
            _ => return None,
        }
        Some(self)
    }
}

/// The last character becomes a comma, with which no JSON ends.
fn unparsable(json: &str) -> String {
    format!("{},", &json[..json.len() - 1])
}

fn mismatched(json: &str, schema: &Value) -> Option<String> {
    schema::violation(schema, &serde_json::from_str(json).ok()?).map(|value| json_text(&value))
}

/// In printable ASCII, because the simulator knows gpt-oss's ids for no other characters.
fn json_text(value: &Value) -> String {
    let mut text = String::new();
    for unit in value.to_string().encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ b' '..=b'~') => text.push(byte.into()),
            _ => text.push_str(&format!("\\u{unit:04x}")),
        }
    }
    text
}
