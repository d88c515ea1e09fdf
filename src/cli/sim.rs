//! `bench-serving sim`: serves the simulator until it is killed.

use std::fs::File;
use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::builder::{NonEmptyStringValueParser, PossibleValuesParser};
use clap::{ValueEnum, value_parser};

use super::exit::Exit;
use crate::base::error::{Error, Result};
use crate::sim::{
    self, Config, Dialect, HarmonyCase, InjectedFault, ServerLog, Simulator, Slowdown, Speculation,
};

/// Flags that are left out keep the preset's value.
#[derive(Debug, clap::Args)]
#[command(allow_negative_numbers = true)]
pub(super) struct SimArgs {
    /// The settings to start from; flags override them
    #[arg(default_value = "default", value_parser = PossibleValuesParser::new(sim::preset_names()))]
    preset: String,
    /// The IP address to listen on
    #[arg(long, default_value = "127.0.0.1", value_parser = host)]
    host: IpAddr,
    /// The port to listen on; 0 takes a free one
    #[arg(long, default_value_t = 8000)]
    port: u16,
    /// Stop when standard input is closed, and so never outlive the program that started it
    #[arg(long)]
    until_input_ends: bool,
    /// Whose dialect to speak
    #[arg(long)]
    engine: Option<Dialect>,
    /// The name of the model that is served
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    model: Option<String>,
    /// Tokens that a prompt and its reply may hold together
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(2..))]
    context: Option<u32>,
    /// Require this bearer token on the /v1 routes; /v1/messages also takes it as x-api-key
    #[arg(long, value_name = "KEY", value_parser = NonEmptyStringValueParser::new())]
    api_key: Option<String>,
    /// Answer 503 for this long after starting
    #[arg(long, value_name = "SECONDS", value_parser = amount)]
    loading_seconds: Option<f64>,
    /// Seeds the replies and everything that is drawn at random
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Behave as the engine does when its metrics are off
    #[arg(long)]
    no_metrics: bool,
    /// With --engine trtllm, serve /prometheus/metrics and leave /metrics empty
    #[arg(long, conflicts_with = "no_metrics")]
    trtllm_prometheus: bool,
    /// With --engine trtllm, how long a read of /metrics that finds no records blocks the server
    #[arg(long, value_name = "SECONDS", value_parser = amount)]
    metrics_stall_seconds: Option<f64>,
    /// Append the lines that the engine's Harmony parser would log to this file
    #[arg(long, value_name = "FILE")]
    log_file: Option<PathBuf>,

    /// Requests that run at once; the rest queue
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), help_heading = "Speed")]
    slots: Option<u32>,
    /// The fixed part of the time to the first token
    #[arg(long, value_name = "MS", value_parser = amount, help_heading = "Speed")]
    prefill_ms: Option<f64>,
    /// Up to this much more before the first token, at random, which keeps streams out of step
    #[arg(long, value_name = "MS", value_parser = amount, help_heading = "Speed")]
    prefill_jitter_ms: Option<f64>,
    /// How fast uncached prompt tokens are read; 0 makes them free
    #[arg(long, value_name = "N", help_heading = "Speed")]
    prefill_tokens_per_s: Option<u32>,
    /// The fixed part of a decoding step
    #[arg(long, value_name = "MS", value_parser = amount, help_heading = "Speed")]
    step_ms: Option<f64>,
    /// What each running request adds to a step
    #[arg(long, value_name = "MS", value_parser = amount, help_heading = "Speed")]
    step_ms_per_request: Option<f64>,
    /// Lose a share of the decoding speed between two times after the first step, such as 0.2@60..300
    #[arg(long, value_name = "SHARE@FROM..TO", value_parser = slide, help_heading = "Speed")]
    slide: Option<Slowdown>,
    /// Read every prompt in full
    #[arg(long, help_heading = "Speed")]
    no_prefix_cache: bool,
    /// Tokens that the prefix cache holds; it evicts the least recently used blocks
    #[arg(long, value_name = "N", conflicts_with = "no_prefix_cache", help_heading = "Speed")]
    cache_tokens: Option<u32>,
    /// Use the prefix cache whatever cache_salt and cache_prompt say
    #[arg(long, help_heading = "Speed")]
    ignore_cache_switch: bool,

    /// The natural length of every answer, instead of one that the prompt decides
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), help_heading = "Replies")]
    reply_tokens: Option<u32>,
    /// Tokens of reasoning before each chat answer
    #[arg(long, value_name = "N", help_heading = "Replies")]
    reasoning_tokens: Option<u32>,
    /// The share of prompts with tools that get a call under tool_choice auto [default: 0.8]
    #[arg(long, value_name = "SHARE", value_parser = share, help_heading = "Replies")]
    tool_call_share: Option<f64>,
    /// Tokens in each chunk after the first
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), help_heading = "Replies")]
    stream_interval: Option<u32>,
    /// Never send usage
    #[arg(long, help_heading = "Replies")]
    no_usage: bool,
    /// Leave cached tokens out of usage
    #[arg(long, help_heading = "Replies")]
    no_cache_report: bool,
    /// The length of an embedding [default: 384]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=65_536), help_heading = "Replies")]
    dimensions: Option<u32>,

    /// Spoil a share of the requests, such as reset=0.05; repeatable
    #[arg(long, value_name = "KIND=SHARE", value_parser = fault, help_heading = "Faults",
        long_help = format!("Spoil a share of the requests, such as reset=0.05; repeatable. Kinds: {}", fault_names()))]
    fault: Vec<(InjectedFault, f64)>,
    /// What the fault harmony does to gpt-oss's replies [default: any that the Harmony library rejects]
    #[arg(long, value_name = "CASES", value_delimiter = ',', help_heading = "Faults")]
    harmony_case: Vec<HarmonyCase>,
    /// Spare the first N requests to the model
    #[arg(long, value_name = "N", help_heading = "Faults")]
    faults_after: Option<u64>,
    /// Spare a request unless N others are running
    #[arg(long, value_name = "N", help_heading = "Faults")]
    faults_from_load: Option<u32>,
    /// Reset new connections while N are open
    #[arg(long, value_name = "N", help_heading = "Faults")]
    max_connections: Option<u32>,

    #[command(flatten)]
    speculation: SpeculationArgs,
}

