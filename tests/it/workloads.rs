//! Each workload against the simulator, whose own account is the truth. No test rests on how fast this machine is.

use std::fs;

use crate::common::*;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

fn file(contents: &str) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, contents).unwrap();
    file
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

fn column(rows: &[Value], key: &str) -> Vec<u64> {
    rows.iter().map(|row| count(&row[key])).collect()
}

/// The simulator's account of its last requests.
fn last_served(sim: &Sim, count: usize) -> Vec<Value> {
    let all = sim.truth()["requests"].as_array().unwrap().clone();
    all[all.len() - count..].to_vec()
}

/// The archive verifies, and its page has this section.
fn is_reported(run: &Run, heading: &str) {
    on("verify", &run.archive()).exits(0);
    assert!(run.file("report.html").contains(&format!(">{heading}<")), "no section {heading}");
}

#[test]
fn the_prefill_rate_is_recovered_at_each_depth_cold_and_cached() {
    // A prefill takes a second or more, and the best of three counts, since a busy machine only adds time.
    let flags = "--profile context-depth --input-tokens 1000 --max-tokens 4 --depth 0,1000 --cache";
    let sims = ["cold", "keep"].map(|cache| (cache, Sim::start("--prefill-tokens-per-s 1000")));
    let runs = sims.each_ref().map(|(cache, sim)| start(run_command(&sim.url, &format!("{flags} {cache}"))));
    for (run, read_behind_context) in runs.map(|run| run.finish().exits(0)).into_iter().zip([2000.0, 1000.0])
    {
        for (depth, read) in [(0, 1000.0), (1000, read_behind_context)] {
            let points = run.points().into_iter().filter(|point| point["workload"]["depth"] == depth);
            let speeds: Vec<Value> = points.map(|point| point["speeds"].clone()).collect();
            let errors =
                speeds.iter().map(|speeds| (number(&speeds["prefill_tokens_per_s"]) / 1000.0 - 1.0).abs());
            assert!(speeds.len() == 3 && errors.fold(1.0, f64::min) < 0.02, "{speeds:?}");
            // The cache holds whole blocks of 16.
            assert!((number(&speeds[0]["prefill_tokens"]) - read).abs() < 32.0, "{speeds:?}");
        }
        on("report --format pp-tg", &run.archive()).shows("| pp1000 @ d1000 |").shows("| tg4 @ d1000 |");
        is_reported(&run, "Speed by context depth");
    }
}

#[test]
fn a_shared_prefix_is_hit_as_intended_and_a_server_without_a_cache_is_told() {
    let flags = "--input-tokens 320 --shared-prefix 256 --prefix-groups 3 --max-tokens 4 --num-prompts 12 --concurrency 1,3";
    for (sim_flags, hit_rate) in [("instant", 0.8), ("instant --no-prefix-cache", 0.0)] {
        let sim = Sim::start(sim_flags);
        let run = run(&sim.url, flags).exits(0);
        for point in run.points() {
            assert_eq!(point["prefix_sharing"], json!({"intended_hit_rate": 0.8, "hit_rate": hit_rate}));
            assert_eq!(findings(&point, "note").contains(&"prefix_cache_misses".into()), hit_rate == 0.0);
            assert!(!findings(&point, "warning").contains(&"prefix_cache_hits".into()));
        }
        is_reported(&run, "Shared prefixes");
    }
}

#[test]
fn jittered_lengths_are_uneven_exact_and_the_same_in_every_run() {
    let lengths = || {
        let sim = Sim::start("instant");
        let run =
            run(&sim.url, "--input-tokens 200 --max-tokens 20 --length-jitter 25% --num-prompts 60").exits(0);
        let (records, served) = (run.records("measured"), last_served(&sim, 60));
        let asked = ["asked_input_tokens", "max_tokens"].map(|key| column(&records, key));
        assert_eq!(asked, ["prompt_tokens", "output_tokens"].map(|key| column(&served, key)));
        asked
    };
    let [inputs, outputs] = lengths();
    let range = |all: &[u64]| (*all.iter().min().unwrap(), *all.iter().max().unwrap());
    assert!(matches!((range(&inputs), range(&outputs)), ((150..=160, 240..=250), (15, 25))));
    assert_eq!(lengths(), [inputs, outputs]);
}

