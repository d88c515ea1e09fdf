//! `verify`, and archives that were edited, repacked, made by other versions or made to do harm.

use std::fs;
use std::sync::LazyLock;

use crate::common::packing::*;
use crate::common::*;
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

const FLAGS: &str = "run --simulate weak-draft --concurrency 2,8 --num-prompts 24 --max-tokens 12";
static FILES: LazyLock<Files> = LazyLock::new(|| execute(FLAGS).exits(0).files());

/// Runs the command on an archive whose files were edited, and whose hashes were then redone.
fn on_forged(command: &str, forge: impl FnOnce(&mut Files)) -> Run {
    let mut files = FILES.clone();
    forge(&mut files);
    let folder = tempfile::tempdir().unwrap();
    execute_on(command, &reseal(files, folder.path()))
}

fn on_bytes(command: &str, bytes: &[u8]) -> Run {
    execute_on(command, temp_file(bytes).path())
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
    let result = execute_on(&format!("verify --format json --sha256 {hash}"), &run.archive()).exits(0).json();
    assert_eq!(result["verdict"], "verified");
    assert_eq!(column(array(&result["checks"]), "/status"), json!(vec!["ok"; 5]));

    execute_on("verify --sha256 0123456789ab", &run.archive())
        .exits(1)
        .stdout_has("--sha256 says 0123456789ab");
    fs::write(run.archive(), gzip(&tar(&run.files()))).unwrap();
    execute_on("verify", &run.archive())
        .exits(1)
        .stdout_has("its .sha256 file says")
        .stdout_has("its name says");
}

#[test]
fn an_edited_file_is_named_and_its_records_are_not_reported() {
    let mut files = FILES.clone();
    edit(&mut files, "requests.jsonl", |all| all.replace("\"output_tokens\":12", "\"output_tokens\":24"));
    let packed = gzip(&tar(&files));
    on_bytes("verify", &packed).exits(1).stdout_has("requests.jsonl does not have the manifest's SHA-256");
    on_bytes("report", &packed).exits(1).stderr_has("requests.jsonl does not have");
}

#[test]
fn edited_metrics_are_caught_although_the_hashes_were_redone() {
    on_forged("verify", |_| {}).exits(0);
    on_forged("verify", double_throughput)
        .exits(1)
        .stdout_has("points[out12-c8].output_tokens_per_s: stored");
    let hide_warnings = |summary: &mut Value| summary["findings"] = json!([]);
    on_forged("verify", |files| edit_json(files, "summary.json", hide_warnings))
        .exits(1)
        .stdout_has("findings: stored []");
    on_forged("verify", |files| edit(files, "summary.csv", |csv| csv.replace("out12-c8,8,", "out12-c8,80,")))
        .exits(1)
        .stdout_has("[out12-c8].concurrency: stored 80");
    on_forged("verify", |files| edit(files, "report.html", |page| page.replace("SIMULATED", "REAL")))
        .exits(1)
        .stdout_has("another page");
    on_forged("verify", |files| {
        edit_json(files, "plan.json", |run| run["server"]["simulated"] = json!(false))
    })
    .exits(1)
    .stdout_has("simulated: stored true, recomputed false");
    let without_the_last = |all: &str| all[..=all.trim_end().rfind('\n').unwrap()].to_owned();
    on_forged("verify", |files| edit(files, "requests.jsonl", without_the_last))
        .exits(1)
        .stdout_has("ended with 24 records");
}

