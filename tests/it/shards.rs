//! Shards in processes of their own, and replicas, against the simulator.

use std::path::{Path, PathBuf};

use crate::common::*;
use serde_json::{Value, json};

fn shard(sim: &Sim, shard: &str, flags: &str) -> Running {
    start(run_command(&sim.url, &format!("--shard {shard} --threads 1 {flags}")))
}

fn all_shards(sim: &Sim, count: u32, flags: &str) -> Vec<Run> {
    let running: Vec<Running> =
        (0..count).map(|index| shard(sim, &format!("{index}/{count}"), flags)).collect();
    running.into_iter().map(|one| one.finish().exits(0)).collect()
}

fn merge<'a>(archives: impl IntoIterator<Item = &'a PathBuf>) -> Run {
    let mut command = binary("merge --format json");
    command.args(archives);
    start(command).finish()
}

fn archives(runs: &[Run]) -> Vec<PathBuf> {
    runs.iter().map(Run::archive).collect()
}

fn synced(folder: &Path, flags: &str) -> String {
    format!("--sync {} {flags}", folder.display())
}

/// The measured requests, without their timing and their shard.
fn requests_sent(run: &Run) -> Vec<String> {
    let asked = |record: &Value| {
        json!([record["point"], record["prompt_id"], record["prompt_hash"], record["max_tokens"]]).to_string()
    };
    let mut all: Vec<String> = run.records("measured").iter().map(asked).collect();
    all.sort();
    all
}

#[test]
fn shards_together_send_what_one_process_would_and_merge_into_an_ordinary_archive() {
    let _cpu = cpu::timing_sensitive();
    let sim = Sim::start("speculative --step-ms 50");
    let folder = tempfile::tempdir().unwrap();
    let flags = "--concurrency 1,7 --num-prompts 4x --max-tokens 30 --length-jitter 10%";
    let shards = all_shards(&sim, 3, &synced(folder.path(), flags));
    let served = sim.truth();
    let merged = merge(&archives(&shards)).exits(0);
    execute_on("verify", &merged.archive()).exits(0);
    assert_eq!(requests_sent(&merged), requests_sent(&run(&sim.url, flags).exits(0)));

    // Each shard also made one pre-flight request.
    assert_eq!(count(&served["received"]), merged.file("requests.jsonl").lines().count() as u64 + 3);
    let point = &merged.points()[1];
    assert_eq!(point["concurrency"], 7);
    assert_eq!(column(array(&point["shards"]), "/requests/ok"), json!([12, 8, 8]));
    // One shard read the counters, and they hold all shards' measured work and nothing else.
    assert_eq!(point["server"]["output_tokens"].as_f64(), point["output_tokens"].as_f64());
    assert_eq!(
        shards.iter().map(|run| run.file("telemetry.jsonl").is_empty()).collect::<Vec<_>>(),
        [false, true, true]
    );
    let slowest =
        shards.iter().filter_map(|run| run.points().last()?["e2e_ms"]["max"].as_f64()).fold(0.0, f64::max);
    assert_eq!(point["e2e_ms"]["n"], 28);
    assert_eq!(point["e2e_ms"]["max"], slowest);

    assert_no_finding(&merged.json(), "warning", "foreign_traffic");
    assert_no_finding(&merged.json(), "warning", "one_shard");
    assert_finding(&shards[0].json(), "warning", "one_shard");

    // Only shard 0 has work in the first point, and the others wait for it before they start the second.
    let (second_point, first_point): (Vec<Value>, Vec<Value>) =
        merged.records("measured").into_iter().partition(|record| record["point"] == point["id"]);
    let first_point_end_us = first_point.iter().map(|record| count(&record["end_us"])).max().unwrap();
    for index in 0..shards.len() {
        let first_send = second_point.iter().find(|record| record["shard"] == index).unwrap();
        assert!(count(&first_send["sent_us"]) > first_point_end_us, "shard {index}");
    }

    let partial = merge(&archives(&shards[..2])).exits(4);
    assert_eq!(partial.json()["partial_reason"], "shard 2 is missing");
    assert_eq!(column(&partial.points(), "/stop_reason"), json!(["num_prompts", "missing_shard"]));
    execute_on("gate --slo failed<=0", &shards[0].archive()).exits(4).stdout_has("is one shard of a run");
    execute_on("run --resume", &partial.archive()).exits(2).stderr_has("cannot be resumed");
}

