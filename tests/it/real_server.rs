//! Against a real llama-server. `scripts/real-server test` installs one and runs these.

use std::net::TcpListener;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::common::*;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

struct Llama {
    url: String,
    process: Process,
}

impl Llama {
    /// Four slots of 2,048 tokens, unless the flags say otherwise.
    fn start(flags: &str) -> Self {
        assert!(std::env::var_os("REAL_SERVER_HOME").is_some(), "run these with scripts/real-server test");
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/real-server"));
        command.args(["serve", "--port", &port.to_string()]).args(flags.split_whitespace());
        let process = Process(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
        Self { url: format!("http://127.0.0.1:{port}"), process }
    }

    fn run(&self, flags: &str) -> Run {
        run(&self.url, &format!("--wait-ready 1m {flags}"))
    }

    /// A run during which the server is paused 19 parts in 20 of the time.
    fn run_slowed(&self, flags: &str) -> Run {
        let mut running = start(run_command(&self.url, flags));
        let server = Pid::from_child(&self.process.0);
        // The run's own timeouts end this, however slow the machine is.
        while running.process.0.try_wait().unwrap().is_none() {
            kill_process(server, Signal::STOP).unwrap();
            std::thread::sleep(Duration::from_millis(190));
            kill_process(server, Signal::CONT).unwrap();
            std::thread::sleep(Duration::from_millis(10));
        }
        running.finish()
    }

    /// The server's own totals of prompt and generated tokens.
    fn counters(&self) -> [u64; 2] {
        let page = get(&self.url, "/metrics");
        ["llamacpp:prompt_tokens_total ", "llamacpp:tokens_predicted_total "]
            .map(|name| page.lines().find_map(|line| line.strip_prefix(name)).unwrap().parse().unwrap())
    }

    /// The points of a run, and what the counters gained by them alone.
    fn counted(&self, flags: &str) -> (Run, [u64; 2]) {
        // A run of one known request shows what the pre-flight checks cost.
        self.run("--dry-run").exits(0);
        let start = self.counters();
        let one = totals(&self.run(&format!("{flags} --warmup 0 --num-prompts 1")).exits(0).points());
        let before = self.counters();
        let run = self.run(&format!("{flags} --warmup 0 --num-prompts 6 --concurrency 1,4")).exits(0);
        let after = self.counters();
        (run, [0, 1].map(|index| after[index] - before[index] - (before[index] - start[index] - one[index])))
    }
}

fn totals(points: &[Value]) -> [u64; 2] {
    ["input_tokens", "output_tokens"].map(|key| points.iter().map(|point| count(&point[key])).sum())
}

fn assert_exact_lengths(run: &Run) {
    let records = run.records("measured");
    let lengths: Vec<_> =
        records.iter().map(|record| json!([record["input_tokens"], record["output_tokens"]])).collect();
    assert!(!lengths.is_empty() && lengths.iter().all(|found| *found == json!([128, 32])), "{lengths:?}");
}

#[test]
#[ignore = "needs llama-server"]
fn a_dataset_sweep_counts_what_the_server_counts() {
    let (run, counted) = Llama::start("").counted("--max-tokens 24");
    // The prompt counter leaves cached tokens out, so this also shows that both points were cold.
    assert_eq!(totals(&run.points()), counted);
    assert!(run.points().iter().all(|point| point["requests"]["ok"] == 6));
    let server = &run.json()["run"]["server"];
    assert_eq!(
        json!([server["engine"], server["slots"], server["context_length"]]),
        json!(["llama-server", 4, 2048])
    );
}

#[test]
#[ignore = "needs llama-server"]
fn synthetic_lengths_are_exact_on_both_endpoints() {
    let llama = Llama::start("");
    for endpoint in ["--endpoint completions", "--endpoint chat --ignore-eos"] {
        let (run, counted) = llama.counted(&format!("--input-tokens 128 --max-tokens 32 {endpoint}"));
        assert_exact_lengths(&run);
        assert_eq!((totals(&run.points()), counted), ([12 * 128, 12 * 32], [12 * 128, 12 * 32]));
    }
}

#[test]
#[ignore = "needs llama-server"]
fn lengths_are_exact_with_a_local_tokenizer_and_with_none() {
    let llama = Llama::start("");
    let folder = format!("{}/SmolLM2-135M-Instruct", std::env::var("REAL_SERVER_HOME").unwrap());
    for (source, flags) in [
        ("flag", format!("--tokenizer {folder}")),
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
    let llama = Llama::start(&format!("{speculation} --log-file {}", log.path().display()));
    let prompts = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(
        &prompts,
        ["one two three ", "red green blue "].map(|words| words.repeat(8) + "\n").concat(),
    )
    .unwrap();
    let flags = "--endpoint completions --max-tokens 32 --num-prompts 4 --concurrency 2 --warmup 0";
    let spec = llama.run(&format!("--dataset {} {flags}", prompts.path().display())).exits(0).points()[0]["spec_decode"].clone();

    // Lines like `draft acceptance rate = 0.5 (  3 accepted /   6 generated)`. The pre-flight's would come first.
    let logged = || -> Vec<Vec<u64>> {
        let log = std::fs::read_to_string(&log).unwrap();
        let counts =
            log.lines().filter(|line| line.contains(" accepted /")).filter_map(|line| line.rsplit_once('('));
        counts
            .map(|(_, counts)| counts.split_whitespace().filter_map(|word| word.parse().ok()).collect())
            .collect()
    };
    wait_until("the log has every request", || logged().len() >= 4);
    let total = |index: usize| logged().iter().rev().take(4).map(|counts| counts[index]).sum::<u64>();
    assert_eq!(
        json!([spec["source"], spec["accepted"], spec["drafted"]]),
        json!(["llama_server_timings", total(0), total(1)])
    );
    assert!(total(0) > 0 && spec["steps"].is_null() && spec["per_position"].is_null(), "{spec}");
}

#[test]
#[ignore = "needs llama-server"]
fn four_slots_behind_sixteen_workers_are_named() {
    let llama = Llama::start("");
    let prompts = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&prompts, "Tell a story.\n").unwrap();
    // As a generic server its slots are not known, and the number has to come from what was seen.
    for engine in ["", "--engine generic --header Connection:close --ignore-eos"] {
        let run = llama.run(&format!(
            "--concurrency 16 --num-prompts 16 --max-tokens 16 --warmup 0 --dataset {} {engine}",
            prompts.path().display()
        ));
        let point = run.exits(0).points().remove(0);
        assert!(point["findings"].to_string().contains("about 4 of the 16"), "{}", point["findings"]);
        assert_eq!(
            (&point["server"]["running"]["max"], &point["server"]["output_tokens"]),
            (&json!(4.0), &point["output_tokens"])
        );
    }
}

#[test]
#[ignore = "needs llama-server"]
fn mistakes_are_caught_before_measuring() {
    let llama = Llama::start("--api-key sesame-123");
    llama.run("").exits(3).says("--api-key");
    llama.run("--api-key sesame-123 --input-tokens 2000").exits(2).says("context length is 2048");
}

#[test]
#[ignore = "needs llama-server"]
fn the_gate_fails_a_paused_server_and_not_the_same_one() {
    let llama = Llama::start("");
    let folder = tempfile::tempdir().unwrap();
    let [baseline, same, slowed] = ["baseline", "same", "slowed"].map(|name| folder.path().join(name));
    let flags = |out: &Path| {
        format!("--input-tokens 8 --max-tokens 6 --num-prompts 1 --warmup 0 --out {}", out.display())
    };
    // In turns, so that a shared machine's changing speed is noise on both sides.
    for out in [&baseline, &same].repeat(4) {
        llama.run(&flags(out)).exits(0);
    }
    llama.run_slowed(&flags(&slowed)).exits(0);
    let gate = |candidate: &Path, baselines: &[&Path]| {
        let mut command = binary("gate --format json --tolerance 50%");
        command.arg(candidate).env_remove("GITHUB_STEP_SUMMARY");
        command.args(baselines.iter().flat_map(|path| [Path::new("--baseline"), path]));
        start(command).finish().json()
    };
    let itself = gate(&same, &[&baseline]);
    assert!(itself["verdict"] == "pass" || itself["verdict"] == "no_verdict", "{itself}");
    assert!(itself["checks"].as_array().unwrap().iter().all(|check| check["verdict"] == "pass"), "{itself}");
    let slower = gate(&slowed, &[&baseline, &same]);
    assert!(slower["figures"].as_array().unwrap().iter().any(|one| one["verdict"] == "fail"), "{slower}");
}

#[test]
#[ignore = "needs llama-server"]
fn prefill_and_generation_speed_agree_with_the_servers_own_timings() {
    let llama = Llama::start("");
    // The 25 tokens with which the chat template starts are cached with the context.
    for (cache, read) in [("cold", 512.0), ("keep", 256.0 - 25.0)] {
        let flags = "--profile context-depth --input-tokens 256 --depth 256 --ignore-eos --cache";
        let run = llama.run(&format!("{flags} {cache}")).exits(0);
        // Both clocks time the same request, so a busy machine slows both. The best of three repeats counts.
        let mut errors = [1.0_f64; 2];
        for (point, record) in run.points().iter().zip(run.records("measured")) {
            let (ours, theirs) = (&point["speeds"], &record["server_stats"]["timings"]);
            let [ours, theirs] =
                [ours, theirs].map(|figures| move |key: &str| figures[key].as_f64().unwrap());
            assert_eq!(ours("prefill_tokens"), theirs("prompt_n"));
            assert!((theirs("prompt_n") - read).abs() <= 8.0, "{cache}: {}", theirs("prompt_n"));
            // It counts the first token, which the prefill made, in a time that starts after it.
            let generation = 1e3 * (theirs("predicted_n") - 1.0) / theirs("predicted_ms");
            let ratios = [
                ours("prefill_tokens_per_s") / theirs("prompt_per_second"),
                ours("generation_tokens_per_s") / generation,
            ];
            errors = [0, 1].map(|index| errors[index].min((ratios[index] - 1.0).abs()));
        }
        assert!(errors.iter().all(|&error| error < 0.05), "{cache}: {errors:?}");
    }
}
