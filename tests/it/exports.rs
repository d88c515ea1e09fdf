//! The formats that are made from an archive's records, and reports on several archives.

use std::collections::HashMap;

use crate::common::mock::Mock;
use crate::common::*;
use serde_json::{Value, json};

fn rows(csv: &str) -> Vec<HashMap<String, String>> {
    csv::Reader::from_reader(csv.as_bytes()).deserialize().map(Result::unwrap).collect()
}

#[test]
fn the_rows_of_requests_add_up_to_the_summary_and_hold_no_formula() {
    let server = Mock::measuring(|number, request, responder| {
        if number == 1 {
            responder.begin().and_then(|()| responder.chunk("data: {\"error\":\"=1+1,\\n\\u001b[2J\"}\n\n"))
        } else {
            responder.as_usual(request)
        }
    });
    let run = execute(&format!("run --base-url {} --num-prompts 6 --format requests-csv", server.url))
        .exits(0)
        .says("(failures)");
    let (rows, point) = (rows(&run.stdout), &on("report --format json", &run.archive()).points()[0]);
    let (ok, failed): (Vec<_>, Vec<_>) = rows.iter().partition(|row| row["outcome"] == "ok");
    let slowest = ok.iter().map(|row| row["ttft_ms"].parse().unwrap()).fold(0.0, f64::max);
    assert_eq!((ok.len(), json!(slowest)), (5, point["ttft_ms"]["max"].clone()));
    assert_eq!((&*failed[0]["message"], &*failed[0]["ttft_ms"]), ("'=1+1, \\u{1b}[2J", ""));
}

#[test]
fn vllms_keys_have_vllms_units() {
    let run = execute("run --simulate speculative --concurrency 1,4 --num-prompts 8 --max-tokens 30 --meta tp=2 --format vllm-json").exits(0);
    let lines: Vec<Value> = run.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let (theirs, ours) = (&lines[1], &on("report --format json", &run.archive()).points()[1]);
    for (key, path) in [
        ("max_concurrency", "/concurrency"),
        ("duration", "/duration_s"),
        ("completed", "/requests/ok"),
        ("total_output_tokens", "/output_tokens"),
        ("output_throughput", "/output_tokens_per_s"),
        ("median_ttft_ms", "/ttft_ms/p50"),
        ("p99_tpot_ms", "/tpot_ms/p99"),
        ("mean_itl_ms", "/chunk_gap_ms/mean"),
        ("std_e2el_ms", "/e2e_ms/std"),
        ("spec_decode_num_drafts", "/spec_decode/steps"),
        ("spec_decode_per_position_acceptance_rates", "/spec_decode/per_position"),
    ] {
        assert_eq!(Some(&theirs[key]), ours.pointer(path).filter(|value| !value.is_null()), "{key}");
    }
    let number = |value: &Value| value.as_f64().unwrap();
    assert_eq!(
        number(&theirs["spec_decode_acceptance_rate"]),
        100.0 * number(&ours["spec_decode"]["acceptance_rate"])
    );
    let longest_s = theirs["latencies"].as_array().unwrap().iter().map(number).fold(0.0, f64::max);
    assert!((longest_s * 1e3 - number(&ours["e2e_ms"]["max"])).abs() < 1e-6);
    assert_eq!(
        json!([theirs["tp"], theirs["request_rate"], theirs["bench_serving"]["simulated"]]),
        json!(["2", "inf", true])
    );
}

#[test]
fn archives_with_one_label_become_one_table() {
    let out = tempfile::tempdir().unwrap();
    for (label, concurrency) in [("a", 1), ("a", 4), ("b", 2)] {
        on(
            &format!(
                "run --simulate instant --num-prompts 8 --label {label} --concurrency {concurrency} --out"
            ),
            out.path(),
        )
        .exits(0);
    }
    let curves = |flags: &str| {
        let all = on(&format!("report --format json {flags}"), out.path()).exits(0).json();
        all["curves"]
            .as_array()
            .unwrap()
            .iter()
            .map(|curve| json!([curve["label"], curve["runs"].as_array().unwrap().len()]))
            .collect::<Value>()
    };
    assert_eq!((curves(""), curves("--label c")), (json!([["a", 2], ["b", 1]]), json!([["c", 3]])));
    let table = on("report", out.path()).exits(0).stdout;
    assert_eq!((table.matches("up to 256 tokens out").count(), table.matches("SHA-256").count()), (2, 3));
    on("run --simulate instant --num-prompts 8 --label a --model other --meta build=2 --out", out.path())
        .exits(0);
    let csv = rows(&on("report --format csv", out.path()).stdout);
    let mut ids: Vec<&str> =
        csv.iter().filter(|row| row["findings"].contains("mixed_setup")).map(|row| &*row["id"]).collect();
    ids.sort_unstable();
    assert_eq!(ids, ["out256-c1-r1", "out256-c1-r2", "out256-c4-r1"]);
    on("report --format markdown", out.path()).shows("Users: 1. Model: other.");
    on("report --label x --label y", out.path()).exits(2).says("2 of --label for 4 runs");
}
