//! How a run was made, in words, from its plan and its summary.

use crate::analysis::Summary;
use crate::base::text::counted;
use crate::base::units::duration;
use crate::dataset::IMAGES_FIELD;
use crate::model::plan::{Cache, Goal, Plan, Sampling};
use crate::model::record::RunInfo;
use crate::protocol::CacheBust;
use crate::render::words::{self, ValueRange, amount, joined_with_and, paragraph, saturating_sum};

/// Topics, and what there is to say on each.
pub(super) fn statements(summary: &Summary) -> Vec<(String, String)> {
    let run = &summary.run;
    let plan = &run.plan;
    let all = [
        ("Load", Some(load(plan))),
        ("Machines", machines(run)),
        ("Verdict", paragraph([goal(&plan.goal), slos(plan)])),
        ("Prompts", Some(prompts(run))),
        ("Workload", workload(plan)),
        ("Images", images(run)),
        ("Replies", Some(replies(plan).to_owned())),
        ("Sampling", (!plan.is_pooling()).then(|| sampling(plan))),
        ("Prefix cache", Some(cache(plan).to_owned())),
        ("Warm-up", warmup(plan)),
        ("Each point", Some(caps(plan))),
        ("Failures", Some(failures(plan))),
        ("Token counts", token_counts(summary)),
        ("Server metrics", server_metrics(summary)),
    ];
    all.into_iter().filter_map(|(topic, text)| Some((topic.to_owned(), text?))).collect()
}

/// Like `duration`, but short times keep their fraction.
fn exact_duration(seconds: f64) -> String {
    if seconds < 60.0 { format!("{seconds}s") } else { duration(seconds) }
}

fn count_range(counts: impl Iterator<Item = u64>) -> Option<ValueRange> {
    ValueRange::of(counts.map(|count| count as f64), |count| count.to_string())
}

fn load(plan: &Plan) -> String {
    let version = if plan.protocol.is_in_tei_dialect() { "" } else { "/v1" };
    let streamed = if plan.is_pooling() { "" } else { "streamed " };
    let requests = format!("{streamed}requests to {version}/{}", plan.protocol.path());
    let mut text = if plan.is_open_loop() {
        let when = match plan.workload_options.arrivals {
            Some(arrivals) => format!("as {arrivals}"),
            None => "at the trace's times".to_owned(),
        };
        format!(
            "An open loop of {requests}: they were due {when}, whether or not earlier \
             ones had ended. The takeaways and any SLO count latency from when a request was due; the charts \
             by load and the table under them count it from the send."
        )
    } else {
        format!(
            "A closed loop of {requests}: the concurrency is held, by sending a request the \
             moment one ends. A slower server is therefore sent less, and these latencies understate what \
             users who arrive regardless would see from an overloaded one."
        )
    };
    let repeats = plan.points.iter().map(|point| point.repeat).max().unwrap_or(0);
    // A search repeats only some loads, to confirm them.
    if repeats > 1 && !plan.goal.chooses_points() {
        text += &format!(" The plan has {repeats} repeats of the sweep, each a point of its own.");
    }
    text
}

fn machines(run: &RunInfo) -> Option<String> {
    let shards = run.shards.first().map(|first| {
        format!(
            "The load was split over {} processes, whose records were joined by their machines' clocks.",
            first.shard.count
        )
    });
    let subject = if run.plan.is_open_loop() { "The requests" } else { "The connections" };
    let replicas = match run.plan.replicas.len() {
        0 => None,
        count => Some(format!("{subject} went to {count} replicas in turn.")),
    };
    paragraph([shards, replicas])
}

fn goal(goal: &Goal) -> Option<String> {
    match goal {
        Goal::Search(search) => Some(format!(
            "The load was doubled from {} towards {} and then bisected, \
             and both sides of the edge were measured again.",
            search.lowest,
            search.load(search.highest)
        )),
        Goal::Soak(soak) => Some(format!(
            "Windows of {} were held against the first steady ones, and may be up to {}% worse.",
            exact_duration(soak.window_s),
            amount(100.0 * soak.max_drift)
        )),
        Goal::Sweep | Goal::Accuracy(_) => None,
    }
}

fn slos(plan: &Plan) -> Option<String> {
    if plan.slos.is_empty() {
        return None;
    }
    let targets: Vec<String> = plan.slos.iter().map(ToString::to_string).collect();
    Some(format!(
        "The SLOs are {}. For a latency, failed requests count as misses, \
         and so do cut-off ones that were past the limit.",
        joined_with_and(&targets)
    ))
}

