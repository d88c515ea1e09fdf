//! The flags that make requests other than independent prompts in a closed loop, and how they go together.

use serde::{Deserialize, Serialize};

use super::load::{Arrivals, Pattern};
use super::{Cache, Endpoint, Plan, Point, RunOptions};
use crate::dataset::Sampling;
use crate::error::{Error, Result};

/// Each part is absent unless it was asked for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Shaping {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arrivals: Option<Arrivals>,
    /// The file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shared_prefix: Option<SharedPrefix>,
    /// Each length is drawn evenly from within this share of the asked one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub length_jitter: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub conversations: Option<Conversations>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SharedPrefix {
    pub tokens: u32,
    pub groups: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Conversations {
    pub turns: u32,
    pub think_s: f64,
}

impl Shaping {
    pub(super) fn of(options: &RunOptions) -> Result<Self> {
        check(options)?;
        let pattern = options.arrivals.unwrap_or(if options.burstiness.is_some() {
            Pattern::Gamma
        } else {
            Pattern::Poisson
        });
        let burstiness = (pattern != Pattern::Constant).then(|| options.burstiness.unwrap_or(1.0));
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
    let is_gamma = options.arrivals.is_none_or(|pattern| pattern == Pattern::Gamma);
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
            options.arrivals == Some(Pattern::Gamma) && options.burstiness.is_none(),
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
            options.turns.is_some() && options.endpoint == Some(Endpoint::Completions),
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

impl Plan {
    /// The start that a point's prompts have in common. A cached context is each user's own.
    pub fn prefix_of(&self, point: &Point) -> Option<SharedPrefix> {
        let context = point.workload.depth.filter(|&tokens| tokens > 0 && self.cache == Cache::Keep);
        context
            .map(|tokens| SharedPrefix { tokens, groups: point.busy_workers() })
            .or(self.shaping.shared_prefix)
    }

    /// Whether requests are meant to profit from earlier ones of their point.
    pub fn shares_prefixes(&self) -> bool {
        let Shaping { trace, conversations, .. } = &self.shaping;
        trace.is_some()
            || conversations.is_some()
            || self.points.iter().any(|point| self.prefix_of(point).is_some())
    }

    /// Whether there may be times with no request in flight.
    pub fn has_pauses(&self) -> bool {
        self.is_open_loop()
            || self.shaping.conversations.is_some_and(|conversations| conversations.think_s > 0.0)
    }

    pub fn is_open_loop(&self) -> bool {
        self.shaping.arrivals.is_some() || self.shaping.trace.is_some()
    }
}
