//! Every credential that the flags and the environment hold.

use std::ffi::OsString;

use url::Position;

use super::RunOptions;
use super::placeholders::with_any_port;
use crate::base::urls;
use crate::client::Secrets;
use crate::client::secrets::{in_header, in_json, in_key, in_pair, in_text, in_url, is_credential_name};

/// The variables that this program takes a key from.
const KEY_VARIABLES: [&str; 3] = ["OPENAI_API_KEY", "HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"];

pub(super) fn given_in(options: &RunOptions) -> Secrets {
    given_in_any([options])
}

pub(super) fn given_in_any<'a>(all: impl IntoIterator<Item = &'a RunOptions>) -> Secrets {
    Secrets::from_values(all.into_iter().flat_map(values_in).collect())
}

fn values_in(options: &RunOptions) -> Vec<String> {
    let mut values = in_environment();
    if let Some(key) = &options.api_key {
        values.extend(in_key(key));
    }
    for url in options.base_url.iter().chain(&options.metrics_url) {
        values.extend(in_url(&with_any_port(url)));
    }
    let public = public_values(options);
    for header in &options.header {
        let is_credential = header.split_once(':').is_some_and(|(name, _)| is_credential_name(name.trim()));
        values.extend(in_header(header).into_iter().filter(|value| is_credential || !public.contains(value)));
    }
    for (name, value) in options.extra_body.iter().flatten() {
        values.extend(in_json(name, value));
    }
    for (key, value) in &options.meta {
        values.extend(in_pair(key, value));
    }
    let texts = [&options.label, &options.on_alert, &options.serve, &options.stop];
    for text in texts.into_iter().flatten().chain(&options.vary) {
        values.extend(in_text(text));
    }
    values
}

/// For a command line that may not parse.
pub(super) fn in_arguments(arguments: &[OsString]) -> Secrets {
    let words: Vec<_> = arguments.iter().map(|word| word.to_string_lossy()).collect();
    let mut values = in_environment();
    for (index, word) in words.iter().enumerate() {
        let next = words.get(index + 1).map_or("", |next| next);
        let (flag, value) = word.split_once('=').unwrap_or((word, next));
        match flag {
            "--api-key" => values.extend(in_key(value)),
            "--header" => values.extend(in_header(value)),
            "--base-url" | "--metrics-url" => values.extend(in_url(value)),
            _ => values.extend(in_text(word)),
        }
    }
    Secrets::from_values(values)
}

fn in_environment() -> Vec<String> {
    KEY_VARIABLES.iter().filter_map(|name| std::env::var(name).ok()).flat_map(|key| in_key(&key)).collect()
}

