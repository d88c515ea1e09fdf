//! What the last events of a stream report: usage, timings and speculation metrics.
//!
//! The `_fields` methods return JSON fields to append to an open object, each with its leading comma.

use serde_json::{Value, json};

use super::{ChunkWriter, FinalStats, TokenCounts, field};
use crate::sim::Dialect::{Generic, LlamaServer, Ollama, Openai, Sglang, Tei, Trtllm, Vllm};
use crate::sim::reply::PlannedFinishReason;
use crate::sim::speculation::DraftTally;
use crate::sim::vocabulary::CALL;

/// An engine's names for a request's speculation metrics.
struct DraftKeys {
    steps: &'static str,
    drafted: &'static str,
    accepted: &'static str,
    histogram: &'static str,
}

const VLLM_DRAFT_KEYS: DraftKeys = DraftKeys {
    steps: "num_spec_steps",
    drafted: "num_draft_tokens",
    accepted: "num_accepted_draft_tokens",
    histogram: "acceptance_histogram",
};
const TRTLLM_DRAFT_KEYS: DraftKeys = DraftKeys {
    steps: "num_spec_steps",
    drafted: "total_draft_tokens",
    accepted: "total_accepted_draft_tokens",
    histogram: "acceptance_histogram",
};
const SGLANG_DRAFT_KEYS: DraftKeys = DraftKeys {
    steps: "spec_verify_ct",
    drafted: "spec_num_proposed_drafts",
    accepted: "spec_num_correct_drafts",
    histogram: "spec_correct_drafts_histogram",
};

impl DraftKeys {
    fn metrics(&self, drafts: &DraftTally) -> Value {
        json!({
            self.steps: drafts.steps,
            self.drafted: drafts.drafted,
            self.accepted: drafts.accepted,
            self.histogram: drafts.histogram(),
        })
    }
}

impl ChunkWriter {
    pub(super) fn final_usage(&self, stats: &FinalStats) -> Value {
        let mut usage = json!({
            "prompt_tokens": self.prompt_tokens,
            "total_tokens": self.prompt_tokens + stats.tokens.output,
            "completion_tokens": stats.tokens.output,
        });
        if self.reports_cached_tokens {
            let mut details = json!({"cached_tokens": stats.cached_tokens});
            if self.engine == Vllm {
                details["created_cache_tokens"] = json!(stats.newly_cached_tokens);
                if self.image_tokens > 0 {
                    details["multimodal_tokens"] = json!({"image": self.image_tokens});
                }
            }
            usage["prompt_tokens_details"] = details;
        }
        match self.engine {
            Sglang => usage["reasoning_tokens"] = json!(stats.tokens.reasoning),
            Vllm if !self.has_reasoning_parser => {}
            Vllm | Openai => usage["completion_tokens_details"] = reasoning_details(stats.tokens),
            Trtllm | LlamaServer | Ollama | Generic | Tei => {}
        }
        usage
    }

    /// The fields that follow the three counts in the usage of `continuous_usage_stats`.
    pub(super) fn continuous_usage_fields(&self, so_far: TokenCounts) -> String {
        match self.engine {
            Vllm if self.has_reasoning_parser => {
                field("completion_tokens_details", reasoning_details(so_far))
            }
            Vllm => field("completion_tokens_details", Value::Null),
            Trtllm | LlamaServer | Sglang | Ollama | Openai | Generic | Tei => String::new(),
        }
    }

    /// The fields that follow the text in the choice with the finish reason.
    pub(super) fn finish_choice_fields(&self, stats: &FinalStats) -> String {
        let mut fields = field("finish_reason", json!(stats.reason.as_str()));
        if self.engine == Vllm && self.is_harmony && stats.reason == PlannedFinishReason::ToolCalls {
            fields += &(field("logprobs", Value::Null) + &field("stop_reason", json!(CALL.id)));
        } else {
            fields += self.style.finished_fields;
        }
        if let (Trtllm, Some(drafts)) = (self.engine, &stats.drafts) {
            fields += &field("speculative_decoding", TRTLLM_DRAFT_KEYS.metrics(drafts));
        }
        fields
    }

    /// The fields of an event that only reports speculation metrics, if the engine sends one.
    pub(super) fn draft_event_fields(&self, stats: &FinalStats) -> Option<String> {
        let drafts = stats.drafts.as_ref()?;
        match self.engine {
            Sglang => {
                Some(field("sglext", json!({"spec_tokens_details": SGLANG_DRAFT_KEYS.metrics(drafts)})))
            }
            Vllm | Trtllm | LlamaServer | Ollama | Openai | Generic | Tei => None,
        }
    }

    /// The fields of the separate event that carries the final usage.
    pub(super) fn usage_event_fields(&self, stats: &FinalStats) -> String {
        let mut fields = field("usage", self.final_usage(stats));
        match self.engine {
            Vllm => {
                if let Some(drafts) = &stats.drafts {
                    fields +=
                        &field("metrics", json!({"speculative_decoding": VLLM_DRAFT_KEYS.metrics(drafts)}));
                }
            }
            Trtllm | LlamaServer | Sglang | Ollama | Openai | Generic | Tei => {}
        }
        fields
    }

    /// The fields that only the last event before `[DONE]` carries.
    pub(super) fn last_event_fields(&self, stats: &FinalStats) -> String {
        match self.engine {
            Vllm => field("system_fingerprint", json!(format!("vllm-{}-sim", Vllm.version()))),
            LlamaServer => field("timings", self.llama_server_timings(stats)),
            Trtllm | Sglang | Ollama | Openai | Generic | Tei => String::new(),
        }
    }

    fn llama_server_timings(&self, stats: &FinalStats) -> Value {
        let mut timings = json!({"cache_n": stats.cached_tokens});
        for (phase, tokens, time) in [
            ("prompt", self.prompt_tokens - stats.cached_tokens, stats.prefill),
            ("predicted", stats.tokens.output, stats.decode),
        ] {
            let seconds = time.as_secs_f64();
            timings[format!("{phase}_n")] = json!(tokens);
            timings[format!("{phase}_ms")] = json!(seconds * 1e3);
            timings[format!("{phase}_per_token_ms")] = json!(seconds * 1e3 / f64::from(tokens));
            timings[format!("{phase}_per_second")] = json!(f64::from(tokens) / seconds);
        }
        if let Some(drafts) = &stats.drafts {
            timings["draft_n"] = json!(drafts.drafted);
            timings["draft_n_accepted"] = json!(drafts.accepted);
        }
        timings
    }
}

fn reasoning_details(tokens: TokenCounts) -> Value {
    json!({"reasoning_tokens": tokens.reasoning})
}
