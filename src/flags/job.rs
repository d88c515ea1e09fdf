//! Checks the flags against each other and gives them their defaults.

use std::collections::HashSet;

use super::values::{List, Paces};
use super::{RunOptions, secrets, settings, shard};
use crate::base::error::{Error, Result};
use crate::base::urls;
use crate::client::{Access, AccessOptions};
use crate::driver::shard_sync::ShardOptions;
use crate::model::metric::Metric;
use crate::model::plan::{
    AccuracyPlan, Cache, Count, Goal, GoalKind, Load, MAX_POINTS, Plan, Point, PointTemplate, Sampling,
    SearchPlan, SoakPlan, Workload, WorkloadOptions,
};
use crate::protocol::Protocol;
use crate::render::RunFormat;
use crate::server::{RequestOptions, ServerOptions};
use crate::session::RunSpec;
use crate::telemetry::TelemetryOptions;
use crate::workload::PromptOptions;

const MAX_CONCURRENCY: u32 = 1_000_000;
const MAX_INPUT_TOKENS: u32 = 16_000_000;

/// Fields of a request that the measurement depends on, and the way to set each.
const OWNED_FIELDS: [(&str, &str); 6] = [
    ("model", "use --model"),
    ("messages", "use --dataset"),
    ("prompt", "use --dataset"),
    ("max_tokens", "use --max-tokens"),
    ("max_completion_tokens", "use --max-tokens"),
    ("stream", "replies must be streamed to be timed"),
];