#[derive(Debug, clap::Args)]
struct SpeculationArgs {
    /// Speculate: for each draft position, the share of all steps that accept it, such as 0.7,0.35,0.15
    #[arg(long, value_name = "SHARES", value_parser = share, value_delimiter = ',', help_heading = "Speculation")]
    acceptance: Option<Vec<f64>>,
    /// Divide each share by 1 + X times the other running requests
    #[arg(long, value_name = "X", value_parser = amount, help_heading = "Speculation")]
    acceptance_load_penalty: Option<f64>,
    /// Halve each share this often, counted from the first draft; 0 for never
    #[arg(long, value_name = "SECONDS", value_parser = amount, help_heading = "Speculation")]
    acceptance_half_life: Option<f64>,
    /// Put each request's speculation counts in its stream (vllm and trtllm)
    #[arg(long, help_heading = "Speculation")]
    per_request_spec: bool,
}

pub(super) fn run(arguments: SimArgs) -> Result<Exit> {
    let address = SocketAddr::new(arguments.host, arguments.port);
    let until_input_ends = arguments.until_input_ends;
    let config = arguments.config()?;
    let model = config.model.clone();
    // Each stream holds a socket. A limit that cannot be raised still serves a small load.
    let _ = rlimit::increase_nofile_limit(u64::MAX);
    let simulator = Simulator::start(config, address).map_err(|error| {
        Error::System(format!("cannot listen on {address}: {error}; choose another --host or --port"))
    })?;
    let url = simulator.url();
    // A closed pipe is no reason to stop serving.
    let _ = writeln!(io::stdout(), "{url}");
    let _ = writeln!(io::stderr(), "Simulating the model {model:?} at {url}. Press Ctrl-C to stop.");
    if until_input_ends {
        // A broken input has ended too.
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        return Ok(Exit::Done);
    }
    loop {
        std::thread::park();
    }
}

