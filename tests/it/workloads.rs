//! Each workload, checked against the simulator's own record of what it served.

use crate::common::*;
use serde_json::{Value, json};

fn counts(rows: &[Value], key: &str) -> Vec<u64> {
    rows.iter().map(|row| count(&row[key])).collect()
}

/// The simulator's record of its last requests.
fn last_served(sim: &Sim, count: usize) -> Vec<Value> {
    let all = array(&sim.truth()["requests"]).to_vec();
    all[all.len() - count..].to_vec()
}

/// The archive verifies, and its page has this section.
#[track_caller]
fn assert_reported(run: &Run, heading: &str) {
    execute_on("verify", &run.archive()).exits(0);
    assert!(run.file("report.html").contains(&format!("<h3>{heading}")), "no table or charts of {heading}");
}

#[test]
fn the_prefill_rate_is_recovered_at_each_depth_cold_and_cached() {
    let _cpu = cpu::timing_sensitive();
    // A prefill takes a second or more, and the best of three counts, since a busy machine only adds time.
    let flags = "--profile context-depth --input-tokens 1000 --max-tokens 4 --depth 0,1000 --cache";
    let sims = ["cold", "keep"].map(|cache| (cache, Sim::start("--prefill-tokens-per-s 1000")));
    let runs = sims.each_ref().map(|(cache, sim)| start(run_command(&sim.url, &format!("{flags} {cache}"))));
    let [cold, cached] = runs.map(|run| run.finish().exits(0));
    for (run, prefilled_at_depth) in [(cold, 2000.0), (cached, 1000.0)] {
        for (depth, prefilled) in [(0, 1000.0), (1000, prefilled_at_depth)] {
            let points = run.points().into_iter().filter(|point| point["workload"]["depth"] == depth);
            let speeds: Vec<Value> = points.map(|point| point["speeds"].clone()).collect();
            assert_eq!(speeds.len(), 3);
            let errors =
                speeds.iter().map(|speeds| (number(&speeds["prefill_tokens_per_s"]) / 1000.0 - 1.0).abs());
            assert!(errors.fold(1.0, f64::min) < 0.02, "{speeds:?}");
            // The cache holds whole blocks of 16 tokens.
            assert!((number(&speeds[0]["prefill_tokens"]) - prefilled).abs() < 32.0, "{speeds:?}");
        }
        execute_on("report --format pp-tg", &run.archive())
            .stdout_has("| pp1000 @ d1000 |")
            .stdout_has("| tg4 @ d1000 |");
        assert_reported(&run, "Prefill (pp) and generation (tg)");
    }
}

#[test]
fn a_shared_prefix_is_hit_as_intended_and_a_server_without_a_cache_is_told() {
    let flags = "--input-tokens 320 --shared-prefix 256 --prefix-groups 3 --max-tokens 4 --num-prompts 12 \
        --concurrency 1,3";
    for (sim_flags, hit_rate) in [("instant", 0.8), ("instant --no-prefix-cache", 0.0)] {
        let sim = Sim::start(sim_flags);
        let run = run(&sim.url, flags).exits(0);
        for point in run.points() {
            assert_eq!(point["prefix_sharing"], json!({"intended_hit_rate": 0.8, "hit_rate": hit_rate}));
            if hit_rate == 0.0 {
                assert_finding(&point, "note", "prefix_cache_misses");
            } else {
                assert_no_finding(&point, "note", "prefix_cache_misses");
            }
            assert_no_finding(&point, "warning", "prefix_cache_hits");
        }
        assert_reported(&run, "Prompt tokens from the prefix cache");
    }
}

#[test]
fn jittered_lengths_are_uneven_exact_and_the_same_in_every_run() {
    let lengths = || {
        let sim = Sim::start("instant");
        let run =
            run(&sim.url, "--input-tokens 200 --max-tokens 20 --length-jitter 25% --num-prompts 60").exits(0);
        let records = run.records("measured");
        let served = last_served(&sim, 60);
        let asked = ["asked_input_tokens", "max_tokens"].map(|key| counts(&records, key));
        assert_eq!(asked, ["prompt_tokens", "output_tokens"].map(|key| counts(&served, key)));
        asked
    };
    let [inputs, outputs] = lengths();
    assert_within(*inputs.iter().min().unwrap(), 150..=160);
    assert_within(*inputs.iter().max().unwrap(), 240..=250);
    assert_eq!(outputs.iter().min(), Some(&15));
    assert_eq!(outputs.iter().max(), Some(&25));
    assert_eq!(lengths(), [inputs, outputs]);
}

