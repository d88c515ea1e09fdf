//! The points of a run: every workload at every load, for each repeat.

use std::collections::{BTreeSet, HashSet};

use super::checks::refuse;
use super::goal::GoalValues;
use super::values::{LengthPair, NumberList, flatten};
use super::{RunOptions, pooling};
use crate::base::error::Result;
use crate::base::text::counted;
use crate::model::plan::{Count, Load, MAX_POINTS, Point, PointTemplate, Sampling, Workload};
use crate::protocol::Task;

const MAX_CONCURRENCY: u32 = 1_000_000;
const MAX_INPUT_TOKENS: u32 = 16_000_000;
const MAX_INPUTS_PER_REQUEST: u32 = 16_384;
const DEFAULT_MAX_TOKENS: u32 = 256;

pub(super) fn resolve(options: &RunOptions, values: &GoalValues, task: Task) -> Result<Vec<Point>> {
    let lengths = lengths(options, values)?;
    let depths = axis("--depth", &flatten(&options.depth), MAX_INPUT_TOKENS)?;
    let [batch_sizes, documents] = pooling::sizes(options, task);
    let batch_sizes = axis("--batch-size", &batch_sizes, MAX_INPUTS_PER_REQUEST)?;
    let documents = axis("--documents", &documents, MAX_INPUTS_PER_REQUEST)?;
    let loads = loads(options, values)?;
    let templates = templates(values, loads.len())?;
    let repeats = options.repeats.unwrap_or(1);
    let total = [lengths.len(), depths.len(), batch_sizes.len(), documents.len(), loads.len()]
        .into_iter()
        .fold(repeats as usize, usize::saturating_mul);
    if total > MAX_POINTS {
        return refuse(format!("the sweep has {total} points, past the limit of {MAX_POINTS}: split it"));
    }

    let prompts_have_limits = values.sampling == Some(Sampling::Vllm) || options.trace.is_some();
    let default_max_tokens =
        if prompts_have_limits || task.is_pooling() { None } else { Some(DEFAULT_MAX_TOKENS) };
    let mut workloads = Vec::new();
    for &(input_tokens, max_tokens) in &lengths {
        let max_tokens = max_tokens.or(default_max_tokens);
        for &depth in &depths {
            for &batch_size in &batch_sizes {
                workloads.extend(documents.iter().map(|&documents| Workload {
                    input_tokens,
                    max_tokens,
                    depth,
                    batch_size,
                    documents,
                    own_documents: false,
                }));
            }
        }
    }
    workloads.iter().copied().try_for_each(check_request_size)?;

    let mut points = Vec::with_capacity(total);
    for repeat in 1..=repeats {
        for &workload in &workloads {
            for (&load, template) in loads.iter().zip(&templates) {
                points.push(template.point(workload, load, repeat, repeats > 1));
            }
        }
    }
    Ok(points)
}

fn check_request_size(workload: Workload) -> Result<()> {
    let (Some(tokens), Some(inputs)) = (workload.input_tokens, workload.inputs_per_request()) else {
        return Ok(());
    };
    if tokens.saturating_mul(inputs) > MAX_INPUT_TOKENS {
        return refuse(format!(
            "{inputs} inputs of {tokens} tokens are past a request's limit of {MAX_INPUT_TOKENS}"
        ));
    }
    Ok(())
}

/// Gives the lengths of `--lengths` to the two flags that it stands for, so that their checks and defaults apply.
pub(super) fn spread_length_pairs(options: &mut RunOptions) {
    let pairs = flatten(&options.lengths);
    if pairs.is_empty() {
        return;
    }
    let distinct = |length: fn(&LengthPair) -> u32| {
        vec![NumberList(Vec::from_iter(pairs.iter().map(length).collect::<BTreeSet<u32>>()))]
    };
    options.input_tokens = distinct(|pair| pair.input_tokens);
    options.max_tokens = distinct(|pair| pair.max_tokens);
}

