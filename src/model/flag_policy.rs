//! What each flag of `run`, `search`, `soak`, `accuracy` and `matrix` means beyond its value.
//!
//! `flags/options.rs` declares the flags, and the tests in `flags/tests` hold the two together.

use self::SetupFact as Fact;
use self::Unlike::{AsLimit, AsMeta, AsPoint, AsRequestField, Never, Through};
use super::plan::GoalKind::{self, Accuracy, Search, Soak, Sweep};

#[derive(Clone, Copy, Debug)]
pub(crate) struct FlagPolicy {
    /// As it is typed and stored, without its dashes.
    pub name: &'static str,
    /// The commands that take it. Any other command refuses it, and points to the first of these.
    /// `matrix` takes those of `run`, and those that no other command takes.
    pub commands: &'static [GoalKind],
    pub value: ValueKind,
    /// Whether an archive keeps it among its settings.
    pub is_stored: bool,
    pub secrecy: Secrecy,
    pub unlike: Unlike,
    pub may_change_on_resume: bool,
    /// The key of `plan.json` that holds it, if shards may differ in it. They must agree in every other key.
    pub per_shard_key: Option<&'static str>,

    pub may_be_in_profile: bool,
    /// Giving it also sets aside these flags of a profile or a stored run.
    pub displaces: &'static [&'static str],
    pub from_archive: FromArchive,
    pub server_tie: ServerTie,
    /// Given any of these, or the flag itself, its stored value is dropped without being checked.
    pub dropped_with: &'static [&'static str],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ValueKind {
    Plain,
    /// May be the path of a file to read, which is looked for beside the profile first.
    InputPath,
    /// JSON, which a profile may write as a table, or the name of a file that holds it. It is stored as JSON.
    Json,
    /// A key and a value around this separator. A profile may write them as a table, and typed ones add to those.
    Pairs(&'static str),
    /// The variables of a matrix. A profile writes them as a table, and a typed one replaces that of its name.
    Variables,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Secrecy {
    Public,
    /// A URL, whose login and query may be secret.
    InUrl,
    /// Free text, which may quote any of the run's secrets.
    InText,
    Secret,
}

/// How two runs that differ in a flag are told apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unlike {
    Through(SetupFact),
    AsRequestField,
    /// They have other points, and only like points are compared.
    AsPoint,
    /// It sets how long a point is measured, and leaves the work the same.
    AsLimit,
    AsMeta,
    /// They count as like runs, in `compare` and in the gate.
    Never,
}

/// When a stored run may supply the flag. Unless it is the user's own, it must choose no host and no file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FromArchive {
    Always,
    /// Dropped.
    Never,
    /// It is text for a shell, so it has to be typed again.
    NeverRun,
    /// Dropped for a repeat.
    OnResume,
    /// Dropped unless the run is the user's own.
    IfOwn,
    /// Refused if a secret was redacted from it.
    IfUnredacted,
    /// Refused if it was redacted, or if another's run names another machine.
    IfLoopback,
    /// Refused if another's run names a file that lacks the stored hash. The `keyword` names no file.
    IfSameFile {
        keyword: Option<&'static str>,
    },
}

/// What becomes of a stored value when the user names the server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ServerTie {
    None,
    /// It says where to watch the stored run's server, so a repeat drops it.
    Telemetry,
    /// It widens what is trusted, so it is kept only to resume the user's own run.
    Tls,
}

/// What `analysis::setup` compares of two runs, in the order in which it lists their differences.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum SetupFact {
    Simulator,
    ServerCommand,
    Model,
    Weights,
    Engine,
    EngineVersion,
    ContextLength,
    Slots,
    Dimensions,
    VectorEncoding,
    ImagesRead,
    Gpu,
    GpuPowerLimit,
    GpuDriver,
    Endpoint,
    CacheMode,
    ForcedLength,
    Sampling,
    PromptColumn,
    PromptTemplate,
    DatasetFormat,
    Answers,
    RowFields,
    ToolChoice,
    TraceUnits,
    Arrivals,
    SharedPrefix,
    Images,
    LengthJitter,
    Turns,
    SessionHeader,
    RowsReplayed,
    FewShot,
    Grader,
    ShardShare,
    Replicas,
    Rounds,
    Dataset,
}

const ONLY_MATRIX: &[GoalKind] = &[];
const NOT_ACCURACY: &[GoalKind] = &[Sweep, Search, Soak];

