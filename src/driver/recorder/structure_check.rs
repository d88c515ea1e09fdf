//! Has a reply's tool calls and JSON checked, and words the result for its record.

use std::borrow::Cow;

use serde_json::{Map, Value};

use crate::analysis::structure::{StructureChecker, StructuredReply};
use crate::analysis::suspects::SuspectKind;
use crate::base::text::shortened;
use crate::client::{Reply, Secrets};
use crate::model::plan::SaveText;
use crate::model::record::{StructureCheck, StructureVerdict};
use crate::protocol::{FinishReason, OwnFields, Protocol, RequestShape, Requirements};

const MAX_PROBLEM_BYTES: usize = 300;

pub(super) struct StructureRecorder {
    protocol: Protocol,
    fields: Map<String, Value>,
    /// Of a request whose prompt has no fields of its own.
    common: Requirements,
    is_forced_on: bool,
    save_text: SaveText,
    secrets: Secrets,
    checker: StructureChecker,
}

impl StructureRecorder {
    pub fn new(protocol: Protocol, shape: &RequestShape, save_text: SaveText, secrets: Secrets) -> Self {
        Self {
            protocol,
            fields: shape.fields.clone(),
            common: Requirements::of(&shape.fields),
            is_forced_on: shape.forces_length(),
            save_text,
            secrets,
            checker: StructureChecker::default(),
        }
    }

    /// With the kinds of suspect that the reply is. `None` if its request demanded nothing.
    pub fn check(
        &mut self,
        reply: &Reply,
        own_fields: &OwnFields,
        may_be_cut: bool,
    ) -> Option<(StructureCheck, Vec<SuspectKind>)> {
        let demanded = if own_fields.is_empty() {
            Cow::Borrowed(&self.common)
        } else {
            Cow::Owned(self.protocol.requirements(&self.fields, own_fields))
        };
        if demanded.is_empty() {
            return None;
        }
        let reason = reply.finish_reason.as_deref().unwrap_or_default();
        let structured = StructuredReply {
            content: &reply.content(),
            calls: &reply.tool_calls.to_vec(),
            claims_call: matches!(reason, "tool_calls" | "tool_call" | "tool_use" | "function_call"),
            is_cut: FinishReason::of(reason) == FinishReason::Length,
            may_be_cut,
            is_forced_on: self.is_forced_on,
        };
        let checked = self.checker.check(&demanded, structured)?;
        let problem = match (checked.faults.first(), self.save_text) {
            (Some(fault), SaveText::None) => Some(fault.kind.name().to_owned()),
            (Some(fault), SaveText::Samples | SaveText::All) => Some(fault.detail.clone()),
            (None, _) if checked.verdict != StructureVerdict::Unchecked => None,
            (None, SaveText::None) => Some("its schema cannot be used".to_owned()),
            (None, SaveText::Samples | SaveText::All) => checked.why_unchecked,
        };
        let problem = problem.map(|text| shortened(&self.secrets.redact(&text), MAX_PROBLEM_BYTES));
        let kinds = checked.faults.iter().map(|fault| fault.kind).collect();
        Some((StructureCheck { verdict: checked.verdict, problem }, kinds))
    }
}
