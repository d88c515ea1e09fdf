//! Finds out, before any load, what can be sampled.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use url::Url;

use super::gpu::{self, NvmlCollector};
use super::log::LogCollector;
use super::memory::MemoryCollector;
use super::scrape::{SCRAPE_TIMEOUT, ScrapeError, Scraper};
use super::{Collector, SampledSource};
use crate::base::error::{Error, Result};
use crate::base::urls;
use crate::client::{Access, Connector};
use crate::model::plan::SaveText;
use crate::model::record::{Gpu, MetricsSource, Reading};
use crate::server::Server;

/// The names under which samples are stored. Those of a metrics page go under its URL.
const LOG_SOURCE: &str = "log";
const MEMORY_SOURCE: &str = "memory";
const GPU_SOURCE: &str = "gpu";

#[derive(Default)]
pub(crate) struct TelemetrySources {
    pub(super) sampled: Vec<Arc<SampledSource>>,
    /// Every metrics URL that was meant to be read, and whether it could be.
    pub metrics: Vec<MetricsSource>,
    /// The server's GPUs, as far as they can be seen.
    pub gpus: Vec<Gpu>,
}

#[derive(Clone)]
pub(crate) struct TelemetryOptions {
    pub enabled: bool,
    /// From `--metrics-url`, each with its own login if it has one.
    pub pages: Vec<(Url, Access)>,
    pub server_logs: Vec<PathBuf>,
    pub server_pids: Vec<u32>,
    pub save_text: SaveText,
}

impl TelemetrySources {
    /// Opens and checks what the flags name, as far as that needs no server.
    pub fn from_options(options: &TelemetryOptions) -> Result<Self> {
        let mut sources = Self::default();
        if !options.enabled {
            return Ok(sources);
        }
        check_no_duplicates(&options.pages)?;
        for (index, path) in options.server_logs.iter().enumerate() {
            let name = if index == 0 { LOG_SOURCE.to_owned() } else { format!("{LOG_SOURCE} {}", index + 1) };
            sources.add_healthy(&name, LogCollector::open(path, options.save_text != SaveText::None)?);
        }
        if !options.server_pids.is_empty() {
            sources.add_healthy(MEMORY_SOURCE, MemoryCollector::new(options.server_pids.clone())?);
        }
        Ok(sources)
    }

    /// Tries each metrics URL once, and adds this machine's memory and GPUs if the server runs on it.
    pub fn discover(&mut self, options: &TelemetryOptions, servers: &[Server]) -> Result<()> {
        if !options.enabled {
            return Ok(());
        }
        let Some(server) = servers.first() else { return Ok(()) };

        let mut trials = try_all(given_scrapers(&options.pages, &server.control.connector)?);
        let given_page_is_down = trials.iter().any(ScrapeTrial::failed_for_now);
        // An exporter for the GPUs alone is an addition to the engine's own page, not a replacement.
        if trials.iter().all(ScrapeTrial::is_gpu_exporter) && !server.engine.metrics_routes.is_empty() {
            trials.extend(try_all(engine_scrapers(server.engine.metrics_routes, servers)?));
        }
        let may_have_gpu_exporter = given_page_is_down || trials.iter().any(ScrapeTrial::is_gpu_exporter);
        for trial in trials {
            self.add_scraper(trial);
        }

        let has_pid = !options.server_pids.is_empty();
        let is_on_loopback = server.control.connector.access.target.is_loopback() && !server.info.simulated;
        if is_on_loopback && !has_pid {
            self.add_healthy(MEMORY_SOURCE, MemoryCollector::new(Vec::new())?);
        }
        // NVML beside an exporter would count each GPU twice.
        if (is_on_loopback || has_pid)
            && !may_have_gpu_exporter
            && let Some(nvml) = NvmlCollector::find()
        {
            self.gpus = nvml.gpus();
            self.add_healthy(GPU_SOURCE, nvml);
        }
        Ok(())
    }

    pub(super) fn has_counters(&self) -> bool {
        self.metrics.iter().any(|source| source.error.is_none())
    }

    fn add_scraper(&mut self, trial: ScrapeTrial) {
        let ScrapeTrial { mut scraper, mut name, first_reading } = trial;
        self.gpus.extend(gpu::in_dcgm_labels(&first_reading.series));
        scraper.has_had_series = !first_reading.series.is_empty();
        // URLs that differ only in their query look alike once that is redacted.
        if self.metrics.iter().any(|source| source.url == name) {
            name += &format!(" #{}", self.metrics.len() + 1);
        }
        let healthy = first_reading.error.is_none();
        self.metrics.push(MetricsSource { url: name.clone(), error: first_reading.error });
        if !scraper.urls.is_empty() {
            self.add(name, Box::new(scraper), healthy);
        }
    }