pub(crate) fn resolve(mut options: RunOptions) -> Result<RunSpec> {
    let (mode, settings) = (options.mode, settings::of(&options));
    mode.complete(&mut options, &settings)?;
    check(&options)?;
    let search = (mode == GoalKind::Search).then(|| SearchPlan::of(&options)).transpose()?;
    match search.map(|range| range.load(range.highest)) {
        Some(Load::Closed(users)) => options.concurrency = vec![List(vec![users])],
        Some(rate) => options.rate = vec![Paces(vec![rate.value()])],
        None => {}
    }
    if options.format == Some(RunFormat::PpTg) && options.depth.is_empty() {
        return refuse(
            "--format pp-tg needs --depth, such as 0,4096, and --input-tokens; or try --profile context-depth",
        );
    }
    let workload_options = WorkloadOptions::of(&options)?;
    let access_options = AccessOptions {
        api_key: options.api_key.clone(),
        headers: options.header.clone(),
        ca_cert: options.ca_cert.clone(),
        insecure: options.insecure,
        secrets: secrets::given_in(&options),
    };
    let accesses =
        options.base_url.iter().map(|url| Access::new(url, &access_options)).collect::<Result<Vec<_>>>()?;
    if accesses
        .iter()
        .map(|access| access.target.api("").as_str().replace("//localhost", "//127.0.0.1"))
        .collect::<HashSet<_>>()
        .len()
        < accesses.len()
    {
        return refuse("--base-url names one server twice: give each replica once");
    }
    let access = accesses.first();
    let synthetic = !options.input_tokens.is_empty() || options.trace.is_some();
    let usual_endpoint = if synthetic { Protocol::Completions } else { Protocol::Chat };
    let endpoint_in_url = access.and_then(|access| access.target.endpoint);
    let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32);
    let points = points(&options)?;
    let pages = options
        .metrics_url
        .iter()
        .map(|url| Access::for_page(url, &access_options))
        .collect::<Result<Vec<_>>>()?;
    let goal = match mode {
        GoalKind::Sweep => Goal::Sweep,
        GoalKind::Search => Goal::Search(search.expect("a search has a range")),
        GoalKind::Soak => Goal::Soak(SoakPlan::of(&options)?),
        GoalKind::Accuracy => Goal::Accuracy(AccuracyPlan {
            few_shot: options.few_shot.unwrap_or(0),
            reference: options.reference,
        }),
    };
    let plan = Plan {
        goal,
        base_url: access.map(|access| access.target.to_string()).unwrap_or_default(),
        replicas: accesses
            .iter()
            .filter(|_| accesses.len() > 1)
            .map(|access| access.target.to_string())
            .collect(),
        simulate: options.simulate.clone(),
        profile: options.profile.clone(),
        header_names: access.map(Access::header_names).unwrap_or_default(),
        protocol: options.endpoint.or(endpoint_in_url).unwrap_or(usual_endpoint),
        dataset: options.dataset.as_ref().map(|path| path.display().to_string()),
        sampling: (!synthetic).then(|| options.sampling.unwrap_or(Sampling::InOrder)),
        prompt_column: options.prompt_column.clone(),
        tokenizer: options.tokenizer.clone(),
        corpus: options.corpus.clone(),
        seed: options.seed.unwrap_or(0),
        nonce: options.nonce.clone().unwrap_or_else(|| format!("{:016x}", rand::random::<u64>())),
        reuse_prompts: !options.single_pass && options.trace.is_none(),
        cache: options.cache.unwrap_or_default(),
        request: Default::default(),
        points,
        rounds: options.rounds,
        max_seconds: options
            .max_seconds
            .or((options.num_prompts.is_none() && options.trace.is_none()).then_some(60.0)),
        total_seconds: options.total_seconds,
        drain_seconds: options.drain_seconds.unwrap_or(120.0),
        request_timeout: options.request_timeout.unwrap_or(600.0),
        idle_timeout: options.idle_timeout.unwrap_or(120.0),
        metrics_urls: pages.iter().map(|(url, _)| urls::redacted(url)).collect(),
        threads: options.threads.unwrap_or(cores),
        save_text: options.save_text.unwrap_or_default(),
        slos: options.slo.clone(),
        stop_on_miss: options.stop_on_miss,
        workload_options,
        shard: None,
    };
    check_plan(&plan)?;
    shard::check(&options, &plan)?;
    Ok(RunSpec {
        settings,
        point_template: options.point_template(),
        accesses,
        access_options,
        server: ServerOptions {
            model: options.model,
            engine: options.engine,
            wait_ready_s: options.wait_ready,
            smoke: options.smoke,
            measure_overhead: !options.depth.is_empty(),
            dry_run: options.dry_run,
            request: RequestOptions {
                temperature: options.temperature,
                ignore_eos: (options.ignore_eos || options.no_ignore_eos).then_some(options.ignore_eos),
                reasoning_effort: options.reasoning_effort,
                extra_body: options.extra_body.unwrap_or_default(),
            },
        },
        prompts: PromptOptions {
            dataset: options.dataset,
            trace: options.trace,
            max_tokens_given: !options.max_tokens.is_empty(),
            shard: options.shard,
            dry_run: options.dry_run,
        },
        telemetry: TelemetryOptions {
            // Of several shards only the first looks at the server, or its counts would be there several times.
            enabled: !options.no_telemetry && options.shard.is_none_or(|shard| shard.index == 0),
            pages,
            server_logs: options.server_log,
            server_pids: options.server_pid,
            save_text: plan.save_text,
        },
        sharding: options.shard.map(|shard| ShardOptions {
            shard,
            sync_folder: options.sync,
            wait_s: options.shard_wait,
            start_at: options.start_at,
            nonce_given: options.nonce.is_some(),
        }),
        plan,
        label: options.label,
        meta: options.meta.into_iter().collect(),
        dry_run: options.dry_run,
        out: options.out,
        resume: options.resume,
        repeats: options.repeats_earlier.map(|earlier| earlier.run),
        baseline: options.baseline,
        on_alert: options.on_alert,
    })
}

impl RunOptions {
    pub(super) fn rates(&self) -> Vec<f64> {
        self.rate.iter().flat_map(|rates| rates.0.clone()).collect()
    }

    fn point_template(&self) -> PointTemplate {
        let max_in_flight = self.concurrency.iter().flat_map(|list| &list.0).next().copied();
        PointTemplate { max_in_flight, num_prompts: self.num_prompts, warmup: self.warmup }
    }
}

/// A target that can never apply, or never be met, would otherwise be found out only after the run.
fn check_plan(plan: &Plan) -> Result<()> {
    plan.check_stored().map_err(|why| Error::Input(format!("the plan cannot be run: {why}")))?;
    if !plan.protocol.capabilities().takes_messages
        && (plan.goal.accuracy().is_some() || plan.workload_options.conversations.is_some())
    {
        return refuse("turns and questions need chat: leave /completions out of --base-url");
    }
    for slo in &plan.slos {
        if !plan.points.iter().any(|point| slo.applies_to(point.workload)) {
            return refuse(format!("--slo {slo} holds for no point: add its length to --input-tokens"));
        }
        if slo.metric == Metric::HarmonyErrors && !plan.protocol.capabilities().parses_replies {
            return refuse(format!("--slo {slo} needs --endpoint chat: no reply parser runs on completions"));
        }
    }
    Ok(())
}

