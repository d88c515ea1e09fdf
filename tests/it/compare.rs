//! `compare` on real archives and result files.

use std::fs;
use std::path::{Path, PathBuf};

use crate::common::*;
use serde_json::{Value, json};

fn simulated_run(flags: &str) -> Run {
    execute(&format!("run --simulate instant --num-prompts 6 {flags}")).exits(0)
}

fn compare(flags: &str, paths: &[&Path]) -> Run {
    let mut command = binary(&format!("compare {flags}"));
    command.args(paths);
    start(command).finish()
}

fn capture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/captures/vllm-bench-serve").join(name)
}

fn changes(run: &Run) -> Vec<Value> {
    array(&run.json()["comparisons"][0]["changes"]).to_vec()
}

#[test]
fn two_archives_of_one_label_are_two_sides_in_every_format() {
    let [a, b] =
        ["H100", "L4"].map(|gpu| simulated_run(&format!("--max-tokens 8 --repeats 2 --meta gpu={gpu}")));
    let paths = [a.archive(), b.archive()];
    let paths = paths.each_ref().map(PathBuf::as_path);
    compare("", &paths)
        .exits(0)
        .stdout_has("A against B")
        .stdout_has("gpu (H100 against L4)")
        .stdout_has("SIMULATED");
    compare("--format markdown --label old --label *new*", &paths)
        .exits(0)
        .stdout_has(r"### old against \*new\*");
    compare("--format csv --label =a --label b", &paths)
        .exits(0)
        .stdout_has("'=a,b,out8-c1,1,")
        .stderr_has("SIMULATED");
    let throughput = changes(&compare("--format json", &paths)).remove(0);
    assert_eq!(throughput["figure"], "output_tokens_per_s");
    assert_eq!(throughput["noise_from"], "repeats");

    compare("--label one", &paths).exits(2).stderr_has("there are 2 sides");
    compare("", &[paths[0], paths[0]]).exits(2).stderr_has("only one side");
    compare("", &[paths[0], Path::new("missing.tar.gz")]).exits(2).stderr_has("cannot open");
    fs::write(paths[1], &fs::read(paths[1]).unwrap()[..200]).unwrap();
    compare("", &paths).exits(1).stderr_has("damaged");
}

#[test]
fn archives_made_one_load_at_a_time_are_one_side() {
    let folder = tempfile::tempdir().unwrap();
    for (label, concurrency) in [("off", 1), ("on", 1), ("off", 2), ("on", 2), ("third", 2)] {
        simulated_run(&format!(
            "--max-tokens 8 --label {label} --concurrency {concurrency} --out {}",
            folder.path().display()
        ));
    }
    let mut all: Vec<PathBuf> = fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    all.sort();
    for paths in [vec![folder.path()], all.iter().map(PathBuf::as_path).collect()] {
        let found = compare("--format json", &paths).exits(0).json();
        let runs_by_side: Value = array(&found["sides"])
            .iter()
            .map(|side| (string(&side["name"]), array(&side["runs"]).len()))
            .collect();
        assert_eq!(array(&found["sides"]).len(), 3);
        assert_eq!(runs_by_side, json!({"off": 2, "on": 2, "third": 1}));
        assert_eq!(array(&found["comparisons"]).len(), 2);
    }
}

#[test]
fn other_work_gets_no_percentage_unless_it_is_allowed() {
    let [long, short] = [200, 20].map(|tokens| {
        run(&Sim::start(&format!("instant --reply-tokens {tokens}")).url, "--num-prompts 4").exits(0)
    });
    let paths = [long.archive(), short.archive()];
    let paths = paths.each_ref().map(PathBuf::as_path);
    let table = compare("", &paths).exits(4).stdout_has("replies average 200 tokens against 20");
    let before_findings = table.stdout.split("Warning").next().unwrap();
    assert_lacks(&before_findings.replace("95% interval", ""), "%");
    assert!(changes(&compare("--allow-different --format json", &paths).exits(0))[0]["change"].is_f64());
    compare("", &[paths[0], &simulated_run("--max-tokens 9").archive()])
        .exits(4)
        .stdout_has("No finished point is on both");
}

#[test]
fn an_export_equals_its_archive() {
    let source = simulated_run("--input-tokens 32,64 --max-tokens 8 --repeats 2");
    let export = source.folder.path().join("export");
    fs::write(&export, execute_on("report --format vllm-json", &source.archive()).stdout).unwrap();
    let run = compare("--format json", &[&export, &source.archive()]).exits(0).stdout_has("taken on trust");
    let all = changes(&run);
    assert_within(all.len(), 8..);
    for change in &all {
        assert_eq!(change["first"], change["second"], "{change}");
    }
    assert_eq!(all[0]["noise_from"], "repeats");
    assert!(all.iter().all(|change| change["change"] == 0.0));
}

#[test]
fn vllms_files_are_read_in_any_encoding() {
    let folder = tempfile::tempdir().unwrap();
    let original = capture("detailed.json");
    let text = format!("\u{feff}{}\r\n", fs::read_to_string(&original).unwrap());
    for bytes in [text.as_bytes().to_vec(), text.encode_utf16().flat_map(u16::to_le_bytes).collect()] {
        let copy = folder.path().join("result");
        fs::write(&copy, bytes).unwrap();
        assert_eq!(changes(&compare("--format json", &[&original, &copy]).exits(0))[0]["change"], 0.0);
    }
    // A folder of result files is read as one sweep.
    compare("", &[&capture(""), &original]).exits(0).stdout_has("has in32-out8-c2");
}

#[test]
fn a_real_result_file_pairs_with_an_archive_and_refuses_a_simulated_one() {
    let simulated = simulated_run("--input-tokens 32 --max-tokens 8");
    let run = compare("--format json", &[&capture("detailed.json"), &simulated.archive()]).exits(4);
    let throughput = changes(&run.stdout_has("A simulated run can be compared only with another")).remove(0);
    assert_eq!(throughput["point"], "in32-out8-c1");
    assert_eq!(throughput["change"], Value::Null);
}
