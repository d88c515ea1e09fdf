//! The flags that make requests other than independent prompts in a closed loop, and how they go together.

use super::checks::refuse;
use super::values::flatten;
use super::{RunOptions, images};
use crate::base::error::Result;
use crate::model::plan::{
    ArrivalPattern, Arrivals, Conversations, Sampling, SessionOptions, SharedPrefix, WorkloadOptions,
};

/// A gamma distribution of this shape is exponential, which makes the arrivals Poisson.
const POISSON_BURSTINESS: f64 = 1.0;

pub(super) fn resolve(options: &RunOptions) -> WorkloadOptions {
    let groups = options.prefix_groups.unwrap_or(1);
    let think_s = options.think_time.unwrap_or(0.0);
    WorkloadOptions {
        arrivals: arrivals(options),
        trace: options.trace.as_ref().map(|path| path.display().to_string()),
        shared_prefix: options.shared_prefix.map(|tokens| SharedPrefix { tokens, groups }),
        length_jitter: options.length_jitter.filter(|&share| share > 0.0),
        conversations: options.turns.map(|turns| Conversations {
            turns,
            think_s,
            has_recorded_pauses: false,
        }),
        images: images::resolve(options),
        sessions: SessionOptions {
            are_agents: has_synthetic_sessions(options) || options.asks_for_trace_sessions(),
            turn_tokens: options.turn_tokens,
            long_tail: options.long_tail,
            max_think_s: options.max_think_time,
            max_context: options.max_context,
            scale_from: options.scale_from,
            scale: None,
            header: options.session_header.clone(),
        },
    }
}

fn has_synthetic_sessions(options: &RunOptions) -> bool {
    options.turns.is_some() && !options.input_tokens.is_empty()
}

fn arrivals(options: &RunOptions) -> Option<Arrivals> {
    if options.rate.is_empty() {
        return None;
    }
    let default = if options.burstiness.is_some() { ArrivalPattern::Gamma } else { ArrivalPattern::Poisson };
    let pattern = options.arrivals.unwrap_or(default);
    let burstiness = match pattern {
        ArrivalPattern::Constant => None,
        ArrivalPattern::Poisson | ArrivalPattern::Gamma => {
            Some(options.burstiness.unwrap_or(POISSON_BURSTINESS))
        }
    };
    Some(Arrivals { pattern, burstiness })
}

pub(super) fn check(options: &RunOptions) -> Result<()> {
    check_row_flags(options)?;
    check_lengths(options)?;
    check_arrivals(options)?;
    check_open_loop(options)?;
    check_trace(options)?;
    check_turns(options)?;
    check_synthetic_sessions(options)?;
    check_session_header(options)
}

fn check_row_flags(options: &RunOptions) -> Result<()> {
    if options.dataset.is_some() {
        return Ok(());
    }
    if options.prompt_template.is_some()
        || options.decimal_separator.is_some()
        || options.first_choice.is_some()
    {
        return refuse(
            "--prompt-template, --decimal-separator and --first-choice say how to read a --dataset: give that too",
        );
    }
    if options.dataset_format.is_some() && options.trace.is_none() {
        return refuse("--dataset-format says how to read a --dataset or a --trace: give one");
    }
    Ok(())
}

fn check_lengths(options: &RunOptions) -> Result<()> {
    if !options.depth.is_empty() && options.input_tokens.is_empty() {
        return refuse("--depth needs --input-tokens, the length of the prompt behind the context");
    }
    if let Some(prefix_tokens) = options.shared_prefix {
        check_shared_prefix(options, prefix_tokens)?;
    } else if options.prefix_groups.is_some() {
        return refuse("--prefix-groups needs --shared-prefix");
    }
    if options.length_jitter.is_some_and(|share| share >= 1.0) {
        return refuse("--length-jitter must be under 100%");
    }
    Ok(())
}

fn check_shared_prefix(options: &RunOptions, prefix_tokens: u32) -> Result<()> {
    let Some(min_input_tokens) = flatten(&options.input_tokens).into_iter().min() else {
        return refuse("--shared-prefix needs --input-tokens, the length of the whole prompt");
    };
    if !options.depth.is_empty() {
        return refuse("--shared-prefix and --depth each put text before the prompt: give one");
    }
    let min_jittered_tokens = f64::from(min_input_tokens) * (1.0 - options.length_jitter.unwrap_or(0.0));
    if f64::from(prefix_tokens) >= min_jittered_tokens {
        return refuse(
            "--shared-prefix is a part of --input-tokens, so it must be shorter than every prompt",
        );
    }
    Ok(())
}

