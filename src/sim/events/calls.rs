//! Tool calls on their way into events.

use crate::sim::Dialect::{self, Generic, LlamaServer, Ollama, Openai, Sglang, Tei, Trtllm, Vllm};
use crate::sim::parser::{OutputChannel, ParsedToken};
use crate::sim::reply::PlannedFinishReason;
use crate::sim::request::{GenerationEndpoint, GenerationRequest};

/// What one event tells of one call.
pub(in crate::sim) struct CallDelta {
    pub(super) index: usize,
    /// Present in a call's first delta.
    pub(super) head: Option<CallHead>,
    pub(super) arguments: String,
}

#[derive(Clone, PartialEq)]
pub(super) struct CallHead {
    pub(super) id: String,
    pub(super) name: String,
}

/// When an engine first tells of a call.
#[derive(Clone, Copy)]
enum CallTiming {
    AtName,
    AtFirstArgument,
    /// A call that is cut short is never sent.
    WhenWhole,
}

/// Holds back what the engine does not send yet.
pub(in crate::sim) struct CallBuffer {
    timing: CallTiming,
    heads: Vec<CallHead>,
    begun: usize,
    held: Vec<CallDelta>,
}

impl CallBuffer {
    pub(in crate::sim) fn new(
        engine: Dialect,
        request: &GenerationRequest,
        request_number: u64,
        tool_names: &[String],
    ) -> Self {
        let timing = match engine {
            LlamaServer => CallTiming::AtFirstArgument,
            Ollama => CallTiming::WhenWhole,
            Trtllm if request.endpoint == GenerationEndpoint::Responses => CallTiming::WhenWhole,
            Vllm | Trtllm | Sglang | Openai | Generic | Tei => CallTiming::AtName,
        };
        let id_prefix = if engine == Vllm { "chatcmpl-tool-" } else { "call_" };
        let heads = tool_names.iter().enumerate().map(|(index, name)| CallHead {
            id: format!("{id_prefix}{request_number}_{index}"),
            name: name.clone(),
        });
        Self { timing, heads: heads.collect(), begun: 0, held: Vec::new() }
    }

    pub(in crate::sim) fn add(&mut self, parsed: &ParsedToken) {
        match (parsed.channel, self.held.last_mut()) {
            (Some(OutputChannel::CallStart), _) => {
                let head = Some(self.heads[self.begun].clone());
                self.held.push(CallDelta { index: self.begun, head, arguments: String::new() });
                self.begun += 1;
            }
            (Some(OutputChannel::Arguments), Some(call)) => call.arguments.push_str(&parsed.token.text),
            (Some(OutputChannel::Arguments), None) => {
                let arguments = parsed.token.text.to_string();
                self.held.push(CallDelta { index: self.begun - 1, head: None, arguments });
            }
            (Some(OutputChannel::Reasoning | OutputChannel::Answer) | None, _) => {}
        }
    }

    /// What the next event may tell. `reason` comes with a reply's last token.
    pub(in crate::sim) fn release(&mut self, reason: Option<PlannedFinishReason>) -> Vec<CallDelta> {
        let ready = match self.timing {
            CallTiming::AtName => self.held.len(),
            CallTiming::AtFirstArgument => {
                self.held.iter().take_while(|call| !call.arguments.is_empty()).count()
            }
            CallTiming::WhenWhole if reason == Some(PlannedFinishReason::ToolCalls) => self.held.len(),
            CallTiming::WhenWhole => 0,
        };
        self.held.drain(..ready).collect()
    }
}
