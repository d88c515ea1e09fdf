//! The flags of embeddings and rerank, and those that only generation takes.

use serde_json::Value;

use super::checks::refuse;
use super::values::flatten;
use super::{RunOptions, settings};
use crate::base::error::Result;
use crate::model::metric::{Latency, Metric};
use crate::model::plan::{GoalKind, Sampling};
use crate::model::settings::Settings;
use crate::model::slo::Slo;
use crate::protocol::{Protocol, Task};

const DEFAULT_DOCUMENTS: u32 = 10;
/// They say how to generate, and a built-in profile means the same load without them.
const REPLY_FLAGS: [&str; 6] =
    ["max-tokens", "ignore-eos", "no-ignore-eos", "temperature", "reasoning-effort", "smoke"];
const OTHER_GENERATION_FLAGS: [&str; 8] =
    ["lengths", "tools", "tool-choice", "json-schema", "turns", "trace", "depth", "shared-prefix"];

pub(super) fn check(options: &RunOptions, protocol: Protocol) -> Result<()> {
    let task = protocol.task();
    if task != Task::Embed && !options.batch_size.is_empty() {
        let other = if task == Task::Rerank { "--documents" } else { "--concurrency" };
        return refuse(format!(
            "--batch-size is the inputs of one request to --endpoint embeddings: add that, or use {other}"
        ));
    }
    if task != Task::Rerank && !options.documents.is_empty() {
        return refuse(
            "--documents is the documents of one request to --endpoint rerank: add that, or leave it out",
        );
    }
    if let Some(slo) = options.slo.iter().find(|slo| !slo.metric.exists_for(task.is_pooling())) {
        return refuse(format!("--slo {slo}: {}", missing_metric(slo.metric, protocol)));
    }
    if let Some(objective) = options.objective.filter(|metric| !metric.exists_for(task.is_pooling())) {
        return refuse(format!("--objective {objective}: {}", missing_metric(objective, protocol)));
    }
    if !task.is_pooling() {
        return Ok(());
    }
    let name = protocol.capabilities().name;
    let is_for_generation = |flag: &&str| REPLY_FLAGS.contains(flag) || OTHER_GENERATION_FLAGS.contains(flag);
    if let Some(flag) =
        settings::given_flags(options).into_iter().map(|policy| policy.name).find(is_for_generation)
    {
        return refuse(format!(
            "--{flag}, typed or from the profile, is for generation: {name} takes none, so leave it out"
        ));
    }
    if options.goal == GoalKind::Accuracy {
        return refuse("accuracy asks on --endpoint chat, responses or messages");
    }
    if options.sampling == Some(Sampling::Vllm) {
        return refuse(format!(
            "--sampling vllm goes by a reply's length: for {name} use in-order or shuffled"
        ));
    }
    Ok(())
}

fn missing_metric(metric: Metric, protocol: Protocol) -> String {
    let others = if protocol.task().is_pooling() {
        "e2e_p95, inputs_per_s, input_tokens_per_s or requests_per_s"
    } else {
        "requests_per_s or output_tokens_per_s"
    };
    format!(
        "the {} endpoint has no {metric}. Use another metric, such as {others}",
        protocol.capabilities().name
    )
}

/// Those of `--batch-size` and of `--documents`, with their defaults. Each is empty where it does not apply.
pub(super) fn sizes(options: &RunOptions, task: Task) -> [Vec<u32>; 2] {
    let or_default = |given: Vec<u32>, default| if given.is_empty() { vec![default] } else { given };
    match task {
        Task::Generate => Default::default(),
        Task::Embed => [or_default(flatten(&options.batch_size), 1), Vec::new()],
        Task::Rerank => [Vec::new(), or_default(flatten(&options.documents), DEFAULT_DOCUMENTS)],
    }
}

/// Keeps a built-in profile's load. Its limit on TTFT holds for the whole reply, which is the first that comes.
pub(super) fn adapt_built_in_profile(profile: &mut Settings) {
    profile.retain(|name, _| !REPLY_FLAGS.contains(&name.as_str()));
    if let Some(Value::Array(slos)) = profile.get_mut("slo") {
        let adapted = |slo: &Value| {
            let text = slo.as_str()?.replace(Latency::Ttft.name(), Latency::E2e.name());
            text.parse::<Slo>().ok()?.metric.exists_for(true).then_some(text.into())
        };
        *slos = slos.iter().filter_map(adapted).collect();
    }
}