fn prompts(run: &RunInfo) -> String {
    let plan = &run.plan;
    let name = words::name(&run.dataset.name);
    let order = match plan.sampling {
        None if plan.workload_options.trace.is_some() => {
            return format!("Synthetic, with the lengths and any shared blocks of {name}.");
        }
        None => return format!("Synthetic, cut from {name} to the stated length as the server counts it."),
        Some(Sampling::InOrder) => "in order".to_owned(),
        Some(Sampling::Shuffled) => format!("shuffled with seed {}", plan.seed),
        Some(Sampling::Vllm) => format!("picked as vllm bench serve does with seed {}", plan.seed),
    };
    let count = run.dataset.prompts.map_or_else(|| "prompts".to_owned(), |count| counted(count, "prompt"));
    let reuse = if plan.reuse_prompts { "starts over if it runs out" } else { "ends if it runs out" };
    let skipped = match saturating_sum(run.dataset.skipped.iter().map(|skipped| skipped.rows)) {
        0 => String::new(),
        rows => format!(" {} of the file could not be used.", counted(rows, "row")),
    };
    let unplayed =
        run.dataset.unplayed_conversations.map(|_| " Only the first turn of a conversation was sent.");
    let unplayed = unplayed.unwrap_or_default();
    format!("From {name}: {count}, {order}. Each point starts at the first, and {reuse}.{skipped}{unplayed}")
}

fn workload(plan: &Plan) -> Option<String> {
    let options = &plan.workload_options;
    let shared_prefix = options.shared_prefix.map(|prefix| {
        format!(
            "Prompts began in turn with {} of {} tokens, each sent once beforehand.",
            counted(prefix.groups.into(), "shared text"),
            prefix.tokens
        )
    });
    let jitter = options.length_jitter.map(|share| {
        format!(
            "Each request's lengths were drawn evenly from within {}% of the stated ones.",
            amount(100.0 * share)
        )
    });
    let conversations = options.conversations.map(|conversations| {
        let pauses = if conversations.has_recorded_pauses {
            "as far apart as the file says".to_owned()
        } else if options.sessions.long_tail {
            format!("with lognormal lengths and pauses of {} on average", exact_duration(conversations.think_s))
        } else {
            format!("{} apart", exact_duration(conversations.think_s))
        };
        let history = if options.trace.is_some() { "" } else { ", with the model's own answers as history" };
        format!(
            "Each prompt opened a conversation of up to {}, {pauses}{history}. Counts of prompts are of conversations.",
            counted(conversations.turns.into(), "turn"),
        )
    });
    let midway =
        plan.points.iter().any(|point| plan.starts_midway(point)).then(|| {
            "The sessions began at evenly spread depths, each after one unmeasured turn.".to_owned()
        });
    let scale = options.sessions.scale.map(|scale| {
        format!(
            "The prompts were scaled to {}% of the asked lengths, to fit the context.",
            amount(100.0 * scale)
        )
    });
    let grading = match plan.goal {
        Goal::Accuracy(accuracy) => Some(format!(
            "Each question came after {}. Only the answer was graded, not the reasoning; \
             a reply that failed or was cut short is ungraded.",
            counted(accuracy.few_shot.into(), "worked example")
        )),
        Goal::Sweep | Goal::Search(_) | Goal::Soak(_) => None,
    };
    paragraph([context_depth(plan), shared_prefix, jitter, conversations, midway, scale, grading])
}

fn context_depth(plan: &Plan) -> Option<String> {
    if plan.points.iter().all(|point| point.workload.depth.unwrap_or(0) == 0) {
        return None;
    }
    let caching = match plan.cache {
        Cache::Keep => "each request's was put into the cache beforehand",
        Cache::Cold => "it was read anew each time",
    };
    Some(format!("Each prompt stood behind a context of the stated depth; {caching}."))
}

fn images(run: &RunInfo) -> Option<String> {
    let is_cold = run.plan.cache == Cache::Cold;
    if let Some(images) = run.plan.workload_options.images {
        let repeats = if is_cold { "no two alike" } else { "the same at each point" };
        return Some(format!("Each prompt had {images} behind its text: PNGs of random tiles, {repeats}."));
    }
    let repeats =
        if run.plan.varies_row_images() { " One that came again had a few other pixels." } else { "" };
    run.dataset.sent(IMAGES_FIELD).then(|| format!("The rows' own.{repeats}"))
}

fn replies(plan: &Plan) -> &'static str {
    if plan.is_pooling() {
        "Each was timed to its last byte, and its results were checked afterwards."
    } else if plan.request.forces_length() {
        "The server was asked to ignore the end of text, to force every reply to its full length."
    } else {
        "Not forced to a length: each ended by itself or at its token limit."
    }
}

fn sampling(plan: &Plan) -> String {
    let mut settings = vec![match request_field(plan, &["temperature"]) {
        Some(value) => format!("Temperature {value}"),
        None => "The server's default temperature".to_owned(),
    }];
    let effort_path = plan.protocol.capabilities().reasoning_effort_path;
    for (path, name) in [(&["top_p"][..], "top-p"), (&["top_k"], "top-k"), (effort_path, "reasoning effort")]
    {
        if let Some(value) = request_field(plan, path) {
            settings.push(format!("{name} {value}"));
        }
    }
    joined_with_and(&settings) + "."
}

