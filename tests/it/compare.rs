//! `compare` on real archives and result files.

use std::fs;
use std::path::{Path, PathBuf};

use crate::common::*;
use serde_json::{Value, json};

fn measured(flags: &str) -> Run {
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
    run.json()["comparisons"][0]["changes"].as_array().unwrap().clone()
}

#[test]
fn two_archives_of_one_label_are_two_sides_in_every_format() {
    let [a, b] = ["H100", "L4"].map(|gpu| measured(&format!("--max-tokens 8 --repeats 2 --meta gpu={gpu}")));
    let paths = [a.archive(), b.archive()];
    let paths = paths.each_ref().map(PathBuf::as_path);
    compare("", &paths).exits(0).shows("A against B").shows("gpu (H100 against L4)").shows("SIMULATED");
    compare("--format markdown --label old --label *new*", &paths).exits(0).shows(r"### old against \*new\*");
    compare("--format csv --label =a --label b", &paths).exits(0).shows("'=a,b,out8-c1,1,").says("SIMULATED");
    let throughput = changes(&compare("--format json", &paths)).remove(0);
    assert_eq!(
        json!([throughput["figure"], throughput["noise_from"]]),
        json!(["output_tokens_per_s", "repeats"])
    );

    compare("--label one", &paths).exits(2).says("there are 2 sides");
    compare("", &[paths[0], paths[0]]).exits(2).says("only one side");
    compare("", &[paths[0], Path::new("missing.tar.gz")]).exits(2).says("cannot open");
    fs::write(paths[1], &fs::read(paths[1]).unwrap()[..200]).unwrap();
    compare("", &paths).exits(1).says("damaged");
}

#[test]
fn archives_made_one_load_at_a_time_are_one_side() {
    let folder = tempfile::tempdir().unwrap();
    for (label, users) in [("off", 1), ("on", 1), ("off", 2), ("on", 2), ("third", 2)] {
        measured(&format!(
            "--max-tokens 8 --label {label} --concurrency {users} --out {}",
            folder.path().display()
        ));
    }
    let mut all: Vec<PathBuf> = fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    all.sort();
    for paths in [vec![folder.path()], all.iter().map(PathBuf::as_path).collect()] {
        let found = compare("--format json", &paths).exits(0).json();
        let sides = found["sides"].as_array().unwrap().iter();
        let mut sides: Vec<_> =
            sides.map(|side| (side["name"].to_string(), side["runs"].as_array().unwrap().len())).collect();
        sides.sort();
        assert_eq!(json!(sides), json!([["\"off\"", 2], ["\"on\"", 2], ["\"third\"", 1]]));
        assert_eq!(found["comparisons"].as_array().unwrap().len(), 2);
    }
}

#[test]
fn other_work_gets_no_percentage_unless_it_is_allowed() {
    let [long, short] = [200, 20].map(|tokens| {
        run(&Sim::start(&format!("instant --reply-tokens {tokens}")).url, "--num-prompts 4").exits(0)
    });
    let paths = [long.archive(), short.archive()];
    let paths = paths.each_ref().map(PathBuf::as_path);
    let table = compare("", &paths).exits(4).shows("replies average 200 tokens against 20");
    assert!(!table.stdout.replace("95% interval", "").contains('%'), "{}", table.stdout);
    assert!(changes(&compare("--allow-different --format json", &paths).exits(0))[0]["change"].is_f64());
    compare("", &[paths[0], &measured("--max-tokens 9").archive()])
        .exits(4)
        .shows("No finished point is on both");
}

#[test]
fn an_export_equals_its_archive() {
    let source = measured("--input-tokens 32,64 --max-tokens 8 --repeats 2");
    let export = source.folder.path().join("export");
    fs::write(&export, on("report --format vllm-json", &source.archive()).stdout).unwrap();
    let run = compare("--format json", &[&export, &source.archive()]).exits(0).shows("taken on trust");
    let all = changes(&run);
    assert!(all.len() >= 8 && all.iter().all(|one| one["first"] == one["second"]), "{all:?}");
    assert_eq!((&all[0]["noise_from"], &all[0]["outcome"]), (&json!("repeats"), &json!("no_change")));
}

#[test]
fn vllms_files_are_read_in_any_encoding() {
    let (folder, original) = (tempfile::tempdir().unwrap(), capture("detailed.json"));
    let text = format!("\u{feff}{}\r\n", fs::read_to_string(&original).unwrap());
    for bytes in [text.as_bytes().to_vec(), text.encode_utf16().flat_map(u16::to_le_bytes).collect()] {
        let copy = folder.path().join("result");
        fs::write(&copy, bytes).unwrap();
        assert_eq!(changes(&compare("--format json", &[&original, &copy]).exits(0))[0]["change"], 0.0);
    }
    // A folder of them is a sweep.
    compare("", &[&capture(""), &original]).exits(0).shows("has in32-out8-c2");
}

#[test]
fn a_real_result_file_pairs_with_an_archive_and_refuses_a_simulated_one() {
    let simulated = measured("--input-tokens 32 --max-tokens 8");
    let run = compare("--format json", &[&capture("detailed.json"), &simulated.archive()]).exits(4);
    let throughput = changes(&run.shows("A simulated run can be compared only with another")).remove(0);
    assert_eq!(json!([throughput["point"], throughput["change"]]), json!(["in32-out8-c1", null]));
}
