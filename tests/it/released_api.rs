//! Names everything that the library exported in release 0.1.0, so that removing, renaming or retyping any of
//! it fails the build. Lines are only ever added here.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt::Debug;
use std::path::Path;
use std::process::ExitCode;

use bench_serving::*;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Compiles only if each struct has these public fields, of these types.
macro_rules! has_fields {
    ($($name:ident { $($field:ident: $kind:ty,)* })*) => {
        $(let _ = |value: $name| { $(let _: $kind = value.$field;)* };)*
    };
}

/// Compiles only if each type meets the bounds.
macro_rules! implements {
    ([$($bounds:tt)*] for $($name:ty,)*) => {{
        fn check<T: $($bounds)*>() {}
        $(check::<$name>();)*
    }};
}

#[test]
fn the_released_functions_are_exported() {
    let _: fn(Vec<OsString>) -> Result<Summary, Error> = run;
    let _: fn([&'static str; 1]) -> Result<Summary, Error> = run;
    let _: fn(&'static Path) -> Result<Summary, Error> = open;
    let _: fn(String) -> Result<Summary, Error> = open;
    let _: fn() -> ExitCode = main;
    let _: fn(&SloTarget) -> String = SloTarget::target;
}

#[test]
fn the_released_variants_are_exported() {
    let _: [fn(String) -> Error; 4] = [Error::Input, Error::Server, Error::System, Error::Damaged];
    let _ = [AccuracyVerdict::Pass, AccuracyVerdict::Undecided, AccuracyVerdict::Fail];
    let _ = [Severity::Note, Severity::Warning];
    let _ = [SoakVerdict::Pass, SoakVerdict::Fail, SoakVerdict::Undecided];
}

#[test]
fn the_released_traits_are_implemented() {
    implements! { [std::error::Error + Send + Sync] for Error, }
    implements! {
        [Clone + Debug + PartialEq + Serialize + DeserializeOwned + Send + Sync] for
        Accuracy, AccuracyVerdict, ArchiveId, Capacity, ClientHealth, Distance, Distribution, Drift,
        Finding, Gap, Lag, Latencies, Level, LoggedLine, Marks, OpenLoop, Part, PointSummary, PrefixSharing,
        Rates, ReferenceTest, Requests, Resources, Round, ServerLog, ServerState, Severity, SloResult,
        SloTarget, SoakResult, SoakVerdict, SpecDecode, Speeds, Steady, Summary, Trouble, Turn, Window,
        Workload,
    }
    implements! {
        [Copy] for
        AccuracyVerdict, ClientHealth, Distribution, Gap, Lag, Latencies, Level, Marks, Rates,
        ReferenceTest, Requests, Severity, SoakVerdict, Workload,
    }
    implements! {
        [Default] for
        ClientHealth, Latencies, Marks, Rates, Requests, Resources, ServerLog, ServerState, SpecDecode,
        Workload,
    }
    implements! {
        [Eq] for
        AccuracyVerdict, Requests, Severity, SoakVerdict, Workload,
    }
    implements! {
        [Ord] for
        AccuracyVerdict, Severity,
    }
}

#[test]
fn the_released_fields_of_a_run_are_public() {
    has_fields! {
        ArchiveId {
            path: String, sha256: String,
        }
        Capacity {
            concurrency: Option<u32>, rate: Option<f64>, met_by: Vec<String>, missed_by: Option<String>,
        }
        Finding {
            code: String, severity: Severity, message: String, advice: String, points: Vec<String>,
        }
        PointSummary {
            id: String, concurrency: Option<u32>, rate: Option<f64>, trace_speed: Option<f64>, repeat: u32,
            workload: Workload, duration_s: Option<f64>, hit_time_cap: bool, mean_in_flight: Option<f64>,
            requests: Requests, success_rate: Option<f64>, failures: BTreeMap<String, u64>,
            harmony: Option<BTreeMap<String, u64>>, harmony_is_lower_bound: bool,
            suspects: BTreeMap<String, u64>, input_tokens: u64, output_tokens: u64,
            estimated_share: Option<f64>, rates: Rates, latencies: Latencies,
            chunk_gap_ms: Option<Distribution>, steady: Option<Steady>, rounds: Vec<Round>,
            windows: Vec<Window>, client: ClientHealth, spec_decode: Option<SpecDecode>,
            server: Option<ServerState>, resources: Option<Resources>, server_log: Option<ServerLog>,
            slo: Option<SloResult>, open_loop: Option<OpenLoop>, prefix_sharing: Option<PrefixSharing>,
            speeds: Option<Speeds>, turns: Vec<Turn>, accuracy: Option<Accuracy>, replicas: Vec<Part>,
            shards: Vec<Part>, findings: Vec<Finding>,
        }
        Summary {
            format_version: u32, partial: bool, partial_reason: Option<String>, simulated: bool,
            archive: Option<ArchiveId>, findings: Vec<Finding>, points: Vec<PointSummary>,
            capacity: Option<Capacity>, soak: Option<SoakResult>,
        }
        Workload {
            input_tokens: Option<u32>, max_tokens: Option<u32>, depth: Option<u32>,
        }
    }
}

#[test]
fn the_released_fields_of_a_point_are_public() {
    has_fields! {
        ClientHealth {
            loop_lag_ms: Option<Lag>, send_delay_ms: Option<Distribution>, first_wave_ms: Option<f64>,
            cpu_cores: Option<f64>, busiest_thread_share: Option<f64>,
        }
        Distribution {
            n: u64, mean: f64, std: f64, min: f64, p50: f64, p90: f64, p95: f64, p99: f64, max: f64,
        }
        Lag {
            n: u64, mean: f64, p99: f64, max: f64,
        }
        Latencies {
            ttft_ms: Option<Distribution>, answer_ms: Option<Distribution>, tpot_ms: Option<Distribution>,
            e2e_ms: Option<Distribution>,
        }
        Rates {
            input_tokens_per_s: Option<f64>, output_tokens_per_s: Option<f64>, requests_per_s: Option<f64>,
        }
        Requests {
            sent: u64, ok: u64, failed: u64, cut_off: u64, suspect: u64,
        }
        Round {
            round: u32, duration_s: f64, requests: Requests, input_tokens: u64, output_tokens: u64,
            rates: Rates, latencies: Latencies,
        }
        SloResult {
            met: bool, goodput_per_s: Option<f64>, targets: Vec<SloTarget>,
        }
        SloTarget {
            value: Option<f64>, met: bool, counted_as_misses: u64,
        }
        Steady {
            duration_s: f64, rates: Rates, latencies: Latencies, chunk_gap_ms: Option<Distribution>,
        }
        Window {
            start_s: f64, duration_s: f64, ok: u64, failed: u64, suspect: u64, rates: Rates,
            latencies: Latencies, spec_decode: Option<SpecDecode>, server: Option<ServerState>,
            resources: Option<Resources>, server_log: Option<ServerLog>,
        }
    }
}

#[test]
fn the_released_fields_of_the_server_are_public() {
    has_fields! {
        Level {
            n: u64, mean: f64, max: f64,
        }
        LoggedLine {
            at_s: f64, kind: String, text: String,
        }
        Resources {
            gpus: Option<u64>, gpu_memory_peak_bytes: Option<u64>, gpu_utilization: Option<f64>,
            gpu_power_w: Option<Level>, gpu_throttled_share: Option<f64>, gpu_joules: Option<f64>,
            joules_per_output_token: Option<f64>, process_memory_peak_bytes: Option<u64>,
            host_memory_peak_bytes: Option<u64>,
        }
        ServerLog {
            counts: BTreeMap<String, u64>, lines: Vec<LoggedLine>,
        }
        ServerState {
            running: Option<Level>, waiting: Option<Level>, kv_cache_use: Option<Level>,
            prefix_cache_hit_rate: Option<f64>, preemptions: Option<u64>, input_tokens: Option<u64>,
            output_tokens: Option<u64>,
        }
        SpecDecode {
            source: String, steps: Option<u64>, drafted: Option<u64>, accepted: Option<u64>,
            acceptance_rate: Option<f64>, acceptance_length: Option<f64>, per_position: Option<Vec<f64>>,
            drafted_per_s: Option<f64>, accepted_per_s: Option<f64>, replies: Option<u64>,
            by_category: BTreeMap<String, SpecDecode>,
        }
    }
}

#[test]
fn the_released_fields_of_the_workloads_are_public() {
    has_fields! {
        Accuracy {
            marks: Marks, unasked: u64, interval: Option<[f64; 2]>, bounds: Option<[f64; 2]>,
            by_category: BTreeMap<String, Marks>, test: Option<ReferenceTest>, right_ids: Vec<String>,
            wrong_ids: Vec<String>,
        }
        Marks {
            right: u64, wrong: u64, failed: u64, cut_short: u64, percent: Option<f64>,
        }
        OpenLoop {
            offered_per_s: Option<f64>, unsent: u64, wait_ms: Option<Distribution>,
            from_schedule: Latencies,
        }
        Part {
            index: u32, requests: Requests, output_tokens_per_s: Option<f64>, end_s: f64,
            latencies: Latencies,
        }
        PrefixSharing {
            intended_hit_rate: f64, hit_rate: Option<f64>,
        }
        ReferenceTest {
            reference: f64, threshold: f64, detectable: f64, verdict: AccuracyVerdict,
        }
        Speeds {
            prefill_tokens: f64, is_cache_assumed: bool, prefill_tokens_per_s: Option<f64>,
            prefill_ms: Option<f64>, first_response_ms: Option<f64>, generation_tokens_per_s: Option<f64>,
            peak_tokens_per_s: Option<f64>,
        }
        Turn {
            turn: u32, requests: Requests, mean_input_tokens: Option<f64>,
            prefix_cache_hit_rate: Option<f64>, latencies: Latencies,
        }
    }
}

#[test]
fn the_released_fields_of_a_soak_are_public() {
    has_fields! {
        Distance {
            figure: String, baseline: f64, soak: Option<f64>, change: Option<f64>,
        }
        Drift {
            figure: String, start: f64, end: f64, change: f64, detectable: f64, is_unsettled: bool,
        }
        Gap {
            at_s: f64, length_s: Option<f64>,
        }
        SoakResult {
            verdict: SoakVerdict, reason: Option<String>, planned_s: f64, elapsed_s: f64,
            judged_windows: u64, troubles: Vec<Trouble>, drift: Vec<Drift>, gaps: Vec<Gap>,
            baseline: Vec<Distance>,
        }
        Trouble {
            kind: String, figure: Option<String>, began_s: Option<f64>, ended_s: Option<f64>,
            message: String,
        }
    }
}
