//! Every flag has a policy, and is taken, stored and redacted as that says.

use clap::{CommandFactory, Parser};
use serde_json::json;

use crate::flags::{RunOptions, resolve, settings};
use crate::model::flag_policy::{self, FLAGS, FlagPolicy, FromArchive, Secrecy, ValueKind};
use crate::model::plan::{GoalKind, Plan};

const SECRET: &str = "hunter22hunter22";

fn options(arguments: &[&str]) -> Result<RunOptions, clap::Error> {
    RunOptions::try_parse_from(["run"].iter().chain(arguments))
}

/// With this flag and no other, and the first value that it accepts.
fn with_only(policy: &FlagPolicy) -> RunOptions {
    let command = RunOptions::command();
    let declared = command.get_arguments().find(|flag| flag.get_long() == Some(policy.name)).unwrap();
    let choices = declared.get_possible_values();
    let values = [
        "2",
        "1",
        "10%",
        "0/2",
        "a=b",
        "1k:8k",
        r#"{"a":1}"#,
        "ttft_p95<=2s",
        "{a}",
        "ttft_p95",
        "builtin:coding",
        "auto",
        "64x64",
    ]
    .into_iter()
    .chain(choices.iter().map(|choice| choice.get_name()));
    let flag = format!("--{}", policy.name);
    options(&[&flag])
        .ok()
        .or_else(|| values.into_iter().find_map(|value| options(&[&flag, value]).ok()))
        .unwrap_or_else(|| panic!("{flag} accepts none of the sample values"))
}

fn names_where(holds: impl Fn(&FlagPolicy) -> bool) -> Vec<&'static str> {
    let mut names: Vec<&str> =
        FLAGS.iter().filter(|policy| holds(policy)).map(|policy| policy.name).collect();
    names.sort_unstable();
    names
}

#[test]
fn every_flag_has_one_row_and_every_row_a_flag() {
    let command = RunOptions::command();
    let mut declared: Vec<&str> = command.get_arguments().map(|flag| flag.get_long().unwrap()).collect();
    declared.sort_unstable();
    assert_eq!(names_where(|_| true), declared);
}

#[test]
fn a_flags_field_has_its_name() {
    for flag in RunOptions::command().get_arguments() {
        assert_eq!(flag.get_id().as_str(), flag.get_long().unwrap().replace('-', "_"));
    }
}

#[test]
fn every_flag_that_a_row_names_exists() {
    for policy in FLAGS {
        for name in policy.displaces.iter().chain(policy.dropped_with) {
            assert!(flag_policy::find(name).is_some(), "--{} names --{name}", policy.name);
        }
    }
}

#[test]
fn a_command_refuses_just_the_flags_that_it_does_not_take() {
    for policy in FLAGS {
        for goal in GoalKind::ALL {
            let resolved = resolve(RunOptions { goal, ..with_only(policy) });
            let message = resolved.err().map(|error| error.to_string()).unwrap_or_default();
            let refusal = format!("{} has no --{}:", goal.command(), policy.name);
            assert_eq!(message.starts_with(&refusal), !policy.is_taken_by(goal), "{refusal} {message}");
        }
    }
}

#[test]
fn only_run_takes_the_flags_of_shards() {
    for name in ["shard", "sync", "shard-wait", "start-at"] {
        assert_eq!(flag_policy::find(name).unwrap().commands, [GoalKind::Sweep], "--{name}");
    }
}

#[test]
fn a_flag_is_stored_just_if_its_row_says_so() {
    for policy in FLAGS {
        let stored = settings::to_store(&with_only(policy));
        let expected: &[&str] = if policy.is_stored { &[policy.name] } else { &[] };
        assert_eq!(stored.keys().collect::<Vec<_>>(), expected);
    }
}

#[test]
fn a_secret_flag_is_neither_stored_nor_taken_from_an_archive() {
    let secret_flags = names_where(|policy| policy.secrecy == Secrecy::Secret);
    assert_eq!(secret_flags, ["api-key", "header", "on-alert"]);
    for name in secret_flags {
        assert!(flag_policy::find_stored(name).is_none(), "--{name}");
    }
}

#[test]
fn a_secret_is_in_no_stored_value() {
    for policy in FLAGS {
        let value = match (policy.secrecy, policy.value) {
            (Secrecy::Public, _) => continue,
            (Secrecy::InUrl, _) => format!("http://ann:{SECRET}@localhost/?key={SECRET}"),
            (Secrecy::InText | Secrecy::Secret, ValueKind::Json) => json!({"note": SECRET}).to_string(),
            (Secrecy::InText | Secrecy::Secret, _) => format!("note={SECRET} {{a}}"),
        };
        let given = options(&["--api-key", SECRET, &format!("--{}", policy.name), &value]).unwrap();
        let stored = json!(settings::to_store(&given)).to_string();
        assert!(!stored.contains(SECRET), "{stored}");
    }
}

#[test]
fn hosts_and_files_from_an_archive_are_checked() {
    let unchecked_urls = names_where(|policy| {
        policy.secrecy == Secrecy::InUrl && policy.from_archive != FromArchive::IfLoopback
    });
    assert_eq!(unchecked_urls, [""; 0]);
    // These two are only parsed: their text is never sent as a prompt.
    let unchecked_files = names_where(|policy| {
        policy.value == ValueKind::InputPath && policy.from_archive == FromArchive::Always
    });
    assert_eq!(unchecked_files, ["ca-cert", "tokenizer"]);
}

/// Shards of different versions compare a hash of the other keys, so this list is released.
#[test]
fn shards_may_differ_only_in_these_keys_of_the_plan() {
    let mut plan = Plan::default();
    plan.workload_options.trace = Some("trace.csv".to_owned());
    let stored = json!(plan);
    let common = plan.common_to_shards();
    let own: Vec<&String> =
        stored.as_object().unwrap().keys().filter(|key| !common.contains_key(*key)).collect();
    let released = "base_url profile header_names dataset tokenizer corpus nonce total_seconds metrics_urls \
                    threads save_text trace";
    assert_eq!(own, released.split(' ').collect::<Vec<_>>());
    assert_eq!(FLAGS.iter().filter_map(|policy| policy.per_shard_key).count(), own.len());
}
