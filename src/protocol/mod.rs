//! The wire formats of requests and replies.

pub(crate) mod body;
mod message;
mod shape;
mod usage;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

pub(crate) use self::body::Content;
pub(crate) use self::message::{Message, MessagePart, Role, ToolCall};
pub(crate) use self::shape::{CacheBust, RequestShape};
pub(crate) use self::usage::Usage;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Protocol {
    #[default]
    Chat,
    Completions,
}

/// All that code outside this module may ask of a protocol. It never tests which one it has.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Capabilities {
    /// As `--endpoint` takes it.
    pub name: &'static str,
    /// At the start of a sentence.
    pub title: &'static str,
    /// Below `/v1`.
    pub path: &'static str,
    /// The `--backend` by which `vllm bench serve` speaks it.
    pub vllm_backend: &'static str,
    /// Whether prompts are messages under a chat template, as conversations and questions need.
    pub takes_messages: bool,
    /// Whether the server parses replies into reasoning, answer and tool calls, and so can have Harmony errors.
    pub parses_replies: bool,
}

impl Protocol {
    pub fn capabilities(self) -> Capabilities {
        match self {
            Self::Chat => Capabilities {
                name: "chat",
                title: "Chat",
                path: "chat/completions",
                vllm_backend: "openai-chat",
                takes_messages: true,
                parses_replies: true,
            },
            Self::Completions => Capabilities {
                name: "completions",
                title: "Completions",
                path: "completions",
                vllm_backend: "openai",
                takes_messages: false,
                parses_replies: false,
            },
        }
    }

    pub fn path(self) -> &'static str {
        self.capabilities().path
    }
}
