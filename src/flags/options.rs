//! The flags of `run`, `search`, `soak`, `accuracy` and `matrix`, as typed. Their defaults are left to `resolve`.
//!
//! Each flag also has a row in `model::flag_policy`.

use std::path::PathBuf;

use clap::builder::PossibleValuesParser;
use clap::parser::ValueSource;
use clap::{ArgAction, ArgMatches, Parser, value_parser};
use serde::Serialize;
use serde_json::{Map, Value};

use super::images::ImageSize;
use super::values::{self, LengthPair, NumberList};
use super::{json_files, settings, shard};
use crate::base::parse;
use crate::dataset::trace::TimeUnit;
use crate::dataset::{DatasetFormat, DecimalSeparator};
use crate::model::flag_policy::FlagPolicy;
use crate::model::metric::Metric;
use crate::model::plan::{ArrivalPattern, Cache, Count, GoalKind, Sampling, SaveText, Shard};
use crate::model::pricing::Price;
use crate::model::record::RunInfo;
use crate::model::slo::Slo;
use crate::protocol::Protocol;
use crate::render::RunFormat;
use crate::{engine, sim};

const SERVER: &str = "Server";
const MATRIX: &str = "Configurations";
const PROMPTS: &str = "Prompts";
const REQUEST: &str = "Request";
const LOAD: &str = "Load";
const LIMITS: &str = "Time limits (seconds, or like 90s, 10m, 2h)";
const VERDICT: &str = "Verdict";
const SHARDS: &str = "Several machines";
const TELEMETRY: &str = "Telemetry";
const OUTPUT: &str = "Output";

// Serialised, it holds every flag under its name, secrets too. `settings::to_store` gives what may be kept.
#[derive(Clone, Debug, Default, Parser, Serialize)]
#[serde(rename_all = "kebab-case")]
#[command(name = "run", args_override_self = true)]
pub(crate) struct RunOptions {
    /// A ready plan such as quick-start or sustained-sweep, a TOML file with these flags' names, or an archive to repeat; flags win
    #[arg(long, value_name = "NAME|FILE")]
    pub profile: Option<String>,
    /// Finish the run in this unfinished folder or partial archive, without redoing its finished points
    #[arg(long, value_name = "DIR|ARCHIVE")]
    #[serde(serialize_with = "settings::path")]
    pub resume: Option<PathBuf>,
    /// Show the points, a request body and the longest the run can take; send no load
    #[arg(long)]
    pub dry_run: bool,

    /// A variable for {NAME} in --serve, --stop, --model, --reasoning-effort and --extra-body: NAME=A,B, or NAME.LABEL=TEXT for one value; repeatable
    #[arg(long, value_name = "NAME=A,B", help_heading = MATRIX)]
    pub vary: Vec<String>,
    /// Separate starts of each configuration, interleaved [default: 3]
    #[arg(long, value_name = "N", help_heading = MATRIX, value_parser = value_parser!(u32).range(1..=100))]
    pub launches: Option<u32>,
    /// What to rank by, at the best load that meets the SLOs, like goodput_per_s or ttft_p95 [default: output_tokens_per_s, or inputs_per_s]
    #[arg(long, value_name = "METRIC", help_heading = MATRIX, value_parser = values::objective)]
    pub objective: Option<Metric>,

