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
            responder.begin_stream()?;
            responder.chunk("data: {\"error\":\"=1+1,\\n\\u001b[2J\"}\n\n")
        } else {
            responder.respond_normally(request)
        }
    });
    let run = execute(&format!("run --base-url {} --num-prompts 6 --format requests-csv", server.url))
        .exits(0)
        .stderr_has("(failures)");
    let rows = rows(&run.stdout);
    let point = execute_on("report --format json", &run.archive()).first_point();
    let (ok, failed): (Vec<_>, Vec<_>) = rows.iter().partition(|row| row["outcome"] == "ok");
    let slowest = ok.iter().map(|row| row["ttft_ms"].parse().unwrap()).fold(0.0, f64::max);
    assert_eq!(ok.len(), 5);
    assert_eq!(point["ttft_ms"]["max"], slowest);
    assert_eq!(failed[0]["message"], "'=1+1, \\u{1b}[2J");
    assert_eq!(failed[0]["ttft_ms"], "");
}

#[test]
fn vllms_keys_have_vllms_units() {
    let flags = "--concurrency 1,4 --num-prompts 8 --max-tokens 30 --meta tp=2";
    let run = execute(&format!("run --simulate speculative --format vllm-json {flags}")).exits(0);
    let exported = &json_lines(&run.stdout)[1];
    let point = &execute_on("report --format json", &run.archive()).points()[1];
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
        assert!(!exported[key].is_null(), "{key}");
        assert_eq!(Some(&exported[key]), point.pointer(path), "{key}");
    }
    assert_eq!(
        number(&exported["spec_decode_acceptance_rate"]),
        100.0 * number(&point["spec_decode"]["acceptance_rate"])
    );
    let longest_s = array(&exported["latencies"]).iter().map(number).fold(0.0, f64::max);
    assert_within((longest_s * 1e3 - number(&point["e2e_ms"]["max"])).abs(), ..1e-6);
    assert_eq!(exported["tp"], "2");
    assert_eq!(exported["request_rate"], "inf");
    assert_eq!(exported["bench_serving"]["simulated"], true);
}

#[test]
fn archives_with_one_label_become_one_table() {
    let out = tempfile::tempdir().unwrap();
    for (label, concurrency) in [("a", 1), ("a", 4), ("b", 2)] {
        let flags = format!("--num-prompts 8 --label {label} --concurrency {concurrency}");
        execute_on(&format!("run --simulate instant {flags} --out"), out.path()).exits(0);
    }
    let curves = |flags: &str| {
        let all = execute_on(&format!("report --format json {flags}"), out.path()).exits(0).json();
        array(&all["curves"])
            .iter()
            .map(|curve| json!([curve["label"], array(&curve["runs"]).len()]))
            .collect::<Value>()
    };
    assert_eq!(curves(""), json!([["a", 2], ["b", 1]]));
    assert_eq!(curves("--label c"), json!([["c", 3]]));
    let table = execute_on("report", out.path()).exits(0).stdout;
    assert_eq!(table.matches("OSL up to 256;").count(), 2);
    assert_eq!(table.matches("SHA-256").count(), 3);
    execute_on(
        "run --simulate instant --num-prompts 8 --label a --model other --meta build=2 --out",
        out.path(),
    )
    .exits(0);
    let csv = rows(&execute_on("report --format csv", out.path()).stdout);
    let mut ids: Vec<&str> =
        csv.iter().filter(|row| row["findings"].contains("mixed_setup")).map(|row| &*row["id"]).collect();
    ids.sort_unstable();
    assert_eq!(ids, ["out256-c1-r1", "out256-c1-r2", "out256-c4-r1"]);
    execute_on("report --format markdown", out.path()).stdout_has("a (model other)");
    execute_on("report --label x --label y", out.path()).exits(2).stderr_has("2 of --label for 4 runs");
}