#[test]
fn claiming_another_version_does_not_pass_an_edited_metric() {
    let claim = |key: &'static str, value: Value| {
        on_forged("verify", |files| {
            double_throughput(files);
            edit_json(files, "manifest.json", |manifest| manifest[key] = value);
        })
    };
    claim("tool", json!({"version": "0.0.1"})).exits(1).stdout_has("output_tokens_per_s");
    claim("analysis_version", json!(1)).exits(1).stdout_has("output_tokens_per_s");
    claim("analysis_version", json!(999)).exits(4).stdout_has("analysis version 999");
    claim("format_version", json!(999)).exits(2).stderr_has("upgrade bench-serving");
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
    replaced("summary.json", "\"simulated\": true,", "").exits(1).stdout_has("simulated: stored null");
    replaced("summary.json", "\"simulated\":", "\"simulated\": false, \"simulated\":")
        .exits(1)
        .stdout_has("a name twice");
    replaced("summary.json", "\"simulated\":", "\"speedup\": 9, \"simulated\":")
        .exits(4)
        .stdout_has("does not know 1 key");
    replaced("summary.csv", ",output_tokens_per_s,", ",output_tokens_per_s ,").exits(1);
    replaced("summary.csv", ",rate,", ",output_tokens_per_s,").exits(1).stdout_has("a name twice");
    replaced("report.html", "SIMULATED", "REAL").exits(0).stdout_has("The page inside it was not checked");
}

#[test]
fn a_count_that_an_earlier_version_took_for_exact_is_outdated() {
    let mut files = unpack(&kept("20261226T083122Z-accuracy-77ac36e57d81.tar.gz"));
    // As if that release had measured gpt-oss on vLLM, where it saw no token ids.
    for (name, server) in [("plan.json", "/server"), ("summary.json", "/run/server")] {
        edit_json(&mut files, name, |all| {
            let server = all.pointer_mut(server).unwrap();
            server["engine"] = json!("vllm");
            server["model_root"] = json!("openai/gpt-oss-20b");
        });
    }
    edit(&mut files, "summary.csv", |csv| csv.replace(",llama-server,", ",vllm,"));
    let folder = tempfile::tempdir().unwrap();
    let archive = reseal(files, folder.path());
    assert_eq!(execute_on("verify --format json", &archive).json()["verdict"], "outdated");
    execute_on("verify", &archive).exits(0).stdout_has("harmony_is_lower_bound");
}

#[test]
fn a_kept_unfinished_run_opens() {
    let points = execute_on("report --format json", &kept("unfinished")).exits(0).points();
    assert_eq!(points[0]["requests"]["ok"], 8);
    assert_eq!(points[1]["stop_reason"], "unfinished");
    execute_on("report", &kept("")).exits(0).stderr_has("unfinished: name it");
}

#[test]
fn every_kept_archive_opens_and_verifies() {
    let verified = execute_on("verify --format json", &kept("")).exits(0).json();
    assert_within(array(&verified["archives"]).len(), 19..);
    for archive in array(&verified["archives"]) {
        // These hold the metrics as the build that sealed the archive computed them.
        for name in ["summary.json", "summary.csv"] {
            let check = array(&archive["checks"]).iter().find(|check| check["name"] == name).unwrap();
            assert_eq!(check["status"], "ok", "{archive}");
        }
    }
    for format in ["table", "markdown", "json", "csv", "requests-csv", "vllm-json", "html"] {
        execute_on(&format!("report --format {format}"), &kept("")).exits(0).stdout_has("resumed");
    }
}

#[test]
fn a_soak_that_passed_says_what_its_noise_could_hide() {
    execute_on("report", &kept("20261226T083217Z-soak-cbce41df1077.tar.gz"))
        .stdout_has("Soak passed")
        .stdout_has("minimum detectable change in speed is 26.1%");
}

#[test]
fn a_finding_that_todays_rules_would_not_raise_does_not_fail_an_old_archive() {
    let old = kept("20261225T154241Z-example-dd5cbaefe275.tar.gz");
    assert_contains(contents_of(&unpack(&old), "summary.json"), "throughput_drop");
    assert_eq!(execute_on("verify --format json", &old).exits(0).json()["verdict"], "verified");
    assert_no_finding(&execute_on("report --format json", &old).json(), "warning", "throughput_drop");
}

