//! Against real servers, here llama-server with SmolLM2. `scripts/real-server test` installs them and runs these.

pub mod agents;
mod harmony;
mod matrix;
mod ollama;
pub mod pooling;
mod proxy;
pub mod replies;
mod servers;

use std::path::Path;
use std::time::Duration;

use crate::common::*;
use serde_json::Value;
use servers::{Server, installed};

#[derive(Clone, Copy, Debug, PartialEq)]
struct Tokens {
    input: u64,
    output: u64,
}

impl Tokens {
    fn of(run: &Run) -> Self {
        let total = |key| run.points().iter().map(|point| count(&point[key])).sum();
        Self { input: total("input_tokens"), output: total("output_tokens") }
    }

    fn minus(self, other: Self) -> Self {
        Self { input: self.input - other.input, output: self.output - other.output }
    }
}

/// For llama-server.
impl Server {
    /// A run during which the server is paused 95% of the time.
    fn run_slowed(&self, flags: &str) -> Run {
        let mut running = start(run_command(&self.url, flags));
        // The run's own timeouts end this, however slow the machine is.
        while !running.process.has_exited() {
            self.process.signal(Signal::STOP);
            std::thread::sleep(Duration::from_millis(190));
            self.process.signal(Signal::CONT);
            std::thread::sleep(Duration::from_millis(10));
        }
        running.finish()
    }

    /// The server's own totals of prompt and generated tokens.
    fn counters(&self) -> Tokens {
        let page = http_get(&self.url, "/metrics");
        let counter = |name| page.lines().find_map(|line| line.strip_prefix(name)).unwrap().parse().unwrap();
        Tokens {
            input: counter("llamacpp:prompt_tokens_total "),
            output: counter("llamacpp:tokens_predicted_total "),
        }
    }

    /// A sweep, and the tokens that the server counted for its measured requests.
    fn run_counted(&self, flags: &str) -> (Run, Tokens) {
        // The dry run waits until the server is ready.
        self.run("--dry-run").exits(0);
        // A run of one request shows what the pre-flight checks cost.
        let at_start = self.counters();
        let single = self.run(&format!("{flags} --warmup 0 --num-prompts 1")).exits(0);
        let before = self.counters();
        let preflight = before.minus(at_start).minus(Tokens::of(&single));
        let sweep = self.run(&format!("{flags} --warmup 0 --num-prompts 6 --concurrency 1,4")).exits(0);
        (sweep, self.counters().minus(before).minus(preflight))
    }
}

fn assert_exact_lengths(run: &Run) {
    let records = run.records("measured");
    assert!(!records.is_empty());
    for record in records {
        assert_eq!(record["input_tokens"], 128);
        assert_eq!(record["output_tokens"], 32);
    }
}

#[test]
#[ignore = "needs llama-server"]
fn a_dataset_sweep_counts_what_the_server_counts() {
    let (run, counted) = Server::llama("").run_counted("--max-tokens 24");
    // The prompt counter leaves cached tokens out, so this also shows that both points were cold.
    assert_eq!(Tokens::of(&run), counted);
    assert!(run.points().iter().all(|point| point["requests"]["ok"] == 6));
    let server = &run.json()["run"]["server"];
    assert_eq!(server["engine"], "llama-server");
    assert_eq!(server["slots"], 4);
    assert_eq!(server["context_length"], 2048);
}

#[test]
#[ignore = "needs llama-server"]
fn synthetic_lengths_are_exact_on_both_endpoints() {
    let llama = Server::llama("");
    for endpoint in ["--endpoint completions", "--endpoint chat --ignore-eos"] {
        let (run, counted) = llama.run_counted(&format!("--input-tokens 128 --max-tokens 32 {endpoint}"));
        assert_exact_lengths(&run);
        assert_eq!(counted, Tokens { input: 12 * 128, output: 12 * 32 });
        assert_eq!(Tokens::of(&run), counted);
    }
}

#[test]
#[ignore = "needs llama-server"]
fn lengths_are_exact_with_a_local_tokenizer_and_with_none() {
    let llama = Server::llama("");
    let folder = installed("SmolLM2-135M-Instruct");
    for (source, flags) in [
        ("flag", format!("--tokenizer {}", folder.display())),
        ("usage", "--engine generic --header Connection:close".to_owned()),
    ] {
        let run = llama.run(&format!(
            "--input-tokens 128 --max-tokens 32 --endpoint chat --ignore-eos --num-prompts 4 {flags}"
        ));
        assert_exact_lengths(&run);
        assert_eq!(run.json()["run"]["tokenizer"]["source"], source);
    }
}

#[test]
#[ignore = "needs llama-server"]
fn drafted_and_accepted_tokens_are_those_in_the_servers_own_log() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let speculation = "--spec-type ngram-simple --spec-ngram-simple-size-n 2 --spec-ngram-simple-size-m 3";
    let llama = Server::llama(&format!("{speculation} --log-file {}", log.path().display()));
    let prompts =
        temp_file(["one two three ", "red green blue "].map(|words| words.repeat(8) + "\n").concat());
    let flags = "--endpoint completions --max-tokens 32 --num-prompts 4 --concurrency 2 --warmup 0";
    let run = llama.run(&format!("--dataset {} {flags}", prompts.path().display())).exits(0);
    let spec = &run.first_point()["spec_decode"];

    // The two counts of each line like `draft acceptance rate = 0.5 (  3 accepted /   6 generated)`.
    let logged = || -> Vec<Vec<u64>> {
        let log = std::fs::read_to_string(&log).unwrap();
        let counts =
            log.lines().filter(|line| line.contains(" accepted /")).filter_map(|line| line.rsplit_once('('));
        counts
            .map(|(_, counts)| counts.split_whitespace().filter_map(|word| word.parse().ok()).collect())
            .collect()
    };
    wait_until("the log has every request", || logged().len() >= 4);
    // The last four lines, since a pre-flight request may have logged one before them.
    let total = |index: usize| logged().iter().rev().take(4).map(|counts| counts[index]).sum::<u64>();
    assert_eq!(spec["source"], "llama_server_timings");
    assert_eq!(spec["accepted"], total(0));
    assert_eq!(spec["drafted"], total(1));
    assert_ne!(spec["accepted"], 0);
    assert_eq!(spec["steps"], Value::Null);
    assert_eq!(spec["per_position"], Value::Null);
}

