//! What two runs were set up with, where they differ.

use std::collections::BTreeSet;
use std::fmt;

use serde::Serialize;

use crate::base::text::shortened;
use crate::model::plan::Cache;
use crate::model::record::{Gpu, RunInfo};

const VALUE_BYTES: usize = 120;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Difference {
    pub aspect: Aspect,
    pub what: String,
    /// Absent where a run has no such thing, or did not tell.
    pub first: Option<String>,
    pub second: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Aspect {
    /// What was asked of the server.
    Work,
    Hardware,
    /// The software under test.
    Server,
    /// How it was started, which people vary with the load.
    Tuning,
    /// What the user said with `--meta`.
    Meta,
}

impl fmt::Display for Difference {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [first, second] = [&self.first, &self.second].map(|value| {
            value.as_deref().map_or_else(|| "none".to_owned(), |value| shortened(value, VALUE_BYTES))
        });
        write!(formatter, "{} ({first} against {second})", self.what)
    }
}

type Fact = (Aspect, &'static str, fn(&RunInfo) -> Option<String>);

const FACTS: &[Fact] = &[
    (Aspect::Server, "simulator", |run| {
        run.server.simulated.then(|| run.plan.simulate.clone().unwrap_or_else(|| "standalone".to_owned()))
    }),
    (Aspect::Server, "model", |run| Some(run.server.model.clone())),
    (Aspect::Server, "weights", |run| run.server.model_root.clone()),
    (Aspect::Server, "engine", |run| Some(run.server.engine.clone())),
    (Aspect::Server, "engine version", |run| run.server.version.clone()),
    (Aspect::Tuning, "context length", |run| Some(run.server.context_length?.to_string())),
    (Aspect::Tuning, "slots", |run| Some(run.server.slots?.to_string())),
    (Aspect::Hardware, "GPU", |run| Gpu::names(&run.server.gpus)),
    (Aspect::Hardware, "GPU power limit", |run| {
        Some(format!("{:.0} W", run.server.gpus.first()?.power_limit_w?))
    }),
    (Aspect::Server, "GPU driver", |run| run.server.gpus.first()?.driver.clone()),
    (Aspect::Work, "endpoint", |run| Some(run.plan.protocol.capabilities().name.into())),
    (Aspect::Work, "cache mode", |run| {
        Some(if run.plan.cache == Cache::Cold { "cold" } else { "keep" }.into())
    }),
    (Aspect::Work, "forced reply length", |run| {
        Some(if run.plan.request.exact_output { "yes" } else { "no" }.into())
    }),
    (Aspect::Work, "sampling", |run| {
        Some(format!("{}, seed {}", serde_json::json!(run.plan.sampling?).as_str()?, run.plan.seed))
    }),
    (Aspect::Work, "prompt column", |run| run.plan.prompt_column.clone()),
    (Aspect::Work, "arrivals", |run| Some(run.plan.workload_options.arrivals?.to_string())),
    (Aspect::Work, "shared prefix", |run| {
        run.plan
            .workload_options
            .shared_prefix
            .map(|prefix| format!("{} x {} tokens", prefix.groups, prefix.tokens))
    }),
    (Aspect::Work, "length jitter", |run| Some(run.plan.workload_options.length_jitter?.to_string())),
    (Aspect::Work, "turns", |run| {
        run.plan.workload_options.conversations.map(|all| format!("{}, {} s apart", all.turns, all.think_s))
    }),
    (Aspect::Work, "rows replayed", |run| {
        Some(run.plan.workload_options.trace.as_ref().and(run.dataset.prompts)?.to_string())
    }),
    (Aspect::Work, "examples before a question", |run| Some(run.plan.goal.accuracy()?.few_shot.to_string())),
    (Aspect::Work, "share of the load", |run| Some(format!("1/{}", run.plan.shard.as_ref()?.shard.count))),
    (Aspect::Hardware, "replicas", |run| Some(run.plan.replicas.len().max(1).to_string())),
    (Aspect::Work, "rounds", |run| Some(run.plan.rounds?.to_string())),
];

/// Fields of a request that say nothing about the work, or that a fact above covers.
const DIALECT_FIELDS: [&str; 6] =
    ["model", "stream", "stream_options", "cache_prompt", "ignore_eos", "return_spec_tokens_details"];

pub(crate) fn differences(first: &RunInfo, second: &RunInfo) -> Vec<Difference> {
    let mut found = Vec::new();
    let mut compare = |aspect: Aspect, what: &str, of: &dyn Fn(&RunInfo) -> Option<String>| {
        let (first, second) = (of(first), of(second));
        if first != second {
            found.push(Difference { aspect, what: what.to_owned(), first, second });
        }
    };
    FACTS.iter().for_each(|(aspect, what, of)| compare(*aspect, what, of));

    // A file's name may change and its contents stay. A pipe, or a large file in a killed run, has no hash.
    let hashes = first.dataset.sha256.as_ref().zip(second.dataset.sha256.as_ref());
    let same_prompts = first.dataset.prompts_sha256.is_some()
        && first.dataset.prompts_sha256 == second.dataset.prompts_sha256;
    if !same_prompts && hashes.is_none_or(|(first, second)| first != second) {
        compare(Aspect::Work, "dataset", &|run| {
            let name = run.dataset.name.rsplit('/').next()?;
            let hash = run.dataset.sha256.as_deref().filter(|_| hashes.is_some());
            Some(hash.map_or(name.to_owned(), |hash| format!("{name} {}", shortened(hash, 12))))
        });
    }
    let fields: BTreeSet<&String> =
        [first, second].iter().flat_map(|run| run.plan.request.fields.keys()).collect();
    for name in fields.into_iter().filter(|name| !DIALECT_FIELDS.contains(&name.as_str())) {
        compare(Aspect::Work, name, &|run| asked_for(run, name));
    }
    for key in first.meta.keys().chain(second.meta.keys()).collect::<BTreeSet<_>>() {
        compare(Aspect::Meta, key, &|run| run.meta.get(key).cloned());
    }
    found
}

/// How long each point was measured. It leaves the work the same, but start-up weighs more in a short one.
pub(crate) fn differences_in_limits(first: &RunInfo, second: &RunInfo) -> Vec<Difference> {
    let of_flag = |flag: &str| {
        let [first, second] =
            [first, second].map(|run| Some(run.settings.get(flag)?.to_string().replace('"', "")));
        (first != second).then(|| Difference {
            aspect: Aspect::Tuning,
            what: format!("--{flag}"),
            first,
            second,
        })
    };
    ["num-prompts", "max-seconds", "warmup"].into_iter().filter_map(of_flag).collect()
}

/// A request's field, without the copy of the reasoning effort that some engines need in their template.
fn asked_for(run: &RunInfo, name: &str) -> Option<String> {
    let fields = &run.plan.request.fields;
    match fields.get(name)?.clone() {
        serde_json::Value::Object(mut inner) => {
            inner.retain(|key, value| fields.get(key) != Some(value));
            inner.sort_keys();
            (!inner.is_empty()).then(|| serde_json::Value::Object(inner).to_string())
        }
        serde_json::Value::String(text) => Some(text),
        serde_json::Value::Number(number) => Some(number.as_f64()?.to_string()),
        other => Some(other.to_string()),
    }
}
