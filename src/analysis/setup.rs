//! How the set-ups of two runs differ.

use std::collections::BTreeSet;
use std::fmt;

use serde::Serialize;
use serde_json::{Value, json};

use crate::base::text::shortened;
use crate::dataset::IMAGES_FIELD;
use crate::engine;
use crate::model::flag_policy::{FLAGS, SetupFact, Unlike};
use crate::model::plan::{Conversations, SharedPrefix};
use crate::model::record::{DatasetInfo, Gpu, RunInfo};
use crate::protocol::Protocol;

const MAX_VALUE_BYTES: usize = 120;
const MAX_HASH_BYTES: usize = 12;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Difference {
    pub aspect: Aspect,
    pub what: String,
    /// Absent for a request's field, a key of `--meta` and a limit.
    #[serde(skip)]
    pub fact: Option<SetupFact>,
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
    /// Settings that people vary with the load, such as the server's slots or a point's length.
    Tuning,
    /// What the user said with `--meta`.
    Meta,
}

impl fmt::Display for Difference {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [first, second] = [&self.first, &self.second].map(|value| {
            value.as_deref().map_or_else(|| "none".to_owned(), |value| shortened(value, MAX_VALUE_BYTES))
        });
        write!(formatter, "{} ({first} against {second})", self.what)
    }
}

/// The facts that no flag sets. The flags' policies name the others.
const OBSERVED_FACTS: [SetupFact; 13] = [
    SetupFact::Weights,
    SetupFact::EngineVersion,
    SetupFact::ContextLength,
    SetupFact::Slots,
    SetupFact::Dimensions,
    SetupFact::VectorEncoding,
    SetupFact::ImagesRead,
    SetupFact::Gpu,
    SetupFact::GpuPowerLimit,
    SetupFact::GpuDriver,
    SetupFact::RowFields,
    SetupFact::RowsReplayed,
    SetupFact::Grader,
];

/// Fields of a request that a fact already covers.
const FIELDS_OF_FACTS: [&str; 3] = ["model", "cache_prompt", "ignore_eos"];

/// Whether a request's field changes what the server is asked to do, and not just how it replies.
fn is_work_field(name: &str) -> bool {
    let is_transport =
        Protocol::all().any(|protocol| protocol.capabilities().transport_fields.contains(&name));
    !is_transport && !engine::is_reporting_field(name) && !FIELDS_OF_FACTS.contains(&name)
}

pub(crate) fn differences(first: &RunInfo, second: &RunInfo) -> Vec<Difference> {
    let mut compared = Vec::new();
    for fact in compared_facts() {
        let (aspect, what) = describe(fact);
        compared.push(Difference {
            aspect,
            what: what.to_owned(),
            fact: Some(fact),
            first: fact_value(fact, first, second),
            second: fact_value(fact, second, first),
        });
    }
    let fields: BTreeSet<&String> =
        first.plan.request.fields.keys().chain(second.plan.request.fields.keys()).collect();
    for name in fields.into_iter().filter(|name| is_work_field(name)) {
        compared.push(Difference {
            aspect: Aspect::Work,
            what: name.clone(),
            fact: None,
            first: request_field(first, name),
            second: request_field(second, name),
        });
    }
    let meta_keys: BTreeSet<&String> = first.meta.keys().chain(second.meta.keys()).collect();
    for key in meta_keys {
        compared.push(Difference {
            aspect: Aspect::Meta,
            what: key.clone(),
            fact: None,
            first: first.meta.get(key).cloned(),
            second: second.meta.get(key).cloned(),
        });
    }
    compared.retain(|one| one.first != one.second);
    compared
}

/// How long each point was measured. It leaves the work the same, but start-up weighs more in a short one.
pub(crate) fn differences_in_limits(first: &RunInfo, second: &RunInfo) -> Vec<Difference> {
    let setting = |run: &RunInfo, name: &str| Some(run.settings.get(name)?.to_string().replace('"', ""));
    FLAGS
        .iter()
        .filter(|flag| flag.unlike == Unlike::AsLimit)
        .map(|flag| Difference {
            aspect: Aspect::Tuning,
            what: format!("--{}", flag.name),
            fact: None,
            first: setting(first, flag.name),
            second: setting(second, flag.name),
        })
        .filter(|one| one.first != one.second)
        .collect()
}