#[test]
fn shards_of_a_rate_make_one_schedule_from_a_shared_start_time() {
    let _cpu = cpu::timing_sensitive();
    let sim = Sim::start("instant");
    let flags = "--rate 40 --num-prompts 41 --input-tokens 96 --shared-prefix 64 --max-tokens 2";
    let start_at = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() + 6;
    let merged = merge(&archives(&all_shards(&sim, 2, &format!("--start-at {start_at} {flags}")))).exits(0);
    let alone = run(&sim.url, flags).exits(0);
    let gaps = |run: &Run| {
        let records = run.records("measured");
        let due = |id: u64| {
            let record =
                records.iter().find(|record| record["prompt_id"] == format!("synthetic-{id}")).unwrap();
            count(&record["scheduled_us"])
        };
        [due(40) - due(0), due(39) - due(1)]
    };
    assert_eq!(gaps(&merged), gaps(&alone));
    assert_eq!(merged.first_point()["prefix_sharing"], alone.first_point()["prefix_sharing"]);
    shard(&sim, "1/2", &format!("--start-at {} {flags}", start_at - 60))
        .finish()
        .exits(0)
        .stderr_has("late, and starts now");
}

#[test]
fn a_shard_that_never_comes_leaves_or_dies_is_named_and_hangs_nobody() {
    let _cpu = cpu::timing_sensitive();
    let sim = Sim::start("");
    let flags = "--concurrency 2,4 --max-seconds 3 --max-tokens 20 --shard-wait";
    let [absent, refused, killed] = [(); 3].map(|()| tempfile::tempdir().unwrap());
    shard(&sim, "0/2", &synced(absent.path(), &format!("{flags} 1")))
        .finish()
        .exits(3)
        .stderr_has("shard 1 gave no sign of life");
    shard(&sim, "0/2", &synced(absent.path(), &format!("{flags} 1")))
        .finish()
        .exits(2)
        .stderr_has("a new --sync folder");

    let long_wait = synced(refused.path(), &format!("{flags} 1h"));
    let waiting = shard(&sim, "0/2", &long_wait);
    wait_until("it has stated its plan", || refused.path().join("work").exists());
    shard(&sim, "1/2", &format!("{long_wait} --seed 1")).finish().exits(2).stderr_has("another plan");
    waiting.finish().exits(3).stderr_has("shard 1 left the run");

    let [survivor, victim] =
        ["0/2", "1/2"].map(|which| shard(&sim, which, &synced(killed.path(), &format!("{flags} 8"))));
    let unfinished = victim.wait_for_record_of("out20-c4");
    victim.signal(Signal::KILL);
    let survivor = survivor.finish().exits(3).stderr_has("shard 1 gave no sign of life");
    let merged = merge([&survivor.archive(), &unfinished]).exits(4);
    assert_eq!(column(&merged.points(), "/stop_reason"), json!(["max_seconds", "missing_shard"]));
}

#[test]
fn merge_refuses_other_plans_and_warns_of_shards_that_ran_apart() {
    let sim = Sim::start("");
    let one = |which, flags| {
        shard(&sim, which, &format!("--concurrency 2 --num-prompts 4 --max-tokens 8 {flags}"))
            .finish()
            .exits(0)
    };
    let [first, second, longer] = [one("0/2", ""), one("1/2", ""), one("1/2", "--num-prompts 6")];
    let apart = merge([&first.archive(), &second.archive()]).exits(0);
    assert_finding(&apart.json(), "warning", "shards_apart");
    assert_contains(&apart.stdout, "did not overlap");
    merge([&first.archive(), &longer.archive()])
        .exits(2)
        .stderr_has("different plans: they differ in points");
    merge([&second.archive(), &longer.archive()]).exits(2).stderr_has("both shard 1");
    merge([&apart.archive()]).exits(2).stderr_has("was not run with --shard");
    run(&sim.url, "--shard 0/4 --concurrency 1,2").exits(2).stderr_has("nothing to send");
    let mut task = run_command(&sim.url, "--shard auto --concurrency 5 --num-prompts 5 --max-tokens 2");
    task.env_remove("JOB_COMPLETION_INDEX").envs([("SLURM_PROCID", "1"), ("SLURM_STEP_NUM_TASKS", "2")]);
    assert_eq!(start(task).finish().exits(0).first_point()["concurrency"], 2);
}