#[test]
fn arrivals_reach_the_server_with_the_asked_distribution_while_it_is_busy() {
    for (pattern, variation) in [("--arrivals constant", 0.0), ("", 1.0), ("--burstiness 0.25", 2.0)] {
        // No reply ends for a second, so a closed loop would fall far behind.
        let sim = Sim::start("--prefill-ms 1000");
        let flags =
            format!("--rate 100 {pattern} --num-prompts 300 --input-tokens 8 --max-tokens 1 --warmup 0");
        let run = run(&sim.url, &flags).exits(0);
        let [mut due, mut arrived] =
            [column(&run.records("measured"), "scheduled_us"), column(&last_served(&sim, 300), "arrival_us")];
        due.sort_unstable();
        arrived.sort_unstable();
        let gaps: Vec<f64> = due.windows(2).map(|pair| (pair[1] - pair[0]) as f64 / 1e4).collect();
        let mean = gaps.iter().sum::<f64>() / 299.0;
        let deviation = (gaps.iter().map(|gap| (gap - mean).powi(2)).sum::<f64>() / 299.0).sqrt();
        assert!(
            (mean - 1.0).abs() <= 0.25 * variation && (deviation / mean - variation).abs() <= 0.2 * variation,
            "{mean} {deviation}"
        );
        // The two clocks differ by a constant, which the promptest request shows.
        let mut late_us: Vec<i64> =
            arrived.iter().zip(&due).map(|(&came, &due)| came as i64 - due as i64).collect();
        late_us.sort_unstable();
        assert!(late_us[150] - late_us[0] < 250_000, "{late_us:?}");
        assert_eq!(run.points()[0]["concurrency"], Value::Null);
        is_reported(&run, "Latency from the schedule");
    }
}

#[test]
fn arrivals_that_a_cap_held_back_are_counted() {
    let sim = Sim::start("--prefill-ms 500");
    let flags = "--rate 10 --arrivals constant --concurrency 1 --max-seconds 2 --max-tokens 1 --warmup 0";
    let point = run(&sim.url, flags).exits(0).points().remove(0);
    assert_eq!(count(&point["requests"]["sent"]) + count(&point["open_loop"]["unsent"]), 20);
    assert!(
        count(&point["requests"]["sent"]) <= 4 && findings(&point, "warning").contains(&"backlog".into())
    );
}

#[test]
fn the_rates_of_an_open_loop_count_the_time_in_which_nothing_was_due() {
    let sim = Sim::start("instant");
    let capped = run(&sim.url, "--rate 0.5 --arrivals constant --max-seconds 2 --max-tokens 2")
        .exits(0)
        .points()
        .remove(0);
    assert!(
        [&capped["requests_per_s"], &capped["open_loop"]["offered_per_s"]]
            .iter()
            .all(|rate| (0.5..0.7).contains(&number(rate))),
        "{capped}"
    );
    let counted = run(&sim.url, "--rate 20 --num-prompts 4 --max-tokens 2").exits(0).points().remove(0);
    assert!((number(&counted["open_loop"]["offered_per_s"]) - 20.0).abs() < 0.01);
}

#[test]
fn a_search_over_rates_finds_what_the_server_can_serve() {
    // It serves 10 a second. Of 12 arrivals at 20 a second the last waits 550 ms, and at 40 a second 825 ms.
    let sim = Sim::start("instant --slots 1 --prefill-ms 100");
    let flags = "--rate 10..80 --arrivals constant --num-prompts 12 --max-tokens 1 --warmup 0 --no-telemetry --slo ttft_max<=650ms";
    let found = execute(&format!("search --base-url {} {flags} --format json", sim.url)).exits(0).json();
    assert!((10.0..=20.0).contains(&number(&found["capacity"]["rate"])), "{}", found["capacity"]);
}

#[test]
fn a_conversation_carries_the_real_replies_and_waits_its_think_time() {
    let row = |n: u32| {
        format!(
            "{}\n",
            json!({"question_id": n, "turns": [format!("Tell me of {n}."), "Go on.", "And then?"]})
        )
    };
    let (sim, dataset) = (Sim::start("instant"), file(&(0..4).map(row).collect::<String>()));
    let flags = "--turns 2 --think-time 0.2 --max-tokens 50 --ignore-eos --num-prompts 4 --concurrency 2";
    let run = run(&sim.url, &format!("{flags} --dataset {}", dataset.path().display())).exits(0);
    let records = run.records("measured");
    for first in records.iter().filter(|record| record["turn"] == 1) {
        let is_next =
            |record: &&Value| record["turn"] == 2 && record["conversation"] == first["conversation"];
        let second = records.iter().find(is_next).unwrap();
        assert!(count(&second["sent_us"]) >= count(&first["end_us"]) + 200_000);
        assert!(count(&second["input_tokens"]) > count(&first["input_tokens"]) + 50);
    }
    let turns = run.points()[0]["turns"].as_array().unwrap().clone();
    assert_eq!(json!(turns.iter().map(|turn| &turn["requests"]["ok"]).collect::<Vec<_>>()), json!([4, 4]));
    assert!(
        number(&turns[0]["prefix_cache_hit_rate"]) == 0.0 && number(&turns[1]["prefix_cache_hit_rate"]) > 0.0
    );
    assert!(!run.stdout.contains("prefix_cache_misses"), "{}", run.stdout);
    is_reported(&run, "Conversations");
}

