//! The flags that make requests other than independent prompts in a closed loop, and how they go together.

use super::RunOptions;
use crate::base::error::{Error, Result};
use crate::model::plan::{ArrivalPattern, Arrivals, Conversations, Sampling, SharedPrefix, WorkloadOptions};
use crate::protocol::Protocol;

impl WorkloadOptions {
    pub(super) fn of(options: &RunOptions) -> Result<Self> {
        check(options)?;
        let pattern = options.arrivals.unwrap_or(if options.burstiness.is_some() {
            ArrivalPattern::Gamma
        } else {
            ArrivalPattern::Poisson
        });
        let burstiness = (pattern != ArrivalPattern::Constant).then(|| options.burstiness.unwrap_or(1.0));
        Ok(Self {
            arrivals: (!options.rate.is_empty()).then_some(Arrivals { pattern, burstiness }),
            trace: options.trace.as_ref().map(|path| path.display().to_string()),
            shared_prefix: options
                .shared_prefix
                .map(|tokens| SharedPrefix { tokens, groups: options.prefix_groups.unwrap_or(1) }),
            length_jitter: options.length_jitter.filter(|&share| share > 0.0),
            conversations: options
                .turns
                .map(|turns| Conversations { turns, think_s: options.think_time.unwrap_or(0.0) }),
        })
    }
}

fn check(options: &RunOptions) -> Result<()> {
    let (synthetic, paced, traced) =
        (!options.input_tokens.is_empty(), !options.rate.is_empty(), options.trace.is_some());
    let shortest = options
        .input_tokens
        .iter()
        .flat_map(|list| &list.0)
        .min()
        .map(|&tokens| f64::from(tokens) * (1.0 - options.length_jitter.unwrap_or(0.0)));
    let loads = options.concurrency.iter().flat_map(|list| &list.0).count();
    let is_gamma = options.arrivals.is_none_or(|pattern| pattern == ArrivalPattern::Gamma);
    let mistakes = [
        (
            !options.depth.is_empty() && !synthetic,
            "--depth needs --input-tokens, the length of the prompt behind the context",
        ),
        (
            options.shared_prefix.is_some() && !synthetic,
            "--shared-prefix needs --input-tokens, the length of the whole prompt",
        ),
        (
            options.shared_prefix.is_some() && !options.depth.is_empty(),
            "--shared-prefix and --depth each put text before the prompt: give one",
        ),
        (
            options
                .shared_prefix
                .zip(shortest)
                .is_some_and(|(prefix, shortest)| f64::from(prefix) >= shortest),
            "--shared-prefix is a part of --input-tokens, so it must be shorter than every prompt",
        ),
        (
            options.prefix_groups.is_some() && options.shared_prefix.is_none(),
            "--prefix-groups needs --shared-prefix",
        ),
        (options.length_jitter.is_some_and(|share| share >= 1.0), "--length-jitter must be under 100%"),
        (
            (options.arrivals.is_some() || options.burstiness.is_some()) && !paced,
            "--arrivals and --burstiness need --rate",
        ),
        (
            options.burstiness.is_some() && !is_gamma,
            "--burstiness is the shape of --arrivals gamma: leave one out",
        ),
        (
            options.arrivals == Some(ArrivalPattern::Gamma) && options.burstiness.is_none(),
            "--arrivals gamma needs --burstiness: under 1 is burstier than Poisson",
        ),
        (
            (paced || traced) && loads > 1,
            "in an open loop --concurrency is a cap on the requests in flight: give one, or none",
        ),
        (
            (paced || traced) && options.rounds.is_some(),
            "--rounds wait for each other, which an open loop never does: use --repeats",
        ),
        (
            !options.trace_speed.is_empty() && !traced,
            "there is no trace to replay at that --trace-speed: name one with --trace FILE",
        ),
        (
            traced && paced,
            "a trace has its own arrivals: change their pace with --trace-speed instead of --rate",
        ),
        (
            traced && (synthetic || options.dataset.is_some() || options.sampling.is_some()),
            "a trace has its own prompts: leave out --dataset, --sampling and --input-tokens",
        ),
        (traced && options.length_jitter.is_some(), "a trace has its own lengths: leave out --length-jitter"),
        (
            options.turns.is_some() && options.dataset.is_none(),
            "--turns needs a --dataset of conversations, such as ShareGPT or MT-Bench",
        ),
        (
            options.turns.is_some() && options.endpoint == Some(Protocol::Completions),
            "--turns needs --endpoint chat",
        ),
        (
            options.turns.is_some() && options.sampling == Some(Sampling::Vllm),
            "--sampling vllm takes single turns: with --turns use in-order or shuffled",
        ),
        (
            options.think_time.is_some() && options.turns.is_none(),
            "--think-time is the pause between --turns: give that too",
        ),
    ];
    mistakes
        .into_iter()
        .find(|(is_made, _)| *is_made)
        .map_or(Ok(()), |(_, message)| Err(Error::Input(message.to_owned())))
}