#[test]
fn arrivals_reach_the_server_with_the_asked_distribution_while_it_is_busy() {
    let _cpu = cpu::timing_sensitive();
    for (pattern, variation) in [("--arrivals constant", 0.0), ("", 1.0), ("--burstiness 0.25", 2.0)] {
        // No reply ends for a second, so a closed loop would fall far behind.
        let sim = Sim::start("--prefill-ms 1000");
        let flags =
            format!("--rate 100 {pattern} --num-prompts 300 --input-tokens 8 --max-tokens 1 --warmup 0");
        let run = run(&sim.url, &flags).exits(0);
        let mut due = counts(&run.records("measured"), "scheduled_us");
        let mut arrived = counts(&last_served(&sim, 300), "arrival_us");
        due.sort_unstable();
        arrived.sort_unstable();
        // In units of the intended mean gap of 10 ms.
        let gaps: Vec<f64> = due.windows(2).map(|pair| (pair[1] - pair[0]) as f64 / 1e4).collect();
        let mean = gaps.iter().sum::<f64>() / 299.0;
        let deviation = (gaps.iter().map(|gap| (gap - mean).powi(2)).sum::<f64>() / 299.0).sqrt();
        assert_within((mean - 1.0).abs(), ..=0.25 * variation);
        assert_within((deviation / mean - variation).abs(), ..=0.2 * variation);
        // The two clocks differ by a constant, so the median delay is measured from the smallest.
        let mut late_us: Vec<i64> =
            arrived.iter().zip(&due).map(|(&came, &due)| came as i64 - due as i64).collect();
        late_us.sort_unstable();
        assert!(late_us[150] - late_us[0] < 250_000, "{late_us:?}");
        assert_eq!(run.first_point()["concurrency"], Value::Null);
        assert_reported(&run, "From the schedule");
    }
}

#[test]
fn arrivals_that_a_cap_held_back_are_counted() {
    let sim = Sim::start("--prefill-ms 500");
    let flags = "--rate 10 --arrivals constant --concurrency 1 --max-seconds 2 --max-tokens 1 --warmup 0";
    let point = run(&sim.url, flags).exits(0).first_point();
    assert_eq!(count(&point["requests"]["sent"]) + count(&point["open_loop"]["unsent"]), 20);
    assert_within(count(&point["requests"]["sent"]), ..=4);
    assert_finding(&point, "warning", "backlog");
}

#[test]
fn every_arrival_that_was_due_is_either_sent_or_counted_unsent() {
    let sim = Sim::start("instant --prefill-ms 200");
    for concurrency in [1, 4096] {
        let flags = format!(
            "--rate 200 --arrivals constant --concurrency {concurrency} --max-seconds 1 --max-tokens 1 --warmup 0"
        );
        let point = run(&sim.url, &flags).exits(0).first_point();
        assert_eq!(count(&point["requests"]["sent"]) + count(&point["open_loop"]["unsent"]), 200);
    }
}

#[test]
fn the_rates_of_an_open_loop_count_the_time_in_which_nothing_was_due() {
    let _cpu = cpu::timing_sensitive();
    let sim = Sim::start("instant");
    let capped =
        run(&sim.url, "--rate 0.5 --arrivals constant --max-seconds 2 --max-tokens 2").exits(0).first_point();
    assert_within(number(&capped["requests_per_s"]), 0.5..0.7);
    assert_within(number(&capped["open_loop"]["offered_per_s"]), 0.5..0.7);
    let counted = run(&sim.url, "--rate 20 --num-prompts 4 --max-tokens 2").exits(0).first_point();
    assert!((number(&counted["open_loop"]["offered_per_s"]) - 20.0).abs() < 0.01);
}

#[test]
fn a_search_over_rates_finds_what_the_server_can_serve() {
    let _cpu = cpu::timing_sensitive();
    // It serves 10 a second. Of 12 arrivals at 20 a second the last waits only 550 ms, which the target allows.
    let sim = Sim::start("instant --slots 1 --prefill-ms 100");
    let flags = "--rate 5..80 --arrivals constant --num-prompts 12 --input-tokens 16 --max-tokens 1 --warmup 0 \
        --no-telemetry --slo ttft_max<=650ms";
    let found = execute(&format!("search --base-url {} {flags} --format json", sim.url)).exits(0).json();
    assert_within(number(&found["capacity"]["rate"]), 5.0..=10.5);
    assert!(array(&found["points"]).iter().any(|point| point["slo"]["queue_grew"] == true));
}

