//! `verify`, and archives that were edited, repacked, made by other versions or made to do harm.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use crate::common::packing::*;
use crate::common::*;
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

const FLAGS: &str = "run --simulate weak-draft --concurrency 2,8 --num-prompts 24 --max-tokens 12";
static FILES: LazyLock<Files> = LazyLock::new(|| execute(FLAGS).exits(0).files());

fn kept(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/archives").join(name)
}

fn on_forged(command: &str, forge: impl FnOnce(&mut Files)) -> Run {
    let (mut files, folder) = (FILES.clone(), tempfile::tempdir().unwrap());
    forge(&mut files);
    on(command, &reseal(files, folder.path()))
}

fn on_bytes(command: &str, bytes: &[u8]) -> Run {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    on(command, file.path())
}

fn double_throughput(files: &mut Files) {
    edit_json(files, "summary.json", |summary| {
        let rate = &mut summary["points"][1]["output_tokens_per_s"];
        *rate = json!(2.0 * rate.as_f64().unwrap());
    });
}

#[test]
fn a_fresh_archive_passes_every_check_and_only_its_own_hash_fits() {
    let run = execute("run --simulate instant --num-prompts 9").exits(0);
    let hash = sha256(fs::read(run.archive()).unwrap());
    let result = on(&format!("verify --format json --sha256 {hash}"), &run.archive()).exits(0).json();
    let statuses: Vec<&Value> =
        result["checks"].as_array().unwrap().iter().map(|check| &check["status"]).collect();
    assert_eq!((&result["verdict"], json!(statuses)), (&json!("verified"), json!(vec!["ok"; 5])));

    on("verify --sha256 0123456789ab", &run.archive()).exits(1).shows("--sha256 says 0123456789ab");
    fs::write(run.archive(), gzip(&tar(&run.files()))).unwrap();
    on("verify", &run.archive()).exits(1).shows("its .sha256 file says").shows("its name says");
}

#[test]
fn an_edited_file_is_named_and_its_records_are_not_reported() {
    let mut files = FILES.clone();
    edit(&mut files, "requests.jsonl", |all| all.replace("\"output_tokens\":12", "\"output_tokens\":24"));
    let packed = gzip(&tar(&files));
    on_bytes("verify", &packed).exits(1).shows("requests.jsonl does not have the manifest's SHA-256");
    on_bytes("report", &packed).exits(1).says("requests.jsonl does not have");
}

#[test]
fn edited_figures_are_caught_although_the_hashes_were_redone() {
    on_forged("verify", |_| {}).exits(0);
    on_forged("verify", double_throughput).exits(1).shows("points[out12-c8].output_tokens_per_s: stored");
    let hide_warnings = |summary: &mut Value| summary["findings"] = json!([]);
    on_forged("verify", |files| edit_json(files, "summary.json", hide_warnings))
        .exits(1)
        .shows("findings: stored []");
    on_forged("verify", |files| edit(files, "summary.csv", |csv| csv.replace("out12-c8,8,", "out12-c8,80,")))
        .exits(1)
        .shows("[out12-c8].concurrency: stored 80");
    on_forged("verify", |files| edit(files, "report.html", |page| page.replace("SIMULATED", "REAL")))
        .exits(1)
        .shows("another page");
    on_forged("verify", |files| {
        edit_json(files, "plan.json", |run| run["server"]["simulated"] = json!(false))
    })
    .exits(1)
    .shows("simulated: stored true, recomputed false");
    let without_the_last = |all: &str| all[..=all.trim_end().rfind('\n').unwrap()].to_owned();
    on_forged("verify", |files| edit(files, "requests.jsonl", without_the_last))
        .exits(1)
        .shows("ended with 24 records");
}

#[test]
fn claiming_another_version_does_not_pass_an_edited_figure() {
    let claim = |key: &'static str, value: Value| {
        on_forged("verify", |files| {
            double_throughput(files);
            edit_json(files, "manifest.json", |manifest| manifest[key] = value);
        })
    };
    claim("tool", json!({"version": "0.0.1"})).exits(1).shows("output_tokens_per_s");
    claim("analysis_version", json!(1)).exits(1).shows("output_tokens_per_s");
    claim("analysis_version", json!(999)).exits(4).shows("analysis version 999");
    claim("format_version", json!(999)).exits(2).says("upgrade bench-serving");
}

