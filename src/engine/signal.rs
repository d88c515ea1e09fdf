//! What a metric means, whatever its engine calls it.

/// Names and their meanings. Where two names have one meaning, the first that a page holds is
/// used: engines have exported old and new names side by side.
pub(crate) type Names = &'static [(&'static str, Signal)];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Signal {
    Running,
    Waiting,
    /// From 0 to 1.
    KvUse,
    /// In tokens or blocks, like the next two.
    CacheQueries,
    CacheHits,
    CacheMisses,
    Preemptions,
    InputTokens,
    UncachedInputTokens,
    OutputTokens,
    /// Of one family of speculation metrics, by name. Families are never added to each other.
    Spec(&'static str, Draft),

    GpuMemoryMib,
    GpuBusyPercent,
    GpuWatts,
    GpuMillijoules,
    /// NVML's bit mask.
    GpuThrottleReasons,
    /// No series has this: it is the number of GPUs that the GPU signals cover.
    GpuCount,
    ProcessBytes,
    HostBytes,
    LogLines(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Draft {
    Steps,
    Drafted,
    Accepted,
    /// By position, which a label gives; a table of names has 0 here.
    DraftedAt(u8),
    AcceptedAt(u8),
    RateGauge,
    LengthGauge,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SeriesKind {
    Counter,
    /// A count since the last reading.
    Tally,
    /// A gauge that adds up over engines, workers or GPUs.
    Amount,
    /// A gauge that is averaged over them.
    Share,
}

impl Signal {
    pub fn kind(self) -> SeriesKind {
        use Signal::*;
        match self {
            Running | Waiting | GpuMemoryMib | GpuWatts | GpuCount | ProcessBytes | HostBytes => {
                SeriesKind::Amount
            }
            KvUse | GpuBusyPercent | GpuThrottleReasons | Spec(_, Draft::RateGauge | Draft::LengthGauge) => {
                SeriesKind::Share
            }
            LogLines(_) => SeriesKind::Tally,
            CacheQueries
            | CacheHits
            | CacheMisses
            | Preemptions
            | InputTokens
            | UncachedInputTokens
            | OutputTokens
            | GpuMillijoules
            | Spec(
                _,
                Draft::Steps | Draft::Drafted | Draft::Accepted | Draft::DraftedAt(_) | Draft::AcceptedAt(_),
            ) => SeriesKind::Counter,
        }
    }

    /// Whether the engine reports it, and not the machine or the log.
    pub fn is_engines(self) -> bool {
        use Signal::*;
        match self {
            Running | Waiting | KvUse | CacheQueries | CacheHits | CacheMisses | Preemptions
            | InputTokens | UncachedInputTokens | OutputTokens | Spec(..) => true,
            GpuMemoryMib | GpuBusyPercent | GpuWatts | GpuMillijoules | GpuThrottleReasons | GpuCount
            | ProcessBytes | HostBytes | LogLines(_) => false,
        }
    }
}

/// Where a reply carries its own speculation figures, and their keys.
#[derive(Clone, Copy)]
pub(crate) struct DraftKeys {
    pub source: &'static str,
    /// A key of the record's `server_stats`, and a JSON pointer into it.
    pub place: (&'static str, &'static str),
    pub steps: Option<&'static str>,
    pub drafted: &'static str,
    pub accepted: &'static str,
    /// Entry j counts the steps that accepted exactly j tokens.
    pub histogram: Option<&'static str>,
}