/// For a result file, which tells this only by a finding.
pub(crate) fn difference_in_images_read(first_drops: bool, second_drops: bool) -> Difference {
    let (aspect, what) = describe(SetupFact::ImagesRead);
    let [first, second] = [first_drops, second_drops].map(|drops| Some(images_read(drops)));
    Difference { aspect, what: what.to_owned(), fact: Some(SetupFact::ImagesRead), first, second }
}

fn images_read(drops_some: bool) -> String {
    if drops_some { "not all" } else { "all" }.to_owned()
}

fn compared_facts() -> BTreeSet<SetupFact> {
    let mut facts = BTreeSet::from(OBSERVED_FACTS);
    for flag in FLAGS {
        if let Unlike::Through(fact) = flag.unlike {
            facts.insert(fact);
        }
    }
    facts
}

/// The `aspect` and the `what` of a difference in this fact.
fn describe(fact: SetupFact) -> (Aspect, &'static str) {
    match fact {
        SetupFact::Simulator => (Aspect::Server, "simulator"),
        SetupFact::ServerCommand => (Aspect::Tuning, "server command"),
        SetupFact::Model => (Aspect::Server, "model"),
        SetupFact::Weights => (Aspect::Server, "weights"),
        SetupFact::Engine => (Aspect::Server, "engine"),
        SetupFact::EngineVersion => (Aspect::Server, "engine version"),
        SetupFact::ContextLength => (Aspect::Tuning, "context length"),
        SetupFact::Slots => (Aspect::Tuning, "slots"),
        SetupFact::Dimensions => (Aspect::Server, "dimensions of a vector"),
        SetupFact::VectorEncoding => (Aspect::Server, "encoding of vectors"),
        SetupFact::ImagesRead => (Aspect::Work, "images that the server counted"),
        SetupFact::Images => (Aspect::Work, "images"),
        SetupFact::Gpu => (Aspect::Hardware, "GPU"),
        SetupFact::GpuPowerLimit => (Aspect::Hardware, "GPU power limit"),
        SetupFact::GpuDriver => (Aspect::Server, "GPU driver"),
        SetupFact::Endpoint => (Aspect::Work, "endpoint"),
        SetupFact::CacheMode => (Aspect::Work, "cache mode"),
        SetupFact::ForcedLength => (Aspect::Work, "forced reply length"),
        SetupFact::Sampling => (Aspect::Work, "sampling"),
        SetupFact::PromptColumn => (Aspect::Work, "prompt column"),
        SetupFact::PromptTemplate => (Aspect::Work, "prompt template"),
        SetupFact::DatasetFormat => (Aspect::Work, "dataset format"),
        SetupFact::Answers => (Aspect::Work, "right answers"),
        SetupFact::RowFields => (Aspect::Work, "fields sent with a prompt"),
        SetupFact::ToolChoice => (Aspect::Work, "choice among a row's tools"),
        SetupFact::TraceUnits => (Aspect::Work, "trace units"),
        SetupFact::Grader => (Aspect::Tuning, "version of the grader"),
        SetupFact::Arrivals => (Aspect::Work, "arrivals"),
        SetupFact::SharedPrefix => (Aspect::Work, "shared prefix"),
        SetupFact::LengthJitter => (Aspect::Work, "length jitter"),
        SetupFact::Turns => (Aspect::Work, "turns"),
        SetupFact::SessionHeader => (Aspect::Tuning, "session header"),
        SetupFact::RowsReplayed => (Aspect::Work, "rows replayed"),
        SetupFact::FewShot => (Aspect::Work, "examples before a question"),
        SetupFact::ShardShare => (Aspect::Work, "share of the load"),
        SetupFact::Replicas => (Aspect::Hardware, "replicas"),
        SetupFact::Rounds => (Aspect::Work, "rounds"),
        SetupFact::Dataset => (Aspect::Work, "dataset"),
    }
}

