//! What agents' sessions have beyond a conversation's turns, and their scaling to a server's context.

use serde::{Deserialize, Serialize};

use super::{Load, Plan, Point};

/// It is stored as it is, so each key is left out while it has its default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct SessionOptions {
    /// Whether the conversations are synthetic, transcripts with tool calls, or a trace's in a closed loop.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub are_agents: bool,
    /// Absent for as many as the first turn has behind its shared prefix.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub turn_tokens: Option<u32>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub long_tail: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_think_s: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_context: Option<u32>,
    /// The context that the prompts' lengths were written for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scale_from: Option<u32>,
    /// What the prompts' lengths have been multiplied by, once the context is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scale: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub header: Option<String>,
}

impl SessionOptions {
    pub fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

impl Plan {
    /// The most tokens that a session's prompt and reply may have together.
    pub fn session_context(&self, server_context: Option<u64>) -> Option<u64> {
        let max_context = self.workload_options.sessions.max_context.map(u64::from);
        server_context.into_iter().chain(max_context).min()
    }

    /// Whether each worker begins partway through a session. With a count of sessions, each is played whole.
    pub fn starts_midway(&self, point: &Point) -> bool {
        let has_turns = self.workload_options.conversations.is_some_and(|all| all.turns > 1);
        let is_endless = self.max_seconds.is_some()
            && point.num_prompts.is_none()
            && self.reuse_prompts
            && !point.load.is_open();
        self.workload_options.sessions.are_agents && has_turns && is_endless
    }

    /// Gives the scale if this call applied one.
    pub fn scale_to_context(&mut self, server_context: Option<u64>) -> Option<f64> {
        let SessionOptions { scale_from, scale: None, .. } = self.workload_options.sessions else {
            return None;
        };
        let scale = self.session_context(server_context)? as f64 / f64::from(scale_from?);
        if scale >= 1.0 {
            return None;
        }
        self.scale_prompts(scale);
        Some(scale)
    }

    pub fn scale_prompts(&mut self, scale: f64) {
        let scaled = |tokens: u32| ((f64::from(tokens) * scale).round() as u32).max(1);
        let options = &mut self.workload_options;
        options.sessions.scale = Some(scale);
        options.sessions.turn_tokens = options.sessions.turn_tokens.map(scaled);
        if let Some(prefix) = &mut options.shared_prefix {
            prefix.tokens = scaled(prefix.tokens);
        }
        self.change_points(|point| point.workload.input_tokens = point.workload.input_tokens.map(scaled));
    }

    /// For a trace that turns out to be sessions without arrivals. The cap on requests becomes their number.
    pub fn close_loop(&mut self) {
        self.change_points(|point| {
            point.load = Load::Closed(point.concurrency().unwrap_or(1));
            point.max_in_flight = None;
        });
    }
}
