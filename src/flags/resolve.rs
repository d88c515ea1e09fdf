//! Turns checked flags into a `RunSpec`, with every default filled in.

use std::thread::available_parallelism;

use url::Url;

use super::goal::{self, GoalValues};
use super::values::flatten;
use super::{
    RunOptions, checks, commands, images, json_files, notes, points, pooling, secrets, serve, settings,
    shard, workload,
};
use crate::base::error::Result;
use crate::base::urls;
use crate::client::{Access, AccessOptions, Target};
use crate::driver::shard_sync::ShardOptions;
use crate::model::main_metrics::MainMetrics;
use crate::model::plan::{Goal, GoalKind, Plan, Point, Sampling};
use crate::protocol::{Protocol, RequestShape};
use crate::server::{RequestOptions, ServerOptions};
use crate::session::RunSpec;
use crate::telemetry::TelemetryOptions;
use crate::workload::{PromptOptions, TypedFields};

const DEFAULT_POINT_SECONDS: f64 = 60.0;
const DEFAULT_DRAIN_SECONDS: f64 = 120.0;
const DEFAULT_REQUEST_TIMEOUT_S: f64 = 600.0;
const DEFAULT_IDLE_TIMEOUT_S: f64 = 120.0;

/// A page of metrics, and how to reach it.
type MetricsPage = (Url, Access);

/// Of several mistakes it names the first that these steps find.
pub(crate) fn resolve(options: RunOptions) -> Result<RunSpec> {
    let secrets = secrets::given_in(&options);
    run_spec(options).map_err(|error| error.map(|message| secrets.redact_name(message)))
}

fn run_spec(mut options: RunOptions) -> Result<RunSpec> {
    commands::check(&options)?;
    // Before the port is filled in, since the next launch has another.
    let settings = settings::to_store(&options);
    let launch = serve::resolve(&mut options)?;
    pooling::check(&options, protocol(&options))?;
    images::check(&options, protocol(&options))?;
    points::spread_length_pairs(&mut options);
    checks::check_options(&options, protocol(&options))?;
    json_files::check(&options, protocol(&options))?;
    let goal = goal::resolve(&options)?;
    let values = GoalValues::new(&options, &goal);
    checks::check_format(&options)?;
    workload::check(&options)?;

    let access_options = access_options(&options);
    let accesses = accesses(&options, &access_options)?;
    let points = points::resolve(&options, &values, protocol(&options).task())?;
    let pages = metrics_pages(&options, &access_options)?;
    if let Some(soak) = goal.soak() {
        goal::check_soak_window(&options, soak)?;
    }
    let plan = plan(&options, &values, goal, points, &accesses, &pages);
    checks::check_plan(&plan)?;
    shard::check(&options, &plan)?;

    Ok(RunSpec {
        settings,
        launch,
        point_template: values.point_template(),
        accesses,
        access_options,
        server: server_options(&options),
        prompts: prompt_options(&options),
        telemetry: telemetry_options(&options, &plan, pages),
        sharding: shard_options(&options),
        plan,
        notes: options.notes.as_deref().map(notes::read).transpose()?,
        label: options.label,
        meta: options.meta.into_iter().collect(),
        dry_run: options.dry_run,
        out: options.out,
        resume: options.resume,
        repeated_run: options.repeated_run.map(|run| *run),
        baseline: options.baseline,
        on_alert: options.on_alert,
    })
}

