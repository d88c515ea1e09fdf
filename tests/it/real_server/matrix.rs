//! `matrix` launches llama-server itself.

use serde_json::json;

use crate::common::*;

#[test]
#[ignore = "needs llama-server"]
fn one_command_compares_no_speculation_ngram_drafts_and_a_bad_flag() {
    let mut command = binary("matrix --launches 2 --num-prompts 2 --max-tokens 32 --warmup 0 --format json");
    let serve = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/real-server serve --port {port} {draft}");
    let ngram =
        "draft.ngram=--spec-type ngram-simple --spec-ngram-simple-size-n 2 --spec-ngram-simple-size-m 3";
    command.args([
        "--serve",
        serve,
        "--vary",
        "draft.off=",
        "--vary",
        ngram,
        "--vary",
        "draft.bad=--no-such-flag",
    ]);
    let prompts = rows_file([
        json!({"prompt": "Repeat this: one two three four, one two three four, one two three four, one two"}),
    ]);
    command.args(["--endpoint", "completions", "--ignore-eos", "--dataset"]).arg(prompts.path());
    let result = start(command).finish().exits(0).stderr_has("invalid argument: --no-such-flag").json();
    let configurations = array(&result["configurations"]);
    assert_eq!(column(configurations, "/status"), json!(["measured", "measured", "failed_to_start"]));
    assert!(number(&configurations[0]["startup_s"]) > 0.0 && number(&configurations[0]["interval"][0]) > 0.0);
    assert_eq!(result["speculation"][0]["against"], "draft=off");
    assert!(number(&result["speculation"][0]["loads"][0]["acceptance_rate"]) > 0.0);
}