/// Where several flags are at fault, or several limits differ, the order of the rows decides which is named first.
pub(crate) const FLAGS: &[FlagPolicy] = &[
    // Those that only some commands take.
    stored("trace", Through(Fact::Dataset))
        .only(NOT_ACCURACY)
        .prompt_file(None)
        .per_shard("trace")
        .displaces(&[
            "dataset",
            "sampling",
            "input-tokens",
            "lengths",
            "concurrency",
            "rate",
            "arrivals",
            "prompt-template",
            "dataset-format",
            "turn-tokens",
            "long-tail",
            "scale-from",
        ]),
    unstored("shard", Through(Fact::ShardShare)).only(&[Sweep]),
    unstored("sync", Never).only(&[Sweep]),
    unstored("shard-wait", Never).only(&[Sweep]),
    unstored("start-at", Never).only(&[Sweep]),
    stored("rate", AsPoint).only(NOT_ACCURACY).displaces(&["concurrency"]),
    stored("turns", Through(Fact::Turns)).only(NOT_ACCURACY),
    stored("input-tokens", AsPoint).only(NOT_ACCURACY).displaces(&[
        "lengths",
        "dataset",
        "sampling",
        "prompt-column",
        "prompt-template",
        "dataset-format",
        "single-pass",
    ]),
    stored("lengths", AsPoint).only(NOT_ACCURACY).displaces(&[
        "input-tokens",
        "max-tokens",
        "dataset",
        "sampling",
        "prompt-column",
        "prompt-template",
        "dataset-format",
        "single-pass",
    ]),
    stored("ignore-eos", Through(Fact::ForcedLength)).only(NOT_ACCURACY).displaces(&["no-ignore-eos"]),
    stored("depth", AsPoint).only(NOT_ACCURACY),
    stored("batch-size", AsPoint).only(NOT_ACCURACY),
    stored("documents", AsPoint).only(NOT_ACCURACY),
    stored("images", Through(Fact::Images)).only(NOT_ACCURACY),
    stored("image-size", Through(Fact::Images)).only(NOT_ACCURACY),
    stored("shared-prefix", Through(Fact::SharedPrefix)).only(NOT_ACCURACY),
    stored("prefix-groups", Through(Fact::SharedPrefix)).only(NOT_ACCURACY),
    stored("think-time", Through(Fact::Turns)).only(NOT_ACCURACY),
    stored("turn-tokens", Through(Fact::Turns)).only(NOT_ACCURACY),
    stored("long-tail", Through(Fact::Turns)).only(NOT_ACCURACY),
    stored("scale-from", Through(Fact::Turns)).only(NOT_ACCURACY),
    stored("max-context", Through(Fact::Turns)).only(NOT_ACCURACY),
    stored("max-think-time", Through(Fact::Turns)).only(NOT_ACCURACY),
    stored("arrivals", Through(Fact::Arrivals)).only(NOT_ACCURACY).displaces(&["burstiness"]),
    stored("burstiness", Through(Fact::Arrivals)).only(NOT_ACCURACY).displaces(&["arrivals"]),
    stored("corpus", Through(Fact::Dataset))
        .only(NOT_ACCURACY)
        .prompt_file(Some("random"))
        .per_shard("corpus")
        .dropped_with(&["dataset"]),
    stored("trace-speed", AsPoint).only(NOT_ACCURACY),
    stored("trace-time-unit", Through(Fact::TraceUnits)).only(NOT_ACCURACY),
    stored("trace-block-tokens", Through(Fact::TraceUnits)).only(NOT_ACCURACY),
    stored("decimal-separator", Through(Fact::Answers)).only(&[Accuracy]),
    stored("first-choice", Through(Fact::Answers)).only(&[Accuracy]),
    stored("reference-sigma", Never).only(&[Accuracy]),
    // An archive never decides that code is run.
    stored("run-code", Never).only(&[Accuracy]).archive(FromArchive::Never).may_change_on_resume(),
    stored("few-shot", Through(Fact::FewShot)).only(&[Accuracy]),
    stored("reference", Never).only(&[Accuracy]),
    stored("stop-on-miss", Never).only(&[Sweep]),
    stored("repeats", Never).only(&[Sweep, Accuracy]),
    stored("rounds", Through(Fact::Rounds)).only(&[Sweep, Search]),
    stored("num-prompts", AsLimit).only(&[Sweep, Search, Accuracy]).displaces(&["max-seconds"]),
    stored("single-pass", Never).only(&[Sweep]),
    stored("window", Never).only(&[Soak]),
    stored("max-drift", Never).only(&[Soak]),
    stored("max-outage", Never).only(&[Soak]).may_change_on_resume(),
    unstored("baseline", Never).only(&[Soak]).value(ValueKind::InputPath),
    unstored("on-alert", Never).only(&[Soak]).secrecy(Secrecy::Secret),
    stored("vary", Never).only(ONLY_MATRIX).value(ValueKind::Variables).command(),
    stored("launches", Never).only(ONLY_MATRIX).may_change_on_resume(),
    stored("objective", Never).only(ONLY_MATRIX).may_change_on_resume(),
    // Where the other flags come from, and whether load is sent.
    unstored("profile", Never).not_in_profile().per_shard("profile"),
    unstored("resume", Never).not_in_profile(),
    unstored("dry-run", Never),
    // The server.
    stored("base-url", Through(Fact::Replicas))
        .url()
        .per_shard("base_url")
        .displaces(&["simulate"])
        .dropped_with(&["simulate"]),
    stored("simulate", Through(Fact::Simulator)).displaces(&["base-url", "serve", "stop"]),
    stored("serve", Through(Fact::ServerCommand)).command().displaces(&["simulate"]),
    stored("stop", Never).command().may_change_on_resume(),
    stored("model", Through(Fact::Model)),
    stored("engine", Through(Fact::Engine)),
    stored("endpoint", Through(Fact::Endpoint)),
    unstored("api-key", Never).secrecy(Secrecy::Secret),
    unstored("header", Never)
        .value(ValueKind::Pairs(": "))
        .secrecy(Secrecy::Secret)
        .per_shard("header_names"),
    stored("session-header", Through(Fact::SessionHeader)),
    stored("ca-cert", Never).value(ValueKind::InputPath).tied(ServerTie::Tls).may_change_on_resume(),
    stored("insecure", Never).tied(ServerTie::Tls).may_change_on_resume(),
    stored("wait-ready", Never).may_change_on_resume(),
    // Telemetry.
    stored("metrics-url", Never)
        .url()
        .tied(ServerTie::Telemetry)
        .per_shard("metrics_urls")
        .displaces(&["no-telemetry"])
        .dropped_with(&["no-telemetry"]),
    stored("server-log", Never)
        .value(ValueKind::InputPath)
        .archive(FromArchive::IfOwn)
        .tied(ServerTie::Telemetry)
        .may_change_on_resume()
        .displaces(&["no-telemetry"]),
    // The process may have ended, and its id gone to another.
    stored("server-pid", Never)
        .archive(FromArchive::Never)
        .may_change_on_resume()
        .displaces(&["no-telemetry"]),
    stored("no-telemetry", Never).displaces(&["metrics-url", "server-log", "server-pid"]),
    // The prompts.
    stored("dataset", Through(Fact::Dataset))
        .prompt_file(None)
        .per_shard("dataset")
        .displaces(&["input-tokens", "lengths", "corpus", "turn-tokens", "long-tail", "scale-from"])
        .dropped_with(&["input-tokens", "lengths"]),
    stored("sampling", Through(Fact::Sampling)),
    stored("prompt-column", Through(Fact::PromptColumn)).displaces(&["prompt-template"]),
    stored("prompt-template", Through(Fact::PromptTemplate))
        .secrecy(Secrecy::InText)
        .archive(FromArchive::IfUnredacted)
        .displaces(&["prompt-column"]),
    stored("dataset-format", Through(Fact::DatasetFormat)),
    stored("length-jitter", Through(Fact::LengthJitter)),
    stored("tokenizer", Never).value(ValueKind::InputPath).may_change_on_resume().per_shard("tokenizer"),
    stored("cache", Through(Fact::CacheMode)),
    stored("seed", Through(Fact::Sampling)),
    stored("nonce", Never).per_shard("nonce"),
    // The request.
    stored("max-tokens", AsPoint),
    stored("no-ignore-eos", Through(Fact::ForcedLength)).displaces(&["ignore-eos"]),
    stored("temperature", AsRequestField),
    stored("reasoning-effort", AsRequestField),
    stored("no-token-ids", Never),
    stored("tools", AsRequestField).value(ValueKind::Json).archive(FromArchive::IfUnredacted),
    stored("tool-choice", Through(Fact::ToolChoice)),
    stored("json-schema", AsRequestField).value(ValueKind::Json).archive(FromArchive::IfUnredacted),
    stored("extra-body", AsRequestField)
        .value(ValueKind::Json)
        .secrecy(Secrecy::InText)
        .archive(FromArchive::IfUnredacted),
    // The load and its limits.
    stored("concurrency", AsPoint),
    stored("max-seconds", AsLimit).displaces(&["num-prompts"]),
    stored("warmup", AsLimit),
    stored("threads", Never).may_change_on_resume().per_shard("threads"),
    stored("total-seconds", Never).may_change_on_resume().per_shard("total_seconds"),
    stored("drain-seconds", Never),
    stored("request-timeout", Never),
    stored("idle-timeout", Never),
    // The verdict and the output.
    stored("slo", Never),
    stored("smoke", Never).may_change_on_resume().displaces(&["no-smoke"]),
    stored("no-smoke", Never).may_change_on_resume().displaces(&["smoke"]),
    unstored("format", Never),
    unstored("out", Never),
    stored("label", Never).secrecy(Secrecy::InText),
    stored("meta", AsMeta)
        .value(ValueKind::Pairs("="))
        .secrecy(Secrecy::InText)
        .archive(FromArchive::OnResume),
    // A repeat is often made on other hardware, whose cost these would misstate.
    stored("price-per-hour", Never).archive(FromArchive::OnResume),
    stored("gpus", Never).archive(FromArchive::OnResume),
    stored("title", Never).secrecy(Secrecy::InText).archive(FromArchive::OnResume),
    // The run keeps the file's text.
    unstored("notes", Never).value(ValueKind::InputPath),
    stored("anonymous", Never),
    stored("save-text", Never).per_shard("save_text"),
];

