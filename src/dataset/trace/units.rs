//! A trace's unit of time and its block size, which its columns' names only suggest, held against its rows.

use std::ops::Range;

use clap::ValueEnum;

use super::TraceRequest;
use crate::base::units::{duration, number};

/// Seconds since 1970, from 2014 to 2036.
const RECENT_SECONDS: Range<f64> = 1.4e9..2.1e9;
/// Requests a second. Few traces are this busy, and most in seconds seem to be when they are read as milliseconds.
const SUSPECT_RATE: f64 = 100.0;
/// For a trace that has another sign of not being in milliseconds.
const SUSPECT_RATE_IF_UNUSUAL: f64 = 10.0;
const SUSPECT_GAP_S: f64 = 300.0;
const MAX_BLOCK_TOKENS: u32 = 8192;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum TimeUnit {
    #[value(name = "s", alias = "seconds")]
    Seconds,
    #[value(name = "ms", alias = "milliseconds")]
    Milliseconds,
    #[value(name = "us", alias = "microseconds")]
    Microseconds,
    #[value(name = "ns", alias = "nanoseconds")]
    Nanoseconds,
}

impl TimeUnit {
    pub(in crate::dataset) fn seconds(self) -> f64 {
        match self {
            Self::Seconds => 1.0,
            Self::Milliseconds => 1e-3,
            Self::Microseconds => 1e-6,
            Self::Nanoseconds => 1e-9,
        }
    }

    pub(super) fn words(self) -> &'static str {
        match self {
            Self::Seconds => "seconds",
            Self::Milliseconds => "milliseconds",
            Self::Microseconds => "microseconds",
            Self::Nanoseconds => "nanoseconds",
        }
    }

    /// A time that counts from 1970 shows its unit by its size.
    pub(in crate::dataset) fn of_unix_time(time: f64) -> Option<Self> {
        Self::value_variants().iter().copied().find(|unit| RECENT_SECONDS.contains(&(time * unit.seconds())))
    }

    /// Why the trace's pace speaks against this unit, if it does. `times` are as written, in order.
    pub(super) fn doubt(self, times: &[f64], is_unusual: bool) -> Option<String> {
        let span_s = (times.last()? - times.first()?) * self.seconds();
        if span_s == 0.0 {
            return None;
        }
        let rate = (times.len() - 1) as f64 / span_s;
        let suspect_rate = if is_unusual { SUSPECT_RATE_IF_UNUSUAL } else { SUSPECT_RATE };
        match self {
            Self::Milliseconds if rate > suspect_rate => Some(format!(
                "as milliseconds its times give {} requests a second, so they may be seconds: \
                 say which with --trace-time-unit s or ms",
                number(Some(rate))
            )),
            Self::Seconds | Self::Milliseconds if 1.0 / rate > SUSPECT_GAP_S => Some(format!(
                "as {} its times give one request in {}, so their unit may be smaller: give it with --trace-time-unit",
                self.words(),
                duration(1.0 / rate)
            )),
            Self::Seconds | Self::Milliseconds | Self::Microseconds | Self::Nanoseconds => None,
        }
    }
}

pub(super) struct BlockSize {
    pub tokens: u32,
    pub doubt: Option<String>,
}

/// `usual` is that of the trace's layout.
pub(super) fn block_size(requests: &[TraceRequest], usual: u32, given: Option<u32>) -> BlockSize {
    let hashed: Vec<&TraceRequest> = requests.iter().filter(|request| !request.blocks.is_empty()).collect();
    let holds_for_most = |holds: &dyn Fn(u32, u32) -> bool| {
        let rows = hashed.iter().filter(|row| holds(row.blocks.len() as u32, row.input_tokens)).count();
        rows * 10 >= hashed.len() * 9
    };
    // Some traces leave out the hash of a last block that is not full.
    let fits = |size: u32| {
        holds_for_most(&|hashes, length| [length / size, length.div_ceil(size)].contains(&hashes))
    };
    let tokens = given.unwrap_or(usual);
    // Fewer hashes than blocks may be those of the shared start alone.
    let is_possible = holds_for_most(&|hashes, length| hashes <= length.div_ceil(tokens));
    if fits(tokens) || (is_possible && given.is_some()) {
        return BlockSize { tokens, doubt: None };
    }
    let fitting: Vec<u32> =
        (0..=MAX_BLOCK_TOKENS.ilog2()).map(|power| 1 << power).filter(|&size| fits(size)).collect();
    let doubt = match fitting[..] {
        [only] if !is_possible && given.is_none() => return BlockSize { tokens: only, doubt: None },
        [] if is_possible => return BlockSize { tokens, doubt: None },
        [] => format!("its rows have more hash_ids than blocks of {tokens} tokens"),
        [first, ..] => format!("its hash_ids fit blocks of {first} tokens, and were read as {tokens}"),
    };
    BlockSize { tokens, doubt: Some(format!("{doubt}: give their size with --trace-block-tokens")) }
}
