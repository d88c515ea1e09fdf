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

/// What was asked, whoever sent it.
fn work(run: &Run) -> Vec<String> {
    let asked = |record: &Value| {
        json!([record["point"], record["prompt_id"], record["prompt_hash"], record["max_tokens"]]).to_string()
    };
    let mut all: Vec<String> = run.records("measured").iter().map(asked).collect();
    all.sort();
    all
}

#[test]
fn shards_together_send_what_one_process_would_and_merge_into_an_ordinary_archive() {
    let (sim, folder) = (Sim::start("speculative --step-ms 50"), tempfile::tempdir().unwrap());
    let flags = "--concurrency 1,7 --num-prompts 4x --max-tokens 30 --length-jitter 10%";
    let shards = all_shards(&sim, 3, &synced(folder.path(), flags));
    let served = sim.truth();
    let merged = merge(&archives(&shards)).exits(0);
    on("verify", &merged.archive()).exits(0);
    assert_eq!(work(&merged), work(&run(&sim.url, flags).exits(0)));

    // Each shard also made one pre-flight request.
    assert_eq!(count(&served["received"]), merged.file("requests.jsonl").lines().count() as u64 + 3);
    let point = &merged.points()[1];
    let of_shards: Vec<&Value> =
        point["shards"].as_array().unwrap().iter().map(|one| &one["requests"]["ok"]).collect();
    assert_eq!(json!([point["concurrency"], of_shards]), json!([7, [12, 8, 8]]));
    // One shard read the counters, and they hold all shards' measured work and nothing else.
    assert_eq!(point["server"]["output_tokens"].as_f64(), point["output_tokens"].as_f64());
    assert_eq!(
        shards.iter().map(|run| run.file("telemetry.jsonl").is_empty()).collect::<Vec<_>>(),
        [false, true, true]
    );
    let slowest =
        shards.iter().filter_map(|run| run.points().last()?["e2e_ms"]["max"].as_f64()).fold(0.0, f64::max);
    assert_eq!((&point["e2e_ms"]["n"], &point["e2e_ms"]["max"]), (&json!(28), &json!(slowest)));

    assert!(
        !findings(&merged.json(), "warning")
            .iter()
            .any(|code| ["foreign_traffic", "one_shard"].contains(&code.as_str()))
    );
    assert!(findings(&shards[0].json(), "warning").contains(&"one_shard".into()));
    let first_sends = shards.iter().enumerate().map(|(index, _)| {
        let is_its = |record: &Value| record["shard"] == index && record["point"] == point["id"];
        count(&merged.records("measured").into_iter().find(is_its).unwrap()["sent_us"])
    });
    // The other two had been ready while the first measured a whole point.
    let first_point_end = merged
        .records("measured")
        .iter()
        .filter(|record| record["point"] != point["id"])
        .map(|record| count(&record["end_us"]))
        .max();
    assert!(first_sends.min() > first_point_end);

    let partial = merge(&archives(&shards[..2])).exits(4);
    let ends: Vec<Value> = partial.points().iter().map(|point| point["stop_reason"].clone()).collect();
    assert_eq!(
        json!([partial.json()["partial_reason"], ends]),
        json!(["shard 2 is missing", ["num_prompts", "missing_shard"]])
    );
    on("gate --slo failed<=0", &shards[0].archive()).exits(4).shows("is one shard of a run");
    on("run --resume", &partial.archive()).exits(2).says("cannot be resumed");
}

#[test]
fn shards_of_a_rate_make_one_schedule_from_a_shared_start_time() {
    let sim = Sim::start("instant");
    let flags = "--rate 40 --num-prompts 41 --input-tokens 96 --shared-prefix 64 --max-tokens 2";
    let start_at = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() + 6;
    let merged = merge(&archives(&all_shards(&sim, 2, &format!("--start-at {start_at} {flags}")))).exits(0);
    let alone = run(&sim.url, flags).exits(0);
    let gaps = |run: &Run| {
        let due = |id: u64| {
            count(
                &run.records("measured")
                    .iter()
                    .find(|record| record["prompt_id"] == format!("synthetic-{id}"))
                    .unwrap()["scheduled_us"],
            )
        };
        [due(40) - due(0), due(39) - due(1)]
    };
    assert_eq!(gaps(&merged), gaps(&alone));
    assert_eq!(merged.points()[0]["prefix_sharing"], alone.points()[0]["prefix_sharing"]);
    shard(&sim, "1/2", &format!("--start-at {} {flags}", start_at - 60))
        .finish()
        .exits(0)
        .says("late, and starts now");
}