fn check_arrivals(options: &RunOptions) -> Result<()> {
    let has_burstiness = options.burstiness.is_some();
    if (options.arrivals.is_some() || has_burstiness) && options.rate.is_empty() {
        return refuse("--arrivals and --burstiness need --rate");
    }
    match options.arrivals {
        Some(ArrivalPattern::Poisson | ArrivalPattern::Constant) if has_burstiness => {
            refuse("--burstiness is the shape of --arrivals gamma: leave one out")
        }
        Some(ArrivalPattern::Gamma) if !has_burstiness => {
            refuse("--arrivals gamma needs --burstiness: under 1 is burstier than Poisson")
        }
        Some(ArrivalPattern::Poisson | ArrivalPattern::Constant | ArrivalPattern::Gamma) | None => Ok(()),
    }
}

fn check_open_loop(options: &RunOptions) -> Result<()> {
    if options.rate.is_empty() && (options.trace.is_none() || options.asks_for_trace_sessions()) {
        return Ok(());
    }
    if flatten(&options.concurrency).len() > 1 {
        return refuse("in an open loop --concurrency is a cap on the requests in flight: give one, or none");
    }
    if options.rounds.is_some() {
        return refuse("--rounds wait for each other, which an open loop never does: use --repeats");
    }
    Ok(())
}

fn check_trace(options: &RunOptions) -> Result<()> {
    if options.trace.is_none() {
        if !options.trace_speed.is_empty() {
            return refuse("there is no trace to replay at that --trace-speed: name one with --trace FILE");
        }
        if options.trace_time_unit.is_some() || options.trace_block_tokens.is_some() {
            return refuse(
                "--trace-time-unit and --trace-block-tokens say how to read a --trace: give that too",
            );
        }
        return Ok(());
    }
    if !options.rate.is_empty() {
        return refuse(
            "a trace has its own arrivals: change their pace with --trace-speed instead of --rate",
        );
    }
    if !options.input_tokens.is_empty() || options.dataset.is_some() || options.sampling.is_some() {
        return refuse("a trace has its own prompts: leave out --dataset, --sampling and --input-tokens");
    }
    if options.asks_for_trace_sessions() && flatten(&options.trace_speed).len() > 1 {
        return refuse("--concurrency sets the load of a trace's sessions: give one --trace-speed, or none");
    }
    if options.length_jitter.is_some() {
        return refuse("a trace has its own lengths: leave out --length-jitter");
    }
    Ok(())
}

fn check_turns(options: &RunOptions) -> Result<()> {
    if options.trace.is_some() {
        return Ok(());
    }
    if options.turns.is_none() {
        if options.think_time.is_some() {
            return refuse("--think-time is the pause between --turns: give that too");
        }
        if options.max_think_time.is_some() || options.max_context.is_some() {
            return refuse("--max-think-time and --max-context are limits of sessions: give --turns too");
        }
        return Ok(());
    }
    if options.dataset.is_none() && options.input_tokens.is_empty() {
        return refuse(
            "--turns needs a --dataset of conversations, such as ShareGPT or MT-Bench, or --input-tokens for synthetic ones",
        );
    }
    if options.names_endpoint_without_messages() {
        return refuse("--turns needs --endpoint chat, responses or messages");
    }
    if options.sampling == Some(Sampling::Vllm) {
        return refuse("--sampling vllm takes single turns: with --turns use in-order or shuffled");
    }
    Ok(())
}

fn check_synthetic_sessions(options: &RunOptions) -> Result<()> {
    if !has_synthetic_sessions(options) {
        if options.turn_tokens.is_some() || options.long_tail || options.scale_from.is_some() {
            return refuse(
                "--turn-tokens, --long-tail and --scale-from shape synthetic sessions: give --input-tokens and --turns too",
            );
        }
        return Ok(());
    }
    if !options.depth.is_empty() {
        return refuse(
            "a session makes its own depth: leave out --depth, or give its context as --input-tokens",
        );
    }
    if options.scale_from.is_some() && options.slo.iter().any(|slo| slo.input_tokens.is_some()) {
        return refuse("--scale-from changes the input lengths, so an --slo cannot name one: leave that out");
    }
    Ok(())
}

fn check_session_header(options: &RunOptions) -> Result<()> {
    let Some(name) = &options.session_header else { return Ok(()) };
    let mut fixed_names = options.header.iter().filter_map(|header| header.split(':').next());
    if fixed_names.any(|fixed| fixed.trim().eq_ignore_ascii_case(name)) {
        return refuse(format!("--header and --session-header both set {name}: leave one out"));
    }
    Ok(())
}
