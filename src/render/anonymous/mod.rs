//! `--anonymous`: results without hosts, addresses and paths. The author's title and notes stay as they are.

mod text;

use serde_json::Value;

pub(crate) use self::text::Anonymizer;
use self::text::URL;
use crate::analysis::{Curve, Finding, Summary};
use crate::client::Target;
use crate::model::flag_policy::{self, Secrecy, ValueKind};
use crate::model::plan::{Goal, Plan};
use crate::model::record::RunInfo;
use crate::model::settings::{Settings, as_typed};

/// Stands for a server on the client's own machine, whose hardware is then the server's too.
const LOOPBACK: &str = "LOOPBACK";
/// A container is often named after what it runs. Such a name hides nothing, and the page needs the word.
const COMMON_HOST_NAMES: &str =
    "localhost server llm model api engine inference gpu cpu host bench client test";

/// In a key of `--meta`, these show that four numbers with dots are no address.
const VERSION_WORDS: [&str; 8] = ["version", "driver", "cuda", "cudnn", "nccl", "rocm", "trt", "tensorrt"];

/// Whether any of the runs was made with `--anonymous`.
pub(crate) fn was_asked_for(curves: &[Curve]) -> bool {
    curves.iter().flat_map(|curve| &curve.runs).any(|summary| summary.run.is_anonymous())
}

pub(super) fn is_placeholder(url: &str) -> bool {
    url.starts_with(URL) || url.starts_with(LOOPBACK)
}

pub(super) fn is_loopback(url: &str) -> bool {
    url.starts_with(LOOPBACK) || Target::parse(url).is_ok_and(|(target, _)| target.is_loopback())
}

pub(crate) fn curves(mut curves: Vec<Curve>) -> Vec<Curve> {
    let anonymizer = Anonymizer::of(curves.iter().flat_map(|curve| &curve.runs).map(|summary| &summary.run));
    for Curve { joined, details, runs } in &mut curves {
        for summary in runs.iter_mut().chain([joined]) {
            anonymizer.clean_summary(summary);
        }
        for example in details.iter_mut().flat_map(|details| &mut details.examples) {
            let texts = example
                .text
                .iter_mut()
                .flat_map(|text| [&mut text.prompt, &mut text.reasoning, &mut text.answer]);
            texts
                .chain(&mut example.message)
                .chain([&mut example.prompt_id])
                .for_each(|text| anonymizer.clean(text));
        }
    }
    curves
}

/// With a placeholder for each address.
pub(super) fn without_urls(settings: &Settings) -> Settings {
    let mut settings = settings.clone();
    for (name, value) in &mut settings {
        if flag_policy::find(name).is_some_and(|policy| policy.secrecy == Secrecy::InUrl) {
            *value = match value {
                Value::Array(urls) => vec![URL; urls.len()].into(),
                _ => URL.into(),
            };
        }
    }
    settings
}

