//! `calibrate`.

mod cores;
mod measure;
mod output;
mod server;
mod verdict;

use std::sync::Arc;

use clap::{Args, value_parser};

use self::measure::{CalibrationOptions, calibrate};
use super::exit::Exit;
use super::{console, signals};
use crate::base::error::{Error, Result};
use crate::base::text::counted;
use crate::flags::values::{self, NumberList, flatten};
use crate::render::{self, OutputFormat};

const DEFAULT_CONCURRENCIES: [u32; 10] = [1, 16, 64, 128, 256, 512, 1024, 2048, 4096, 8192];
/// With more, the simulator's record of their requests would not fit in the one response that fetches it.
const MAX_CONCURRENCY: u32 = 16_000;

#[derive(Args)]
pub(super) struct CalibrateArgs {
    /// The numbers of streams to try [default: from 1 up, until one cannot be timed]
    #[arg(long, value_name = "LIST", num_args = 1.., value_parser = values::integers)]
    concurrency: Vec<NumberList<u32>>,
    /// The speed of each stream
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = value_parser!(u32).range(1..=1000))]
    tokens_per_s: u32,
    /// Threads that send and receive [default: one per core, less the simulator's]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1024))]
    threads: Option<u32>,
    /// What standard output shows
    #[arg(long, value_enum, default_value_t)]
    format: OutputFormat,
}

pub(super) fn run(arguments: CalibrateArgs) -> Result<Exit> {
    let CalibrateArgs { concurrency, tokens_per_s, threads, format } = arguments;
    let exhaustive = !concurrency.is_empty();
    let mut concurrencies = if exhaustive { flatten(&concurrency) } else { DEFAULT_CONCURRENCIES.to_vec() };
    concurrencies.sort_unstable();
    concurrencies.dedup();
    if concurrencies.iter().any(|&concurrency| concurrency > MAX_CONCURRENCY) {
        return Err(Error::Input(format!("calibrate takes a --concurrency of up to {MAX_CONCURRENCY}")));
    }
    let interrupt = signals::watch(Arc::new(true.into()))?;
    let options = CalibrationOptions { concurrencies, tokens_per_s, threads, exhaustive };
    let calibration = calibrate(&options, &interrupt, |concurrency| {
        console::say(&format!("Timing {}", counted(concurrency.into(), "stream")));
    })?;
    console::say("");
    console::print(&render::render(&calibration, format))?;
    Ok(interrupt.signal().map_or(Exit::Done, Exit::from))
}