/// The fact's value in `run`, worded to be compared with that in `other`. Absent if it has none.
fn fact_value(fact: SetupFact, run: &RunInfo, other: &RunInfo) -> Option<String> {
    let RunInfo { server, plan, .. } = run;
    let workload = &plan.workload_options;
    let value = match fact {
        SetupFact::Simulator if !server.simulated => return None,
        SetupFact::Simulator => plan.simulate.as_deref().unwrap_or("standalone").to_owned(),
        // As it was typed, since `{port}` differs from launch to launch.
        SetupFact::ServerCommand => run.settings.get("serve")?.as_str()?.to_owned(),
        SetupFact::Model => server.model.clone(),
        SetupFact::Weights => server.model_root.clone()?,
        SetupFact::Engine => server.engine.clone(),
        SetupFact::EngineVersion => server.version.clone()?,
        SetupFact::ContextLength => server.context_length?.to_string(),
        SetupFact::Slots => server.slots?.to_string(),
        SetupFact::Dimensions => server.dimensions.filter(|_| other.server.dimensions.is_some())?.to_string(),
        SetupFact::VectorEncoding => {
            server.dimensions?;
            plan.request.fields.get("encoding_format").and_then(Value::as_str).unwrap_or("float").to_owned()
        }
        SetupFact::Images => {
            workload.images.map(|images| images.to_string()).or_else(|| own_images_value(run, other))?
        }
        SetupFact::ImagesRead => {
            other.server.image_tokens?;
            images_read(server.image_tokens?.shows_dropped_images(workload.images))
        }
        SetupFact::Gpu => Gpu::names(&server.gpus)?,
        SetupFact::GpuPowerLimit => format!("{:.0} W", server.gpus.first()?.power_limit_w?),
        SetupFact::GpuDriver => server.gpus.first()?.driver.clone()?,
        SetupFact::Endpoint => plan.protocol.capabilities().name.to_owned(),
        SetupFact::CacheMode => json!(plan.cache).as_str()?.to_owned(),
        SetupFact::ForcedLength => if plan.request.forces_length() { "yes" } else { "no" }.to_owned(),
        SetupFact::Sampling => format!("{}, seed {}", json!(plan.sampling?).as_str()?, plan.seed),
        SetupFact::PromptColumn => plan.prompt_column.clone()?,
        SetupFact::PromptTemplate => reading_flag("prompt-template", run, other)?,
        SetupFact::DatasetFormat => reading_flag("dataset-format", run, other)?,
        SetupFact::Answers => answers_value(&run.dataset, &other.dataset)?,
        SetupFact::RowFields => fields_sent_alone(run, other)?,
        SetupFact::ToolChoice if plan.request.fields.contains_key("tool_choice") => return None,
        SetupFact::ToolChoice => run.settings.get("tool-choice")?.as_str()?.to_owned(),
        SetupFact::TraceUnits => run.dataset.trace_units.clone()?,
        SetupFact::Grader => plan.goal.accuracy()?.grader.to_string(),
        SetupFact::Arrivals => workload.arrivals?.to_string(),
        SetupFact::SharedPrefix => {
            let SharedPrefix { groups, tokens } = workload.shared_prefix?;
            format!("{groups} x {tokens} tokens")
        }
        SetupFact::LengthJitter => format!("{}, seed {}", workload.length_jitter?, plan.seed),
        SetupFact::Turns => turns_value(run)?,
        SetupFact::SessionHeader => workload.sessions.header.clone()?,
        SetupFact::RowsReplayed if workload.trace.is_none() => return None,
        SetupFact::RowsReplayed => run.dataset.prompts?.to_string(),
        SetupFact::FewShot => plan.goal.accuracy()?.few_shot.to_string(),
        SetupFact::ShardShare => format!("1/{}", plan.shard.as_ref()?.shard.count),
        SetupFact::Replicas => plan.replica_count().to_string(),
        SetupFact::Rounds => plan.rounds?.to_string(),
        SetupFact::Dataset => dataset_value(&run.dataset, &other.dataset)?,
    };
    Some(value)
}