    /// The server, with or without /v1 or the endpoint's path; repeat it for replicas without a balancer
    #[arg(long, value_name = "URL", help_heading = SERVER, conflicts_with = "simulate")]
    #[serde(serialize_with = "settings::one_or_many")]
    pub base_url: Vec<String>,
    /// A shell command that starts the server, which is stopped at the end. {port} is a free port, and {concurrency} means a launch for each load
    #[arg(long, value_name = "COMMAND", help_heading = SERVER, conflicts_with_all = ["simulate", "shard"])]
    pub serve: Option<String>,
    /// A shell command that ends a server which outlives --serve, such as a container
    #[arg(long, value_name = "COMMAND", help_heading = SERVER)]
    pub stop: Option<String>,
    /// Use the built-in simulator instead of a server
    #[arg(long, value_name = "PRESET", help_heading = SERVER, num_args = 0..=1, default_missing_value = "default",
          value_parser = PossibleValuesParser::new(sim::preset_names()))]
    pub simulate: Option<String>,
    /// The model to ask for [default: the one that the server lists]
    #[arg(long, value_name = "NAME", help_heading = SERVER)]
    pub model: Option<String>,
    /// Whose dialect to speak [default: recognised]
    #[arg(long, help_heading = SERVER, value_parser = PossibleValuesParser::new(engine::names()))]
    pub engine: Option<String>,
    /// [default: chat; completions for synthetic prompts without turns, tools, a schema or images, except on Ollama and OpenAI]
    #[arg(long, help_heading = SERVER)]
    pub endpoint: Option<Protocol>,
    /// Sent as a bearer token [default: $OPENAI_API_KEY]
    #[arg(long, value_name = "KEY", help_heading = SERVER)]
    pub api_key: Option<String>,
    /// An extra request header; repeatable
    #[arg(long, value_name = "'K: V'", help_heading = SERVER)]
    pub header: Vec<String>,
    /// A header that gets each conversation's own id, for routers, like X-Session-ID
    #[arg(long, value_name = "NAME", help_heading = SERVER, value_parser = values::header_name)]
    pub session_header: Option<String>,
    /// PEM certificates to trust, besides the system's
    #[arg(long, value_name = "FILE", help_heading = SERVER)]
    #[serde(serialize_with = "settings::path")]
    pub ca_cert: Option<PathBuf>,
    /// Accept any TLS certificate
    #[arg(long, help_heading = SERVER)]
    pub insecure: bool,
    /// Wait this long for a server that is still starting [default: 20m with --serve]
    #[arg(long, value_name = "TIME", help_heading = SERVER, value_parser = parse::time_or_zero)]
    pub wait_ready: Option<f64>,

    /// ShareGPT, OpenAI messages, JSON, CSV, Parquet, one prompt a line, builtin:tools, builtin:schemas, or hf:OWNER/NAME[/CONFIG][:SPLIT] [default: the built-in set]
    #[arg(long, value_name = "FILE", help_heading = PROMPTS, conflicts_with = "input_tokens")]
    #[serde(serialize_with = "settings::path")]
    pub dataset: Option<PathBuf>,
    /// Which of the dataset's prompts to take [default: in-order]
    #[arg(long, help_heading = PROMPTS, conflicts_with = "input_tokens")]
    #[serde(serialize_with = "settings::choice")]
    pub sampling: Option<Sampling>,
    /// The dataset's column or key that holds the prompt [default: recognised]
    #[arg(long, value_name = "NAME", help_heading = PROMPTS, conflicts_with = "input_tokens")]
    pub prompt_column: Option<String>,
    /// Joins a row's fields into its prompt, like '{context}\n\n{question}' [default: for well-known layouts]
    #[arg(long, value_name = "TEXT", help_heading = PROMPTS, conflicts_with_all = ["input_tokens", "prompt_column"],
          value_parser = values::prompt_template)]
    pub prompt_template: Option<String>,
    /// How to read the dataset or the trace, if it is taken for something else [default: recognised]
    #[arg(long, value_name = "FORMAT", help_heading = PROMPTS, conflicts_with = "input_tokens")]
    #[serde(serialize_with = "settings::choice")]
    pub dataset_format: Option<DatasetFormat>,
    /// Whether a table's answers have a decimal point or a decimal comma [default: what they show]
    #[arg(long, value_name = "SEPARATOR", help_heading = PROMPTS)]
    #[serde(serialize_with = "settings::choice")]
    pub decimal_separator: Option<DecimalSeparator>,
    /// The number by which the file's answers mean a question's first choice [default: 0]
    #[arg(long, value_name = "0|1", help_heading = PROMPTS, value_parser = value_parser!(u8).range(..=1))]
    pub first_choice: Option<u8>,
    /// End a point at the dataset's end instead of starting the dataset again
    #[arg(long, help_heading = PROMPTS, conflicts_with = "input_tokens")]
    pub single_pass: bool,
    /// Synthetic prompts of exactly these lengths (ISL), chat template included, like 500,1k,8k; a k is 1,024
    #[arg(long, value_name = "LIST", help_heading = PROMPTS, num_args = 1.., value_parser = values::lengths)]
    #[serde(serialize_with = "settings::lists")]
    pub input_tokens: Vec<NumberList<u32>>,
    /// Pairs of --input-tokens and --max-tokens (ISL:OSL), like 1k:8k,8k:1k
    #[arg(long, value_name = "LIST", help_heading = PROMPTS, num_args = 1.., value_parser = values::length_pairs,
          conflicts_with_all = ["input_tokens", "dataset", "trace", "sampling", "prompt_column",
                                "prompt_template", "dataset_format", "single_pass"])]
    #[serde(serialize_with = "settings::lists")]
    pub lengths: Vec<NumberList<LengthPair>>,
    /// Tokens of context before each prompt; read anew, or with --cache keep already cached
    #[arg(long, value_name = "LIST", help_heading = PROMPTS, num_args = 1.., value_parser = values::depths)]
    #[serde(serialize_with = "settings::lists")]
    pub depth: Vec<NumberList<u32>>,
    /// The inputs in each request to --endpoint embeddings, a point for each; --input-tokens is the length of one [default: 1]
    #[arg(long, value_name = "LIST", help_heading = PROMPTS, num_args = 1.., value_parser = values::integers)]
    #[serde(serialize_with = "settings::lists")]
    pub batch_size: Vec<NumberList<u32>>,
    /// The documents in each request to --endpoint rerank, a point for each; --input-tokens is one with the query [default: the row's own, else 10]
    #[arg(long, value_name = "LIST", help_heading = PROMPTS, num_args = 1.., value_parser = values::integers)]
    #[serde(serialize_with = "settings::lists")]
    pub documents: Vec<NumberList<u32>>,
    /// Generated images in each request, whose tokens come on top of --input-tokens [default: the row's own]
    #[arg(long, value_name = "N", help_heading = PROMPTS, value_parser = value_parser!(u32).range(..=256))]
    pub images: Option<u32>,
    /// The size of each generated image in pixels, like 1280x720 [default: 512x512]
    #[arg(long, value_name = "WxH", help_heading = PROMPTS)]
    #[serde(serialize_with = "settings::text")]
    pub image_size: Option<ImageSize>,
    /// The first N of each prompt's --input-tokens are the same within its group
    #[arg(long, value_name = "N", help_heading = PROMPTS, value_parser = values::length)]
    pub shared_prefix: Option<u32>,
    /// How many different shared prefixes there are [default: 1]
    #[arg(long, value_name = "N", help_heading = PROMPTS, value_parser = value_parser!(u32).range(1..=100_000))]
    pub prefix_groups: Option<u32>,
    /// Draw each request's --input-tokens and --max-tokens evenly from within this share of them, like 20%
    #[arg(long, value_name = "SHARE", help_heading = PROMPTS, value_parser = parse::share)]
    pub length_jitter: Option<f64>,
    /// Play up to N turns of each conversation, with the model's replies as history; with --input-tokens, synthetic sessions
    #[arg(long, value_name = "N", help_heading = PROMPTS, value_parser = value_parser!(u32).range(1..=1000))]
    pub turns: Option<u32>,
    /// The new tokens of each later turn of a synthetic session [default: --input-tokens less --shared-prefix]
    #[arg(long, value_name = "N", help_heading = PROMPTS, value_parser = values::length_up_to::<1_000_000>)]
    pub turn_tokens: Option<u32>,
    /// Take --turn-tokens and --think-time as the means of lognormal draws, and --max-tokens too under --ignore-eos
    #[arg(long, help_heading = PROMPTS)]
    pub long_tail: bool,
    /// End a session before a prompt and its reply would pass N tokens [default: the server's context length]
    #[arg(long, value_name = "N", help_heading = PROMPTS, value_parser = values::length)]
    pub max_context: Option<u32>,
    /// The context that a session's prompt lengths are meant for; in a shorter one they are scaled down
    #[arg(long, value_name = "N", help_heading = PROMPTS, value_parser = values::length)]
    pub scale_from: Option<u32>,
    /// Cut longer pauses between turns to this [default: 5m for an agent's recorded ones]
    #[arg(long, value_name = "TIME", help_heading = PROMPTS, value_parser = parse::time_or_zero)]
    pub max_think_time: Option<f64>,
    /// The pause between a reply and the next turn [default: the file's, else 0]
    #[arg(long, value_name = "TIME", help_heading = PROMPTS, value_parser = parse::time_or_zero)]
    pub think_time: Option<f64>,
    /// Replay the times and lengths of a Mooncake, Qwen-Bailian, BurstGPT or Azure trace, or the sessions of a Weka or aiperf one
    #[arg(long, value_name = "FILE", help_heading = PROMPTS)]
    #[serde(serialize_with = "settings::path")]
    pub trace: Option<PathBuf>,
    /// The unit of the trace's times [default: that of its layout]
    #[arg(long, value_name = "UNIT", help_heading = PROMPTS)]
    #[serde(serialize_with = "settings::choice")]
    pub trace_time_unit: Option<TimeUnit>,
    /// The tokens that each of the trace's hash_ids stands for [default: what its rows show]
    #[arg(long, value_name = "N", help_heading = PROMPTS, value_parser = values::length_up_to::<1_000_000>)]
    pub trace_block_tokens: Option<u32>,
    /// Show this many of the questions with their answers before each one that is asked [default: 0]
    #[arg(long, value_name = "N", help_heading = PROMPTS, value_parser = value_parser!(u32).range(..=100))]
    pub few_shot: Option<u32>,
    /// A tokenizer.json, its folder, a Hugging Face id or a tiktoken name [default: the server's]
    #[arg(long, value_name = "NAME|PATH", help_heading = PROMPTS)]
    pub tokenizer: Option<String>,
    /// The text that synthetic prompts are cut from, or `random` for unrelated words [default: built-in prose]
    #[arg(long, value_name = "FILE", help_heading = PROMPTS)]
    pub corpus: Option<String>,
    /// Whether a request may profit from the server's prefix cache [default: cold]
    #[arg(long, help_heading = PROMPTS)]
    pub cache: Option<Cache>,
    /// Seeds the sampling of the dataset [default: 0]
    #[arg(long, value_name = "N", help_heading = PROMPTS)]
    pub seed: Option<u64>,
    /// An archive's nonce, to send its very prompts again; the server may have them cached [default: fresh]
    #[arg(long, help_heading = PROMPTS)]
    pub nonce: Option<String>,

    /// The most tokens of a reply (OSL) [default: the row's own, else 256]
    #[arg(long, value_name = "LIST", help_heading = REQUEST, num_args = 1.., value_parser = values::lengths)]
    #[serde(serialize_with = "settings::lists")]
    pub max_tokens: Vec<NumberList<u32>>,
    /// Force every reply to --max-tokens [default: only for synthetic completions]
    #[arg(long, help_heading = REQUEST, conflicts_with = "no_ignore_eos")]
    pub ignore_eos: bool,
    /// Let replies end by themselves
    #[arg(long, help_heading = REQUEST)]
    pub no_ignore_eos: bool,
    /// [default: 0]
    #[arg(long, value_name = "T", help_heading = REQUEST, value_parser = values::temperature)]
    pub temperature: Option<f64>,
    /// Such as low, medium or high [default: medium for gpt-oss chat, else unset]
    #[arg(long, value_name = "EFFORT", help_heading = REQUEST)]
    pub reasoning_effort: Option<String>,
    /// Do not ask for the token ids of gpt-oss's replies, in which Harmony errors that the server hides are found
    #[arg(long, help_heading = REQUEST)]
    pub no_token_ids: bool,
    /// A JSON list of tools for every request, or builtin:coding. Each call is checked against them
    #[arg(long, value_name = "FILE", help_heading = REQUEST, value_parser = json_files::tools)]
    pub tools: Option<Value>,
    /// Whether a reply may call a tool, must, or must call this one [default: the row's own, else the server's]
    #[arg(long, value_name = "auto|required|NAME", help_heading = REQUEST)]
    pub tool_choice: Option<String>,
    /// The JSON Schema that every reply must fit. Each is checked against it
    #[arg(long, value_name = "FILE", help_heading = REQUEST, value_parser = json_files::json_schema)]
    pub json_schema: Option<Value>,
    /// A JSON object merged into every request, or @FILE; null removes a field
    #[arg(long, value_name = "JSON", help_heading = REQUEST, value_parser = json_files::extra_body)]
    pub extra_body: Option<Map<String, Value>>,

    /// Requests in flight, a point for each: 1,2,4 or 1 2 4 [default: 1]
    #[arg(long, value_name = "LIST", help_heading = LOAD, num_args = 1.., value_parser = values::integers)]
    #[serde(serialize_with = "settings::lists")]
    pub concurrency: Vec<NumberList<u32>>,
    /// An open loop: request rates (QPS), a point for each. --concurrency then caps those in flight
    #[arg(long, value_name = "LIST", help_heading = LOAD, num_args = 1.., value_parser = values::rates)]
    #[serde(serialize_with = "settings::lists")]
    pub rate: Vec<NumberList<f64>>,
    /// How the gaps between arrivals are spread [default: poisson]
    #[arg(long, help_heading = LOAD)]
    pub arrivals: Option<ArrivalPattern>,
    /// The shape of gamma arrivals: 1 is Poisson, less is burstier, more is more even
    #[arg(long, value_name = "X", help_heading = LOAD, value_parser = values::positive)]
    pub burstiness: Option<f64>,
    /// Replay the trace this many times as fast, a point for each [default: 1]
    #[arg(long, value_name = "LIST", help_heading = LOAD, num_args = 1.., value_parser = values::rates)]
    #[serde(serialize_with = "settings::lists")]
    pub trace_speed: Vec<NumberList<f64>>,
    /// Requests per point, or like 4x for four times the concurrency, or one for each load; with --turns, conversations
    #[arg(long, value_name = "LIST", help_heading = LOAD, num_args = 1.., action = ArgAction::Set,
          value_parser = values::counts)]
    #[serde(serialize_with = "settings::counts")]
    pub num_prompts: Vec<NumberList<Count>>,
    /// Send --num-prompts this many times, waiting for each round to end
    #[arg(long, value_name = "N", help_heading = LOAD, value_parser = value_parser!(u32).range(1..=10_000))]
    pub rounds: Option<u32>,
    /// Run the whole sweep this many times [default: 1]
    #[arg(long, value_name = "N", help_heading = LOAD, value_parser = value_parser!(u32).range(1..))]
    pub repeats: Option<u32>,
    /// Unmeasured requests before each point [default: one short one for each request in flight]
    #[arg(long, value_name = "N", help_heading = LOAD, value_parser = values::count_or_zero)]
    pub warmup: Option<Count>,
    /// Threads that send and receive [default: one per core]
    #[arg(long, value_name = "N", help_heading = LOAD, value_parser = value_parser!(u32).range(1..=1024))]
    pub threads: Option<u32>,

    /// Start no request after this long in a point [default: 60, unless --num-prompts is given]
    #[arg(long, value_name = "TIME", help_heading = LIMITS, value_parser = parse::time)]
    pub max_seconds: Option<f64>,
    /// End the whole job after this long, and seal what was measured
    #[arg(long, value_name = "TIME", help_heading = LIMITS, value_parser = parse::time)]
    pub total_seconds: Option<f64>,
    /// Wait this long for requests in flight at --max-seconds [default: 120]
    #[arg(long, value_name = "TIME", help_heading = LIMITS, value_parser = parse::time_or_zero)]
    pub drain_seconds: Option<f64>,
    /// Fail a request that takes longer [default: 600]
    #[arg(long, value_name = "TIME", help_heading = LIMITS, value_parser = parse::time)]
    pub request_timeout: Option<f64>,
    /// Fail a reply that has begun and then gives no output for this long [default: 120]
    #[arg(long, value_name = "TIME", help_heading = LIMITS, value_parser = parse::time)]
    pub idle_timeout: Option<f64>,

    /// A target for every point, such as 'ttft_p95<=2s', 'success>=99%' or 'in8192:e2e_p95<=25s'; repeatable
    #[arg(long, value_name = "TARGET", help_heading = VERDICT)]
    pub slo: Vec<Slo>,
    /// Skip the higher loads once one has missed a target that more load cannot meet
    #[arg(long, help_heading = VERDICT)]
    pub stop_on_miss: bool,
    /// First ask a little arithmetic, and send no load if the answers are nonsense
    #[arg(long, help_heading = VERDICT, conflicts_with = "no_smoke")]
    pub smoke: bool,
    /// Skip a profile's smoke check
    #[arg(long, help_heading = VERDICT)]
    pub no_smoke: bool,
    /// The score that this model should have, in percent, like 90.3
    #[arg(long, value_name = "SCORE", help_heading = VERDICT, value_parser = values::score)]
    pub reference: Option<f64>,
    /// Test as if one question's score had this standard deviation; 50 gives TensorRT-LLM's thresholds [default: from the scores]
    #[arg(long, value_name = "POINTS", help_heading = VERDICT, value_parser = values::positive)]
    pub reference_sigma: Option<f64>,
    /// Run the model's code against each row's tests, in a sandbox, as HumanEval and MBPP need
    #[arg(long, help_heading = VERDICT)]
    pub run_code: bool,
    /// The length of the windows that are judged [default: a twentieth of the soak, and at most 5m]
    #[arg(long, value_name = "TIME", help_heading = VERDICT, value_parser = parse::time)]
    pub window: Option<f64>,
    /// How much worse than at the start throughput, latency, acceptance and memory may get [default: 10%]
    #[arg(long, value_name = "SHARE", help_heading = VERDICT, value_parser = parse::allowance)]
    pub max_drift: Option<f64>,
    /// Give up once the server has given no output for this long [default: 10m]
    #[arg(long, value_name = "TIME", help_heading = VERDICT, value_parser = parse::time)]
    pub max_outage: Option<f64>,
    /// A short run with this load, to say how far the soak is from it
    #[arg(long, value_name = "ARCHIVE", help_heading = VERDICT)]
    #[serde(serialize_with = "settings::path")]
    pub baseline: Option<PathBuf>,
    /// A shell command to run when an incident starts, with the details in $BENCH_SERVING_ALERT_*
    #[arg(long, value_name = "COMMAND", help_heading = VERDICT)]
    pub on_alert: Option<String>,

    /// A page of an engine's or a DCGM exporter's metrics; repeatable [default: the engine's own]
    #[arg(long, value_name = "URL", help_heading = TELEMETRY)]
    pub metrics_url: Vec<String>,
    /// The server's log, followed for Harmony errors, lack of memory and crashes; repeatable
    #[arg(long, value_name = "FILE", help_heading = TELEMETRY)]
    #[serde(serialize_with = "settings::paths")]
    pub server_log: Vec<PathBuf>,
    /// The server's process on this machine, whose memory is sampled with its children's; repeatable
    #[arg(long, value_name = "PID", help_heading = TELEMETRY)]
    pub server_pid: Vec<u32>,
    /// Read no metrics and sample nothing
    #[arg(long, help_heading = TELEMETRY, conflicts_with_all = ["metrics_url", "server_log", "server_pid"])]
    pub no_telemetry: bool,

    /// Send only share I (from 0) of N of the load; auto reads Slurm's or an Indexed Job's variables
    #[arg(long, value_name = "I/N|auto", help_heading = SHARDS, value_parser = shard::parse)]
    pub shard: Option<Shard>,
    /// A new folder that all shards can write to, by which they start each point together
    #[arg(long, value_name = "DIR", help_heading = SHARDS)]
    #[serde(serialize_with = "settings::path")]
    pub sync: Option<PathBuf>,
    /// Give up on a shard that gives no sign of life in the folder for this long [default: 2m]
    #[arg(long, value_name = "TIME", help_heading = SHARDS, value_parser = parse::time)]
    pub shard_wait: Option<f64>,
    /// Without a folder: when the first point starts, like 2030-01-31T09:00:00Z or in seconds since 1970
    #[arg(long, value_name = "WHEN", help_heading = SHARDS, value_parser = values::timestamp, conflicts_with_all = ["sync", "shard_wait"])]
    #[serde(serialize_with = "settings::text")]
    pub start_at: Option<jiff::Timestamp>,

    /// What standard output shows [default: table]
    #[arg(long, help_heading = OUTPUT)]
    #[serde(serialize_with = "settings::choice")]
    pub format: Option<RunFormat>,
    /// The folder that receives the archive [default: results]
    #[arg(long, value_name = "DIR", help_heading = OUTPUT)]
    #[serde(serialize_with = "settings::path")]
    pub out: Option<PathBuf>,
    /// Names the run and its archive [default: the model]
    #[arg(long, help_heading = OUTPUT)]
    pub label: Option<String>,
    /// A fact to keep with the run; repeatable
    #[arg(long, value_name = "K=V", help_heading = OUTPUT, value_parser = values::pair)]
    #[serde(serialize_with = "settings::pairs")]
    pub meta: Vec<(String, String)>,
    /// What the whole server costs an hour, like 2.50 or 2.50EUR, for the cost per million tokens
    #[arg(long, value_name = "PRICE", help_heading = OUTPUT)]
    pub price_per_hour: Option<Price>,
    /// How many GPUs the server has, for the tokens a second per GPU [default: those that are found]
    #[arg(long, value_name = "N", help_heading = OUTPUT, value_parser = value_parser!(u32).range(1..))]
    pub gpus: Option<u32>,
    /// The title of the page and of Markdown [default: the model and the engine]
    #[arg(long, value_name = "TEXT", help_heading = OUTPUT)]
    pub title: Option<String>,
    /// A text file whose paragraphs stand under the title
    #[arg(long, value_name = "FILE", help_heading = OUTPUT)]
    #[serde(serialize_with = "settings::path")]
    pub notes: Option<PathBuf>,
    /// Leave hosts, addresses and paths out of the result and the page. The archive's records keep them
    #[arg(long, help_heading = OUTPUT)]
    pub anonymous: bool,
    /// Which prompts and replies the archive keeps [default: samples]
    #[arg(long, help_heading = OUTPUT)]
    pub save_text: Option<SaveText>,

    /// The command that the flags were given to, or the one that began the resumed run.
    #[arg(skip)]
    #[serde(skip)]
    pub goal: GoalKind,
    /// The `--extra-body` of a matrix, which is JSON only once its variables are filled in.
    #[arg(skip)]
    #[serde(skip)]
    pub extra_body_template: Option<String>,
    /// The stored run that `--profile` names.
    #[arg(skip)]
    #[serde(skip)]
    pub repeated_run: Option<Box<RunInfo>>,
}