fn plan(
    options: &RunOptions,
    values: &GoalValues,
    goal: Goal,
    points: Vec<Point>,
    accesses: &[Access],
    pages: &[MetricsPage],
) -> Plan {
    let base_urls: Vec<String> = accesses.iter().map(|access| access.target.to_string()).collect();
    let sampling = values.sampling.unwrap_or(Sampling::InOrder);
    Plan {
        goal,
        base_url: base_urls.first().cloned().unwrap_or_default(),
        replicas: if base_urls.len() > 1 { base_urls } else { Vec::new() },
        simulate: options.simulate.clone(),
        profile: options.profile.clone(),
        header_names: accesses.first().map(Access::header_names).unwrap_or_default(),
        protocol: protocol(options),
        dataset: options.dataset.as_ref().map(|path| path.display().to_string()),
        sampling: if has_synthetic_prompts(options) { None } else { Some(sampling) },
        prompt_column: options.prompt_column.clone(),
        tokenizer: options.tokenizer.clone(),
        corpus: options.corpus.clone(),
        seed: options.seed.unwrap_or(0),
        nonce: options.nonce_or_new(),
        reuse_prompts: !values.single_pass && options.trace.is_none(),
        cache: options.cache.unwrap_or_default(),
        request: RequestShape::default(),
        workload_options: workload::resolve(options),
        points,
        rounds: options.rounds,
        max_seconds: max_seconds(options, values),
        total_seconds: options.total_seconds,
        drain_seconds: options.drain_seconds.unwrap_or(DEFAULT_DRAIN_SECONDS),
        request_timeout: options.request_timeout.unwrap_or(DEFAULT_REQUEST_TIMEOUT_S),
        idle_timeout: options.idle_timeout.unwrap_or(DEFAULT_IDLE_TIMEOUT_S),
        metrics_urls: pages.iter().map(|(url, _)| urls::redacted(url)).collect(),
        threads: options.threads.unwrap_or_else(core_count),
        save_text: options.save_text.unwrap_or_default(),
        slos: values.slos.clone(),
        stop_on_miss: options.stop_on_miss,
        shard: None,
    }
}

fn has_synthetic_prompts(options: &RunOptions) -> bool {
    !options.input_tokens.is_empty() || options.trace.is_some()
}

fn protocol(options: &RunOptions) -> Protocol {
    let is_raw = has_synthetic_prompts(options) && !needs_messages(options);
    given_protocol(options).unwrap_or(if is_raw { Protocol::Completions } else { Protocol::Chat })
}

pub(super) fn main_metrics(options: &RunOptions) -> &'static MainMetrics {
    MainMetrics::of(protocol(options).task().is_pooling())
}

fn needs_messages(options: &RunOptions) -> bool {
    let plays_turns = options.turns.is_some() && options.trace.is_none();
    let has_structure =
        options.tools.is_some() || options.tool_choice.is_some() || options.json_schema.is_some();
    plays_turns || has_structure || images::resolve(options).is_some()
}

pub(super) fn given_protocol(options: &RunOptions) -> Option<Protocol> {
    // A URL that cannot be parsed is reported when its `Access` is made.
    let first_server = options.base_url.first().and_then(|url| Target::parse(url).ok());
    let in_url = first_server.and_then(|(target, _)| target.protocol);
    match options.endpoint {
        // TEI's `/embed` is `--endpoint embeddings` too.
        Some(endpoint) if in_url.map(Protocol::in_common_dialect) != Some(endpoint) => Some(endpoint),
        Some(_) | None => in_url,
    }
}

/// The default applies only to a point that nothing else would end.
fn max_seconds(options: &RunOptions, values: &GoalValues) -> Option<f64> {
    if !values.num_prompts.is_empty() || (options.trace.is_some() && options.goal == GoalKind::Sweep) {
        return values.max_seconds;
    }
    Some(values.max_seconds.unwrap_or(DEFAULT_POINT_SECONDS))
}

fn core_count() -> u32 {
    available_parallelism().map_or(1, |cores| cores.get() as u32)
}

fn access_options(options: &RunOptions) -> AccessOptions {
    AccessOptions {
        protocol: protocol(options),
        api_key: options.api_key.clone(),
        headers: options.header.clone(),
        ca_cert: options.ca_cert.clone(),
        insecure: options.insecure,
        secrets: secrets::given_in(options),
    }
}

fn accesses(options: &RunOptions, access_options: &AccessOptions) -> Result<Vec<Access>> {
    let accesses: Vec<Access> =
        options.base_url.iter().map(|url| Access::new(url, access_options)).collect::<Result<_>>()?;
    checks::check_replicas(&accesses)?;
    Ok(accesses)
}

fn metrics_pages(options: &RunOptions, access_options: &AccessOptions) -> Result<Vec<MetricsPage>> {
    options.metrics_url.iter().map(|url| Access::for_page(url, access_options)).collect()
}

fn server_options(options: &RunOptions) -> ServerOptions {
    let is_eos_chosen = options.ignore_eos || options.no_ignore_eos;
    ServerOptions {
        model: options.model.clone(),
        engine: options.engine.clone(),
        may_change_endpoint: given_protocol(options).is_none() && !needs_messages(options),
        wait_ready_s: options.wait_ready,
        smoke: options.smoke,
        measure_overhead: !options.depth.is_empty(),
        dry_run: options.dry_run,
        request: RequestOptions {
            temperature: options.temperature,
            ignore_eos: is_eos_chosen.then_some(options.ignore_eos),
            no_token_ids: options.no_token_ids,
            reasoning_effort: options.reasoning_effort.clone(),
            structure: json_files::structure(options),
            extra_body: options.extra_body.clone().unwrap_or_default(),
        },
    }
}