#[test]
fn a_conversation_carries_the_real_replies_and_waits_its_think_time() {
    let row = |n: u32| {
        format!(
            "{}\n",
            json!({"question_id": n, "turns": [format!("Tell me of {n}."), "Go on.", "And then?"]})
        )
    };
    let sim = Sim::start("instant");
    let dataset = temp_file((0..4).map(row).collect::<String>());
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
    let turns = array(&run.first_point()["turns"]).to_vec();
    assert_eq!(column(&turns, "/requests/ok"), json!([4, 4]));
    assert_eq!(number(&turns[0]["prefix_cache_hit_rate"]), 0.0);
    assert!(number(&turns[1]["prefix_cache_hit_rate"]) > 0.0);
    assert_lacks(&run.stdout, "prefix_cache_misses");
    assert_reported(&run, "By turn");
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
    let sim = Sim::start("instant --context 4096");
    let trace = temp_file(rows.map(line).concat());
    let flags = format!("--trace {} --trace-speed 10,20 --concurrency 1", trace.path().display());
    let run = run(&sim.url, &flags).exits(0).stderr_has("Skipped the row on line 3");
    // The second point is as cold as the first.
    let served = last_served(&sim, 3);
    assert_eq!(counts(&served, "prompt_tokens"), [1100, 1200, 1300]);
    assert_eq!(counts(&served, "cached_tokens"), [0, 1024, 512]);
    let due = counts(&run.records("measured")[3..], "scheduled_us");
    assert_eq!([due[1] - due[0], due[2] - due[0]], [100_000, 200_000]);
    let sharing = &run.first_point()["prefix_sharing"];
    assert_eq!(sharing["hit_rate"], 1536.0 / 3600.0);
    assert_eq!(sharing["intended_hit_rate"], 1536.0 / 3600.0);
    assert_finding(&run.json(), "warning", "skipped_rows");
    assert_reported(&run, "From the schedule");
    assert_lacks(&run.stdout, "prefix_cache_hits");
    self::run(&sim.url, &format!("{flags} --cache keep"))
        .exits(0)
        .stdout_has("an earlier point had sent them");
}

#[test]
fn answers_that_go_wrong_under_load_fail_the_reference_and_the_gate() {
    let ask = |sim_flags: &str| {
        let sim = Sim::start(&format!("--step-ms 1 --prefill-ms 20 {sim_flags}"));
        let flags = "--num-prompts 100 --concurrency 2,16 --reference 98 --few-shot 2 --format json";
        execute(&format!("accuracy --base-url {} {flags}", sim.url))
    };
    let sound = ask("").exits(0);
    let broken = ask("--fault wrong_answer=0.9 --faults-from-load 3").exits(1);
    assert_eq!(column(&broken.points(), "/accuracy/test/verdict"), json!(["pass", "fail"]));
    assert_finding(&broken.json(), "warning", "accuracy_falls");
    assert_reported(&broken, "Accuracy");
    let baseline = sound.archive().display().to_string();
    execute_on(&format!("gate --baseline {baseline}"), &broken.archive())
        .exits(1)
        .stdout_has("on 100 paired questions");
    execute_on(&format!("compare {baseline}"), &broken.archive())
        .exits(0)
        .stdout_has("on 100 paired questions");
}

#[test]
fn replies_that_were_cut_short_are_not_wrong() {
    let run =
        execute("accuracy --simulate instant --num-prompts 40 --max-tokens 2 --reference 90 --format json")
            .exits(4);
    let accuracy = &run.first_point()["accuracy"];
    assert_eq!(accuracy["wrong"], 0);
    assert_eq!(accuracy["cut_short"], 40);
    assert_eq!(accuracy["percent"], Value::Null);
}

#[test]
fn a_server_that_talks_nonsense_fails_the_smoke_check_and_gets_no_load() {
    let sim = Sim::start("instant --fault wrong_answer=1");
    let refused =
        run(&sim.url, "--smoke --num-prompts 50").exits(3).stderr_has("0 of 4 arithmetic questions");
    assert!(refused.results().is_empty());
    assert_within(count(&sim.truth()["received"]), ..10);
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
        execute(typed).exits(2).stderr_has(ours);
    }
    assert!(!execute("sim --port none").exits(2).stderr.contains("--base-url"));
}