/// A whole number has no decimals, and a string no quotes.
fn request_field(plan: &Plan, path: &[&str]) -> Option<String> {
    let (field, keys) = path.split_first()?;
    let value = keys.iter().fold(plan.request.fields.get(*field)?, |value, key| &value[key]);
    if value.is_null() {
        return None;
    }
    let text = if let Some(number) = value.as_f64() {
        number.to_string()
    } else if let Some(string) = value.as_str() {
        string.to_owned()
    } else {
        value.to_string()
    };
    Some(words::name(&text))
}

fn cache(plan: &Plan) -> &'static str {
    match plan.request.cache_bust {
        Some(CacheBust::CacheSalt) => "Kept cold by a new cache_salt in each request.",
        Some(CacheBust::CachePrompt) => "Kept cold by cache_prompt: false in each request.",
        Some(CacheBust::Marker) if plan.shares_prefixes() => {
            "Only what the workload shares within a point could be cached: \
             the text opens with other words at each point."
        }
        Some(CacheBust::Marker) => {
            "Kept cold by a few different words before each prompt. \
             The start of a chat template can still be cached."
        }
        None => match plan.cache {
            Cache::Cold if plan.is_pooling() => {
                "This engine keeps no inputs from earlier requests, so none was marked."
            }
            Cache::Cold => "Meant to be cold, but the plan records no method.",
            Cache::Keep => {
                "Left alone: prompts were sent as they are, so a request may have profited from an earlier \
                 one."
            }
        },
    }
}

fn warmup(plan: &Plan) -> Option<String> {
    if plan.points.is_empty() {
        return None;
    }
    let counts = || plan.points.iter().filter_map(|point| point.warmup);
    let requests = match count_range(counts()) {
        None => "As many short requests as the concurrency".to_owned(),
        Some(_) if counts().all(|count| count == 0) => return Some("None.".to_owned()),
        Some(_) if counts().all(|count| count == 1) => "One full-size request".to_owned(),
        Some(range) => format!("{range} full-size requests"),
    };
    Some(format!("{requests} before each point, with other prompts. No metric includes the warm-up."))
}

fn request_cap(plan: &Plan) -> Option<String> {
    let caps =
        || plan.points.iter().filter_map(|point| Some((point.num_prompts?, u64::from(point.workers()))));
    let (first_cap, first_workers) = caps().next()?;
    let per_worker = first_cap.checked_div(first_workers).unwrap_or(0);
    let requests = if caps().all(|(cap, _)| cap == first_cap) {
        counted(first_cap, "request")
    } else if caps().all(|(cap, workers)| per_worker.checked_mul(workers) == Some(cap)) {
        format!("{per_worker} times as many requests as the concurrency")
    } else {
        format!("{} requests", count_range(caps().map(|(cap, _)| cap))?)
    };
    Some(match plan.rounds {
        Some(rounds) => format!("{} of {requests}", counted(rounds.into(), "round")),
        None => requests,
    })
}

fn caps(plan: &Plan) -> String {
    let mut text = match (request_cap(plan), plan.max_seconds.map(exact_duration)) {
        (Some(requests), Some(time)) => {
            format!("Sending stopped after {requests} or {time}, whichever came first.")
        }
        (Some(cap), None) | (None, Some(cap)) => format!("Sending stopped after {cap}."),
        (None, None) => "Sending stopped when the prompts ran out.".to_owned(),
    };
    if plan.max_seconds.is_some() {
        text += &format!(
            " Requests in flight at the time cap had {} to finish before they were cut off.",
            exact_duration(plan.drain_seconds)
        );
    }
    if let Some(seconds) = plan.total_seconds {
        text += &format!(" The whole job was capped at {}.", exact_duration(seconds));
    }
    text
}

fn failures(plan: &Plan) -> String {
    format!(
        "No measured request was retried. One failed if it took over {}, \
         or was silent for {} once its reply had begun.",
        exact_duration(plan.request_timeout),
        exact_duration(plan.idle_timeout)
    )
}

fn token_counts(summary: &Summary) -> Option<String> {
    let mut all_tokens = 0.0;
    let mut estimated_tokens = 0.0;
    for point in &summary.points {
        if let Some(share) = point.estimated_share {
            all_tokens += point.main_tokens() as f64;
            estimated_tokens += point.main_tokens() as f64 * share;
        }
    }
    if all_tokens == 0.0 {
        return None;
    }
    Some(match 100.0 * estimated_tokens / all_tokens {
        0.0 => "All from the server's own usage reports.".to_owned(),
        100.0.. => "All estimated by the client, since the server reported no usage.".to_owned(),
        percent => format!(
            "From the server's own usage reports; for {}% of the {} there was none, \
             and the client estimated them.",
            amount(percent),
            summary.run.plan.main_metrics().priced_tokens
        ),
    })
}

fn server_metrics(summary: &Summary) -> Option<String> {
    if summary.points.iter().all(|point| point.server.is_none()) {
        return None;
    }
    Some(
        "From the server's metrics, read about once a second. They include the work of any other client."
            .to_owned(),
    )
}
