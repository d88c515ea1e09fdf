//! Checks a reply's tool calls and its JSON against what its request demanded. This is not on the receive path.

mod schemas;
#[cfg(test)]
mod tests;

use serde_json::Value;

use self::schemas::Schemas;
pub(crate) use self::schemas::compile;
use super::suspects::SuspectKind;
use crate::base::json;
use crate::base::text::shortened;
use crate::model::record::StructureVerdict;
use crate::protocol::{JsonFormat, Requirements, ToolCall, ToolChoice};

/// Parsed JSON takes up to 200 bytes a value.
const MAX_JSON_VALUES: usize = 500_000;
const MAX_NAME_BYTES: usize = 100;
const NO_OBJECT: &str = "JSON that is no object";
/// What models write before a call. In an answer they show that the server's parser did not take it.
const CALL_MARKERS: &[&str] = &[
    "tool_call>",
    "tool_calls>",
    "[TOOL_CALLS]",
    "<TOOLCALL>",
    "<|python_tag|>",
    "<function=",
    "to=functions.",
    "<|tool_call",
    "tool▁call",
    "<invoke name=",
    "functools[",
];

/// A reply, once its reasoning has been taken out.
#[derive(Clone, Copy)]
pub(crate) struct StructuredReply<'a> {
    pub content: &'a str,
    pub calls: &'a [ToolCall],
    /// Whether its finish reason is that it called a tool.
    pub claims_call: bool,
    /// Whether a limit ended it, as the server says.
    pub is_cut: bool,
    /// Whether it is as long as its limit, so that it may have been cut whatever the server says.
    pub may_be_cut: bool,
    /// Whether it had to write on past its end.
    pub is_forced_on: bool,
}

#[derive(Debug, PartialEq)]
pub(crate) struct CheckedReply {
    pub verdict: StructureVerdict,
    /// Of an invalid reply, all that is wrong. Of one that was cut, what was wrong before that.
    pub faults: Vec<Fault>,
    pub why_unchecked: Option<String>,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Fault {
    pub kind: SuspectKind,
    /// It may quote the model.
    pub detail: String,
    /// Whether more tokens could have mended it.
    is_unfinished: bool,
}

impl Fault {
    fn new(kind: SuspectKind, detail: impl Into<String>) -> Self {
        Self { kind, detail: detail.into(), is_unfinished: false }
    }

    fn unfinished(kind: SuspectKind, detail: impl Into<String>) -> Self {
        Self { is_unfinished: true, ..Self::new(kind, detail) }
    }
}

#[derive(Default)]
pub(crate) struct StructureChecker {
    schemas: Schemas,
}

/// The check of one reply, as it goes.
struct Check<'a> {
    schemas: &'a mut Schemas,
    faults: Vec<Fault>,
    why_unchecked: Option<String>,
}

impl StructureChecker {
    /// `None` if the request demanded nothing.
    pub fn check(&mut self, demanded: &Requirements, reply: StructuredReply<'_>) -> Option<CheckedReply> {
        if demanded.is_empty() {
            return None;
        }
        let mut check = Check { schemas: &mut self.schemas, faults: Vec::new(), why_unchecked: None };
        let has_calls = !demanded.tools.is_empty() && !reply.calls.is_empty();
        let mut has_structure = has_calls;
        if has_calls {
            check.calls(demanded, reply.calls);
        } else if let Some(fault) = missing_call(demanded, reply) {
            check.faults.push(fault);
        } else if let Some(format) = &demanded.format {
            check.answer(format, reply.content);
            has_structure = true;
        }
        let Check { mut faults, why_unchecked, .. } = check;
        // JSON that is whole and valid shows that the limit did not cut it.
        let is_whole = has_structure && faults.is_empty();
        let verdict = if reply.is_cut || (reply.may_be_cut && !is_whole) {
            faults.retain(|fault| !fault.is_unfinished && !reply.is_forced_on);
            StructureVerdict::CutShort
        } else if !faults.is_empty() {
            StructureVerdict::Invalid
        } else if why_unchecked.is_some() {
            StructureVerdict::Unchecked
        } else if has_structure {
            StructureVerdict::Valid
        } else {
            StructureVerdict::NoCall
        };
        Some(CheckedReply { verdict, faults, why_unchecked })
    }
}

/// For a reply without calls.
fn missing_call(demanded: &Requirements, reply: StructuredReply<'_>) -> Option<Fault> {
    if demanded.tools.is_empty() || demanded.choice == ToolChoice::None {
        return None;
    }
    let detail = if holds_a_call(demanded, reply.content) {
        "a call was left in the answer's text"
    } else if reply.claims_call {
        "the finish reason tells of a call, and none came"
    } else if demanded.forces_a_call() {
        "a call was required, and none came"
    } else if reply.content.trim().is_empty() {
        "neither a call nor an answer came"
    } else {
        return None;
    };
    Some(Fault::unfinished(SuspectKind::MissingToolCall, detail))
}

