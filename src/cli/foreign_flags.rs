//! Finds other benchmark tools' flags in a command line that was refused, and says what to use instead.

use std::ffi::OsString;

const VLLM: &str = "vllm bench serve";
const EVALSCOPE: &str = "evalscope perf";
const BENCHY: &str = "llama-benchy";
const AIPERF: &str = "aiperf";
const GUIDELLM: &str = "guidellm";
const SEVERAL: &str = "other tools";

/// Whose flags they are, the flags, and what to do instead. `flag=start` holds only for a value with that start.
const FOREIGN_FLAGS: &[(&str, &str, &str)] = &[
    (SEVERAL, "--url --host --port --target", "use --base-url"),
    (SEVERAL, "--backend --api --endpoint-type", "use --base-url, and --endpoint, like chat or embeddings"),
    (SEVERAL, "--served-model-name --model-names", "use --model"),
    (SEVERAL, "--dataset-path --input-file", "use --dataset FILE, or --trace FILE"),
    (
        SEVERAL,
        "--request-rate --qps --rps --requests-per-second",
        "use --rate; without it the loop is closed",
    ),
    (SEVERAL, "--users --num-users --concurrent-users", "use --concurrency"),
    (SEVERAL, "--goodput", "use --slo, like 'ttft_p95<=2s'"),
    (SEVERAL, "--stream --streaming", "leave it out: every request is streamed"),
    (SEVERAL, "--top-p --top-k --extra-args --extra-inputs", "use --extra-body JSON"),
    (SEVERAL, "--save-result --save-detailed", "every run is saved under --out; see also --format vllm-json"),
    (
        SEVERAL,
        "--result-dir --result-filename --outputs-dir --artifact-dir --output",
        "use --out and --label",
    ),
    (VLLM, "--endpoint=/", "use --endpoint with a name, like chat or embeddings"),
    (
        SEVERAL,
        "--trust-remote-code --no-adapt-prompt --post-run-cmd --num-dataset-entries",
        "leave it out: there is none like it",
    ),
    (VLLM, "--max-concurrency", "use --concurrency"),
    (VLLM, "--dataset-name", "use --input-tokens for random, or --dataset FILE --sampling vllm for sharegpt"),
    (VLLM, "--random-input-len --input-len", "use --input-tokens"),
    (VLLM, "--random-output-len --output-len --sharegpt-output-len", "use --max-tokens"),
    (VLLM, "--random-range-ratio", "use --length-jitter, like 20%"),
    (VLLM, "--random-prefix-len", "use --shared-prefix, and add it to --input-tokens"),
    (VLLM, "--random-batch-size", "use --batch-size for embeddings, or --documents for rerank"),
    (VLLM, "--random-mm-base-items-per-request --random-mm-limit-mm-per-prompt", "use --images"),
    (VLLM, "--random-mm-bucket-config", "use --image-size, like 1280x720"),
    (VLLM, "--num-warmups", "use --warmup"),
    (VLLM, "--ready-check-timeout-sec", "use --wait-ready"),
    (VLLM, "--metadata", "use --meta"),
    (VLLM, "--percentile-metrics --metric-percentiles", "leave it out: --format json has all percentiles"),
    (EVALSCOPE, "--parallel", "use --concurrency"),
    (EVALSCOPE, "--number", "use --num-prompts, like 100, 4x or 10,20,40"),
    (
        EVALSCOPE,
        "--dataset=random --min-prompt-length --max-prompt-length",
        "use --input-tokens and --length-jitter",
    ),
    (EVALSCOPE, "--dataset=openqa", "use --dataset FILE, or leave it out for the built-in prompts"),
    (EVALSCOPE, "--prefix-length --prefix-count", "use --shared-prefix and --prefix-groups"),
    (EVALSCOPE, "--min-tokens", "use --ignore-eos"),
    (EVALSCOPE, "--tokenizer-path", "use --tokenizer"),
    (EVALSCOPE, "--headers", "use --header 'K: V'"),
    (EVALSCOPE, "--warmup-num", "use --warmup"),
    (EVALSCOPE, "--duration", "use --max-seconds"),
    (EVALSCOPE, "--read-timeout --total-timeout", "use --idle-timeout and --request-timeout"),
    (EVALSCOPE, "--open-loop", "use --rate"),
    (EVALSCOPE, "--multi-turn --max-turns", "use --turns"),
    (EVALSCOPE, "--image-num", "use --images"),
    (EVALSCOPE, "--image-width --image-height", "use --image-size, like 1280x720"),
    (EVALSCOPE, "--sla-auto-tune --sla-params", "use `bench-serving search` with --slo"),
    (BENCHY, "--pp", "use --input-tokens, with --profile context-depth"),
    (BENCHY, "--tg", "use --max-tokens"),
    (BENCHY, "--runs", "use --repeats"),
    (BENCHY, "--exact-tg", "use --ignore-eos"),
    (BENCHY, "--enable-prefix-caching", "use --cache keep"),
    (BENCHY, "--no-cache", "leave it out: --cache cold is the default"),
    (BENCHY, "--no-warmup", "use --warmup 0"),
    (BENCHY, "--skip-coherence", "use --no-smoke"),
    (BENCHY, "--book-url", "use --corpus FILE"),
    (BENCHY, "--format=md", "use --format pp-tg, or markdown"),
    (BENCHY, "--latency-mode", "leave it out: --depth always measures the overhead by generating"),
    (AIPERF, "--isl --synthetic-input-tokens-mean", "use --input-tokens"),
    (AIPERF, "--osl --output-tokens-mean", "use --max-tokens"),
    (AIPERF, "--isl-stddev --osl-stddev --synthetic-input-tokens-stddev", "use --length-jitter, like 20%"),
    (AIPERF, "--request-count --conversation-num", "use --num-prompts"),
    (AIPERF, "--benchmark-duration", "use --max-seconds"),
    (AIPERF, "--benchmark-grace-period", "use --drain-seconds"),
    (AIPERF, "--warmup-request-count", "use --warmup"),
    (AIPERF, "--arrival-pattern --arrival-smoothness", "use --arrivals and --burstiness"),
    (AIPERF, "--num-profile-runs", "use --repeats"),
    (AIPERF, "--random-seed", "use --seed"),
    (AIPERF, "--public-dataset", "use --dataset FILE; `bench-serving dataset fetch` downloads ShareGPT"),
    (AIPERF, "--custom-dataset-type --fixed-schedule", "use --trace FILE"),
    (AIPERF, "--prefix-prompt-length --num-prefix-prompts", "use --shared-prefix and --prefix-groups"),
    (AIPERF, "--conversation-turn-mean --conversation-turn-delay-mean", "use --turns and --think-time"),
    (AIPERF, "--batch-size-text --prompt-batch-size", "use --batch-size"),
    (AIPERF, "--rankings-passages-mean", "use --documents"),
    (AIPERF, "--image-batch-size --batch-size-image", "use --images"),
    (AIPERF, "--image-width-mean --image-height-mean", "use --image-size, like 1280x720"),
    (AIPERF, "--use-server-token-count", "leave it out: the server's counts are always used"),
    (GUIDELLM, "--profile=kind --rate-type", "use --concurrency or --rate, or `bench-serving search`"),
    (GUIDELLM, "--data", "use --input-tokens and --max-tokens, or --dataset FILE"),
    (GUIDELLM, "--constraint --max-requests", "use --max-seconds or --num-prompts"),
    (GUIDELLM, "--processor", "use --tokenizer"),
    (GUIDELLM, "--config --scenario", "use --profile"),
];

