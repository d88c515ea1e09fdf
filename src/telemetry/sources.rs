//! Finds out, before any load, what can be sampled.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use url::Url;

use super::gpu::{self, Gpus};
use super::log::Log;
use super::memory::Memory;
use super::scrape::{Scraper, TIME_LIMIT};
use super::{Source, Watched};
use crate::base::error::{Error, Result};
use crate::base::urls;
use crate::client::{Access, Connector};
use crate::model::plan::SaveText;
use crate::model::record::{Gpu, MetricsSource, Reading};
use crate::server::Server;

#[derive(Default)]
pub(crate) struct Sources {
    pub(super) watched: Vec<Arc<Watched>>,
    /// Every metrics URL that was meant to be read, and whether it could be.
    pub metrics: Vec<MetricsSource>,
    /// The server's, as far as they can be seen.
    pub gpus: Vec<Gpu>,
    /// The user's metrics URLs, each with its own login if it has one.
    given: Vec<(Url, Access)>,
    /// Then NVML is not read as well, which would count each GPU twice.
    may_have_gpu_exporter: bool,
}

#[derive(Clone)]
pub(crate) struct TelemetryOptions {
    pub enabled: bool,
    /// From `--metrics-url`, each with its own login if it has one.
    pub pages: Vec<(Url, Access)>,
    pub server_logs: Vec<std::path::PathBuf>,
    pub server_pids: Vec<u32>,
    pub save_text: SaveText,
}

impl Sources {
    /// Checks what the flags name, without the server.
    pub fn named_by(options: &TelemetryOptions) -> Result<Self> {
        let mut sources = Self::default();
        if !options.enabled {
            return Ok(sources);
        }
        for (url, access) in options.pages.clone() {
            if sources.given.iter().any(|(earlier, _)| *earlier == url) {
                let shown = urls::redacted(&url);
                return Err(Error::Input(format!(
                    "--metrics-url {shown} is given twice, which would double its counts"
                )));
            }
            sources.given.push((url, access));
        }
        for (index, path) in options.server_logs.iter().enumerate() {
            let log = Log::open(path, options.save_text != SaveText::None)?;
            sources.add(if index == 0 { "log".to_owned() } else { format!("log {}", index + 1) }, log, true);
        }
        if !options.server_pids.is_empty() {
            sources.add("memory".to_owned(), Memory::new(options.server_pids.clone())?, true);
        }
        Ok(sources)
    }

    /// Tries each metrics URL once, and looks at this machine if the server is on it.
    pub fn discover(&mut self, options: &TelemetryOptions, servers: &[Server]) -> Result<()> {
        let Some(server) = servers.first().filter(|_| options.enabled) else { return Ok(()) };
        let ours = &server.control.connector;
        let mut scrapers = Vec::new();
        for (url, access) in std::mem::take(&mut self.given) {
            // The server's credentials go to no other origin.
            let same_origin =
                url.origin() == ours.access.target.root("").origin() && !access.has_credentials();
            let connector = if same_origin { ours.clone() } else { Connector::new(access, ours.clock)? };
            scrapers.push(Scraper::new(&connector, vec![url])?);
        }
        let mut trials = try_all(scrapers);
        self.may_have_gpu_exporter =
            trials.iter().any(|trial| trial.first.error.is_some() && !trial.scraper.urls.is_empty());
        // An exporter for the GPUs alone is an addition to the engine's own page, not a replacement.
        if trials.iter().all(Trial::is_gpu_exporter) && !server.engine.metrics_routes.is_empty() {
            let own_page = |replica: &Server| {
                let connector = &replica.control.connector;
                Scraper::new(
                    connector,
                    server
                        .engine
                        .metrics_routes
                        .iter()
                        .map(|route| connector.access.target.root(route))
                        .collect(),
                )
            };
            trials.extend(try_all(servers.iter().map(own_page).collect::<Result<_>>()?));
        }
        trials.into_iter().for_each(|trial| self.add_scraper(trial));

        let has_pid = !options.server_pids.is_empty();
        if has_pid || (ours.access.target.is_loopback() && !server.info.simulated) {
            if !has_pid {
                self.add("memory".to_owned(), Memory::new(Vec::new())?, true);
            }
            if let Some(gpus) = Gpus::find().filter(|_| !self.may_have_gpu_exporter) {
                self.gpus = gpus.described();
                self.add("gpu".to_owned(), gpus, true);
            }
        }
        Ok(())
    }

    pub(super) fn has_counters(&self) -> bool {
        self.metrics.iter().any(|source| source.error.is_none())
    }

    fn add_scraper(&mut self, trial: Trial) {
        self.may_have_gpu_exporter |= trial.is_gpu_exporter();
        let Trial { mut scraper, mut name, first } = trial;
        self.gpus.extend(gpu::exported(&first.series));
        scraper.has_had_series = !first.series.is_empty();
        // URLs that differ only in their query look alike once that is hidden.
        if self.metrics.iter().any(|source| source.url == name) {
            name += &format!(" #{}", self.metrics.len() + 1);
        }
        let healthy = first.error.is_none();
        self.metrics.push(MetricsSource { url: name.clone(), error: first.error });
        if !scraper.urls.is_empty() {
            self.add(name, scraper, healthy);
        }
    }

    fn add(&mut self, name: String, source: impl Source + 'static, healthy: bool) {
        self.watched.push(Arc::new(Watched {
            name,
            source: Mutex::new(Box::new(source)),
            healthy: healthy.into(),
        }));
    }
}

/// A scraper after its first reading, without the routes that its server does not have.
struct Trial {
    scraper: Scraper,
    name: String,
    first: Reading,
}

impl Trial {
    fn of(mut scraper: Scraper) -> Self {
        let all = std::mem::take(&mut scraper.urls);
        let (mut first, mut missing) = (Reading::default(), None);
        for url in &all {
            let started = Instant::now();
            // One hiccup would cost the first point its counts. A long wait is not sat through twice.
            let page = scraper.read_page(url).or_else(|unread| {
                match unread.for_good || started.elapsed() >= TIME_LIMIT {
                    true => Err(unread),
                    false => scraper.read_page(url),
                }
            });
            match page {
                Err(unread) if unread.for_good => {
                    missing = Some(unread.why);
                    continue;
                }
                Err(unread) => first.error = Some(unread.why),
                Ok(page) => first.series.extend(page.series),
            }
            scraper.urls.push(url.clone());
        }
        first.error = first.error.or(missing.filter(|_| scraper.urls.is_empty()));
        let name = scraper.urls.first().or(all.last()).map(urls::redacted).unwrap_or_default();
        Self { scraper, name, first }
    }

    fn is_gpu_exporter(&self) -> bool {
        let series = &self.first.series;
        !series.is_empty() && series.iter().all(|series| series.name.starts_with("DCGM_"))
    }
}

/// All at once, so that several slow ones cost the time of one.
fn try_all(scrapers: Vec<Scraper>) -> Vec<Trial> {
    std::thread::scope(|scope| {
        let threads: Vec<_> =
            scrapers.into_iter().map(|scraper| scope.spawn(|| Trial::of(scraper))).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    })
}