#[test]
fn a_shard_that_never_comes_leaves_or_dies_is_named_and_hangs_nobody() {
    let sim = Sim::start("");
    let flags = "--concurrency 2,4 --max-seconds 3 --max-tokens 20 --shard-wait";
    let [absent, refused, killed] = [(); 3].map(|()| tempfile::tempdir().unwrap());
    shard(&sim, "0/2", &synced(absent.path(), &format!("{flags} 1")))
        .finish()
        .exits(3)
        .says("shard 1 gave no sign of life");
    shard(&sim, "0/2", &synced(absent.path(), &format!("{flags} 1")))
        .finish()
        .exits(2)
        .says("a new --sync folder");

    let patient = synced(refused.path(), &format!("{flags} 1h"));
    let waiting = shard(&sim, "0/2", &patient);
    wait_until("it has stated its plan", || refused.path().join("work").exists());
    shard(&sim, "1/2", &format!("{patient} --seed 1")).finish().exits(2).says("another plan");
    waiting.finish().exits(3).says("shard 1 left the run");

    let [survivor, victim] =
        ["0/2", "1/2"].map(|which| shard(&sim, which, &synced(killed.path(), &format!("{flags} 8"))));
    let unfinished = victim.wait_for_record_of("out20-c4");
    victim.signal("KILL");
    let survivor = survivor.finish().exits(3).says("shard 1 gave no sign of life");
    let merged = merge([&survivor.archive(), &unfinished]).exits(4);
    let ends: Vec<Value> = merged.points().iter().map(|point| point["stop_reason"].clone()).collect();
    assert_eq!(json!(ends), json!(["max_seconds", "missing_shard"]));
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
    assert!(
        findings(&apart.json(), "warning").contains(&"shards_apart".into())
            && apart.stdout.contains("did not overlap")
    );
    merge([&first.archive(), &longer.archive()]).exits(2).says("different plans: they differ in points");
    merge([&second.archive(), &longer.archive()]).exits(2).says("both shard 1");
    merge([&apart.archive()]).exits(2).says("was not run with --shard");
    run(&sim.url, "--shard 0/4 --concurrency 1,2").exits(2).says("nothing to send");
    let mut task = run_command(&sim.url, "--shard auto --concurrency 5 --num-prompts 5 --max-tokens 2");
    task.env_remove("JOB_COMPLETION_INDEX").envs([("SLURM_PROCID", "1"), ("SLURM_STEP_NUM_TASKS", "2")]);
    assert_eq!(start(task).finish().exits(0).points()[0]["concurrency"], 2);
}

#[test]
fn the_exit_codes_are_those_of_the_whole_run_and_two_runs_are_not_merged() {
    let (sim, broken) = (Sim::start("instant"), Sim::start("instant --fault truncated=1 --faults-after 2"));
    let [first, second] = [(); 2].map(|()| {
        let folder = tempfile::tempdir().unwrap();
        all_shards(
            &sim,
            2,
            &synced(folder.path(), "--rate 0.5 --arrivals constant --max-seconds 1 --max-tokens 2"),
        )
    });
    assert_eq!(
        (
            merge(&archives(&first)).exits(0).points()[0]["requests"]["sent"].take(),
            first[1].points()[0]["requests"]["sent"].take()
        ),
        (json!(1), json!(0))
    );
    merge([&first[0].archive(), &second[1].archive()]).exits(2).says("shards of two runs");

    let folder = tempfile::tempdir().unwrap();
    let flags = synced(folder.path(), "--concurrency 2 --num-prompts 2 --warmup 0");
    let failed = ["0/2", "1/2"].map(|which| shard(&broken, which, &flags)).map(Running::finish);
    merge(&archives(&failed)).exits(1).says("no request succeeded");
}

#[test]
fn replicas_share_the_workers_or_the_arrivals_and_have_their_own_figures() {
    let (quick, slow) = (Sim::start("instant --slots 3"), Sim::start("--prefill-ms 200 --slots 3"));
    let both = |flags| {
        run(&quick.url, &format!("--base-url {} --max-tokens 2 --warmup 0 {flags}", slow.url)).exits(0)
    };
    let sent = |run: &Run| -> Vec<u64> {
        run.points()[0]["replicas"]
            .as_array()
            .unwrap()
            .iter()
            .map(|one| count(&one["requests"]["sent"]))
            .collect()
    };
    let paced = both("--rate 50 --num-prompts 40");
    // Each also had a pre-flight request.
    assert_eq!(
        (sent(&paced), [&quick, &slow].map(|sim| count(&sim.truth()["received"]))),
        (vec![20, 20], [21, 21])
    );
    let point = &paced.points()[0];
    assert_eq!(point["server"]["output_tokens"].as_f64(), Some(80.0));
    assert!(findings(point, "warning").contains(&"uneven_replicas".into()));

    let closed = both("--concurrency 4 --num-prompts 30");
    assert!(
        closed
            .records("measured")
            .iter()
            .all(|record| count(&record["worker"]) % 2 == count(&record["replica"]))
    );
    on("report", &closed.archive()).shows("By replica");
    assert_eq!(sent(&on("run --format json --profile", &closed.archive()).exits(0)).len(), 2);

    let shared =
        both("--concurrency 4 --num-prompts 12 --input-tokens 320 --shared-prefix 256 --prefix-groups 3");
    assert_eq!(shared.points()[0]["prefix_sharing"]["hit_rate"], 0.8);
    let paced_shards =
        all_shards(&quick, 2, &format!("--base-url {} --rate 50 --num-prompts 6 --max-tokens 2", slow.url));
    assert_eq!(sent(&merge(&archives(&paced_shards))), [3, 3]);

    let other = Sim::start("instant --model other");
    run(&quick.url, &format!("--base-url {}", other.url)).exits(2).says("Replicas must be alike");
    run(&quick.url, &format!("--base-url {}/v1", quick.url)).exits(2).says("one server twice");
}