impl Anonymizer {
    pub fn of<'a>(runs: impl IntoIterator<Item = &'a RunInfo>) -> Self {
        let mut anonymizer = Self::default();
        let runs: Vec<&RunInfo> = runs.into_iter().collect();
        for run in &runs {
            for host in hosts(run) {
                let is_common = |name: &str| {
                    COMMON_HOST_NAMES.split(' ').any(|common| common == name)
                        || run.server.engine.contains(name)
                        || run
                            .server
                            .model
                            .to_lowercase()
                            .split(['/', '-', '_', ':'])
                            .any(|word| word == name)
                };
                // A machine is often called by the first part of its name.
                let short_name = host.split('.').next().filter(|name| name.parse::<u8>().is_err());
                for name in short_name
                    .into_iter()
                    .chain([host.as_str()])
                    .filter(|name| !is_common(&name.to_lowercase()))
                {
                    anonymizer.add_host(name);
                }
            }
            let is_of_version =
                |key: &str| VERSION_WORDS.iter().any(|word| key.to_lowercase().contains(word));
            run.meta
                .iter()
                .filter(|(key, _)| is_of_version(key))
                .for_each(|(_, version)| anonymizer.add_version(version));
            paths(run).iter().for_each(|path| anonymizer.add_path(path));
            run.server
                .version
                .iter()
                .chain(&run.host.kernel)
                .for_each(|version| anonymizer.add_version(version));
        }
        // The label may have been replaced since the archive was named.
        let mut names = runs.iter().flat_map(|run| {
            [run.label.clone(), run.settings.get("label").map_or_else(|| run.server.model.clone(), as_typed)]
        });
        anonymizer.hides_archive_names = names.any(|name| anonymizer.cleaned(&name) != name);
        anonymizer
    }

    fn clean_summary(&self, summary: &mut Summary) {
        self.clean_run(&mut summary.run);
        if let Some(archive) = &mut summary.archive {
            archive.path = self.cleaned(archive.path.rsplit('/').next().unwrap_or_default());
        }
        let mut texts = Vec::from_iter(&mut summary.partial_reason);
        texts.extend(summary.findings.iter_mut().flat_map(sentences));
        for point in &mut summary.points {
            texts.extend(point.findings.iter_mut().flat_map(sentences));
            let logs = point
                .windows
                .iter_mut()
                .flat_map(|window| &mut window.server_log)
                .chain(&mut point.server_log);
            texts.extend(logs.flat_map(|log| &mut log.lines).map(|line| &mut line.text));
        }
        if let Some(soak) = &mut summary.soak {
            texts.extend(&mut soak.reason);
            texts.extend(soak.troubles.iter_mut().map(|incident| &mut incident.message));
        }
        texts.into_iter().for_each(|text| self.clean(text));
    }

    pub fn clean_run(&self, run: &mut RunInfo) {
        // In full, so that a new field cannot be forgotten.
        let RunInfo {
            format_version: _,
            tool: _,
            started: _,
            notes: _,
            label,
            meta,
            settings,
            plan,
            server,
            launch,
            dataset,
            tokenizer,
            metrics,
            host,
            checkout,
            ci,
            example_request,
            resumed,
            shards,
        } = run;
        host.name = None;
        *checkout = None;
        *ci = None;
        metrics.clear();
        shards.iter_mut().for_each(|shard| shard.host = None);
        for resumed in resumed {
            resumed.host = None;
            resumed.base_url = URL.to_owned();
        }
        *settings = self.cleaned_settings(settings);
        self.clean_json(example_request);
        self.clean_plan(plan);
        let mut texts = vec![label, &mut server.model];
        dataset.name = self.cleaned(dataset.short_name());
        *meta = meta.iter().map(|(key, value)| (self.cleaned(key), self.cleaned(value))).collect();
        texts.extend(&mut server.model_root);
        texts
            .extend(launch.iter_mut().flat_map(|launch| launch.stop.iter_mut().chain([&mut launch.command])));
        texts.extend(tokenizer.iter_mut().flat_map(|tokenizer| &mut tokenizer.name));
        texts.into_iter().for_each(|text| self.clean(text));
    }

    pub fn cleaned_settings(&self, settings: &Settings) -> Settings {
        let mut settings = without_urls(settings);
        for (_, value) in settings.iter_mut().filter(|(name, _)| *name != "title") {
            self.clean_json(value);
        }
        if let Some(Value::Object(meta)) = settings.get_mut("meta") {
            *meta = meta.iter().map(|(key, value)| (self.cleaned(key), value.clone())).collect();
        }
        settings
    }

    fn clean_plan(&self, plan: &mut Plan) {
        plan.base_url = self.alias(&plan.base_url, if is_loopback(&plan.base_url) { LOOPBACK } else { URL });
        plan.replicas.iter_mut().chain(&mut plan.metrics_urls).for_each(|url| *url = URL.to_owned());
        plan.request.fields.values_mut().for_each(|value| self.clean_json(value));
        let Plan { profile, dataset, tokenizer, corpus, workload_options, goal, .. } = plan;
        let mut texts = Vec::from_iter(
            [profile, dataset, tokenizer, corpus, &mut workload_options.trace].into_iter().flatten(),
        );
        if let Goal::Soak(soak) = goal
            && let Some(baseline) = &mut soak.baseline
        {
            texts.extend(baseline.differences.iter_mut().chain([&mut baseline.name]));
        }
        texts.into_iter().for_each(|text| self.clean(text));
    }
}

fn sentences(finding: &mut Finding) -> [&mut String; 2] {
    [&mut finding.message, &mut finding.advice]
}

fn hosts(run: &RunInfo) -> Vec<String> {
    let mut urls = vec![&run.plan.base_url];
    urls.extend(run.plan.replicas.iter().chain(&run.plan.metrics_urls));
    urls.extend(run.resumed.iter().map(|resumed| &resumed.base_url));
    let mut hosts: Vec<String> =
        urls.into_iter().filter_map(|url| Some(url::Url::parse(url).ok()?.domain()?.to_owned())).collect();
    hosts.extend(run.host.name.clone());
    hosts.extend(run.resumed.iter().filter_map(|resumed| resumed.host.clone()));
    hosts.extend(run.shards.iter().filter_map(|shard| shard.host.clone()));
    hosts
}

fn paths(run: &RunInfo) -> Vec<String> {
    let mut paths = Vec::from_iter(run.plan.profile.clone());
    // These may also be an id on the Hub, which is no secret.
    let mut names = vec![run.server.model.clone()];
    names.extend(run.server.model_root.clone());
    for (name, value) in &run.settings {
        if flag_policy::find(name).is_some_and(|policy| policy.value == ValueKind::InputPath) {
            let values = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
            if name == "tokenizer" { &mut names } else { &mut paths }.extend(values.iter().map(as_typed));
        }
    }
    paths.extend(names.into_iter().filter(|name| name.starts_with(['/', '.', '~'])));
    paths.extend(run.dataset.hub.is_none().then(|| run.dataset.name.clone()));
    paths
}