/// The first word of a pasted command, and whose it is.
const FOREIGN_COMMANDS: [(&str, &str); 10] = [
    ("vllm", VLLM),
    ("evalscope", EVALSCOPE),
    (BENCHY, BENCHY),
    (AIPERF, AIPERF),
    (GUIDELLM, GUIDELLM),
    ("bench", VLLM),
    ("serve", VLLM),
    ("perf", EVALSCOPE),
    ("profile", AIPERF),
    ("benchmark", GUIDELLM),
];

/// One line for each foreign word, so that a whole pasted command is translated at once.
/// No value is repeated: it may be a key.
pub(super) fn hints(arguments: &[OsString]) -> Vec<String> {
    let words: Vec<_> = arguments.iter().skip(1).map(|word| word.to_string_lossy()).collect();
    let mut hints = Vec::new();
    if let Some(first) = words.first()
        && let Some((name, tool)) = FOREIGN_COMMANDS.iter().find(|(name, _)| name == first)
    {
        hints.push(format!("`{name}` (of {tool}): use `bench-serving run`"));
    }
    for (index, word) in words.iter().enumerate() {
        let next = words.get(index + 1).map_or("", |next| next);
        let (flag, value) = word.split_once('=').unwrap_or((word, next));
        if let Some(hint) = hint(flag, value)
            && !hints.contains(&hint)
        {
            hints.push(hint);
        }
    }
    hints
}

/// Whether `hints` has advice on this flag.
pub(super) fn is_foreign(flag: &str) -> bool {
    hint(flag, "").is_some()
}

fn hint(typed: &str, value: &str) -> Option<String> {
    for (tool, flags, advice) in FOREIGN_FLAGS {
        for flag in flags.split(' ') {
            let (name, value_start) = flag.split_once('=').unwrap_or((flag, ""));
            if name == typed && value.starts_with(value_start) {
                return Some(format!("{} (of {tool}): {advice}", flag.replace('=', " ")));
            }
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;
    use crate::flags::RunOptions;

    #[test]
    fn no_flag_of_theirs_is_ours_and_every_flag_that_is_advised_is() {
        let command = RunOptions::command();
        let is_ours =
            |flag: &str| command.get_arguments().any(|own| own.get_long() == flag.strip_prefix("--"));
        for (_, theirs, advice) in FOREIGN_FLAGS {
            for flag in theirs.split(' ') {
                let name = flag.split('=').next().unwrap();
                assert_eq!(is_ours(name), name != flag, "{flag}");
            }
            let advised = advice.split([' ', ',', ';']).filter(|word| word.starts_with("--"));
            for flag in advised {
                assert!(is_ours(flag), "{flag}");
            }
        }
    }
}
