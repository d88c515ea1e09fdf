//! What it takes to be let in, and keeping that out of everything that is shown or saved.

use std::path::PathBuf;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use http::header::{
    ACCEPT, AUTHORIZATION, CONNECTION, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, USER_AGENT,
};
use serde_json::{Map, Value};
use url::Url;

use super::Target;
use crate::error::{Error, Result};
use crate::plan::RunOptions;

#[derive(Clone)]
pub(crate) struct Access {
    pub target: Target,
    pub ca_cert: Option<PathBuf>,
    pub insecure: bool,
    pub secrets: Secrets,
    /// The user's headers and the credentials.
    given_headers: HeaderMap,
}

impl Access {
    /// A page that may lie at another origin, and so gets none of the server's credentials.
    pub fn for_page(url: &str, options: &RunOptions) -> Result<(Url, Self)> {
        let (mut url, login) = Target::parse_url(url, "--metrics-url")?;
        if url.path() == "/" {
            url.set_path("metrics");
        }
        let (ca_cert, insecure) = (options.ca_cert.clone(), options.insecure);
        let own = RunOptions { api_key: Some(String::new()), ca_cert, insecure, ..RunOptions::default() };
        Ok((url.clone(), Self::to(Target::at(url), login, &own)?))
    }

    pub fn new(base_url: &str, options: &RunOptions) -> Result<Self> {
        let (target, login) = Target::parse(base_url)?;
        Self::to(target, login, options)
    }

    fn to(target: Target, login: Option<String>, options: &RunOptions) -> Result<Self> {
        let mut secrets: Vec<String> = target.query_secrets().collect();
        let mut given_headers = HeaderMap::new();
        for header in &options.header {
            let (name, value) = header.split_once(':').unwrap_or_default();
            let name = HeaderName::try_from(name.trim()).map_err(|_| {
                Error::Input("--header takes a name, a colon and a value, like 'X-Team: a'".into())
            })?;
            let parsed = sensitive(value.trim(), &format!("--header {name}"))?;
            given_headers.append(name, parsed);
            // A server may echo the token without its scheme.
            secrets.extend(
                [value.trim(), value.split_whitespace().last().unwrap_or_default()].map(str::to_owned),
            );
        }

        options.extra_body.iter().for_each(|extra| credentials_in(extra, &mut secrets));

        let from_environment = || std::env::var("OPENAI_API_KEY").ok().filter(|_| login.is_none());
        let key = options.api_key.clone().or_else(from_environment).map(|key| key.trim().to_owned());
        let credentials = match (key.filter(|key| !key.is_empty()), &login) {
            (Some(key), _) => Some(("Bearer", key)),
            (None, Some(login)) => Some(("Basic", BASE64_STANDARD.encode(login))),
            (None, None) => None,
        };
        if let Some((scheme, token)) = credentials {
            given_headers
                .entry(AUTHORIZATION)
                .or_insert(sensitive(&format!("{scheme} {token}"), "the API key")?);
            secrets.push(token);
        }
        secrets.extend(login.iter().flat_map(|login| login.split(':')).map(str::to_owned));
        let (ca_cert, insecure) = (options.ca_cert.clone(), options.insecure);
        Ok(Self { target, ca_cert, insecure, secrets: Secrets::new(secrets), given_headers })
    }

    pub fn header_names(&self) -> Vec<String> {
        self.given_headers.keys().map(|name| name.to_string()).collect()
    }

    pub fn has_credentials(&self) -> bool {
        self.given_headers.contains_key(AUTHORIZATION)
    }

    pub fn asks_to_close(&self) -> bool {
        self.given_headers
            .get(CONNECTION)
            .is_some_and(|value| value.as_bytes().eq_ignore_ascii_case(b"close"))
    }

    /// The headers of every request.
    pub fn headers(&self) -> HeaderMap {
        let mut headers = self.given_headers.clone();
        for (name, value) in [
            (CONTENT_TYPE, "application/json"),
            (ACCEPT, "*/*"),
            (USER_AGENT, concat!("bench-serving/", env!("CARGO_PKG_VERSION"))),
        ] {
            headers.entry(name).or_insert(HeaderValue::from_static(value));
        }
        headers
    }
}

/// Some gateways take a key in the request's body.
fn credentials_in(fields: &Map<String, Value>, secrets: &mut Vec<String>) {
    for (name, value) in fields {
        let name = name.to_lowercase();
        let endings = ["key", "secret", "password", "authorization", "access_token", "auth_token"];
        match value {
            Value::Object(inner) => credentials_in(inner, secrets),
            Value::String(text) if name == "token" || endings.iter().any(|ending| name.ends_with(ending)) => {
                secrets.push(text.clone());
            }
            _ => {}
        }
    }
}

fn sensitive(value: &str, what: &str) -> Result<HeaderValue> {
    let mut value = HeaderValue::try_from(value).map_err(|_| {
        Error::Input(format!("{what} holds a line break or another character that HTTP forbids"))
    })?;
    value.set_sensitive(true);
    Ok(value)
}

/// Values to strike from whatever a server says, since some echo the request in their errors.
#[derive(Clone, Default)]
pub(crate) struct Secrets(Vec<String>);

impl Secrets {
    /// Striking a shorter value, such as `1` or `close`, would mangle ordinary messages.
    const SHORTEST: usize = 6;

    fn new(mut values: Vec<String>) -> Self {
        values.retain(|value| value.len() >= Self::SHORTEST);
        // One secret may hold another.
        values.sort_by_key(|value| std::cmp::Reverse(value.len()));
        Self(values)
    }

    pub fn strike(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "REDACTED"))
    }

    pub fn strike_json(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.strike(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.strike_json(item)),
            Value::Object(fields) => fields.values_mut().for_each(|field| self.strike_json(field)),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn echoed_credentials_are_struck() {
        let options = RunOptions {
            api_key: Some("sk-123456\n".into()),
            header: vec!["X-Auth: Token abcdefgh".into()],
            ..Default::default()
        };
        let access = Access::new("http://ann:hunter22@h?sig=zyxwvu", &options).unwrap();
        assert_eq!(access.headers()[AUTHORIZATION], "Bearer sk-123456");
        assert_eq!(access.secrets.strike("sk-123456 abcdefgh hunter22 zyxwvu"), ["REDACTED"; 4].join(" "));
    }

    #[test]
    fn a_login_in_the_url_becomes_basic_authentication() {
        let access = Access::new("http://ann:pw@h", &RunOptions::default()).unwrap();
        assert_eq!(access.headers()[AUTHORIZATION], "Basic YW5uOnB3");
    }

    #[test]
    fn a_bad_header_is_refused_without_being_quoted() {
        let options = RunOptions { header: vec!["Bearer sk-123456".into()], ..Default::default() };
        let message = Access::new("h", &options).err().unwrap().to_string();
        assert!(message.contains("--header") && !message.contains("sk-123456"));
    }
}