#[test]
fn a_trace_keeps_its_times_lengths_and_shared_prefixes() {
    let rows =
        [(0, 1100, [1, 2, 3]), (2000, 1200, [1, 2, 4]), (3000, 9000, [7, 8, 9]), (4000, 1300, [1, 5, 6])];
    let line = |(at_ms, length, hashes)| {
        format!(
            "{}\n",
            json!({"timestamp": at_ms, "input_length": length, "output_length": 3, "hash_ids": hashes})
        )
    };
    let (sim, trace) = (Sim::start("instant --context 4096"), file(&rows.map(line).concat()));
    let flags = format!("--trace {} --trace-speed 10,20 --concurrency 1", trace.path().display());
    let run = run(&sim.url, &flags).exits(0).says("Skipped the row on line 3");
    // The second point is as cold as the first.
    let served = last_served(&sim, 3);
    assert_eq!(
        ["prompt_tokens", "cached_tokens"].map(|key| column(&served, key)),
        [[1100, 1200, 1300], [0, 1024, 512]]
    );
    let due = column(&run.records("measured")[3..], "scheduled_us");
    assert_eq!([due[1] - due[0], due[2] - due[0]], [100_000, 200_000]);
    let sharing = &run.points()[0]["prefix_sharing"];
    assert_eq!([&sharing["hit_rate"], &sharing["intended_hit_rate"]], [&json!(1536.0 / 3600.0); 2]);
    assert!(findings(&run.json(), "warning").contains(&"skipped_rows".into()));
    is_reported(&run, "Latency from the schedule");
    assert!(!run.stdout.contains("prefix_cache_hits"));
    self::run(&sim.url, &format!("{flags} --cache keep")).exits(0).shows("an earlier point had sent them");
}

#[test]
fn answers_that_go_wrong_under_load_fail_the_reference_and_the_gate() {
    let ask = |sim_flags: &str| {
        let sim = Sim::start(&format!("--step-ms 1 --prefill-ms 20 {sim_flags}"));
        execute(&format!(
            "accuracy --base-url {} --num-prompts 100 --concurrency 2,16 --reference 98 --few-shot 2 --format json",
            sim.url
        ))
    };
    let (sound, broken) = (ask("").exits(0), ask("--fault wrong_answer=0.9 --faults-from-load 3").exits(1));
    let verdicts: Vec<Value> =
        broken.points().iter().map(|point| point["accuracy"]["test"]["verdict"].clone()).collect();
    assert_eq!(json!(verdicts), json!(["pass", "fail"]));
    assert!(findings(&broken.json(), "warning").contains(&"accuracy_falls".into()));
    is_reported(&broken, "Accuracy");
    let baseline = sound.archive().display().to_string();
    on(&format!("gate --baseline {baseline}"), &broken.archive()).exits(1).shows("on 100 paired questions");
    on(&format!("compare {baseline}"), &broken.archive()).exits(0).shows("on 100 paired questions");
}

#[test]
fn replies_that_were_cut_short_are_not_wrong() {
    let run =
        execute("accuracy --simulate instant --num-prompts 40 --max-tokens 2 --reference 90 --format json")
            .exits(4);
    let accuracy = &run.points()[0]["accuracy"];
    assert_eq!(json!([accuracy["wrong"], accuracy["cut_short"], accuracy["percent"]]), json!([0, 40, null]));
}

#[test]
fn a_server_that_talks_nonsense_fails_the_smoke_check_and_gets_no_load() {
    let sim = Sim::start("instant --fault wrong_answer=1");
    let refused = run(&sim.url, "--smoke --num-prompts 50").exits(3).says("0 of 4 easy sums");
    assert!(refused.results().is_empty() && count(&sim.truth()["received"]) < 10);
}

#[test]
fn another_tools_flags_get_an_error_that_names_ours() {
    for (typed, ours) in [
        ("serve --max-concurrency 8", "--max-concurrency (of vllm bench serve): use --concurrency"),
        ("run --simulate --number 5 --parallel=8", "--parallel (of evalscope perf): use --concurrency"),
        ("--base-url h --pp 2048", "use --input-tokens"),
        ("profile --isl 550", "`profile` (of aiperf): use `bench-serving run`"),
        ("run --simulate --profile kind=sweep", "(of guidellm): use --concurrency or --rate"),
    ] {
        execute(typed).exits(2).says(ours);
    }
    assert!(!execute("sim --port none").exits(2).stderr.contains("--base-url"));
}