#[test]
fn nothing_can_be_hidden_behind_another_builds_keys_or_words() {
    let as_another_build = |name: &str, change: &dyn Fn(&str) -> String| {
        on_forged("verify", |files| {
            edit(files, name, change);
            edit_json(files, "manifest.json", |manifest| manifest["tool"]["version"] = json!("9"));
        })
    };
    let replaced =
        |name: &str, old: &str, new: &str| as_another_build(name, &|text| text.replacen(old, new, 1));
    as_another_build("summary.json", &|_| "{}".into()).exits(1);
    replaced("summary.json", "\"simulated\": true,", "").exits(1).shows("simulated: stored null");
    replaced("summary.json", "\"simulated\":", "\"simulated\": false, \"simulated\":")
        .exits(1)
        .shows("a name twice");
    replaced("summary.json", "\"simulated\":", "\"speedup\": 9, \"simulated\":")
        .exits(4)
        .shows("does not know 1 key");
    replaced("summary.json", "p95 needs 20", "p95 needs 2").exits(1);
    replaced("summary.json", "p95 needs 20", "p95 takes 20").exits(0).shows("that another build worded");
    replaced("summary.csv", ",output_tokens_per_s,", ",output_tokens_per_s ,").exits(1);
    replaced("summary.csv", ",rate,", ",output_tokens_per_s,").exits(1).shows("a name twice");
    replaced("report.html", "SIMULATED", "REAL").exits(0).shows("The page inside it was not checked");
}

#[test]
fn a_kept_unfinished_run_opens() {
    let points = on("report --format json", &kept("unfinished")).exits(0).points();
    assert_eq!(json!([points[0]["requests"]["ok"], points[1]["stop_reason"]]), json!([8, "unfinished"]));
    on("report", &kept("")).exits(0).says("unfinished: name it");
}

#[test]
fn every_kept_archive_opens_and_verifies() {
    let archives = on("verify --format json", &kept("")).exits(0).json();
    assert!(archives["archives"].as_array().unwrap().len() >= 11);
    for format in ["table", "markdown", "json", "csv", "requests-csv", "vllm-json", "html"] {
        on(&format!("report --format {format}"), &kept("")).exits(0).shows("resumed");
    }
}

#[test]
fn a_soak_that_passed_says_what_its_noise_could_hide() {
    on("report", &kept("20261226T083217Z-soak-cbce41df1077.tar.gz"))
        .shows("Soak passed")
        .shows("up to 16.5%");
}

#[test]
fn an_archive_from_before_a_correction_is_outdated_and_not_tampered_with() {
    let old = kept("20261225T154241Z-example-dd5cbaefe275.tar.gz");
    assert_eq!(on("verify --format json", &old).exits(0).json()["verdict"], "outdated");
    on("verify", &old).shows("throughput_drop allows for");
    assert!(
        !findings(&on("report --format json", &old).json(), "warning").contains(&"throughput_drop".into())
    );
}

#[test]
fn an_archive_that_was_unpacked_or_packed_again_reads_the_same() {
    let points = |run: Run| run.exits(0).json()["points"].clone();
    let expected = points(on_bytes("report --format json", &gzip(&tar(&FILES))));
    let in_folder = |(name, contents): &(String, String)| {
        [
            (format!("{}/._{name}", "run".repeat(40)), "finder".into()),
            (format!("{}/{name}", "run".repeat(40)), contents.clone()),
        ]
    };
    for bytes in [tar(&FILES), gzip(&tar(&FILES.iter().rev().flat_map(in_folder).collect()))] {
        assert_eq!(points(on_bytes("report --format json", &bytes)), expected);
        on_bytes("verify", &bytes).exits(0);
    }
    let folder = tempfile::tempdir().unwrap();
    FILES.iter().for_each(|(name, contents)| fs::write(folder.path().join(name), contents).unwrap());
    assert_eq!(points(on("report --format json", folder.path())), expected);
    on("verify", folder.path()).exits(0);
}

