//! Changes each flag that is said to make runs unlike, in two dry runs against the simulator.

use std::ffi::OsString;
use std::net::Ipv4Addr;

use tempfile::TempDir;

use crate::analysis::setup::{self, Aspect};
use crate::driver::progress::Silent;
use crate::flags::{parse_as, resolve};
use crate::model::flag_policy::{self, FLAGS, FlagPolicy, Unlike};
use crate::model::record::RunInfo;
use crate::session;
use crate::sim::{Config, Simulator};

/// The flags of a first run, and the flag that a second run has as well.
const CHANGES: &[(&str, &str)] = &[
    ("--base-url {server}", "--base-url {replica}"),
    ("--base-url {server} --concurrency 2", "--shard 0/2"),
    ("--base-url {server}", "--serve true"),
    ("", "--simulate default"),
    ("", "--model other"),
    ("--engine vllm", "--engine sglang"),
    ("", "--endpoint completions"),
    ("", "--dataset {files}/prompts.jsonl"),
    ("", "--sampling shuffled"),
    ("", "--seed 1"),
    ("--dataset {files}/prompts.jsonl", "--prompt-column other"),
    ("--dataset {files}/prompts.jsonl", "--prompt-template {other}"),
    ("--dataset {files}/prompts.jsonl", "--dataset-format text"),
    ("--dataset {files}/questions.jsonl", "--decimal-separator comma"),
    ("--dataset {files}/choices.jsonl", "--first-choice 1"),
    ("--trace {files}/short.jsonl", "--trace-time-unit s"),
    ("--trace {files}/short.jsonl", "--trace-block-tokens 16"),
    ("--dataset {files}/chats.jsonl", "--turns 2"),
    ("--dataset {files}/chats.jsonl --turns 2", "--think-time 1"),
    ("--input-tokens 64 --turns 2", "--turn-tokens 9"),
    ("--input-tokens 64 --turns 2", "--long-tail"),
    ("--input-tokens 64 --turns 2", "--max-context 5000"),
    ("--input-tokens 640 --turns 2 --turn-tokens 50 --max-context 5000", "--scale-from 10000"),
    ("--input-tokens 64 --turns 2", "--max-think-time 5"),
    ("--input-tokens 64 --turns 2", "--session-header X-Session"),
    ("", "--tools builtin:coding"),
    ("--dataset builtin:tools", "--tool-choice required"),
    ("", r#"--json-schema {"type":"object"}"#),
    ("--trace {files}/short.jsonl", "--trace {files}/long.jsonl"),
    ("--trace {files}/short.jsonl", "--trace-speed 2"),
    ("--input-tokens 64", "--input-tokens 128"),
    ("--lengths 64:8", "--lengths 64:16"),
    ("--input-tokens 64", "--depth 64"),
    ("--input-tokens 64", "--corpus random"),
    ("--input-tokens 64", "--length-jitter 10%"),
    ("--input-tokens 64", "--shared-prefix 32"),
    ("--input-tokens 64 --shared-prefix 32", "--prefix-groups 2"),
    ("--input-tokens 64", "--no-ignore-eos"),
    ("--endpoint embeddings", "--batch-size 2"),
    ("--endpoint rerank", "--documents 2"),
    ("", "--images 1"),
    ("--images 1", "--image-size 64x64"),
    ("", "--ignore-eos"),
    ("", "--few-shot 1"),
    ("", "--cache keep"),
    ("", "--max-tokens 8"),
    ("", "--temperature 1"),
    ("", "--reasoning-effort high"),
    ("", r#"--extra-body {"top_p":0.5}"#),
    ("", "--concurrency 2"),
    ("--rate 1", "--rate 2"),
    ("--rate 1", "--arrivals constant"),
    ("--rate 1 --burstiness 2", "--burstiness 3"),
    ("", "--num-prompts 4"),
    ("--num-prompts 4", "--rounds 2"),
    ("", "--max-seconds 5"),
    ("", "--warmup 3"),
    ("", "--meta gpu=H100"),
];

const FILES: [(&str, &str); 6] = [
    ("choices.jsonl", r#"{"question": "Which?", "choices": ["x", "y"], "answer": 1}"#),
    ("questions.jsonl", r#"{"question": "How many?", "answer": "1.200"}"#),
    ("prompts.jsonl", r#"{"prompt": "Name a river.", "other": "Name a hill."}"#),
    (
        "chats.jsonl",
        r#"{"messages": [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hi"}, {"role": "user", "content": "Go on"}]}"#,
    ),
    ("short.jsonl", r#"{"timestamp": 0, "input_length": 32, "output_length": 4}"#),
    ("long.jsonl", r#"{"timestamp": 0, "input_length": 64, "output_length": 4}"#),
];

struct DryRunFixture {
    server: Simulator,
    replica: Simulator,
    files: TempDir,
}

impl DryRunFixture {
    fn start() -> Self {
        let simulator =
            || Simulator::start(Config::preset("instant").unwrap(), (Ipv4Addr::LOCALHOST, 0).into()).unwrap();
        let files = tempfile::tempdir().unwrap();
        for (name, line) in FILES {
            std::fs::write(files.path().join(name), format!("{line}\n{line}\n")).unwrap();
        }
        Self { server: simulator(), replica: simulator(), files }
    }

    /// With the first command that takes the flag under test.
    fn dry_run(&self, policy: &FlagPolicy, flags: &str) -> RunInfo {
        let server = if flags.contains("--base-url") { "" } else { "--simulate instant" };
        let fill = |word: &str| {
            word.replace("{server}", &self.server.url())
                .replace("{replica}", &self.replica.url())
                .replace("{files}", &self.files.path().to_string_lossy())
        };
        let line = format!("--dry-run --nonce 0 {server} {flags}");
        let arguments: Vec<OsString> = line.split_whitespace().map(|word| fill(word).into()).collect();
        let preview = parse_as(policy.commands[0], &arguments)
            .and_then(resolve)
            .and_then(|spec| session::preview(spec, &mut Silent));
        preview.unwrap_or_else(|error| panic!("{flags}: {error}")).run
    }
}

fn policy_of(change: &str) -> &'static FlagPolicy {
    flag_policy::find(change.split(' ').next().unwrap().trim_start_matches('-')).unwrap()
}

fn is_noticed(policy: &FlagPolicy, first: &RunInfo, second: &RunInfo) -> bool {
    let differences = setup::differences(first, second);
    match policy.unlike {
        Unlike::Through(fact) => differences.iter().any(|one| one.fact == Some(fact)),
        Unlike::AsRequestField => {
            differences.iter().any(|one| second.plan.request.fields.contains_key(&one.what))
        }
        Unlike::AsMeta => differences.iter().any(|one| one.aspect == Aspect::Meta),
        Unlike::AsLimit => {
            let flag = format!("--{}", policy.name);
            setup::differences_in_limits(first, second).iter().any(|one| one.what == flag)
        }
        Unlike::AsPoint => {
            let ids =
                |run: &RunInfo| run.plan.points.iter().map(|point| point.id.clone()).collect::<Vec<_>>();
            ids(first) != ids(second)
        }
        Unlike::Never => false,
    }
}

#[test]
fn every_flag_that_makes_runs_unlike_has_a_change() {
    for policy in FLAGS {
        let has_change = CHANGES.iter().any(|(_, change)| policy_of(change).name == policy.name);
        assert_eq!(has_change, policy.unlike != Unlike::Never, "--{}", policy.name);
    }
}

#[test]
fn each_change_is_noticed_as_the_flags_row_says() {
    let fixture = DryRunFixture::start();
    for (flags, change) in CHANGES {
        let policy = policy_of(change);
        let first = fixture.dry_run(policy, flags);
        let second = fixture.dry_run(policy, &format!("{flags} {change}"));
        assert!(is_noticed(policy, &first, &second), "{flags} {change}");
    }
}

#[test]
fn two_runs_with_the_same_flags_do_not_differ() {
    let fixture = DryRunFixture::start();
    let dry_run = || fixture.dry_run(policy_of("--input-tokens"), "--input-tokens 64");
    assert_eq!(setup::differences(&dry_run(), &dry_run()), []);
}
