//! One page for several runs: its title and notes, its costs, and `--anonymous`.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::common::mock::Mock;
use crate::common::*;

/// A sweep at two lengths, fixed rounds and a soak of one server, in one folder.
pub fn vendors_runs(out: &Path) {
    let server = Sim::start("speculative --slots 4 --step-ms 2");
    let common =
        format!("--base-url {} --out {} --slo ttft_p95<=45ms --max-tokens 64", server.url, out.display());
    for command in [
        "run --profile sustained-sweep --input-tokens 64,256 --concurrency 1,2,4,16 --max-seconds 0.5",
        "run --profile fixed-rounds --input-tokens 64",
        "soak --profile soak --input-tokens 64 --concurrency 4 --max-seconds 3 --window 1",
    ] {
        execute(&format!("{command} {common}")).stdout_has("SHA-256");
    }
}

#[test]
fn a_folder_becomes_a_page_with_a_section_for_each_kind() {
    let out = tempfile::tempdir().unwrap();
    vendors_runs(out.path());
    let post = execute_on("report --format markdown", out.path()).exits(0).stdout;
    let page = execute_on("report --format html", out.path()).exits(0).stdout;
    let headings: Vec<&str> = post.lines().filter_map(|line| line.strip_prefix("### ")).collect();
    let on_page: Vec<&str> = page.split("<h2>").skip(1).filter_map(|rest| rest.split('<').next()).collect();
    assert_eq!(headings, on_page);
    assert_eq!(
        headings[..5],
        ["At a glance", "Concurrency sweep", "Fixed rounds", "Soak", "Memory and energy"]
    );
    for text in [&post, &page] {
        for part in ["One request", "Soak of 3s", "Beside the sweep at concurrency 4", "Acceptance length"] {
            assert_contains(text, part);
        }
        assert_lacks(text, "mixed_setup");
        for hash_file in fs::read_dir(out.path()).unwrap().map(|entry| entry.unwrap().path()) {
            if hash_file.extension().unwrap() == "sha256" {
                assert_contains(text, &fs::read_to_string(hash_file).unwrap()[..64]);
            }
        }
    }
    // Scripts still get the runs by label.
    assert_eq!(array(&execute_on("report --format json", out.path()).json()["curves"]).len(), 1);
}

#[track_caller]
fn assert_priced(point: &Value, price: f64, gpus: f64) {
    let output = number(&point["output_tokens_per_s"]);
    assert_within(number(&point["output_tokens_per_s_per_gpu"]) * gpus / output, 0.999_999..1.000_001);
    assert_within(
        number(&point["cost"]["per_million_output_tokens"]) * output * 0.0036 / price,
        0.999_999..1.000_001,
    );
    // Every request has three tokens in for each token out.
    let ratio =
        number(&point["cost"]["per_million_output_tokens"]) / number(&point["cost"]["per_million_tokens"]);
    assert_within(ratio, 3.999..4.001);
}

const SHORT: &str = "--simulate --lengths 48:16 --concurrency 1,2 --num-prompts 4 --format json";

#[test]
fn a_price_is_stored_verified_and_can_be_replaced() {
    let run = execute(&format!("run {SHORT} --price-per-hour 2.5EUR --gpus 2")).exits(0);
    assert_priced(&run.first_point(), 2.5, 2.0);
    execute_on("verify", &run.archive()).exits(0);
    execute_on("report", &run.archive()).stdout_has("at 2.50 EUR an hour, on 2 GPUs");
    let repriced = execute_on("report --format json --price-per-hour 9 --gpus 8", &run.archive());
    assert_priced(&repriced.first_point(), 9.0, 8.0);
    execute_on("report --gpus 1 --gpus 2", &run.archive()).exits(2).stderr_has("one for each");
}

#[test]
fn any_old_archive_can_be_priced_and_has_no_cost_otherwise() {
    let archive = kept("20261225T154241Z-example-dd5cbaefe275.tar.gz");
    let plain = execute_on("report --format json", &archive).first_point();
    assert_eq!([&plain["cost"], &plain["output_tokens_per_s_per_gpu"]], [&Value::Null; 2]);
    let priced = execute_on("report --format json --price-per-hour 3.6", &archive).first_point();
    let tokens_per_s = number(&plain["output_tokens_per_s"]);
    assert_within(number(&priced["cost"]["per_million_output_tokens"]) * tokens_per_s, 999.999..1000.001);
}

#[test]
fn each_side_of_a_comparison_has_its_own_price() {
    let runs = ["a", "b"].map(|label| execute(&format!("run {SHORT} --label {label}")).exits(0));
    let paths = format!("{} {}", runs[0].archive().display(), runs[1].archive().display());
    let compare = format!("compare {paths} --price-per-hour 1 --price-per-hour 4 --gpus 2");
    let result = execute(&format!("{compare} --format json")).json();
    for (side, price) in array(&result["configurations"]).iter().zip([1.0, 4.0]) {
        array(&side["points"]).iter().for_each(|point| assert_priced(point, price, 2.0));
    }
    let post =
        execute(&format!("{compare} --format markdown")).stdout_has("cost and efficiency at the best load");
    assert_lacks(&post.stdout, &runs[0].folder.path().display().to_string());
}