#[test]
fn the_exit_codes_are_those_of_the_whole_run_and_two_runs_are_not_merged() {
    let sim = Sim::start("instant");
    let broken = Sim::start("instant --fault truncated=1 --faults-after 2");
    let [first, second] = [(); 2].map(|()| {
        let folder = tempfile::tempdir().unwrap();
        all_shards(
            &sim,
            2,
            &synced(folder.path(), "--rate 0.5 --arrivals constant --max-seconds 1 --max-tokens 2"),
        )
    });
    assert_eq!(merge(&archives(&first)).exits(0).first_point()["requests"]["sent"], 1);
    assert_eq!(first[1].first_point()["requests"]["sent"], 0);
    merge([&first[0].archive(), &second[1].archive()]).exits(2).stderr_has("shards of two runs");

    let folder = tempfile::tempdir().unwrap();
    let flags = synced(folder.path(), "--concurrency 2 --num-prompts 2 --warmup 0");
    let failed = ["0/2", "1/2"].map(|which| shard(&broken, which, &flags)).map(Running::finish);
    merge(&archives(&failed)).exits(1).stderr_has("no request succeeded");
}

#[test]
fn replicas_share_the_workers_or_the_arrivals_and_have_their_own_metrics() {
    let quick = Sim::start("instant --slots 3");
    let slow = Sim::start("--prefill-ms 200 --slots 3");
    let both = |flags| {
        run(&quick.url, &format!("--base-url {} --max-tokens 2 --warmup 0 {flags}", slow.url)).exits(0)
    };
    let sent = |run: &Run| -> Vec<u64> {
        array(&run.first_point()["replicas"]).iter().map(|one| count(&one["requests"]["sent"])).collect()
    };
    let paced = both("--rate 50 --num-prompts 40");
    assert_eq!(sent(&paced), [20, 20]);
    // Each also had a pre-flight request.
    assert_eq!(quick.truth()["received"], 21);
    assert_eq!(slow.truth()["received"], 21);
    let point = &paced.first_point();
    assert_eq!(point["server"]["output_tokens"].as_f64(), Some(80.0));
    assert_finding(point, "warning", "uneven_replicas");

    let closed = both("--concurrency 4 --num-prompts 30");
    for record in closed.records("measured") {
        assert_eq!(count(&record["worker"]) % 2, count(&record["replica"]), "{record}");
    }
    execute_on("report", &closed.archive()).stdout_has("By replica");
    assert_eq!(sent(&execute_on("run --format json --profile", &closed.archive()).exits(0)).len(), 2);

    let shared =
        both("--concurrency 4 --num-prompts 12 --input-tokens 320 --shared-prefix 256 --prefix-groups 3");
    assert_eq!(shared.first_point()["prefix_sharing"]["hit_rate"], 0.8);
    let paced_shards =
        all_shards(&quick, 2, &format!("--base-url {} --rate 50 --num-prompts 6 --max-tokens 2", slow.url));
    assert_eq!(sent(&merge(&archives(&paced_shards))), [3, 3]);

    let other = Sim::start("instant --model other");
    run(&quick.url, &format!("--base-url {}", other.url)).exits(2).stderr_has("Replicas must be alike");
    run(&quick.url, &format!("--base-url {}/v1", quick.url)).exits(2).stderr_has("one server twice");
}
