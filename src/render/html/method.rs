//! How a run was made, in words, from its plan and its figures.

use super::words::{self, amount, listed, range, total};
use crate::analysis::Summary;
use crate::base::text::counted;
use crate::base::units::duration;
use crate::model::plan::{Cache, Plan, Sampling};
use crate::model::record::RunInfo;
use crate::protocol::CacheBust;

/// Topics, and what there is to say on each.
pub(super) fn statements(summary: &Summary) -> Vec<(String, String)> {
    let (run, plan) = (&summary.run, &summary.run.plan);
    let all = [
        ("Load", Some(load(plan))),
        ("Machines", machines(run)),
        ("Verdict", verdict(plan)),
        ("Prompts", Some(prompts(run))),
        ("Workload", workload_options(run)),
        ("Replies", Some(replies(plan))),
        ("Sampling", Some(sampling(plan))),
        ("Prefix cache", Some(cache(plan).to_owned())),
        ("Warm-up", warmup(plan)),
        ("Each point", Some(caps(plan))),
        ("Failures", Some(failures(plan))),
        ("Token counts", token_counts(summary)),
        ("Server figures", server_figures(summary)),
    ];
    all.into_iter().filter_map(|(topic, words)| Some((topic.to_owned(), words?))).collect()
}

/// Short times keep their fraction.
fn span(seconds: f64) -> String {
    if seconds < 60.0 { format!("{seconds}s") } else { duration(seconds) }
}

fn load(plan: &Plan) -> String {
    let repeats = plan
        .points
        .iter()
        .map(|point| point.repeat)
        .max()
        .filter(|&repeats| repeats > 1 && plan.goal.search().is_none());
    let repeats = repeats
        .map(|repeats| format!(" The plan has {repeats} repeats of the sweep, each a point of its own."));
    if plan.is_open_loop() {
        let arrivals = plan
            .workload_options
            .arrivals
            .map_or_else(|| "at the trace's times".to_owned(), |arrivals| format!("as {arrivals}"));
        return format!(
            "An open loop of streamed requests to /v1/{}: they were due {arrivals}, whether or not earlier ones had ended. \
             The opening and any SLO count latency from when a request was due; the charts by load and the main table count it from the send.{}",
            plan.protocol.path(),
            repeats.unwrap_or_default()
        );
    }
    format!(
        "A closed loop of streamed requests to /v1/{}: each user sends its next request the moment its last one \
         ends. A slower server is therefore sent less, and these latencies understate what users who arrive \
         regardless would see from an overloaded one.{}",
        plan.protocol.path(),
        repeats.unwrap_or_default()
    )
}

fn machines(run: &RunInfo) -> Option<String> {
    let shards = run.shards.first().map(|first| {
        format!(
            "The load was split over {} processes, whose records were joined by their machines' clocks.",
            first.shard.count
        )
    });
    let replicas = Some(run.plan.replicas.len()).filter(|&count| count > 0).map(|count| {
        format!(
            "{} went to {count} replicas in turn.",
            if run.plan.is_open_loop() { "The arrivals" } else { "The users" }
        )
    });
    shards.into_iter().chain(replicas).reduce(|first, second| format!("{first} {second}"))
}

fn verdict(plan: &Plan) -> Option<String> {
    let search = plan.goal.search().map(|range| {
        format!("The load was doubled from {} towards {} and then bisected, and both sides of the edge were measured again.", range.lowest, range.load(range.highest))
    });
    let soak = plan.goal.soak().map(|soak| {
        format!(
            "Windows of {} were held against the first steady ones, and may be up to {}% worse.",
            span(soak.window_s),
            amount(100.0 * soak.max_drift)
        )
    });
    let targets: Vec<String> = plan.slos.iter().map(ToString::to_string).collect();
    let slos = (!targets.is_empty()).then(|| {
        format!("The SLOs are {}. For a latency, failed requests count as misses, and so do cut-off ones that were past the limit.", listed(&targets))
    });
    Some([search, soak, slos].into_iter().flatten().collect::<Vec<_>>().join(" "))
        .filter(|words| !words.is_empty())
}

fn prompts(run: &RunInfo) -> String {
    let (plan, name) = (&run.plan, words::name(&run.dataset.name));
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
    let skipped = match total(run.dataset.skipped.iter().map(|skipped| skipped.rows)) {
        0 => String::new(),
        rows => format!(" {} of the file could not be used.", counted(rows, "row")),
    };
    format!("From {name}: {count}, {order}. Each point starts at the first, and {reuse}.{skipped}")
}

fn workload_options(run: &RunInfo) -> Option<String> {
    let (plan, workload_options) = (&run.plan, &run.plan.workload_options);
    let context = if plan.cache == Cache::Keep {
        "each user's was put into the cache beforehand"
    } else {
        "it was read anew each time"
    };
    let sentences = [
        plan.points.iter().any(|point| point.workload.depth > Some(0)).then(|| format!("Each prompt stood behind a context of the stated depth; {context}.")),
        workload_options.shared_prefix.map(|prefix| format!("Prompts began in turn with {} of {} tokens, each sent once beforehand.", counted(prefix.groups.into(), "shared text"), prefix.tokens)),
        workload_options.length_jitter.map(|share| format!("Each request's lengths were drawn evenly from within {}% of the stated ones.", amount(100.0 * share))),
        workload_options.conversations.map(|all| {
            format!("Each prompt opened a conversation of up to {}, {} apart, with the model's own answers as history. Counts of prompts are of conversations.", counted(all.turns.into(), "turn"), span(all.think_s))
        }),
        plan.goal.accuracy().map(|asked| format!("Each question came after {}. Only the answer was marked, not the reasoning; a reply that failed or was cut short has no mark.", counted(asked.few_shot.into(), "worked example"))),
    ];
    Some(sentences.into_iter().flatten().collect::<Vec<_>>().join(" ")).filter(|words| !words.is_empty())
}

