//! Finds out, before any load, what can be sampled.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use url::Url;

use super::gpu::{self, NvmlCollector};
use super::gpu_choice::ServerPlacement;
use super::log::LogCollector;
use super::memory::MemoryCollector;
use super::scrape::Scraper;
use super::trial::{Candidate, ScrapeTrial, try_all};
use super::{Collector, SampledSource};
use crate::base::error::{Error, Result};
use crate::base::urls;
use crate::client::{Access, Connector};
use crate::model::plan::SaveText;
use crate::model::record::{Gpu, LOG_SOURCE, MetricsSource};
use crate::server::Server;

/// The names under which samples are stored. Those of a metrics page go under its URL.
const MEMORY_SOURCE: &str = "memory";
const GPU_SOURCE: &str = "gpu";

#[derive(Default)]
pub(crate) struct TelemetrySources {
    pub(super) sampled: Vec<Arc<SampledSource>>,
    /// Every metrics URL that was meant to be read, and whether it could be.
    pub metrics: Vec<MetricsSource>,
    /// The server's GPUs, as far as they can be seen.
    pub gpus: Vec<Gpu>,
    pub excluded_gpus: Vec<u32>,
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

        let mut trials = try_all(given_pages(&options.pages, &server.control.connector)?);
        let given_page_is_down = trials.iter().any(ScrapeTrial::failed_for_now);
        // An exporter for the GPUs alone is an addition to the engine's own page, not a replacement.
        if trials.iter().all(ScrapeTrial::is_gpu_exporter) {
            trials.extend(try_all(servers.iter().map(engine_pages).collect::<Result<_>>()?));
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
            && let Some(nvml) = NvmlCollector::find(&ServerPlacement::of(&options.server_pids))
        {
            self.gpus = nvml.gpus();
            self.excluded_gpus.clone_from(&nvml.excluded_by_client);
            self.add_healthy(GPU_SOURCE, nvml);
        }
        Ok(())
    }

    pub(super) fn has_counters(&self) -> bool {
        self.metrics.iter().any(|source| source.error.is_none())
    }

    fn add_scraper(&mut self, trial: ScrapeTrial) {
        let ScrapeTrial { scraper, mut name, first_reading } = trial;
        self.gpus.extend(gpu::in_dcgm_labels(&first_reading.series));
        // URLs that differ only in their query look alike once that is redacted.
        if self.metrics.iter().any(|source| source.url == name) {
            name += &format!(" #{}", self.metrics.len() + 1);
        }
        let healthy = first_reading.error.is_none();
        self.metrics.push(MetricsSource { url: name.clone(), error: first_reading.error });
        if let Some(scraper) = scraper {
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
fn given_pages(pages: &[(Url, Access)], server: &Connector) -> Result<Vec<Vec<Candidate>>> {
    let server_origin = server.access.target.root("").origin();
    let mut all = Vec::new();
    for (url, access) in pages {
        // The server's credentials go to no other origin.
        let connector = if url.origin() == server_origin && !access.has_credentials() {
            server.clone()
        } else {
            Connector::new(access.clone(), server.clock)?
        };
        let scraper = Scraper::new(&connector, url.clone(), true)?;
        all.push(vec![Candidate {
            scraper,
            name: access.secrets.redact_url(&urls::redacted(url)),
            is_trusted: true,
        }]);
    }
    Ok(all)
}

/// The engine's own, in its order of preference.
fn engine_pages(server: &Server) -> Result<Vec<Candidate>> {
    let control = &server.control;
    let mut candidates = Vec::new();
    for route in server.engine.metrics_routes {
        let url = control.url_of(&route.for_model(&server.info.model));
        candidates.push(Candidate {
            scraper: Scraper::new(&control.connector, url, false)?,
            name: control.connector.access.secrets.redact_url(&urls::redacted(&control.url_of(route.path))),
            is_trusted: route.is_known_cheap,
        });
    }
    Ok(candidates)
}
