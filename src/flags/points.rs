//! The points of a run: every workload at every load, for each repeat.

use std::collections::HashSet;

use super::RunOptions;
use super::checks::refuse;
use super::goal::GoalValues;
use super::values::flatten;
use crate::base::error::Result;
use crate::model::plan::{Count, Load, MAX_POINTS, Point, Sampling, Workload};

const MAX_CONCURRENCY: u32 = 1_000_000;
const MAX_INPUT_TOKENS: u32 = 16_000_000;
const DEFAULT_MAX_TOKENS: u32 = 256;

pub(super) fn resolve(options: &RunOptions, values: &GoalValues) -> Result<Vec<Point>> {
    let inputs = axis("--input-tokens", &flatten(&options.input_tokens), MAX_INPUT_TOKENS)?;
    let outputs = axis("--max-tokens", &values.max_tokens, u32::MAX)?;
    let depths = axis("--depth", &flatten(&options.depth), MAX_INPUT_TOKENS)?;
    let loads = loads(options, values)?;
    let repeats = options.repeats.unwrap_or(1);
    let total = [inputs.len(), outputs.len(), depths.len(), loads.len()]
        .into_iter()
        .fold(repeats as usize, usize::saturating_mul);
    if total > MAX_POINTS {
        return refuse(format!("the sweep has {total} points, past the limit of {MAX_POINTS}: split it"));
    }

    let prompts_have_limits = values.sampling == Some(Sampling::Vllm) || options.trace.is_some();
    let default_max_tokens = if prompts_have_limits { None } else { Some(DEFAULT_MAX_TOKENS) };
    let mut workloads = Vec::new();
    for &input_tokens in &inputs {
        for &max_tokens in &outputs {
            for &depth in &depths {
                workloads.push(Workload {
                    input_tokens,
                    max_tokens: max_tokens.or(default_max_tokens),
                    depth,
                });
            }
        }
    }

    let template = values.point_template();
    let mut points = Vec::with_capacity(total);
    for repeat in 1..=repeats {
        for &workload in &workloads {
            for &load in &loads {
                points.push(template.point(workload, load, repeat, repeats > 1));
            }
        }
    }
    Ok(points)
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
    let is_per_worker = |count: Option<Count>| matches!(count, Some(Count::PerWorker(_)));
    if values.concurrency.is_empty() && (is_per_worker(values.num_prompts) || is_per_worker(values.warmup)) {
        return refuse(
            "an open loop has no number of workers to multiply: give --num-prompts and --warmup as plain numbers",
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