fn refuse<T>(message: impl Into<String>) -> Result<T> {
    Err(Error::Input(message.into()))
}

fn check(options: &RunOptions) -> Result<()> {
    if options.base_url.is_empty() && options.simulate.is_none() {
        return refuse("name a server with --base-url http://localhost:8000, or try --simulate");
    }
    if options.rounds.is_some() && options.num_prompts.is_none() {
        return refuse(
            "--rounds needs --num-prompts, the requests in a round; a typed --max-seconds replaces a profile's",
        );
    }
    if options.corpus.is_some() && options.input_tokens.is_empty() {
        return refuse("--corpus needs --input-tokens; for a file of whole prompts use --dataset");
    }
    let Some(extra) = &options.extra_body else { return Ok(()) };
    if let Some((field, fix)) = OWNED_FIELDS.iter().find(|(field, _)| extra.contains_key(*field)) {
        return refuse(format!("--extra-body cannot set `{field}`: {fix}"));
    }
    if extra.get("n").is_some_and(|n| *n != 1) {
        return refuse(
            "--extra-body cannot set `n`: several replies in one stream have no single TTFT or TPOT",
        );
    }
    let cache_field = ["cache_salt", "cache_prompt"].into_iter().find(|field| extra.contains_key(*field));
    match cache_field {
        Some(field) if options.cache != Some(Cache::Keep) => {
            refuse(format!("--extra-body sets `{field}`, which a cold run sets itself: add --cache keep"))
        }
        _ => Ok(()),
    }
}

/// The values of one list flag, or `None` alone if it was not given.
fn axis(flag: &str, lists: &[List], most: u32) -> Result<Vec<Option<u32>>> {
    let values: Vec<u32> = lists.iter().flat_map(|list| list.0.iter().copied()).collect();
    let mut seen = HashSet::new();
    if let Some(twice) = values.iter().find(|&&value| !seen.insert(value)) {
        return refuse(format!("{flag} lists {twice} twice: to measure a point again, use --repeats"));
    }
    if let Some(huge) = values.iter().find(|&&value| value > most) {
        return refuse(format!("{flag} {huge} is past the limit of {most}"));
    }
    Ok(if values.is_empty() { vec![None] } else { values.into_iter().map(Some).collect() })
}

fn loads(options: &RunOptions) -> Result<Vec<Load>> {
    let users = axis("--concurrency", &options.concurrency, MAX_CONCURRENCY)?;
    let speeds: Vec<f64> = options.trace_speed.iter().flat_map(|speeds| speeds.0.clone()).collect();
    let loads: Vec<Load> = match (options.rates(), &options.trace) {
        (_, Some(_)) if speeds.is_empty() => vec![Load::Trace(1.0)],
        (_, Some(_)) => speeds.into_iter().map(Load::Trace).collect(),
        (rates, None) if !rates.is_empty() => rates.into_iter().map(Load::Rate).collect(),
        _ => return Ok(users.into_iter().map(|users| Load::Closed(users.unwrap_or(1))).collect()),
    };
    if users == [None]
        && [options.num_prompts, options.warmup]
            .iter()
            .any(|count| matches!(count, Some(Count::PerWorker(_))))
    {
        return refuse(
            "an open loop has no number of workers to multiply: give --num-prompts and --warmup as plain numbers",
        );
    }
    match loads.iter().enumerate().find(|(index, load)| loads[..*index].contains(load)) {
        Some((_, twice)) => {
            refuse(format!("{twice} is listed twice: to measure a point again, use --repeats"))
        }
        None => Ok(loads),
    }
}