fn prompt_options(options: &RunOptions) -> PromptOptions {
    PromptOptions {
        dataset: options.dataset.clone(),
        trace: options.trace.clone(),
        format: options.dataset_format,
        template: options.prompt_template.clone(),
        decimal: options.decimal_separator,
        first_choice: options.first_choice,
        prompt_alone: false,
        trace_time_unit: options.trace_time_unit,
        trace_block_tokens: options.trace_block_tokens,
        trace_speed: flatten(&options.trace_speed).first().copied(),
        typed: TypedFields {
            single_pass: options.single_pass,
            turns: options.turns.is_some(),
            documents: !options.documents.is_empty(),
            images: options.images.is_some() || options.image_size.is_some(),
            max_tokens: !options.max_tokens.is_empty(),
            think_s: options.think_time,
            own_fields: json_files::typed_fields(options, protocol(options)),
            choice_among_own_tools: json_files::tool_choice(options)
                .filter(|_| !json_files::has_common_tools(options)),
        },
        run_code: options.run_code,
        shard: options.shard,
        dry_run: options.dry_run,
    }
}

fn telemetry_options(options: &RunOptions, plan: &Plan, pages: Vec<MetricsPage>) -> TelemetryOptions {
    TelemetryOptions {
        // Only the first shard watches the server, or the merged run would count its counters several times.
        enabled: !options.no_telemetry && options.shard.is_none_or(|shard| shard.index == 0),
        pages,
        server_logs: options.server_log.clone(),
        server_pids: options.server_pid.clone(),
        save_text: plan.save_text,
    }
}

fn shard_options(options: &RunOptions) -> Option<ShardOptions> {
    Some(ShardOptions {
        shard: options.shard?,
        sync_folder: options.sync.clone(),
        wait_s: options.shard_wait,
        start_at: options.start_at,
        nonce_given: options.nonce.is_some(),
    })
}

#[cfg(test)]
mod tests {
    use std::ffi::OsString;

    use super::*;
    use crate::flags::{parse, parse_as};

    fn plan(flags: &str) -> Result<Plan> {
        let arguments: Vec<OsString> = flags.split_whitespace().map(OsString::from).collect();
        Ok(resolve(parse(&arguments)?)?.plan)
    }

    #[test]
    fn a_repeat_is_the_whole_sweep_again() {
        let plan =
            plan("--simulate --input-tokens 64,128 --concurrency 1 2 --repeats 2 --num-prompts 4x").unwrap();
        let ids: Vec<&str> = plan.points.iter().map(|point| point.id.as_str()).collect();
        assert_eq!(ids[..3], ["in64-out256-c1-r1", "in64-out256-c2-r1", "in128-out256-c1-r1"]);
        assert_eq!(ids.len(), 8);
        assert_eq!(ids[4], "in64-out256-c1-r2");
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
    fn a_command_without_shards_does_not_advise_them() {
        for goal in [GoalKind::Search, GoalKind::Soak, GoalKind::Accuracy] {
            for flag in ["--sync=d", "--shard-wait=5", "--start-at=2030-01-31T09:00:00Z"] {
                let options = parse_as(goal, &["--simulate".into(), flag.into()]).unwrap();
                let message = resolve(options).err().unwrap().to_string();
                assert!(message.ends_with("leave it out, or use `bench-serving run`"), "{message}");
            }
        }
    }

    #[test]
    fn flags_that_contradict_each_other_are_refused_with_the_fix() {
        for (flags, fix) in [
            ("--concurrency 2", "--base-url"),
            ("--simulate --rounds 3", "--num-prompts"),
            ("--simulate --concurrency 2,2", "--repeats"),
            ("--simulate --repeats 20000", "split it"),
            ("--base-url h --concurrency 64 --shard 0/64 --repeats 5000", "could not be merged"),
            (r#"--simulate --extra-body {"max_tokens":5}"#, "--max-tokens"),
            (r#"--simulate --extra-body {"cache_prompt":true}"#, "--cache keep"),
        ] {
            assert!(plan(flags).unwrap_err().to_string().contains(fix), "{flags}");
        }
    }
}