fn turns_value(RunInfo { plan, server, settings, .. }: &RunInfo) -> Option<String> {
    let Conversations { turns, think_s, has_recorded_pauses } = plan.workload_options.conversations?;
    let sessions = &plan.workload_options.sessions;
    let mut parts = vec![turns.to_string()];
    parts.push(if has_recorded_pauses {
        "with the file's pauses".to_owned()
    } else {
        format!("{think_s} s apart")
    });
    parts.extend(sessions.turn_tokens.map(|tokens| format!("{tokens} tokens each")));
    parts.extend(sessions.long_tail.then(|| format!("long-tailed with seed {}", plan.seed)));
    parts.extend(sessions.max_think_s.map(|seconds| format!("at most {seconds} s apart")));
    if sessions.are_agents {
        parts.extend(settings.get("trace-speed").map(|speed| format!("at speed {speed}")));
        parts.extend(
            plan.points.iter().any(|point| plan.starts_midway(point)).then(|| "begun midway".to_owned()),
        );
    }
    // The context decides where a session ends, and so how much work it is.
    if sessions.are_agents || sessions.max_context.is_some() {
        parts.extend(
            plan.session_context(server.context_length).map(|tokens| format!("within {tokens} tokens")),
        );
    }
    Some(parts.join(", "))
}

/// Images that rows name by path may change while their file does not.
fn own_images_value(run: &RunInfo, other: &RunInfo) -> Option<String> {
    let (dataset, others) = (&run.dataset, &other.dataset);
    // Two samples of other sizes differ anyway. Their prompts are paired by text and images.
    let is_same_sample = dataset.sha256 == others.sha256 && dataset.prompts == others.prompts;
    if !dataset.sent(IMAGES_FIELD) || !is_same_sample || have_same_prompts(dataset, others) {
        return None;
    }
    Some(format!("the rows' own, {}", shortened(dataset.prompts_sha256.as_ref()?, MAX_HASH_BYTES)))
}

/// A flag that says how to read rows. Absent if both runs sent the same prompts, with it or without.
fn reading_flag(name: &str, run: &RunInfo, other: &RunInfo) -> Option<String> {
    if have_same_prompts(&run.dataset, &other.dataset) {
        return None;
    }
    Some(run.settings.get(name)?.as_str()?.to_owned())
}

/// The fields that `run` sent with its prompts, if `other` is of a release that sent only the prompt. Two later runs
/// are not compared in this, since two samples of one file may have different fields by chance.
fn fields_sent_alone(run: &RunInfo, other: &RunInfo) -> Option<String> {
    let sent = run.dataset.sent_fields.as_ref()?;
    let is_older = other.dataset.sent_fields.is_none() && !other.plan.is_synthetic();
    if sent.is_empty() || !is_older || have_same_prompts(&run.dataset, &other.dataset) {
        return None;
    }
    Some(sent.join(", "))
}

/// Absent unless the two asked the same questions. Other questions are a difference in the dataset.
fn answers_value(dataset: &DatasetInfo, other: &DatasetInfo) -> Option<String> {
    if !have_same_prompts(dataset, other) || other.answers_sha256.is_none() {
        return None;
    }
    Some(shortened(dataset.answers_sha256.as_ref()?, MAX_HASH_BYTES))
}

fn have_same_prompts(dataset: &DatasetInfo, other: &DatasetInfo) -> bool {
    dataset.prompts_sha256.is_some() && dataset.prompts_sha256 == other.prompts_sha256
}

/// Absent if the two are known to hold the same, whatever their names.
fn dataset_value(dataset: &DatasetInfo, other: &DatasetInfo) -> Option<String> {
    if have_same_prompts(dataset, other) {
        return None;
    }
    let name = dataset.short_name();
    match (&dataset.sha256, &other.sha256) {
        (Some(hash), Some(other_hash)) if hash == other_hash => None,
        (Some(hash), Some(_)) => Some(format!("{name} {}", shortened(hash, MAX_HASH_BYTES))),
        // A pipe, or a large file in a killed run, has no hash. Then only the names can be compared.
        _ => Some(name.to_owned()),
    }
}

/// A request's field, without the copy of the reasoning effort that some engines need in their template.
fn request_field(run: &RunInfo, name: &str) -> Option<String> {
    let fields = &run.plan.request.fields;
    match fields.get(name)?.clone() {
        Value::Object(mut inner) => {
            inner.retain(|key, value| fields.get(key) != Some(value));
            inner.sort_keys();
            if inner.is_empty() { None } else { Some(Value::Object(inner).to_string()) }
        }
        Value::String(text) => Some(text),
        Value::Number(number) => Some(number.as_f64()?.to_string()),
        other => Some(other.to_string()),
    }
}
