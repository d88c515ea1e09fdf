//! Refuses flags that contradict each other, and plans that cannot be run.

use std::collections::HashSet;

use serde_json::{Map, Value};

use super::RunOptions;
use crate::base::error::{Error, Result};
use crate::client::Access;
use crate::model::metric::Metric;
use crate::model::plan::{Cache, Goal, Plan};
use crate::protocol::Protocol;
use crate::render::RunFormat;

/// Fields with which a cold run keeps the server's prefix cache from being used.
const CACHE_FIELDS: [&str; 2] = ["cache_salt", "cache_prompt"];

pub(super) fn refuse<T>(message: impl Into<String>) -> Result<T> {
    Err(Error::Input(message.into()))
}

pub(super) fn check_options(options: &RunOptions, protocol: Protocol) -> Result<()> {
    if options.base_url.is_empty() && options.simulate.is_none() {
        return refuse(
            "name a server with --base-url http://localhost:8000, start one with --serve, or try --simulate",
        );
    }
    if options.rounds.is_some() && options.num_prompts.is_empty() {
        return refuse(
            "--rounds needs --num-prompts, the requests in a round; a typed --max-seconds replaces a profile's",
        );
    }
    if options.corpus.is_some() && options.input_tokens.is_empty() {
        return refuse("--corpus needs --input-tokens; for a file of whole prompts use --dataset");
    }
    if options.reference_sigma.is_some() && options.reference.is_none() {
        return refuse("--reference-sigma needs --reference, the score to test against");
    }
    if let Some(extra_body) = &options.extra_body {
        check_extra_body(extra_body, protocol, options.cache.unwrap_or_default())?;
    }
    Ok(())
}

fn check_extra_body(fields: &Map<String, Value>, protocol: Protocol, cache: Cache) -> Result<()> {
    let reserved = protocol.capabilities().reserved_fields;
    if let Some((field, fix)) = reserved.iter().find(|(field, _)| fields.contains_key(*field)) {
        return refuse(format!("--extra-body cannot set `{field}`: {fix}"));
    }
    if fields.get("n").is_some_and(|n| *n != 1) {
        return refuse(
            "--extra-body cannot set `n`: several replies in one stream have no single TTFT or TPOT",
        );
    }
    if cache == Cache::Cold
        && let Some(field) = CACHE_FIELDS.into_iter().find(|field| fields.contains_key(*field))
    {
        return refuse(format!(
            "--extra-body sets `{field}`, which a cold run sets itself: add --cache keep"
        ));
    }
    Ok(())
}

pub(super) fn check_format(options: &RunOptions) -> Result<()> {
    if options.format == Some(RunFormat::PpTg) && options.depth.is_empty() {
        return refuse(
            "--format pp-tg needs --depth, such as 0,4096, and --input-tokens; or try --profile context-depth",
        );
    }
    Ok(())
}

pub(super) fn check_replicas(accesses: &[Access]) -> Result<()> {
    let address = |access: &Access| access.target.api("").as_str().replace("//localhost", "//127.0.0.1");
    let addresses: HashSet<String> = accesses.iter().map(address).collect();
    if addresses.len() < accesses.len() {
        return refuse("--base-url names one server twice: give each replica once");
    }
    Ok(())
}

pub(super) fn check_plan(plan: &Plan) -> Result<()> {
    plan.check_stored().map_err(|why| Error::Input(format!("the plan cannot be run: {why}")))?;
    let capabilities = plan.protocol.capabilities();
    if needs_messages(plan) && !capabilities.takes_messages {
        return refuse("turns and questions need chat: leave /completions out of --base-url");
    }
    // A target that can never apply, or never be met, would otherwise be found out only after the run.
    for slo in &plan.slos {
        if !plan.points.iter().any(|point| slo.applies_to(point.workload)) {
            return refuse(format!("--slo {slo} holds for no point: add its length to --input-tokens"));
        }
        if slo.metric == Metric::HarmonyErrors && !capabilities.parses_replies {
            return refuse(format!("--slo {slo} needs --endpoint chat: no reply parser runs on completions"));
        }
    }
    Ok(())
}

fn needs_messages(plan: &Plan) -> bool {
    match plan.goal {
        Goal::Accuracy(_) => true,
        Goal::Sweep | Goal::Search(_) | Goal::Soak(_) => {
            plan.workload_options.conversations.is_some() && plan.workload_options.trace.is_none()
        }
    }
}