pub(crate) fn find(name: &str) -> Option<&'static FlagPolicy> {
    FLAGS.iter().find(|policy| policy.name == name)
}

/// For a key of a stored run's settings, which may be anything.
pub(crate) fn find_stored(name: &str) -> Option<&'static FlagPolicy> {
    find(name).filter(|policy| policy.is_stored)
}

const fn unstored(name: &'static str, unlike: Unlike) -> FlagPolicy {
    FlagPolicy {
        name,
        commands: &GoalKind::ALL,
        value: ValueKind::Plain,
        is_stored: false,
        secrecy: Secrecy::Public,
        unlike,
        may_change_on_resume: false,
        per_shard_key: None,
        may_be_in_profile: true,
        displaces: &[],
        from_archive: FromArchive::Never,
        server_tie: ServerTie::None,
        dropped_with: &[],
    }
}

const fn stored(name: &'static str, unlike: Unlike) -> FlagPolicy {
    FlagPolicy { is_stored: true, from_archive: FromArchive::Always, ..unstored(name, unlike) }
}

impl FlagPolicy {
    pub fn is_taken_by(&self, goal: GoalKind) -> bool {
        self.commands.contains(&goal)
    }

    /// Whether given values add to those of a profile or a stored run, instead of replacing them.
    pub fn adds_up(&self) -> bool {
        match self.value {
            ValueKind::Pairs(_) | ValueKind::Variables => true,
            ValueKind::Plain | ValueKind::InputPath | ValueKind::Json => false,
        }
    }