    fn add_healthy(&mut self, name: &str, collector: impl Collector + 'static) {
        self.add(name.to_owned(), Box::new(collector), true);
    }

    fn add(&mut self, name: String, collector: Box<dyn Collector>, healthy: bool) {
        let source = SampledSource { name, collector: Mutex::new(collector), healthy: healthy.into() };
        self.sampled.push(Arc::new(source));
    }
}

fn check_no_duplicates(pages: &[(Url, Access)]) -> Result<()> {
    for (index, (url, _)) in pages.iter().enumerate() {
        if pages[..index].iter().any(|(earlier, _)| earlier == url) {
            return Err(Error::Input(format!(
                "--metrics-url {} is given twice, which would double its counts",
                urls::redacted(url)
            )));
        }
    }
    Ok(())
}

/// One for each `--metrics-url`.
fn given_scrapers(pages: &[(Url, Access)], server: &Connector) -> Result<Vec<Scraper>> {
    let server_origin = server.access.target.root("").origin();
    let mut scrapers = Vec::new();
    for (url, access) in pages {
        // The server's credentials go to no other origin.
        let connector = if url.origin() == server_origin && !access.has_credentials() {
            server.clone()
        } else {
            Connector::new(access.clone(), server.clock)?
        };
        scrapers.push(Scraper::new(&connector, vec![url.clone()])?);
    }
    Ok(scrapers)
}

/// One for the engine's own metrics `routes` on each replica.
fn engine_scrapers(routes: &[&str], replicas: &[Server]) -> Result<Vec<Scraper>> {
    let mut scrapers = Vec::new();
    for replica in replicas {
        let connector = &replica.control.connector;
        let urls = routes.iter().map(|route| connector.access.target.root(route)).collect();
        scrapers.push(Scraper::new(connector, urls)?);
    }
    Ok(scrapers)
}

/// A scraper after its first reading, without the URLs that its server does not have.
struct ScrapeTrial {
    scraper: Scraper,
    name: String,
    first_reading: Reading,
}

impl ScrapeTrial {
    fn run(mut scraper: Scraper) -> Self {
        let candidates = std::mem::take(&mut scraper.urls);
        let mut first_reading = Reading::default();
        let mut permanent_error = None;
        for url in &candidates {
            match read_with_retry(&mut scraper, url) {
                Ok(page) => first_reading.series.extend(page.series),
                Err(ScrapeError::Transient(message)) => first_reading.error = Some(message),
                Err(ScrapeError::Permanent(message)) => {
                    permanent_error = Some(message);
                    continue;
                }
            }
            scraper.urls.push(url.clone());
        }
        // A route that the server lacks matters only if it has none of the others either.
        if scraper.urls.is_empty() {
            first_reading.error = permanent_error;
        }
        let name = scraper.urls.first().or(candidates.last()).map(urls::redacted).unwrap_or_default();
        Self { scraper, name, first_reading }
    }

    /// Whether it failed, and may yet answer during the run.
    fn failed_for_now(&self) -> bool {
        self.first_reading.error.is_some() && !self.scraper.urls.is_empty()
    }

    fn is_gpu_exporter(&self) -> bool {
        let series = &self.first_reading.series;
        !series.is_empty() && series.iter().all(gpu::is_dcgm)
    }
}

/// One hiccup would cost the first point its counters. A timeout is not waited for twice.
fn read_with_retry(scraper: &mut Scraper, url: &Url) -> Result<Reading, ScrapeError> {
    let started = Instant::now();
    match scraper.read_page(url) {
        Err(ScrapeError::Transient(_)) if started.elapsed() < SCRAPE_TIMEOUT => scraper.read_page(url),
        outcome => outcome,
    }
}

/// Tries them all at once, so that several slow ones cost the time of one.
fn try_all(scrapers: Vec<Scraper>) -> Vec<ScrapeTrial> {
    std::thread::scope(|scope| {
        let mut threads = Vec::new();
        for scraper in scrapers {
            threads.push(scope.spawn(|| ScrapeTrial::run(scraper)));
        }
        let mut trials = Vec::new();
        for thread in threads {
            trials.push(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        trials
    })
}
