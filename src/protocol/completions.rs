//! OpenAI's completions: raw text or token ids in, and raw text out.

use super::{Capabilities, Content, PromptField, ProtocolDefinition, Task, openai};

pub(super) const DEFINITION: ProtocolDefinition = ProtocolDefinition {
    capabilities: Capabilities {
        name: "completions",
        title: "Completions",
        path: "completions",
        vllm_backend: "openai",
        task: Task::Generate,
        takes_messages: false,
        takes_token_ids: true,
        parses_replies: false,
        limit_field: Some("max_tokens"),
        reasoning_effort_path: &[],
        carries_engine_reports: true,
        hides_limits: false,
        fixed_headers: &[],
        reserved_fields: openai::RESERVED_FIELDS,
        transport_fields: openai::TRANSPORT_FIELDS,
    },
    authorization: openai::authorization,
    common_fields: openai::common_fields,
    prompt_field,
    own_field: |field, value| (field.name(), value),
    prompts_in: |body| body.get_mut("prompt").into_iter().collect(),
    decode: Some(openai::decode),
    read_usage: openai::read_usage,
};

fn prompt_field(content: &Content) -> PromptField<'_> {
    match content {
        Content::Ids(ids) => PromptField::Ids("prompt", ids),
        Content::Text(_) | Content::Messages(_) | Content::Inputs(_) => {
            PromptField::Json("prompt", content.text().into())
        }
    }
}