/// The real files, and then one more entry that has only its header.
fn ending_in(name: &str, kind: tar::EntryType, size: u64) -> Vec<u8> {
    let (mut bytes, mut header) = (tar(&FILES), tar::Header::new_gnu());
    header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_cksum();
    bytes.truncate(bytes.len() - 1024);
    bytes.extend(header.as_bytes());
    bytes.extend(vec![0; 1 << 17]);
    gzip(&bytes)
}

#[test]
fn hostile_archives_are_refused_by_name_and_write_nothing() {
    use tar::EntryType::{GNULongName, Regular, Symlink};
    let many = FILES.iter().cloned().chain((0..70).map(|index| (index.to_string(), String::new()))).collect();
    for (bytes, why) in [
        (ending_in("summary.json", Regular, 0), "summary.json twice"),
        (ending_in("../../escape", Regular, 0), "leads out of its folder"),
        (ending_in("index.html", Regular, 0), "index.html is not in the manifest"),
        (ending_in("link", Symlink, 0), "not a plain file"),
        (ending_in("bomb", Regular, 1 << 40), "unpacks to far more"),
        (ending_in("plan.json", Regular, 17 << 20), "plan.json is past its limit of 16 MiB"),
        (ending_in("name", GNULongName, 1 << 27), "past their limit"),
        (gzip(&tar(&many)), "over 64 entries"),
        (gzip(&[tar(&FILES), tar(&FILES)].concat()), "data after its end"),
        (b"\x1b[2J not an archive".repeat(99), "not a tar file"),
        (Vec::new(), "manifest.json: it is missing"),
    ] {
        let run = on_bytes("verify", &bytes).exits(1).shows(why);
        assert!(!run.stdout.contains('\u{1b}') && fs::read_dir(&run.folder).unwrap().count() == 2);
    }
    let usage = format!("\"usage\":{{\"x\":[{}0],", "0,".repeat(1 << 20));
    on_forged("report", |files| edit(files, "requests.jsonl", |all| all.replacen("\"usage\":{", &usage, 1)))
        .exits(1)
        .says("2 MiB");
    let with_plan = |key: &'static str, value: Value| {
        on_forged("report", |files| edit_json(files, "plan.json", |run| run[key] = value))
    };
    with_plan("example_request", json!(vec![[0]; 300_000])).exits(1).says("500000 values");
    with_plan("label", json!("a".repeat(2000))).exits(1).says("1024 bytes");
}

fn leaves<'a>(value: &'a mut Value, found: &mut Vec<&'a mut Value>) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| leaves(item, found)),
        Value::Object(fields) => fields.values_mut().for_each(|field| leaves(field, found)),
        leaf => found.push(leaf),
    }
}

#[test]
fn no_extreme_number_in_an_archive_crashes_a_report() {
    for seed in 0..24 {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let mut spoil = |line: &str| {
            let (mut value, mut found): (Value, _) = (serde_json::from_str(line).unwrap(), Vec::new());
            let ends_a_point = value["event"] == "point_ended";
            let kept = (value["attempt"].clone(), value["records"].clone());
            leaves(&mut value, &mut found);
            for leaf in found.into_iter().filter(|leaf| leaf.is_number()) {
                let extreme = match leaf.as_u64() {
                    Some(100_000..) => json!([0, u64::MAX, 1 << 62][random.random_range(0..3)]),
                    Some(_) => json!([1, 60_000][random.random_range(0..2)]),
                    None => json!([0.0, 1e308, -1e308][random.random_range(0..3)]),
                };
                if random.random_ratio(1, 2 + 3 * seed as u32) {
                    *leaf = extreme;
                }
            }
            value["attempt"] = kept.0;
            if ends_a_point {
                value["records"] = kept.1;
            }
            value.to_string() + "\n"
        };
        let (mut files, folder) = (FILES.clone(), tempfile::tempdir().unwrap());
        for name in ["requests.jsonl", "events.jsonl", "telemetry.jsonl"] {
            edit(&mut files, name, |all| all.lines().map(&mut spoil).collect::<String>() + "\n");
        }
        let archive = reseal(files, folder.path());
        for format in ["html", "vllm-json", "table"] {
            on(&format!("report --format {format}"), &archive).exits(0);
        }
    }
}