#[test]
#[ignore = "needs llama-server"]
fn four_slots_behind_sixteen_workers_are_named() {
    let llama = Server::llama("");
    let prompts = temp_file("Tell a story.\n");
    // A generic engine does not tell its slots, so their number has to be inferred from the run.
    for engine in ["", "--engine generic --header Connection:close --ignore-eos"] {
        let run = llama.run(&format!(
            "--concurrency 16 --num-prompts 16 --max-tokens 16 --warmup 0 --dataset {} {engine}",
            prompts.path().display()
        ));
        let point = run.exits(0).first_point();
        assert_contains(&point["findings"].to_string(), "about 4 of the 16");
        assert_eq!(point["server"]["running"]["max"], 4.0);
        assert_eq!(point["server"]["output_tokens"], point["output_tokens"]);
    }
}

#[test]
#[ignore = "needs llama-server"]
fn mistakes_are_caught_before_measuring() {
    let llama = Server::llama("--api-key sesame-123");
    llama.run("").exits(3).stderr_has("--api-key");
    llama.run("--api-key sesame-123 --input-tokens 2000").exits(2).stderr_has("context length is 2048");
}

#[test]
#[ignore = "needs llama-server"]
fn ignore_eos_with_a_schema_is_refused_before_it_aborts_the_server() {
    let llama = Server::llama("");
    let load =
        format!("--endpoint chat --max-tokens 24 --num-prompts 1 --warmup 0 {}", replies::schema_flag());
    llama.run(&format!("{load} --ignore-eos")).exits(2).stderr_has("--no-ignore-eos");
    let survived = llama.run(&format!("{load} --no-ignore-eos")).exits(0);
    assert_eq!(survived.first_point()["requests"]["ok"], 1);
}

#[test]
#[ignore = "needs llama-server"]
fn the_gate_fails_a_paused_server_and_not_the_same_one() {
    let llama = Server::llama("");
    let folder = tempfile::tempdir().unwrap();
    let [baseline, same, slowed] = ["baseline", "same", "slowed"].map(|name| folder.path().join(name));
    let flags = |out: &Path| {
        format!("--input-tokens 8 --max-tokens 6 --num-prompts 1 --warmup 0 --out {}", out.display())
    };
    // Interleaved, so that a shared machine's changing speed is noise on both sides.
    for out in [&baseline, &same].repeat(4) {
        llama.run(&flags(out)).exits(0);
    }
    llama.run_slowed(&flags(&slowed)).exits(0);
    let gate = |candidate: &Path, baselines: &[&Path]| {
        let mut command = binary("gate --format json --tolerance 50%");
        command.arg(candidate);
        command.args(baselines.iter().flat_map(|path| [Path::new("--baseline"), path]));
        start(command).finish().json()
    };
    let itself = gate(&same, &[&baseline]);
    assert!(["pass", "no_verdict"].contains(&string(&itself["verdict"])), "{itself}");
    assert!(array(&itself["checks"]).iter().all(|check| check["verdict"] == "pass"), "{itself}");
    let slower = gate(&slowed, &[&baseline, &same]);
    assert!(array(&slower["figures"]).iter().any(|one| one["verdict"] == "fail"), "{slower}");
}

#[test]
#[ignore = "needs llama-server"]
fn prefill_and_generation_speed_agree_with_the_servers_own_timings() {
    let llama = Server::llama("");
    // The 25 tokens with which the chat template starts are cached with the context.
    for (cache, prefilled) in [("cold", 512.0), ("keep", 256.0 - 25.0)] {
        let flags = "--profile context-depth --input-tokens 256 --depth 256 --ignore-eos --cache";
        let run = llama.run(&format!("{flags} {cache}")).exits(0);
        // Both clocks time the same request, so a busy machine slows both. The best of three repeats counts.
        let mut prefill_error = 1.0_f64;
        let mut generation_error = 1.0_f64;
        for (point, record) in run.points().iter().zip(run.records("measured")) {
            let client = |key: &str| number(&point["speeds"][key]);
            let server = |key: &str| number(&record["server_stats"]["timings"][key]);
            assert_eq!(client("prefill_tokens"), server("prompt_n"));
            assert_within(server("prompt_n"), prefilled - 8.0..=prefilled + 8.0);
            // `predicted_n` includes the first token, but `predicted_ms` starts after it.
            let generation_per_s = 1e3 * (server("predicted_n") - 1.0) / server("predicted_ms");
            prefill_error =
                prefill_error.min((client("prefill_tokens_per_s") / server("prompt_per_second") - 1.0).abs());
            generation_error =
                generation_error.min((client("generation_tokens_per_s") / generation_per_s - 1.0).abs());
        }
        assert!(prefill_error < 0.05, "{cache}: {prefill_error}");
        assert!(generation_error < 0.05, "{cache}: {generation_error}");
    }
}