/// A gateway may want a header to repeat one of these, which the run shows anyway.
fn public_values(options: &RunOptions) -> Vec<String> {
    let flags = [&options.model, &options.label, &options.reasoning_effort, &options.nonce];
    let mut values: Vec<String> = flags.into_iter().flatten().cloned().collect();
    for (url, _) in options.base_url.iter().filter_map(|url| urls::parse(url, "").ok()) {
        let host = &url[Position::BeforeHost..Position::AfterHost];
        let host_and_port = &url[Position::BeforeHost..Position::AfterPort];
        let origin = &url[..Position::AfterPort];
        values.extend([host, host_and_port, origin, &format!("{origin}/")].map(str::to_owned));
    }
    values
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::urls::REDACTED;
    use crate::flags::parse;

    fn secrets(flags: &[&str]) -> Secrets {
        given_in(&parse(&flags.iter().map(Into::into).collect::<Vec<_>>()).unwrap())
    }

    #[test]
    fn a_credential_is_redacted_wherever_it_was_given() {
        for flag in [
            "--api-key=hunter22\n",
            "--header=X-Auth: Token hunter22",
            "--header=Cookie: a=hunter22; b=2",
            "--header=Authorization: Basic YW5uOmh1bnRlcjIy",
            "--base-url=http://ann:hunter22@h",
            "--base-url=http://hunter22@h",
            "--base-url=h?sig=hunter22",
            "--base-url=h?hunter22",
            "--metrics-url=http://ann:hunter22@other",
            r#"--extra-body={"auth":{"api_key":"hunter22"}}"#,
            "--meta=hf_token=hunter22",
            "--meta=flags=--port 1 --api-key 'hunter22'",
            "--meta=env=A=1 HF_TOKEN=hunter22",
            "--meta=license_key=hunter22",
            "--meta=env=GITHUB_TOKEN=hunter22",
            "--meta=flags=--api-key first hunter22 --port 1",
            r#"--meta=config={"api_key": "hunter22"}"#,
            "--meta=url=https://h/x?a=1&token=hunter22",
            r#"--extra-body={"auth":[{"api_token":"hunter22"}]}"#,
            "--meta=hub=https://ann:hunter22@h/x",
            "--api-key=Bearer hunter22",
            "--api-key=id:hunter22",
            "--header=Referer: https://h/?api_key=hunter22&a=1",
            "--label=with --api-key hunter22",
            "--on-alert=curl -H 'X-Api-Key: hunter22' h",
            "--meta=cmd=curl -H 'Authorization: Token hunter22'",
            "--meta=cmd=curl -H 'authorization: Custom hunter22' h",
            "--meta=cmd=curl -u ann:hunter22 h",
            "--meta=Authorization=Bearer hunter22",
            "--meta=flags=--api-key id:hunter22",
            "--meta=flags=--api-key=first,hunter22",
            r#"--meta=argv=["vllm", "--api-key", "hunter22"]"#,
            "--meta=args={'api_key': ['aaaaaaaa', 'hunter22']}",
            "--meta=args=Namespace(api_key=SecretStr('hunter22'))",
            "--meta=env=API_KEYS=first,hunter22 A=1",
            "--meta=env=OPENAI_API_KEY_2=hunter22",
            r#"--meta=json="{\"apiKey\": \"hunter22\"}""#,
            "--meta=headers=[(b'x-api-key', b'hunter22')]",
            "--meta=log=sent bearer hunter22.",
            "--meta=cut={'password': 'hunter22",
            r#"--meta=api_keys=["first","hunter22"]"#,
            r#"--extra-body={"api_keys":["hunter22"]}"#,
            r#"--extra-body={"api_keys":{"openai":"hunter22"}}"#,
            r#"--extra-body={"credentials":{"value":"hunter22"}}"#,
            r#"--extra-body={"api_base":"https://h/v1?api_key=hunter22"}"#,
            r#"--extra-body={"proxy":"https://ann:hunter22@h"}"#,
            r#"--extra-body={"extra_headers":{"Authorization":"Bearer hunter22"}}"#,
            r#"--extra-body={"headers":[{"name":"x-api-key","value":"hunter22"}]}"#,
            r#"--extra-body={"headers":["Authorization: Bearer hunter22"]}"#,
        ] {
            assert_eq!(secrets(&[flag]).redact("bad key hunter22!"), "bad key REDACTED!", "{flag}");
        }
    }

    #[test]
    fn an_echo_is_redacted_in_any_spelling_and_as_a_key() {
        let secrets = secrets(&["--api-key=a/b+c\"d="]);
        assert_eq!(secrets.redact(r#"a%2Fb%2Bc%22d%3D a\/b+c\"d= a/b+c\"d="#), [REDACTED; 3].join(" "));
        assert_eq!(secrets.redact("a/b+c&quot;d="), REDACTED);
        let mut usage = serde_json::json!({"by": {"a/b+c\"d=": 5}});
        secrets.redact_json(&mut usage);
        assert_eq!(usage, serde_json::json!({"by": {"REDACTED": 5}}));
    }

    #[test]
    fn ordinary_words_are_spared() {
        let secrets = secrets(&[
            "--api-key=test",
            "--header=Connection: close",
            "--header=X-N: 1",
            "--meta=flags=--max-tokens 512",
            "--meta=cache_key=main",
            "--header=X-Run: base",
            "--label=base",
        ]);
        assert_eq!(
            secrets.redact("latest key `test`, 1 close 512 main base"),
            "latest key `REDACTED`, 1 close 512 main base"
        );
    }

    #[test]
    fn settings_that_are_only_named_like_keys_are_spared() {
        for flag in [
            "--meta=flags=--max-num-batched-tokens 8192 org/llama-3-8b --tokenizer org/llama-3-8b",
            "--meta=flags=--hf-token abcdefgh org/llama-3-8b",
            "--meta=flags=--api-key abcdefgh --served-model-name org/llama-3-8b",
            "--meta=env=API_KEY=abcdefgh MODEL=org/llama-3-8b max_tokens=10000000",
            r#"--meta=config={"api_key": "abcdefgh", "max_tokens": 10000000, "auth": "disabled"}"#,
            "--meta=cmd=docker run -u 10000000:10000000",
            "--meta=note=the key result is a token a second",
            r#"--extra-body={"stop_token_ids":[10000000],"eos_token":"<|im_end|>","bad_tokens":["org/llama-3-8b"]}"#,
            r#"--extra-body={"properties":{"password":{"type":"string"}},"required":["password","username"]}"#,
            r#"--extra-body={"system":"The key: something. The secret: result"}"#,
        ] {
            let words = "org/llama-3-8b max_tokens 8192 10000000 disabled result <|im_end|> string username something.";
            assert_eq!(secrets(&[flag]).redact(words), words, "{flag}");
        }
    }

    #[test]
    fn a_key_that_is_a_number_is_redacted_and_an_equal_count_is_not() {
        let mut body = serde_json::json!({"api_key": 12345678, "seed": 12345678});
        secrets(&[&format!("--extra-body={body}")]).redact_json(&mut body);
        assert_eq!(body, serde_json::json!({"api_key": REDACTED, "seed": 12345678}));
    }

    #[test]
    fn a_url_or_a_path_loses_a_key_and_keeps_an_everyday_word() {
        let secrets = secrets(&[
            "--base-url=localhost:8000",
            "--api-key=Hunter22",
            "--header=Host: localhost",
            "--header=X-Env: production",
            "--header=X-Route: api",
        ]);
        assert_eq!(secrets.redact_url("http://localhost/api/Hunter22"), "http://localhost/api/REDACTED");
        assert_eq!(secrets.redact_url("http://hunter22.h"), "http://REDACTED.h");
        assert_eq!(secrets.redact_name("production/Hunter22.jsonl"), "production/REDACTED.jsonl");
    }
}
