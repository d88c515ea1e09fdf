//! Every credential that the flags hold.

use super::RunOptions;
use crate::client::Secrets;
use crate::client::secrets::{in_header, in_json, in_text, in_url, is_secret};

pub(super) fn given_in(options: &RunOptions) -> Secrets {
    let mut values = Vec::new();
    let key_in_environment = std::env::var("OPENAI_API_KEY").ok();
    for key in options.api_key.iter().chain(&key_in_environment) {
        values.push(key.trim().to_owned());
    }
    for url in options.base_url.iter().chain(&options.metrics_url) {
        values.extend(in_url(url));
    }
    for header in &options.header {
        values.extend(in_header(header).into_iter().filter(|value| !is_public(options, value)));
    }
    for (name, value) in options.extra_body.iter().flatten() {
        values.extend(in_json(name, value));
    }
    for (key, value) in &options.meta {
        values.extend(in_text(value));
        if is_secret(key, value) {
            values.push(value.clone());
        }
    }
    Secrets::from_values(values)
}

/// A gateway may want a header to repeat the model, the label or the effort, which the run shows anyway.
fn is_public(options: &RunOptions, value: &str) -> bool {
    [&options.model, &options.label, &options.reasoning_effort]
        .iter()
        .any(|flag| flag.as_deref() == Some(value))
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
}