impl SimArgs {
    fn config(self) -> Result<Config> {
        let preset = Config::preset(&self.preset)
            .ok_or_else(|| Error::Input(format!("there is no preset {:?}", self.preset)))?;
        let engine = self.engine.unwrap_or(preset.engine);
        if self.trtllm_prometheus && engine != Dialect::Trtllm {
            return Err(Error::Input("--trtllm-prometheus needs --engine trtllm".to_owned()));
        }
        if self.metrics_stall_seconds.is_some() && engine != Dialect::Trtllm {
            return Err(Error::Input("--metrics-stall-seconds needs --engine trtllm".to_owned()));
        }
        let config = Config {
            engine,
            model: self.model.unwrap_or(preset.model),
            context: self.context.unwrap_or(preset.context),
            api_key: self.api_key.or(preset.api_key),
            loading: self.loading_seconds.map_or(preset.loading, Duration::from_secs_f64),
            seed: self.seed.unwrap_or(preset.seed),
            metrics: preset.metrics && !self.no_metrics,
            trtllm_prometheus: preset.trtllm_prometheus || self.trtllm_prometheus,
            metrics_stall: self.metrics_stall_seconds.map_or(preset.metrics_stall, Duration::from_secs_f64),
            log: self.log_file.as_deref().map_or(Ok(preset.log), open_log)?,
            slots: self.slots.unwrap_or(preset.slots),
            prefill_ms: self.prefill_ms.unwrap_or(preset.prefill_ms),
            prefill_jitter_ms: self.prefill_jitter_ms.unwrap_or(preset.prefill_jitter_ms),
            prefill_tokens_per_s: self.prefill_tokens_per_s.map_or(preset.prefill_tokens_per_s, f64::from),
            step_ms: self.step_ms.unwrap_or(preset.step_ms),
            step_ms_per_request: self.step_ms_per_request.unwrap_or(preset.step_ms_per_request),
            slide: self.slide.or(preset.slide),
            prefix_cache: preset.prefix_cache && !self.no_prefix_cache,
            cache_tokens: self.cache_tokens.unwrap_or(preset.cache_tokens),
            cache_switch: preset.cache_switch && !self.ignore_cache_switch,
            speculation: self.speculation.over(preset.speculation)?,
            reply_tokens: self.reply_tokens.or(preset.reply_tokens),
            reasoning_tokens: self.reasoning_tokens.unwrap_or(preset.reasoning_tokens),
            tool_call_share: self.tool_call_share.unwrap_or(preset.tool_call_share),
            stream_interval: self.stream_interval.unwrap_or(preset.stream_interval),
            usage: preset.usage && !self.no_usage,
            cache_report: preset.cache_report && !self.no_cache_report,
            dimensions: self.dimensions.unwrap_or(preset.dimensions),
            faults: merged_faults(preset.faults, self.fault)?,
            harmony_cases: self.harmony_case,
            faults_after: self.faults_after.unwrap_or(preset.faults_after),
            faults_from_load: self.faults_from_load.unwrap_or(preset.faults_from_load),
            max_connections: self.max_connections.or(preset.max_connections),
        };
        check_harmony_cases(&config)?;
        Ok(config)
    }
}

fn open_log(path: &Path) -> Result<ServerLog> {
    let file = File::options().create(true).append(true).open(path);
    file.map(ServerLog::to)
        .map_err(|error| Error::Input(format!("cannot open --log-file {}: {error}", path.display())))
}

fn check_harmony_cases(config: &Config) -> Result<()> {
    if config.harmony_cases.is_empty() {
        return Ok(());
    }
    if !config.serves_harmony() {
        return Err(Error::Input(
            "--harmony-case needs a gpt-oss --model, such as openai/gpt-oss-20b, and an --engine other than \
             openai, generic and tei"
                .to_owned(),
        ));
    }
    if !config.faults.iter().any(|&(kind, _)| kind == InjectedFault::Harmony) {
        return Err(Error::Input(
            "--harmony-case alone would do nothing; add --fault harmony=0.1".to_owned(),
        ));
    }
    Ok(())
}

impl SpeculationArgs {
    fn over(self, preset: Speculation) -> Result<Speculation> {
        let half_life = self.acceptance_half_life.map(Duration::from_secs_f64).or(preset.half_life);
        let speculation = Speculation {
            acceptance: self.acceptance.unwrap_or(preset.acceptance),
            load_penalty: self.acceptance_load_penalty.unwrap_or(preset.load_penalty),
            half_life: half_life.filter(|time| !time.is_zero()),
            per_request: preset.per_request || self.per_request_spec,
        };
        let is_tuned =
            speculation.load_penalty > 0.0 || speculation.half_life.is_some() || speculation.per_request;
        if is_tuned && speculation.acceptance.is_empty() {
            return Err(Error::Input(
                "speculation is off, so its other flags would do nothing; add --acceptance 0.7,0.35,0.15"
                    .to_owned(),
            ));
        }
        if !speculation.acceptance.is_sorted_by(|earlier, later| earlier >= later) {
            return Err(Error::Input(
                "the shares of --acceptance cannot rise: a draft token is accepted only after those before it"
                    .to_owned(),
            ));
        }
        Ok(speculation)
    }
}

