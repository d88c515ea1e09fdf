//! What a request says of reasoning.

use serde::{Deserialize, Serialize};

use super::GenerationEndpoint::{self, Chat, Completions, Messages, Responses};
use crate::sim::json::JsonFields;

/// It changes no reply. The truth records it, to show that a client put it where the protocol has it.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub(in crate::sim) enum ReasoningEffort {
    None,
    Minimal,
    Low,
    Medium,
    High,
    Xhigh,
    Max,
}

impl ReasoningEffort {
    pub(super) fn parse(endpoint: GenerationEndpoint, fields: &JsonFields) -> Option<Self> {
        let effort = match endpoint {
            Chat => fields.value("reasoning_effort"),
            Completions => return None,
            Responses => &fields.value("reasoning")["effort"],
            Messages => &fields.value("output_config")["effort"],
        };
        Self::deserialize(effort).ok()
    }
}
