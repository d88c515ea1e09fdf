//! `calibrate`.

mod cores;
mod measure;
mod render;
mod server;
mod verdict;

use std::sync::Arc;

use clap::{Args, value_parser};

use self::measure::{Settings, calibrate};
use super::exit::Exit;
use super::{console, signals};
use crate::base::error::{Error, Result};
use crate::base::text::counted;
use crate::flags::values::{self, List};
use crate::render::Format;

const DEFAULT_LOADS: [u32; 10] = [1, 16, 64, 128, 256, 512, 1024, 2048, 4096, 8192];
/// The simulator's account of more requests would not fit on one page.
const MAX_STREAMS: u32 = 16_000;

#[derive(Args)]
pub(super) struct CalibrateArgs {
    /// The numbers of streams to try [default: from 1 up, until one cannot be timed]
    #[arg(long, value_name = "LIST", num_args = 1.., value_parser = values::list)]
    concurrency: Vec<List>,
    /// The speed of each stream
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = value_parser!(u32).range(1..=1000))]
    tokens_per_s: u32,
    /// Threads that send and receive [default: one per core, less the simulator's]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1024))]
    threads: Option<u32>,
    /// What standard output shows
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

pub(super) fn run(arguments: CalibrateArgs) -> Result<Exit> {
    let CalibrateArgs { concurrency, tokens_per_s, threads, format } = arguments;
    let exhaustive = !concurrency.is_empty();
    let mut loads = if exhaustive {
        concurrency.into_iter().flat_map(|list| list.0).collect()
    } else {
        DEFAULT_LOADS.to_vec()
    };
    loads.sort_unstable();
    loads.dedup();
    if loads.last() > Some(&MAX_STREAMS) {
        return Err(Error::Input(format!("calibrate takes a --concurrency of up to {MAX_STREAMS}")));
    }
    let interrupt = signals::watch(Arc::new(true.into()))?;
    let starting = |streams: u32| console::say(&format!("Timing {}", counted(streams.into(), "stream")));
    let found = calibrate(&Settings { loads, tokens_per_s, threads, exhaustive }, &interrupt, starting)?;
    console::say("");
    console::print(&render::render(&found, format))?;
    Ok(interrupt.signal().map_or(Exit::Done, Exit::from))
}