/// A flag replaces the preset's share of its kind and leaves the other kinds alone.
fn merged_faults(
    mut faults: Vec<(InjectedFault, f64)>,
    flags: Vec<(InjectedFault, f64)>,
) -> Result<Vec<(InjectedFault, f64)>> {
    for (kind, share) in flags {
        faults.retain(|&(other, _)| other != kind);
        faults.push((kind, share));
    }
    let total = InjectedFault::highest_total(&faults);
    // Shares that add up to exactly 1 in decimal may come to slightly more in binary.
    if total > 1.0 + 1e-9 {
        return Err(Error::Input(format!(
            "the shares of --fault, with the preset's, add up to {total:.3}; a request gets one fault at \
             most, so keep them within 1"
        )));
    }
    Ok(faults)
}

fn host(text: &str) -> Result<IpAddr, &'static str> {
    if text == "localhost" {
        return Ok(Ipv4Addr::LOCALHOST.into());
    }
    text.parse().map_err(|_| "expected an IP address, such as 127.0.0.1 or 0.0.0.0")
}

/// The upper bound keeps every deadline within what a clock can hold.
fn amount(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|value| (0.0..=1e6).contains(value)).ok_or("expected a number from 0 to 1000000")
}

fn share(text: &str) -> Result<f64, String> {
    let share = text.trim().parse().ok().filter(|value| (0.0..=1.0).contains(value));
    share.ok_or_else(|| format!("{text:?} is not a share from 0 to 1"))
}

fn slide(text: &str) -> Result<Slowdown, String> {
    let parts = text.split_once('@').and_then(|(share, times)| Some((share, times.split_once("..")?)));
    let (lost, (from, to)) = parts.ok_or("expected a share and two times in seconds, such as 0.2@60..300")?;
    let slide = Slowdown { share: share(lost)?, from_s: amount(from)?, to_s: amount(to)? };
    if slide.share > 0.99 {
        return Err("at most 0.99 of the speed can be lost".to_owned());
    }
    Ok(slide)
}

fn fault(text: &str) -> Result<(InjectedFault, f64), String> {
    let (kind, value) = text.split_once('=').ok_or("expected KIND=SHARE, such as reset=0.05")?;
    let kind = InjectedFault::from_str(&kind.replace('-', "_"), true)
        .map_err(|_| format!("there is no fault {kind:?}; the kinds are {}", fault_names()))?;
    Ok((kind, share(value)?))
}

fn fault_names() -> String {
    let values = InjectedFault::value_variants().iter().filter_map(InjectedFault::to_possible_value);
    values.map(|value| value.get_name().to_owned()).collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct SimCommand {
        #[command(flatten)]
        arguments: SimArgs,
    }

    fn config(line: &str) -> Result<Config, String> {
        let command = SimCommand::try_parse_from(line.split(' ')).map_err(|error| error.to_string())?;
        command.arguments.config().map_err(|error| error.to_string())
    }

    #[test]
    fn flags_override_the_preset_and_leave_the_rest() {
        let config = config("sim flaky --slots 3 --fault reset=0.5 --engine llama-server").unwrap();
        assert_eq!(config.slots, 3);
        assert_eq!(config.engine, Dialect::LlamaServer);
        assert!(config.faults.contains(&(InjectedFault::Reset, 0.5)));
        assert!(!config.faults.contains(&(InjectedFault::Reset, 0.02)));
        assert!(config.faults.contains(&(InjectedFault::Http5xx, 0.02)));
    }

    #[test]
    fn bad_values_are_explained() {
        for (line, hint) in [
            ("sim fast", "instant"),
            ("sim --slots 0", "--slots"),
            ("sim --dimensions 0", "--dimensions"),
            ("sim --step-ms -1", "from 0 to"),
            ("sim --step-ms NaN", "from 0 to"),
            ("sim --fault reset", "KIND=SHARE"),
            ("sim --fault oops=0.1", "http_5xx"),
            ("sim --fault reset=5", "from 0 to 1"),
            ("sim --fault reset=0.6 --fault empty=0.6", "add up to 1.200"),
            ("sim corrupt-json --fault reset=0.2 --fault unknown_tool=0.2", "add up to 1.150"),
            ("sim --trtllm-prometheus", "--engine trtllm"),
            ("sim --metrics-stall-seconds 1", "--engine trtllm"),
            ("sim --harmony-case bad_role --fault harmony=1", "a gpt-oss --model"),
            ("sim --harmony-case bad_role --model gpt-oss", "add --fault harmony"),
            ("sim weak-draft --harmony-case oops", "zero_once"),
            ("sim --log-file /dev/null/log", "cannot open --log-file"),
            ("sim --acceptance 0.3,0.5", "cannot rise"),
            ("sim --acceptance 70,35", "from 0 to 1"),
            ("sim --acceptance-half-life 60", "add --acceptance"),
        ] {
            let message = config(line).unwrap_err();
            assert!(message.contains(hint), "{line}: {message}");
        }
    }
}
