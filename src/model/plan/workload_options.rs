//! What makes requests other than independent prompts in a closed loop.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Arrivals, Cache, Plan, Point, SessionOptions};
use crate::base::text::counted;

/// Each part is absent unless it was asked for.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct WorkloadOptions {
    pub arrivals: Option<Arrivals>,
    /// The path of the trace that is replayed.
    pub trace: Option<String>,
    pub shared_prefix: Option<SharedPrefix>,
    /// Each length is drawn evenly from within this share of the asked one.
    pub length_jitter: Option<f64>,
    pub conversations: Option<Conversations>,
    pub sessions: SessionOptions,
    pub images: Option<GeneratedImages>,
}

/// Those of each request. The keys are stored.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct GeneratedImages {
    pub count: u32,
    pub width: u32,
    pub height: u32,
}

/// `2 images of 512x512`.
impl fmt::Display for GeneratedImages {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} of {}x{}", counted(self.count.into(), "image"), self.width, self.height)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct SharedPrefix {
    pub tokens: u32,
    pub groups: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Conversations {
    pub turns: u32,
    /// The pause before each later turn, or the mean of the recorded ones.
    pub think_s: f64,
    /// Whether the file gives each turn its own pause.
    pub has_recorded_pauses: bool,
}

impl Conversations {
    pub const SINGLE_TURNS: Self = Self { turns: 1, think_s: 0.0, has_recorded_pauses: false };
}

impl Plan {
    /// The start that a point's prompts have in common. With a cached `--depth`, each worker has its own.
    pub fn prefix_of(&self, point: &Point) -> Option<SharedPrefix> {
        if let Some(tokens @ 1..) = point.workload.depth
            && self.cache == Cache::Keep
        {
            return Some(SharedPrefix { tokens, groups: point.warm_workers() });
        }
        self.workload_options.shared_prefix
    }

    /// Whether requests are meant to profit from earlier ones of their point.
    pub fn shares_prefixes(&self) -> bool {
        let WorkloadOptions { trace, conversations, .. } = &self.workload_options;
        trace.is_some()
            || conversations.is_some()
            || self.points.iter().any(|point| self.prefix_of(point).is_some())
    }

    /// Whether there may be times with no request in flight.
    pub fn has_pauses(&self) -> bool {
        self.is_open_loop()
            || self.workload_options.conversations.is_some_and(|conversations| conversations.think_s > 0.0)
    }

    pub fn is_open_loop(&self) -> bool {
        let WorkloadOptions { arrivals, trace, sessions, .. } = &self.workload_options;
        arrivals.is_some() || (trace.is_some() && !sessions.are_agents)
    }
}