#[test]
fn a_warning_that_another_build_did_not_raise_is_listed_and_fails_nothing() {
    let run = execute("run --simulate instant --num-prompts 2 --max-tokens 4 --concurrency 8 --format json");
    let warnings = finding_codes(&run.json(), "warning");
    assert_ne!(warnings, [""; 0]);
    let folder = tempfile::tempdir().unwrap();
    let without_findings = |is_another_build: bool| {
        let mut files = run.files();
        edit_json(&mut files, "summary.json", |summary| {
            summary["findings"] = json!([]);
            summary["points"][0]["findings"] = json!([]);
        });
        if is_another_build {
            // The same version and commit, as two builds of an edited checkout have.
            edit_json(&mut files, "manifest.json", |manifest| manifest["source_hash"] = json!("0"));
        }
        execute_on("verify --format json", &reseal(files, folder.path()))
    };
    for (is_another_build, exit) in [(true, 0), (false, 1)] {
        let verified = without_findings(is_another_build).exits(exit).json();
        assert_eq!(column(array(&verified["warnings"]), "/code"), json!(warnings));
    }
}

#[test]
fn another_build_may_word_a_sentence_otherwise_but_not_its_figures() {
    // Too short for a verdict, so it gives a reason.
    let soak = execute("soak --simulate --max-tokens 4 --max-seconds 2 --window 1s").exits(4).files();
    let folder = tempfile::tempdir().unwrap();
    let with_reason = |change: &dyn Fn(&str) -> String| {
        let mut files = soak.clone();
        edit_json(&mut files, "summary.json", |summary| {
            summary["soak"]["reason"] = json!(change(summary["soak"]["reason"].as_str().unwrap()));
        });
        edit_json(&mut files, "manifest.json", |manifest| manifest["tool"]["version"] = json!("9"));
        execute_on("verify", &reseal(files, folder.path()))
    };
    with_reason(&|reason| format!("Put otherwise: {reason}"))
        .exits(0)
        .stdout_has("that another build worded");
    with_reason(&|reason| format!("{reason} 7")).exits(1);
}

#[test]
fn an_archive_that_was_unpacked_or_packed_again_reads_the_same() {
    let points = |run: Run| run.exits(0).json()["points"].clone();
    let expected = points(on_bytes("report --format json", &gzip(&tar(&FILES))));
    // As macOS packs a folder: with a `._` file beside each file. The folder's long name needs an extended
    // header.
    let in_folder = |(name, contents): &(String, String)| {
        let folder = "run".repeat(40);
        [(format!("{folder}/._{name}"), "finder".into()), (format!("{folder}/{name}"), contents.clone())]
    };
    for bytes in [tar(&FILES), gzip(&tar(&FILES.iter().rev().flat_map(in_folder).collect()))] {
        assert_eq!(points(on_bytes("report --format json", &bytes)), expected);
        on_bytes("verify", &bytes).exits(0);
    }
    let folder = tempfile::tempdir().unwrap();
    write_files(&FILES, folder.path());
    assert_eq!(points(execute_on("report --format json", folder.path())), expected);
    execute_on("verify", folder.path()).exits(0);
}

/// The real files, and then one more entry that has only its header.
fn ending_in(name: &str, kind: tar::EntryType, size: u64) -> Vec<u8> {
    let mut header = tar::Header::new_gnu();
    header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_cksum();
    let mut bytes = tar(&FILES);
    // A tar file ends in two empty blocks of 512 bytes.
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
        let run = on_bytes("verify", &bytes).exits(1).stdout_has(why);
        assert_lacks(&run.stdout, "\u{1b}");
        assert_eq!(fs::read_dir(&run.folder).unwrap().count(), 2, "only stdout and stderr");
    }
    let usage = format!("\"usage\":{{\"x\":[{}0],", "0,".repeat(1 << 20));
    on_forged("report", |files| edit(files, "requests.jsonl", |all| all.replacen("\"usage\":{", &usage, 1)))
        .exits(1)
        .stderr_has("2 MiB");
    let with_plan = |key: &'static str, value: Value| {
        on_forged("report", |files| edit_json(files, "plan.json", |run| run[key] = value))
    };
    with_plan("example_request", json!(vec![[0]; 300_000])).exits(1).stderr_has("500000 values");
    with_plan("label", json!("a".repeat(2000))).exits(1).stderr_has("1024 bytes");
}

