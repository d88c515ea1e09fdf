//! vLLM's fields for token ids. They are in every event, and `null` unless the request sets `return_token_ids`.

use serde_json::json;

use super::{ChunkKind, field};
use crate::sim::request::GenerationRequest;
use crate::sim::vocabulary::{ASSISTANT, END, FIRST_CONTROL_ID, START};

pub(super) struct TokenIdFields {
    kind: ChunkKind,
    pub(super) are_requested: bool,
    /// Present until the first event has echoed them.
    prompt_ids: Option<Vec<u32>>,
}

impl TokenIdFields {
    pub(super) fn new(request: &GenerationRequest, kind: ChunkKind) -> Self {
        let prompt_ids = request.return_token_ids.then(|| prompt_ids(request));
        Self { kind, are_requested: request.return_token_ids, prompt_ids }
    }

    /// Writes the fields that follow the choices of chat's role event.
    pub(super) fn write_role_fields(&mut self, out: &mut String) {
        self.write_prompt_ids(out);
        out.push_str(r#","prompt_text":null"#);
    }

    pub(super) fn write_choice_fields(&mut self, out: &mut String, token_ids: &[u32]) {
        if let ChunkKind::Completions = self.kind {
            self.write_prompt_ids(out);
        }
        if self.are_requested {
            out.push_str(&field("token_ids", json!(token_ids)));
        } else {
            out.push_str(r#","token_ids":null"#);
        }
    }

    fn write_prompt_ids(&mut self, out: &mut String) {
        match self.prompt_ids.take() {
            Some(ids) => out.push_str(&field("prompt_token_ids", json!(ids))),
            None => out.push_str(r#","prompt_token_ids":null"#),
        }
    }
}

/// The simulator's own ids. For Harmony they are brought into gpt-oss's range, and end as its prompts do.
fn prompt_ids(request: &GenerationRequest) -> Vec<u32> {
    if !request.is_harmony {
        return request.prompt.clone();
    }
    let ending = [END.id, START.id, ASSISTANT.id];
    let text = &request.prompt[..request.prompt.len().saturating_sub(ending.len())];
    text.iter().map(|id| id % FIRST_CONTROL_ID).chain(ending).collect()
}