    const fn only(self, commands: &'static [GoalKind]) -> Self {
        Self { commands, ..self }
    }

    const fn value(self, value: ValueKind) -> Self {
        Self { value, ..self }
    }

    const fn secrecy(self, secrecy: Secrecy) -> Self {
        Self { secrecy, ..self }
    }

    const fn may_change_on_resume(self) -> Self {
        Self { may_change_on_resume: true, ..self }
    }

    const fn per_shard(self, plan_key: &'static str) -> Self {
        Self { per_shard_key: Some(plan_key), ..self }
    }

    const fn not_in_profile(self) -> Self {
        Self { may_be_in_profile: false, ..self }
    }

    const fn displaces(self, displaces: &'static [&'static str]) -> Self {
        Self { displaces, ..self }
    }

    const fn archive(self, from_archive: FromArchive) -> Self {
        Self { from_archive, ..self }
    }

    const fn tied(self, server_tie: ServerTie) -> Self {
        Self { server_tie, ..self }
    }

    const fn dropped_with(self, dropped_with: &'static [&'static str]) -> Self {
        Self { dropped_with, ..self }
    }

    const fn command(self) -> Self {
        self.secrecy(Secrecy::InText).archive(FromArchive::NeverRun)
    }

    /// An address that requests go to. The server may have moved by the time of a resume.
    const fn url(self) -> Self {
        self.secrecy(Secrecy::InUrl).archive(FromArchive::IfLoopback).may_change_on_resume()
    }

    /// The file that the prompts come from. It may move, since a resume checks the prompts themselves.
    const fn prompt_file(self, keyword: Option<&'static str>) -> Self {
        self.value(ValueKind::InputPath).archive(FromArchive::IfSameFile { keyword }).may_change_on_resume()
    }
}