/// Input and output lengths: the pairs that were given, or else every combination.
fn lengths(options: &RunOptions, values: &GoalValues) -> Result<Vec<(Option<u32>, Option<u32>)>> {
    let inputs = axis("--input-tokens", &flatten(&options.input_tokens), MAX_INPUT_TOKENS)?;
    let outputs = axis("--max-tokens", &values.max_tokens, u32::MAX)?;
    let pairs = flatten(&options.lengths);
    if pairs.is_empty() {
        if inputs.len().saturating_mul(outputs.len()) > MAX_POINTS {
            return refuse(format!("the sweep has more points than the limit of {MAX_POINTS}: split it"));
        }
        let combinations =
            inputs.iter().flat_map(|&input| outputs.iter().map(move |&output| (input, output)));
        return Ok(combinations.collect());
    }
    let mut seen = HashSet::new();
    for &LengthPair { input_tokens, max_tokens } in &pairs {
        if !seen.insert((input_tokens, max_tokens)) {
            return refuse(format!(
                "--lengths lists {input_tokens}:{max_tokens} twice: to measure a point again, use --repeats"
            ));
        }
    }
    Ok(pairs.iter().map(|pair| (Some(pair.input_tokens), Some(pair.max_tokens))).collect())
}

/// One for each load.
fn templates(values: &GoalValues, loads: usize) -> Result<Vec<PointTemplate>> {
    let template = values.point_template();
    match values.num_prompts.len() {
        0 | 1 => Ok(vec![template; loads]),
        counts if counts == loads => Ok(values
            .num_prompts
            .iter()
            .map(|&count| PointTemplate { num_prompts: Some(count), ..template })
            .collect()),
        counts => refuse(format!(
            "--num-prompts has {counts} numbers for {}: give one for all, or one for each --concurrency or --rate",
            counted(loads as u64, "load")
        )),
    }
}

/// The values of one list flag, or `None` alone if it was not given.
fn axis(flag: &str, values: &[u32], max: u32) -> Result<Vec<Option<u32>>> {
    let mut seen = HashSet::new();
    for value in values {
        if !seen.insert(value) {
            return refuse(format!("{flag} lists {value} twice: to measure a point again, use --repeats"));
        }
    }
    if let Some(value) = values.iter().find(|&&value| value > max) {
        return refuse(format!("{flag} {value} is past the limit of {max}"));
    }
    if values.is_empty() {
        return Ok(vec![None]);
    }
    Ok(values.iter().copied().map(Some).collect())
}

fn loads(options: &RunOptions, values: &GoalValues) -> Result<Vec<Load>> {
    let concurrencies = axis("--concurrency", &values.concurrency, MAX_CONCURRENCY)?;
    let open_loads = open_loads(options, values);
    if open_loads.is_empty() {
        return Ok(concurrencies
            .into_iter()
            .map(|concurrency| Load::Closed(concurrency.unwrap_or(1)))
            .collect());
    }
    let mut counts = values.num_prompts.iter().chain(&values.warmup);
    if values.concurrency.is_empty() && counts.any(|count| matches!(count, Count::PerWorker(_))) {
        return refuse(
            "an open loop has no concurrency to multiply: give --num-prompts and --warmup as plain numbers",
        );
    }
    for (index, load) in open_loads.iter().enumerate() {
        if open_loads[..index].contains(load) {
            return refuse(format!("{load} is listed twice: to measure a point again, use --repeats"));
        }
    }
    Ok(open_loads)
}

/// Empty for a closed loop.
fn open_loads(options: &RunOptions, values: &GoalValues) -> Vec<Load> {
    if options.trace.is_none() {
        return values.rates.iter().copied().map(Load::Rate).collect();
    }
    if options.asks_for_trace_sessions() {
        return Vec::new();
    }
    if options.trace_speed.is_empty() {
        return vec![Load::Trace(1.0)];
    }
    flatten(&options.trace_speed).into_iter().map(Load::Trace).collect()
}