#[test]
fn a_run_keeps_its_title_and_notes_and_report_may_replace_them() {
    let notes = temp_file("\u{feff}Tuned for latency.\r\n");
    let run = execute_on(&format!("run {SHORT} --title Stored --notes"), notes.path()).exits(0);
    drop(notes);
    assert_contains(&run.file("report.html"), "<h1>Stored</h1>");
    execute_on("verify", &run.archive()).exits(0);
    let post = execute_on("report --format markdown --title Other", &run.archive()).stdout;
    assert!(post.starts_with("## Other\n") && post.contains("\nTuned for latency.\n"), "{post}");
    execute_on("report --notes missing.txt", &run.archive()).exits(2).stderr_has("--notes missing.txt");
}

#[test]
fn anonymous_output_has_no_host_address_or_path_in_any_format() {
    let server = Mock::measuring(|number, request, responder| {
        if number % 4 == 3 {
            let message = "upstream 10.9.8.7:8000 lost /srv/acme/cache/kv.bin";
            return responder.respond(500, &json!({"error": {"message": message}}).to_string());
        }
        responder.respond_normally(request)
    });
    let folder = tempfile::Builder::new().prefix("acme project").tempdir().unwrap();
    let dataset = folder.path().join("chats.jsonl");
    fs::write(&dataset, "{\"prompt\": \"Hello\"}\n").unwrap();
    let measure = |flags: &str| {
        let mut command = run_command(&server.url, &format!("--concurrency 1,2 --num-prompts 8 {flags}"));
        command.arg("--dataset").arg(&dataset).args(["--meta", "node=n7.acme.internal"]);
        start(command).finish().exits(0)
    };
    let named = measure("--model /srv/acme/models/tiny.gguf");
    let other = measure("--model /opt/acme/tiny.gguf --anonymous");
    let port = format!(":{}", server.url.rsplit(':').next().unwrap());
    let secrets = ["acme", "127.0.0.1", &port, "10.9.8.7"];
    assert!(secrets.iter().all(|secret| named.file("report.html").contains(secret)));

    let mut outputs = vec![other.stdout.clone(), other.file("report.html")];
    outputs.push(execute_on("report --anonymous --label nice --format markdown", &named.archive()).stdout);
    outputs.push(execute_on("report --format html", &other.archive()).stdout);
    for format in ["table", "markdown", "html", "json", "csv", "requests-csv", "vllm-json"] {
        outputs.push(
            execute_on(&format!("report --anonymous --format {format}"), &named.archive()).exits(0).stdout,
        );
    }
    for format in ["table", "markdown", "html", "json", "csv"] {
        let compare =
            format!("compare --allow-different --anonymous --format {format} {}", named.archive().display());
        outputs.push(execute_on(&compare, &other.archive()).stdout);
    }
    let scratch = named.folder.path().display().to_string();
    for output in outputs {
        assert_contains(&output, "tiny.gguf");
        secrets.iter().chain([&scratch.as_str()]).for_each(|secret| assert_lacks(&output, secret));
    }
    assert_eq!(other.json()["run"]["host"]["name"], Value::Null);
    execute_on("verify", &other.archive()).exits(0);
}

#[test]
fn to_repeat_a_soak_takes_its_baseline_and_no_old_process() {
    let short = execute("run --simulate --max-tokens 8 --num-prompts 4").exits(0);
    let flags = format!("--max-tokens 8 --max-seconds 1 --server-pid {}", std::process::id());
    let soak = execute_on(&format!("soak --simulate {flags} --baseline"), &short.archive());
    assert_contains(&soak.file("report.html"), "--baseline BASELINE");
    assert_lacks(&soak.file("report.html"), "--server-pid");
    let both =
        execute_on(&format!("report --format markdown {}", short.archive().display()), &soak.archive());
    both.stdout_has(&format!("--baseline {}", short.archive().file_name().unwrap().display()));
}

#[test]
fn other_slos_leave_a_search_its_own_and_a_soak_its_limit_on_failures() {
    let [search, soak] = ["20261226T083142Z-search-f2bfd72309a0", "20261226T083217Z-soak-cbce41df1077"]
        .map(|name| kept(&format!("{name}.tar.gz")));
    let report =
        execute_on(&format!("report --format markdown --slo e2e_p95<=1h {}", search.display()), &soak);
    report
        .exits(0)
        .stderr_has("and keeps them")
        .stdout_has(r"e2e\_p95\<=1h, success\>=99%")
        .stdout_has("--slo 'e2e_p95<=1h'");
}