/// Behind a marker, or as the whole answer: in JSON as Llama writes calls, or in Python's syntax.
fn holds_a_call(demanded: &Requirements, content: &str) -> bool {
    let content = content.trim_start();
    let has_marker = CALL_MARKERS.iter().any(|marker| content.contains(marker));
    let has_arguments = content.contains("\"arguments\"") || content.contains("\"parameters\"");
    let is_json_call = demanded.format.is_none() && content.starts_with(['{', '[']) && has_arguments;
    demanded.tools.iter().map(|tool| &tool.name).any(|name| {
        (has_marker && content.contains(name))
            || (is_json_call && content.contains(&format!("\"{name}\"")))
            || content.starts_with(&format!("[{name}("))
    })
}

impl Check<'_> {
    fn calls(&mut self, demanded: &Requirements, calls: &[ToolCall]) {
        for (index, call) in calls.iter().enumerate() {
            let faults_before = self.faults.len();
            self.call(demanded, call);
            // Only the last call can have been cut.
            for fault in &mut self.faults[faults_before..] {
                fault.is_unfinished &= index + 1 == calls.len();
            }
        }
        let is_known = |call: &ToolCall| demanded.tool_named(&call.name).is_some();
        match &demanded.choice {
            ToolChoice::None => {
                self.faults
                    .push(Fault::new(SuspectKind::ExtraToolCall, "a tool was called under tool_choice none"));
            }
            ToolChoice::Named(name) => {
                if let Some(other) = calls.iter().find(|call| is_known(call) && call.name != *name) {
                    let has_named = calls.iter().any(|call| call.name == *name);
                    let kind =
                        if has_named { SuspectKind::ExtraToolCall } else { SuspectKind::MissingToolCall };
                    self.faults
                        .push(Fault::new(kind, format!("{} was called where {name} was named", other.name)));
                }
            }
            ToolChoice::Auto | ToolChoice::Required => {}
        }
        if demanded.forbids_parallel_calls && calls.len() > 1 {
            let detail = format!("{} calls came where parallel calls were forbidden", calls.len());
            self.faults.push(Fault::new(SuspectKind::ExtraToolCall, detail));
        }
    }

    fn call(&mut self, demanded: &Requirements, call: &ToolCall) {
        let ToolCall { name, arguments, .. } = call;
        let Some(tool) = demanded.tool_named(name) else {
            let detail = format!("no tool is named \"{}\"", shortened(name, MAX_NAME_BYTES));
            let may_be_start =
                arguments.is_empty() && demanded.tools.iter().any(|tool| tool.name.starts_with(name));
            self.faults
                .push(Fault { is_unfinished: may_be_start, ..Fault::new(SuspectKind::UnknownTool, detail) });
            return;
        };
        if tool.takes_free_text {
            return;
        }
        let subject = format!("the arguments of {name}");
        // Servers send nothing at all for a tool that is called without arguments.
        if arguments.trim().is_empty() {
            if self.mismatch(tool.schema.as_ref(), &Value::Object(Default::default())).is_some() {
                self.faults.push(Fault::unfinished(SuspectKind::BadToolJson, format!("{subject} are empty")));
            }
            return;
        }
        let Some(value) = self.parsed(arguments, SuspectKind::BadToolJson, &subject) else { return };
        let mismatch = if value.is_object() {
            self.mismatch(tool.schema.as_ref(), &value)
        } else {
            Some(NO_OBJECT.to_owned())
        };
        if let Some(why) = mismatch {
            // Some servers close the JSON of a call that a limit cut.
            self.faults.push(Fault::unfinished(SuspectKind::BadToolArguments, format!("{subject}: {why}")));
        }
    }

    fn answer(&mut self, format: &JsonFormat, content: &str) {
        if content.trim_start().starts_with("```") {
            self.faults.push(Fault::new(SuspectKind::BadJson, "the answer is inside a Markdown code fence"));
            return;
        }
        let Some(value) = self.parsed(content, SuspectKind::BadJson, "the answer") else { return };
        let mismatch = match format {
            JsonFormat::AnyObject => (!value.is_object()).then(|| NO_OBJECT.to_owned()),
            JsonFormat::Schema(schema) => self.mismatch(Some(schema), &value),
        };
        if let Some(why) = mismatch {
            // A number may yet have had more digits.
            let fault = Fault::new(SuspectKind::SchemaMismatch, format!("the answer: {why}"));
            self.faults.push(Fault { is_unfinished: value.is_number(), ..fault });
        }
    }

    fn parsed(&mut self, text: &str, kind: SuspectKind, subject: &str) -> Option<Value> {
        if json::weight(text.as_bytes()) > MAX_JSON_VALUES {
            self.why_unchecked = Some(format!("it has over {MAX_JSON_VALUES} values"));
            return None;
        }
        match serde_json::from_str(text) {
            Ok(value) => Some(value),
            Err(error) => {
                let fault = Fault::new(kind, format!("{subject}: not JSON ({error})"));
                self.faults.push(Fault { is_unfinished: error.is_eof(), ..fault });
                None
            }
        }
    }

    fn mismatch(&mut self, schema: Option<&Value>, value: &Value) -> Option<String> {
        let validator = match self.schemas.compiled(schema?) {
            Ok(validator) => validator,
            Err(why) => {
                self.why_unchecked = Some(format!("its schema cannot be used: {why}"));
                return None;
            }
        };
        validator.validate(value).err().map(|error| schemas::describe(&error))
    }
}