impl RunOptions {
    pub(super) fn names_endpoint_without_messages(&self) -> bool {
        self.endpoint.is_some_and(|protocol| !protocol.capabilities().takes_messages)
    }

    /// Whether the flags show that the trace's sessions are to be played in a closed loop. Otherwise the file decides.
    pub(super) fn asks_for_trace_sessions(&self) -> bool {
        let has_several_loads = values::flatten(&self.concurrency).len() > 1;
        self.trace.is_some() && (self.goal != GoalKind::Sweep || has_several_loads)
    }

    pub(super) fn nonce_or_new(&self) -> String {
        self.nonce.clone().unwrap_or_else(|| format!("{:016x}", rand::random::<u64>()))
    }
}

/// Which flags a parsed command line has.
#[derive(Clone, Copy)]
pub(super) struct GivenFlags<'a>(pub &'a ArgMatches);

impl GivenFlags<'_> {
    pub fn has(self, name: &str) -> bool {
        self.0.value_source(&name.replace('-', "_")) == Some(ValueSource::CommandLine)
    }

    pub fn has_variable(self, name: &str) -> bool {
        let mut typed = self.0.get_many::<String>("vary").into_iter().flatten();
        typed.any(|text| text.split(['.', '=']).next() == Some(name))
    }

    /// Whether the flag was given, and so takes the place of a profile's or a stored run's value for it.
    pub fn replaces(self, policy: &FlagPolicy) -> bool {
        self.has(policy.name) && !policy.adds_up()
    }
}
