//! One line of `events.jsonl`.

use serde::{Deserialize, Serialize};

use super::Resumed;
use crate::model::plan::Point;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub(crate) enum Event {
    /// The wall time at which the monotonic clock read zero, for the events that follow.
    Anchor {
        utc: String,
    },
    Resumed(Resumed),
    DatasetHashed {
        sha256: String,
    },
    /// A search chose this point.
    Probe {
        point: Point,
    },
    PointStarted {
        point: String,
        attempt: u32,
        at_us: u64,
    },
    /// From here on no request of this round was started.
    SendingStopped {
        point: String,
        attempt: u32,
        round: u32,
        at_us: u64,
    },
    /// Arrivals of an open loop that were still waiting for a worker when sending stopped.
    Backlog {
        point: String,
        attempt: u32,
        unsent: u64,
    },
    /// One of the client's event loops stood still for this long, so that nothing was sent or timed.
    ClientPaused {
        point: String,
        attempt: u32,
        from_us: u64,
        to_us: u64,
    },
    /// Inputs of the point were embedded again, each alone.
    EmbeddedAlone {
        point: String,
        attempt: u32,
        /// For each that was answered, the cosine of its two vectors; absent if the second was broken.
        similarities: Vec<Option<f64>>,
    },
    PointEnded {
        point: String,
        attempt: u32,
        at_us: u64,
        stop_reason: StopReason,
        /// How many measured records were written, so that a reader can tell if some are gone.
        records: Option<u64>,
    },
    #[serde(rename = "client_vitals")]
    ClientStats {
        point: String,
        attempt: u32,
        #[serde(flatten)]
        stats: ClientStats,
    },
    Signal {
        name: String,
        at_us: u64,
    },
    /// `cut_short` says why, if the plan was not finished.
    RunEnded {
        at_us: u64,
        cut_short: Option<String>,
    },
    /// Written by a later version.
    #[serde(other)]
    Unknown,
}

/// How the client itself fared during a point.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ClientStats {
    pub watched_us: u64,
    /// How late the event loops reacted.
    pub lag_samples: u64,
    pub lag_mean_us: u64,
    pub lag_p99_us: u64,
    pub lag_max_us: u64,
    pub process_cpu_us: u64,
    /// Of each thread that sends and receives.
    pub thread_cpu_us: Vec<u64>,
    /// For how long the load waited for the recorder, or in an open loop for its requests to be made.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held_back_us: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum StopReason {
    NumPrompts,
    MaxSeconds,
    /// Every prompt was sent, and prompts were not to be reused.
    DatasetEnd,
    TotalSeconds,
    Signal,
    ServerDown,
    /// This machine could not go on: no disk space or no sockets.
    ClientFault,
    /// A shard that the point needs was not there, or did not finish it.
    MissingShard,
    /// The point has no recorded end: it is still running, or its process was killed.
    #[serde(other)]
    Unfinished,
}

impl StopReason {
    pub fn sent_every_request(self) -> bool {
        matches!(self, Self::NumPrompts | Self::DatasetEnd)
    }

    /// Whether the point ran as planned.
    pub fn is_complete(self) -> bool {
        matches!(self, Self::NumPrompts | Self::MaxSeconds | Self::DatasetEnd)
    }
}