#[test]
fn a_small_archive_cannot_stand_for_much_memory() {
    let _cpu = cpu::heavy();
    let zeros = "0,".repeat(3_000_000);
    for (name, line, times, why) in [
        ("events.jsonl", r#"{"event":"x"}"#.to_owned(), 300_000, "far more events"),
        (
            "events.jsonl",
            json!({"event": "anchor", "utc": "a".repeat(1 << 20)}).to_string(),
            32,
            "far more events",
        ),
        ("events.jsonl", format!(r#"{{"event":"x","a":[{zeros}0]}}"#), 1, "over 1000000 values"),
        ("telemetry.jsonl", format!(r#"{{"a":[{zeros}0]}}"#), 1, "over 1000000 values"),
        ("requests.jsonl", format!(r#"{{"chunk_after_us":[{zeros}0]}}"#), 1, "over 3000000 values"),
    ] {
        let lines = (line + "\n").repeat(times);
        on_forged("report", |files| edit(files, name, |all| format!("{all}{lines}")))
            .exits(1)
            .stderr_has(why);
    }
    let suspect = format!("\"suspects\":[\"{}\"]", "a".repeat(2000));
    on_forged("report", |files| {
        edit(files, "requests.jsonl", |all| all.replace("\"suspects\":[]", &suspect))
    })
    .exits(1)
    .stderr_has("1024 bytes");
    let soak = json!({"window_s": 1, "max_drift": 0.1, "max_outage_s": 600, "alerts": false});
    on_forged("report", |files| edit_json(files, "plan.json", |run| run["plan"]["soak"] = soak))
        .exits(1)
        .stderr_has("a soak of more than one point");
}

fn leaves<'a>(value: &'a mut Value, found: &mut Vec<&'a mut Value>) {
    match value {
        Value::Array(items) => {
            for item in items {
                leaves(item, found);
            }
        }
        Value::Object(fields) => {
            for field in fields.values_mut() {
                leaves(field, found);
            }
        }
        leaf => found.push(leaf),
    }
}

/// Replaces about one in `one_in` of a JSON line's numbers with an extreme one.
fn with_extreme_numbers(line: &str, one_in: u32, random: &mut ChaCha8Rng) -> String {
    let original: Value = serde_json::from_str(line).unwrap();
    let mut value = original.clone();
    let mut found = Vec::new();
    leaves(&mut value, &mut found);
    for leaf in found.into_iter().filter(|leaf| leaf.is_number()) {
        let extreme = match leaf.as_u64() {
            Some(100_000..) => json!([0, u64::MAX, 1 << 62][random.random_range(0..3)]),
            Some(_) => json!([1, 60_000][random.random_range(0..2)]),
            None => json!([0.0, 1e308, -1e308][random.random_range(0..3)]),
        };
        if random.random_ratio(1, one_in) {
            *leaf = extreme;
        }
    }
    // These tie the records to their points. Changing them would have the archive refused before any
    // arithmetic.
    value["attempt"] = original["attempt"].clone();
    if original["event"] == "point_ended" {
        value["records"] = original["records"].clone();
    }
    value.to_string() + "\n"
}

#[test]
fn no_extreme_number_in_an_archive_crashes_a_report() {
    let _cpu = cpu::heavy();
    for seed in 0..24 {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let mut files = FILES.clone();
        for name in ["requests.jsonl", "events.jsonl", "telemetry.jsonl"] {
            edit(&mut files, name, |all| {
                let mut edited = String::new();
                for line in all.lines() {
                    edited += &with_extreme_numbers(line, 2 + 3 * seed as u32, &mut random);
                }
                edited + "\n"
            });
        }
        let folder = tempfile::tempdir().unwrap();
        let archive = reseal(files, folder.path());
        for format in ["html", "vllm-json", "table"] {
            execute_on(&format!("report --format {format}"), &archive).exits(0);
        }
    }
}