fn replies(plan: &Plan) -> String {
    if plan.request.exact_output {
        "The server was asked to ignore the end of text, to force every reply to its full length.".to_owned()
    } else {
        "Not forced to a length: each ended by itself or at its token limit.".to_owned()
    }
}

fn sampling(plan: &Plan) -> String {
    let field = |key: &str| {
        let value = plan.request.fields.get(key).filter(|value| !value.is_null())?;
        let number = value.as_f64().map(|number| number.to_string());
        Some(words::name(&number.or(value.as_str().map(str::to_owned)).unwrap_or_else(|| value.to_string())))
    };
    let temperature = field("temperature").map_or_else(
        || "The server's default temperature".to_owned(),
        |value| format!("Temperature {value}"),
    );
    let others = [("top_p", "top-p"), ("top_k", "top-k"), ("reasoning_effort", "reasoning effort")];
    let others = others.into_iter().filter_map(|(key, name)| Some(format!("{name} {}", field(key)?)));
    listed(&std::iter::once(temperature).chain(others).collect::<Vec<_>>()) + "."
}

fn cache(plan: &Plan) -> &'static str {
    match (plan.cache, plan.request.cache_bust) {
        (_, Some(CacheBust::CacheSalt)) => "Kept cold by a new cache_salt in each request.",
        (_, Some(CacheBust::CachePrompt)) => "Kept cold by cache_prompt: false in each request.",
        (_, Some(CacheBust::Marker)) if plan.shares_prefixes() => {
            "Only what the workload shares within a point could be cached: the text opens with other words at each point."
        }
        (_, Some(CacheBust::Marker)) => {
            "Kept cold by a few different words before each prompt. \
             The start of a chat template can still be cached."
        }
        (Cache::Cold, None) => "Meant to be cold, but the plan records no method.",
        (Cache::Keep, None) => {
            "Left alone: prompts were sent as they are, so a request may have profited from an earlier one."
        }
    }
}

fn warmup(plan: &Plan) -> Option<String> {
    let counts = plan.points.iter().filter_map(|point| point.warmup);
    let requests = match range(counts.map(|count| count as f64), |count| count.to_string()).as_deref() {
        _ if plan.points.is_empty() => return None,
        Some("0") => return Some("None.".to_owned()),
        Some("1") => "One full-size request".to_owned(),
        Some(count) => format!("{count} full-size requests"),
        None => "One short request for each user".to_owned(),
    };
    Some(format!("{requests} before each point, with other prompts. No figure includes the warm-up."))
}

fn request_cap(plan: &Plan) -> Option<String> {
    let counts: Vec<(u64, u64)> =
        plan.points.iter().filter_map(|point| Some((point.num_prompts?, point.workers().into()))).collect();
    let &(first, users) = counts.first()?;
    let each = first.checked_div(users).unwrap_or(0);
    let requests = if counts.iter().all(|&(count, _)| count == first) {
        counted(first, "request")
    } else if counts.iter().all(|&(count, users)| each.checked_mul(users) == Some(count)) {
        format!("{} for each user", counted(each, "request"))
    } else {
        range(counts.iter().map(|&(count, _)| count as f64), |count| count.to_string())? + " requests"
    };
    Some(match plan.rounds {
        Some(rounds) => format!("{} of {requests}", counted(rounds.into(), "round")),
        None => requests,
    })
}

fn caps(plan: &Plan) -> String {
    let mut words = match (request_cap(plan), plan.max_seconds.map(span)) {
        (Some(requests), Some(time)) => {
            format!("Sending stopped after {requests} or {time}, whichever came first.")
        }
        (Some(cap), None) | (None, Some(cap)) => format!("Sending stopped after {cap}."),
        (None, None) => "Sending stopped when the prompts ran out.".to_owned(),
    };
    if plan.max_seconds.is_some() {
        words += &format!(
            " Requests in flight at the time cap had {} to finish before they were cut off.",
            span(plan.drain_seconds)
        );
    }
    if let Some(seconds) = plan.total_seconds {
        words += &format!(" The whole job was capped at {}.", span(seconds));
    }
    words
}

fn failures(plan: &Plan) -> String {
    format!(
        "No measured request was retried. One failed if it took over {}, \
         or was silent for {} once its output had begun.",
        span(plan.request_timeout),
        span(plan.idle_timeout)
    )
}

fn token_counts(summary: &Summary) -> Option<String> {
    let shares =
        summary.points.iter().filter_map(|point| Some((point.output_tokens as f64, point.estimated_share?)));
    let (all, estimated) = shares
        .fold((0.0, 0.0), |(all, estimated), (tokens, share)| (all + tokens, estimated + tokens * share));
    (all > 0.0).then(|| match 100.0 * estimated / all {
        0.0 => "All from the server's own usage reports.".to_owned(),
        100.0.. => "All estimated by the client, since the server reported no usage.".to_owned(),
        percent => format!(
            "From the server's own usage reports; for {}% of the output tokens there was none, \
             and the client estimated them.",
            amount(percent)
        ),
    })
}

fn server_figures(summary: &Summary) -> Option<String> {
    summary.points.iter().any(|point| point.server.is_some()).then(|| {
        "From the server's metrics, read about once a second. They include the work of any other client."
            .to_owned()
    })
}