fn points(options: &RunOptions) -> Result<Vec<Point>> {
    let inputs = axis("--input-tokens", &options.input_tokens, MAX_INPUT_TOKENS)?;
    let outputs = axis("--max-tokens", &options.max_tokens, u32::MAX)?;
    let depths = axis("--depth", &options.depth, MAX_INPUT_TOKENS)?;
    let (loads, repeats) = (loads(options)?, options.repeats.unwrap_or(1));
    let total = [inputs.len(), outputs.len(), depths.len(), loads.len()]
        .into_iter()
        .fold(repeats as usize, usize::saturating_mul);
    if total > MAX_POINTS {
        return refuse(format!("the sweep has {total} points, past the limit of {MAX_POINTS}: split it"));
    }
    // vLLM's sampling and a trace have a length for each reply.
    let usual_output = (options.sampling != Some(Sampling::Vllm) && options.trace.is_none()).then_some(256);

    let mut workloads = Vec::new();
    for (&input_tokens, &max_tokens) in inputs.iter().flat_map(|i| outputs.iter().map(move |o| (i, o))) {
        workloads.extend(depths.iter().map(|&depth| Workload {
            input_tokens,
            max_tokens: max_tokens.or(usual_output),
            depth,
        }));
    }
    let mut points = Vec::with_capacity(total);
    for (repeat, &workload) in
        (1..=repeats).flat_map(|repeat| workloads.iter().map(move |workload| (repeat, workload)))
    {
        points.extend(
            loads.iter().map(|&load| options.point_template().point(workload, load, repeat, repeats > 1)),
        );
    }
    Ok(points)
}

#[cfg(test)]
mod tests {
    use std::ffi::OsString;

    use super::*;

    fn plan(flags: &str) -> Result<Plan> {
        let arguments: Vec<OsString> = flags.split_whitespace().map(OsString::from).collect();
        Ok(resolve(crate::flags::parse(&arguments)?)?.plan)
    }

    #[test]
    fn a_repeat_is_the_whole_sweep_again() {
        let plan =
            plan("--simulate --input-tokens 64,128 --concurrency 1 2 --repeats 2 --num-prompts 4x").unwrap();
        let ids: Vec<&str> = plan.points.iter().map(|point| point.id.as_str()).collect();
        assert_eq!(ids[..3], ["in64-out256-c1-r1", "in64-out256-c2-r1", "in128-out256-c1-r1"]);
        assert_eq!((ids.len(), ids[4]), (8, "in64-out256-c1-r2"));
        assert_eq!(plan.points[1].num_prompts, Some(8));
    }

    #[test]
    fn only_the_given_cap_applies() {
        assert_eq!(plan("--simulate").unwrap().max_seconds, Some(60.0));
        assert_eq!(plan("--simulate --num-prompts 5").unwrap().max_seconds, None);
        assert_eq!(plan("--simulate --max-seconds 5").unwrap().points[0].num_prompts, None);
    }

    #[test]
    fn the_endpoint_follows_the_flag_then_the_url_then_the_prompts() {
        let endpoint = |flags| plan(flags).unwrap().protocol;
        assert_eq!(endpoint("--base-url h"), Protocol::Chat);
        assert_eq!(endpoint("--base-url h --input-tokens 64"), Protocol::Completions);
        assert_eq!(endpoint("--base-url h/v1/chat/completions --input-tokens 64"), Protocol::Chat);
        assert_eq!(
            endpoint("--base-url h/v1/chat/completions --endpoint completions"),
            Protocol::Completions
        );
    }

    #[test]
    fn the_longest_time_counts_warm_up_cap_and_drain() {
        let longest = |flags| plan(flags).unwrap().longest_seconds();
        assert_eq!(longest("--simulate --concurrency 1,2 --max-seconds 10 --drain-seconds 5"), 50.0);
        assert_eq!(
            longest("--simulate --concurrency 4 --num-prompts 5 --warmup 0 --request-timeout 7"),
            14.0
        );
        assert_eq!(longest("--simulate --total-seconds 30"), 30.0);
    }

    #[test]
    fn flags_that_contradict_each_other_are_refused_with_the_fix() {
        for (flags, fix) in [
            ("--concurrency 2", "--base-url"),
            ("--simulate --rounds 3", "--num-prompts"),
            ("--simulate --concurrency 2,2", "--repeats"),
            ("--simulate --repeats 20000", "split it"),
            (r#"--simulate --extra-body {"max_tokens":5}"#, "--max-tokens"),
            (r#"--simulate --extra-body {"cache_prompt":true}"#, "--cache keep"),
        ] {
            assert!(plan(flags).unwrap_err().to_string().contains(fix), "{flags}");
        }
    }
}
